"""Lower GEMMs to ldmatrix and mma.sync."""

from __future__ import annotations

from tilec import ir
from tilec.passes.lower.context import Context
from tilec.passes.lower.operands import corner_of, operand_type, packed, pairs_at
from tilec.passes.mma.operands import Operand, tensor_operands


def lower_mma(context: Context, gemm: ir.Gemm) -> None:
    corner, pairs = corner_of(context, gemm.planned), packed(context, gemm.a)
    if gemm.planned.double_buffered:
        _double_buffered_mma(context, gemm, corner)
        return
    build, plan, accumulator = context.build, gemm.planned, context.storage(gemm.c.buffer)
    a, b = tensor_operands(gemm)
    height, width = plan.part
    if gemm.accumulate != ir.TRUE:
        with build.when(ir.call("not", gemm.accumulate)), context.count(accumulator.size, "i") as register:
            build.store(accumulator[register], 0)

    with context.count(gemm.a.shape[1], "kk", plan.step) as k:
        right = build.alloc(f"{b.view.buffer.name}_registers", ir.u32, (width // 4,), ir.Scope.LOCAL)
        _load_right(context, b, right, corner[1], k, width)
        with context.count(height, "m", 16) as m:
            if pairs:
                left = pairs_at(context, gemm, pairs, m, k)
            else:
                left = ir.Address(build.alloc(f"{a.view.buffer.name}_registers", ir.u32, (4,), ir.Scope.LOCAL)[0])
                _load_matrices(context, a, left.element, (corner[0] + m, k), 16, k_first=False)
            _multiply_row(context, gemm, m, left, right)


def hold_operands(context: Context, gemm: ir.Gemm) -> None:
    """Beside a double-buffered GEMM's accumulator, make room for the step that it owes. Zeros stand for none."""
    context.held[gemm.c.buffer] = _step_registers(context, gemm, "held")
    _clear_held(context, gemm.c.buffer)


def drain_gemm(context: Context, accumulator: ir.Buffer) -> None:
    _multiply_held(context, accumulator)
    _clear_held(context, accumulator)


def _double_buffered_mma(context: Context, gemm: ir.Gemm, corner: tuple[ir.Expr, ir.Expr]) -> None:
    """Each step's operands are loaded, and then the step before is multiplied."""
    (a, b), (height, width), build = tensor_operands(gemm), gemm.planned.part, context.build
    with context.count(gemm.a.shape[1], "kk", gemm.planned.step) as k:
        left, right = loaded = _step_registers(context, gemm, "next")
        _load_right(context, b, right, corner[1], k, width)
        with context.count(height, "m", 16) as m:
            _load_matrices(context, a, left[m // 4], (corner[0] + m, k), 16, k_first=False)
        _multiply_held(context, gemm.c.buffer)
        for held, registers in zip(context.held[gemm.c.buffer], loaded, strict=True):
            with context.count(held.size, "i") as register:
                build.store(held[register], registers[register].load())


def _step_registers(context: Context, gemm: ir.Gemm, suffix: str) -> list[ir.Buffer]:
    pairs = zip((gemm.a, gemm.b), gemm.planned.part, strict=True)
    return [context.build.alloc(f"{view.buffer.name}_{suffix}", ir.u32, (n // 4,), ir.Scope.LOCAL) for view, n in pairs]


def _multiply_held(context: Context, accumulator: ir.Buffer) -> None:
    gemm, (left, right) = context.double_buffered[accumulator], context.held[accumulator]
    with context.count(gemm.planned.part[0], "m", 16) as m:
        _multiply_row(context, gemm, m, ir.Address(left[m // 4]), right)


def _clear_held(context: Context, accumulator: ir.Buffer) -> None:
    for held in context.held[accumulator]:
        with context.count(held.size, "i") as register:
            context.build.store(held[register], 0)


def _multiply_row(context: Context, gemm: ir.Gemm, row: ir.Expr, left: ir.Address, right: ir.Buffer) -> None:
    with context.count(gemm.planned.part[1], "n", 8) as n:
        piece = ir.Address(context.register(gemm.c.buffer, (row, n)))
        operands = piece, left, ir.Address(right[n // 4])
        context.build.intrinsic("tc::hw::mma", *operands, template=(operand_type(gemm.planned),))


def _load_right(context: Context, b: Operand, registers: ir.Buffer, column: ir.Expr, k: ir.Expr, width: int) -> None:
    across = 8 if width % 16 else 16
    with context.count(width, "n", across) as n:
        _load_matrices(context, b, registers[n // 4], (column + n, k), across, k_first=True)


def _load_matrices(
    context: Context, operand: Operand, registers: ir.View, corner: tuple[ir.Expr, ir.Expr], extent: int, k_first: bool
) -> None:
    """ldmatrix `extent` x one step of an operand, as matrices of 8 rows of 16 bytes. Each lane points at one row.

    mma wants A's matrices in order along M and then K, and B's along K and then N.
    """
    count, transposed = extent // 4, operand.is_transposed(context.facts)
    matrix, row = ir.THREAD // 8 % count, ir.THREAD % 8
    along, deep = (matrix // 2, matrix % 2) if k_first else (matrix % 2, matrix // 2)
    at = corner[0] + along * 8 + (ir.const(0) if transposed else row)
    k = corner[1] + deep * (operand.plan.step // 2) + (row if transposed else ir.const(0))
    operands = ir.Address(registers), context.address(operand.view[at, k], named=True)
    context.build.intrinsic("tc::hw::ldmatrix", *operands, template=(count, transposed))
