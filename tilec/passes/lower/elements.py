"""Turn bounded accesses into tests and plain accesses."""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.analysis.boxes import in_bounds
from tilec.analysis.ranges import Facts
from tilec.passes.lower.context import Context

PLAIN = {"floordiv": "quotient", "div": "quotient", "floormod": "remainder", "rem": "remainder"}


def lower_elements(block: ir.Block, context: Context) -> ir.Block:
    """y[i]? = x[i - 1]?      =>      if i < n: y[i] = select(i - 1 >= 0 and i - 1 < m, x[i - 1], 0.0)"""
    facts = context.facts

    def lower(node: Any) -> Any:
        if isinstance(node, ir.Call) and node.name in ("floordiv", "floormod") and node.dtype is ir.i32:
            return _without_multiples(context.unmixed(node), facts)
        if isinstance(node, ir.View):
            if node.buffer.scope is ir.Scope.FRAGMENT:  # outside a parallel loop it has one element, in every thread
                return context.storage(node.buffer)[0]
            return facts.simplify_view(node)
        if isinstance(node, ir.Load) and node.source.padding is not None:
            return ir.select(in_bounds(node.source, facts), ir.Load(node.source.unchecked()), node.source.padding)
        if isinstance(node, ir.Load) and node.source.buffer.swizzle:
            return ir.rewrite(node, _masked)
        if isinstance(node, ir.Store | ir.Atomic) and node.target.padding is not None:
            return _guarded(node, in_bounds(node.target, facts))
        return node

    return ir.rewrite(block, lower)


def _without_multiples(division: ir.Expr, facts: Facts) -> ir.Expr:
    """Where a vector starts at `j`, `(j + e) % 2` is a constant once unrolled, and `(j + e) // 32` is the same in all.

    (j + e) % 2      =>      e % 2                  (j + e) // 32      =>      j // 32
    """
    match division:
        case ir.Call(name, (ir.Call("add", (ir.Var() as start, rest)), ir.Const(int(by)))) if by > 0:
            least, most = facts.bounds(rest)
            if least < 0 or facts.bounds(start)[1] + most > ir.i32.limits[1]:
                return division
            if name == "floormod" and facts.is_multiple(start, by):
                return rest % by
            if name == "floordiv" and most < math.gcd(facts.divisor(start), by):
                return start // by
    return division


def _masked(node: Any) -> Any:
    """The C++ compiler doubts the sign of `thread % 4`, and would then work out each swizzled address afresh."""
    match node:
        case ir.Call("floormod", (ir.THREAD, ir.Const(modulus))) if modulus > 0 and modulus.bit_count() == 1:
            return ir.THREAD & (modulus - 1)
    return node


def _guarded(op: ir.Store | ir.Atomic, inside: ir.Expr) -> list[ir.Op]:
    build, plain = ir.Builder(op.location), op.replace(target=op.target.unchecked())
    if isinstance(op, ir.Store) or op.result is None or inside == ir.TRUE:
        with build.when(inside):
            build.emit(plain)
    else:
        assert op.target.padding is not None
        old = build.variable("", op.target.padding)
        with build.when(inside):
            build.store(old, build.atomic(op.kind, plain.target, *op.values))
        build.emit(ir.Let(op.result, old.load()))
    return list(build.finish())


def with_plain_division(kernel: ir.Kernel) -> ir.Kernel:
    """Where nothing is negative, rounding down is what C++ does anyway."""
    exact, cautious = Facts(kernel), Facts(kernel, wrapping=True)

    def plain(node: Any, facts: Facts = cautious) -> Any:
        if isinstance(node, ir.View):
            return node.replace(indices=ir.rewrite(node.indices, lambda index: plain(index, exact)))
        if isinstance(node, ir.Call) and node.name in PLAIN and node.dtype.is_integer:
            (low, _), (least, _) = map(facts.bounds, node.args)
            if least > 0 and (low >= 0 or node.name in ("div", "rem")):
                return node.replace(name=PLAIN[node.name])
            if least > 0 and node.name == "floordiv" and not isinstance(node.args[1], ir.Const):
                return node.replace(name="quotient_down")
        return node

    return kernel.with_body(ir.rewrite(kernel.body, plain))
