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

from tilec.ir import (
    THREAD,
    Block,
    Digit,
    Expr,
    Layout,
    Parallel,
    Scope,
    Var,
    View,
    const,
    defined_in,
    find,
    flatten,
    rewrite,
    substitute,
)
from tilec.ir.layout import digit_values
from tilec.ir.thread_ops import SLOT
from tilec.passes.conflicts import has_side_effects
from tilec.passes.lower.context import Context
from tilec.passes.lower.vectors import Vectors

MOST_REGISTER_SLOTS = 512  # beyond that a fragment is in local memory anyway, and unrolling only costs time
MOST_UNROLLED_ACCESSES = 16


def lower_loop(context: Context, loop: Parallel) -> None:
    assert loop.layout is not None
    layout, build = loop.layout, context.build
    in_registers = any(access.buffer.scope is Scope.FRAGMENT for access in loop.accesses()) or SLOT in find(loop, Var)
    unroll = layout.slot_count <= MOST_REGISTER_SLOTS if in_registers else None
    body = rewrite(loop.body, lambda node: _by_slot(node, loop, context))
    is_padded = any(layout.reach(axis) > extent for axis, extent in enumerate(layout.shape))

    with build.when(layout.is_first_replica(THREAD) if has_side_effects(loop) else const(True)):
        if not is_padded and set(loop.axes).isdisjoint(find(body, Var)):
            with context.count(layout.slot_count, "i", unroll=bool(unroll)) as slot:
                digits = digit_values(slot, [digit.extent for digit in layout.slots])
                build.emit(*_for_slot(context, loop, body, digits, slot, {}))
            return

        vectors = Vectors(context, loop.replace(body=body))
        with each_run(context, layout, [axis.name for axis in loop.axes], vectors.length, unroll) as (start, outer):
            lane = Var("e")
            context.facts.ranges[lane] = (0, vectors.length - 1)
            digits, position = list(outer), dict(zip(loop.axes, start, strict=True))
            if vectors.length > 1:
                digits[0] += lane
                position[vectors.axis] += lane
            slot = flatten(digits[::-1], [digit.extent for digit in layout.slots[::-1]])
            vectors.emit(
                _for_slot(context, loop, vectors.body, digits, slot, position),
                lane,
                dict(zip(loop.axes, start, strict=True)),
            )


@contextmanager
def each_run(
    context: Context, layout: Layout, names: Sequence[str], length: int, unroll: bool | None
) -> Iterator[tuple[list[Expr], list[Expr]]]:
    """Loop over this thread's slots, `length` at a time. Yields the first one's coordinates, and its slot digits.

    If `unroll` is None the loops are unrolled as far as keeps the code small.
    """
    facts = context.facts
    values: list[Expr] = []
    with ExitStack() as loops:
        for place, digit in reversed(list(enumerate(layout.slots))):
            passes = math.prod(inner.extent for inner in layout.slots[: place + 1]) // length
            partly = MOST_UNROLLED_ACCESSES * (digit.extent // (length if place == 0 else 1)) // passes
            amount = unroll if unroll is not None else passes <= MOST_UNROLLED_ACCESSES or partly // 2
            count = context.count(digit.extent, _counter_name(digit, layout), length if place == 0 else 1, amount)
            values.insert(0, loops.enter_context(count))
        position = [facts.simplify(value) for value in layout.coordinates(THREAD, values)]
        start = [context.let(value, name) for value, name in zip(position, names, strict=True)]
        with context.build.when(facts.simplify(layout.holds(start))):
            for value, extent in zip(start, layout.shape, strict=True):
                if isinstance(value, Var) and value is not THREAD and value not in values:
                    last = (extent - 1) // facts.divisor(value) * facts.divisor(value)
                    facts.ranges[value] = (0, min(last, facts.bounds(value)[1]))
            yield start, values


def _counter_name(digit: Digit, layout: Layout) -> str:
    return "c" if digit.axis == len(layout.shape) - 1 else "r"


def _by_slot(node: Any, loop: Parallel, context: Context) -> Any:
    """The commonest access needs no coordinates: the loop's own element of a fragment that is laid out as it is."""
    if isinstance(node, View) and node.buffer.layout == loop.layout:
        own = (axis if extent > 1 else const(0) for axis, extent in zip(loop.axes, loop.shape, strict=True))
        if node.indices in (loop.axes, tuple(own)):
            return context.storage(node.buffer)[SLOT]
    return node


def _for_slot(
    context: Context, loop: Parallel, body: Block, digits: list[Expr], slot: Expr, position: dict[Any, Expr]
) -> Block:
    """The body, for the iteration in one slot."""
    assert loop.layout is not None
    facts = context.facts
    # Every thread finds an element in the same slot, so it is enough to ask about the first.
    in_first_thread = dict(zip(loop.axes, loop.layout.coordinates(const(0), digits), strict=True))
    inner = defined_in(body)

    @functools.cache
    def slot_of(view: View) -> View:
        return context.slot(view.buffer, substitute(facts.expand(view.indices), in_first_thread))

    def lower(node: Any) -> Any:
        if isinstance(node, View) and node.buffer.scope is Scope.FRAGMENT and node.buffer not in inner:
            return slot_of(node)
        return node

    result = substitute(rewrite(body, lower), {SLOT: slot, **position})
    facts.learn(result)
    return result
