"""Raise a kernel to tile ops over plain axes, so that its spelling does not decide its speed.

No step regroups a sum, and each leaves as written the loops that it has no use for.

    thread code between tile ops                      a parallel loop over the block; what a thread keeps is a fragment
    an independent loop, or range(thread, n, 256)     an axis
    e // 64 and e % 64, or a divided block index      plain axes, and a grid of two
    a[i * n + j], where j < n                         a matrix
    a guard that the grid decides                     nothing
    one that repeats an array's end                   the view's own check
    any other linear guard                            a second version, for interior blocks
    loops that fill tiles, mask rows or transpose     copies

Shuffles, votes, prints, hand-written tree sums and very long kernels stay thread code, and a remark says why.
"""

from __future__ import annotations

from typing import NamedTuple

from tilec import ir
from tilec.analysis.replication import observes_threads
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.canonicalize.assumptions import Assumptions
from tilec.canonicalize.axes import split_grid, straighten_axes
from tilec.canonicalize.copies import inline_gathers, raise_copies, read_tables_in_place, stage_transposes
from tilec.canonicalize.flat_arrays import unflatten_arrays
from tilec.canonicalize.guards import drop_true_guards, turn_guards_into_limits
from tilec.canonicalize.loops import raise_serial_loops
from tilec.canonicalize.peeling import hoist_first_fills
from tilec.canonicalize.simplify import simplify
from tilec.canonicalize.specialise import specialise
from tilec.canonicalize.threads import lift_threads, privatise_variables
from tilec.diagnostics import CompileError
from tilec.targets.target import WARP, WARPGROUP

STEPS = (
    split_grid,
    drop_true_guards,
    unflatten_arrays,  # so that `y[i * n + j]` shows its iterations to be independent
    raise_serial_loops,
    straighten_axes,
    drop_true_guards,
    unflatten_arrays,
    turn_guards_into_limits,
    read_tables_in_place,
    inline_gathers,
    raise_copies,
    stage_transposes,
    hoist_first_fills,
)


class Raised(NamedTuple):
    for_tiler: ir.Kernel
    untiled: ir.Kernel  # if the tiler changes nothing: thread code is then lifted only where that deals out its loops


def raise_to_tiles(kernel: ir.Kernel, assumptions: Assumptions) -> Raised:
    """For a kernel that is simplified and specialised."""
    has_pointers = any(op.pointed_at for op in ir.find(kernel.body, ir.Intrinsic))
    if has_pointers or has_explicit_schedule(kernel.body):
        return Raised(kernel, kernel)

    def raised(form: ir.Kernel) -> ir.Kernel:
        has_tile_ops = any(op.collective for op in ir.ops_in(form.body))
        for step in STEPS if has_tile_ops or ir.THREAD not in ir.find(form.body, ir.Var) else ():
            form = form if step is split_grid and kernel.is_cooperative else step(form)
        if form.body == kernel.body:
            return form
        if form.block_dim < WARP and not (observes_threads(form.body) or ir.find(form.body, ir.Gemm)):
            form = form.replace(block_dim=WARPGROUP, asked_block_dim=form.asked_block_dim or form.block_dim)
        return specialise(simplify(form, assumptions), assumptions)

    try:
        lifted = lift_threads(privatise_variables(kernel))
        for_tiler = raised(lifted)
        untiled = for_tiler if lifted.body == kernel.body else raised(kernel)
    except CompileError as error:  # such as an expression that grew too long
        return Raised(*[kernel.declined(f"it is not raised to tile ops, because then {error.message}")] * 2)
    gains = (new > old for new, old in zip(_merits(for_tiler), _merits(untiled), strict=True))
    return Raised(for_tiler, for_tiler if any(gains) else untiled)


def _merits(kernel: ir.Kernel) -> tuple[int, int, int]:
    """Fewer serial loops, more copies, and more tiles that are staged."""
    staged = [op for op in ir.find(kernel.body, ir.Alloc) if op.buffer.scope is ir.Scope.SHARED]
    return -len(ir.find(kernel.body, ir.For)), len(ir.find(kernel.body, ir.Copy)), len(staged)
