"""The shape of a view in memory: whether it is a box, whether it is in bounds, and how wide an access it allows."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts

VECTOR_BYTES = 16


class Box(NamedTuple):
    """`A[b, row + _1, col + _0]` has the origin (b, row, col) and the axes (2, 1)."""

    origin: tuple[ir.Expr, ...]
    axes: tuple[int | None, ...]  # along which axis of the buffer each axis of the view runs; None if its extent is 1


def box_of(view: ir.View, facts: Facts) -> Box | None:
    own = ir.AXES[: len(view.shape)]
    axes: list[int | None] = [None] * len(own)
    indices = facts.simplify_view(view).indices
    for position, index in enumerate(indices):
        moving = [axis for axis in own if axis in ir.find(index, ir.Var)]
        if not moving:
            continue
        if len(moving) > 1 or not _steps_by_one(index, moving[0]) or axes[own.index(moving[0])] is not None:
            return None
        axes[own.index(moving[0])] = position
    if any(axis is None and extent > 1 for axis, extent in zip(axes, view.shape, strict=True)):
        return None
    return Box(ir.substitute(indices, dict.fromkeys(own, ir.const(0))), tuple(axes))


def is_whole(view: ir.View, facts: Facts) -> bool:
    """Whether the view is the whole of a tile, in order, give or take axes of extent 1."""
    box = None if view.buffer.scope is ir.Scope.GLOBAL else box_of(view, facts)
    if box is None or view.size != view.buffer.size or any(facts.constant(start) != 0 for start in box.origin):
        return False
    axes = [axis for axis in box.axes if axis is not None]
    return axes == sorted(axes)


def may_meet(first: ir.View, second: ir.View, facts: Facts) -> bool:
    """Whether two views of one buffer may have an element in common."""
    extents = [map(facts.within(ir.AXES, view.shape).bounds, view.indices) for view in (first, second)]
    return all(low <= top and bottom <= high for (low, high), (bottom, top) in zip(*extents, strict=True))


def in_bounds(element: ir.View, facts: Facts, last_end: bool = True) -> ir.Expr:
    """What is left to check before touching an element. Without `last_end`, the end of the last axis is left out."""
    if element.padding is None:
        return ir.const(True)
    checks = []
    for index, extent in zip(element.indices, element.buffer.shape, strict=True):
        checks += [index >= 0, index < extent]
    return ir.all_of(map(facts.simplify, checks if last_end else checks[:-1]))


def vector_width(element: ir.View, axis: ir.Var, limit: int, facts: Facts) -> int:
    """How many elements along `axis`, from any multiple of that number, form one aligned access. At most `limit`."""
    buffer, indices = element.buffer, facts.expand(element.indices)
    if not indices or axis in ir.find(indices[:-1], ir.Var) or not _steps_by_one(indices[-1], axis):
        return _reshaped_width(element, axis, limit, facts)
    start = ir.substitute(indices[-1], {axis: ir.const(0)})
    if buffer.scope is ir.Scope.GLOBAL:
        if ir.constant_of(buffer.strides[-1]) != 1:
            return 1
        rows = [
            ir.cast(index, ir.i64) * ir.cast(stride, ir.i64)
            for index, stride in zip(indices[:-1], buffer.strides, strict=False)
        ]
        alignment = buffer.alignment
    else:
        rows, alignment = [ir.as_expr(buffer.shape[-1])] * (len(indices) > 1), VECTOR_BYTES
    width = max(1, alignment // buffer.dtype.size)
    while width > 1 and not all(facts.is_multiple(offset, width) for offset in (limit, start, *rows)):
        width //= 2
    return width


def _reshaped_width(element: ir.View, axis: ir.Var, limit: int, facts: Facts) -> int:
    """`tile[i // 32, i % 32]` steps by one only within a run, which shows once `i` is `run * width + lane`."""
    run, lane, width = ir.Var("run"), ir.Var("lane"), math.gcd(limit, VECTOR_BYTES // element.dtype.size)
    if element.buffer.scope is not ir.Scope.SHARED or element.padding is not None or width == 1:
        return 1
    within = facts.within((lane,), (width,))
    split = ir.substitute(facts.expand(element.indices), {axis: run * width + lane})
    indices = tuple(map(within.simplify, split))
    if not indices or lane in ir.find(indices[:-1], ir.Var) or not _steps_by_one(indices[-1], lane):
        return 1
    return vector_width(element.replace(indices=indices), lane, width, within)


def _steps_by_one(index: ir.Expr, axis: ir.Var) -> bool:
    terms = dict(Linear.of(index).terms)
    steps = terms.pop(axis, 0) + terms.pop(ir.cast(axis, ir.i64), 0)
    return steps == 1 and axis not in ir.find(tuple(terms), ir.Var)
