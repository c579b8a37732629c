"""What both tensor-core instructions need to know of a product's operands."""

from __future__ import annotations

from tilec.ir import Buffer, Expr, Gemm, Scope, View, f32, u32
from tilec.ir.thread_ops import Address
from tilec.passes.gemm_plans import GemmPlan
from tilec.passes.lower.context import Context
from tilec.passes.target import WARP, WARPGROUP


def corner_of(context: Context, plan: GemmPlan) -> tuple[Expr, Expr]:
    """Where this warp's or warpgroup's part of the result begins."""
    worker = context.warp // (WARPGROUP // WARP if plan.instruction == "wgmma" else 1)
    return (
        context.let(worker % plan.rows * plan.part[0], "first_row"),
        context.let(worker // plan.rows % plan.columns * plan.part[1], "first_column"),
    )


def type_name(plan: GemmPlan) -> str:
    return "tc::tf32" if plan.dtype is f32 else plan.dtype.cuda


def packed(context: Context, a: View) -> Buffer | None:
    """A left operand that is a fragment, as pairs of elements in 32-bit registers."""
    if a.buffer.scope is not Scope.FRAGMENT:
        return None
    halves = context.storage(a.buffer)
    pairs = context.build.alloc(f"{a.buffer.name}_pairs", u32, (halves.size // 2,), Scope.LOCAL)
    context.build.intrinsic("tc::pack_pairs", pairs, halves)
    return pairs


def pairs_at(context: Context, gemm: Gemm, pairs: Buffer, row: Expr, k: Expr) -> Address:
    return Address(pairs[context.slot(gemm.a.buffer, (row, k)).indices[0] // 2])
