"""Remarks on the fast paths that a kernel did not get. They are read off the passes' results, and change nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tilec.ir import Block, Copy, Expr, For, Gemm, Kernel, Load, Op, Parallel, Scope, Store, Var, View, find, ops_in
from tilec.ir.boxes import is_whole
from tilec.ir.facts import Facts
from tilec.ir.linear import Linear
from tilec.ir.program import Remark
from tilec.passes import tma
from tilec.passes.staged_stores import warp_width
from tilec.passes.target import Target

GENERAL = "this variant is for arguments that meet no other's `requires`, so it has no vector access, cp.async or TMA"


def missed_fast_paths(stages: Mapping[str, Kernel], target: Target) -> Iterator[Remark]:
    """`stages` holds the kernel after each pass."""
    if not target.specialised:
        yield Remark(None, GENERAL)
        return
    loading, storing = stages["derive_pipelines"], stages["stage_stores"]
    yield from _unpipelined(loading.body, None, Facts(loading), target)
    if target.is_hopper and storing.annotations.get("tma", True):
        yield from _unstaged(storing, target)
    yield from _unvectorised(storing, stages["lower_to_threads"])


def _unpipelined(block: Block, loop: For | None, facts: Facts, target: Target) -> Iterator[Remark]:
    for op in block:
        is_load = isinstance(op, Copy) and (op.src.buffer.scope, op.dst.buffer.scope) == (Scope.GLOBAL, Scope.SHARED)
        if isinstance(op, Copy) and is_load and loop and loop.annotations.get("num_stages", bool(find(loop, Gemm))):
            reason = _pipeline_obstacle(op, loop, facts, target)
            yield Remark(op.location, f"`{op.src.buffer.name}` is not loaded ahead of the loop, because {reason}")
        for inner in op.blocks:
            yield from _unpipelined(inner, op if isinstance(op, For) else loop, facts, target)


def _pipeline_obstacle(copy: Copy, loop: For, facts: Facts, target: Target) -> str:
    written = [access.buffer for access in loop.accesses() if access.writes]
    if copy.src.dtype is not copy.dst.dtype:
        return f"the copy converts {copy.src.dtype} to {copy.dst.dtype}"
    if not is_whole(copy.dst, facts):
        return f"the copy fills only a part of `{copy.dst.buffer.name}`"
    if written.count(copy.dst.buffer) > 1:
        return f"the loop also writes to `{copy.dst.buffer.name}`"
    if copy.src.buffer in written:
        return "the loop writes to it"
    if min(loop.annotations.get("num_stages", 2), target.max_stages) < 2:
        return "the loop has only one stage"
    if tma.obstacle(copy.src, facts):
        return "its rows are not known to be contiguous and aligned"
    return "the load depends on earlier work, stands under a condition, or fills a tile that is used elsewhere"


def _global_stores(loop: Parallel) -> list[Store]:
    return [store for store in find(loop.body, Store) if store.target.buffer.scope is Scope.GLOBAL]


def _unstaged(kernel: Kernel, target: Target) -> Iterator[Remark]:
    needs = "an aligned box of an array that the kernel touches only here" if target.staged_stores else "shared memory"
    for loop in find(kernel.body, Parallel):
        for store in _global_stores(loop) if loop.layout and warp_width(loop.layout) else ():
            yield Remark(store.location, f"`{store.target.buffer.name}` is not stored by TMA, which needs {needs}")


def _unvectorised(kernel: Kernel, lowered: Kernel) -> Iterator[Remark]:
    """The accesses of tile ops that are still plain loads and stores in the end."""
    plain = {(op.location, view.buffer.name) for op in ops_in(lowered.body) for view in _elements(op)}
    facts = Facts(kernel)
    for loop in find(kernel.body, Parallel):
        if loop.layout is None or loop.layout.slot_count == 1:
            continue
        for op in ops_in(loop.body):
            for view in _elements(op):
                indices = facts.expand(view.indices)
                if (op.location, view.buffer.name) in plain and set(loop.axes) & set(find(indices, Var)):
                    reason = _vector_obstacle(view, loop, facts)
                    yield Remark(op.location, f"`{view.buffer.name}` moves one element at a time, because {reason}")


def _elements(op: Op) -> list[View]:
    views = [load.source for load in find(op.operands, Load)] + ([op.target] if isinstance(op, Store) else [])
    return [view for view in views if view.buffer.scope is Scope.GLOBAL]


def _vector_obstacle(view: View, loop: Parallel, facts: Facts) -> str:
    index = Linear.of(facts.expand(view.indices[-1]))
    terms = index.terms
    steps = [terms[axis] for axis in loop.axes if axis in terms]
    if 1 not in steps:
        return "neighbouring iterations are not neighbours in memory"
    rest = [term * scale for term, scale in terms.items() if term not in loop.axes]
    starts: list[Expr | int] = [*rest, index.offset, *view.buffer.strides[:-1]]
    if not view.buffer.alignment or not all(facts.is_multiple(start, 2) for start in starts):
        return "its rows or its offset are not known to be aligned"
    return "the access is conditional, or the tile's layout gives a thread no neighbouring elements"
