"""Tiles whose work grows or shrinks along an axis of the grid, as in causal attention and its backward pass.

Left to the hardware, they start longest first. Persistent blocks take them in pairs of equal cost, with a tail.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.sampling import LEADING, estimate
from tilec.targets.target import WARPGROUP, Target

CACHE_SHARE = 2 / 3  # of L2, that the loads of one group of rows may fill


class Slope(NamedTuple):
    spread: int  # the bytes that the longest tile loads beyond the shortest
    longest: int  # the bytes that it loads
    axis: int
    grows: bool


def steepest_slope(kernel: ir.Kernel, facts: Facts) -> Slope | None:
    """Among the pipelined loops, and the axes along which their iterations only rise or only fall."""
    slopes = []
    for loop in (op for op in _uneven(kernel, facts) if isinstance(op, ir.For)):
        size = sum(fetch.src.size * fetch.src.dtype.size for fetch in ir.find(loop, ir.Fetch))
        for axis, extent in enumerate(kernel.grid):
            loaded = _iterations(loop, axis, kernel, facts) * size
            if len(set(np.sign(np.diff(loaded))) - {0}) == 1:
                spread = int(np.ptp(loaded))
                longest = spread if facts.constant(extent) is None else int(loaded.max())
                slopes.append(Slope(spread, longest, axis, grows=bool(loaded[-1] > loaded[0])))
    return max(slopes, key=lambda slope: slope.spread, default=None)


def rows_in_cache(slope: Slope, target: Target) -> int:
    """The tiles of a row mostly load the same, so as many rows run together as the cache can serve."""
    card = target.generation
    return 1 << int(math.log2(min(max(CACHE_SHARE * card.l2_bytes / slope.longest, 1), card.multiprocessors)))


def obstacle(kernel: ir.Kernel, facts: Facts, axes: Sequence[int], tail: int) -> str | None:
    """Why tiles can't be dealt out in advance: one by one, or in pairs along the first of `axes` if there are any."""
    for op in _uneven(kernel, facts):
        if not axes:
            return "the number of loads may differ from tile to tile"
        followed = set(kernel.blocks).intersection(ir.find(facts.expand(op.operands), ir.Var))
        counts, rounding = _iterations(op, axes[0], kernel, facts), int(isinstance(op, ir.For))
        if followed != {kernel.blocks[axes[0]]} or np.ptp(counts + counts[::-1]) > rounding:
            return "its long and short tiles don't make pairs of equal cost"
    if axes and facts.constant(paired_rows([ir.cast(kernel.grid[axis], ir.i32) for axis in axes], tail)) == 0:
        return "its tiles are uneven, and too few to be paired"
    return None


def tail_tiles(kernel: ir.Kernel, target: Target) -> int:
    """Persistent blocks may finish a pair apart, so two tiles are kept back for each that is likely to run."""
    return 2 * target.generation.multiprocessors * max(1, 2 * WARPGROUP // kernel.compute_threads)


def paired_rows(grid: Sequence[ir.Expr], tail: int) -> ir.Expr:
    """Every axis but the first counts as rows."""
    rows = math.prod(grid[1:], start=ir.const(1))
    return ir.call("max", rows - ir.ceil_div(tail, ir.call("max", grid[0], 1)), 0) // 2 * 2


def tail_rows(grid: Sequence[ir.Expr], tail: int) -> ir.Expr:
    return math.prod(grid[1:], start=ir.const(1)) - paired_rows(grid, tail)


def _uneven(kernel: ir.Kernel, facts: Facts) -> list[ir.For | ir.If]:
    """The loops and branches around fetches that may differ from block to block."""
    local = {*kernel.blocks, *(op.var for op in ir.find(kernel.body, ir.Let))}
    choices = (op for op in ir.ops_in(kernel.body) if isinstance(op, ir.For | ir.If) and ir.find(op, ir.Fetch))
    return [op for op in choices if not local.isdisjoint(ir.find(facts.expand(op.operands), ir.Leaf))]


def _iterations(op: ir.For | ir.If, axis: int, kernel: ir.Kernel, facts: Facts) -> np.ndarray:
    """How often its body runs in the first blocks along an axis, halfway along the others."""
    extents = [max(1, min(facts.bounds(extent)[1], LEADING)) for extent in kernel.grid]
    middle = {block: np.int64(extent // 2) for block, extent in zip(kernel.blocks, extents, strict=True)}
    count = op.condition if isinstance(op, ir.If) else ir.ceil_div(op.stop - op.start, op.step)
    counts = estimate(count, {**middle, kernel.blocks[axis]: np.arange(extents[axis])}, facts)
    return np.broadcast_to(counts, extents[axis]).clip(min=0)
