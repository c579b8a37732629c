"""Last touches to thread code, for its speed and for its reader."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear


def polish(block: ir.Block) -> ir.Block:
    for rule in (_without_single_iteration, _paired, _as_helper):
        block = ir.rewrite_ops(block, rule)
    return _with_scalars(block)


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


def _paired(loop: Any) -> Any:
    """The hardware rounds two values to 16 bits in one instruction.

    for i in range(64)                      for i in range(0, 64, 2)
      p[i] = float16(s[i] * r)      =>        tc::round_pair(&p[i], s[i] * r, s[i + 1] * r)
    """
    match loop:
        case ir.For(
            var,
            ir.Const(0),
            ir.Const(count),
            ir.Const(1),
            (ir.Store(ir.View(array, _, (index,)), ir.Call("cast", (value,))),),
        ):
            narrows = array.dtype in (ir.f16, ir.bf16) and value.dtype is ir.f32 and array.scope is ir.Scope.LOCAL
            is_read = any(access.reads and access.buffer is array for access in loop.accesses())
            if narrows and not is_read and count % 2 == 0 and Linear.of(index) == Linear.of(var):
                operands = ir.Address(array[index]), value, ir.substitute(value, {var: var + 1})
                pair = ir.Intrinsic("tc::round_pair", operands, location=loop.body[0].location)
                return loop.replace(step=ir.const(2), body=(pair,))
    return loop
