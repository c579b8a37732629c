"""Register double-buffering: keep tensor cores busy across the barrier of a cp.async pipeline."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.analysis.resources import LEAST_OVERHEAD
from tilec.targets.target import THREAD_REGISTERS, WARP, Target, launch_registers


def double_buffer_registers(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Let each synchronous GEMM leave its last step in registers, to multiply while the next one's first step loads.

    for k in range(n)                       for k in range(n)
      wait;  gemm a, b, c           =>        wait;  gemm a, b, c, double-buffered
                                            drain_gemm c
    """
    remarks: list[ir.Remark] = []

    def double_buffer(loop: Any) -> Any:
        ops = loop.body if isinstance(loop, ir.For) else ()
        gemms = [op for op in ops if isinstance(op, ir.Gemm)]
        has_barrier = any(isinstance(op, ir.Wait) and op.pipeline.is_self_filled for op in ops)
        if not (has_barrier and gemms and gemms[0].planned.instruction.is_synchronous):
            return loop
        if reason := _obstacle(loop, gemms, kernel):
            text = f"this GEMM's operands are not double-buffered in registers, because {reason}"
            remarks.append(ir.Remark(gemms[0].location, text))
            return loop
        body = [op.with_plan(double_buffered=True) if isinstance(op, ir.Gemm) else op for op in ops]
        return [loop.replace(body=tuple(body)), ir.DrainGemm(gemms[0].c, location=loop.location)]

    return kernel.with_body(ir.rewrite_ops(kernel.body, double_buffer), remarks)


def _obstacle(loop: ir.For, gemms: list[ir.Gemm], kernel: ir.Kernel) -> str | None:
    plan, accumulator = gemms[0].planned, gemms[0].c.buffer
    others = tuple(op for op in loop.body if not isinstance(op, ir.Gemm))
    fragments = [access for access in ir.accesses_in(others) if access.buffer.scope is ir.Scope.FRAGMENT]
    if fragments or any(gemm.a.buffer.scope is not ir.Scope.SHARED for gemm in gemms):
        return "the loop also works on tiles in registers"
    if any(gemm.accumulate != ir.TRUE for gemm in gemms) or any(accumulator in op.defined for op in others):
        return "the loop starts the accumulator afresh"
    adding = [gemm for gemm in ir.find(kernel.body, ir.Gemm) if gemm.c.buffer is accumulator]
    if gemms != adding or any(gemm.planned != plan for gemm in gemms):
        return "the loop has GEMMs of another kind, or the accumulator has some outside it"
    return None if _costs_no_block(plan.part, kernel.compute_threads) else "there are too few registers to spare"


def _costs_no_block(part: tuple[int, int], threads: int) -> bool:
    """Another block on the multiprocessor would fill the same gaps, so the extra registers must not crowd one out."""
    step = sum(part) // 4
    before = part[0] * part[1] // WARP + step + LEAST_OVERHEAD
    blocks = 1
    while launch_registers(threads, blocks + 1) >= before:
        blocks += 1
    return before + step <= min(launch_registers(threads, blocks), THREAD_REGISTERS)
