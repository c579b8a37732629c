"""Count what an average block of a kernel does, for a launch of given sizes. `cost.py` turns that into time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES, vector_width
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts, evaluate
from tilec.targets.target import CACHE_LINE, SECTOR
from tilec.tiling.nests import Nest, is_array

Sizes = Mapping[str, int]  # the values of a launch's symbols, by name
LARGE = 4096  # stands for a size that is not given
UNKNOWN_TRIPS = 8  # of a loop whose end depends on memory
FREE = ("wrap", "bitcast", "neg", "abs")
FUNCTION, FAST_FUNCTION = 16, 4  # instructions


class Traffic(NamedTuple):
    """One access of a nest to an array."""

    elements: float
    size: int  # of an element, in bytes
    span: float  # bytes that lie together
    vector: int  # elements that one instruction could move
    access: ir.Access


@dataclass
class NestWork:
    nest: Nest
    runs: float  # in a block
    loop: ir.For | None  # the innermost around it
    points: int
    instructions: float = 0  # of each point, apart from its accesses to arrays
    shared_bytes: float = 0  # of each point
    traffic: list[Traffic] = field(default_factory=list)


class Work:
    def __init__(self, kernel: ir.Kernel, sizes: Sizes) -> None:
        self.facts, self.sizes, self.middles = Facts(kernel), sizes, dict[ir.Var, float]()
        self.counts = {block: self.value(extent) or 0 for block, extent in zip(kernel.blocks, kernel.grid, strict=True)}
        self.middles = {block: (count - 1) / 2 for block, count in self.counts.items()}
        self.blocks = math.prod(self.counts.values())
        self.nests: list[NestWork] = []
        self.trips: dict[ir.For, float] = {}  # of all its runs in a block
        self.contention = 0.0  # the most sectors that atomics add to one cache line
        self._footprints: dict[tuple[ir.Buffer, bool], float] = defaultdict(float)
        self._block(kernel.body, 1, None)

    @property
    def dram_bytes(self) -> float:
        """Each element that is read comes once, and each that is written goes once."""
        whole = {b: math.prod(self.value(ir.as_expr(n)) or 0 for n in b.shape) for b, _ in self._footprints}
        return sum(min(count, whole[b]) * b.dtype.size for (b, _), count in self._footprints.items())

    def value(self, expr: ir.Expr) -> float | None:
        """In the middle of the grid and of the loops around it."""
        expr = self.facts.expand(expr)
        if isinstance(expr, ir.Const) or ir.find(expr, ir.Load):
            return ir.constant_of(expr)  # type: ignore[no-any-return]
        known = {var: self.middles.get(var, self.sizes.get(var.name, LARGE)) for var in ir.find(expr, ir.Var)}
        return float(evaluate(expr, {var: np.int64(number) for var, number in known.items()}))

    def _block(self, block: ir.Block, runs: float, loop: ir.For | None) -> None:
        for op in block:
            if isinstance(op, Nest):
                self.nests.append(work := NestWork(op, runs, loop, math.prod(op.shape)))
                self._body(work, op.body, 1, dict(op.extents), is_guarded=False)
            elif isinstance(op, ir.For):
                self.trips[op] = runs * self._enter(op)
                self._block(op.body, self.trips[op], op)
            else:
                for inner in op.blocks:
                    self._block(inner, runs, loop)

    def _enter(self, loop: ir.For) -> float:
        start, stop, step = map(self.value, (loop.start, loop.stop, loop.step))
        trips = UNKNOWN_TRIPS if start is None or stop is None or not step else max(0, math.ceil((stop - start) / step))
        self.counts[loop.var], self.middles[loop.var] = trips, (start or 0) + (trips - 1) * (step or 1) / 2
        return trips

    def _body(
        self, work: NestWork, block: ir.Block, repeats: float, extents: dict[Any, float], is_guarded: bool
    ) -> None:
        for op in block:
            work.instructions += repeats * _instructions(op.operands)
            for access in {(a.view, a.mode): a for a in op.own_accesses()}.values():
                if is_array(access.buffer):
                    work.traffic.append(self._traffic(work, access, extents, is_guarded))
                elif access.buffer.scope is ir.Scope.SHARED:
                    work.shared_bytes += repeats * access.buffer.dtype.size
            if isinstance(op, ir.For):
                self._body(work, op.body, repeats * (trips := self._enter(op)), extents | {op.var: trips}, True)
            elif op.blocks:
                self._body(work, op.blocks[0], repeats, extents, True)

    def _traffic(self, work: NestWork, access: ir.Access, extents: dict[Any, float], is_guarded: bool) -> Traffic:
        view, array = access.view, access.buffer
        used = set(ir.find(view.indices, ir.Var))
        distinct = math.prod(extent for var, extent in extents.items() if var in used)
        outer = math.prod(count for var, count in self.counts.items() if var in used and var not in extents)
        self._footprints[array, False] += distinct * outer * access.reads
        self._footprints[array, True] += distinct * outer * access.writes

        span, vector, lines = 1.0, 1, [Linear.of(index).terms for index in view.indices]
        strides = [self.value(stride) or 0 for stride in array.strides]
        steps = {
            a: abs(
                sum(
                    terms.get(ir.cast(a, i.dtype), 0) * s
                    for terms, i, s in zip(lines, view.indices, strides, strict=True)
                )
            )
            for a in work.nest.axes
        }
        for axis in sorted((axis for axis, step in steps.items() if step), key=steps.__getitem__):
            if span == steps[axis] == 1 and not is_guarded:
                vector = vector_width(view, axis, work.nest.extents[axis], self.facts)
            if steps[axis] <= max(span, VECTOR_BYTES // array.dtype.size):
                span *= extents[axis]
        span_bytes, touched = span * array.dtype.size, distinct
        if access.mode & ir.Mode.ATOMIC:  # no cache merges them
            touched = math.prod(extents.values())
            repeats = touched * work.runs * self.blocks / max(1, distinct * outer)
            self.contention = max(self.contention, repeats * math.ceil(min(span_bytes, CACHE_LINE) / SECTOR))
        return Traffic(touched, array.dtype.size, span_bytes, vector, access)


def _instructions(tree: Any) -> float:
    """Indices and masks are left out: those of a thread's elements mostly differ by constants."""
    if isinstance(tree, tuple):
        return sum(map(_instructions, tree))
    if not isinstance(tree, ir.Call) or not (tree.dtype.is_float or ir.find(tree, ir.Load)):
        return 0
    is_simple = tree.name in ("cast", "select", "fma") or (
        tree.name in ir.PRIMITIVES and ir.PRIMITIVES[tree.name].exact and tree.name != "div"
    )
    own = 0 if tree.name in FREE else 1 if is_simple else FAST_FUNCTION if tree.name.startswith("fast_") else FUNCTION
    return own + _instructions(tree.args)
