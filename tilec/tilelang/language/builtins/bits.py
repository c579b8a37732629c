"""Functions that work on the bits of a number, and loads and stores of whole words."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.tilelang.language.builtins.maths import GROUP, copysign, if_then_else, in_float, maximum, minimum
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.scalars import DataType, Scalar, as_ir, convert, truth, wrap
from tilec.tilelang.language.values.tensors import Element, region_of
from tilec.tilelang.language.values.trace import builder
from tilec.tilelang.language.values.vectors import Elements, Vector, bits_of, lanewise, reinterpreted


@builtin(GROUP)
@lanewise
def nextafter(x1: Any, x2: Any) -> Any:
    """The neighbour of `x1` on the side of `x2`."""
    dtype = in_float("add", x1, x2).expr.dtype
    start, goal = convert(x1, dtype), convert(x2, dtype)
    bits, sign = bits_of(start), 1 << dtype.bits - 1
    stepped = ir.select(ir.call("eq", start < goal, start > 0), bits + 1, bits - 1)
    moved = ir.bitcast(ir.select(ir.call("eq", start, 0), bits_of(goal) & sign | 1, stepped), dtype)
    is_apart = ir.call("or", start < goal, start > goal)
    return wrap(ir.select(is_apart, moved, ir.select(ir.call("isnan", start), start, goal)))


@builtin(GROUP)
@lanewise
def ldexp(x1: Any, x2: Any) -> Any:
    """`x1 * 2 ** x2`, rounded once."""
    dtype = in_float("neg", x1).expr.dtype
    wide = ir.f64 if dtype is ir.f64 else ir.f32
    return wrap(ir.cast(ir.call("ldexp", convert(x1, wide), convert(x2, wide)), dtype))


@builtin(GROUP)
@lanewise
def clamp_symmetric(x: Any, limit: Any) -> Any:
    """`x`, brought within `-limit` and `limit`. A NaN in either gives NaN."""
    value = wrap(as_ir(x))
    bound = value.dtype(limit)
    clamped = copysign(minimum(abs(value), bound), value)
    return if_then_else(value != value, value, if_then_else(bound != bound, bound, clamped))


@builtin(GROUP)
def q_multiply_shift(x: Any, y: Any, q: Any, s: Any) -> Scalar:
    """The product of two fixed-point numbers with `q` bits of fraction, times `2 ** s`, with halves rounded up."""
    down, product = DataType("int64")(q + maximum(-s, 0)), DataType("int64")(x) * y << maximum(s, 0)
    result: Scalar = ((product + (1 << down - 1)) >> down).astype("int32")
    return result


@builtin(GROUP, name="__fns")
def nth_set_bit(mask: Any, base: Any, offset: Any) -> Scalar:
    """The position of the `offset`-th set bit from bit `base` on, downwards if that is negative; or 0xFFFFFFFF."""
    build = builder()
    word, first, wanted = (build.let(convert(*pair)) for pair in ((mask, ir.u32), (base, ir.u32), (offset, ir.i32)))
    below = ir.const(0xFFFFFFFF, ir.u32) >> (31 - first)
    candidates = build.let(word & ir.select(wanted > 0, ir.const(0xFFFFFFFF, ir.u32) << first, below))
    count = ir.cast(ir.call("popcount", candidates), ir.i32)
    rank, position = build.let(ir.select(wanted > 0, wanted - 1, count + wanted)), ir.cast(0, ir.u32)
    for step in (16, 8, 4, 2, 1):  # the highest position that has no more than `rank` of them below it
        passed = ir.call("popcount", candidates & (ir.const(1, ir.u32) << position + step) - 1)
        position = build.let(ir.select(ir.cast(passed, ir.i32) <= rank, position + step, position))
    is_found = ir.select(ir.call("eq", wanted, 0), ir.call("ne", word >> first & 1, 0), (rank >= 0) & (rank < count))
    return wrap(ir.select(is_found, ir.select(ir.call("eq", wanted, 0), first, position), 0xFFFFFFFF))


def _elements(operand: Any, bits: int) -> list[Element]:
    """So many bits along the last axis, from an element or the corner of a slice."""
    region = region_of(operand, "the place of a word")
    if (count := bits // region.dtype.bits) < 1 or (count > 1 and not region.starts):
        raise TypeError(f"{bits} bits can't be moved to or from {region.description}, of {region.dtype}")
    if count == 1:
        return [Element(region.tensor, region.starts)]
    return [Element(region.tensor, (*region.starts[:-1], region.starts[-1] + lane)) for lane in range(count)]


def _word_access(bits: int) -> tuple[Callable[..., Any], Callable[..., None]]:
    words = DataType("uint32").with_lanes(bits // 32)

    def load(src: Any, pred: Any = True) -> Any:
        loaded = reinterpreted(Vector(_elements(src, bits)), words)
        return lanewise(lambda word: if_then_else(pred, word, DataType("uint32")(0)))(loaded)

    def store(dst: Any, value: Any, pred: Any = True) -> None:
        target = Elements(_elements(dst, bits))
        with builder().when(truth(pred)):
            target.store(reinterpreted(words(value) if isinstance(value, int) else value, target.dtype))

    load.__doc__ = "So many bits, from an element on, as uint32 words; zeros unless `pred` holds."
    store.__doc__ = "Store so many bits, from an element on, if `pred` holds."
    return load, store


for _bits in (32, 64, 128, 256):
    _load, _store = _word_access(_bits)
    LANGUAGE.builtin("Vectors", *[f"lds{_bits}"] * (_bits < 256), name=f"ldg{_bits}")(_load)
    LANGUAGE.builtin("Vectors", *[f"sts{_bits}"] * (_bits < 256), name=f"stg{_bits}")(_store)
