"""Honour `T.Fragment` and `loop_layout=` in the loops that can tell which thread runs them. Elsewhere they are hints.

    for i, j in T.Parallel(4, 64):          With one warp to a row of `tile`, each warp sums a row. So the loop gets
        share += tile[i, j]                 that layout, and the passes bring `tile` to it from whichever they choose.
    total = T.warp_reduce_sum(share)

A layout is a table of *owners* here: `owners[*point, replica]` is a thread. As in TileLang, it spreads from the
fragments that the user has annotated to the loops over them, and on to the fragments that those fill.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tilec import ir
from tilec.analysis.ranges import Facts, evaluate
from tilec.analysis.thread_groups import ThreadGroup, ops_with_groups
from tilec.analysis.uniformity import Uniformity
from tilec.diagnostics import UnsupportedError
from tilec.passes.layout.placement import counted_loops
from tilec.passes.layout.striping import striped

LOOP_LAYOUT = "loop_layout"  # on a parallel loop, until `honour_layouts`: a function that gives its owners
DRAWS_IN_A_ROW = 8

Owners = Callable[[], ir.Ints]


def honour_layouts(body: ir.Block, threads: int, fragments: Mapping[ir.Buffer, Owners]) -> ir.Block:
    asked = {op: op.annotations[LOOP_LAYOUT] for op in ir.ops_in(body) if LOOP_LAYOUT in op.annotations}
    if not asked and not fragments:
        return body
    uniformity = Uniformity(body)
    watchful = [loop for loop in ir.find(body, ir.Parallel) if loop.axes and _observes(loop, body, uniformity)]
    owners = _spread(body, fragments, asked) if watchful else {}
    groups = dict(ops_with_groups(body, range(threads)))

    def settled(op: ir.Op) -> ir.Op:
        hints = {key: value for key, value in op.annotations.items() if key != LOOP_LAYOUT}
        if op in watchful and op in owners:
            assert isinstance(op, ir.Parallel)
            op = _pinned(op, owners[op], groups[op], body)
        return op.map_blocks(lambda block: map(settled, block)).replace(annotations=hints)

    return tuple(map(settled, body))


def pin_draws(body: ir.Block, threads: int, generator: ir.Buffer) -> ir.Block:
    """Which iteration gets which random number must follow from the loop's shape, and not from any alignment."""
    groups = dict(ops_with_groups(body, range(threads)))

    def pinned(op: Any) -> Any:
        if not isinstance(op, ir.Parallel) or op.layout or generator not in ir.find(op, ir.Buffer):
            return op
        return op.replace(layout=striped(op.shape, len(groups[op]), DRAWS_IN_A_ROW))

    return ir.rewrite_ops(body, pinned)


def _observes(loop: ir.Parallel, body: ir.Block, uniformity: Uniformity) -> bool:
    """Whether it uses a thread's own values, leaves some for later, or has the threads of a warp work together."""
    outer = set(ir.find(loop, ir.Leaf)) - ir.defined_in((loop,))
    own = [leaf for leaf in outer & uniformity.varying if not _is_scratch(leaf, body)]
    return bool(own) or any(not call.effects.pure for call in ir.find(loop, ir.Intrinsic))


def _is_scratch(leaf: ir.Leaf, body: ir.Block) -> bool:
    """Whether it is a local array that only parallel loops use, each after a statement that sets it."""
    if not isinstance(leaf, ir.Buffer):
        return False
    outside = ir.rewrite_ops(body, lambda op: [] if isinstance(op, ir.Parallel) else op)
    others = (op for op in ir.ops_in(outside) if leaf in ir.find(op.operands, ir.Buffer))
    if not all(isinstance(op, ir.Store) and isinstance(op.value, ir.Const) for op in others):
        return False
    uses = ([op for op in loop.body if leaf in ir.find(op, ir.Buffer)] for loop in ir.find(body, ir.Parallel))
    firsts = tuple(ops[0] for ops in uses if ops)
    return not ir.find(firsts, ir.If) and not any(a.reads and a.buffer is leaf for a in ir.accesses_in(firsts))


def _spread(body: ir.Block, fragments: Mapping[ir.Buffer, Owners], asked: Mapping[ir.Op, Owners]) -> dict[Any, ir.Ints]:
    """The owners of each fragment, and of each tile op's iterations, that follow from those that were given."""
    facts = Facts()
    facts.learn(body)
    elements = {op: list(_elements(op, facts)) for op in ir.find(body, ir.Op) if op.collective}
    owners: dict[Any, ir.Ints] = {buffer: table() for buffer, table in fragments.items()}
    for op, table in asked.items():
        if isinstance(op, ir.Parallel) and table().shape[:-1] == op.shape:
            owners[op] = table()
    known = 0
    while len(owners) > known:
        known = len(owners)
        for op, accesses in elements.items():
            for buffer, flat in accesses:
                if op not in owners and buffer in owners and len(np.unique(flat)) == flat.size:
                    held = owners[buffer].reshape(buffer.size, -1)[flat]
                    owners |= {op: held[..., 0, :]} if (held == held[..., :1, :]).all() else {}
                elif op in owners and buffer not in owners:
                    owners |= _holders(buffer, flat, owners[op])
    return owners


def _elements(op: ir.Op, facts: Facts) -> Iterator[tuple[ir.Buffer, ir.Ints]]:
    """The fragments that it accesses, each with `flat[*iteration, trip]`, where that is known while compiling."""
    if isinstance(op, ir.Parallel):
        axes, shape, views = op.axes, op.shape, [access.view for access in op.accesses()]
    elif isinstance(op, ir.Copy | ir.Reduce):
        views = [op.src, op.dst] if isinstance(op, ir.Copy) else [*op.srcs]
        axes, shape = ir.AXES[: len(views[0].shape)], views[0].shape
        if isinstance(op, ir.Reduce):
            views += [view.remap(shape, lambda *at: list(np.delete(np.array(at, object), op.axes))) for view in op.dsts]
    else:
        return
    loops = counted_loops(op, facts)
    for view in (view for view in views if view.buffer.scope is ir.Scope.FRAGMENT):
        index = facts.expand(ir.flatten(view.indices, view.buffer.shape))
        serial = {var: loops[var] for var in ir.find(index, ir.Var) if var in loops}
        if not ir.find(index, ir.Load) and {*axes, *serial}.issuperset(ir.find(index, ir.Var)):
            points = np.meshgrid(*map(range, shape), *serial.values(), indexing="ij")
            flat = evaluate(index, dict(zip((*axes, *serial), points, strict=True)))
            flat = np.broadcast_to(flat, (*shape, *map(len, serial.values()))).reshape(*shape, -1)
            yield view.buffer, np.clip(flat, 0, view.buffer.size - 1)


def _holders(buffer: ir.Buffer, flat: ir.Ints, runners: ir.Ints) -> dict[ir.Buffer, ir.Ints]:
    """Each element is in all the threads that access it, if those are equally many for all."""
    limit = int(runners.max()) + 1
    elements, threads = np.divmod(np.unique(flat[..., None] * limit + runners[..., None, :]), limit)
    is_even = len(set(np.bincount(elements, minlength=buffer.size).tolist())) == 1
    return {buffer: threads.reshape(*buffer.shape, -1)} if is_even else {}


def _pinned(loop: ir.Parallel, owners: ir.Ints, group: ThreadGroup, body: ir.Block) -> ir.Parallel:
    """The threads may be numbered within the block, or within the loop's group."""
    layout = as_layout(owners - group.start * (owners.min() >= group.start), len(group))
    written = {access.buffer for access in loop.accesses() if access.writes} - ir.defined_in(loop.body)
    draws = any(call.pointed_at for call in ir.find(loop, ir.Intrinsic))
    keeps = not draws and any(buffer.scope is ir.Scope.LOCAL and not _is_scratch(buffer, body) for buffer in written)
    stores = any(buffer.scope in (ir.Scope.SHARED, ir.Scope.GLOBAL) for buffer in written)
    if layout is None:
        reason = f"it must number the loop's {len(group)} threads from 0, by digits of the indices such as `j // 2 % 4`"
    elif layout.replicas > 1 and keeps and stores:
        reason = "a loop with replicas can set their own variables or store to memory, but not both"
    else:
        return loop.replace(layout=layout, in_every_replica=keeps)
    message = f"this loop can tell which thread runs it, and tilec can't follow its T.Fragment: {reason}"
    raise UnsupportedError(message, loop.location, hint="write it as each thread's own serial loop")


def runs_of(table: ir.Ints) -> list[tuple[ir.Digit, int]]:
    """Cut each axis, the last first, into digits along which the table moves evenly. Each comes with its step."""
    runs = []
    for axis in reversed(range(table.ndim)):
        line, stride = np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)[:, 0], 1
        while len(steps := np.diff(line[::stride])):
            extent = 1 + int(np.argmax(np.append(steps != steps[0], True)))
            runs.append((ir.Digit(extent, axis, stride), int(steps[0])))
            stride *= extent
    return runs


def as_layout(owners: ir.Ints, threads: int) -> ir.Layout | None:
    """The threads that own nothing hold padding."""
    *shape, _ = owners.shape
    runs = runs_of(owners := np.sort(owners))
    moving = sorted((run for run in runs if run[1]), key=lambda run: run[1])
    steps = [1, *(step for _, step in moving), threads]
    if any(step < 1 or higher % step for step, higher in itertools.pairwise(steps)):
        return None
    # A digit that leaves a gap below the next one runs on into padding, as where 20 lanes of each warp work.
    spans = zip([ir.Digit(1), *(digit for digit, _ in moving)], itertools.pairwise(steps), strict=True)
    room = [(digit, higher // step) for digit, (step, higher) in spans]
    room = [(digit._replace(extent=most) if most % digit.extent else digit, most) for digit, most in room]
    reach = max(shape[0], *(digit.extent * digit.stride for digit, _ in (*room, *runs) if digit.axis == 0), 1)
    digits: list[ir.Digit] = []
    for digit, most in room:
        idle = most // digit.extent
        digits += [ir.Digit(digit.extent) if digit.axis == len(shape) else digit, ir.Digit(idle, 0, reach)]
        reach *= idle
    layout = ir.Layout.of(shape, digits, (digit for digit, step in runs if not step and digit.axis != len(shape)))
    is_real = np.all(layout.table < np.reshape(shape, (-1, 1, 1)), axis=0)
    found = np.ravel_multi_index(tuple(layout.table[:, is_real]), shape) * threads + np.nonzero(is_real)[0]
    wanted = np.arange(math.prod(shape)).reshape(*shape, 1) * threads + owners
    return layout if np.array_equal(np.sort(found), np.unique(wanted)) else None
