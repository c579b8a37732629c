"""An estimate of the registers that a thread needs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tilec import ir
from tilec.targets.target import REGISTER_UNIT, WARPGROUP, Target, launch_registers

WORKING_REGISTERS = 56  # beside its fragments: for addresses, counters and values on their way
PRODUCER_REGISTERS, MOST_REGISTERS = 24, 240
BESIDE_ASYNC_MMA = 32  # registers that ptxas wants beside one asynchronous instruction's accumulators
MOST_BLOCKS = 3  # with a producer, on one multiprocessor


class Resources(NamedTuple):
    shared_bytes: int
    registers: int
    blocks_per_sm: int


def estimate_resources(kernel: ir.Kernel, target: Target) -> Resources:
    held = {view.buffer for gemm in ir.find(kernel.body, ir.Gemm) for view in (gemm.a, gemm.c)}
    for loop in ir.find(kernel.body, ir.For):
        if any(isinstance(op, ir.Wait) for op in loop.body):
            held |= {access.buffer for access in loop.accesses()} - {op.buffer for op in ir.find(loop, ir.Alloc)}
    needed = WORKING_REGISTERS + registers_holding(held)
    plans = [gemm.planned for gemm in ir.find(kernel.body, ir.Gemm) if gemm.planned.instruction.is_async]
    tiles = [op.buffer for op in ir.find(kernel.body, ir.Alloc) if op.buffer.scope is ir.Scope.SHARED]
    threads, taken = kernel.compute_threads + WARPGROUP, max(tile.offset + tile.bytes for tile in tiles)
    blocks = max(count for count in range(1, MOST_BLOCKS + 1) if taken <= target.shared_share(count))
    while True:
        at_launch, after = launch_registers(threads, blocks), consumer_registers(kernel.compute_threads, blocks)
        fits = after >= needed and all(plan.width <= widest_fitting(plan.instruction, at_launch) for plan in plans)
        if blocks == 1 or fits:
            return Resources(taken, needed, blocks)
        blocks -= 1


def widest_fitting(instruction: ir.MmaInstruction, registers: int) -> int:
    """One instruction must fit in the registers that a thread has at the launch, however many it takes later."""
    return min(instruction.widest, 2 * (registers - BESIDE_ASYNC_MMA))


def registers_holding(tiles: Iterable[ir.Buffer]) -> int:
    """For each thread's slots of those tiles that are fragments."""
    return sum(tile.layout.register_count * tile.dtype.size // 4 for tile in tiles if tile.layout is not None)


def consumer_registers(team: int, blocks: int = 1) -> int:
    """What each of a team's threads can have, once a producer's warpgroup has given up its own."""
    threads = team + WARPGROUP
    left = launch_registers(threads, blocks) * threads - PRODUCER_REGISTERS * WARPGROUP
    return min(MOST_REGISTERS, left // team // REGISTER_UNIT * REGISTER_UNIT)
