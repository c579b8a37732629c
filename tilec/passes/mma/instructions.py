"""Choose each GEMM's instruction."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilec import ir
from tilec.analysis.resources import widest_fitting
from tilec.analysis.thread_groups import ThreadGroup, groups_of, has_explicit_schedule
from tilec.passes.mma.partition import partition
from tilec.targets.generations import FMA
from tilec.targets.target import MAX_THREADS, WARPGROUP, Target, launch_registers


def choose_gemm_instructions(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Use the first of the target's instructions that the shape and types allow, or else ordinary arithmetic.

    gemm a=x:128x64, b=w:64x256, c=acc     =>     gemm ..., plan=wgmma<float16, 2x1>
    """
    gemms = ir.find(kernel.body, ir.Gemm)
    if not gemms:
        return kernel
    remarks: list[ir.Remark] = []
    whole_rows = len({gemm.c.buffer for gemm in gemms}) > 1 or bool(ir.find(kernel.body, ir.Reduce))
    groups = groups_of(kernel)
    producer = 0 if has_explicit_schedule(kernel.body) else WARPGROUP  # that the schedule may yet gain
    warpgroups = -(-min(kernel.compute_threads + producer, MAX_THREADS) // WARPGROUP)
    registers = launch_registers(warpgroups * WARPGROUP, 1)

    def choose(op: Any) -> Any:
        if not isinstance(op, ir.Gemm):
            return op
        plan = _plan(op, groups[op], kernel, target, whole_rows or op.annotations.get("policy") == "rows")
        if reason := _why_no_better(op, plan, permitted_instructions(kernel, target)[0], target):
            remarks.append(ir.Remark(op.location, reason))
        return op.replace(plan=dataclasses.replace(plan, widest=widest_fitting(plan.instruction, registers)))

    return kernel.with_body(ir.rewrite(kernel.body, choose), remarks)


def _why_no_better(gemm: ir.Gemm, plan: ir.GemmPlan, best: ir.MmaInstruction, target: Target) -> str | None:
    """Exact float32 and wider types are not for tensor cores, and need no remark."""
    if plan.instruction is best or not (gemm.a.dtype.size < 4 or (gemm.a.dtype is ir.f32 and gemm.precision == "tf32")):
        return None
    if not plan.instruction.is_scalar:
        needs = f"whole warpgroups, and a result in multiples of {best.rows}x{best.column_unit}"
        return f"this GEMM uses {plan.instruction.name} and not {best.name}, which needs {needs}"
    least = target.generation.mma[-1]
    unit = f"{least.rows}x{least.column_unit}x{least.step_bytes // gemm.a.dtype.size}"
    needs = f"operands of one of their types, an accumulator of at most 32 bits, and a shape in multiples of {unit}"
    return f"this GEMM does not use tensor cores, which need {'whole warps' if tensor_dtype(gemm, target) else needs}"


def tensor_dtype(gemm: ir.Gemm, target: Target) -> ir.DType | None:
    """The type in which tensor cores would take the operands. float32 stands for TF32."""
    types, best, least = {gemm.a.dtype, gemm.b.dtype}, target.generation.mma[0], target.generation.mma[-1]
    (m, k), n = gemm.a.shape, gemm.b.shape[1]
    if types <= {ir.e4m3, ir.e5m2}:
        dtype = best.operands[gemm.a.dtype] if len(types) == 1 and k % best.step_bytes == 0 else ir.f16
    elif len(types) == 1 and gemm.a.dtype in least.operands and (types != {ir.f32} or gemm.precision == "tf32"):
        dtype = gemm.a.dtype
    else:
        return None
    accumulator_fits = gemm.c.dtype.size <= 4 and gemm.c.dtype.is_float == dtype.is_float
    shape_fits = m % least.rows == n % least.column_unit == k * dtype.size % least.step_bytes == 0
    return dtype if accumulator_fits and shape_fits else None


def permitted_instructions(kernel: ir.Kernel, target: Target) -> list[ir.MmaInstruction]:
    rows = (row for row in target.generation.mma if kernel.schedule.async_mma or not row.is_async)
    return [row for row in rows if kernel.annotations.get(row.name, True)]


def _plan(gemm: ir.Gemm, group: ThreadGroup, kernel: ir.Kernel, target: Target, whole_rows: bool) -> ir.GemmPlan:
    shape = gemm.a.shape[0], gemm.b.shape[1]
    if dtype := tensor_dtype(gemm, target):
        for instruction in permitted_instructions(kernel, target):
            widened = instruction.operands[dtype]
            is_aligned = not instruction.is_async or group.start % instruction.threads == 0
            if is_aligned and (plan := partition(instruction, widened, shape, len(group), whole_rows)):
                return plan
    types = (gemm.a.dtype, gemm.b.dtype, gemm.c.dtype)
    if any(dtype.is_float for dtype in types):
        arithmetic = ir.f64 if ir.f64 in types else ir.f32
    else:
        arithmetic = ir.i64 if any(dtype.size == 8 for dtype in types) else ir.i32
    plan = partition(FMA, arithmetic, shape, len(group), whole_rows)
    assert plan is not None
    return plan
