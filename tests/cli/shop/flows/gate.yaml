name: gate
channels: {fixed: {default: false}}
nodes:
  - {id: hold, type: await, signal: go, next: check}
  - {id: check, type: task, kind: check, safety: read_only}
