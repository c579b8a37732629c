"""Tile ops on nothing, as when a head has no tail and a factory allocates `(rows, 0)` for it."""

from __future__ import annotations

from typing import Any

from tilec import ir


def without_empty_ops(body: ir.Block) -> ir.Block:
    """They are dropped, but a sum of no terms still sets its result.

    copy x[_0, 64 + _1]:16x0 -> tail          (nothing)
    gemm a=tail, b=w, c=acc, clearing    =>   parallel i, j: acc[i, j] = 0.0
    """

    def settled(op: Any) -> Any:
        if all(access.view.size for access in op.own_accesses()):
            return op
        build = ir.Builder(op.location)
        if isinstance(op, ir.Gemm):
            with build.when(ir.call("not", op.accumulate)):
                build.fill(op.c, 0)
        elif isinstance(op, ir.Reduce):
            (dtype,), name = op.combiner.dtypes, op.combiner.name
            extreme = {"max": -float("inf"), "min": float("inf")}.get(name) if dtype.is_float else None
            assert op.combiner.identity
            build.fill(op.dsts[0], extreme or op.combiner.identity[0])
        return list(build.finish())

    return ir.rewrite_ops(body, settled)
