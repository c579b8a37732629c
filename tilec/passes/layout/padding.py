"""Pad the rows of shared tiles where that spreads a warp's accesses over more banks."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES, vector_width
from tilec.analysis.ranges import Facts, evaluate
from tilec.targets.target import WARP, Target

BANKS, WORD = 32, 4
WORTHWHILE = 1.5  # how many times fewer passes the padding must take


def pad_shared_rows(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Shared memory serves one word from each of its 32 banks at a time. A column of a 64x64 float32 tile lies in one
    bank, so reading it takes 32 passes; with rows of 65 it takes one. Each padding is tried on every loop's first warp.
    """
    if not kernel.schedule.padding:
        return kernel
    facts = Facts(kernel)
    fixed = {view.buffer for op in ir.find(kernel.body, ir.Open) for view in op.tiles + op.barriers}
    fixed |= {op.dst.buffer for op in ir.find(kernel.body, ir.TmaLoad)}
    uses: dict[ir.Buffer, list[tuple[ir.Parallel, ir.View]]] = defaultdict(list)
    for loop in ir.ops_in(kernel.body):
        for access in loop.accesses() if isinstance(loop, ir.Parallel) else ():
            tile = access.buffer
            if tile.scope is ir.Scope.SHARED and len(tile.shape) > 1 and not tile.swizzle and tile not in fixed:
                assert isinstance(loop, ir.Parallel)
                uses[tile].append((loop, access.view))

    padded = {}
    for tile, loops in uses.items():
        extras = (0, VECTOR_BYTES // tile.dtype.size, max(1, WORD // tile.dtype.size))
        choices = [tile.replace(shape=(*tile.shape[:-1], tile.shape[-1] + extra), gap=extra) for extra in extras]
        costs = [sum(_passes(loop, view.replace(buffer=choice), facts) for loop, view in loops) for choice in choices]
        best = costs.index(min(costs))
        if costs[best] * WORTHWHILE <= costs[0] and choices[best].size <= 1.25 * tile.size:
            padded[tile] = choices[best]
    return kernel.with_body(ir.substitute(kernel.body, padded))


def _passes(loop: ir.Parallel, element: ir.View, facts: Facts) -> int:
    """How many passes over the banks one warp takes for this access, in the whole loop."""
    layout, position = loop.layout, facts.expand(ir.flatten(element.indices, element.buffer.shape))
    if layout is None or ir.find(position, ir.Load):
        return 0
    lowest, width = layout.registers[0] if layout.registers else None, 1
    if lowest and lowest.stride == 1 and lowest.axis is not None:
        width = vector_width(element, loop.axes[lowest.axis], lowest.extent, facts)
    values = dict.fromkeys(ir.find(position, ir.Var), np.int64(0)) | dict(
        zip(loop.axes, layout.table[:, :WARP, 0], strict=True)
    )
    starts = np.atleast_1d(evaluate(position, values)) * element.dtype.size
    words = np.unique((starts[:, None] + np.arange(0, width * element.dtype.size, WORD)) // WORD)
    return int(np.bincount(words % BANKS).max()) * layout.register_count // width
