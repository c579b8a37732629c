"""Software pipelining: make a pipeline overlap within one role, by fetching for later iterations."""

from __future__ import annotations

import itertools
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.passes.pipelining.slicing import fetching_half, using_half
from tilec.targets.target import Target


def prefetch_loads(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Move each cp.async fetch `depth - 1` iterations earlier. Past the end, empty groups keep the count of commits.

                                        for ahead in range(depth - 1)
    for k in range(n)                     if ahead < n: fetch(ahead)
      fetch(k); commit                    commit
      wait; use(k); release       =>    for k in range(n)
                                          wait
                                          if k + depth - 1 < n: fetch(k + depth - 1)
                                          commit; use(k)

    Waiting is also a barrier, so the stage that is refilled after it is the one that all threads have just left.
    """
    facts = Facts(kernel)

    def prefetch(loop: Any) -> Any:
        waits = [op for op in loop.body if isinstance(op, ir.Wait)] if isinstance(loop, ir.For) else []
        return _software_pipelined(loop, waits[0], facts) if waits and waits[0].pipeline.is_self_filled else loop

    return kernel.with_body(ir.rewrite_ops(kernel.body, prefetch))


def _software_pipelined(loop: ir.For, wait: ir.Wait, facts: Facts) -> list[ir.Op]:
    pipeline, build = wait.pipeline, ir.Builder(loop.location)
    fetches = tuple(op for op in fetching_half(loop.body, [pipeline]) if not isinstance(op, ir.Commit))
    lead = pipeline.depth - 1

    def fetch(iteration: Any) -> None:
        is_due, ops = facts.simplify(iteration < loop.stop), ir.clone(fetches, {loop.var: iteration})
        if ir.find(ops, ir.Load):
            with build.when(is_due):
                build.emit(*ops)
        else:  # with no branch, ptxas can spread the copies among the GEMM's instructions
            is_due = build.let(is_due, "more")
            build.emit(*(op.replace(condition=is_due) if isinstance(op, ir.Fetch) else op for op in ops))
        build.emit(ir.Commit(pipeline))

    step = ir.constant_of(facts.simplify(loop.step))
    with build.loop(loop.start + lead * step, "ahead", start=loop.start, step=step, unroll=True) as ahead:
        fetch(ahead)
    with build.collect() as body:
        rest = using_half(loop.body, [pipeline])
        work = [op for op in rest if not (isinstance(op, ir.Wait | ir.Release) and op.pipeline is pipeline)]
        early, late = _after_first_batch(work) or _split_first_gemm(work) if pipeline.depth > 2 else ([], work)
        build.emit(wait, *early)
        fetch(loop.var + lead * step)
        build.emit(*late)
    build.emit(loop.replace(body=tuple(body)))
    return list(build.finish())


def _after_first_batch(work: list[ir.Op]) -> tuple[list[ir.Op], list[ir.Op]] | None:
    """Cut after the leading asynchronous GEMMs, which then run while the threads work out their addresses."""
    count = sum(1 for _ in itertools.takewhile(lambda op: isinstance(op, ir.Let | ir.Alloc) or _is_async(op), work))
    return (work[:count], work[count:]) if any(map(_is_async, work[:count])) else None


def _is_async(op: ir.Op) -> bool:
    return isinstance(op, ir.Gemm) and op.planned.instruction.is_async


def _split_first_gemm(work: list[ir.Op]) -> tuple[list[ir.Op], list[ir.Op]]:
    """Cut a leading synchronous GEMM in two along K. Between the halves, the fetches hide under the first's work."""
    gemm = work[0] if work else None
    if not isinstance(gemm, ir.Gemm) or not gemm.planned.instruction.is_synchronous:
        return [], work
    (rows, depth), columns = gemm.a.shape, gemm.b.shape[1]
    if gemm.a.buffer.scope is not ir.Scope.SHARED or depth % (2 * gemm.planned.step):
        return [], work
    first, second = (
        gemm.replace(a=gemm.a.window((0, k), (rows, depth // 2)), b=gemm.b.window((k, 0), (depth // 2, columns)))
        for k in (0, depth // 2)
    )
    return [first], [second.replace(accumulate=ir.TRUE), *work[1:]]
