"""Wait for GEMMs as late as possible, so that the tensor cores go from one to the next without a gap."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.resources import LEAST_OVERHEAD, consumer_registers, registers_holding
from tilec.analysis.thread_groups import has_explicit_schedule, is_explicit_sync
from tilec.targets.target import WARPGROUP, Target

SHALLOWEST = 3  # in a loop of GEMMs alone, the one in flight holds a stage that a shallower pipeline can't spare
MOST_IN_FLIGHT = 200  # registers that running GEMMs may hold in each thread


def sink_gemm_waits(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Neighbouring GEMMs are issued as a batch, with one wait. The batch that ends a loop's body is left running
    until the next iteration has issued its first.

                                    if n > 0
    for k in range(n)                 for k in range(n)
      wait tiles                        wait tiles
      gemm a, b, c          =>          gemm a, b, c (async);  await_gemms pending=1
      release tiles                     if k > 0: release tiles
                                      await_gemms pending=0;  release tiles

    If other work follows that first batch, it needs the results, and the wait is for everything.
    """
    facts, remarks = Facts(kernel), []

    def sink(loop: Any) -> Any:
        if not isinstance(loop, ir.For) or not any(isinstance(op, ir.Gemm) for op in loop.body):
            return loop
        loop = loop.replace(body=_without_clearing(loop.body))
        parts = _parts(loop)
        if any(part.gemms for part in parts) and ir.find(loop, ir.Wait):
            if (reason := _obstacle(loop, parts, kernel, facts)) is None:
                return (_is_alone(kernel) and _lagging(loop, parts)) or _running_on(loop, parts)
            remarks.append(ir.Remark(loop.location, f"each iteration waits for its GEMMs to end, because {reason}"))
        return loop.replace(body=tuple(op for part in parts for op in part.completed()))

    return kernel.with_body(ir.rewrite_ops(kernel.body, sink), remarks)


def _without_clearing(block: ir.Block) -> ir.Block:
    """Let each GEMM overwrite a result that was just cleared. ptxas may write the zeros while the batch before runs,
    and then serialises every GEMM.
    """
    ops = list(block)
    for at, gemm in enumerate(block):
        if isinstance(gemm, ir.Gemm) and gemm.planned.instruction.is_async:
            earlier = [op for op in block[:at] if any(access.buffer is gemm.c.buffer for access in op.accesses())]
            if earlier and _clears(earlier[-1], gemm.c.buffer):
                ops[ops.index(gemm)] = gemm.replace(accumulate=ir.FALSE)
                ops.remove(earlier[-1])
    return tuple(ops)


def _clears(op: ir.Op, tile: ir.Buffer) -> bool:
    match op:
        case ir.Parallel(axes, tile.shape, (ir.Store(target, value),)):
            return target.buffer is tile and target.indices == axes and value == ir.const(0, tile.dtype)
    return False


@dataclasses.dataclass
class Part:
    """Consecutive ops: a batch of GEMMs with the signals among them, or else other work."""

    ops: list[ir.Op]

    @property
    def gemms(self) -> list[ir.Gemm]:
        return [op for op in self.ops if isinstance(op, ir.Gemm) and op.planned.instruction.is_async]

    @property
    def releases(self) -> list[ir.Op]:
        return [op for op in self.ops if isinstance(op, ir.Release)]

    def issued(self) -> list[ir.Op]:
        def leave_running(op: ir.Op) -> ir.Op:
            return op.with_plan(asynchronous=True) if isinstance(op, ir.Gemm) else op

        return [leave_running(op) for op in self.ops if not isinstance(op, ir.Release)]

    def completed(self) -> list[ir.Op]:
        return [*self.issued(), _await(self.gemms), *self.releases] if self.gemms else self.ops


def _only_issues(op: ir.Op, loop: ir.For) -> bool:
    if isinstance(op, ir.Gemm):
        return bool(op.planned.instruction.is_async)
    if isinstance(op, ir.Signal) and op.pipeline.is_explicit:
        # In the user's own schedule a late release could deadlock, unless the loop waits for nothing but that pipeline.
        return [type(other) for other in ir.ops_in(loop.body) if is_explicit_sync(other)] == [ir.Wait, ir.Release]
    if isinstance(op, ir.Signal):
        return op.pipeline.has_producer or isinstance(op, ir.Acquire | ir.Fetch | ir.Commit)
    if isinstance(op, ir.If) and (signals := ir.find(op, ir.Signal)):
        only_fetches = all(isinstance(inner, ir.Let | ir.Acquire | ir.Fetch) for inner in op.then + op.otherwise)
        reads_arrays = all(load.source.buffer.scope is ir.Scope.GLOBAL for load in ir.find(op, ir.Load))
        return only_fetches and reads_arrays and all(signal.pipeline.is_self_filled for signal in signals)
    return isinstance(op, ir.Let) and all(access.buffer.scope is ir.Scope.GLOBAL for access in op.accesses())


def _parts(loop: ir.For) -> list[Part]:
    parts: list[Part] = []
    for issues, group in itertools.groupby(loop.body, lambda op: _only_issues(op, loop)):
        parts.append(Part([]))
        for op in group:
            accumulators = {gemm.c.buffer for gemm in parts[-1].gemms}
            if issues and isinstance(op, ir.Gemm) and (not accumulators or op.a.buffer in accumulators):
                parts.append(Part([]))
            parts[-1].ops.append(op)
    return [part for part in parts if part.ops]


def _await(gemms: Sequence[ir.Gemm]) -> ir.AwaitGemms:
    tiles = dict.fromkeys(view.buffer for gemm in gemms for view in (gemm.a, gemm.b))
    operands = tuple(tile.whole() for tile in tiles if tile.scope is ir.Scope.SHARED)
    return ir.AwaitGemms(0, tuple(dict.fromkeys(gemm.c for gemm in gemms)), operands, location=gemms[-1].location)


def _obstacle(loop: ir.For, parts: list[Part], kernel: ir.Kernel, facts: Facts) -> str | None:
    """Why the last batch can't still be running while the next iteration does all that precedes its first wait."""
    last, first = parts[-1], next(at for at, part in enumerate(parts) if part.gemms)
    if not all(_only_issues(wait, loop) for wait in ir.find(loop, ir.Wait)):
        return "the threads fill its pipeline themselves, or synchronise in other ways too"
    if not last.gemms:
        return "other work follows them"
    if facts.bounds(loop.step)[0] <= 0:
        return "the loop may count down"
    is_only_batch = parts[first] is last
    meanwhile = tuple(op for part in parts[: first + (not is_only_batch)] for op in part.ops)

    accumulators = {gemm.c.buffer for gemm in last.gemms}
    if accumulators & (ir.defined_in(loop.body) | {access.buffer for access in ir.accesses_in(meanwhile)}):
        return "the next iteration starts by using the accumulator"
    operands = {view.buffer for gemm in last.gemms for view in (gemm.a, gemm.b)}
    in_shared = {buffer for buffer in operands if buffer.scope is ir.Scope.SHARED}
    by_threads = [a for op in ir.ops_in(loop.body) if not isinstance(op, ir.Fetch) for a in op.own_accesses()]
    if any(a.writes and a.buffer in in_shared for a in by_threads) or (is_only_batch and operands != in_shared):
        return "an operand passes through the threads"
    if is_only_batch and not all(_only_issues(op, loop) for op in meanwhile):
        return "other work precedes them"

    # It holds its stages for longer, and its registers at the same time as the first batch.
    fewest = SHALLOWEST if is_only_batch else 2
    if any(release.pipeline.depth < fewest for release in ir.find(tuple(last.ops), ir.Release)):
        return f"the loop has fewer than {fewest} stages"
    held = {view.buffer for gemm in last.gemms + parts[first].gemms for view in (gemm.a, gemm.c)}
    threads, room = kernel.compute_threads, MOST_IN_FLIGHT
    if not has_explicit_schedule(kernel.body):
        room = min(room, consumer_registers(threads) - LEAST_OVERHEAD)
    return None if is_only_batch or registers_holding(held, threads) <= room else "two batches overflow the registers"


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


def _is_alone(kernel: ir.Kernel) -> bool:
    """A lone warpgroup has no other to ping-pong with."""
    is_plain = not has_explicit_schedule(kernel.body) and not kernel.schedule.is_clustered
    return is_plain and kernel.compute_threads == WARPGROUP


def _lagging(loop: ir.For, parts: list[Part]) -> list[ir.Op] | None:
    """Of two batches, issue the second an iteration late, so that it runs under the arithmetic between them.

                            gemm 1;  await;  early;  late
    for k in range(n)       for k in range(1, n)
      gemm 1                  gemm 1;  gemm 2, of k - 1;  await gemm 1
      early           =>      early
      late                    await gemm 2;  late
      gemm 2                gemm 2;  await

    `late` starts at the first op that needs the second's result, or changes its operand.
    """
    batches = [at for at, part in enumerate(parts) if part.gemms]
    if len(batches) != 2:
        return None
    first, last = parts[batches[0]], parts[-1]
    before = [op for part in parts[: batches[0]] for op in part.ops] + first.issued()
    rest = [op for part in parts[batches[0] + 1 : -1] for op in part.ops] + last.issued()
    ending = [*itertools.takewhile(lambda op: _only_issues(op, loop), reversed(rest))]
    second = tuple(op for op in reversed(ending) if isinstance(op, ir.Wait | ir.Gemm))
    between = [op for op in rest if op not in second]
    results, used = {gemm.c.buffer for gemm in last.gemms}, {access.buffer for access in ir.accesses_in(second)}

    carried = [op for op in before + between if isinstance(op, ir.Alloc) and op.buffer in used]
    before, between = ([op for op in ops if op not in carried] for ops in (before, between))

    def is_independent(op: ir.Op) -> bool:
        fetches = isinstance(op, ir.Fetch)  # into another stage
        return fetches or not any(a.buffer in results or (a.writes and a.buffer in used) for a in op.accesses())

    early = list(itertools.takewhile(is_independent, between))
    is_movable = (ir.defined_in((loop,)) - ir.defined_in((*carried, *second))).isdisjoint(ir.find(second, ir.Leaf))
    stages = ir.defined_in(second).intersection(ir.find(tuple(between), ir.Leaf))
    if not is_movable or stages or ir.find(second, ir.Load) or not all(map(is_independent, before)):
        return None
    # ptxas shares registers between the left operands of equally wide GEMMs: see `operands_at_risk`.
    held = [{g.planned.width for g in part.gemms if g.a.buffer.scope is ir.Scope.FRAGMENT} for part in (first, last)]
    if set.intersection(*held) or not ir.find(tuple(early), ir.Parallel):
        return None
    awaited, finish = [_await(first.gemms), *first.releases], [_await(last.gemms), *last.releases]
    opening = ir.clone((*before, *awaited, *between), {loop.var: loop.start})
    awaited[0] = awaited[0].replace(pending=len(last.gemms))
    body = (*before, *second, *awaited, *early, *finish, *between[len(early) :])
    build = ir.Builder(loop.location)
    stop = build.let(loop.stop, "steps")
    with build.when(stop > loop.start):
        build.emit(*carried, *opening, loop.replace(start=loop.start + loop.step, stop=stop, body=body))
        build.emit(*ir.clone((*second, *finish)))
    return list(build.finish())
