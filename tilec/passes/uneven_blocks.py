"""Order blocks whose work grows with their column, as in causal attention.

Left to the hardware, they start heavy ones first. Persistent blocks are dealt their tiles in advance, so they take them
in couples of equal cost: from one row a long tile, and from the next the short one that mirrors it. The last rows are
kept back for blocks of one tile each, which the hardware starts wherever a persistent one has finished.

    column      0 1 2 3
    row 0       d c b a      a, b, c and d are couples, dealt out in turn
    row 1       a b c d
    row 2       6 4 2 0      the numbers of the blocks that follow
    row 3       7 5 3 1
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tilec.ir import (
    Builder,
    Expr,
    For,
    If,
    Kernel,
    Load,
    Var,
    call,
    cast,
    ceil_div,
    const,
    find,
    i32,
    select,
    unflatten,
)
from tilec.ir.facts import Facts, evaluate
from tilec.ir.schedule import Fetch
from tilec.ir.thread_ops import BLOCK_INDEX, GRID_SIZE
from tilec.passes.target import USUAL_WAVE, WARPGROUP

USUAL_CACHE = 32 << 20  # bytes of L2 that one can count on


def heavy_band(kernel: Kernel, facts: Facts) -> int:
    """If a pipelined loop grows with the column, how many rows' fetches fit in the cache together; else 0."""
    for loop in find(kernel.body, For):
        fetches = find(loop, Fetch)
        passes = _passes_by_column(loop, kernel, facts) if fetches else None
        if passes is not None and passes[-1] > passes[0]:
            row_bytes = passes[-1] * sum(fetch.src.size * fetch.src.dtype.size for fetch in fetches)
            return int(2 ** math.floor(math.log2(min(max(USUAL_CACHE / row_bytes, 1), USUAL_WAVE))))
    return 0


def suits_couples(uneven: Sequence[For | If], kernel: Kernel, facts: Facts) -> bool:
    """Whether the grid may be large enough for couples, and these loops and branches cost each couple the same."""

    def evens_out(op: For | If) -> bool:
        if not set(kernel.blocks[1:]).isdisjoint(find(facts.expand(op.operands), Var)):
            return False
        passes, rounding = _passes_by_column(op, kernel, facts), isinstance(op, For)
        return passes is not None and bool(np.ptp(passes + passes[::-1]) <= rounding)

    couples = Couples([cast(extent, i32) for extent in kernel.grid], kernel.team)
    return bool(heavy_band(kernel, facts)) and all(map(evens_out, uneven)) and facts.constant(couples.count) != 0


def _passes_by_column(op: For | If, kernel: Kernel, facts: Facts) -> np.ndarray | None:
    """How often its body runs in the first columns of a large problem, if that follows from the column."""
    passes = facts.expand(op.condition if isinstance(op, If) else ceil_div(op.stop - op.start, op.step))
    variables = find(passes, Var)
    if kernel.blocks[0] not in variables or find(passes, Load):
        return None
    columns = np.arange(max(1, min(facts.bounds(kernel.grid[0])[1], USUAL_WAVE)))
    sizes = dict.fromkeys(variables, np.int64(1 << 20)) | {kernel.blocks[0]: columns}
    return np.asarray(evaluate(passes, sizes), np.int64).clip(min=0)


class Couples:
    """A grid's tiles: `count` couples, and then `singles`. Every axis but the first counts as rows."""

    def __init__(self, extents: Sequence[Expr], team: int) -> None:
        self.extents, self.columns = extents, extents[0]
        rows = math.prod(extents[1:], start=const(1))
        # Two singles cost as much as a couple, which is how far apart the persistent blocks may finish.
        resident = USUAL_WAVE * max(1, 2 * WARPGROUP // team)
        self.coupled_rows = call("max", rows - ceil_div(2 * resident, call("max", self.columns, 1)), 0) // 2 * 2
        self.single_rows = rows - self.coupled_rows
        self.count, self.singles = self.coupled_rows // 2 * self.columns, self.single_rows * self.columns

    @contextmanager
    def each_tile(self, build: Builder) -> Iterator[list[Expr]]:
        """Loop over this block's tiles, and give the position of each in the grid."""
        block, last = BLOCK_INDEX[0], self.columns - 1
        persistent = build.let(GRID_SIZE - self.singles, "persistent_blocks")
        is_single, single = block >= persistent, block - persistent
        tiles = select(is_single, 1, 2 * ceil_div(self.count - block, call("max", persistent, 1)))
        with build.loop(build.let(tiles, "tiles"), "tile", independent=True) as tile:
            couple, is_short = build.let(block + tile // 2 * persistent, "couple"), tile % 2 > 0
            lightness = select(is_single, single // self.single_rows, couple % self.columns)
            coupled_row = couple // self.columns * 2 + tile % 2
            row = build.let(select(is_single, self.coupled_rows + single % self.single_rows, coupled_row), "row")
            yield [select(is_short, lightness, last - lightness), *unflatten(row, self.extents[:0:-1])[::-1]]
