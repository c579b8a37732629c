"""Whether a kernel does the same with any number of threads, so that the compiler may choose that number.

A tile op runs once for the block, but every thread runs the statements between them. Those must then be the same in
each thread, and as good repeated as run once. `done[0] = 1` is; `calls[0] = calls[0] + 1` is not, nor is any other
code that reads memory which it also writes, as one thread may see what another left there.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilec import ir
from tilec.analysis.accesses import Axis, Pattern, dependents
from tilec.analysis.ranges import Facts


def observes_threads(body: ir.Block) -> bool:
    if ir.THREAD in ir.find(body, ir.Var) or ir.find(body, ir.Intrinsic):
        return True
    statements = list(_statements(body))
    is_counted = any(isinstance(op, ir.Atomic | ir.Print) for op in statements)
    if is_counted or any(map(_shows_its_threads, ir.find(body, ir.Parallel))):
        return True
    own = (access for op in statements for access in op.own_accesses())
    accesses = [access for access in own if access.buffer.scope is not ir.Scope.LOCAL]
    written = {access.buffer.memory for access in accesses if access.writes}
    return any(access.reads and access.buffer.memory in written for access in accesses)


def _statements(block: ir.Block) -> Iterator[ir.Op]:
    """The ops that each thread runs by itself."""
    for op in block:
        if not op.collective:
            yield op
            for inner in op.blocks:
                yield from _statements(inner)


def _shows_its_threads(loop: ir.Parallel) -> bool:
    """Whether it matters who runs an iteration, or how many run at once."""
    own = ir.defined_in(loop.body)
    writes = [access for access in loop.accesses() if access.writes and access.buffer not in own]
    if loop.layout is not None or any(access.buffer.scope is ir.Scope.LOCAL for access in writes):
        return True
    read = {access.buffer for access in loop.accesses() if access.mode is ir.Mode.READ}
    updates = [access for access in writes if access.mode is ir.Mode.WRITE and access.buffer in read]
    return any(access.buffer.scope is ir.Scope.GLOBAL and _may_repeat(access, loop) for access in updates)


def _may_repeat(access: ir.Access, loop: ir.Parallel) -> bool:
    """Whether an element is picked by what the iterations load, or with no regard to some axis."""
    loaded = dependents(ir.find(loop, ir.Buffer), loop.body)
    if not loaded.isdisjoint(ir.find(access.view.indices, ir.Leaf)):
        return True
    pattern, axes = Pattern.of(access.view, Facts()), zip(loop.axes, loop.shape, strict=True)
    return any(extent > 1 and pattern.ignores(Axis.of(axis, loop.body)) for axis, extent in axes)
