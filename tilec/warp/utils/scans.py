"""Prefix sums. Each block owns a run of whole tiles. One launch sums the runs, and in a second each block adds up the
runs before its own and scans from there. No block waits for another, and floats are always added in the same order.
"""

# Its kernels are in the dialect, whose types are not all Python's.
# mypy: disable-error-code="no-untyped-def"

from __future__ import annotations

from typing import Any

import tilec.warp as wp
from tilec.warp.host.copying import overlap
from tilec.warp.types import type_scalar_type, type_size
from tilec.warp.utils.operands import (
    FLOATS,
    ceil_div,
    copy_of,
    on_blocks,
    on_threads,
    require,
    require_one_device,
    require_type,
    scalars,
    workspace,
)

TILE = 4096
MOST_RUNS = 1024  # their sums make one tile
FEWEST_TILES = 2  # fewer are not worth a second launch
TYPES = (wp.int32, wp.int64, *FLOATS)


@wp.kernel
def sum_runs(values: wp.array[Any], tiles: int, sums: wp.array[Any]):
    run = wp.tid()
    total = wp.tile_zeros(TILE, dtype=values.dtype)
    for step in range(tiles):  # backwards, so that the scan begins with what is still in the cache
        total += wp.tile_load(values, TILE, offset=(run * tiles + tiles - 1 - step) * TILE)
    wp.tile_store(sums, wp.tile_sum(total), offset=run)


def _scan_runs(is_inclusive: bool) -> Any:
    @wp.kernel
    def scan_runs(values: wp.array[Any], tiles: int, sums: wp.array[Any], out: wp.array[Any]):
        run = wp.tid()
        before = wp.tile_sum(wp.tile_load(sums, MOST_RUNS, offset=run - MOST_RUNS))
        for step in range(tiles):
            start = (run * tiles + step) * TILE
            tile = wp.tile_load(values, TILE, offset=start)
            scanned = wp.tile_scan_inclusive(tile) if is_inclusive else wp.tile_scan_exclusive(tile)
            wp.tile_store(out, scanned + wp.tile_broadcast(before, TILE), offset=start)
            before += wp.tile_sum(tile)

    return scan_runs


SCAN_RUNS = {is_inclusive: _scan_runs(is_inclusive) for is_inclusive in (False, True)}


def array_scan(in_array: wp.array, out_array: wp.array, inclusive: bool = True, temp_storage: Any = None) -> None:
    """The running sums of an array in row-major order, component by component. It needs no `temp_storage`."""
    require_one_device(in_array, out_array)
    require(in_array.size == out_array.size, f"cannot scan {in_array.size} elements into {out_array.size}")
    require_type("the result", out_array.dtype, [in_array.dtype])
    require_type("a scan", type_scalar_type(in_array.dtype), TYPES)
    is_in_place = (in_array.address, in_array.strides) == (out_array.address, out_array.strides)
    if (not is_in_place and overlap(in_array, out_array)) or not _is_flat(in_array):
        in_array = copy_of(in_array)
    result = out_array if _is_flat(out_array) else workspace(out_array.shape, out_array.dtype, in_array)
    for values, out in zip(_components(in_array), _components(result), strict=True):
        _scan(values, out, bool(inclusive))
    if result is not out_array:
        wp.copy(out_array, result)


def _is_flat(values: wp.array) -> bool:
    return values.is_contiguous or (values.ndim == 1 and values.dtype in TYPES)


def _components(values: wp.array) -> list[wp.array]:
    if values.ndim == 1 and values.dtype in TYPES:
        return [values]
    columns = scalars(values, (values.size, type_size(values.dtype)))
    return [columns[:, index] for index in range(columns.shape[1])]


def _scan(values: wp.array, out: wp.array, inclusive: bool) -> None:
    if not (count := ceil_div(values.size, TILE)):
        return
    tiles = count if count <= FEWEST_TILES else ceil_div(count, MOST_RUNS)
    sums = workspace((runs := ceil_div(count, tiles),), values.dtype, values)
    if runs > 1:
        on_blocks(sum_runs, runs, values, tiles, sums)
    on_blocks(SCAN_RUNS[inclusive], runs, values, tiles, sums, out)


def array_scan_temp_storage_size(count: int, dtype: Any, device: Any = None) -> int:
    """0: a scan finds its own workspace, in any part of a graph too."""
    require_type("a scan", type_scalar_type(wp.dtype_from_numpy(dtype)), TYPES)
    if not 0 <= count < 2**31:
        raise ValueError(f"an array cannot have {count} elements")
    return 0


@wp.kernel
def mark_heads(values: wp.array[int], is_head: wp.array[int]):
    i = wp.tid()
    is_head[i] = int(i == 0 or values[i] != values[i - 1])


@wp.kernel
def note_heads(values: wp.array[int], numbers: wp.array[int], starts: wp.array[int], count: wp.array[int]):
    i = wp.tid()
    if i == 0 or values[i] != values[i - 1]:
        starts[numbers[i] - 1] = i
    if i == len(numbers) - 1:
        starts[numbers[i]] = i + 1
        count[0] = numbers[i]


@wp.kernel
def measure_runs(
    values: wp.array[int], starts: wp.array[int], count: wp.array[int], heads: wp.array[int], lengths: wp.array[int]
):
    run = wp.tid()
    if run < count[0]:
        heads[run] = values[starts[run]]
        lengths[run] = starts[run + 1] - starts[run]


def runlength_encode(
    values: wp.array,
    run_values: wp.array,
    run_lengths: wp.array,
    run_count: wp.array | None = None,
    value_count: int | None = None,
) -> wp.array | int:
    """The value and the length of each run of equal integers. Returns their number, in `run_count` if that is given."""
    require_one_device(values, run_values, run_lengths, *([] if run_count is None else [run_count]))
    size = values.size if value_count is None else value_count
    require(0 <= size <= min(values.size, run_values.size, run_lengths.size), f"an array lacks {size} elements")
    count = workspace((1,), wp.int32, values) if run_count is None else run_count
    require(count.size, "`run_count` has no element")
    if size:
        values = copy_of(values) if overlap(values, run_values) or overlap(values, run_lengths) else values
        numbers, starts = workspace((size,), wp.int32, values), workspace((size + 1,), wp.int32, values)
        on_threads(mark_heads, size, values, numbers)
        array_scan(numbers, numbers)
        on_threads(note_heads, size, values, numbers, starts, count)
        on_threads(measure_runs, size, values, starts, count, run_values, run_lengths)
    else:
        count[:1].zero_()
    return int(count.numpy()[0]) if run_count is None else run_count
