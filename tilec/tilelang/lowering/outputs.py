"""Memory that the launcher allocates starts at zero, wherever the program could see how it starts."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tilec import ir
from tilec.analysis.ranges import Facts, evaluate
from tilec.analysis.visits import MOST_POINTS, Context, Visit, Walk, grid, is_arithmetic
from tilec.autodiff.elementwise import clearing


def with_cleared_outputs(program: ir.Program) -> ir.Program:
    """Put first a kernel that clears each output or workspace that is read, or added to, before it is written.

    An output that is only stored to costs nothing. Scratch that is stored to first is taken to be filled by that.
    """
    outputs = [param.buffer for param in program.params if isinstance(param, ir.ArrayParam) and param.output]
    if not outputs and not program.workspaces:
        return program
    first = {access.buffer: access for kernel in program.kernels[::-1] for access in ir.accesses_in(kernel.body)[::-1]}
    readers = [set(_read_unwritten(kernel.body, set())) for kernel in program.kernels]
    firsts = {buffer: at for at, read in reversed(list(enumerate(readers))) for buffer in read}
    earlier = {buffer: program.kernels[: firsts[buffer]] for buffer in outputs if buffer in firsts}
    cleared = [buffer for buffer, kernels in earlier.items() if not any(_fills(kernel, buffer) for kernel in kernels)]
    cleared += [buffer for buffer in program.workspaces if buffer in first and first[buffer].reads]
    return program.replace(kernels=(*(clearing(buffer, program.location) for buffer in cleared), *program.kernels))


def _read_unwritten(block: ir.Block, written: set[ir.View], loop: ir.Parallel | None = None) -> Iterator[ir.Buffer]:
    """The buffers of the reads that don't follow a write of the very same elements."""
    for op in block:
        accesses = [access for access in op.own_accesses() if access.buffer.scope is ir.Scope.GLOBAL]
        yield from (at.buffer for at in accesses if at.reads and written.isdisjoint((at.view, _as_box(at.view, loop))))
        written |= {access.view for access in accesses if access.writes and not ir.find(access.view, ir.Load)}
        for inner in op.blocks:
            yield from _read_unwritten(inner, within := set(written), op if isinstance(op, ir.Parallel) else loop)
            if isinstance(op, ir.Parallel):
                written |= {_as_box(view, op) for view in within - written}


def _as_box(element: ir.View, loop: ir.Parallel | None) -> ir.View:
    """What all iterations reach, as a copy would view it: `B[r, i]` for `i` in 64 is `B[r, _0]:64`."""
    if loop is None or element.shape:
        return element
    long = {axis: extent for axis, extent in zip(loop.axes, loop.shape, strict=True) if extent > 1}
    renamed = dict.fromkeys(loop.axes, ir.const(0)) | dict(zip(long, ir.AXES, strict=False))
    return ir.substitute(element, renamed).replace(shape=tuple(long.values()))


def _fills(kernel: ir.Kernel, buffer: ir.Buffer) -> bool:
    """Whether one of its stores is certain to reach every element."""
    counts = {block: ir.constant_of(extent) for block, extent in zip(kernel.blocks, kernel.grid, strict=True)}
    if not all(counts.values()) or not all(isinstance(extent, int) for extent in buffer.shape):
        return False
    walk = Walk(Facts(kernel))
    visits = walk.visits(kernel.body, Context({ir.THREAD: kernel.block_dim, **counts}))
    return any(at.view.buffer is buffer and at.mode is ir.Mode.WRITE and _covers(at) for at in visits)


def _covers(visit: Visit) -> bool:
    """Axes and guards that share no counter are tried apart, so that a large array takes few points."""
    groups: list[tuple[set[ir.Var], list[int | ir.Expr]]] = []  # the counters, and the axes and guards that use them
    for part in (*range(len(visit.indices)), *visit.context.guards):
        expr = visit.indices[part] if isinstance(part, int) else part
        if not is_arithmetic(expr, visit.context.counters):
            return False
        used, parts = set(ir.find(expr, ir.Var)), [part]
        for group in [group for group in groups if group[0] & used]:
            groups.remove(group)
            used, parts = used | group[0], parts + group[1]
        groups.append((used, parts))
    return all(_sweeps(visit, *group) for group in groups)


def _sweeps(visit: Visit, used: set[ir.Var], parts: list[int | ir.Expr]) -> bool:
    counts = {counter: count for counter, count in visit.context.counters.items() if counter in used}
    if math.prod(counts.values()) > MOST_POINTS:
        return False
    axes = [part for part in parts if isinstance(part, int)]
    indices, sizes = [visit.indices[axis] for axis in axes], [visit.view.buffer.shape[axis] for axis in axes]
    inside = (test for index, size in zip(indices, sizes, strict=True) for test in (index >= 0, index < size))
    runs = ir.all_of((*inside, *(part for part in parts if isinstance(part, ir.Expr))))
    values = grid({counter: np.arange(count) for counter, count in counts.items()})
    at, reached = np.broadcast_arrays(evaluate(ir.flatten(indices, sizes), values), evaluate(runs, values))
    return bool(len(np.unique(at[reached])) == math.prod(sizes))
