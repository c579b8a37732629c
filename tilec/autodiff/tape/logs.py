"""The last resort for values that a kernel both writes and overwrites: the forward launch writes down what it reads.

                                        forward                             as it is differentiated
    for k in range(n):                  log[block, k, thread] = x[j]        v = log[block, k, thread], but
        x[j] = sin(x[j])        =>      x[j] = sin(x[j])                    with the gradient of x[j]
                                                                            x[j] = sin(v)

A log has an axis for each block index and each loop around the read, so the launch must bound those loops.
The result of an atomic, such as a slot that is taken from a counter, is written down likewise.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tilec import ir
from tilec.analysis.uniformity import Uniformity
from tilec.autodiff.gradients import assign, new_buffer
from tilec.autodiff.replay import Visit, overwritten_error, reading
from tilec.diagnostics import CompileError

Extent = ir.Expr | ir.For | int  # a loop stands for the most iterations that it makes


class Log(NamedTuple):
    buffer: ir.Buffer
    extents: tuple[Extent, ...]
    entry: ir.View
    read: Visit

    @property
    def result(self) -> ir.Var | None:
        """If it is of an atomic's."""
        return self.read.op.result if isinstance(self.read.op, ir.Atomic) and self.read.access.writes else None

    def error(self) -> CompileError:
        """For a launch that did not write it."""
        if self.result is None:
            return overwritten_error(self.read.access.buffer.name, self.read.op.location)
        hint = "record the launch on a tape, or store that result in an array and read it in a second kernel"
        return CompileError("the gradient needs this atomic's result", self.read.op.location, hint=hint)


def counters_in(kernel: ir.Kernel, visits: Iterable[Visit]) -> list[Visit]:
    """The atomics whose result is an integer that is used."""
    used = set(ir.find(tuple(op.operands for op in ir.ops_in(kernel.body)), ir.Var))
    atomics = (visit for visit in visits if isinstance(visit.op, ir.Atomic) and visit.access.writes)
    return [visit for visit in atomics if used.intersection(visit.op.defined) and not visit.access.view.dtype.is_float]


def logs_for(kernel: ir.Kernel, reads: Iterable[Visit]) -> list[Log]:
    """One for each read that can have one."""
    uniformity, logs = Uniformity(kernel.body), list[Log]()
    is_collective = any(op.collective for op in ir.ops_in(kernel.body))
    parallels = {op: parallel for parallel in ir.find(kernel.body, ir.Parallel) for op in ir.ops_in(parallel.body)}
    for read in {(read.op, read.access.view, read.access.mode): read for read in reads}.values():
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
        elif not view.shape and (uniformity.varies(view) or read.access.writes or not is_collective):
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
        own = [log for log in logs if log.read.op is op]
        for log in (log for log in own if log.result is None):
            _move(build, log.entry, _bounded(log.read.access.view))
        build.emit(op.map_blocks(lambda inner: writing_logs(inner, logs)))
        build.emit(*(ir.Store(log.entry, log.result) for log in own if log.result is not None))
    return build.finish()


def reading_logs(block: ir.Block, logs: Collection[Log]) -> ir.Block:
    build = ir.Builder()
    for op in block:
        build.location, sources = op.location, dict[ir.View, ir.View]()
        own = [log for log in reversed(list(logs)) if log.read.op is op]  # an index before what it picks
        for log in (log for log in own if log.result is None):
            view = log.read.access.view
            lost, found = (new_buffer(build, view.buffer.name, view.dtype, view.shape, not view.shape) for _ in "ab")
            indices = ir.rewrite(view.indices, functools.partial(_logged, sources=sources))
            _move(build, lost, _bounded(view.replace(indices=indices)))
            with build.collect() as body:
                _move(build, found, log.entry)
            build.emit(ir.WithAdjoint((lost,), (found,), tuple(body), adjoint=_pass_through))
            sources[view] = found
        results = [ir.Let(log.result, log.entry.load()) for log in own if log.result is not None]
        changed = op.replace(result=None) if results else op.map_blocks(lambda inner: reading_logs(inner, logs))
        build.emit(reading(changed, sources), *results)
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
