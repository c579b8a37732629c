"""Layout conversions: where an op needs elements in threads that don't hold them, they go through shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.canonicalize.conditions import known_in
from tilec.passes.layout.domains import Domain, FragmentAccess, domains_of
from tilec.passes.layout.expand import copy_loop
from tilec.passes.layout.parts import over_whole_fragment
from tilec.targets.target import Target


def convert_layouts(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """No pairing of layouts is an error: it only costs a copy, and leaves a remark.

                                        copy f -> f_exchange: shared
    parallel i, j                 =>    parallel i, j
      g[i, j] = f[j, i] + f[i, j]         g[i, j] = f_exchange[j, i] + f_exchange[i, j]
    """
    facts, accumulators = Facts(kernel), {gemm.c.buffer for gemm in ir.find(kernel.body, ir.Gemm)}
    remarks: list[ir.Remark] = []

    def exchange(op: ir.Op, buffers: list[ir.Buffer], stand_in: Callable[..., ir.Buffer]) -> list[ir.Op]:
        build, others = ir.Builder(op.location), {}
        for buffer in buffers:
            others[buffer] = stand_in(build, buffer)
            if not _overwrites(op, buffer, facts):
                partly = not _reads_all(op, buffer, facts)
                build.emit(*visit(tuple(copy_loop(buffer.whole(), others[buffer].whole(), op, buffer.layout, partly))))
        build.emit(ir.substitute(op, others))
        for buffer in dict.fromkeys(access.buffer for access in op.accesses() if access.writes):
            if buffer in others:
                build.emit(*visit(tuple(copy_loop(others[buffer].whole(), buffer.whole(), op, buffer.layout))))
        return list(build.finish())

    def in_shared(build: ir.Builder, buffer: ir.Buffer) -> ir.Buffer:
        text = f"{buffer.described} goes through shared memory here, because this needs it in another layout"
        remarks.append(ir.Remark(build.location, text))
        return build.alloc(f"{buffer.name}_exchange", buffer.dtype, buffer.shape, ir.Scope.SHARED)

    def resolve(op: ir.Op) -> list[ir.Op]:
        if isinstance(op, ir.Gemm):
            needed = {op.c.buffer: op.planned.accumulator()}
            if op.a.buffer.scope is ir.Scope.FRAGMENT:
                needed[op.a.buffer] = op.planned.left_operand(op.a.shape[1])

            def in_registers(build: ir.Builder, buffer: ir.Buffer) -> ir.Buffer:
                return build.alloc(buffer.name, buffer.dtype, buffer.shape, ir.Scope.FRAGMENT, layout=needed[buffer])

            return exchange(op, [buffer for buffer, layout in needed.items() if buffer.layout != layout], in_registers)
        if isinstance(op, ir.Parallel):
            if not (crossing := _crossing(guarded := _in_every_replica(op), facts)):
                return [guarded]
            is_dear = crossing[0] in accumulators or not kernel.schedule.padding
            whole = is_dear and over_whole_fragment(op, known_in(kernel), most=math.inf)  # its tests are constants
            if whole and not _crossing(whole, facts.within(whole.axes, whole.shape)):
                return [whole]
        if isinstance(op, ir.Parallel | ir.Reduce | ir.Scan):
            return exchange(op, _crossing(op, facts), in_shared)
        return [op.map_blocks(visit)]

    def visit(block: ir.Block) -> list[ir.Op]:
        return [new for op in block for new in resolve(op)]

    return kernel.with_body(visit(kernel.body), list(dict.fromkeys(remarks)))


def has_side_effects(loop: ir.Parallel) -> bool:
    """Whether running an iteration twice would show. If so, only the first of the threads that replicate it runs it."""
    if loop.guards_effects:
        return False
    ops = list(ir.ops_in(loop.body))
    own = {op.buffer for op in ops if isinstance(op, ir.Alloc)}
    written = {access.buffer for access in loop.accesses() if access.writes} - own
    exempt = {ir.Scope.FRAGMENT, ir.Scope.LOCAL} if loop.in_every_replica else {ir.Scope.FRAGMENT}
    is_observed = any(op.observable and not (isinstance(op, ir.Intrinsic) and op.result is not None) for op in ops)
    return is_observed or any(buffer.scope not in exempt for buffer in written)


def _in_every_replica(loop: ir.Parallel) -> ir.Parallel:
    """If it stores both to a fragment and to memory that it does not read, only the second is kept to one replica.

    parallel i: scale[i] = s;  out[i] = s      =>      parallel i: scale[i] = s;  if first replica: out[i] = s
    """
    assert loop.layout is not None
    written = {access.buffer for access in loop.accesses() if access.writes}
    memory = {buffer.memory for buffer in written if buffer.scope in (ir.Scope.GLOBAL, ir.Scope.SHARED)}
    if loop.layout.replicas == 1 or not memory or all(buffer.scope is not ir.Scope.FRAGMENT for buffer in written):
        return loop
    if any(access.reads and access.buffer.memory in memory for access in loop.accesses()):
        return loop
    if ir.THREAD in ir.find(loop, ir.Var) or ir.find(loop, ir.Intrinsic):
        return loop
    is_first = loop.layout.is_first_replica(ir.THREAD)
    stores = [op for op in ir.find(loop, ir.Store) if op.target.buffer.memory in memory]
    if has_side_effects(loop.replace(body=ir.rewrite_ops(loop.body, lambda op: [] if op in stores else op))):
        return loop
    body = ir.rewrite_ops(loop.body, lambda op: ir.If(is_first, (op,), location=op.location) if op in stores else op)
    return loop.replace(body=body, guards_effects=True)


def _crossing(op: ir.Parallel | ir.Reduce | ir.Scan, facts: Facts) -> list[ir.Buffer]:
    assert op.layout is not None
    layouts: list[ir.Layout] = [op.layout, *([op.layout.without(op.axes)] if isinstance(op, ir.Reduce) else [])]
    crossing, written = [], []
    for domain, layout in zip(domains_of(op, facts), layouts, strict=True):
        for access in domain.accesses:
            if not domain.stays_in_thread(access, layout, _layout_of(access.buffer)):
                crossing.append(access.buffer)
            if access.writes:
                written.append(access.buffer)
    # Writing to an exchange is a side effect too. A loop that runs in one replica can't update the others' registers.
    is_replicated = op.layout.replicas > 1
    if isinstance(op, ir.Parallel) and is_replicated and (has_side_effects(op) or set(written) & set(crossing)):
        crossing += written
    return list(dict.fromkeys(crossing))


def _layout_of(fragment: ir.Buffer) -> ir.Layout:
    assert fragment.layout is not None
    return fragment.layout


def _sure_accesses(op: ir.Op, buffer: ir.Buffer, facts: Facts) -> list[tuple[Domain, FragmentAccess]]:
    """Its accesses to the buffer, if every iteration is sure to make them."""
    if isinstance(op, ir.Parallel) and any(inner.blocks for inner in op.body):
        return []
    domains = domains_of(op, facts)
    return [(domain, access) for domain in domains for access in domain.accesses if access.buffer is buffer]


def _reads_all(op: ir.Op, buffer: ir.Buffer, facts: Facts) -> bool:
    if isinstance(op, ir.Gemm):
        return buffer is op.a.buffer or op.accumulate == ir.TRUE
    accesses = _sure_accesses(op, buffer, facts)
    is_written = any(access.writes for _, access in accesses)
    return not is_written and any(domain.is_plain(access) for domain, access in accesses)


def _overwrites(op: ir.Op, buffer: ir.Buffer, facts: Facts) -> bool:
    """Whether the op sets every element of the buffer, and reads none."""
    if any(access.reads and access.buffer is buffer for access in op.accesses()):
        return False
    accesses = _sure_accesses(op, buffer, facts)
    return isinstance(op, ir.Gemm) or any(domain.loop_layout(access, _layout_of(buffer)) for domain, access in accesses)
