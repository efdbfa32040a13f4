name: inner
nodes: [{id: agent, type: task, kind: inner, safety: idempotent}]
