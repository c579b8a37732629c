"""Keep in registers the left operands that a loop of narrow GEMMs would read again and again."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.analysis.resources import consumer_registers, estimate_resources
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.passes.mma.operands import operands_at_risk
from tilec.targets.target import Target

NARROW = 128  # columns of a warpgroup's result. With fewer, reading both operands takes as long as multiplying them.


def hoist_gemm_operands(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """An asynchronous GEMM reads its operands from shared memory, where the loads of later tiles compete with it.

                                    copy q -> q_held: fragment
    for k in range(n)               for k in range(n)
      gemm q, k, s          =>        gemm q_held, k, s
      arithmetic                      arithmetic

    A loop of GEMMs alone is left as it is, since only those that read shared memory can run on into its next iteration.
    """
    for loop in ir.find(kernel.body, ir.For):
        for operand in _invariant_operands(loop) if not has_explicit_schedule(kernel.body) else ():
            hoisted = kernel.with_body(_hoisted(kernel.body, loop.var, operand))
            before, after = estimate_resources(kernel, target), estimate_resources(hoisted, target)
            fits = after.registers <= consumer_registers(kernel.compute_threads)
            if not fits or after.blocks_per_sm < before.blocks_per_sm:
                reason = "registers are too few"
            elif operands_at_risk(hoisted.body):
                reason = "ptxas may let another GEMM's operand overwrite it in registers"
            else:
                kernel = hoisted
                continue
            text = f"`{operand.buffer.name}` is read again in every iteration, because {reason}"
            kernel = kernel.declined(text, loop.location)
    return kernel


def _invariant_operands(loop: ir.For) -> list[ir.View]:
    gemms = [op for op in loop.body if isinstance(op, ir.Gemm) and _is_narrow(op)]
    if not gemms or not any(isinstance(op, ir.Parallel) for op in loop.body):
        return []
    changing = ir.defined_in((loop,)) | {access.buffer for access in loop.accesses() if access.writes}
    views = dict.fromkeys(gemm.a for gemm in gemms if not ir.find(gemm.a, ir.Load))
    return [view for view in views if changing.isdisjoint(ir.find(view, ir.Leaf))]


def _is_narrow(gemm: ir.Gemm) -> bool:
    plan, a = gemm.planned, gemm.a
    can_be_held = a.buffer.scope is ir.Scope.SHARED and a.dtype.size == 2
    return plan.instruction.is_async and plan.columns == 1 and plan.part[1] < NARROW and can_be_held


def _hoisted(body: ir.Block, counter: ir.Var, operand: ir.View) -> ir.Block:
    def hoist(loop: Any) -> Any:
        if not isinstance(loop, ir.For) or loop.var is not counter:
            return loop
        build = ir.Builder(loop.location)
        held = build.alloc(f"{operand.buffer.name}_held", operand.dtype, operand.shape, ir.Scope.FRAGMENT).whole()
        build.copy(operand, held, partly_written=True)
        uses = [op for op in loop.body if isinstance(op, ir.Gemm) and op.a == operand and _is_narrow(op)]
        build.emit(loop.replace(body=tuple(op.replace(a=held) if op in uses else op for op in loop.body)))
        return list(build.finish())

    return ir.rewrite_ops(body, hoist)
