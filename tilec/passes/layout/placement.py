"""Move to shared memory the fragments that registers can't hold."""

from __future__ import annotations

from collections.abc import Iterator

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.uniformity import Uniformity
from tilec.diagnostics import Location
from tilec.targets.target import Target


def place_fragments(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A register has no address, so each thread's accesses to a fragment must be known while compiling.

    alloc t: fragment float32[64]           alloc t: shared float32[64]
    y[thread] = t[63 - thread]        =>    y[thread] = t[63 - thread]

    A fragment of one element is the exception: every thread holds a copy, and may read it or store a common value.
    """
    reasons: dict[ir.Buffer, ir.Remark] = {}
    for buffer, op, reason in _misfits(kernel.body, Facts(kernel), Uniformity(kernel.body), divergent=False):
        reasons.setdefault(buffer, why_shared(buffer, reason, op.location))
    return kernel.with_body(move_to_shared(kernel.body, list(reasons)), list(reasons.values()))


def why_shared(fragment: ir.Buffer, reason: str, location: Location | None) -> ir.Remark:
    return ir.Remark(location, f"{fragment.described} is in shared memory, because {reason}")


def move_to_shared(block: ir.Block, fragments: list[ir.Buffer]) -> ir.Block:
    return ir.substitute(block, {buffer: buffer.replace(scope=ir.Scope.SHARED) for buffer in fragments})


def counted_loops(op: ir.Op, facts: Facts) -> dict[ir.Var, range]:
    """The loops within an op whose bounds are constants."""
    loops = {}
    for loop in ir.ops_in((op,)):
        if isinstance(loop, ir.For):
            start, stop, step = (facts.constant(bound) for bound in (loop.start, loop.stop, loop.step))
            if start is not None and stop is not None and step and range(start, stop, step):
                loops[loop.var] = range(start, stop, step)
    return loops


def _misfits(
    block: ir.Block, facts: Facts, uniformity: Uniformity, divergent: bool
) -> Iterator[tuple[ir.Buffer, ir.Op, str]]:
    for op in block:
        if op.collective:
            known = {*ir.AXES, *(op.axes if isinstance(op, ir.Parallel) else ()), *counted_loops(op, facts)}
            atomic = {inner.target.buffer for inner in ir.ops_in((op,)) if isinstance(inner, ir.Atomic)}
            addressed = {access.buffer for call in ir.find(op, ir.Intrinsic) for access in call.pointed_at}
            for access in op.accesses():
                if access.buffer.scope is ir.Scope.FRAGMENT:
                    indices = facts.expand(access.view.indices)
                    if access.buffer in atomic:
                        yield access.buffer, op, "it is updated atomically"
                    elif access.buffer in addressed:
                        yield access.buffer, op, "a function is given its address"
                    elif ir.find(indices, ir.Load) or not known.issuperset(ir.find(indices, ir.Var)):
                        yield access.buffer, op, "it is indexed by a run-time value"
            continue
        varies = divergent or uniformity.varies(op.operands)
        for access in op.own_accesses():
            is_common = access.buffer.scope is ir.Scope.FRAGMENT and access.buffer.size == 1
            is_common = is_common and (not access.writes or (isinstance(op, ir.Store) and not varies))
            if access.buffer.scope is ir.Scope.FRAGMENT and not is_common:
                yield access.buffer, op, "it is accessed outside a tile operation"
        for inner in op.blocks:
            yield from _misfits(inner, facts, uniformity, varies)
