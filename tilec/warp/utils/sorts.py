"""Stable sorts of keys and their values. Both are moved as unsigned words, so a kernel serves all types of a width.

What fits in a tile is sorted by one block. Anything longer takes a pass for each digit of 8 bits, from the lowest:

    1. Each block counts the digits in its tile.
    2. A scan of those counts, digit by digit, says where each block's first key with each digit belongs.
    3. Each block sorts its tile by counting, in shared memory, and writes the runs there.
"""

# Its kernels are in the dialect, whose types are not all Python's.
# mypy: disable-error-code="no-untyped-def, untyped-decorator, call-arg, valid-type, index, arg-type"

from __future__ import annotations

import functools
import operator
from typing import Any

import tilec.warp as wp
from tilec import ir
from tilec.targets.target import WARP
from tilec.warp.language.values.composites import vector_type
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import trace
from tilec.warp.types import type_is_float, type_size_in_bytes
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
    workspace,
)
from tilec.warp.utils.scans import array_scan

TILE = 4096
DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS  # one for each thread
SHARE, WARPS = TILE // THREADS, THREADS // WARP
WORDS = {4: wp.uint32, 8: wp.uint64}
KEY_TYPES = (wp.int32, wp.uint32, wp.int64, wp.uint64, *FLOATS)


@functools.cache
def _field(dtype: Any, begin: int, end: int) -> Any:
    """Bits of a key, for `rank_of`: what to flip where its top bit is clear and where it is set, a shift and a mask."""
    size = type_size_in_bytes(dtype)
    top = 0 if dtype in WORDS.values() else 1 << 8 * size - 1
    return vector_type(4, WORDS[size])(top, 2 * top - 1 if type_is_float(dtype) else top, begin, (1 << end - begin) - 1)


@wp.func
def rank_of(key: Any, field: Any):
    """An unsigned integer that orders as that field of the key does."""
    return (key ^ wp.where(key > ~key, field[1], field[0])) >> field[2] & field[3]


@wp.func
def padded_rank(key: Any, position: int, count: int, field: Any):
    return wp.where(position < count, rank_of(key, field), field[3])


@wp.kernel(enable_backward=False)
def sort_tile(keys: wp.array[Any], values: wp.array[Any], field: Any):
    """`tile_sort` keeps equal keys in order when they fit in the block's registers, as these do."""
    own_keys, own_values = wp.tile_load(keys, TILE), wp.tile_load(values, TILE)
    order = wp.tile_arange(TILE, dtype=int)
    wp.tile_sort(wp.tile_map(padded_rank, own_keys, order, len(keys), field), order)
    wp.tile_store(keys, own_keys[order])
    wp.tile_store(values, own_values[order])


@wp.func
def strip(source: wp.array[Any], start: int, step: int, padding: Any):
    """A thread's share of a tile. All its loads are under way together."""
    return tuple([source[start + n * step] if n * step < len(source) - start else padding for n in range(SHARE)])


@wp.kernel(enable_backward=False)
def count_digits(keys: wp.array[Any], field: Any, counts: wp.array2d[int]):
    block, thread = wp.tid()
    tally = wp.tile_zeros(DIGITS, dtype=int, storage="shared")
    own = strip(keys, block * TILE + thread, THREADS, keys.dtype(0))
    for n in range(SHARE):
        if n * THREADS + thread < len(keys) - block * TILE:
            tally[int(rank_of(own[n], field))] += 1
    wp.tile_store(counts[:, block], tally)


def take_turn(tally: Tile, warp: ir.Expr, digit: ir.Expr) -> ir.Expr:
    """Each lane of a warp adds 1 to `tally[warp, digit]` and gets the old count, in the order of the lanes."""
    build, lane = trace().build, ir.cast(ir.THREAD % WARP, ir.u32)
    peers: ir.Expr = ir.const(2**WARP - 1, ir.u32)
    for bit in range(DIGIT_BITS):
        voters = build.evaluate("tc::hw::ballot", ir.u32, is_set := build.let(ir.call("ne", digit & 1 << bit, 0)))
        peers = build.let(peers & ir.select(is_set, voters, ir.call("invert", voters)))
    ahead = build.let(ir.cast(ir.call("popcount", peers & (ir.const(1, ir.u32) << lane) - 1), ir.i32))
    last, old = build.let(WARP - 1 - ir.call("clz", peers)), build.variable("old", ir.const(0))
    with build.when(ir.call("eq", lane, last)):
        build.store(old, tally.place((warp, digit)).update_atomically("add", ahead + 1))
    return build.evaluate("tc::hw::shuffle", ir.i32, old.load(), ir.cast(last, ir.i32)) + ahead


@wp.kernel(enable_backward=False)
def scatter_by_digit(
    keys: wp.array[Any],
    values: wp.array[Any],
    field: Any,
    starts: wp.array2d[int],
    new_keys: wp.array[Any],
    new_values: wp.array[Any],
):
    block, thread = wp.tid()
    warp, count = thread // WARP, len(keys) - block * TILE
    first = warp * SHARE * WARP + thread % WARP
    own_keys = strip(keys, block * TILE + first, WARP, keys.dtype(0))
    own_values = strip(values, block * TILE + first, WARP, values.dtype(0))
    start = starts[thread, block]

    tally = wp.tile_zeros((WARPS, DIGITS), dtype=int, storage="shared")
    digits = tuple([int(padded_rank(own_keys[n], first + n * WARP, count, field)) for n in range(SHARE)])
    turns = tuple([take_turn(tally, warp, digits[n]) for n in range(SHARE)])

    # Each thread now serves a digit, and turns the warps' counts into where their keys begin in the sorted tile.
    counts = tuple([tally[n, thread] for n in range(WARPS)])
    total = 0
    for n in range(WARPS):
        total += counts[n]
    place = wp.untile(wp.tile_scan_inclusive(wp.tile(total))) - total
    moves = wp.tile(start - place)
    for n in range(WARPS):
        tally[n, thread] = place
        place += counts[n]

    sorted_keys = wp.tile_empty(TILE, dtype=keys.dtype, storage="shared")
    sorted_values = wp.tile_empty(TILE, dtype=values.dtype, storage="shared")
    for n in range(SHARE):
        place = tally[warp, digits[n]] + turns[n]
        sorted_keys[place], sorted_values[place] = own_keys[n], own_values[n]
    for n in range(SHARE):
        place = n * THREADS + thread
        key, value = sorted_keys[place], sorted_values[place]
        target = moves[int(rank_of(key, field))] + place
        if place < count:  # the padding was sorted last
            new_keys[target], new_values[target] = key, value


def _sort(pair: list[wp.array], spare: list[wp.array], dtype: Any, begin: int, end: int) -> None:
    """`pair` has the keys and the values, as words."""
    if (size := pair[0].size) <= TILE:
        return on_blocks(sort_tile, 1, *pair, _field(dtype, begin, end))
    blocks, now = ceil_div(size, TILE), pair
    flat = (counts := workspace((DIGITS, blocks), wp.int32, pair[0])).flatten()
    for low in range(begin, end, DIGIT_BITS):
        field = _field(dtype, low, min(low + DIGIT_BITS, end))
        on_blocks(count_digits, blocks, now[0], field, counts)
        array_scan(flat, flat, inclusive=False)
        on_blocks(scatter_by_digit, blocks, *now, field, counts, *spare)
        now, spare = spare, now
    for target, source in zip(pair, now, strict=True) if now is not pair else ():
        wp.copy(target, source)


def _words(whole: wp.array, count: int, half: int = 0) -> wp.array:
    size = type_size_in_bytes(whole.dtype)
    return whole._alias(count, offset=half * count * size, dtype=WORDS[size])


def _check(keys: wp.array, values: wp.array, count: int) -> None:
    require_one_device(keys, values)
    require_type("the keys", keys.dtype, KEY_TYPES)
    require(type_size_in_bytes(values.dtype) in WORDS, "each value must have 4 or 8 bytes")
    if not 0 <= operator.index(count) < 2**31:
        raise ValueError(f"cannot sort {count} elements")
    require(min(keys.size, values.size) >= 2 * count, f"to sort {count} pairs, both arrays need room for {2 * count}")
    require(keys.is_contiguous and values.is_contiguous, "the keys and the values must be contiguous")


@wp.kernel
def number(order: wp.array[int]):
    order[wp.tid()] = wp.tid()


@wp.kernel
def gather(source: wp.array[Any], order: wp.array[int], target: wp.array[Any]):
    target[wp.tid()] = source[order[wp.tid()]]


def _reorder(ranks: wp.array, dtype: Any, begin: int, end: int, *arrays: wp.array) -> None:
    """Sort the first half of `ranks`, and move the arrays' first elements likewise, in a way that has a gradient."""
    count = ranks.size // 2
    order = workspace((2 * count,), wp.int32, ranks)
    on_threads(number, count, order)
    _sort(*([_words(ranks, count, half), _words(order, count, half)] for half in (0, 1)), dtype, begin, end)
    for whole in arrays:
        target = whole.flatten()[:count]
        on_threads(gather, count, copy_of(target), order, target)


def radix_sort_pairs(keys: wp.array, values: wp.array, count: int, begin_bit: int = 0, end_bit: Any = None) -> None:
    """Sort the first `count` pairs in place, by those bits of the keys. The next `count` of each are overwritten."""
    _check(keys, values, count)
    width = 8 * type_size_in_bytes(keys.dtype)
    end_bit = width if end_bit is None else end_bit
    require(0 <= begin_bit <= end_bit <= width, f"a key of {width} bits has no bits from {begin_bit} to {end_bit}")
    if count == 0 or begin_bit == end_bit:
        return
    if is_taped(keys, values):
        return _reorder(copy_of(_words(keys, 2 * count)), keys.dtype, begin_bit, end_bit, keys, values)
    pair, spare = ([_words(keys, count, half), _words(values, count, half)] for half in (0, 1))
    _sort(pair, spare, keys.dtype, begin_bit, end_bit)


@wp.kernel
def mark_segments(starts: wp.array[int], ends: wp.array[int], steps: wp.array[int]):
    """The running sum of `steps` will be 1 more than the start of each element's segment, or 0 outside all."""
    start, end = starts[wp.tid()], ends[wp.tid()]
    if start >= 0 and start < end and end < len(steps):
        steps[start] += start + 1
        steps[end] -= start + 1


@wp.kernel
def rank_in_segments(keys: wp.array[wp.uint32], field: Any, marks: wp.array[int], ranks: wp.array[wp.uint64]):
    i = wp.tid()
    start = wp.where(marks[i] > 0, marks[i] - 1, i)
    ranks[i] = wp.uint64(start) << 32 | wp.uint64(rank_of(keys[i], field))


def segmented_sort_pairs(
    keys: wp.array,
    values: wp.array,
    count: int,
    segment_start_indices: wp.array,
    segment_end_indices: wp.array | None = None,
) -> None:
    """Sort the pairs within each segment. By default one ends where the next starts, and the last start only ends one.

    It is one sort of all the pairs, by their segment's start and then their key, so no length of segment is slow.
    """
    _check(keys, values, count)
    require_type("the keys", keys.dtype, (wp.int32, wp.uint32, wp.float32))
    starts, ends = segment_start_indices, segment_end_indices
    require_one_device(keys, starts, starts if ends is None else ends)
    starts, ends = (starts[:-1], starts[1:]) if ends is None else (starts, ends)
    require(starts.ndim == 1 and starts.shape == ends.shape, "the starts and the ends must be vectors of one length")
    if keys.device.native.is_emulator and not keys.device.is_capturing:
        first, last = starts._values(), ends._values()
        if not ((first >= 0) & (first <= last) & (last <= count)).all():
            raise ValueError(f"each segment needs 0 <= start <= end <= {count}")
    if count and starts.size:
        marks, ranks = workspace((count + 1,), wp.int32, starts), workspace((2 * count,), wp.uint64, starts)
        marks.zero_()
        on_threads(mark_segments, starts.size, starts, ends, marks)
        array_scan(marks, marks)
        on_threads(rank_in_segments, count, _words(keys, count), _field(keys.dtype, 0, 32), marks, ranks)
        _reorder(ranks, wp.uint64, 0, 32 + operator.index(count - 1).bit_length(), keys, values)
