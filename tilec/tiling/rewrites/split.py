"""Splitting: spread the work of one block over several, where the grid is too small to fill the GPU."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.liveness import accumulations
from tilec.canonicalize.simplify import remove_dead_code
from tilec.tiling.nests import Nest, fill, is_array, nest_over, require, simplified
from tilec.tiling.rewrites.dimensions import Dimensions, extended_axes
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, is_counted, scratch, tile_loops, with_axis


class SplitTile(Rewrite):
    """Cut one dimension of the result into parts, a block for each. No sum runs along it, so each keeps its terms.

    block col                                           block col, of twice as many
      nest i, j in 16x128                         =>      nest i, j in 16x64
        y[i, col * 128 + j] = acc[i, j]                     y[i, col * 64 + j] = acc[i, j]
    """

    spreads = True

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        for site, extent in enumerate(_result(kernel).shape):
            yield site, [factor for factor in (2, 4, 8, 16, 32, 64) if extent % factor == 0]

    def apply(self, draft: Draft) -> Draft:
        kernel, result = draft.kernel, _result(draft.kernel)
        axis, extent, part = result.axes[self.site], result.shape[self.site], ir.Var("part")
        _require_apart(kernel)
        body = narrowed(kernel.body, axis, extent // self.factor, part)
        for position, block in enumerate(kernel.blocks):
            if axis in extended_axes(block, result):
                finer = ir.Var(block.name, block.dtype)
                body = ir.substitute(body, {block: finer // self.factor, part: ir.cast(finer % self.factor, ir.i32)})
                kernel = with_axis(kernel, position, finer, kernel.grid[position] * self.factor, body)
                break
        else:
            position, grid = 0, (ir.const(self.factor), *kernel.grid)
            kernel = kernel.replace(blocks=(part, *kernel.blocks), grid=grid, body=body)
        return draft.resized(_without_idle_blocks(simplified(kernel), position))

    def describe(self, kernel: ir.Kernel) -> str:
        return f"axis {self.site} of the result's tile split over {self.factor} blocks"


def _result(kernel: ir.Kernel) -> Nest:
    """The last of the nests with the most axes that write an array."""
    nests = [nest for nest in ir.find(kernel.body, Nest) if nest.has_effects and not nest.fold]
    return max(reversed(nests), key=lambda nest: len(nest.axes), default=Nest((), (), ()))


def _require_apart(kernel: ir.Kernel) -> None:
    """Nothing orders one part's accesses to an array with another's. One view for all of them keeps them apart."""
    accesses = [access for access in ir.accesses_in(kernel.body) if is_array(access.buffer)]
    for memory in {access.buffer.memory for access in accesses if access.writes}:
        own = [access for access in accesses if access.buffer.memory == memory]
        are_sums = (
            all(access.mode & ir.Mode.ATOMIC for access in own)
            and len({op.kind for op in ir.find(kernel.body, ir.Atomic)}) == 1
        )
        is_looped = any(access.buffer.memory == memory for loop in tile_loops(kernel) for access in loop.accesses())
        nests = [nest for nest in ir.find(kernel.body, Nest) if any(a.buffer.memory == memory for a in nest.accesses())]
        require(are_sums or (len(nests) == 1 and not is_looped), "an array is written in several steps")


def narrowed(block: ir.Block, member: ir.Var, extent: int, part: ir.Expr, may_fold: bool = False) -> ir.Block:
    """The block for just one part, of `extent`, of the dimension that `member` belongs to."""
    dimensions, nests = Dimensions(block), ir.find(block, Nest)
    among: set[Any] = {dimensions.of(member)}
    whole = next(nest.extents[member] for nest in nests if member in nest.axes)
    positions = {
        op.buffer: found for op in ir.find(block, ir.Alloc) if (found := dimensions.positions(op.buffer, among))
    }
    require(all([tile.shape[at] for at in found] == [whole] for tile, found in positions.items()), _TANGLED)
    tiles = {
        tile: tile.replace(shape=tuple(extent if at in found else size for at, size in enumerate(tile.shape)))
        for tile, found in positions.items()
    }

    def narrow(nest: Nest, axis: ir.Var) -> Nest:
        within = ir.Var(axis.name)

        def element(node: Any) -> Any:
            if not (isinstance(node, ir.View) and node.buffer in tiles):
                return node
            (position,) = positions[node.buffer]
            require(node.indices[position] is axis, _TANGLED)
            return tiles[node.buffer][(*node.indices[:position], within, *node.indices[position + 1 :])]

        if axis in nest.folded:
            require(may_fold, "a sum runs along it")
        else:
            require(tiles.keys() >= set(nest.tiles(written=True)), _TANGLED)
        body = ir.substitute(ir.rewrite(nest.body, element), {axis: part * extent + within})
        axes, folded = ir.substitute((nest.axes, nest.folded), {axis: within})
        return nest.replace(
            axes=axes,
            shape=tuple(extent if own is axis else size for own, size in nest.extents.items()),
            folded=folded,
            body=body,
        )

    def visit(op: ir.Op) -> ir.Op:
        if isinstance(op, ir.Alloc):
            return op.replace(buffer=tiles.get(op.buffer, op.buffer))
        if isinstance(op, Nest) and (axes := dimensions.axes(op, among)):
            require([op.extents[axis] for axis in axes] == [whole], _TANGLED)
            return narrow(op, axes[0])
        if not isinstance(op, Nest) and ir.find(op, Nest):
            require(tiles.keys().isdisjoint(ir.find(op.operands, ir.Buffer)), _TANGLED)
            return op.map_blocks(lambda inner: map(visit, inner))
        nest = op if isinstance(op, Nest) else Nest((), (), (op,))
        require(tiles.keys().isdisjoint(nest.tiles()), _TANGLED)
        if not nest.has_effects:
            return op
        require(not nest.fold and not nest.tiles(written=True), "work that every part needs also writes an array")
        return nest.replace(body=(ir.If(ir.call("eq", part, 0), nest.body),))

    return tuple(map(visit, block))


_TANGLED = "its elements depend on one another"


def _without_idle_blocks(kernel: ir.Kernel, axis: int) -> ir.Kernel:
    """A tile may be far larger than its array. The parts that lie wholly outside that would write nothing."""
    block, needed = kernel.blocks[axis], set[ir.Expr | None]()
    for access in ir.accesses_in(kernel.body):
        if access.writes and is_array(access.buffer):
            lines = zip(map(Linear.of, access.view.indices), access.buffer.shape, strict=True)
            rising = (
                (line.terms[block], size) for line, size in lines if block in line.terms and _never_falls(line, kernel)
            )
            step, size = next(rising, (0, 0))
            needed.add(ir.ceil_div(size, step) if step and access.view.padding is not None else None)
    if len(needed) != 1 or (count := needed.pop()) is None or any(op.observable for op in ir.ops_in(kernel.body)):
        return kernel
    return with_axis(kernel, axis, block, ir.cast(ir.call("min", kernel.grid[axis], count), block.dtype), kernel.body)


def _never_falls(line: Linear, kernel: ir.Kernel) -> bool:
    counters = {*kernel.blocks, *(axis for nest in ir.find(kernel.body, Nest) for axis in nest.axes)}
    return line.offset >= 0 and all(term in counters and scale > 0 for term, scale in line.terms.items())


class SplitLoop(Rewrite):
    """Split-K: blocks share the iterations of a loop that only accumulates, and a second launch does the rest.

    prologue                            block ..., part:  for k in the part's share:  partial += ...
    for k in range(n):  acc += ...  =>                    workspace[part, ...] = partial
    epilogue                            block ...:        prologue;  acc += the parts, in order;  epilogue
    """

    spreads = True

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        for site, loop in enumerate(tile_loops(kernel)):
            if loop in kernel.body and is_counted(loop) and accumulations(loop):
                yield site, (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256, 512)

    def apply(self, draft: Draft) -> Draft:
        kernel = draft.kernel
        loop = tile_loops(kernel)[self.site]
        require(loop in kernel.body and (folds := accumulations(loop)), "the loop does more than accumulate")
        prologue, epilogue = kernel.body[: kernel.body.index(loop)], kernel.body[kernel.body.index(loop) + 1 :]
        require(not Nest((), (), (*prologue, loop)).has_effects, "something is written before the loop ends")
        part, iteration = ir.Var("part"), ir.Var(loop.var.name, loop.var.dtype)
        number = ir.cast(ir.flatten(kernel.blocks[::-1], kernel.grid[::-1]), ir.i32)
        blocks = ir.cast(math.prod(kernel.grid, start=ir.const(1)), ir.i32)
        sums = [_Partial(tile, fold, loop, blocks, self.factor) for tile, fold in (folds or {}).items()]

        share = ir.ceil_div(loop.stop, self.factor)
        first = ir.cast(part, share.dtype) * share
        body = ir.substitute(loop.body, {loop.var: first + iteration, **{item.tile: item.partial for item in sums}})
        is_even = ir.constant_of(loop.stop) == self.factor * (ir.constant_of(share) or 0)
        shorter = loop.replace(
            var=iteration, stop=share if is_even else ir.call("min", share, loop.stop - first), body=body
        )
        work = (
            *prologue,
            *(op for item in sums for op in item.start()),
            shorter,
            *(item.save(part, number) for item in sums),
        )
        rest = (*prologue, *(op for item in sums for op in item.gather(number)), *epilogue)

        last = kernel.replace(name=f"{kernel.name}_combine", body=ir.clone(remove_dead_code(rest)))
        split = kernel.replace(
            blocks=(*kernel.blocks, part), grid=(*kernel.grid, ir.const(self.factor)), body=remove_dead_code(work)
        )
        workspaces = (*draft.workspaces, *(item.workspace for item in sums))
        regroups = draft.regroups or any(item.tile.dtype.is_float and item.fold == "add" for item in sums)
        return replace(draft, kernel=split, after=(last, *draft.after), workspaces=workspaces, regroups=regroups)

    def describe(self, kernel: ir.Kernel) -> str:
        return f"the loop over `{tile_loops(kernel)[self.site].var.name}` split over {self.factor} blocks"


class _Partial:
    """One accumulator's partial results. Each block of each part has as many rows of the workspace as its tile has."""

    def __init__(self, tile: ir.Buffer, fold: str, loop: ir.For, blocks: ir.Expr, parts: int) -> None:
        is_narrow = tile.dtype.is_float and tile.dtype.size < 4
        stores = [store for store in ir.find(loop, ir.Store) if store.target.buffer is tile]
        require(not (is_narrow and stores), "a sum is rounded to 16 bits at every step")
        self.tile, self.fold, self.blocks, self.parts, self.location = tile, fold, blocks, parts, loop.location
        dtype = ir.f32 if is_narrow else tile.dtype
        scope = tile.scope if tile.scope is ir.Scope.LOCAL else ir.Scope.FRAGMENT
        self.partial = tile.replace(name=f"{tile.name}_partial", dtype=dtype, scope=scope)
        require(scope is not ir.Scope.LOCAL, "the sum is a scalar")
        self.rows, columns = math.prod(tile.shape[:-1]), math.prod(tile.shape[-1:])
        self.workspace = scratch(f"{tile.name}_parts", dtype, (blocks * (parts * self.rows), columns))

    def _saved(self, part: ir.Expr, number: ir.Expr, at: tuple[ir.Var, ...]) -> ir.View:
        row = (part * self.blocks + number) * self.rows + ir.flatten(at[:-1], self.tile.shape[:-1])
        return self.workspace[row, at[-1] if at else 0]

    def start(self) -> list[ir.Op]:
        (identity,) = ir.Combiner.of(self.fold, self.partial.dtype).identity or ()
        return [ir.Alloc(self.partial), fill(self.partial, identity, self.location)]

    def save(self, part: ir.Expr, number: ir.Expr) -> Nest:
        return self._each(lambda at: ir.Store(self._saved(part, number, at), self.partial[at].load()))

    def gather(self, number: ir.Expr) -> list[ir.Op]:
        def combined(target: ir.View, other: ir.View) -> ir.Store:
            value = ir.call(self.fold, ir.cast(target.load(), other.dtype), other.load())
            return ir.Store(target, ir.cast(value, target.dtype))

        part = ir.Var("part")
        each = self._each(lambda at: combined(self.partial[at], self._saved(part, number, at)))
        loop = ir.For(
            part, ir.const(0), ir.const(self.parts), ir.const(1), (each,), annotations={"unroll": min(self.parts, 8)}
        )
        return [*self.start(), loop, self._each(lambda at: combined(self.tile[at], self.partial[at]))]

    def _each(self, make: Any) -> Nest:
        return nest_over(self.tile.shape, make, self.location)
