"""Give TMA pipelines a producer of their own, and settle the launch's threads and registers."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.resources import PRODUCER_REGISTERS, WORKING_REGISTERS, consumer_registers, registers_holding
from tilec.passes.mma.partition import widest_fitting
from tilec.passes.pipelining.slicing import after_opening, fetching_half, using_half
from tilec.passes.sync.allocation import shared_bytes
from tilec.targets.target import WARP, WARPGROUP, Target, launch_registers

MOST_BLOCKS = 3  # on one multiprocessor


def specialise_warps(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """
    open tiles                      open tiles;  barrier
    for k in range(n)               role consumer: the team
      acquire; fetch; commit  =>      for k in range(n): wait; gemm; release
      wait; gemm; release           role producer: one more thread
                                      for k in range(n): acquire; fetch; commit

    Registers can only move between whole warpgroups, so the producer comes with one that it then strips.
    """
    pipelines = [op.pipeline for op in ir.find(kernel.body, ir.Open) if op.pipeline.has_producer]
    if not pipelines:
        return kernel.replace(threads=kernel.compute_threads)
    opening, work = after_opening(kernel.body)
    moves_registers = kernel.compute_threads % WARPGROUP == 0
    spare = WARPGROUP if moves_registers else WARP
    blocks, registers = _registers(kernel, target) if moves_registers else (0, 0)

    issue = ir.Builder()
    first_warp = ir.call(
        "eq", issue.evaluate("tc::hw::warp_index", ir.i32, name="warp"), kernel.compute_threads // WARP
    )
    with issue.when(first_warp), issue.when(issue.evaluate("tc::hw::elect_one", ir.boolean, name="elected")):
        issue.emit(*ir.clone(fetching_half(work, pipelines)))
    producer = ir.Role(
        "producer", kernel.compute_threads, spare, issue.finish(), PRODUCER_REGISTERS if registers else 0
    )
    consumer = ir.Role("consumer", 0, kernel.compute_threads, using_half(work, pipelines), registers)
    grid = kernel.grid
    if kernel.is_persistent:
        resident = ir.Query("sm_count", (), ir.i32) * max(1, blocks)
        grid = (ir.call("min", grid[0], resident // 2 * 2 if kernel.is_paired else resident) + kernel.singles,)
    meeting = ir.Intrinsic("tc::hw::sync_cluster", ()) if kernel.is_paired else ir.Barrier()
    body = (*opening, meeting, producer, consumer)
    return kernel.replace(body=body, grid=grid, threads=kernel.compute_threads + spare, blocks_per_sm=blocks)


def _registers(kernel: ir.Kernel, target: Target) -> tuple[int, int]:
    """How many blocks to fit on a multiprocessor, and each consumer's registers (0 for those of the launch)."""
    # Each product's fragments, and any that the pipelined loops carry from pass to pass.
    held = {view.buffer for gemm in ir.find(kernel.body, ir.Gemm) for view in (gemm.a, gemm.c)}
    for loop in ir.find(kernel.body, ir.For):
        if any(isinstance(op, ir.Wait) for op in loop.body):
            held |= {access.buffer for access in loop.accesses()} - {op.buffer for op in ir.find(loop, ir.Alloc)}
    needed = WORKING_REGISTERS + registers_holding(held)
    plans = [gemm.planned for gemm in ir.find(kernel.body, ir.Gemm) if gemm.planned.instruction.is_async]
    threads, taken = kernel.compute_threads + WARPGROUP, shared_bytes(kernel.body)
    blocks = max(count for count in range(1, MOST_BLOCKS + 1) if taken <= target.shared_share(count))
    while True:
        at_launch, after = launch_registers(threads, blocks), consumer_registers(kernel.compute_threads, blocks)
        if blocks == 1 or (
            after >= needed and all(plan.width <= widest_fitting(plan.instruction, at_launch) for plan in plans)
        ):
            return blocks, after if after > at_launch else 0
        blocks -= 1
