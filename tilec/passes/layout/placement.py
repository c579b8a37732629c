"""Move to shared memory the fragments that registers can't hold."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.uniformity import Uniformity
from tilec.canonicalize.conditions import known_in
from tilec.diagnostics import Location
from tilec.passes.layout.expand import copy_loop
from tilec.passes.layout.parts import over_whole_fragment
from tilec.targets.target import Target

FOLDED_BY = {
    "add": "add",
    "min": "min",
    "max": "max",
    "and": "bitand",
    "or": "bitor",
    "xor": "bitxor",
}  # the primitives
ATOMICALLY = "it is updated atomically"
MOST_UNROLLED = 256  # statements, of a loop that is written out to keep a fragment in registers


def place_fragments(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A register has no address, so each thread's accesses to a fragment must be known while compiling.

    alloc t: fragment float32[64]           alloc t: shared float32[64]
    y[thread] = t[63 - thread]        =>    y[thread] = t[63 - thread]

    A fragment of one element is the exception: every thread holds a copy, and may read it or store a common value.
    """
    reasons = _reasons(kernel)
    for cure in (_with_whole_loops, _with_loops_unrolled):
        tried = cure(kernel, set(reasons)) if reasons else kernel
        if tried is not kernel and (cured := reasons.keys() - _reasons(tried).keys()):
            reasons = _reasons(kernel := cure(kernel, cured))
    return kernel.with_body(move_to_shared(kernel.body, list(reasons)), list(reasons.values()))


def _reasons(kernel: ir.Kernel) -> dict[ir.Buffer, ir.Remark]:
    reasons: dict[ir.Buffer, ir.Remark] = {}
    for buffer, op, reason in _misfits(kernel.body, Facts(kernel), Uniformity(kernel.body), divergent=False):
        reasons.setdefault(buffer, why_shared(buffer, reason, op.location))
    multiplied = {access.buffer for gemm in ir.find(kernel.body, ir.Gemm) for access in gemm.accesses()}
    for op in ir.find(kernel.body, ir.Atomic):
        if (buffer := op.target.buffer).scope is ir.Scope.FRAGMENT and (buffer in multiplied or not is_fold(op)):
            reasons.setdefault(buffer, why_shared(buffer, ATOMICALLY, op.location))
    return reasons


def is_fold(atomic: ir.Atomic) -> bool:
    """Whether a plain update can stand for it, if one thread makes all of an element's."""
    return atomic.result is None and atomic.kind in FOLDED_BY and atomic.target.dtype is not ir.boolean


def _with_whole_loops(kernel: ir.Kernel, fragments: set[ir.Buffer]) -> ir.Kernel:
    """A part of one of these that starts at a run-time place is found by a test, and not by an index."""
    known = known_in(kernel)

    def widened(op: Any) -> Any:
        if not (isinstance(op, ir.Parallel | ir.Copy) and getattr(op, "layout", None) is None):
            return op
        if fragments.isdisjoint(buffer for buffer, *_ in _tile_op_misfits(op, known.facts)):
            return op
        (loop,) = copy_loop(op.src, op.dst, op, partly_written=op.partly_written) if isinstance(op, ir.Copy) else [op]
        return (isinstance(loop, ir.Parallel) and over_whole_fragment(loop, known)) or op

    return kernel.with_body(ir.rewrite_ops(kernel.body, widened))


def _with_loops_unrolled(kernel: ir.Kernel, fragments: set[ir.Buffer]) -> ir.Kernel:
    """A short loop whose counter picks a part of one of these is written out, which makes each part's place known."""
    facts = Facts(kernel)

    def unrolled(op: Any) -> Any:
        if not isinstance(op, ir.For) or op.annotations.get("num_stages"):
            return op
        tile_ops = tuple(inner for inner in ir.ops_in(op.body) if inner.collective)
        if any(map(_passes_between_elements, tile_ops)):  # each copy would take whole tiles through shared memory
            return op
        outer, values = fragments - ir.defined_in(op.body), counted_loops(op, facts).get(op.var, ())
        places = facts.expand(tuple(a.view.indices for a in ir.accesses_in(tile_ops) if a.buffer in outer))
        if op.var not in ir.find(places, ir.Var) or not 0 < len(values) * len(ir.find(op, ir.Op)) <= MOST_UNROLLED:
            return op
        bodies = (ir.clone(op.body, {op.var: ir.const(value, op.var.dtype)}) for value in values)
        facts.learn(block := tuple(new for body in bodies for new in body))
        return list(block)

    body = ir.rewrite_ops(kernel.body, unrolled)
    return kernel if body == kernel.body else kernel.with_body(body)


def _passes_between_elements(op: ir.Op) -> bool:
    """As a step of a triangular solve does, with `x[i] -= a[i, k] * x[k]`."""
    on_chip = [access for access in op.accesses() if access.buffer.scope in (ir.Scope.FRAGMENT, ir.Scope.SHARED)]
    written = {access.buffer: access.view.indices for access in on_chip if access.writes}
    read_back = (access for access in on_chip if access.reads and access.buffer in written)
    return any(access.view.indices != written[access.buffer] for access in read_back)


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


def _tile_op_misfits(op: ir.Op, facts: Facts) -> Iterator[tuple[ir.Buffer, ir.Op, str]]:
    known = {*ir.AXES, *(op.axes if isinstance(op, ir.Parallel) else ()), *counted_loops(op, facts)}
    addressed = {access.buffer for call in ir.find(op, ir.Intrinsic) for access in call.pointed_at}
    for access in op.accesses():
        if access.buffer.scope is ir.Scope.FRAGMENT:
            indices = facts.expand(access.view.indices)
            if access.buffer in addressed:
                yield access.buffer, op, "a function is given its address"
            elif ir.find(indices, ir.Load) or not known.issuperset(ir.find(indices, ir.Var)):
                yield access.buffer, op, "it is indexed by a run-time value"


def _misfits(
    block: ir.Block, facts: Facts, uniformity: Uniformity, divergent: bool
) -> Iterator[tuple[ir.Buffer, ir.Op, str]]:
    for op in block:
        if op.collective:
            yield from _tile_op_misfits(op, facts)
            continue
        varies = divergent or uniformity.varies(op.operands)
        for access in op.own_accesses():
            is_common = access.buffer.scope is ir.Scope.FRAGMENT and access.buffer.size == 1
            is_common = is_common and (not access.writes or (isinstance(op, ir.Store) and not varies))
            if access.buffer.scope is ir.Scope.FRAGMENT and not is_common:
                yield access.buffer, op, "it is accessed outside a tile operation"
        for inner in op.blocks:
            yield from _misfits(inner, facts, uniformity, varies)
