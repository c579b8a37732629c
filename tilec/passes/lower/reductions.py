"""Lower reductions: within each thread, then across lanes, then across warps."""

from __future__ import annotations

import math
from collections.abc import Callable

from tilec import ir
from tilec.passes.lower.folding import (
    LONGEST_UNROLLED,
    Folder,
    ThreadDigit,
    Tiles,
    Value,
    joined,
    lower_folds,
    thread_digits,
)
from tilec.targets.target import Target


def lower_reductions(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Each digit of the layout that runs along a reduced axis is folded away by the cheapest means that reaches it.

    a register digit            partial[row] = combine(partial[row], src[row, column])
    a thread digit in a warp    lane_reduce(partial, combine), a butterfly of shuffles
    any other thread digit      scratch[row, warp] = partial[row], and each thread folds its rows of that
    the blocks of a cluster     partial[row] is sent to inbox[rank, row] in each of them, and folded likewise

    Every thread that held part of a row ends with the row's result.
    """
    return lower_folds(kernel, ir.Reduce, _lowered)


def _lowered(op: ir.Reduce) -> list[ir.Op]:
    assert op.layout is not None
    build, layout, result = ir.Builder(op.location), op.layout, op.layout.without(op.axes)
    fold = Folder(op.combiner, build)
    name = op.dsts[0].buffer.name or "reduction"

    partial = fold.identities(f"{name}_partial", result.register_count)
    with build.parallel(layout.shape, layout=layout, in_every_replica=True) as at:
        register = _result_register(layout, op.axes)
        fold.put(partial, register, fold.combine(fold.get(partial, register), fold.read(op.srcs, at)))

    digits = thread_digits(layout)
    reduced = [digit for digit in digits if digit.digit.axis in op.axes]
    for lanes in joined([digit for digit in reduced if digit.in_warp]):
        _across_lanes(fold, partial, lanes)
    if distant := [digit for digit in reduced if not digit.in_warp]:
        _through_shared(fold, partial, name, result, digits, distant, op.axes)
    if isinstance(op, ir.ClusterReduce):
        _across_blocks(fold, partial, name, result, op)

    with build.parallel(result.shape, layout=result) as at:
        fold.write(op.dsts, at, fold.get(partial, ir.REGISTER))
    return list(build.finish())


def _result_register(layout: ir.Layout, axes: tuple[int, ...]) -> ir.Expr:
    values = ir.digit_values(ir.REGISTER, [digit.extent for digit in layout.registers])
    digits = reversed(list(zip(values, layout.registers, strict=True)))
    kept = [(value, digit.extent) for value, digit in digits if digit.axis not in axes]
    return ir.flatten([value for value, _ in kept], [extent for _, extent in kept])


def _across_lanes(fold: Folder, partial: Tiles, lanes: ThreadDigit) -> None:
    build, count = fold.build, partial[0].size
    if fold.in_header:
        values = partial[0] if count > 1 else ir.Address(partial[0][0])
        build.intrinsic("tc::lane_reduce", values, fold.in_header, template=lanes.template)
        return
    with build.unrolled(lanes.digit.extent.bit_length() - 1, "step") as step, build.unrolled(count) as register:
        mask, own = ir.const(lanes.weight) << step, fold.get(partial, register)
        other = fold.from_lane(own, mask)
        if not fold.combiner.name:  # both lanes combine in one order, and so agree on ties
            is_lower = ir.call("eq", ir.THREAD & mask, 0)
            own, other = fold.choose(is_lower, own, other), fold.choose(is_lower, other, own)
        fold.put(partial, register, fold.combine(own, other))


def _through_shared(
    fold: Folder,
    partial: Tiles,
    name: str,
    result: ir.Layout,
    digits: list[ThreadDigit],
    distant: list[ThreadDigit],
    axes: tuple[int, ...],
) -> None:
    build, rank, parts = fold.build, len(result.shape), math.prod(digit.digit.extent for digit in distant)
    threads, stride = [], 1
    for item in digits:
        extent, axis, _ = item.digit
        if item in distant:
            threads.append(ir.Digit(extent, rank, stride))
            stride *= extent
        elif axis is None or axis in axes:
            threads.append(ir.Digit(extent))
        else:
            threads.append(item.digit._replace(axis=axis - sum(gone < axis for gone in axes)))
    scratch = fold.alloc(f"{name}_parts", (*result.shape, parts), ir.Scope.SHARED)
    with build.parallel(scratch[0].shape, layout=ir.Layout.of(scratch[0].shape, threads, result.registers)) as at:
        fold.put(scratch, at, fold.get(partial, ir.REGISTER))
    _fold_in_order(fold, partial, result, parts, lambda at, part: fold.get(scratch, (*at, part)))


def _across_blocks(fold: Folder, partial: Tiles, name: str, result: ir.Layout, op: ir.ClusterReduce) -> None:
    """Only whole words can be sent, so narrower components travel widened."""
    build, blocks = fold.build, op.blocks_in_cluster
    words = [dtype if dtype.size >= 4 else ir.f32 if dtype.is_float else ir.i32 for dtype in fold.dtypes]
    inboxes = [build.alloc(f"{name}_inbox", dtype, (blocks, *result.shape), ir.Scope.SHARED) for dtype in words]
    senders, turns = _senders(result, blocks)
    for inbox, value in zip(inboxes, fold.get(partial, ir.REGISTER), strict=True):
        with build.parallel(senders.shape, layout=senders) as (*at, rank), build.unrolled(turns, "turn") as turn:
            build.emit(ir.Send(inbox[(op.rank, *at)], ir.cast(value, inbox.dtype), rank + turn))
    build.emit(*(ir.Receive(inbox.whole()) for inbox in inboxes))

    def received(at: tuple[ir.Var, ...], part: ir.Operand) -> Value:
        return list(map(ir.cast, fold.get(inboxes, (part, *at)), fold.dtypes))

    _fold_in_order(fold, partial, result, blocks, received)


def _senders(result: ir.Layout, blocks: int) -> tuple[ir.Layout, int]:
    """With a last axis for the ranks, and how many each thread sends to. Each address takes two registers, so threads
    that hold copies of a result take a rank each, if there are enough of them.
    """
    threads = list(result.threads)
    at = next((at for at, digit in enumerate(threads) if digit.axis is None and digit.extent >= blocks), None)
    if at is None:
        return ir.Layout.of((*result.shape, 1), threads, result.registers), blocks
    threads[at] = ir.Digit(threads[at].extent, len(result.shape), 1)
    return ir.Layout.of((*result.shape, blocks), threads, result.registers), 1


def _fold_in_order(fold: Folder, partial: Tiles, result: ir.Layout, parts: int, read: Callable[..., Value]) -> None:
    with fold.build.parallel(result.shape, layout=result, in_every_replica=True) as at:
        fold.put(partial, ir.REGISTER, read(at, 0))
        with fold.build.loop(parts, "part", start=1, unroll=parts <= LONGEST_UNROLLED) as part:
            fold.put(partial, ir.REGISTER, fold.combine(fold.get(partial, ir.REGISTER), read(at, part)))
