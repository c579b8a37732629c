"""Where an access lands as the counters around it run, and so whether two accesses can meet.

Each index is a sum: a coefficient for each block, loop, tile or thread axis in it, and terms that are opaque but
bounded. Take the 64x32 tile that block `b` stores in iteration `k`:

                                                    b    k   _0   _1   opaque
    y[b * 64 + _0, k * 128 + _1 + shift[b] % 8]     64    .    1    .
                                                     .  128    .    1   shift[b] % 8, from 0 to 7

| Question              | Here                                                                                       |
|-----------------------|--------------------------------------------------------------------------------------------|
| `ignores`             | It is invariant along any other block axis: those blocks all store the same elements.      |
| `step`                | `k` moves dimension 1 by 128. `b` has no one step, as it also hides in the opaque term.    |
| `is_contiguous`       | Along `_1`, which moves the last dimension by 1.                                           |
| `tells_apart`         | `b`, as its step of 64 clears the 63 that `_0` spans; likewise `k`, as 128 clears 31 + 7.  |
| `is_injective`        | Over `b`, `k` and `_0`. Not over `_1`, as a load may give another value each time.         |
| `may_meet`            | Not `y[b * 64 + 64, 0]` within one block, where `b * 64` cancels; but between blocks.      |

The last three compare two executions, so the caller says which variables are the `same` in both. Terms made of those
cancel, and any other may be anywhere within its bounds. The answers err one way only: what is claimed to be invariant,
injective or disjoint is so. `visits.py` serves the opposite question, whether accesses are certain to meet.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Bounds, Facts, evaluate
from tilec.analysis.visits import MOST_POINTS, grid, is_arithmetic

Same = Callable[[ir.Leaf], bool]  # whether a variable has one value in both of two executions


def outside(block: ir.Block, differing: Iterable[ir.Leaf] = ()) -> Same:
    """What two executions of a block have in common: all that it does not define, but the thread and `differing`."""
    own = {ir.THREAD, *differing, *ir.defined_in(block)}
    return lambda leaf: leaf not in own


def is_made_of(term: ir.Expr, accepts: Same) -> bool:
    """Whether it is computed from those variables alone, and reads no memory."""
    if isinstance(term, ir.Var):
        return accepts(term)
    return not ir.find(term, ir.Load) and all(map(accepts, ir.find(term, ir.Leaf)))


def dependents(sources: Iterable[ir.Leaf], body: ir.Block) -> set[ir.Leaf]:
    """The sources, the memory that the body may write, and the variables that it computes from any of those."""
    written = {access.buffer.memory for access in ir.accesses_in(body) if access.writes}
    found = {*sources, *(buffer for buffer in ir.find(body, ir.Buffer) if buffer.memory in written)}
    for op in ir.ops_in(body):
        inputs = (op.start, op.step) if isinstance(op, ir.For) else op.operands
        if not isinstance(op, ir.Let | ir.For | ir.Parallel) or not found.isdisjoint(ir.find(inputs, ir.Leaf)):
            found.update(op.defined)
    return found


class Axis(NamedTuple):
    """A counter, and all that may change when it alone does. An inner loop that merely ends sooner does not."""

    counter: ir.Var
    moves: Set[ir.Leaf]

    @staticmethod
    def of(counter: ir.Var, body: ir.Block = ()) -> Axis:
        """`body` runs once for each value: a kernel's for a block axis, a loop's for its own, none for a view's."""
        return Axis(counter, dependents([counter], body) if body else {counter})


class Step(NamedTuple):
    dimension: int
    size: int


@dataclass(frozen=True, eq=False)
class Index:
    """A sum, and within `rest` whatever else the views of one pattern add to it."""

    line: Linear
    rest: Bounds = (0, 0)
    _spans: dict[frozenset[ir.Expr], Bounds] = field(default_factory=dict)

    @staticmethod
    def of(expr: ir.Expr) -> Index:
        line = Linear.of(expr)
        for term, scale in line.terms.items():
            match term:
                case ir.Call("cast", (ir.Var(dtype=ir.i32) as var,), ir.i64):
                    line += Linear({term: -scale, var: scale}, 0, ir.i64)
        return Index(line)

    def coefficient(self, axis: Axis) -> int | None:
        """How far one step of the axis moves it. None if the axis also hides in another term."""
        others = tuple(term for term in self.line.terms if term is not axis.counter)
        if self.rest != (0, 0) or not axis.moves.isdisjoint(ir.find(others, ir.Leaf)):
            return None
        return self.line.terms.get(axis.counter, 0)

    def is_made_of(self, accepts: Same) -> bool:
        return self.rest == (0, 0) and all(is_made_of(term, accepts) for term in self.line.terms)

    def span(self, facts: Facts, without: Iterable[ir.Expr] = ()) -> Bounds:
        if (gone := frozenset(without)) not in self._spans:
            low, high = facts.bounds(self.line.without(gone).expr())
            self._spans[gone] = low + self.rest[0], high + self.rest[1]
        return self._spans[gone]


@dataclass(frozen=True, eq=False)
class Pattern:
    indices: tuple[Index, ...]  # for each dimension of the buffer
    facts: Facts

    @staticmethod
    def of(views: ir.View | Iterable[ir.View], facts: Facts) -> Pattern:
        """Of one view, or of several of one buffer taken together. What they have in common keeps its coefficients."""
        views = [views] if isinstance(views, ir.View) else list(views)
        # What a pointer leads into is viewed whole, and its extents may be known only at run time.
        known = ([extent if isinstance(extent, int) else 2**31 for extent in view.shape] for view in views)
        shapes = itertools.zip_longest(*known, fillvalue=1)
        facts = facts.within(ir.AXES, extents) if (extents := [*map(max, shapes)]) else facts
        dimensions = zip(*(facts.expand(view.indices) for view in views), strict=True)
        return Pattern(tuple(_hull([*map(Index.of, indices)], facts) for indices in dimensions), facts)

    def ignores(self, axis: Axis) -> bool:
        """Whether it is invariant along the axis."""
        return all(index.coefficient(axis) == 0 for index in self.indices)

    def step(self, axis: Axis) -> Step | None:
        """If the axis moves just one dimension, and always by the same amount."""
        match [(at, size) for at, index in enumerate(self.indices) if (size := index.coefficient(axis)) != 0]:
            case [(dimension, int(size))]:
                return Step(dimension, size)
        return None

    def is_contiguous(self, axis: Axis) -> bool:
        return self.step(axis) == (len(self.indices) - 1, 1)

    def tells_apart(self, axes: Collection[ir.Var], same: Same) -> set[ir.Var]:
        """The axes in which two executions must agree, if they are to reach one element.

        As with the digits of a number, an axis is one of them if its step clears all that the index may otherwise
        differ by. It then cancels, and leaves the same test to the smaller steps.
        """
        known = {axis for axis in axes if self.facts.constant(axis) is not None}

        def is_known(leaf: ir.Leaf) -> bool:
            return leaf in known or (leaf not in axes and leaf not in ir.AXES and same(leaf))

        def clears(index: Index, axis: ir.Var) -> bool:
            terms = index.line.terms
            low, high = index.span(self.facts, (term for term in terms if term is axis or is_made_of(term, is_known)))
            return abs(terms[axis]) * self.facts.divisor(axis) > high - low

        candidates = [(index, axis) for index in self.indices for axis in axes if axis in index.line.terms]
        while found := {axis for index, axis in candidates if axis not in known and clears(index, axis)}:
            known |= found
        return known

    def is_injective(self, axes: Collection[ir.Var], same: Same) -> bool:
        """Whether executions that differ in any of the axes reach disjoint elements.

        Where the steps don't show it, as in a reshape's `[i // 8, i % 8]`, axes that are short enough are tried out.
        """
        if self.tells_apart(axes, same).issuperset(axes):
            return True
        bounds = {axis: self.facts.bounds(axis) for axis in axes}
        if (count := math.prod(high - low + 1 for low, high in bounds.values())) > MOST_POINTS:
            return False
        points = grid({axis: np.arange(low, high + 1) for axis, (low, high) in bounds.items()})
        labels = np.zeros(count, np.int64)  # a number for each different tuple of indices so far
        for index in self.indices:
            moving = index.line.without(_fixed_terms(index, lambda leaf: leaf not in axes and same(leaf))).expr()
            if index.rest == (0, 0) and is_arithmetic(moving, points):
                values = np.broadcast_arrays(evaluate(moving, points), *points.values())[0].ravel()
                labels = _ranks(labels * count + _ranks(values))
        return bool(labels.max() + 1 == count)

    def may_meet(self, other: Pattern, same: Same = lambda _: False, later_in: ir.For | None = None) -> bool:
        """Whether the two may reach one element of a buffer. They are disjoint if any one dimension keeps them apart.

        With `later_in`, the other is made in a later iteration of that loop, whose start and step are the same for
        both. So a write of `s[t + 1]` never meets an earlier iteration's read of `s[t]`. The loop may be any length.
        """
        for mine, theirs in zip(self.indices, other.indices, strict=True):
            terms, their_terms = mine.line.terms, theirs.line.terms
            common = [term for term in _fixed_terms(mine, same) if their_terms.get(term) == terms[term]]
            gaps: list[tuple[float, float]] = [(0, 0)]
            if later_in and (scale := terms.get(later_in.var)) and scale == their_terms.get(later_in.var):
                common.append(later_in.var)
                gaps = _advances(later_in, scale, self.facts)
            (first, last), (low, high) = mine.span(self.facts, common), theirs.span(other.facts, common)
            if all(low + least > last or high + most < first for least, most in gaps):
                return False
        return True


def may_meet(first: ir.View, second: ir.View, facts: Facts) -> bool:
    """Whether two views of one buffer may have an element in common, wherever and whenever each is used."""
    return Pattern.of(first, facts).may_meet(Pattern.of(second, facts))


def _hull(indices: list[Index], facts: Facts) -> Index:
    first, *others = (index.line for index in indices)
    if all(other == first for other in others):
        return indices[0]
    shared = first.without(
        [term for term, scale in first.terms.items() if any(other.terms.get(term) != scale for other in others)]
    )
    lows, highs = zip(*(facts.bounds((index.line - shared).expr()) for index in indices), strict=True)
    return Index(shared, (min(lows), max(highs)))


def _fixed_terms(index: Index, same: Same) -> list[ir.Expr]:
    """A view's own axes are never the same, since it stands for all of their values."""
    return [term for term in index.line.terms if is_made_of(term, lambda leaf: same(leaf) and leaf not in ir.AXES)]


def _advances(loop: ir.For, scale: int, facts: Facts) -> list[tuple[float, float]]:
    """The ranges within which `scale * counter` has moved by a later iteration."""
    low, high = facts.bounds(loop.step)
    least = abs(scale) * facts.divisor(loop.step)
    forward, back = (high > 0, low < 0) if scale > 0 else (low < 0, high > 0)
    ahead: tuple[float, float] = least, math.inf
    behind: tuple[float, float] = -math.inf, -least
    return [ahead] * forward + [behind] * back or [(0, 0)]


def _ranks(values: ir.Ints) -> ir.Ints:
    return np.unique(values, return_inverse=True)[1]
