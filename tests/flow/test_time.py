import pytest

from onceflow.errors import InvalidValue
from onceflow.flow.cron import check_timezone, to_scheduler_cron
from onceflow.flow.durations import format_duration, parse_duration, parse_time
from onceflow.flow.expressions import ExpressionError


@pytest.mark.parametrize(
    ("text", "ms", "spelled"),
    [
        ("0s", 0, "0s"),
        ("250ms", 250, "250ms"),
        ("90m", 5_400_000, "1h30m"),
        ("1h 30m", 5_400_000, "1h30m"),
        ("1.1s", 1100, "1s100ms"),
        ("1m5ms", 60_005, "1m5ms"),
        ("30d", 2_592_000_000, "30d"),
    ],
)
def test_durations(text, ms, spelled):
    assert parse_duration(text) == ms
    assert format_duration(ms) == spelled


@pytest.mark.parametrize(
    "text", ["", "30", "-1s", "1M", "30m1h", "1s1s", "0.5ms", "36501d", "\u0663s", "9" * 5000 + "s"]
)
def test_bad_durations(text):
    with pytest.raises(InvalidValue):
        parse_duration(text)


@pytest.mark.parametrize(
    ("value", "ms"),
    [
        ("2027-01-02T10:00:00Z", 1_798_884_000_000),
        ("2027-01-02 11:00:00+01:00", 1_798_884_000_000),
        ("2027-01-02t10:00:00.0001z", 1_798_884_000_001),
        (1_798_884_000, 1_798_884_000_000),
        (1_798_884_000.007, 1_798_884_000_007),
        (0, 0),
    ],
)
def test_times(value, ms):
    assert parse_time(value) == ms


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("2027-01-02T10:00:00", "no zone"),
        ("2027-01-02", "no zone"),
        ("01/02/2027", "ISO 8601"),
        ("0001-01-01T00:00:00+14:00", "out of range"),
        (1_798_884_000_000, "divide milliseconds"),
        (-1, "out of range"),
        (True, "a boolean"),
        (None, "null"),
    ],
)
def test_bad_times(value, message):
    with pytest.raises(ExpressionError, match=message):
        parse_time(value)


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("* * * * *", ["* * * * ? *"]),
        ("@daily", ["0 0 * * ? *"]),
        ("@weekly", ["0 0 ? * 1 *"]),
        ("0 0 * * 7", ["0 0 ? * 1 *"]),
        ("30 6 * * MON-fri", ["30 6 ? * 2-6 *"]),
        ("0 0 * * 5-7", ["0 0 ? * 1,6-7 *"]),
        ("0 0 * * sat-sun", ["0 0 ? * 1,7 *"]),
        ("0 0 * * */2", ["0 0 ? * 1,3,5,7 *"]),
        ("*/20 9-17/4 * jan,DEC *", ["0,20,40 9,13,17 * 1,12 ? *"]),
        ("5/30 00 */10 * *", ["5,35 0 1,11,21,31 * ? *"]),
        ("0 0 29 2 *", ["0 0 29 2 ? *"]),
        ("0 0 1,15 * 1", ["0 0 1,15 * ? *", "0 0 ? * 2 *"]),
        ("0 0 1 * 0-6", ["0 0 * * ? *"]),
        ("0 0 30 2 1", ["0 0 ? 2 2 *"]),
    ],
)
def test_cron(cron, expected):
    assert to_scheduler_cron(cron) == [f"cron({fields})" for fields in expected]


@pytest.mark.parametrize(
    ("cron", "message"),
    [
        ("0 0 * * ? *", "five cron fields"),
        ("@reboot", "five cron fields"),
        ("60 * * * *", "no minute"),
        ("*/0 * * * *", "no minute"),
        ("*/90 * * * *", "at most 60"),
        ("0 0 L * *", "no day of the month"),
        ("0 0 * * 8", "no day of the week"),
        ("0 22-2 * * *", "backwards"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 */2 * 1", "1-31/2"),
    ],
)
def test_bad_cron(cron, message):
    with pytest.raises(InvalidValue, match=message):
        to_scheduler_cron(cron)


def test_time_zones():
    check_timezone("UTC")
    with pytest.raises(InvalidValue, match="did you mean 'Europe/Paris'"):
        check_timezone("europe/paris")
    with pytest.raises(InvalidValue, match="IANA"):
        check_timezone("localtime")
