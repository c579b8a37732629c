"""Loops that move data between arrays and tiles, put in the forms that load ahead, coalesce and make vectors."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.canonicalize.conditions import LONGEST_INLINED, known_in

SHORTEST_STAGED, LARGEST_STAGED = 8, 4096  # elements: along each axis of a tile that is transposed, and in all
LONGEST_MASK = 4 * LONGEST_INLINED  # nodes: it may test both ends of two indices that were inlined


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

    def raised(op: Any) -> Any:
        if not isinstance(op, ir.Parallel) or op.layout or math.prod(op.shape) == 1:
            return op
        if not any(map(fills, map(_as_store, op.body))):
            return op
        loop, values = known.inlined(op), dict[ir.Var, ir.Expr]()
        for let in loop.body:
            if isinstance(let, ir.Let) and let.value.length <= LONGEST_MASK and is_constant(let.value):
                value = ir.substitute(let.value, values)
                values |= {let.var: value} if value.length <= 4 * LONGEST_MASK else {}
        copies = {}
        for inner in loop.body:
            store = ir.substitute(_as_store(inner), values)
            if isinstance(store, ir.Store) and fills(store) and is_constant(store):
                others = ir.accesses_in(tuple(other for other in loop.body if other is not inner))
                is_alone = all(access.buffer is not store.target.buffer for access in others)
                if is_alone and (copy := _as_copy(store, loop, known.facts)):
                    copies[inner] = copy
        rest = [inner for inner in loop.body if inner not in copies]
        is_spent = all(isinstance(inner, ir.Let) for inner in rest)
        return [*copies.values(), *[loop.replace(body=tuple(rest))] * (not is_spent)] if copies else op

    return kernel.with_body(ir.rewrite_ops(kernel.body, raised))


def as_loop(copy: ir.Copy) -> ir.Op:
    build = ir.Builder(copy.location)
    with build.parallel(copy.src.shape, partly_written=copy.partly_written) as at:
        build.store(copy.dst[at], copy.src[at].load())
    return build.finish()[0]


def _as_store(op: ir.Op) -> ir.Op:
    match op:
        case ir.If(test, (ir.Store(target, value) as store,), (ir.Store(place, other),)) if target == place:
            return store.replace(value=ir.select(test, value, other))
    return op


def _as_copy(store: ir.Store, loop: ir.Parallel, facts: Facts) -> ir.Copy | None:
    if (source := _source_of(facts.simplify(store.value), loop)) is None or not isinstance(
        source.padding, ir.Const | None
    ):
        return None
    extents = {axis: extent for axis, extent in zip(loop.axes, loop.shape, strict=True) if extent > 1}
    target, source = (facts.simplify_view(view) for view in (store.target, source))
    order = [var for var in ir.find(target.indices, ir.Var) if var in extents]
    is_direct = Counter(order) == Counter(extents.keys()) and set(order) <= set(target.indices)
    if not is_direct or not ir.defined_in(loop.body).isdisjoint(ir.find((target, source), ir.Leaf)):
        return None
    places = dict.fromkeys(loop.axes, ir.const(0)) | dict(zip(order, ir.AXES, strict=False))
    shape = tuple(extents[axis] for axis in order)
    src, dst = (ir.substitute(view, places).replace(shape=shape) for view in (source, target))
    return ir.Copy(src, dst, location=store.location or loop.location)


def _source_of(value: ir.Expr, loop: ir.Parallel) -> ir.View | None:
    """A row that a mask leaves out is read from before the array's start, and so is all padding."""
    match value:
        case ir.Load(source) | ir.Call("cast", (ir.Load(source),)):
            return source
        case ir.Call("select", (test, inner, ir.Const() as other)) if (view := _source_of(inner, loop)) is not None:
            along_row = set(loop.axes).intersection(ir.find(view.indices[-1:], ir.Var))
            is_padding = view.padding is not None and ir.cast(view.padding, other.dtype) == other
            if is_padding and len(view.indices) > 1 and along_row.isdisjoint(ir.find(test, ir.Var)):
                *outer, row, column = view.indices
                return view.replace(indices=(*outer, ir.select(test, row, -1), column))
    return None


def stage_transposes(kernel: ir.Kernel) -> ir.Kernel:
    """A loop that reads along one axis and writes along another goes through a shared tile, so that both coalesce.

    parallel i, j in 32x32                      parallel i, j in 32x32: staged[i, j] = x[i, j]
      y[j, i] = x[i, j] * 2.0           =>      parallel j, i in 32x32: y[j, i] = staged[i, j] * 2.0
    """
    known, is_constant = known_in(kernel), _constancy(kernel)

    def stage(op: Any) -> Any:
        if not isinstance(op, ir.Parallel) or op.layout or len(op.axes) < 2:
            return op
        loop = known.inlined(op)
        match loop.body:
            case (ir.If(guard, body, ()),) if not ir.find(guard, ir.Load):
                pass
            case body:
                guard = ir.TRUE
        extents, own = dict(zip(loop.axes, loop.shape, strict=True)), ir.defined_in(loop.body)
        is_plain = all(isinstance(inner, ir.Let | ir.Store) for inner in body)
        is_plain &= all(access.buffer.scope is ir.Scope.GLOBAL for access in loop.accesses())
        along = {_contiguous_axis(store.target, loop) for store in ir.find(body, ir.Store)}
        if not is_plain or len(along) != 1 or (down := along.pop()) is None:
            return op
        is_lazy = any(call.name in ("select", "and", "or") for call in ir.find(body, ir.Call))
        build, staged = ir.Builder(loop.location), dict[ir.Expr, ir.Expr]()
        for load in dict.fromkeys(ir.find(body, ir.Load)):
            across, used = _contiguous_axis(load.source, loop), set(ir.find(load, ir.Var))
            is_safe = load.source.padding is not None or not is_lazy
            is_safe &= is_constant(load) and own.isdisjoint(used) and not ir.find(load.source, ir.Load)
            if across is not None and across is not down and is_safe and used >= extents.keys():
                order = sorted(extents, key=lambda axis, across=across: axis is across)  # type: ignore[misc]
                shape = [extents[axis] for axis in order]
                if min(extents[across], extents[down]) >= SHORTEST_STAGED and math.prod(shape) <= LARGEST_STAGED:
                    tile = build.alloc(f"{load.source.buffer.name}_staged", load.dtype, shape, ir.Scope.SHARED)
                    staged[load] = tile[tuple(order)].load()
                    build.emit(_loop_along(across, loop, guard, (ir.Store(tile[tuple(order)], load),)))
        body = ir.rewrite(body, lambda node: staged.get(node, node) if isinstance(node, ir.Load) else node)
        return [*build.finish(), _loop_along(down, loop, guard, body)] if staged else op

    return kernel.with_body(ir.rewrite_ops(kernel.body, stage))


def _contiguous_axis(element: ir.View, loop: ir.Parallel) -> ir.Var | None:
    steps = Linear.of(element.indices[-1]).terms if element.indices else {}
    return next((axis for axis in loop.axes if steps.get(axis) == 1), None)


def _loop_along(last: ir.Var, loop: ir.Parallel, guard: ir.Expr, body: ir.Block) -> ir.Op:
    extents = dict(sorted(zip(loop.axes, loop.shape, strict=True), key=lambda item: item[0] is last))
    body = body if guard == ir.TRUE else (ir.If(guard, body, location=loop.location),)
    return ir.clone((loop.replace(axes=tuple(extents), shape=tuple(extents.values()), body=body),))[0]


def read_tables_in_place(kernel: ir.Kernel) -> ir.Kernel:
    """Where a tile only caches the indices or flags that steer a GEMM's loads, those read the array instead.

    copy pages[b, _0] -> table                          for k in range(n)
    for k in range(n)                             =>      copy x[pages[b, k] * 64 + _0, _1] -> a
      copy x[table[k] * 64 + _0, _1] -> a

    The loads then depend on no earlier work, and can run ahead.
    """
    if not ir.find(kernel.body, ir.Gemm):
        return kernel
    known, is_constant = known_in(kernel), _constancy(kernel)
    writes = Counter(access.buffer for access in ir.accesses_in(kernel.body) if access.writes)

    def table(op: ir.Op) -> tuple[ir.Buffer, ir.Expr] | None:
        """The tile that it fills, and the value of the element at `AXES`."""
        match known.inlined(op) if isinstance(op, ir.Parallel) else as_loop(op) if isinstance(op, ir.Copy) else op:
            case ir.Parallel(axes, shape, (ir.Store(target, value),)) if (
                (target.indices, target.buffer.shape) == (axes, shape)
                and target.buffer.scope in (ir.Scope.SHARED, ir.Scope.FRAGMENT)
                and writes[target.buffer] == 1
                and not value.dtype.is_float
                and is_constant(value)
                and ir.THREAD not in ir.find(known.facts.expand(value), ir.Var)
            ):
                return target.buffer, ir.substitute(value, dict(zip(axes, ir.AXES, strict=False)))
        return None

    def visit(block: ir.Block, tables: dict[ir.Buffer, ir.Expr]) -> list[ir.Op]:
        def read(node: Any) -> Any:
            if not (isinstance(node, ir.Load) and node.source.buffer in tables and node.source.padding is None):
                return node
            return ir.substitute(tables[node.source.buffer], dict(zip(ir.AXES, node.source.indices, strict=False)))

        def steer(node: Any) -> Any:
            is_place = isinstance(node, ir.View) and node.buffer.scope is ir.Scope.GLOBAL
            is_step = isinstance(node, ir.Let) and node.var in places
            return ir.rewrite(node, read) if is_place or is_step else node

        ops, tables = [], dict(tables)
        for op in block:
            if op.collective or not op.blocks:
                op = ir.rewrite(op, steer) if tables else op
            else:
                op = op.map_blocks(functools.partial(visit, tables=tables))
                if isinstance(op, ir.If) and ir.find(op, ir.Copy):
                    op = op.replace(condition=ir.rewrite(op.condition, read))
            tables.update(filter(None, [table(op)]))
            ops.append(op)
        return ops

    arrays = (access.view for access in ir.accesses_in(kernel.body) if access.buffer.scope is ir.Scope.GLOBAL)
    tests = (op.condition for op in ir.find(kernel.body, ir.If) if ir.find(op, ir.Copy))
    places = set(ir.find((*arrays, *tests), ir.Var))
    for let in reversed(ir.find(kernel.body, ir.Let)):
        places.update(ir.find(let.value, ir.Var) if let.var in places else ())
    return kernel.with_body(visit(kernel.body, {}))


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
