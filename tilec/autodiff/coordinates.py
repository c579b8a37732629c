"""Find the arrays in which each thread of a flat launch writes only at its own coordinates.

    let position = block * 256 + min(thread, live - 1)
    if live > thread
      y[position // dim1, position % dim1 + 1, 0] = ...

The indices give the position back, and under that test the position gives the thread. So no other thread wants the
element's gradient, and it can be taken without an atomic.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilec import ir
from tilec.autodiff.effects import is_global


def arrays_written_by_owners(kernel: ir.Kernel) -> set[ir.Buffer]:
    writes: dict[ir.Buffer, list[tuple[ir.View, frozenset[ir.Expr]]]] = {}
    for view, tests in _writes(kernel.body, frozenset()):
        writes.setdefault(view.buffer, []).append((view, tests))
    lets = {op.var: op.value for op in kernel.body if isinstance(op, ir.Let)}

    def is_owned(views: tuple[ir.View, ...], tests: tuple[frozenset[ir.Expr], ...]) -> bool:
        axes = zip(*(view.indices for view in views), strict=True)
        known = {_source(first, lets) for first, *others in axes if all(other == first for other in others)}
        known |= {_source(flat, lets) for flat in _flattened(known, set(ir.find(kernel.grid, ir.Var)))}
        return any(_is_position(expr, kernel, frozenset.intersection(*tests)) for expr in known)

    return {buffer for buffer, found in writes.items() if is_owned(*zip(*found, strict=True))}


def _writes(block: ir.Block, tests: frozenset[ir.Expr]) -> Iterator[tuple[ir.View, frozenset[ir.Expr]]]:
    """Each with the tests that it stands under. What a tile op writes is no one thread's, and so may be anywhere."""
    for op in block:
        for access in op.accesses() if op.collective else op.own_accesses():
            if access.writes and is_global(access.buffer):
                is_own = isinstance(op, ir.Store | ir.Atomic)
                yield access.view.replace(indices=tuple(i if is_own else ir.Var() for i in access.view.indices)), tests
        if isinstance(op, ir.If):
            yield from _writes(op.then, tests | {op.condition})
            yield from _writes(op.otherwise, tests)
        elif not op.collective:
            for inner in op.blocks:
                yield from _writes(inner, tests)


def _source(index: ir.Expr, lets: dict[ir.Var, ir.Expr]) -> ir.Expr:
    """What the index is a copy of, but for a constant."""
    match index:
        case ir.Var() if index in lets:
            return _source(lets[index], lets)
        case ir.Call("cast", (inner,), ir.i32 | ir.i64) if inner.dtype in (ir.i32, ir.i64):
            return _source(inner, lets)
        case ir.Call("add" | "sub", (inner, ir.Const())):
            return _source(inner, lets)
    return index


def _flattened(known: set[ir.Expr], dims: set[ir.Var]) -> Iterator[ir.Expr]:
    """The numbers of which all the digits are known, as `ir.unflatten` makes them of the launch's dimensions."""
    remainders = (expr.args for expr in known if isinstance(expr, ir.Call) and expr.name == "floormod")
    radix = {number: extent for number, extent in remainders if _source(extent, {}) in dims}
    for flat, stride in radix.items():
        for _ in radix:
            if flat // stride in radix:
                stride = stride * radix[flat // stride]
        if flat // stride in known:
            yield flat


def _is_position(expr: ir.Expr, kernel: ir.Kernel, tests: frozenset[ir.Expr]) -> bool:
    if len(kernel.blocks) > 1 or expr.dtype not in (ir.i32, ir.i64):
        return False
    limits = (var for var in ir.find(expr, ir.Var) if var.dtype is ir.i32 and (var > ir.THREAD) in tests)
    threads = (ir.THREAD, *(ir.call("min", ir.THREAD, live - 1) for live in limits))
    return any(expr == ir.cast(kernel.blocks[0], expr.dtype) * kernel.block_dim + thread for thread in threads)
