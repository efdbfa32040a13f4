"""What SQS knows about the messages of one queue, on the stack's clock."""

import heapq
from collections import OrderedDict, deque
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import orjson

from onceflow.clock import MINUTE, SECOND, Clock
from onceflow.testing.template import Properties, arn, queue_url

DEDUPLICATION_WINDOW = 5 * MINUTE


@dataclass(eq=False)
class Message:
    id: str
    body: str
    attributes: dict[str, Any]
    sent_at: int
    sequence: int
    group: str | None = None
    deduplication_id: str | None = None
    hops: int = 0
    """The invocations in the chain that led to it, which Lambda's loop detection counts."""
    source_arn: str | None = None
    receives: int = 0
    first_received_at: int = 0
    hidden_until: int | None = None
    receipt: str | None = None

    def system_attributes(self) -> dict[str, str]:
        known = {
            "ApproximateReceiveCount": self.receives,
            "ApproximateFirstReceiveTimestamp": self.first_received_at,
            "SentTimestamp": self.sent_at,
            "SenderId": "local",
            "MessageGroupId": self.group,
            "MessageDeduplicationId": self.deduplication_id,
            "SequenceNumber": self.deduplication_id and f"{self.sequence:020}",
            "DeadLetterQueueSourceArn": self.source_arn,
        }
        return {name: str(value) for name, value in known.items() if value is not None}

    def event_bytes(self) -> int:
        """About what it adds to a Lambda event."""
        return len(orjson.dumps([self.body, self.attributes], default=bytes.hex)) + 1024


@dataclass
class _Lane:
    """Messages that leave in order: a FIFO queue's group, or one message of a standard queue."""

    messages: deque[Message] = field(default_factory=deque)
    hidden: int = 0


class Queue:
    def __init__(self, name: str, properties: Properties, clock: Clock) -> None:
        self.name = name
        self.arn = arn("sqs", name)
        self.url = queue_url(name)
        self.properties = properties
        self.fifo = name.endswith(".fifo")
        self.visibility = int(properties.get("VisibilityTimeout", 30)) * SECOND
        self.dead_letters: Queue | None = None
        self._max_receives = int(properties.get("RedrivePolicy", {}).get("maxReceiveCount", 0))
        self._retention = int(properties.get("MessageRetentionPeriod", 345_600)) * SECOND
        self._clock = clock
        self._messages: dict[str, Message] = {}
        self._lanes: dict[str, _Lane] = {}
        self._ready: OrderedDict[str, _Lane] = OrderedDict()
        self._hidden: list[tuple[int, int, Message]] = []
        self._hidden_count = 0
        self._seen: OrderedDict[tuple[str | None, str], tuple[int, str]] = OrderedDict()
        self._numbers = count()

    @property
    def messages(self) -> list[Message]:
        """Copies of all that it holds, whether waiting, delayed or in flight."""
        return [replace(message) for message in list(self._messages.values())]

    @property
    def waiting(self) -> int:
        self._reveal()
        return len(self._messages) - self._hidden_count

    def send(self, message: Message, delay: int = 0) -> str:
        """Returns the message's id, which for a duplicate is that of the first copy."""
        if message.deduplication_id is not None:
            now = self._clock()
            while self._seen and next(iter(self._seen.values()))[0] <= now:
                self._seen.popitem(last=False)
            per_group = self.properties.get("DeduplicationScope") == "messageGroup"
            key = (message.group if per_group else None, message.deduplication_id)
            if key in self._seen:
                return self._seen[key][1]
            self._seen[key] = (now + DEDUPLICATION_WINDOW, message.id)
        self._messages[message.id] = message
        self._lanes.setdefault(self._lane_key(message), _Lane()).messages.append(message)
        if delay:
            self.hide(message, delay)
        self._review(message)
        return message.id

    def ready(self) -> list[str]:
        """The groups that could be received now. In a standard queue, the message ids."""
        self._reveal()
        return list(self._ready)

    def has_ready(self) -> bool:
        self._reveal()
        return bool(self._ready)

    def next_due(self) -> int | None:
        while self._hidden and self._hidden[0][2].hidden_until != self._hidden[0][0]:
            heapq.heappop(self._hidden)
        return self._hidden[0][0] if self._hidden else None

    def receive(
        self, limit: int, *, visibility: int | None = None, max_bytes: int | None = None, group: str | None = None
    ) -> list[Message]:
        """Copies of the next messages, as many from one group as there are before the next group has a turn."""
        self._reveal()
        taken: list[Message] = []
        size = 0
        while len(taken) < limit and self._ready and (group is None or group in self._ready):
            lane = self._ready[group or next(iter(self._ready))]
            position = 0
            while len(taken) < limit and position < len(lane.messages):
                message = lane.messages[position]
                if self._retire(message):
                    continue
                size += message.event_bytes()
                if taken and max_bytes is not None and size > max_bytes:
                    return taken
                message.receives += 1
                message.first_received_at = message.first_received_at or self._clock()
                message.receipt = f"{message.id}#{next(self._numbers)}"
                self.hide(message, self.visibility if visibility is None else visibility)
                taken.append(replace(message))
                position += 1
        return taken

    def in_flight(self, receipt: str) -> Message | None:
        """The message, if this is its latest receipt and its visibility timeout has not ended."""
        self._reveal()
        message = self._messages.get(receipt.partition("#")[0])
        return message if message and message.receipt == receipt and message.hidden_until is not None else None

    def delete(self, receipt: str) -> None:
        if message := self.in_flight(receipt):
            self._remove(message)

    def purge(self) -> None:
        for message in list(self._messages.values()):
            self._remove(message)

    def hide(self, message: Message, duration: int) -> None:
        self._set_hidden(message, until := self._clock() + duration)
        heapq.heappush(self._hidden, (until, next(self._numbers), message))
        self._review(message)

    def _retire(self, message: Message) -> bool:
        """Drops a message that is past retention, or moves one that has used up its receives."""
        now = self._clock()
        if now >= message.sent_at + self._retention:
            self._remove(message)
            return True
        if self.dead_letters is None or message.receives < self._max_receives:
            return False
        self._remove(message)
        moved = replace(message, source_arn=self.arn, receipt=None, hops=0)
        if self.fifo:
            moved.deduplication_id, moved.sent_at = message.id, now
        self.dead_letters.send(moved)
        return True

    def _reveal(self) -> None:
        now = self._clock()
        while (due := self.next_due()) is not None and due <= now:
            message = heapq.heappop(self._hidden)[2]
            self._set_hidden(message, None)
            self._review(message)

    def _remove(self, message: Message) -> None:
        self._set_hidden(message, None)
        del self._messages[message.id]
        self._lanes[self._lane_key(message)].messages.remove(message)
        self._review(message)

    def _set_hidden(self, message: Message, until: int | None) -> None:
        change = (until is not None) - (message.hidden_until is not None)
        self._lanes[self._lane_key(message)].hidden += change
        self._hidden_count += change
        message.hidden_until = until

    def _review(self, message: Message) -> None:
        key = self._lane_key(message)
        lane = self._lanes[key]
        if lane.messages and not lane.hidden:
            self._ready.setdefault(key, lane)
        else:
            self._ready.pop(key, None)
        if not lane.messages:
            del self._lanes[key]

    def _lane_key(self, message: Message) -> str:
        return message.group if self.fifo and message.group else message.id
