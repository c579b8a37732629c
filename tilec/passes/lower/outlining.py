"""Keep code from swamping NVRTC: call the longest maths functions where there are many, and roll up very long loops.

Its time grows faster than the number of branches: 120 lines with a sine each and their gradient took 7.7 s inlined,
and 300 take 1 s as calls. Such code would not stay in the instruction cache either.
"""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.passes.lower.loops import MOST_REGISTERS
from tilec.targets.architectures import REGISTER_FILE

MOST_INLINED = 32
MOST_WRITTEN_OUT, PARTLY_WRITTEN_OUT = 512, 32  # iterations of a nest


def with_outlined_functions(body: ir.Block) -> ir.Block:
    """`sin(x)` becomes `outlined_sin(x)`."""

    def is_long(node: ir.Node) -> bool:
        return isinstance(node, ir.Call) and node.dtype.is_float and f"outlined_{node.name}" in ir.PRIMITIVES

    def outline(node: Any) -> Any:
        return node.replace(name=f"outlined_{node.name}") if is_long(node) else node

    return ir.rewrite(body, outline) if sum(map(is_long, ir.find(body, ir.Call))) > MOST_INLINED else body


def with_bounded_unrolling(body: ir.Block, threads: int) -> ir.Block:
    """A nest of thousands of iterations gains nothing by being written out, unless that keeps an array in registers."""
    most_held = min(MOST_REGISTERS, 2 * REGISTER_FILE // threads)  # twice what fits, as not all need be live at once

    def bounded(loop: Any) -> Any:
        if not isinstance(loop, ir.For) or _turns(loop) == 1 or (copies := _copies(loop)) <= MOST_WRITTEN_OUT:
            return loop
        lasting = set(ir.find(loop.body, ir.Buffer)) - {op.buffer for op in ir.find(loop.body, ir.Alloc)}
        if 1 < max((array.size for array in lasting if array.scope is ir.Scope.LOCAL), default=0) <= most_held:
            return loop
        at_a_time = max(1, PARTLY_WRITTEN_OUT * _turns(loop) // copies)
        return loop.replace(annotations={**loop.annotations, "unroll": at_a_time})

    return ir.rewrite(body, bounded, ir.For)


def _turns(op: ir.Op) -> int:
    """How many copies of the op's body NVRTC is asked to make."""
    match op, op.annotations.get("unroll"):
        case ir.For(_, ir.Const(start), ir.Const(stop), ir.Const(step)), True if step:
            return max(1, len(range(start, stop, step)))
        case ir.For(), int(amount):
            return max(1, amount)
    return 1


def _copies(op: ir.Op) -> int:
    return _turns(op) * max((_copies(inner) for block in op.blocks for inner in block), default=1)
