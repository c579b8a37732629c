"""What can be proved about integer expressions: their bounds, their divisors, and simpler forms of them.

With `i` below 4 and `j` below 8, `(row * 64 + i * 8 + j) // 8` is `row * 8 + i`, and `row * 64 + i * 8` is a multiple
of 8. Every variable is defined once, so facts about it hold wherever it is used.

Sums and products of int32 and int64 are taken not to overflow, except under a `wrap`: `settle_overflow` makes that
true. Before it has run they are doubted only if they multiply as a hash does, or with `wrapping`.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.diagnostics import CompileError

Bounds = tuple[int, int]
ANY_MULTIPLE = 1 << 40  # the divisor that stands for zero's
SMALLEST_SCRAMBLER = 1 << 16  # an odd factor above this may be a hash's, which is meant to overflow
LONGEST_EXPANSION = 200  # nodes; past that a variable is left as it is


class Facts:
    def __init__(self, kernel: ir.Kernel | None = None, wrapping: bool = False) -> None:
        self.wrapping = wrapping
        self.values: dict[ir.Var, ir.Expr] = {}  # of the variables whose definitions read no memory, expanded
        self.ranges: dict[ir.Var, Bounds] = {}
        self.divisors: dict[ir.Var, int] = {}
        self._stops: dict[ir.Expr, ir.Expr] = {}  # of the loops that count up
        self._left_over: set[ir.Expr] = set()  # `n - bx * 128` is positive in a grid of `ceil_div(n, 128)`
        self._nearer: dict[ir.Var, Bounds] = {}  # from `within`, and ahead of `ranges`
        if kernel is not None:
            vars(self).update({name: copy.copy(known) for name, known in vars(_learnt(kernel, wrapping)).items()})

    def learn_launch(self, kernel: ir.Kernel) -> None:
        self.ranges[ir.THREAD] = (0, (kernel.threads or kernel.compute_threads) - 1)
        self.ranges[ir.GRID_SIZE] = (1, ir.i32.limits[1])
        sizes = [extent for buffer in dict.fromkeys(ir.find(kernel.body, ir.Buffer)) for extent in buffer.shape]
        for size in (*sizes, *kernel.grid, *kernel.sizes):
            if isinstance(size, ir.Var):
                self.ranges[size] = (0, size.dtype.limits[1])
        for condition in kernel.requires:
            match condition:
                case ir.Call("eq", (ir.Call("floormod", (ir.Var() as symbol, ir.Const(divisor))), ir.Const(0))):
                    self.divisors[symbol] = math.lcm(divisor, self.divisors.get(symbol, 1))
                case ir.Call("gt", (ir.Var() as symbol, ir.Const(0))):
                    self.ranges[symbol] = (1, symbol.dtype.limits[1])
                case ir.Call("ge", (ir.Var() as symbol, ir.Const(0))):
                    self.ranges.setdefault(symbol, (0, symbol.dtype.limits[1]))
        for block, extent in zip(kernel.blocks, kernel.grid, strict=True):
            self.ranges[block] = (0, max(0, self.bounds(extent)[1] - 1))
            if tiling := ir.as_ceil_div(extent):
                length, unit = tiling
                self._left_over.add(length - ir.cast(block, length.dtype) * unit)

    def learn(self, block: ir.Block) -> None:
        for op in ir.ops_in(block):
            self.learn_op(op)

    def learn_op(self, op: ir.Op) -> None:
        """What one op defines, apart from its blocks."""
        if isinstance(op, ir.Let | ir.Intrinsic) and op.bounds:
            self.ranges[ir.find(tuple(op.defined), ir.Var)[0]] = op.bounds
        elif isinstance(op, ir.Let) and op.var.dtype.is_integer:
            self.ranges[op.var], self.divisors[op.var] = self.bounds(op.value), self.divisor(op.value)
            nodes = list(ir.walk(value := self.expand(op.value)))
            if len(nodes) < LONGEST_EXPANSION and not any(isinstance(node, ir.Load) for node in nodes):
                self.values[op.var] = value
        elif isinstance(op, ir.For):
            start, stop, step = map(self.bounds, (op.start, op.stop, op.step))
            self.divisors[op.var] = divisor = math.gcd(self.divisor(op.start), self.divisor(op.step))
            if step[0] >= 0:
                if not self.wrapping and not ir.find(op.stop, ir.Load):
                    self._stops[op.var] = op.stop
                self.ranges[op.var] = (start[0], max(start[0], (stop[1] - 1) // divisor * divisor))
            elif step[1] < 0:
                self.ranges[op.var] = (min(start[1], stop[0] + 1), start[1])
        elif isinstance(op, ir.Parallel):
            self.ranges.update((axis, (0, extent - 1)) for axis, extent in zip(op.axes, op.shape, strict=True))

    def within(self, variables: Iterable[ir.Var], extents: Iterable[int]) -> Facts:
        """These facts, and that each of the variables counts up to its extent."""
        facts = copy.copy(self)
        facts._nearer = self._nearer | {var: (0, extent - 1) for var, extent in zip(variables, extents, strict=False)}
        return facts

    def expand(self, expr: Any) -> Any:
        """Put each variable's definition in its place, as far as that reads no memory."""
        try:
            return ir.substitute(expr, self.values)
        except CompileError:  # it would be too long, which is no fault of the user's
            return expr

    def constant(self, expr: ir.Expr) -> int | None:
        low, high = self.bounds(expr)
        return low if low == high else None

    def bounds(self, expr: ir.Expr) -> Bounds:
        """The least and greatest values that an integer expression may have."""
        limits: Bounds = expr.dtype.limits
        if isinstance(expr, ir.Const):
            return int(expr.value), int(expr.value)
        if isinstance(expr, ir.Var):
            return self._nearer.get(expr) or self.ranges.get(expr, limits)
        if not isinstance(expr, ir.Call) or expr.name == "wrap":
            return limits
        if not all(arg.dtype.is_integer for arg in expr.args[expr.name == "select" :]):
            return limits
        low, high = interval(expr.name, [self.bounds(arg) for arg in expr.args], limits)
        if expr.name == "sub" and isinstance(expr.args[1], ir.Var) and expr.args[1] in self._stops:  # counting down
            stop = self._stops[expr.args[1]]
            low = max(low, self.bounds((Linear.of(expr.args[0]) - Linear.of(stop) + 1).expr())[0])
        if expr.name == "sub" and expr in self._left_over:
            low = max(low, 1)
        may_wrap = self.wrapping or expr.name == "cast" or expr.dtype not in (ir.i32, ir.i64) or scrambles(expr)
        may_wrap |= expr.name == "shl" and not ir.is_modular(expr)
        return limits if may_wrap and (low < limits[0] or high > limits[1]) else (low, high)

    def divisor(self, expr: ir.Expr) -> int:
        """The greatest number known to divide the expression."""
        if isinstance(expr, ir.Var):
            return self.divisors.get(expr, 1)
        if isinstance(expr, ir.Const) and isinstance(expr.value, int):
            return abs(expr.value) or ANY_MULTIPLE
        if not isinstance(expr, ir.Call):
            return 1
        match expr.name, expr.args:
            case "mul", (left, right):
                return self.divisor(left) * self.divisor(right)
            case "shl", (left, ir.Const(amount)) if 0 <= amount < 32:
                return int(self.divisor(left) << amount if ir.is_modular(expr) else 1 << amount)
            case "floordiv" | "div", (left, ir.Const(int(by))) if by > 0 and (whole := self.divisor(left)) % by == 0:
                return whole // by
            case "add" | "sub" | "neg" | "min" | "max" | "floormod" | "rem", args:
                return math.gcd(*map(self.divisor, args))
            case "select", (_, *choices):
                return math.gcd(*map(self.divisor, choices))
            case "cast" | "wrap", (value,) if value.dtype.is_integer:
                return math.gcd(self.divisor(value), 2**expr.dtype.bits)
        return 1

    def is_multiple(self, expr: ir.Expr | int, divisor: int) -> bool:
        return (expr if isinstance(expr, int) else self.divisor(expr)) % divisor == 0

    def simplify(self, expr: ir.Expr) -> ir.Expr:
        return ir.rewrite(expr, self._simpler)

    def simplify_view(self, view: ir.View) -> ir.View:
        facts = self.within(ir.AXES, view.shape) if view.shape else self
        return view.replace(indices=tuple(map(facts.simplify, view.indices)))

    def _simpler(self, expr: Any) -> Any:
        if isinstance(expr, ir.Var) and expr.dtype.is_integer and (value := self.constant(expr)) is not None:
            return ir.const(value, expr.dtype)
        if not isinstance(expr, ir.Call) or expr.args[0].dtype not in (ir.i32, ir.i64):
            return expr
        if expr.name in ("add", "sub", "mul", "neg"):
            tidy = self._recombine(Linear.of(expr)).expr()
            return tidy if _size(tidy) <= _size(expr) else expr
        if expr.name in ("floordiv", "floormod", "div", "rem") and (ir.constant_of(expr.args[1]) or 0) > 0:
            if expr.name in ("div", "rem") and self.bounds(expr.args[0])[0] < 0:
                return expr
            if any(scrambles(part) and self.bounds(part) == part.dtype.limits for part in ir.find(expr, ir.Call)):
                return expr
            rest = Linear.of(expr.args[0]).split(ir.constant_of(expr.args[1]))[1]
            if self.bounds(expr.args[0])[1] <= expr.dtype.limits[1] < self.bounds(rest.expr())[1]:
                return expr  # `(n - 1) // 4` can't overflow, but `(n + 3) // 4 - 1` can
            quotient, remainder = self._divide(expr.args[0], ir.constant_of(expr.args[1]))
            return quotient if expr.name in ("floordiv", "div") else remainder
        if expr.name in ("lt", "le", "gt", "ge", "eq", "ne", "min", "max"):
            left, right = expr.args
            if not (difference := Linear.of(left) - Linear.of(right)).fits:
                return expr
            low, high = self.bounds(difference.expr())
            if expr.name in ("min", "max"):
                return expr if low < 0 < high else expr.args[(high <= 0) == (expr.name == "max")]
            outcomes = {bool(ir.PRIMITIVES[expr.name].reference(gap, 0)) for gap in (low, high, min(max(0, low), high))}
            return expr if len(outcomes) == 2 else ir.TRUE if outcomes.pop() else ir.FALSE
        return expr

    def _divide(self, numerator: ir.Expr, divisor: int) -> tuple[ir.Expr, ir.Expr]:
        """The quotient and remainder, with whatever divides exactly taken out of the division."""
        whole, rest = Linear.of(numerator).split(divisor)
        low, high = self.bounds(rest.expr())
        if low // divisor == high // divisor:
            return (whole + low // divisor).expr(), (rest + -(low // divisor) * divisor).expr()
        for factor in sorted({math.gcd(scale, divisor) for scale in rest.terms.values()} - {1}, reverse=True):
            upper, lower = rest.split(factor)
            low, high = self.bounds(lower.expr())
            if low >= 0 and high < factor:  # the lower digits can't carry
                quotient, remainder = self._divide(upper.expr(), divisor // factor)
                return (whole + Linear.of(quotient)).expr(), (Linear.of(remainder) * factor + lower).expr()
        quotient, remainder = rest.expr() // divisor, rest.expr() % divisor
        if self.is_multiple(rest.expr(), divisor):
            remainder = ir.const(0, numerator.dtype)
        match rest.expr():
            case ir.Call("floordiv", (inner, ir.Const(first))) if 0 < first * divisor < 2**31:
                quotient = inner // (first * divisor)
            case ir.Call("floormod", (inner, ir.Const(first))) if first and first % divisor == 0:
                remainder = inner % divisor
        return (whole + Linear.of(quotient)).expr(), remainder

    def _recombine(self, total: Linear) -> Linear:
        """`x // 8 * 8 + x % 8` is `x`: a reshape that is undone costs nothing."""
        scales = total.terms.values()
        for term, scale in total.terms.items():
            match term:
                case ir.Call("floormod", (inner, ir.Const(divisor))) if divisor > 0 and scale * divisor in scales:
                    quotient = self._divide(inner, divisor)[0]
                    if total.terms.get(quotient) == scale * divisor:
                        parts = Linear.of(term) + Linear.of(quotient) * divisor
                        return self._recombine(total + (Linear.of(inner) - parts) * scale)
        return total


@functools.lru_cache(2)
def _learnt(kernel: ir.Kernel, wrapping: bool) -> Facts:
    """Most passes leave a kernel as it is, so the next one asks about the same."""
    facts = Facts(wrapping=wrapping)
    facts.learn_launch(kernel)
    facts.learn(kernel.body)
    return facts


def evaluate(expr: ir.Expr, values: Mapping[ir.Var, Any]) -> Any:
    """The value of an integer expression, for arrays of values of its variables."""
    if isinstance(expr, ir.Var):
        return values[expr]
    if isinstance(expr, ir.Const):
        return np.asarray(expr.value, np.uint64 if expr.dtype is ir.u64 else None)
    assert isinstance(expr, ir.Call)
    args = [np.asarray(evaluate(arg, values)) for arg in expr.args]
    if expr.name in ("cast", "wrap"):
        return args[0].astype(expr.dtype.numpy)
    if expr.name == "bitcast":
        return args[0].astype(expr.args[0].dtype.numpy).view(expr.dtype.numpy)
    with np.errstate(all="ignore"):
        result = np.where(*args) if expr.name == "select" else ir.PRIMITIVES[expr.name].reference(*args)
    wraps = expr.dtype.is_integer and expr.dtype not in (ir.i32, ir.i64)
    return np.asarray(result).astype(expr.dtype.numpy) if wraps else result


def scrambles(expr: ir.Call) -> bool:
    """Whether it multiplies as a hash does."""
    factors = (arg.value for arg in expr.args if isinstance(arg, ir.Const))
    return expr.name == "mul" and any(factor % 2 and abs(factor) > SMALLEST_SCRAMBLER for factor in factors)


def _size(expr: ir.Expr) -> int:
    return len(ir.find(expr, ir.Node))


def interval(name: str, args: list[Bounds], limits: Bounds) -> Bounds:
    """The bounds of a primitive's exact result, from those of its operands; `limits` if nothing is known."""
    (low, high), (least, most) = args[0], args[-1]
    match name:
        case "cast":
            return low, high
        case "neg":
            return -high, -low
        case "add":
            return low + least, high + most
        case "sub":
            return low - most, high - least
        case "mul":
            corners = [left * right for left in args[0] for right in args[1]]
            return min(corners), max(corners)
        case "min":
            return min(low, least), min(high, most)
        case "max":
            return max(low, least), max(high, most)
        case "select":
            return min(args[1][0], least), max(args[1][1], most)
        case "floordiv" | "div" | "quotient" | "quotient_down" if least >= 0 and (name == "floordiv" or low >= 0):
            corners = [left // max(1, right) for left in args[0] for right in args[1]] + [0] * (least == 0)
            return min(corners), max(corners)
        case "floormod" | "rem" | "remainder" if least >= 0 and (name == "floormod" or low >= 0):
            return 0, max(0, min(high, most - 1) if low >= 0 else most - 1)
        case "div" if least > 0:
            return min(low // least, 0), max(high // least, 0)
        case "rem":
            largest = max(-least, most, 1) - 1
            return max(min(low, 0), -largest), min(max(high, 0), largest)
        case "bitand" if low >= 0 or least >= 0:
            return 0, min(top for bottom, top in args if bottom >= 0)
        case "bitor" | "bitxor" if low >= 0 and least >= 0 and max(high, most) <= limits[1]:
            return 0, 2 ** max(high, most).bit_length() - 1
        case "shr" if least >= 0:
            corners = [value >> min(count, 64) for value in args[0] for count in args[1]]
            return min(corners), max(corners)
        case "shl" if least >= 0 and most < 63 and (low >= 0 or least == most):
            return low << least, high << most
    return limits
