"""Make a store of zero wait for the load of what it replaces, as when a backward pass takes a seed.

    seed = d_y[i]           =>          seed = d_y[i]
    d_y[i] = 0.0                        d_y[i] = min(abs(seed), 0.0)

That is zero for any seed, NaN too, but the store can't leave before the load has come back. One that follows it at once
is far slower: on an H200 the backward pass of a norm took twice as long.
"""

from __future__ import annotations

from tilec import ir
from tilec.targets.target import Target


def clear_after_loading(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    return kernel.with_body(_block(kernel.body))


def _block(block: ir.Block) -> ir.Block:
    loaded: dict[ir.View, ir.View | ir.Var] = {}  # parts of arrays, and the fragments and variables that hold them
    ops: list[ir.Op] = []
    for op in block:
        match op:
            case ir.Store(element, ir.Const()) if isinstance(old := loaded.get(element), ir.Var):
                ops.append(_waiting(op, old))
            case ir.Parallel(axes, shape, (ir.Store(element, ir.Const()) as store,)):
                view = ir.substitute(element.replace(shape=shape), dict(zip(axes, ir.AXES, strict=False)))
                tile = loaded.get(view)
                ops.append(op.replace(body=(_waiting(store, tile[axes].load()),)) if isinstance(tile, ir.View) else op)
            case _:
                ops.append(op.map_blocks(_block))
        if isinstance(op, ir.For | ir.While):  # the load has arrived, and its registers are wanted
            loaded = {}
        elif loaded and (written := {access.buffer for access in op.accesses() if access.writes}):
            loaded = {
                view: held for view, held in loaded.items() if written.isdisjoint(ir.find((view, held), ir.Buffer))
            }
        match op:
            case ir.Let(var, ir.Load(source)) if source.buffer.scope is ir.Scope.GLOBAL:
                loaded = {source: var}
            case ir.Copy(source, tile) if (source.buffer.scope, tile.buffer.scope) == (
                ir.Scope.GLOBAL,
                ir.Scope.FRAGMENT,
            ):
                loaded[source] = tile
    return tuple(ops)


def _waiting(store: ir.Store, old: ir.Expr) -> ir.Store:
    if store.value != ir.const(0, store.value.dtype) or not (store.value.dtype.is_float and old.dtype.is_float):
        return store
    return store.replace(value=ir.cast(ir.call("min", ir.call("abs", ir.cast(old, ir.f32)), 0), store.value.dtype))
