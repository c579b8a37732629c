"""Write as parallel loops the tile ops that have no instruction of their own."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.targets.target import Target

UNROLLED_DEPTH = 16  # ptxas overlaps loads with arithmetic only within an unrolled body


def expand_tile_ops(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A copy becomes one loop, and a GEMM without tensor cores a loop for each k.

    copy x[row, _0]:64 -> t      =>      parallel i in 64: t[i] = x[row, i]
    """

    def expand(op: Any) -> Any:
        if isinstance(op, ir.Copy):
            return copy_loop(op.src, op.dst, op, partly_written=op.partly_written)
        return _fma_loops(op) if isinstance(op, ir.Gemm) and op.planned.instruction.is_scalar else op

    return kernel.with_body(ir.rewrite_ops(kernel.body, expand))


def copy_loop(
    src: ir.View, dst: ir.View, origin: ir.Op, layout: ir.Layout | None = None, partly_written: bool = False
) -> list[ir.Op]:
    """`partly_written` is for the compiler's own copies of more than the program reads: the sanitizer allows those."""
    build = ir.Builder(origin.location)
    with build.parallel(src.shape, ir.AXIS_NAMES, layout, partly_written=partly_written) as at:
        build.store(dst[at], src[at].load())
    return list(build.finish())


def _fma_loops(gemm: ir.Gemm) -> list[ir.Op]:
    """One rank-1 update for each k. The C++ compiler shares each load among the row or column that needs it."""
    build, layout, dtype = ir.Builder(gemm.location), gemm.planned.accumulator(), gemm.planned.dtype

    def operand(element: ir.View) -> ir.Expr:
        value = ir.cast(element.load(), dtype)
        return ir.call("round_tf32", value) if gemm.precision == "tf32" and element.dtype is ir.f32 is dtype else value

    if gemm.accumulate != ir.TRUE:
        with build.when(ir.call("not", gemm.accumulate)), build.parallel(gemm.c.shape, layout=layout) as at:
            build.store(gemm.c[at], 0)
    with (
        build.loop(gemm.a.shape[1], "k", unroll=UNROLLED_DEPTH) as k,
        build.parallel(gemm.c.shape, layout=layout) as (i, j),
    ):
        a, b, total = operand(gemm.a[i, k]), operand(gemm.b[k, j]), gemm.c[i, j].load()
        build.store(gemm.c[i, j], ir.call("fma", a, b, total) if dtype.is_float else a * b + total)
    return list(build.finish())
