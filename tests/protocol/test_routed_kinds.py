"""The engine's side of a routed kind. The worker here does just what docs/protocol.md says, with boto3."""

import hashlib
import json
import secrets
from contextlib import ExitStack

import pytest

from onceflow.testing import local
from tests.protocol.support import fits, routed_app


class Worker:
    def __init__(self, stack):
        self.stack, self.aws, self.queue = stack, stack.remote_worker_clients(), stack.route_queue_url("remote")

    def receive(self):
        self.stack.settle()
        messages = self.aws.sqs.receive_message(QueueUrl=self.queue, MaxNumberOfMessages=10).get("Messages", [])
        for message in messages:
            self.aws.sqs.delete_message(QueueUrl=self.queue, ReceiptHandle=message["ReceiptHandle"])
        bodies = [json.loads(message["Body"]) for message in messages]
        assert all(fits("job", body) for body in bodies)
        return bodies

    def jobs(self):
        return [body["job"] for body in self.receive()]

    def claim(self, job):
        """None if it won; else the record that was there first."""
        raw = json.dumps({"holder": "test", "at": self.stack.now(), "until": 2**53 - 1})
        texts = {"pk": job["exec_id"], "sk": job["id"], "salt": secrets.token_hex(16), "raw": raw}
        texts["sum"] = hashlib.sha256(raw.encode()).hexdigest()[:16]
        try:
            self.aws.dynamodb.put_item(
                TableName=self.stack.settings.table,
                Item={"v": {"N": "1"}} | {name: {"S": text} for name, text in texts.items()},
                ConditionExpression="attribute_not_exists(pk)",
                ReturnValuesOnConditionCheckFailure="ALL_OLD",
            )
        except self.aws.dynamodb.exceptions.ConditionalCheckFailedException as error:
            return json.loads(error.response["Item"]["raw"]["S"])
        return None

    def read(self, pk, sk):
        key = {"pk": {"S": pk}, "sk": {"S": sk}}
        item = self.aws.dynamodb.get_item(TableName=self.stack.settings.table, Key=key, ConsistentRead=True).get("Item")
        return item and json.loads(item["raw"]["S"])

    def report(self, job, type="complete", reply=None, **data):
        ref = {name: job[name] for name in ("key", "generation", "attempt")}
        command = {"id": job["id"], "type": type, "exec_id": job["exec_id"], "data": ref | data, "reply": reply}
        body = json.dumps(command)
        self.aws.sqs.send_message(
            QueueUrl=self.stack.command_queue_url,
            MessageBody=body,
            MessageGroupId=job["exec_id"],
            MessageDeduplicationId=hashlib.sha256(body.encode()).hexdigest(),
        )
        self.stack.settle()


@pytest.fixture
def start():
    with ExitStack() as exits:

        def start(input=None, **fields):
            stack = exits.enter_context(local(routed_app(**fields), routes=["remote"]))
            stack.client.start("f", input, id="x")
            return stack, Worker(stack)

        yield start


def test_a_backlog_longer_than_the_timeout_fails_nothing(start):
    stack, worker = start()
    stack.advance("23h")
    (job,) = worker.jobs()
    assert worker.claim(job) is None
    stack.advance("29s")
    worker.report(job, output="done")

    state = stack.client.get("x")
    assert (state.status, state.output, job["attempt"], stack.metrics["Halts"]) == ("completed", "done", 1, 0)
    assert stack.schedules() == []


def test_a_job_that_is_unclaimed_for_a_day_is_voided_and_retried_and_in_the_end_fails(start):
    stack, worker = start(retry={"max_attempts": 2})
    stack.advance("26h")
    first, second = worker.jobs()
    assert (worker.claim(first), second["attempt"]) == ({"void": True}, 2)
    stack.advance("26h")

    state = stack.client.get("x")
    assert (state.status, state.halts) == ("failed", [])
    assert "no worker took the job" in state.error
    assert worker.claim(second) == {"void": True}


def test_a_retry_safe_job_that_times_out_runs_again_and_its_first_result_is_stale(start):
    stack, worker = start(safety="idempotent")
    (first,) = worker.receive()
    assert worker.claim(first["job"]) is None
    stack.advance("29s")
    assert worker.jobs() == []
    stack.advance("3s")
    (second,) = worker.receive()
    assert (second["job"]["attempt"], second["idempotency_key"]) == (2, first["idempotency_key"])

    worker.report(first["job"], output="stale")
    assert worker.claim(second["job"]) is None
    worker.report(second["job"], output="fresh")
    assert stack.client.get("x").output == "fresh"


def test_after_the_holders_own_report_a_retry_needs_no_force(start):
    stack, worker = start()
    (job,) = worker.jobs()
    worker.claim(job)
    stack.advance("1m")
    assert stack.client.get("x").halts[0].may_be_running
    worker.report(job, "fail", error="aborted", retryable=True, uncertain=True)

    stack.client.resolve("x", "work", "retry")
    assert [job["attempt"] for job in worker.jobs()] == [2]


def test_a_cancel_leaves_a_stop_marker_and_waits_for_the_report(start):
    stack, worker = start()
    (job,) = worker.jobs()
    worker.claim(job)
    assert worker.read("x", f"stop:{job['id']}") is None
    stack.client.cancel("x")

    assert worker.read("x", f"stop:{job['id']}") is True
    assert stack.client.get("x").ending == "cancelled"
    assert worker.read("x", "run:complete") is None
    worker.report(job, "fail", error="stopped before the effect", retryable=True)
    assert stack.client.get("x").status == "cancelled"
    assert worker.read("x", "run:complete") is not None


def test_the_items_of_a_map_share_one_context_blob(start):
    stack, worker = start(
        {"items": list(range(25)), "text": "x" * 100_000}, type="map", over="input.items", max_parallel=10
    )
    refs = set()
    with stack.recording() as calls:
        while bodies := worker.receive():
            for body in bodies:
                refs.add(body["context_ref"])
                assert worker.claim(body["job"]) is None
                worker.report(body["job"], output=body["job"]["item"] * 2)

    assert stack.client.get("x").output == list(range(0, 50, 2))
    (ref,) = refs
    context = json.load(worker.aws.s3.get_object(Bucket=stack.settings.bucket, Key=ref)["Body"])
    assert len(context["input"]["text"]) == 100_000
    assert sum(call.operation == "PutObject" for call in calls) <= 1  # a snapshot, but not the context again


def test_a_job_that_its_queue_gave_up_on_returns_to_that_queue_after_a_redispatch(start):
    stack, worker = start()
    while worker.aws.sqs.receive_message(QueueUrl=worker.queue, VisibilityTimeout=0).get("Messages"):
        pass
    stack.settle()
    assert stack.client.get("x").status == "quarantined"

    stack.client.redispatch("x")
    job, *_ = worker.jobs()
    assert worker.claim(job) is None
    worker.report(job, output="done")
    assert (stack.client.get("x").status, stack.client.dead_letters()) == ("completed", [])


def test_a_reply_is_left_under_its_documented_key(start):
    stack, worker = start()
    (job,) = worker.jobs()
    worker.report(job, reply="r-1", outptu=1)
    worker.report(job, reply="r-2", output=1)

    refused, accepted = (worker.read(f"#reply:{reply}", "reply") for reply in ("r-1", "r-2"))
    assert (refused["ok"], refused["code"]) == (False, "invalid")
    assert accepted == {"ok": True, "seq": stack.client.get("x").seq}
    assert fits("reply", refused) and fits("reply", accepted)
