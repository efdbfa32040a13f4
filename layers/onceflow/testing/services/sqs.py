"""The SQS API for the stack's own queues, with the limits that AWS enforces and moto does not."""

import hashlib
import json
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from itertools import count
from typing import Any
from uuid import UUID

from onceflow.clock import SECOND, Clock
from onceflow.testing.calls import Call, Params, Reply, ServiceError
from onceflow.testing.services.queue import Message, Queue
from onceflow.testing.template import Properties

MAX_BYTES = 1024 * 1024
MAX_BATCH = 10

_ID = re.compile(r"[!-~]{1,128}")
_ENTRY_ID = re.compile(r"[A-Za-z0-9_-]{1,80}")
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


class Sqs:
    def __init__(self, clock: Clock) -> None:
        self.queues: dict[str, Queue] = {}
        self._clock = clock
        self._numbers = count(1)

    def create(self, name: str, properties: Properties) -> None:
        self.queues[name] = Queue(name, properties, self._clock)

    def link_dead_letter_queues(self) -> None:
        for queue in self.queues.values():
            queue.dead_letters = self.find(queue.properties.get("RedrivePolicy", {}).get("deadLetterTargetArn", ""))

    def find(self, url_or_arn: str) -> Queue | None:
        return self.queues.get(url_or_arn.rpartition("/")[2].rpartition(":")[2])

    def answer(self, call: Call) -> Reply | None:
        queue = self.find(call.params.get("QueueUrl", ""))
        if queue is None:
            return None
        hops = call.invocation.hops + 1 if call.invocation and call.function != "client" else 0
        operations: dict[str, Callable[[Params], dict[str, Any]]] = {
            "SendMessage": lambda params: self.send(queue, params, hops),
            "ReceiveMessage": lambda params: _receive(queue, params),
            "DeleteMessage": lambda params: _delete(queue, params),
            "ChangeMessageVisibility": lambda params: _change_visibility(queue, params),
            "GetQueueAttributes": lambda params: _attributes(queue, params),
            "PurgeQueue": lambda params: _purge(queue),
        }
        operation = operations.get(call.operation.removesuffix("Batch"))
        if operation is None:
            return None
        return Reply(_batch(operation, call.params) if call.operation.endswith("Batch") else operation(call.params))

    def send(self, queue: Queue, params: Params, hops: int = 0) -> dict[str, Any]:
        body, attributes = params["MessageBody"], params.get("MessageAttributes", {})
        _check_contents(params)
        group, deduplication_id = params.get("MessageGroupId"), params.get("MessageDeduplicationId")
        for name in ("MessageGroupId", "MessageDeduplicationId"):
            if name in params and not _ID.fullmatch(params[name]):
                raise _invalid(f"{name} must be 1 to 128 ASCII letters, digits and punctuation marks")
        delay = params.get("DelaySeconds", int(queue.properties.get("DelaySeconds", 0)))
        if not 0 <= delay <= 900 or (queue.fifo and params.get("DelaySeconds")):
            raise _invalid("DelaySeconds must be from 0 to 900, and is for standard queues only")
        if queue.fifo and group is None:
            raise ServiceError("MissingParameter", "The request must contain the parameter MessageGroupId.")
        if queue.fifo and deduplication_id is None:
            if not queue.properties.get("ContentBasedDeduplication"):
                raise _invalid("The queue needs a MessageDeduplicationId, as it has no ContentBasedDeduplication")
            deduplication_id = hashlib.sha256(body.encode()).hexdigest()
        if deduplication_id is not None and not queue.fifo:
            raise _invalid("MessageDeduplicationId is for FIFO queues only")
        number = next(self._numbers)
        message = Message(str(UUID(int=number)), body, attributes, self._clock(), number, group, deduplication_id, hops)
        answer = {"MessageId": queue.send(message, delay * SECOND), "MD5OfMessageBody": md5(body.encode())}
        return {**answer, "SequenceNumber": f"{number:020}"} if queue.fifo else answer


def _invalid(message: str) -> ServiceError:
    return ServiceError("InvalidParameterValue", message)


def _size(params: Params) -> int:
    parts = [params.get("MessageBody", "")]
    for name, attribute in params.get("MessageAttributes", {}).items():
        parts += [name, *attribute.values()]
    return sum(len(part.encode(errors="replace") if isinstance(part, str) else part) for part in parts)


def _check_contents(params: Params) -> None:
    attributes = params.get("MessageAttributes", {})
    if not params["MessageBody"]:
        raise ServiceError("MissingParameter", "The request must contain the parameter MessageBody.")
    if len(attributes) > 10 or not all(a.get("StringValue") or a.get("BinaryValue") for a in attributes.values()):
        raise _invalid("A message takes at most 10 attributes, and none may be empty")
    texts = [params["MessageBody"], *(attribute.get("StringValue", "") for attribute in attributes.values())]
    if any(map(_FORBIDDEN.search, texts)):
        raise ServiceError("InvalidMessageContents", "The message contains characters outside the allowed set.")
    if _size(params) > MAX_BYTES:
        raise _invalid(f"Message must be shorter than {MAX_BYTES} bytes.")


def _batch(operation: Callable[[Params], dict[str, Any]], params: Params) -> dict[str, Any]:
    entries = params["Entries"]
    ids = [entry["Id"] for entry in entries]
    for code, broken in {
        "EmptyBatchRequest": not entries,
        "TooManyEntriesInBatchRequest": len(entries) > MAX_BATCH,
        "InvalidBatchEntryId": not all(map(_ENTRY_ID.fullmatch, ids)),
        "BatchEntryIdsNotDistinct": len(set(ids)) < len(ids),
        "BatchRequestTooLong": sum(map(_size, entries)) > MAX_BYTES,
    }.items():
        if broken:
            raise ServiceError(code, f"A batch is 1 to {MAX_BATCH} entries with distinct ids, in {MAX_BYTES} bytes.")
    successful, failed = [], []
    for entry in entries:
        try:
            successful.append({"Id": entry["Id"], **operation(entry)})
        except ServiceError as error:
            code_and_cause = {"Code": error.reply.error_code, "Message": str(error)}
            failed.append({"Id": entry["Id"], "SenderFault": True, **code_and_cause})
    return {"Successful": successful, "Failed": failed} if failed else {"Successful": successful}


def _chosen(available: dict[str, Any], names: list[str]) -> dict[str, Any]:
    patterns = ["*" if name in ("All", ".*") else name for name in names]
    return {name: value for name, value in available.items() if any(fnmatchcase(name, p) for p in patterns)}


def _receive(queue: Queue, params: Params) -> dict[str, Any]:
    limit = params.get("MaxNumberOfMessages", 1)
    if not 1 <= limit <= MAX_BATCH:
        raise _invalid(f"MaxNumberOfMessages must be from 1 to {MAX_BATCH}")
    visibility = params["VisibilityTimeout"] * SECOND if "VisibilityTimeout" in params else None
    system_names = params.get("AttributeNames", []) + params.get("MessageSystemAttributeNames", [])
    messages = [
        {
            "MessageId": message.id,
            "ReceiptHandle": message.receipt,
            "Body": message.body,
            "MD5OfBody": md5(message.body.encode()),
            "Attributes": _chosen(message.system_attributes(), system_names),
            "MessageAttributes": _chosen(message.attributes, params.get("MessageAttributeNames", [])),
        }
        for message in queue.receive(limit, visibility=visibility)
    ]
    return {"Messages": [{key: value for key, value in m.items() if value} for m in messages]} if messages else {}


def _delete(queue: Queue, params: Params) -> dict[str, Any]:
    queue.delete(params["ReceiptHandle"])
    return {}


def _purge(queue: Queue) -> dict[str, Any]:
    queue.purge()
    return {}


def _change_visibility(queue: Queue, params: Params) -> dict[str, Any]:
    if not 0 <= params["VisibilityTimeout"] <= 43_200:
        raise _invalid("VisibilityTimeout must be from 0 to 43200")
    message = queue.in_flight(params["ReceiptHandle"])
    if message is None:
        raise _invalid("Message does not exist or is not available for visibility timeout change.")
    queue.hide(message, params["VisibilityTimeout"] * SECOND)
    return {}


def _attributes(queue: Queue, params: Params) -> dict[str, Any]:
    waiting = queue.waiting
    hidden = [message for message in queue.messages if message.hidden_until is not None]
    in_flight = sum(message.receipt is not None for message in hidden)
    known = {
        **queue.properties,
        "QueueArn": queue.arn,
        "VisibilityTimeout": queue.visibility // SECOND,
        "ApproximateNumberOfMessages": waiting,
        "ApproximateNumberOfMessagesNotVisible": in_flight,
        "ApproximateNumberOfMessagesDelayed": len(hidden) - in_flight,
    }
    chosen = _chosen(known, params.get("AttributeNames", []))
    return {"Attributes": {name: v if isinstance(v, str) else json.dumps(v) for name, v in chosen.items()}}
