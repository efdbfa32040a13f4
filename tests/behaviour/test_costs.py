"""Calls, write units and bytes. These are the product's promise, so they may not slip."""

import os

import pytest

from onceflow import InvalidValue, Result
from onceflow.testing import local
from tests.behaviour.support import app_of, chain, finish, flow, loop, node, steps, task

MESSAGES = {"messages": {"reducer": "append"}}


def noise(size):
    return os.urandom(size // 2).hex()


def cost(document, input=None, **functions):
    with local(app_of(document, **functions)) as stack:
        stack.cold_start()
        with stack.recording() as calls:
            stack.client.start("f", input, id="order-0123456789abcdef0123456789", reply=False)
            stack.settle()
        assert stack.client.list()[0].status == "completed"
    return calls


def traffic(calls):
    return sum(call.request_bytes for call in calls), sum(call.response_bytes for call in calls)


def hundred_bytes(job):
    return noise(100)


def test_each_further_step_costs_one_call_and_one_write_unit():
    short, long = (cost(steps(count), step=hundred_bytes) for count in (5, 45))
    assert (len(long) - len(short), long.write_units - short.write_units) == (40, 40)


@pytest.mark.parametrize("count", [1, 3, 10, 100, 400])
def test_a_chain_costs_at_most_1_05_n_plus_12_calls(count):
    calls = cost(steps(count), step=hundred_bytes)
    assert len(calls) <= 1.05 * count + 12
    assert calls.write_units <= 1.15 * count + 13
    assert calls.invocations == ["commands", "worker"]


def test_a_late_step_costs_what_an_early_one_does():
    early, late = (cost(loop(turns), step=hundred_bytes) for turns in (1000, 2000))
    assert len(late) - len(early) <= 1050 and late.write_units - early.write_units <= 1020


def appends(size):
    return lambda job: Result(writes={"messages": noise(size)})


def test_the_agent_loop_costs_at_most_600_write_units():
    assert cost(loop(200, channels=MESSAGES), step=appends(1000)).write_units <= 600


def test_bytes_double_as_the_turns_do():
    totals = [sum(traffic(cost(loop(turns, channels=MESSAGES), step=appends(2000)))) for turns in (250, 500, 1000)]
    assert 1.7 < totals[1] / totals[0] < 2.4 and 1.7 < totals[2] / totals[1] < 2.4


def test_a_map_item_costs_at_most_three_calls_and_its_bytes_are_linear():
    each = flow(node("m", "map", over="input", kind="each"))
    narrow, wide = (cost(each, [noise(20)] * count, each=hundred_bytes) for count in (200, 2000))
    assert len(narrow) <= 3 * 200 and len(wide) <= 3 * 2000
    assert all(more < 12 * fewer for fewer, more in zip(traffic(narrow), traffic(wide), strict=True))


def test_resuming_with_a_cold_cache_reads_a_snapshot_and_not_the_history(deploy):
    turns = loop(3000)
    turns["nodes"][1]["rules"][1]["to"] = "w"
    stack = deploy({**turns, "nodes": [*turns["nodes"], node("w", "await", signal="go")]}, step=hundred_bytes)
    finish(stack)
    stack.cold_start()
    with stack.recording() as calls:
        stack.client.signal("x", "go", reply=False)
        stack.settle()
    assert [call.operation for call in calls].count("Query") == 1 and traffic(calls)[1] < 150_000


@pytest.mark.parametrize("value", [noise(5 << 20), "€" * 150_000, "\uffff" * 30_000], ids=["5MB", "3-byte", "uffff"])
def test_a_large_value_passes_whole_through_commands_jobs_children_and_decisions(deploy, value):
    nodes = (
        task("a"),
        node("m", "map", over="[results.a]", kind="item"),
        node("w", "await", signal="go"),
        node("s", "subflow", flow="child", input="signals.go"),
    )
    stack = deploy([chain(*nodes), flow(task("a"), name="child")], a=lambda job: job.input, item=lambda job: job.item)
    finish(stack, input=value)
    stack.cold_start()
    stack.client.signal("x", "go", value)
    assert stack.client.wait("x").results == {"a": value, "m": [value], "w": value, "s": value}


def test_a_thousand_results_of_1_kb(deploy):
    stack = deploy(flow(node("m", "map", over="range(1000)", kind="each")), each=lambda job: f"{job.item:01000}")
    assert finish(stack).output == [f"{number:01000}" for number in range(1000)]


def test_a_value_may_have_32_mb_and_no_more(deploy):
    stack = deploy(flow(task("a")), a=lambda job: len(job.input), audit=False)
    assert finish(stack, input="x" * (32 * 2**20 - 2)).output == 32 * 2**20 - 2
    with pytest.raises(InvalidValue, match="input"):
        stack.client.start("f", "x" * 32 * 2**20)
