"""Which loads can run ahead of the code that reads them, by which engine, and why the others can't."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.boxes import is_whole, vector_width
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.targets.target import WIDEST_SWIZZLE, Target

GEMM_STAGES = 4  # for a loop with a GEMM that asks for no number


@dataclass(frozen=True, eq=False)
class TileLoad:
    """A copy from global memory to a tile that is in shared memory, or will be."""

    copy: ir.Copy
    block: ir.Block
    position: int  # in that block
    readers: tuple[int, ...]  # the positions of the ops that read the tile
    loop: ir.For | None  # the innermost one around it
    stages: int
    obstacle: str | None  # to its running ahead, by any engine


class LoadPlan(NamedTuple):
    engine: ir.CopyEngine
    loads: list[TileLoad]
    remarks: list[ir.Remark]


@functools.lru_cache(4)
def plan_loads(kernel: ir.Kernel, target: Target) -> LoadPlan:
    """A kernel's pipelines have one engine: the bulk one, if it serves any load in a loop and threads do no better."""
    bulk, by_threads = tma.engine(kernel, target), target.generation.thread_copy
    repeats_copies = any(ir.find(loop, ir.Copy) for loop in ir.find(kernel.body, ir.For))
    if not repeats_copies or not kernel.schedule.most_stages or has_explicit_schedule(kernel.body):
        return LoadPlan(by_threads, [], [])
    search = _Search(kernel)
    loads = [load for load in search.loads(kernel.body) if load.stages]
    obstacles = {load: load.obstacle or search.bulk_obstacle(load.copy) for load in loads} if bulk else {}
    engine, remarks = by_threads, []
    by_bulk = {load for load, obstacle in obstacles.items() if load.loop and not obstacle}
    if bulk and by_bulk and not _threads_do_more(kernel, loads, by_bulk, by_threads, search.facts):
        engine = bulk
    else:
        for load in loads:
            not_bulk = obstacles.get(load)
            obstacles[load] = load.obstacle or _prefetch_obstacle(load, engine, search.facts)
            if not_bulk and not obstacles[load]:
                remarks.append(ir.Remark(load.copy.location, f"TMA does not load this tile, because {not_bulk}"))
    for load, obstacle in obstacles.items():
        if obstacle and load.loop:
            text = f"`{load.copy.src.buffer.name}` is not loaded ahead of the loop, because {obstacle}"
            remarks.append(ir.Remark(load.copy.location, text))
    chosen = [load for load in loads if not obstacles[load]]
    return LoadPlan(engine, sorted(chosen, key=lambda load: load.loop is None), remarks)


def _threads_do_more(
    kernel: ir.Kernel, loads: list[TileLoad], by_bulk: set[TileLoad], engine: ir.CopyEngine, facts: Facts
) -> bool:
    """Whether they can also load ahead an operand that bulk copies can't, such as gathered rows."""
    operands = {view.buffer for gemm in ir.find(kernel.body, ir.Gemm) for view in (gemm.a, gemm.b)}

    def can_prefetch(load: TileLoad) -> bool:
        return not (load.obstacle or _prefetch_obstacle(load, engine, facts))

    left_out = (load for load in loads if load not in by_bulk and load.copy.dst.buffer in operands)
    return any(map(can_prefetch, left_out)) and all(map(can_prefetch, by_bulk))


def fetch_width(src: ir.View, dst: ir.View, facts: Facts) -> int:
    """The elements that one cp.async can move."""
    if not src.shape:
        return 1
    axis, extent = ir.AXES[len(src.shape) - 1], src.shape[-1]
    return min(vector_width(view, axis, extent, facts) for view in (src, dst))


def thread_copy_obstacle(src: ir.View, dst: ir.View, engine: ir.CopyEngine, facts: Facts) -> str | None:
    if src.padding not in (None, ir.const(0, src.dtype)):
        return "it is padded with something other than zero"
    is_wide = fetch_width(src, dst, facts) * src.dtype.size >= engine.alignment
    return None if is_wide else "its rows are not known to be contiguous and aligned"


def _prefetch_obstacle(load: TileLoad, engine: ir.CopyEngine, facts: Facts) -> str | None:
    """Without a producer, the loop's own threads must start the load some iterations earlier."""
    if load.loop is None or load.stages < 2:
        return "the loop has only one stage"
    if load.block is not load.loop.body:
        return "it stands under a condition"
    if any(ir.find(inner, ir.Copy) for inner in ir.find(load.block, ir.For)):
        return "an inner loop copies tiles too"
    if (facts.constant(load.loop.step) or 0) <= 0:
        return "the loop's step is not a positive constant"
    return thread_copy_obstacle(load.copy.src, load.copy.dst, engine, facts)


class _Search:
    """A load's address, and the path to it, must be known before the work ahead of it is done."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.facts, self.schedule = Facts(kernel), kernel.schedule
        accesses = ir.accesses_in(kernel.body)
        self.counts = Counter(access.buffer for access in accesses)
        self.written = {access.buffer.memory for access in accesses if access.writes}
        self.unknown = ir.defined_in(kernel.body) | {ir.THREAD}
        self.unknown |= {buffer for buffer in self.counts if buffer.memory in self.written}
        # Before GEMMs have their instructions, the operands that they load are yet to move to swizzled shared tiles.
        gemms = [gemm for gemm in ir.find(kernel.body, ir.Gemm) if gemm.plan is None]
        self.operands = {view.buffer for gemm in gemms for view in (gemm.a, gemm.b)} - {gemm.c.buffer for gemm in gemms}

    def is_known_ahead(self, tree: Any) -> bool:
        return self.unknown.isdisjoint(ir.find(tree, ir.Leaf))

    def loads(self, block: ir.Block, loop: ir.For | None = None, is_foreseen: bool = True) -> Iterator[TileLoad]:
        for position, op in enumerate(block):
            if isinstance(op, ir.Copy) and op.src.buffer.scope is ir.Scope.GLOBAL:
                if op.dst.buffer.scope is ir.Scope.SHARED or op.dst.buffer in self.operands:
                    readers = self.readers(op.dst.buffer, block, position)
                    obstacle = self.obstacle(op, readers) or (
                        None if is_foreseen else "earlier work decides if it runs"
                    )
                    yield TileLoad(op, block, position, readers, loop, self.stages(loop), obstacle)
            elif not op.collective:
                known = is_foreseen and isinstance(op, ir.Let | ir.For | ir.If) and self.is_known_ahead(op.operands)
                self.unknown.difference_update(op.defined if known else ())
                for inner in op.blocks:
                    yield from self.loads(inner, op if isinstance(op, ir.For) else loop, known)

    def stages(self, loop: ir.For | None) -> int:
        if loop is None:
            return 1
        asked = int(loop.annotations.get("num_stages", GEMM_STAGES if ir.find(loop, ir.Gemm) else 0))
        return min(asked if self.schedule.loop_stages is None else self.schedule.loop_stages, self.schedule.most_stages)

    def readers(self, tile: ir.Buffer, block: ir.Block, position: int) -> tuple[int, ...]:
        """Nothing, unless all that else happens to the tile is that the rest of this block reads it."""
        others = self.counts[tile] - 1
        ahead = ((at, a) for at in range(position + 1, len(block)) for a in block[at].accesses() if a.buffer is tile)
        later = list(itertools.islice(ahead, others))
        only_read = len(later) == others and not any(access.writes for _, access in later)
        return tuple(at for at, _ in later) if only_read else ()

    def obstacle(self, copy: ir.Copy, readers: tuple[int, ...]) -> str | None:
        if copy.src.dtype is not copy.dst.dtype:
            return f"the copy converts {copy.src.dtype} to {copy.dst.dtype}"
        if copy.dst.buffer.is_pinned:
            return f"a function has the address of `{copy.dst.buffer.name}`"
        if not is_whole(copy.dst, self.facts):
            return f"the copy fills only a part of `{copy.dst.buffer.name}`"
        if not readers:
            return f"`{copy.dst.buffer.name}` is also written elsewhere, or read outside this iteration"
        if copy.src.buffer.memory in self.written:
            return "the kernel writes to it, or to an array that may overlap it"
        return None if self.is_known_ahead(copy.src) else "its address depends on earlier work"

    def bulk_obstacle(self, copy: ir.Copy) -> str | None:
        if copy.annotations.get("tma") is False:
            return "the copy forbids TMA"
        if not self.schedule.bulk_loads:
            return "a producer warp needs a block of whole warps, with room to spare and no block-wide calls"
        tile = copy.dst.buffer
        rows, columns = (1, 1, *tile.shape)[-2:]
        if tile in self.operands:
            tile = tile.replace(swizzle=math.gcd(WIDEST_SWIZZLE, columns * tile.dtype.size))
        extents = [extent for extent in copy.src.shape if extent > 1]
        fits = [extent for extent in (rows, columns) if extent > 1] == extents and tma.box_for(tile, rows, columns)
        return tma.obstacle(copy.src, self.facts) or (
            None if fits and columns > 1 else "it can't be cut into TMA's boxes"
        )
