"""Let the loads of a loop run ahead of it. `ir/pipelines.py` explains the ops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.loads import TileLoad, plan_loads
from tilec.targets.target import Target


def multi_buffer_loads(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """In each loop that has a GEMM, or asks for stages, turn the loads into a pipeline.

                                        open tiles, depth 4
    for k in range(n)                   for k in range(n)
      copy A[...] -> a                    acquire tiles as free;  fetch A[...] -> a[free];  fetch B[...] -> b[free]
      copy B[...] -> b            =>      commit tiles
      gemm a, b, c                        wait tiles as stage;  gemm a[stage], b[stage], c;  release tiles

    Loads that are last used by the same op share a pipeline. TMA does them if it can; otherwise cp.async.
    """
    engine, loads, remarks = plan_loads(kernel, target)
    if engine.is_bulk:
        needs = [need for load in loads for need in tma.requirements(load.copy.src.buffer)]
        kernel = kernel.replace(requires=(*kernel.requires, *needs))
    return kernel.with_body(_rewrite(kernel.body, loads, engine) if loads else kernel.body, remarks)


def _groups(loads: list[TileLoad], engine: ir.CopyEngine) -> list[list[TileLoad]]:
    """The loads that share a pipeline. cp.async completes in order, so there a loop has just one."""
    groups: list[list[TileLoad]] = []
    for load in loads:
        for group in groups:
            in_step = group[0].readers[-1] == load.readers[-1] and load.position < min(
                other.readers[0] for other in group
            )
            if group[0].block is load.block and (not engine.is_bulk or in_step):
                group.append(load)
                break
        else:
            groups.append([load])
    return groups


def _rewrite(body: ir.Block, loads: list[TileLoad], engine: ir.CopyEngine) -> ir.Block:
    opening = ir.Builder()
    plans = []
    for group in _groups(loads, engine):
        tiles = [load.copy.dst.buffer for load in group]
        name = f"{tiles[0].name}_pipeline" if len(tiles) == 1 else "tiles"
        pipeline = ir.Pipeline(name, group[0].stages, engine)
        staged = {tile: tile.replace(shape=(pipeline.depth, *tile.shape)) for tile in tiles}
        with opening.collect() as start:
            opening.emit(*map(ir.Alloc, staged.values()))
            barriers: tuple[ir.View, ...] = ()
            if engine.is_bulk:
                signals = ir.Buffer(f"{name}_barriers", ir.u64, (2, pipeline.depth), ir.Scope.SHARED, tiles[0].location)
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
    group: list[TileLoad]
    pipeline: ir.Pipeline
    staged: dict[ir.Buffer, ir.Buffer]
    start: list[ir.Op]  # allocates the stages and opens the pipeline

    def bracket(self, ops: list[list[ir.Op]], engine: ir.CopyEngine) -> None:
        """Edit a block, given as the ops that stand for each of its original ones."""
        name = f"{self.group[0].copy.dst.buffer.name}_stage" if len(self.group) == 1 else "stage"
        pipeline, free, stage = self.pipeline, ir.Var(name), ir.Var(name)
        first, last = min(load.readers[0] for load in self.group), max(load.readers[-1] for load in self.group)
        fetches: list[ir.Op] = [ir.Acquire(pipeline, free, location=self.group[0].copy.location)]
        for load in self.group:
            dst = self.at_stage(load.copy.dst, free)
            fetches.append(ir.Fetch(pipeline, load.copy.src, dst, engine, location=load.copy.location))
            ops[load.position] = [op for op in ops[load.position] if not isinstance(op, ir.Copy)]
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
