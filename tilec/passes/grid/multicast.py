"""Let two blocks that work on neighbouring rows load the tiles that they have in common once, by multicast.

A row of a tile that starts within a cache line costs TMA two requests, and a product then waits for its loads. Pairs
make up for that. With aligned rows they gain nothing, so they are only formed where the rows are not known to be.
They also add about half a microsecond to a launch. Small tiles suggest a small problem, so those are paired only where
the rows are known to be unaligned.
"""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.targets.target import CACHE_LINE

LARGE_STAGE = 32 << 10  # bytes


def wants_pairs(kernel: ir.Kernel, facts: Facts) -> bool:
    sources = [fetch.src for fetch in _looped_fetches(kernel)]
    pitches = [ir.as_expr(pitch * src.dtype.size) for src in sources for pitch in src.buffer.strides[:-1]]
    if sum(src.size * src.dtype.size for src in sources) < LARGE_STAGE:
        pitches = [pitch for pitch in pitches if facts.constant(pitch) is not None]
    return len(kernel.blocks) > 1 and not all(facts.is_multiple(pitch, CACHE_LINE) for pitch in pitches)


def common_fetches(kernel: ir.Kernel, facts: Facts, block: ir.Var) -> list[ir.Fetch]:
    """Those that are the same for blocks that differ only in this index."""
    own = {block, *(op.var for op in ir.find(kernel.body, ir.Let))}
    return [fetch for fetch in _looped_fetches(kernel) if own.isdisjoint(ir.find(facts.expand(fetch.src), ir.Var))]


def with_most_in_common(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    """Pairs run down the grid's second axis, so swap the first two if that leaves them more to share."""
    across, down = (
        sum(fetch.src.size * fetch.src.dtype.size for fetch in common_fetches(kernel, facts, block))
        for block in kernel.blocks[:2]
    )
    if across <= down:
        return kernel
    blocks, grid = kernel.blocks, kernel.grid
    return kernel.replace(blocks=(blocks[1], blocks[0], *blocks[2:]), grid=(grid[1], grid[0], *grid[2:]))


def paired(body: ir.Block, fetches: list[ir.Fetch], common: ir.Expr, alone: ir.Expr) -> ir.Block:
    """The body, with the pipelines of these fetches paired, and closed at its end."""
    pipelines: dict[ir.Leaf, ir.Pipeline] = {
        fetch.pipeline: fetch.pipeline.replace(is_multicast=True) for fetch in fetches
    }

    def mark(op: Any) -> Any:
        if isinstance(op, ir.Fetch) and op in fetches:
            return op.replace(common=common)
        return op.replace(alone=alone) if isinstance(op, ir.Release) and op.pipeline in pipelines else op

    return (*ir.substitute(ir.rewrite(body, mark), pipelines), *map(ir.Close, pipelines.values()))


def _looped_fetches(kernel: ir.Kernel) -> list[ir.Fetch]:
    return list(dict.fromkeys(fetch for loop in ir.find(kernel.body, ir.For) for fetch in ir.find(loop, ir.Fetch)))
