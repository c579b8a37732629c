"""Numbers that have no type yet, and take that of whatever they meet. They must come through with their value.

d * 0.1                     0.1 is exact to float64, if that is what `d` is
d * wp.where(c, 0.1, 0.2)   so is each of these: a choice among literals is still open
h * 1e6                     an error if `h` is float16, which would make it infinite
x * (1 / 2)                 an error: Warp's quotient is 0, and Python's is 0.5
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tilec import ir
from tilec.frontend import fault
from tilec.warp.language.values.trace import is_tracing

LONGEST_INTEGER = 4096  # bits
MODULAR = ("add", "sub", "mul", "bitand", "bitor", "bitxor")  # a literal that wraps round gives these the same bits
FRACTIONAL = ("add", "sub", "mul", "div", "neg", "abs", "min", "max", "pow")  # a lost fraction would change these
# What Python's floats do as NumPy's would, and never raise on.
PLAIN = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "eq", "lt", "le", "gt", "ge")}
WHOLE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "neg", "abs", "invert", "pow")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{"bitand": operator.and_, "bitor": operator.or_, "bitxor": operator.xor, "min": min, "max": max},
    "div": lambda a, b: a // b if (a < 0) == (b < 0) else -(-a // b),
    "rem": lambda a, b: a - b * WHOLE["div"](a, b),
    "shl": lambda a, count: a << count if count >= 0 else 0,
    "shr": lambda a, count: a >> count if count >= 0 else -(a < 0),
}


def _unless_truncated(method: Callable[..., Any]) -> Any:
    def checked(self: Integer, *args: Any) -> Any:
        refuse_truncated(self)
        return method(self, *args)

    return checked


class Integer(int):
    """A whole literal that a kernel made, with what must be remembered of how."""

    is_computed = False  # by an operator. It may be a shape, but a loop up to it stays rolled.
    is_counter = False  # of an unrolled loop, or made from one: it overflows as it would in a rolled loop
    division: tuple[int, int] | None = None  # the `/` that dropped a remainder, so that it may never become a float

    __float__, __ceil__, __round__ = map(_unless_truncated, (int.__float__, int.__ceil__, int.__round__))


def marked(value: int, **marks: Any) -> Integer:
    """It keeps the marks that it has."""
    result = Integer(value)
    vars(result).update(vars(value) if isinstance(value, Integer) else {}, **marks)
    return result


def is_plain(value: Any) -> bool:
    """Whether it is a whole literal that no operator made."""
    return type(value) is int or (isinstance(value, Integer) and not value.is_computed)


def division_of(value: Any) -> tuple[int, int] | None:
    return value.division if isinstance(value, Integer) else None


def refuse_truncated(value: Any) -> None:
    if division := division_of(value):
        a, b = division
        message = f"`{a} / {b}` is used as a float: it is {WHOLE['div'](a, b)} in Warp, but {a / b:.4g} in Python"
        raise fault(TypeError, message, hint="for the fraction write `float(a) / b`, and for the whole part `a // b`")


def counting(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, so that an integer made from a counter is one too."""
    result = function(*args, **kwargs)
    if not isinstance(result, int) or isinstance(result, bool) or not any(map(_is_counter, (*args, *kwargs.values()))):
        return result
    if ir.i32.limits[0] <= result <= ir.i32.limits[1]:
        return marked(result, is_counter=True)
    return function(*map(_as_rolled, args), **{name: _as_rolled(value) for name, value in kwargs.items()})


def _is_counter(value: Any) -> bool:
    return isinstance(value, Integer) and value.is_counter


def _as_rolled(value: Any) -> Any:
    return ir.const(int(value)) if _is_counter(value) else value


def fold(name: str, values: tuple[Any, ...]) -> Any:
    """A primitive of literals alone. Integers are exact, and floats are worked out in float64."""
    primitive = ir.PRIMITIVES[name]
    is_whole = all(isinstance(value, int) for value in values)
    if isinstance(values[0], bool):
        return bool(primitive.reference(*values))
    is_fractional = name == "pow" and (values[1] < 0 or division_of(values[1]))
    if is_whole and name in WHOLE and not is_fractional:
        return _fold_integers(name, values)
    with np.errstate(all="ignore"):
        return np.asarray(primitive.reference(*(np.array(float(value)) for value in values))).item()


def _fold_integers(name: str, values: tuple[int, ...]) -> Any:
    first, last = values[0], values[-1]
    if name in ("div", "rem", "floordiv") and last == 0:
        raise ValueError("integer division by zero")
    if last > LONGEST_INTEGER and (name == "shl" or (name == "pow" and abs(first) > 1)):
        raise OverflowError("this constant is too large for any type")
    result = WHOLE[name](*map(int, values))
    lost = [division for division in map(division_of, values) if division and name in FRACTIONAL]
    lost += [(first, last)] if name == "div" and first % last else []
    return marked(result, is_computed=True, division=lost[0]) if lost and is_tracing() else result


def constant(value: Any, dtype: ir.DType) -> ir.Const:
    """A literal in a type that can hold it. A float may be rounded, though not to zero or infinity."""
    held = dtype.convert(value)
    if (math.isinf(held), held == 0) != (math.isinf(value), value == 0) if dtype.is_float else held != value:
        hint = f"work in a wider type; or to let it become {held}, write wp.{dtype.name}({value})"
        raise fault(ValueError, f"{value} is out of range for {dtype.name}", hint=hint)
    return ir.const(held, dtype)


def wraps_harmlessly(name: str, value: Any, dtype: ir.DType) -> bool:
    """Whether a literal that the type cannot hold may stand for its bits, as in `u & ~7` or `h * 2654435761`.

    With an int8, `b & 0xF0` may not: it could be negative, and Python's could not. Nor may `i & 0xFFFFFFFF`, whose only
    purpose is to drop the sign.
    """
    if name not in MODULAR or not dtype.is_integer or not isinstance(value, int):
        return False
    count = 2 ** (8 * dtype.size)
    if dtype.kind == "uint":
        return name == "bitand" or (name != "mul" and -count // 2 <= value < 0)
    return dtype.size >= 4 and 0 <= value < count - (name == "bitand")


def one_of(chosen: ir.Expr, choices: Iterable[Any]) -> ir.Expr:
    """Note that a value is one of these literals, if its own type tells them apart."""
    distinct = list({(type(choice), choice): choice for choice in choices}.values())
    held = {chosen.dtype.convert(+choice) for choice in distinct}
    if not isinstance(chosen, ir.Const) and len(held) == len(distinct):
        vars(chosen)["choices"] = distinct
    return chosen


def choices_of(value: Any) -> list[Any]:
    """The literals that a value is one of, or none if it has a type of its own."""
    return getattr(value, "choices", []) if isinstance(value, ir.Expr) else [value]


def retyped(chosen: ir.Expr, convert: Callable[[Any], ir.Expr]) -> ir.Expr:
    """The same choice, among the converted literals. Its value tells which it was, whatever has been stored since."""
    last, *others = sorted(choices_of(chosen), key=lambda choice: choice == choice)  # no test finds a NaN
    result = convert(last)
    for choice in others:
        result = ir.select(ir.call("eq", chosen, ir.const(choice, chosen.dtype)), convert(choice), result)
    return result
