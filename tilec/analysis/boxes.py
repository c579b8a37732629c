"""The shape of a view in memory: whether it is a box, whether it is in bounds, and how wide an access it allows."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilec import ir
from tilec.analysis.accesses import Axis, Index, Pattern
from tilec.analysis.linear import Linear, factors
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
        steps_by_one = len(moving) == 1 and Index.of(index).coefficient(Axis.of(moving[0])) == 1
        if not steps_by_one or axes[own.index(moving[0])] is not None:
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


def in_bounds(element: ir.View, facts: Facts, last_end: bool = True) -> ir.Expr:
    """What is left to check before accessing an element. Without `last_end`, the end of the last axis is left out."""
    if element.padding is None:
        return ir.const(True)
    checks = []
    for index, extent in zip(element.indices, element.buffer.shape, strict=True):
        checks += [index >= 0, index < extent]
    return ir.all_of(map(facts.simplify, checks if last_end else checks[:-1]))


def vector_width(element: ir.View, axis: ir.Var, limit: int, facts: Facts) -> int:
    """How many elements along `axis`, from any multiple of that number, form one aligned access. At most `limit`."""
    if not Pattern.of(element, facts).is_contiguous(Axis.of(axis)):
        return _reshaped_width(element, axis, limit, facts)
    buffer, indices = element.buffer, facts.expand(element.indices)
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
    return max(width, math.gcd(limit, peeled_alignment(element, start, facts)))


def peeled_alignment(element: ir.View, column: ir.Expr, facts: Facts) -> int:
    """In elements, of this column of the element's row, if a head makes up for the row's start: `-row * pitch % 8`.

    It is 1 if the column may be negative, since such a vector could then straddle the start of its row.
    """
    array, has_head = element.buffer, any(call.name == "floormod" for call in ir.find(column, ir.Call))
    if not (array.alignment and has_head) or facts.bounds(column)[0] < 0:
        return 1
    width, indices = max(1, array.alignment // array.dtype.size), (*facts.expand(element.indices[:-1]), column)
    parts = (_residue(at, width).times(_residue(step, width)) for at, step in zip(indices, array.strides, strict=True))
    offset = sum(parts, Linear({}, 0, ir.i64))
    divisors = (scale * math.prod(map(facts.divisor, factors(term))) for term, scale in offset.terms.items())
    return math.gcd(width, offset.offset, *divisors)


def _residue(expr: ir.Expr, modulus: int) -> Linear:
    """A sum of products that is congruent to it, modulo a power of two."""
    match expr:
        case ir.Call("cast", (value,)) if value.dtype.is_integer and expr.dtype.is_integer:
            return _residue(value, modulus)
        case ir.Call("floormod", (value, ir.Const(by))) if by % modulus == 0:
            return _residue(value, modulus)
        case ir.Call("mul", (left, right)):
            return _residue(left, modulus).times(_residue(right, modulus))
        case ir.Call("add" | "sub" | "neg"):
            terms = (_residue(term, modulus) * scale for term, scale in Linear.of(expr).terms.items())
            return sum(terms, Linear({}, Linear.of(expr).offset, ir.i64))
    return Linear.of(expr)


def _reshaped_width(element: ir.View, axis: ir.Var, limit: int, facts: Facts) -> int:
    """`tile[i // 32, i % 32]` steps by one only within a vector, which shows once `i` is `vector * width + lane`."""
    vector, lane, width = ir.Var("vector"), ir.Var("lane"), math.gcd(limit, VECTOR_BYTES // element.dtype.size)
    if element.buffer.scope is not ir.Scope.SHARED or element.padding is not None or width == 1:
        return 1
    within = facts.within((lane,), (width,))
    split = within.simplify_view(ir.substitute(facts.expand(element), {axis: vector * width + lane}))
    return vector_width(split, lane, width, within) if Pattern.of(split, within).is_contiguous(Axis.of(lane)) else 1
