"""Evaluate a kernel with its long functions kept as procedures, and its searches as loops, unless that would be felt.

A call is known only by its summary, which is coarser than its ops. Gradients and fingerprints need those, and so does
the analysis of which threads agree. They get the program *written out*: evaluated again, with every call inlined.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from tilec import ir
from tilec.canonicalize.assumptions import FALLBACK
from tilec.canonicalize.convergence import check_convergence
from tilec.diagnostics import CompileError
from tilec.frontend.memo import Memo
from tilec.warp.language.syntax.procedures import Keeper, keeping
from tilec.warp.lowering.programs import Traced


def with_procedures(evaluate: Callable[[], Traced], memo: Memo) -> Traced:
    """An error is always that of the written-out program."""

    def written_out() -> ir.Program:
        with memo.active(), keeping(None):
            return evaluate().program

    keeper = Keeper()
    try:
        with keeping(keeper):
            traced = evaluate()
        if not keeper.has_kept:
            return traced
        if not traced.gradients_taken and all(map(_may_call, traced.program.kernels)):
            return replace(traced, program=traced.program.replace(written_out=functools.cache(written_out)))
    except CompileError:
        if not keeper.has_kept:
            raise
    with keeping(None):
        return evaluate()


def _may_call(kernel: ir.Kernel) -> bool:
    """Beside tile ops: if all threads reach them, and are told apart anyway, so that the tiler had no use for it."""
    if not any(op.collective for op in ir.find(kernel.body, ir.Op)):
        return True
    check_convergence(kernel, FALLBACK)
    return not kernel.convergent and ir.THREAD in ir.find(kernel.body, ir.Var)
