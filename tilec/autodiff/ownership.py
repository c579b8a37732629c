"""Proofs that no two iterations, threads or blocks touch the same element, so that a gradient needs no atomics.

With 4 x 8 iterations `(i, j)`, the accesses `t[row + i, j, 0]` and `t[row + i, j, 1]` agree on their first two indices.
Those are a constant plus `(i, j)`, which differs for every iteration: each has its own elements. The part that follows
the axes is simply evaluated, so reshapes and reversals need no rules.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts, evaluate

IsSteady = Callable[[ir.Leaf], bool]  # whether all who take part see the same value


def one_per_point(views: Sequence[ir.View], axes: Mapping[ir.Var, int], is_steady: IsSteady, facts: Facts) -> bool:
    """Whether the elements that the views reach at one point of the axes are reached at no other."""
    columns = []
    for index in _agreed_indices(views, facts):
        offsets, others = split_index(index, axes)
        if offsets is not None and all(is_made_of(term, is_steady) for term in others):
            columns.append(offsets)
    points = int(np.prod(list(axes.values())))
    distinct = np.zeros(points, np.int64)  # a number for each different tuple of indices so far
    for column in columns:
        distinct = np.unique(distinct * points + np.unique(column, return_inverse=True)[1], return_inverse=True)[1]
    return bool(distinct.max() + 1 == points)


def one_per_block(
    views: Sequence[ir.View], axes: Mapping[ir.Var, int], kernel: ir.Kernel, is_steady: IsSteady, facts: Facts
) -> bool:
    """Whether each block keeps to its own elements: along some axis, it is further from the next than it is wide."""
    apart = {block for block, extent in zip(kernel.blocks, kernel.grid, strict=True) if ir.constant_of(extent) == 1}
    for index in _agreed_indices(views, facts):
        offsets, others = split_index(index, axes)
        moving = [(term, scale) for term, scale in others.items() if not is_made_of(term, is_steady)]
        if offsets is not None and len(moving) == 1 and abs(moving[0][1]) > np.ptp(offsets):
            apart.update(block for block in kernel.blocks if moving[0][0] in (block, ir.cast(block, ir.i64)))
    return apart.issuperset(kernel.blocks)


def _agreed_indices(views: Sequence[ir.View], facts: Facts) -> Iterator[ir.Expr]:
    for indices in zip(*(view.indices for view in views), strict=True):
        if len(expanded := set(facts.expand(indices))) == 1:
            yield expanded.pop()


def split_index(index: ir.Expr, axes: Mapping[ir.Var, int]) -> tuple[np.ndarray | None, dict[ir.Expr, int]]:
    """The terms that follow the axes, evaluated at each point, and the other terms. None if a term mixes the two."""
    shape = tuple(axes.values())
    points = dict(zip(axes, np.indices(shape).reshape(len(shape), int(np.prod(shape))), strict=True))
    offsets, others = np.zeros(int(np.prod(shape)), np.int64), {}
    for term, scale in Linear.of(index).terms.items():
        if not any(var in axes for var in ir.find(term, ir.Var)):
            others[term] = scale
        elif is_made_of(term, axes.__contains__):
            offsets += scale * evaluate(term, points).astype(np.int64)
        else:
            return None, {}
    return offsets, others


def is_made_of(term: ir.Expr, accepts: IsSteady) -> bool:
    return not ir.find(term, ir.Load) and all(map(accepts, ir.find(term, ir.Leaf)))
