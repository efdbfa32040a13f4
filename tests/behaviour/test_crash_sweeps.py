"""A crash just before and just after each AWS write, in turn."""

import itertools
import runpy

import pytest

from onceflow import Fail, Interrupt, Result
from onceflow.bundle import template_path
from onceflow.testing import local
from tests.behaviour.support import Effects, app_of, chain, choice, crashing, flow, node, raises, task

pytestmark = pytest.mark.parametrize("after", [False, True], ids=["before", "after"])


def sweep(scenario, after):
    """Runs the scenario once for each write that it makes, and returns how often that was."""
    for number in itertools.count(1):
        app, play = scenario()
        with local(app) as stack, crashing(stack, lambda call: call.is_write, number=number, after=after) as killed:
            try:
                play(stack)
                assert not stack.messages() and not stack.schedules() and not stack.client.dead_letters()
                for listed in stack.client.list():
                    assert listed.status == stack.client.get(listed.exec_id).status
                    assert stack.client.verify(listed.exec_id) == []
            except AssertionError as error:
                error.add_note(f"after a crash at write {number}: {killed}")
                raise
        if not killed:
            break
    return number - 1


def test_the_order_flow_ends_or_halts_unaided_and_charges_once(after):
    ended = set()

    def scenario():
        order = runpy.run_path(str(template_path().parent / "functions/worker/app.py"))

        def play(stack):
            stack.client.start("order", {"sku": "B2"}, id="x", reply=False)
            stack.advance("10m")
            stack.client.signal("x", "approval", {"ok": True}, reply=False)
            stack.advance("1h")
            state = stack.client.get("x")
            ended.add(state.status)
            assert state.status == "completed" or [halt.key for halt in state.halts] == ["ship"]
            assert len(order["bank"].charges) == 1

        return order["app"], play

    assert sweep(scenario, after) >= 15
    assert ended == {"completed", "halted"}


def truthfully(effects):
    """Ends each halt as an operator would who can see what really happened."""

    def settle(stack):
        stack.advance("20m")
        while halted := stack.client.list(status="halted"):
            fired = list(effects)
            stack.advance("20m")
            assert effects == fired, "nothing goes on while an outcome is unknown"
            for halt in stack.client.get(exec_id := halted[0].exec_id).halts:
                happened = f"{exec_id}/{halt.key}" in effects
                stack.client.resolve(exec_id, halt.key, "done" if happened else "retry", step=halt.step, reply=False)
            stack.advance("20m")

    return settle


def test_a_saga_fires_and_undoes_each_effect_once_newest_first(after):
    def scenario():
        effects = Effects()
        saga = chain(*(task(id, "do", compensate="undo") for id in "abc"), task("z", "bad", safety="read_only"))

        def play(stack):
            stack.client.start("f", id="x", reply=False)
            truthfully(effects)(stack)
            assert effects.keys == ["a", "b", "c", "undo:c", "undo:b", "undo:a"]
            assert stack.client.get("x").status == "failed"

        return app_of(saga, do=effects, undo=effects, bad=raises(Fail())), play

    assert sweep(scenario, after) >= 13


EVERY_NODE = flow(
    task("first", "do", next="c"),
    choice("c", "results.first != 0", "split", "$end"),
    node("split", "fanout", branches=["left", "right"], next="j"),
    task("left", "do"),
    node("right", "subflow", flow="child"),
    node("j", "join", next="m"),
    node("m", "map", over="[1, 2, 3]", kind="do", max_parallel=2, next="w"),
    node("w", "await", signal="go", timeout="30d", next="nap"),
    node("nap", "sleep", duration="16m", next="ask"),
    task("ask", safety="idempotent"),
    channels={"total": {"reducer": "sum"}},
    search_attributes={"who": "input"},
    retention="1d",
)


def test_a_flow_with_every_node_type_completes_with_each_effect_once(after):
    def scenario():
        effects = Effects()

        def ask(job):
            job.step("mail", lambda: effects(job))
            if not job.resumed:
                raise Interrupt
            return Result(writes={"total": job.resume})

        def play(stack):
            settle = truthfully(effects)
            stack.client.start("f", "me", id="x", reply=False)
            settle(stack)
            stack.client.signal("x", "go", reply=False)
            settle(stack), settle(stack)
            stack.client.resume("x", "ask", 5, reply=False)
            settle(stack)
            stack.advance("3d")
            state = stack.client.get("x")
            assert (state.output, state.archived) == ({"total": 5}, True)
            assert sorted(effects.keys) == ["ask", "first", "inner", "left", "m#0", "m#1", "m#2"]

        return app_of([EVERY_NODE, flow(task("inner", "do"), name="child")], do=effects, ask=ask), play

    assert sweep(scenario, after) >= 60
