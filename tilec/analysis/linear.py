"""Integer expressions as sums: `2 * (i + 3) + j // 4` has the terms `{i: 2, j // 4: 1}` and the offset 6.

`Linear.of` leaves a product of variables as it is written. `times` multiplies sums out, so that equal products cancel.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache

from tilec import ir


@dataclass(frozen=True)
class Product(ir.Expr):
    """A term of several factors, in no order. It is for reasoning, and never stands in a kernel."""

    powers: frozenset[tuple[ir.Expr, int]]
    dtype: ir.DType = ir.i64


def factors(term: ir.Expr) -> list[ir.Expr]:
    return list(Counter(dict(term.powers)).elements()) if isinstance(term, Product) else [term]


@dataclass(slots=True)
class Linear:
    """It is never changed."""

    terms: dict[ir.Expr, int]
    offset: int
    dtype: ir.DType

    @staticmethod
    def of(expr: ir.Expr) -> Linear:
        if isinstance(expr, ir.Const):
            return Linear({}, expr.value, expr.dtype)
        if isinstance(expr, ir.Call) and expr.name in ("add", "sub", "neg", "mul"):
            if (known := vars(expr).get("_linear")) is None:
                known = vars(expr)["_linear"] = Linear._of_call(expr)
            return known
        return Linear.of_term(expr)

    @staticmethod
    def of_term(term: ir.Expr) -> Linear:
        return Linear({term: 1}, 0, term.dtype)

    @staticmethod
    def _of_call(expr: ir.Call) -> Linear:
        match expr.name, expr.args:
            case "add", (left, right):
                return Linear.of(left) + Linear.of(right)
            case "sub", (left, right):
                return Linear.of(left) - Linear.of(right)
            case "neg", (value,):
                return Linear.of(value) * -1
            case "mul", (value, ir.Const(scale)) | (ir.Const(scale), value):
                return Linear.of(value) * int(scale)
        return Linear.of_term(expr)

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.terms, self.offset + other, self.dtype)
        terms = {term: self.terms.get(term, 0) + other.terms.get(term, 0) for term in (*self.terms, *other.terms)}
        return Linear({term: scale for term, scale in terms.items() if scale}, self.offset + other.offset, self.dtype)

    def __sub__(self, other: Linear) -> Linear:
        return self + other * -1

    def __mul__(self, factor: int) -> Linear:
        terms = {term: scale * factor for term, scale in self.terms.items() if factor}
        return Linear(terms, self.offset * factor, self.dtype)

    def times(self, other: Linear) -> Linear:
        total = other * self.offset + (self + -self.offset) * other.offset
        for (left, a), (right, b) in itertools.product(self.terms.items(), other.terms.items()):
            product = Product(frozenset(Counter(factors(left) + factors(right)).items()))
            total += Linear({product: a * b}, 0, self.dtype)
        return total

    def without(self, terms: Container[ir.Expr]) -> Linear:
        return Linear({term: scale for term, scale in self.terms.items() if term not in terms}, self.offset, self.dtype)

    @property
    def fits(self) -> bool:
        """Whether its type holds its numbers, so that `expr` gives this sum and not one that has wrapped round."""
        return all(abs(number) <= self.dtype.limits[1] for number in (self.offset, *self.terms.values()))

    def split(self, divisor: int) -> tuple[Linear, Linear]:
        """`whole` and `rest`, such that this is `whole * divisor + rest`."""
        whole = {term: scale // divisor for term, scale in self.terms.items() if scale % divisor == 0}
        rest = {term: scale for term, scale in self.terms.items() if scale % divisor}
        return Linear(whole, self.offset // divisor, self.dtype), Linear(rest, self.offset % divisor, self.dtype)

    def expr(self) -> ir.Expr:
        """Simplifying asks for the same few sums again and again."""
        return _sum(tuple(self.terms.items()), self.offset, self.dtype)


@lru_cache(512)
def _sum(terms: tuple[tuple[ir.Expr, int], ...], offset: int, dtype: ir.DType) -> ir.Expr:
    ordered = sorted(terms, key=lambda item: item[1] < 0)
    offset_leads = not ordered or ordered[0][1] < 0
    total: ir.Expr = ir.const(offset if offset_leads else 0, dtype)
    for term, scale in ordered:
        product = term * ir.const(abs(scale), dtype)
        total = total + product if scale > 0 else total - product
    if offset_leads:
        return total
    size = ir.const(abs(offset), dtype)
    return total + size if offset >= 0 else total - size


def divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]
