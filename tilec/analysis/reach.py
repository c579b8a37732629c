"""How far from zero an int32 can get, in terms that the launcher can check.

With `row` below `dim0` and `i` below 128, `row * 128 + i` reaches `(dim0 - 1) * 128 + 127`. What depends on memory has
no reach, and neither has a hash, which is meant to overflow.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts, scrambles

SMALL_SIZE = 8  # what overflows even when no size is above this is not worth assuming to fit
LONGEST_REACH = 100  # nodes
NEGLIGIBLE = 1024  # a known bound up to this serves as well as a symbolic one
LIMIT = 2**31


class Reach(NamedTuple):
    bound: ir.Expr  # an int64, over the launch's symbols
    is_exact: bool = False  # it is made of `Kernel.sizes`, so it must not wrap
    is_free: bool = False  # it is made of a scalar argument, which could as well be a seed as an offset

    @property
    def is_modest(self) -> bool:
        symbols = list(dict.fromkeys(ir.find(self.bound, ir.Var)))
        return Facts().within(symbols, [SMALL_SIZE + 1] * len(symbols)).bounds(self.bound)[1] < LIMIT


class Reaches:
    def __init__(self, kernel: ir.Kernel, facts: Facts) -> None:
        self._facts, self._sizes = copy.copy(facts), set(kernel.sizes)  # it shares what `facts` goes on to learn
        self._facts.wrapping = True  # as it is asked about expressions that are not settled yet
        defined = (leaf for op in ir.find(kernel.body, ir.Op) for leaf in op.defined)
        self._own = {ir.THREAD, ir.GRID_SIZE, *ir.BLOCK_INDEX, *ir.AXES, *kernel.blocks, *defined}
        shapes = tuple(buffer.shape for buffer in dict.fromkeys(ir.find(kernel.body, ir.Buffer)))
        self._extents = {*ir.find((shapes, kernel.grid), ir.Var), *kernel.sizes}
        self._lengths = self._extents | _lengths(kernel.body)
        self._required = set(kernel.requires)
        self._known: dict[ir.Var, Reach | None] = {}
        self._assumed: dict[frozenset[tuple[ir.Expr, int]], Linear] = {}
        for block, extent in zip(kernel.blocks, kernel.grid, strict=True):
            self._known[block] = self._counter(ir.const(0), extent, ir.const(1))

    def learn(self, op: ir.Op) -> None:
        if isinstance(op, ir.Let) and op.var.dtype.is_integer:
            self._known[op.var] = self.of(op.value)
        elif isinstance(op, ir.For):
            self._known[op.var] = self._counter(op.start, op.stop, op.step)

    def is_size(self, expr: ir.Expr) -> bool:
        """Whether it is an extent of an array or of the grid, or is made of sizes whose arithmetic is exact."""
        reach = self.of(expr)
        return reach is not None and (reach.is_exact or expr in self._extents)

    def assume(self, reach: Reach) -> bool:
        """Have the launcher check that it fits an int32, if it usually would."""
        if not reach.is_modest:
            return False
        line = Linear.of(reach.bound)
        key = frozenset(line.terms.items())
        self._assumed[key] = max(line, self._assumed.get(key, line), key=lambda line: line.offset)
        return True

    def is_required(self, reach: Reach) -> bool:
        """Whether the launcher checks it already."""
        return (Linear.of(reach.bound).expr() < LIMIT) in self._required

    def conditions(self) -> list[ir.Expr]:
        return [line.expr() < LIMIT for line in self._assumed.values() if line.terms]

    def of(self, expr: ir.Expr) -> Reach | None:
        if not expr.dtype.is_integer:
            return None
        if isinstance(expr, ir.Var) and expr not in self._own:
            wide = ir.cast(expr, ir.i64)
            bound = wide if self._facts.bounds(expr)[0] >= 0 else ir.call("max", wide, -wide)
            return Reach(bound, expr in self._sizes, expr not in self._lengths) if expr.dtype is ir.i32 else None
        if isinstance(expr, ir.Var) and expr in self._known:
            reach = self._known[expr]
        else:
            reach = self._of_call(expr) if isinstance(expr, ir.Call) else None
        size = max(map(abs, self._facts.bounds(expr)))
        if (
            size > NEGLIGIBLE
            and reach
            and reach.bound.length <= LONGEST_REACH
            and not isinstance(reach.bound, ir.Const)
        ):
            return reach
        return Reach(ir.const(size, ir.i64)) if size < LIMIT - 1 else None

    def _of_call(self, expr: ir.Call) -> Reach | None:
        operands = expr.args[expr.name == "select" :]
        if expr.dtype not in (ir.i32, ir.i64) or scrambles(expr):
            return None
        if expr.name in ("floormod", "rem"):
            divisor = self.of(operands[1])
            return divisor and divisor._replace(is_exact=False)
        reaches = [reach for reach in map(self.of, operands) if reach is not None]
        if len(reaches) < len(operands):
            return None
        first, last = reaches[0].bound, reaches[-1].bound
        are_natural = all(self._facts.bounds(operand)[0] >= 0 for operand in operands)
        match expr.name:
            case "neg" | "abs" | "cast":
                bound = first
            case "min" if are_natural:
                bound = ir.call("min", first, last)
            case "min" | "max" | "select":
                bound = ir.call("max", first, last)
            case "sub" if all(map(self._is_natural_sum, operands)):
                bound = first if isinstance(last, ir.Const) and last.value <= 1 else ir.call("max", first, last)
            case "add" | "sub":
                bound = first + last
            case "mul":
                bound = first * last
            case "shl" if ir.is_modular(expr):
                bound = first * ir.const(2 ** ir.constant_of(expr.args[1]), ir.i64)
            case "floordiv" if tiling := ir.as_ceil_div(expr):
                bound = first // tiling[1] + (self._facts.bounds(tiling[0])[0] < 0)
            case "floordiv" | "div" if self._is_fixed(operands[1]):
                bound = first // ir.call("max", last, 1) + (0 if are_natural else 1)
            case "floordiv" | "div" | "shr":
                bound = first
            case _:
                return None
        return Reach(bound, any(reach.is_exact for reach in reaches), any(reach.is_free for reach in reaches))

    def _is_natural_sum(self, expr: ir.Expr) -> bool:
        """Whether it is never negative, unless its own sums and products overflow."""
        if isinstance(expr, ir.Call) and expr.name in ("add", "mul"):
            return all(map(self._is_natural_sum, expr.args))
        return self._facts.bounds(expr)[0] >= 0

    def _is_fixed(self, divisor: ir.Expr) -> bool:
        """Whether its reach is its very magnitude."""
        if isinstance(divisor, ir.Call):
            return divisor.name in ("mul", "cast") and all(map(self._is_fixed, divisor.args))
        return isinstance(divisor, ir.Const) or (isinstance(divisor, ir.Var) and divisor not in self._own)

    def _counter(self, start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> Reach | None:
        """One that counts through a product of sizes is itself an offset made of them."""
        first, last = self.of(start), self.of(stop)
        if first is None or last is None:
            return None
        counts_up = self._facts.bounds(start)[0] >= 0 and self._facts.bounds(step)[0] >= 0
        bound = last.bound - 1 if counts_up else ir.call("max", first.bound, last.bound)
        products = (part.args for part in ir.find(last.bound, ir.Call) if part.name == "mul")
        return Reach(
            bound, any(all(self._sizes.intersection(ir.find(arg, ir.Var)) for arg in args) for args in products)
        )


def _lengths(body: ir.Block) -> set[ir.Var]:
    """The symbols that end a loop, or that an array's index steps by. A seed does neither."""
    arrays = (access.view for access in ir.accesses_in(body) if access.buffer.scope is ir.Scope.GLOBAL)
    terms = (term for view in arrays for index in view.indices for term in Linear.of(index).terms)
    steps = {arg for term in terms if ir.is_modular(term) for arg in term.args if isinstance(arg, ir.Var)}
    return steps.union(ir.find(tuple(loop.stop for loop in ir.find(body, ir.For)), ir.Var))
