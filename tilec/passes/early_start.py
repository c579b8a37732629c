"""Let a kernel get ready while the one before it on its stream is finishing ("programmatic dependent launch")."""

from __future__ import annotations

from tilec.ir import Buffer, Intrinsic, Kernel, Op, Scope, find, ops_in
from tilec.ir.schedule import StagedStore
from tilec.passes.proxies import loads_by_tma
from tilec.passes.target import Target


def start_early(kernel: Kernel, target: Target) -> Kernel:
    """Starting blocks and setting up their barriers takes a microsecond, and needs nothing from earlier kernels.

    open tiles;  barrier            open tiles;  barrier
    role producer: ...        =>    await_earlier_kernels
    role consumer: ...              role producer: ...
                                    role consumer: ...

    ptxas may move a load from a `__restrict__` array above that wait, so such a kernel has none. That would keep its
    threads' loads from overtaking their stores, and so a kernel whose threads do both is left alone.
    """
    by_tma = {*loads_by_tma(kernel.body), *find(kernel.body, StagedStore)}
    accesses = [access for op in ops_in(kernel.body) if op not in by_tma for access in op.own_accesses()]
    if not by_tma or len({access.writes for access in accesses if access.buffer.scope is Scope.GLOBAL}) > 1:
        return kernel
    first = next(position for position, op in enumerate(kernel.body) if _reaches_outside(op))
    body = (*kernel.body[:first], Intrinsic("tc::await_earlier_kernels"), *kernel.body[first:])
    return kernel.replace(body=body, starts_early=True)


def _reaches_outside(op: Op) -> bool:
    return any(buffer.scope is Scope.GLOBAL for buffer in find(op, Buffer))
