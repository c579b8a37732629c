"""Where each access reaches, found by trying every value of the counters around it.

    parallel i in 64
      if i < 32:  s[i + 32] = 0         one visit, with the counter i, the guard `i < 32` and the index `i + 32`

Intervals can't use a guard, nor see that `i - i // 2 * 2` is small. Evaluating both for each `i` is exact.
So it can show that a fault is certain, which refusing a program takes. To prove there is none, see `accesses.py`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilec import ir
from tilec.analysis.ranges import LONGEST_EXPANSION, Facts

MOST_POINTS = 1 << 20  # combinations of counters that are tried for one index


@dataclass(frozen=True)
class Context:
    """What surrounds an op: counters, each from 0 to below its count, and the conditions under which it runs."""

    counters: Mapping[ir.Var, int]
    guards: tuple[ir.Expr, ...] = ()
    loops: tuple[ir.Op, ...] = ()
    depths: tuple[int, ...] = ()  # for each guard, how many of the counters were open when it was tested

    def under(self, condition: ir.Expr, holds: bool = True) -> Context:
        tests = _conjuncts(condition, holds)
        return replace(self, guards=(*self.guards, *tests), depths=(*self.depths, *[len(self.counters)] * len(tests)))

    def counting(self, counters: Mapping[ir.Var, int], *loops: ir.Op) -> Context:
        return replace(self, counters={**self.counters, **counters}, loops=(*self.loops, *loops))


@dataclass(frozen=True, eq=False)
class Visit:
    op: ir.Op
    view: ir.View
    mode: ir.Mode
    indices: tuple[ir.Expr, ...]  # as the guards are, with each variable's definition in its place
    context: Context


class Walk:
    """The visits of a block, in program order. `defined` holds the definitions of variables from outside it."""

    def __init__(self, facts: Facts, defined: Mapping[ir.Var, ir.Expr] | None = None) -> None:
        self.facts, self.defined = facts, dict(defined or {})

    def expand(self, tree: Any) -> Any:
        return ir.substitute(tree, self.defined)

    def visits(self, block: ir.Block, context: Context) -> Iterator[Visit]:
        for op in block:
            yield from self._loads(op, op.operands, context)
            for access in op.own_accesses():
                if access.writes or access.view.shape:
                    own = context.counting(dict(zip(ir.AXES, access.view.shape, strict=False)))
                    yield Visit(op, access.view, access.mode, self.expand(access.view.indices), own)
            if isinstance(op, ir.Let) and self._expanded_length(op.value) < LONGEST_EXPANSION:
                self.defined[op.var] = self.expand(op.value)
            for inner, within in zip(op.blocks, self._contexts(op, context), strict=False):
                yield from self.visits(inner, within)

    def _expanded_length(self, value: ir.Expr) -> int:
        return value.length + sum(self.defined.get(var, var).length - 1 for var in ir.find(value, ir.Var))

    def _contexts(self, op: ir.Op, context: Context) -> list[Context]:
        """That of each of its blocks."""
        match op:
            case ir.If():
                return [context.under(self.expand(op.condition), holds) for holds in (True, False)]
            case ir.Parallel():
                return [context.counting(dict(zip(op.axes, op.shape, strict=True)), op)]
            case ir.Role():  # what is known of THREAD outside it speaks of other numbers
                known = self.defined.items()
                self.defined = {var: value for var, value in known if ir.THREAD not in ir.find(value, ir.Var)}
                return [context.counting({ir.THREAD: op.count})]
            case ir.While():
                return [context.counting({}, op).under(self.expand(op.condition))]
            case ir.For() if step := ir.constant_of(op.step):
                iteration, (start, stop) = ir.Var(op.var.name, op.var.dtype), self.expand((op.start, op.stop))
                self.defined[op.var] = value = start + iteration * step
                low, high = self.facts.bounds(op.stop - op.start)
                within = context.counting({iteration: max(1, -(-(high if step > 0 else low) // step))}, op)
                is_exact = low == high and low * step > 0
                return [within if is_exact else within.under(value < stop if step > 0 else value > stop)]
        return [context.counting({}, op)] * len(op.blocks)

    def _loads(self, op: ir.Op, tree: Any, context: Context) -> Iterator[Visit]:
        if isinstance(tree, ir.Call) and tree.name in ("select", "and", "or"):
            test, *choices = tree.args
            yield from self._loads(op, test, context)
            for choice, holds in zip(choices, (tree.name != "or", False), strict=False):
                if ir.find(choice, ir.Load):
                    yield from self._loads(op, choice, context.under(self.expand(test), holds))
        elif isinstance(tree, tuple | ir.Node) and not isinstance(tree, ir.Op):
            if isinstance(tree, ir.View):
                context = context.counting(dict(zip(ir.AXES, tree.shape, strict=False))) if tree.shape else context
            for part in tree if isinstance(tree, tuple) else tree.parts().values():
                yield from self._loads(op, part, context)
            if isinstance(tree, ir.Load):
                yield Visit(op, tree.source, ir.Mode.READ, self.expand(tree.source.indices), context)


def _conjuncts(condition: ir.Expr, holds: bool) -> list[ir.Expr]:
    match condition:
        case ir.Call("not", (inner,)):
            return _conjuncts(inner, not holds)
        case ir.Call(name, args) if name == ("and" if holds else "or"):
            return [part for arg in args for part in _conjuncts(arg, holds)]
        case ir.Call("ne", args) if not holds:
            return [ir.call("eq", *args)]
    return [condition if holds else ir.call("not", condition)]


def is_arithmetic(expr: ir.Expr, known: Any) -> bool:
    """Whether it is made by integer operations from constants and the expressions in `known` alone."""
    if isinstance(expr, ir.Const) or expr in known:
        return True
    is_whole = isinstance(expr, ir.Call) and not expr.dtype.is_float
    return is_whole and all(not arg.dtype.is_float and is_arithmetic(arg, known) for arg in expr.args)  # type: ignore[attr-defined]


def grid(values: Mapping[ir.Var, NDArray[Any]]) -> dict[ir.Var, NDArray[Any]]:
    """Each variable's values along an axis of its own, so that together they broadcast to every combination."""
    return dict(zip(values, np.meshgrid(*values.values(), indexing="ij", sparse=True), strict=True))
