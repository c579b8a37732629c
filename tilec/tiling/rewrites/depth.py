"""Cut the K of a loop of GEMMs into shorter steps, which leaves room for more stages or for a larger result.

for k in range(n)                                   for k in range(2 * n)
  nest i, j in 128x128:  a[i, j] = x[i, k * 128 + j]  =>  nest i, j in 128x64:  a[i, j] = x[i, k * 64 + j]
  gemm a, b, c                                        gemm a, b, c
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilec import ir
from tilec.analysis.liveness import accumulations
from tilec.analysis.ranges import Facts
from tilec.tiling.nests import Nest, as_nest, is_counted, require, simplified
from tilec.tiling.rewrites.dimensions import Dimensions
from tilec.tiling.rewrites.interchange import is_launch_size
from tilec.tiling.rewrites.partials import is_narrow
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, counted_loop, tile_loops, with_op
from tilec.tiling.rewrites.split import narrowed

SHORTEST_BYTES = 128  # of an operand's row: the widest swizzle


class SplitDepth(Rewrite):
    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        for site, loop in enumerate(tile_loops(kernel)):
            if is_counted(loop) and accumulations(loop) and (gemms := _gemms(loop)):
                nest, gemm = next(iter(gemms.items()))
                row = gemm.a.dtype.bytes_of(nest.shape[2])
                if factors := [factor for factor in (2, 4, 8) if row % (factor * SHORTEST_BYTES) == 0]:
                    yield site, factors

    def apply(self, draft: Draft) -> Draft:
        kernel, loop = draft.kernel, counted_loop(draft.kernel, self.site)
        gemms, carried, dimensions = _gemms(loop), accumulations(loop) or {}, Dimensions(loop.body)
        depths = {dimensions.of(nest.axes[2]) for nest in gemms}
        others = [as_nest(op) for op in loop.body if op not in gemms]
        is_plain = all(
            not op.has_effects and not ir.find(op, ir.Combiner) and not ir.find(op, ir.Gemm) for op in others
        )
        is_plain &= all(carried.keys().isdisjoint(op.tiles()) for op in others)
        is_plain &= all(gemm.c.buffer in carried and not is_narrow(gemm.c.dtype) for gemm in gemms.values())
        require(is_plain and len(depths) == 1, "the loop does more than accumulate GEMMs of one depth")
        nest, step = next(iter(gemms)), ir.Var(loop.var.name, loop.var.dtype)
        require(nest.shape[2] % self.factor == 0, "its depth does not divide")
        facts, most = Facts(kernel), loop.var.dtype.limits[1] // self.factor
        if facts.bounds(count := facts.expand(loop.stop))[1] > most:
            require(is_launch_size(count, kernel), "its steps could be too many to count")
            kernel = kernel.replace(requires=(*kernel.requires, count <= most))
        body = narrowed(
            loop.body, nest.axes[2], nest.shape[2] // self.factor, ir.cast(step % self.factor, ir.i32), True
        )
        body = ir.substitute(body, {loop.var: step // self.factor})
        finer = loop.replace(var=step, stop=loop.stop * self.factor, body=body)
        return draft.resized(simplified(with_op(kernel, loop, finer)), regroups=len(gemms) > len(carried))

    def describe(self, kernel: ir.Kernel) -> str:
        return f"each iteration of `{tile_loops(kernel)[self.site].var.name}` split into {self.factor}"


def _gemms(loop: ir.For) -> dict[Nest, ir.Gemm]:
    return {op: op.fold for op in loop.body if isinstance(op, Nest) and isinstance(op.fold, ir.Gemm)}
