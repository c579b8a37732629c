"""Order blocks whose work grows with their column, as in causal attention.

Left to the hardware, they start heavy ones first. Persistent blocks are dealt their tiles in advance, so they take them
in couples of equal cost: from one row a long tile, and from the next the short one that mirrors it. The last rows are
kept back as singles, for blocks of one tile each, which the hardware starts as the persistent ones finish.

    column      0 1 2 3
    row 0       d c b a      a, b, c and d are couples, dealt out in turn
    row 1       a b c d
    row 2       6 4 2 0      singles, in the order in which they start
    row 3       7 5 3 1
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tilec import ir
from tilec.analysis.ranges import Facts, evaluate
from tilec.targets.target import USUAL_WAVE, WARPGROUP

USUAL_CACHE = 32 << 20  # bytes of L2 that one can count on
SAMPLED_COLUMNS = 128


def heavy_band(kernel: ir.Kernel, facts: Facts) -> int:
    """If a pipelined loop grows with the column, how many rows' fetches fit in the cache together; else 0."""
    for loop in ir.find(kernel.body, ir.For):
        fetches = ir.find(loop, ir.Fetch)
        passes = _passes_by_column(loop, kernel, facts) if fetches else None
        if passes is not None and passes[-1] > passes[0]:
            row_bytes = passes[-1] * sum(fetch.src.size * fetch.src.dtype.size for fetch in fetches)
            return int(2 ** math.floor(math.log2(min(max(USUAL_CACHE / row_bytes, 1), USUAL_WAVE))))
    return 0


def suits_couples(uneven: Sequence[ir.For | ir.If], kernel: ir.Kernel, facts: Facts) -> bool:
    """Whether the grid may be large enough for couples, and these loops and branches cost each couple the same."""

    def evens_out(op: ir.For | ir.If) -> bool:
        if not set(kernel.blocks[1:]).isdisjoint(ir.find(facts.expand(op.operands), ir.Var)):
            return False
        passes, rounding = _passes_by_column(op, kernel, facts), 1 if isinstance(op, ir.For) else 0
        return passes is not None and bool(np.ptp(passes + passes[::-1]) <= rounding)

    couples, _ = share_out([ir.cast(extent, ir.i32) for extent in kernel.grid], kernel.compute_threads)
    return bool(heavy_band(kernel, facts)) and all(map(evens_out, uneven)) and facts.constant(couples) != 0


def _passes_by_column(op: ir.For | ir.If, kernel: ir.Kernel, facts: Facts) -> np.ndarray | None:
    """How often its body runs in the first columns of a large problem, if that follows from the column."""
    passes = facts.expand(op.condition if isinstance(op, ir.If) else ir.ceil_div(op.stop - op.start, op.step))
    variables = ir.find(passes, ir.Var)
    if kernel.blocks[0] not in variables or ir.find(passes, ir.Load):
        return None
    columns = np.arange(max(1, min(facts.bounds(kernel.grid[0])[1], SAMPLED_COLUMNS)))
    sizes = dict.fromkeys(variables, np.int64(1 << 20)) | {kernel.blocks[0]: columns}
    return np.asarray(evaluate(passes, sizes), np.int64).clip(min=0)


def share_out(grid: Sequence[ir.Expr], team: int) -> tuple[ir.Expr, ir.Expr]:
    """How many couples and singles there are."""
    coupled_rows = _coupled_rows(grid, team)
    return coupled_rows // 2 * grid[0], (_rows(grid) - coupled_rows) * grid[0]


@contextmanager
def each_tile(build: ir.Builder, grid: Sequence[ir.Expr], team: int) -> Iterator[list[ir.Expr]]:
    """Loop over this block's tiles, and give the position of each. No extent of the grid is zero."""

    def natural(value: ir.Expr, name: str, least: int = 0) -> ir.Expr:
        if isinstance(value, ir.Const):
            return value
        build.emit(ir.Let(var := ir.Var(name), value, bounds=(least, ir.i32.limits[1])))
        return var

    block, columns = ir.BLOCK_INDEX[0], grid[0]
    coupled_rows = natural(_coupled_rows(grid, team), "coupled_rows")
    single_rows = natural(_rows(grid) - coupled_rows, "single_rows", least=1)
    persistent = natural(ir.GRID_SIZE - single_rows * columns, "persistent_blocks")
    is_single = build.let(block >= persistent, "is_single")
    couples = ir.ceil_div(coupled_rows // 2 * columns - block, ir.call("max", persistent, 1))
    with build.loop(natural(ir.select(is_single, 1, 2 * couples), "tiles"), "tile", independent=True) as tile:
        number = natural(ir.select(is_single, block - persistent, block + tile // 2 * persistent), "number")
        from_end = natural(ir.select(is_single, number // single_rows, number % columns), "from_end")
        row = natural(
            ir.select(is_single, coupled_rows + number % single_rows, number // columns * 2 + tile % 2), "row"
        )
        yield [ir.select(tile % 2 > 0, from_end, columns - 1 - from_end), *ir.unflatten(row, grid[:0:-1])[::-1]]


def _rows(grid: Sequence[ir.Expr]) -> ir.Expr:
    """Every axis but the first counts."""
    return math.prod(grid[1:], start=ir.const(1))


def _coupled_rows(grid: Sequence[ir.Expr], team: int) -> ir.Expr:
    """Persistent blocks may finish a couple apart, so two singles are kept back for each that is likely to run."""
    resident = USUAL_WAVE * max(1, 2 * WARPGROUP // team)
    return ir.call("max", _rows(grid) - ir.ceil_div(2 * resident, ir.call("max", grid[0], 1)), 0) // 2 * 2
