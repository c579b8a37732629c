"""What each tile op does about the gaps in its tiles.

| Op | An element of its result exists if |
|---|---|
| A map or a copy | all that it is made from does, and so does the thread whose own value it meets |
| A store or an atomic sum to an array | (the gaps are passed over) |
| A scan | that of the source does |
| A reduction along an axis | any that it folds does. That of a whole tile always exists, if it has an identity. |
| A GEMM | any of its row and any of its column do |
"""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.warp.language.values.gaps import Gaps
from tilec.warp.lowering.variation import is_tile, is_untile


def emit_around_gaps(gaps: Gaps, op: ir.Op, thread_exists: ir.Expr) -> None:
    """`thread_exists` is for a parallel loop whose iterations are particular threads' work."""
    match op:
        case ir.Parallel() if not is_untile(op):  # that finds zero in a gap
            _map(gaps, op, thread_exists)
        case ir.Copy():
            _copy(gaps, op)
        case ir.Reduce():
            _reduce(gaps, op)
        case ir.Scan():
            _scan(gaps, op)
        case ir.Gemm():
            _gemm(gaps, op)
        case _:
            gaps.build.emit(op)


def closing_gaps(gaps: Gaps, block: ir.Block) -> ir.Block:
    """An element that a thread writes by itself exists from then on."""

    def marked(op: Any) -> Any:
        if isinstance(op, ir.Store | ir.Atomic) and (mask := gaps.mask(op.target)) is not None:
            return [ir.Store(mask, ir.TRUE, location=op.location), op]
        return op

    return ir.rewrite(block, marked) if gaps.masks else block


def never_has_gaps(op: ir.Op) -> bool:
    return isinstance(op, ir.Reduce) and not op.dsts[0].shape and op.combiner.identity is not None


def _map(gaps: Gaps, loop: ir.Parallel, thread_exists: ir.Expr) -> None:
    build, inner = gaps.build, ir.defined_in(loop.body)
    stores = [op for op in loop.body if isinstance(op, ir.Store) and op.target.buffer not in inner]
    values: dict[ir.Expr, ir.Expr] = {op.var: op.value for op in loop.body if isinstance(op, ir.Let)}

    def expanded(tree: Any) -> Any:
        return ir.substitute(tree, {var: expanded(values[var]) for var in ir.find(tree, ir.Var) if var in values})

    def element_exists(load: ir.Expr) -> ir.Expr:
        is_known = isinstance(load, ir.Load) and load.source.buffer in gaps.masks
        element = expanded(load.source) if isinstance(load, ir.Load) and is_known else None
        return gaps.exists(element)() if element and inner.isdisjoint(ir.find(element, ir.Leaf)) else ir.TRUE

    needed = [element_exists(load) for load in ir.find(loop.body, ir.Load)]
    match [values.get(store.value, store.value) for store in stores]:
        case [ir.Call("select", (ir.Var() as test, *choices)), *_] if test not in inner and _only_chooses(loop):
            needed = [ir.select(test, *(element_exists(values.get(choice, choice)) for choice in choices))]
    condition = ir.all_of(dict.fromkeys([thread_exists, *needed]))
    targets = [expanded(store.target) for store in stores if is_tile(store.target.buffer)]
    with build.collect() as body:
        exists = build.let(condition, "exists")
        zeros = tuple(ir.Store(target, ir.const(0, target.dtype), location=loop.location) for target in targets)
        build.emit(*(loop.body if exists == ir.TRUE else [ir.If(exists, loop.body, zeros)]))
        for mask in filter(None, map(gaps.mask, targets)):
            build.store(mask, exists)
    build.emit(loop.replace(body=tuple(body)))


def _only_chooses(loop: ir.Parallel) -> bool:
    """Whether it is `wp.where(flag, a, b)`, which has the gaps of the tile that is chosen."""
    values = [op.value if isinstance(op, ir.Let | ir.Store) else None for op in loop.body]
    loaded = {op.var for op in loop.body if isinstance(op, ir.Let) and isinstance(op.value, ir.Load)}
    return all(
        isinstance(value, ir.Load | ir.Var)
        or (isinstance(value, ir.Call) and value.name == "select" and loaded.issuperset(value.args[1:]))
        for value in values
    )


def _copy(gaps: Gaps, op: ir.Copy) -> None:
    build, source, target = gaps.build, gaps.mask(op.src), gaps.mask(op.dst)
    if source is not None and op.dst.buffer.scope is ir.Scope.GLOBAL:
        with build.parallel(op.src.shape) as at, build.when(source[at].load()):
            build.store(op.dst[at], op.src[at].load())
        return
    build.emit(op)
    if target is not None:
        build.fill(target, True) if source is None else build.copy(source, target)


def _neutral(gaps: Gaps, op: ir.Reduce | ir.Scan) -> tuple[ir.View, ...]:
    """The source of a primitive's fold, with a value that it ignores in each gap."""
    (source,), name = op.srcs, op.combiner.name
    if name == "add" or gaps.mask(source) is None:
        return op.srcs
    (identity,) = ir.Combiner.of(name, source.dtype).identity or ()
    if source.dtype.is_float and name in ("min", "max"):
        identity = ir.const(math.inf if name == "min" else -math.inf, source.dtype)
    return (gaps.filled(source, gaps.exists(source), identity),)


def _scan(gaps: Gaps, op: ir.Scan) -> None:
    gaps.build.emit(op.replace(srcs=_neutral(gaps, op)))
    gaps.keep(op.dsts[0], gaps.exists(op.srcs[0]))


def _reduce(gaps: Gaps, op: ir.Reduce) -> None:
    build, mask = gaps.build, gaps.mask(op.srcs[0])
    if op.combiner.identity is not None or mask is None:
        build.emit(op if mask is None else op.replace(srcs=_neutral(gaps, op)))
        exists = (lambda *at: ir.TRUE) if never_has_gaps(op) else gaps.any_along(op.srcs[0], op.axes)
    else:
        shape = op.dsts[0].shape
        found = build.alloc("any_exists", ir.boolean, shape or (1,), ir.Scope.FRAGMENT).whole().reshape(shape)
        build.emit(op.replace(srcs=(*op.srcs, mask), dsts=(*op.dsts, found), combiner=_skipping_gaps(op.combiner)))
        exists = lambda *at: found[at].load()  # noqa: E731
    for result in op.dsts:
        gaps.keep(result, exists)


def _skipping_gaps(combiner: ir.Combiner) -> ir.Combiner:
    """There is no identity to put in a gap, so each value carries a flag, and the function never sees one without."""
    has_left, has_right = ir.Var("has_left", ir.boolean), ir.Var("has_right", ir.boolean)
    build = ir.Builder(combiner.location)
    pairs = zip(combiner.left, combiner.right, strict=True)
    results = [build.variable("", ir.select(has_left, *pair)) for pair in pairs]
    with build.when(ir.call("and", has_left, has_right)):
        build.emit(*combiner.body)
        for result, value in zip(results, combiner.results, strict=True):
            build.store(result, value)
    values = (*(build.let(result.load()) for result in results), ir.call("or", has_left, has_right))
    return ir.Combiner((*combiner.left, has_left), (*combiner.right, has_right), build.finish(), values)


def _gemm(gaps: Gaps, op: ir.Gemm) -> None:
    """A gap's zero must not meet an infinity, so what would be multiplied only by gaps is cleared too."""
    a, b = op.a, op.b
    if gaps.mask(op.a):
        has_column = gaps.any_along(op.a, [0])
        b = gaps.filled(op.b, lambda k, _: has_column(k), 0)
    if gaps.mask(op.b):
        has_row = gaps.any_along(op.b, [1])
        a = gaps.filled(op.a, lambda _, k: has_row(k), 0)
    gaps.build.emit(op.replace(a=a, b=b))
    rows, columns, old = gaps.any_along(op.a, [1]), gaps.any_along(op.b, [0]), gaps.exists(op.c)
    gaps.keep(op.c, lambda i, j: ir.all_of([rows(i), columns(j), ir.select(op.accumulate, old(i, j), True)]))
