"""Whether two iterations of a parallel loop meet at one element, found by working out the indices of them all.

Run-time values get the benefit of the doubt in an index, and none in a guard: `H[bin[i]]` is taken to differ for each
`i`, and `if x[i, j] > 0` to hold for every `j`. But `if j == label[i]` leaves one `j`. Scalars that the indices need,
such as `k` in `x[i] -= x[k]`, take a few small values in turn, and then a large one. A stride, such as `n` in
`Y[i * n + j]`, is always large.
"""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts, evaluate
from tilec.analysis.visits import Visit, grid, is_arithmetic

MOST_POINTS = 1 << 16  # of one access; past that, only both ends of its longest counters are tried
SOME_ITERATIONS = 64  # that are tried along an axis of run-time extent
SMALL, LARGE, DRAWS = (0, 1, 2, 3, 4, 8), range(5000, 50_000), 10


class Collision(NamedTuple):
    write: Visit
    other: Visit
    axis: ir.Var  # in which the two iterations differ
    is_general: bool  # it does not need the scalars to be small
    is_certain: bool  # whatever they are, and no guard keeps the two apart


class _Points(NamedTuple):
    elements: NDArray[Any]  # a hash of the indices
    iterations: NDArray[Any]  # a row for each point, of the values of the loop's axes
    visits: NDArray[Any]


@dataclass
class Loop:
    axes: tuple[ir.Var, ...]
    inner: set[ir.Leaf]  # what may differ between iterations: the counters, and whatever the body defines or writes
    facts: Facts
    private: tuple[ir.Scope, ...] = (ir.Scope.LOCAL,)  # the memory of which each iteration has its own
    trusts_data: bool = True  # otherwise run-time values get no benefit of the doubt in an index either

    def varies(self, expr: ir.Expr) -> bool:
        return not self.inner.isdisjoint(ir.find(expr, ir.Leaf))

    def collision(self, writes: Sequence[Visit], others: Sequence[Visit]) -> Collision | None:
        """One of `writes` and one of `others` that reach the same element in different iterations."""
        visits = [*writes, *others]
        keys = self._keys(visits)
        if not writes or not others or self._is_one_to_one(keys, visits[0]):
            return None
        symbols = list(dict.fromkeys(symbol for key in keys for part in key for symbol in self._symbols(part)))
        found, draw = [], random.Random(0)
        strides, divisors = self._factors(keys, "mul"), self._factors(keys, "floordiv", "floormod", "div", "rem")
        keys = keys if strides else [ir.rewrite(key, _wrapping) for key in keys]  # arithmetic on sizes is exact
        for choices in [SMALL] * DRAWS * bool(set(symbols) - strides) + [LARGE]:
            samples = {
                symbol: self._sample(symbol, draw.choice(LARGE if symbol in strides else choices), symbol in divisors)
                for symbol in symbols
            }
            points = [
                self._points(*pair, samples, number) for number, pair in enumerate(zip(visits, keys, strict=True))
            ]
            found.append(_meeting(_joined(points[: len(writes)]), _joined(points[len(writes) :])))
        if (meeting := next(filter(None, found), None)) is None:
            return None
        write, other = visits[meeting[0]], visits[meeting[1]]
        first, second = (self._unknown_guards(visit, symbols) for visit in (write, other))
        is_certain = all(found) and (first <= second or second <= first)
        return Collision(write, other, self.axes[meeting[2]], found[-1] is not None, is_certain)

    def _unknown_guards(self, visit: Visit, symbols: list[ir.Expr]) -> set[ir.Expr]:
        return {test for test in visit.context.guards if not is_arithmetic(test, {*visit.context.counters, *symbols})}

    def _factors(self, keys: list[tuple[ir.Expr, ...]], *operations: str) -> set[ir.Expr]:
        """The scalars that these operations apply to something that varies."""
        calls = (call for call in ir.find(tuple(keys), ir.Call) if call.name in operations and self.varies(call))
        return {symbol for call in calls for arg in call.args if not self.varies(arg) for symbol in self._symbols(arg)}

    def _keys(self, visits: Sequence[Visit]) -> list[tuple[ir.Expr, ...]]:
        """What two iterations must agree in: the indices, less their common offsets, and both sides of an equation."""
        columns = []
        for indices in zip(*(visit.indices for visit in visits), strict=True):
            sums = [Linear.of(index) for index in indices]
            steady = {term: scale for term, scale in sums[0].terms.items() if not self.varies(term)}
            common = {term: n for term, n in steady.items() if all(other.terms.get(term) == n for other in sums)}
            columns.append([(total - Linear(common, 0, total.dtype)).expr() for total in sums])
        for guard in visits[0].context.guards if visits else ():
            is_equation = isinstance(guard, ir.Call) and guard.name == "eq" and guard.args[0].dtype.is_integer
            if is_equation and all(guard in visit.context.guards for visit in visits):
                sides = (ir.rewrite(side, _without_data) for side in guard.args)  # type: ignore[attr-defined]
                difference = Linear.of(ir.call("sub", *(ir.cast(side, ir.i64) for side in sides)))
                moving = {term: scale for term, scale in difference.terms.items() if self.varies(term)}
                columns.append([Linear(moving, 0, ir.i64).expr()] * len(visits))
        return [tuple(column[number] for column in columns) for number in range(len(visits))]

    def _is_one_to_one(self, keys: list[tuple[ir.Expr, ...]], visit: Visit) -> bool:
        """The usual case: every axis is an index by itself, in the same place in each access."""
        alike = {column[0] for column in zip(*keys, strict=True) if len(set(column)) == 1}
        return all(axis in alike or visit.context.counters[axis] == 1 for axis in self.axes)

    def _symbols(self, expr: ir.Expr) -> list[ir.Expr]:
        if isinstance(expr, ir.Call) and all(not part.dtype.is_float for part in (expr, *expr.args)):
            return [symbol for arg in expr.args for symbol in self._symbols(arg)]
        return [] if isinstance(expr, ir.Const) or self.varies(expr) else [expr]

    def _sample(self, symbol: ir.Expr, value: int, is_divisor: bool) -> ir.Expr:
        low, high = self.facts.bounds(symbol) if symbol.dtype.is_integer else (0, 1)
        return ir.const(min(high, max(low, is_divisor) + value), symbol.dtype)

    def _points(self, visit: Visit, key: tuple[ir.Expr, ...], samples: Mapping[ir.Expr, ir.Expr], tag: int) -> _Points:
        key, guards = ir.rewrite(
            (key, visit.context.guards), lambda node: samples.get(node, node) if isinstance(node, ir.Expr) else node
        )
        guards = tuple(guard for guard in guards if is_arithmetic(guard, visit.context.counters))
        used = {*self.axes, *ir.find((key, guards), ir.Var)}
        values = grid(_some_values({var: count for var, count in visit.context.counters.items() if var in used}))
        axes = [values[axis] for axis in self.axes]
        indices = [self._value(index, values) for index in key]
        reached = evaluate(ir.all_of(guards), values)
        for original, index in zip(key, indices, strict=True):  # a view marks what lies outside it with -1
            reached = reached & (index >= 0) if ir.const(-1, original.dtype) in ir.find(original, ir.Const) else reached
        reached, elements, *rest = np.broadcast_arrays(reached, _hash(indices), *axes, *values.values())
        iterations = np.stack([axis[reached] for axis in rest[: len(axes)]], axis=1)
        return _Points(elements[reached], iterations, np.full(len(iterations), tag))

    def _value(self, expr: ir.Expr, values: Mapping[ir.Var, Any]) -> Any:
        """What is not arithmetic on the counters has a value of its own, for each element or else each iteration."""
        if is_arithmetic(expr, values):
            return evaluate(expr, values)
        if not self.trusts_data and not isinstance(expr, ir.Call):
            return 0
        if isinstance(expr, ir.Load) and expr.source.buffer.scope not in self.private:
            parts = expr.source.indices
        else:
            parts = expr.args if isinstance(expr, ir.Call) else self.axes
        return _hash([self._value(part, values) for part in parts])


def _wrapping(node: Any) -> Any:
    may_overflow = isinstance(node, ir.Call) and node.dtype is ir.i32 and node.name in ("add", "sub", "mul", "shl")
    return ir.Call("wrap", (node,), ir.i32) if may_overflow else node


def _without_data(node: Any) -> Any:
    return ir.cast(0, node.dtype) if isinstance(node, ir.Load) else node


def _some_values(counters: Mapping[ir.Var, int]) -> dict[ir.Var, NDArray[Any]]:
    kept = dict(counters)
    while math.prod(kept.values()) > MOST_POINTS:
        longest = max(kept, key=kept.__getitem__)
        kept[longest] = -(-kept[longest] // 2)
    ends = {var: np.arange(count) for var, count in kept.items()}
    return {var: np.where(2 * at < kept[var], at, at + (counters[var] - kept[var])) for var, at in ends.items()}


def _hash(parts: Sequence[Any]) -> NDArray[Any]:
    """Never negative."""
    total = np.ones(1, np.uint64)
    for part in parts:
        total = (total + np.asarray(part).astype(np.int64).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        total ^= total >> np.uint64(29)
    return (total >> np.uint64(1)).astype(np.int64)


def _joined(points: Sequence[_Points]) -> _Points:
    return _Points(*map(np.concatenate, zip(*points, strict=True)))


def _meeting(writes: _Points, others: _Points) -> tuple[int, int, int] | None:
    """The numbers of two visits that meet, and of an axis in which their iterations differ."""
    if not len(writes.elements):
        return None
    order = np.lexsort((*writes.iterations.T, writes.elements))
    ordered = writes.elements[order]
    for side in (np.searchsorted(ordered, others.elements), np.searchsorted(ordered, others.elements, "right") - 1):
        writer = order[side.clip(0, len(order) - 1)]  # the first or the last to write each element
        differs = writes.iterations[writer] != others.iterations
        meets = np.flatnonzero((writes.elements[writer] == others.elements) & differs.any(axis=1))
        if len(meets):
            return int(writes.visits[writer[meets[0]]]), int(others.visits[meets[0]]), int(differs[meets[0]].argmax())
    return None
