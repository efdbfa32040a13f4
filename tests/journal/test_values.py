import dataclasses
import datetime
import enum
import io
import json
import re
import uuid
from decimal import Decimal
from types import MappingProxyType

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceflow.errors import ConfigError, InvalidValue
from onceflow.ids import check_run_id
from onceflow.values import MAX_VALUE_BYTES, clean_text, copy, fingerprint, marshal, normalize, parse


class Size(enum.StrEnum):
    BIG = "big"


@dataclasses.dataclass
class Line:
    price: object


class Parcel(msgspec.Struct, rename="camel"):
    sent_on: object


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("value", "form"),
    [
        ((1, (2.0, True)), [1, [2.0, True]]),
        (Line(Decimal("1.10")), {"price": "1.10"}),
        (datetime.datetime(2027, 1, 2, tzinfo=datetime.UTC), "2027-01-02T00:00:00+00:00"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ({Size.BIG: Size.BIG}, {"big": "big"}),
        (Parcel(datetime.date(2027, 1, 2)), {"sentOn": "2027-01-02"}),
        (MappingProxyType({"a": None}), {"a": None}),
        ([2**64 - 1, -(2**63)], [2**64 - 1, -(2**63)]),
        (nested(100), nested(100)),
    ],
)
def test_a_value_takes_its_json_form(value, form):
    assert repr(normalize(value)) == repr(parse(marshal(value))) == repr(form)


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (float("nan"), "is NaN"),
        (Decimal("NaN"), "is NaN"),
        (float("-inf"), "is infinity"),
        ({1: 2}, "has a key of type int"),
        ("\ud83a", "holds a lone surrogate"),
        ({"\ud83a": 1}, "['\\ud83a'] holds a lone surrogate"),
        (2**64, "is an integer past 64 bits"),
        (-(2**63) - 1, "is an integer past 64 bits"),
        ({1}, "is of type set"),
        (b"x", "is of type bytes"),
        (io.StringIO(), "is of type StringIO"),
        (Line, "is of type type"),
        (Parcel(b"x"), ".sentOn is of type bytes"),
        (Parcel(object()), "has no JSON form"),
    ],
)
@pytest.mark.parametrize("convert", [normalize, marshal])
def test_what_would_change_is_refused_with_its_path(convert, bad, problem):
    with pytest.raises(InvalidValue, match=r"^output\.items\[1\]\.price ?" + re.escape(problem)):
        convert({"items": [0, Line(bad)]}, "output")


def test_depth_and_size_are_limited():
    cycle = []
    cycle += [cycle, cycle]
    for value in (cycle, nested(101)):
        with pytest.raises(InvalidValue, match="nested more than 100 deep"):
            normalize(value)
    assert len(marshal("x" * (MAX_VALUE_BYTES - 2))) == MAX_VALUE_BYTES
    terabyte = [["x" * 10**6] * 1000] * 1000
    for value in ("x" * (MAX_VALUE_BYTES - 1), terabyte):
        with pytest.raises(InvalidValue, match="larger than the limit"):
            normalize(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": [{"b": 1, "c": 2, "\\u0063": 3}]}', "input.a[0] has the key 'c' twice"),
        ('{"a b": 18446744073709551616}', "input['a b'] is an integer past 64 bits"),
        ("[-" + "1" * 5000 + "]", "input[0] is an integer past 64 bits"),
        ("[1e999]", "input[0] is infinity"),
        ("[NaN]", "input[0] is NaN"),
        ('["\\ud83a"]', "input[0] holds a lone surrogate"),
        ('"\ud83a"', "input is not valid UTF-8"),
        (b'"\xff"', "input is not valid UTF-8"),
        ("{'a': 1}", "input is not valid JSON"),
        ("", "input is not valid JSON"),
        ("[" * 19_000, "input is nested more than 3 deep"),
        ("[[[[]]]]", "input[0][0][0] is nested more than 3 deep"),
        ('"' + "é" * 10_000 + '"', "input is larger than the limit of 20,000 bytes"),
    ],
    ids=lambda part: ascii(part)[:30],
)
def test_parse_refuses(text, message):
    with pytest.raises(InvalidValue, match="^" + re.escape(message)):
        parse(text, "input", max_bytes=20_000, max_depth=3)


def test_parse_takes_a_file_as_windows_saves_it():
    assert parse(b'\xef\xbb\xbf{\r\n"a": "\\ud83d\\ude00"}\r\n') == {"a": "😀"}


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.binary(max_size=8) | st.lists(st.sampled_from([*'[]{}:,"-1e.\\', '"a"', "\\ud800", "999"])).map("".join))
def test_parse_gives_a_storable_value_or_a_clean_error(text):
    try:
        value = parse(text)
    except InvalidValue as error:
        assert str(error).startswith("value")
    else:
        assert parse(marshal(value)) == value


def test_marshal_does_not_escape_html():
    assert marshal({"a": "<é&>"}) == '{"a":"<é&>"}'.encode()


@pytest.mark.parametrize("duplicate", [copy, normalize])
def test_a_copy_shares_no_container(duplicate):
    value = {"a": [{"b": 1}]}
    duplicate(value)["a"][0]["b"] = 2
    assert value == {"a": [{"b": 1}]}


def test_fingerprint_follows_the_value_and_not_its_spelling():
    assert fingerprint({"a": [1, 0], "b": 1e18}) == fingerprint({"b": 10**18, "a": [1.0, -0.0]})
    different = [1, True, "1", [1], 1.5, None, 2**53, 2**53 + 1, 1e300]
    assert len({fingerprint(value) for value in different}) == len(different)
    assert re.fullmatch("[0-9a-f]{32}", fingerprint(None))


def test_clean_text_keeps_both_ends_of_any_text():
    text = clean_text("start\x00" + "\ud83a" * 10**6 + "end")
    assert re.fullmatch("start\ufffd+ .*cut from 1000009 characters.* \ufffd+end", parse(marshal(text)))
    assert all(len(clean_text("x" * 100, limit)) <= limit for limit in range(102))
    assert clean_text("as it was\n") == "as it was\n"


@pytest.mark.parametrize("run_id", ["", "-a", "a b", "a\n", "é", "a/b", "#a", "a~1", "a" * 129, 7, None])
def test_bad_run_ids(run_id):
    with pytest.raises(ConfigError, match="run id"):
        check_run_id(run_id)
