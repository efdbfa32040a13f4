"""Lengths of time such as `1h30m`, and the moments that a sleep can wait for."""

import math
import re
from datetime import datetime
from decimal import Decimal
from typing import Any

from onceflow.clock import DAY, HOUR, MINUTE, SECOND, from_datetime
from onceflow.errors import InvalidValue
from onceflow.flow.problems import ExpressionError, quote, type_name

MAX_DURATION_MS = 36_500 * DAY

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_AMOUNT = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"
_DURATION = re.compile(" *".join(f"(?:({_AMOUNT}){unit})?" for unit in _UNITS))
_LONGEST_TEXT = 64

# In the year 5138. Milliseconds since the epoch, mistaken for seconds, have been past it since 1973.
_LAST_SECOND = 10**11


def parse_duration(text: str) -> int:
    match = _DURATION.fullmatch(text.strip()) if len(text) <= _LONGEST_TEXT else None
    if not match or not any(match.groups()):
        raise InvalidValue(
            f"{quote(text)} is not a duration; write 250ms, 30s, 1h30m or 30d (units d, h, m, s, ms, largest first)"
        )
    ms = sum(Decimal(amount) * unit for amount, unit in zip(match.groups(), _UNITS.values(), strict=True) if amount)
    if ms > MAX_DURATION_MS:
        raise InvalidValue(f"{quote(text)} is longer than the limit of {format_duration(MAX_DURATION_MS)}")
    if ms % 1:
        raise InvalidValue(f"{quote(text)} is not a whole number of milliseconds")
    return int(ms)


def format_duration(ms: int) -> str:
    if ms < 0:
        return "-" + format_duration(-ms)
    parts = []
    for unit, size in _UNITS.items():
        amount, ms = divmod(ms, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts) or "0s"


def parse_time(value: Any) -> int:
    """The moment that an `until` gave, rounded up so that a sleep never ends early."""
    if isinstance(value, str):
        ms = _from_iso(value)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        if not 0 <= value < _LAST_SECOND:
            raise ExpressionError("the time is out of range for seconds since 1970; divide milliseconds by 1000")
        ms = math.ceil(Decimal(str(value)) * SECOND)
    else:
        raise ExpressionError(f"a time is ISO 8601 text or seconds since 1970, not {type_name(value)}")
    if not 0 <= ms < _LAST_SECOND * SECOND:
        raise ExpressionError("the time is out of range: it must lie between the years 1970 and 5000")
    return ms


def _from_iso(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ExpressionError("the text is not an ISO 8601 time such as 2027-01-02T10:00:00Z") from None
    if moment.tzinfo is None:
        raise ExpressionError("the time has no zone; give one, as in 2027-01-02T10:00:00Z or 2027-01-02T10:00:00+01:00")
    return from_datetime(moment)
