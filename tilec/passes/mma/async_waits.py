"""Wait for products as late as possible, so that the tensor cores go from one to the next without a gap."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.resources import BESIDE_ASYNC_MMA, consumer_registers, registers_holding
from tilec.analysis.thread_groups import has_explicit_schedule, is_explicit_sync
from tilec.targets.target import Target

SHALLOWEST = 3  # in a loop of products alone, the one in flight holds a stage that a shallower ring can't spare
MOST_IN_FLIGHT = 200  # registers that running products may hold in each thread


def sink_gemm_waits(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Neighbouring products are issued as a batch, with one wait. The batch that ends a loop's body is left running
    until the next iteration has issued its first.

                                    if n > 0
    for k in range(n)                 for k in range(n)
      wait tiles                        wait tiles
      gemm a, b, c          =>          gemm a, b, c (async);  await_gemms pending=1
      release tiles                     if k > 0: release tiles
                                      await_gemms pending=0;  release tiles

    If other work follows that first batch, it needs the results, and the wait is for everything.
    """
    facts, registers = Facts(kernel), MOST_IN_FLIGHT
    if not has_explicit_schedule(kernel.body):
        registers = min(registers, consumer_registers(kernel.compute_threads) - BESIDE_ASYNC_MMA)

    def sink(loop: Any) -> Any:
        if not isinstance(loop, ir.For) or not any(isinstance(op, ir.Gemm) for op in loop.body):
            return loop
        parts = _parts(_with_lone_bracket_marked(loop.body))
        if facts.bounds(loop.step)[0] > 0 and _can_run_on(loop, parts, registers):
            return _running_on(loop, parts)
        return loop.replace(body=tuple(op for part in parts for op in part.completed()))

    return kernel.with_body(ir.rewrite_ops(kernel.body, sink))


@dataclasses.dataclass
class Part:
    """Consecutive ops: a batch of products with the signals among them, or else other work."""

    ops: list[ir.Op]

    @property
    def gemms(self) -> list[ir.Gemm]:
        return [op for op in self.ops if isinstance(op, ir.Gemm) and _only_issues(op)]

    @property
    def releases(self) -> list[ir.Op]:
        return [op for op in self.ops if isinstance(op, ir.Release)]

    def issued(self) -> list[ir.Op]:
        def leave_running(op: ir.Op) -> ir.Op:
            return op.with_plan(asynchronous=True) if isinstance(op, ir.Gemm) else op

        return [leave_running(op) for op in self.ops if not isinstance(op, ir.Release)]

    def completed(self) -> list[ir.Op]:
        return [*self.issued(), _await(self.gemms), *self.releases] if self.gemms else self.ops


def _only_issues(op: ir.Op) -> bool:
    if isinstance(op, ir.Gemm):
        return bool(op.planned.instruction.is_async)
    if isinstance(op, ir.Signal):
        return op.pipeline.has_producer or "lone" in op.annotations
    return isinstance(op, ir.Let) and all(access.buffer.scope is ir.Scope.GLOBAL for access in op.accesses())


def _with_lone_bracket_marked(body: ir.Block) -> ir.Block:
    """In the user's own schedule a late release could deadlock, unless the loop waits for nothing but that pipeline."""
    signals = [op for op in ir.ops_in(body) if is_explicit_sync(op)]
    if [type(op) for op in signals] != [ir.Wait, ir.Release]:
        return body
    return tuple(op.replace(annotations={"lone": True}) if op in signals else op for op in body)


def _parts(body: ir.Block) -> list[Part]:
    parts: list[Part] = []
    for issues, group in itertools.groupby(body, _only_issues):
        parts.append(Part([]))
        for op in group:
            sums = {gemm.c.buffer for gemm in parts[-1].gemms}
            if issues and isinstance(op, ir.Gemm) and (not sums or op.a.buffer in sums):
                parts.append(Part([]))
            parts[-1].ops.append(op)
    return [part for part in parts if part.ops]


def _await(gemms: Sequence[ir.Gemm]) -> ir.AwaitGemms:
    tiles = dict.fromkeys(view.buffer for gemm in gemms for view in (gemm.a, gemm.b))
    factors = tuple(tile.whole() for tile in tiles if tile.scope is ir.Scope.SHARED)
    return ir.AwaitGemms(0, tuple(dict.fromkeys(gemm.c for gemm in gemms)), factors, location=gemms[-1].location)


def _can_run_on(loop: ir.For, parts: list[Part], registers: int) -> bool:
    """Whether the last batch may still be running while the next iteration does all that precedes its first wait."""
    last, first = parts[-1], next((at for at, part in enumerate(parts) if part.gemms), 0)
    waits = [wait for part in parts for wait in ir.find(tuple(part.ops), ir.Wait)]
    if not last.gemms or not waits or not all(map(_only_issues, waits)):
        return False
    is_only_batch = parts[first] is last
    meanwhile = tuple(op for part in parts[: first + (not is_only_batch)] for op in part.ops)

    # Its sums must outlive the iteration and be left alone, and nothing but a pipeline may refill what it reads.
    sums = {gemm.c.buffer for gemm in last.gemms}
    operands = {view.buffer for gemm in last.gemms for view in (gemm.a, gemm.b)}
    in_shared = {buffer for buffer in operands if buffer.scope is ir.Scope.SHARED}
    touched = {access.buffer for access in ir.accesses_in(meanwhile)}
    written = {
        a.buffer for op in ir.ops_in(loop.body) if not isinstance(op, ir.Fetch) for a in op.own_accesses() if a.writes
    }
    if sums & (ir.defined_in(loop.body) | touched) or in_shared & written:
        return False

    # It holds its stages for longer, and its registers at the same time as the first batch.
    depth = min((release.pipeline.depth for release in ir.find(tuple(last.ops), ir.Release)), default=SHALLOWEST)
    if is_only_batch:
        return depth >= SHALLOWEST and operands == in_shared and all(map(_only_issues, meanwhile))
    held = {view.buffer for gemm in last.gemms + parts[first].gemms for view in (gemm.a, gemm.c)}
    return depth > 1 and registers_holding(held) <= registers


def _running_on(loop: ir.For, parts: list[Part]) -> list[ir.Op]:
    first, last = next(part for part in parts if part.gemms), parts[-1]
    build = ir.Builder(first.gemms[-1].location)
    with build.collect() as body:
        for part in parts:
            body += part.issued() if part is first or part is last else part.completed()
            if part is first:
                build.emit(ir.AwaitGemms(len(last.gemms)) if part is last else _await(last.gemms + first.gemms))
                with build.when(loop.var > loop.start):
                    build.emit(*last.releases)
                body += first.releases if part is not last else []
    # A path around the loop must not join ahead of the last wait: ptxas would move registers there, and so serialise.
    build.location = loop.location
    stop = build.let(loop.stop, "steps")
    with build.when(stop > loop.start):
        build.emit(loop.replace(stop=stop, body=tuple(body)), _await(last.gemms), *last.releases)
    return list(build.finish())
