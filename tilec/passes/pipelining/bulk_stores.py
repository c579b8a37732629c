"""Give TMA the stores that a role of a warp or two would make."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import groups_of
from tilec.targets.target import WARPGROUP, Target

FEWEST_VECTORS = 8  # for each thread. It moves fewer in the time that TMA takes to answer.


def store_by_tma(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """So few threads, with so few registers, move one vector at a time, while the other roles wait for the tile.

    role 480 to 511                          role 480 to 511
      copy s -> Y[row + _0, _1]      =>        if row >= 0:  tma_store s -> Y[row + _0, _1]
                                               else:         copy s -> Y[row + _0, _1]
    """
    if not ir.find(kernel.body, ir.Role) or not tma.engine(kernel, target):
        return kernel
    facts, groups = Facts(kernel), groups_of(kernel)
    requires: list[ir.Expr] = []
    remarks: list[ir.Remark] = []

    def choose(op: Any) -> Any:
        if not isinstance(op, ir.Copy) or not _is_long_store(op, len(groups[op])):
            return op
        if reason := _obstacle(op, facts):
            remarks.append(ir.Remark(op.location, f"TMA does not store this tile, because {reason}"))
            return op
        requires.extend(tma.requirements(op.dst.buffer))
        store, tests = ir.TmaStore(op.src, op.dst, location=op.location), tma.starts_within(op.dst, facts)
        return ir.If(ir.all_of(tests), (store,), (op,), location=op.location) if tests else store

    body = ir.rewrite_ops(kernel.body, choose)
    return kernel.replace(requires=(*kernel.requires, *requires)).with_body(body, remarks)


def _is_long_store(copy: ir.Copy, threads: int) -> bool:
    is_store = copy.src.buffer.scope is ir.Scope.SHARED and copy.dst.buffer.scope is ir.Scope.GLOBAL
    return is_store and threads < WARPGROUP and copy.src.bytes >= FEWEST_VECTORS * VECTOR_BYTES * threads


def _obstacle(copy: ir.Copy, facts: Facts) -> str | None:
    src, dst = copy.src, copy.dst
    if src.dtype is not dst.dtype:
        return "it changes the type"
    if not facts.is_multiple(dst.buffer.shape[-1], dst.dtype.count_in(tma.ALIGNMENT)):  # TMA clips only to those
        return f"the array's rows are not known to end on {tma.ALIGNMENT}-byte boundaries"
    if src.padding is not None or tma.tile_obstacle(src, facts):
        return "it can't be cut into aligned boxes"
    return tma.obstacle(dst, facts)
