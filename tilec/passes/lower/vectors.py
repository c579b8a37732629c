"""Find the accesses in a parallel loop that can move a run of neighbouring elements at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tilec import ir
from tilec.analysis.boxes import in_bounds, vector_width
from tilec.analysis.linear import Linear
from tilec.passes.lower.context import Context

LANE = ir.Var("lane")  # stands for the position within a run, until the loop over it exists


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
        self.length, self.axis, self.body = 1, LANE, loop.body
        lowest = loop.layout.registers[0] if loop.layout.registers else None
        if lowest and lowest.stride == 1 and lowest.axis is not None and loop.shape[lowest.axis] % lowest.extent == 0:
            self.axis = loop.axes[lowest.axis]
            self._lift(lowest.extent)

    def _lift(self, limit: int) -> None:
        facts, body = self.context.facts, self.loop.body
        inner = ir.defined_in(body)
        values = {var: value for var, value in facts.values.items() if var in inner}
        written = [[access.buffer.memory for access in op.accesses() if access.writes] for op in body]
        buffers = {access.buffer for access in self.loop.accesses()}
        changed = (b for b in buffers if b.scope is ir.Scope.FRAGMENT or any(b.memory in some for some in written))
        changing = inner.union([ir.REGISTER], changed)

        def liftable(element: ir.View) -> ir.View | None:
            view = ir.substitute(element, values)
            if view.buffer.scope not in (ir.Scope.SHARED, ir.Scope.GLOBAL) or changing.intersection(
                ir.find(view.indices, ir.Leaf)
            ):
                return None
            self.widths[view] = vector_width(view, self.axis, limit, facts)
            return view if self.widths[view] > 1 and not inner.intersection(ir.find(view.padding, ir.Leaf)) else None

        loads: list[dict[ir.View, ir.View]] = []
        stores: dict[int, ir.View] = {}
        for at, op in enumerate(body):
            sources = [] if op.blocks else [load.source for load in _certain_loads(op.operands)]
            fresh = [
                source for source in sources if not any(source.buffer.memory in earlier for earlier in written[:at])
            ]
            loads.append({source: view for source in fresh if (view := liftable(source))})
            if (
                isinstance(op, ir.Store | ir.Atomic)
                and _may_wait(op)
                and sum(op.target.buffer.memory in some for some in written) == 1
            ):
                is_last = not any(
                    a.buffer.memory == op.target.buffer.memory for later in body[at + 1 :] for a in later.accesses()
                )
                if is_last and (view := liftable(op.target)):
                    stores[at] = view
        chosen = [*(view for found in loads for view in found.values()), *stores.values()]
        self.length = max((self.widths[view] for view in chosen), default=1)

        def run(view: ir.View, arrays: dict[ir.View, ir.Buffer]) -> ir.View:
            array = ir.Buffer(f"{view.buffer.name}_run", view.dtype, (self.length,), ir.Scope.LOCAL)
            return arrays.setdefault(view, array)[LANE]

        ops = []
        for at, op in enumerate(body):
            lifted = {ir.Load(source): ir.Load(run(view, self.loads)) for source, view in loads[at].items()}
            op = ir.rewrite(op, lambda n, lifted=lifted: lifted.get(n, n) if isinstance(n, ir.Load) else n)  # type: ignore[misc]
            if at in stores and isinstance(op, ir.Store | ir.Atomic):
                self.verbs[stores[at]], value = (
                    ("store", op.value) if isinstance(op, ir.Store) else ("add", op.values[0])
                )
                op = ir.Store(run(stores[at], self.stores), value, location=op.location)
            ops.append(op)
        self.body = tuple(ops)

    def emit(self, body: ir.Block, lane: ir.Var, start: Mapping[ir.Var, ir.Expr]) -> None:
        """Emit the loads, `body` for each lane of the run, and the stores."""
        build = self.context.build
        body = ir.substitute(body, {LANE: lane})
        if self.length == 1:
            build.emit(*body)
            return
        places = {array: array[0] for array in (*self.loads.values(), *self.stores.values())}
        if len(body) == 1 and isinstance(copy := body[0], ir.Store) and isinstance(copy.value, ir.Load):
            # A plain copy goes straight to or from the registers that it is for.
            for run, other in ((copy.value.source, copy.target), (copy.target, copy.value.source)):
                if body and run.buffer in places and (first := self._run_start(other, lane)):
                    places[run.buffer], body = first, ()
        for array in places:
            if any(place.buffer is array for place in places.values()):
                build.emit(ir.Alloc(array))
        for view, array in self.loads.items():
            self._move("load", view, places[array], start)
        if body:
            build.emit(
                ir.For(lane, ir.const(0), ir.const(self.length), ir.const(1), body, annotations={"unroll": True})
            )
        for view, array in self.stores.items():
            self._move(self.verbs[view], view, places[array], start)

    def _run_start(self, element: ir.View, lane: ir.Var) -> ir.View | None:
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
            inside, count = run_in_bounds(element, width, context)
            if count is not None:
                context.build.intrinsic(f"tc::{verb}_some", count, *operands, *fill, template=(width,))
            elif inside != ir.TRUE:
                context.build.intrinsic(f"tc::{verb}_if", inside, *operands, *fill, template=(width,))
            else:
                context.build.intrinsic(f"tc::{verb}", *operands, template=(width,))


def run_in_bounds(first: ir.View, width: int, context: Context) -> tuple[ir.Expr, ir.Expr | None]:
    """Whether an aligned run starts within its array; and if it may cross the end, how many elements are left."""
    facts, extent = context.facts, first.buffer.shape[-1]
    inside = in_bounds(first, facts)
    if (
        first.padding is None
        or facts.is_multiple(extent, width)
        or facts.simplify(first.indices[-1] + width <= extent) == ir.TRUE
    ):
        return inside, None
    return inside, ir.select(inside, ir.cast(ir.call("min", extent - first.indices[-1], width), ir.i32), 0)


def _may_wait(op: ir.Store | ir.Atomic) -> bool:
    """Whether the write can be gathered into a run. Of atomics, that is a sum in an array, with no result."""
    return isinstance(op, ir.Store) or (
        op.kind == "add" and op.result is None and op.target.buffer.scope is ir.Scope.GLOBAL
    )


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
