"""Choose the instruction for each load whose completion the user's own synchronisation covers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.accesses import may_meet
from tilec.analysis.loads import thread_copy_obstacle
from tilec.analysis.ranges import Facts
from tilec.targets.target import Target


def choose_explicit_loads(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A producer's copies into its stage become fetches. A TMA load that TMA can't do is finished at once.

    acquire tiles as stage                  acquire tiles as stage
    copy A[...] -> a[stage]         =>      fetch A[...] -> a[stage], by TMA or else cp.async
    commit tiles                            commit tiles

    tma_load B[...] -> b, full      =>      copy B[...] -> b;  barrier
    """
    if not ir.find(kernel.body, ir.TmaLoad) and not ir.find(kernel.body, ir.Open):
        return kernel
    engines = _Engines(kernel, target)
    fetchable = {
        copy: pipeline for role in ir.find(kernel.body, ir.Role) for copy, pipeline in _fetchable(role, engines)
    }

    def choose(op: Any) -> Any:
        if isinstance(op, ir.TmaLoad) and not ((best := engines.best(op)) and best.is_bulk):
            return [ir.Copy(op.src, op.dst, location=op.location), ir.Barrier(location=op.location)]
        if isinstance(op, ir.Copy) and op in fetchable and (engine := engines.best(op)):
            return ir.Fetch(fetchable[op], op.src, op.dst, engine, location=op.location)
        return op

    body = ir.rewrite_ops(kernel.body, choose)
    return kernel.replace(requires=(*kernel.requires, *engines.requires)).with_body(body, engines.remarks)


class _Engines:
    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        self.facts = Facts(kernel)
        self.bulk, self.by_threads = tma.engine(kernel, target), target.generation.thread_copy
        self.written = {access.buffer.memory for access in ir.accesses_in(kernel.body) if access.writes}
        self.openings = ir.find(kernel.body, ir.Open)
        self.requires: list[ir.Expr] = []
        self.remarks: list[ir.Remark] = []

    def best(self, load: ir.Copy | ir.TmaLoad) -> ir.CopyEngine | None:
        src, dst = load.src, load.dst
        if src.dtype is not dst.dtype:
            obstacle: str | None = "it changes the type"
        elif src.buffer.memory in self.written:
            obstacle = "the kernel also writes that array"
        else:
            obstacle = tma.obstacle(src, self.facts) or tma.tile_obstacle(dst, self.facts)
        if self.bulk and obstacle is None:
            self.requires += tma.requirements(src.buffer)
            return self.bulk
        if self.bulk:
            self.remarks.append(ir.Remark(load.location, f"TMA does not load this tile, because {obstacle}"))
        is_plain = src.dtype is dst.dtype and src.buffer.memory not in self.written
        return self.by_threads if is_plain and not thread_copy_obstacle(src, dst, self.by_threads, self.facts) else None


def _fetchable(role: ir.Role, engines: _Engines) -> Iterator[tuple[ir.Copy, ir.Pipeline]]:
    """The copies from global memory into a stage, where the role leaves that part alone until it commits."""
    produced = {op.pipeline for op in ir.find(role.body, ir.Acquire)}
    views = [access.view for access in ir.accesses_in(role.body)]
    for copy, new_in_iteration in _copies(role.body, set()):
        pipelines = [op.pipeline for op in engines.openings if copy.dst.buffer in (tile.buffer for tile in op.tiles)]
        if copy.src.buffer.scope is not ir.Scope.GLOBAL or len(pipelines) != 1 or pipelines[0] not in produced:
            continue
        stage = copy.dst.indices[0]
        rivals = [view for view in views if view.buffer is copy.dst.buffer and view.indices[0] == stage]
        if stage in new_in_iteration and sum(may_meet(copy.dst, view, engines.facts) for view in rivals) == 1:
            yield copy, pipelines[0]


def _copies(block: ir.Block, defined: set[ir.Node]) -> Iterator[tuple[ir.Copy, set[ir.Node]]]:
    """The role's own copies, each with the variables that are new in this iteration of its innermost loop."""
    defined = defined | {leaf for op in block if not op.blocks for leaf in op.defined}
    for op in block:
        if isinstance(op, ir.Copy):
            yield op, defined
        for inner in () if isinstance(op, ir.Role) else op.blocks:
            yield from _copies(inner, set() if isinstance(op, ir.For | ir.While) else defined)
