"""Scalar functions. They also work on the host, on Python numbers."""

from __future__ import annotations

import functools
import math
from typing import Any

from tilec import ir
from tilec.frontend import current
from tilec.warp.language.builtins.operators import PRIMITIVE_OF, define, operate
from tilec.warp.language.builtins.registry import BUILTINS, builtin
from tilec.warp.language.values.composites import Composite, widened
from tilec.warp.language.values.scalars import apply, choose, describe, folded, is_scalar, lifted, reusable, type_of
from tilec.warp.language.values.trace import is_tracing

GROUP = "Maths"
CONSTANTS = {
    "pi": math.pi, "half_pi": math.pi / 2, "tau": math.tau, "e": math.e, "phi": (1 + math.sqrt(5)) / 2,
    "ln2": math.log(2), "ln10": math.log(10), "log2e": 1 / math.log(2), "log10e": 1 / math.log(10),
    "inf": math.inf, "nan": math.nan,
}  # fmt: skip
SMOOTH = {
    "sin": "Sine.", "cos": "Cosine.", "tan": "Tangent.", "atan": "Inverse tangent.",
    "atan2": "The angle of the point (x, y), given as (y, x).",
    "sinh": "Hyperbolic sine.", "cosh": "Hyperbolic cosine.", "tanh": "Hyperbolic tangent.",
    "exp": "e to the power x.", "log": "Natural logarithm.", "log2": "Logarithm to base 2.",
    "log10": "Logarithm to base 10.", "pow": "x to the power y, exact for integers.", "sqrt": "Square root.",
    "cbrt": "Cube root.", "erf": "The error function.", "erfc": "`1 - erf(x)`, with all its digits in the tail.",
    "erfinv": "The inverse of `erf`.", "erfcinv": "The inverse of `erfc`.",
    "abs": "Magnitude, of each component.", "copysign": "x with the sign of y.",
}  # fmt: skip
ROUNDING = {
    "floor": "Round down.", "ceil": "Round up.", "trunc": "Round toward zero.",
    "round": "Round to the nearest, with halves away from zero.", "rint": "Round to the nearest, with halves to even.",
}  # fmt: skip

for _name, _value in CONSTANTS.items():
    BUILTINS.add(_name, _value, "Constants", f"{_value:.6g}", aliases=(_name.upper(),))
for _name, _doc in SMOOTH.items():
    define(_name, _name, _doc, GROUP, parameters="yx" if _name == "atan2" else "")
for _name, _doc in ROUNDING.items():
    define(_name, _name, _doc, GROUP, gradient=False)


def _extreme(primitive: str, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
    values += tuple(named.pop(name) for name in "ab"[len(values) :] if name in named)
    if named:
        raise TypeError(f"{primitive}() has no argument `{min(named)}` here")
    if len(values) == 1 and isinstance(values[0], Composite):
        values = tuple(values[0].scalars())[::-1]  # a tie's gradient goes to the later operand: the first component
    elif len(values) < 2:
        raise TypeError(f"{primitive}() takes a vector, or at least two values")
    return folded(functools.partial(operate, primitive), values)


@builtin(GROUP, name="min")
def minimum(*values: Any, **named: Any) -> Any:
    """The least of several values, component by component; or of one vector's components. NaN is ignored."""
    return _extreme("min", values, named)


@builtin(GROUP, name="max")
def maximum(*values: Any, **named: Any) -> Any:
    """The greatest of several values, component by component; or of one vector's components. NaN is ignored."""
    return _extreme("max", values, named)


PRIMITIVE_OF.update({minimum: "min", maximum: "max"})


def _indicator(condition: Any, like: Any, if_true: int, if_false: int) -> Any:
    """One of two numbers, in the type of `like`."""
    like = lifted(like)
    kind: Any = type_of(like) if isinstance(like, ir.Expr) else float if isinstance(like, float) else int
    return choose(condition, kind(if_true), kind(if_false))


def _any_component(primitive: str, x: Any, joined_by: str) -> Any:
    tests = [apply(primitive, scalar) for scalar in (x.scalars() if isinstance(x, Composite) else [x])]
    return folded(functools.partial(apply, joined_by), tests)


@builtin(GROUP)
def clamp(x: Any, low: Any, high: Any) -> Any:
    """x, brought within [low, high]."""
    return minimum(maximum(low, x), high)


def _level_beyond_one(primitive: str, x: Any, below: float, above: float) -> Any:
    """A function that is infinitely steep at -1 and 1. Choosing its result, not its argument, keeps that slope out."""
    x = reusable(x)
    edge = choose(apply("lt", x, 0), below, above)
    return choose(apply("ge", apply("abs", x), 1), edge, apply(primitive, x))


@builtin(GROUP)
def asin(x: Any) -> Any:
    """Inverse sine. x is first clamped to [-1, 1], and the gradient is zero from there outward."""
    return _level_beyond_one("asin", x, -math.pi / 2, math.pi / 2)


@builtin(GROUP)
def acos(x: Any) -> Any:
    """Inverse cosine. x is first clamped to [-1, 1], and the gradient is zero from there outward."""
    return _level_beyond_one("acos", x, math.pi, 0.0)


@builtin(GROUP, gradient=False)
def sign(x: Any) -> Any:
    """-1 for negative x, and otherwise 1, even for zero."""
    return x.map(sign) if isinstance(x, Composite) else _indicator(apply("lt", x, 0), x, -1, 1)


@builtin(GROUP, gradient=False)
def step(x: Any) -> Any:
    """1 for negative x, and otherwise 0."""
    return _indicator(apply("lt", x, 0), x, 1, 0)


@builtin(GROUP, gradient=False)
def nonzero(x: Any) -> Any:
    """0 for zero, and otherwise 1."""
    return _indicator(apply("ne", x, 0), x, 1, 0)


@builtin(GROUP)
def frac(x: Any) -> Any:
    """x less its whole part."""
    return apply("sub", x, apply("trunc", x))


@builtin(GROUP)
@widened
def degrees(x: Any) -> Any:
    """Radians to degrees."""
    return apply("mul", x, 180 / math.pi)


@builtin(GROUP)
@widened
def radians(x: Any) -> Any:
    """Degrees to radians."""
    return apply("mul", x, math.pi / 180)


@builtin(GROUP)
@widened
def lerp(a: Any, b: Any, t: Any) -> Any:
    """`a * (1 - t) + b * t`."""
    return operate("add", operate("mul", a, apply("sub", 1, t)), operate("mul", b, t))


@builtin(GROUP)
@widened
def smoothstep(a: Any, b: Any, x: Any) -> Any:
    """A cubic that rises from 0 at `a` to 1 at `b`."""
    rise = apply("sub", x, a)
    t = reusable(clamp(apply("div", float(rise) if isinstance(rise, int) else rise, apply("sub", b, a)), 0.0, 1.0))
    return t * t * (3 - 2 * t)


@builtin(GROUP, gradient=False)
def isnan(a: Any) -> Any:
    """Whether any component is NaN."""
    return _any_component("isnan", a, "or")


@builtin(GROUP, gradient=False)
def isinf(a: Any) -> Any:
    """Whether any component is infinite."""
    return _any_component("isinf", a, "or")


@builtin(GROUP, gradient=False)
def isfinite(a: Any) -> Any:
    """Whether every component is finite."""
    return _any_component("isfinite", a, "and")


@builtin(GROUP, "value")
def pos(x: Any) -> Any:
    """`+x`, which is x."""
    if not (is_scalar(x) or isinstance(x, Composite)):
        raise TypeError(f"expected a scalar, vector or matrix, but got {describe(x)}")
    return x


@builtin(GROUP, gradient=False)
def unot(a: Any) -> Any:
    """`not a`."""
    return ir.call("not", ir.as_expr(current().dialect.condition(a))) if is_tracing() else not a


@builtin(GROUP)
def div_approx(a: Any, b: Any) -> Any:
    """`a / b`, by the GPU's quicker and less exact instruction."""
    return operate("fast_div", a, b)
