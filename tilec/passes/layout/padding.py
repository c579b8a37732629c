"""Pad the rows of shared tiles where that spreads a warp's accesses over more banks."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES, vector_width
from tilec.analysis.ranges import Facts, evaluate
from tilec.analysis.tma import SWIZZLED_ROWS, box_for, tile_obstacle
from tilec.targets.target import NARROWEST_SWIZZLE, WARP, WIDEST_SWIZZLE, Target

BANKS, WORD = 32, 4
WORTHWHILE = 1.5  # how many times fewer wavefronts the padding must take
MOST_GROWTH = 1.25


def pad_shared_rows(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Shared memory serves one word from each of its 32 banks at a time, in a wavefront. A column of a 64x64 float32
    tile lies in one bank, so a warp reads it in 32 wavefronts. With rows of 65 there are no bank conflicts, and it
    takes one. Each padding is tried on every loop's first warp. A pipeline can't fill padded rows, but swizzled ones.
    """
    facts = Facts(kernel)
    accesses: dict[ir.Buffer, list[tuple[ir.Parallel, ir.View]]] = defaultdict(list)
    for loop in ir.find(kernel.body, ir.Parallel):
        for access in loop.accesses():
            if access.buffer.scope is ir.Scope.SHARED and len(access.buffer.shape) > 1 and not access.buffer.swizzle:
                accesses[access.buffer].append((loop, access.view))

    padded, remarks = {}, []
    for tile, loops in ((tile, loops) for tile, loops in accesses.items() if not tile.is_pinned):
        extras = (0, tile.dtype.count_in(VECTOR_BYTES), max(1, tile.dtype.count_in(WORD)))
        choices = [tile.replace(shape=(*tile.shape[:-1], tile.shape[-1] + extra), gap=extra) for extra in extras]
        if span := _swizzle_for(tile, kernel, facts):
            choices[1:] = [tile.replace(swizzle=span)]
        costs = [sum(_wavefronts(loop, view.replace(buffer=c), facts) for loop, view in loops) for c in choices]
        best = choices[costs.index(min(costs))]
        if best is choices[0] or min(costs) * WORTHWHILE > costs[0]:
            continue
        if best.gap and (reason := _obstacle(tile, best, kernel)):
            text = f"{tile.described} has bank conflicts, and its rows are not padded because {reason}"
            remarks.append(ir.Remark(tile.location or kernel.location, text))
        else:
            padded[tile] = best
    return kernel.with_body(ir.substitute(kernel.body, padded), remarks)


def _swizzle_for(tile: ir.Buffer, kernel: ir.Kernel, facts: Facts) -> int:
    """If TMA or the compiler's own pipeline moves whole matrices of it, and else only loops use it; or 0."""
    if not ir.find(kernel.body, ir.Fetch) and not _moved_by_tma(kernel):
        return 0
    users = [op for op in ir.ops_in(kernel.body) if any(access.buffer is tile for access in op.own_accesses())]
    moved = [op.dst for op in users if isinstance(op, ir.Fetch) and not op.pipeline.is_explicit]
    moved += (by_hand := [view for view in _moved_by_tma(kernel) if view.buffer is tile])
    is_plain = all(isinstance(op, ir.Open | ir.Signal | ir.Let | ir.Store | ir.TmaLoad | ir.TmaStore) for op in users)
    span = math.gcd(WIDEST_SWIZZLE, tile.shape[-1] * tile.dtype.size)
    swizzled = tile.replace(swizzle=span)
    fits = span >= NARROWEST_SWIZZLE and len(tile.shape) <= 3 and tile.shape[-2] % SWIZZLED_ROWS == 0
    if not (moved and is_plain and fits) or any(tile_obstacle(v.replace(buffer=swizzled), facts) for v in by_hand):
        return 0
    return span if (box := box_for(swizzled, *tile.shape[-2:])) and box[0] % SWIZZLED_ROWS == 0 else 0


def _moved_by_tma(kernel: ir.Kernel) -> list[ir.View]:
    """Outside any pipeline."""
    return [op.dst for op in ir.find(kernel.body, ir.TmaLoad)] + [op.src for op in ir.find(kernel.body, ir.TmaStore)]


def _obstacle(tile: ir.Buffer, padded: ir.Buffer, kernel: ir.Kernel) -> str | None:
    dense = [view for op in ir.find(kernel.body, ir.Open) for view in op.tiles + op.barriers]
    if any(view.buffer is tile for view in (*dense, *_moved_by_tma(kernel))):
        return "asynchronous copies move it"
    if padded.size > MOST_GROWTH * tile.size:
        return f"it would grow from {tile.bytes:,} to {padded.bytes:,} bytes"
    return None if kernel.schedule.padding else "there is no shared memory to spare"


def _wavefronts(loop: ir.Parallel, element: ir.View, facts: Facts) -> int:
    """How many wavefronts one warp takes for this access, in the whole loop."""
    layout, position = loop.layout, facts.expand(_position(element))
    if layout is None or ir.find(position, ir.Load):
        return 0
    lowest, width = layout.registers[0] if layout.registers else None, 1
    if lowest and lowest.stride == 1 and lowest.axis is not None:
        width = vector_width(element, loop.axes[lowest.axis], lowest.extent, facts)
    first_warp = dict(zip(loop.axes, layout.table[:, :WARP, 0], strict=True))
    values = dict.fromkeys(ir.find(position, ir.Var), np.int64(0)) | first_warp
    starts = np.atleast_1d(evaluate(position, values)) * element.dtype.size
    words = np.unique((starts[:, None] + np.arange(0, element.dtype.bytes_of(width), WORD)) // WORD)
    return int(np.bincount(words % BANKS).max()) * layout.register_count // width


def _position(element: ir.View) -> ir.Expr:
    """Where it lies in its tile, as far as banks can tell. See `SwizzledTile`."""
    tile = element.buffer
    if not tile.swizzle:
        return ir.flatten(element.indices, tile.shape)
    (*_, row, column), panel = element.indices, tile.dtype.count_in(tile.swizzle)
    permutation = row % SWIZZLED_ROWS // (WIDEST_SWIZZLE // tile.swizzle) * tile.dtype.count_in(VECTOR_BYTES)
    return row * panel + (column % panel ^ permutation)
