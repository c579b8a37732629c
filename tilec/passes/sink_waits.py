"""Keep the tensor cores busy from one iteration to the next."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilec.ir import Builder, For, Gemm, Kernel, Let, Op, Scope, find, rewrite
from tilec.ir.facts import Facts
from tilec.ir.schedule import Acquire, AwaitGemms, Commit, Fetch, Release, Wait
from tilec.passes.target import Target

SHALLOWEST = 3  # a product in flight holds a stage, which a shallower ring can't spare


def sink_gemm_waits(kernel: Kernel, target: Target) -> Kernel:
    """Where a loop only multiplies fetched tiles, wait for each product during the next iteration.

                                    if n > 0
    for k in range(n)                 for k in range(n)
      wait tiles                        wait tiles
      gemm a, b, c          =>          gemm a, b, c (async);  await_gemms pending=1
      release tiles                     if k > 0: release tiles
                                      await_gemms pending=0;  release tiles
    """
    facts = Facts(kernel)
    return kernel.with_body(rewrite(kernel.body, lambda op: _sunk(op) if _can_sink(op, facts) else op))


def _can_sink(loop: Any, facts: Facts) -> bool:
    if not isinstance(loop, For) or facts.bounds(loop.step)[0] <= 0:
        return False
    gemms = [op for op in loop.body if isinstance(op, Gemm)]
    waits = [op for op in loop.body if isinstance(op, Wait)]
    in_registers = [op for op in loop.body if not isinstance(op, Gemm | Fetch) for access in op.accesses()]
    return (
        bool(gemms and waits)
        and all(isinstance(op, Let | Acquire | Fetch | Commit | Wait | Gemm | Release) for op in loop.body)
        and all(access.buffer.scope is Scope.GLOBAL for op in in_registers for access in op.accesses())
        and all(gemm.plan.instruction == "wgmma" and gemm.a.buffer.scope is Scope.SHARED for gemm in gemms)
        and all(wait.pipeline.engine == "tma" and wait.pipeline.depth >= SHALLOWEST for wait in waits)
        and len({(gemm.c.buffer, gemm.plan.accumulator()) for gemm in gemms}) == len({gemm.c.buffer for gemm in gemms})
    )


def _sunk(loop: For) -> list[Op]:
    gemms, releases = find(loop.body, Gemm), find(loop.body, Release)
    build = Builder(gemms[-1].location)
    with build.collect() as body:
        for op in loop.body:
            if isinstance(op, Gemm):
                build.emit(op.replace(plan=dataclasses.replace(op.plan, asynchronous=True)))
            elif not isinstance(op, Release):
                build.emit(op)
        build.emit(AwaitGemms(len(gemms)))
        with build.when(loop.var > loop.start):
            build.emit(*releases)
    # A path around the loop must not join ahead of the last wait: ptxas would move registers there, and so serialise.
    build.location = loop.location
    stop = build.let(loop.stop, "steps")
    with build.when(stop > loop.start):
        build.emit(loop.replace(stop=stop, body=tuple(body)))
        build.emit(AwaitGemms(0, tuple(dict.fromkeys(gemm.c for gemm in gemms))), *releases)
    return list(build.finish())
