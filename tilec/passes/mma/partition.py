"""Divide the result of a GEMM among the workers of an instruction: its warpgroups, warps or threads."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.linear import divisors


def partition(
    instruction: ir.MmaInstruction, dtype: ir.DType, shape: tuple[int, int], threads: int, whole_rows: bool
) -> ir.GemmPlan | None:
    """The best way to split the result, or None if the instruction can't cover it.

    With `whole_rows`, each row stays within one warp where possible, which row reductions and chained GEMMs like.
    """
    if threads % instruction.threads:
        return None
    workers = threads // instruction.threads
    plans = [
        ir.GemmPlan(instruction, dtype, shape, rows, columns, threads, instruction.widest)
        for rows in divisors(workers)
        for columns in divisors(workers // rows)
        if shape[0] % (rows * instruction.rows) == shape[1] % (columns * instruction.column_unit) == 0
        or instruction.is_scalar
    ]

    def cost(plan: ir.GemmPlan) -> tuple[int, ...]:
        height, width = plan.part
        by_rows = instruction.is_async or (whole_rows and not instruction.is_scalar)
        return height * width, plan.columns if by_rows else height + width, plan.rows * plan.columns, plan.rows

    return min(plans, key=cost, default=None)
