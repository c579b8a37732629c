"""A parallel loop becomes each thread's loops over its own slots.

                                        for r in range(4)
parallel i, j in 32x64                    let i = r * 8 + thread // 16;  let j = thread % 16 * 4
  t[i, j] = x[row + i, j] * 2.0    =>     tc::load<4>(x_run, &x[row + i, j])
                                          for e in range(4): t[r * 4 + e] = x_run[e] * 2.0
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tilec import ir
from tilec.passes.layout.conversions import has_side_effects
from tilec.passes.lower.context import Context
from tilec.passes.lower.vectors import Vectors

MOST_REGISTER_SLOTS = 512  # beyond that a fragment is in local memory anyway, and unrolling only costs time
MOST_UNROLLED_ACCESSES = 16


def lower_loop(context: Context, loop: ir.Parallel) -> None:
    assert loop.layout is not None
    layout, build = loop.layout, context.build
    in_registers = any(
        access.buffer.scope is ir.Scope.FRAGMENT for access in loop.accesses()
    ) or ir.REGISTER in ir.find(loop, ir.Var)
    unroll = layout.register_count <= MOST_REGISTER_SLOTS if in_registers else None
    body = ir.rewrite(loop.body, lambda node: _by_slot(node, loop, context))
    is_padded = any(layout.reach(axis) > extent for axis, extent in enumerate(layout.shape))

    with build.when(layout.is_first_replica(ir.THREAD) if has_side_effects(loop) else ir.const(True)):
        if not is_padded and set(loop.axes).isdisjoint(ir.find(body, ir.Var)):
            with context.count(layout.register_count, "i", unroll=bool(unroll)) as slot:
                digits = ir.digit_values(slot, [digit.extent for digit in layout.registers])
                build.emit(*_for_slot(context, loop, body, digits, slot, {}))
            return

        vectors = Vectors(context, loop.replace(body=body))
        with each_run(context, layout, [axis.name for axis in loop.axes], vectors.length, unroll) as (start, outer):
            lane = ir.Var("e")
            context.facts.ranges[lane] = (0, vectors.length - 1)
            digits, position = list(outer), dict(zip(loop.axes, start, strict=True))
            if vectors.length > 1:
                digits[0] += lane
                position[vectors.axis] += lane
            slot = ir.flatten(digits[::-1], [digit.extent for digit in layout.registers[::-1]])
            vectors.emit(
                _for_slot(context, loop, vectors.body, digits, slot, position),
                lane,
                dict(zip(loop.axes, start, strict=True)),
            )


@contextmanager
def each_run(
    context: Context, layout: ir.Layout, names: Sequence[str], length: int, unroll: bool | None
) -> Iterator[tuple[list[ir.Expr], list[ir.Expr]]]:
    """Loop over this thread's slots, `length` at a time. Yields the first one's coordinates, and its slot digits.

    If `unroll` is None the loops are unrolled as far as keeps the code small.
    """
    facts = context.facts
    values: list[ir.Expr] = []
    with ExitStack() as loops:
        for place, digit in reversed(list(enumerate(layout.registers))):
            passes = math.prod(inner.extent for inner in layout.registers[: place + 1]) // length
            partly = MOST_UNROLLED_ACCESSES * (digit.extent // (length if place == 0 else 1)) // passes
            amount = unroll if unroll is not None else passes <= MOST_UNROLLED_ACCESSES or partly // 2
            count = context.count(digit.extent, _counter_name(digit, layout), length if place == 0 else 1, amount)
            values.insert(0, loops.enter_context(count))
        position = [facts.simplify(value) for value in layout.coordinates(ir.THREAD, values)]
        start = [context.let(value, name) for value, name in zip(position, names, strict=True)]
        with context.build.when(facts.simplify(layout.holds(start))):
            for value, extent in zip(start, layout.shape, strict=True):
                if isinstance(value, ir.Var) and value is not ir.THREAD and value not in values:
                    last = (extent - 1) // facts.divisor(value) * facts.divisor(value)
                    facts.ranges[value] = (0, min(last, facts.bounds(value)[1]))
            yield start, values


def _counter_name(digit: ir.Digit, layout: ir.Layout) -> str:
    return "c" if digit.axis == len(layout.shape) - 1 else "r"


def _by_slot(node: Any, loop: ir.Parallel, context: Context) -> Any:
    """The commonest access needs no coordinates: the loop's own element of a fragment that is laid out as it is."""
    if isinstance(node, ir.View) and node.buffer.layout == loop.layout:
        own = (axis if extent > 1 else ir.const(0) for axis, extent in zip(loop.axes, loop.shape, strict=True))
        if node.indices in (loop.axes, tuple(own)):
            return context.storage(node.buffer)[ir.REGISTER]
    return node


def _for_slot(
    context: Context,
    loop: ir.Parallel,
    body: ir.Block,
    digits: list[ir.Expr],
    slot: ir.Expr,
    position: dict[Any, ir.Expr],
) -> ir.Block:
    """The body, for the iteration in one slot."""
    assert loop.layout is not None
    facts = context.facts
    # Every thread finds an element in the same slot, so it is enough to ask about the first.
    in_first_thread = dict(zip(loop.axes, loop.layout.coordinates(ir.const(0), digits), strict=True))
    inner = ir.defined_in(body)

    @functools.cache
    def slot_of(view: ir.View) -> ir.View:
        return context.slot(view.buffer, ir.substitute(facts.expand(view.indices), in_first_thread))

    def lower(node: Any) -> Any:
        if isinstance(node, ir.View) and node.buffer.scope is ir.Scope.FRAGMENT and node.buffer not in inner:
            return slot_of(node)
        return node

    result = ir.substitute(ir.rewrite(body, lower), {ir.REGISTER: slot, **position})
    facts.learn(result)
    return result
