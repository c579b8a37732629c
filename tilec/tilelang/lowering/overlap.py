"""Settle where a kernel with `T.pdl_sync` waits. `passes/grid/dependent_launch.py` does the rest."""

from __future__ import annotations

from collections.abc import Collection

from tilec import ir
from tilec.passes.grid.dependent_launch import ADMITS_LAST, STARTS_EARLY, admits, waits


def with_early_starts(program: ir.Program) -> ir.Program:
    outputs = [param.buffer for param in program.params if isinstance(param, ir.ArrayParam) and param.output]
    allocated = {*outputs, *program.workspaces}
    return program.replace(kernels=tuple(_ending(_start(kernel, allocated)) for kernel in program.kernels))


def _start(kernel: ir.Kernel, allocated: Collection[ir.Buffer]) -> ir.Kernel:
    """The waits stay where they are written, if they follow some use of the caller's tensors. That is the author's
    promise that no earlier kernel is at work on those. Nobody can promise it of memory that the launcher allocates.

    Otherwise the hint stands for a wait at the very start, and leaves the tiler free.
    """
    if not any(map(waits, ir.ops_in(kernel.body))):
        return kernel
    first = next((position for position, op in enumerate(kernel.body) if waits(op)), len(kernel.body))
    ahead = {access.buffer for access in ir.accesses_in(kernel.body[:first]) if access.buffer.scope is ir.Scope.GLOBAL}
    if not ahead or not ahead.isdisjoint(allocated):
        kernel = kernel.with_body(ir.rewrite_ops(kernel.body, lambda op: [] if waits(op) else op))
    return kernel.replace(annotations={**kernel.annotations, STARTS_EARLY: True})


def _ending(kernel: ir.Kernel) -> ir.Kernel:
    if not kernel.body or not admits(kernel.body[-1]):
        return kernel
    return kernel.replace(body=kernel.body[:-1], annotations={**kernel.annotations, ADMITS_LAST: True})
