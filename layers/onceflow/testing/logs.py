"""What the functions of a local stack log and count."""

from collections import Counter, deque
from io import StringIO
from threading import Lock
from typing import Any, TextIO

import orjson

from onceflow.testing.template import as_list

KEPT_ENTRIES = 10_000


class Logs:
    def __init__(self, echo: TextIO | None) -> None:
        self.entries: deque[dict[str, Any]] = deque(maxlen=KEPT_ENTRIES)
        self.metrics: Counter[str] = Counter()
        self._echo = echo
        self._lock = Lock()

    def add(self, function: str, entry: dict[str, Any]) -> None:
        with self._lock:
            if "_aws" in entry:
                for group in entry["_aws"]["CloudWatchMetrics"]:
                    for metric in group["Metrics"]:
                        self.metrics[metric["Name"]] += int(sum(as_list(entry[metric["Name"]])))
                return
            self.entries.append({"function": function, **entry})
            if self._echo:
                print(orjson.dumps(self.entries[-1]).decode(), file=self._echo)

    def error(self, function: str, message: str, **details: str) -> None:
        """An error that Lambda itself would log."""
        printable = {name: text.encode(errors="backslashreplace").decode() for name, text in details.items()}
        self.add(function, {"level": "ERROR", "message": message, **printable})


class LogStream(StringIO):
    """One container's standard output, which holds a JSON object on each line."""

    def __init__(self, logs: Logs, function: str) -> None:
        super().__init__()
        self._logs = logs
        self._function = function
        self._unfinished = ""
        self._lock = Lock()

    def write(self, text: str) -> int:
        with self._lock:
            *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in filter(None, lines):
            try:
                entry = orjson.loads(line)
            except orjson.JSONDecodeError:
                entry = None
            self._logs.add(self._function, entry if isinstance(entry, dict) else {"message": ascii(line)[1:-1]})
        return len(text)
