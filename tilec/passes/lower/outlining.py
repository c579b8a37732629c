"""Call the longest maths functions, where a kernel has so many that inlining them all would swamp NVRTC.

Its time grows faster than the number of branches: 120 lines with a sine each and their gradient took 7.7 s inlined,
and 300 take 1 s as calls. Such code would not stay in the instruction cache either.
"""

from __future__ import annotations

from typing import Any

from tilec import ir

MOST_INLINED = 32


def with_outlined_functions(body: ir.Block) -> ir.Block:
    """`sin(x)` becomes `outlined_sin(x)`."""

    def is_long(node: ir.Node) -> bool:
        return isinstance(node, ir.Call) and node.dtype.is_float and f"outlined_{node.name}" in ir.PRIMITIVES

    def outline(node: Any) -> Any:
        return node.replace(name=f"outlined_{node.name}") if is_long(node) else node

    return ir.rewrite(body, outline) if sum(map(is_long, ir.find(body, ir.Call))) > MOST_INLINED else body
