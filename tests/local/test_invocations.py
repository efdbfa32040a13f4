import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.client import BaseClient

from onceflow import App, Pending
from onceflow.testing import Crash, local
from tests.local.support import HANDLERS, bodies, key, put, send_command, send_job, stored


def test_nothing_takes_effect_after_a_crash_and_the_message_returns_to_a_new_container(stack):
    containers = []

    def work(event, context, runtime):
        containers.append(runtime)
        if len(containers) == 2:
            put(runtime, "before")
            with contextlib.suppress(Crash):
                raise Crash
            with contextlib.suppress(Crash):
                put(runtime, "after")
            boto3.client("dynamodb").put_item(TableName=runtime.settings.table, Item=key("own client"))

    HANDLERS["worker"] = work
    send_job(stack, "a")
    send_job(stack, "b")
    stack.advance("359s")
    assert bodies("worker") == [["a"], ["b"]]
    stack.advance("1s")
    assert bodies("worker") == [["a"], ["b"], ["b"]]
    assert stored(stack) == ["before"]
    assert containers[0] is containers[1] is not containers[2]


def test_a_patch_of_botocore_sees_only_the_functions_calls_and_can_crash_them(stack, monkeypatch):
    seen, real = [], BaseClient._make_api_call

    def crash_after(client, operation, params):
        seen.append(operation)
        real(client, operation, params)
        raise Crash

    def work(event, context, runtime):
        try:
            put(runtime, "first")
        finally:
            put(runtime, "clean-up")

    HANDLERS["worker"] = work
    send_job(stack, "a")
    with monkeypatch.context() as patch:
        patch.setattr(BaseClient, "_make_api_call", crash_after)
        stack.settle()
    assert seen == ["PutItem", "PutItem"]
    assert stored(stack) == ["first"]


def test_an_invocation_dies_at_its_virtual_deadline_and_a_nested_one_has_its_own_container(stack):
    containers = []

    def work(event, context, runtime):
        containers.append(runtime)
        if len(containers) == 1:
            stack.advance("299s")
            put(runtime, f"{context.get_remaining_time_in_millis()} ms left")
            stack.advance("61s")
            stack.client.list()
            put(runtime, "too late")
        put(runtime, "redelivered")

    HANDLERS["worker"] = work
    send_job(stack, "a")
    stack.settle()
    assert stored(stack) == ["1000 ms left", "redelivered"]
    assert containers[0] is not containers[1]
    assert ("client", "Query") in [(call.function, call.operation) for call in stack.calls]


def test_a_command_sent_from_a_task_is_delivered_at_the_workers_next_call(stack):
    seen = []

    def work(event, context, runtime):
        stack.client.cancel("run", reply=False)
        seen.append(len(bodies("commands")))
        put(runtime, "next")
        seen.append(len(bodies("commands")))

    HANDLERS["worker"] = work
    send_job(stack, "a")
    stack.settle()
    assert seen == [0, 1]


def test_a_wait_for_a_reply_runs_no_task_and_leaves_the_clock(stack):
    HANDLERS["commands"] = lambda *_: 1 / 0
    send_job(stack, "a")
    before = stack.now()
    with pytest.raises(Pending):
        stack.client.cancel("run")
    assert (len(bodies("commands")), bodies("worker"), stack.now()) == (1, [], before)


def hang_until(release, afterwards):
    def work(event, context, runtime):
        report = {"QueueUrl": runtime.settings.timer_queue_url, "MessageBody": "timed out"}
        threading.Thread(target=runtime.clients.sqs.send_message, kwargs=report, name="onceflow-watchdog").start()
        release.wait(30)
        afterwards(runtime)

    return work


def test_a_hung_task_is_left_running_once_the_watchdog_has_reported(stack):
    release = threading.Event()
    HANDLERS["worker"] = hang_until(release, lambda runtime: put(runtime, "late"))
    send_job(stack, "a")
    stack.settle()
    assert (bodies("timers"), stored(stack)) == ([["timed out"]], [])
    (hung,) = stack.functions.running
    release.set()
    hung.join()
    assert (stored(stack), stack.messages()) == (["late"], [])


def test_a_task_that_outlives_its_stack_can_make_no_call(bundle, own_endpoint):
    release, clients = threading.Event(), []
    HANDLERS["worker"] = hang_until(release, lambda runtime: clients[0].list_queues())
    with local(App(), template=bundle()) as stack:
        clients.append(boto3.client("sqs", endpoint_url=own_endpoint))
        send_job(stack, "a")
        stack.settle()
        (hung,) = stack.functions.running
    release.set()
    hung.join()
    assert isinstance(hung.error, Crash)


def test_pytest_fail_in_a_function_reaches_the_test(stack):
    HANDLERS["worker"] = lambda *_: pytest.fail("from the task")
    send_job(stack, "a")
    with pytest.raises(pytest.fail.Exception, match="from the task"):
        stack.settle()


def test_threads_share_the_work_and_each_message_is_delivered_once(stack):
    def drive(thread):
        for number in range(25):
            send_command(stack, f"{thread}-{number}", group=str(thread))
            stack.settle()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(drive, range(4)))
    delivered = [body for batch in bodies("commands") for body in batch]
    for thread in range(4):
        assert [body for body in delivered if body[0] == str(thread)] == [f"{thread}-{n}" for n in range(25)]


def test_metrics_and_logs_come_from_the_functions_output(stack):
    def report(event, context, runtime):
        runtime.telemetry.alert("Halts")
        runtime.telemetry.log(30, "careful")

    HANDLERS["timers"] = report
    stack.invoke("timers", {})
    stack.invoke("timers", {})
    assert stack.metrics == {"Halts": 2}
    assert [(entry["function"], entry["message"]) for entry in stack.logs].count(("timers", "careful")) == 2


def test_a_failed_deploy_keeps_the_old_app(stack):
    old = stack.functions.app
    HANDLERS["register"] = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        stack.deploy(App())
    HANDLERS["worker"] = lambda event, context, runtime: runtime.app
    assert stack.invoke("worker", {}) is old
