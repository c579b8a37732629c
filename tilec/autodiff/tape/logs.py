"""The last resort for values that a kernel both writes and overwrites: the forward launch writes down what it reads.

                                        forward                             as it is differentiated
    for k in range(n):                  log[block, k, thread] = x[j]        v = log[block, k, thread], but
        x[j] = sin(x[j])        =>      x[j] = sin(x[j])                    with the gradient of x[j]
                                                                            x[j] = sin(v)

A log has an axis for each block index and each loop around the read, so the launch must bound those loops.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tilec import ir
from tilec.analysis.uniformity import Uniformity
from tilec.autodiff.gradients import assign, new_buffer
from tilec.autodiff.replay import Visit, reading

Extent = ir.Expr | ir.For | int  # a loop stands for the most iterations that it makes


class Log(NamedTuple):
    buffer: ir.Buffer
    extents: tuple[Extent, ...]
    entry: ir.View
    read: Visit


def logs_for(kernel: ir.Kernel, reads: Iterable[Visit]) -> list[Log]:
    """One for each read that can have one."""
    uniformity, logs = Uniformity(kernel.body), list[Log]()
    is_collective = any(op.collective for op in ir.ops_in(kernel.body))
    parallels = {op: parallel for parallel in ir.find(kernel.body, ir.Parallel) for op in ir.ops_in(parallel.body)}
    for read in {(read.op, read.access.view): read for read in reads}.values():
        view, axes = read.access.view, list[tuple[ir.Expr, Extent]](zip(kernel.blocks, kernel.grid, strict=True))
        loops = [
            loop for loop in read.loops if isinstance(loop, ir.For) and not ir.find((loop.start, loop.step), ir.Load)
        ]
        is_gathered = not view.shape and any(var in ir.AXES for var in ir.find(view, ir.Var))
        if len(loops) < len(read.loops) or isinstance(read.op, ir.While) or is_gathered:
            continue
        axes += [(ir.cast((loop.var - loop.start) // loop.step, ir.i32), loop) for loop in loops]
        if parallel := parallels.get(read.op):
            axes += zip(parallel.axes, parallel.shape, strict=True)
        elif not view.shape and (uniformity.varies(view) or not is_collective):
            axes.append((ir.THREAD, kernel.block_dim))
        extents = (*(extent for _, extent in axes), *view.shape)
        buffer = ir.global_buffer(f"{view.buffer.name}.log{len(logs)}", view.dtype, [None] * len(extents))
        entry = buffer.window([*(index for index, _ in axes), *[0] * len(view.shape)], view.shape)
        logs.append(Log(buffer, extents, entry, read))
    return logs


def writing_logs(block: ir.Block, logs: Collection[Log]) -> ir.Block:
    build = ir.Builder()
    for op in block:
        build.location = op.location
        for log in (log for log in logs if log.read.op is op):
            _move(build, log.entry, _bounded(log.read.access.view))
        build.emit(op.map_blocks(lambda inner: writing_logs(inner, logs)))
    return build.finish()


def reading_logs(block: ir.Block, logs: Collection[Log]) -> ir.Block:
    build = ir.Builder()
    for op in block:
        build.location, sources = op.location, dict[ir.View, ir.View]()
        for log in (log for log in reversed(list(logs)) if log.read.op is op):  # an index before what it picks
            view = log.read.access.view
            lost, found = (new_buffer(build, view.buffer.name, view.dtype, view.shape, not view.shape) for _ in "ab")
            indices = ir.rewrite(view.indices, functools.partial(_logged, sources=sources))
            _move(build, lost, _bounded(view.replace(indices=indices)))
            with build.collect() as body:
                _move(build, found, log.entry)
            build.emit(ir.WithAdjoint((lost,), (found,), tuple(body), adjoint=_pass_through))
            sources[view] = found
        build.emit(reading(op.map_blocks(lambda inner: reading_logs(inner, logs)), sources))
    return build.finish()


def _logged(node: ir.Node, sources: dict[ir.View, ir.View]) -> ir.Node:
    return sources[node.source].load() if isinstance(node, ir.Load) and node.source in sources else node


def _bounded(view: ir.View) -> ir.View:
    """The op may have made this read only under a condition."""
    return view if view.padding is not None else view.replace(padding=ir.const(0, view.dtype))


def _move(build: ir.Builder, target: ir.View, source: ir.View) -> None:
    build.copy(source, target) if target.shape else build.store(target, source.load())


def _pass_through(build: ir.Builder, operands: ir.AdjointOperands) -> None:
    assign(build, operands.input_gradients[0], operands.output_gradients[0])
