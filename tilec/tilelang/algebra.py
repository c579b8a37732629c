"""Just enough algebra on integer expressions to size a slice.

With `lo = k * 64` and `hi = (k + 1) * 64`, the slice `A[lo:hi]` has the extent `hi - lo`. Multiplied out that is
`64*k + 64 - 64*k`, or 64. Whatever is not a sum or a product is an *atom*, and equal atoms cancel.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TypeAlias

from tilec import ir

Monomial: TypeAlias = frozenset[tuple[ir.Expr, int]]  # atoms with their powers
Polynomial: TypeAlias = dict[Monomial, int]
ONE: Monomial = frozenset()
MAX_TERMS = 64  # anything larger is left as an atom


@dataclass
class Algebra:
    non_negative: set[ir.Expr] = field(default_factory=lambda: {ir.THREAD})
    _defined: dict[ir.Expr, Polynomial] = field(default_factory=dict)

    def define(self, var: ir.Var, value: ir.Expr) -> None:
        """Learn that `var` is `value`, unless that reads memory, which may change."""
        if value.dtype.is_integer and not ir.find(value, ir.Load):
            self._defined[var] = self.expand(value)

    def learn_loop(self, var: ir.Var, start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> None:
        """Learn the sign of a loop's variable, if it has the same in every pass."""
        if not isinstance(step, ir.Const):
            return
        lowest, highest = (start, stop - 1) if step.value > 0 else (stop + 1, start)
        if self.is_negative(-1 - lowest):
            self.non_negative.add(var)
        elif self.is_negative(highest):
            self.non_negative.add(below := ir.Var("", var.dtype))
            self.define(var, -1 - below)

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

    def is_negative(self, expr: ir.Expr) -> bool:
        terms = self.expand(expr)
        return terms.get(ONE, 0) < 0 and all(
            factor < 0 and all(atom in self.non_negative for atom, _ in monomial) for monomial, factor in terms.items()
        )

    def linear(self, expr: ir.Expr) -> tuple[ir.Expr, int, int] | None:
        """(x, a, b), if `expr` is `a * x + b` for one atom."""
        terms = dict(self.expand(expr))
        offset = terms.pop(ONE, 0)
        powers = [(atom, power, factor) for monomial, factor in terms.items() for atom, power in monomial]
        if len(powers) != 1 or powers[0][1] != 1:
            return None
        return powers[0][0], powers[0][2], offset
