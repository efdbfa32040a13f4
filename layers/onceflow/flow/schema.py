"""Checks a task's output against its JSON Schema."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NoReturn

import orjson

from onceflow.errors import InvalidValue
from onceflow.flow.patterns import MAX_MATCH_SECONDS, BoundedPattern, match_budget
from onceflow.flow.problems import Location, quote
from onceflow.values import clean_text

Schema = dict[str, Any] | bool

MAX_SCHEMA_BYTES = 128 * 1024
_LONGEST_MESSAGE = 400
_MOST_COPIED_BYTES = 2_000_000

# The validator knows draft 7. It would pass over these later keywords, and accept outputs that they forbid.
_UNENFORCED = {
    "prefixItems": "give `items` a list",
    "dependentRequired": "use `dependencies`",
    "dependentSchemas": "use `dependencies`",
    "unevaluatedProperties": "use `additionalProperties`",
    "unevaluatedItems": "use `additionalItems`",
    "minContains": "use `contains`",
    "maxContains": "use `contains`",
    "$dynamicRef": "use `$ref`",
    "$recursiveRef": "use `$ref`",
}
_HOLD_SCHEMAS = {"items", "additionalItems", "contains", "additionalProperties", "propertyNames", "not"}
_HOLD_SCHEMAS |= {"if", "then", "else", "allOf", "anyOf", "oneOf"}
_NAME_SCHEMAS = {"properties", "patternProperties", "dependencies", "definitions", "$defs"}


def check_output(schema: Schema, value: Any) -> str | None:
    """What is wrong with the value, naming its path and keys but none of its content."""
    from fastjsonschema import JsonSchemaValueException

    validate = _validator(orjson.dumps(schema))
    try:
        with match_budget():
            validate(value, name_prefix="output")
    except JsonSchemaValueException as error:
        return clean_text(re.sub(r"must contain $", "lacks a required key", error.message), _LONGEST_MESSAGE)
    except TimeoutError:
        return f"the schema's patterns need over {MAX_MATCH_SECONDS:g} s for this output; avoid repeats that overlap"
    except Exception as error:
        # The task has run, so a fault in the generated code must become an outcome and not a crash.
        return f"output cannot be checked against its schema ({type(error).__name__})"
    return None


def schema_problems(schema: Schema) -> list[tuple[Location, str]]:
    """Why the schema cannot be used, each with its place in the schema."""
    problems = [
        ((*at, key), f"{key} is not in JSON Schema draft 7; {_UNENFORCED[key]}")
        for at, part in _subschemas(schema)
        for key in part
        if key in _UNENFORCED
    ]
    if problems:
        return problems
    try:
        _validator(orjson.dumps(schema))
    except InvalidValue as error:
        return [((), str(error))]
    return []


def _subschemas(schema: Any, at: Location = ()) -> Iterator[tuple[Location, dict[str, Any]]]:
    if isinstance(schema, list):
        for index, part in enumerate(schema):
            yield from _subschemas(part, (*at, index))
    elif isinstance(schema, dict):
        yield at, schema
        for key, part in schema.items():
            if key in _HOLD_SCHEMAS:
                yield from _subschemas(part, (*at, key))
            elif key in _NAME_SCHEMAS and isinstance(part, dict):
                for name, named in part.items():
                    yield from _subschemas(named, (*at, key, name))


def _detail_is_affordable(schema: Schema, schema_bytes: int) -> bool:
    """To name a missing key, the library copies each subschema, with its $refs spelled out, into each of its checks."""
    parts = ((len(part), orjson.dumps(part)) for _, part in _subschemas(schema))
    copied = sum(checks * (len(raw) + raw.count(b'"$ref"') * schema_bytes) for checks, raw in parts)
    return copied <= _MOST_COPIED_BYTES


class _NoRemote(dict[str, Callable[[str], Any]]):
    """Claims every URI scheme, because the library fetches any that has no handler."""

    def __contains__(self, scheme: object) -> bool:
        return True

    def __missing__(self, scheme: str) -> Callable[[str], Any]:
        return _refuse_remote


def _refuse_remote(uri: str) -> NoReturn:
    raise InvalidValue(f"$ref {quote(uri)} is outside this schema and is never loaded; put it under `definitions`")


@lru_cache(maxsize=128)
def _validator(schema_json: bytes) -> Callable[..., Any]:
    import fastjsonschema

    if len(schema_json) > MAX_SCHEMA_BYTES:
        raise InvalidValue(f"the schema is larger than the limit of {MAX_SCHEMA_BYTES // 1024} KB")
    schema = orjson.loads(schema_json)  # a copy, because the library rewrites $refs in place
    detailed = _detail_is_affordable(schema, len(schema_json))
    try:
        validate = fastjsonschema.compile(schema, handlers=_NoRemote(), use_default=False, detailed_exceptions=detailed)
        patterns = validate.__globals__["REGEX_PATTERNS"]  # where the generated code looks each one up
        patterns.update({name: BoundedPattern(pattern) for name, pattern in patterns.items()})
        return validate
    except InvalidValue:
        raise
    except Exception as error:  # the library checks little, and fails on a malformed schema in many ways
        raise InvalidValue(f"this is not a usable JSON Schema: {str(error)[:_LONGEST_MESSAGE]}") from None
