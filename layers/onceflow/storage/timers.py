"""Timers and cron schedules. Both end as a message on the timers queue."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from msgspec import Struct

from onceflow.aws.scheduler import Scheduler
from onceflow.aws.settings import Settings
from onceflow.aws.sqs import Outgoing, Sqs, as_body
from onceflow.clock import MINUTE, SECOND, Clock, to_datetime
from onceflow.engine.limits import MAX_MESSAGE_DELAY_MS
from onceflow.flow.cron import to_scheduler_cron
from onceflow.flow.model import Schedule
from onceflow.storage.codec import encode
from onceflow.values import fingerprint
from onceflow.wire import FORMAT

_EARLY = 5 * MINUTE  # Scheduler can be a minute late; a delayed message covers the rest to the second
_SCHEDULED_TIME = "<aws.scheduler.scheduled-time>"
_CALLS_AT_ONCE = 8

T = TypeVar("T")


class TimerMessage(Struct, frozen=True, kw_only=True, tag="timer"):
    v: int = FORMAT
    exec_id: str
    timer_id: str
    due: int


class CronMessage(Struct, frozen=True, kw_only=True, tag="cron"):
    at: str  # first, so that its placeholder is the first `<` in the text
    v: int = FORMAT
    flow: str
    schedule: str
    input: Any = None


def _timer_name(exec_id: str, timer_id: str) -> str:
    return f"timer-{fingerprint([exec_id, timer_id])}"


def _for_each(call: Callable[[T], None], items: Sequence[T]) -> None:
    """Scheduler has no batch call, and the thousand timers of a wide map must fit one invocation."""
    if len(items) <= _CALLS_AT_ONCE:
        for item in items:
            call(item)
        return
    context = copy_context()
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        list(pool.map(lambda item: context.copy().run(call, item), items))


class Timers:
    def __init__(self, sqs: Sqs, scheduler: Scheduler, settings: Settings, clock: Clock) -> None:
        self._sqs = sqs
        self._scheduler = scheduler
        self._settings = settings
        self._clock = clock

    def arm(self, timers: Sequence[TimerMessage]) -> None:
        horizon = self._clock() + MAX_MESSAGE_DELAY_MS
        self.delay([timer for timer in timers if timer.due <= horizon])
        _for_each(self._schedule, [timer for timer in timers if timer.due > horizon])

    def _schedule(self, timer: TimerMessage) -> None:
        at = to_datetime(timer.due - _EARLY).strftime("at(%Y-%m-%dT%H:%M:%S)")
        self._scheduler.create(_timer_name(timer.exec_id, timer.timer_id), at, encode(timer).decode())

    def delay(self, timers: Sequence[TimerMessage]) -> None:
        now = self._clock()
        delays = (math.ceil(min(max(timer.due - now, 0), MAX_MESSAGE_DELAY_MS) / SECOND) for timer in timers)
        messages = [Outgoing(encode(t).decode(), delay_seconds=delay) for t, delay in zip(timers, delays, strict=True)]
        self._sqs.send(self._settings.timer_queue_url, messages)

    def delete_schedules(self, exec_id: str, timer_ids: Iterable[str]) -> None:
        _for_each(self._scheduler.delete, [_timer_name(exec_id, timer_id) for timer_id in timer_ids])

    def set_cron(self, flow_name: str, schedules: Iterable[Schedule]) -> None:
        """Makes these the flow's schedules. One that is unchanged is left alone, so that it misses no firing."""
        prefix = f"cron-{fingerprint(flow_name)[:20]}-"
        obsolete = set(self._scheduler.names(prefix))
        for schedule in schedules:
            schedule_id = fingerprint([schedule.cron, schedule.timezone, schedule.input])[:12]
            message = CronMessage(at=_SCHEDULED_TIME, flow=flow_name, schedule=schedule_id, input=schedule.input)
            # Scheduler fills in placeholders anywhere in the text, so the user's `<` is escaped.
            ours, placeholder, theirs = as_body(encode(message)).partition(_SCHEDULED_TIME)
            text = ours + placeholder + theirs.replace("<", "\\u003c")
            for number, expression in enumerate(to_scheduler_cron(schedule.cron)):
                name = f"{prefix}{schedule_id}-{number}"
                if name not in obsolete:
                    self._scheduler.create(name, expression, text, schedule.timezone)
                obsolete.discard(name)
        for name in obsolete:
            self._scheduler.delete(name)
