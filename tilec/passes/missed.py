"""Remarks on the fast paths that a kernel did not get. They are read off the passes' results, and change nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.boxes import is_whole
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.passes.mma.epilogue import warp_width
from tilec.targets.target import Target


def missed_fast_paths(stages: Mapping[str, ir.Kernel], target: Target) -> Iterator[ir.Remark]:
    """`stages` holds the kernel after each pass."""
    if not any(buffer.alias_group for buffer in ir.find(stages["specialise"].body, ir.Buffer)):
        return
    loading, storing = stages["multi_buffer_loads"], stages["stage_stores"]
    yield from _unpipelined(loading.body, None, Facts(loading), target)
    if tma.engine(storing, target):
        yield from _unstaged(storing, target)
    yield from _unvectorised(storing, stages["lower_to_threads"])


def _unpipelined(block: ir.Block, loop: ir.For | None, facts: Facts, target: Target) -> Iterator[ir.Remark]:
    for op in block:
        is_load = isinstance(op, ir.Copy) and (op.src.buffer.scope, op.dst.buffer.scope) == (
            ir.Scope.GLOBAL,
            ir.Scope.SHARED,
        )
        if (
            isinstance(op, ir.Copy)
            and is_load
            and loop
            and loop.annotations.get("num_stages", bool(ir.find(loop, ir.Gemm)))
        ):
            reason = _pipeline_obstacle(op, loop, facts, target)
            yield ir.Remark(op.location, f"`{op.src.buffer.name}` is not loaded ahead of the loop, because {reason}")
        for inner in op.blocks:
            yield from _unpipelined(inner, op if isinstance(op, ir.For) else loop, facts, target)


def _pipeline_obstacle(copy: ir.Copy, loop: ir.For, facts: Facts, target: Target) -> str:
    written = [access.buffer for access in loop.accesses() if access.writes]
    if copy.src.dtype is not copy.dst.dtype:
        return f"the copy converts {copy.src.dtype} to {copy.dst.dtype}"
    if not is_whole(copy.dst, facts):
        return f"the copy fills only a part of `{copy.dst.buffer.name}`"
    if written.count(copy.dst.buffer) > 1:
        return f"the loop also writes to `{copy.dst.buffer.name}`"
    if copy.src.buffer in written:
        return "the loop writes to it"
    if min(loop.annotations.get("num_stages", 2), 8) < 2:
        return "the loop has only one stage"
    if tma.obstacle(copy.src, facts):
        return "its rows are not known to be contiguous and aligned"
    return "the load depends on earlier work, stands under a condition, or fills a tile that is used elsewhere"


def _global_stores(loop: ir.Parallel) -> list[ir.Store]:
    return [store for store in ir.find(loop.body, ir.Store) if store.target.buffer.scope is ir.Scope.GLOBAL]


def _unstaged(kernel: ir.Kernel, target: Target) -> Iterator[ir.Remark]:
    needs = (
        "an aligned box of an array that the kernel touches only here"
        if kernel.schedule.staged_epilogue
        else "shared memory"
    )
    for loop in ir.find(kernel.body, ir.Parallel):
        for store in _global_stores(loop) if loop.layout and warp_width(loop.layout) else ():
            yield ir.Remark(store.location, f"`{store.target.buffer.name}` is not stored by TMA, which needs {needs}")


def _unvectorised(kernel: ir.Kernel, lowered: ir.Kernel) -> Iterator[ir.Remark]:
    """The accesses of tile ops that are still plain loads and stores in the end."""
    plain = {(op.location, view.buffer.name) for op in ir.ops_in(lowered.body) for view in _elements(op)}
    facts = Facts(kernel)
    for loop in ir.find(kernel.body, ir.Parallel):
        if loop.layout is None or loop.layout.register_count == 1:
            continue
        for op in ir.ops_in(loop.body):
            for view in _elements(op):
                indices = facts.expand(view.indices)
                if (op.location, view.buffer.name) in plain and set(loop.axes) & set(ir.find(indices, ir.Var)):
                    reason = _vector_obstacle(view, loop, facts)
                    yield ir.Remark(op.location, f"`{view.buffer.name}` moves one element at a time, because {reason}")


def _elements(op: ir.Op) -> list[ir.View]:
    views = [load.source for load in ir.find(op.operands, ir.Load)] + ([op.target] if isinstance(op, ir.Store) else [])
    return [view for view in views if view.buffer.scope is ir.Scope.GLOBAL]


def _vector_obstacle(view: ir.View, loop: ir.Parallel, facts: Facts) -> str:
    index = Linear.of(facts.expand(view.indices[-1]))
    terms = index.terms
    steps = [terms[axis] for axis in loop.axes if axis in terms]
    if 1 not in steps:
        return "neighbouring iterations are not neighbours in memory"
    rest = [term * scale for term, scale in terms.items() if term not in loop.axes]
    starts: list[ir.Expr | int] = [*rest, index.offset, *view.buffer.strides[:-1]]
    if not view.buffer.alignment or not all(facts.is_multiple(start, 2) for start in starts):
        return "its rows or its offset are not known to be aligned"
    return "the access is conditional, or the tile's layout gives a thread no neighbouring elements"
