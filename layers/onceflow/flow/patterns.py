"""A time limit on a schema's regular expressions. `re` has none, and one pattern could hold up a whole function."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

MAX_MATCH_SECONDS = 4.0  # well inside what a worker keeps of its time to record an outcome

_SECONDS_LEFT: ContextVar[float] = ContextVar("seconds_left")


@contextmanager
def match_budget() -> Iterator[None]:
    """The matches inside it share the limit. The one that passes it raises `TimeoutError`."""
    token = _SECONDS_LEFT.set(MAX_MATCH_SECONDS)
    try:
        yield
    finally:
        _SECONDS_LEFT.reset(token)


class BoundedPattern:
    def __init__(self, pattern: re.Pattern[str]) -> None:
        import regex  # type: ignore[import-untyped]

        self._compiled = regex.compile(pattern.pattern)

    def search(self, text: str) -> Any:
        return _within_budget(self._compiled.search, text)

    def match(self, text: str) -> Any:
        return _within_budget(self._compiled.match, text)


def _within_budget(find: Callable[..., Any], text: str) -> Any:
    left, began = _SECONDS_LEFT.get(), time.perf_counter()
    if left <= 0:
        raise TimeoutError
    found = find(text, timeout=left)
    _SECONDS_LEFT.set(left - (time.perf_counter() - began))
    return found
