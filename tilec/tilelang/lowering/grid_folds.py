"""Folds into one element from several blocks or threads, which would lose updates if they stayed plain stores.

    with T.Kernel(rows) as row:                 with T.Kernel(rows) as row:
        for j in T.Parallel(n):         =>          for j in T.Parallel(n):
            B[j] += A[row, j]                           T.atomic_add(B[j], A[row, j])

A fold whose element is plainly one block's, or one thread's, stays a store, which vectors can serve.
"""

from __future__ import annotations

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.analysis.visits import Context, Visit, Walk
from tilec.tilelang.lowering.collisions import SOME_ITERATIONS, Loop
from tilec.tilelang.lowering.folds import as_atomic


def settle_grid_folds(kernel: ir.Kernel) -> ir.Kernel:
    stores = (op for op in ir.find(kernel.body, ir.Store) if op.target.buffer.scope is not ir.Scope.LOCAL)
    folds: dict[ir.Op, ir.Atomic] = {op: atomic for op in stores if (atomic := as_atomic(op))}
    if not folds:
        return kernel
    facts = Facts(kernel)
    blocks = {block: min(SOME_ITERATIONS, facts.bounds(block)[1] + 1) for block in kernel.blocks}
    context = Context({**blocks, ir.THREAD: kernel.block_dim})
    for block, extent in zip(kernel.blocks, kernel.grid, strict=True):
        context = context.under(block < extent) if ir.constant_of(extent) is None else context
    walk = Walk(facts)
    visits = [at for at in walk.visits(kernel.body, context) if at.op in folds and at.mode is ir.Mode.WRITE]
    inner = {*ir.defined_in(kernel.body), *kernel.blocks, ir.THREAD}

    def meet(axes: tuple[ir.Var, ...], visit: Visit, trusts_data: bool = True) -> bool:
        """In one iteration of each serial loop, and in one block unless the axes are the grid's."""
        fixed = set(kernel.blocks) - set(axes)
        within = facts.within(visit.context.counters, visit.context.counters.values())
        private = (ir.Scope.LOCAL,) if fixed else (ir.Scope.LOCAL, ir.Scope.FRAGMENT, ir.Scope.SHARED)
        return Loop(axes, inner - fixed, within, private, trusts_data).collision([visit], [visit]) is not None

    def is_contended(visit: Visit) -> bool:
        is_scatter = any(map(_is_looked_up, visit.indices))
        if kernel.block_dim > 1 and not any(isinstance(loop, ir.Parallel) for loop in visit.context.loops):
            is_own = _is_own_to_each_thread((walk.expand(folds[visit.op].values), visit.indices, visit.context.guards))
            if meet((ir.THREAD,), visit, trusts_data=not (is_own and is_scatter)):
                return is_own  # or else all may mean one update
        return visit.view.buffer.scope is ir.Scope.GLOBAL and meet(kernel.blocks, visit, trusts_data=not is_scatter)

    contended = {visit.op: folds[visit.op] for visit in visits if is_contended(visit)}
    if not contended:
        return kernel
    return kernel.with_body(ir.rewrite(kernel.body, lambda op: contended.get(op, op) if isinstance(op, ir.Op) else op))


def _is_looked_up(index: ir.Expr) -> bool:
    """As `label[row]` is, whose values may repeat. But `start[row] + i` is taken for a range of that row's own."""
    terms = Linear.of(index).terms
    loaded = {term for term in terms if any(at.scope is not ir.Scope.LOCAL for at in ir.find(term, ir.Buffer))}
    steps = {terms[term] for term in terms.keys() - loaded}
    return any(
        any(map(_is_looked_up, term.args))
        if isinstance(term, ir.Call) and term.name == "mul"
        else terms[term] not in steps
        for term in loaded
    )


def _is_own_to_each_thread(parts: tuple[tuple[ir.Expr, ...], ...]) -> bool:
    indices = (index for load in ir.find(parts, ir.Load) for index in load.source.indices)
    return any(ir.THREAD in Linear.of(index).terms for index in indices)
