"""Functions of scalars. On Python integers, those that sizes are made of give Python integers."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.frontend import Value, is_scalar, known
from tilec.tilelang.registry import LANGUAGE, builtin
from tilec.tilelang.scalars import ARITHMETIC, Scalar, as_ir, convert, promote, truth, wrap

GROUP = "Maths"
FLOAT_FUNCTIONS = """
    exp exp2 exp10 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh erf atan2 copysign
"""
FAST_FUNCTIONS = "exp exp2 exp10 log log2 log10 sin cos tan tanh"


def _apply(primitive: str, *operands: Any) -> Any:
    result = wrap(ir.call(primitive, *ARITHMETIC.unify(primitive, operands)))
    is_plain = all(isinstance(operand, int) for operand in operands) and known(result) is not None
    return known(result) if is_plain else result


def in_float(primitive: str, *operands: Any) -> Scalar:
    """Integers are taken as float32."""
    dtype = promote([as_ir(operand).dtype for operand in operands])
    return wrap(ir.call(primitive, *(convert(operand, dtype if dtype.is_float else ir.f32) for operand in operands)))


def _register(name: str, primitive: str, apply: Callable[..., Any], doc: str, *aliases: str) -> None:
    arity = ir.PRIMITIVES[primitive].arity
    unary, binary = (lambda x: apply(primitive, x)), (lambda x, y: apply(primitive, x, y))
    function = unary if arity == 1 else binary
    function.__doc__ = doc
    LANGUAGE.builtin(GROUP, *aliases, name=name)(function)


def _round(primitive: str, x: Any) -> Any:
    if not as_ir(x).dtype.is_float:
        return x
    if (number := known(x)) is not None:
        return wrap(ir.const(ir.PRIMITIVES[primitive].reference(number), as_ir(x).dtype))
    return in_float(primitive, x)


def _on_integers(primitive: str, *operands: Any) -> Any:
    if any(as_ir(operand).dtype.is_float for operand in operands):
        raise TypeError(f"`{primitive}` needs integers")
    return _apply(primitive, *operands)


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
    _register("clz", "clz", _on_integers, "The number of leading zero bits.")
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
    return (lhs + (rhs - 1)) // rhs


@builtin(GROUP)
def align_up(x: Any, y: Any) -> Any:
    """The least multiple of `y` that is at least `x`."""
    return ceildiv(x, y) * y


@builtin(GROUP, "power", name="pow")
def power(x: Any, y: Any) -> Any:
    """`x` to the power `y`. A small constant exponent is multiplied out; of an integer, any that can fit."""
    if isinstance(y, int) and 0 <= y < 64:
        base = as_ir(x)
        if y <= 8 or (base.dtype.is_integer and abs(known(x) or 0) ** y <= base.dtype.limits[1]):
            return math.prod([wrap(base)] * y, start=wrap(ir.cast(1, base.dtype)))
    return in_float("pow", x, y)


@builtin(GROUP)
def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    dtype = as_ir(x).dtype if as_ir(x).dtype.is_float else ir.f32
    wide = convert(x, promote([dtype, ir.f32]))
    return wrap(ir.cast(1 / (1 + ir.call("exp", -wide)), dtype))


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


@builtin(GROUP, "Select")
def if_then_else(cond: Any, t: Any, f: Any) -> Any:
    """`t if cond else f`. Only the chosen side is read."""
    return ARITHMETIC.select(truth(cond), t, f)


@builtin(GROUP, "all", name="And")
def logical_and(*operands: Any) -> Scalar:
    """Whether all operands are true."""
    return wrap(ir.all_of(map(truth, operands)))


@builtin(GROUP, "any", name="Or")
def logical_or(*operands: Any) -> Scalar:
    """Whether any operand is true."""
    return wrap(functools.reduce(functools.partial(ir.call, "or"), map(truth, operands), ir.as_expr(False)))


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
