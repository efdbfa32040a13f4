"""Forks and reruns: a new execution from a point in another's log, unless that could repeat a side effect."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from onceflow.engine import events as ev
from onceflow.engine.channels import writes_problem
from onceflow.engine.commands import Fork
from onceflow.engine.cursor import EXPRESSION_FAULTS, begin, fail_on_expression, proceed
from onceflow.engine.evolve import evolve, seal
from onceflow.engine.groups import open_member
from onceflow.engine.repeats import Position, Source, refuse_repeats, replay, resting_on
from onceflow.engine.state import EXECUTION, Origin, State, Work
from onceflow.engine.turn import Turn
from onceflow.engine.work import open_work
from onceflow.errors import Invalid, NotFound, Rejected
from onceflow.flow.graph import reachable
from onceflow.flow.model import END, Fanout, Flow, Map, Node, Subflow, Task
from onceflow.values import copy


def root_of(state: State) -> str:
    return state.origin.root if state.origin else state.exec_id


def decide_fork(
    flow: Flow,
    state: State,
    fork: Fork,
    source: Source,
    now: int,
    *,
    relatives: Iterable[Source | str] = (),
    routed: Collection[str] = (),
) -> list[ev.Event]:
    """Like `decide`. `flow` is the version that the fork runs on, and `state` is empty."""
    node = _rerun_node(flow, source.flow, fork)
    position, keeps_group = _find_cut(source, fork, node)
    cut = replay(source, position, keeps_group)
    past = cut.state
    if node:
        past.work, past.wait, past.ending = {}, None, None
        if past.group:
            past.group.cursor, past.group.failures = 0, {}
    elif past.ending and past.ending.status != "completed":
        raise Rejected(
            f"{source.exec_id} was already {past.ending.status} at seq {fork.seq}; fork it earlier, or rerun"
        )
    reopened = [work for work in past.work.values() if work.wanted]
    if not fork.repeat_effects:
        ahead = reachable(flow, [node.id] if node else resting_on(past))
        refuse_repeats(source, cut, [flow.by_id[node_id] for node_id in ahead], relatives)
    inherited = _inherit(past, state.exec_id, flow, now)
    if fork.writes and (problem := writes_problem(inherited, fork.writes)):
        raise Invalid(problem)

    turn = Turn(flow, state, now, routed, None)
    turn.emit(
        ev.Forked(origin=Origin(exec_id=source.exec_id, seq=position[0], root=root_of(cut.latest)), state=inherited)
    )
    if fork.writes:
        turn.emit(ev.Wrote(writes=fork.writes))
    try:
        _go_on(turn, past, reopened, node)
    except EXPRESSION_FAULTS as error:
        fail_on_expression(turn, error)
    proceed(turn)
    return turn.events


def _rerun_node(flow: Flow, source_flow: Flow, fork: Fork) -> Node | None:
    if (fork.seq is None) == (fork.node is None):
        raise Invalid("a fork needs either `seq` or, to rerun, `node`")
    if fork.node is None:
        if flow.version != source_flow.version:
            raise Invalid("only a rerun, which names its `node`, can move to another version")
        return None
    if fork.node not in flow.by_id:
        raise NotFound(f"version {flow.version} of {flow.name} has no node {fork.node!r}")
    fanouts = (node for node in flow.nodes if isinstance(node, Fanout) and fork.node in (node.next, *node.branches))
    return next(fanouts, flow.by_id[fork.node])


def _find_cut(source: Source, fork: Fork, node: Node | None) -> tuple[Position, bool]:
    """Also says whether the cut keeps a group open, so that only its failed members run again."""
    if node is None:
        return (fork.seq or 0, -1), False
    entry: Position | None = None
    partial: Position | None = None
    state = State(exec_id=source.exec_id)
    for decision in source.decisions():
        for offset, event in enumerate(decision.events):
            if isinstance(event, ev.Entered) and event.node == node.id:
                entry, partial = (decision.seq, offset), None
            elif isinstance(event, ev.GroupSettled) and _left_some_undone(state, node):
                partial = (decision.seq, offset)
            evolve(state, event)
        seal(state, decision)
    if partial and (fork.only_failed or entry is None):
        return partial, True
    if entry is None:
        inherited = f"; it is a fork, so rerun {state.origin.exec_id} instead" if state.origin else ""
        raise Rejected(f"{source.exec_id} never entered {node.id}{inherited}")
    return entry, False


def _left_some_undone(state: State, node: Node) -> bool:
    group = state.group
    if group is None or group.node != node.id or len(group.outputs) == len(group.items):
        return False
    if isinstance(node, Fanout):
        return (group.join, group.items) == (node.next, list(node.branches))
    return isinstance(node, Map) and group.join is None


def _inherit(past: State, exec_id: str, flow: Flow, now: int) -> State:
    """The data, but no claim, parent, timer or duty to compensate."""
    channels = {}
    for name, channel in flow.channels.items():
        if name in past.channels and channel.reducer not in ("replace", past.reducers[name]):
            raise Rejected(f"version {flow.version} changes the reducer of the channel {name}, which holds data")
        channels[name] = past.channels.get(name, copy(channel.default))
    return State(
        exec_id=exec_id,
        flow=flow.name,
        version=flow.version,
        started_at=now,
        attributes=past.attributes,
        input=past.input,
        reducers={name: channel.reducer for name, channel in flow.channels.items()},
        channels=channels,
        results=past.results,
        signals=past.signals,
        visits=past.visits,
        counters=past.counters,
        errors=past.errors,
        branches=past.branches,
        last_node=past.last_node,
        failed_items=past.failed_items,
        steps=past.steps,
        generation=past.generation,
        group=replace(past.group, seq=1, open=0) if past.group and not past.ending else None,
        kept=past.kept,
        kept_bytes=past.kept_bytes,
    )


def _go_on(turn: Turn, past: State, reopened: list[Work], rerun: Node | None) -> None:
    group = turn.state.group
    if past.ending:
        turn.goto = END
    elif rerun and not group:
        turn.goto = rerun.id
    elif past.wait:
        timer = past.timers.get(EXECUTION)
        if timer and timer.purpose == "continue":
            turn.goto = past.wait.node
        else:
            begin(turn, turn.flow.by_id[past.wait.node])  # a wait starts afresh, or an old one would time out at once
    for work in reopened:
        node = turn.flow.by_id[work.node]
        if group and work.index is not None:
            open_member(turn, group, work.index, work.resume)
        elif isinstance(node, Task | Subflow):
            open_work(turn, node, resume=work.resume)
