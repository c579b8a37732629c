"""Functions of scalars. On Python integers, those that sizes are made of give Python integers."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.frontend import Value, is_scalar, known
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.effects import only_if, require_repeatable
from tilec.tilelang.language.values.scalars import ARITHMETIC, Scalar, as_ir, convert, promote, truth, wrap
from tilec.tilelang.language.values.vectors import Lanewise, lanes_of, lanewise

GROUP = "Maths"
FLOAT_FUNCTIONS = """
    exp exp2 exp10 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh erf atan2
    asinh acosh atanh hypot
"""
FAST_FUNCTIONS = "exp exp2 exp10 log log2 log10 sin cos tan tanh"


@lanewise
def _apply(primitive: str, *operands: Any) -> Any:
    result = ARITHMETIC.twinned(
        primitive, lambda *args: wrap(ir.call(primitive, *ARITHMETIC.unify(primitive, args))), *operands
    )
    is_plain = all(isinstance(operand, int) for operand in operands) and known(result) is not None
    return known(result) if is_plain else result


@lanewise
def in_float(primitive: str, *operands: Any) -> Scalar:
    """Integers are taken as float32."""

    def compute(*args: Any) -> Scalar:
        if any(as_ir(arg).dtype.is_float for arg in args):
            return wrap(ir.call(primitive, *ARITHMETIC.unify(primitive, args)))
        return wrap(ir.call(primitive, *(convert(arg, ir.f32) for arg in args)))

    result: Scalar = ARITHMETIC.twinned(primitive, compute, *operands)
    return result


def _register(name: str, primitive: str, apply: Callable[..., Any], doc: str, *aliases: str) -> None:
    arity = ir.PRIMITIVES[primitive].arity
    unary, binary = (lambda x: apply(primitive, x)), (lambda x, y: apply(primitive, x, y))
    function = unary if arity == 1 else binary
    function.__doc__ = doc
    LANGUAGE.builtin(GROUP, *aliases, name=name)(function)


@lanewise
def _round(primitive: str, x: Any) -> Any:
    def compute(value: Any) -> Scalar:
        if (number := known(value)) is None:
            return wrap(ir.call(primitive, as_ir(value)))
        return wrap(ir.const(ir.PRIMITIVES[primitive].reference(number), as_ir(value).dtype))

    return ARITHMETIC.twinned(primitive, compute, x) if as_ir(x).dtype.is_float else x


@lanewise
def _on_integers(primitive: str, *operands: Any) -> Any:
    if any(as_ir(operand).dtype.is_float for operand in operands):
        raise TypeError(f"`{primitive}` needs integers")
    return _apply(primitive, *operands)


@lanewise
def _divide(primitive: str, a: Any, b: Any) -> Any:
    if known(b) == 0 and not (as_ir(a).dtype.is_float or as_ir(b).dtype.is_float):
        raise ZeroDivisionError("integer division by zero")
    return _apply(primitive, a, b)


def _register_tables() -> None:
    for name in FLOAT_FUNCTIONS.split():
        _register(name, name, in_float, f"As C's `{name}`, in the type of its operands.")
    for name in FAST_FUNCTIONS.split():
        _register(f"__{name}", f"fast_{name}", in_float, f"The GPU's fast approximation of `{name}`.")
    for name in ("isnan", "isinf", "isfinite"):
        _register(name, name, in_float, f"As C's `{name}`.")
    for name in ("floor", "ceil", "trunc"):
        _register(name, name, _round, f"As C's `{name}`, in the type of its operand.")
    _register("nearbyint", "rint", _round, "The nearest whole number, with ties going to the even one.")
    _register("floordiv", "floordiv", _divide, "The quotient, rounded down: `//`.")
    _register("floormod", "floormod", _divide, "The remainder, with the sign of the divisor: `%`.")
    _register("truncdiv", "div", _divide, "The quotient, rounded toward zero.", "div")
    _register("truncmod", "rem", _divide, "The remainder, with the sign of the dividend.", "fmod")
    _register("abs", "abs", _apply, "The absolute value.", "fabs")
    _register("popcount", "popcount", _on_integers, "The number of bits that are set.")
    bits = {"bitwise_and": "bitand", "bitwise_or": "bitor", "bitwise_xor": "bitxor", "bitwise_not": "invert"}
    for name, primitive in (bits | {"shift_left": "shl", "shift_right": "shr"}).items():
        _register(name, primitive, _on_integers, "The operator of this name.")


_register_tables()


@builtin(GROUP, name="min")
def minimum(a: Any, b: Any, *more: Any) -> Any:
    """The least operand. NaN is skipped."""
    return functools.reduce(functools.partial(_apply, "min"), (a, b, *more))


@builtin(GROUP, name="max")
def maximum(a: Any, b: Any, *more: Any) -> Any:
    """The greatest operand. NaN is skipped."""
    return functools.reduce(functools.partial(_apply, "max"), (a, b, *more))


@builtin(GROUP)
def clamp(dst: Any, min_val: Any, max_val: Any) -> Any:
    """A value, brought within two bounds."""
    return minimum(maximum(dst, min_val), max_val)


@builtin(GROUP, "cdiv")
def ceildiv(lhs: Any, rhs: Any) -> Any:
    """`(lhs + rhs - 1) // rhs`."""
    for operand in (lhs, rhs):
        if as_ir(operand).dtype.is_float:
            raise TypeError("T.ceildiv needs integers")
    quotient = (lhs + (rhs - 1)) // rhs
    is_typed = isinstance(lhs, Value) and isinstance(rhs, Value)  # then the 1 must not widen a narrow type
    return wrap(convert(quotient, ARITHMETIC.unify("add", (lhs, rhs))[0].dtype)) if is_typed else quotient


@builtin(GROUP)
def align_up(x: Any, y: Any) -> Any:
    """The least multiple of `y` that is at least `x`."""
    return ceildiv(x, y) * y


@builtin(GROUP, "power", name="pow")
def power(x: Any, y: Any) -> Any:
    """`x` to the power `y`, which for integers is exact. A small constant exponent is multiplied out."""
    base = as_ir(x)
    if isinstance(x, int) and isinstance(y, int) and y >= 0:
        fits = (y < 64 or abs(x) <= 1) and abs(x**y) <= ir.i64.limits[1]
        return wrap(ir.const(x**y)) if fits else in_float("pow", x, y)
    if isinstance(y, int) and 0 <= y <= 8:
        return ARITHMETIC.twinned("mul", functools.partial(_multiplied_out, y), x)
    if isinstance(y, int) and base.dtype.is_float and base.dtype.size < 4:  # the exponent may not fit that type
        return in_float("pow", wrap(convert(x, ir.f32)), y).astype(base.dtype.name)
    if base.dtype.is_float or as_ir(y).dtype.is_float or (known(y) or 0) < 0:
        return in_float("pow", x, y)
    if isinstance(y, int) and base.dtype.is_integer:
        return wrap(ir.cast(ir.call("pow", *ARITHMETIC.unify("pow", (x, y))), base.dtype))
    result: Scalar = _apply("pow", x, y)
    result.twin = ir.call("pow", convert(x, ir.f64), convert(y, ir.f64))
    return result


def _multiplied_out(count: int, x: Any) -> Any:
    base = wrap(as_ir(x))
    return math.prod([base] * count, start=base.dtype(1))


@builtin(GROUP)
@lanewise
def copysign(x: Any, y: Any) -> Any:
    """The magnitude of `x` with the sign of `y`, in the type of `x`. No other bit changes, even of a NaN."""
    own, other = as_ir(x).dtype, as_ir(y).dtype
    if not own.is_float:
        return in_float("copysign", x, y)
    sign = as_ir(y)
    if other.is_float and other is not own and known(y) is None:  # as a float, a NaN would lose its sign on the way
        sign = ir.cast(sign, ir.f32) if other.computed_in else ir.bitcast(sign, ir.DTYPES[f"int{other.bits}"])

    def compute(value: Any) -> Scalar:
        return wrap(ir.call("copysign", as_ir(value), ir.cast(sign, as_ir(value).dtype)))

    return ARITHMETIC.twinned("copysign", compute, x)


@builtin(GROUP)
def clz(x: Any) -> Any:
    """The number of leading zero bits, as an int32."""
    count = _on_integers("clz", x)
    return count if isinstance(count, int) else count.astype("int32")


@builtin(GROUP)
@lanewise
def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""

    def compute(value: Any) -> Scalar:
        dtype = as_ir(value).dtype if as_ir(value).dtype.is_float else ir.f32
        wide = convert(value, promote([dtype, ir.f32]))
        return wrap(ir.cast(1 / (1 + ir.call("exp", -wide)), dtype))

    return ARITHMETIC.twinned("sigmoid", compute, x)


@builtin(GROUP)
def fast_rcp(x: Any) -> Any:
    """The GPU's fast approximation of `1 / x`."""
    return in_float("fast_div", 1, x)


@builtin(GROUP, name="__ffs")
def first_set_bit(value: Any) -> Any:
    """The position of the lowest bit that is set, counted from 1; 0 if there is none."""
    word = wrap(as_ir(value))
    return if_then_else(word == 0, 0, _on_integers("popcount", word ^ (word - word.dtype(1))).astype("int32"))


@builtin(GROUP)
def index_to_coordinates(index: Any, shape: Any) -> list[Any]:
    """The row-major coordinates of a flat index."""
    return [index // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)]


@builtin(GROUP, "meta_var")
def likely(value: Any) -> Any:
    """Its argument. The hint has no effect."""
    return value


@builtin(GROUP, name="__ldg")
def read_only_load(source: Any, index: Any = None) -> Scalar:
    """An element of a tensor. The CUDA compiler itself picks the cache for what a kernel only reads."""
    return wrap(as_ir(source if index is None else source[index]))


@builtin(GROUP, name="round")
def round_to_whole(x: Any, rounding_mode: str = "ties-to-even") -> Any:
    """The nearest whole number, with ties going to the even one or "ties-away-from-zero"."""
    if rounding_mode not in ("ties-to-even", "ties-away-from-zero"):
        raise ValueError(f"the rounding mode must be 'ties-to-even' or 'ties-away-from-zero', not {rounding_mode!r}")
    return _round("rint" if rounding_mode == "ties-to-even" else "round", x)


@builtin(GROUP)
def if_then_else(cond: Any, t: Any, f: Any) -> Any:
    """`t if cond else f`. Only the chosen side is evaluated."""
    if vectors := [operand for operand in (cond, t, f) if isinstance(operand, Lanewise)]:
        for lane in (lane for side in (t, f) for lane in lanes_of(side, len(vectors[0].lanes))):
            require_repeatable(lane)
        return lanewise(if_then_else)(cond, t, f)
    test = truth(cond)
    return ARITHMETIC.select(test, only_if(test, t, f), only_if(ir.call("not", test), f, t))


@builtin(GROUP, name="Select")
def choose(condition: Any, true_value: Any, false_value: Any) -> Any:
    """`T.if_then_else`."""
    return if_then_else(condition, true_value, false_value)


@builtin(GROUP, "all", name="And")
def logical_and(*operands: Any) -> Scalar:
    """Whether all operands are true."""
    tests: list[ir.Expr] = []
    for operand in operands:
        tests.append(truth(only_if(ir.all_of(tests), operand)))
    return wrap(ir.all_of(tests))


@builtin(GROUP, "any", name="Or")
def logical_or(*operands: Any) -> Scalar:
    """Whether any operand is true."""
    found = ir.as_expr(False)
    for operand in operands:
        found = ir.call("or", found, truth(only_if(ir.call("not", found), operand)))
    return wrap(found)


@builtin(GROUP, name="Not")
def logical_not(a: Any) -> Scalar:
    """Whether the operand is false."""
    return wrap(ir.call("not", truth(a)))


def _stand_in(python: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*args: Any, **kwargs: Any) -> Any:
        items = list(args[0]) if len(args) == 1 else list(args)
        is_run_time = any(isinstance(item, Value) for item in items) and all(map(is_scalar, items))
        return ours(*items) if is_run_time and len(items) > 1 and not kwargs else python(items, **kwargs)

    return choose


PYTHON_STAND_INS = {"min": _stand_in(builtins.min, minimum), "max": _stand_in(builtins.max, maximum)}
