"""Stores to one element of a fragment by several threads.

Outside a parallel loop each TileLang thread works on a copy of its own, so `f[k] += 1` adds one, however many threads
there are. In the IR a fragment is one tile for the block. So a fragment that no tile op touches becomes an array of
each thread's own, and on the others a store that every thread would make alike is made once.
"""

from __future__ import annotations

from typing import Any, TypeGuard

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.ir.uniformity import Uniformity


def settle_thread_stores(body: ir.Block) -> ir.Block:
    stored = _stored_by_threads(body, Uniformity(body))
    tile_ops = [op for op in ir.ops_in(body) if op.collective]
    in_tiles = {access.buffer for op in tile_ops if not _is_constant_fill(op) for access in op.accesses()}
    private = {buffer: buffer.replace(scope=ir.Scope.LOCAL) for buffer in stored - in_tiles}

    def fill_in_each_thread(op: ir.Node) -> ir.Node:
        if not (isinstance(op, ir.Parallel) and any(access.buffer in private for access in op.accesses())):
            return op
        loops = op.body
        for axis, extent in reversed(list(zip(op.axes, op.shape, strict=True))):
            loops = (ir.For(axis, ir.const(0), ir.const(extent), ir.const(1), loops, location=op.location),)
        return loops[0]

    body = ir.substitute(ir.rewrite(body, fill_in_each_thread), private)
    return _store_once(body, Uniformity(body))


def refuse_races(loop: ir.Parallel) -> None:
    """Refuse `total[i] += x[i, j]` in a loop over i and j: the iterations would each add to a copy of their own.

    A mask such as `if j < n` changes nothing. But `if j == 0`, or a test of data, may leave a single iteration.
    """
    depends: dict[ir.Leaf, set[ir.Leaf]] = {}
    picking: set[ir.Leaf] = set()  # the variables that hold such a test

    def sources(tree: Any) -> set[ir.Leaf]:
        return {source for leaf in ir.find(tree, ir.Leaf) for source in depends.get(leaf, {leaf})}

    def may_pick_one(tree: Any) -> bool:
        equations = tuple(call for call in ir.find(tree, ir.Call) if call.name in ("eq", "ne"))
        reads_data = any(isinstance(leaf, ir.Buffer) for leaf in sources(tree))
        return reads_data or bool(sources(equations) & set(loop.axes) or picking & set(ir.find(tree, ir.Leaf)))

    def check(block: ir.Block) -> None:
        for op in block:
            if isinstance(op, ir.Let):
                depends[op.var] = sources(op.value)
                picking.update([op.var] if may_pick_one(op.value) else [])
            elif isinstance(op, ir.If) and not may_pick_one(op.condition):
                check(op.then + op.otherwise)
            elif isinstance(op, ir.For) and not may_pick_one(op.operands) and not sources(op.operands) & set(loop.axes):
                depends[op.var] = set()
                check(op.body)
            elif isinstance(op, ir.Store) and op.target.buffer.scope is ir.Scope.FRAGMENT:
                _refuse_fold(loop, op, sources(op.target.indices), sources(op.value))

    check(loop.body)


def _refuse_fold(loop: ir.Parallel, store: ir.Store, indices: set[ir.Leaf], value: set[ir.Leaf]) -> None:
    tile, is_traceable = store.target.buffer, all(leaf in loop.axes for leaf in indices)
    folded = [axis for axis, size in zip(loop.axes, loop.shape, strict=True) if size > 1 and axis in value - indices]
    if folded and tile in value and is_traceable:
        message = f"iterations that differ in `{folded[0].name}` update the same element of `{tile.name}`"
        raise CompileError(message, store.location, hint="use a reduction such as T.reduce_sum, or T.alloc_reducer")


def _stored_by_threads(block: ir.Block, uniformity: Uniformity) -> set[ir.Buffer]:
    buffers = {op.target.buffer for op in block if _stores_alike(op, uniformity)}
    inner_blocks = (inner for op in block if not op.collective for inner in op.blocks)
    return buffers.union(*(_stored_by_threads(inner, uniformity) for inner in inner_blocks))


def _stores_alike(op: ir.Op, uniformity: Uniformity) -> TypeGuard[ir.Store]:
    """Whether all threads that run this store to the same element of a fragment."""
    if not isinstance(op, ir.Store) or op.target.buffer.scope is not ir.Scope.FRAGMENT:
        return False
    return not uniformity.varies(op.target)


def _is_constant_fill(op: ir.Op) -> bool:
    match op:
        case ir.Parallel(body=(ir.Store(value=ir.Const()) as store,)):
            return not ir.find(store.target, ir.Load)
    return False


def _adds_a_fragment(op: ir.Op) -> bool:
    """As in `total[0] += f[0]`, which TileLang leaves to one thread."""
    if not isinstance(op, ir.Store) or op.target.buffer.scope is ir.Scope.LOCAL:
        return False
    read = [load.source.buffer for load in ir.find(op.value, ir.Load)]
    return op.target.buffer in read and any(buffer.scope is ir.Scope.FRAGMENT for buffer in read)


def _store_once(block: ir.Block, uniformity: Uniformity) -> ir.Block:
    ops: list[ir.Op] = []
    for op in block:
        if _stores_alike(op, uniformity):
            if uniformity.varies(op.value):
                raise CompileError(
                    f"each thread stores its own value in the same element of the fragment `{op.target.buffer.name}`",
                    op.location,
                    hint="keep a thread's own values in T.alloc_local or T.alloc_var",
                )
            op = ir.Parallel((), (), (op,), location=op.location)
        elif _adds_a_fragment(op) and not uniformity.varies(op.operands):
            op = ir.Parallel((), (), (op,), location=op.location)
        elif not op.collective and not uniformity.varies(op.operands):
            op = op.map_blocks(lambda inner: _store_once(inner, uniformity))
        ops.append(op)
    return tuple(ops)
