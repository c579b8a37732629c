"""The neighbouring values of a counter whose work is to be merged, and what differs between those members."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.tiling.nests import Nest, as_nest, holds_nests
from tilec.tiling.rewrites.independence import written_arrays


@dataclass(frozen=True, eq=False)
class Across(Nest):
    """A GEMM or a reduction that also folds over the members of a group, so that they have its result in common."""


def across(source: ir.Buffer, fold: str, location: Any) -> tuple[ir.Buffer, list[ir.Op]]:
    """A tile with the fold of every member's `source`, and the ops that make it."""
    result = source.replace(name=f"{source.name}_all", scope=ir.Scope.FRAGMENT)
    axes = {ir.Var(name): size for name, size in zip(ir.AXIS_NAMES, source.shape, strict=False) if size > 1}
    moving = iter(axes)
    at = tuple(next(moving) if size > 1 else 0 for size in source.shape)
    reduction = ir.Reduce((source[at],), (result[at],), (), ir.Combiner.of(fold, source.dtype), location=location)
    return result, [ir.Alloc(result), Across(tuple(axes), tuple(axes.values()), (reduction,), location=location)]


class Group:
    """The counter is `merged * factor + part`. Each member has its own copy of the `private` tiles, come what may."""

    def __init__(
        self,
        kernel: ir.Kernel,
        block: ir.Block,
        counter: ir.Var,
        count: ir.Expr,
        factor: int,
        private: Iterable[ir.Buffer] = (),
    ) -> None:
        self.counter, self.count, self.factor = counter, count, factor
        self.merged, self.part = ir.Var(counter.name, counter.dtype), ir.Var("part")
        self.facts, self.written = Facts(kernel), set(written_arrays(kernel.body))
        loops, nests = ir.find(kernel.body, ir.For), ir.find(kernel.body, Nest)
        self.counters = {loop.var for loop in loops} - {counter} | {a for n in nests for a in n.axes}
        self.symbols: set[ir.Leaf] = {*ir.find(kernel, ir.Var)}
        self.symbols -= {*ir.defined_in(kernel.body), *kernel.blocks}
        self.is_ragged = not self.facts.is_multiple(count, factor)  # the last group may lack members
        self.varying: set[ir.Leaf] = {counter, self.part, *private}
        self.tested: set[ir.Buffer] = set()  # the tiles that are written under a test, once it is predicated
        known = 0
        while known < (known := len(self.varying)):
            self._spread(block)

    def member(self, part: ir.Expr) -> dict[ir.Var, ir.Expr]:
        return {self.counter: self.merged * self.factor + ir.cast(part, self.counter.dtype), self.part: part}

    def varies(self, tree: Any) -> bool:
        """What shows outside the block is each member's own to do, even if all do the same."""
        if isinstance(tree, ir.Op) and as_nest(tree).has_effects:
            return True
        return not self.varying.isdisjoint(ir.find(tree, ir.Leaf))

    def _spread(self, block: ir.Block) -> None:
        for op in block:
            if holds_nests(op):
                for inner in op.blocks:
                    self._spread(inner)
                if self.varies(op.operands):
                    self.varying.update(as_nest(op).tiles(written=True))
            elif self.varies(op) and not isinstance(op, Across):
                self.varying.update(as_nest(op).tiles(written=True), () if op.blocks else op.defined)
