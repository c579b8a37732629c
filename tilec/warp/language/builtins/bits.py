"""Functions of a value's bits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tilec import ir
from tilec.warp.language.builtins.registry import builtin
from tilec.warp.language.values.elements import ElementType
from tilec.warp.language.values.places import scalars_of
from tilec.warp.language.values.scalars import describe, element_type, is_scalar, on_host, type_of
from tilec.warp.language.values.trace import is_tracing

GROUP = "Bits"
WORDS = {1: ir.u8, 2: ir.u16, 4: ir.u32, 8: ir.u64}


def _cells(element: ElementType) -> Iterator[tuple[int, ir.DType]]:
    """The offset and the type of each scalar."""
    return ((part.offset + n * part.dtype.size, part.dtype) for part in element._parts_ for n in range(part.size))


def _as_word(scalar: ir.Expr) -> ir.Expr:
    return (ir.bitcast if scalar.dtype.is_float else ir.cast)(scalar, WORDS[scalar.dtype.size])


def _read(scalars: dict[int, ir.Expr], offset: int, dtype: ir.DType) -> ir.Expr:
    """The scalar at an offset of the memory that holds these, by their offsets. Padding is zero."""
    if offset in scalars and scalars[offset].dtype is dtype:
        return scalars[offset]
    kind = WORDS[dtype.size]
    word: ir.Expr = ir.const(0, kind)
    for start, scalar in scalars.items():
        if start <= offset < start + scalar.dtype.size:
            word |= ir.cast(_as_word(scalar) >> 8 * (offset - start), kind)
        elif offset < start < offset + dtype.size:
            word |= ir.cast(_as_word(scalar), kind) << 8 * (start - offset)
    return (ir.bitcast if dtype.is_float else ir.cast)(word, dtype)


@builtin(GROUP, typed=False)
def cast(a: Any, dtype: Any) -> Any:
    """The value of another type of the same size that has the same bits. Gradients follow scalars that stay whole."""
    source, target = type_of(a), element_type(dtype)
    if (size := source._layout_.itemsize) != target._layout_.itemsize:
        raise TypeError(f"cast() keeps the bits, but {source.__name__} and {target.__name__} differ in size")
    if is_tracing():
        scalars = {offset: scalar for (offset, _), scalar in zip(_cells(source), scalars_of(a, source), strict=True)}
        return target._assemble_(_read(scalars, *cell) for cell in _cells(target))
    memory = np.zeros(size, np.uint8)
    for (offset, kind), number in zip(_cells(source), source._scalars_(a), strict=True):
        memory[offset : offset + kind.size].view(kind.numpy)[0] = number
    cells = [(memory[offset : offset + kind.size].view(kind.numpy).item(), kind) for offset, kind in _cells(target)]
    return target._assemble_(on_host(*cell) for cell in cells)


@builtin(GROUP, gradient=False, typed=False)
def bit_count(x: Any) -> Any:
    """The number of ones in an integer's two's complement, as an int32."""
    if not is_scalar(x) or not (dtype := type_of(x)._parts_[0].dtype).is_integer:
        raise TypeError(f"bit_count() takes an integer, not {describe(x)}")
    if is_tracing():
        return ir.cast(ir.call("popcount", *scalars_of(x, type_of(x))), ir.i32)
    return (int(x) % 2**dtype.bits).bit_count()
