"""What becomes of a message that cannot be acted on. Nothing disappears."""

from contextlib import suppress

from onceflow.errors import Invalid, Refused
from onceflow.runtime.context import Runtime
from onceflow.storage.letters import Queue
from onceflow.storage.notes import Answer
from onceflow.values import clean_text
from onceflow.wire import Address, address_of


def refuse(
    runtime: Runtime, address: Address, message_id: str, body: str, refusal: Refused, queue: Queue = "commands"
) -> None:
    """Tells the sender or, if nobody is listening, keeps a dead letter."""
    error = clean_text(str(refusal))
    if address.reply:
        runtime.notes.put_answer(address.reply, Answer(ok=False, code=refusal.code, error=error, message_id=message_id))
        return
    runtime.letters.refuse(address.exec_id, message_id, queue, address.type, body, f"{refusal.code}: {error}")
    runtime.telemetry.alert("DeadLetters", exec_id=address.exec_id, code=refusal.code)


def park(runtime: Runtime, queue: Queue, message_id: str, body: str, cause: str) -> None:
    """Keeps the message whole, for `redispatch`, and quarantines its execution."""
    address = address_of(body)
    if address.exec_id is None:
        return refuse(runtime, address, message_id, body, Invalid(f"{cause}; it names no execution"), queue)
    with suppress(Invalid):
        body = runtime.messages.whole_body(body, address)
    runtime.letters.park(address.exec_id, message_id, queue, address.type, body, cause)
    runtime.letters.quarantine(address.exec_id, cause)
    return runtime.telemetry.alert("Quarantines", exec_id=address.exec_id, queue=queue)
