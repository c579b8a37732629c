"""What the tiler's rewrites have in common. A tiling is a few of them, each with a site and a factor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.analysis.ranges import Facts
from tilec.passes.layout.inference import has_ordered_fold
from tilec.tiling.nests import Nest, is_counted, require


@dataclass(frozen=True)
class Draft:
    """The kernels, as nests, that stand for one that was written."""

    kernel: ir.Kernel
    before: tuple[ir.Kernel, ...] = ()
    after: tuple[ir.Kernel, ...] = ()
    workspaces: tuple[ir.Buffer, ...] = ()
    regroups: bool = False  # some sum of floats now has another order

    def resized(self, kernel: ir.Kernel, regroups: bool = False) -> Draft:
        """With tiles of other shapes, and so other layouts, on which the order of a reduction depends."""
        return replace(self, kernel=kernel, regroups=self.regroups or regroups or has_ordered_fold(kernel))


@dataclass(frozen=True)
class Rewrite(ABC):
    site: int  # which axis of the grid, loop or dimension, counting from 0
    factor: int

    spreads: ClassVar[bool] = False  # it makes more blocks, each with less to do
    needs_cluster: ClassVar[bool] = False  # of `factor` blocks

    @classmethod
    @abstractmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        """Each site of the written kernel where it may apply, with the factors worth trying, smallest first."""

    @abstractmethod
    def apply(self, draft: Draft) -> Draft:
        """Raises `Unsuitable` if it would change the meaning."""

    @abstractmethod
    def describe(self, kernel: ir.Kernel) -> str:
        """In the names of the written kernel."""


def scratch(name: str, dtype: ir.DType, shape: Sequence[ir.Operand]) -> ir.Buffer:
    """A workspace, as `specialise` will make it. Its alias group is one that no argument has."""
    return ir.workspace(name, dtype, shape).replace(alignment=VECTOR_BYTES, alias_group=-1)


def tile_loops(kernel: ir.Kernel) -> list[ir.For]:
    """The loops around nests, outermost first."""
    return [loop for loop in ir.find(kernel.body, ir.For) if ir.find(loop, Nest)]


def axis_name(kernel: ir.Kernel, site: int) -> str:
    return f"`{name}`" if (name := kernel.blocks[site].name) else f"axis {site} of the grid"


def loop_name(kernel: ir.Kernel, site: int) -> str:
    return f"the loop over `{name}`" if (name := tile_loops(kernel)[site].var.name) else f"loop {site}"


def counted_loop(kernel: ir.Kernel, site: int) -> ir.For:
    """An earlier rewrite may have taken it away."""
    loops = tile_loops(kernel)
    require(site < len(loops) and is_counted(loops[site]), "there is no such loop")
    return loops[site]


def ceil_div(count: ir.Expr, factor: int, facts: Facts) -> ir.Expr:
    """In int64 where the rounding up could overflow."""
    length, unit = ir.as_ceil_div(count) or (count, 1)
    if facts.bounds(length)[1] + unit * factor <= length.dtype.limits[1] or length.dtype is not ir.i32:
        return ir.ceil_div(length, unit * factor)
    return ir.cast(ir.ceil_div(ir.cast(length, ir.i64), unit * factor), ir.i32)


def with_op(kernel: ir.Kernel, old: ir.Op, *new: ir.Op) -> ir.Kernel:
    def visit(block: ir.Block) -> list[ir.Op]:
        return [
            kept for op in block for kept in (new if op is old else [op if op.collective else op.map_blocks(visit)])
        ]

    return kernel.with_body(visit(kernel.body))


def with_axis(kernel: ir.Kernel, axis: int, block: ir.Var, extent: ir.Expr, body: ir.Block) -> ir.Kernel:
    blocks, grid = list(kernel.blocks), list(kernel.grid)
    blocks[axis], grid[axis] = block, extent
    return kernel.replace(blocks=tuple(blocks), grid=tuple(grid), body=body)
