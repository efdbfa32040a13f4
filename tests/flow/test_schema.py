import pytest

from onceflow.flow import patterns
from onceflow.flow.schema import check_output, schema_problems

ORDER = {
    "type": "object",
    "required": ["lines"],
    "properties": {"lines": {"type": "array", "items": {"$ref": "#/$defs/line"}}, "note": {"default": "none"}},
    "$defs": {"line": {"properties": {"n": {"type": "integer"}}}},
}


def test_a_problem_names_the_path_and_not_the_data():
    assert check_output(ORDER, {"lines": [{"n": 1}, {"n": "hunter2"}]}) == "output.lines[1].n must be integer"
    assert "lines" in check_output(ORDER, {})


def test_defaults_are_not_filled_in():
    value, pair = {"lines": []}, []
    assert check_output(ORDER, value) is None
    assert check_output({"items": [{"default": 1}]}, pair) is None
    assert (value, pair) == ({"lines": []}, [])


@pytest.mark.parametrize(("schema", "passes"), [(True, True), ({}, True), (False, False), ({"$ref": "#"}, False)])
def test_trivial_schemas(schema, passes):
    assert (check_output(schema, 1) is None) == passes


def test_a_ref_outside_the_schema_is_not_loaded(tmp_path):
    file = tmp_path / "schema.json"
    file.write_text('{"type": "string"}')
    [(_, message)] = schema_problems({"$ref": file.as_uri()})
    assert "never loaded" in message


@pytest.mark.parametrize("schema", [{"type": "text"}, {"pattern": "("}, {"properties": 1}, {"$ref": "#/nowhere"}])
def test_malformed_schemas(schema):
    [(_, message)] = schema_problems(schema)
    assert "not a usable JSON Schema" in message


def test_keywords_that_would_not_be_enforced_are_refused():
    [(place, _)] = schema_problems({"properties": {"prefixItems": {"anyOf": [{"prefixItems": []}]}}})
    assert place == ("properties", "prefixItems", "anyOf", 0, "prefixItems")


@pytest.mark.parametrize("key", ['a"b', "a'b", "a\\", "a\nb", "{data}", "{", "\u00e9", "$ref", "id"])
@pytest.mark.parametrize("through_ref", [False, True])
def test_property_names_stay_text(key, through_ref):
    number = {"type": "integer"}
    schema = {"properties": {key: {"$ref": "#/$defs/n"} if through_ref else number}, "$defs": {"n": number}}
    assert schema_problems(schema) == []
    assert check_output(schema, {key: 1}) is None
    problem = check_output(schema, {key: "hunter2"})
    assert "must be integer" in problem
    assert "hunter2" not in problem


def test_a_large_schema_with_many_refs_still_checks():
    schema = {
        "properties": {f"p{n}": {"$ref": "#/$defs/big"} for n in range(300)},
        "$defs": {"big": {"required": ["a"], "description": "x" * 50_000}},
    }
    assert check_output(schema, {"p7": {"a": 1}}) is None
    assert check_output(schema, {"p7": {}}) == "output.p7 lacks a required key"


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^(?!x)[a-z]+\d$"}, "ab1", "ab1\n"),
        ({"patternProperties": {"^n": {"type": "integer"}}}, {"n1": 1, "m": "a"}, {"n1": "a"}),
        ({"format": "email"}, "a@example.com", "a"),
        ({"format": "date-time"}, "2027-01-02T10:00:00Z", "today"),
        ({"format": "uri-reference"}, "/a?b", "\\a"),
    ],
)
def test_patterns_and_formats_are_checked(schema, good, bad):
    assert check_output(schema, good) is None
    assert " must " in check_output(schema, bad)


ENDLESS = "^(a|aa)+$"


@pytest.mark.parametrize(
    ("schema", "output"),
    [
        ({"pattern": ENDLESS}, "a" * 80 + "!"),
        ({"patternProperties": {ENDLESS: {"type": "string"}}}, {"a" * 80 + "!": 1}),
        ({"items": {"not": {"pattern": ENDLESS}}}, ["a" * 20 + "!"] * 100_000),
    ],
    ids=["value", "key", "many short matches"],
)
def test_a_pattern_that_backtracks_without_end_is_cut_off(monkeypatch, schema, output):
    monkeypatch.setattr(patterns, "MAX_MATCH_SECONDS", 0.05)
    assert "patterns need over" in check_output(schema, output)
