"""Find the accesses in a parallel loop that can move a vector of neighbouring elements at once, and say why not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tilec import ir
from tilec.analysis.boxes import in_bounds, vector_width
from tilec.analysis.linear import Linear
from tilec.passes.lower.context import Context

LANE = ir.Var("lane")  # stands for the position within a vector, until the loop over it exists


class Vectors:
    """Rewrites the body to use a small local array in place of each such access, to be loaded before and stored after.

    Iterations are independent, so the only order to keep is that of one iteration's accesses to one buffer.
    """

    def __init__(self, context: Context, loop: ir.Parallel) -> None:
        assert loop.layout is not None
        self.context, self.loop = context, loop
        self.loads: dict[ir.View, ir.Buffer] = {}
        self.stores: dict[ir.View, ir.Buffer] = {}
        self.verbs: dict[ir.View, str] = {}  # for each of the stores: "store", or "add" if it is an atomic sum
        self.widths: dict[ir.View, int] = {}
        self.length, self.axis, self.limit, self.body = 1, LANE, 1, loop.body
        lowest = loop.layout.registers[0] if loop.layout.registers else None
        if lowest and lowest.stride == 1 and lowest.axis is not None and loop.shape[lowest.axis] % lowest.extent == 0:
            self.axis, self.limit = loop.axes[lowest.axis], lowest.extent
        if loop.layout.register_count > 1:
            self._lift()

    def _lift(self) -> None:
        chosen = self._choose()
        self.length = max((self.widths[view] for found in chosen for view in found.values()), default=1)

        def register(view: ir.View, arrays: dict[ir.View, ir.Buffer]) -> ir.View:
            array = ir.Buffer(f"{view.buffer.name}_vec{self.length}", view.dtype, (self.length,), ir.Scope.LOCAL)
            return arrays.setdefault(view, array)[LANE]

        ops = []
        for op, found in zip(self.loop.body, chosen, strict=True):
            lifted = {ir.Load(old): register(view, self.loads).load() for (old, reads), view in found.items() if reads}
            stored = [view for (_, reads), view in found.items() if not reads]
            if lifted:
                op = ir.rewrite(op, lambda n, lifted=lifted: lifted.get(n, n) if isinstance(n, ir.Load) else n)  # type: ignore[misc]
            if stored and isinstance(op, ir.Store | ir.Atomic):
                verb, value = ("store", op.value) if isinstance(op, ir.Store) else ("add", op.values[0])
                self.verbs[stored[0]] = verb
                op = ir.Store(register(stored[0], self.stores), value, location=op.location)
            ops.append(op)
        self.body = tuple(ops)

    def _choose(self) -> list[dict[tuple[ir.View, bool], ir.View]]:
        """For each op, its elements that join vectors, whether they are read, and their places in the loop's axes."""
        body, inner = self.loop.body, ir.defined_in(self.loop.body)
        values = {var: value for var, value in self.context.facts.values.items() if var in inner}
        written = [{access.buffer.memory for access in op.accesses() if access.writes} for op in body]
        buffers = {access.buffer for access in self.loop.accesses()}
        changed = (b for b in buffers if b.scope is ir.Scope.FRAGMENT or any(b.memory in some for some in written))
        changing = inner.union([ir.REGISTER], changed)

        def out_of_reach(at: int, access: ir.Access, view: ir.View) -> str | None:
            """Why it can't move to the start of the iteration, or to its end."""
            op, memory = body[at], access.buffer.memory
            if changing.intersection(ir.find(view.indices, ir.Leaf)) or inner & set(ir.find(view.padding, ir.Leaf)):
                return "its address depends on what the loop computes"
            if op.blocks or not (access.writes or ir.Load(access.view) in _certain_loads(op.operands)):
                return "the access is conditional, or in an inner loop"
            if any(memory in earlier for earlier in written[:at]):
                return "the iteration has already written to that memory"
            if access.writes and not _may_wait(op):
                return "of atomics, only a sum whose result is unused has a vector form"
            if access.writes and any(later.buffer.memory == memory for later in ir.accesses_in(body[at + 1 :])):
                return "the iteration goes on to use that memory"
            return None

        chosen: list[dict[tuple[ir.View, bool], ir.View]] = [{} for _ in body]
        for at, op in ((at, op) for at, outer in enumerate(body) for op in ir.ops_in((outer,))):
            for access in op.own_accesses():
                if access.buffer.scope in (ir.Scope.SHARED, ir.Scope.GLOBAL):
                    view = ir.substitute(access.view, values)
                    if reason := self._too_narrow(view) or out_of_reach(at, access, view):
                        self._decline(op, view, reason)
                    else:
                        chosen[at][access.view, not access.writes] = view
        return chosen

    def _too_narrow(self, view: ir.View) -> str | None:
        facts, loop = self.context.facts, self.loop
        self.widths[view] = vector_width(view, self.axis, self.limit, facts) if self.limit > 1 else 1
        if self.widths[view] > 1:
            return None
        steps = Linear.of(facts.expand(view.indices[-1])).terms if view.indices else {}
        along = [axis for axis in loop.axes if 1 in (steps.get(axis), steps.get(ir.cast(axis, ir.i64)))]
        if not along or any(ir.constant_of(stride) != 1 for stride in view.buffer.strides[-1:]):
            return "neighbouring iterations are not neighbours in memory"
        if all(vector_width(view, axis, loop.shape[loop.axes.index(axis)], facts) == 1 for axis in along):
            return "its rows or its offset are not known to be aligned"
        return "the loop's layout gives a thread no neighbouring elements"

    def _decline(self, op: ir.Op, view: ir.View, reason: str) -> None:
        """Only of an array that the loop goes through, and of which the variant assumes something."""
        array = view.buffer
        if (array.alignment or array.alias_group) and set(self.loop.axes) & set(ir.find(view.indices, ir.Var)):
            text = f"`{array.name}` moves one element at a time, because {reason}"
            self.context.remarks.append(ir.Remark(op.location, text))

    def emit(self, body: ir.Block, lane: ir.Var, start: Mapping[ir.Var, ir.Expr]) -> None:
        """Emit the loads, `body` for each lane of the vector, and the stores."""
        build = self.context.build
        body = ir.substitute(body, {LANE: lane})
        if self.length == 1:
            build.emit(*body)
            return
        places = {array: array[0] for array in (*self.loads.values(), *self.stores.values())}
        if len(body) == 1 and isinstance(copy := body[0], ir.Store) and isinstance(copy.value, ir.Load):
            # A plain copy goes straight to or from the registers that it is for.
            for carried, other in ((copy.value.source, copy.target), (copy.target, copy.value.source)):
                if body and carried.buffer in places and (first := self._first_register(other, lane)):
                    places[carried.buffer], body = first, ()
        for array in places:
            if any(place.buffer is array for place in places.values()):
                build.emit(ir.Alloc(array))
        for view, array in self.loads.items():
            self._move("load", view, places[array], start)
        if body:
            bounds = ir.const(0), ir.const(self.length), ir.const(1)
            build.emit(ir.For(lane, *bounds, body, annotations={"unroll": True}))
        for view, array in self.stores.items():
            self._move(self.verbs[view], view, places[array], start)

    def _first_register(self, element: ir.View, lane: ir.Var) -> ir.View | None:
        """If the element goes through neighbouring registers as the lane counts up, the first of them."""
        if element.buffer.scope is not ir.Scope.LOCAL or len(element.indices) != 1:
            return None
        rest = (Linear.of(self.context.facts.simplify(element.indices[0])) - Linear.of(lane)).expr()
        return None if lane in ir.find(rest, ir.Var) else element.buffer[rest]

    def _move(self, verb: str, view: ir.View, registers: ir.View, start: Mapping[ir.Var, ir.Expr]) -> None:
        context, width = self.context, self.widths[view]
        with context.count(self.length, "e", width) as offset:
            element = ir.substitute(view, {**start, self.axis: start[self.axis] + offset})
            operands = ir.Address(registers.buffer[registers.indices[0] + offset]), ir.Address(element.unchecked())
            operands = operands if verb == "load" else operands[::-1]
            fill = (element.padding,) if verb == "load" else ()
            inside, count = vector_in_bounds(element, width, context)
            if count is not None:
                context.build.intrinsic(f"tc::{verb}_some", count, *operands, *fill, template=(width,))
            elif inside != ir.TRUE:
                context.build.intrinsic(f"tc::{verb}_if", inside, *operands, *fill, template=(width,))
            else:
                context.build.intrinsic(f"tc::{verb}", *operands, template=(width,))


def vector_in_bounds(first: ir.View, width: int, context: Context) -> tuple[ir.Expr, ir.Expr | None]:
    """Whether an aligned vector starts within its array; and if it may cross the end, how many elements are left."""
    facts, extent = context.facts, first.buffer.shape[-1]
    inside = in_bounds(first, facts)
    is_whole = first.padding is None or facts.is_multiple(extent, width)
    if is_whole or facts.simplify(first.indices[-1] + width <= extent) == ir.TRUE:
        return inside, None
    return inside, ir.select(inside, ir.cast(ir.call("min", extent - first.indices[-1], width), ir.i32), 0)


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
