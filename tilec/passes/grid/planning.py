"""Choose the order of a kernel's tiles, and whether its blocks persist and multicast."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.diagnostics import UnsupportedError
from tilec.passes.grid import multicast, store_order, uneven_tiles
from tilec.passes.grid.inboxes import Inbox
from tilec.passes.grid.tile_scheduler import sees_grid
from tilec.targets.target import Target


def plan_grid(kernel: ir.Kernel, target: Target) -> ir.Schedule:
    """The schedule of a kernel whose loads are pipelined, with its order, persistence and cluster.

    A producer warp gains by running on into the next tile. But persistent blocks are dealt their tiles in advance, so
    those must cost the same, and none may wait for another. Blocks that work together keep their grid.
    """
    schedule, facts = kernel.schedule, Facts(kernel)
    if inboxes := ir.find(kernel.body, Inbox):
        return replace(schedule, cluster=(inboxes[0].blocks, 1, 1))
    if joins := ir.find(kernel.body, ir.JoinCluster):
        if joins[0].size > (most := target.generation.largest_cluster):
            limit = f"allows clusters of up to {most} blocks" if most > 1 else "has no clusters"
            message = f"the {joins[0].size} blocks of this cluster work together, but {target.arch} {limit}"
            raise UnsupportedError(message, joins[0].location)
        return replace(schedule, cluster=(joins[0].size, 1, 1))
    if schedule.is_clustered or kernel.is_cooperative or sees_grid(kernel) or not kernel.blocks:
        return schedule
    may_spin = bool(ir.find(kernel.body, ir.While))
    slope = None if may_spin else uneven_tiles.steepest_slope(kernel, facts)
    order = _longest_first(slope, kernel, facts, target) if slope else _even_order(kernel, facts, target)
    has_producer = any(op.pipeline.has_producer for op in ir.find(kernel.body, ir.Open))
    if not (has_producer and any(gemm.planned.instruction.is_async for gemm in ir.find(kernel.body, ir.Gemm))):
        return replace(schedule, order=order)

    tail = uneven_tiles.tail_tiles(kernel, target) if slope else 0
    obstacle = "a `while` loop may wait for another block" if may_spin else None
    obstacle = obstacle if schedule.may_persist else "its result needs the shared memory of its stages"
    if obstacle := obstacle or uneven_tiles.obstacle(kernel, facts, order.axes if slope else (), tail):
        return replace(schedule, order=replace(order, declined=(f"its blocks are not persistent, because {obstacle}",)))
    order = replace(order, group_rows=1, tail=tail) if slope else _with_multicast(order, kernel, facts, target)
    cluster = multicast.BLOCKS if order.multicasts else 1
    return replace(schedule, order=order, is_persistent=True, cluster=(cluster, 1, 1))


def _even_order(kernel: ir.Kernel, facts: Facts, target: Target) -> ir.TileOrder:
    if len(kernel.blocks) < 2:
        return ir.TileOrder()
    if "group" in kernel.annotations or any(isinstance(op, ir.Gemm | ir.While) for op in ir.ops_in(kernel.body)):
        rows = _square_wave(kernel, (0, 1), facts, target) or kernel.annotations.get("group", 1)
        return ir.TileOrder(group_rows=_within(rows, kernel.grid[1], facts))
    return store_order.least_scattered(kernel, facts)


def _longest_first(slope: uneven_tiles.Slope, kernel: ir.Kernel, facts: Facts, target: Target) -> ir.TileOrder:
    """The uneven axis gives the columns. If two others make a GEMM, it goes last, so as not to part their tiles."""
    others = tuple(axis for axis in range(len(kernel.blocks)) if axis != slope.axis)
    axes, rows = (slope.axis, *others), uneven_tiles.rows_in_cache(slope, target)
    if len(others) > 1 and (square := _square_wave(kernel, others, facts, target)):
        axes, rows = (*others, slope.axis), square
    rows = _within(rows, kernel.grid[axes[1]], facts) if others else 1
    return ir.TileOrder(axes, rows, growing=slope.axis if slope.grows else None)


def _with_multicast(order: ir.TileOrder, kernel: ir.Kernel, facts: Facts, target: Target) -> ir.TileOrder:
    """A cluster runs down a column of a group, so the first two axes change places if it then has more in common."""
    if len(kernel.blocks) < 2 or target.generation.largest_cluster < multicast.BLOCKS:
        return order
    swapped = (1, 0, *range(2, len(kernel.blocks)))
    turned = ir.TileOrder(swapped, _within(_square_wave(kernel, swapped, facts, target), kernel.grid[0], facts))
    options = [(option, row) for option, row in ((order, 1), (turned, 0)) if option.group_rows > 1]
    savings = {option: multicast.saving(kernel, facts, target, kernel.blocks[row]) for option, row in options}
    best = max(savings, key=savings.__getitem__, default=order)
    seconds, _ = savings.get(best, (0, 0))
    if not seconds:
        return order
    if seconds <= multicast.LAUNCH_COST:
        reason = "it has no multicast, because clusters would take longer to launch than they save"
        return replace(order, declined=(reason,))
    return replace(best, multicasts=True)


def _square_wave(kernel: ir.Kernel, axes: Sequence[int], facts: Facts, target: Target) -> int:
    """If some GEMM loads follow only the column and others only the row, the rows in which a wave loads least."""
    column, row = (kernel.blocks[axis] for axis in axes[:2])
    loaded = {column: 0, row: 0}
    for fetch in ir.find(kernel.body, ir.Fetch):
        followed = loaded.keys() & ir.find(facts.expand(fetch.src.indices), ir.Var)
        if len(followed) == 1:
            loaded[followed.pop()] += fetch.src.size * fetch.src.dtype.size
    if not all(loaded.values()) or not ir.find(kernel.body, ir.Gemm):
        return 0
    return 1 << max(0, round(math.log2(target.generation.multiprocessors * loaded[column] / loaded[row]) / 2))


def _within(rows: int, extent: ir.Expr, facts: Facts) -> int:
    return max(1, min(rows, facts.bounds(extent)[1]))
