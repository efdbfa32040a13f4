name: parent
nodes:
  - {id: nap, type: sleep, duration: 30d, next: people}
  - {id: people, type: subflow, flow: survey, next: hold}
  - {id: hold, type: await, signal: go}
output: "[results.people, signals.go]"
retention: 1ms
on_expire: delete
