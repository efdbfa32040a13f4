"""The operators of expressions. Each pays for its work from a meter before it does it."""

import ast
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeGuard

from onceflow.flow.problems import ExpressionError, type_name
from onceflow.values import MAX_INT, MIN_INT

# A unit is about a byte that is built or read, so one budget bounds both memory and time.
BUDGET = 200_000_000
STEP_COST = 64
ELEMENT_COST = 16


class Meter:
    left = BUDGET
    built = False  # whether anything was made that did not come from the variables

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise ExpressionError("it costs more time or memory than an expression may; do this work in a task")

    def build(self, units: int) -> None:
        self.built = True
        self.spend(units)

    def read(self, value: Any) -> None:
        """Pays for visiting every part of the value."""
        self.spend(weigh(value))


def size(value: str | list[Any] | dict[str, Any]) -> int:
    """The cost of a shallow copy."""
    if isinstance(value, str):
        return len(value) if value.isascii() else 4 * len(value)
    return ELEMENT_COST * len(value)


def weigh(value: Any, seen: dict[int, int] | None = None) -> int:
    """The size of a value written out in full. A part that occurs many times counts each time but is walked once."""
    if isinstance(value, str):
        return len(value)
    if not isinstance(value, list | dict):
        return 0
    seen = {} if seen is None else seen
    if id(value) not in seen:
        total = STEP_COST + size(value)
        if isinstance(value, dict):
            total += sum(map(len, value))
        for part in value.values() if isinstance(value, dict) else value:
            if isinstance(part, str):
                total += len(part)
            elif isinstance(part, (list, dict)):
                total += weigh(part, seen)
        seen[id(value)] = total
    return seen[id(value)]


def is_number(value: Any) -> TypeGuard[int | float]:
    return isinstance(value, (int, float))


def json_number(value: Any) -> Any:
    if isinstance(value, int):
        if not MIN_INT <= value <= MAX_INT:
            raise ExpressionError("a whole number does not fit in 64 bits")
    elif not isinstance(value, float) or not math.isfinite(value):
        raise ExpressionError("a number is too large, or not a real number")
    return value


def _arithmetic(symbol: str, apply: Callable[[Any, Any], Any], _: Meter, left: Any, right: Any) -> Any:
    if not (is_number(left) and is_number(right)):
        fix = "; convert with str(), int() or float()" if str in (type(left), type(right)) else ""
        raise ExpressionError(f"cannot apply {symbol} to {type_name(left)} and {type_name(right)}{fix}")
    try:
        return json_number(apply(left, right))
    except ZeroDivisionError:
        raise ExpressionError("division by zero") from None
    except OverflowError:
        raise ExpressionError("a number is too large") from None


def _add(meter: Meter, left: Any, right: Any) -> Any:
    if isinstance(left, str | list) and type(left) is type(right):
        meter.build(size(left) + size(right))
        return operator.add(left, right)
    return _arithmetic("+", operator.add, meter, left, right)


def _multiply(meter: Meter, left: Any, right: Any) -> Any:
    for part, times in ((left, right), (right, left)):
        if isinstance(part, str | list) and isinstance(times, int):
            times = max(times, 0) if part else 0
            meter.build(size(part) * times)
            return part * times
    return _arithmetic("*", operator.mul, meter, left, right)


def _power(base: float, exponent: float) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1 and exponent > 64:
        raise OverflowError
    return base**exponent


def _sign(apply: Callable[[Any], Any], _: Meter, value: Any) -> Any:
    if not is_number(value):
        raise ExpressionError(f"a sign needs a number, not {type_name(value)}")
    return json_number(apply(value))


def _equal(meter: Meter, left: Any, right: Any) -> bool:
    if isinstance(left, (str, list, dict)) and type(left) is type(right) and len(left) == len(right):
        meter.spend(weigh(left) + weigh(right))
    return bool(left == right)


def _order(apply: Callable[[Any, Any], bool], meter: Meter, left: Any, right: Any) -> bool:
    meter.spend(weigh(left) + weigh(right))
    try:
        return apply(left, right)
    except TypeError:
        raise ExpressionError(f"cannot put {type_name(left)} and {type_name(right)} in order") from None


def _is_in(meter: Meter, part: Any, whole: Any) -> bool:
    if isinstance(whole, list):
        meter.spend((2 + weigh(part) // ELEMENT_COST) * len(whole) + weigh(part))
        if isinstance(part, list | dict):
            meter.read(whole)
    elif isinstance(whole, str | dict) and isinstance(part, str):
        meter.spend(len(part) + (len(whole) if isinstance(whole, str) else 0))
    else:
        raise ExpressionError(f"cannot look for {type_name(part)} in {type_name(whole)}")
    return part in whole


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: _add,
    ast.Sub: partial(_arithmetic, "-", operator.sub),
    ast.Mult: _multiply,
    ast.Div: partial(_arithmetic, "/", operator.truediv),
    ast.FloorDiv: partial(_arithmetic, "//", operator.floordiv),
    ast.Mod: partial(_arithmetic, "%", operator.mod),
    ast.Pow: partial(_arithmetic, "**", _power),
    ast.USub: partial(_sign, operator.neg),
    ast.UAdd: partial(_sign, operator.pos),
    ast.Not: lambda _, value: not value,
    ast.Eq: _equal,
    ast.NotEq: lambda meter, left, right: not _equal(meter, left, right),
    ast.Lt: partial(_order, operator.lt),
    ast.LtE: partial(_order, operator.le),
    ast.Gt: partial(_order, operator.gt),
    ast.GtE: partial(_order, operator.ge),
    ast.In: _is_in,
    ast.NotIn: lambda meter, part, whole: not _is_in(meter, part, whole),
    ast.Is: lambda _, left, right: left is right,
    ast.IsNot: lambda _, left, right: left is not right,
}
