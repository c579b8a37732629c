"""Splitting: spread the work of one block over several, where the grid is too small to fill the GPU."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.liveness import carried
from tilec.analysis.ranges import Facts
from tilec.canonicalize.simplify import remove_dead_code
from tilec.passes.layout.inference import has_ordered_fold
from tilec.tiling.nests import Nest, as_nest, holds_nests, is_array, is_counted, require, simplified
from tilec.tiling.rewrites.cutting import Cut
from tilec.tiling.rewrites.dimensions import extended_axes
from tilec.tiling.rewrites.independence import require_apart, require_repeatable, written_arrays
from tilec.tiling.rewrites.partials import At, Partial, plain_accumulators
from tilec.tiling.rewrites.rewrite import (
    Draft,
    Rewrite,
    ceil_div,
    counted_loop,
    loop_name,
    scratch,
    tile_loops,
    with_axis,
    with_op,
)

PARTS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256, 512)  # of a loop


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
        require(self.site < len(result.axes) and result.shape[self.site] % self.factor == 0, "its parts are unequal")
        require_repeatable(kernel.body)
        axis, part = result.axes[self.site], ir.Var("part")
        body = narrowed(kernel.body, axis, result.shape[self.site] // self.factor, part)
        facts = Facts(kernel.with_body(body)).within([part], [self.factor])
        regroups = require_apart(body, part, facts, used_once(body))
        for position, block in enumerate(kernel.blocks):
            if axis in extended_axes(block, result):
                finer = ir.Var(block.name, block.dtype)
                body = ir.substitute(body, {block: finer // self.factor, part: ir.cast(finer % self.factor, ir.i32)})
                kernel = _requiring(kernel, [kernel.grid[position], self.factor], block.dtype)
                kernel = with_axis(kernel, position, finer, kernel.grid[position] * self.factor, body)
                break
        else:
            position, grid = 0, (ir.const(self.factor), *kernel.grid)
            kernel = kernel.replace(blocks=(part, *kernel.blocks), grid=grid, body=body)
        return draft.resized(_without_idle_blocks(simplified(kernel), position), regroups)

    def describe(self, kernel: ir.Kernel) -> str:
        return f"axis {self.site} of the result's tile split over {self.factor} blocks"


def _result(kernel: ir.Kernel) -> Nest:
    """The last of the nests with the most axes that write an array."""
    nests = [nest for nest in ir.find(kernel.body, Nest) if nest.has_effects and not nest.fold]
    return max(reversed(nests), key=lambda nest: len(nest.axes), default=Nest((), (), ()))


def used_once(block: ir.Block) -> list[Hashable]:
    """The written arrays that only one nest uses, outside any loop. Its points need no order, wherever they run."""

    def users(ops: ir.Block, memory: Hashable) -> int:
        using = (op for op in ops if any(access.buffer.memory == memory for access in op.accesses()))
        return sum(1 if isinstance(op, Nest) else within(op, memory) for op in using)

    def within(op: ir.Op, memory: Hashable) -> int:
        is_branch = isinstance(op, ir.If) and all(access.buffer.memory != memory for access in op.own_accesses())
        return max(users(inner, memory) for inner in op.blocks) if is_branch else 2

    return [memory for memory in written_arrays(block) if users(block, memory) == 1]


def _requiring(kernel: ir.Kernel, factors: Sequence[ir.Operand], dtype: ir.DType) -> ir.Kernel:
    """With a check by the launcher that the product fits the type."""
    product = math.prod((ir.cast(factor, ir.i64) for factor in factors), start=ir.const(1, ir.i64))
    fits = Facts(kernel).simplify(product <= dtype.limits[1]) if dtype is ir.i32 else ir.TRUE
    require(fits != ir.FALSE, "it would have too many blocks")
    return kernel if fits == ir.TRUE else kernel.replace(requires=(*kernel.requires, fits))


def narrowed(block: ir.Block, axis: ir.Var, extent: int, part: ir.Expr, may_fold: bool = False) -> ir.Block:
    """The block for one part of the axis's dimension. All parts compute what lacks it, and the first lets that show."""
    whole = next(nest.extents[axis] for nest in ir.find(block, Nest) if axis in nest.axes)
    cut = Cut(block, [axis], whole // extent)
    require(may_fold or not any(map(cut.folds_along, cut.axes)), "a sum runs along it")

    def visit(op: ir.Op) -> ir.Op:
        if isinstance(op, ir.Alloc):
            return op.replace(buffer=cut.tiles.get(op.buffer, op.buffer))
        if isinstance(op, Nest) and op in cut.axes:
            return cut.piece_of(op, part)
        if holds_nests(op):
            return op.map_blocks(lambda inner: map(visit, inner))
        if not (nest := as_nest(op)).has_effects:
            return op
        require(not nest.fold and not nest.tiles(written=True), "work that every part needs also writes an array")
        return nest.replace(body=(ir.If(ir.call("eq", part, 0), nest.body),))

    return tuple(map(visit, cut.block))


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
    """Split-K: blocks share the iterations of a loop that carries only accumulators, and a second launch does the rest.

    prologue                            block ..., part:  prologue;  for k in the part's share:  partial += ...
    for k in range(n):  acc += ...  =>                    workspace[part, ...] = partial
    epilogue                            block ...:        prologue;  acc += the parts, in order;  epilogue
    """

    spreads = True

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        for site, loop in enumerate(tile_loops(kernel)):
            is_plain = all(fold or is_array(buffer) for buffer, fold in carried(loop).items())
            is_outermost = ending_with(kernel.body, loop) is not None
            if is_plain and is_counted(loop) and is_outermost and loop.annotations.get("split", True):
                known = ir.constant_of(loop.stop)
                yield site, [parts for parts in PARTS if known is None or 2 * parts <= known]

    def apply(self, draft: Draft) -> Draft:
        kernel, loop, facts = draft.kernel, counted_loop(draft.kernel, self.site), Facts(draft.kernel)
        prologue, written = ending_with(kernel.body, loop), written_arrays(loop.body)
        require(prologue is not None, "the loop is within another")
        require_repeatable(prologue := prologue or ())
        require(not Nest((), (), prologue).has_effects, "something is written before the loop")
        require(all(a.buffer.memory not in written for a in ir.accesses_in(prologue)), "it overwrites what came before")
        regroups = require_apart(loop.body, loop.var, facts, written if loop.independent else ())
        sums = [_Parts(Partial(*item, loop), kernel, self.factor) for item in plain_accumulators(loop).items()]
        for item in sums:
            kernel = _requiring(kernel, [*kernel.grid, self.factor, item.partial.tile.size], ir.i32)

        part = ir.Var("part")
        shorter = share_of(loop, part, self.factor, [item.partial for item in sums], facts)
        # Merged blocks of the second launch read the parts of those that skip the loop too, and then discard them.
        saves, blanks = [item.save(part) for item in sums], tuple(item.blank(part) for item in sums)
        work = remove_dead_code(ending_with(kernel.body, loop, *shorter, *saves, instead=blanks) or ())
        rest = remove_dead_code(with_op(kernel, loop, *(op for item in sums for op in item.gather())).body)

        last = [kernel.replace(name=f"{kernel.name}_combine", body=ir.clone(rest))] * Nest((), (), rest).has_effects
        return replace(
            draft,
            kernel=kernel.replace(blocks=(*kernel.blocks, part), grid=(*kernel.grid, ir.const(self.factor)), body=work),
            after=(*last, *draft.after),
            workspaces=(*draft.workspaces, *(item.workspace for item in sums)),
            regroups=draft.regroups or regroups or has_ordered_fold(kernel) or any(s.partial.regroups for s in sums),
        )

    def describe(self, kernel: ir.Kernel) -> str:
        return f"{loop_name(kernel, self.site)} split over {self.factor} blocks"


def share_of(loop: ir.For, part: ir.Var, parts: int, partials: Sequence[Partial], facts: Facts) -> list[ir.Op]:
    """One part's iterations, with accumulators of their own."""
    share, iteration = ceil_div(loop.stop, parts, facts), ir.Var(loop.var.name, loop.var.dtype)
    first = ir.cast(part, share.dtype) * share
    count = share if facts.is_multiple(loop.stop, parts) else ir.call("min", share, loop.stop - first)
    body = ir.substitute(loop.body, {loop.var: first + iteration, **{item.tile: item.own for item in partials}})
    return [*(op for item in partials for op in item.start()), loop.replace(var=iteration, stop=count, body=body)]


def ending_with(block: ir.Block, loop: ir.For, *last: ir.Op, instead: ir.Block = ()) -> ir.Block | None:
    """What runs on the way to a loop, with these ops in its place, and `instead` in the branches that miss it.

    None if more than branches are around it.
    """
    for at, op in enumerate(block):
        if op is loop:
            return (*block[:at], *last)
        if isinstance(op, ir.If):
            then, otherwise = (ending_with(inner, loop, *last, instead=instead) for inner in op.blocks)
            if then is not None or otherwise is not None:
                return (
                    *block[:at],
                    op.replace(then=then or ir.clone(instead), otherwise=otherwise or ir.clone(instead)),
                )
    return None


class _Parts:
    """One accumulator's partial results. Each block of each part has as many rows of the workspace as its tile has."""

    def __init__(self, partial: Partial, kernel: ir.Kernel, parts: int) -> None:
        self.partial, self.parts, shape, facts = partial, parts, partial.tile.shape, Facts(kernel)
        grid = [extent if facts.bounds(extent)[0] >= 0 else ir.call("max", extent, 0) for extent in kernel.grid]
        self.blocks = ir.cast(math.prod(grid, start=ir.const(1)), ir.i32)
        self.number = ir.cast(ir.flatten(kernel.blocks[::-1], kernel.grid[::-1]), ir.i32)
        self.rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        name, dtype = f"{partial.tile.name}_parts", partial.own.dtype
        self.workspace = scratch(name, dtype, (self.blocks * (parts * self.rows), columns))

    def _saved(self, part: ir.Expr, at: At) -> ir.View:
        row = (part * self.blocks + self.number) * self.rows + ir.flatten(at[:-1], self.partial.tile.shape[:-1])
        return self.workspace[row, at[-1] if at else 0]

    def save(self, part: ir.Expr) -> ir.Op:
        own = self.partial.own
        return self.partial.each(own, lambda at: ir.Store(self._saved(part, at), own[at].load()))

    def blank(self, part: ir.Expr) -> ir.Op:
        own = self.partial.own
        return self.partial.each(own, lambda at: ir.Store(self._saved(part, at), ir.const(0, own.dtype)))

    def gather(self) -> list[ir.Op]:
        partial, part = self.partial, ir.Var("part")
        each = partial.folded(partial.own, lambda at: self._saved(part, at))
        hints = {"unroll": min(self.parts, 8), "split": False}  # a third launch would cost more than it saves
        loop = ir.For(part, ir.const(0), ir.const(self.parts), ir.const(1), (each,), annotations=hints)
        return [*partial.start(), loop, partial.folded(partial.tile, partial.own.__getitem__)]
