"""Let loads that no pipeline serves wait for memory together."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.targets.target import Target


def batch_loads(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A load moves up to the one before it, past GEMMs that don't concern it. They then share one barrier too.

    copy X[...] -> a                copy X[...] -> a
    gemm q, a, s            =>      copy Y[...] -> b
    copy Y[...] -> b                gemm q, a, s

    That takes no more shared memory where `a` is still needed after the second load.
    """
    if not ir.find(kernel.body, ir.Gemm) or has_explicit_schedule(kernel.body):
        return kernel

    def visit(block: ir.Block) -> list[ir.Op]:
        ops: list[ir.Op] = []
        for position, op in enumerate(block):
            at = len(ops)
            while _is_load(op) and at and isinstance(ops[at - 1], ir.Gemm) and _are_apart(op, ops[at - 1]):
                at -= 1
            joins = 0 < at < len(ops) and _is_load(ops[at - 1]) and _is_read_next(ops[at - 1], block[position:])
            ops.insert(at if joins else len(ops), op if op.collective else op.map_blocks(visit))
        return ops

    return kernel.with_body(visit(kernel.body))


def _is_load(op: ir.Op) -> bool:
    return isinstance(op, ir.Copy) and (op.src.buffer.scope, op.dst.buffer.scope) == (ir.Scope.GLOBAL, ir.Scope.SHARED)


def _is_read_next(load: ir.Op, later: ir.Block) -> bool:
    tiles = {access.buffer for access in load.accesses() if access.writes}
    return next((access.reads for access in ir.accesses_in(later) if access.buffer in tiles), False)


def _are_apart(one: ir.Op, other: ir.Op) -> bool:
    pairs = ((mine, theirs) for mine in one.accesses() for theirs in other.accesses() if mine.writes or theirs.writes)
    return all(mine.buffer.memory != theirs.buffer.memory for mine, theirs in pairs)
