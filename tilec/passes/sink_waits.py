"""Keep the tensor cores busy from one iteration to the next."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from tilec.ir import Block, Builder, For, Gemm, Kernel, Let, Op, Scope, accesses_in, find, ops_in, rewrite
from tilec.ir.facts import Facts
from tilec.ir.schedule import AwaitGemms, Fetch, Release, Signal, Wait
from tilec.passes.target import Target

SHALLOWEST = 3  # in a loop of products alone, the one in flight holds a stage that a shallower ring can't spare


def sink_gemm_waits(kernel: Kernel, target: Target) -> Kernel:
    """Leave the products that end a loop's body running, until the next iteration has issued its first.

                                    if n > 0
    for k in range(n)                 for k in range(n)
      wait tiles                        wait tiles
      gemm a, b, c          =>          gemm a, b, c (async);  await_gemms pending=1
      release tiles                     if k > 0: release tiles
                                      await_gemms pending=0;  release tiles

    If other work follows that first product, it needs the result, and the wait is for everything.
    """
    facts = Facts(kernel)

    def sink(op: Any) -> Any:
        is_counted = isinstance(op, For) and facts.bounds(op.step)[0] > 0
        return _sunk(op, ending) if is_counted and (ending := _ending(op)) is not None else op

    return kernel.with_body(rewrite(kernel.body, sink))


def _only_issues(op: Op) -> bool:
    if isinstance(op, Gemm):
        return bool(op.plan.instruction == "wgmma")
    return isinstance(op, Signal) or (
        isinstance(op, Let) and all(a.buffer.scope is Scope.GLOBAL for a in op.accesses())
    )


def _ending(loop: For) -> int | None:
    """Where the products start that may be left running; None if there are none."""
    body, start = loop.body, len(loop.body)
    while start and _only_issues(body[start - 1]):
        start -= 1
    places = [at for at, op in enumerate(body) if isinstance(op, Gemm)]
    ending = min((at for at in places if at >= start), default=None)
    if ending is None or not (waits := find(body, Wait)) or any(wait.pipeline.engine != "tma" for wait in waits):
        return None
    gemms = find(body[ending:], Gemm)
    sums, inner = {gemm.c.buffer for gemm in gemms}, {leaf for op in ops_in(body) for leaf in op.defined}
    written = {a.buffer for op in ops_in(body) if not isinstance(op, Fetch) for a in op.own_accesses() if a.writes}
    operands = {view.buffer for gemm in gemms for view in (gemm.a, gemm.b) if view.buffer.scope is Scope.SHARED}
    if sums & inner or operands & written:
        return None
    depth = min((release.pipeline.depth for release in find(body[ending:], Release)), default=SHALLOWEST)
    if start == 0:
        return ending if depth >= SHALLOWEST and all(gemm.a.buffer.scope is Scope.SHARED for gemm in gemms) else None
    first = places[0]
    is_clear = sums.isdisjoint(access.buffer for access in accesses_in(body[: first + 1]))
    return ending if first < ending and depth > 1 and _only_issues(body[first]) and is_clear else None


def _asynchronous(ops: Sequence[Op]) -> Block:
    def leave_running(op: Op) -> Op:
        return op.replace(plan=dataclasses.replace(op.plan, asynchronous=True)) if isinstance(op, Gemm) else op

    return tuple(leave_running(op) for op in ops if not isinstance(op, Release))


def _sunk(loop: For, ending: int) -> list[Op]:
    gemms, releases = find(loop.body[ending:], Gemm), find(loop.body[ending:], Release)
    sums = tuple(dict.fromkeys(gemm.c for gemm in gemms))
    place, first = next((at, op) for at, op in enumerate(loop.body) if isinstance(op, Gemm))
    build = Builder(first.location)
    with build.collect() as body:
        build.blocks[-1] += loop.body[:place]
        if place == ending:
            build.emit(*_asynchronous(loop.body[ending:]), AwaitGemms(len(gemms)))
        else:
            build.emit(*_asynchronous([first]), AwaitGemms(0, (first.c, *sums)))
        with build.when(loop.var > loop.start):
            build.emit(*releases)
        if place < ending:
            build.blocks[-1] += (*loop.body[place + 1 : ending], *_asynchronous(loop.body[ending:]))
    # A path around the loop must not join ahead of the last wait: ptxas would move registers there, and so serialise.
    build.location = loop.location
    stop = build.let(loop.stop, "steps")
    with build.when(stop > loop.start):
        build.emit(loop.replace(stop=stop, body=tuple(body)), AwaitGemms(0, sums), *releases)
    return list(build.finish())
