"""The handler of `redispatch`: replay what is parked, in order, then send again whatever is awaited."""

from onceflow.aws.sqs import Outgoing
from onceflow.errors import Invalid
from onceflow.runtime.commands import Delivery, Desk
from onceflow.runtime.context import LambdaContext, Runtime
from onceflow.runtime.parking import refuse
from onceflow.runtime.telemetry import cause_of
from onceflow.storage.letters import Letter
from onceflow.storage.messages import require_job_format
from onceflow.wire import address_of, read_command

TIME_RESERVE_MS = 20_000


def redispatch(runtime: Runtime, delivery: Delivery, context: LambdaContext) -> None:
    """This message blocks its group until it is acknowledged, so no newer command overtakes a parked one."""
    command = delivery.command
    exec_id = command.exec_id
    desk = Desk(runtime, replaying=True)
    resend = context.aws_request_id
    if desk.was_refused(delivery):
        return None  # it would lift the quarantine, and then send nothing
    try:
        runtime.letters.lift_quarantine(exec_id)
        for letter in runtime.letters.parked(exec_id):
            if context.get_remaining_time_in_millis() < TIME_RESERVE_MS:
                runtime.letters.quarantine(exec_id, "a redispatch is still replaying its parked messages")
                return runtime.messages.send_commands([command], resend)
            _replay(runtime, desk, letter)
            runtime.letters.discard(letter)
        return desk.decide_together([delivery], resend)
    except Exception as error:
        runtime.letters.quarantine(exec_id, f"it still fails after a redispatch: {cause_of(error)}")
        raise


def _replay(runtime: Runtime, desk: Desk, letter: Letter) -> None:
    if letter.queue == "jobs":
        # One of a later format stays parked. Any other is among what the state is owed.
        return require_job_format(letter.body)
    if letter.queue == "timers":
        return runtime.sqs.send(runtime.settings.timer_queue_url, [Outgoing(letter.body)])
    try:
        command = read_command(letter.body)
    except Invalid as refusal:
        return refuse(runtime, address_of(letter.body), letter.id, letter.body, refusal)
    return desk.decide_together([Delivery(command, letter.id, redelivered=True)])
