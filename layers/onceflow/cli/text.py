"""Stored text and values, made fit for a terminal: never markup, never an escape sequence."""

import json
import re
from datetime import UTC, datetime
from typing import Any

# Controls, which a terminal obeys; marks that reorder a line; and surrogates, which cannot be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

STATUS_STYLES = {
    "running": "cyan",
    "waiting": "yellow",
    "halted": "bold red",
    "quarantined": "bold red",
    "completed": "green",
    "failed": "red",
    "cancelled": "magenta",
}


def harmless(text: str) -> str:
    """The escapes are JSON's, so a JSON text keeps its value."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str, limit: int = 200) -> str:
    return harmless(" ".join(text[:limit].split())) + ("..." if len(text) > limit else "")


def brief(value: Any, limit: int = 100) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), limit)


def when(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%SZ")
