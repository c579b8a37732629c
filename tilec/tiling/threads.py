"""Choose how many threads compute, and which instructions they may use."""

from __future__ import annotations

import math

from tilec import ir
from tilec.analysis.replication import observes_threads
from tilec.analysis.resources import LEAST_OVERHEAD, WORKING_REGISTERS, consumer_registers, most_at_once
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.passes.mma.instructions import permitted_instructions, tensor_dtype
from tilec.targets.occupancy import occupancy
from tilec.targets.target import MAX_THREADS, THREAD_REGISTERS, WARP, WARPGROUP, Target, launch_registers


def choose_threads(kernel: ir.Kernel, target: Target, threads: int = 0) -> ir.Kernel:
    """The kernel with those three fields of its schedule. `threads` overrides their number."""
    gemms = [gemm for gemm in ir.find(kernel.body, ir.Gemm) if tensor_dtype(gemm, target)]
    best = permitted_instructions(kernel, target)[0]
    is_derived = bool(gemms) and not has_explicit_schedule(kernel.body)
    if not threads:
        is_free = is_derived and not observes_threads(kernel.body)
        threads = _suited_to(gemms, best, kernel) if is_free else kernel.block_dim
    has_room = _can_spare_a_producer(kernel, threads) and blocks_at_once(kernel, target) <= 1
    kernel = kernel.with_schedule(compute_threads=threads, bulk_loads=has_room)
    if is_derived and best.is_async and _must_spill(gemms, threads, kernel):
        reason = f"the accumulators overflow the registers of {threads} threads: no {best.name}"
        return kernel.with_schedule(async_mma=False).declined(reason, gemms[0].location)
    return kernel


def blocks_at_once(kernel: ir.Kernel, target: Target) -> int:
    """How many blocks of a cooperative launch must share a multiprocessor, where that is known and can be."""
    sizes = [ir.constant_of(extent) for extent in kernel.grid]
    if not kernel.is_cooperative or None in sizes:
        return 0
    crowd: int = -(-math.prod(sizes) // target.generation.multiprocessors)
    return crowd if crowd <= occupancy(target.arch, kernel.block_dim, 1, 0).blocks_per_sm else 0


def _suited_to(gemms: list[ir.Gemm], instruction: ir.MmaInstruction, kernel: ir.Kernel) -> int:
    """About the threads that were asked for, but whole warps, none idle, and enough to hold the accumulators."""
    heights, asked = [gemm.c.shape[0] for gemm in gemms], kernel.block_dim
    if instruction.is_async and all(height % instruction.rows == 0 for height in heights):
        slabs, most = min(heights) // instruction.rows, max(1, asked // instruction.threads)
        threads = instruction.threads * max(count for count in range(1, most + 1) if slabs % count == 0)
    else:
        threads = -(-asked // WARP) * WARP
    # More threads bring more room only while each can still have all the registers that it can name.
    room = THREAD_REGISTERS - WORKING_REGISTERS - LEAST_OVERHEAD
    while _accumulated(gemms, kernel) > threads * room and launch_registers(2 * threads, 1) >= THREAD_REGISTERS:
        threads *= 2
    return threads


def _must_spill(gemms: list[ir.Gemm], threads: int, kernel: ir.Kernel) -> bool:
    """ptxas may fail to spill round chained asynchronous GEMMs where threads have under half of the usual registers."""
    registers = consumer_registers(threads)
    is_cramped = len(gemms) > 1 and 2 * registers < THREAD_REGISTERS
    return is_cramped and _accumulated(gemms, kernel) > threads * (registers - LEAST_OVERHEAD)


def _accumulated(gemms: list[ir.Gemm], kernel: ir.Kernel) -> int:
    return most_at_once({gemm.c.buffer: gemm.c.size for gemm in gemms}, kernel.body)


def _can_spare_a_producer(kernel: ir.Kernel, threads: int) -> bool:
    meets_block = any(op.effects.convergence >= ir.Convergence.BLOCK for op in ir.find(kernel.body, ir.Intrinsic))
    return threads % WARP == 0 and threads + WARPGROUP <= MAX_THREADS and not meets_block
