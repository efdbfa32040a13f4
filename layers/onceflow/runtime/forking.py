"""The handler of `fork`: it gathers what the engine must know of the source and its other forks, and takes the id."""

from collections.abc import Iterator
from functools import cache, partial

import msgspec

from onceflow.engine.assignment import step_scope
from onceflow.engine.commands import Command, Fork
from onceflow.engine.forking import decide_fork, root_of
from onceflow.engine.repeats import Source
from onceflow.engine.state import Work
from onceflow.errors import NotFound, Refused
from onceflow.flow.graph import actions, child_flows
from onceflow.journal import Record
from onceflow.runtime import runs
from onceflow.runtime.context import Runtime
from onceflow.runtime.draft import Draft
from onceflow.runtime.starting import LATEST
from onceflow.storage.log import Head, missing


def draft_fork(runtime: Runtime, command: Command, fork: Fork) -> Draft | Head:
    """A fork that is refused leaves its id free; one that was made joins, whatever its source has done since."""
    exec_id = command.exec_id
    head = runtime.log.take(exec_id)
    request = msgspec.to_builtins(fork)
    if head.state.seq or head.tombstone:
        runs.begin(runtime, exec_id, "fork", fork.source, request)
        return head
    source_head = runtime.log.take(fork.source)
    if not source_head.state.seq:
        raise missing(source_head)
    source = _source(runtime, source_head)
    version = source.flow.version if not fork.version else None if fork.version == LATEST else fork.version
    draft = Draft(runtime, head, runtime.flows.get(source.flow.name, version))
    # It joins its family before it looks at it, so of two forks made at once at least one sees the other.
    family = f"#forks:{root_of(source_head.state)}"
    runtime.store.put(family, exec_id, Record.of(fork.source))
    relatives = _relatives(runtime, family, exec_id)
    routed = runtime.settings.routed_queues
    try:
        draft.add(
            command, decide_fork(draft.flow, head.state, fork, source, draft.now, relatives=relatives, routed=routed)
        )
        runs.begin(runtime, exec_id, "fork", fork.source, request)
    except Refused:
        runtime.store.delete(family, exec_id)
        raise
    return draft


def _relatives(runtime: Runtime, family: str, exec_id: str) -> Iterator[Source | str]:
    """The family's other forks, but not those that this one descends from: it goes on from what they did."""
    sources = {entry.name: entry.read().value for entry in runtime.store.entries(family)}
    descent = exec_id
    while descent in sources:
        descent = sources.pop(descent)
    for relative in sources:
        head = runtime.log.take(relative)
        if not head.state.seq:
            yield relative
        elif head.state.fired or head.state.finished_at is None:
            yield _source(runtime, head)


def _open_steps(runtime: Runtime, exec_id: str, work: Work) -> list[str]:
    if work.child_id:
        child = runtime.log.take(work.child_id).state
        fired = child.fired or any(_open_steps(runtime, child.exec_id, inner) for inner in child.work.values())
        return [child.exec_id] if fired else []
    statuses = runtime.journal.steps_of_scope(exec_id, step_scope(work.visit, work.key))
    return [status.name for status in statuses if status.state in ("done", "open")]


def _source(runtime: Runtime, head: Head) -> Source:
    exec_id = head.state.exec_id
    return Source(
        exec_id=exec_id,
        flow=runtime.flows.get(head.state.flow, head.state.version),
        decisions=lambda: runtime.log.decisions(head),
        open_steps=partial(_open_steps, runtime, exec_id),
        has_effects=cache(lambda name: _has_effects(runtime, name, set())),
    )


def _has_effects(runtime: Runtime, flow_name: str, seen: set[str]) -> bool:
    if flow_name in seen:
        return False
    seen.add(flow_name)
    try:
        flow = runtime.flows.get(flow_name)
    except NotFound:
        return False
    if any(action.safety == "side_effect" for _, action in actions(flow)):
        return True
    return any(_has_effects(runtime, child, seen) for child in child_flows(flow))
