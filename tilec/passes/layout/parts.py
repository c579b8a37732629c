"""A loop over a part of a fragment runs in the threads that hold that part, so the fragment needs no shared memory."""

from __future__ import annotations

import math
from typing import cast

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.canonicalize.conditions import Known

MOST_WIDENING = 4  # times as many iterations, beyond which testing them all costs more than shared memory does


def over_whole_fragment(loop: ir.Parallel, known: Known, most: float = MOST_WIDENING) -> ir.Parallel | None:
    """If it accesses just a box of one fragment: a loop over all of that, which passes over what lies outside.

    parallel i, j in 16x64                      parallel row, j in 32x64
      s[i, j] = f[16 * half + i, j]      =>       if row - 16 * half in range(16): s[row - 16 * half, j] = f[row, j]
    """
    loop = cast(ir.Parallel, known.inlined(loop))
    views = {a.view for a in loop.accesses() if a.buffer.scope is ir.Scope.FRAGMENT and (a.buffer.size > 1 or a.writes)}
    sees_threads = ir.THREAD in ir.find(loop, ir.Var) or any(op.observable for op in ir.ops_in(loop.body))
    if len(views) != 1 or sees_threads or ir.find(loop, ir.Intrinsic):
        return None
    (element,) = views
    fragment, extents = element.buffer, dict(zip(loop.axes, loop.shape, strict=True))
    if fragment.size > most * math.prod(loop.shape) or not _stays_inside(element, loop, known):
        return None
    axes = tuple(map(ir.Var, ir.AXIS_NAMES[: len(fragment.shape)]))
    facts, own = known.facts.within(axes, fragment.shape), ir.defined_in((loop,))
    values: dict[ir.Var, ir.Expr] = {axis: ir.const(0) for axis, extent in extents.items() if extent == 1}
    tests = []
    for axis, index in zip(axes, ir.substitute(element.indices, values), strict=True):
        line = Linear.of(index)
        moving = [term for term, scale in line.terms.items() if term in extents and scale == 1][:1]
        start = line.without(moving).expr()
        if index.dtype is not ir.i32 or ir.find(start, ir.Load) or not own.isdisjoint(ir.find(start, ir.Leaf)):
            return None
        tests += [axis >= start, axis < start + (extents[moving[0]] if moving else 1)]
        if moving and values.setdefault(moving[0], axis - start) != axis - start:
            return None
    if len(values) < len(extents):
        return None
    body = ir.rewrite(loop.body, lambda node: fragment[axes] if isinstance(node, ir.View) and node == element else node)
    guarded = ir.If(ir.all_of(map(facts.simplify, tests)), ir.substitute(body, values), location=loop.location)
    return loop.replace(axes=axes, shape=fragment.shape, body=(guarded,), layout=fragment.layout)


def _stays_inside(element: ir.View, loop: ir.Parallel, known: Known) -> bool:
    """Whether each iteration that does anything has its element within the fragment."""
    match loop.body:
        case (ir.If(test, _, ()),):
            known = known.assuming(test)
    along = zip(element.indices, element.buffer.shape, strict=True)
    return all(known.holds(index >= 0) and known.holds(index < extent) for index, extent in along)
