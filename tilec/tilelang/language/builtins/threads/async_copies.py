"""Asynchronous work by hand: each thread's cp.async, and the fences and waits for what foreign functions start."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.tilelang.language.builtins.threads.mbarriers import GROUP, as_mbarrier
from tilec.tilelang.language.builtins.tiles.copies import copy
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.pointers import Address
from tilec.tilelang.language.values.scalars import as_constant, as_index, describe, truth
from tilec.tilelang.language.values.tensors import Element, Indices
from tilec.tilelang.language.values.trace import builder, in_parallel, launch
from tilec.tilelang.lowering.threads.waits import FOR_FOREIGN_WORK


@builtin(GROUP)
def ptx_cp_async(dst_access_ptr: Any, src_access_ptr: Any, num_elems: Any, predicate: Any = None) -> None:
    """Start to copy neighbouring elements from global to shared memory; or zeros, if the predicate fails."""
    launch("T.ptx_cp_async")
    build, count = builder(), as_constant(num_elems, "`num_elems`")
    target, source = _pointer(dst_access_ptr, ir.Scope.SHARED), _pointer(src_access_ptr, ir.Scope.GLOBAL)
    dtype, other = target.tensor.dtype.stored, source.tensor.dtype.stored
    if dtype.bits != other.bits or count < 1:
        raise ValueError(f"T.ptx_cp_async copies one or more elements of one size, not {count} of {other} to {dtype}")
    wanted = build.let(ir.TRUE if predicate is None else truth(predicate), "wanted")
    is_plain = dtype is other and dtype.bits >= 8 and source.tensor.is_direct and target.tensor.is_direct
    if is_plain and not in_parallel():
        src, dst = (end.tensor.place(_stepped(end, ir.AXES[0], count)) for end in (source, target))
        return build.emit(ir.AsyncCopy(src.replace(shape=(count,)), dst.replace(shape=(count,)), wanted))
    with build.unrolled(count, "e") as lane:
        value = ir.bitcast(source.tensor.load(_stepped(source, lane, count)), dtype)
        target.tensor.store(_stepped(target, lane, count), ir.select(wanted, value, ir.const(0, dtype)))


def _pointer(value: Any, scope: ir.Scope) -> Address | Element:
    if isinstance(value, Address) and value.bytes_on is not None:
        raise NotImplementedError("T.ptx_cp_async needs the address of an element, with no offset in bytes")
    if not isinstance(value, Address | Element) or value.tensor.buffer.scope is not scope:
        raise TypeError(f"T.ptx_cp_async needs a T.access_ptr into {scope.value} memory here, not {describe(value)}")
    return value


def _stepped(start: Address | Element, step: ir.Expr, count: int) -> Indices:
    """So many elements on. An aligned vector stays in its row, unless the rows are no multiple of it."""
    *rows, column = (builder().let(index) if ir.find(index, ir.Load) else index for index in start.indices)
    extents = start.tensor.extents
    if isinstance(extents[-1], int) and extents[-1] % count:
        return ir.unflatten(ir.flatten([*rows, column], extents) + step, extents)
    return [*rows, column + step]


@builtin(GROUP)
def ptx_commit_group() -> None:
    """Close a group of this thread's asynchronous copies."""
    launch("T.ptx_commit_group")
    builder().emit(ir.CommitCopies())


@builtin(GROUP)
def ptx_wait_group(num: Any) -> None:
    """Wait for all but this thread's newest `num` groups of copies; for all, if `num` is known only at run time."""
    launch("T.ptx_wait_group")
    pending = ir.constant_of(as_index(num, "the number of groups")) or 0
    if pending < 0:
        raise ValueError(f"the number of groups can't be negative, but it is {pending}")
    builder().emit(ir.AwaitCopies(pending))


@builtin(GROUP)
def cp_async_barrier_noinc(barrier: Any) -> None:
    """Each thread that runs this arrives once, when its asynchronous copies so far have landed."""
    builder().emit(ir.Arrive(as_mbarrier(barrier, "T.cp_async_barrier_noinc"), after_copies=True))


@builtin(GROUP)
def async_copy(src: Any, dst: Any, *args: Any, **hints: Any) -> None:
    """`T.copy`, which is complete on return, and then `T.ptx_commit_group`."""
    copy(src, dst, *args, **hints)
    ptx_commit_group()


def _for_foreign_work(function: str, *args: Any, **marks: Any) -> None:
    """tilec's own TMA stores and GEMMs are complete wherever they are used, and it fences for them itself."""
    launch("a fence or a wait")
    builder().intrinsic(function, *args, **marks, annotations={FOR_FOREIGN_WORK: True})


@builtin(GROUP)
def fence_proxy_async() -> None:
    """Show this thread's writes in shared memory to a foreign function's TMA or wgmma."""
    _for_foreign_work("tc::hw::fence_async_proxy")


@builtin(GROUP)
def tma_store_arrive() -> None:
    """Close a group of a foreign function's TMA stores."""
    _for_foreign_work("tc::hw::tma_store_commit")


@builtin(GROUP)
def tma_store_wait(count: Any = 0, read: bool = True) -> None:
    """Wait for all of a foreign function's TMA stores. One by T.tma_copy is complete when it returns."""
    if as_constant(count, "the count of stores") < 0:
        raise ValueError("the count of stores can't be negative")
    if read:
        return _for_foreign_work("tc::hw::tma_store_wait", template=(0,))
    _for_foreign_work("tc::hw::tma_store_finish")


@builtin(GROUP)
def warpgroup_arrive() -> None:
    """The fence before a foreign function's wgmmas."""
    _for_foreign_work("tc::hw::wgmma_fence")


@builtin(GROUP)
def warpgroup_commit_batch() -> None:
    """Close a group of a foreign function's wgmmas."""
    _for_foreign_work("tc::hw::wgmma_commit")


@builtin(GROUP, "wait_wgmma")
def warpgroup_wait(num_mma: Any = 0) -> None:
    """Wait for all of a foreign function's wgmmas. A T.wgmma_gemm is complete wherever its result is used."""
    _for_foreign_work("tc::hw::wgmma_wait", template=(0,))


@builtin(GROUP)
def warpgroup_fence_operand(buffer_or_ptr: Any, offset: Any = 0, num_regs: Any = None, dtype: Any = None) -> None:
    """Keep the uses of a local array on their side of the fences and waits for a foreign function's wgmmas."""
    array = getattr(getattr(buffer_or_ptr, "tensor", buffer_or_ptr), "buffer", None)
    if array and array.scope is ir.Scope.LOCAL and array.shape and array.dtype.bits == 32:
        _for_foreign_work("tc::hw::pin", array)
