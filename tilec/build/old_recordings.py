"""Find a kernel in a recording of release 0.1.0, which knew even a backward pass by its own ops.

Those can mostly be made again. One whose rules were corrected since is not found. It is never matched by its name,
which the kernels of one factory share.
"""

from __future__ import annotations

from collections.abc import Mapping

from tilec import ir
from tilec.build.fingerprint import DERIVED, first_fingerprint
from tilec.runtime.manifest.entries import Entry


def find_in_old(program: ir.Program, kernels: Mapping[str, Entry]) -> Entry | None:
    """`kernels` are those of a recording, by their fingerprints."""
    if any(key.startswith(DERIVED) for key in kernels):
        return None
    if (kernel := kernels.get(first_fingerprint(program))) or program.derivation:
        return kernel
    return kernels.get(first_fingerprint(program.replace(kernels=tuple(map(_with_idle_cells, program.kernels)))))


def _with_idle_cells(kernel: ir.Kernel) -> ir.Kernel:
    """Where a Warp launch ends in a partial block, 0.1.0 kept two more values in variables, to no effect.

    They are each atomic's result, and the number of live threads beside the arguments of a function with a gradient.
    """
    first = next(iter(kernel.body), None)
    if not isinstance(first, ir.Let) or first.var.name != "live_threads":
        return kernel

    def visit(block: ir.Block) -> ir.Block:
        ops: list[ir.Op] = []
        for op in (op.map_blocks(visit) for op in block):
            build = ir.Builder()
            if isinstance(op, ir.Atomic) and op.result is not None:
                cell, old = build.variable("", ir.const(0, op.result.dtype)), ir.Var("", op.result.dtype)
                ops += [*build.finish(), op.replace(result=old), ir.Store(cell, old), ir.Let(op.result, cell.load())]
            elif isinstance(op, ir.WithAdjoint):
                cell, outputs = build.variable(first.var.name, first.var), set(ir.find(op.outputs, ir.Leaf))
                at = next((at for at, earlier in enumerate(ops) if not outputs.isdisjoint(earlier.defined)), len(ops))
                ops[at:] = [*build.finish(), *ops[at:], op.replace(inputs=(*op.inputs, cell))]
            else:
                ops.append(op)
        return tuple(ops)

    return kernel.with_body(visit(kernel.body))
