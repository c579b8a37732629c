"""Raise a kernel to tile ops over plain axes, so that its spelling does not decide its speed."""

from __future__ import annotations

from typing import NamedTuple

from tilec import ir
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.canonicalize.assumptions import Assumptions
from tilec.canonicalize.guards import drop_true_guards, turn_guards_into_limits
from tilec.canonicalize.simplify import simplify
from tilec.canonicalize.specialise import specialise
from tilec.canonicalize.threads import lift_threads

STEPS = (drop_true_guards, turn_guards_into_limits)


class Raised(NamedTuple):
    for_tiler: ir.Kernel
    untiled: ir.Kernel  # if the tiler changes nothing: thread code is then lifted only where that deals out its loops


def raise_to_tiles(kernel: ir.Kernel, assumptions: Assumptions) -> Raised:
    """For a kernel that is simplified and specialised."""
    has_pointers = any(op.pointed_at for op in ir.find(kernel.body, ir.Intrinsic))
    if has_pointers or has_explicit_schedule(kernel.body):
        return Raised(kernel, kernel)

    def raised(start: ir.Kernel, new: ir.Kernel) -> ir.Kernel:
        for step in STEPS:
            new = step(new)
        return new if new.body == start.body else specialise(simplify(new, assumptions), assumptions)

    plain = raised(kernel, kernel)
    lifted = lift_threads(plain)
    if lifted.body == plain.body:
        return Raised(lifted, lifted)
    lifted = raised(plain, lifted)
    deals_loops = len(ir.find(lifted.body, ir.For)) < len(ir.find(plain.body, ir.For))
    copies = len(ir.find(lifted.body, ir.Copy)) > len(ir.find(plain.body, ir.Copy))
    return Raised(lifted, lifted if deals_loops or copies else plain)
