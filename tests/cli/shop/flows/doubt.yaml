name: doubt
nodes: [{id: pay, type: task, kind: doubt}]
