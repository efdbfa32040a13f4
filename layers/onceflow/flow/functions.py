"""The functions that an expression can call. None reads a clock or anything else outside its arguments."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import orjson

from onceflow.flow.model import MAX_MAP_ITEMS
from onceflow.flow.operators import ELEMENT_COST, STEP_COST, Meter, is_number, json_number, size, weigh
from onceflow.flow.problems import ExpressionError, type_name


class Function(NamedTuple):
    usage: str
    fewest: int
    most: int
    apply: Callable[..., Any]


def call(name: str, meter: Meter, arguments: list[Any]) -> Any:
    function = FUNCTIONS[name]
    try:
        result = function.apply(meter, *arguments)
    except (TypeError, ValueError, OverflowError):
        # Python's own message would quote the data.
        given = " and ".join(map(type_name, arguments))
        raise ExpressionError(f"{name}() cannot use what it was given ({given}); it is {function.usage}") from None
    return json_number(result) if is_number(result) else result


def as_text(meter: Meter, value: Any) -> str:
    if isinstance(value, str):
        return value
    meter.build(2 * weigh(value))
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def _need(kind: Any, *values: Any) -> None:
    if not all(isinstance(value, kind) for value in values):
        raise TypeError


def _plain(apply: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *arguments: apply(*arguments)


def _convert(apply: Callable[[Any], Any], meter: Meter, value: Any) -> Any:
    if isinstance(value, str):
        meter.spend(ELEMENT_COST * len(value))
    return apply(value)


def _round(meter: Meter, number: Any, digits: Any = None) -> Any:
    if digits is not None and abs(digits) > 20:  # rounding an int to -10**9 digits computes 10**(10**9)
        raise ValueError
    meter.spend(10 * STEP_COST)
    return round(number, digits)


def _fold(apply: Callable[[Any], Any], meter: Meter, items: Any) -> Any:
    _need(list, items)
    meter.spend(size(items))
    return apply(items)


def _sum(items: list[Any]) -> Any:
    # The built-in adds floats differently from Python 3.12 on, and a decision must not depend on the version.
    return math.fsum(items) if any(isinstance(item, float) for item in items) else sum(items)


def _extreme(apply: Callable[[Any], Any], meter: Meter, *arguments: Any) -> Any:
    items = arguments[0] if len(arguments) == 1 else list(arguments)
    meter.read(items)
    return _fold(apply, meter, items)


def _sorted(meter: Meter, items: Any) -> list[Any]:
    _need(list, items)
    meter.build(size(items) * len(items).bit_length() + weigh(items))
    return sorted(items)


def _reversed(meter: Meter, items: Any) -> list[Any]:
    _need(list, items)
    meter.build(size(items))
    return list(reversed(items))


def _range(meter: Meter, *bounds: Any) -> list[int]:
    numbers = range(*bounds)
    if numbers[MAX_MAP_ITEMS:]:
        raise ExpressionError(f"range() gives at most {MAX_MAP_ITEMS:,} numbers")
    meter.build(STEP_COST * len(numbers))
    return list(numbers)


def _get(meter: Meter, container: Any, key: Any, default: Any = None) -> Any:
    if container is None:
        return default
    if isinstance(container, dict) and isinstance(key, str):
        meter.read(key)
        return container.get(key, default)
    _need(list, container)
    _need(int, key)
    return container[key] if -len(container) <= key < len(container) else default


def _entries(pick: Callable[[str, Any], Any], meter: Meter, mapping: Any) -> list[Any]:
    _need(dict, mapping)
    return [pick(key, mapping[key]) for key in sorted_keys(meter, mapping)]


def sorted_keys(meter: Meter, mapping: dict[str, Any]) -> list[str]:
    """Equal JSON values can list their keys in different orders, and must still give one result."""
    meter.build(2 * STEP_COST * len(mapping))
    return _sorted(meter, list(mapping))


def _zip(meter: Meter, *lists: Any) -> list[list[Any]]:
    _need(list, *lists)
    meter.build((2 * STEP_COST + ELEMENT_COST * len(lists)) * len(lists[0]))
    return [list(row) for row in zip(*lists, strict=True)]


def _enumerate(meter: Meter, items: Any) -> list[list[Any]]:
    _need(list, items)
    meter.build(3 * STEP_COST * len(items))
    return [[index, item] for index, item in enumerate(items)]


def _retext(apply: Callable[[str], str], meter: Meter, text: Any) -> str:
    _need(str, text)
    meter.build(size(text))
    return apply(text)


def _has_affix(apply: Callable[[str, str], bool], meter: Meter, text: Any, affix: Any) -> bool:
    _need(str, text, affix)
    meter.read(affix)
    return apply(text, affix)


def _split(meter: Meter, text: Any, separator: Any) -> list[str]:
    _need(str, text, separator)
    meter.build(size(text) + STEP_COST * text.count(separator))
    return str.split(text, separator)


def _join(meter: Meter, items: Any, separator: Any) -> str:
    _need(list, items)
    _need(str, separator, *items)
    return concatenate(meter, items, separator)


def concatenate(meter: Meter, parts: list[str], separator: str = "") -> str:
    width = 1 if separator.isascii() and all(map(str.isascii, parts)) else 4
    meter.build(width * (sum(map(len, parts)) + len(separator) * len(parts)) + STEP_COST * len(parts))
    return separator.join(parts)


def _replace(meter: Meter, text: Any, old: Any, new: Any) -> str:
    _need(str, text, old, new)
    meter.build(size(text) + (4 + size(new)) * text.count(old))
    return str.replace(text, old, new)


FUNCTIONS = {
    function.usage.partition("(")[0]: function
    for function in (
        Function("len(text, list or mapping)", 1, 1, _plain(len)),
        Function("abs(number)", 1, 1, _plain(abs)),
        Function("floor(number)", 1, 1, _plain(math.floor)),
        Function("ceil(number)", 1, 1, _plain(math.ceil)),
        Function("round(number, digits up to 20)", 1, 2, _round),
        Function("int(number, or text that spells a whole one)", 1, 1, partial(_convert, int)),
        Function("float(number, or text that spells one)", 1, 1, partial(_convert, float)),
        Function("str(value)", 1, 1, as_text),
        Function("bool(value)", 1, 1, _plain(bool)),
        Function("min(list that is not empty) or min(a, b, ...)", 1, 100, partial(_extreme, min)),
        Function("max(list that is not empty) or max(a, b, ...)", 1, 100, partial(_extreme, max)),
        Function("sum(list of numbers)", 1, 1, partial(_fold, _sum)),
        Function("any(list)", 1, 1, partial(_fold, any)),
        Function("all(list)", 1, 1, partial(_fold, all)),
        Function("sorted(list of one type)", 1, 1, _sorted),
        Function("reversed(list)", 1, 1, _reversed),
        Function("range(stop) or range(start, stop, step), in whole numbers", 1, 3, _range),
        Function("enumerate(list)", 1, 1, _enumerate),
        Function("zip(lists of one length)", 2, 100, _zip),
        Function("get(mapping, key, default) or get(list, position, default)", 2, 3, _get),
        Function("keys(mapping)", 1, 1, partial(_entries, lambda key, _: key)),
        Function("values(mapping)", 1, 1, partial(_entries, lambda _, value: value)),
        Function("items(mapping)", 1, 1, partial(_entries, lambda key, value: [key, value])),
        Function("lower(text)", 1, 1, partial(_retext, str.lower)),
        Function("upper(text)", 1, 1, partial(_retext, str.upper)),
        Function("strip(text)", 1, 1, partial(_retext, str.strip)),
        Function("startswith(text, prefix)", 2, 2, partial(_has_affix, str.startswith)),
        Function("endswith(text, suffix)", 2, 2, partial(_has_affix, str.endswith)),
        Function("split(text, separator)", 2, 2, _split),
        Function("join(list of text, separator)", 2, 2, _join),
        Function("replace(text, old, new)", 3, 3, _replace),
    )
}
