"""The adjoints of copies and GEMMs."""

from __future__ import annotations

from tilec import ir
from tilec.autodiff.gradients import assign, gradient_name, gradient_type, new_buffer
from tilec.autodiff.prune import is_whole
from tilec.autodiff.rules.scaling import fits_half, scaled_to_half
from tilec.autodiff.sweep import Sweep


def reverse_copy(sweep: Sweep, op: ir.Copy) -> None:
    with sweep.gradients.consume_tile(op.dst, [op.src]) as seed:
        if not op.no_gradient:
            sweep.gradients.add_to_tile(op.src, seed)


def reverse_gemm(sweep: Sweep, op: ir.Gemm) -> None:
    """`d_a += d_c @ b.T` and `d_b += a.T @ d_c`. With 16-bit operands `d_c` is rounded too, to stay on tensor cores."""
    build, gradients = sweep.build, sweep.gradients
    seed = gradients.of(op.c)
    if not op.no_gradient:
        factor, scale = seed, None
        if op.a.dtype is op.b.dtype is ir.f16 and not fits_half(gradients, op.c.buffer):
            with build.collect() as ops:
                factor, scale = scaled_to_half(build, seed)
            sweep.conversions |= ir.defined_in(tuple(ops))
            build.emit(*ops)
        elif op.a.dtype is op.b.dtype and op.a.dtype in (ir.f16, ir.bf16):
            factor = new_buffer(build, seed.buffer.name, op.a.dtype, seed.shape)
            build.copy(seed, factor)
        _add_gemm(sweep, op, op.a, factor, op.b.T, scale)
        _add_gemm(sweep, op, op.b, op.a.T, factor, scale)
    with build.when(ir.TRUE if op.no_gradient else ir.call("not", op.accumulate)):
        assign(build, seed, 0)


def _add_gemm(
    sweep: Sweep, op: ir.Gemm, operand: ir.View, left: ir.View, right: ir.View, scale: ir.Expr | None
) -> None:
    build, gradients = sweep.build, sweep.gradients
    if operand.buffer not in gradients.active:
        return
    if not is_whole(operand) and is_whole(operand.T):
        operand, left, right = operand.T, right.T, left.T
    target = gradients.of(operand)
    if is_whole(target) and scale is None:
        build.emit(ir.Gemm(left, right, target, ir.const(not gradients.may_overwrite(target)), op.precision))
        return
    result = new_buffer(build, gradient_name(operand.buffer.name), gradient_type(operand.dtype), operand.shape)
    build.emit(ir.Gemm(left, right, result, ir.FALSE, op.precision))
    if scale is not None:
        with build.parallel(result.shape) as at:
            build.store(result[at], result[at].load() * scale)
    gradients.add_to_tile(operand, result)
