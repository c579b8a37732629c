"""Let a kernel get ready while the one before it on its stream is finishing ("programmatic dependent launch")."""

from __future__ import annotations

from tilec.ir import Alloc, Barrier, Intrinsic, Kernel, Let, Op, Scope, While, find, ops_in
from tilec.ir.handovers import InitMbarriers
from tilec.ir.schedule import Open, StagedStore
from tilec.passes.proxies import loads_by_tma
from tilec.passes.target import Target


def start_early(kernel: Kernel, target: Target) -> Kernel:
    """Starting blocks and setting up their barriers takes a microsecond, and needs nothing from earlier kernels.

    open tiles;  barrier            open tiles;  barrier
    role producer: ...        =>    await_earlier_kernels
    role consumer: ...              role producer: ...
                                    role consumer: ...

    A kernel whose threads load from global memory is left alone. ptxas may move a load from a `__restrict__` array
    above the wait, and doing without that qualifier costs as much as is gained. So is a kernel that may spin: the next
    one's blocks, waiting early, could take the room of the kernel that it spins for.
    """
    by_tma = {*loads_by_tma(kernel.body), *find(kernel.body, StagedStore)}
    by_threads = [access for op in ops_in(kernel.body) if op not in by_tma for access in op.own_accesses()]
    threads_load = any(access.reads and access.buffer.scope is Scope.GLOBAL for access in by_threads)
    if not by_tma or threads_load or find(kernel.body, While):
        return kernel
    first = next(position for position, op in enumerate(kernel.body) if not _only_sets_up(op))
    body = (*kernel.body[:first], Intrinsic("tc::await_earlier_kernels"), *kernel.body[first:])
    return kernel.replace(body=body, starts_early=True)


def _only_sets_up(op: Op) -> bool:
    if isinstance(op, Intrinsic):
        return op.function == "tc::hw::sync_cluster"
    return isinstance(op, Alloc | Let | Open | InitMbarriers | Barrier)
