"""Where an op needs a fragment's elements in threads that don't hold them, pass them through shared memory."""

from __future__ import annotations

from typing import Any

from tilec.ir import (
    TRUE,
    Alloc,
    Block,
    Buffer,
    Builder,
    Gemm,
    Intrinsic,
    Kernel,
    Layout,
    Op,
    Parallel,
    Reduce,
    Scan,
    Scope,
    ops_in,
    substitute,
)
from tilec.ir.facts import Facts
from tilec.ir.program import Remark
from tilec.passes.expand import copy_loop
from tilec.passes.sites import sites_of
from tilec.passes.target import Target


def resolve_conflicts(kernel: Kernel, target: Target) -> Kernel:
    """No pairing of layouts is an error: it only costs a copy, and leaves a remark.

                                        copy f -> f_exchange: shared
    parallel i, j                 =>    parallel i, j
      g[i, j] = f[j, i] + f[i, j]         g[i, j] = f_exchange[j, i] + f_exchange[i, j]
    """
    facts = Facts(kernel)
    remarks: list[Remark] = []

    def exchange(op: Op, buffers: list[Buffer], stand_in: Any) -> list[Op]:
        build, others = Builder(op.location), {}
        for buffer in buffers:
            remarks.append(Remark(op.location, f"`{buffer.name}` goes through shared memory here, to change threads"))
            others[buffer] = stand_in(build, buffer)
            if not _overwrites(op, buffer, facts):
                partly = not _reads_all(op, buffer, facts)
                build.emit(*visit(tuple(copy_loop(buffer.whole(), others[buffer].whole(), op, buffer.layout, partly))))
        build.emit(substitute(op, others))
        for buffer in dict.fromkeys(access.buffer for access in op.accesses() if access.writes):
            if buffer in others:
                build.emit(*visit(tuple(copy_loop(others[buffer].whole(), buffer.whole(), op, buffer.layout))))
        return list(build.finish())

    def in_shared(build: Builder, buffer: Buffer) -> Buffer:
        return build.alloc(f"{buffer.name}_exchange", buffer.dtype, buffer.shape, Scope.SHARED)

    def resolve(op: Op) -> list[Op]:
        if isinstance(op, Gemm):
            needed = {op.c.buffer: op.plan.accumulator()}
            if op.a.buffer.scope is Scope.FRAGMENT:
                needed[op.a.buffer] = op.plan.left_operand(op.a.shape[1])

            def in_registers(build: Builder, buffer: Buffer) -> Buffer:
                return build.alloc(buffer.name, buffer.dtype, buffer.shape, Scope.FRAGMENT, layout=needed[buffer])

            return exchange(op, [buffer for buffer, layout in needed.items() if buffer.layout != layout], in_registers)
        if isinstance(op, Parallel | Reduce | Scan):
            return exchange(op, _crossing(op, facts), in_shared)
        return [op.map_blocks(visit)]

    def visit(block: Block) -> list[Op]:
        return [new for op in block for new in resolve(op)]

    return kernel.with_body(visit(kernel.body), remarks)


def has_side_effects(loop: Parallel) -> bool:
    """Whether running an iteration twice would show. If so, only the first of the threads that replicate it runs it."""
    ops = list(ops_in(loop.body))
    own = {op.buffer for op in ops if isinstance(op, Alloc)}
    written = {access.buffer for access in loop.accesses() if access.writes} - own
    exempt = {Scope.FRAGMENT, Scope.LOCAL} if loop.annotations.get("in_every_replica") else {Scope.FRAGMENT}
    is_observed = any(op.observable and not (isinstance(op, Intrinsic) and op.result is not None) for op in ops)
    return is_observed or any(buffer.scope not in exempt for buffer in written)


def _crossing(op: Parallel | Reduce | Scan, facts: Facts) -> list[Buffer]:
    assert op.layout is not None
    layouts: list[Layout] = [op.layout, *([op.layout.without(op.axes)] if isinstance(op, Reduce) else [])]
    uses = [(site, use, layout) for site, layout in zip(sites_of(op, facts), layouts, strict=True) for use in site.uses]
    crossing = [
        use.buffer for site, use, layout in uses if not site.stays_in_thread(use, layout, _layout_of(use.buffer))
    ]
    written = [use.buffer for _, use, _ in uses if use.writes]
    # Writing to an exchange is a side effect too. A loop that runs in one replica can't update the others' registers.
    if isinstance(op, Parallel) and op.layout.replicas > 1 and (has_side_effects(op) or set(written) & set(crossing)):
        crossing += written
    return list(dict.fromkeys(crossing))


def _layout_of(fragment: Buffer) -> Layout:
    assert fragment.layout is not None
    return fragment.layout


def _reads_all(op: Op, buffer: Buffer, facts: Facts) -> bool:
    if isinstance(op, Gemm):
        return buffer is op.a.buffer or op.accumulate == TRUE
    if isinstance(op, Parallel) and any(inner.blocks for inner in op.body):
        return False
    uses = [(site, use) for site in sites_of(op, facts) for use in site.uses if use.buffer is buffer]
    return not any(use.writes for _, use in uses) and any(site.is_plain(use) for site, use in uses)


def _overwrites(op: Op, buffer: Buffer, facts: Facts) -> bool:
    """Whether the op sets every element of the buffer, and reads none."""
    if any(access.reads and access.buffer is buffer for access in op.accesses()):
        return False
    if isinstance(op, Parallel) and any(inner.blocks for inner in op.body):
        return False
    uses = [(site, use) for site in sites_of(op, facts) for use in site.uses if use.buffer is buffer]
    return isinstance(op, Gemm) or any(site.loop_layout(use, _layout_of(buffer)) for site, use in uses)
