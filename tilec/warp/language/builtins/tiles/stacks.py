"""A stack that the threads of a block share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.warp.language.builtins.registry import builtin, tile_builtin
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import describe, element_type, int32, known_integer, truth
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import is_tracing, settled, trace

GROUP = "Stacks"


@dataclass(frozen=True)
class Stack:
    items: Tile
    count: ir.View
    description = "a tile stack"

    def claim(self, step: int, wanted: ir.Expr) -> ir.Expr:
        """Move the count by one for each thread that wants to, and give it the slot that it passed over, or -1.

        A thread that finds no slot puts the count back at its limit. Any other that comes in between finds none either.
        """
        build, capacity = trace().build, len(self.items)
        slot = build.variable("slot", ir.const(-1))
        with build.when(wanted):
            claimed = build.atomic("add", self.count, step) + min(step, 0)
            found = settled(ir.all_of([claimed >= 0, claimed < capacity]))
            build.store(slot, ir.select(found, claimed, -1))
            with build.when(ir.call("not", found)):
                build.atomic("min" if step > 0 else "max", self.count, capacity if step > 0 else 0)
        build.emit(ir.Barrier())  # atomics are otherwise taken to commute, but a pop must not overtake a push
        return settled(slot.load())


def _stack(value: Any) -> Stack:
    if not isinstance(value, Stack):
        raise TypeError(f"expected a stack from wp.tile_stack(), but got {describe(value)}")
    return value


@builtin(GROUP, gradient=False)
def tile_stack(capacity: Any, dtype: Any) -> Any:
    """An empty stack for the block. Outside a kernel this is the type of a function's parameter."""
    if not is_tracing():
        return Stack
    if (size := known_integer(capacity, "the capacity of tile_stack()")) < 1:
        raise ValueError(f"the capacity of tile_stack() must be a positive integer, not {size}")
    items = Tile.new(element_type(dtype), (size,), "shared").name("stack")
    stack = Stack(items, Tile.new(int32, (1,), "shared").name("stack_count").views[0][0])
    tile_stack_clear(stack)
    return stack


@tile_builtin(GROUP, gradient=False)
def tile_stack_push(s: Any, value: Any, has_value: Any) -> ir.Expr:
    """Push from each thread with `has_value`, and return its slot: -1 if it did not push or the stack was full."""
    value = conform(value, _stack(s).items.dtype)
    slot = s.claim(1, truth(has_value))
    with trace().build.when(slot >= 0):
        s.items.place((slot,)).write(value)
    return settled(slot)


@tile_builtin(GROUP, gradient=False)
def tile_stack_pop(s: Any) -> tuple[Any, ir.Expr]:
    """Pop a value for each thread, and return it with its slot: zero and -1 if nothing was left."""
    slot, value = _stack(s).claim(-1, ir.TRUE), Place.local("popped", s.items.dtype)
    for cell in value.cells():
        trace().build.store(cell, 0)
    with trace().build.when(slot >= 0):
        value.write(s.items.read(slot))
    return value.read(), slot


@tile_builtin(GROUP, gradient=False)
def tile_stack_clear(s: Any) -> None:
    """Empty a stack."""
    trace().build.fill(_stack(s).count, 0)


@builtin(GROUP, gradient=False)
def tile_stack_count(s: Any) -> ir.Expr:
    """The number of values on a stack. Any thread may ask by itself."""
    return settled(_stack(s).count.load())
