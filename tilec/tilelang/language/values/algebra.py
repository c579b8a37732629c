"""What is known of a kernel's integers while it is traced: enough to size a slice, and to prove an index negative.

With `lo = k * 64` and `hi = (k + 1) * 64`, the slice `A[lo:hi]` has the extent `hi - lo`. Multiplied out that is
`64*k + 64 - 64*k`, or 64. Whatever is not a sum or a product is an *atom*, and equal atoms cancel.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from tilec import ir
from tilec.analysis.linear import Linear, factors
from tilec.analysis.ranges import LONGEST_EXPANSION, Facts

OPERATIONS = {"add": Linear.__add__, "sub": Linear.__sub__, "mul": Linear.times}
MAX_TERMS = 64  # anything larger is left as an atom
FAR = 2**30  # a bound this large comes from a type, and says nothing


class _Range(NamedTuple):
    order: int  # in which counters were met; a range's ends hold only earlier ones
    lowest: Linear
    highest: Linear


@dataclass
class Algebra:
    _defined: dict[ir.Expr, Linear] = field(default_factory=dict)
    values: dict[ir.Var, ir.Expr] = field(default_factory=dict)  # the same, as expressions
    _counters: dict[ir.Expr, _Range] = field(default_factory=dict)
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
            order = self._counters[var].order if var in self._counters else len(self._counters)
            self._counters[var] = _Range(order, self.expand(lowest), self.expand(highest))

    def expand(self, expr: ir.Expr) -> Linear:
        total = atom = Linear.of_term(expr)
        match expr:
            case ir.Const():
                return Linear({}, int(expr.value), expr.dtype)
            case ir.Var():
                return self._defined.get(expr, atom)
            case ir.Call("cast", (value,), ir.i64) if value.dtype is ir.i32:
                return self.expand(value)
            case ir.Call("neg", (value,)) if expr.dtype.kind == "int":
                return self.expand(value) * -1
            case ir.Call(name, (left, right)) if name in OPERATIONS and expr.dtype.size >= 4:
                total = OPERATIONS[name](self.expand(left), self.expand(right))
        return total if len(total.terms) <= MAX_TERMS else atom

    def difference(self, stop: ir.Operand, start: ir.Operand) -> int | ir.Expr:
        total = self.expand(expr := ir.as_expr(stop) - start)
        return expr if total.terms else total.offset

    def equal(self, left: ir.Operand, right: ir.Operand) -> bool:
        return self.difference(left, right) == 0

    def multiplies(self, expr: ir.Expr, sizes: set[ir.Var]) -> bool:
        """Whether it has a term such as `m * n` or `i * n`, which may pass int32."""
        products = (atoms for atoms in map(factors, self.expand(expr).terms) if len(atoms) > 1)
        return any(sizes.intersection(ir.find(tuple(atoms), ir.Var)) for atoms in products)

    def is_negative(self, expr: ir.Expr) -> bool:
        """For every value of the counters in it."""
        return self._highest(self.expand(expr)) < 0

    def may_underflow(self, expr: ir.Expr) -> bool:
        """Whether it may fall below its type's range, and so wrap round to a value that is not negative."""
        return -self._highest(self.expand(expr) * -1) < int(expr.dtype.limits[0])

    def is_halo(self, index: ir.Expr, size: ir.Operand) -> ir.Expr:
        """Whether a negative index is so throughout only because its axis is short.

        For `i` in `range(n)`, `A[i - 3]` is negative throughout only if `n` is 3 or less. If `A` is that short too, it
        is the same halo as at any other length.
        """
        total, length = self.expand(index), ir.as_expr(size)
        rising = {term: n for term, n in total.terms.items() if n > 0 and self._highest(Linear.of_term(term)) >= 0}
        reach = self._highest(total * -1)
        if not rising or reach >= FAR:
            return ir.FALSE
        atoms = tuple(atom for term in rising for atom in factors(term))
        counters = ir.find(ir.substitute(atoms, self.values), ir.Var)
        counts = {high + 1 for low, high in map(self.facts.bounds, counters) if low == 0 and high < FAR}
        is_short = length <= reach + max(rising.values())
        for count in sorted(counts):
            is_short = ir.call("or", is_short, ir.call("eq", length, count))
        return is_short

    def reaches_any(self, value: ir.Expr, *bounds: ir.Expr) -> bool:
        """Whether `value` is always at least one of the bounds. Either side of a `min` may reach its own."""
        return self._reaches_any(self.expand(value), [self.expand(bound) for bound in bounds])

    def _reaches_any(self, value: Linear, bounds: list[Linear]) -> bool:
        if any(self._highest(bound - value) <= 0 for bound in bounds):
            return True
        for term, scale in value.terms.items():
            if isinstance(term, ir.Call) and term.name in ("min", "select"):
                sides = (value.without([term]) + self.expand(side) * scale for side in term.args[-2:])
                return all(self._reaches_any(side, bounds) for side in sides)
        return False

    def _highest(self, total: Linear) -> int:
        """Each counter is replaced by its worst, from the innermost outwards."""
        while counters := [term for term in total.terms if term in self._counters]:
            innermost = max(counters, key=lambda counter: self._counters[counter].order)
            scale, (_, lowest, highest) = total.terms[innermost], self._counters[innermost]
            total = total.without([innermost]) + (highest if scale > 0 else lowest) * scale
        return total.offset + sum(self._greatest(term, scale) for term, scale in total.terms.items())

    def _greatest(self, term: ir.Expr, scale: int) -> int:
        ends = [self.facts.bounds(atom) for atom in factors(term)]
        if len(ends) == 1 or all(low >= 0 for low, _ in ends):
            return scale * math.prod(end[scale > 0] for end in ends)
        return abs(scale) * math.prod(max(-low, high) for low, high in ends)

    def linear(self, expr: ir.Expr) -> tuple[ir.Expr, int, int] | None:
        """(x, a, b), if `expr` is `a * x + b` for one atom."""
        total = self.expand(expr)
        match list(total.terms.items()):
            case [(atom, scale)] if len(factors(atom)) == 1:
                return atom, scale, total.offset
        return None
