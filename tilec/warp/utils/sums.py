"""Sums and inner products. Any of them is the sum of the middle axis of (outer, length, inner), in a fixed order.

Where there are too few results to fill the GPU, each is first summed in parts, and a second launch adds those.
"""

# Its kernels are in the dialect, whose types are not all Python's.
# mypy: disable-error-code="no-untyped-def, valid-type, attr-defined, index"

from __future__ import annotations

import math
import operator
from typing import Any

import tilec.warp as wp
from tilec.warp.host.copying import overlap
from tilec.warp.types import type_scalar_type, type_size
from tilec.warp.utils.operands import (
    FLOATS,
    THREADS,
    ceil_div,
    copy_of,
    is_taped,
    on_blocks,
    on_threads,
    require,
    require_one_device,
    require_type,
    scalars,
    workspace,
)

TILE = 2048
SHORT = 64  # a thread sums so many terms by itself
FEWEST_TILES = 8  # fewer are not worth a second launch
BLOCKS_PER_MULTIPROCESSOR = 8


def _kernels(is_product: bool) -> tuple[wp.Kernel, wp.Kernel]:
    """Both fill `out[outer, inner, part]`. A part takes every n-th tile or term, so neighbours read side by side."""

    @wp.kernel
    def sum_by_blocks(a: wp.array3d[Any], b: wp.array3d[Any], out: wp.array3d[Any]):
        row, part = wp.tid()
        total = wp.tile_zeros(TILE, dtype=a.dtype)
        for step in range(part, (a.shape[1] - 1) // TILE + 1, out.shape[2]):
            terms = wp.tile_load(a[row, :, 0], TILE, offset=step * TILE)
            total += terms * wp.tile_load(b[row, :, 0], TILE, offset=step * TILE) if is_product else terms
        wp.tile_store(out[row, 0], wp.tile_sum(total), offset=part)

    @wp.kernel
    def sum_by_threads(a: wp.array3d[Any], b: wp.array3d[Any], out: wp.array3d[Any]):
        row, part, column = wp.tid()
        total = a.dtype(0)
        for k in range(part, a.shape[1], out.shape[2]):
            total += a[row, k, column] * b[row, k, column] if is_product else a[row, k, column]
        out[row, column, part] = total

    return sum_by_blocks, sum_by_threads


KERNELS = {is_product: _kernels(is_product) for is_product in (False, True)}


def _sum(out: wp.array, *factors: wp.array) -> None:
    """`out` is dense, and has an element for each (outer, inner)."""
    (outer, length, inner), (by_blocks, by_threads) = factors[0].shape, KERNELS[len(factors) == 2]
    blocks = BLOCKS_PER_MULTIPROCESSOR * out.device.sm_count
    if is_tiled := inner == 1 and length > SHORT:
        parts = min(ceil_div(blocks, outer), ceil_div(length, TILE)) if length > FEWEST_TILES * TILE else 1
    else:
        parts = min(ceil_div(blocks * THREADS, outer * inner), ceil_div(length, SHORT) or 1)
    shape = (outer, inner, parts)
    sums = scalars(out, shape) if parts == 1 else workspace(shape, factors[0].dtype, *factors)
    if is_tiled:
        on_blocks(by_blocks, (outer, parts), factors[0], factors[-1], sums)
    else:
        on_threads(by_threads, (outer, parts, inner), factors[0], factors[-1], sums)
    if parts > 1:
        _sum(out, scalars(sums, (outer * inner, parts, 1)))


def _reduce(factors: list[wp.array], dtype: Any, out: wp.array | None, count: int | None, axis: int | None) -> Any:
    first = factors[0]
    require_type("a sum", type_scalar_type(first.dtype), FLOATS)
    extents = (first.size,) if axis is None else first.shape
    if not -len(extents) <= (position := operator.index(axis or 0)) < len(extents):
        raise IndexError(f"an array of {first.ndim} dimension(s) has no axis {axis}")
    position %= len(extents)
    outer, length, inner = extents[:position], extents[position], extents[position + 1 :]
    count, shape = length if count is None else count, (*outer, 1, *inner)
    require(0 <= count <= length, f"cannot sum {count} of {length} elements")
    if out is None:
        require(axis is not None or not first.device.capture, "in a graph, a sum needs `out`")
        result = workspace(shape, dtype, *factors) if axis is None else wp.empty(shape, dtype, first.device)
        result.requires_grad = is_taped(*factors)
    else:
        require_one_device(first, out)
        require((out.shape, out.dtype) == (shape, dtype), f"`out` must have the shape {shape}, of {dtype.__name__}")
        is_ready = out.is_contiguous and not any(overlap(out, factor) for factor in factors)
        result = out if is_ready else workspace(shape, dtype, *factors)
    if result.size:
        _sum_elements(result, factors, (math.prod(outer), length, math.prod(inner)), count)
    if out is None:
        return result.numpy()[0].copy() if axis is None else result
    if result is not out:
        wp.copy(out, result)
    return out


def _sum_elements(out: wp.array, factors: list[wp.array], shape: tuple[int, int, int], count: int) -> None:
    """An inner product sums the components too: with the terms where those are next to each other, or else after."""
    (outer, length, inner), width = shape, type_size(factors[0].dtype)
    folds = width // type_size(out.dtype)
    if inner == 1:
        length, count, width, folds = length * folds, count * folds, width // folds, 1
    dense = (factor if factor.is_contiguous else copy_of(factor) for factor in factors)
    views = [scalars(factor, (outer, length, inner * width)) for factor in dense]
    sums = out if folds == 1 else workspace((outer * inner, folds, 1), out.dtype, *factors)
    _sum(sums, *(view if count == length else view[:, :count] for view in views))
    if folds > 1:
        _sum(out, sums)


def array_sum(values: wp.array, out: wp.array | None = None, value_count: int | None = None, axis: Any = None) -> Any:
    """The sum of the first `value_count` elements, or of so many along an axis, which stays with the extent 1.

    With neither `out` nor `axis` it waits for the result, and returns that as NumPy's value.
    """
    require_one_device(values)
    return _reduce([values], values.dtype, out, value_count, axis)


def array_inner(
    a: wp.array, b: wp.array, out: wp.array | None = None, count: int | None = None, axis: Any = None
) -> Any:
    """As `array_sum`, of the products of matching components."""
    require_one_device(a, b)
    if a.shape != b.shape:
        raise ValueError(f"an inner product needs one shape, not {a.shape} and {b.shape}")
    require_type("`b`", b.dtype, [a.dtype])
    return _reduce([a, b], type_scalar_type(a.dtype), out, count, axis)
