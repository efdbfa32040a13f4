"""Messages that SQS gave up on. They are moved into the table, where they can be listed and replayed."""

from collections.abc import Mapping
from typing import Any

import msgspec

from onceflow.aws.sqs import Incoming, batch_response, incoming
from onceflow.errors import Invalid, OnceflowError
from onceflow.runtime.context import Runtime
from onceflow.runtime.inlets import intake_command, read_timer, timer_command
from onceflow.runtime.parking import park, refuse
from onceflow.wire import Address, write_command


def handle_dead_letters(runtime: Runtime, event: Mapping[str, Any]) -> dict[str, Any]:
    failed: list[Incoming] = []
    for message in incoming(event):
        if message.group and any(earlier.group == message.group for earlier in failed):
            failed.append(message)
            continue
        try:
            _keep(runtime, message)
        except Exception as error:
            runtime.telemetry.failure("a dead letter could not be parked", error, message_id=message.id)
            failed.append(message)
    return batch_response(failed)


def _keep(runtime: Runtime, message: Incoming) -> None:
    function = runtime.settings.dead_letter_sources[message.source_arn]
    cause = f"a message was delivered again and again, and the {function} function never finished it; see its log"
    if function in ("commands", "worker"):
        return park(runtime, "commands" if function == "commands" else "jobs", message.id, message.body, cause)
    try:
        if function == "timers":
            command = timer_command(read_timer(message), message)
        else:
            command = intake_command(message, runtime.settings.intake_flow)
    except (OnceflowError, msgspec.ValidationError) as error:
        if function == "timers":
            return park(runtime, "timers", message.id, message.body, f"a timer message cannot be read: {error}")
        return refuse(runtime, Address(), message.id, message.body, Invalid(f"{cause} ({error})"), "intake")
    return park(runtime, "commands", message.id, write_command(command).decode(), cause)
