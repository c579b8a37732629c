"""Explicit mbarrier synchronisation: thread groups, their mbarriers, and the copies that signal those."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError, UnsupportedError
from tilec.frontend import current, fault
from tilec.targets.target import WARP, WARPGROUP
from tilec.tilelang.language.builtins.tiles.copies import copy
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.syntax.scoping import end_bindings
from tilec.tilelang.language.values.clusters import multicast, other_rank
from tilec.tilelang.language.values.scalars import DataType, as_constant, as_index, describe
from tilec.tilelang.language.values.tensors import Element, Indices, Tensor
from tilec.tilelang.language.values.trace import Annotations, annotated, builder, launch, require_block
from tilec.tilelang.language.values.transfers import paired
from tilec.tilelang.lowering.threads.roles import OWN_GROUP, WantRegisters

GROUP = "Manual synchronisation"
MOST_ARRIVALS = 2**20 - 1


@builtin(GROUP, "WarpSpecialize")
@contextmanager
def ws(*warp_group_idx: Any) -> Iterator[None]:
    """Only these groups of 128 threads run the body, and share its tile operations. -1 stands for all of them."""
    require_block("T.ws")
    groups = sorted({as_constant(group, "a warp group's index") for group in warp_group_idx})
    count = -(-math.prod(launch("T.ws").threads) // WARPGROUP)
    if not groups or (groups != [-1] and not 0 <= groups[0] <= groups[-1] < count):
        raise ValueError(f"T.ws takes -1, or some of this block's warp groups, 0 to {count - 1}; it was given {groups}")
    if groups == [-1]:
        yield
        return
    build, frame = builder(), current().frame
    location, names = build.location, dict(frame.scope.names)
    frame.level += 1
    with build.collect() as body:
        yield
    frame.level -= 1
    flags = [label.flag for loop in frame.loops for label in (loop.end, loop.next_iteration) if label and label.flag]
    if any(access.writes and access.view in flags for access in ir.accesses_in(tuple(body))):
        raise UnsupportedError("`break` and `continue` can't leave a `with T.ws(...)`", hint="put the loop inside it")
    end_bindings(frame.scope.names, names)
    tests = [ir.call("eq", ir.THREAD // WARPGROUP, group) for group in groups]
    is_member = reduce(lambda some, other: ir.call("or", some, other), tests)
    build.emit(ir.If(is_member, tuple(body), location=location, annotations={OWN_GROUP: True}))


class Mbarriers(Tensor):
    @property
    def description(self) -> str:
        return f"the barriers `{self.name}`"

    def store(self, indices: Indices, value: ir.Expr) -> None:
        raise TypeError(f"`{self.name}` holds barriers, which can't be assigned")


@builtin(GROUP)
def alloc_barrier(arrive_count: Any) -> Tensor:
    """An mbarrier that awaits this many arrivals in each phase; or, for a list of counts, an array of them."""
    require_block("T.alloc_barrier")
    given = arrive_count if isinstance(arrive_count, Sequence) else [arrive_count]
    counts = tuple(as_constant(count, "`arrive_count`") for count in given)
    if not counts or not all(1 <= count <= MOST_ARRIVALS for count in counts):
        raise ValueError(f"`arrive_count` must be positive, and at most {MOST_ARRIVALS:,}, but it is {arrive_count}")
    buffer = builder().alloc("", ir.u64, (len(counts),), ir.Scope.SHARED)
    builder().emit(ir.InitMbarriers(buffer.whole(), counts))
    launch("T.alloc_barrier").shared_bytes += buffer.bytes
    return Mbarriers(buffer, DataType("uint64"))


def as_mbarrier(value: Any, what: str) -> ir.View:
    require_block(what)
    if isinstance(value, Element) and isinstance(value.tensor, Mbarriers):
        return value.tensor.place(value.indices)
    if not isinstance(value, Mbarriers):
        raise TypeError(f"{what} needs a barrier from T.alloc_barrier, but got {describe(value)}")
    if value.extents != (1,):
        message = f"`{value.name}` holds {value.extents[0]} barriers, and {what} needs one"
        raise fault(TypeError, message, hint=f"index it, as in `{value.name}[0]`")
    return value.buffer[0]


@builtin(GROUP, "barrier_arrive")
def mbarrier_arrive(mbarrier: Any, cta_id: Any = None) -> None:
    """Each thread that runs this arrives once, and so publishes what it has written; to block `cta_id`, if given."""
    barrier = as_mbarrier(mbarrier, "T.mbarrier_arrive")
    builder().emit(ir.Arrive(barrier, rank=None if cta_id is None else other_rank(cta_id)))


@builtin(GROUP, "barrier_wait")
def mbarrier_wait_parity(mbarrier: Any, parity: Any) -> None:
    """Wait until the phase of this parity has ended. On a fresh barrier, parity 1 passes at once."""
    phase = ir.cast(as_index(parity, "a parity"), ir.i32)
    builder().emit(ir.AwaitPhase(as_mbarrier(mbarrier, "T.mbarrier_wait_parity"), phase & 1))


@builtin(GROUP)
def mbarrier_expect_tx(mbarrier: Any, tx: Any) -> None:
    """Hold the phase open for the bytes that a foreign function delivers. T.tma_copy announces its own."""
    count = ir.cast(as_index(tx, "a count of bytes"), ir.i32)
    builder().emit(ir.ExpectBytes(as_mbarrier(mbarrier, "T.mbarrier_expect_tx"), count))


@builtin(GROUP)
def mbarrier_arrive_expect_tx(mbarrier: Any, tx: Any) -> None:
    """`T.mbarrier_expect_tx`, and then `T.mbarrier_arrive`."""
    mbarrier_expect_tx(mbarrier, tx)
    mbarrier_arrive(mbarrier)


@builtin(GROUP)
def tma_copy(
    src: Any,
    dst: Any,
    *,
    barrier: Any = None,
    leader_scope_threads: Any = None,
    eviction_policy: str | None = None,
    cluster_mask: Any = None,
    annotations: Annotations = None,
) -> None:
    """Start a load, which holds the current phase of `barrier` open until it lands; or store a shared tile."""
    require_block("T.tma_copy")
    options = dict(annotations or {})
    barrier, cluster_mask = options.get("barrier", barrier), options.get("cluster_mask", cluster_mask)
    leader_scope_threads = options.get("leader_scope_threads", leader_scope_threads)
    transfer = paired(src := multicast(src, cluster_mask), dst)
    source, target = transfer.source, transfer.target
    if {source.scope, target.scope} != {ir.Scope.GLOBAL, ir.Scope.SHARED}:
        scopes = f"from {source.scope.value} to {target.scope.value}"
        raise fault(ValueError, f"TMA copies between global and shared memory, not {scopes}", hint="use T.copy")
    is_load = target.scope is ir.Scope.SHARED
    if is_load and barrier is None:
        raise fault(TypeError, "a load by T.tma_copy needs `barrier=`", hint="or use T.copy, which needs none")
    if not is_load and barrier is not None:
        raise fault(TypeError, "a store by T.tma_copy takes no barrier", hint="await it with T.tma_store_wait")
    signal, build = as_mbarrier(barrier, "T.tma_copy") if is_load else None, builder()
    with build.collect() as ops:
        by_tma = ir.all_of([transfer.has_room, transfer.is_complete]) if is_load and transfer.is_viewable else ir.FALSE
        with build.when(ir.call("not", by_tma)):
            copy(src, dst)
            build.emit(*[ir.Barrier()] * is_load)
        if signal is not None and by_tma != ir.FALSE:
            shape = [extent for extent in source.static_shape() if extent != 1]
            with build.when(by_tma):
                build.emit(ir.TmaLoad(source.view().reshape(shape), target.view().reshape(shape), signal))
        if signal is not None and options.get("emit_arrive"):
            build.emit(ir.Arrive(signal, once=True))
    with annotated(annotations):
        build.emit(*(ops if leader_scope_threads is None else _by_groups(tuple(ops), leader_scope_threads)))


def _by_groups(ops: ir.Block, size: Any) -> Iterator[ir.Op]:
    """Each group of `size` threads makes a copy of its own."""
    threads, size = math.prod(launch("T.tma_copy").threads), as_constant(size, "`leader_scope_threads`")
    if size < WARP or size % WARP or threads % size:
        raise CompileError(f"`leader_scope_threads` must be whole warps that divide the block's {threads}, not {size}")
    for group in range(threads // size):
        yield ir.If(ir.call("eq", ir.THREAD // size, group), ir.clone(ops))


@builtin(GROUP, "inc_max_nreg", "dec_max_nreg")
def set_max_nreg(reg_count: Any, is_inc: Any = None) -> None:
    """Ask for this many registers in each thread of this group. They are granted only where that can't hang."""
    require_block("T.set_max_nreg")
    if (count := as_constant(reg_count, "`reg_count`")) < 0:
        raise ValueError(f"`reg_count` can't be negative, but it is {count}")
    builder().emit(WantRegisters(count))
