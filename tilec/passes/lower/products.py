"""Lower products to tensor-core instructions."""

from __future__ import annotations

from collections.abc import Sequence

from tilec.ir import THREAD, TRUE, Buffer, Expr, Gemm, Scope, View, call, const, f32, u32
from tilec.ir.thread_ops import Address, Apply
from tilec.passes.gemm_operands import Operand, tensor_operands
from tilec.passes.gemm_plans import GemmPlan
from tilec.passes.lower.context import Context
from tilec.passes.target import WARP, WARPGROUP


def lower_gemm(context: Context, gemm: Gemm) -> None:
    plan: GemmPlan = gemm.plan
    worker = context.warp // (WARPGROUP // WARP if plan.instruction == "wgmma" else 1)
    corner = (
        context.let(worker % plan.rows * plan.part[0], "first_row"),
        context.let(worker // plan.rows % plan.columns * plan.part[1], "first_column"),
    )
    (_wgmma if plan.instruction == "wgmma" else _mma)(context, gemm, corner, _packed(context, gemm.a))


def await_gemms(context: Context, pending: int, results: Sequence[View]) -> None:
    context.build.intrinsic(f"tc::hw::wgmma_wait<{pending}>")
    for result in results:
        context.build.intrinsic("tc::hw::pin", context.storage(result.buffer))


def _type_name(plan: GemmPlan) -> str:
    return "tc::tf32" if plan.dtype is f32 else plan.dtype.cuda


def _packed(context: Context, a: View) -> Buffer | None:
    """A left operand that is a fragment, as pairs of elements in 32-bit registers."""
    if a.buffer.scope is not Scope.FRAGMENT:
        return None
    halves = context.storage(a.buffer)
    pairs = context.build.alloc(f"{a.buffer.name}_pairs", u32, (halves.size // 2,), Scope.LOCAL)
    context.build.intrinsic("tc::pack_pairs", pairs, halves)
    return pairs


def _pairs_at(context: Context, gemm: Gemm, pairs: Buffer, row: Expr, k: Expr) -> Address:
    return Address(pairs[context.slot(gemm.a.buffer, (row, k)).indices[0] // 2])


def _wgmma(context: Context, gemm: Gemm, corner: tuple[Expr, Expr], pairs: Buffer | None) -> None:
    build, facts, plan = context.build, context.facts, gemm.plan
    a, b = tensor_operands(gemm)

    def descriptor(operand: Operand, at: Expr, k: Expr) -> Apply:
        return Apply(".descriptor", (operand.view.buffer, *facts.simplify_view(operand.view[at, k]).indices))

    flags = [str(operand.is_transposed(facts)).lower() for operand in ((b,) if pairs else (a, b))]
    function = f"tc::hw::wgmma_{'rs' if pairs else 'ss'}<{_type_name(plan)}, {plan.width}, {', '.join(flags)}>"
    accumulate = build.let(gemm.accumulate, "accumulate")
    for registers in (context.storage(gemm.c.buffer), *([pairs] if pairs else [])):
        build.intrinsic("tc::hw::pin", registers)
    if plan.takes_turn:
        build.intrinsic("tc::take_turn")
    build.intrinsic("tc::hw::wgmma_fence")
    with (
        context.count(gemm.a.shape[1], "kk", plan.step) as k,
        context.count(plan.part[0], "m", plan.slab) as m,
        context.count(plan.part[1], "n", plan.width) as n,
    ):
        left = _pairs_at(context, gemm, pairs, m, k) if pairs else descriptor(a, corner[0] + m, k)
        sums = Address(context.slot(gemm.c.buffer, (m, n)))
        build.intrinsic(function, sums, left, descriptor(b, corner[1] + n, k), call("or", accumulate, k > 0))
    build.intrinsic("tc::hw::wgmma_commit")
    if not plan.asynchronous:
        await_gemms(context, 0, [gemm.c])
        if pairs:
            build.intrinsic("tc::hw::pin", pairs)


def _mma(context: Context, gemm: Gemm, corner: tuple[Expr, Expr], pairs: Buffer | None) -> None:
    build, plan, sums = context.build, gemm.plan, context.storage(gemm.c.buffer)
    a, b = tensor_operands(gemm)
    height, width = plan.part
    if gemm.accumulate != TRUE:
        with build.when(call("not", gemm.accumulate)), context.count(sums.size, "i") as slot:
            build.store(sums[slot], 0)

    with context.count(gemm.a.shape[1], "kk", plan.step) as k:
        right = build.alloc(f"{b.view.buffer.name}_registers", u32, (width // 4,), Scope.LOCAL)
        across = 8 if width % 16 else 16
        with context.count(width, "n", across) as n:
            _load_matrices(context, b, right[n // 4], (corner[1] + n, k), across, k_first=True)
        with context.count(height, "m", 16) as m:
            if pairs:
                left = _pairs_at(context, gemm, pairs, m, k)
            else:
                left = Address(build.alloc(f"{a.view.buffer.name}_registers", u32, (4,), Scope.LOCAL)[0])
                _load_matrices(context, a, left.element, (corner[0] + m, k), 16, k_first=False)
            with context.count(width, "n", 8) as n:
                piece = Address(context.slot(gemm.c.buffer, (m, n)))
                build.intrinsic(f"tc::hw::mma<{_type_name(plan)}>", piece, left, Address(right[n // 4]))


def _load_matrices(
    context: Context, operand: Operand, registers: View, corner: tuple[Expr, Expr], extent: int, k_first: bool
) -> None:
    """ldmatrix `extent` x one step of an operand, as matrices of 8 rows of 16 bytes. Each lane points at one row.

    mma wants A's matrices in order along M and then K, and B's along K and then N.
    """
    count, transposed = extent // 4, operand.is_transposed(context.facts)
    matrix, row = THREAD // 8 % count, THREAD % 8
    along, deep = (matrix // 2, matrix % 2) if k_first else (matrix % 2, matrix // 2)
    at = corner[0] + along * 8 + (const(0) if transposed else row)
    k = corner[1] + deep * (operand.plan.step // 2) + (row if transposed else const(0))
    function = f"tc::hw::ldmatrix<{count}, {str(transposed).lower()}>"
    context.build.intrinsic(function, Address(registers), context.address(operand.view[at, k]))
