"""Make a pipeline overlap within one role, by fetching for later iterations."""

from __future__ import annotations

from typing import Any

from tilec.ir import Builder, For, Kernel, Op, clone, constant_of, rewrite
from tilec.ir.facts import Facts
from tilec.ir.schedule import Commit, Release, Wait
from tilec.passes.slicing import fetching_half, using_half
from tilec.passes.target import Target


def skew_loops(kernel: Kernel, target: Target) -> Kernel:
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

    def skew(loop: Any) -> Any:
        waits = [op for op in loop.body if isinstance(op, Wait)] if isinstance(loop, For) else []
        return _skewed(loop, waits[0], facts) if waits and waits[0].pipeline.engine == "cp.async" else loop

    return kernel.with_body(rewrite(kernel.body, skew))


def _skewed(loop: For, wait: Wait, facts: Facts) -> list[Op]:
    pipeline, build = wait.pipeline, Builder(loop.location)
    fetches = tuple(op for op in fetching_half(loop.body, [pipeline]) if not isinstance(op, Commit))
    lead = pipeline.depth - 1

    def fetch(iteration: Any) -> None:
        with build.when(facts.simplify(iteration < loop.stop)):
            build.emit(*clone(fetches, {loop.var: iteration}))
        build.emit(Commit(pipeline))

    step = constant_of(facts.simplify(loop.step))
    with build.loop(loop.start + lead * step, "ahead", start=loop.start, step=step, unroll=True) as ahead:
        fetch(ahead)
    with build.collect() as body:
        build.emit(wait)
        fetch(loop.var + lead * step)
        rest = using_half(loop.body, [pipeline])
        build.emit(*(op for op in rest if not (isinstance(op, Wait | Release) and op.pipeline is pipeline)))
    build.emit(loop.replace(body=tuple(body)))
    return list(build.finish())
