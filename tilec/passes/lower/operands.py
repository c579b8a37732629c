"""What both tensor-core instructions need to know of a GEMM's operands."""

from __future__ import annotations

from tilec import ir
from tilec.passes.lower.context import Context
from tilec.targets.target import WARP


def corner_of(context: Context, plan: ir.GemmPlan) -> tuple[ir.Expr, ir.Expr]:
    """Where this warp's or warpgroup's part of the result begins."""
    worker = context.warp // (plan.instruction.threads // WARP)
    return (
        context.let(worker % plan.rows * plan.part[0], "first_row"),
        context.let(worker // plan.rows % plan.columns * plan.part[1], "first_column"),
    )


def operand_type(plan: ir.GemmPlan) -> ir.DType | str:
    return "tc::tf32" if plan.dtype is ir.f32 else plan.dtype


def packed(context: Context, a: ir.View) -> ir.Buffer | None:
    """A left operand that is a fragment, as pairs of elements in 32-bit registers."""
    if a.buffer.scope is not ir.Scope.FRAGMENT:
        return None
    halves = context.storage(a.buffer)
    pairs = context.build.alloc(f"{a.buffer.name}_pairs", ir.u32, (halves.size // 2,), ir.Scope.LOCAL)
    context.build.intrinsic("tc::pack_pairs", pairs, halves)
    return pairs


def pairs_at(context: Context, gemm: ir.Gemm, pairs: ir.Buffer, row: ir.Expr, k: ir.Expr) -> ir.Address:
    return ir.Address(pairs[context.register(gemm.a.buffer, (row, k)).indices[0] // 2])
