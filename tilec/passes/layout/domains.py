"""How a tile op accesses fragments, and which layouts make those accesses stay within a thread.

An iteration domain is a space of iterations, with the fragment elements that each one accesses. The indices are
arbitrary functions of the iteration, so the questions are answered by evaluating them on every (thread, register), and
never by their form: `f[i * 8 + j]`, `f[j, i]` and `f[i // 2]` need no cases of their own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tilec import ir
from tilec.analysis.ranges import Facts, evaluate
from tilec.passes.layout.placement import counted_loops

LARGEST_TABLE = 1 << 23  # accesses that are checked one by one; beyond that they count as crossing threads
SPARSEST = 64  # elements of a fragment for each iteration of a loop that takes its layout


@dataclass(frozen=True)
class FragmentAccess:
    buffer: ir.Buffer
    indices: tuple[ir.Expr, ...]  # over the domain's axes and the variables of `loops`
    writes: bool
    loops: tuple[tuple[ir.Var, range], ...] = ()  # the serial loops that the indices depend on
    is_guarded: bool = False  # a write that some iterations may not make

    @property
    def trip_count(self) -> int:
        return math.prod(len(steps) for _, steps in self.loops)

    @property
    def row(self) -> int | None:
        """Its index along the first axis, if that is a constant."""
        return ir.constant_of(self.indices[0]) if self.indices else None

    def over_all_rows(self) -> FragmentAccess:
        row = ir.Var("row")
        return replace(self, indices=(row, *self.indices[1:]), loops=((row, range(self.buffer.shape[0])), *self.loops))


@dataclass(eq=False)
class Domain:
    op: ir.Op
    axes: tuple[ir.Var, ...]
    shape: tuple[int, ...]
    accesses: list[FragmentAccess]

    def is_plain(self, access: FragmentAccess) -> bool:
        """Whether the access is `f[i, j]` in a loop over all of `f`."""
        if access.buffer.shape != self.shape:
            return False
        along = zip(self.axes, self.shape, access.indices, strict=True)
        return all(extent == 1 or index == axis for axis, extent, index in along)

    def elements(self, access: FragmentAccess, points: ir.Ints) -> ir.Ints:
        """`result[axis, ..., trip]` for `points[axis, ...]`, and each trip through the serial loops."""
        trips = np.meshgrid(*(np.array(steps) for _, steps in access.loops), indexing="ij")
        values = dict(zip(self.axes, points[..., None], strict=True))
        values |= {var: grid.ravel() for (var, _), grid in zip(access.loops, trips, strict=True)}
        shape = (*points.shape[1:], access.trip_count)
        coordinates = [np.broadcast_to(evaluate(index, values), shape) for index in access.indices]
        return np.array(coordinates, np.int64).reshape(len(coordinates), *shape)

    def fragment_layout(self, access: FragmentAccess, layout: ir.Layout) -> ir.Layout | None:
        """The layout in which each thread holds just the elements that its iterations access."""
        if self.is_plain(access):
            return layout
        if any(steps.start != 0 or steps.step != 1 for _, steps in access.loops):
            return None
        serial = [ir.Digit(len(steps), len(self.axes) + n, 1) for n, (_, steps) in enumerate(access.loops)]
        variables = (*self.axes, *dict(access.loops))

        def locate(point: list[int]) -> list[int] | None:
            return [int(evaluate(index, dict(zip(variables, point, strict=True)))) for index in access.indices]

        vector = int(self.folds_outer_axis(access))  # which stays the lowest digit
        registers = (*layout.registers[:vector], *serial, *layout.registers[vector:])
        return _carried(layout.threads, registers, len(variables), locate, access.buffer.shape)

    def folds_outer_axis(self, access: FragmentAccess) -> bool:
        """As `f[i, k, j]` does with a serial `k`, which a thread can hold whole and still have neighbours along `j`."""
        serial = set(dict(access.loops))
        is_whole = math.prod(self.shape) * access.trip_count == access.buffer.size
        return bool(serial) and is_whole and serial.isdisjoint(ir.find(access.indices[-1:], ir.Var))

    def loop_layout(self, access: FragmentAccess, layout: ir.Layout) -> ir.Layout | None:
        """The layout that runs each iteration where its element is, if they correspond one to one."""
        if self.is_plain(access):
            return layout
        if access.loops or math.prod(self.shape) != access.buffer.size:
            return None
        points = np.indices(self.shape).reshape(len(self.shape), access.buffer.size)
        elements = self.elements(access, points)[..., 0]

        def locate(element: list[int]) -> list[int] | None:
            (matches,) = np.nonzero((elements == np.array(element, np.int64)[:, None]).all(axis=0))
            return points[:, matches[0]].tolist() if len(matches) == 1 else None

        return _carried(layout.threads, layout.registers, len(layout.shape), locate, self.shape)

    def gathering_layout(self, access: FragmentAccess, held: ir.Layout) -> ir.Layout | None:
        """The same for a loop that takes some of a thread's registers, or several in each iteration.

        `f[i, j * 4 + k]`, with a serial `k`, leaves to `k` the digits that step by 1 and 2. `f[i, j * 2]` skips one.
        """
        count = math.prod(self.shape)
        if (
            not isinstance(self.op, ir.Parallel)
            or not count * access.trip_count <= access.buffer.size <= count * SPARSEST
        ):
            return None
        points = np.indices(self.shape).reshape(len(self.shape), count)
        elements = self.elements(access, points)[..., 0]
        steps = elements - elements[:, :1]

        def locate(step: list[int]) -> list[int] | None:
            (matches,) = np.nonzero((steps == np.array(step, np.int64)[:, None]).all(axis=0))
            return points[:, matches[0]].tolist() if len(matches) else [0] * len(self.shape)

        layout = _carried(held.threads, held.registers, len(held.shape), locate, self.shape)
        is_dealt = layout is not None and layout.replicas == held.replicas
        return layout if layout and is_dealt and self.stays_in_thread(access, layout, held) else None

    def stays_in_thread(self, access: FragmentAccess, layout: ir.Layout, held: ir.Layout) -> bool:
        """Whether each thread holds what it accesses, all in the same register, and a write reaches every replica."""
        if layout == held and self.is_plain(access):
            return True
        if layout.thread_count * layout.register_count * access.trip_count > LARGEST_TABLE:
            return False
        elements = self.elements(access, layout.table)
        is_real = np.all(layout.table < np.array(self.shape, np.int64).reshape(-1, 1, 1), axis=0)[..., None]
        bounds = np.array(held.shape, np.int64).reshape(-1, 1, 1, 1)
        is_real = is_real & np.all((elements >= 0) & (elements < bounds), axis=0)
        threads = np.broadcast_to(np.arange(layout.thread_count).reshape(-1, 1, 1), is_real.shape)

        rest = threads
        for digit in held.threads:
            if digit.axis is not None:
                owner = elements[digit.axis] // digit.stride % digit.extent
                if np.any(is_real & (owner != rest % digit.extent)):
                    return False
            rest = rest // digit.extent
        for digit in held.registers:
            register = elements[digit.axis] // digit.stride % digit.extent
            if np.any(is_real & (register != register[:1])):
                return False
        if not access.writes or held.replicas == 1:
            return True
        flat = np.zeros(is_real.shape, np.int64)
        for coordinates, extent in zip(elements, held.shape, strict=True):
            flat = flat * extent + coordinates
        if access.is_guarded:  # only one of an element's iterations may store, and so only in some of the replicas
            iterations = np.ravel_multi_index(tuple(layout.table), self.shape, mode="clip")[..., None]
            pairs = flat * math.prod(self.shape) + iterations
            if len(np.unique(pairs[is_real])) > len(np.unique(flat[is_real])):
                return False
        writers = np.unique((flat * layout.thread_count + threads)[is_real])
        return len(writers) == len(np.unique(flat[is_real])) * held.replicas


def domains_of(op: ir.Op, facts: Facts) -> list[Domain]:
    """A reduction has two: one over its sources, and one over its results."""
    branches = (inner for inner in ir.ops_in((op,)) if isinstance(inner, ir.If | ir.For | ir.While))
    guarded = {access.view for inner in branches for access in inner.accesses() if access.writes}

    def domain(axes: tuple[ir.Var, ...], shape: tuple[int, ...], views: list[tuple[ir.View, bool]]) -> Domain:
        loops, bounded, accesses = counted_loops(op, facts), facts.within(axes, shape), []
        for view, writes in dict.fromkeys(views):
            if view.buffer.scope is ir.Scope.FRAGMENT:
                indices = tuple(map(bounded.simplify, facts.expand(view.indices)))
                used = tuple((var, loops[var]) for var in dict.fromkeys(ir.find(indices, ir.Var)) if var in loops)
                accesses.append(FragmentAccess(view.buffer, indices, writes, used, writes and view in guarded))
        return Domain(op, axes, shape, list(dict.fromkeys(accesses)))

    if isinstance(op, ir.Parallel):
        return [domain(op.axes, op.shape, [(access.view, access.writes) for access in op.accesses()])]
    if not isinstance(op, ir.Reduce | ir.Scan):
        return []
    reads, writes = [(view, False) for view in op.srcs], [(view, True) for view in op.dsts]
    groups = [reads, writes] if isinstance(op, ir.Reduce) else [reads + writes]
    return [domain(ir.AXES[: len(views[0][0].shape)], views[0][0].shape, views) for views in groups]


def prime_digits(digit: ir.Digit) -> Iterator[ir.Digit]:
    """The same digit as several of prime extent, twos first."""
    extent, stride, prime = digit.extent, digit.stride, 2
    while extent > 1:
        if extent % prime:
            prime += 1
        else:
            yield ir.Digit(prime, digit.axis, stride)
            extent, stride = extent // prime, stride * prime


def _carried(
    threads: tuple[ir.Digit, ...],
    registers: tuple[ir.Digit, ...],
    rank: int,
    locate: Callable[[list[int]], list[int] | None],
    shape: tuple[int, ...],
) -> ir.Layout | None:
    """Carry digits to another shape, by seeing where `locate` takes one step of each."""
    if locate([0] * rank) != [0] * len(shape):
        return None
    groups: list[list[ir.Digit]] = []
    for digits in (threads, registers):
        groups.append([])
        for digit in (prime for whole in digits for prime in prime_digits(whole)):
            step = locate([digit.stride if axis == digit.axis else 0 for axis in range(rank)])
            moves = [ir.Digit(digit.extent, axis, stride) for axis, stride in enumerate(step or ()) if stride]
            if step is None or len(moves) > 1:
                return None
            groups[-1] += moves or [ir.Digit(digit.extent)] * (digits is threads)
    for axis, extent in enumerate(shape):
        reach = 1
        for digit in sorted((d for d in groups[0] + groups[1] if d.axis == axis), key=lambda d: d.stride):
            if digit.stride != reach:
                return None
            reach *= digit.extent
        if reach < extent:
            return None
    return ir.Layout.of(shape, *groups)
