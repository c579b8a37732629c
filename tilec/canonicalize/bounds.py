"""Refuse a kernel that is certain to index past a buffer on the chip."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.overruns import overruns
from tilec.canonicalize.assumptions import Assumptions
from tilec.diagnostics import CompileError


def check_bounds(kernel: ir.Kernel, assumptions: Assumptions) -> ir.Kernel:
    """With `s` of 64 elements, `s[i + 1]` in a loop of 64 is an error, unless a guard may spare the last iteration."""
    on_chip = (ir.Scope.SHARED, ir.Scope.FRAGMENT, ir.Scope.LOCAL)
    for visit, axis, lowest, highest, is_certain in overruns(kernel, on_chip):
        if is_certain:
            buffer, reached = visit.view.buffer, lowest if lowest < 0 else highest
            message = f"this index reaches {reached}, outside axis {axis} of {buffer.described}, "
            message += f"whose extent is {buffer.shape[axis]}"
            hint = "only global memory is checked at run time: guard the access with an `if`, or allocate more"
            raise CompileError(message, visit.op.location or kernel.location, hint=hint)
    return kernel
