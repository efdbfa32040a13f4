name: agent
description: A model calls tools until it has an answer. A refund needs a person's approval.
channels:
  messages: {reducer: append}
budget: {tokens: 2000}
output: results.think.answer
nodes:
  - {id: think, type: task, kind: think, safety: read_only, dynamic: [act]}
  - {id: act, type: task, kind: act, safety: idempotent, next: think}
