"""Let the loads of a loop run ahead of it. `ir/pipelines.py` explains the ops."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.boxes import is_whole, vector_width
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.targets.target import Target

USUAL_DEPTH = 4


@dataclass(frozen=True)
class Candidate:
    """A copy that fills a whole shared tile, which only the rest of its own block then reads."""

    copy: ir.Copy
    position: int  # in its block, as are the uses
    first_use: int
    last_use: int
    block: ir.Block
    loop: ir.For | None  # the innermost one around it
    is_direct: bool  # its block is that loop's body


def multi_buffer_loads(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """In each loop that multiplies tiles, or asks for stages, turn the loads into a pipeline.

                                        open tiles, depth 4
    for k in range(n)                   for k in range(n)
      copy A[...] -> a                    acquire tiles as free;  fetch A[...] -> a[free];  fetch B[...] -> b[free]
      copy B[...] -> b            =>      commit tiles
      gemm a, b, c                        wait tiles as stage;  gemm a[stage], b[stage], c;  release tiles

    Loads that are last used by the same op share a pipeline. TMA does them if it can; otherwise cp.async.
    """
    if not kernel.schedule.most_stages or has_explicit_schedule(kernel.body):
        return kernel
    facts = Facts(kernel)
    candidates = _Search(kernel, facts).candidates(kernel.body, None)
    in_loops = [item for item in candidates if item.loop and _depth(item.loop, kernel.schedule)]
    remarks: list[ir.Remark] = []
    chosen: list[Candidate] = []
    if (bulk := tma.engine(kernel, target)) and kernel.schedule.bulk_loads:
        for item in in_loops:
            if reason := _tma_obstacle(item.copy, facts):
                remarks.append(ir.Remark(item.copy.location, f"TMA does not load this tile, because {reason}"))
            else:
                chosen.append(item)
    if bulk and chosen:
        chosen += [item for item in candidates if item.loop is None and not _tma_obstacle(item.copy, facts)]
        needs = [need for item in chosen for need in tma.requirements(item.copy.src.buffer)]
        kernel = kernel.replace(requires=(*kernel.requires, *needs))
        return kernel.with_body(_rewrite(kernel.body, chosen, bulk, kernel.schedule), remarks)
    chosen = [item for item in in_loops if _suits_cp_async(item, facts, kernel.schedule)]
    return kernel.with_body(_rewrite(kernel.body, chosen, target.generation.thread_copy, kernel.schedule), remarks)


def _depth(loop: ir.For | None, schedule: ir.Schedule) -> int:
    if loop is None:
        return 1
    asked = int(loop.annotations.get("num_stages", USUAL_DEPTH if ir.find(loop, ir.Gemm) else 0))
    return min(asked if schedule.loop_stages is None else schedule.loop_stages, schedule.most_stages)


def _tma_obstacle(copy: ir.Copy, facts: Facts) -> str | None:
    if copy.annotations.get("tma") is False:
        return "the copy forbids it"
    tile = copy.dst.buffer
    rows, columns = (1, *tile.shape)[-2:]
    extents = [extent for extent in copy.src.shape if extent > 1]
    fits = [extent for extent in (rows, columns) if extent > 1] == extents and tma.box_for(tile, rows, columns)
    return tma.obstacle(copy.src, facts) or (None if fits and columns > 1 else "it can't be cut into boxes")


def _suits_cp_async(item: Candidate, facts: Facts, schedule: ir.Schedule) -> bool:
    assert item.loop is not None
    src, is_innermost = (
        item.copy.src,
        not any(ir.find(op, ir.Copy) for op in ir.ops_in(item.block) if isinstance(op, ir.For)),
    )
    if not (
        item.is_direct
        and is_innermost
        and _depth(item.loop, schedule) > 1
        and (facts.constant(item.loop.step) or 0) > 0
    ):
        return False
    return (
        src.padding in (None, ir.const(0, src.dtype)) and fetch_width(src, item.copy.dst, facts) * src.dtype.size >= 4
    )


def fetch_width(src: ir.View, dst: ir.View, facts: Facts) -> int:
    """The elements that one cp.async can move."""
    if not src.shape:
        return 1
    axis, extent = ir.AXES[len(src.shape) - 1], src.shape[-1]
    return min(vector_width(view, axis, extent, facts) for view in (src, dst))


class _Search:
    """Finds the candidates. Their addresses, and the path to them, must be known before the work ahead is done."""

    def __init__(self, kernel: ir.Kernel, facts: Facts) -> None:
        self.facts = facts
        self.accesses = ir.accesses_in(kernel.body)
        self.counts = Counter(access.buffer for access in self.accesses)
        self.unknown = ir.defined_in(kernel.body) | {ir.THREAD}
        written = {access.buffer.memory for access in self.accesses if access.writes}
        self.unknown |= {access.buffer for access in self.accesses if access.buffer.memory in written}

    def is_known_ahead(self, tree: Any) -> bool:
        return self.unknown.isdisjoint(ir.find(tree, ir.Leaf))

    def candidates(self, block: ir.Block, loop: ir.For | None) -> list[Candidate]:
        found: list[Candidate] = []
        for position, op in enumerate(block):
            if isinstance(op, ir.Let | ir.For | ir.If) and self.is_known_ahead(op.operands):
                self.unknown.difference_update(op.defined)
                for inner in op.blocks:
                    found += self.candidates(inner, op if isinstance(op, ir.For) else loop)
            elif isinstance(op, ir.Copy) and (uses := self.uses(op, block, position)):
                is_direct = loop is not None and block is loop.body
                found.append(Candidate(op, position, uses[0], uses[-1], block, loop, is_direct))
        return found

    def uses(self, copy: ir.Copy, block: ir.Block, position: int) -> list[int]:
        src, tile = copy.src, copy.dst.buffer
        is_load = src.buffer.scope is ir.Scope.GLOBAL and tile.scope is ir.Scope.SHARED and src.dtype is tile.dtype
        if not (is_load and self.is_known_ahead(src) and is_whole(copy.dst, self.facts)):
            return []
        others = self.counts[tile] - 1
        ahead = ((at, a) for at in range(position + 1, len(block)) for a in block[at].accesses() if a.buffer is tile)
        later = list(itertools.islice(ahead, others))
        is_alone = len(later) == others
        return [at for at, _ in later] if is_alone and not any(access.writes for _, access in later) else []


def _groups(chosen: list[Candidate], engine: ir.CopyEngine) -> list[list[Candidate]]:
    """The loads that share a pipeline. cp.async completes in order, so there a loop has just one."""
    groups: list[list[Candidate]] = []
    for item in chosen:
        for group in groups:
            in_step = group[0].last_use == item.last_use and item.position < min(other.first_use for other in group)
            if group[0].block is item.block and (not engine.is_bulk or in_step):
                group.append(item)
                break
        else:
            groups.append([item])
    return groups


def _rewrite(body: ir.Block, chosen: list[Candidate], engine: ir.CopyEngine, schedule: ir.Schedule) -> ir.Block:
    opening = ir.Builder()
    plans = []
    for group in _groups(chosen, engine):
        tiles = [item.copy.dst.buffer for item in group]
        pipeline = ir.Pipeline(
            f"{tiles[0].name}_ring" if len(tiles) == 1 else "tiles", _depth(group[0].loop, schedule), engine
        )
        staged = {tile: tile.replace(shape=(pipeline.depth, *tile.shape)) for tile in tiles}
        with opening.collect() as start:
            opening.emit(*map(ir.Alloc, staged.values()))
            barriers: tuple[ir.View, ...] = ()
            if engine.is_bulk:
                signals = ir.Buffer(
                    f"{pipeline.name}_barriers", ir.u64, (2, pipeline.depth), ir.Scope.SHARED, tiles[0].location
                )
                opening.emit(ir.Alloc(signals))
                barriers = (signals.whole(),)
            opening.emit(ir.Open(pipeline, tuple(tile.whole() for tile in staged.values()), barriers))
        plans.append(_Plan(group, pipeline, staged, start))

    def visit(block: ir.Block) -> list[ir.Op]:
        ops = [[op.map_blocks(visit)] for op in block]
        for plan in plans:
            if plan.group[0].block is block:
                plan.bracket(ops, engine)
        for position, op in enumerate(block):
            if isinstance(op, ir.Alloc) and any(op.buffer in plan.staged for plan in plans):
                ops[position] = [other for other in ops[position] if not isinstance(other, ir.Alloc)]
            for plan in plans:
                if not engine.is_bulk and op is plan.group[0].loop:
                    ops[position] = plan.start + ops[position]
        return [op for replacement in ops for op in replacement]

    return (*(op for plan in plans if engine.is_bulk for op in plan.start), *visit(body))


@dataclass
class _Plan:
    group: list[Candidate]
    pipeline: ir.Pipeline
    staged: dict[ir.Buffer, ir.Buffer]
    start: list[ir.Op]  # allocates the stages and opens the pipeline

    def bracket(self, ops: list[list[ir.Op]], engine: ir.CopyEngine) -> None:
        """Edit a block, given as the ops that stand for each of its original ones."""
        pipeline, free, stage = self.pipeline, ir.Var("stage"), ir.Var("stage")
        first, last = min(item.first_use for item in self.group), max(item.last_use for item in self.group)
        fetches: list[ir.Op] = [ir.Acquire(pipeline, free, location=self.group[0].copy.location)]
        for item in self.group:
            dst = self.at_stage(item.copy.dst, free)
            fetches.append(ir.Fetch(pipeline, item.copy.src, dst, engine, location=item.copy.location))
            ops[item.position] = [op for op in ops[item.position] if not isinstance(op, ir.Copy)]
        ops[self.group[-1].position] += [*fetches, ir.Commit(pipeline, location=fetches[-1].location)]
        for position in range(first, last + 1):
            ops[position] = [self.at_stage(op, stage) for op in ops[position]]
        ops[first].insert(0, ir.Wait(pipeline, stage, location=self.group[0].block[first].location))
        ops[last].append(ir.Release(pipeline))

    def at_stage(self, tree: Any, stage: ir.Var) -> Any:
        def index(node: Any) -> Any:
            if isinstance(node, ir.View) and node.buffer in self.staged:
                return node.replace(buffer=self.staged[node.buffer], indices=(stage, *node.indices))
            return node

        return ir.rewrite(tree, index)
