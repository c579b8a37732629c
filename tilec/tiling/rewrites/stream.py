"""Stream a row that is too long to hold: go over it in chunks, once for each reduction that needs an earlier one."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from tilec import ir
from tilec.tiling.nests import Nest, fill, is_array, require, simplified
from tilec.tiling.rewrites.cutting import Cut, combined, cut_rows, longest_row, over_results, results_in, results_of
from tilec.tiling.rewrites.rewrite import Draft, Rewrite

SHORTEST_CHUNK = 2048
UNROLLED = 4  # chunks, whose loads are then in flight together


class StreamRow(Rewrite):
    """No tile holds the whole row any more. Each loop computes again, from the arrays, the chunks that it needs.

    nest j: x[j] = X[j]                 for chunk:  x[j] = X[chunk * n + j];  terms[j] = max(terms[j], x[j])
    reduce x -> top               =>    reduce terms -> top
    nest j: Y[j] = x[j] - top           for chunk:  x[j] = X[chunk * n + j];  Y[chunk * n + j] = x[j] - top
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        length = longest_row(kernel.body)
        if factors := [2**n for n in range(1, 20) if SHORTEST_CHUNK << n <= length]:
            yield 0, factors

    def apply(self, draft: Draft) -> Draft:
        cut = cut_rows(draft.kernel, self.factor)

        def visit(block: ir.Block) -> list[ir.Op]:
            if any(op in cut.axes for op in block):
                return _Streamer(cut, block).ops
            require(all(cut.tiles.keys().isdisjoint(op.defined) for op in block), "a loop or a branch hands its row on")
            return [op if isinstance(op, Nest) else op.map_blocks(visit) for op in block]

        return draft.resized(simplified(draft.kernel.with_body(visit(draft.kernel.body))))

    def describe(self, kernel: ir.Kernel) -> str:
        return f"its rows streamed in {self.factor} chunks"


class _Streamer:
    """Nests that reduce the row or write an array are *due*, and wait for one loop until some op can't pass them."""

    def __init__(self, cut: Cut, block: ir.Block) -> None:
        self.cut, self.ops = cut, list[ir.Op]()
        self.history: list[Nest] = []  # all the nests over the row so far
        self.due: list[Nest] = []
        self.stale: set[Nest] = set()  # something that they read has been written since
        self.backwards = False  # every other loop is, and so starts with what is still in the cache
        for op in block:
            if isinstance(op, Nest) and op in cut.axes:
                if any(self._clash(op, other) for other in self.due):
                    self._flush()
                self.history.append(op)
                self.due += [op] * (op.has_effects or cut.folds_along(op))
            elif cut.tiles.keys().isdisjoint(op.defined):
                require(cut.axes.keys().isdisjoint(ir.find(op, Nest)), "only some of its row's work is in a loop")
                if any(self._clash(op, other) for other in self._needed()):
                    self._flush()
                self.ops.append(op)
                self._outdate(op)
        self._flush()

    def _memories(self, op: ir.Op, written: bool = False) -> set[Hashable]:
        """Those that it uses, apart from the row's tiles."""
        return {a.buffer.memory for a in op.accesses() if (a.writes or not written) and a.buffer not in self.cut.tiles}

    def _clash(self, op: ir.Op, nest: Nest) -> bool:
        """Whether the op must wait until the nest is through with all its chunks."""
        cut = self.cut
        met = self._memories(op, True) & self._memories(nest) | self._memories(op) & self._memories(nest, True)
        if isinstance(op, Nest) and op in cut.axes and not (cut.folds_along(op) or cut.folds_along(nest)):
            met = {memory for memory in met if not cut.keeps_apart((op, nest), memory)}
        return bool(met) or (_is_observed(op) and _is_observed(nest))

    def _outdate(self, op: ir.Op) -> None:
        written = self._memories(op, True)
        self.stale |= {nest for nest in self.history for a in nest.accesses() if a.reads and a.buffer.memory in written}

    def _needed(self) -> list[Nest]:
        """The due nests, and those that lead to their tiles."""
        needed, wanted = list[Nest](), set[ir.Buffer]()
        for nest in reversed(self.history):
            if nest in self.due or not wanted.isdisjoint(nest.tiles(written=True)):
                needed.insert(0, nest)
                wanted |= {access.buffer for access in nest.accesses() if access.reads} & self.cut.tiles.keys()
        return needed

    def _flush(self) -> None:
        if not (needed := self._needed()):
            return
        require(self.stale.isdisjoint(needed), "the row can't be computed again, as what it came from is overwritten")
        pairs = (pair for pair in itertools.combinations(needed, 2) if not {*pair}.isdisjoint(self.due))
        require(not any(self._clash(*pair) for pair in pairs), "one chunk might write what another reads")
        self._loop(needed)
        for nest in self.due:
            self._outdate(nest)
        self.due, self.backwards = [], not self.backwards

    def _loop(self, nests: list[Nest]) -> None:
        """The edge, then the chunks, and then what finishes their reductions."""
        cut, chunk, used = self.cut, ir.Var("chunk"), {tile for nest in nests for tile in nest.tiles()}
        body: list[ir.Op] = [ir.Alloc(tile) for whole, tile in cut.tiles.items() if whole in used]
        edge: list[ir.Op] = [ir.Alloc(tile) for whole, tile in cut.edges.items() if whole in used]
        after: list[ir.Op] = []
        for nest in nests:
            own = cut.piece_of(nest, cut.pieces - 1 - chunk if self.backwards else chunk)
            edges = [cut.edge_of(nest)] if cut.edge else []
            if cut.folds_along(nest):
                own, total = self._accumulating(own, chunk)
                edges, finish = self._with_edge(edges[0], total) if edges else ([], [total])
                after += finish
            body.append(own if nest in self.due else _without_effects(own))
            edge += edges if nest in self.due else map(_without_effects, edges)
        count, hints = ir.const(cut.pieces), {"unroll": min(UNROLLED, cut.pieces)}
        loop = ir.For(
            chunk, ir.const(0), count, ir.const(1), tuple(body), annotations=hints, location=nests[0].location
        )
        self.ops += [*ir.clone((*edge, loop)), *after]

    def _accumulating(self, nest: Nest, chunk: ir.Var) -> tuple[Nest, Nest]:
        """Each place in a chunk keeps a running result, so threads meet once, in the second nest."""
        reduction, location = nest.fold, nest.location
        assert isinstance(reduction, ir.Reduce)
        combiner, name = reduction.combiner, f"{reduction.dsts[0].buffer.name}_terms"
        tiles = [ir.Buffer(name, dtype, nest.shape, ir.Scope.FRAGMENT, location) for dtype in combiner.dtypes]
        self.ops += map(ir.Alloc, tiles)
        self.ops += (fill(tile, value, location) for tile, value in zip(tiles, combiner.identity or (), strict=False))
        terms = tuple(tile[nest.axes] for tile in tiles)
        step = combined(combiner, terms, terms, reduction.srcs)
        if combiner.identity is None:
            first = (ir.Store(to, ir.cast(src.load(), to.dtype)) for to, src in zip(terms, reduction.srcs, strict=True))
            step = (ir.If(ir.call("eq", chunk, 0), tuple(first), step),)
        return nest.replace(body=step, folded=()), nest.replace(body=(reduction.replace(srcs=terms),))

    def _with_edge(self, edge: Nest, total: Nest) -> tuple[list[Nest], list[ir.Op]]:
        """The edge's reduction, and what is to follow the loop."""
        assert isinstance(total.fold, ir.Reduce)
        (of_edge, edge), (of_chunks, chunks) = results_of(edge, "edge"), results_of(total, "chunks")
        self.ops += of_edge + of_chunks
        both = results_in(of_edge, total), results_in(of_chunks, total)
        return [edge], [chunks, over_results(total, *combined(total.fold.combiner, total.fold.dsts, *both))]


def _is_observed(op: ir.Op) -> bool:
    return any(inner.observable for inner in ir.ops_in((op,)))


def _without_effects(nest: Nest) -> Nest:
    def strip(op: Any) -> Any:
        return [] if isinstance(op, ir.Store | ir.Atomic) and is_array(op.target.buffer) and not op.defined else op

    nest = nest.replace(body=ir.rewrite_ops(nest.body, strip))
    require(not nest.has_effects, "the row can't be computed again without it showing")
    return nest
