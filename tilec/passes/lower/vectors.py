"""Lift a parallel loop's accesses out of its body, as vectors and with many in flight; or say why not."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tilec import ir
from tilec.analysis.accesses import Pattern
from tilec.analysis.boxes import in_bounds
from tilec.analysis.linear import Linear
from tilec.analysis.windows import (
    LANE,
    SLIDING_ROWS,
    Window,
    is_nibble,
    run_lengths,
    stores_nibbles,
    successors,
    windows_of,
)
from tilec.passes.lower.context import Context

MEMBER = ir.Var("member")  # stands for the position of a run within its batch, until the loop over it exists
BATCH_REGISTERS = 16  # that loads may hold, ahead of the stores
WORD = 4  # bytes of a register

Start = Mapping[ir.Var, ir.Expr]  # the coordinates of a run's first iteration


class Use(NamedTuple):
    """An access that may move to the start of its iteration, or to the end."""

    verb: str  # "load", "store", or "add" for an atomic sum
    view: ir.View  # over the loop's axes


class Carrier(NamedTuple):
    """The local array that stands in for a window; or for one load that only goes early."""

    verb: str
    source: Window | ir.View
    size: int  # for each run

    @property
    def views(self) -> list[ir.View]:
        return [self.source] if isinstance(self.source, ir.View) else [strand.view for strand in self.source.strands]

    @property
    def registers(self) -> int:
        widths = [1] * self.size if isinstance(self.source, ir.View) else self.source.vectors.values()
        return sum(math.ceil(width * self.views[0].dtype.size / WORD) for width in widths)


class Vectors:
    """A thread takes its iterations in runs of `length`, and those in batches. The body works on carriers, which are
    loaded before a batch and stored after each run.

    Iterations are independent, so the only order to keep is that of one iteration's accesses to one element.
    """

    def __init__(self, context: Context, loop: ir.Parallel) -> None:
        assert loop.layout is not None
        self.context, self.loop, self.layout = context, loop, loop.layout
        self.axis, self.limit = ir.Var("none"), 1
        lowest = loop.layout.registers[0] if loop.layout.registers else None
        if lowest and lowest.stride == 1 and lowest.axis is not None and loop.shape[lowest.axis] % lowest.extent == 0:
            self.axis, self.limit = loop.axes[lowest.axis], lowest.extent
        found = list(self._accesses())
        movable = [(at, access, use) for at, _, access, use, obstacle in found if not obstacle]
        uses = list(dict.fromkeys(use for _, _, use in movable))
        self.length, carriers = self._longest_useful_run(uses)
        self.batch = 1
        if self.layout.register_count > 1 and self._stores_hold_up_loads(uses):
            carriers += self._early_loads(uses, carriers)
            self.batch = self._batch(sum(carrier.registers for carrier in carriers if carrier.verb == "load"))
        self.handed_on = self._handed_on(carriers)
        if self.handed_on:
            self.batch = math.gcd(self.layout.registers[1].extent, SLIDING_ROWS)
        self.arrays = {carrier: self._array(carrier) for carrier in carriers}
        self.body = self._lifted(movable)

        wide = {Use(c.verb, view) for c in carriers if isinstance(c.source, Window) for view in c.views}
        for _, op, _, use, obstacle in found:
            if obstacle or use not in wide:
                self._decline(op, use, obstacle, [other.view for *_, other, _ in found if other.verb == use.verb])

    def _accesses(self) -> Iterator[tuple[int, ir.Op, ir.Access, Use, str | None]]:
        """Each with its position in the body, its op, and why it can't move."""
        body, facts, inner = self.loop.body, self.context.facts, ir.defined_in(self.loop.body)
        values = {var: value for var, value in facts.values.items() if var in inner}
        written = {access.buffer.memory for access in self.loop.accesses() if access.writes}
        buffers = {access.buffer for access in self.loop.accesses()}
        changing = inner.union(
            [ir.REGISTER], (b for b in buffers if b.scope is ir.Scope.FRAGMENT or b.memory in written)
        )

        def meets(access: ir.Access, others: Iterator[ir.Access]) -> bool:
            return any(
                other.buffer is not access.buffer
                or Pattern.of(access.view, facts).may_meet(Pattern.of(other.view, facts), lambda v: v not in changing)
                for other in others
                if other.buffer.memory == access.buffer.memory
            )

        def obstacle(at: int, access: ir.Access, view: ir.View) -> str | None:
            op = body[at]
            if changing.intersection(ir.find(view.indices, ir.Leaf)) or inner & set(ir.find(view.padding, ir.Leaf)):
                return "its address depends on what the loop computes"
            if op.blocks or not (access.writes or ir.Load(access.view) in _certain_loads(op.operands)):
                return "the access is conditional, or in an inner loop"
            if _is_array(view) and _synchronises(body[at + 1 :] if access.writes else body[:at]):
                return "it would cross a fence or a wait"
            if meets(access, (earlier for earlier in ir.accesses_in(body[:at]) if earlier.writes)):
                return "the iteration has already written to that memory"
            if access.writes and not _may_wait(op):
                return "of atomics, only a sum whose result is unused has a vector form"
            if access.writes and meets(access, iter(ir.accesses_in(body[at + 1 :]))):
                return "the iteration goes on to use that memory"
            return None

        for at, op in ((at, op) for at, outer in enumerate(body) for op in ir.ops_in((outer,))):
            for access in op.own_accesses():
                if access.buffer.scope in (ir.Scope.SHARED, ir.Scope.GLOBAL) and not (access.writes and is_nibble(op)):
                    verb = "load" if not access.writes else "add" if isinstance(op, ir.Atomic) else "store"
                    view = ir.substitute(access.view, values)
                    yield at, op, access, Use(verb, view), obstacle(at, access, view)

    def _longest_useful_run(self, uses: list[Use]) -> tuple[int, list[Carrier]]:
        """Runs are halved while that narrows no vector. Halves of bytes are joined later, within a run."""
        *shorter, length = run_lengths(self.limit)
        shorter *= not stores_nibbles(self.loop)
        carriers = self._carriers(uses, length)
        while shorter and _widths(fewer := self._carriers(uses, shorter[-1])) == _widths(carriers):
            length, carriers = shorter.pop(), fewer
        return length, carriers

    def _carriers(self, uses: list[Use], length: int) -> list[Carrier]:
        return [
            Carrier(verb, window, len(window.offsets))
            for verb in ("load", "store", "add")
            for window in windows_of(
                (use.view for use in uses if use.verb == verb), self.axis, length, self.context.facts, verb == "load"
            )
            if max(window.vectors.values()) > 1
        ]

    def _stores_hold_up_loads(self, uses: list[Use]) -> bool:
        """The C++ compiler moves no load above a store that may overlap it, or above the branch of a checked one."""
        loaded = {use.view.buffer.memory for use in uses if use.verb == "load" and _is_array(use.view)}
        stored = [access.view for access in self.loop.accesses() if access.writes and _is_array(access.view)]
        is_checked = self.layout.is_padded or any(in_bounds(view, self.context.facts) != ir.TRUE for view in stored)
        return bool(loaded and stored) and (is_checked or any(view.buffer.memory in loaded for view in stored))

    def _early_loads(self, uses: list[Use], carriers: list[Carrier]) -> list[Carrier]:
        carried = {view for carrier in carriers if carrier.verb == "load" for view in carrier.views}
        views = (use.view for use in uses if use.verb == "load" and use.view not in carried and _is_array(use.view))
        moving = ((view, set(ir.find(view.indices, ir.Var))) for view in views)
        return [
            Carrier("load", view, self.length if self.axis in used else 1)
            for view, used in moving
            if not used.isdisjoint(self.loop.axes)
        ]

    def _handed_on(self, carriers: list[Carrier]) -> dict[Carrier, Carrier]:
        """If a thread's runs go down a column: the loads that take what another loaded for the run before."""
        match self.layout.registers:
            case (_, ir.Digit(extent, int(down), 1), *_) if self.length == self.limit > 1 and extent % 2 == 0:
                written = {access.buffer.memory for access in self.loop.accesses() if access.writes}
                loads = {
                    carrier.source: carrier
                    for carrier in carriers
                    if isinstance(carrier.source, Window) and carrier.views[0].buffer.memory not in written
                }
                pairs = successors(list(loads), self.loop.axes[down], self.context.facts).items()
                if any(one != other for one, other in pairs):
                    return {loads[one]: loads[other] for one, other in pairs}
        return {}

    def _batch(self, registers: int) -> int:
        most = 1 << (max(1, BATCH_REGISTERS // registers).bit_length() - 1) if registers else 1
        return min(most, self.layout.register_count // self.length)

    def _array(self, carrier: Carrier) -> ir.Buffer:
        buffer, is_load = carrier.views[0].buffer, carrier.verb == "load"
        name = f"{buffer.name}_vec{carrier.size}" if isinstance(carrier.source, Window) else f"{buffer.name}_early"
        return ir.Buffer(name, buffer.dtype, (carrier.size * (self.batch if is_load else 1),), ir.Scope.LOCAL)

    def _register(self, carrier: Carrier, position: ir.Operand) -> ir.View:
        is_batched = carrier.verb == "load" and self.batch > 1
        return self.arrays[carrier][MEMBER * carrier.size + position if is_batched else position]

    def _lifted(self, movable: list[tuple[int, ir.Access, Use]]) -> ir.Block:
        registers = {}
        for carrier in self.arrays:
            if isinstance(window := carrier.source, Window):
                for strand in window.strands:
                    place = self.context.facts.simplify(strand.position - window.offsets[0])
                    registers[Use(carrier.verb, strand.view)] = self._register(carrier, place)
            else:
                registers[Use("load", window)] = self._register(carrier, LANE if carrier.size > 1 else 0)
        ops = []
        for position, op in enumerate(self.loop.body):
            own = [(access, registers[use]) for at, access, use in movable if at == position and use in registers]
            if lifted := {ir.Load(access.view): register.load() for access, register in own if not access.writes}:
                op = ir.rewrite(op, lambda n, lifted=lifted: lifted.get(n, n) if isinstance(n, ir.Load) else n)  # type: ignore[misc]
            for register in (register for access, register in own if access.writes):
                op = ir.Store(register, op.value if isinstance(op, ir.Store) else op.values[0], location=op.location)  # type: ignore[attr-defined]
            ops.append(op)
        return tuple(ops)

    def _decline(self, op: ir.Op, use: Use, obstacle: str | None, others: list[ir.View]) -> None:
        """Only of an array that the loop goes through, and of which the variant assumes something."""
        array, loop = use.view.buffer, self.loop
        is_traversed = self.layout.register_count > 1 and set(loop.axes) & set(ir.find(use.view.indices, ir.Var))
        if not ((array.alignment or array.alias_group) and is_traversed):
            return

        def windows(axis: ir.Var, length: int) -> Iterator[Window]:
            found = windows_of((view for view in others if view.buffer is array), axis, length, self.context.facts)
            holding = (window for window in found if any(strand.view == use.view for strand in window.strands))
            return (window for window in holding if len(window.offsets) > 1 and not window.has_gaps)

        def is_wide(window: Window) -> bool:
            return max(window.vectors.values()) > 1

        moving = [(a, n) for a, n in zip(loop.axes, loop.shape, strict=True) if a in ir.find(use.view.indices, ir.Var)]
        if obstacle and any(map(is_wide, windows(self.axis, run_lengths(self.limit)[-1]))):
            reason = obstacle
        elif not any(window for axis, _ in moving for window in windows(axis, 2)):
            reason = "neighbouring iterations are not neighbours in memory"
        elif not any(is_wide(window) for axis, n in moving for window in windows(axis, run_lengths(n)[-1])):
            reason = "its rows or its offset are not known to be aligned"
        else:
            reason = "the loop's layout gives a thread no neighbouring elements"
        self.context.remarks.append(
            ir.Remark(op.location, f"`{array.name}` moves one element at a time, because {reason}")
        )

    def begin_batch(self) -> None:
        self.context.build.emit(*(ir.Alloc(array) for carrier, array in self.arrays.items() if carrier.verb == "load"))

    def load(self, start: Start, member: ir.Expr) -> None:
        build = self.context.build
        for carrier in (carrier for carrier in self.arrays if carrier.verb == "load"):
            giver = self.handed_on.get(carrier)
            with build.when(ir.call("eq", member, 0) if giver else ir.TRUE):
                self._move(carrier, ir.substitute(self._register(carrier, 0), {MEMBER: member}), start)
            if giver:
                with build.when(member > 0), self.context.count(carrier.size, "e") as lane:
                    kept = ir.substitute(self._register(giver, lane), {MEMBER: member - 1})
                    build.store(ir.substitute(self._register(carrier, lane), {MEMBER: member}), kept.load())

    def emit(self, body: ir.Block, lane: ir.Var, start: Start, member: ir.Expr) -> None:
        """One run: its loads unless they came with the batch's, `body` for each lane, and its stores."""
        build = self.context.build
        body = ir.substitute(body, {LANE: lane if self.length > 1 else ir.const(0), MEMBER: member})
        places = {carrier: self._register(carrier, 0) for carrier in self.arrays}
        if self.batch > 1:
            places = {carrier: place for carrier, place in places.items() if carrier.verb != "load"}
        elif direct := self._direct(body, lane):
            places, body = places | direct, ()
        build.emit(*(ir.Alloc(self.arrays[c]) for c, place in places.items() if place.buffer is self.arrays[c]))
        for carrier in (carrier for carrier in places if carrier.verb == "load"):
            self._move(carrier, places[carrier], start)
        loop = ir.For(lane, ir.const(0), ir.const(self.length), ir.const(1), body, annotations={"unroll": True})
        build.emit(*(loop,) if body and self.length > 1 else body)
        for carrier in (carrier for carrier in places if carrier.verb != "load"):
            self._move(carrier, places[carrier], start)

    def _direct(self, body: ir.Block, lane: ir.Var) -> dict[Carrier, ir.View]:
        """A plain copy of a vector goes straight to or from the registers that it is for."""
        carriers = {array[lane]: carrier for carrier, array in self.arrays.items() if carrier.size == self.length}
        match body:
            case (ir.Store(target, ir.Load(source)),):
                for carried, other in ((source, target), (target, source)):
                    if carried in carriers and other.buffer.scope is ir.Scope.LOCAL and len(other.indices) == 1:
                        rest = (Linear.of(self.context.facts.simplify(other.indices[0])) - Linear.of(lane)).expr()
                        if lane not in ir.find(rest, ir.Var) and not ir.find(rest, ir.Load):
                            return {carriers[carried]: other.buffer[rest]}
        return {}

    def _move(self, carrier: Carrier, registers: ir.View, start: Start) -> None:
        def element(view: ir.View, lane: ir.Operand) -> ir.View:
            return ir.substitute(view, {axis: at + lane if axis is self.axis else at for axis, at in start.items()})

        if isinstance(window := carrier.source, ir.View):
            with self.context.count(carrier.size, "e") as lane:
                self.context.build.store(registers.buffer[registers.indices[0] + lane], element(window, lane).load())
            return
        for offset, width in window.vectors.items():
            place = registers.buffer[registers.indices[0] + (offset - window.offsets[0])]
            first = element(*window.element_at(offset))
            move_vector(self.context, carrier.verb, place, first, width, window.strands[0].first_axis)


def _widths(carriers: list[Carrier]) -> dict[Use, int]:
    windows = ((carrier.verb, carrier.source) for carrier in carriers if isinstance(carrier.source, Window))
    return {Use(verb, s.view): max(window.vectors.values()) for verb, window in windows for s in window.strands}


def _is_array(view: ir.View) -> bool:
    return view.buffer.scope is ir.Scope.GLOBAL


def _synchronises(block: ir.Block) -> bool:
    spins = any(_is_array(access.view) for loop in ir.find(block, ir.While) for access in loop.accesses())
    return spins or any(op.effects.orders_memory for op in ir.find(block, ir.Intrinsic))


def move_vector(context: Context, verb: str, registers: ir.View, first: ir.View, width: int, axis: int) -> None:
    build = context.build
    if width == 1 and verb == "add":
        build.emit(ir.Atomic("add", first, (registers.load(),)))
    elif width == 1:
        build.store(*((registers, first.load()) if verb == "load" else (first, registers.load())))
    else:
        is_plain = verb == "load" and not context.is_repeated  # steps gain only where a loop keeps their start
        ends = [ir.Address(registers), (ir.Address if is_plain else context.address)(first.unchecked())]
        operands = ends if verb == "load" else ends[::-1]
        fill = (first.padding,) if verb == "load" else ()
        inside, count = vector_in_bounds(first, width, context, axis)
        if count is not None:
            build.intrinsic(f"tc::{verb}_some", count, *operands, *fill, template=(width,))
        elif inside != ir.TRUE:
            build.intrinsic(f"tc::{verb}_if", inside, *operands, *fill, template=(width,))
        else:
            build.intrinsic(f"tc::{verb}", *operands, template=(width,))


def vector_in_bounds(first: ir.View, width: int, context: Context, axis: int = -1) -> tuple[ir.Expr, ir.Expr | None]:
    """Whether an aligned vector starts within its array; and if it may cross the end, how many elements are left.

    The axes from `axis` on count as one row.
    """
    facts, (extent, *short), (index, *within) = context.facts, first.buffer.shape[axis:], first.indices[axis:]
    inside, size, passed = in_bounds(first, facts), math.prod(short), ir.flatten(within, short)
    rows = zip(first.indices[:axis], first.buffer.strides, strict=False)
    is_peeled = any(facts.divisor(row) * facts.divisor(pitch) % width for row, pitch in rows)
    is_whole = first.padding is None or (facts.is_multiple(extent * size, width) and not is_peeled)
    if is_whole or facts.simplify(index + ir.ceil_div(passed + width, size) <= extent) == ir.TRUE:
        return inside, None
    left = ir.call("min", extent - index, width)
    left = ir.call("min", left * size - passed, width) if short else left
    return inside, ir.select(inside, ir.cast(left, ir.i32), 0)


def _may_wait(op: ir.Op) -> bool:
    """Whether the write can be gathered into a vector. Of atomics, that is a sum in an array, with no result."""
    if isinstance(op, ir.Atomic):
        return op.kind == "add" and op.result is None and op.target.buffer.scope is ir.Scope.GLOBAL
    return isinstance(op, ir.Store)


def _certain_loads(tree: Any) -> Iterator[ir.Load]:
    """The loads that are safe to do early: those that always happen, and those that check their own bounds."""
    if isinstance(tree, ir.Load):
        yield tree
    elif isinstance(tree, ir.Call) and tree.name in ("select", "and", "or"):
        yield from _certain_loads(tree.args[0])
        bounded = (load for load in ir.find(tree.args[1:], ir.Load) if load.source.padding is not None)
        yield from (load for load in bounded if not ir.find(load.source, ir.Load))
    elif isinstance(tree, ir.Node | tuple):
        for part in tree if isinstance(tree, tuple) else tree.parts().values():
            yield from _certain_loads(part)
