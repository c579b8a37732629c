"""The form in which the tiler sees a kernel: every tile op is a loop nest over single elements.

    copy x[row * 64 + _0, _1]:64x32 -> a         nest i, j in 64x32:            a[i, j] = x[row * 64 + i, j]
    gemm a, b, c                           =>    nest m, n, k folded in 64x8x32:  gemm a[m, k], b[k, n], c[m, n]
    reduce c along 1 -> total                    nest i, j folded in 64x8:      reduce c[i, j] -> total[i]

So one rewrite of indices serves all five ops. Indices are expanded, counted loops run from 0 by 1, and a loop or a
branch has its own copy of each tile that carries nothing into it, out of it or between its iterations.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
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


def as_nests(kernel: ir.Kernel) -> ir.Kernel:
    """For a kernel that does not observe its threads. Its barriers then order nothing that program order does not."""
    facts, uses = Facts(kernel), _uses(kernel.body)

    def expand(node: Any) -> Any:
        return node.replace(indices=facts.expand(node.indices)) if isinstance(node, ir.View) else node

    def visit(block: ir.Block) -> list[ir.Op]:
        ops: list[ir.Op] = []
        for op in block:
            if op.collective:
                ops += [] if isinstance(op, ir.Barrier) and op.vote is None else [_nest(op)]
            elif holds_nests(op := op.map_blocks(visit)) and isinstance(op, ir.For):
                *bounds, loop = _counted(op, facts)
                ops += [*bounds, *_cleared_ahead(_updating_in_place(loop, uses), facts)]
            else:
                ops.append(op)
        return ops

    return kernel.with_body(_with_private_tiles(tuple(visit(ir.rewrite(kernel.body, expand)))))


def is_counted(loop: ir.For) -> bool:
    return (ir.constant_of(loop.start), ir.constant_of(loop.step)) == (0, 1) and not ir.find(loop.stop, ir.Load)


def _counted(loop: ir.For, facts: Facts) -> tuple[*tuple[ir.Op, ...], ir.For]:
    """The loop from 0 by 1, after whatever reads its bounds."""
    if is_counted(loop) or (step := ir.constant_of(loop.step) or 0) <= 0:
        return (loop,)
    build = ir.Builder(loop.location)
    start, stop = (build.let(end) if ir.find(end, ir.Load) else end for end in (loop.start, loop.stop))
    count = stop
    if (ir.constant_of(start), step) != (0, 1):
        if not _fits(stop - start + step, facts):
            count, stop = ir.cast(start, ir.i64), ir.cast(stop, ir.i64)
            count = ir.call("max", ir.ceil_div(stop - count, step), 0)
            count = ir.cast(count, ir.i32) if facts.bounds(count)[1] <= ir.i32.limits[1] else count
        else:
            count = ir.ceil_div(stop - start, step)
    counter = ir.Var(loop.var.name, count.dtype)
    body = ir.substitute(loop.body, {loop.var: start + ir.cast(counter, start.dtype) * step})
    zero, one = ir.const(0, count.dtype), ir.const(1, count.dtype)
    return *build.finish(), loop.replace(var=counter, start=zero, stop=count, step=one, body=body)


def _fits(expr: ir.Expr, facts: Facts) -> bool:
    (low, high), (lowest, highest) = facts.bounds(expr), expr.dtype.limits
    return bool(lowest < low and high < highest)


def _updating_in_place(loop: ir.For, uses: Counter[ir.Buffer]) -> ir.For:
    """`total = total + x` makes a new tile and copies it over the old one. It may as well write the old one."""
    body: list[ir.Op] = []
    for op in loop.body:
        match body[-1:], op:
            case [Nest(body=(ir.Store(new, value),)) as first], Nest(body=(ir.Store(old, ir.Load(copied)),)):
                copied, old = ir.substitute((copied, old), dict(zip(op.axes, first.axes, strict=False)))
                is_temporary = new.buffer.scope is ir.Scope.FRAGMENT and uses[new.buffer] == 2
                is_copy = first.shape == op.shape and copied == new and new.indices == old.indices
                read = {access.view for access in first.accesses() if access.buffer.memory == old.buffer.memory}
                if is_temporary and is_copy and read == {old} and set(first.axes) <= set(old.indices):
                    op = body.pop().replace(body=(ir.Store(old, value, location=first.location),))
        body.append(op)
    return loop.replace(body=tuple(body))


def _cleared_ahead(loop: ir.For, facts: Facts) -> list[ir.Op]:
    """A GEMM that overwrites its result in just the first iteration becomes a plain accumulation."""
    later, ahead = ir.Var("", loop.var.dtype), list[ir.Op]()

    def plain(op: ir.Op) -> ir.Op:
        if not (isinstance(op, Nest) and isinstance(gemm := op.fold, ir.Gemm) and is_counted(loop)):
            return op
        first, rest = (
            facts.within([later], [ir.i32.limits[1]]).simplify(ir.substitute(gemm.accumulate, {loop.var: value}))
            for value in (ir.const(0, later.dtype), later + 1)
        )
        tile = gemm.c.buffer
        is_alone = sum(access.buffer is tile for access in loop.accesses()) == 1 and tile not in ir.defined_in((loop,))
        if (
            (first, rest) != (ir.FALSE, ir.TRUE)
            or not is_alone
            or (gemm.c, tile.shape) != (tile[op.axes[:2]], op.shape[:2])
        ):
            return op
        clear = fill(tile, 0, op.location)
        ahead.append(clear if facts.bounds(loop.stop)[0] > 0 else ir.If(loop.stop > 0, (clear,)))
        return op.replace(body=(gemm.replace(accumulate=ir.TRUE),))

    loop = loop.map_blocks(lambda body: map(plain, body))
    return [*ahead, loop]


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
    """A tile that one inner block uses moves there. One that several reuse, unless for a GEMM's result, is copied."""
    allocs = {op.buffer: op for op in block if isinstance(op, ir.Alloc)}
    counts, results = _uses(block), {gemm.c.buffer for gemm in ir.find(block, ir.Gemm)}

    def take_in(inner: ir.Block, at: int) -> ir.Block:
        private = {}
        for tile, count in _uses(inner).items():
            if tile in allocs and count == counts[tile] and (isinstance(block[at], ir.If) or not is_live(inner, tile)):
                private[tile] = tile
            elif tile in allocs and tile not in results and tile not in ir.find(block[at].operands, ir.Buffer):
                private |= {} if is_live(inner, tile) or is_live(block[at + 1 :], tile) else {tile: tile.replace()}
        moved.update({tile: _uses(inner)[tile] for tile in private})
        return _with_private_tiles(ir.substitute((*map(allocs.__getitem__, private), *inner), private))

    moved = Counter[ir.Buffer]()
    ops = [op.map_blocks(partial(take_in, at=at)) if holds_nests(op) else op for at, op in enumerate(block)]
    return tuple(op for op in ops if not (isinstance(op, ir.Alloc) and moved[op.buffer] == counts[op.buffer]))


def _uses(block: ir.Block) -> Counter[ir.Buffer]:
    return Counter(access.buffer for access in ir.accesses_in(block))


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
                return index < end * size if _fits(end * size, facts) else node
        return node

    return kernel.with_body(ir.rewrite(kernel.body, tidy))
