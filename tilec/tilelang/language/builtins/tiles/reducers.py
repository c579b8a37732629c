"""Reducers: tiles that many iterations of a parallel loop add to.

An update is an atomic on a fragment, which is right for any index. Where the index is just some of the loop's
variables, `reduce_in_registers` then makes it an ordinary reduction:

    parallel i, j                       parallel i, j:  terms[i, j] = x[i, j]
        atomic add r[i], x[i, j]   =>   reduce terms along j into totals
                                        parallel i:     r[i] += totals[i]
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.tilelang.language.builtins.tiles.copies import copy, fill
from tilec.tilelang.language.builtins.tiles.reductions import combine, combiner
from tilec.tilelang.language.builtins.tiles.storage import allocate
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.scalars import convert, describe, wrap
from tilec.tilelang.language.values.tensors import Element, Indices, Tensor
from tilec.tilelang.language.values.trace import Annotations, builder, in_parallel, launch, require_block
from tilec.tilelang.lowering.folds import folded_term
from tilec.tilelang.lowering.races import LARGEST_STAGED

GROUP = "Reductions and scans"
ATOMIC_OF = {"sum": "add", "max": "max", "min": "min", "bitand": "and", "bitor": "or", "bitxor": "xor"}


class Reducer(Tensor):
    def __init__(self, tile: Tensor, kind: str) -> None:
        super().__init__(tile.buffer, tile.dtype)
        self.kind = kind

    def update(self, indices: Indices, value: ir.Expr) -> None:
        builder().emit(ir.Atomic(ATOMIC_OF[self.kind], self.place(indices), (ir.cast(value, self.buffer.dtype),)))

    def store(self, indices: Indices, value: ir.Expr) -> None:
        """In the older form, `r[i] += x` and `r[i] = T.max(r[i], x)` are updates."""
        term = folded_term(value, self.load(indices), ATOMIC_OF[self.kind]) if in_parallel() else None
        super().store(indices, value) if term is None else self.update(indices, term)


def _reducer(tensor: Any) -> Reducer:
    if not isinstance(tensor, Reducer):
        raise TypeError(f"expected a tile from T.alloc_reducer, but got {describe(tensor)}")
    return tensor


@builtin(GROUP)
def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: str | None = None) -> Reducer:
    """A tile into which the iterations of parallel loops fold their values."""
    if op not in ATOMIC_OF:
        raise ValueError(f"the `op` of a reducer is one of {', '.join(ATOMIC_OF)}, not {op!r}")
    reducer = Reducer(allocate(shape, dtype, "local.fragment"), op)
    combiner(op, reducer.buffer.dtype)
    launch("a reducer").reducers.add(reducer.buffer)
    return reducer


@builtin(GROUP)
def reducer_init(reducer: Any, init: Any = None) -> None:
    """Start a reducer at `init`, or at the identity of its operation."""
    require_block("T.reducer_init")
    dtype = _reducer(reducer).buffer.dtype
    lowest, highest = (-math.inf, math.inf) if dtype.has_infinity else dtype.limits
    identity = {"max": lowest, "min": highest, "bitand": -1}.get(reducer.kind, 0)
    fill(reducer, wrap(ir.const(identity, dtype)) if init is None else init)


@builtin(GROUP)
def reducer_update(target: Any, value: Any) -> None:
    """Fold a value into one element of a reducer, once for each iteration of the parallel loop."""
    reducer = _reducer(target.tensor if isinstance(target, Element) else None)
    if not in_parallel():
        raise CompileError("T.reducer_update must stand inside T.Parallel")
    reducer.update(target.indices, convert(value, reducer.buffer.dtype))


@builtin(GROUP)
def finalize_reducer(reducer: Any, dst: Any = None, batch: int = 1, annotations: Annotations = None) -> None:
    """Make a reducer's totals readable: in `dst`, or in place."""
    require_block("T.finalize_reducer")
    totals = _reducer(reducer)
    if dst is not None:
        copy(totals, dst, annotations=annotations)


def reduce_in_registers(loop: ir.Parallel, folded: set[ir.Buffer]) -> None:
    """Emit a parallel loop, with its updates of reducers and of `folded` as reductions where their indices allow."""
    build, reducers = builder(), launch("a reducer").reducers
    reducers = reducers | folded if math.prod(loop.shape) <= LARGEST_STAGED else reducers
    updates = [op for op in ir.ops_in(loop.body) if isinstance(op, ir.Atomic) and op.target.buffer in reducers]
    inner = ir.defined_in(loop.body)
    projections = (op for op in updates if _is_projection(op.target.indices, loop.axes, inner) and not op.result)
    plans = {op: _Plan(op, loop) for op in projections}
    body = ir.rewrite_ops(loop.body, lambda op: plans[op].update if op in plans else op)
    build.emit(loop.replace(body=(*(op for plan in plans.values() for op in plan.start), *body)))
    for plan in plans.values():
        plan.finish()


def _is_projection(indices: Sequence[ir.Expr], axes: Sequence[ir.Var], inner: set[ir.Leaf]) -> bool:
    """Whether each index is one of the axes, or the same for all iterations."""
    others = tuple(index for index in indices if not any(index is axis for axis in axes))
    return not ir.find(others, ir.Load) and not set(ir.find(others, ir.Var)) & {*inner, *axes}


class _Plan:
    """One update as a reduction: each iteration has its own element of `terms`."""

    def __init__(self, update: ir.Atomic, loop: ir.Parallel) -> None:
        self.target, self.loop, self.kind = update.target, loop, update.kind
        kind = next(kind for kind, atomic in ATOMIC_OF.items() if atomic == update.kind)
        self.how = combiner(kind, update.target.dtype)
        self.terms = builder().alloc("terms", self.how.dtypes[0], loop.shape, ir.Scope.FRAGMENT)
        own, (value,) = self.terms[loop.axes], update.values
        assert self.how.identity
        runs_once = any(op is update for op in loop.body)
        self.start = [] if runs_once else [ir.Store(own, self.how.identity[0], location=update.location)]
        term = ir.cast(value, own.dtype) if runs_once else combine(self.how, own.load(), value)
        self.update = ir.Store(own, term, location=update.location)

    def finish(self) -> None:
        build, axes = builder(), self.loop.axes
        kept = [position for position, axis in enumerate(axes) if any(index is axis for index in self.target.indices)]
        folded = tuple(position for position in range(len(axes)) if position not in kept)
        totals = self.terms.whole()
        if folded:
            shape = [totals.shape[axis] for axis in kept]
            totals = build.alloc("totals", totals.dtype, shape, ir.Scope.FRAGMENT).whole()
            build.emit(ir.Reduce((self.terms.whole(),), (totals,), folded, self.how))
        with build.parallel(totals.shape) as at:
            target = ir.substitute(self.target, {axes[axis]: index for axis, index in zip(kept, at, strict=True)})
            if target.buffer.scope is ir.Scope.GLOBAL:  # a guard may have left this element to another block
                return build.emit(ir.Atomic(self.kind, target, (ir.cast(totals[at].load(), target.dtype),)))
            sizes = zip(target.indices, target.buffer.shape, strict=True)
            extents: dict[ir.Expr, int] = dict(zip(at, totals.shape, strict=True))
            with build.when(ir.all_of(index < size for index, size in sizes if extents.get(index, 0) > size)):
                build.store(target, combine(self.how, target.load(), totals[at].load()))
