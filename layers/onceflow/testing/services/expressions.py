"""When an EventBridge Scheduler expression fires: `at(...)`, `rate(...)` and six-field `cron(...)`."""

import calendar
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from onceflow.clock import DAY, HOUR, MINUTE, from_datetime, to_datetime

NextFiring = Callable[[int], int | None]
"""The first firing after a moment."""

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_UNITS = {"minute": MINUTE, "hour": HOUR, "day": DAY}


def parse_expression(expression: str, zone: ZoneInfo, start: int) -> NextFiring:
    """Raises `ValueError` for what Scheduler refuses."""
    if found := re.fullmatch(r"at\((\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\)", expression):
        moment = from_datetime(datetime.fromisoformat(found[1]).replace(tzinfo=zone))
        return lambda after: moment if moment > after else None
    if found := re.fullmatch(r"rate\(([1-9]\d*) (minute|hour|day)s?\)", expression):
        period = int(found[1]) * _UNITS[found[2]]
        return lambda after: start + max(0, (after - start) // period + 1) * period
    if found := re.fullmatch(r"cron\((\S+(?: \S+){5})\)", expression):
        return _Cron(found[1].upper().split(), zone).next_firing
    raise ValueError("it is not at(yyyy-mm-ddThh:mm:ss), rate(value unit) or cron with six fields")


class _Cron:
    def __init__(self, fields: list[str], zone: ZoneInfo) -> None:
        minute, hour, day, month, weekday, year = fields
        if (day == "?") == (weekday == "?"):
            raise ValueError("just one of day-of-month and day-of-week must be ?")
        self._zone = zone
        self._times = [time(h, m) for h in sorted(_values(hour, 0, 23)) for m in sorted(_values(minute, 0, 59))]
        self._months = _values(month, 1, 12, _MONTHS)
        self._years = _values(year, 1970, 2199)
        self._on_day = _weekday_rule(weekday) if day == "?" else _day_rule(day)

    def next_firing(self, after: int) -> int | None:
        local = to_datetime(after).astimezone(self._zone).replace(tzinfo=None)
        day, last_year = local.date(), max(self._years)
        while day.year <= last_year:
            if day.year in self._years and day.month in self._months and self._on_day(day):
                for wall in (datetime.combine(day, each) for each in self._times):
                    if wall > local and (moment := self._moment(wall)) is not None and moment > after:
                        return moment
            day += timedelta(days=1)
        return None

    def _moment(self, wall: datetime) -> int | None:
        """A time that the clocks skip has none. One that they repeat counts the first time."""
        moment = from_datetime(wall.replace(tzinfo=self._zone))
        return moment if to_datetime(moment).astimezone(self._zone).replace(tzinfo=None) == wall else None


def _number(text: str, low: int, high: int, names: tuple[str, ...] = ()) -> int:
    number = names.index(text) + 1 if text in names else int(text)
    if not low <= number <= high:
        raise ValueError(f"{text} is outside {low}-{high}")
    return number


def _values(text: str, low: int, high: int, names: tuple[str, ...] = ()) -> set[int]:
    values: set[int] = set()
    for part in text.split(","):
        span, slash, step = part.partition("/")
        first, dash, last = (f"{low}-{high}" if span == "*" else span).partition("-")
        start = _number(first, low, high, names)
        end = _number(last, low, high, names) if dash else high if slash else start
        run = [*range(start, end + 1)] if start <= end else [*range(start, high + 1), *range(low, end + 1)]
        values.update(run[:: _number(step, 1, high) if slash else 1])
    return values


def _month_length(day: date) -> int:
    return calendar.monthrange(day.year, day.month)[1]


def _nearest_working_day(day: date, wanted: int) -> int:
    working = [number for number in range(1, _month_length(day) + 1) if day.replace(day=number).weekday() < 5]
    return min(working, key=lambda number: abs(number - wanted))


def _day_rule(text: str) -> Callable[[date], bool]:
    if text == "L":
        return lambda day: day.day == _month_length(day)
    if text == "LW":
        return lambda day: day.day == _nearest_working_day(day, _month_length(day))
    if text.endswith("W"):
        wanted = _number(text[:-1], 1, 31)
        return lambda day: wanted <= _month_length(day) and day.day == _nearest_working_day(day, wanted)
    days = _values(text, 1, 31)
    return lambda day: day.day in days


def _weekday_rule(text: str) -> Callable[[date], bool]:
    text, marked, nth = ("SAT" if text == "L" else text).partition("#")
    week = _number(nth, 1, 5) if marked else None
    weekdays = _values(text.removesuffix("L"), 1, 7, _WEEKDAYS)
    return lambda day: (
        day.isoweekday() % 7 + 1 in weekdays
        and week in (None, (day.day + 6) // 7)
        and (not text.endswith("L") or day.day + 7 > _month_length(day))
    )
