"""Give stages to a loop whose author wrote the producer, the consumer and the mbarriers between them for one."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec import ir
from tilec.analysis.boxes import is_whole
from tilec.analysis.ranges import Facts, evaluate
from tilec.targets.target import Target

KEEP_PARITY = ("add", "sub", "mul", "neg", "bitand", "bitxor", "wrap", "cast")  # as `x % 2` does


def multi_buffer_handshakes(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """If it asks for stages, each gets its own tiles and its own pair of barriers, so that the producer can run ahead.

    for k in range(n), 2 stages                 for k in range(n)
      role producer                               role producer
        await empty, (k + 1) % 2                    await empty[k % 2], (k // 2 + 1) % 2
        tma_load A[...] -> a, full                  tma_load A[...] -> a[k % 2], full[k % 2]
        arrive full                       =>        arrive full[k % 2]
      role consumer                               role consumer
        await full, k % 2                           await full[k % 2], k // 2 % 2
        gemm a, b, c                                gemm a[k % 2], b, c
        arrive empty                                arrive empty[k % 2]
    """
    for position, loop in enumerate(kernel.body if kernel.schedule.padding else ()):
        stages = int(loop.annotations.get("num_stages", 0))
        if isinstance(loop, ir.For) and stages > 1 and (handed := _handed_over(loop, kernel)):
            body = _with_stages(kernel.body, position, stages, *handed, Facts(kernel))
            return multi_buffer_handshakes(kernel.with_body(body), target)
    return kernel


def _handed_over(loop: ir.For, kernel: ir.Kernel) -> tuple[set[ir.Buffer], set[ir.Buffer]] | None:
    """The tiles and the barriers, if the producer only fills those tiles, and nothing else uses them."""
    roles = [op for op in loop.body if not isinstance(op, ir.Let)]
    match sorted(roles, key=lambda role: not ir.find(role, ir.TmaLoad)):
        case [
            ir.Role(body=(ir.AwaitPhase(empty, was_free), *loads, ir.Arrive(full))) as producer,
            ir.Role(body=(ir.AwaitPhase(awaited, is_full), *work, ir.Arrive(freed))) as consumer,
        ] if (awaited, freed) == (full, empty) and full != empty and not ir.find((full, empty), ir.Var):
            pass
        case _:
            return None
    facts, fills = Facts(kernel), ir.find(tuple(loads), ir.TmaLoad)
    tiles, barriers = {load.dst.buffer for load in fills}, {full.buffer, empty.buffer}
    written = {access.buffer.memory for access in ir.accesses_in(kernel.body) if access.writes}
    read = {
        access.buffer.memory for op in loop.body if op is not consumer for access in op.accesses() if not access.writes
    }
    only_fills = fills == loads and written.isdisjoint(read)
    only_fills &= all(load.barrier == full and is_whole(load.dst, facts) for load in fills)
    only_reads = all(
        a.buffer not in barriers and not (a.writes and a.buffer in tiles) for a in ir.accesses_in(tuple(work))
    )
    others = tuple(op for op in kernel.body if op is not loop and not isinstance(op, ir.InitMbarriers))
    is_private = (tiles | barriers).isdisjoint(access.buffer for access in ir.accesses_in(others))
    is_private &= tiles <= {op.buffer for op in kernel.body if isinstance(op, ir.Alloc)}
    is_private &= not any(op.pointed_at for op in ir.find(tuple(work), ir.Intrinsic))
    are_apart = producer.first + producer.count <= consumer.first or consumer.first + consumer.count <= producer.first
    alternates = _parities(was_free, loop, facts) == [1, 0] and _parities(is_full, loop, facts) == [0, 1]
    counts = {op.barriers[at]: n for op in ir.find(kernel.body, ir.InitMbarriers) for at, n in enumerate(op.arrivals)}
    alternates &= (counts.get(full), counts.get(empty)) == (producer.count, consumer.count)
    return (tiles, barriers) if only_fills and only_reads and is_private and are_apart and alternates else None


def _parities(phase: ir.Expr, loop: ir.For, facts: Facts) -> list[int] | None:
    """In even and in odd iterations, if nothing else decides it."""
    phase = facts.expand(phase)
    calls = (call for call in ir.find(phase, ir.Call) if call.name not in KEEP_PARITY)
    is_periodic = all(call.name == "floormod" and ir.constant_of(call.args[1]) == 2 for call in calls)
    if (loop.start, loop.step) != (ir.const(0), ir.const(1)) or set(ir.find(phase, ir.Leaf)) != {loop.var}:
        return None
    return list(evaluate(phase, {loop.var: np.arange(2)}) % 2) if is_periodic else None


def _with_stages(
    body: ir.Block, position: int, stages: int, tiles: set[ir.Buffer], barriers: set[ir.Buffer], facts: Facts
) -> ir.Block:
    (counter,) = ir.find(tuple(body[position].defined), ir.Var)
    stage, lap = counter % stages, counter // stages
    staged = {tile: tile.replace(shape=(stages, *tile.shape)) for tile in tiles}
    staged |= {row: row.replace(shape=(stages * row.size,)) for row in barriers}

    def at_stage(node: Any) -> Any:
        match node:
            case ir.View(buffer, _, indices) if buffer in tiles:
                return node.replace(buffer=staged[buffer], indices=(stage, *indices))
            case ir.View(buffer, _, (index,)) if buffer in barriers:
                return node.replace(buffer=staged[buffer], indices=(stage * buffer.size + index,))
            case ir.AwaitPhase(barrier, phase) if barrier.buffer in staged.values():
                return node.replace(parity=ir.substitute(facts.expand(phase), {counter: lap}))
        return node

    def changed(op: ir.Op) -> ir.Op:
        match op:
            case ir.InitMbarriers(row, arrivals) if row.buffer in barriers:
                return op.replace(barriers=staged[row.buffer].whole(), arrivals=arrivals * stages)
            case ir.Alloc(buffer) if buffer in staged:
                return op.replace(buffer=staged[buffer])
        return ir.rewrite(op, at_stage) if op is body[position] else op

    return tuple(map(changed, body))
