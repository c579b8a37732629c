"""Every scalar primitive in one place: its C++ spelling, its meaning and its derivatives.

In a derivative, `x` and `y` are the operands and `r` is the result. One test walks this table and checks the emitted
code against the reference. `cast`, `bitcast` and `select` have type rules of their own, and live in `expr.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tilec.ir.dtypes import boolean
from tilec.ir.expr import PRIMITIVES, Expr, Operand, Primitive, call, cast, select

FLOAT, INTEGER, BOOL = ("float",), ("int", "uint"), ("bool",)
NUMBER = FLOAT + INTEGER
LN2, LN10 = math.log(2), math.log(10)
ERF_SLOPE = 2 / math.sqrt(math.pi)  # at zero
Partials = Callable[..., tuple[Operand, ...]]


def _exact(name: str, cuda: str, reference: Any, arity: int, kinds: tuple[str, ...], **rest: Any) -> None:
    PRIMITIVES[name] = Primitive(name, cuda, reference, arity, kinds, exact=True, **rest)


def _maths(name: str, reference: Any, partials: Partials | None, arity: int = 1, fast: bool = False) -> None:
    """A floating-point function. With `fast`, `fast_NAME` is the same by the GPU's approximate instruction."""
    PRIMITIVES[name] = Primitive(name, f"tc::{name}", reference, arity, FLOAT, partials=partials)
    if fast:
        PRIMITIVES[f"fast_{name}"] = Primitive(
            f"fast_{name}", f"tc::fast::{name}", reference, arity, FLOAT, None, partials
        )


def _divide(x: Any, y: Any) -> Any:
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _power(x: Any, y: Any) -> Any:
    """An integer to a negative power is its reciprocal, rounded toward zero."""
    if np.result_type(x).kind not in "iu":
        return np.power(x, y)
    return np.where(y >= 0, np.power(x, np.maximum(y, 0)), np.where(np.abs(x) == 1, np.power(x, y & 1), 0))


def _scaled(x: Any, power: Any) -> Any:
    return np.ldexp(x, np.clip(np.nan_to_num(power), -4096, 4096).astype(np.int32))


def _round_half_away(x: Any) -> Any:
    return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def _round_tf32(x: Any) -> Any:
    bits = np.asarray(x, np.float32).view(np.uint32)
    return np.where(np.isfinite(x), ((bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32), x)


def _erfcinv(x: float) -> float:
    from statistics import NormalDist  # slow to import, and seldom needed

    if not 0 < x < 2:
        return math.inf if x == 0 else -math.inf if x == 2 else math.nan
    return 0.0 - NormalDist().inv_cdf(max(float(x) / 2, math.ulp(0))) / math.sqrt(2)


def _erfinv(x: float) -> float:
    """A Newton step restores the digits of a small `x` that `1 - x` loses."""
    size = abs(float(x))
    root = _erfcinv(1 - size)
    if size < 0.5:
        root = root - (math.erf(root) - size) * math.exp(root * root) / ERF_SLOPE if size > 1e-9 else size / ERF_SLOPE
    return math.copysign(root, x)


def _count_bits(count: Callable[[int, int], int]) -> Callable[[Any], Any]:
    def reference(x: Any) -> Any:
        width = 8 * x.dtype.itemsize
        return np.vectorize(lambda value: count(int(value) % 2**width, width), otypes=[x.dtype])(x)

    return reference


def _sign(x: Expr) -> Expr:
    return select(x < 0, cast(-1, x.dtype), 1)


def _to_the_winner(x: Expr, y: Expr, r: Expr) -> tuple[Expr, Expr]:
    """A tie goes to the second, so that `max(x, 0)` has no slope at 0."""
    second = call("eq", r, y)
    return cast(call("not", second), x.dtype), cast(second, x.dtype)


def _angle_partials(x: Expr, y: Expr, r: Expr) -> tuple[Expr, Expr]:
    at_origin = call("eq", square := x * x + y * y, 0)
    return select(at_origin, 0, y / square), select(at_origin, 0, -x / square)


def _power_partials(x: Expr, y: Expr, r: Expr) -> tuple[Expr, Expr]:
    return select(call("eq", y, 0), 0, y * call("pow", x, y - 1)), select(x > 0, r * call("log", x), 0)


# Arithmetic. On integers `div` and `rem` round toward zero, `floordiv` and `floormod` down, and a divisor of 0 gives 0.
# min and max skip NaN.
_exact("add", "+", np.add, 2, NUMBER, partials=lambda x, y, r: (1, 1))
_exact("sub", "-", np.subtract, 2, NUMBER, partials=lambda x, y, r: (1, -1))
_exact("mul", "*", np.multiply, 2, NUMBER, partials=lambda x, y, r: (y, x))
_exact("neg", "-", np.negative, 1, NUMBER, partials=lambda x, r: (-1,))
_exact("div", "tc::div", _divide, 2, NUMBER, partials=lambda x, y, r: (1 / y, -r / y))
_exact("rem", "tc::rem", np.fmod, 2, NUMBER, partials=lambda x, y, r: (1, -call("trunc", x / y)))
_exact("floordiv", "tc::floordiv", np.floor_divide, 2, NUMBER, partials=lambda x, y, r: (0, 0))
_exact("floormod", "tc::floormod", np.mod, 2, NUMBER, partials=lambda x, y, r: (1, -(x // y)))
_exact("quotient", "/", _divide, 2, INTEGER)  # these three are for a divisor that is known to be positive
_exact("remainder", "%", np.fmod, 2, INTEGER)
_exact("quotient_down", "tc::quotient_down", np.floor_divide, 2, INTEGER)
_exact("min", "tc::min", np.fmin, 2, NUMBER, partials=_to_the_winner)
_exact("max", "tc::max", np.fmax, 2, NUMBER, partials=_to_the_winner)
_exact("abs", "tc::abs", np.abs, 1, NUMBER, partials=lambda x, r: (_sign(x),))

# Its operand, whose sums and products may overflow. `canonicalize/overflow.py` puts it wherever that matters.
_exact("wrap", "tc::wrap", np.positive, 1, ("int",))
# `neg` and `abs` for a result whose bits can be seen. A GPU's own forms of them replace every NaN by one.
_exact("flip_sign", "tc::flip_sign", np.negative, 1, FLOAT, partials=PRIMITIVES["neg"].partials)
_exact("clear_sign", "tc::clear_sign", np.abs, 1, FLOAT, partials=PRIMITIVES["abs"].partials)

# Comparisons and logic.
_exact("eq", "==", np.equal, 2, NUMBER + BOOL, result=boolean)
_exact("ne", "!=", np.not_equal, 2, NUMBER + BOOL, result=boolean)
_exact("lt", "<", np.less, 2, NUMBER + BOOL, result=boolean)
_exact("le", "<=", np.less_equal, 2, NUMBER + BOOL, result=boolean)
_exact("gt", ">", np.greater, 2, NUMBER + BOOL, result=boolean)
_exact("ge", ">=", np.greater_equal, 2, NUMBER + BOOL, result=boolean)
_exact("and", "&&", np.logical_and, 2, BOOL)
_exact("or", "||", np.logical_or, 2, BOOL)
_exact("not", "!", np.logical_not, 1, BOOL)
_exact("isnan", "tc::isnan", np.isnan, 1, FLOAT, result=boolean)
_exact("isinf", "tc::isinf", np.isinf, 1, FLOAT, result=boolean)
_exact("isfinite", "tc::isfinite", np.isfinite, 1, FLOAT, result=boolean)

# Bits.
_exact("bitand", "&", np.bitwise_and, 2, INTEGER + BOOL)
_exact("bitor", "|", np.bitwise_or, 2, INTEGER + BOOL)
_exact("bitxor", "^", np.bitwise_xor, 2, INTEGER + BOOL)
_exact("invert", "~", np.invert, 1, INTEGER)
_exact("shl", "tc::shl", np.left_shift, 2, INTEGER)
_exact("shr", "tc::shr", np.right_shift, 2, INTEGER)
_exact("popcount", "tc::popcount", _count_bits(lambda value, width: value.bit_count()), 1, INTEGER)
_exact("clz", "tc::clz", _count_bits(lambda value, width: width - value.bit_length()), 1, INTEGER)

# Rounding. `rint` sends ties to even and `round` away from zero.
_maths("floor", np.floor, lambda x, r: (0,))
_maths("ceil", np.ceil, lambda x, r: (0,))
_maths("trunc", np.trunc, lambda x, r: (0,))
_maths("rint", np.rint, lambda x, r: (0,))
_maths("round", _round_half_away, lambda x, r: (0,))
_maths("round_tf32", _round_tf32, lambda x, r: (1,))  # a change of precision, like a cast

# Functions.
_maths("exp", np.exp, lambda x, r: (r,), fast=True)
_maths("exp2", np.exp2, lambda x, r: (r * LN2,), fast=True)
_maths("exp10", lambda x: 10.0**x, lambda x, r: (r * LN10,), fast=True)
_maths("expm1", np.expm1, lambda x, r: (r + 1,))
_maths("log", np.log, lambda x, r: (1 / x,), fast=True)
_maths("log2", np.log2, lambda x, r: (1 / (x * LN2),), fast=True)
_maths("log10", np.log10, lambda x, r: (1 / (x * LN10),), fast=True)
_maths("log1p", np.log1p, lambda x, r: (1 / (x + 1),))
_maths("sqrt", np.sqrt, lambda x, r: (0.5 / r,))
_maths("rsqrt", lambda x: 1 / np.sqrt(x), lambda x, r: (-0.5 * r / x,))
_maths("cbrt", np.cbrt, lambda x, r: (1 / (3 * r * r),))
_maths("sin", np.sin, lambda x, r: (call("cos", x),), fast=True)
_maths("cos", np.cos, lambda x, r: (-call("sin", x),), fast=True)
_maths("tan", np.tan, lambda x, r: (1 + r * r,), fast=True)
_maths("asin", np.arcsin, lambda x, r: (call("rsqrt", 1 - x * x),))
_maths("acos", np.arccos, lambda x, r: (-call("rsqrt", 1 - x * x),))
_maths("atan", np.arctan, lambda x, r: (1 / (1 + x * x),))
_maths("sinh", np.sinh, lambda x, r: (call("cosh", x),))
_maths("cosh", np.cosh, lambda x, r: (call("sinh", x),))
_maths("asinh", np.arcsinh, lambda x, r: (1 / call("hypot", x, 1),))
_maths("acosh", np.arccosh, lambda x, r: (call("rsqrt", x - 1) * call("rsqrt", x + 1),))
_maths("atanh", np.arctanh, lambda x, r: (1 / ((1 - x) * (1 + x)),))
_maths("tanh", np.tanh, lambda x, r: (1 - r * r,), fast=True)
_maths("erf", np.vectorize(math.erf), lambda x, r: (call("exp", -x * x) * ERF_SLOPE,))
_maths("erfc", np.vectorize(math.erfc), lambda x, r: (call("exp", -x * x) * -ERF_SLOPE,))
_maths("erfinv", np.vectorize(_erfinv), lambda x, r: (call("exp", r * r) / ERF_SLOPE,))
_maths("erfcinv", np.vectorize(_erfcinv), lambda x, r: (call("exp", r * r) / -ERF_SLOPE,))
_maths("atan2", np.arctan2, _angle_partials, arity=2)
_maths("hypot", np.hypot, lambda x, y, r: (select(r > 0, x / r, 0), select(r > 0, y / r, 0)), arity=2)
_maths("ldexp", _scaled, lambda x, y, r: (call("ldexp", 1, y), 0), arity=2)  # the power's fraction is dropped
_maths("copysign", np.copysign, lambda x, y, r: (_sign(x) * _sign(r), 0), arity=2)
_maths("fma", lambda x, y, z: x * y + z, lambda x, y, z, r: (y, x, 1), arity=3)
PRIMITIVES["pow"] = Primitive("pow", "tc::pow", _power, 2, NUMBER, None, _power_partials)
PRIMITIVES["fast_div"] = Primitive("fast_div", "tc::fast::div", np.divide, 2, FLOAT, None, PRIMITIVES["div"].partials)

# `outlined_sin` and its kin are the same functions, called and not inlined.
for _plain in map(PRIMITIVES.__getitem__, ("sin", "cos", "tan", "pow", "atan2")):
    _name = f"outlined_{_plain.name}"
    PRIMITIVES[_name] = replace(_plain, name=_name, cuda=f"tc::outlined::{_plain.name}", kinds=FLOAT)

# `add_rz` and its kin are rounded to the nearest, toward zero, up or down, and are never fused or approximated.
ROUNDING_MODES = ("rn", "rz", "ru", "rd")
for _plain in map(PRIMITIVES.__getitem__, ("add", "mul", "div", "sqrt", "fma")):
    for _name in (f"{_plain.name}_{mode}" for mode in ROUNDING_MODES):
        PRIMITIVES[_name] = Primitive(
            _name, f"tc::ieee::{_name}", _plain.reference, _plain.arity, FLOAT, None, _plain.partials
        )
