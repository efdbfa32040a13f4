"""The standard queues, whose messages become commands: due timers, cron firings and plain messages for `intake`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from onceflow.aws.sqs import Incoming, batch_response, incoming
from onceflow.engine.commands import Command, Start, TimerDue
from onceflow.errors import Invalid, InvalidValue
from onceflow.runtime.context import Runtime
from onceflow.runtime.parking import refuse
from onceflow.storage.messages import trace_of
from onceflow.storage.timers import CronMessage, TimerMessage
from onceflow.values import fingerprint, parse
from onceflow.wire import Address, require_format

_FLOW_KEY = "$flow"
_EVENT_FIELDS = {"id", "source", "detail-type", "detail"}


def handle_timers(runtime: Runtime, event: Mapping[str, Any]) -> dict[str, Any]:
    now = runtime.clock()
    early: list[TimerMessage] = []
    commands: list[Command] = []
    failed: list[Incoming] = []
    for message in incoming(event):
        try:
            timer = read_timer(message)
        except Exception as error:
            runtime.telemetry.failure("a timer message cannot be read", error, message_id=message.id)
            failed.append(message)
            continue
        if isinstance(timer, TimerMessage) and now < timer.due:
            early.append(timer)
        else:
            commands.append(timer_command(timer, message))
    runtime.timers.delay(early)
    runtime.messages.send_commands(commands)
    return batch_response(failed)


def read_timer(message: Incoming) -> TimerMessage | CronMessage:
    document = parse(message.body, "timer")
    require_format(document, "the timer message")
    timer: TimerMessage | CronMessage = msgspec.convert(document, TimerMessage | CronMessage)
    return timer


def timer_command(timer: TimerMessage | CronMessage, message: Incoming) -> Command:
    if isinstance(timer, TimerMessage):
        # Named after the message, so that a timer that is armed again is not taken for a duplicate.
        return Command(f"timer:{message.id}", timer.exec_id, TimerDue(timer_id=timer.timer_id))
    exec_id = f"cron-{timer.flow[:80].lstrip('_-')}-{fingerprint([timer.flow, timer.schedule])[:8]}-{timer.at}"
    return Command("start", exec_id, Start(flow=timer.flow, input=timer.input))


def handle_intake(runtime: Runtime, event: Mapping[str, Any]) -> dict[str, Any]:
    commands = []
    for message in incoming(event):
        try:
            commands.append(intake_command(message, runtime.settings.intake_flow))
        except Invalid as refusal:
            refuse(runtime, Address(), message.id, message.body, refusal, "intake")
    runtime.messages.send_commands(commands)
    return batch_response([])


def intake_command(message: Incoming, default_flow: str) -> Command:
    body = _intake_input(message.body.removeprefix("\ufeff"))
    named = body.pop(_FLOW_KEY, None) if isinstance(body, dict) else None
    flow = message.attributes.get("flow") or named or default_flow
    if not isinstance(flow, str) or not 0 < len(flow) <= 128:
        raise Invalid(f"the message names no flow: set the IntakeFlow parameter, a `flow` attribute or `{_FLOW_KEY}`")
    # EventBridge may deliver one event as two messages, and only its own id tells.
    is_event = isinstance(body, dict) and body.keys() >= _EVENT_FIELDS
    identity = [flow, body["source"], body["id"]] if is_event else message.id
    return Command("start", f"intake-{fingerprint(identity)}", Start(flow=flow, input=body), trace=trace_of(message))


def _intake_input(body: str) -> Any:
    """JSON, or else plain text. What opens like an object or a list and is not one was meant as JSON."""
    try:
        return parse(body, "message")
    except InvalidValue as error:
        if body.lstrip().startswith(("{", "[")):
            raise Invalid(str(error)) from error
        return body
