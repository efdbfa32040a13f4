"""Ordinary five-field cron, translated for EventBridge Scheduler."""

import re
from functools import cache
from importlib import resources
from itertools import groupby
from typing import NamedTuple

from onceflow.errors import InvalidValue
from onceflow.flow.problems import quote, suggest

_LONGEST = 256  # Scheduler's limit for an expression
_TERM = re.compile(r"(?:\*|(\w{1,9})(?:-(\w{1,9}))?)(?:/([0-9]{1,2}))?", re.ASCII)
_DAYS_IN_MONTH = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    words: tuple[str, ...] = ()


_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day of the month", 1, 31)
_MONTH = _Field("month", 1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"))
_WEEKDAY = _Field("day of the week", 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))
_SCHEDULER_WEEKDAY = _Field("day of the week", 1, 7)


def to_scheduler_cron(five_fields: str) -> list[str]:
    """One expression, or two when both day fields are set: cron then means either, and Scheduler takes only one.

    On a day that matches both, the two fire with the same scheduled time.
    """
    text = five_fields.strip().lower()
    parts = _SHORTHANDS.get(text, text).split()
    if len(parts) != 5 or len(text) > _LONGEST:
        raise InvalidValue(
            f"{quote(five_fields)} is not five cron fields (minute, hour, day of the month, month, day of the week) "
            f"such as '30 6 * * mon-fri', or one of {', '.join(_SHORTHANDS)}"
        )
    minutes, hours, days, months, weekdays = map(_expand, parts, (_MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY))
    weekdays = {weekday % 7 + 1 for weekday in weekdays}
    by_date, by_weekday = (_spell(days, _DAY), "?"), ("?", _spell(weekdays, _SCHEDULER_WEEKDAY))
    date_exists = min(days) <= max(_DAYS_IN_MONTH[month - 1] for month in months)
    any_date, any_weekday = by_date[0] == "*", by_weekday[1] == "*"
    if not (parts[2].startswith("*") or parts[4].startswith("*")):
        chosen = [("*", "?")] if any_date or any_weekday else [by_date, by_weekday] if date_exists else [by_weekday]
    elif not (any_date or any_weekday):
        raise InvalidValue(
            f"{quote(five_fields)} sets both day fields, one with */n, which some crons read as 'both' and others "
            "as 'either'; for 'either', write the range out, as in 1-31/2"
        )
    elif not date_exists:
        raise InvalidValue(f"{quote(five_fields)} never fires: none of its months has such a day")
    else:
        chosen = [by_date if any_weekday else by_weekday]
    time, month = f"{_spell(minutes, _MINUTE)} {_spell(hours, _HOUR)}", _spell(months, _MONTH)
    expressions = [f"cron({time} {day} {month} {weekday} *)" for day, weekday in chosen]
    if any(len(expression) > _LONGEST for expression in expressions):
        raise InvalidValue(f"{quote(five_fields)} lists too many values for one schedule; split it in two")
    return expressions


def _expand(text: str, field: _Field) -> set[int]:
    numbers: set[int] = set()
    for term in text.split(","):
        match = _TERM.fullmatch(term)
        if not match or int(match[3] or 1) not in range(1, field.high + 2):
            raise InvalidValue(
                f"{quote(term)} is no {field.name}; write *, a value, a range a-b, or a step such as */5 "
                f"that is at most {field.high + 1}"
            )
        first, last, step = match.groups()
        end = 6 if field is _WEEKDAY else field.high
        low = _number(first, field) if first else field.low
        high = _number(last, field) if last else low if first and not step else max(low, end)
        if field is _WEEKDAY and high == 0 < low:  # mon-sun
            high = 7
        if low > high:
            raise InvalidValue(f"the range {quote(term)} runs backwards; write it as two, with a comma between")
        numbers.update(range(low, high + 1, int(step or 1)))
    return numbers


def _number(word: str, field: _Field) -> int:
    if word in field.words:
        return field.low + field.words.index(word)
    if word.isdigit() and field.low <= int(word) <= field.high:
        return int(word)
    names = f" or {field.words[0]} to {field.words[-1]}" if field.words else ""
    raise InvalidValue(f"{quote(word)} is no {field.name}; write {field.low} to {field.high}{names}")


def _spell(numbers: set[int], field: _Field) -> str:
    """Only values and ranges, which every cron reads alike."""
    if len(numbers) == field.high - field.low + 1:
        return "*"
    runs = ([n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def check_timezone(name: str) -> None:
    if name not in _zones():
        fix = suggest(name, _zones(), "use an IANA name such as 'Europe/Paris' or 'UTC'")
        raise InvalidValue(f"there is no time zone {quote(name)}; {fix}")


@cache
def _zones() -> list[str]:
    # Not the system's zones, which differ between machines and include such files as `localtime`.
    return resources.files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
