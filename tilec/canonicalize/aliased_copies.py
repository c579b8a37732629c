"""Make a copy between two arguments read first, where they may be parts of one array."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.canonicalize.assumptions import Assumptions

MOST_PER_THREAD = 128  # elements that wait in registers


def stage_overlapping_copies(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Kernel:
    """A copy between alias groups is left alone.

    copy x[_0]:64 -> y[_0]:64       =>      copy x[_0]:64 -> staged
                                            copy staged -> y[_0]:64
    """

    def stage(op: Any) -> Any:
        if not isinstance(op, ir.Copy) or {op.src.buffer.scope, op.dst.buffer.scope} != {ir.Scope.GLOBAL}:
            return op
        if (
            op.src.buffer is op.dst.buffer
            or op.src.buffer.memory != op.dst.buffer.memory
            or op.src.size > MOST_PER_THREAD * kernel.compute_threads
        ):
            return op
        build = ir.Builder(op.location)
        staged = build.alloc("staged", op.src.dtype, op.src.shape, ir.Scope.FRAGMENT).whole()
        build.emit(op.replace(dst=staged), op.replace(src=staged))
        return list(build.finish())

    return kernel.with_body(ir.rewrite(kernel.body, stage))
