"""Choose each product's instruction, and the number of threads that suits them."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilec import ir
from tilec.analysis.replication import observes_threads
from tilec.analysis.resources import consumer_registers
from tilec.analysis.thread_groups import ThreadGroup, groups_of, has_explicit_schedule
from tilec.passes.mma.partition import BESIDE_WGMMA, partition, widest_fitting
from tilec.targets.generations import FMA
from tilec.targets.target import MAX_THREADS, WARP, WARPGROUP, Target, launch_registers

ACCUMULATOR_REGISTERS = 160  # in each thread, beyond which the rest of a kernel starts to spill
ALL_REGISTERS = 256  # threads; they can use the whole register file, so more would bring no further room


def choose_gemm_instructions(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Use wgmma where the shape and types allow it, else mma, else fma.

    gemm a=x:128x64, b=w:64x256, c=acc     =>     gemm ..., plan=wgmma<float16, 2x1>
    """
    gemms = ir.find(kernel.body, ir.Gemm)
    if not gemms:
        return kernel
    remarks: list[ir.Remark] = []
    on_tensor_cores = [gemm for gemm in gemms if _tensor_dtype(gemm, target)]
    if on_tensor_cores and not observes_threads(kernel.body) and not has_explicit_schedule(kernel.body):
        kernel = kernel.replace(compute_threads=_best_team(on_tensor_cores, kernel, target))
    if _instructions(kernel, target)[0].is_async and _must_spill(on_tensor_cores, kernel):
        kernel = kernel.replace(annotations={**kernel.annotations, "wgmma": False})
        remarks.append(
            ir.Remark(
                gemms[0].location, f"the sums overflow the registers of {kernel.compute_threads} threads: no wgmma"
            )
        )
    whole_rows = len({gemm.c.buffer for gemm in gemms}) > 1 or bool(ir.find(kernel.body, ir.Reduce))
    teams = groups_of(kernel)
    producer = 0 if has_explicit_schedule(kernel.body) else WARPGROUP  # that a later pass may add
    warpgroups = -(-min(kernel.compute_threads + producer, MAX_THREADS) // WARPGROUP)
    registers = launch_registers(warpgroups * WARPGROUP, 1)

    def choose(op: Any) -> Any:
        if not isinstance(op, ir.Gemm):
            return op
        plan = _plan(op, teams[op], kernel, target, whole_rows or op.annotations.get("policy") == "rows")
        if plan.instruction.is_scalar and op.a.dtype.size < 4:
            step = target.generation.mma[-1].step_bytes // op.a.dtype.size
            needs = f"operands of one type, whole warps, and a shape in multiples of 16x8x{step}"
            remarks.append(ir.Remark(op.location, f"this product does not use tensor cores, which need {needs}"))
        return op.replace(plan=dataclasses.replace(plan, widest=widest_fitting(plan.instruction, registers)))

    return kernel.with_body(ir.rewrite(kernel.body, choose), remarks)


def _must_spill(gemms: list[ir.Gemm], kernel: ir.Kernel) -> bool:
    """Four warpgroups have few registers. ptxas may fail to spill around chained wgmmas, but never around mma."""
    if len(gemms) < 2 or kernel.compute_threads < 4 * WARPGROUP or has_explicit_schedule(kernel.body):
        return False
    return _accumulated(gemms) > kernel.compute_threads * (consumer_registers(kernel.compute_threads) - BESIDE_WGMMA)


def _accumulated(gemms: list[ir.Gemm]) -> int:
    return sum({gemm.c.buffer: gemm.c.size for gemm in gemms}.values())


def _tensor_dtype(gemm: ir.Gemm, target: Target) -> ir.DType | None:
    """The type in which tensor cores would take the operands. float32 stands for TF32."""
    types, best, least = {gemm.a.dtype, gemm.b.dtype}, target.generation.mma[0], target.generation.mma[-1]
    (m, k), n = gemm.a.shape, gemm.b.shape[1]
    if types <= {ir.e4m3, ir.e5m2}:
        dtype = best.operands[gemm.a.dtype] if len(types) == 1 and k % best.step_bytes == 0 else ir.f16
    elif len(types) == 1 and (types <= {ir.f16, ir.bf16, ir.i8} or (types == {ir.f32} and gemm.precision == "tf32")):
        dtype = gemm.a.dtype
    else:
        return None
    sums_fit = gemm.c.dtype.size <= 4 and gemm.c.dtype.is_float == dtype.is_float
    return (
        dtype
        if sums_fit and m % least.rows == n % least.column_unit == k * dtype.size % least.step_bytes == 0
        else None
    )


def _instructions(kernel: ir.Kernel, target: Target) -> list[ir.MmaInstruction]:
    return [row for row in target.generation.mma if kernel.annotations.get(row.name, True)]


def _plan(gemm: ir.Gemm, team: ThreadGroup, kernel: ir.Kernel, target: Target, whole_rows: bool) -> ir.GemmPlan:
    shape = gemm.a.shape[0], gemm.b.shape[1]
    if dtype := _tensor_dtype(gemm, target):
        for instruction in _instructions(kernel, target):
            widened = instruction.operands[dtype]
            is_aligned = not instruction.is_async or team.start % instruction.threads == 0
            if is_aligned and (plan := partition(instruction, widened, shape, len(team), whole_rows)):
                return plan
    types = (gemm.a.dtype, gemm.b.dtype, gemm.c.dtype)
    if any(dtype.is_float for dtype in types):
        arithmetic = ir.f64 if ir.f64 in types else ir.f32
    else:
        arithmetic = ir.i64 if any(dtype.size == 8 for dtype in types) else ir.i32
    plan = partition(FMA, arithmetic, shape, len(team), whole_rows)
    assert plan is not None
    return plan


def _best_team(gemms: list[ir.Gemm], kernel: ir.Kernel, target: Target) -> int:
    """About the threads that were asked for, but whole warps, none idle, and enough to hold the accumulators."""
    if _instructions(kernel, target)[0].is_async and all(gemm.c.shape[0] % 64 == 0 for gemm in gemms):
        slabs = min(gemm.c.shape[0] for gemm in gemms) // 64
        team = WARPGROUP * max(n for n in range(1, max(1, kernel.compute_threads // WARPGROUP) + 1) if slabs % n == 0)
    else:
        team = -(-kernel.compute_threads // WARP) * WARP
    while _accumulated(gemms) > team * ACCUMULATOR_REGISTERS and 2 * team <= ALL_REGISTERS:
        team *= 2
    return team
