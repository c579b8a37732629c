"""Give TMA pipelines a producer of their own, and settle the launch's threads and registers."""

from __future__ import annotations

from tilec.ir import Alloc, Barrier, Builder, For, Gemm, Intrinsic, Kernel, boolean, call, clone, find, i32
from tilec.ir.schedule import Open, Role, Wait
from tilec.ir.thread_ops import Query
from tilec.passes.gemm_plans import widest_wgmma
from tilec.passes.registers import PRODUCER_REGISTERS, WORKING_REGISTERS, consumer_registers, registers_holding
from tilec.passes.shared_memory import shared_bytes
from tilec.passes.slicing import after_opening, fetching_half, using_half
from tilec.passes.target import WARP, WARPGROUP, Target, launch_registers

MOST_BLOCKS = 3  # on one multiprocessor


def split_roles(kernel: Kernel, target: Target) -> Kernel:
    """
    open tiles                      open tiles;  barrier
    for k in range(n)               role consumer: the team
      acquire; fetch; commit  =>      for k in range(n): wait; gemm; release
      wait; gemm; release           role producer: one more thread
                                      for k in range(n): acquire; fetch; commit

    Registers can only move between whole warpgroups, so the producer comes with one that it then strips.
    """
    pipelines = [op.pipeline for op in find(kernel.body, Open) if op.pipeline.engine == "tma"]
    if not pipelines:
        return kernel.replace(threads=kernel.team)
    opening, work = after_opening(kernel.body)
    moves_registers = kernel.team % WARPGROUP == 0
    spare = WARPGROUP if moves_registers else WARP
    blocks, registers = _registers(kernel, target) if moves_registers else (0, 0)

    issue = Builder()
    first_warp = call("eq", issue.evaluate("tc::hw::warp_index", i32, name="warp"), kernel.team // WARP)
    with issue.when(first_warp), issue.when(issue.evaluate("tc::hw::elect_one", boolean, name="elected")):
        issue.emit(*clone(fetching_half(work, pipelines)))
    producer = Role("producer", kernel.team, spare, issue.finish(), PRODUCER_REGISTERS if registers else 0)
    consumer = Role("consumer", 0, kernel.team, using_half(work, pipelines), registers)
    grid = kernel.grid
    if kernel.is_persistent:
        resident = Query("sm_count", (), i32) * max(1, blocks)
        grid = (call("min", grid[0], resident // 2 * 2 if kernel.is_paired else resident) + kernel.singles,)
    meeting = Intrinsic("tc::hw::sync_cluster", ()) if kernel.is_paired else Barrier()
    body = (*opening, meeting, producer, consumer)
    return kernel.replace(body=body, grid=grid, threads=kernel.team + spare, blocks_per_sm=blocks)


def _registers(kernel: Kernel, target: Target) -> tuple[int, int]:
    """How many blocks to fit on a multiprocessor, and each consumer's registers (0 for those of the launch)."""
    # Each product's fragments, and any that the pipelined loops carry from pass to pass.
    held = {view.buffer for gemm in find(kernel.body, Gemm) for view in (gemm.a, gemm.c)}
    for loop in find(kernel.body, For):
        if any(isinstance(op, Wait) for op in loop.body):
            held |= {access.buffer for access in loop.accesses()} - {op.buffer for op in find(loop, Alloc)}
    needed = WORKING_REGISTERS + registers_holding(held)
    width = max((gemm.plan.width for gemm in find(kernel.body, Gemm) if gemm.plan.instruction == "wgmma"), default=0)
    threads, taken = kernel.team + WARPGROUP, shared_bytes(kernel.body)
    blocks = max(count for count in range(1, MOST_BLOCKS + 1) if taken <= target.shared_share(count))
    while True:
        at_launch, after = launch_registers(threads, blocks), consumer_registers(kernel.team, blocks)
        if blocks == 1 or (after >= needed and width <= widest_wgmma(at_launch)):
            return blocks, after if after > at_launch else 0
        blocks -= 1
