"""Map a kernel's grid onto the hardware's, as its schedule says. `tile/scheduler.cuh` draws the orders."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.passes.grid import multicast, store_order, uneven_tiles
from tilec.passes.pipelining.slicing import after_opening
from tilec.targets.target import Target

LONGEST_Y = 65535  # and z


@dataclass(eq=False)
class Scheduler(ir.Leaf):
    name: str = "scheduler"

    def ask(self, method: str, *args: ir.Expr, dtype: ir.DType = ir.i32) -> ir.Expr:
        return Ask(f".{method}", (self, *args), dtype)


@dataclass(frozen=True)
class Ask(ir.Apply, ir.Expr):
    """A scheduler's answer. It is the same in every thread, so each role can ask for itself."""

    dtype: ir.DType


def sees_grid(kernel: ir.Kernel) -> bool:
    """Whether foreign code reads `blockIdx`, which must then be the index that was written."""
    return any(op.effects.sees_grid for op in ir.find(kernel.body, ir.Foreign))


def schedule_tiles(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A persistent block loops over tiles, so its pipeline fills for one while it stores the one before.

    kernel(grid=[m, n] as [x, y])           declare scheduler(m, n);  open tiles
      open tiles                      =>    for work in range(scheduler.first(), scheduler.end(), scheduler.step())
      ...                                     let x = scheduler.index<0>(work);  let y = scheduler.index<1>(work)
                                              ...
    """
    schedule, order, facts = kernel.schedule, kernel.schedule.order, Facts(kernel)
    for reason in order.declined:
        kernel = kernel.declined(reason)
    axes = order.axes or range(len(kernel.grid))
    blocks, grid = [kernel.blocks[axis] for axis in axes], [ir.cast(kernel.grid[axis], ir.i32) for axis in axes]
    build = ir.Builder(kernel.location)

    def bind(indices: Sequence[ir.Expr]) -> None:
        for block, index, extent in zip(blocks, indices, grid, strict=True):
            last = min(max(0, facts.bounds(extent)[1] - 1), ir.i32.limits[1])
            build.emit(ir.Let(block, ir.cast(index, block.dtype), bounds=(0, last)))

    fits = len(grid) <= 3 and (sees_grid(kernel) or all(facts.bounds(extent)[1] <= LONGEST_Y for extent in grid[1:]))
    if fits and order.is_written and not schedule.is_persistent:
        bind(ir.BLOCK_INDEX[: len(grid)])
        return kernel.replace(blocks=ir.BLOCK_INDEX[: len(grid)], body=build.finish() + kernel.body)

    scheduler = _declare(build, kernel, grid, facts)
    opening, body = after_opening(kernel.body) if schedule.is_persistent else ((), kernel.body)
    build.blocks[-1] += opening
    first, end, step = map(scheduler.ask, ("first", "end", "step"))
    each_tile = build.loop(end, "work", start=first, step=step, independent=True)
    with each_tile if schedule.is_persistent else nullcontext(first) as work:
        bind([scheduler.ask(f"index<{axis}>", work) for axis in range(len(grid))])
        if order.multicasts:
            common, alone = (
                build.let(scheduler.ask(name, work, dtype=ir.boolean), name) for name in ("shares_column", "is_alone")
            )
            fetches = multicast.common_fetches(kernel, facts, blocks[1])
        build.blocks[-1] += body
    body = multicast.with_multicast(build.finish(), fetches, common, alone) if order.multicasts else build.finish()
    return _launched(kernel.replace(blocks=ir.BLOCK_INDEX[:1], body=body), grid, facts)


def _declare(build: ir.Builder, kernel: ir.Kernel, grid: list[ir.Expr], facts: Facts) -> Scheduler:
    def named(name: str, value: ir.Expr) -> ir.Expr:
        build.emit(ir.Let(var := ir.Var(name, value.dtype), value))
        return var

    order, rank = kernel.schedule.order, f"/*Rank=*/{len(grid)}"
    kind, options = f"tc::TileScheduler<{rank}>", []
    if order.tail:
        kind, options = f"tc::PairedScheduler<{rank}>", [named("tail_rows", uneven_tiles.tail_rows(grid, order.tail))]
    elif order.column_first is not None:
        is_aligned = store_order.are_aligned(kernel, order.column_first, facts)
        kind, options = f"tc::ColumnFirstScheduler<{rank}>", [named("column_first", is_aligned)]
    elif order.group_rows > 1:
        kind = f"tc::GroupedScheduler<{rank}, /*GroupRows=*/{order.group_rows}>"
    if order.growing is not None:
        kind = f"tc::LongestFirst</*GrowingAxis=*/{order.axes.index(order.growing)}, {kind}>"
    build.emit(ir.Declare(scheduler := Scheduler(), f"const {kind}", (*options, *grid)))
    return scheduler


def _launched(kernel: ir.Kernel, grid: list[ir.Expr], facts: Facts) -> ir.Kernel:
    """The kernel with a block for each tile or pair. A persistent one is later cut down to those that fit at once."""
    sizes = [size if facts.bounds(size)[0] >= 0 else ir.call("max", size, 0) for size in grid]
    if tail := kernel.schedule.order.tail:
        pairs = uneven_tiles.paired_rows(sizes, tail) // 2 * sizes[0]
        return kernel.replace(grid=(pairs,), tail_blocks=uneven_tiles.tail_rows(sizes, tail) * sizes[0])
    cluster = math.prod(kernel.schedule.cluster)
    return kernel.replace(grid=(ir.ceil_div(math.prod(sizes, start=ir.const(1)), cluster) * cluster,))
