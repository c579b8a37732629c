"""Indices that may be out of range: refuse those that are certain to be, and check the others cheaply."""

from __future__ import annotations

import functools
from typing import Any

from tilec import ir
from tilec.analysis.overruns import overruns
from tilec.analysis.ranges import Facts
from tilec.canonicalize.assumptions import Assumptions
from tilec.canonicalize.conditions import conjuncts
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


def with_remapped_rows_checked_once(kernel: ir.Kernel) -> ir.Kernel:
    """A reshaped or rearranged array is reached at a flat position, which is -1 for an index that is out of range.

    with  at = select(0 <= r < 8, r * 64 + j, -1)           with  at = min(max(r, 0), 7) * 64 + j
    x[at // 32, at % 32]?                             =>    x[select(0 <= r < 8, at // 32, -1), at % 32]?

    The first index is enough to keep the access outside. The others can't overflow now, and simplify to plain columns.
    """
    facts = functools.cache(lambda: Facts(kernel, wrapping=True))

    def checked_once(view: Any) -> Any:
        is_bounded = isinstance(view, ir.View) and view.padding is not None and view.buffer.scope is ir.Scope.GLOBAL
        for axis, index in enumerate(view.indices if is_bounded else ()):
            match index:
                case ir.Call("floordiv", (ir.Call("select", (inside, flat, ir.Const(-1))) as at, ir.Const(pitch))) if (
                    pitch > 0 and _is_safe(flat) and (clamps := _clamps(inside, facts()))
                ):
                    flat = _swapped(flat, clamps)
                    indices = list(_swapped(view.indices, {at: flat}))
                    indices[axis] = ir.select(inside, indices[axis], -1)
                    return view.replace(indices=tuple(indices))
        return view

    has_selects = any(call.name == "select" for call in ir.find(kernel.body, ir.Call))
    return kernel.with_body(ir.rewrite(kernel.body, checked_once)) if has_selects else kernel


def _is_safe(position: ir.Expr) -> bool:
    """To compute where its condition fails."""
    return all(load.source.padding is not None for load in ir.find(position, ir.Load))


def _clamps(inside: ir.Expr, facts: Facts) -> dict[ir.Expr, ir.Expr]:
    """For each index that only the condition keeps in range, a form that is equal where it holds."""
    tests, clamps = conjuncts(inside), {}
    for test in tests:
        match test:
            case ir.Call("lt", (index, ir.Const(end))) if (index >= 0) in tests and facts.bounds(index)[0] < 0:
                clamps[index] = ir.call("min", ir.call("max", index, 0), end - 1)
    return clamps


def _swapped(tree: Any, table: dict[ir.Expr, ir.Expr]) -> Any:
    return ir.rewrite(tree, lambda node: table.get(node, node) if isinstance(node, ir.Expr) else node)
