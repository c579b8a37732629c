"""Where a TileLang fragment differs from the IR's: in its size, and in stores to one element by several threads.

Outside a parallel loop each TileLang thread works on a copy of its own, so `f[k] += 1` adds one, however many threads
there are. In the IR a fragment is one tile for the block. So a fragment that no tile op uses becomes an array of
each thread's own, and on the others a store that every thread would make alike is made once.
"""

from __future__ import annotations

from typing import TypeGuard

from tilec import ir
from tilec.analysis.overruns import overruns
from tilec.analysis.uniformity import Uniformity
from tilec.diagnostics import CompileError


def settle_thread_stores(body: ir.Block, threads: int) -> ir.Block:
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
    return _store_once(body, Uniformity(body), threads)


def lengthen_fragments(kernel: ir.Kernel) -> ir.Kernel:
    """Make room for all that parallel loops store, since in TileLang the loops decide how large a fragment is.

    alloc f: fragment float32[2]      =>      alloc f: fragment float32[64]
    parallel i in 64: f[i] = ...              parallel i in 64: f[i] = ...

    A fill of the whole fragment fills all of that. Other tile ops work on the declared shape, so a fragment that one
    of them uses does not grow.
    """
    tile_ops = [op for op in ir.ops_in(kernel.body) if op.collective and not isinstance(op, ir.Parallel)]
    fixed = {access.buffer for op in tile_ops for access in op.accesses()}
    fills = {op: buffer for op in ir.find(kernel.body, ir.Parallel) if (buffer := _filled_by(op))}
    shapes: dict[ir.Buffer, list[int]] = {}
    for visit, axis, lowest, highest, _ in overruns(kernel, (ir.Scope.FRAGMENT,)):
        buffer, in_loop = visit.view.buffer, any(isinstance(loop, ir.Parallel) for loop in visit.context.loops)
        is_update = any(access.reads and access.buffer is buffer for access in visit.op.accesses())
        is_set = visit.mode is not ir.Mode.READ and (not is_update or buffer in fills.values())
        if in_loop and is_set and lowest == 0 and buffer not in fixed:
            shape = shapes.setdefault(buffer, list(buffer.shape))
            shape[axis] = max(shape[axis], highest + 1)
    if not shapes:
        return kernel

    refills = {op: op.replace(shape=tuple(shapes[buffer])) for op, buffer in fills.items() if buffer in shapes}
    longer = {buffer: buffer.replace(shape=tuple(shape)) for buffer, shape in shapes.items()}
    return kernel.with_body(ir.substitute(ir.rewrite_ops(kernel.body, lambda op: refills.get(op, op)), longer))


def _filled_by(loop: ir.Parallel) -> ir.Buffer | None:
    """The buffer that it sets to one value throughout, if that is all it does."""
    match loop.body:
        case (ir.Store(target, ir.Const() | ir.Var() as value),) if value not in loop.axes:
            return target.buffer if target.indices == loop.axes and target.buffer.shape == loop.shape else None
    return None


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


def _is_one_update(op: ir.Op, threads: int) -> bool:
    """As in `total[0] += f[0]`, which TileLang leaves to one thread, or in `B[block] += 1`, where they would race."""
    if not isinstance(op, ir.Store) or op.target.buffer.scope is ir.Scope.LOCAL:
        return False
    loads = ir.find(op.value, ir.Load)
    if threads > 1 and op.target.buffer.scope is ir.Scope.GLOBAL and op.target.load() in loads:
        return True
    read = [load.source.buffer for load in loads]
    return op.target.buffer in read and any(buffer.scope is ir.Scope.FRAGMENT for buffer in read)


def _store_once(block: ir.Block, uniformity: Uniformity, threads: int) -> ir.Block:
    ops: list[ir.Op] = []
    for op in block:
        if _stores_alike(op, uniformity):
            if uniformity.varies(op.value):
                where = f"the same element of the fragment `{op.target.buffer.name}`"
                hint = "keep a thread's own values in T.alloc_local or T.alloc_var"
                raise CompileError(f"each thread stores its own value in {where}", op.location, hint=hint)
            op = ir.Parallel((), (), (op,), location=op.location)
        elif _is_one_update(op, threads) and not uniformity.varies(op.operands):
            op = ir.Parallel((), (), (op,), location=op.location)
        elif not op.collective and not uniformity.varies(op.operands):
            op = op.map_blocks(lambda inner: _store_once(inner, uniformity, threads))
        ops.append(op)
    return tuple(ops)
