"""Choose the axis along which neighbouring blocks lie, for a kernel that streams memory.

An access is scattered unless neighbouring blocks continue each other's rows, and DRAM suffers more from scattered
writes than from scattered reads. So a transpose runs along its stores. Not so if the loaded rows start within cache
lines: neighbours then share lines, which would be fetched twice.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.targets.target import CACHE_LINE

READ, WRITE, UNALIGNED_READ = 1, 3, 6  # the costs of a scattered byte; only their order has been measured


def least_scattered(kernel: ir.Kernel, facts: Facts) -> ir.TileOrder:
    best, most = ir.TileOrder(), 0
    for row in range(1, len(kernel.blocks)):
        gain, at_stake = _gain(kernel, kernel.blocks[row], facts)
        arrays = tuple(name for name, loss in at_stake.items() if loss >= gain)
        if gain > most and are_aligned(kernel, arrays, facts) != ir.FALSE:
            axes = (0, row, *(axis for axis in range(1, len(kernel.blocks)) if axis != row))
            best, most = ir.TileOrder(axes, column_first=arrays), gain
    return best


def are_aligned(kernel: ir.Kernel, names: Collection[str], facts: Facts) -> ir.Expr:
    """Whether the rows of these arrays start on cache lines."""
    buffers = dict.fromkeys(access.buffer for access in ir.accesses_in(kernel.body))
    arrays = (array for array in buffers if len(array.strides) > 1 and array.name in names)
    offsets = (array.strides[-2] % (CACHE_LINE // array.dtype.size) for array in arrays)
    return facts.simplify(ir.all_of(ir.call("eq", offset, 0) for offset in offsets))


def _gain(kernel: ir.Kernel, row: ir.Var, facts: Facts) -> tuple[int, Counter[str]]:
    """What running along `row` saves, and what each array takes back if unaligned. A bias stays in the cache."""
    column, gain, at_stake = kernel.blocks[0], 0, Counter[str]()
    for access, size in _traffic(kernel.body, kernel.compute_threads, facts):
        followed = [{column, row}.intersection(ir.find(index, ir.Var)) for index in facts.expand(access.view.indices)]
        if set().union(*followed) != {column, row} or ir.constant_of(access.buffer.strides[-1]) != 1:
            continue
        along, cost = next(filter(None, reversed(followed))), size * (WRITE if access.writes else READ)
        gain += cost * ((row in along) - (column in along))
        if along == {column} and not access.writes:
            at_stake[access.buffer.name] += size * (UNALIGNED_READ - READ)
    return gain, at_stake


def _traffic(block: ir.Block, threads: int, facts: Facts, times: int = 1) -> Iterator[tuple[ir.Access, int]]:
    """Each access to global memory, and the bytes that a block moves by it."""
    for op in block:
        count = times if op.collective else times * threads
        for access in op.own_accesses():
            if access.buffer.scope is ir.Scope.GLOBAL:
                yield access, count * access.view.size * access.view.dtype.size
        if isinstance(op, ir.Parallel):
            yield from _traffic(op.body, math.prod(op.shape), facts, times)
            continue
        trips = facts.constant(ir.ceil_div(op.stop - op.start, op.step)) if isinstance(op, ir.For) else 1
        for inner in op.blocks:
            yield from _traffic(inner, threads, facts, times * max(1, trips or 1))
