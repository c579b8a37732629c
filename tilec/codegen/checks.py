"""For the sanitizer, check each index of an array against its own axis.

An address alone can't show that `x[i, j]` has run off the end of its row and into the next. The extents become
parameters, so this is only for code that is compiled to be sanitized, and never for a built package.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts


@dataclass(frozen=True)
class CheckedIndex(ir.Expr):
    index: ir.Expr
    extent: ir.Expr
    array: str
    axis: int

    @property
    def dtype(self) -> ir.DType:  # type: ignore[override]
        return self.index.dtype


def with_checked_indices(kernel: ir.Kernel) -> ir.Kernel:
    """x[i, j]      =>      x[check::index(i, m, "x", 0), check::index(j, n, "x", 1)]"""
    body = ir.rewrite_procedures(kernel.body, lambda body: _with_checks(kernel.replace(body=body)))
    return kernel.with_body(_with_checks(kernel.with_body(body)))


def _with_checks(kernel: ir.Kernel) -> ir.Block:
    facts = Facts(kernel)

    def check(node: Any) -> Any:
        if isinstance(node, ir.Load):
            return ir.Load(_checked(node.source, facts))
        if isinstance(node, ir.Store | ir.Atomic):
            return node.replace(target=_checked(node.target, facts))
        if isinstance(node, ir.Intrinsic) and not node.effects.guarded:
            return node.replace(args=tuple(map(check_address, node.args)))
        return node

    def check_address(arg: Any) -> Any:
        return ir.Address(_checked(arg.element, facts)) if isinstance(arg, ir.Address) else arg

    return ir.rewrite(kernel.body, check)


def _checked(element: ir.View, facts: Facts) -> ir.View:
    array = element.buffer
    if array.scope is ir.Scope.SHARED or array.absolute:  # a shared tile checks its own
        return element
    indices = list(element.indices)
    for axis, extent in enumerate(map(ir.as_expr, array.shape)):
        low, high = facts.bounds(indices[axis])
        if array.scope is ir.Scope.GLOBAL or low < 0 or high >= facts.bounds(extent)[0]:
            indices[axis] = CheckedIndex(indices[axis], extent, array.name, axis)
    return element.replace(indices=tuple(indices))
