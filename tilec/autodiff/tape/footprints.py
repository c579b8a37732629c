"""Which part of each array one launch can reach, worked out from its grid and its integer arguments.

For `s[t + 1, i] = f(s[t, i])` with t = 7 and 50 threads, the read reaches `s[7, 0:50]` and the write `s[8, 0:50]`.
An index that can't be bounded, such as one loaded from an array, reaches its whole axis.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilec import ir
from tilec.analysis.ranges import interval as interval
from tilec.autodiff.effects import is_global, is_local

Box = tuple[range, ...]
Peek = Callable[[ir.Buffer, Sequence[int]], int | None]  # an element's present value, if it can be had


class Values(NamedTuple):
    """`low`, `low + step` and so on up to `high`. A single value has the step 0."""

    low: int
    high: int
    step: int = 1

    @staticmethod
    def exactly(value: int) -> Values:
        return Values(value, value, 0)

    def joined(self, other: Values) -> Values:
        step = math.gcd(self.step, other.step, self.low - other.low)
        return Values(min(self.low, other.low), max(self.high, other.high), step)


class Reach(NamedTuple):
    """One access, and the conditions under which it is made."""

    view: ir.View
    mode: ir.Mode  # ATOMIC alone stands for an addition, which neither needs nor loses the old value's gradient
    guards: tuple[tuple[ir.Expr, bool], ...]


class Footprints:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.reaches: dict[str, list[Reach]] = defaultdict(list)
        self.sources: dict[ir.Leaf, list[ir.Expr | ir.For | None]] = defaultdict(list)  # None may be anything
        self.extents: dict[ir.Leaf, int] = {ir.THREAD: kernel.block_dim}
        self._learn(kernel.body, ())
        self.written = {name for name, found in self.reaches.items() if any(r.mode is not ir.Mode.READ for r in found)}

    def _learn(self, block: ir.Block, guards: tuple[tuple[ir.Expr, bool], ...]) -> None:
        for op in block:
            for access in op.own_accesses():
                if is_global(access.buffer) and not access.buffer.absolute:
                    adds = isinstance(op, ir.Atomic) and op.kind == "add" and access.writes
                    reach = Reach(access.view, ir.Mode.ATOMIC if adds else access.mode, guards)
                    self.reaches[access.buffer.name].append(reach)
                elif access.writes and is_local(access.buffer):
                    self.sources[access.buffer].append(op.value if isinstance(op, ir.Store) else None)
            match op:
                case ir.Let(var, value):
                    self.sources[var].append(value)
                case ir.For(var):
                    self.sources[var].append(op)
                case ir.Parallel():
                    self.extents.update(zip(op.axes, op.shape, strict=True))
                case ir.If(condition, then, otherwise):
                    self._learn(then, (*guards, (condition, True)))
                    self._learn(otherwise, (*guards, (condition, False)))
                    continue
            for inner in op.blocks:
                self._learn(inner, guards)


class Launched:
    """The footprints of one launch, whose integer symbols have these values."""

    def __init__(self, footprints: Footprints, symbols: Mapping[ir.Leaf, int], peek: Peek | None = None) -> None:
        self.footprints = footprints
        known = {symbol: Values.exactly(value) for symbol, value in symbols.items()}
        kernel, outside = footprints.kernel, _Evaluator(footprints, known, None)
        counts = [outside.values(extent).high for extent in kernel.grid]
        cases = [{block: _below(count) for block, count in zip(kernel.blocks, counts, strict=True)}]
        if len(counts) == 1 and counts[0] > 1:  # the last block of a flat launch may have fewer threads
            cases = [{kernel.blocks[0]: values} for values in (_below(counts[0] - 1), Values.exactly(counts[0] - 1))]
        self.cases = [
            (_Evaluator(footprints, known | case, None), _Evaluator(footprints, known | case, peek))
            for case in cases
            if min(counts) > 0
        ]

    def most(self, extent: ir.Expr | ir.For | int) -> int:
        """The greatest value of an expression, or the most iterations of a loop."""
        if isinstance(extent, int):
            return extent
        if not isinstance(extent, ir.For):
            return max((plain.values(extent).high for plain, _ in self.cases), default=0)
        counters = (plain.of_source(extent) for plain, _ in self.cases)
        return max(((high - low) // (step or 1) + 1 for low, high, step in counters), default=0)

    def boxes(self, name: str, shape: Sequence[int], mode: ir.Mode) -> list[Box]:
        """What the accesses of one mode can reach of an array. Only one that is written is worth a peek."""
        try:
            found = [
                (peeking if name in self.footprints.written else plain).box(reach.view, shape)
                for reach in self.footprints.reaches[name]
                for plain, peeking in self.cases
                if reach.mode is mode and plain.allows(reach.guards)
            ]
        except RecursionError:
            found = [tuple(map(range, shape))]
        return _merged(dict.fromkeys(filter(all, found)))


class _Evaluator:
    def __init__(self, footprints: Footprints, known: Mapping[ir.Leaf, Values], peek: Peek | None) -> None:
        self.footprints, self.known, self.peek = footprints, dict(known), peek
        self.axes: dict[ir.Leaf, Values] = {}  # of the view at hand

    def allows(self, guards: Iterable[tuple[ir.Expr, bool]]) -> bool:
        return all(self.values(condition) != Values.exactly(not holds) for condition, holds in guards)

    def box(self, view: ir.View, shape: Sequence[int]) -> Box:
        counts = (self.values(ir.as_expr(extent)).high for extent in view.shape)  # a whole array's are symbols
        self.axes = dict(zip(ir.AXES, map(_below, counts), strict=False))
        return tuple(_clipped(self.values(index), extent) for index, extent in zip(view.indices, shape, strict=True))

    def values(self, expr: ir.Expr) -> Values:
        if expr.dtype.is_float:
            return Values(-(2**63), 2**63)
        match expr:
            case ir.Const(value):
                return Values.exactly(int(value))
            case ir.Var():
                return self.axes.get(expr) or self.of_leaf(expr)
            case ir.Load(source) if is_local(source.buffer):
                return self.of_leaf(source.buffer)
            case ir.Load(source) if self.peek and is_global(source.buffer):
                at = [self.values(index) for index in source.indices]
                is_fixed = source.buffer.name not in self.footprints.written and not any(index.step for index in at)
                if is_fixed and (value := self.peek(source.buffer, [index.low for index in at])) is not None:
                    return Values.exactly(value)
            case ir.Call(name, args) if not any(arg.dtype.is_float for arg in args):
                found, (least, most) = _applied(name, [*map(self.values, args)], expr.dtype), _limits(expr.dtype)
                if least <= found.low <= found.high <= most:
                    return found if found.low < found.high else Values.exactly(found.low)
        return Values(*_limits(expr.dtype))

    def of_leaf(self, leaf: ir.Var | ir.Buffer) -> Values:
        """All that it is ever given. A variable that is given its own value, as a counter is, may be anything."""
        if leaf not in self.known:
            self.known[leaf] = anything = Values(*_limits(leaf.dtype))
            if leaf in self.footprints.extents:
                self.known[leaf] = _below(self.footprints.extents[leaf])
            elif sources := self.footprints.sources.get(leaf):
                first, *rest = (anything if source is None else self.of_source(source) for source in sources)
                for other in rest:
                    first = first.joined(other)
                self.known[leaf] = first
        return self.known[leaf]

    def of_source(self, source: ir.Expr | ir.For) -> Values:
        if not isinstance(source, ir.For):
            return self.values(source)
        start, stop, step = map(self.values, (source.start, source.stop, source.step))
        low = start.low if step.low >= 0 else min(start.low, stop.low + 1)
        high = start.high if step.high <= 0 else max(start.high, stop.high - 1)
        spacing = math.gcd(start.step, step.low, step.step) or 1
        return _spaced(low + (start.low - low) % spacing, high - (high - start.low) % spacing, spacing)


def _applied(name: str, args: list[Values], dtype: ir.DType) -> Values:
    left, right = args[0], args[-1]
    if name == "select":
        return args[1].joined(right) if left.step else args[1] if left.low else right
    if name in ("lt", "le", "gt", "ge", "eq", "ne"):
        low, high = left.low - right.high, left.high - right.low
        outcomes = {int(ir.PRIMITIVES[name].reference(gap, 0)) for gap in (low, high, min(max(0, low), high))}
        return _spaced(min(outcomes), max(outcomes), 1)
    if name == "not":
        return Values(1 - left.high, 1 - left.low, left.step)
    if name in ("floormod", "rem") and left.low >= 0 and right.low > 0 and not left.step + right.step:
        return Values.exactly(left.low % right.low)
    steps = {"cast": left.step, "neg": left.step, "add": math.gcd(left.step, right.step)}
    steps |= {
        "sub": steps["add"],
        "mul": math.gcd(left.step * right.step, left.step * right.low, right.step * left.low),
    }
    name = {"and": "min", "or": "max"}.get(name, name)
    return Values(*interval(name, [(arg.low, arg.high) for arg in args], _limits(dtype)), steps.get(name, 1))


def _limits(dtype: ir.DType) -> tuple[int, int]:
    return (0, 1) if dtype is ir.boolean else dtype.limits


def _spaced(low: int, high: int, step: int) -> Values:
    return Values(low, high, step if low < high else 0)


def _below(count: int) -> Values:
    return _spaced(0, max(0, count - 1), 1)


def _clipped(values: Values, extent: int) -> range:
    step = values.step or 1
    return range(max(values.low, values.low % step), min(values.high + 1, extent), step)


def _merged(boxes: Iterable[Box]) -> list[Box]:
    """Two boxes become the one around both, where that is no larger than they are together."""
    kept: list[Box] = []
    for box in boxes:
        for other in list(kept):
            around = tuple(_around(box, other))
            if _size(around) <= _size(box) + _size(other):
                kept.remove(other)
                box = around
        kept.append(box)
    return kept


def _around(first: Box, second: Box) -> Iterator[range]:
    for pair in zip(first, second, strict=True):
        one, other = (_spaced(axis[0], axis[-1], axis.step) for axis in pair)
        both = one.joined(other)
        yield range(both.low, both.high + 1, both.step or 1)


def _size(box: Box) -> int:
    return math.prod(map(len, box))
