"""The form in which the tiler sees a kernel: every tile op is a loop nest over single elements.

    copy x[row * 64 + _0, _1]:64x32 -> a         nest i, j in 64x32:            a[i, j] = x[row * 64 + i, j]
    gemm a, b, c                           =>    nest m, n, k folded in 64x8x32:  gemm a[m, k], b[k, n], c[m, n]
    reduce c along 1 -> total                    nest i, j folded in 64x8:      reduce c[i, j] -> total[i]

So one rewrite of indices serves all five ops. Indices are expanded, counted loops run from 0 by 1, and a tile that only
one loop or branch uses, and that carries nothing between iterations, is allocated there.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts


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

    @property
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


def nest_over(shape: Sequence[int], make: Any, location: Any = None) -> Nest:
    """The nest of the one op that `make` gives for a point."""
    axes = tuple(ir.Var(name) for name in ir.AXIS_NAMES[: len(shape)])
    return Nest(axes, tuple(shape), (make(axes).replace(location=location),), location=location)


def fill(tile: ir.Buffer, value: ir.Operand, location: Any = None) -> Nest:
    return nest_over(tile.shape, lambda at: ir.Store(tile[at], ir.cast(value, tile.dtype)), location)


def as_nests(kernel: ir.Kernel) -> ir.Kernel:
    facts = Facts(kernel)

    def expand(node: Any) -> Any:
        return node.replace(indices=facts.expand(node.indices)) if isinstance(node, ir.View) else node

    def visit(block: ir.Block) -> list[ir.Op]:
        kept = (op for op in block if not isinstance(op, ir.Barrier))  # no thread is observed, so none orders anything
        return [_nest(op) if op.collective else _counted(op.map_blocks(visit)) for op in kept]

    return kernel.with_body(_with_private_tiles(tuple(visit(ir.rewrite(kernel.body, expand)))))


def _counted(op: ir.Op) -> ir.Op:
    match op:
        case ir.For(var, start, stop, ir.Const(step), body) if step > 0 and (
            step > 1 or start != ir.const(0, var.dtype)
        ):
            if not ir.find((start, stop), ir.Load) and ir.find(body, Nest):
                count, zero, one = ir.ceil_div(stop - start, step), ir.const(0, var.dtype), ir.const(1, var.dtype)
                return op.replace(start=zero, stop=count, step=one, body=ir.substitute(body, {var: start + var * step}))
    return op


def _nest(op: ir.Op) -> Nest:
    def points(shape: Sequence[int], names: str = ir.AXIS_NAMES) -> tuple[ir.Var, ...]:
        return tuple(ir.Var(name) for name in names[: len(shape)])

    folded: Sequence[int] = ()
    match op:
        case ir.Parallel(axes, shape, body):
            pass
        case ir.Copy(src, dst):
            axes, shape = points(src.shape), src.shape
            body = (ir.Store(dst[axes], ir.cast(src[axes].load(), dst.dtype), location=op.location),)
        case ir.Gemm(a, b, c):
            shape, folded = (*c.shape, a.shape[1]), (2,)
            axes = m, n, k = points(shape, "mnk")
            body = (op.replace(a=a[m, k], b=b[k, n], c=c[m, n]),)
        case ir.Reduce(srcs, dsts) | ir.Scan(srcs, dsts):
            axes, shape = points(srcs[0].shape), srcs[0].shape
            folded = op.axes if isinstance(op, ir.Reduce) else (op.axis,)
            kept = tuple(axis for at, axis in enumerate(axes) if at not in folded or isinstance(op, ir.Scan))
            body = (op.replace(srcs=tuple(src[axes] for src in srcs), dsts=tuple(dst[kept] for dst in dsts)),)
        case _:
            raise Unsuitable("it is scheduled by hand")
    units = {
        axis for at, axis in enumerate(axes) if shape[at] == 1 and at not in folded and not isinstance(op, ir.Gemm)
    }
    return Nest(
        tuple(axis for axis in axes if axis not in units),
        tuple(extent for axis, extent in zip(axes, shape, strict=True) if axis not in units),
        ir.substitute(body, dict.fromkeys(units, ir.const(0))),
        folded=tuple(axes[at] for at in folded),
        location=op.location,
        annotations=op.annotations,
        partly_written=getattr(op, "partly_written", False),
    )


def _with_private_tiles(block: ir.Block) -> ir.Block:
    users = Counter(buffer for op in block for buffer in {access.buffer for access in op.accesses()})
    lone = {op.buffer: op for op in block if isinstance(op, ir.Alloc) and users[op.buffer] == 1}
    moved: list[ir.Op] = []

    def take_in(op: ir.Op, inner: ir.Block) -> ir.Block:
        elsewhere = {
            a.buffer for a in op.own_accesses() + [a for b in op.blocks if b is not inner for a in ir.accesses_in(b)]
        }
        tiles = dict.fromkeys(access.buffer for access in ir.accesses_in(inner) if access.buffer in lone)
        private = [lone[t] for t in tiles if t not in elsewhere and (isinstance(op, ir.If) or _starts_afresh(inner, t))]
        moved.extend(private)
        return _with_private_tiles((*private, *inner))

    ops = [op if op.collective else op.map_blocks(lambda inner, op=op: take_in(op, inner)) for op in block]
    return tuple(op for op in ops if op not in moved)


def _starts_afresh(block: ir.Block, tile: ir.Buffer) -> bool:
    """Whether the block sets every element of the tile before it reads any."""
    first = next(op for op in block if any(access.buffer is tile for access in op.accesses()))
    extents, body = (first.extents, first.body) if isinstance(first, Nest) else ({}, (first,))
    op = next(op for op in body if any(access.buffer is tile for access in op.accesses()))
    accesses = [access for access in op.accesses() if access.buffer is tile]
    if op.blocks or any(access.reads for access in accesses):
        return False
    moving = [(index, size) for index, size in zip(accesses[0].view.indices, tile.shape, strict=True) if size > 1]
    return len(dict(moving)) == len(moving) and all(extents.get(index) == size for index, size in moving)  # type: ignore[call-overload]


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
            return facts.simplify(node) if node.args[0].dtype.is_integer and not ir.find(node, ir.Load) else node
        return node

    return kernel.with_body(ir.rewrite(kernel.body, tidy))
