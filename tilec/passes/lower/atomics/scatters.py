"""Let a warp add its threads' rows together, where each thread adds to neighbouring elements, as of a vector.

The cost of atomics is the number of sectors that each instruction reaches, and no cache merges them. Component by
component, a row's sector is reached once for each; `add_row` deals the elements out so that it is reached once.
A row of one is worth that call where the lanes may well add to the same element, as it then sums their terms first.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, NamedTuple

from tilec import ir
from tilec.analysis.boxes import in_bounds
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.passes.lower.peepholes import is_slow_division

LONGEST_ROW = 16  # the shuffles grow with the square of it


class _Addition(NamedTuple):
    position: int  # in its block
    condition: ir.Expr
    target: ir.View
    value: ir.Expr


def with_rows_added_together(body: ir.Block, facts: Facts) -> ir.Block:
    """atomic add f[j, 0], a              row[0] = a
    if b != 0.0                  =>       row[1] = select(b != 0.0, b, -0.0)
      atomic add f[j, 1], b               tc::add_row<2>(&f[j, 0], row)
    """

    @functools.cache
    def most_coordinates() -> int:
        return max(_coordinates(view, facts) for view in ir.find(body, ir.View))

    def is_crowded(target: ir.View) -> bool:
        """Whether it leaves out a coordinate of a flat grid, as the gradient of a broadcast value does."""
        return target.dtype.is_float and 0 < _coordinates(target, facts) < most_coordinates()

    def gathered(block: ir.Block) -> ir.Block:
        ops: list[Any] = [[op.map_blocks(gathered)] for op in block]
        position = 0
        while position < len(block):
            row = _row_from(position, block)
            gains = not _may_slide(row, facts) if len(row) > 1 else bool(row) and is_crowded(row[0].target)
            if gains and _stays_checked(row, facts):
                _replace(row, ops, facts)
            position = max((addition.position for addition in row), default=position) + 1
        return tuple(op for group in ops for op in group)

    return gathered(body) if ir.find(body, ir.Atomic) else body


def _coordinates(view: ir.View, facts: Facts) -> int:
    """How many of its indices come from taking a thread's position apart by run-time extents."""
    calls = (filter(is_slow_division, ir.find(facts.expand(index), ir.Call)) for index in view.indices)
    return sum(ir.THREAD in ir.find(tuple(divisions), ir.Var) for divisions in calls)


def _addition(position: int, op: ir.Op, condition: ir.Expr = ir.TRUE) -> _Addition | None:
    match op:
        case ir.If(test, (inner,), ()) if condition == ir.TRUE:
            return _addition(position, inner, test)
        case ir.Atomic("add", target, (value,), None) if target.buffer.scope is ir.Scope.GLOBAL:
            if target.indices and target.dtype.size >= 4 and ir.constant_of(target.buffer.strides[-1]) == 1:
                return _Addition(position, condition, target, value)
    return None


def _distance(origin: ir.View, element: ir.View) -> int | None:
    """How far the element lies past the origin, if that is a constant."""
    if element.buffer is not origin.buffer:
        return None
    steps = 0
    for start, index, stride in zip(origin.indices, element.indices, origin.buffer.strides, strict=True):
        if index == start:
            continue
        line, pitch = Linear.of(index) - Linear.of(start), ir.constant_of(stride)
        if line.terms or pitch is None:
            return None
        steps += line.offset * pitch
    return steps


def _row_from(position: int, block: ir.Block) -> list[_Addition]:
    """The additions from here on that fill a row, by their places in it. All can wait for the last of them."""
    first = _addition(position, block[position])
    if first is None or not _may_wait(first.target, block[position], is_addition=True):
        return []
    found, row = {0: first}, [first]
    for later in range(position + 1, len(block)):
        addition = _addition(later, block[later])
        if len(found) == LONGEST_ROW or not _may_wait(first.target, block[later], addition is not None):
            break
        if addition:
            distance = _distance(first.target, addition.target)
            if distance is None or distance in found:
                break
            found[distance] = addition
            if max(found) - min(found) < len(found):
                row = [found[place] for place in sorted(found)]
    # The address is worked out even if nothing is added, so it must not take a load that only a condition allows.
    loads_address = any(load.source.buffer.shape for load in ir.find(first.target.indices, ir.Load))
    return [] if loads_address and all(addition.condition != ir.TRUE for addition in row) else row


def _may_wait(target: ir.View, op: ir.Op, is_addition: bool) -> bool:
    """Whether an addition to the target can pass the op, which must neither see its memory nor change its address."""
    is_private = isinstance(op, ir.Let) or (isinstance(op, ir.Store) and op.target.buffer.scope is ir.Scope.LOCAL)
    if not (is_addition or is_private):
        return False
    if isinstance(op, ir.Store) and op.target.buffer in ir.find(target, ir.Buffer):
        return False
    return all(load.source.buffer.memory != target.buffer.memory for load in ir.find(op, ir.Load))


def _may_slide(row: list[_Addition], facts: Facts) -> bool:
    """Whether neighbouring threads' rows may overlap in part, as a stencil's do. Those reach few sectors as it is."""
    steps = Linear.of(facts.expand(row[0].target.indices[-1])).terms.items()
    return any(abs(scale) * facts.divisor(term) < len(row) for term, scale in steps)


def _stays_checked(row: list[_Addition], facts: Facts) -> bool:
    """Of a row that does not check its own bounds, the sanitizer sees only the first index, and the addresses."""
    origin = row[0].target
    if all(addition.target.padding is not None for addition in row):
        return True
    return all(addition.condition == ir.TRUE and addition.target.padding is None for addition in row) and all(
        index == start or len(origin.indices) == 1 or facts.simplify(index < extent) == ir.TRUE
        for addition in row
        for start, index, extent in zip(origin.indices, addition.target.indices, origin.buffer.shape, strict=True)
    )


def _replace(row: list[_Addition], ops: list[list[ir.Op]], facts: Facts) -> None:
    origin, positions = row[0].target, [addition.position for addition in row]
    terms = ir.Buffer("terms", origin.dtype, (len(row),), ir.Scope.LOCAL)
    nothing = ir.const(-0.0 if origin.dtype.is_float else 0, origin.dtype)
    for place, (position, condition, target, value) in enumerate(row):
        location = ops[position][0].location
        term = ir.select(condition, ir.select(in_bounds(target, facts), value, nothing), nothing)
        ops[position] = [ir.Store(terms[place], term, location=location)]
        if position == min(positions):
            ops[position].insert(0, ir.Alloc(terms, location=location))
        if position == max(positions):
            operands = ir.Address(origin.unchecked()), terms
            call = ir.Intrinsic("tc::add_row", operands, template=(len(row),), location=location)
            ops[position].append(call.replace(declared=replace(call.effects, guarded=origin.padding is not None)))
