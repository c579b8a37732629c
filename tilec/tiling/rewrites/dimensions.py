"""Which axes of nests, and which dimensions of tiles, are one and the same dimension of the problem.

    nest i, j:     a[i, j] = x[row * 64 + i, step * 32 + j]      rows:   i, a's first, m, c's first; `row` extends it
    nest m, n, k:  gemm a[m, k], b[k, n], c[m, n]                depth:  j, a's second, k, b's first; `step` extends it

A rewrite that resizes one member of a dimension resizes them all.
"""

from __future__ import annotations

from collections.abc import Set

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.tiling.nests import Nest, is_array

Member = ir.Var | tuple[ir.Buffer, int]


class Dimensions:
    def __init__(self, block: ir.Block) -> None:
        self._parents: dict[Member, Member] = {}
        for nest in ir.find(block, Nest):
            tiles = nest.tiles()
            for view in dict.fromkeys(access.view for access in nest.accesses() if access.buffer in tiles):
                for position, index in enumerate(view.indices):
                    if len(moving := set(nest.axes).intersection(ir.find(index, ir.Var))) == 1:
                        self._parents[self.of(moving.pop())] = self.of((view.buffer, position))

    def of(self, member: Member) -> Member:
        """The member that stands for its dimension."""
        while (parent := self._parents.get(member, member)) != member:
            self._parents[member] = member = self._parents.get(parent, parent)
        return member

    def axes(self, nest: Nest, among: Set[Member]) -> list[ir.Var]:
        return [axis for axis in nest.axes if self.of(axis) in among]

    def positions(self, tile: ir.Buffer, among: Set[Member]) -> list[int]:
        return [position for position in range(len(tile.shape)) if self.of((tile, position)) in among]


def unwrapped(expr: ir.Expr) -> Linear:
    """A sum with the same bits, though it may overflow."""
    line = Linear.of(expr)
    for term, scale in line.terms.items():
        if ir.is_wrap(term):
            line += (unwrapped(term.args[0]) - Linear.of(term)) * scale
    return line


def extends(counter: ir.Var, axis: ir.Var, extent: int, index: ir.Expr) -> bool:
    """Whether the two appear in the index as `counter * extent + axis`, or a multiple of that."""
    terms = unwrapped(index).terms
    step = terms.get(ir.cast(axis, index.dtype), 0)
    return step != 0 and terms.get(ir.cast(counter, index.dtype)) == step * extent


def extended_axes(counter: ir.Var, nest: Nest) -> list[ir.Var]:
    """The axes along which the counter's next value carries on, in some array."""
    indices = [index for access in nest.accesses() if is_array(access.buffer) for index in access.view.indices]
    return [axis for axis, size in nest.extents.items() if any(extends(counter, axis, size, i) for i in indices)]
