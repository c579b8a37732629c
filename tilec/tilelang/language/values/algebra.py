"""Just enough algebra on integer expressions to size a slice, and to prove an index negative.

With `lo = k * 64` and `hi = (k + 1) * 64`, the slice `A[lo:hi]` has the extent `hi - lo`. Multiplied out that is
`64*k + 64 - 64*k`, or 64. Whatever is not a sum or a product is an *atom*, and equal atoms cancel.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tilec import ir
from tilec.analysis.ranges import LONGEST_EXPANSION, Facts

Monomial: TypeAlias = frozenset[tuple[ir.Expr, int]]  # atoms with their powers
Polynomial: TypeAlias = dict[Monomial, int]
ONE: Monomial = frozenset()
MAX_TERMS = 64  # anything larger is left as an atom
FAR = 2**30  # a bound this large comes from a type, and says nothing


class _Range(NamedTuple):
    order: int  # in which counters were met; a range's ends hold only earlier ones
    lowest: Polynomial
    highest: Polynomial


def _combined(first: Polynomial, second: Polynomial, scale: int) -> Polynomial:
    terms = {term: first.get(term, 0) + scale * second.get(term, 0) for term in (*first, *second)}
    return {term: factor for term, factor in terms.items() if factor}


@dataclass
class Algebra:
    _defined: dict[ir.Expr, Polynomial] = field(default_factory=dict)
    values: dict[ir.Var, ir.Expr] = field(default_factory=dict)  # the same, as expressions
    _counters: dict[Monomial, _Range] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)

    def define(self, var: ir.Var, value: ir.Expr) -> None:
        """Learn that `var` is `value`, unless that reads memory, which may change."""
        if value.dtype.is_integer and not ir.find(value, ir.Load):
            self._defined[var], self.facts.ranges[var] = self.expand(value), self.facts.bounds(value)
            if (spelt_out := ir.substitute(value, self.values)).length < LONGEST_EXPANSION:
                self.values[var] = spelt_out

    def learn_range(self, var: ir.Var, start: ir.Operand, stop: ir.Operand, step: ir.Operand = 1) -> None:
        """Learn that `var` counts as Python's `range` does.

        A range of one value, not negative, is taken to go on. Otherwise a halo such as `A[block * 64 - 1]` would count
        from the end for just those arrays that fit in one block.
        """
        if not (stride := ir.constant_of(step)):
            return
        first, last = ir.as_expr(start), ir.as_expr(stop) - (1 if stride > 0 else -1)
        if isinstance(span := self.difference(last, first), int):
            goes_on = span // stride <= 0 and not self.is_negative(first)
            last = ir.const(var.dtype.limits[stride > 0]) if goes_on else first + span // stride * stride
        lowest, highest = (first, last) if stride > 0 else (last, first)
        self.facts.ranges[var] = self.facts.bounds(lowest)[0], self.facts.bounds(highest)[1]
        if not ir.find((first, last), ir.Load):
            counter = frozenset({(var, 1)})
            order = self._counters[counter].order if counter in self._counters else len(self._counters)
            self._counters[counter] = _Range(order, self.expand(lowest), self.expand(highest))

    def expand(self, expr: ir.Expr) -> Polynomial:
        terms: Counter[Monomial] = Counter()
        match expr:
            case ir.Const():
                terms[ONE] = int(expr.value)
            case ir.Var() if expr in self._defined:
                return self._defined[expr]
            case ir.Call("cast", (value,), ir.i64) if value.dtype is ir.i32:
                return self.expand(value)
            case ir.Call("neg", (value,)) if expr.dtype.kind == "int":
                terms.subtract(self.expand(value))
            case ir.Call("add" | "sub", (left, right)) if expr.dtype.size >= 4:
                terms.update(self.expand(left))
                (terms.update if expr.name == "add" else terms.subtract)(self.expand(right))
            case ir.Call("mul", (left, right)) if expr.dtype.size >= 4:
                factors = self.expand(right).items()
                for first, a in self.expand(left).items():
                    for second, b in factors:
                        terms[frozenset((Counter(dict(first)) + Counter(dict(second))).items())] += a * b
        if (not terms and not isinstance(expr, ir.Const)) or len(terms) > MAX_TERMS:
            return {frozenset({(expr, 1)}): 1}
        return {monomial: factor for monomial, factor in terms.items() if factor}

    def difference(self, stop: ir.Operand, start: ir.Operand) -> int | ir.Expr:
        expr = ir.as_expr(stop) - start
        terms = self.expand(expr)
        return terms.get(ONE, 0) if terms.keys() <= {ONE} else expr

    def equal(self, left: ir.Operand, right: ir.Operand) -> bool:
        return self.difference(left, right) == 0

    def multiplies(self, expr: ir.Expr, sizes: set[ir.Var]) -> bool:
        """Whether it has a term such as `m * n` or `i * n`, which may pass int32."""
        products = (term for term in self.expand(expr) if sum(power for _, power in term) > 1)
        return any(sizes.intersection(ir.find(atom, ir.Var)) for term in products for atom, _ in term)

    def is_negative(self, expr: ir.Expr) -> bool:
        """For every value of the counters in it."""
        return self._highest(self.expand(expr)) < 0

    def may_underflow(self, expr: ir.Expr) -> bool:
        """Whether it may fall below its type's range, and so wrap round to a value that is not negative."""
        return -self._highest(_combined({}, self.expand(expr), -1)) < int(expr.dtype.limits[0])

    def is_halo(self, index: ir.Expr, size: ir.Operand) -> ir.Expr:
        """Whether a negative index is so throughout only because its axis is short.

        For `i` in `range(n)`, `A[i - 3]` is negative throughout only if `n` is 3 or less. If `A` is that short too, it
        is the same halo as at any other length.
        """
        terms, length = self.expand(index), ir.as_expr(size)
        rising = {term: n for term, n in terms.items() if n > 0 and term and self._highest({term: 1}) >= 0}
        reach = self._highest({term: -factor for term, factor in terms.items()})
        if not rising or reach >= FAR:
            return ir.FALSE
        counters = ir.find(ir.substitute(tuple(atom for term in rising for atom, _ in term), self.values), ir.Var)
        counts = {high + 1 for low, high in map(self.facts.bounds, counters) if low == 0 and high < FAR}
        is_short = length <= reach + max(rising.values())
        for count in sorted(counts):
            is_short = ir.call("or", is_short, ir.call("eq", length, count))
        return is_short

    def reaches_any(self, value: ir.Expr, *bounds: ir.Expr) -> bool:
        """Whether `value` is always at least one of the bounds. Either side of a `min` may reach its own."""
        return self._reaches_any(self.expand(value), [self.expand(bound) for bound in bounds])

    def _reaches_any(self, value: Polynomial, bounds: list[Polynomial]) -> bool:
        if any(self._highest(_combined(bound, value, -1)) <= 0 for bound in bounds):
            return True
        for term, factor in value.items():
            match tuple(term):
                case ((ir.Call("min" | "select") as choice, 1),):
                    rest = {other: scale for other, scale in value.items() if other != term}
                    sides = (_combined(rest, self.expand(side), factor) for side in choice.args[-2:])
                    return all(self._reaches_any(side, bounds) for side in sides)
        return False

    def _highest(self, polynomial: Polynomial) -> int:
        """Each counter is replaced by its worst, from the innermost outwards."""
        terms = Counter(polynomial)
        while counters := [term for term in terms if term in self._counters]:
            innermost = max(counters, key=lambda counter: self._counters[counter].order)
            factor, (_, lowest, highest) = terms.pop(innermost), self._counters[innermost]
            terms.update({term: factor * scale for term, scale in (highest if factor > 0 else lowest).items()})
        return sum(self._greatest(monomial, factor) for monomial, factor in terms.items())

    def _greatest(self, monomial: Monomial, factor: int) -> int:
        ends = [self.facts.bounds(atom) for atom, power in monomial for _ in range(power)]
        if all(low >= 0 for low, _ in ends):
            return factor * math.prod(end[factor > 0] for end in ends)
        if len(ends) == 1:
            return factor * ends[0][factor > 0]
        return abs(factor) * math.prod(max(-low, high) for low, high in ends)

    def linear(self, expr: ir.Expr) -> tuple[ir.Expr, int, int] | None:
        """(x, a, b), if `expr` is `a * x + b` for one atom."""
        terms = dict(self.expand(expr))
        offset = terms.pop(ONE, 0)
        powers = [(atom, power, factor) for monomial, factor in terms.items() for atom, power in monomial]
        if len(powers) != 1 or powers[0][1] != 1:
            return None
        return powers[0][0], powers[0][2], offset
