"""Keep sums in each thread's registers for as long as possible, before threads or blocks have to meet."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilec import ir
from tilec.analysis.liveness import FOLDS, carried
from tilec.analysis.ranges import Facts
from tilec.tiling.nests import Nest, constant_in, fill, is_array, require
from tilec.tiling.rewrites.independence import common_atomic, written_arrays
from tilec.tiling.rewrites.partials import identity, is_narrow
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, axis_name, loop_name, tile_loops, with_axis, with_op


class GatherAtomics(Rewrite):
    """One block does the work of `factor` in turn, and adds to each element that they have in common once.

                                        block row
    block row                             for turn in range(16)
      nest i: atomic d_w[i] += g[i]  =>     nest i: sums[i] += g[i]
                                          nest i: atomic d_w[i] += sums[i]

    An axis of a nest that the element ignores becomes a reduction. Minima and maxima are gathered as sums are.
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        if targets := [ir.find(op.target, ir.Var) for op in _gatherable(kernel)]:
            ignored = [at for at, block in enumerate(kernel.blocks) if any(block not in used for used in targets)]
            yield (ignored[0], (1, 4, 16, 64)) if ignored else (0, (1,))

    def apply(self, draft: Draft) -> Draft:
        kernel = self._in_turns(draft.kernel) if self.factor > 1 else draft.kernel
        gatherer = _Gatherer(kernel)
        body = gatherer.block(kernel.body, ())
        require(gatherer.gathered, "no atomic repeats its element")
        regroups = any(op.kind == "add" and op.target.dtype.is_float for op in gatherer.gathered)
        return draft.resized(kernel.with_body(body), regroups)

    def _in_turns(self, kernel: ir.Kernel) -> ir.Kernel:
        block, count = kernel.blocks[self.site], kernel.grid[self.site]
        group, turn = ir.Var(block.name, block.dtype), ir.Var("turn", block.dtype)
        zero, one, turns = (ir.cast(number, block.dtype) for number in (0, 1, self.factor))
        if not Facts(kernel).is_multiple(count, self.factor):
            turns = ir.call("min", count - group * self.factor, turns)
        body = ir.substitute(kernel.body, {block: group * self.factor + turn})
        loop = ir.For(turn, zero, turns, one, body, independent=True, annotations={"unroll": False})
        return with_axis(kernel, self.site, group, ir.ceil_div(count, self.factor), (loop,))

    def describe(self, kernel: ir.Kernel) -> str:
        among = f" over {self.factor} blocks along {axis_name(kernel, self.site)}" * (self.factor > 1)
        return f"atomics gathered in registers{among}"


def _gatherable(kernel: ir.Kernel) -> list[ir.Atomic]:
    """The atomics on arrays that the kernel does nothing else with, at places that depend on no memory."""
    arrays = (uses for uses in written_arrays(kernel.body).values() if common_atomic(uses) in FOLDS)
    return [op for uses in arrays for op, _ in uses if isinstance(op, ir.Atomic) and not ir.find(op.target, ir.Load)]


class _Gatherer:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.facts, self.atomics, self.gathered = Facts(kernel), _gatherable(kernel), list[ir.Atomic]()
        self.around: dict[ir.Op, tuple[list[ir.Op], list[ir.Op]]] = {}  # what is to come before and after an op

    def block(self, block: ir.Block, outer: tuple[ir.Op, ...]) -> list[ir.Op]:
        ops: list[ir.Op] = []
        for op in block:
            new: ir.Op
            if isinstance(op, Nest):
                new = op.replace(body=ir.rewrite_ops(op.body, functools.partial(self._gather, op, (*outer, op))))
            else:
                new = op.map_blocks(functools.partial(self.block, outer=(*outer, op)))
            before, after = self.around.pop(op, ([], []))
            ops += [*before, new, *after]
        return ops

    def _gather(self, nest: Nest, path: tuple[ir.Op, ...], op: Any) -> Any:
        """The terms wait for the end of the outermost loop on the path within which the element stays the same."""
        if op not in self.atomics:
            return op
        used = set(ir.find(op.target, ir.Leaf))
        ignored = tuple(axis for axis in nest.axes if axis not in used)
        while path and not (isinstance(path[0], ir.For | Nest) and used & ir.defined_in(path[:1]) <= {*nest.axes}):
            path = path[1:]
        if not path or (path[0] is nest and not ignored):
            return op
        dtype = ir.f32 if is_narrow(op.target.dtype) else op.target.dtype
        terms = ir.Buffer(f"{op.target.buffer.name}_terms", dtype, nest.shape, ir.Scope.FRAGMENT, op.location)
        is_certain = op in nest.body and all(map(self._always_runs, path[:-1]))
        before, after = self.around.setdefault(path[0], ([], []))
        before += [ir.Alloc(terms), fill(terms, identity(op.kind, dtype), op.location)]
        after += ir.clone(_flushed(op, terms, nest, ignored, is_certain))
        self.gathered.append(op)
        own = terms[nest.axes]
        return ir.Store(own, ir.call(op.kind, own.load(), ir.cast(op.values[0], dtype)), location=op.location)

    def _always_runs(self, op: ir.Op) -> bool:
        return isinstance(op, ir.For) and all(self.facts.bounds(n)[0] > 0 for n in (op.stop - op.start, op.step))


def _flushed(
    atomic: ir.Atomic, terms: ir.Buffer, nest: Nest, ignored: tuple[ir.Var, ...], is_certain: bool
) -> ir.Block:
    """An element that the written kernel might not have touched gets no sum of nothing."""
    kept = {axis: extent for axis, extent in nest.extents.items() if axis not in ignored}
    ops, total = list[ir.Op](), terms[nest.axes]
    if ignored:
        sums = terms.replace(name=f"{atomic.target.buffer.name}_sums", shape=tuple(kept.values()))
        combiner = ir.Combiner.of(atomic.kind, terms.dtype)
        reduction = ir.Reduce((total,), (total := sums[tuple(kept)],), (), combiner, location=atomic.location)
        ops += [ir.Alloc(sums), *ir.clone((nest.replace(body=(reduction,), folded=ignored),))]
    value, nothing = total.load(), identity(atomic.kind, terms.dtype)
    has_terms = ir.call("eq", value, value) if math.isnan(ir.constant_of(nothing)) else ir.call("ne", value, nothing)
    flush = atomic.replace(values=(ir.cast(value, atomic.target.dtype),))
    body = (flush if is_certain else ir.If(has_terms, (flush,)),)
    return (*ops, Nest(tuple(kept), tuple(kept.values()), body, location=atomic.location))


class DeferReduction(Rewrite):
    """Threads meet once, after the loop, and not in every iteration.

    for k in range(n)                       for k in range(n)
      reduce x along 0 -> new         =>      nest i, j: terms[i, j] += x[i, j]
      nest j: total[j] += new[j]            reduce terms along 0 -> new;  nest j: total[j] += new[j]
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        return ((site, (1,)) for site, loop in enumerate(tile_loops(kernel)) if any(_deferrable(loop)))

    def apply(self, draft: Draft) -> Draft:
        require(self.site < len(loops := tile_loops(draft.kernel)), "there is no such loop")
        loop = loops[self.site]
        body, before, after = list(loop.body), list[ir.Op](), list[ir.Op]()
        for alloc, nest, reduction, update in _deferrable(loop):
            fold, (dtype,) = reduction.combiner.name, reduction.combiner.dtypes
            terms = ir.Buffer(f"{alloc.buffer.name}_terms", dtype, nest.shape, ir.Scope.FRAGMENT, nest.location)
            own, term = terms[nest.axes], ir.cast(reduction.srcs[0].load(), dtype)
            step = ir.Store(own, ir.call(fold, own.load(), term), location=nest.location)
            before += [ir.Alloc(terms), fill(terms, identity(fold, dtype), nest.location)]
            after += [alloc, *ir.clone((nest.replace(body=(reduction.replace(srcs=(own,)),)),)), update]
            body[body.index(nest)] = nest.replace(body=(step,), folded=())
            body = [op for op in body if op not in (alloc, update)]
        require(after, "the loop does more with a reduction than accumulate it")
        return draft.resized(with_op(draft.kernel, loop, *before, loop.replace(body=tuple(body)), *after))

    def describe(self, kernel: ir.Kernel) -> str:
        return f"reductions moved out of {loop_name(kernel, self.site)}"


def _deferrable(loop: ir.For) -> Iterator[tuple[ir.Alloc, Nest, ir.Reduce, Nest]]:
    """The reductions whose results are only folded into an accumulator, and the nests that do that."""
    folds = {tile: fold for tile, fold in carried(loop).items() if not is_array(tile)}
    for alloc, users in _own_tiles(loop):
        match users:
            case [
                Nest(body=(ir.Reduce(_, (result,)) as reduction,)) as nest,
                Nest(body=(ir.Store(total, value),)) as update,
            ] if result.buffer is alloc.buffer and (fold := reduction.combiner.name) == folds.get(total.buffer):
                read = _terms(value, fold)
                is_plain = {view.buffer for view in read} == {total.buffer, result.buffer}
                is_fixed = {*ir.find(tuple(v.indices for v in (*read, result)), ir.Leaf)} <= {*nest.axes, *update.axes}
                is_exact = reduction.combiner.dtypes == [total.dtype] and not (fold == "add" and is_narrow(total.dtype))
                if is_plain and is_fixed and is_exact:
                    yield alloc, nest, reduction, update


class AccumulateGemm(Rewrite):
    """A GEMM whose result is only added to an accumulator goes straight into that, and so needs half the registers.

    for k in range(n)                                   for k in range(n)
      gemm a, b, new, accumulate=False          =>        gemm a, b, total
      nest i, j: total[i, j] += new[i, j]

    Not for 8-bit floats: tensor cores sum those to fewer bits, and this is how one makes up for it.
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        return ((site, (1,)) for site, loop in enumerate(tile_loops(kernel)) if any(_added_gemms(loop)))

    def apply(self, draft: Draft) -> Draft:
        require(self.site < len(loops := tile_loops(draft.kernel)), "there is no such loop")
        loop, body = loops[self.site], {op: op for op in loops[self.site].body}
        require(found := list(_added_gemms(loop)), "the loop does more with a GEMM's result than add it up")
        for nest, gemm, total, others in found:
            body[nest] = nest.replace(body=(gemm.replace(c=gemm.c.replace(buffer=total), accumulate=ir.TRUE),))
            body = {old: new for old, new in body.items() if old not in others}
        regroups = any(total.dtype.is_float for _, _, total, _ in found)
        return draft.resized(with_op(draft.kernel, loop, loop.replace(body=tuple(body.values()))), regroups)

    def describe(self, kernel: ir.Kernel) -> str:
        return f"GEMMs accumulated in place in {loop_name(kernel, self.site)}"


def _added_gemms(loop: ir.For) -> Iterator[tuple[Nest, ir.Gemm, ir.Buffer, list[ir.Op]]]:
    """Each with its nest, the accumulator, and the ops that are then not needed."""
    folds = carried(loop)
    for alloc, users in _own_tiles(loop):
        match users:
            case [*clears, Nest(body=(ir.Gemm() as gemm,)) as nest, Nest(body=(ir.Store(total, value),)) as update]:
                new, shape = alloc.buffer, nest.shape[:2]
                if is_array(total.buffer) or not new.shape == total.buffer.shape == update.shape == shape:
                    continue
                is_plain = folds.get(total.buffer) == "add" and total.indices == update.axes
                is_plain &= {*_terms(value, "add")} == {total, new[update.axes]} and gemm.c == new[nest.axes[:2]]
                is_fresh = [constant_in(op, new) for op in clears] == [ir.const(0, new.dtype)]
                is_fresh |= not clears and gemm.accumulate == ir.FALSE
                if is_plain and is_fresh and not any(v.dtype.is_float and v.dtype.bits < 16 for v in (gemm.a, gemm.b)):
                    yield nest, gemm, total.buffer, [alloc, *clears, update]


def _own_tiles(loop: ir.For) -> Iterator[tuple[ir.Alloc, list[ir.Op]]]:
    """The tiles of one iteration, each with the ops that use it."""
    for alloc in (op for op in loop.body if isinstance(op, ir.Alloc)):
        yield alloc, [op for op in loop.body if any(access.buffer is alloc.buffer for access in op.accesses())]


def _terms(value: ir.Expr, fold: str) -> list[ir.View]:
    """The two elements, if it is just the fold of those."""
    match value.args[0] if ir.is_wrap(value) else value:
        case ir.Call(name, (ir.Load(left), ir.Load(right))) if name == fold:
            return [left, right]
    return []
