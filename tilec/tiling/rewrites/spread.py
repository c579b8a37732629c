"""Spread over the block the serial loops that each iteration of a nest runs by itself."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tilec import ir
from tilec.analysis.liveness import fold_of
from tilec.analysis.ranges import Facts
from tilec.canonicalize.distribution import distributed, inner_loops
from tilec.canonicalize.loops import is_independent, runs_along_rows, trip_count, trips, with_axis
from tilec.tiling.nests import Nest, fill, is_array, require
from tilec.tiling.rewrites.rewrite import Draft, Rewrite

SHORTEST = 16  # iterations of a loop that is worth spreading
SHORTEST_COLUMN_SUM = 33  # a shorter one has all its loads in flight anyway, and so keeps its order
SHORTEST_ROW = 64  # elements of a tile's row: whole cache lines, and enough loads in flight
POINTS = 1024  # of a nest, for each unit of the factor


class SpreadLoops(Rewrite):
    """As many iterations as make a tile become an axis. A sum keeps a term for each, and ends with a reduction.

                                            for chunk in range(n // 64)
    nest i in 8                               nest i, k in 8x64: terms[i, k] += x[row + i, chunk * 64 + k]
      for k in range(n)             =>      reduce terms along 1 -> part
        total[i] += x[row + i, k]           nest i in 8: total[i] += part[i]

    So the threads of a warp read side by side, where each had a row to itself.
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        if any(_spreadable(nest, kernel) for nest in ir.find(kernel.body, Nest)):
            yield 0, (2, 4, 8, 16, 32)

    def apply(self, draft: Draft) -> Draft:
        def spread(op: Any) -> Any:
            loops = _spreadable(op, draft.kernel) if isinstance(op, Nest) else []
            return distributed(op, loops, self._spread) if loops else op

        body = ir.rewrite_ops(draft.kernel.body, spread)
        require(body != draft.kernel.body, "no nest has a loop whose iterations are independent")
        return draft.resized(draft.kernel.with_body(body))

    def _spread(self, nest: Nest, loop: ir.For) -> list[ir.Op]:
        count, least = trip_count(loop), SHORTEST_ROW if runs_along_rows(nest, loop) else 1
        length = max(least, self.factor * POINTS >> (math.prod(nest.shape) - 1).bit_length())
        length = min(length, trips(loop) or length)
        chunk, axis, guard, body = ir.Var("chunk"), ir.Var(loop.var.name), ir.as_expr(True), loop.body
        match body:
            case (ir.If(test, then, ()),) if _is_invariant(test, loop):
                guard, body = test, then
        extents = with_axis(nest, loop, axis, length)
        wide = nest.replace(axes=tuple(extents), shape=tuple(extents.values()))
        before, after, steps = list[ir.Op](), list[ir.Op](), dict[ir.Op, ir.Op]()
        for op, fold in _folds(loop.replace(body=body)).items():
            name, dtype = op.target.buffer.name, op.target.dtype
            terms = ir.Buffer(f"{name}_terms", dtype, wide.shape, ir.Scope.FRAGMENT, op.location)[wide.axes]
            part = ir.Buffer(f"{name}_part", dtype, nest.shape, ir.Scope.FRAGMENT, op.location)[nest.axes]
            combiner = ir.Combiner.of(fold, dtype)
            last: ir.Op
            if isinstance(op, ir.Atomic):
                value, last = ir.call(fold, terms.load(), *op.values), op.replace(values=(part.load(),))
            else:
                value = ir.rewrite(op.value, lambda n, old=op.target, new=terms: new if n == old else n)  # type: ignore[misc]
                last = op.replace(value=ir.call(fold, op.target.load(), part.load()))
            steps[op] = ir.Store(terms, value, location=op.location)
            reduction = wide.replace(
                body=(ir.Reduce((terms,), (part,), (), combiner, location=op.location),), folded=(axis,)
            )
            update = nest.replace(body=_under(ir.call("and", count > 0, guard), (last,)))
            before += [ir.Alloc(terms.buffer), fill(terms.buffer, (combiner.identity or ())[0], op.location)]
            after += [ir.Alloc(part.buffer), *ir.clone((reduction,)), *ir.clone((update,))]

        is_whole = trips(loop) > 0 and trips(loop) % length == 0
        position = axis if trips(loop) == length else chunk * length + axis
        body = _under(guard if is_whole else ir.call("and", position < count, guard), body)
        body = ir.rewrite_ops(body, lambda op: steps.get(op, op))
        main: ir.Op = wide.replace(body=ir.substitute(body, {loop.var: loop.start + position * loop.step}))
        if position is not axis:
            chunks = (ir.call("max", count, 0) - 1) // length + 1
            main = ir.For(chunk, ir.const(0), chunks, ir.const(1), (main,), location=loop.location)
        return [*before, main, *after]

    def describe(self, kernel: ir.Kernel) -> str:
        loops = (loop for nest in ir.find(kernel.body, Nest) for loop in _spreadable(nest, kernel))
        names = ", ".join(dict.fromkeys(f"`{loop.var.name}`" for loop in loops))
        return f"the loops over {names} spread over the threads, in tiles of {self.factor * POINTS}"


def _under(guard: ir.Expr, body: ir.Block) -> ir.Block:
    return body if guard == ir.TRUE else (ir.If(guard, body, location=body[0].location),)


def _is_invariant(tree: Any, loop: ir.For) -> bool:
    written = {access.buffer.memory for access in loop.accesses() if access.writes}
    is_changed = any(load.source.buffer.memory in written for load in ir.find(tree, ir.Load))
    return not is_changed and ir.defined_in((loop,)).isdisjoint(ir.find(tree, ir.Leaf))


def _spreadable(nest: Nest, kernel: ir.Kernel) -> list[ir.For]:
    def is_spreadable(loop: ir.For) -> bool:
        arrays = tuple(access.view for access in loop.accesses() if is_array(access.buffer))
        tiles = tuple(a.view for a in loop.accesses() if a.buffer.scope in (ir.Scope.FRAGMENT, ir.Scope.LOCAL))
        least = SHORTEST_COLUMN_SUM if _folds(loop) and not runs_along_rows(nest, loop) else SHORTEST
        is_long = not isinstance(trip_count(loop), ir.Const) or trips(loop) >= least
        if not is_long or loop.var not in ir.find(arrays, ir.Var) or loop.var in ir.find(tiles, ir.Var):
            return False
        return is_independent(loop, Facts(kernel), {op.target.buffer for op in _folds(loop)})

    return [loop for loop in inner_loops(nest) if is_spreadable(loop)]


def _folds(loop: ir.For) -> dict[ir.Store | ir.Atomic, str]:
    """The updates of one element, which the loop does not otherwise touch. Narrow floats would round differently."""
    uses, own = Counter(access.buffer.memory for access in loop.accesses()), ir.defined_in(loop.body)
    folds: dict[ir.Store | ir.Atomic, str] = {}
    for op in ir.ops_in(loop.body):
        if isinstance(op, ir.Store | ir.Atomic) and op.target.buffer not in own and op.target.dtype.size >= 4:
            target = op.target
            fold = fold_of(op, target.buffer) if isinstance(op, ir.Store) or op.kind == "add" else None
            is_valid = op in loop.body or not ir.find(target.indices, ir.Leaf) or _is_in_registers(target)
            is_alone = uses[target.buffer.memory] == sum(access.buffer is target.buffer for access in op.accesses())
            if fold and is_valid and is_alone and _is_invariant(target.indices, loop):
                folds[op] = fold
    return folds


def _is_in_registers(element: ir.View) -> bool:
    return element.buffer.scope is ir.Scope.FRAGMENT and all(isinstance(i, ir.Var | ir.Const) for i in element.indices)
