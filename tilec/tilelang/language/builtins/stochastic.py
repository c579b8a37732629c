"""Stochastic rounding: away from zero, with the probability of the fraction that is dropped."""

from __future__ import annotations

import ml_dtypes

from tilec import ir
from tilec.tilelang.language.values.trace import builder, trace

FRACTION_BITS, BIAS = 23, 127  # of a float32


def rounded_stochastically(value: ir.Expr, dtype: ir.DType, noise: ir.Expr, saturates: bool) -> ir.Expr:
    """A float32 that `dtype` holds exactly, or an infinity. It is the magnitude plus the noise, cut short."""
    build, format_ = builder(), ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    value, dropped = build.let(value), FRACTION_BITS - format_.nmant
    bits, noise = ir.bitcast(ir.call("abs", value), ir.u32), build.let(_own_bits(build.let(noise), dtype), "noise")
    spread = noise << dropped - 16 if dropped >= 16 else noise & (1 << dropped) - 1
    rounded = ir.bitcast((bits + spread) >> dropped << dropped, ir.f32)
    if format_.minexp > 1 - BIAS:  # its subnormals are normal in a float32, and have a fixed step
        step = float(format_.smallest_subnormal)
        steps = ir.cast(ir.call("abs", value) * (2.0**16 / step), ir.u32) + noise >> 16
        rounded = ir.select(ir.call("abs", value) < float(format_.tiny), ir.cast(steps, ir.f32) * step, rounded)
    rounded = ir.call("min", rounded, dtype.limits[1]) if saturates else rounded
    return ir.select(ir.call("isnan", value), value, ir.call("copysign", rounded, value))


def _own_bits(word: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """16 of them. As in PTX, neighbours in a `T.vectorized` loop share a word: two of 16 bits, or four narrower ones.

    Each pair of those has half of it, and the second of a pair swaps that half's bytes.
    """
    lane = ir.cast(trace().vector_lane, ir.u32)
    half = word >> (lane if dtype.bits == 16 else lane >> 1) % 2 * 16 & 0xFFFF
    return half if dtype.bits == 16 else ir.select(ir.call("eq", lane % 2, 0), half, (half >> 8 | half << 8) & 0xFFFF)
