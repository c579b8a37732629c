"""A parallel loop becomes each thread's loops over its own registers.

                                        for r in range(4)
parallel i, j in 32x64                    let i = r * 8 + thread // 16;  let j = thread % 16 * 4
  t[i, j] = x[row + i, j] * 2.0    =>     tc::load<4>(x_vec4, &x[row + i, j])
                                          for e in range(4): t[r * 4 + e] = x_vec4[e] * 2.0
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.windows import Window, serial_run
from tilec.canonicalize.loops import is_independent
from tilec.passes.layout.conversions import has_side_effects
from tilec.passes.lower.context import Context
from tilec.passes.lower.vectors import Vectors

MOST_REGISTERS = 512  # beyond that a fragment is in local memory anyway, and unrolling only costs time
MOST_UNROLLED_ACCESSES = 16
ACCESS_REGISTERS = 8  # for a vector, its address and its bounds
LONGEST_GUARD = 120  # nodes, of a test that goes round vectors


def lower_loop(context: Context, loop: ir.Parallel) -> None:
    assert loop.layout is not None
    layout, build = loop.layout, context.build
    scopes = {access.buffer.scope for access in loop.accesses()}
    in_registers = ir.Scope.FRAGMENT in scopes or ir.REGISTER in ir.find(loop, ir.Var)
    unroll = layout.register_count <= MOST_REGISTERS if in_registers else None
    body = ir.rewrite(loop.body, lambda node: _by_register(node, loop, context))

    with build.when(layout.is_first_replica(ir.THREAD) if has_side_effects(loop) else ir.const(True)):
        if not layout.is_padded and set(loop.axes).isdisjoint(ir.find(body, ir.Var)):
            with context.count(layout.register_count, "i", unroll=bool(unroll)) as register:
                digits = ir.digit_values(register, [digit.extent for digit in layout.registers])
                build.emit(*_for_register(context, loop, body, digits, register, {}))
            return
        for guard, vectors in _guarded_parts(context, loop.replace(body=body)):
            _lower_runs(context, vectors, guard, unroll)


def with_serial_vectors(context: Context, block: ir.Block) -> ir.Block:
    """A thread's own loop over neighbouring elements is a parallel loop for a thread group of one.

    for j in range(8)                      tc::load<8>(x_vec8, &x[thread * 8])
      total = total + x[thread * 8 + j]    for e in range(8): total = total + x_vec8[e]

    Only its accesses to shared and global memory need be independent: the body still runs in order.
    """
    written = {op.var for op in ir.find(context.kernel.body, ir.For)}

    def vectorised(op: ir.Op) -> ir.Op | list[ir.Op]:
        if not (isinstance(op, ir.For) and op.var in written and (loop := _as_parallel(op, context.facts))):
            return op
        remarks, context.remarks = context.remarks, []
        parts, context.remarks = _guarded_parts(context, loop), remarks
        if len(parts) > 1 or not _widens(parts[0][1]):
            return op
        local = tuple(access.view.indices for access in op.accesses() if access.buffer.scope is ir.Scope.LOCAL)
        in_registers = op.var in ir.find(context.facts.expand(local), ir.Var)
        with context.build.collect() as ops:
            context.build.location = op.location
            _lower_runs(context, parts[0][1], parts[0][0], loop.shape[0] <= MOST_REGISTERS if in_registers else None)
        return ops

    return ir.rewrite_ops(block, vectorised)


def _as_parallel(loop: ir.For, facts: Facts) -> ir.Parallel | None:
    accesses = [access for access in loop.accesses() if access.buffer.scope in (ir.Scope.SHARED, ir.Scope.GLOBAL)]
    columns = facts.expand(tuple(access.view.indices[-1:] for access in accesses))
    if loop.var not in ir.find(columns, ir.Var) or (trips := serial_run(loop, facts)) < 2:
        return None
    own = {access.buffer for access in loop.accesses()} - {access.buffer for access in accesses}
    spelt_out = ir.rewrite(loop, lambda node: facts.expand(node) if isinstance(node, ir.View) else node)
    if not is_independent(ir.substitute(spelt_out, {ir.THREAD: ir.Var("thread")}), facts, apart_from=own):
        return None
    axis, layout = ir.Var(loop.var.name), ir.Layout.of((trips,), [], [ir.Digit(trips, 0, 1)])
    body = ir.clone(loop.body, {loop.var: loop.start + axis})
    facts.learn((parallel := ir.Parallel((axis,), (trips,), body, layout, location=loop.location),))
    return parallel


def _widens(vectors: Vectors) -> bool:
    return any(isinstance(carrier.source, Window) for carrier in vectors.arrays)


def _guarded_parts(context: Context, loop: ir.Parallel) -> list[tuple[ir.Expr, Vectors]]:
    """A test that is the same for a whole vector, such as `row < n`, goes round it. Each side then has its own loop."""
    earlier, parts = len(context.remarks), []
    for guard, side in _sides(loop):
        context.facts.learn(side)
        parts.append((guard, Vectors(context, loop.replace(body=side))))
    if any(_widens(vectors) for _, vectors in parts) and not any(vectors.handed_on for _, vectors in parts):
        return parts
    del context.remarks[earlier:]
    return [(ir.TRUE, Vectors(context, loop))]


def _sides(loop: ir.Parallel) -> list[tuple[ir.Expr, ir.Block]]:
    assert loop.layout is not None
    match loop.body, loop.layout.registers:
        case (*lets, ir.If(test, then, otherwise)), (ir.Digit(_, int(along), 1), *_):
            while len(then) == 1 and isinstance(inner := then[0], ir.If) and not (otherwise or inner.otherwise):
                test, then = ir.call("and", test, inner.condition), inner.then
            for let in reversed(lets):
                if not isinstance(let, ir.Let) or test.length + let.value.length > LONGEST_GUARD:
                    return []
                test = ir.substitute(test, {let.var: let.value})
            written = {access.buffer.memory for access in loop.accesses() if access.writes}
            is_fixed = all(load.source.buffer.memory not in written for load in ir.find(test, ir.Load))
            if is_fixed and {loop.axes[along], ir.REGISTER}.isdisjoint(ir.find(test, ir.Var)):
                sides = ((test, then), (ir.call("not", test), otherwise))
                return [(guard, ir.clone((*lets, *side))) for guard, side in sides if side]
    return []


def _lower_runs(context: Context, vectors: Vectors, guard: ir.Expr, unroll: bool | None) -> None:
    loop, layout, build = vectors.loop, vectors.layout, context.build
    names, extents = [axis.name for axis in loop.axes], [digit.extent for digit in layout.registers]

    def when_wanted(start: list[ir.Expr], digits: list[ir.Expr]) -> AbstractContextManager[Any]:
        position = dict(zip(loop.axes, start, strict=True))
        (test,) = _for_register(context, loop, (ir.If(guard, ()),), digits, ir.const(0), position)
        return build.when(*test.operands)

    def run(start: list[ir.Expr], outer: list[ir.Expr], member: ir.Expr) -> None:
        lane = ir.Var("e")
        context.facts.ranges[lane] = (0, vectors.length - 1)
        first = dict(zip(loop.axes, start, strict=True))
        digits, position = list(outer), dict(first)
        if vectors.length > 1:
            digits[0] += lane
            position[vectors.axis] += lane
        body = _for_register(context, loop, vectors.body, digits, ir.flatten(digits[::-1], extents[::-1]), position)
        with when_wanted(start, outer):
            vectors.emit(body, lane, first, member)

    if vectors.batch == 1:
        with each_vector(context, layout, names, vectors.length, unroll) as (start, outer):
            run(start, outer, ir.const(0))
        return
    with context.count(layout.register_count // vectors.length, "batch", vectors.batch, bool(unroll)) as batch:
        vectors.begin_batch()
        with _each_member(context, vectors, names, batch) as (start, outer, member), when_wanted(start, outer):
            vectors.load(dict(zip(loop.axes, start, strict=True)), member)
        with _each_member(context, vectors, names, batch) as (start, outer, member):
            run(start, outer, member)


@contextmanager
def each_vector(
    context: Context, layout: ir.Layout, names: Sequence[str], length: int, unroll: bool | None
) -> Iterator[tuple[list[ir.Expr], list[ir.Expr]]]:
    """Loop over this thread's registers, `length` at a time. Yields the first one's coordinates, and its digits.

    If `unroll` is None the loops are unrolled as far as keeps the code small, and within the registers.
    """
    values: list[ir.Expr] = []
    most = min(MOST_UNROLLED_ACCESSES, context.registers // ACCESS_REGISTERS)
    with ExitStack() as loops:
        for place, digit in reversed(list(enumerate(layout.registers))):
            step = length if place == 0 else 1
            iterations = math.prod(inner.extent for inner in layout.registers[: place + 1]) // length
            partly = most * (digit.extent // step) // iterations
            amount = unroll if unroll is not None else iterations <= most or partly // 2
            count = context.count(digit.extent, _counter_name(digit, layout, length), step, amount)
            values.insert(0, loops.enter_context(count))
        with _at_register(context, layout, names, values) as start:
            yield start, values


@contextmanager
def _each_member(
    context: Context, vectors: Vectors, names: Sequence[str], batch: ir.Expr
) -> Iterator[tuple[list[ir.Expr], list[ir.Expr], ir.Expr]]:
    """As `each_vector`, for the runs of one batch. It also yields the run's position there."""
    layout, facts = vectors.layout, context.facts
    with context.count(vectors.batch, "m") as member:
        first = (batch + member) * vectors.length
        values = [*map(facts.simplify, ir.digit_values(first, [digit.extent for digit in layout.registers]))]
        with (
            context.build.when(facts.simplify(first < layout.register_count)),
            _at_register(context, layout, names, values) as start,
        ):
            yield start, values, member


@contextmanager
def _at_register(
    context: Context, layout: ir.Layout, names: Sequence[str], digits: list[ir.Expr]
) -> Iterator[list[ir.Expr]]:
    """Name a register's coordinates, and skip it if it is padding. In most, that is settled for the last thread too."""
    facts = context.facts
    position = [facts.simplify(value) for value in layout.coordinates(ir.THREAD, digits)]
    start = [context.let(value, name) for value, name in zip(position, names, strict=True)]
    holds = facts.simplify(layout.holds(start))
    if holds != ir.TRUE and layout.register_count > 1:
        everywhere = layout.holds(layout.coordinates(ir.const(layout.thread_count - 1), digits))
        holds = ir.call("or", facts.simplify(everywhere), holds)
    with context.build.when(holds):
        for value, extent in zip(start, layout.shape, strict=True):
            if isinstance(value, ir.Var) and value is not ir.THREAD and value not in digits:
                last = (extent - 1) // facts.divisor(value) * facts.divisor(value)
                facts.ranges[value] = (0, min(last, facts.bounds(value)[1]))
        yield start


def _counter_name(digit: ir.Digit, layout: ir.Layout, length: int) -> str:
    """For a row, a column, or an element among its neighbours."""
    if digit is layout.registers[0] and digit.stride == length == 1 and len(layout.registers) > 1:
        return "e"
    return "c" if digit.axis == len(layout.shape) - 1 else "r"


def _by_register(node: Any, loop: ir.Parallel, context: Context) -> Any:
    """The commonest access needs no coordinates: the loop's own element of a fragment that is laid out as it is."""
    if isinstance(node, ir.View) and node.buffer.layout == loop.layout:
        own = (axis if extent > 1 else ir.const(0) for axis, extent in zip(loop.axes, loop.shape, strict=True))
        if node.indices in (loop.axes, tuple(own)):
            return context.storage(node.buffer)[ir.REGISTER]
    return node


def _for_register(
    context: Context,
    loop: ir.Parallel,
    body: ir.Block,
    digits: list[ir.Expr],
    register: ir.Expr,
    position: dict[Any, ir.Expr],
) -> ir.Block:
    """The body, for the iteration in one register."""
    assert loop.layout is not None
    facts = context.facts
    # Every thread finds an element in the same register, so it is enough to ask about the first.
    in_first_thread = dict(zip(loop.axes, loop.layout.coordinates(ir.const(0), digits), strict=True))
    inner = ir.defined_in(body)

    @functools.cache
    def register_of(view: ir.View) -> ir.View:
        return context.register(view.buffer, ir.substitute(facts.expand(view.indices), in_first_thread))

    def lower(node: Any) -> Any:
        if isinstance(node, ir.View) and node.buffer.scope is ir.Scope.FRAGMENT and node.buffer not in inner:
            return register_of(node)
        return node

    result = ir.substitute(ir.rewrite(body, lower), {ir.REGISTER: register, **position})
    facts.learn(result)
    return result
