"""The adjoints of reductions and scans.

Sums spread their gradient, and an extreme gives it to the first element that attains it. Any other reduction has the
gradient of `combine(combine(before, x), after)` with respect to each element `x`, where two scans give what comes
before and after it. So a product needs no division, and is right where factors are zero.
"""

from __future__ import annotations

import math
from contextlib import ExitStack

from tilec import ir
from tilec.autodiff.activity import active_leaves
from tilec.autodiff.effects import free_leaves
from tilec.autodiff.gradients import gradient_name, gradient_type, new_buffer
from tilec.autodiff.normalise import normalise
from tilec.autodiff.sweep import Sweep
from tilec.diagnostics import CompileError


def reverse_reduce(sweep: Sweep, op: ir.Reduce) -> None:
    gradients = sweep.gradients
    with ExitStack() as stack:
        seeds = {
            component: stack.enter_context(gradients.consume_tile(dst, op.srcs))
            for component, dst in enumerate(op.dsts)
            if dst.buffer in gradients.active
        }
        if not _has_active_sources(sweep, op):
            return
        if op.combiner.name == "add":
            gradients.add_to_tile(op.srcs[0], _spread(seeds[0], op))
        elif op.combiner.name in ("min", "max"):
            _to_first_extreme(sweep, op, seeds[0])
        else:
            _through_combiner(sweep, op, seeds)


def reverse_scan(sweep: Sweep, op: ir.Scan) -> None:
    build, gradients, src = sweep.build, sweep.gradients, op.srcs[0]
    has_sources = _has_active_sources(sweep, op)
    if has_sources and op.combiner.name not in ("add", "min", "max"):
        raise CompileError("only a scan by sum, minimum or maximum has a gradient", op.location)
    for dst in (dst for dst in op.dsts if dst.buffer in gradients.active):
        with gradients.consume_tile(dst, op.srcs) as seed:
            if not has_sources:
                continue
            amount = new_buffer(build, gradient_name(src.buffer.name), gradient_type(src.dtype), src.shape)
            if op.combiner.name == "add":
                build.emit(ir.Scan((seed,), (amount,), op.axis, ir.Combiner.of("add", seed.dtype), not op.reverse))
            else:
                _to_record_holders(build, op, seed, amount)
            gradients.add_to_tile(src, amount)


def _has_active_sources(sweep: Sweep, op: ir.Reduce | ir.Scan) -> bool:
    if op.no_gradient:
        return False
    if not sweep.gradients.active.isdisjoint(free_leaves((op.combiner,))):
        raise CompileError("no gradient can pass to a value that the combining function captures", op.location)
    return any(src.buffer in sweep.gradients.active for src in op.srcs)


def _spread(result: ir.View, op: ir.Reduce) -> ir.View:
    """A result of the reduction, repeated along the axes that were folded."""
    return result.remap(op.srcs[0].shape, lambda *at: [i for axis, i in enumerate(at) if axis not in op.axes])


def _to_first_extreme(sweep: Sweep, op: ir.Reduce, seed: ir.View) -> None:
    build, (src,), (dtype,) = sweep.build, op.srcs, op.combiner.dtypes
    extents = [src.shape[axis] for axis in op.axes]

    def position(at: tuple[ir.Expr, ...]) -> ir.Expr:
        return ir.flatten([at[axis] for axis in op.axes], extents)

    extreme = new_buffer(build, op.combiner.name, dtype, seed.shape)
    build.emit(op.replace(dsts=(extreme,)))
    candidates = new_buffer(build, "candidates", ir.i32, src.shape)
    with build.parallel(src.shape) as at:
        attains = ir.call("eq", ir.cast(src[at].load(), dtype), _spread(extreme, op)[at].load())
        build.store(candidates[at], ir.select(attains, position(at), math.prod(extents)))
    winner = new_buffer(build, "winner", ir.i32, seed.shape)
    build.emit(ir.Reduce((candidates,), (winner,), op.axes, ir.Combiner.of("min", ir.i32)))
    amount = new_buffer(build, gradient_name(src.buffer.name), seed.dtype, src.shape)
    with build.parallel(src.shape) as at:
        wins = ir.call("eq", position(at), _spread(winner, op)[at].load())
        build.store(amount[at], ir.select(wins, build.let(_spread(seed, op)[at].load()), 0))
    sweep.gradients.add_to_tile(src, amount)


def _to_record_holders(build: ir.Builder, op: ir.Scan, seed: ir.View, amount: ir.View) -> None:
    """Each running extreme is the value of the last element that set a new record."""
    shape, axis = seed.shape, op.axis
    start, back = (shape[axis] - 1, 1) if op.reverse else (0, -1)

    def moved(at: tuple[ir.Expr, ...], index: ir.Expr) -> tuple[ir.Expr, ...]:
        return (*at[:axis], index, *at[axis + 1 :])

    running = new_buffer(build, op.combiner.name, op.combiner.dtypes[0], shape)
    build.emit(op.replace(dsts=(running,)))
    holders = new_buffer(build, "holders", ir.i32, shape)
    with build.parallel(shape) as at:
        changes = ir.call("ne", running[at].load(), running[moved(at, at[axis] + back)].load())
        build.store(holders[at], ir.select(ir.call("and", ir.call("ne", at[axis], start), changes), at[axis], start))
    latest = ir.Combiner.of("min" if op.reverse else "max", ir.i32)
    build.emit(ir.Scan((holders,), (holders,), axis, latest, op.reverse))
    build.fill(amount, 0)
    with build.parallel(shape) as at:
        share = ir.cast(seed[at].load(), amount.dtype)
        build.emit(ir.Atomic("add", amount[moved(at, build.let(holders[at].load()))], (share,)))


def _through_combiner(sweep: Sweep, op: ir.Reduce, seeds: dict[int, ir.View]) -> None:
    build, gradients, dtypes = sweep.build, sweep.gradients, op.combiner.dtypes
    kept = [axis for axis in range(len(op.srcs[0].shape)) if axis not in op.axes]
    shape = (op.dsts[0].size, op.srcs[0].size // op.dsts[0].size)
    rows = [src.permute([*kept, *op.axes]).reshape(shape) for src in op.srcs]
    values, before, after, results = (
        tuple(new_buffer(build, name, dtype, shape) for dtype in dtypes)
        for name in ("values", "before", "after", "results")
    )
    for row, value in zip(rows, values, strict=True):
        build.copy(row, value)
    for scanned, reverse in ((before, False), (after, True)):
        build.emit(ir.Scan(values, scanned, 1, op.combiner, reverse))

    with build.collect() as ops, build.parallel(shape) as (line, i):
        state = [build.variable("folded", value[line, i].load()) for value in values]
        with build.when(i > 0):
            _combine(build, op.combiner, [tile[line, i - 1] for tile in before], state, state)
        with build.when(i < shape[1] - 1):
            _combine(build, op.combiner, state, [tile[line, i + 1] for tile in after], state)
        for result, folded in zip(results, state, strict=True):
            build.store(result[line, i], folded.load())
    block = normalise(tuple(ops), gradients.kernel.block_dim)
    ends = [view.buffer for view in values if view.dtype.is_float]
    ends += [results[component].buffer for component in seeds if dtypes[component].is_float]
    gradients.active |= active_leaves(block, ends)
    for buffer in ends:
        gradients.open(buffer, local=False)
    for component, seed in seeds.items():
        gradients.add_to_tile(results[component], seed.reshape((shape[0], 1)).broadcast(shape))
    sweep.both_ways(block)
    for row, value in zip(rows, values, strict=True):
        if value.dtype.is_float:
            gradients.add_to_tile(row, gradients.of(value))


def _combine(
    build: ir.Builder, combiner: ir.Combiner, left: list[ir.View], right: list[ir.View], into: list[ir.View]
) -> None:
    ops, results = combiner.apply(*([build.let(view.load()) for view in side] for side in (left, right)))
    build.emit(*ops)
    for target, result in zip(into, [build.let(result) for result in results], strict=True):
        build.store(target, result)
