"""Let neighbouring blocks of a transpose write neighbouring memory.

DRAM suffers more from scattered writes than from scattered reads. So where the grid's first axis runs along the rows
that are loaded and down those that are stored, its second axis goes first. Not so if the loaded rows start within
cache lines: neighbours then share lines, which would be fetched twice.
"""

from __future__ import annotations

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.targets.target import CACHE_LINE


def runs_down(kernel: ir.Kernel, facts: Facts) -> ir.Expr:
    """When to number the blocks down each column first."""
    has_own_order = "group" in kernel.annotations or any(
        isinstance(op, ir.Gemm | ir.While) for op in ir.ops_in(kernel.body)
    )
    if len(kernel.blocks) < 2 or has_own_order:
        return ir.FALSE
    column, row = kernel.blocks[:2]
    accesses = [access for access in ir.accesses_in(kernel.body) if access.buffer.scope is ir.Scope.GLOBAL]
    matrices = [access for access in accesses if len(access.buffer.shape) > 1]

    def follows(view: ir.View, block: ir.Var) -> bool:
        return {column, row}.intersection(ir.find(facts.expand(view.indices[-1]), ir.Var)) == {block}

    loaded = [access.buffer for access in matrices if not access.writes]
    is_transposing = all(follows(access.view, row if access.writes else column) for access in matrices)
    are_rows = all(ir.constant_of(access.buffer.strides[-1]) == 1 for access in matrices)
    if not (are_rows and is_transposing and 0 < len(loaded) < len(matrices)):
        return ir.FALSE
    offsets = (ir.as_expr(array.strides[-2] % (CACHE_LINE // array.dtype.size)) for array in dict.fromkeys(loaded))
    return facts.simplify(ir.all_of([ir.call("eq", offset, 0) for offset in offsets]))
