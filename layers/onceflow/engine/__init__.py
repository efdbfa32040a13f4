"""The pure engine. It imports no AWS library and reads no clock.

`decide` turns a command into events, `evolve` folds an event into the state, and `effects` says, as data, what the
outside world must do about them. An execution has one cursor, which rests on a task, a child, a wait, or a group
(a fanout or a map). Whatever it has sent out and not yet heard back from is a `Work` in `State.work`.
"""
