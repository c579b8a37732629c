"""What a kernel takes of a multiprocessor: shared memory, registers, and so how many blocks fit on one.

A 128x256x64 float16 GEMM on 256 threads, with 4 stages:

    shared memory    (128 + 256) * 64 * 2 bytes * 4 stages = 192 KiB
    registers        128 * 256 / 256 for the accumulator + 56 = 184
    blocks           1
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tilec import ir
from tilec.analysis.loads import TileLoad, plan_loads
from tilec.targets.architectures import REGISTER_UNIT
from tilec.targets.occupancy import occupancy
from tilec.targets.target import THREAD_REGISTERS, WARPGROUP, Target, launch_registers

# Beside its fragments, a thread needs registers for addresses, counters and values on their way.
LEAST_OVERHEAD = 32  # round one GEMM: with fewer, ptxas can't issue it
WORKING_REGISTERS = 56  # in a whole loop, if nothing is to spill
PLAIN_OVERHEAD = 15  # in a kernel with no GEMM
PRODUCER_REGISTERS, CONSUMER_REGISTERS = 24, 240  # what a producer keeps, and the most that a consumer takes
MOST_BLOCKS = 3  # with a producer each, on one multiprocessor


class Resources(NamedTuple):
    shared_bytes: int
    registers: int  # that a compute thread needs; with more than it can have, it spills
    blocks_per_sm: int  # 0 if not even one fits


def estimate_resources(kernel: ir.Kernel, target: Target, allocated: int | None = None) -> Resources:
    """Of a kernel under its schedule: in canonical tile IR, or with the shared bytes that it has been `allocated`.

    Before allocation the bytes are a lower bound, since they leave out the scratch that only layouts reveal.
    """
    if allocated is None:
        engine, loads, _ = plan_loads(kernel, target)
        shared, has_producer = least_shared_bytes(kernel.body, loads), engine.is_bulk
    else:
        loads, shared = [], allocated
        has_producer = any(op.pipeline.has_producer for op in ir.find(kernel.body, ir.Open))
    registers = WORKING_REGISTERS + _fragment_registers(kernel, loads)
    if shared > target.shared_limit:
        return Resources(shared, registers, 0)
    if has_producer:
        counts = range(2, MOST_BLOCKS + 1)
        fitting = (n for n in counts if shared <= target.shared_share(n) and _consumers_fit(kernel, registers, n))
        return Resources(shared, registers, max(fitting, default=1))
    granted = min(registers, THREAD_REGISTERS, launch_registers(kernel.compute_threads, 1))
    blocks = occupancy(target.arch, kernel.compute_threads, granted, shared).blocks_per_sm
    return Resources(shared, registers, max(blocks, 1))


def plain_blocks_per_sm(kernel: ir.Kernel, resources: Resources, target: Target) -> int:
    """Of a kernel with no GEMM, which needs fewer registers beside its fragments than the estimate allows for."""
    threads, needed = kernel.compute_threads, resources.registers - WORKING_REGISTERS + PLAIN_OVERHEAD
    granted = min(needed, THREAD_REGISTERS, launch_registers(threads, 1))
    return max(1, occupancy(target.arch, threads, granted, resources.shared_bytes).blocks_per_sm)


def registers_holding(tiles: Iterable[ir.Buffer], threads: int) -> int:
    """Each thread's part of those tiles that are fragments. One that has no layout yet is spread over all threads."""
    fragments = (tile for tile in tiles if tile.scope is ir.Scope.FRAGMENT)
    return sum(
        (tile.layout.register_count if tile.layout else -(-tile.size // threads)) * tile.dtype.size // 4
        for tile in fragments
    )


def consumer_registers(threads: int, blocks: int = 1) -> int:
    """What each of so many compute threads can have, once a producer's warpgroup has given up its own."""
    launched = threads + WARPGROUP
    left = launch_registers(launched, blocks) * launched - PRODUCER_REGISTERS * WARPGROUP
    return min(CONSUMER_REGISTERS, left // threads // REGISTER_UNIT * REGISTER_UNIT)


def widest_fitting(instruction: ir.MmaInstruction, registers: int) -> int:
    """One instruction must fit in the registers that a thread has at the launch, however many it takes later."""
    return min(instruction.widest, 2 * (registers - LEAST_OVERHEAD))


def can_issue(gemms: Iterable[ir.Gemm], threads: int, blocks: int) -> bool:
    """Whether those that are planned fit, with so many blocks of so many compute threads and a producer."""
    at_launch = launch_registers(threads + WARPGROUP, blocks)
    plans = [gemm.plan for gemm in gemms if gemm.plan and gemm.plan.instruction.is_async]
    return all(plan.width <= widest_fitting(plan.instruction, at_launch) for plan in plans)


def _consumers_fit(kernel: ir.Kernel, registers: int, blocks: int) -> bool:
    issues = can_issue(ir.find(kernel.body, ir.Gemm), kernel.compute_threads, blocks)
    return issues and registers <= consumer_registers(kernel.compute_threads, blocks)


def _fragment_registers(kernel: ir.Kernel, loads: list[TileLoad]) -> int:
    """Where there are pipelined loops only they count, since a spill elsewhere costs little."""
    loops = [loop for loop in ir.find(kernel.body, ir.For) if any(isinstance(op, ir.Wait) for op in loop.body)]
    loops += [load.loop for load in loads if load.loop]
    gemms = ir.find(kernel.body, ir.Gemm)
    if not loops and not gemms:
        lives = _lives(kernel.body, ir.Scope.FRAGMENT)
        # An op's result can take the registers of an operand that dies there.
        lives = {tile: life[:-1] for tile, life in lives.items()}
        return _peak(lives, {tile: registers_holding([tile], kernel.compute_threads) for tile in lives})
    held = {view.buffer for gemm in gemms for view in (gemm.a, gemm.c)}
    for loop in loops:
        held |= {access.buffer for access in loop.accesses()} - {op.buffer for op in ir.find(loop, ir.Alloc)}
    held -= {load.copy.dst.buffer for load in loads}
    # A narrow result is summed in a stand-in of 32 bits.
    narrow = {gemm.c.buffer for gemm in gemms if gemm.c.dtype.size < ir.f32.size}
    sizes = {
        tile: registers_holding([tile.replace(dtype=ir.f32) if tile in narrow else tile], kernel.compute_threads)
        for tile in held
        if tile.scope is ir.Scope.FRAGMENT
    }
    return sum(sizes.values()) if len(set(loops)) < 2 else most_at_once(sizes, kernel.body)


def least_shared_bytes(body: ir.Block, loads: list[TileLoad]) -> int:
    """Accumulators, and tiles that only take a fragment to global memory, may yet move to registers."""
    lives, positions = _lives(body, ir.Scope.SHARED), {op: at for at, op in enumerate(ir.ops_in(body))}
    copies = ir.find(body, ir.Copy)
    staging = {copy.dst.buffer for copy in copies if copy.src.buffer.scope is ir.Scope.FRAGMENT}
    staging &= {copy.src.buffer for copy in copies if copy.dst.buffer.scope is ir.Scope.GLOBAL}
    sizes = {tile: tile.bytes for tile in lives.keys() - staging - {gemm.c.buffer for gemm in ir.find(body, ir.Gemm)}}
    for load in loads:
        tile, span = (
            load.copy.dst.buffer,
            (load.loop,) if load.loop else load.block[load.position : load.readers[-1] + 1],
        )
        sizes[tile] = tile.bytes * load.stages
        lives[tile] = range(positions[span[0]], positions[span[0]] + len([*ir.ops_in(span)]))
    # Other blocks may fill an inbox at any time.
    lives |= {op.inbox.buffer: range(len(positions)) for op in ir.find(body, ir.Receive)}
    return _peak(lives, sizes)


def most_at_once(sizes: Mapping[ir.Buffer, int], body: ir.Block) -> int:
    """The greatest total size of those of these tiles that are in use together."""
    return _peak(_lives(body, ir.Scope.FRAGMENT) | _lives(body, ir.Scope.SHARED), sizes)


def _lives(body: ir.Block, scope: ir.Scope) -> dict[ir.Buffer, range]:
    """From each tile's first access to its last, as positions among all the ops."""
    accessed: dict[ir.Buffer, list[int]] = defaultdict(list)
    for position, op in enumerate(ir.ops_in(body)):
        for access in op.own_accesses():
            if access.buffer.scope is scope:
                accessed[access.buffer].append(position)
    return {tile: range(positions[0], positions[-1] + 1) for tile, positions in accessed.items()}


def _peak(lives: Mapping[ir.Buffer, range], sizes: Mapping[ir.Buffer, int]) -> int:
    changes: Counter[int] = Counter()
    for tile, size in sizes.items():
        changes[lives[tile].start] += size
        changes[lives[tile].stop] -= size
    return max(itertools.accumulate(changes[position] for position in sorted(changes)), default=0)
