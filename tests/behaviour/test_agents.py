"""Dynamic routes, budgets and the result cache."""

import asyncio

import pytest

from onceflow import Interrupt, Result, Retry
from tests.behaviour.support import Effects, chain, finish, flow, node, raises, task


def test_a_task_picks_its_next_node(deploy):
    nodes = task("think", dynamic=["tool", "$end"]), task("tool", next="think")
    stack = deploy(
        flow(*nodes), think=lambda job: Result(next="tool" if job.visits["think"] < 3 else "$end"), tool=repr
    )
    assert finish(stack).visits == {"think": 3, "tool": 2}


def test_a_budget_stops_the_loop_before_the_next_step_and_counts_failed_attempts(deploy):
    def think(job):
        if job.attempt == 1:
            raise Retry(usage={"tokens": 10})
        return Result("kept", usage={"tokens": 30})

    stack = deploy(flow(task("think", next="think", on_failure="think"), budget={"tokens": 100}), think=think)
    state = finish(stack, wait="1h")
    assert (state.status, state.reason, state.counters) == ("failed", "budget_exceeded", {"tokens": 120})
    assert (state.visits, state.results) == ({"think": 3}, {"think": "kept"})


def cached(id, **fields):
    return task(id, "look", safety="read_only", cache={"ttl": "1h", **fields})


def test_a_cached_result_serves_the_same_input_until_it_expires(deploy):
    calls = Effects()
    look = calls.then(lambda job: Result(job.input, writes={"log": job.node}, usage={"tokens": 5}))
    stack = deploy(chain(cached("a"), cached("b"), channels={"log": {"reducer": "append"}}), look=look)
    first, hit, other = (finish(stack, input=value, id=id) for id, value in [("x", 1), ("y", 1), ("z", 2)])
    assert (hit.results, hit.channels, hit.counters) == (first.results, first.channels, {})
    assert other.results == {"a": 2, "b": 2}
    stack.advance("1h")
    finish(stack, input=1, id="late")
    assert [entry for entry in calls if entry.endswith("a")] == ["x/a", "z/a", "late/a"]
    assert len(calls) == 6


def test_a_cache_key_says_what_matters(deploy):
    calls = Effects()
    stack = deploy(flow(cached("a", key="input.sku")), look=calls)
    for number, sku in enumerate("AAB"):
        finish(stack, input={"sku": sku, "buyer": number}, id=f"e{number}")
    assert calls == ["e0/a", "e2/a"]


@pytest.mark.parametrize(
    ("look", "runs", "output"),
    [
        (lambda job: job.item, 3, [2, 3]),
        (lambda job: job.item + len(job.input), 5, [4, 5]),
        (lambda job: job.index, 5, [0, 1]),
    ],
)
def test_an_item_is_served_from_the_cache_only_if_all_that_it_read_is_the_same(deploy, look, runs, output):
    calls = Effects()
    each = node("m", "map", over="input", kind="look", safety="read_only", cache={"ttl": "1h"})
    stack = deploy(flow(each), look=calls.then(look))
    finish(stack, input=[1, 2, 3])
    assert finish(stack, input=[2, 3], id="y").output == output
    assert finish(stack, input=[2, 3], id="z").output == output
    assert len(calls) == runs


def test_the_cache_never_answers_a_question_for_a_person(deploy):
    stack = deploy(flow(cached("a")), look=lambda job: job.resumed or raises(Interrupt())(job))
    finish(stack)
    stack.client.resume("x", "a")
    assert (stack.client.wait("x").status, finish(stack, id="y").status) == ("completed", "waiting")


def test_a_retry_does_not_start_once_the_budget_is_spent(deploy):
    calls = Effects()
    spender = calls.then(raises(Retry(usage={"tokens": 2})))
    state = finish(deploy(flow(task("a", retry={"delay": "0s"}), budget={"tokens": 1}), a=spender))
    assert (state.reason, len(calls)) == ("budget_exceeded", 1)


def test_a_question_may_come_out_of_a_task_group(deploy):
    async def ask():
        raise Interrupt("sure?")

    async def a(job):
        async with asyncio.TaskGroup() as group:
            group.create_task(ask())

    assert finish(deploy(flow(task("a", safety="read_only")), a=a)).waiting_for[0].payload == "sure?"
