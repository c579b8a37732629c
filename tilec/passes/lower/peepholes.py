"""Last touches to thread code, for its speed and for its reader."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tilec import ir
from tilec.analysis.accesses import Axis, Index, dependents
from tilec.analysis.ranges import Facts
from tilec.passes.lower.pairs import in_pairs

DIVIDED_TOGETHER = range(4, 17)  # fewer would gain little, and more would hold too many registers
ZERO_AS_FRACTION = 1.5 * 2**23  # the float32 whose last bit counts 1, with room on either side


def polish(block: ir.Block, facts: Facts) -> ir.Block:
    for rule in (_without_single_iteration, _with_joint_divisions, _as_helper):
        block = ir.rewrite(block, rule, ir.For)
    block = ir.rewrite(block, _with_divisions_hoisted, ir.For)
    return _with_scalars(_without_conversions(in_pairs(block, facts)))


def is_slow_division(node: Any) -> bool:
    """Dividing integers by a run-time value takes dozens of instructions. These primitives do so for any divisor."""
    is_division = isinstance(node, ir.Call) and node.name in ("div", "rem", "floordiv", "floormod")
    return is_division and node.dtype.is_integer and not isinstance(node.args[1], ir.Const)


def _with_divisions_hoisted(loop: Any) -> Any:
    """A C++ compiler leaves those that stand under a condition where they are, and so repeats them.

    for k in range(n):                          let quotient = p // m
      if k < w: t += x[p // m, k]      =>       for k in range(n):
                                                  if k < w: t += x[quotient, k]
    """
    if not isinstance(loop, ir.For) or not any(map(is_slow_division, ir.find(loop.body, ir.Call))):
        return loop
    inner, names = ir.defined_in((loop,)), dict[ir.Expr, ir.Var]()

    def hoisted(node: Any) -> Any:
        if not is_slow_division(node) or ir.find(node, ir.Load) or not inner.isdisjoint(ir.find(node, ir.Leaf)):
            return node
        return names.setdefault(node, ir.Var("quotient" if "div" in node.name else "rest", node.dtype))

    body = ir.rewrite(loop.body, hoisted, ir.Call)
    return [*(ir.Let(var, call, location=loop.location) for call, var in names.items()), loop.replace(body=body)]


def _without_conversions(block: ir.Block) -> ir.Block:
    """Converting a narrow integer runs at an eighth of the rate of adding, and adding to a float's bits does as well.

    float32(n)      =>      bitcast(n + 0x4B400000) - 12582912.0
    """

    def exact(node: Any) -> Any:
        match node:
            case ir.Call("cast", (ir.Call("cast", (number,), ir.i32) | number,), ir.f32 | ir.f16 | ir.bf16):
                if number.dtype.is_integer and number.dtype.bits <= 16:
                    raised = ir.bitcast(ir.cast(number, ir.i32) + 0x4B400000, ir.f32)
                    return ir.cast(raised - ZERO_AS_FRACTION, node.dtype)
        return node

    is_narrow = any(exact(call) is not call for call in ir.find(block, ir.Call) if call.name == "cast")
    return ir.rewrite(block, exact) if is_narrow else block


def _without_single_iteration(loop: Any) -> Any:
    match loop:
        case ir.For(var, ir.Const(start) as first, ir.Const(stop), ir.Const(step), body) if (
            step and len(range(start, stop, step)) == 1
        ):
            return list(ir.substitute(body, {var: first}))
    return loop


def _as_helper(loop: Any) -> Any:
    """for i in range(64): acc[i] = 0.0      =>      tc::fill(acc, 0.0)"""
    match loop:
        case ir.For(var, ir.Const(0), ir.Const(count), ir.Const(1), (ir.Store(target, value) as store,)):

            def is_whole(view: ir.View) -> bool:
                return (view.buffer.scope, view.buffer.shape, view.indices) == (ir.Scope.LOCAL, (count,), (var,))

            if loop.annotations.get("unroll") is not True or not is_whole(target):
                return loop
            if isinstance(value, ir.Const):
                return ir.Intrinsic("tc::fill", (target.buffer, value), location=store.location)
            if isinstance(value, ir.Load) and is_whole(value.source):
                return ir.Intrinsic("tc::copy", (target.buffer, value.source.buffer), location=store.location)
    return loop


def _with_scalars(block: ir.Block) -> ir.Block:
    """A local array of one element is a plain variable, unless an intrinsic takes it whole."""
    whole = {arg for op in ir.find(block, ir.Intrinsic) for arg in op.args if isinstance(arg, ir.Buffer)}
    arrays = (
        op.buffer for op in ir.find(block, ir.Alloc) if op.buffer.scope is ir.Scope.LOCAL and op.buffer.shape == (1,)
    )
    scalars = {array: array.replace(shape=()) for array in arrays if array not in whole}

    def unindexed(node: Any) -> Any:
        return node.replace(indices=()) if isinstance(node, ir.View) and not node.buffer.shape else node

    return ir.rewrite(ir.substitute(block, scalars), unindexed) if scalars else block


def _with_joint_divisions(loop: Any) -> Any:
    """An exact division takes a dozen instructions and a branch, most of which depend only on the divisor.

    for e in range(8)                       for e in range(8): quotients[e] = x[e]
      y[e] = x[e] / scale * w[e]    =>      tc::divide(quotients, scale)
                                            for e in range(8): y[e] = quotients[e] * w[e]

    Reciprocals, as in a sigmoid, share only the branch, in `tc::invert`.
    """
    match loop:
        case ir.For(var, ir.Const(0), ir.Const(count), ir.Const(1), body) if count in DIVIDED_TOGETHER:
            is_straight = all(isinstance(op, ir.Let | ir.Store) for op in body)
            found = _joint_division(var, body) if is_straight and loop.annotations.get("unroll") is True else None
        case _:
            return loop
    if found is None:
        return loop
    position, division, lets = found
    quotients, location = ir.Buffer("quotients", ir.f32, (count,), ir.Scope.LOCAL), body[position].location
    is_reciprocal = _is_reciprocal(division)
    operands = ir.clone((*lets, ir.Store(quotients[var], division.args[is_reciprocal], location=location)))
    name, shared = ("tc::invert", ()) if is_reciprocal else ("tc::divide", division.args[1:])
    divided = ir.rewrite(body[position], lambda node: quotients[var].load() if node == division else node)
    rest = _with_joint_divisions(loop.replace(body=(*body[:position], divided, *body[position + 1 :])))
    return [
        ir.Alloc(quotients, location=location),
        *ir.clone((loop.replace(body=operands),)),
        ir.Intrinsic(name, (quotients, *shared), location=location),
        *(rest if isinstance(rest, list) else [rest]),
    ]


def _joint_division(var: ir.Var, body: ir.Block) -> tuple[int, ir.Call, ir.Block] | None:
    """One whose operands can be had before the loop, with its op's position and the definitions that it needs."""
    written = [access.view for access in ir.accesses_in(body) if access.writes]

    def is_early(load: ir.Load, position: int) -> bool:
        """Whether it reads registers that the loop has not yet written."""
        view = load.source
        own = [other for other in written if other.buffer is view.buffer]
        is_apart = (
            own == [view] and len(view.indices) == 1 and Index.of(view.indices[0]).coefficient(Axis.of(var, body))
        )
        is_first = not any(access.writes and access.buffer is view.buffer for access in ir.accesses_in(body[:position]))
        return view.buffer.scope is ir.Scope.LOCAL and (not own or bool(is_apart and is_first))

    varying = dependents([var], body) | ir.defined_in(body)
    for position, op in enumerate(body):
        for call in _certain_calls(getattr(op, "value", None)):
            if call.name != "div" or call.dtype is not ir.f32:
                continue
            if not (_is_reciprocal(call) or varying.isdisjoint(ir.find(call.args[1], ir.Leaf))):
                continue
            lets: ir.Block = ()
            for earlier in reversed(body[:position]):
                if isinstance(earlier, ir.Let) and earlier.var in ir.find((call, *lets), ir.Var):
                    lets = (earlier, *lets)
            needed = (call.args[_is_reciprocal(call)], *lets)
            if var in ir.find(needed, ir.Var) and all(is_early(load, position) for load in ir.find(needed, ir.Load)):
                return position, call, lets
    return None


def _is_reciprocal(division: ir.Call) -> bool:
    return division.args[0] == ir.const(1.0, ir.f32)


def _certain_calls(expr: Any) -> Iterator[ir.Call]:
    """Those that are evaluated whenever the expression is, innermost first."""
    if isinstance(expr, ir.Call):
        for operand in expr.args[: 1 if expr.name in ("select", "and", "or") else None]:
            yield from _certain_calls(operand)
        yield expr
