"""Lower GEMMs to wgmma."""

from __future__ import annotations

from collections.abc import Sequence

from tilec import ir
from tilec.passes.lower.context import Context
from tilec.passes.lower.operands import corner_of, operand_type, packed, pairs_at
from tilec.passes.mma.operands import Operand, tensor_operands


def lower_wgmma(context: Context, gemm: ir.Gemm) -> None:
    corner, pairs = corner_of(context, gemm.planned), packed(context, gemm.a)
    build, facts, plan = context.build, context.facts, gemm.planned
    a, b = tensor_operands(gemm)

    def descriptor(operand: Operand, at: ir.Expr, k: ir.Expr) -> ir.Apply:
        return ir.Apply(".descriptor", (operand.view.buffer, *facts.simplify_view(operand.view[at, k]).indices))

    function, in_shared = ("tc::hw::wgmma_rs", [b]) if pairs else ("tc::hw::wgmma_ss", [a, b])
    template = (operand_type(plan), plan.width, *(operand.is_transposed(facts) for operand in in_shared))
    accumulate = build.let(gemm.accumulate, "accumulate")
    for registers in (context.storage(gemm.c.buffer), *([pairs] if pairs else [])):
        build.intrinsic("tc::hw::pin", registers)
    if plan.awaits_ping_pong:
        build.intrinsic("tc::ping_pong_wait")
    build.intrinsic("tc::hw::wgmma_fence")
    with (
        context.count(gemm.a.shape[1], "kk", plan.step) as k,
        context.count(plan.part[0], "m", plan.slab) as m,
        context.count(plan.part[1], "n", plan.width) as n,
    ):
        left = pairs_at(context, gemm, pairs, m, k) if pairs else descriptor(a, corner[0] + m, k)
        accumulator = ir.Address(context.register(gemm.c.buffer, (m, n)))
        right = descriptor(b, corner[1] + n, k)
        build.intrinsic(function, accumulator, left, right, ir.call("or", accumulate, k > 0), template=template)
    build.intrinsic("tc::hw::wgmma_commit")
    if not plan.asynchronous:
        await_gemms(context, 0, [gemm.c])
        if pairs:
            build.intrinsic("tc::hw::pin", pairs)


def await_gemms(context: Context, pending: int, results: Sequence[ir.View]) -> None:
    context.build.intrinsic("tc::hw::wgmma_wait", template=(pending,))
    for result in results:
        context.build.intrinsic("tc::hw::pin", context.storage(result.buffer))
