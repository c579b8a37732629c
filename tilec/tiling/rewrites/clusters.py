"""Spread the work of one block over a thread-block cluster, whose blocks meet in each other's shared memory."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from tilec import ir
from tilec.analysis.liveness import accumulations
from tilec.analysis.ranges import Facts
from tilec.canonicalize.simplify import remove_dead_code
from tilec.tiling.nests import Nest, as_nest, fill, holds_nests, is_array, nest_over, require, simplified
from tilec.tiling.rewrites.cutting import (
    NO_HEAD,
    Cut,
    combined,
    cut_rows,
    head_of_rows,
    longest_row,
    over_results,
    results_in,
    results_of,
)
from tilec.tiling.rewrites.independence import common_atomic, require_repeatable, written_arrays
from tilec.tiling.rewrites.partials import At, Partial, plain_accumulators
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, counted_loop, tile_loops, with_op
from tilec.tiling.rewrites.split import SplitLoop, ending_with, share_of, used_once

SHORTEST_PIECE = 1024  # of a row, that may be worth a block
UNORDERED = "one block might write what another accesses"


class SplitRow(Rewrite):
    """Each block of a cluster holds a piece of a long row, and each reduction along it gains a step across them.

    block row                               block part of 8, row
      nest j in 131072: x[j] = ...    =>      nest j in 16384: x[j] = ...
      reduce x -> top                         reduce x -> own;  cluster_reduce own -> top
      loss[row] = top                         if part == 0: loss[row] = top

    With a factor of 1 there is no cluster, and a misaligned row only has its edge peeled off.
    """

    spreads = needs_cluster = True

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        if factors := [factor for factor in (1, 2, 4, 8) if factor * SHORTEST_PIECE <= longest_row(kernel.body)]:
            yield 0, factors[head_of_rows(kernel)[0] == NO_HEAD :]

    def apply(self, draft: Draft) -> Draft:
        cut, part = cut_rows(draft.kernel, self.factor), ir.Var("part")
        if self.factor == 1:
            require(cut.head != NO_HEAD, "its rows are aligned")
            return draft.resized(simplified(draft.kernel.with_body(_spread(cut, ir.const(0))[0])))
        body, regroups = _spread(cut, part)
        return draft.resized(_clustered(draft.kernel, part, cut.pieces, body), regroups)

    def describe(self, kernel: ir.Kernel) -> str:
        return (
            f"its rows split over clusters of {self.factor} blocks"
            if self.factor > 1
            else "its rows peeled to alignment"
        )


class SplitLoopInCluster(Rewrite):
    """Split-K with no second launch. Each block is sent one slice of all the partial sums, and runs the epilogue on it.

    prologue                                for k in the part's share:  partial += ...
    for k in range(n):  acc += ...    =>    send partial[slice p] -> inbox[part] in block p;  receive inbox
    epilogue                                for its slice:  prologue;  acc += the parts, in order;  epilogue
    """

    spreads = needs_cluster = True

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        return ((site, (2, 4, 8)) for site, _ in SplitLoop.choices(kernel) if accumulations(tile_loops(kernel)[site]))

    def apply(self, draft: Draft) -> Draft:
        kernel, loop, part = draft.kernel, counted_loop(draft.kernel, self.site), ir.Var("part")
        require(before := ending_with(kernel.body, loop, loop), "the loop is within another")
        require(not Nest((), (), before or ()).has_effects, "something is written before the loop ends")
        sums = [_Sum(Partial(*item, loop), self.factor) for item in plain_accumulators(loop).items()]

        rest = remove_dead_code(with_op(kernel, loop, *(op for item in sums for op in item.adding)).body)
        require(sums and all(item.total in ir.find(rest, ir.Buffer) for item in sums), "nothing uses one of its sums")
        cut = Cut(rest, [item.sliced_axis for item in sums], self.factor)
        require(not any(map(cut.folds_along, cut.axes)), "the epilogue sums across the slices")
        (rest, regroups), totals = _spread(cut, part), {cut.tiles[item.total]: item for item in sums}

        def gather(op: Any) -> Any:
            return totals[op.buffer].gather(op.buffer) if isinstance(op, ir.Alloc) and op.buffer in totals else op

        shorter = share_of(loop, part, self.factor, [item.partial for item in sums], Facts(kernel))
        work = ending_with(kernel.body, loop, *shorter, *(item.scatter(part) for item in sums))
        work = ir.clone(remove_dead_code(work or ()))
        read = {access.buffer.memory for access in ir.accesses_in(work) if is_array(access.buffer)}
        require(read.isdisjoint(written_arrays(rest)), UNORDERED)
        body = (*(ir.Alloc(item.inbox) for item in sums), *work, *ir.rewrite_ops(rest, gather))
        regroups |= any(item.partial.regroups for item in sums)
        return draft.resized(_clustered(kernel, part, self.factor, body), regroups)

    def describe(self, kernel: ir.Kernel) -> str:
        return f"the loop over `{tile_loops(kernel)[self.site].var.name}` split over clusters of {self.factor} blocks"


class _Sum:
    """One accumulator. It is sliced along the first of its dimensions that the blocks divide."""

    def __init__(self, partial: Partial, blocks: int) -> None:
        own, name = partial.own, partial.tile.name
        require(own.dtype.size >= 4 and own.scope is not ir.Scope.LOCAL, "a sum is a scalar, or not of whole words")
        self.sliced = next((at for at, extent in enumerate(own.shape) if extent % blocks == 0), -1)
        require(self.sliced >= 0, f"the blocks divide no dimension of {partial.tile.described}")
        shape = (extent // blocks if at == self.sliced else extent for at, extent in enumerate(own.shape))
        self.partial, self.total = partial, own.replace(name=f"{name}_total", scope=ir.Scope.FRAGMENT)
        self.inbox = own.replace(name=f"{name}_inbox", shape=(blocks, *shape), scope=ir.Scope.SHARED)
        self.adding = ir.Alloc(self.total), partial.folded(partial.tile, self.total.__getitem__)
        self.sliced_axis = as_nest(self.adding[1]).axes[self.sliced]

    def scatter(self, part: ir.Expr) -> ir.Op:
        def send(at: At) -> ir.Send:
            axis, extent = at[self.sliced], self.inbox.shape[1 + self.sliced]
            target = self.inbox[(part, *ir.substitute(at, {axis: axis % extent}))]
            return ir.Send(target, self.partial.own[at].load(), axis // extent)

        return self.partial.each(self.partial.own, send)

    def gather(self, total: ir.Buffer) -> list[ir.Op]:
        def fold(at: At) -> ir.Store:
            parts: list[ir.Expr] = [self.inbox[(part, *at)].load() for part in range(self.inbox.shape[0])]
            return ir.Store(total[at], functools.reduce(functools.partial(ir.call, self.partial.fold), parts))

        location = self.partial.location
        return [
            ir.Receive(self.inbox.whole(), location=location),
            ir.Alloc(total),
            nest_over(total.shape, fold, location),
        ]


def _spread(cut: Cut, part: ir.Expr) -> tuple[ir.Block, bool]:
    """Every block computes what is not cut, and only the first lets it show. Says if atomic sums are regrouped."""
    require_repeatable(cut.block)
    require(not any(op.observable for op in ir.ops_in(cut.block)), "it prints, or has a cluster already")
    is_first, written, once = ir.call("eq", part, 0), written_arrays(cut.block), list[ir.Op]()
    # The edge is the first block's. The others compute it too, unless it comes from memory that the first may write.
    meeting = [nest for nest in cut.axes if cut.pieces > 1 and any(a.buffer.memory in written for a in nest.accesses())]
    is_hidden = any(nest.tiles(written=True) for nest in meeting)

    def in_first(nest: Nest) -> Nest:
        require(not nest.fold, "a GEMM, a reduction or a scan would have to stand under a test")
        return nest.replace(body=(ir.If(is_first, nest.body),))

    def edge_of(nest: Nest) -> Nest:
        return in_first(cut.edge_of(nest)) if nest in meeting or (is_hidden and not nest.fold) else cut.edge_of(nest)

    def visit(op: ir.Op) -> list[ir.Op]:
        if isinstance(op, ir.Alloc) and (tile := op.buffer) in cut.tiles:
            edge = [ir.Alloc(cut.edges[tile]), *[fill(cut.edges[tile], 0, op.location)] * is_hidden] if cut.edge else []
            return [op.replace(buffer=cut.tiles[tile]), *edge]
        if isinstance(op, Nest) and op in cut.axes:
            nests = [*([edge_of(op)] if cut.edge else []), cut.piece_of(op, part)]
            return _across(nests, part, cut.pieces) if cut.folds_along(op) else [*nests[:: -1 if op.has_effects else 1]]
        if holds_nests(op):
            return [op.map_blocks(lambda inner: (new for old in inner for new in visit(old)))]
        if cut.pieces == 1 or not (nest := as_nest(op)).has_effects:
            return [op]
        require(not nest.tiles(written=True), "work that every block needs also writes an array")
        once.append(op)
        return [in_first(nest)]

    body, regroups = tuple(new for op in cut.block for new in visit(op)), False
    firsts, pieces, apart = {*ir.ops_in(tuple(once))}, {*ir.ops_in(tuple(cut.axes))}, used_once(cut.block)
    for memory, uses in written.items() if cut.pieces > 1 else ():
        users = {op for op, _ in uses}
        if not (users <= firsts or (users <= pieces and cut.keeps_apart(cut.axes, memory))):
            require((kind := common_atomic(uses)) or (users <= pieces and memory in apart), UNORDERED)
            regroups |= kind == "add" and uses[0][1].buffer.dtype.is_float
    return body, regroups


def _across(nests: list[Nest], part: ir.Expr, blocks: int) -> list[ir.Op]:
    """Finish a reduction, from its nests over the edge, if there is one, and over the block's piece."""
    nest, ops, results = nests[-1], list[ir.Op](), list[tuple[ir.View, ...]]()
    assert isinstance(nest.fold, ir.Reduce)
    require(not nest.has_effects, "a reduction writes an array")
    for own, suffix in zip(nests, ("edge", "piece")[-len(nests) :], strict=True):
        allocations, reduction = results_of(own, suffix)
        ops += [*allocations, reduction]
        results.append(results_in(allocations, nest))
    combiner, dsts, partial = nest.fold.combiner, nest.fold.dsts, results[-1]
    if blocks == 1:
        return [*ops, over_results(nest, *combined(combiner, dsts, *results))]
    if len(nests) > 1:
        ops.append(over_results(nest, ir.If(ir.call("eq", part, 0), combined(combiner, partial, *results))))
    total = ir.ClusterReduce(partial, dsts, (), combiner, rank=part, blocks_in_cluster=blocks, location=nest.location)
    return [*ops, over_results(nest, total)]


def _clustered(kernel: ir.Kernel, part: ir.Var, blocks: int, body: ir.Block) -> ir.Kernel:
    """A cluster is the first axis of the grid."""
    require(not ir.find(kernel.body, ir.ClusterReduce), "it has a cluster already")
    return simplified(kernel.replace(blocks=(part, *kernel.blocks), grid=(ir.const(blocks), *kernel.grid), body=body))
