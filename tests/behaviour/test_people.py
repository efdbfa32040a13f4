"""Signals, questions and updates."""

import pytest

from onceflow import Conflict, Interrupt, Invalid, NotFound, Rejected
from tests.behaviour.support import chain, finish, flow, node, task


def awaits(count):
    return chain(*(node(f"w{number}", "await", signal="go") for number in range(count)))


def test_signals_are_kept_in_order_and_a_repeated_id_counts_once(deploy):
    stack = deploy(chain(node("nap", "sleep", duration="2d"), *awaits(4)["nodes"]))
    client = stack.client
    client.start("f", id="x")
    client.signal("x", "go", "first", id="s1")
    client.signal("x", "go", "equal")
    client.signal("x", "go", "equal")
    stack.advance("1d")
    client.signal("x", "go", "first", id="s1")
    stack.advance("1d")
    state = client.get("x")
    assert (state.status, state.results) == ("waiting", {"w0": "first", "w1": "equal", "w2": "equal"})
    assert [(awaited.type, awaited.node, awaited.signal) for awaited in state.waiting_for] == [("signal", "w3", "go")]


def test_a_signal_to_a_missing_or_ended_execution_is_refused(deploy):
    client = deploy(awaits(1)).client
    with pytest.raises(NotFound):
        client.signal("x", "go")
    client.start("f", id="x")
    client.signal("x", "go", id="s1")
    client.signal("x", "go", id="s1")
    with pytest.raises(Rejected, match="completed"):
        client.signal("x", "go")


def test_an_await_times_out(deploy):
    routed = flow(node("w", "await", signal="go", timeout="72h", on_timeout="a"), task("a"), name="routed")
    stack = deploy(
        [flow(node("w", "await", signal="go", timeout="72h")), routed], a=lambda job: job.errors["w"]["reason"]
    )
    assert finish(stack, wait="71h59m59s").status == "waiting"
    assert finish(stack, "routed", id="y", wait="72h").output == "await_timeout"
    assert (stack.client.get("x").status, stack.client.get("x").reason) == ("failed", "await_timeout")


def ask(job):
    if not job.resumed:
        raise Interrupt({"question": "approve?"})
    return job.resume


def test_each_of_several_questions_is_answered_by_its_key(deploy):
    stack = deploy(flow(node("m", "map", over="range(4)", kind="ask", safety="read_only", max_parallel=3)), ask=ask)
    state = finish(stack)
    assert state.status == "waiting"
    assert [(q.key, q.payload) for q in state.waiting_for] == [(f"m#{n}", {"question": "approve?"}) for n in range(3)]
    stack.client.resume("x", "m", "third", key="m#2")
    stack.settle()
    with pytest.raises(Invalid, match="m#0, m#1, m#3"):
        stack.client.resume("x", "m", "which?")
    for key in ("m#0", "m#3"):
        stack.client.resume("x", "m", key, key=key)
    stack.client.resume("x", "m", None)
    assert stack.client.wait("x").output == ["m#0", None, "third", "m#3"]


def test_of_two_answers_one_wins_and_the_other_never_answers_the_next_question(deploy):
    def twice(job):
        if job.resume != "final":
            raise Interrupt(job.resume)

    stack = deploy(flow(task("a", safety="idempotent")), a=twice)
    generation = finish(stack).waiting_for[0].generation
    stack.client.resume("x", "a", "approve", generation=generation, id="r1")
    with pytest.raises(Conflict):
        stack.client.resume("x", "a", "reject")
    stack.settle()
    with pytest.raises(Conflict):
        stack.client.resume("x", "a", "reject", generation=generation)
    stack.client.resume("x", "a", "approve", id="r1")
    assert stack.client.get("x").waiting_for[0].payload == "approve"
    with pytest.raises(NotFound):
        stack.client.resume("x", "typo", "final")


def test_an_update_is_synchronous_and_applied_once_for_ever(deploy):
    stack = deploy({**awaits(1), "channels": {"total": {"reducer": "sum"}}})
    stack.client.start("f", id="x")
    seq = stack.client.update("x", {"total": 5}, id="u1")
    assert (stack.client.get("x").seq, stack.client.get("x").channels) == (seq, {"total": 5})
    stack.advance("30d")
    stack.client.update("x", {"total": 5}, id="u1")
    for writes in ({"total": 1, "typo": 1}, {"total": "1"}, {"total": 2**64 - 1}):
        with pytest.raises(Invalid):
            stack.client.update("x", writes)
    stack.client.signal("x", "go")
    with pytest.raises(Rejected):
        stack.client.update("x", {"total": 1})
    assert stack.client.get("x").output == {"total": 5}


def test_a_worker_that_loses_the_race_to_an_update_keeps_both(deploy):
    def a(job):
        stack.client.update("x", {"note": "meanwhile"})

    stack = deploy(chain(task("a"), task("b"), channels={"note": {}}), a=a, b=lambda job: job.channels)
    assert finish(stack).results["b"] == {"note": "meanwhile"}
