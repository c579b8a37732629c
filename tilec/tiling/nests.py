"""The form in which the tiler sees a kernel: every tile op is a loop nest over single elements.

    copy x[row * 64 + _0, _1]:64x32 -> a         nest i, j in 64x32:            a[i, j] = x[row * 64 + i, j]
    gemm a, b, c                           =>    nest m, n, k folded in 64x8x32:  gemm a[m, k], b[k, n], c[m, n]
    reduce c along 1 -> total                    nest i, j folded in 64x8:      reduce c[i, j] -> total[i]

So one rewrite of indices serves all five ops. `nesting.py` brings a kernel into this form, and `as_tile_ops` back.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilec import ir
from tilec.analysis.liveness import is_live
from tilec.analysis.ranges import Facts
from tilec.diagnostics import Location


class Unsuitable(Exception):
    """Why a rewrite would change the meaning of this kernel, or can't be written down."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsuitable(reason)


@dataclass(frozen=True, eq=False)
class Nest(ir.Parallel):
    folded: tuple[ir.Var, ...] = ()  # the axes along which a GEMM, a reduction or a scan combines elements

    @property
    def extents(self) -> dict[ir.Var, int]:
        return dict(zip(self.axes, self.shape, strict=True))

    @property
    def fold(self) -> ir.Gemm | ir.Reduce | ir.Scan | None:
        first = self.body[0]
        return first if isinstance(first, ir.Gemm | ir.Reduce | ir.Scan) else None

    @cached_property
    def has_effects(self) -> bool:
        """Whether running it again, or not at all, would show outside the block."""
        writes_array = any(access.writes and is_array(access.buffer) for access in self.accesses())
        return writes_array or any(op.observable for op in ir.ops_in(self.body))

    def tiles(self, written: bool = False) -> list[ir.Buffer]:
        """Those on the chip that it uses and does not allocate."""
        own = ir.defined_in(self.body)
        used = (access.buffer for access in self.accesses() if access.writes or not written)
        return [buffer for buffer in dict.fromkeys(used) if not is_array(buffer) and buffer not in own]


def is_array(buffer: ir.Buffer) -> bool:
    return buffer.scope is ir.Scope.GLOBAL


def as_nest(op: ir.Op) -> Nest:
    """A statement is a nest of one point."""
    return op if isinstance(op, Nest) else Nest((), (), (op,), location=op.location)


def holds_nests(op: ir.Op) -> bool:
    """Whether it is a loop or a branch round tile ops."""
    return not isinstance(op, Nest) and bool(ir.find(op, Nest))


def nest_over(
    shape: Sequence[int], make: Callable[[tuple[ir.Var, ...]], ir.Op], location: Location | None = None
) -> Nest:
    """The nest of the one op that `make` gives for a point."""
    axes = tuple(ir.Var(name) for name in ir.AXIS_NAMES[: len(shape)])
    return Nest(axes, tuple(shape), (make(axes).replace(location=location),), location=location)


def fill(tile: ir.Buffer, value: ir.Operand, location: Location | None = None) -> Nest:
    return nest_over(tile.shape, lambda at: ir.Store(tile[at], ir.cast(value, tile.dtype)), location)


def constant_in(op: ir.Op, tile: ir.Buffer) -> ir.Const | None:
    """What it fills the whole tile with, if that is all it does."""
    match op:
        case Nest(body=(ir.Store(target, ir.Const() as value),)) if target.buffer is tile and not is_live((op,), tile):
            return value
    return None


def is_counted(loop: ir.For) -> bool:
    return (ir.constant_of(loop.start), ir.constant_of(loop.step)) == (0, 1) and not ir.find(loop.stop, ir.Load)


def fits(expr: ir.Expr, facts: Facts) -> bool:
    """Whether it is known not to overflow."""
    (low, high), (lowest, highest) = facts.bounds(expr), expr.dtype.limits
    return bool(lowest < low and high < highest)


def as_tile_ops(kernel: ir.Kernel) -> ir.Kernel:
    return kernel.with_body(ir.rewrite_ops(kernel.body, lambda op: _tile_op(op) if isinstance(op, Nest) else op))


def _tile_op(nest: Nest) -> ir.Op:
    def over(element: ir.View, axes: Sequence[ir.Var] = nest.axes) -> ir.View:
        indices = ir.substitute(element.indices, dict(zip(axes, ir.AXES, strict=False)))
        return element.replace(shape=tuple(nest.extents[axis] for axis in axes), indices=indices)

    folded = tuple(map(nest.axes.index, nest.folded))
    marks: dict[str, Any] = {"location": nest.location, "annotations": nest.annotations}
    marks["partly_written"] = nest.partly_written
    match op := nest.fold:
        case ir.Gemm(a, b, c):
            m, n, k = nest.axes
            return op.replace(a=over(a, (m, k)), b=over(b, (k, n)), c=over(c, (m, n)))
        case ir.Reduce(srcs, dsts):
            kept = [axis for axis in nest.axes if axis not in nest.folded]
            return op.replace(srcs=tuple(map(over, srcs)), dsts=tuple(over(dst, kept) for dst in dsts), axes=folded)
        case ir.Scan(srcs, dsts):
            return op.replace(srcs=tuple(map(over, srcs)), dsts=tuple(map(over, dsts)), axis=folded[0])
    if copied := copy_in(nest):
        return ir.Copy(*map(over, copied), **marks)
    return ir.Parallel(nest.axes, nest.shape, nest.body, **marks)


def copy_in(nest: Nest) -> tuple[ir.View, ir.View] | None:
    """The source and the destination, if all that the nest does is copy."""
    match nest.body:
        case (ir.Store(target, ir.Load(source) | ir.Call("cast", (ir.Load(source),))),):
            are_tiles = ir.Scope.LOCAL not in (source.buffer.scope, target.buffer.scope) and math.prod(nest.shape) > 1
            is_direct = not ir.find((source, target), ir.Load) and set(nest.axes) <= set(ir.find(target, ir.Var))
            is_padded_alike = source.padding is None or not set(nest.axes) & set(ir.find(source.padding, ir.Var))
            if are_tiles and is_direct and is_padded_alike and source.buffer.memory != target.buffer.memory:
                return source, target
    return None


def simplified(kernel: ir.Kernel) -> ir.Kernel:
    """With the indices and tests that a rewrite has spelt out put simply."""
    facts = Facts(kernel)

    def tidy(node: Any) -> Any:
        if isinstance(node, ir.View):
            return node if all(isinstance(index, ir.Var) for index in node.indices) else facts.simplify_view(node)
        if isinstance(node, ir.Call) and node.name in ("floordiv", "floormod", "lt", "le", "gt", "ge"):
            node = facts.simplify(node) if node.args[0].dtype.is_integer and not ir.find(node, ir.Load) else node
        match node:
            case ir.Call("lt", (ir.Call("floordiv", (index, ir.Const(int(size)))), end)) if size > 0:
                return index < end * size if fits(end * size, facts) else node
        return node

    return kernel.with_body(ir.rewrite(kernel.body, tidy))
