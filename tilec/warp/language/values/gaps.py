"""The elements that a tile lacks, because the threads that would have supplied them are not there.

A tile that may have gaps gets a mask of its own shape, and holds zero in each gap. With 3 of 4 threads:

    wp.tile(x[i])    [5, 7, 2, 0]    mask [True, True, True, False]

So a sum or a GEMM needs no more than the zeros, while a minimum or a store consults the mask.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilec import ir

Exists = Callable[..., ir.Expr]  # whether the element at these coordinates does


@dataclass(frozen=True)
class Gaps:
    build: ir.Builder
    masks: dict[ir.Buffer, ir.Buffer]

    def open(self, tile: ir.Buffer) -> None:
        """Give a tile a mask, with no gaps in it yet."""
        name = f"{tile.name or 'element'}_exists"
        self.masks[tile] = self.build.alloc(name, ir.boolean, tile.shape, ir.Scope.FRAGMENT)
        self.build.fill(self.masks[tile].whole(), True)

    def mask(self, view: ir.View) -> ir.View | None:
        return ir.View(self.masks[view.buffer], view.shape, view.indices) if view.buffer in self.masks else None

    def exists(self, view: ir.View) -> Exists:
        mask = self.mask(view)
        return lambda *at: ir.TRUE if mask is None else mask[at].load()

    def any_along(self, view: ir.View, axes: Sequence[int]) -> Exists:
        """For the coordinates along the other axes, whether any element exists."""
        if (mask := self.mask(view)) is None:
            return lambda *at: ir.TRUE
        shape = [extent for axis, extent in enumerate(view.shape) if axis not in axes]
        found = self.build.alloc("any_exists", ir.boolean, shape or (1,), ir.Scope.FRAGMENT).whole().reshape(shape)
        self.build.emit(ir.Reduce((mask,), (found,), tuple(axes), ir.Combiner.of("or", ir.boolean)))
        return lambda *at: found[at].load()

    def filled(self, view: ir.View, exists: Exists, filler: ir.Operand) -> ir.View:
        """A copy with `filler` in the gaps."""
        copy = self.build.alloc("", view.dtype, view.shape, ir.Scope.FRAGMENT).whole()
        with self.build.parallel(view.shape) as at:
            self.build.store(copy[at], ir.select(exists(*at), view[at].load(), ir.cast(filler, view.dtype)))
        return copy

    def keep(self, view: ir.View, exists: Exists) -> None:
        """Of what was just written to `view`, these elements exist and the others are gaps."""
        if (mask := self.mask(view)) is not None:
            with self.build.parallel(view.shape) as at:
                kept = self.build.let(exists(*at), "exists")
                self.build.store(view[at], ir.select(kept, view[at].load(), ir.const(0, view.dtype)))
                self.build.store(mask[at], kept)


@dataclass(frozen=True, eq=False)
class Routine:
    """Ops that are one tile op to the user: a sort, say. Every thread runs them, whether or not it is there."""

    ops: ir.Block
    results: tuple[ir.View, ...]  # that may get gaps from the tiles that it reads
    around_gaps: Callable[[Gaps, ir.Block], None] | None  # emits what stands for the ops, if those tiles may have gaps
    makes_gaps: bool = False  # its results may have gaps wherever threads may be missing
    source: ir.Block = ()  # if the ops are derived from others, `around_gaps` is given those, made fit for gaps
