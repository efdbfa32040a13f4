"""Which side effects a fork could repeat, found in the logs of its source and of its family's other forks."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from onceflow.engine import events as ev
from onceflow.engine.evolve import clone, evolve, seal
from onceflow.engine.state import State, Work
from onceflow.errors import NotFound, Rejected
from onceflow.flow.graph import is_side_effect, reachable
from onceflow.flow.model import Flow, Map, Node, Subflow, Task

Position = tuple[int, int]  # a decision's seq, and how many of its events come before the cut


class Source(Struct, frozen=True, kw_only=True):
    """What the engine may know about the execution that is forked."""

    exec_id: str
    flow: Flow
    decisions: Callable[[], Iterable[ev.Decision]]
    open_steps: Callable[[Work], list[str]]  # what has fired inside a task or child that has not reported yet
    has_effects: Callable[[str], bool]  # whether the child flow of this name, or one below it, has a side effect


class Cut(Struct, kw_only=True):
    state: State
    latest: State
    fired: dict[str, str]  # the effects that the fork would do again, each with its node


def replay(source: Source, position: Position, keeps_group: bool) -> Cut:
    state = State(exec_id=source.exec_id)
    at_cut: State | None = None
    fired: dict[str, str] = {}
    unsuccessful: dict[str, str] = {}  # what members of the latest group fired without succeeding
    for decision in source.decisions():
        for offset, event in enumerate(decision.events):
            if (decision.seq, offset) == position:
                at_cut = clone(state)
                fired.update(unsuccessful if keeps_group else {})
            if isinstance(event, ev.GroupOpened):
                unsuccessful.clear()
            elif isinstance(event, ev.WorkFact):
                _track(state, event, fired if at_cut else unsuccessful, settled_too=at_cut is not None)
            evolve(state, event)
        seal(state, decision)
        if (decision.seq, -1) == position:
            at_cut = clone(state)
    if at_cut is None:
        raise NotFound(f"{source.exec_id} has no decision {position[0]}: its latest is {state.seq}")
    for work in state.work.values():
        fired.update(dict.fromkeys(_step_labels(work, [*work.steps, *source.open_steps(work)]), work.node))
    return Cut(state=at_cut, latest=state, fired=fired)


def _step_labels(work: Work, steps: Iterable[str]) -> list[str]:
    return [f"{work.key}/{step}" for step in steps]


def _track(state: State, event: ev.WorkFact, fired: dict[str, str], settled_too: bool) -> None:
    work = state.work.get(event.generation)
    if work is None:
        if isinstance(event, ev.LateResult) and event.error is None:
            fired[event.key] = event.key.partition("#")[0]
        return
    if work.undo:
        return
    labels: list[str] = []
    if isinstance(event, ev.ChildEnded) and event.fired:
        labels = [work.key]
    elif isinstance(event, ev.Succeeded | ev.Failed | ev.Dropped):
        labels = _step_labels(work, work.steps)
        if isinstance(event, ev.Succeeded):
            if not settled_too:
                fired.pop(work.key, None)
                return
            labels += [work.key] if work.effect else []
        elif work.phase == "child" and work.wanted and isinstance(event, ev.Dropped):
            labels.append(work.key)  # an abandoned child goes on, unseen
    fired.update(dict.fromkeys(labels, work.node))


def resting_on(state: State) -> list[str]:
    if state.ending:
        return []
    nodes = [work.node for work in state.work.values() if work.wanted]
    if state.group:
        nodes.append(state.group.join or state.group.node)
    if state.wait:
        nodes.append(state.wait.node)
    return nodes


def refuse_repeats(source: Source, cut: Cut, ahead: list[Node], relatives: Iterable[Source | str]) -> None:
    """`ahead` is what the fork can reach. A relative that is only an id is still being made, or has been deleted."""
    ending = cut.latest.ending
    undone = [undo.key for undo in cut.state.undo] if ending and ending.status != "completed" else []
    problems = _repeats(source, cut, ahead, "the source")
    problems["would build on effects that the source's rollback undoes"] = undone
    for relative in relatives:
        if any(problems.values()):
            break
        if isinstance(relative, Source):
            whole = replay(relative, (1, 0), keeps_group=False)
            problems |= _repeats(relative, whole, ahead, f"the earlier fork {relative.exec_id}")
        else:
            problems[f"could repeat side effects of the earlier fork {relative}"] = _effectful(
                source, _as_known_to(source, ahead)
            )
    if found := [f"{what}: {_some(names)}" for what, names in problems.items() if names]:
        raise Rejected(f"the fork {'; and '.join(found)}. Set repeat_effects to fork all the same")


def _as_known_to(source: Source, ahead: list[Node]) -> set[str]:
    """The ids of these nodes in the source's version of the flow. One that is new there may be an old one, renamed."""
    renamed = {_what_it_runs(node) for node in ahead if node.id not in source.flow.by_id} - {None}
    return {node.id for node in ahead} | {node.id for node in source.flow.nodes if _what_it_runs(node) in renamed}


def _what_it_runs(node: Node) -> tuple[str, str] | None:
    if isinstance(node, Task | Map) and node.call:
        return "kind", node.call.action.kind
    return ("flow", node.child.flow) if isinstance(node, Subflow | Map) and node.child else None


def _repeats(source: Source, cut: Cut, nodes_ahead: list[Node], who: str) -> dict[str, list[str]]:
    latest, ahead = cut.latest, _as_known_to(source, nodes_ahead)
    to_come = {work.node for work in latest.work.values() if not work.undo} | reachable(source.flow, resting_on(latest))
    return {
        f"could repeat side effects that {who} has fired": [key for key, node in cut.fired.items() if node in ahead],
        f"could repeat side effects that {who} may still fire": _effectful(source, to_come & ahead),
    }


def _effectful(source: Source, node_ids: set[str]) -> list[str]:
    return [node.id for node in source.flow.nodes if node.id in node_ids and _is_effectful(source, node)]


def _some(names: list[str]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")


def _is_effectful(source: Source, node: Node) -> bool:
    if isinstance(node, Subflow | Map) and node.child:
        return source.has_effects(node.child.flow)
    return is_side_effect(node)
