name: hopeless
nodes: [{id: pay, type: task, kind: hopeless}]
