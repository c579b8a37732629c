"""Map a kernel's grid onto the hardware's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.passes.grid import multicast, store_order, uneven_tiles
from tilec.passes.pipelining.slicing import after_opening
from tilec.passes.pipelining.stages import with_second_stages
from tilec.targets.target import USUAL_WAVE, Target

LONGEST_Y = 65535  # and z


def schedule_tiles(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Number the blocks so that those which run together share their loads, and let one block do many in turn.

    row by row      in groups of 2 rows
    0 1 2 3         0 2 4 6
    4 5 6 7         1 3 5 7

    A persistent block loops over the numbers, so its pipeline fills for one while it stores the one before.
    Blocks 0 and 1, 2 and 3, and so on may then be paired, to share their column's loads (see `pairing.py`).
    Where later columns have more to do, `uneven_blocks.py` gives the order; for a transpose, `store_order.py`.
    """
    facts = Facts(kernel)
    uneven = _uneven_choices(kernel, facts)
    if _can_persist(kernel) and uneven_tiles.suits_couples(uneven, kernel, facts):
        return _in_couples(kernel, facts, target)
    heavy_band, is_persistent = uneven_tiles.heavy_band(kernel, facts), _can_persist(kernel) and not uneven
    may_pair = is_persistent and multicast.wants_pairs(kernel, facts)
    if may_pair and _group_height(turned := multicast.with_most_in_common(kernel, facts), facts) > 1:
        kernel = turned
    grid = [ir.cast(extent, ir.i32) for extent in kernel.grid]
    group = _within_grid(heavy_band, kernel, facts) if heavy_band else _group_height(kernel, facts)
    if is_persistent and kernel.schedule.padding:
        kernel = with_second_stages(kernel)
    build = ir.Builder(kernel.location)
    runs_down = ir.FALSE if heavy_band else store_order.runs_down(kernel, facts)
    numbering = _Numbering(build, facts, kernel.blocks, grid, group, heavy_band > 0, runs_down)

    fits = len(grid) <= 3 and all(facts.bounds(extent)[1] <= LONGEST_Y for extent in grid[1:])
    if fits and group == 1 and runs_down == ir.FALSE and not is_persistent:
        numbering.bind(ir.BLOCK_INDEX[: len(grid)])
        return kernel.replace(blocks=ir.BLOCK_INDEX[: len(grid)], body=build.finish() + kernel.body)

    opening, work = after_opening(kernel.body) if is_persistent else ((), kernel.body)
    build.blocks[-1] += opening
    extents = numbering.named_extents()
    count = math.prod(extents, start=ir.const(1))
    in_common = multicast.common_fetches(kernel, facts, kernel.blocks[1]) if may_pair and group > 1 else []
    each = build.loop(count, "tile", start=ir.BLOCK_INDEX[0], step=ir.GRID_SIZE, independent=True)
    with each if is_persistent else nullcontext(ir.BLOCK_INDEX[0]) as number:
        numbering.bind(numbering.position(number, extents))
        if in_common:
            common, alone = numbering.neighbours_partner(number), build.let((number ^ 1) >= count, "alone")
        build.blocks[-1] += work
    body, total = build.finish(), math.prod(_launched(grid, facts), start=ir.const(1))
    if in_common:
        body, total = multicast.paired(body, in_common, common, alone), (total + 1) // 2 * 2
    kernel = kernel.with_schedule(is_persistent=is_persistent, cluster=(2 if in_common else 1, 1, 1))
    return kernel.replace(grid=(total,), blocks=ir.BLOCK_INDEX[:1], body=body)


def _in_couples(kernel: ir.Kernel, facts: Facts, target: Target) -> ir.Kernel:
    opening, work = after_opening((with_second_stages(kernel) if kernel.schedule.padding else kernel).body)
    build, grid = ir.Builder(kernel.location), [ir.cast(extent, ir.i32) for extent in kernel.grid]
    build.blocks[-1] += opening
    numbering = _Numbering(build, facts, kernel.blocks, grid)
    with uneven_tiles.each_tile(build, numbering.named_extents(), kernel.compute_threads) as position:
        numbering.bind(position)
        build.blocks[-1] += work
    couples, singles = uneven_tiles.share_out(_launched(grid, facts), kernel.compute_threads)
    return kernel.with_schedule(is_persistent=True).replace(
        grid=(couples,), blocks=ir.BLOCK_INDEX[:1], body=build.finish(), singles=singles
    )


def _launched(grid: list[ir.Expr], facts: Facts) -> list[ir.Expr]:
    return [size if facts.bounds(size)[0] >= 0 else ir.call("max", size, 0) for size in grid]


@dataclass
class _Numbering:
    """Emits the way from a block's number to the variables that the kernel knows it by."""

    build: ir.Builder
    facts: Facts
    blocks: tuple[ir.Var, ...]
    grid: list[ir.Expr]
    group: int = 1
    last_column_first: bool = False
    runs_down: ir.Expr = ir.FALSE  # where it holds, all the rows are one group
    rows: tuple[ir.Expr, ir.Expr] = (ir.const(0), ir.const(1))  # the top and the height of the group at hand

    def named_extents(self) -> list[ir.Expr]:
        """A block that runs knows that none of them is zero."""
        return [
            self._let(ir.Var(f"grid{axis}"), size, 1, self.facts.bounds(size)[1]) for axis, size in enumerate(self.grid)
        ]

    def position(self, number: ir.Expr, extents: list[ir.Expr]) -> list[ir.Expr]:
        if self.group == 1 and self.runs_down == ir.FALSE:
            return ir.unflatten(number, extents[::-1])[::-1]
        columns, rows = extents[:2]
        *outer, place = ir.unflatten(number, [*extents[:1:-1], columns * rows])
        if self.runs_down != ir.FALSE:
            is_down = self.build.let(self.runs_down, "runs_down")
            run = self._let(ir.Var("run"), ir.select(is_down, rows, columns), 1, ir.i32.limits[1])
            slow, fast = place // run, place % run
            return [ir.select(is_down, slow, fast), ir.select(is_down, fast, slow), *outer[::-1]]
        band = self._let(ir.Var("band"), columns * self.group, 1, ir.i32.limits[1])
        top = self.build.let(place // band * self.group, "top")
        height = self._let(ir.Var("height"), ir.call("min", rows - top, self.group), 1, self.group)
        self.rows = top, height
        return [place % band // height, top + place % band % height, *outer[::-1]]

    def bind(self, position: Sequence[ir.Expr]) -> None:
        if self.last_column_first:
            position = [self.grid[0] - 1 - position[0], *position[1:]]
        for block, index, extent in zip(self.blocks, position, self.grid, strict=True):
            self._let(block, index, 0, self.facts.bounds(extent)[1] - 1)

    def neighbours_partner(self, number: ir.Expr) -> ir.Expr:
        """Whether the number that differs in the lowest bit is of the same column: the row below, or the one above."""
        top, height = self.rows
        edge = ir.select(ir.call("eq", number % 2, 0), top + height - 1, top)
        return self.build.let(ir.call("ne", self.blocks[1], edge), "same_column")

    def _let(self, var: ir.Var, value: ir.Expr, low: int, high: int) -> ir.Expr:
        if isinstance(value, ir.Const) and var not in self.blocks:
            return value
        bounds = low, max(low, min(high, ir.i32.limits[1]))
        self.build.emit(ir.Let(var, ir.cast(value, var.dtype), bounds=bounds))
        return var


def _group_height(kernel: ir.Kernel, facts: Facts) -> int:
    """If some fetches vary only with the column and others only with the row, make a wave about square in bytes."""
    if len(kernel.blocks) < 2:
        return 1
    column, row = kernel.blocks[:2]
    fetched = {column: 0, row: 0}
    for fetch in ir.find(kernel.body, ir.Fetch):
        moves = fetched.keys() & ir.find(facts.expand(fetch.src.indices), ir.Var)
        if len(moves) == 1:
            fetched[moves.pop()] += fetch.src.size * fetch.src.dtype.size
    if all(fetched.values()) and ir.find(kernel.body, ir.Gemm):
        height = 2 ** max(0, round(math.log2(USUAL_WAVE * fetched[column] / fetched[row]) / 2))
    else:
        height = kernel.annotations.get("group", 1)
    return _within_grid(int(height), kernel, facts)


def _within_grid(height: int, kernel: ir.Kernel, facts: Facts) -> int:
    return max(1, min(height, facts.bounds(kernel.grid[1])[1])) if len(kernel.grid) > 1 else 1


def _can_persist(kernel: ir.Kernel) -> bool:
    """A producer gains by running on into the next tile. No block may wait for another, which may not have started."""
    has_producer = any(op.pipeline.has_producer for op in ir.find(kernel.body, ir.Open))
    has_wgmma = any(gemm.planned.instruction.is_async for gemm in ir.find(kernel.body, ir.Gemm))
    return has_producer and has_wgmma and not ir.find(kernel.body, ir.While)


def _uneven_choices(kernel: ir.Kernel, facts: Facts) -> list[ir.For | ir.If]:
    """The loops and branches around fetches that may differ from block to block."""
    local = {*kernel.blocks, *(op.var for op in ir.find(kernel.body, ir.Let))}
    choices: list[ir.For | ir.If] = [
        *ir.find(kernel.body, ir.For),
        *(op for op in ir.find(kernel.body, ir.If) if not _guards_loop(op)),
    ]
    return [
        op
        for op in choices
        if ir.find(op, ir.Fetch) and not local.isdisjoint(ir.find(facts.expand(op.operands), ir.Leaf))
    ]


def _guards_loop(op: ir.If) -> bool:
    """`if n > 0` around `for k in range(n)` adds no choice to the loop's own."""
    loops = [inner for inner in op.then if isinstance(inner, ir.For)]
    return not op.otherwise and len(loops) == 1 and op.condition == (loops[0].stop > loops[0].start)
