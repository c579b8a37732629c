"""What reductions and scans share: values of several components, kept in each thread's arrays and combined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilec import ir
from tilec.passes.layout.domains import prime_digits
from tilec.targets.target import WARP

Value = Sequence[ir.Expr]  # an expression for each component
Tiles = Sequence[ir.Buffer]  # a buffer for each component

LONGEST_UNROLLED = 32
# The combiners of tile/reductions.cuh, by their primitives.
HEADER_COMBINERS = {"add": "Add", "mul": "Mul", "min": "Min", "max": "Max", "bitxor": "Xor"}
HEADER_COMBINERS |= {"and": "And", "bitand": "And", "or": "Or", "bitor": "Or"}


@dataclass(frozen=True)
class ThreadDigit:
    """A digit of the thread index."""

    digit: ir.Digit
    weight: int  # how far apart two threads are that differ by one in it
    in_warp: bool  # such threads can meet by a shuffle

    @property
    def value(self) -> ir.Expr:
        return ir.THREAD // self.weight % self.digit.extent

    @property
    def template(self) -> tuple[int, ...]:
        """The width and stride that `tile/reductions.cuh` takes, less a stride of 1."""
        return (self.digit.extent, self.weight) if self.weight > 1 else (self.digit.extent,)


def thread_digits(layout: ir.Layout) -> list[ThreadDigit]:
    """The layout's, split into primes."""
    digits, weight = [], 1
    for digit in (prime for whole in layout.threads for prime in prime_digits(whole)):
        in_warp = digit.extent == 2 and WARP % (2 * weight) == 0 and layout.thread_count % WARP == 0
        digits.append(ThreadDigit(digit, weight, in_warp))
        weight *= digit.extent
    return digits


def joined(digits: Sequence[ThreadDigit]) -> list[ThreadDigit]:
    """Make one of those that follow each other in the thread index, so that five bits read as `thread % 32`."""
    result: list[ThreadDigit] = []
    for item in digits:
        if result and result[-1].weight * result[-1].digit.extent == item.weight:
            low = result.pop()
            item = replace(low, digit=low.digit._replace(extent=low.digit.extent * item.digit.extent))
        result.append(item)
    return result


def lower_folds(kernel: ir.Kernel, kind: type[ir.Reduce | ir.Scan], lower: Callable[[Any], list[ir.Op]]) -> ir.Kernel:
    folds: list[ir.Reduce | ir.Scan] = ir.find(kernel.body, kind)
    remarks = []
    for op in folds:
        assert op.layout is not None
        noun, axes = ("reduction", op.axes) if isinstance(op, ir.Reduce) else ("scan", (op.axis,))
        threads = op.layout.thread_count
        if threads % WARP and any(digit.axis in axes for digit in op.layout.threads):
            text = f"this {noun} uses no shuffles, because {threads} threads are not whole warps"
            remarks.append(ir.Remark(op.location, text))
    return kernel.with_body(ir.rewrite_ops(kernel.body, lambda op: lower(op) if isinstance(op, kind) else op), remarks)


class Folder:
    """Emits the combining steps. A combiner with no identity gets one, from a further component: "is a value"."""

    def __init__(self, combiner: ir.Combiner, build: ir.Builder) -> None:
        self.combiner, self.build = combiner.without_branches(), build
        self.is_flagged = combiner.identity is None
        self.dtypes = combiner.dtypes + [ir.boolean] * self.is_flagged
        self.identity: Value = combiner.identity or [*(ir.const(0, dtype) for dtype in combiner.dtypes), ir.FALSE]

    @property
    def in_header(self) -> str | None:
        """The header library's object for this combiner, if it has one that computes just the same."""
        combiner, dtype = self.combiner, self.dtypes[0]
        if combiner.name not in HEADER_COMBINERS or (dtype.is_integer and dtype.bits < 32):
            return None
        plain = ir.call(combiner.name, *combiner.left, *combiner.right)
        is_plain = combiner.results[0] == plain or (dtype.is_integer and combiner.results[0] == ir.call("wrap", plain))
        return f"tc::{HEADER_COMBINERS[combiner.name]}{{}}" if is_plain and not self.is_flagged else None

    def alloc(self, name: str, shape: Sequence[int], scope: ir.Scope = ir.Scope.LOCAL) -> Tiles:
        return [self.build.alloc(name, dtype, shape, scope) for dtype in self.dtypes]

    def identities(self, name: str, count: int) -> Tiles:
        tiles = self.alloc(name, (count,))
        with self.build.unrolled(count) as register:
            self.put(tiles, register, self.identity)
        return tiles

    def read(self, views: Sequence[ir.View], at: tuple[ir.Var, ...]) -> Value:
        values = [ir.cast(view[at].load(), dtype) for view, dtype in zip(views, self.dtypes, strict=False)]
        return values + [ir.TRUE] * self.is_flagged

    def write(self, views: Sequence[ir.View], at: tuple[ir.Var, ...], value: Value) -> None:
        for view, component in zip(views, value, strict=False):
            self.build.store(view[at], component)

    def get(self, tiles: Tiles, at: ir.Operand | tuple[ir.Operand, ...]) -> Value:
        return [tile[at].unchecked().load() for tile in tiles]

    def put(self, tiles: Tiles, at: ir.Operand | tuple[ir.Operand, ...], value: Value) -> None:
        for tile, component in zip(tiles, self.hold(value) if len(tiles) > 1 else value, strict=True):
            self.build.store(tile[at], component)

    def hold(self, value: Value, name: str = "") -> Value:
        return [self.build.let(component, name) for component in value]

    def choose(self, condition: ir.Expr, if_true: Value, if_false: Value) -> Value:
        return [ir.select(condition, first, second) for first, second in zip(if_true, if_false, strict=True)]

    def from_lane(self, value: Value, mask: ir.Expr | int) -> Value:
        """The value in the lane whose index differs by `mask`."""
        return [self.build.evaluate("tc::hw::shuffle_xor", part.dtype, part, mask, name="other") for part in value]

    def combine(self, left: Value, right: Value) -> Value:
        if not self.combiner.name:
            left, right = self.hold(left), self.hold(right)
        count = len(self.combiner.left)
        ops, results = self.combiner.apply(left[:count], right[:count])
        if not self.is_flagged:
            self.build.emit(*ops)
            return results
        result = self.alloc("", ())
        self.put(result, (), self.choose(left[-1], left, right))
        with self.build.when(ir.call("and", left[-1], right[-1])):
            self.build.emit(*ops)
            self.put(result[:count], (), results)
        return self.get(result, ())
