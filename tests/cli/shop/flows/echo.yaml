name: echo
nodes: [{id: echo, type: task, kind: echo}]
