"""Let neighbouring blocks of a transpose write neighbouring memory.

DRAM suffers more from scattered writes than from scattered reads. So where the grid's first axis runs along the rows
that are loaded and down those that are stored, its second axis goes first. Not so if the loaded rows start within
cache lines: neighbours then share lines, which would be fetched twice.
"""

from __future__ import annotations

from tilec.ir import (
    FALSE,
    Expr,
    Gemm,
    Kernel,
    Scope,
    Var,
    View,
    While,
    accesses_in,
    all_of,
    as_expr,
    call,
    find,
    ops_in,
)
from tilec.ir.facts import Facts
from tilec.passes.target import CACHE_LINE


def runs_down(kernel: Kernel, facts: Facts) -> Expr:
    """When to number the blocks down each column first."""
    has_own_order = "group" in kernel.annotations or any(isinstance(op, Gemm | While) for op in ops_in(kernel.body))
    if len(kernel.blocks) < 2 or has_own_order:
        return FALSE
    column, row = kernel.blocks[:2]
    accesses = [access for access in accesses_in(kernel.body) if access.buffer.scope is Scope.GLOBAL]
    matrices = [access for access in accesses if len(access.buffer.shape) > 1]

    def follows(view: View, block: Var) -> bool:
        return {column, row}.intersection(find(facts.expand(view.indices[-1]), Var)) == {block}

    loaded = [access.buffer for access in matrices if not access.writes]
    is_transposing = all(follows(access.view, row if access.writes else column) for access in matrices)
    if not (is_transposing and 0 < len(loaded) < len(matrices)):
        return FALSE
    offsets = (as_expr(array.strides[-2] % (CACHE_LINE // array.dtype.size)) for array in dict.fromkeys(loaded))
    return facts.simplify(all_of([call("eq", offset, 0) for offset in offsets]))
