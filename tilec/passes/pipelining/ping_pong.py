"""Make warpgroups take turns on the tensor cores ("ping-pong")."""

from __future__ import annotations

import itertools
from typing import Any

from tilec import ir
from tilec.targets.target import WARPGROUP, Target


def ping_pong_warpgroups(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Left alone, warpgroups multiply at the same time and then all do their arithmetic while the tensor cores idle.
    If each must hold a turn to issue products, one's arithmetic falls under another's products.

                                take_turn
    for k in range(n)           for k in range(n)
      gemm                        gemm;  pass_turn
      arithmetic          =>      arithmetic
      gemm                        take_turn;  gemm
                                pass_turn
    """
    if kernel.compute_threads < 2 * WARPGROUP:
        return kernel
    return kernel.with_body(ir.rewrite_ops(kernel.body, lambda op: _in_turns(op) if _can_alternate(op) else op))


def _can_alternate(loop: Any) -> bool:
    """A warpgroup that holds the turn must never wait for one that waits for its turn: not at a barrier, and not for a
    stage that the other has yet to release. It is one iteration ahead at most, so two stages are enough.
    """
    if not isinstance(loop, ir.For) or any(isinstance(op, ir.Barrier | ir.PingPongWait) for op in ir.ops_in(loop.body)):
        return False
    gemms, waits = [op for op in loop.body if isinstance(op, ir.Gemm)], ir.find(loop.body, ir.Wait)
    is_fed = bool(waits) and all(w.pipeline.has_producer and w.pipeline.depth > 1 and w in loop.body for w in waits)
    is_hopper = all(gemm.planned.instruction.is_async for gemm in gemms) and len(gemms) == len(
        ir.find(loop.body, ir.Gemm)
    )
    return is_fed and is_hopper and len(gemms) > 1 and _longest_arithmetic(loop) is not None


def _longest_arithmetic(loop: ir.For) -> tuple[int, int] | None:
    """The positions of the two products that have the most other work between them."""
    places = [at for at, op in enumerate(loop.body) if isinstance(op, ir.Gemm)]
    gaps = list(itertools.pairwise(places))
    work = [len(ir.find(loop.body[first:second], ir.Parallel)) for first, second in gaps]
    return gaps[work.index(max(work))] if max(work) else None


def _in_turns(loop: ir.For) -> list[ir.Op]:
    gap = _longest_arithmetic(loop)
    assert gap is not None
    body = list(loop.body)
    second = ir.find(body[gap[1]], ir.Gemm)[0]
    body[gap[1]] = second.with_plan(awaits_ping_pong=True)
    body.insert(gap[0] + 1, ir.PingPongArrive())
    return [ir.PingPongWait(), loop.replace(body=tuple(body)), ir.PingPongArrive()]
