"""Two invocations that meet between one's calls. `between` puts the second exactly there."""

from contextlib import contextmanager

from tests.behaviour.support import (
    crashing,
    flow,
    stored_names,
    task,
)
from tests.behaviour.test_delivery import take_job


@contextmanager
def between(stack, when, action):
    """Runs `action` just before the first call that `when` matches."""
    met = []

    def interceptor(call, proceed):
        if not met and when(call):
            met.append(call)
            action()
        return proceed()

    with stack.intercept(interceptor):
        yield
    assert met


def sends(call):
    return call.function == "worker" and call.operation == "SendMessage"


def quarantined(stack):
    return [row.exec_id for row in stack.client.list(status="quarantined")]


def test_a_worker_leaves_a_half_done_removal_to_its_command(deploy):
    stack = deploy(flow(task("a")), a=repr)
    stack.client.start("f", id="x")
    batch = take_job(stack)
    stack.poller.run(batch)
    with crashing(stack, lambda call: call.operation == "PutObject"):
        stack.client.archive("x", reply=False)
        stack.settle()
    with stack.recording() as calls:
        stack.poller.run(batch.duplicate())
    assert [call.operation for call in calls if call.write_units or call.service == "s3"] == []
    stack.advance("2m")
    assert "log:~removed" in stored_names(stack, "x")
