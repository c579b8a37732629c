"""Keep sums in each thread's registers for as long as possible, before threads or blocks have to meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.analysis.liveness import accumulations, fold_of
from tilec.analysis.ranges import Facts
from tilec.tiling.nests import Nest, fill, is_array, require
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, tile_loops, with_axis, with_op


class GatherAtomics(Rewrite):
    """One block does the work of `factor` in turn, and adds to each element that they have in common once.

                                        block row
    block row                             for turn in range(16)
      nest i: atomic d_w[i] += g[i]  =>     nest i: sums[i] += g[i]
                                          nest i: atomic d_w[i] += sums[i]

    An axis of a nest that the element ignores becomes a reduction.
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        if sums := _atomic_sums(kernel):
            common = (
                at
                for at, block in enumerate(kernel.blocks)
                if any(block not in ir.find(op.target, ir.Var) for op in sums)
            )
            site = next(common, None)
            yield site or 0, (1,) if site is None else (1, 4, 16, 64)

    def apply(self, draft: Draft) -> Draft:
        kernel = draft.kernel
        if self.factor > 1:
            block, count = kernel.blocks[self.site], kernel.grid[self.site]
            group, turn = ir.Var(block.name, block.dtype), ir.Var("turn", block.dtype)
            turns: ir.Expr = ir.const(self.factor, block.dtype)
            if not Facts(kernel).is_multiple(count, self.factor):
                turns = ir.call("min", count - group * self.factor, turns)
            body = ir.substitute(kernel.body, {block: group * self.factor + turn})
            loop = ir.For(
                turn,
                ir.const(0, block.dtype),
                turns,
                ir.const(1, block.dtype),
                body,
                independent=True,
                annotations={"unroll": False},
            )
            kernel = with_axis(kernel, self.site, group, ir.ceil_div(count, self.factor), (loop,))
        gatherer = _Gatherer(kernel)
        body = tuple(gatherer.block(kernel.body, ()))
        require(gatherer.gathered, "no atomic sum repeats its element")
        return replace(
            draft, kernel=kernel.with_body(body), regroups=draft.regroups or any(d.is_float for d in gatherer.gathered)
        )

    def describe(self, kernel: ir.Kernel) -> str:
        among = f" over {self.factor} blocks along `{kernel.blocks[self.site].name}`" * (self.factor > 1)
        return f"atomic sums gathered in registers{among}"


def _atomic_sums(kernel: ir.Kernel) -> list[ir.Atomic]:
    """Those into arrays that the kernel only adds to, and at places that depend on no memory."""
    sums = [
        op
        for op in ir.find(kernel.body, ir.Atomic)
        if op.kind == "add" and op.result is None and is_array(op.target.buffer)
    ]
    targets = {id(op.target) for op in sums}
    seen = {
        access.buffer.memory
        for access in ir.accesses_in(kernel.body)
        if id(access.view) not in targets or not access.writes
    }
    return [op for op in sums if op.target.buffer.memory not in seen and not ir.find(op.target, ir.Load)]


class _Gatherer:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.facts, self.sums, self.gathered = Facts(kernel), _atomic_sums(kernel), list[ir.DType]()
        self.around: dict[ir.Op, tuple[list[ir.Op], list[ir.Op]]] = {}  # what is to come before and after an op

    def block(self, block: ir.Block, outer: tuple[ir.Op, ...]) -> list[ir.Op]:
        ops: list[ir.Op] = []
        for op in block:
            inside = (*outer, op)
            new = (
                self._nest(op, inside)
                if isinstance(op, Nest)
                else op.map_blocks(lambda b, path=inside: self.block(b, path))
            )
            before, after = self.around.pop(op, ([], []))
            ops += [*before, new, *after]
        return ops

    def _nest(self, nest: Nest, path: tuple[ir.Op, ...]) -> Nest:
        def gather(op: Any) -> Any:
            if op not in self.sums:
                return op
            used = set(ir.find(op.target, ir.Leaf)) - set(nest.axes)
            scopes = [
                at
                for at, outer in enumerate(path)
                if isinstance(outer, ir.For | Nest) and used.isdisjoint(ir.defined_in((outer,)))
            ]
            ignored = tuple(axis for axis in nest.axes if axis not in ir.find(op.target, ir.Var))
            if not scopes or (path[scopes[0]] is nest and not ignored):
                return op
            dtype = ir.f32 if op.target.dtype.is_float and op.target.dtype.size < 4 else op.target.dtype
            terms = ir.Buffer(f"{op.target.buffer.name}_terms", dtype, nest.shape, ir.Scope.FRAGMENT, op.location)
            is_certain = op in nest.body and all(map(self._always_runs, path[scopes[0] : -1]))
            before, after = self.around.setdefault(path[scopes[0]], ([], []))
            before += [ir.Alloc(terms), fill(terms, 0, op.location)]
            after += ir.clone(_flushed(op, terms, nest, ignored, is_certain))
            self.gathered.append(dtype)
            return ir.Store(
                terms[nest.axes], terms[nest.axes].load() + ir.cast(op.values[0], dtype), location=op.location
            )

        return nest.replace(body=ir.rewrite_ops(nest.body, gather))

    def _always_runs(self, op: ir.Op) -> bool:
        return (
            isinstance(op, ir.For) and min(self.facts.bounds(op.stop - op.start)[0], self.facts.bounds(op.step)[0]) > 0
        )


def _flushed(
    atomic: ir.Atomic, terms: ir.Buffer, nest: Nest, ignored: tuple[ir.Var, ...], is_certain: bool
) -> ir.Block:
    """An element that the written kernel might not have touched gets no sum of nothing."""
    kept = {axis: extent for axis, extent in nest.extents.items() if axis not in ignored}
    ops: ir.Block = ()
    total = terms[nest.axes]
    if ignored:
        sums = terms.replace(name=f"{atomic.target.buffer.name}_sums", shape=tuple(kept.values()))
        reduction = ir.Reduce(
            (total,), (sums[tuple(kept)],), (), ir.Combiner.of("add", terms.dtype), location=atomic.location
        )
        ops = (
            ir.Alloc(sums),
            *ir.clone((Nest(nest.axes, nest.shape, (reduction,), folded=ignored, location=atomic.location),)),
        )
        total = sums[tuple(kept)]
    add: ir.Op = atomic.replace(values=(ir.cast(total.load(), atomic.target.dtype),))
    add = add if is_certain else ir.If(ir.call("ne", total.load(), 0), (add,))
    return (*ops, Nest(tuple(kept), tuple(kept.values()), (add,), location=atomic.location))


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
        loop = tile_loops(draft.kernel)[self.site]
        body, before, after = list(loop.body), list[ir.Op](), list[ir.Op]()
        for nest, reduction, update in _deferrable(loop):
            (source,), (result,), combiner = reduction.srcs, reduction.dsts, reduction.combiner
            terms = ir.Buffer(
                f"{result.buffer.name}_terms", combiner.dtypes[0], nest.shape, ir.Scope.FRAGMENT, nest.location
            )
            own, (identity,) = terms[nest.axes], combiner.identity or ()
            step = ir.Store(
                own, ir.call(combiner.name, own.load(), ir.cast(source.load(), own.dtype)), location=nest.location
            )
            alloc = next(op for op in body if result.buffer in op.defined)
            before += [ir.Alloc(terms), fill(terms, identity, nest.location)]
            after += [alloc, *ir.clone((nest.replace(body=(reduction.replace(srcs=(own,)),)),)), update]
            body = [
                nest.replace(body=(step,), folded=()) if op is nest else op for op in body if op not in (alloc, update)
            ]
        require(after, "the loop does more with a reduction than accumulate it")
        return draft.resized(with_op(draft.kernel, loop, *before, loop.replace(body=tuple(body)), *after))

    def describe(self, kernel: ir.Kernel) -> str:
        return f"reductions moved out of the loop over `{tile_loops(kernel)[self.site].var.name}`"


def _deferrable(loop: ir.For) -> Iterator[tuple[Nest, ir.Reduce, Nest]]:
    """The reductions whose results are only folded into an accumulator, and the nests that do that."""
    folds, own = accumulations(loop) or {}, {leaf for op in loop.body if not op.blocks for leaf in op.defined}
    for nest in loop.body:
        if isinstance(nest, Nest) and isinstance(reduction := nest.fold, ir.Reduce) and len(reduction.dsts) == 1:
            result = reduction.dsts[0].buffer
            match [op for op in loop.body if op is not nest and any(a.buffer is result for a in op.accesses())]:
                case [Nest(body=(ir.Store(target, ir.Call(name, args)) as store,)) as update] if result in own:
                    is_plain = all(isinstance(arg, ir.Load) for arg in args) and fold_of(store) == name
                    moves = {loop.var, *own}.intersection(ir.find((store, reduction.dsts), ir.Var))
                    if is_plain and not moves and folds.get(target.buffer) == name == reduction.combiner.name:
                        yield nest, reduction, update
