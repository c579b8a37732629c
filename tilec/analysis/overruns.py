"""Find the indices of on-chip buffers that the source alone shows to be out of range.

An index is a fault if some values of the counters put it outside its axis while every guard holds. A guard that can't
be evaluated, such as `i < n`, may spare any values of the counters in it, so the fault must show for all of those.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilec import ir
from tilec.analysis.ranges import Facts, evaluate
from tilec.analysis.visits import MOST_POINTS, Context, Visit, Walk, grid, is_arithmetic


class Overrun(NamedTuple):
    visit: Visit
    axis: int
    lowest: int
    highest: int
    is_certain: bool  # otherwise run-time guards may prevent it


def overruns(kernel: ir.Kernel, scopes: tuple[ir.Scope, ...]) -> Iterator[Overrun]:
    facts = Facts(kernel)

    def doubtful_axes(view: ir.View) -> list[int]:
        if view.buffer.scope not in scopes or view.padding is not None:
            return []
        bounds = map(facts.within(ir.AXES, view.shape).bounds if view.shape else facts.bounds, view.indices)
        return [axis for axis, (low, high) in enumerate(bounds) if not 0 <= low <= high < view.buffer.shape[axis]]

    if not any(map(doubtful_axes, ir.find(kernel.body, ir.View))):
        return
    changing = ir.defined_in(kernel.body) | {access.buffer for access in ir.accesses_in(kernel.body) if access.writes}
    blocks = {block: facts.bounds(block)[1] + 1 for block in kernel.blocks}
    for visit in Walk(facts).visits(kernel.body, Context({ir.THREAD: kernel.block_dim, **blocks})):
        for axis in doubtful_axes(visit.view):
            if overrun := _try_all(visit, axis, changing, kernel.block_dim):
                yield overrun


def _try_all(visit: Visit, axis: int, changing: set[ir.Leaf], threads: int) -> Overrun | None:
    counters, index = visit.context.counters, visit.indices[axis]
    few = {counter for counter, count in counters.items() if count <= MOST_POINTS}
    if not is_arithmetic(index, few):
        return None
    known = [guard for guard in visit.context.guards if is_arithmetic(guard, few)]
    tried = dict.fromkeys(ir.find((index, *known), ir.Var))
    if math.prod(counters[counter] for counter in tried) > MOST_POINTS:
        return None
    values = grid({counter: np.arange(counters[counter]) for counter in tried})
    at, reached, *_ = np.broadcast_arrays(evaluate(index, values), evaluate(ir.all_of(known), values), *values.values())
    is_outside = (at < 0) | (at >= visit.view.buffer.shape[axis])
    outside = reached & is_outside
    if not outside.any():
        return None
    spared = set(_spared(visit.context, known, changing))
    free = tuple(position for position, counter in enumerate(tried) if counter not in spared)
    # The guards that do get evaluated must not narrow those values, or an access that never happens would be a fault.
    others = evaluate(ir.all_of(guard for guard in known if spared.isdisjoint(ir.find(guard, ir.Var))), values)
    wider = np.broadcast_to(others, at.shape)
    is_certain = all(np.array_equal((points & is_outside).any(free), points.any(free)) for points in (reached, wider))
    is_certain &= ir.THREAD not in spared or counters[ir.THREAD] == threads  # a role narrows them too
    return Overrun(visit, axis, int(at[reached].min()), int(at[reached].max()), is_certain)


def _spared(context: Context, known: list[ir.Expr], changing: set[ir.Leaf]) -> Iterator[ir.Var]:
    """The counters that the other guards may depend on. What the kernel computes may depend on any that is open."""
    for guard, depth in zip(context.guards, context.depths, strict=True):
        if guard not in known:
            yield from ir.find(guard, ir.Var)
            if not changing.isdisjoint(set(ir.find(guard, ir.Leaf)) - context.counters.keys()):
                yield from list(context.counters)[:depth]
