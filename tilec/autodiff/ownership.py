"""Proofs that no two iterations, threads or blocks reach the same element, so that a gradient needs no atomics.

With 4 x 8 iterations `(i, j)`, the accesses `t[row + i, j, 0]` and `t[row + i, j, 1]` agree on their first two indices.
Those are a constant plus `(i, j)`, which differs for every iteration: each has its own elements.

Only such indices count here, though the analysis could use more: old recordings know a kernel by its atomics.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tilec import ir
from tilec.analysis.accesses import Pattern, Same
from tilec.analysis.ranges import Facts


def one_per_point(views: Sequence[ir.View], axes: Mapping[ir.Var, int], same: Same, facts: Facts) -> bool:
    """Whether the elements that the views reach at one point of the axes are reached at no other."""
    return _agreed(views, axes, same, facts).is_injective(axes, same)


def owners(
    views: Sequence[ir.View], counters: Collection[ir.Var], axes: Mapping[ir.Var, int], same: Same, facts: Facts
) -> set[ir.Var]:
    """The counters of which each value keeps to its own elements, whatever the axes are."""

    def owns(counter: ir.Var) -> bool:
        pattern = _agreed(views, axes, lambda leaf: leaf is counter or same(leaf), facts)
        return bool(pattern.tells_apart([counter], lambda leaf: leaf not in axes and same(leaf)))

    return set(filter(owns, counters))


def _agreed(views: Sequence[ir.View], axes: Mapping[ir.Var, int], accepts: Same, facts: Facts) -> Pattern:
    pattern = Pattern.of(views, facts.within(axes, axes.values()))
    kept = (index for index in pattern.indices if index.is_made_of(lambda leaf: leaf in axes or accepts(leaf)))
    return Pattern(tuple(kept), pattern.facts)
