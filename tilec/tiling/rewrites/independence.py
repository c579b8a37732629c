"""Whether blocks, or the iterations of a loop, keep out of each other's way in the arrays that they write.

Blocks have no order, so a kernel whose blocks meet has a race, unless they synchronise: only that must be ruled out.
The iterations of a loop do have one, and so has all that one block does, so those must be proved to be apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable

from tilec import ir
from tilec.analysis.accesses import Pattern, outside
from tilec.analysis.ranges import Facts
from tilec.tiling.nests import is_array, require

ORDERED = ("exchange", "cas", "load", "nibble")  # atomics whose order shows, even if they have no result


def written_arrays(block: ir.Block) -> dict[Hashable, list[tuple[ir.Op, ir.Access]]]:
    """All the accesses to each memory that the block writes."""
    uses = defaultdict(list)
    for op in ir.ops_in(block):
        for access in op.own_accesses():
            if is_array(access.buffer):
                uses[access.buffer.memory].append((op, access))
    return {memory: found for memory, found in uses.items() if any(access.writes for _, access in found)}


def common_atomic(uses: list[tuple[ir.Op, ir.Access]]) -> str | None:
    """The kind of atomic that all of these are, if they give the same in any order but for rounding."""
    kinds = {
        (op.kind, access.buffer.dtype) if isinstance(op, ir.Atomic) and access.writes and not shows_order(op) else None
        for op, access in uses
    }
    return kind[0] if len(kinds) == 1 and (kind := kinds.pop()) else None


def shows_order(atomic: ir.Atomic) -> bool:
    return atomic.result is not None or atomic.kind in ORDERED


def are_apart(uses: list[tuple[ir.Op, ir.Access]], block: ir.Block, counters: Collection[ir.Var], facts: Facts) -> bool:
    """Whether runs of the block that differ in any of the counters reach disjoint elements by these accesses."""
    if len({access.buffer for _, access in uses}) > 1:
        return False
    inner = [op.var for op in ir.find(block, ir.For)] + [a for op in ir.find(block, ir.Parallel) for a in op.axes]
    pattern = Pattern.of([access.view for _, access in uses], facts)
    return pattern.tells_apart([*counters, *inner], outside(block, counters)).issuperset(counters)


def require_apart(block: ir.Block, counter: ir.Var, facts: Facts, exempt: Collection[Hashable] = ()) -> bool:
    """That the block may run for the counter's values in any order. Returns whether that regroups a sum of floats."""
    require(not any(op.observable for op in ir.ops_in(block)), "the order of its output would change")
    regroups = False
    for memory, uses in written_arrays(block).items():
        if memory not in exempt and not are_apart(uses, block, [counter], facts):
            array = uses[0][1].buffer
            require(kind := common_atomic(uses), f"its parts may meet at an element of `{array.name}`")
            regroups |= kind == "add" and array.dtype.is_float
    return regroups


def require_repeatable(block: ir.Block) -> None:
    """That it gives the same each time, so that several blocks may each run it."""
    require(not any(map(shows_order, ir.find(block, ir.Atomic))), "its results depend on the order of atomics")


def blocks_may_meet(kernel: ir.Kernel) -> bool:
    """Whether one block may wait for another, take a ticket, or look at what others are adding to."""
    if any(buffer.absolute for buffer in ir.find(kernel.body, ir.Buffer)):
        return True
    facts = Facts(kernel)
    polled = {access for loop in ir.find(kernel.body, ir.While) for access in loop.accesses()}
    for loop in ir.find(kernel.body, ir.For):
        reads = [access for access in loop.accesses() if is_array(access.buffer) and access.mode is ir.Mode.READ]
        polled.update(access for access in reads if loop.var not in ir.find(facts.expand(access.view.indices), ir.Var))
    for uses in written_arrays(kernel.body).values():
        atomics = [op for op, access in uses if isinstance(op, ir.Atomic) and access.writes]
        is_watched = any(access.mode is ir.Mode.READ and (atomics or access in polled) for _, access in uses)
        if any(map(shows_order, atomics)) or (is_watched and not are_apart(uses, kernel.body, kernel.blocks, facts)):
            return True
    return False
