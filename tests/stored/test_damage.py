"""Records that are damaged, missing or from a later version are never misread."""

import gzip

import boto3
import orjson
import pytest

from onceflow import UnreadableRecord
from onceflow.journal import Record
from onceflow.testing import local
from tests.behaviour.support import Effects, app_of, chain, finish, loop, node, send_raw, stored_names, task

SECOND = "log:000000000002"


@pytest.fixture
def effects():
    return Effects()


@pytest.fixture
def stack(effects):
    waits = chain(task("a"), task("b", "a"), node("w", "await", signal="go"), task("z", "a"))
    with local(app_of([waits, loop(140, "a", name="long")], a=effects)) as stack:
        yield stack


def key(name):
    return {"pk": {"S": "x"}, "sk": {"S": name}}


def rewrite(stack, name, change):
    """Returns what puts the record back."""
    table, dynamodb = stack.settings.table, boto3.client("dynamodb")
    item = dynamodb.get_item(TableName=table, Key=key(name))["Item"]
    change(stack, item)
    stack.cold_start()
    del stack.client
    return lambda: dynamodb.put_item(TableName=table, Item=item)


def with_attributes(**attributes):
    return lambda stack, item: boto3.client("dynamodb").put_item(TableName=stack.settings.table, Item=item | attributes)


def delete(stack, item):
    stack.journal.store.delete("x", item["sk"]["S"])


def with_an_unknown_event(stack, item):
    stack.journal.store.put("x", SECOND, Record.of({"seq": 2, "time": 0, "events": [{"type": "teleported"}]}))


DAMAGE = {
    "later format": (with_attributes(v={"N": "2"}), "format"),
    "changed text": (with_attributes(raw={"S": '{"seq":2,"time":0,"events":[]}'}), "sum"),
    "unknown event": (with_an_unknown_event, "teleported"),
    "gap": (delete, "decision 2 is missing"),
}


@pytest.mark.parametrize(("change", "named"), DAMAGE.values(), ids=DAMAGE)
def test_an_unreadable_decision_quarantines_until_it_is_mended(stack, effects, change, named):
    finish(stack)
    assert stack.client.verify("x") == []
    mend = rewrite(stack, SECOND, change)
    (problem,) = stack.client.verify("x")
    assert named in problem
    with pytest.raises(UnreadableRecord):
        stack.client.get("x")
    stack.client.signal("x", "go", reply=False)
    stack.settle()
    state = stack.client.get("x")
    assert (state.status, effects.keys) == ("quarantined", ["a", "b"]) and named in state.error
    mend()
    stack.client.redispatch("x")
    assert (stack.client.wait("x").status, effects.keys) == ("completed", ["a", "b", "z"])


def test_an_unreadable_snapshot_is_passed_over_and_a_wrong_one_is_found(stack):
    before = finish(stack, "long")
    (name,) = [name for name in stored_names(stack, "x") if "snapshot" in name]
    snapshot = stack.journal.store.get("x", name).value
    rewrite(stack, name, with_attributes(v={"N": "2"}))
    assert stack.client.get("x") == before and len(stack.client.verify("x")) == 1
    stack.journal.store.put("x", name, Record.of({**snapshot, "steps": 1}))
    assert stack.client.verify("x") == ["the snapshot at decision 128 differs from the fold of the log"]


def test_verify_misses_no_lost_ending(stack):
    finish(stack, "long")
    rewrite(stack, "log:000000000141", delete)
    assert "stops short" in stack.client.verify("x")[0]


@pytest.mark.parametrize(
    ("spoil", "named"),
    [(lambda packed: packed[:-20], "damaged"), (lambda packed: gzip.compress(b'{"v":2}\n'), "format 2")],
)
def test_an_unreadable_archive_says_so(stack, spoil, named):
    finish(stack, "long")
    stack.client.archive("x")
    s3, place = boto3.client("s3"), {"Bucket": stack.settings.bucket, "Key": "archives/x.jsonl.gz"}
    s3.put_object(**place, Body=spoil(s3.get_object(**place)["Body"].read()))
    assert named in stack.client.verify("x")[0]
    with pytest.raises(UnreadableRecord, match=named):
        stack.client.history("x")


def test_a_job_or_timer_of_a_later_format_is_parked_unread(stack, effects):
    finish(stack)
    stack.client.start("f", id="y")
    job = orjson.loads(stack.messages(stack.settings.job_queue_url)[0].body)
    stack.client.cancel("y")
    send_raw(stack, {**job, "v": 2}, url=stack.settings.job_queue_url)
    timer = {"type": "timer", "v": 2, "exec_id": "x", "timer_id": "wake-1", "due": 0}
    boto3.client("sqs").send_message(QueueUrl=stack.settings.timer_queue_url, MessageBody=orjson.dumps(timer).decode())
    stack.advance("1h")
    for exec_id in "xy":
        state = stack.client.get(exec_id)
        assert state.status == "quarantined" and "format 2" in state.error
    stack.client.redispatch("x")
    stack.advance("1h")
    assert sorted(letter.queue for letter in stack.client.dead_letters()) == ["jobs", "timers"]


def test_everything_stored_or_queued_carries_its_format(stack):
    finish(stack, "long")
    stack.client.archive("x")
    stack.client.start("f", id="y")
    stack.client.signal("y", "go", reply=False)
    items = boto3.client("dynamodb").scan(TableName=stack.settings.table)["Items"]
    texts = [message.body for message in stack.messages()] + [s.params["Target"]["Input"] for s in stack.schedules()]
    assert {item["v"]["N"] for item in items} == {"1"}
    assert [orjson.loads(text)["v"] for text in texts] == [1, 1, 1]
