"""Archiving and retention."""

import pytest

from onceflow import Conflict, NotFound, Rejected
from tests.behaviour.support import Effects, blobs, chain, crashing, finish, flow, loop, node, stored_names, task
from tests.behaviour.test_delivery import take_job

MARKERS = ["log:~removed", "run:complete", "run:start"]
LARGE = "x" * 200_000


@pytest.fixture
def effects():
    return Effects()


def test_an_archive_stays_readable_and_forkable_and_its_id_stays_taken(deploy, effects):
    stack = deploy(chain(task("a"), task("b", "big", safety="read_only")), a=effects, big=lambda job: job.input)
    client = stack.client
    before = finish(stack, input=LARGE)
    client.archive("x")
    client.archive("x")
    assert len(stored_names(stack, "x")) > 4, "the records stay for the grace period"
    stack.advance("25h")
    assert (stored_names(stack, "x"), blobs(stack)) == (["index", *MARKERS], ["archives/x.jsonl.gz"])
    assert (client.get("x", seq=before.seq), client.list()[0].archived) == (before, True)
    assert client.start("f", LARGE, id="x") == "x"
    with pytest.raises(Conflict):
        client.start("f", id="x")
    with pytest.raises(Rejected, match="completed"):
        client.signal("x", "go")
    assert (client.wait(client.rerun("x", "b")).output, effects) == (LARGE, ["x/a"])
    assert not stack.schedules()


def test_only_a_finished_execution_can_be_archived(deploy):
    stack = deploy(flow(node("w", "await", signal="go")))
    finish(stack)
    with pytest.raises(Rejected, match="waiting"):
        stack.client.archive("x")


def test_retention_archives_by_default(deploy):
    stack = deploy(flow(task("a"), retention="7d"), a=repr)
    assert not finish(stack, wait="6d23h").archived
    stack.advance("1h")
    assert stack.client.get("x").archived


def test_a_deleted_execution_leaves_only_markers_and_its_fork_lives_on(deploy, effects):
    nodes = task("a"), node("w", "await", signal="go")
    kept = chain(*nodes, retention="1h", on_expire="delete", search_attributes={"size": "len(input)"})
    stack = deploy(kept, a=effects.then(lambda job: job.input))
    client = stack.client
    client.fork("x", finish(stack, input=LARGE).seq, id="y")
    client.signal("x", "go")
    stack.advance("1h")
    with pytest.raises(NotFound, match="deleted"):
        client.get("x")
    assert [listed.exec_id for listed in client.list(attributes={"size": 200_000})] == ["y"]
    stack.advance("25h")
    assert (stored_names(stack, "x"), [key for key in blobs(stack) if "/x/" in key]) == (MARKERS, [])
    client.start("f", LARGE, id="x")
    stack.cold_start()
    client.signal("y", "go")
    assert (client.wait("y").results["a"], effects) == (LARGE, ["x/a"])


@pytest.mark.parametrize("first", [task("a"), node("a", "map", over="[1]", kind="a")], ids=["task", "item"])
@pytest.mark.parametrize("on_expire", ["archive", "delete"])
def test_a_job_that_comes_back_after_the_purge_fires_nothing(deploy, effects, first, on_expire):
    stack = deploy(flow(first, retention="1s", on_expire=on_expire), a=effects)
    stack.client.start("f", id="x")
    batch = take_job(stack)
    stack.poller.run(batch)
    stack.advance("3d")
    stack.poller.run(batch)
    stack.advance("1h")
    assert (len(effects), stack.client.dead_letters()) == (1, [])
    assert not [name for name in stored_names(stack, "x") if name.startswith("job:")]


def test_a_long_log_is_purged_in_rounds_even_through_a_crash(deploy):
    stack = deploy(loop(5200, retention="1s"), step=lambda job: None)
    with crashing(stack, lambda call: call.operation == "BatchWriteItem", number=30) as killed:
        state = finish(stack, wait="2d")
    assert killed and state.visits["turn"] == 5200
    assert stored_names(stack, "x") == ["index", *MARKERS]
