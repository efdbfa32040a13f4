"""The handlers of `start` and `fork`: each finds the flow, takes the id, and drafts the first decision."""

from functools import cache

import msgspec

from onceflow.engine.assignment import step_scope
from onceflow.engine.commands import ChildDone, Command, Fork, Start
from onceflow.engine.effects import tell_parent
from onceflow.engine.forking import Source, decide_fork
from onceflow.engine.limits import MAX_CHILD_BREADTH, MAX_CHILD_DEPTH
from onceflow.engine.state import Parent, State, Work
from onceflow.errors import NotFound, Refused, Rejected
from onceflow.flow.graph import actions, child_flows
from onceflow.flow.model import Flow
from onceflow.runtime import runs
from onceflow.runtime.context import Runtime
from onceflow.runtime.draft import Draft
from onceflow.storage.log import Head, missing

LATEST = "latest"


def draft_start(runtime: Runtime, command: Command, start: Start, latest: dict[str, Flow]) -> Draft | Head:
    """Returns the head if there is nothing to draft. `latest` lets the starts of one batch share a read."""
    exec_id = command.exec_id
    try:
        _check_family(start.parent)
        if start.version and start.version != LATEST:
            flow = runtime.flows.get(start.flow, start.version)
        else:
            flow = latest.get(start.flow) or latest.setdefault(start.flow, runtime.flows.get(start.flow))
        standing = runs.begin(runtime, exec_id, "execution", start.flow, start.input)
    except Refused as refusal:
        if start.parent is None:
            raise
        return _never_started(
            runtime, command, start.parent, ChildDone(child_id=exec_id, status="failed", error=str(refusal))
        )
    if standing == "withdrawn" and start.parent:
        return _never_started(runtime, command, start.parent, ChildDone(child_id=exec_id, status="cancelled"))
    head = Head(State(exec_id=exec_id)) if standing == "new" else runtime.log.take(exec_id)
    if head.state.seq or standing == "final":
        return head
    draft = Draft(runtime, head, flow)
    draft.decide(command)
    return draft


def _check_family(parent: Parent | None) -> None:
    if parent and parent.depth > MAX_CHILD_DEPTH:
        raise Rejected(f"children may nest {MAX_CHILD_DEPTH} deep, and this one would be at depth {parent.depth}")
    if parent and parent.breadth > MAX_CHILD_BREADTH:
        raise Rejected(f"the maps above this child multiply to {parent.breadth:,} children, past {MAX_CHILD_BREADTH:,}")


def _never_started(runtime: Runtime, command: Command, parent: Parent, done: ChildDone) -> Head:
    runtime.messages.send_commands([tell_parent(parent, done, command.trace)])
    return Head(State(exec_id=command.exec_id))


def draft_fork(runtime: Runtime, command: Command, fork: Fork) -> Draft | Head:
    """A fork that is refused leaves its id free; one that was made joins, whatever its source has done since."""
    head = runtime.log.take(command.exec_id)
    result: Draft | Head = head
    if not head.state.seq and not head.tombstone:
        source = _source(runtime, fork.source)
        version = source.flow.version if not fork.version else None if fork.version == LATEST else fork.version
        result = draft = Draft(runtime, head, runtime.flows.get(source.flow.name, version))
        routed = runtime.settings.routed_queues
        draft.add(command, decide_fork(draft.flow, head.state, fork, source, draft.now, routed=routed))
    runs.begin(runtime, command.exec_id, "fork", fork.source, msgspec.to_builtins(fork))
    return result


def _source(runtime: Runtime, exec_id: str) -> Source:
    head = runtime.log.take(exec_id)
    if not head.state.seq:
        raise missing(head)

    def open_steps(work: Work) -> list[str]:
        statuses = runtime.journal.steps_of_scope(exec_id, step_scope(work.visit, work.key))
        return [status.name for status in statuses if status.state in ("done", "open")]

    return Source(
        exec_id=exec_id,
        flow=runtime.flows.get(head.state.flow, head.state.version),
        decisions=lambda: runtime.log.decisions(head),
        open_steps=open_steps,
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
