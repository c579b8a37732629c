"""Let a kernel get ready while the one before it on its stream is finishing ("programmatic dependent launch")."""

from __future__ import annotations

from tilec import ir
from tilec.passes.sync.proxy_fences import loads_by_tma
from tilec.targets.target import Target


def allow_dependent_launch(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Starting blocks and setting up their barriers takes a microsecond, and needs nothing from earlier kernels.

    open tiles;  barrier            open tiles;  barrier
    role producer: ...        =>    await_earlier_kernels
    role consumer: ...              role producer: ...
                                    role consumer: ...

    A kernel whose threads load from global memory is left alone. ptxas may move a load from a `__restrict__` array
    above the wait, and doing without that qualifier costs as much as is gained. So is a kernel that may spin: the next
    one's blocks, waiting early, could take the room of the kernel that it spins for.
    """
    by_tma = {*loads_by_tma(kernel.body), *ir.find(kernel.body, ir.StagedStore)}
    by_threads = [access for op in ir.ops_in(kernel.body) if op not in by_tma for access in op.own_accesses()]
    loaded = [access.buffer for access in by_threads if access.reads and access.buffer.scope is ir.Scope.GLOBAL]
    if not by_tma:
        return kernel
    may_spin = bool(ir.find(kernel.body, ir.While))
    if loaded or may_spin:
        reason = f"threads load `{loaded[0].name}`" if loaded else "a `while` loop may wait for another kernel"
        return kernel.declined(f"it has no programmatic dependent launch, because {reason}")
    first = next(position for position, op in enumerate(kernel.body) if not _only_sets_up(op))
    body = (*kernel.body[:first], ir.Intrinsic("tc::await_earlier_kernels"), *kernel.body[first:])
    return kernel.replace(body=body, is_dependent_launch=True)


def _only_sets_up(op: ir.Op) -> bool:
    if isinstance(op, ir.Intrinsic):
        return op.effects.convergence is ir.Convergence.CLUSTER
    return isinstance(op, ir.Alloc | ir.Let | ir.Declare | ir.Open | ir.InitMbarriers | ir.Barrier)
