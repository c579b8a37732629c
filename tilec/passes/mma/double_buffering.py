"""Keep tensor cores busy across the barrier of a cp.async pipeline."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.targets.target import WARP, Target, launch_registers

MOST_REGISTERS = 255
OTHER_REGISTERS = 40  # beside a product's sums and operands


def double_buffer_registers(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Let each mma product leave its last step in registers, to multiply while the next one's first step loads.

    for k in range(n)                       for k in range(n)
      wait;  gemm a, b, c           =>        wait;  gemm a, b, c, lagging
                                            catch up c
    """

    def lag(loop: Any) -> Any:
        if not (isinstance(loop, ir.For) and _can_lag(loop, kernel)):
            return loop
        body = [op.with_plan(double_buffered=True) if isinstance(op, ir.Gemm) else op for op in loop.body]
        return [loop.replace(body=tuple(body)), ir.DrainGemm(ir.find(loop, ir.Gemm)[0].c, location=loop.location)]

    return kernel.with_body(ir.rewrite_ops(kernel.body, lag))


def _can_lag(loop: ir.For, kernel: ir.Kernel) -> bool:
    """The loop must do nothing to the sums but add products to them, and no other loop may."""
    gemms = [op for op in loop.body if isinstance(op, ir.Gemm)]
    if not gemms or not any(isinstance(op, ir.Wait) and op.pipeline.is_self_filled for op in loop.body):
        return False
    plan, sums = gemms[0].planned, gemms[0].c.buffer
    others = tuple(op for op in loop.body if not isinstance(op, ir.Gemm))
    return (
        not (plan.instruction.is_async or plan.instruction.is_scalar)
        and all(
            gemm.planned == plan and gemm.accumulate == ir.TRUE and gemm.a.buffer.scope is ir.Scope.SHARED
            for gemm in gemms
        )
        and gemms == [gemm for gemm in ir.find(kernel.body, ir.Gemm) if gemm.c.buffer is sums]
        and not any(sums in op.defined for op in others)
        and not any(access.buffer.scope is ir.Scope.FRAGMENT for access in ir.accesses_in(others))
        and _costs_no_block(plan.part, kernel.compute_threads)
    )


def _costs_no_block(part: tuple[int, int], threads: int) -> bool:
    """Another block on the multiprocessor would fill the same gaps, so the extra registers must not crowd one out."""
    step = sum(part) // 4
    before = part[0] * part[1] // WARP + step + OTHER_REGISTERS
    blocks = 1
    while launch_registers(threads, blocks + 1) >= before:
        blocks += 1
    return before + step <= min(launch_registers(threads, blocks), MOST_REGISTERS)
