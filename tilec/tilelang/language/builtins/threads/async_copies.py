"""cp.async by hand: each thread starts small copies, and waits for them in groups or through an mbarrier."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.tilelang.language.builtins.threads.mbarriers import GROUP, as_mbarrier
from tilec.tilelang.language.builtins.tiles.copies import copy
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.scalars import as_constant, as_index, describe, truth
from tilec.tilelang.language.values.tensors import Element, Indices
from tilec.tilelang.language.values.trace import builder, in_parallel, launch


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
        views = (end.tensor.place(_stepped(end, ir.AXES[0], count)).replace(shape=(count,)) for end in (source, target))
        return build.emit(ir.AsyncCopy(*views, wanted))
    with build.unrolled(count, "e") as lane:
        value = ir.bitcast(source.tensor.load(_stepped(source, lane, count)), dtype)
        target.tensor.store(_stepped(target, lane, count), ir.select(wanted, value, ir.const(0, dtype)))


def _pointer(value: Any, scope: ir.Scope) -> Element:
    if not hasattr(value, "indices") or value.tensor.buffer.scope is not scope:
        raise TypeError(f"T.ptx_cp_async needs a T.access_ptr into {scope.value} memory here, not {describe(value)}")
    return value


def _stepped(start: Element, step: ir.Expr, count: int) -> Indices:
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
