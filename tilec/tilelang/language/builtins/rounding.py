"""Arithmetic that is rounded once, in a chosen direction. Neither fusing nor fast maths changes it."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.tilelang.language.builtins.maths import GROUP, in_float
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.scalars import ARITHMETIC, Scalar, as_ir, convert, wrap


def _rounded(primitive: str, mode: str, *operands: Any) -> Scalar:
    if mode not in ir.ROUNDING_MODES:
        raise ValueError(f"the rounding mode must be 'rn', 'rz', 'ru' or 'rd', not {mode!r}")
    result: Scalar = in_float(f"{primitive}_{mode}", *operands)
    if mode != "rn" and result.expr.dtype.size < 4:
        raise NotImplementedError(f"the rounding mode {mode!r} needs float32 or float64, not {result.dtype}")
    return result


@builtin(GROUP)
def ieee_add(x: Any, y: Any, rounding_mode: str = "rn") -> Scalar:
    """`x + y`, rounded to the nearest ("rn"), toward zero ("rz"), up ("ru") or down ("rd"), and never fused."""
    return _rounded("add", rounding_mode, x, y)


@builtin(GROUP)
def ieee_sub(x: Any, y: Any, rounding_mode: str = "rn") -> Scalar:
    """`x - y`, rounded as by `ieee_add`."""
    subtrahend = y if as_ir(y).dtype.is_float else wrap(convert(y, in_float("add", x, y).expr.dtype))
    return _rounded("add", rounding_mode, x, -subtrahend)


@builtin(GROUP, "fmul")
def ieee_mul(x: Any, y: Any, rounding_mode: str = "rn") -> Scalar:
    """`x * y`, rounded as by `ieee_add`."""
    return _rounded("mul", rounding_mode, x, y)


@builtin(GROUP, "fma")
def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: str = "rn") -> Scalar:
    """`x * y + z`, rounded once, as by `ieee_add`."""
    return _rounded("fma", rounding_mode, x, y, z)


@builtin(GROUP)
def ieee_fdiv(x: Any, y: Any, rounding_mode: str = "rn") -> Scalar:
    """`x / y`, rounded as by `ieee_add`."""
    return _rounded("div", rounding_mode, x, y)


@builtin(GROUP)
def ieee_frcp(x: Any, rounding_mode: str = "rn") -> Scalar:
    """`1 / x`, rounded as by `ieee_add`."""
    return _rounded("div", rounding_mode, 1, x)


@builtin(GROUP)
def ieee_fsqrt(x: Any, rounding_mode: str = "rn") -> Scalar:
    """The square root, rounded as by `ieee_add`."""
    return _rounded("sqrt", rounding_mode, x)


@builtin(GROUP)
def ieee_frsqrt(x: Any) -> Scalar:
    """`1 / sqrt(x)`, computed in float64 and rounded to the nearest."""

    def compute(value: Any) -> Any:
        root = ieee_fsqrt(wrap(convert(value, ir.f64)))
        return ieee_frcp(root).astype(in_float("sqrt", value).dtype)

    result: Scalar = ARITHMETIC.twinned("rsqrt", compute, x)
    return result
