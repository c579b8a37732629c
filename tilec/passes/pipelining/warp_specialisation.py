"""Give TMA pipelines a producer of their own, with the threads and registers that the schedule has for it."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.resources import PRODUCER_REGISTERS
from tilec.passes.pipelining.slicing import after_opening, fetching_half, using_half
from tilec.targets.target import WARP, Target


def specialise_warps(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """
    open tiles                      open tiles;  barrier
    for k in range(n)               role consumer: the compute threads
      acquire; fetch; commit  =>      for k in range(n): wait; gemm; release
      wait; gemm; release           role producer: one more thread
                                      for k in range(n): acquire; fetch; commit
    """
    pipelines = [op.pipeline for op in ir.find(kernel.body, ir.Open) if op.pipeline.has_producer]
    if not pipelines:
        return kernel.replace(threads=kernel.compute_threads)
    opening, work = after_opening(kernel.body)
    schedule = kernel.schedule
    spare, blocks, registers = schedule.producer_threads, schedule.blocks_per_sm, schedule.registers

    issue = ir.Builder()
    warp = issue.evaluate("tc::hw::warp_index", ir.i32, name="warp")
    is_first = ir.call("eq", warp, ir.Named(kernel.compute_threads // WARP, ir.i32, "producer_warp"))
    with issue.when(is_first), issue.when(issue.evaluate("tc::hw::elect_one", ir.boolean, name="elected")):
        issue.emit(*ir.clone(fetching_half(work, pipelines)))
    producer = ir.Role(
        "producer", kernel.compute_threads, spare, issue.finish(), PRODUCER_REGISTERS if registers else 0
    )
    consumer = ir.Role("consumer", 0, kernel.compute_threads, using_half(work, pipelines), registers)
    grid = kernel.grid
    if schedule.is_persistent:
        resident, cluster = ir.Query("sm_count", (), ir.i32) * max(1, blocks), schedule.cluster[0]
        grid = (ir.call("min", grid[0], resident // cluster * cluster) + kernel.tail_blocks,)
    meeting = ir.Intrinsic("tc::hw::sync_cluster", ()) if schedule.is_clustered else ir.Barrier()
    body = (*opening, meeting, producer, consumer)
    return kernel.replace(body=body, grid=grid, threads=schedule.threads)
