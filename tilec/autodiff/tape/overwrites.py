"""Let a kernel that overwrites what it reads have a gradient, given the arrays as they were before the launch.

Each read that a later write may spoil is moved to a further parameter, which holds the earlier values. If a write may
also come before it, the thread follows that element in a variable:

                                    element = x_before[i]
    x[i] = x[i] * x[i]      =>      x[i] = element = x_before[i] * x_before[i]
    x[i] = sin(x[i])                x[i] = element = sin(element)

The further parameter shares its array's gradient, so the chain of gradients through memory is as it was. Where neither
will do, `logs.py` takes over.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from tilec import ir
from tilec.autodiff.narrow import is_narrow
from tilec.autodiff.program import differentiate
from tilec.autodiff.replay import Overlap, Visit, overwritten_error, reading, visits_in
from tilec.autodiff.tape.logs import Log, counters_in, logs_for, reading_logs, writing_logs
from tilec.diagnostics import CompileError, Location


class Sharing(NamedTuple):
    """The parameters that one launch gives the same memory, where it writes through at least one of the two."""

    same: tuple[tuple[str, str], ...] = ()  # the first is exactly the second
    partly: tuple[tuple[str, str], ...] = ()


class Initial(NamedTuple):
    """A parameter for the values that an array had before the launch."""

    of: str
    location: Location | None  # of a read that needs them


class Derived(NamedTuple):
    """A backward program, and what it takes after the kernel's own parameters."""

    program: ir.Program
    initials: dict[str, Initial]
    logs: Sequence[Log] = ()
    logging: ir.Program | None = None  # the forward program that fills those


def differentiate_for_tape(program: ir.Program, wrt: Collection[str], sharing: Sharing, wide: bool) -> Derived:
    """For a program of one kernel. It takes the first way that works, as each asks more of the tape."""
    buffers = {param.name: param.buffer for param in program.params if isinstance(param, ir.ArrayParam)}
    (kernel,) = ir.substitute(program.kernels, {buffers[name]: buffers[other] for name, other in sharing.same})
    splitter = _Splitter(kernel, {(buffers[a], buffers[b]) for pair in sharing.partly for a, b in (pair, pair[::-1])})
    wrt = set(wrt) - {name for name, _ in sharing.same}

    for read in splitter.handed_over:  # its gradient would have to cross from one float32 workspace to another
        if is_narrow(read.access.buffer.dtype) and read.access.buffer.name in wrt:
            message = f"`{read.access.buffer.name}` holds 16-bit floats that are written through an overlapping view"
            raise CompileError(message, read.op.location, hint="pass the same view as both arguments")

    def changed(body: ir.Block, further: Iterable[ir.Buffer]) -> ir.Program:
        params = (*program.params, *map(ir.ArrayParam, further))
        return program.replace(params=params, kernels=(kernel.replace(body=body),))

    def checked(backward: ir.Program, lost: Iterable[Visit]) -> ir.Program:
        """`differentiate` knows nothing of the parameters that share memory."""
        read = set(ir.find(backward.kernels, ir.Buffer))
        for visit in (*lost, *splitter.read_anywhere):
            if visit.access.buffer in read and any(visit.access.buffer in pair for pair in splitter.partners):
                raise overwritten_error(visit.access.buffer.name, visit.op.location)
        return backward

    def as_it_is() -> Derived:
        return Derived(checked(differentiate(changed(kernel.body, ()), wrt, wide=wide), splitter.spoilt), {})

    def from_initial_values() -> Derived:
        stand_for = {earlier: own for own, earlier in splitter.earlier.items()}
        backward = differentiate(changed(splitter.block(kernel.body), stand_for), wrt, wide=wide, stand_for=stand_for)
        initials = {earlier.name: Initial(own.name, splitter.locations[own]) for earlier, own in stand_for.items()}
        return Derived(checked(backward, splitter.unplaced), initials)

    def from_logs(counters: Sequence[Visit] = ()) -> Derived:
        logs = logs_for(kernel, [*splitter.spoilt, *counters])
        further, logged = [log.buffer for log in logs], {log.read.op for log in logs if log.result is None}
        backward = differentiate(changed(reading_logs(kernel.body, logs), further), wrt, wide=wide)
        checked(backward, (visit for visit in splitter.spoilt if visit.op not in logged))
        return Derived(backward, {}, logs, changed(writing_logs(kernel.body, logs), further))

    ways: list[Callable[[], Derived]] = [as_it_is, *([from_initial_values, from_logs] if splitter.spoilt else [])]
    if counters := counters_in(kernel, splitter.visits):
        ways.append(lambda: from_logs(counters))
    for way in ways[:-1]:
        with contextlib.suppress(CompileError):
            return way()
    return ways[-1]()


class _Splitter:
    def __init__(self, kernel: ir.Kernel, partners: set[tuple[ir.Buffer, ir.Buffer]]) -> None:
        self.kernel, self.partners = kernel, partners
        self.visits = list(visits_in(kernel.body))
        self.is_threadwise = not any(op.collective for op in ir.ops_in(kernel.body))
        self.anyone, self.own = Overlap([kernel]), Overlap([kernel], one_thread=self.is_threadwise)
        self.order = {op: position for position, op in enumerate(ir.ops_in(kernel.body))}
        self.earlier: dict[ir.Buffer, ir.Buffer] = {}
        self.locations: dict[ir.Buffer, Location | None] = {}
        self.sources: dict[ir.Op, dict[ir.View, ir.View]] = {}  # what each op reads instead
        self.cells: dict[ir.View, ir.View] = {}  # the variable of each element that is followed
        self.starts: dict[ir.Op | None, list[ir.View]] = {}  # the elements that are followed from each op on
        self.open: list[ir.View] = []
        self.spoilt: list[Visit] = []  # the reads that a later write may reach
        self.handed_over: list[Visit] = []  # the reads of what was written through another parameter
        self.unplaced: list[Visit] = []  # those of them that have no other source
        for position, visit in enumerate(self.visits):
            if visit.access.mode is ir.Mode.READ:
                self.place(visit, position)
        self.read_anywhere = [  # by a hand-written adjoint
            Visit(op, ir.Access(array[(0,) * len(array.shape)], ir.Mode.READ), ())
            for op in ir.find(kernel.body, ir.WithAdjoint)
            for array in op.arrays
        ]

    def writes(self, buffer: ir.Buffer) -> Iterator[tuple[int, Visit]]:
        for position, visit in enumerate(self.visits):
            other = visit.access.buffer
            if visit.access.writes and (other is buffer or (other, buffer) in self.partners):
                yield position, visit

    def place(self, read: Visit, position: int) -> None:
        view = read.access.view
        writes = list(self.writes(view.buffer))
        if any(
            write.access.buffer is not view.buffer and self.own.meets(write, read, at < position)
            for at, write in writes
        ):
            self.handed_over.append(read)
        if view.buffer.absolute or not any(self.anyone.meets(read, write, at > position) for at, write in writes):
            return
        self.spoilt.append(read)
        if not any(self.own.meets(write, read, at < position) for at, write in writes):
            self.sources.setdefault(read.op, {})[view] = view.replace(buffer=self.earlier_buffer(read))
        elif (cell := self.follow(read, [write for _, write in writes])) is not None:
            self.sources.setdefault(read.op, {})[view] = cell
        else:
            self.unplaced.append(read)

    def earlier_buffer(self, read: Visit) -> ir.Buffer:
        if (buffer := read.access.buffer) not in self.earlier:
            name, extents = f"{buffer.name}.before", [None] * len(buffer.shape)
            self.earlier[buffer] = ir.global_buffer(name, buffer.dtype, extents, location=buffer.location)
            self.locations[buffer] = read.op.location
        return self.earlier[buffer]

    def follow(self, read: Visit, writes: list[Visit]) -> ir.View | None:
        """A variable for the element, if that is untouched until its indices are known, and no other thread's."""
        element = self.own.facts.expand(read.access.view)
        is_plain = all(isinstance(write.op, ir.Store) or _is_addition(write.op) for write in writes)
        is_plain &= all(write.access.buffer is element.buffer for write in writes)
        if not (self.is_threadwise and is_plain) or element.padding is not None or ir.find(element.indices, ir.Load):
            return None
        if element not in self.cells:
            start, loops = _last_definition(self.kernel.body, set(ir.find(element.indices, ir.Var)), ())
            first = Visit(start or read.op, ir.Access(element, ir.Mode.READ), loops)
            if start and any(
                self.own.meets(write, first, self.order[write.op] < self.order[start]) for write in writes
            ):
                return None
            self.earlier_buffer(read)
            self.cells[element] = ir.Buffer("element", element.dtype, (), ir.Scope.LOCAL)[()]
            self.starts.setdefault(start, []).append(element)
        return self.cells[element]

    def block(self, block: ir.Block, owner: ir.Op | None = None) -> ir.Block:
        build, outer = ir.Builder(self.kernel.location), len(self.open)
        self.begin(build, owner)
        for op in block:
            build.location = op.location
            changed = op.map_blocks(lambda inner, op=op: self.block(inner, op))
            if sources := self.sources.get(op):
                changed = reading(changed, sources)
            self.emit(build, changed)
            if not op.blocks:
                self.begin(build, op)
        del self.open[outer:]
        return build.finish()

    def begin(self, build: ir.Builder, op: ir.Op | None) -> None:
        for element in self.starts.get(op, ()):
            build.emit(ir.Alloc(self.cells[element].buffer))
            build.store(self.cells[element], self.earlier[element.buffer][element.indices].load())
            self.open.append(element)

    def emit(self, build: ir.Builder, op: ir.Op) -> None:
        """The op, and what it does to the elements that are followed."""
        if not isinstance(op, ir.Store | ir.Atomic) or all(e.buffer is not op.target.buffer for e in self.open):
            build.emit(op)
            return
        target = op.target.replace(indices=tuple(map(build.let, op.target.indices)))
        value = build.let(op.value if isinstance(op, ir.Store) else op.values[0])
        changes = {"value": value} if isinstance(op, ir.Store) else {"values": (value,)}
        build.emit(op.replace(target=target, **changes))
        written = self.own.facts.expand(op.target)
        for element in self.open:
            if element.buffer is target.buffer and not self.own.apart(element, written, None):
                axes = zip(element.indices, written.indices, target.indices, strict=True)
                tests = [ir.call("eq", ir.cast(a, ir.i64), ir.cast(at, ir.i64)) for a, b, at in axes if a != b]
                with build.when(ir.all_of(tests)):
                    cell = self.cells[element]
                    new = value if isinstance(op, ir.Store) else cell.load() + value
                    build.emit(ir.Store(cell, new, no_gradient=op.no_gradient))


def _is_addition(op: ir.Op) -> bool:
    return isinstance(op, ir.Atomic) and op.kind == "add"


def _last_definition(
    block: ir.Block, variables: set[ir.Var], loops: tuple[ir.Op, ...]
) -> tuple[ir.Op | None, tuple[ir.Op, ...]]:
    """The last op that defines one of the variables, if any does, and the loops around what follows it."""
    found: tuple[ir.Op | None, tuple[ir.Op, ...]] = None, ()
    for op in block:
        inside = (*loops, op) if isinstance(op, ir.For | ir.While) else loops
        if not variables.isdisjoint(op.defined):
            found = op, inside
        for inner in op.blocks:
            if (deeper := _last_definition(inner, variables, inside))[0]:
                found = deeper
    return found
