"""Loops that move data: those that fill tiles become copies, which can be loaded ahead, and gathers show their rows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.canonicalize.conditions import known_in


def raise_copies(kernel: ir.Kernel) -> ir.Kernel:
    """Each store that fills a shared tile, or a GEMM's operand, leaves its loop.

    parallel i, j in 64x32                          copy x[row + _0, k + _1]:64x32 -> a
      let v = x[row + i, k + j]             =>      copy w[col + _0, k + _1]:64x32 -> b
      a[i, j] = v;  b[i, j] = w[col + i, k + j]
    """
    known = known_in(kernel)
    operands = {view.buffer for gemm in ir.find(kernel.body, ir.Gemm) for view in (gemm.a, gemm.b)}
    is_constant = _constancy(kernel)

    def fills(op: ir.Op) -> bool:
        return isinstance(op, ir.Store) and (op.target.buffer.scope is ir.Scope.SHARED or op.target.buffer in operands)

    def copy_for(store: ir.Op, loop: ir.Parallel, values: dict[ir.Var, ir.Expr]) -> ir.Copy | None:
        match ir.substitute(store, values):
            case ir.Store(target, ir.Load(source) | ir.Call("cast", (ir.Load(source),)) as value) if is_constant(value):
                extents = {axis: extent for axis, extent in zip(loop.axes, loop.shape, strict=True) if extent > 1}
                target, source = (known.facts.simplify_view(view) for view in (target, source))
                order = [var for var in ir.find(target.indices, ir.Var) if var in extents]
                is_direct = Counter(order) == Counter(extents.keys()) and set(order) <= set(target.indices)
                own = ir.defined_in(loop.body)
                is_plain = not ir.find(target, ir.Load) and own.isdisjoint(ir.find((target, source), ir.Leaf))
                if is_direct and is_plain and isinstance(source.padding, ir.Const | None):
                    places = dict.fromkeys(loop.axes, ir.const(0)) | dict(zip(order, ir.AXES, strict=False))
                    shape = tuple(extents[axis] for axis in order)
                    src, dst = (ir.substitute(view, places).replace(shape=shape) for view in (source, target))
                    return ir.Copy(src, dst, location=store.location or loop.location)
        return None

    def raised(op: Any) -> Any:
        if not isinstance(op, ir.Parallel) or op.layout or math.prod(op.shape) == 1 or not any(map(fills, op.body)):
            return op
        loop, values = known.inlined(op), dict[ir.Var, ir.Expr]()
        for let in loop.body:
            if isinstance(let, ir.Let) and let.value.length < 40 and is_constant(let.value):
                values[let.var] = ir.substitute(let.value, values)
        uses = Counter(access.buffer for access in loop.accesses())
        stores = (store for store in loop.body if fills(store) and uses[store.target.buffer] == 1)
        copies = {store: copy for store in stores if (copy := copy_for(store, loop, values))}
        rest = [inner for inner in loop.body if inner not in copies]
        is_spent = all(isinstance(inner, ir.Let) for inner in rest)
        return [*copies.values(), *[loop.replace(body=tuple(rest))] * (not is_spent)] if copies else op

    return kernel.with_body(ir.rewrite_ops(kernel.body, raised))


def inline_gathers(kernel: ir.Kernel) -> ir.Kernel:
    """A row's number is loaded where it is used, so that the access depends on nothing that the loop computes.

    let row = ids[i];  y[i, j] = x[row, j]      =>      y[i, j] = x[ids[i], j]
    """
    is_constant = _constancy(kernel)

    def inline(op: Any) -> Any:
        if not isinstance(op, ir.Parallel):
            return op
        arrays = [access.view for access in op.accesses() if access.buffer.scope is ir.Scope.GLOBAL]
        rows = set(ir.find(tuple(view.indices[:-1] for view in arrays if _is_run(view, op)), ir.Var))
        lets = (let for let in ir.find(op, ir.Let) if let.var in rows and isinstance(let.value, ir.Load))
        values = {let.var: let.value for let in lets if is_constant(let.value) and not let.bounds}
        values = {var: value for var, value in values.items() if values.keys().isdisjoint(ir.find(value, ir.Var))}
        body = ir.rewrite_ops(op.body, lambda let: [] if isinstance(let, ir.Let) and let.var in values else let)
        return op.replace(body=ir.substitute(body, values)) if values else op

    return kernel.with_body(ir.rewrite_ops(kernel.body, inline))


def _is_run(view: ir.View, loop: ir.Parallel) -> bool:
    return not set(loop.axes).isdisjoint(ir.find(view.indices[-1:], ir.Var))


def _constancy(kernel: ir.Kernel) -> Callable[[Any], bool]:
    """A test of whether all that a tree loads is from arrays that the kernel never changes."""
    accesses = ir.accesses_in(kernel.body)
    written = {access.buffer.memory for access in accesses if access.writes}
    constant = {a.buffer for a in accesses if a.buffer.scope is ir.Scope.GLOBAL and a.buffer.memory not in written}
    return lambda tree: constant.issuperset(load.source.buffer for load in ir.find(tree, ir.Load))
