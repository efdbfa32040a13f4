name: slow
nodes: [{id: slow, type: task, kind: slow}]
