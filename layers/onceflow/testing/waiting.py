"""How a client waits on a local stack: by doing the work that it is waiting for."""

import time
from collections.abc import Iterator

from onceflow.clock import SECOND
from onceflow.testing.clock import VirtualClock
from onceflow.testing.cloud import LOCK
from onceflow.testing.functions import Functions
from onceflow.testing.poller import Poller, Source

POLL_SECONDS = 0.02


class LocalWaiter:
    def __init__(self, poller: Poller, functions: Functions, clock: VirtualClock) -> None:
        self._poller = poller
        self._functions = functions
        self._clock = clock

    def for_reply(self, timeout_ms: int) -> Iterator[None]:
        """Delivers commands and runs no task. The clock moves only for a retry that is due within the timeout."""
        return self._wait(self._poller.commands, timeout_ms)

    def for_progress(self, timeout_ms: int) -> Iterator[None]:
        return self._wait(None, timeout_ms)

    def _wait(self, sources: list[Source] | None, timeout_ms: int) -> Iterator[None]:
        deadline, real_deadline = self._clock() + timeout_ms, time.monotonic() + timeout_ms / SECOND
        names = {source.function.name for source in sources or self._poller.sources}
        while True:
            self._poller.drain(sources)
            with LOCK:
                on_other_threads = [
                    invocation
                    for invocation in self._functions.running
                    if invocation.function_name in names
                    and not (invocation.overdue or invocation.dead or invocation.encloses_caller())
                ]
                more = any(source.queue.has_ready() for source in sources or self._poller.sources)
            yield
            if more:
                continue
            if on_other_threads or self._clock.real_time:
                if time.monotonic() >= real_deadline:
                    return
                time.sleep(POLL_SECONDS)
            elif (due := self._poller.next_due(sources)) is not None and due <= deadline:
                self._clock.move_to(due)
            else:
                return
