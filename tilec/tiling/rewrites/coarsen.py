"""Coarsening: give each block the work of several, or each iteration of a loop the work of several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from tilec import ir
from tilec.analysis.liveness import accumulations
from tilec.analysis.ranges import Facts
from tilec.tiling.nests import Nest, is_array, require, simplified
from tilec.tiling.rewrites.merging import Merger, only_nests_vary
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, is_counted, tile_loops, with_axis, with_op
from tilec.tiling.rewrites.tails import Predication, clipped_arrays, with_clipped


class CoarsenGrid(Rewrite):
    """Neighbouring blocks become one, whose tiles are larger. They load what they have in common once."""

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        for axis, extent in enumerate(kernel.grid):
            most = ir.constant_of(extent)
            yield axis, [factor for factor in (2, 4, 8, 16, 32, 64, 128, 256) if most is None or factor < 2 * most]

    def apply(self, draft: Draft) -> Draft:
        kernel, facts = draft.kernel, Facts(draft.kernel)
        block, count = kernel.blocks[self.site], kernel.grid[self.site]
        body = only_nests_vary(kernel.body, block, _written(kernel))
        if not facts.is_multiple(count, self.factor):
            clipped = clipped_arrays(kernel.with_body(body), block, count, facts)
            body = Predication(with_clipped(body, clipped), block < count, _written(kernel), {*clipped.values()}).block
        merger = Merger(body, block, self.factor)
        return draft.resized(
            simplified(with_axis(kernel, self.site, merger.merged, _groups(count, self.factor), merger.block))
        )

    def describe(self, kernel: ir.Kernel) -> str:
        return f"{self.factor} blocks along `{kernel.blocks[self.site].name}` merged into one"


class CoarsenLoop(Rewrite):
    """Neighbouring iterations of a loop of GEMMs become one, with a longer K. The terms keep their order."""

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        for site, loop in enumerate(tile_loops(kernel)):
            if is_counted(loop) and ir.find(loop, ir.Gemm) and accumulations(loop):
                yield site, (2, 4, 8, 16)

    def apply(self, draft: Draft) -> Draft:
        kernel, facts = draft.kernel, Facts(draft.kernel)
        loop = tile_loops(kernel)[self.site]
        accumulators = set(accumulations(loop) or ())
        gemms = [op.fold for op in loop.body if isinstance(op, Nest) and isinstance(op.fold, ir.Gemm)]
        gemms = [gemm for gemm in gemms if gemm.c.buffer in accumulators and loop.var not in ir.find(gemm.c, ir.Var)]
        uses = Counter(access.buffer for access in loop.accesses() if access.buffer in accumulators)
        require(accumulators and uses.total() == len(uses) == len(gemms), "the loop does more than accumulate GEMMs")
        require(not any(op.observable for op in ir.ops_in(loop.body)), "the loop's iterations are observed")
        body = only_nests_vary(loop.body, loop.var, _written(kernel))
        if not facts.is_multiple(loop.stop, self.factor):
            clipped = clipped_arrays(kernel, loop.var, loop.stop, facts)
            operands = {view.buffer for gemm in gemms for view in (gemm.a, gemm.b)}
            require(operands <= ir.defined_in(body), "an operand of a GEMM is not a tile of the loop's own")
            body = with_clipped(body, clipped)
            body = Predication(body, loop.var < loop.stop, _written(kernel), {*clipped.values()}, operands).block
        merger = Merger(body, loop.var, self.factor, accumulators)
        merged = loop.replace(var=merger.merged, stop=_groups(loop.stop, self.factor), body=merger.block)
        return draft.resized(simplified(with_op(kernel, loop, merged)))

    def describe(self, kernel: ir.Kernel) -> str:
        return f"{self.factor} iterations of `{tile_loops(kernel)[self.site].var.name}` merged into one"


def _written(kernel: ir.Kernel) -> set[Hashable]:
    return {access.buffer.memory for access in ir.accesses_in(kernel.body) if access.writes and is_array(access.buffer)}


def _groups(count: ir.Expr, factor: int) -> ir.Expr:
    length, unit = ir.as_ceil_div(count) or (count, 1)
    return ir.ceil_div(length, unit * factor)
