"""The rule for each kind of op: how it is replayed, what is saved of it, and its adjoint."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.autodiff.replay import replay
from tilec.autodiff.rules import branches, custom, loops, parallel, reductions, scalars, tiles
from tilec.autodiff.sweep import Later, Rule, Step, Sweep

Adjoint = Callable[[Sweep, Any], None]


def _statement(adjoint: Adjoint) -> Rule:
    """Its operands are variables, which are still in scope on the way back."""

    def rule(sweep: Sweep, op: ir.Op, later: Later) -> Step:
        sweep.build.emit(*replay((op,)))
        return lambda: adjoint(sweep, op)

    return rule


def _rereading(adjoint: Adjoint) -> Rule:
    """Its adjoint reads memory again."""

    def rule(sweep: Sweep, op: ir.Op, later: Later) -> Step:
        copies = sweep.save_reads(op, later)
        sweep.build.emit(*ir.clone(replay((op,))))
        return sweep.using(copies, lambda: adjoint(sweep, op))

    return rule


RULES: dict[type, Rule] = {
    ir.Let: _statement(scalars.reverse_let),
    ir.Store: _statement(scalars.reverse_store),
    ir.Atomic: _statement(scalars.reverse_atomic),
    ir.Intrinsic: _statement(scalars.reverse_intrinsic),
    ir.Foreign: _statement(scalars.reverse_foreign),
    ir.Barrier: _statement(lambda sweep, _: sweep.build.emit(ir.Barrier())),
    ir.Parallel: _rereading(parallel.reverse_parallel),
    ir.Copy: _rereading(tiles.reverse_copy),
    ir.Gemm: _rereading(tiles.reverse_gemm),
    ir.Reduce: _rereading(reductions.reverse_reduce),
    ir.Scan: _rereading(reductions.reverse_scan),
    ir.If: branches.branch,
    ir.For: loops.replay_onto_tape,
    ir.While: loops.replay_and_count,
    ir.WithAdjoint: custom.replay_and_save,
}
