"""Let two blocks that work on neighbouring rows load the tiles that they have in common once, by multicast.

A row of a tile that starts within a cache line costs TMA two requests, and a product then waits for its loads. Pairs
make up for that. With aligned rows they gain nothing, so they are only formed where the rows are not known to be.
They also add about half a microsecond to a launch. Small tiles suggest a small problem, so those are paired only where
the rows are known to be unaligned.
"""

from __future__ import annotations

from typing import Any

from tilec.ir import Block, Expr, For, Kernel, Leaf, Let, Var, as_expr, find, rewrite, substitute
from tilec.ir.facts import Facts
from tilec.ir.schedule import Close, Fetch, Pipeline, Release
from tilec.passes.target import CACHE_LINE

LARGE_STAGE = 32 << 10  # bytes


def wants_pairs(kernel: Kernel, facts: Facts) -> bool:
    sources = [fetch.src for fetch in _looped_fetches(kernel)]
    pitches = [as_expr(pitch * src.dtype.size) for src in sources for pitch in src.buffer.strides[:-1]]
    if sum(src.size * src.dtype.size for src in sources) < LARGE_STAGE:
        pitches = [pitch for pitch in pitches if facts.constant(pitch) is not None]
    return len(kernel.blocks) > 1 and not all(facts.is_multiple(pitch, CACHE_LINE) for pitch in pitches)


def common_fetches(kernel: Kernel, facts: Facts, block: Var) -> list[Fetch]:
    """Those that are the same for blocks that differ only in this index."""
    own = {block, *(op.var for op in find(kernel.body, Let))}
    return [fetch for fetch in _looped_fetches(kernel) if own.isdisjoint(find(facts.expand(fetch.src), Var))]


def with_most_in_common(kernel: Kernel, facts: Facts) -> Kernel:
    """Pairs run down the grid's second axis, so swap the first two if that leaves them more to share."""
    across, down = (
        sum(fetch.src.size * fetch.src.dtype.size for fetch in common_fetches(kernel, facts, block))
        for block in kernel.blocks[:2]
    )
    if across <= down:
        return kernel
    blocks, grid = kernel.blocks, kernel.grid
    return kernel.replace(blocks=(blocks[1], blocks[0], *blocks[2:]), grid=(grid[1], grid[0], *grid[2:]))


def paired(body: Block, fetches: list[Fetch], common: Expr, alone: Expr) -> Block:
    """The body, with the pipelines of these fetches paired, and closed at its end."""
    pipelines: dict[Leaf, Pipeline] = {fetch.pipeline: fetch.pipeline.replace(is_paired=True) for fetch in fetches}

    def mark(op: Any) -> Any:
        if isinstance(op, Fetch) and op in fetches:
            return op.replace(common=common)
        return op.replace(alone=alone) if isinstance(op, Release) and op.pipeline in pipelines else op

    return (*substitute(rewrite(body, mark), pipelines), *map(Close, pipelines.values()))


def _looped_fetches(kernel: Kernel) -> list[Fetch]:
    return list(dict.fromkeys(fetch for loop in find(kernel.body, For) for fetch in find(loop, Fetch)))
