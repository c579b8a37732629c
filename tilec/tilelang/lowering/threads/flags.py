"""A flag that one parallel loop leaves in each thread, so that the thread may skip its part of the next.

    moved = 0                                   parallel i
    parallel i                                    moved[i] = 0
      if scale[i] != 1: moved = 1       =>        if scale[i] != 1: moved[i] = 1
    if moved                                    parallel i, j
      parallel i, j: out[i, j] *= scale[i]        if moved[i]: out[i, j] *= scale[i]

A thread's flag speaks for the elements of `scale` that it holds, whichever those are. So each element gets its own,
unless the author has said which they are.
"""

from __future__ import annotations

from collections.abc import Set

from tilec import ir
from tilec.tilelang.lowering.threads.layouts import LOOP_LAYOUT


def with_flags_by_element(body: ir.Block, laid_out: Set[ir.Buffer]) -> ir.Block:
    def visit(block: ir.Block) -> ir.Block:
        block = tuple(op if op.collective else op.map_blocks(visit) for op in block)
        for branch in [op for op in block if isinstance(op, ir.If) and op.then and not op.otherwise]:
            if all(isinstance(op, ir.Parallel) for op in branch.then):
                block = _by_element(block, branch, body, laid_out) or block
        return block

    return visit(body)


def _by_element(block: ir.Block, branch: ir.If, whole: ir.Block, laid_out: Set[ir.Buffer]) -> ir.Block | None:
    flags = {load.source.buffer for load in ir.find(branch.condition, ir.Load)}
    if len(flags) != 1 or (flag := flags.pop()).scope is not ir.Scope.LOCAL or flag.size != 1:
        return None
    users = [op for op in block if any(access.buffer is flag for access in op.accesses())]
    match users:
        case [*_, ir.Store(value=ir.Const() as initial), ir.Parallel() as setter, last] if last is branch:
            uses = (access for op in users[-3:] for access in op.accesses() if access.buffer is flag and access.reads)
        case _:
            return None
    loops = (setter, *branch.then)
    if any(LOOP_LAYOUT in loop.annotations for loop in loops) or not laid_out.isdisjoint(ir.find(loops, ir.Buffer)):
        return None
    is_read_elsewhere = sum(1 for _ in uses) < sum(a.buffer is flag and a.reads for a in ir.accesses_in(whole))
    held = (a.buffer for a in setter.accesses() if a.view.indices == setter.axes and a.buffer.shape == setter.shape)
    link = next((buffer for buffer in held if buffer.scope is ir.Scope.FRAGMENT), None)
    places = [{access.view.indices for access in loop.accesses() if access.buffer is link} for loop in branch.then]
    if is_read_elsewhere or flag in ir.find(branch.then, ir.Buffer) or any(len(found) != 1 for found in places):
        return None

    each = flag.replace(shape=setter.shape, scope=ir.Scope.FRAGMENT)

    def at(tree: ir.Node, indices: tuple[ir.Expr, ...]) -> ir.Node:
        return ir.rewrite(tree, lambda node: each[indices] if getattr(node, "buffer", None) is flag else node)

    guarded = []
    for loop, (indices,) in zip(ir.find(branch.then, ir.Parallel), places, strict=True):
        if not ir.defined_in(loop.body).isdisjoint(ir.find(indices, ir.Leaf)):
            return None
        guarded.append(loop.replace(body=(branch.replace(condition=at(branch.condition, indices), then=loop.body),)))
    start = ir.Store(each[setter.axes], initial, location=setter.location)
    setting = setter.replace(body=(start, *(at(op, setter.axes) for op in setter.body)))
    changes: dict[ir.Op, list[ir.Op]] = {setter: [ir.Alloc(each), setting], branch: [*guarded]}
    return tuple(new for op in block for new in changes.get(op, [op]))
