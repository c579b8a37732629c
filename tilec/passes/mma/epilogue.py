"""The epilogue: store accumulators through shared memory, or add them to an array.

A tensor-core layout leaves each thread with pairs of elements from many rows, which make poor global stores, and the
block would wait for them. So each warp passes its rows through a subtile of shared memory, and TMA writes that out
while the warp goes on. TMA can't reach rows that are misaligned, so the warp stores those itself, a row at a time.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.accesses import Pattern, may_meet, outside
from tilec.analysis.boxes import VECTOR_BYTES, box_of, is_whole
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import users_of
from tilec.ir.instructions import LANES, PIECE
from tilec.passes.layout.expand import copy_loop
from tilec.passes.layout.striping import striped
from tilec.targets.target import NARROWEST_SWIZZLE, WARP, WIDEST_SWIZZLE, Target

SUBTILE_ROWS, ROWS_AT_A_TIME = 16, 8
ROW_BYTES = 512  # that a warp stores at a time, of a misaligned row
MISALIGNED = f"its rows are not known to start and end on {VECTOR_BYTES}-byte boundaries"  # TMA clips only to those
ROW_GAP = 8  # elements, so that the rows of a piece fall in different banks


def drop_manual_staging(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A shared tile that only takes a fragment to global memory can be a fragment too, and be staged in less space.

    copy acc -> c: shared                copy acc -> c: fragment
    copy c -> C[row + _0, _1]     =>     copy c -> C[row + _0, _1]
    """
    if not _is_possible(kernel):
        return kernel
    facts, copies, users = Facts(kernel), ir.find(kernel.body, ir.Copy), users_of(kernel)
    filled = {c.dst.buffer for c in copies if c.src.buffer.scope is ir.Scope.FRAGMENT and is_whole(c.dst, facts)}
    tiles = [
        copy.src.buffer
        for copy in copies
        if copy.src.buffer in filled
        and len(users[copy.src.buffer]) == 1
        and copy.dst.buffer.scope is ir.Scope.GLOBAL
        and is_whole(copy.src, facts)
        and (
            _has_misaligned_rows(copy.dst, facts) or (tma.engine(kernel, target) and not tma.obstacle(copy.dst, facts))
        )
        and sum(access.buffer is copy.src.buffer for access in ir.accesses_in(kernel.body)) == 2
    ]
    return kernel.with_body(ir.substitute(kernel.body, {tile: tile.replace(scope=ir.Scope.FRAGMENT) for tile in tiles}))


def stage_stores(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """
    parallel i, j                                parallel i, j
      C[row + i, col + j] = f(acc[i, j])   =>      C_tile[i, j] = f(acc[i, j])
                                                 staged_store C_tile -> C[row + _0, col + _1]
    """
    if not _is_possible(kernel):
        return kernel
    facts, no_tma = Facts(kernel), None if tma.engine(kernel, target) else "there is none"
    counts, on_one_path = Counter(a.buffer.memory for a in ir.accesses_in(kernel.body)), _on_one_path(kernel.body)
    additions = Counter(op.target.buffer for op in ir.find(kernel.body, ir.Atomic) if _is_float_addition(op))
    staged: list[ir.StagedStore] = []
    remarks: list[ir.Remark] = []

    def destination(op: ir.Store | ir.Atomic, loop: ir.Parallel, around: list[ir.Op]) -> ir.View | str:
        """Nothing orders a staged store, so the array may have only stores that are apart, or only additions."""
        array, dst = op.target.buffer, _destination(op, loop, facts)
        if isinstance(dst, str):
            return dst
        if not _has_misaligned_rows(dst, facts) and (reason := no_tma or _tma_obstacle(dst, loop, facts)):
            return reason
        if isinstance(op, ir.Atomic):
            only_added = additions[array] == counts[array.memory]
            return dst if only_added else "the kernel does more to it than add floats, or another array may overlap it"
        if on_one_path[array.memory] > 1 and not _stores_apart(array, kernel.body, facts):
            return "the kernel accesses it elsewhere too, or another array may overlap it"
        return dst if _never_repeats(dst, around, facts) else "two iterations may store to the same place"

    def stage(loop: ir.Parallel, around: list[ir.Op]) -> list[ir.Op]:
        before: list[ir.Op] = []
        after: list[ir.Op] = []
        tests: list[ir.Expr] = []
        body = list(loop.body)
        for position, op in enumerate(loop.body):
            if not isinstance(op, ir.Store | ir.Atomic) or not _stores_accumulator(op, loop):
                continue
            if isinstance(dst := destination(op, loop, around), str):
                remarks.append(ir.Remark(op.location, f"`{op.target.buffer.name}` is not stored by TMA, because {dst}"))
                continue
            tile = ir.Buffer(f"{dst.buffer.name}_tile", dst.dtype, loop.shape, ir.Scope.FRAGMENT, layout=loop.layout)
            value, adds = (op.value, False) if isinstance(op, ir.Store) else (op.values[0], True)
            body[position] = ir.Store(tile[loop.axes], value, location=op.location)
            before.append(ir.Alloc(tile, location=loop.location))
            by_tma = not _has_misaligned_rows(dst, facts)
            staging = _staging(dst, loop) if by_tma else _row_staging(dst, loop)
            staged.append(ir.StagedStore(tile.whole(), dst, staging, adds, by_tma, location=loop.location))
            if not by_tma:
                remarks.append(
                    ir.Remark(op.location, f"`{dst.buffer.name}` is not stored by TMA, because {MISALIGNED}")
                )
            after.append(staged[-1])
            tests += tma.starts_within(dst, facts)
        for store in (store for op in loop.body for inner in op.blocks for store in ir.find(inner, ir.Store)):
            if _stores_accumulator(store, loop):
                text = (
                    f"`{store.target.buffer.name}` is not stored by TMA, because the store is conditional or repeated"
                )
                remarks.append(ir.Remark(store.location, text))
        ops = (*before, loop.replace(body=tuple(body)), *after)
        return [ir.If(ir.all_of(tests), ops, ir.clone((loop,)), location=loop.location)] if tests else list(ops)

    def visit(block: ir.Block, around: list[ir.Op]) -> list[ir.Op]:
        ops: list[ir.Op] = []
        for op in block:
            if isinstance(op, ir.Parallel):
                ops += stage(op, around)
            else:
                inside = [*around, op] if isinstance(op, ir.For | ir.While) else around
                ops.append(op.map_blocks(functools.partial(visit, around=inside)))
        return ops

    body = visit(kernel.body, [])
    needs = [need for op in staged if op.by_tma for need in tma.requirements(op.dst.buffer)]
    subtiles = [ir.Alloc(op.staging) for op in staged]
    kernel = kernel.replace(requires=(*kernel.requires, *needs)).with_body(
        (*subtiles, *body), [] if no_tma else remarks
    )
    return _through_dead_stages(kernel) if no_tma and kernel.schedule.padding else kernel


def _through_dead_stages(kernel: ir.Kernel) -> ir.Kernel:
    """Without TMA, a 16-bit result goes whole into the space that a pipeline has left, and out in 16-byte vectors."""
    facts, room = Facts(kernel), 0

    def staged(loop: ir.Parallel, store: ir.Store) -> list[ir.Op]:
        if not _stores_accumulator(store, loop) or store.target.dtype.size != 2:
            return [loop]
        dst = _destination(store, loop, facts)
        accesses = sum(access.buffer.memory == store.target.buffer.memory for access in loop.accesses())
        if isinstance(dst, str) or _tma_obstacle(dst, loop, facts) or 2 * dst.size >= room or accesses > 1:
            return [loop]
        tile = ir.Buffer(f"{dst.buffer.name}_tile", dst.dtype, loop.shape, ir.Scope.SHARED, loop.location)
        filling = loop.replace(body=(*loop.body[:-1], store.replace(target=tile[loop.axes])))
        layout = striped(loop.shape, kernel.compute_threads, VECTOR_BYTES // 2)
        emptying = copy_loop(tile.whole(), dst, loop, layout)
        return [ir.Alloc(tile), filling, *emptying]

    body: list[ir.Op] = []
    for op in kernel.body:
        if isinstance(op, ir.Open) and op.pipeline.is_self_filled:
            room = sum(tiles.buffer.bytes for tiles in op.tiles)
        if room and isinstance(op, ir.Parallel) and isinstance(op.body[-1], ir.Store):
            body += staged(op, op.body[-1])
        else:
            body.append(op)
    return kernel.with_body(body)


def warp_width(layout: ir.Layout) -> int:
    """How many neighbouring columns each warp holds, if this is a tensor-core layout; else 0."""
    if layout.threads[:2] != LANES or layout.registers[:2] != PIECE or len(layout.registers) < 3 or layout.replicas > 1:
        return 0
    is_padded = any(layout.reach(axis) != extent for axis, extent in enumerate(layout.shape))
    return 8 * layout.registers[2].extent if layout.registers[2][1:] == ir.Digit(0, 1, 8)[1:] and not is_padded else 0


def _is_possible(kernel: ir.Kernel) -> bool:
    has_accumulators = any(not gemm.planned.instruction.is_scalar for gemm in ir.find(kernel.body, ir.Gemm))
    return has_accumulators and kernel.schedule.staged_epilogue


def _is_float_addition(op: ir.Atomic) -> bool:
    return op.kind == "add" and op.result is None and op.target.dtype in (ir.f16, ir.bf16, ir.f32)


def _subtile_width(dst: ir.View, layout: Any) -> int:
    return math.gcd(warp_width(layout), WIDEST_SWIZZLE // dst.dtype.size)


def _stores_accumulator(store: ir.Store | ir.Atomic, loop: ir.Parallel) -> bool:
    return store.target.buffer.scope is ir.Scope.GLOBAL and loop.layout is not None and warp_width(loop.layout) > 0


def _destination(store: ir.Store | ir.Atomic, loop: ir.Parallel, facts: Facts) -> ir.View | str:
    """The tile of global memory that the store covers, or why it is none."""
    inner = ir.defined_in(loop.body)
    indices = ir.substitute(store.target.indices, {var: value for var, value in facts.values.items() if var in inner})
    if inner.intersection(ir.find(indices, ir.Leaf)) or ir.find(indices, ir.Load):
        return "its indices are read from memory"
    dst = store.target.replace(
        shape=loop.shape, indices=ir.substitute(indices, dict(zip(loop.axes, ir.AXES, strict=False)))
    )
    return "it is not a matrix whose rows are contiguous" if box_of(dst, facts) is None else dst


def _on_one_path(block: ir.Block) -> Counter[Hashable]:
    """The most accesses to each memory that one run may make. Outside loops, it takes one side of a branch."""
    counts = Counter[Hashable]()
    for op in block:
        is_branch = isinstance(op, ir.If)
        counts.update(access.buffer.memory for access in (op.own_accesses() if is_branch else op.accesses()))
        if is_branch:
            counts += _on_one_path(op.blocks[0]) | _on_one_path(op.blocks[1])
    return counts


def _stores_apart(array: ir.Buffer, body: ir.Block, facts: Facts) -> bool:
    """Whether all its accesses are stores, and no two of them reach the same element."""
    accesses = [access for access in ir.accesses_in(body) if access.buffer.memory == array.memory]
    if any(access.reads or access.buffer is not array for access in accesses):
        return False
    return not any(may_meet(one.view, other.view, facts) for one, other in itertools.combinations(accesses, 2))


def _has_misaligned_rows(dst: ir.View, facts: Facts) -> bool:
    """Whether it is a matrix with contiguous rows, of which some may start or end within a vector."""
    array, box, unit = dst.buffer, box_of(dst, facts), dst.dtype.count_in(VECTOR_BYTES)
    if box is None or len(box.axes) != 2 or None in box.axes or box.axes[1] != len(array.shape) - 1:
        return False
    sizes = (*array.strides[:-1], box.origin[-1], array.shape[-1])
    is_aligned = array.alignment >= VECTOR_BYTES and all(facts.is_multiple(size, unit) for size in sizes)
    return ir.constant_of(array.strides[-1]) == 1 and not is_aligned


def _tma_obstacle(dst: ir.View, loop: ir.Parallel, facts: Facts) -> str | None:
    if _has_misaligned_rows(dst, facts):
        return MISALIGNED
    is_narrow = _subtile_width(dst, loop.layout) * dst.dtype.size < NARROWEST_SWIZZLE
    narrow = f"each warp's part can't be cut into rows of {NARROWEST_SWIZZLE} bytes"
    return tma.obstacle(dst.unchecked(), facts) or (narrow if is_narrow else None)


def _never_repeats(dst: ir.View, loops: list[ir.Op], facts: Facts) -> bool:
    """TMA stores are not ordered, so each iteration of an enclosing loop must write somewhere else."""
    pattern = Pattern.of(dst, facts)
    return all(isinstance(loop, ir.For) and not pattern.may_meet(pattern, outside((loop,)), loop) for loop in loops)


def _staging(dst: ir.View, loop: ir.Parallel) -> ir.Buffer:
    """Two subtiles for each warp, so that it fills one while the other is read; or one, if it would not alternate."""
    assert loop.layout is not None
    width = _subtile_width(dst, loop.layout)
    subtiles = loop.layout.register_count // (SUBTILE_ROWS * width // WARP)
    shape = (loop.layout.thread_count // WARP, 2 - subtiles % 2, SUBTILE_ROWS, width)
    name = f"{dst.buffer.name}_subtiles"
    return ir.Buffer(name, dst.dtype, shape, ir.Scope.SHARED, loop.location, swizzle=width * dst.dtype.size)


def _row_staging(dst: ir.View, loop: ir.Parallel) -> ir.Buffer:
    assert loop.layout is not None
    width = math.gcd(warp_width(loop.layout), dst.dtype.count_in(ROW_BYTES))
    shape = (loop.layout.thread_count // WARP, ROWS_AT_A_TIME, width + ROW_GAP)
    return ir.Buffer(f"{dst.buffer.name}_rows", dst.dtype, shape, ir.Scope.SHARED, loop.location, gap=ROW_GAP)
