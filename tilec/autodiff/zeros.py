"""Write a gradient that is known to be zero, and don't add to it. Pruning then drops the clearing.

    d_k = 0
    for step in reversed(steps):                for step in reversed(steps):
        d_k += d_s.T @ q                =>          d_k = d_s.T @ q
        atomic d_keys[step] += d_k                  atomic d_keys[step] += d_k
        d_k = 0

So a loop carries no tile that merely waits to be used again, and the tiler sees copies and plain GEMMs.
"""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.autodiff.effects import is_tile
from tilec.autodiff.prune import overwritten


def skip_zeros(block: ir.Block) -> ir.Block:
    return _block(block, set())


def _block(block: ir.Block, zeros: set[ir.Buffer]) -> ir.Block:
    """`zeros` has the tiles that hold nothing else: at the start, and afterwards at the end."""
    return tuple(_op(op, zeros) for op in block)


def _op(op: ir.Op, zeros: set[ir.Buffer]) -> ir.Op:
    match op:
        case ir.Parallel():
            return _parallel(op, zeros)
        case ir.Gemm() if op.c.buffer in zeros:
            op = op.replace(accumulate=ir.FALSE)
        case ir.If() if _holds_tile_ops(op):
            others = set(zeros)
            op = op.replace(then=_block(op.then, zeros), otherwise=_block(op.otherwise, others))
            zeros &= others
            return op
        case ir.For() | ir.While() if _holds_tile_ops(op):
            while True:
                body = _block(op.body, after := set(zeros))
                if zeros <= after:
                    return op.replace(body=body)
                zeros &= after
    zeros -= {access.buffer for access in op.accesses() if access.writes}
    return op


def _holds_tile_ops(op: ir.Op) -> bool:
    return any(inner.collective and not isinstance(inner, ir.Barrier) for inner in ir.ops_in((op,)))


def _parallel(op: ir.Parallel, zeros: set[ir.Buffer]) -> ir.Parallel:
    written = {access.buffer for access in op.accesses() if access.writes and is_tile(access.buffer)}
    tangled = written & {
        access.buffer
        for statement in op.body
        for access in statement.accesses()
        if statement.blocks or access.mode & ir.Mode.ATOMIC or not _is_own(access.view, op)
    }
    zeros -= tangled
    last: dict[ir.View, ir.Store] = {}  # to each of an iteration's own elements

    def known(node: Any) -> Any:
        match node:
            case ir.Load(source) if _is_zero(last[source].value) if source in last else source.buffer in zeros:
                return ir.const(0, source.dtype) if source.padding is None or _is_zero(source.padding) else node
            case ir.Call("add", (left, right)) if _is_zero(left):
                return right
        return node

    body: list[ir.Op] = []
    for original in op.body:
        statement = ir.rewrite(original, known)
        if isinstance(statement, ir.Store) and statement.target.buffer in written - tangled:
            if (earlier := last.get(statement.target)) and _is_zero(earlier.value):
                body.remove(earlier)
            last[statement.target] = statement
        body.append(statement)
    zeros -= {element.buffer for element, store in last.items() if not _is_zero(store.value)}
    zeros.update(overwritten(op.replace(body=tuple(store for store in last.values() if _is_zero(store.value)))))
    return op.replace(body=tuple(body))


def _is_own(element: ir.View, op: ir.Parallel) -> bool:
    """Whether its indices are the axes and then constants, so that two such views are the same element or apart."""
    rank = len(op.axes)
    is_fixed = all(isinstance(index, ir.Const) and index.dtype is ir.i32 for index in element.indices[rank:])
    return element.indices[:rank] == op.axes and is_fixed and element.padding is None


def _is_zero(value: ir.Expr) -> bool:
    return isinstance(value, ir.Const) and value == ir.const(0, value.dtype)
