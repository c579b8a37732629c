"""Give a flat launch the rows and columns that its threads work out by division."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.canonicalize.axes import QUOTIENTS, REMAINDERS, quotient
from tilec.canonicalize.conditions import conjuncts, gap_of
from tilec.canonicalize.copies import stage_transposes
from tilec.tiling.nests import Nest, Unsuitable, is_array, require
from tilec.tiling.rewrites.rewrite import Draft, Rewrite

NARROWEST = 16  # columns, of a launch that such tiles serve
TRANSPOSED_ROWS = 32  # of a tile whose columns become an array's rows
PLANES = 4  # of a stencil's tile
POSITION = ir.Var("position")


class UnflattenGrid(Rewrite):
    """A block takes `factor` columns of as many rows as it then has room for. Columns can then be vectors.

    block b, of m * n / 256                             block b, rows, of n / 64 and m / 4
      nest t in 256                             =>        nest i, j in 4x64
        let p = b * 256 + t                                 if rows * 4 + i < m and b * 64 + j < n
        if p < m * n: y[p // n, p % n] = 0                    y[rows * 4 + i, b * 64 + j] = 0
    """

    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        try:
            nest, _, _ = _by_position(kernel)
        except Unsuitable:
            return
        yield 0, [columns for columns in (32, 64, 128, 256) if nest.shape[0] % columns == 0]

    def apply(self, draft: Draft) -> Draft:
        kernel = draft.kernel
        nest, body, width = _by_position(kernel)
        (block,), (count,), (threads,) = kernel.blocks, kernel.grid, nest.shape
        total, requires = (ir.as_ceil_div(count) or (count * threads,))[0], list[ir.Expr]()
        match body:
            case (ir.If(test, then, ()),) if (end := _end_of(test)) is not None and ir.ceil_div(end, threads) == count:
                total, body = end, then
            case _:
                require(count == ir.ceil_div(total, threads), "the grid does not count its positions")
                requires.append(ir.call("eq", total % threads, 0))
        height = quotient(total, width)
        if height is None:
            raise Unsuitable("the positions are not whole rows")
        requires.append(width >= NARROWEST)
        require(ir.FALSE not in requires, "the rows are too short")

        rows = TRANSPOSED_ROWS if _runs_down_columns(body, width) else threads // self.factor
        body, column = _cut(body, width, height, requires)
        axes = [_Axis(block, ir.Var("j"), self.factor, width, column)]
        if (planes := _planes(body, height)) is not None:
            length, height = planes
            body, row = _cut(body, length, height, requires)
            axes.append(_Axis(ir.Var(f"{block.name}_y"), ir.Var("i"), rows, length, row))
            rows = PLANES
        axes.append(
            _Axis(ir.Var(f"{block.name}_{'xyz'[len(axes)]}"), ir.Var("h" if planes else "i"), rows, height, POSITION)
        )
        places = {axis.place: axis.block * axis.tile + (axis.within if axis.tile > 1 else 0) for axis in axes}
        guard = ir.all_of(axis.place < axis.length for axis in reversed(axes))
        body = ir.substitute((ir.If(guard, body, location=nest.location),), places)
        extents = {axis.within: axis.tile for axis in reversed(axes) if axis.tile > 1}
        kernel = kernel.replace(
            grid=tuple(ir.ceil_div(axis.length, axis.tile) for axis in axes),
            blocks=tuple(axis.block for axis in axes),
            body=(*kernel.body[:-1], nest.replace(axes=tuple(extents), shape=tuple(extents.values()), body=body)),
            requires=(*kernel.requires, *(need for need in requires if need != ir.TRUE)),
        )
        return draft.resized(stage_transposes(kernel))

    def describe(self, kernel: ir.Kernel) -> str:
        return f"the flat grid cut into tiles of {self.factor} columns"


class _Axis(NamedTuple):
    block: ir.Var
    within: ir.Var
    tile: int
    length: ir.Expr
    place: ir.Var  # as the body has it


def _cut(body: ir.Block, width: ir.Expr, height: ir.Expr, requires: list[ir.Expr]) -> tuple[ir.Block, ir.Var]:
    """The body with `POSITION` counting rows of that width, and the place within a row."""
    row, column = ir.Var("row"), ir.Var("column")

    def divided(node: Any) -> Any:
        if isinstance(node, ir.Call) and node.name in QUOTIENTS + REMAINDERS and node.args[0] is POSITION:
            if node.name in REMAINDERS:
                return column if node.args[1] == width else node
            if (rest := quotient(node.args[1], width)) is not None and quotient(height, rest) is not None:
                requires.append(rest >= 0)
                return row // rest
        return node

    requires += [width >= 0, height >= 0]
    return ir.substitute(ir.rewrite(body, divided), {POSITION: POSITION * width + column, row: POSITION}), column


def _planes(body: ir.Block, height: ir.Expr) -> tuple[ir.Expr, ir.Expr] | None:
    """The rows of a plane, and the planes, if an array is read in several: a tile of a few shares those reads."""
    views = {access.view for access in ir.accesses_in(body) if is_array(access.buffer) and access.reads}
    for call in ir.find(body, ir.Call):
        if (
            call.name in QUOTIENTS
            and call.args[0] is POSITION
            and (count := quotient(height, call.args[1])) is not None
        ):
            reads = {
                (view.buffer, index) for view in views for index in view.indices if call in ir.find(index, ir.Call)
            }
            if len(reads) > len(dict(reads)):
                return call.args[1], count
    return None


def _by_position(kernel: ir.Kernel) -> tuple[Nest, ir.Block, ir.Expr]:
    """The kernel's one nest, its body in terms of `POSITION`, and the length of a row."""
    reason = "it is not one loop over a flat position"
    match kernel.blocks, kernel.body:
        case (block,), (*lets, Nest((axis,), (threads,)) as nest) if all(isinstance(op, ir.Let) for op in lets):
            require(not nest.fold and block not in ir.find(tuple(lets), ir.Var) and block.dtype is ir.i32, reason)
        case _:
            raise Unsuitable(reason)

    def joined(line: Linear) -> Linear | None:
        step = line.terms.get(axis, 0)
        is_position = step and line.terms.get(block) == step * threads
        return line.without([axis, block]) + Linear.of(POSITION) * step if is_position else None

    def join(node: Any) -> Any:
        if isinstance(node, ir.Call) and ir.is_modular(node) and (line := joined(Linear.of(node))):
            return line.expr()
        if isinstance(node, ir.Call) and (gap := gap_of(node)) and (line := joined(gap)):
            return _end_in(line) > POSITION if line.terms[POSITION] == 1 else node
        return node

    body = ir.rewrite(nest.body, join)
    require({axis, block}.isdisjoint(ir.find(body, ir.Var)), reason)
    own = ir.defined_in(kernel.body) | {POSITION}
    last = tuple(access.view.indices[-1:] for access in ir.accesses_in(body) if is_array(access.buffer))
    for call in ir.find(last, ir.Call):
        is_column = call.name in REMAINDERS and call.args[0] is POSITION
        if is_column and own.isdisjoint(ir.find(call.args[1], ir.Leaf)) and not ir.find(call.args[1], ir.Load):
            return nest, body, call.args[1]
    raise Unsuitable("no column is a remainder of the position")


def _runs_down_columns(body: ir.Block, width: ir.Expr) -> bool:
    """Whether some array's neighbouring elements are in neighbouring rows of the launch."""
    views = [access.view for access in ir.accesses_in(body) if is_array(access.buffer) and len(access.view.indices) > 1]
    rows = [ir.call(name, POSITION, width) for name in QUOTIENTS]
    return any(row in Linear.of(view.indices[-1]).terms for view in views for row in rows)


def _end_of(test: ir.Expr) -> ir.Expr | None:
    gap = gap_of(test) if len(conjuncts(test)) == 1 else None
    return _end_in(gap) if gap and gap.terms.get(POSITION) == 1 else None


def _end_in(gap: Linear) -> ir.Expr:
    return (Linear.of(POSITION) - gap + 1).expr()
