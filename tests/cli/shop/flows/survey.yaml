name: survey
nodes: [{id: ask, type: map, over: input, kind: ask, safety: read_only}]
