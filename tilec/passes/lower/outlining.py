"""Call the longest maths functions, where a kernel has so many that inlining them all would swamp NVRTC.

Its time grows faster than the number of branches: 120 lines with a sine each and their gradient took 7.7 s inlined,
and 300 take 1 s as calls. 900 divisions take 10 s inlined and 5 s as calls. Such code would not stay in the
instruction cache either.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from tilec import ir

MOST_INLINED = {("sin", "cos", "tan", "pow", "atan2"): 32, ("div",): 256}


def with_outlined_functions(body: ir.Block) -> ir.Block:
    """`sin(x)` becomes `outlined_sin(x)`."""

    def is_long(node: ir.Node, names: Container[str]) -> bool:
        if not (isinstance(node, ir.Call) and node.dtype.is_float and node.name in names):
            return False
        return node.name != "div" or not isinstance(node.args[1], ir.Const)

    def outline(node: Any) -> Any:
        return node.replace(name=f"outlined_{node.name}") if is_long(node, outlined) else node

    calls, outlined = ir.find(body, ir.Call), set[str]()
    for names, most in MOST_INLINED.items():
        if sum(is_long(call, names) for call in calls) > most:
            outlined.update(names)
    return ir.rewrite(body, outline) if outlined else body
