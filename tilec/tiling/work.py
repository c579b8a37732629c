"""Count what an average block of a kernel does, for a launch of given sizes. It does not depend on the schedule."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilec import ir
from tilec.analysis.boxes import vector_width
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts, evaluate
from tilec.analysis.visits import MOST_POINTS, grid
from tilec.canonicalize.axes import QUOTIENTS, REMAINDERS
from tilec.targets.target import CACHE_LINE, SECTOR
from tilec.tiling.nests import Nest, is_array

Sizes = Mapping[str, int]  # the values of a launch's symbols, by name
Extents = Mapping[ir.Var, float]  # of a nest's axes, and of the loops within it
LARGE = 4096  # stands for a size that is not given
UNKNOWN_TRIPS = 8  # of a loop whose end depends on memory
INSTRUCTIONS = {
    "wrap": 0,
    "bitcast": 0,
    "neg": 0,
    "abs": 0,
    "cast": 1,
    "select": 1,
    "fma": 1,
    "div": 8,
    "exp": 8,
    "fast_div": 2,
}
FUNCTION, FAST_FUNCTION, INTEGER_DIVISION = 16, 3, 24  # instructions


class Traffic(NamedTuple):
    """The accesses of a nest to an array that differ only by constants, such as `x[i, 0]` and `x[i, 1]`."""

    access: ir.Access
    elements: float  # that they name
    bytes: float  # that they move
    span: float  # bytes that lie together
    side_by_side: float  # those of them that neighbouring threads can take
    vector: int  # elements that one instruction could move
    axis: ir.Var | None  # along which they are contiguous
    is_serial: bool  # a loop within the nest makes them


@dataclass
class NestWork:
    nest: Nest
    runs: float  # in a block
    loop: ir.For | None  # the innermost around it
    points: int
    instructions: float = 0  # of each point, apart from its accesses to arrays
    shared_bytes: float = 0  # of each point
    traffic: list[Traffic] = field(default_factory=list)


class _Site(NamedTuple):
    access: ir.Access
    extents: Extents
    is_guarded: bool  # by what it reads, so that no version of the nest is free of the test


class Work:
    def __init__(self, kernel: ir.Kernel, sizes: Sizes) -> None:
        self.facts, self.sizes, self.middles = Facts(kernel), sizes, dict[ir.Var, float]()
        self._loaded = {op.var for op in ir.find(kernel.body, ir.Let)}  # if expanding leaves one, it reads memory
        self.counts = {block: self.value(extent) or 0 for block, extent in zip(kernel.blocks, kernel.grid, strict=True)}
        self.middles = {block: (count - 1) / 2 for block, count in self.counts.items()}
        self._grid, self.blocks = dict(self.counts), math.prod(self.counts.values())
        self.nests: list[NestWork] = []
        self.trips: dict[ir.For, float] = {}  # of all its runs in a block
        self.contention = 0.0  # the most sectors that atomics add to one cache line
        self._footprints: dict[tuple[ir.Buffer, bool], float] = defaultdict(float)
        self._sweeps: dict[ir.Buffer, dict[ir.For, float]] = defaultdict(dict)  # the bytes that each loop reads
        self._block(kernel.body, 1, None)

    @property
    def dram_bytes(self) -> float:
        """Each element that is read comes once, and each that is written goes once."""
        whole = {b: math.prod(self.value(ir.as_expr(n)) or 0 for n in b.shape) for b, _ in self._footprints}
        return sum(min(count, whole[b]) * b.dtype.size for (b, _), count in self._footprints.items())

    @property
    def bytes_read_again(self) -> float:
        """Of each block, from its own part of an array. What several blocks read is taken to stay in L2."""
        sweeps = [found for found in self._sweeps.values() if len(found) > 1]
        return sum(sum(found.values()) - max(found.values()) for found in sweeps)

    def value(self, expr: ir.Expr, at: Mapping[ir.Var, float] | None = None) -> float | None:
        """In the middle of the grid and of the loops around it."""
        if isinstance(expr := self.facts.expand(expr), ir.Const):
            return float(expr.value)
        if ir.find(expr, ir.Load) or not self._loaded.isdisjoint(ir.find(expr, ir.Var)):
            return None
        places = {**self.middles, **(at or {})}
        known = {var: places.get(var, self.sizes.get(var.name, LARGE)) for var in ir.find(expr, ir.Var)}
        return float(evaluate(expr, {var: np.int64(number) for var, number in known.items()}))

    def _block(self, block: ir.Block, runs: float, loop: ir.For | None) -> None:
        for op in block:
            if isinstance(op, Nest):
                self.nests.append(work := NestWork(op, runs, loop, math.prod(op.shape)))
                work.instructions += INTEGER_DIVISION * len(self._divisions(op))
                families: dict[Hashable, dict[ir.View, _Site]] = defaultdict(dict)
                for site in self._sites(work, op.body, 1, op.extents, is_guarded=False):
                    families[self._family(site.access)][site.access.view] = site
                work.traffic = [self._traffic(work, list(sites.values())) for sites in families.values()]
            elif isinstance(op, ir.For):
                self.trips[op] = runs * self._enter(op)
                self._block(op.body, self.trips[op], op)
            else:
                for inner in op.blocks:
                    self._block(inner, runs, loop)

    def _divisions(self, nest: Nest) -> set[tuple[ir.Expr, ...]]:
        """Of each point's own index by a run-time size. A quotient and its remainder are one."""
        calls = (call for call in ir.find(nest.body, ir.Call) if call.name in QUOTIENTS + REMAINDERS)
        pairs = {self.facts.expand(call.args) for call in calls if call.dtype.is_integer}
        moving = (pair for pair in pairs if not set(nest.axes).isdisjoint(ir.find(pair, ir.Var)))
        return {pair for pair in moving if not isinstance(pair[1], ir.Const)}

    def _family(self, access: ir.Access) -> Hashable:
        lines, array = [Linear.of(index) for index in access.view.indices], access.buffer
        offset = sum(line.offset * (self.value(stride) or 0) for line, stride in zip(lines, array.strides, strict=True))
        terms = tuple(frozenset(line.terms.items()) for line in lines)
        return array, access.mode, terms, round(offset * array.dtype.size / CACHE_LINE)

    def _enter(self, loop: ir.For) -> float:
        start, stop, step = map(self.value, (loop.start, loop.stop, loop.step))
        trips = UNKNOWN_TRIPS if start is None or stop is None or not step else max(0, math.ceil((stop - start) / step))
        self.counts[loop.var], self.middles[loop.var] = trips, (start or 0) + (trips - 1) * (step or 1) / 2
        return trips

    def _sites(
        self, work: NestWork, block: ir.Block, repeats: float, extents: Extents, is_guarded: bool
    ) -> list[_Site]:
        """The accesses to arrays. The rest is added to `work`."""
        sites, varying = [], {*extents, *(op.var for op in ir.find(work.nest.body, ir.Let))}
        for op in block:
            work.instructions += repeats * _instructions(op.operands, varying)
            for access in op.own_accesses():
                sites += [_Site(access, extents, is_guarded)] * is_array(access.buffer)
                work.shared_bytes += repeats * access.buffer.dtype.size * (access.buffer.scope is ir.Scope.SHARED)
            if isinstance(op, ir.For):
                trips = self._enter(op)
                sites += self._sites(work, op.body, repeats * trips, {**extents, op.var: trips}, is_guarded)
            elif op.blocks:
                reads = bool(ir.find(self.facts.expand(op.operands), ir.Load))
                sites += self._sites(work, op.blocks[0], repeats, extents, is_guarded or reads)
        return sites

    def _traffic(self, work: NestWork, sites: list[_Site]) -> Traffic:
        access, extents, is_guarded = sites[0]
        view, size, axes = access.view, access.buffer.dtype.size, work.nest.axes
        used = set(ir.find(self.facts.expand(view.indices), ir.Var))
        steps = {var: step for var in extents if var in used and (step := self._step(view, var, extents[var]))}
        order = sorted(steps, key=steps.__getitem__)
        width = min(len(sites), steps[order[0]]) if order else len(sites)  # of each point, as a stencil's overlap

        permuted = self._permuted_run(view, {axis: int(extents[axis]) for axis in axes if axis in used})

        def span(variables: list[ir.Var]) -> float:
            elements = width
            for var in variables:
                elements *= extents[var] if steps[var] <= max(elements, 1) else 1
            return max(elements, permuted) * size

        points = math.prod(extents[var] for var in steps)
        outer = math.prod(count for var, count in self.counts.items() if var in used and var not in extents)
        self._footprints[view.buffer, False] += points * width * outer * access.reads
        self._footprints[view.buffer, True] += points * width * outer * access.writes
        is_own = all(block in used or count <= 1 for block, count in self._grid.items())
        if access.mode is ir.Mode.READ and is_own and work.loop and work.loop.var in used:
            self._sweeps[view.buffer][work.loop] = points * width * size * work.runs
        if access.mode & ir.Mode.ATOMIC:  # no cache merges them
            repeats = math.prod(extents.values()) * work.runs * self.blocks / max(1, points * outer)
            self.contention = max(self.contention, repeats * math.ceil(min(span(order), CACHE_LINE) / SECTOR))
            points = math.prod(extents.values())

        axis = next((var for var in order if var in axes and steps[var] <= max(width, 1)), None)
        vector = vector_width(view, axis, int(extents[axis]), self.facts) if axis is not None and not is_guarded else 1
        beside = span([var for var in order if var in axes])
        is_serial = any(extents[var] > len(sites) for var in steps if var not in axes)
        return Traffic(access, points * len(sites), points * width * size, span(order), beside, vector, axis, is_serial)

    def _permuted_run(self, view: ir.View, axes: Mapping[ir.Var, int]) -> float:
        """The average run of neighbouring elements, where steps say nothing of it, as under a swizzle. Otherwise 1."""
        indices = self.facts.expand(view.indices)
        terms = (term for index in indices for term in Linear.of(index).terms if not isinstance(term, ir.Var))
        variables = ir.find(indices, ir.Var)
        is_known = not ir.find(indices, ir.Load) and self._loaded.isdisjoint(variables)
        if (
            axes.keys().isdisjoint(ir.find(tuple(terms), ir.Var))
            or not is_known
            or math.prod(axes.values()) > MOST_POINTS
        ):
            return 1
        values = {var: np.int64(self.middles.get(var, self.sizes.get(var.name, LARGE))) for var in variables}
        places = values | grid({axis: np.arange(extent) for axis, extent in axes.items()})
        strides = (self.value(stride) or 0 for stride in view.buffer.strides)
        offsets = np.unique(sum(evaluate(index, places) * step for index, step in zip(indices, strides, strict=True)))
        return len(offsets) / (1 + int(np.count_nonzero(np.diff(offsets) > 1)))

    def _step(self, view: ir.View, var: ir.Var, extent: float) -> float:
        """In elements, on average over its first values. One that depends on memory may be anything."""
        total, last = 0.0, max(1, min(extent - 1, 2))
        for index, stride in zip(self.facts.expand(view.indices), view.buffer.strides, strict=True):
            for term, scale in Linear.of(index).terms.items():
                match term:  # a flat position that is cut into long rows runs along them
                    case ir.Call("floordiv" | "floormod" as name, (whole, width)) if (self.value(width) or 0) >= 16:
                        if Linear.of(whole).terms.get(var) == 1:
                            term = var if name == "floormod" else ir.const(0)
                if var in ir.find(term, ir.Var):
                    first, then = (0, last) if term is var else (self.value(term, {var: at}) for at in (0, last))
                    if first is None or then is None:
                        return math.inf
                    total += scale * (self.value(stride) or 0) * max(abs(then - first), 1 / 4) / last
        return abs(total)


def _instructions(tree: Any, varying: set[ir.Var]) -> float:
    """Indices and masks are left out: those of a thread's elements mostly differ by constants."""
    if isinstance(tree, tuple):
        return sum(_instructions(item, varying) for item in tree)
    if not isinstance(tree, ir.Call) or not (tree.dtype.is_float or ir.find(tree, ir.Load)):
        return 0
    if varying and varying.isdisjoint(ir.find(tree, ir.Var)):  # it is hoisted
        return 0
    own = INSTRUCTIONS.get(tree.name)
    if own is None:
        own = 1 if ir.PRIMITIVES[tree.name].exact else FAST_FUNCTION if tree.name.startswith("fast_") else FUNCTION
    return own + _instructions(tree.args, varying)
