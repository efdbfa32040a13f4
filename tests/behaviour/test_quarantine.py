"""Nothing disappears: what keeps failing is parked, and replayed in order."""

import boto3
import pytest

from onceflow import Rejected
from onceflow.testing import Crash
from tests.behaviour.support import Effects, app_of, chain, failing, finish, flow, node, send_raw, task, writes_record

COLLECTS = flow(node("w", "await", signal="go"), channels={"log": {"reducer": "append"}})


def appending_to(exec_id):
    return lambda call: writes_record(call, "log:0") and call.params["Item"]["pk"]["S"] == exec_id


def killing(stack, when):
    def interceptor(call, proceed):
        if when(call):
            raise Crash
        return proceed()

    return stack.intercept(interceptor)


@pytest.mark.parametrize(("fault", "cause"), [(failing, "InternalServerError"), (killing, "never finished")])
def test_a_command_that_keeps_failing_quarantines_only_its_execution(deploy, fault, cause):
    stack = deploy(COLLECTS)
    client = stack.client
    client.start("f", id="A"), client.start("f", id="B")
    for number in (1, 2):
        for exec_id in "AB":
            client.update(exec_id, {"log": number}, reply=False)
    client.signal("B", "go", reply=False)
    with fault(stack, appending_to("A")):
        stack.advance("1h")
    client.update("A", {"log": 3}, reply=False)
    stack.settle()
    state = client.get("A")
    assert (client.get("B").output, state.status, state.channels) == ({"log": [1, 2]}, "quarantined", {"log": []})
    assert cause in state.error and "onceflow redispatch A" in state.error
    assert [listed.exec_id for listed in client.list(status="quarantined")] == ["A"]
    assert not client.list(status="waiting") and len(client.dead_letters()) == 3 and stack.metrics["Quarantines"]
    client.redispatch("A")
    assert (client.get("A").status, client.get("A").channels) == ("waiting", {"log": [1, 2, 3]})
    assert not client.dead_letters()


def test_a_passing_fault_is_retried_within_seconds(deploy):
    stack = deploy(COLLECTS)
    with failing(stack, appending_to("x")):
        stack.client.start("f", id="x", reply=False)
        stack.settle()
    stack.advance("1s")
    assert stack.client.get("x").status == "waiting"


def test_a_redispatch_before_the_fix_is_refused_and_loses_nothing(deploy):
    stack = deploy(COLLECTS)
    with failing(stack, appending_to("x")):
        stack.client.start("f", "i" * 200_000, id="x", reply=False)
        stack.advance("1h")
        with pytest.raises(Rejected, match="stays quarantined"):
            stack.client.redispatch("x")
    assert stack.client.get("x").status == "quarantined"
    stack.client.redrive(stack.client.dead_letters()[0].id)
    assert len(stack.client.get("x").input) == 200_000


@pytest.mark.parametrize("wide", [False, True])
def test_a_task_that_a_deploy_renamed_quarantines_and_goes_on_after_the_fix(deploy, wide):
    effects = Effects()

    def version(kind):
        last = node("a", "map", over="[1, 2]", kind=kind) if wide else task("a", kind)
        return chain(task("first"), node("w", "await", signal="go"), task("second", "first"), last)

    stack = deploy(version("old_name"), first=repr, old_name=effects)
    finish(stack)
    stack.deploy(app_of(version("new_name"), first=repr, new_name=effects))
    stack.client.signal("x", "go")
    for _ in range(2):
        state = stack.client.wait("x")
        assert (state.status, len(stack.client.dead_letters())) == ("quarantined", 1 + wide)
        assert "'old_name'" in state.error
        stack.client.redispatch("x")
    stack.deploy(app_of(version("new_name"), first=repr, new_name=effects, old_name=effects))
    assert (stack.client.wait("x").status, len(effects)) == ("completed", 1 + wide)


def test_a_task_that_keeps_killing_its_worker_is_quarantined(deploy):
    broken = [True]

    def hog(job):
        if broken:
            raise Crash

    stack = deploy(flow(task("hog", safety="read_only")), hog=hog)
    assert "killed its worker 5 times" in finish(stack, wait="1d").error
    broken.clear()
    stack.client.redispatch("x")
    assert stack.client.wait("x").status == "completed"


@pytest.mark.parametrize("function", ["commands", "worker", "timers"])
def test_a_message_that_our_code_never_finishes_is_parked_too(deploy, function):
    effects = Effects()
    stack = deploy(chain(node("nap", "sleep", duration="5s"), task("a")), a=effects)
    with killing(stack, lambda call: call.function == function):
        stack.client.start("f", "i" * 200_000, id="x", reply=False)
        stack.advance("1d")
    state = stack.client.get("x")
    assert state.status == "quarantined" and f"the {function} function" in state.error
    stack.client.redispatch("x")
    assert (stack.client.wait("x").status, effects.keys) == ("completed", ["a"])


def test_a_plain_message_that_intake_never_finishes_is_parked_as_its_start(deploy):
    stack = deploy(COLLECTS, options={"parameters": {"IntakeFlow": "f"}})
    boto3.client("sqs").send_message(QueueUrl=stack.intake_queue_url, MessageBody="t" * 50_000)
    with killing(stack, lambda call: call.function == "intake"):
        stack.advance("1h")
    (letter,) = stack.client.dead_letters()
    stack.client.redrive(letter.id)
    assert stack.client.get(letter.exec_id).input == "t" * 50_000


def test_redispatch_settles_a_claim_whose_message_is_gone(deploy):
    def dies(job):
        raise Crash

    stack = deploy(chain(task("a"), task("b")), a=repr, b=dies)
    finish(stack)
    boto3.client("sqs").purge_queue(QueueUrl=stack.settings.job_queue_url)
    stack.advance("1h")
    assert stack.client.get("x").status == "running"
    stack.client.redispatch("x")
    assert stack.client.wait("x").status == "halted"


def test_a_command_of_an_unknown_format_quarantines_and_is_never_misread(deploy):
    stack = deploy(COLLECTS)
    finish(stack)
    send_raw(stack, {"v": 2, "id": "1", "type": "cancel", "exec_id": "x"})
    stack.settle()
    assert "format 2" in stack.client.get("x").error
    stack.client.discard(stack.client.dead_letters()[0].id)
    stack.client.redispatch("x")
    assert stack.client.get("x").status == "waiting"
