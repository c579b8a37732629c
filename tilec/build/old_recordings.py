"""Find a kernel in a recording of release 0.1.0, which knew even a backward pass by its own ops.

Those can mostly be made again. Where autodiff's rules have changed since, a backward kernel is still found if it has no
rival: its forward one was recorded, and the recording has one kernel of that name and signature for each direction.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tilec import ir
from tilec.build.fingerprint import DERIVED, first_fingerprint
from tilec.build.loaders.python import identifier
from tilec.runtime.manifest.entries import Entry


def find_in_old(program: ir.Program, kernels: Mapping[str, Entry]) -> Entry | None:
    """`kernels` are those of a recording, by their fingerprints."""
    if any(key.startswith(DERIVED) for key in kernels):
        return None
    if (kernel := _by_ops(program, kernels)) or not (derivation := program.derivation):
        return kernel
    forward = _by_ops(derivation.forward, kernels)
    if not forward or derivation.options or ir.find(derivation.forward, ir.WithAdjoint):
        return None

    def namesakes(suffix: str, direction: str) -> list[Entry]:
        names = re.compile(identifier(program.name.strip("_") + suffix) + r"(_\d+)?")
        found = (kernel for kernel in kernels.values() if kernel["variants"][0]["direction"] == direction)
        return [kernel for kernel in found if names.fullmatch(kernel["name"]) and _form(kernel) == _form(forward)]

    arrays = (param for param in program.params if isinstance(param, ir.ArrayParam))
    wanted = [(param.gradient_of, param.buffer.dtype.name) for param in arrays if param.gradient_of]
    backward = [kernel for kernel in namesakes("_gradient", "backward") if _gradients(kernel) == wanted]
    if len(backward) != 1 or namesakes("", "forward") != [forward]:
        return None
    warnings.warn(f"the backward pass of `{program.name}` was found by its name alone: record it again", stacklevel=2)
    return backward[0]


def _by_ops(program: ir.Program, kernels: Mapping[str, Entry]) -> Entry | None:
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


def _form(kernel: Entry) -> Sequence[Any]:
    params = [{key: value for key, value in param.items() if key != "written"} for param in kernel["params"]]
    variant = kernel["variants"][0]
    return params, variant["dim"], variant["launches"][-1]["block_dim"]


def _gradients(kernel: Entry) -> list[tuple[str, str]]:
    return [(gradient["of"], gradient["dtype"]) for gradient in kernel["variants"][0]["gradients"]]
