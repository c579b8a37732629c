"""Ping-pong: make warpgroups alternate on the tensor cores."""

from __future__ import annotations

import itertools
from typing import Any

from tilec import ir
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.targets.target import WARPGROUP, Target


def ping_pong_warpgroups(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Left alone, warpgroups multiply at the same time and then all do their arithmetic while the tensor cores idle.
    If each must wait for the one before it to issue its GEMMs, one's arithmetic falls under another's GEMMs.

                                ping_pong_wait
    for k in range(n)           for k in range(n)
      gemm                        gemm;  ping_pong_arrive
      arithmetic          =>      arithmetic
      gemm                        ping_pong_wait;  gemm
                                ping_pong_arrive
    """
    if kernel.compute_threads < 2 * WARPGROUP or has_explicit_schedule(kernel.body):
        return kernel
    remarks: list[ir.Remark] = []

    def alternate(loop: Any) -> Any:
        if not isinstance(loop, ir.For) or (gap := _longest_arithmetic(loop)) is None:
            return loop
        if reason := _obstacle(loop):
            remarks.append(ir.Remark(loop.location, f"the warpgroups do not ping-pong in this loop, because {reason}"))
            return loop
        body = list(loop.body)
        body[gap[1]] = ir.find(body[gap[1]], ir.Gemm)[0].with_plan(awaits_ping_pong=True)
        body.insert(gap[0] + 1, ir.PingPongArrive())
        return [ir.PingPongWait(), loop.replace(body=tuple(body)), ir.PingPongArrive()]

    return kernel.with_body(ir.rewrite_ops(kernel.body, alternate), remarks)


def _obstacle(loop: ir.For) -> str | None:
    """The warpgroup that may issue must never wait for one that waits for it: not at a barrier, and not for a stage
    that the other has yet to release. It is one iteration ahead at most, so two stages are enough.
    """
    waits = ir.find(loop.body, ir.Wait)
    if not waits or not all(wait.pipeline.has_producer and wait in loop.body for wait in waits):
        return "TMA does not load its tiles in every iteration"
    if any(wait.pipeline.depth < 2 for wait in waits):
        return "it has only one stage"
    if any(isinstance(op, ir.Barrier | ir.PingPongWait) for op in ir.ops_in(loop.body)):
        return "they meet at a barrier in it"
    if not all(gemm.planned.instruction.is_async and gemm in loop.body for gemm in ir.find(loop.body, ir.Gemm)):
        return "one of its GEMMs is synchronous, conditional or in an inner loop"
    return None


def _longest_arithmetic(loop: ir.For) -> tuple[int, int] | None:
    """The positions of the two asynchronous GEMMs that have the most other work between them, if any have some."""
    places = [at for at, op in enumerate(loop.body) if isinstance(op, ir.Gemm) and op.planned.instruction.is_async]
    work = {gap: len(ir.find(loop.body[slice(*gap)], ir.Parallel)) for gap in itertools.pairwise(places)}
    return max(work, key=work.__getitem__) if any(work.values()) else None
