"""The indices and extents of threads, warps and blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from numpy.typing import NDArray

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend import Loop
from tilec.targets.target import WARP, WARPGROUP
from tilec.tilelang.language.builtins.structure.launches import GROUP, plan
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.syntax.scoping import Again
from tilec.tilelang.language.values.scalars import Scalar, as_constant, as_index, as_ir, for_user, wrap
from tilec.tilelang.language.values.trace import builder, launch, trace
from tilec.tilelang.lowering.threads.roles import in_each_thread

TAGS = [f"{kind}Idx.{axis}" for kind in ("thread", "block") for axis in "xyz"]


def as_axis(dim: Any) -> int:
    if (axis := as_constant(dim, "`dim`")) not in range(3):
        raise ValueError(f"`dim` must be 0, 1 or 2, not {axis}")
    return axis


@builtin(GROUP)
def get_thread_binding(dim: int = 0) -> Any:
    """The thread's index in its block, along one axis."""
    threads, axis = launch("a thread's index").threads, as_axis(dim)
    if axis and threads[axis] == 1:
        return wrap(ir.const(0))
    index = ir.THREAD // math.prod(threads[:axis])
    return wrap(index if math.prod(threads[axis + 1 :]) == 1 else index % threads[axis])


@builtin(GROUP)
def get_thread_extent(dim: int = 0) -> int:
    """The number of threads in a block, along one axis."""
    return launch("the extent of a block").threads[as_axis(dim)]


@builtin(GROUP)
def get_block_binding(dim: int = 0) -> Any:
    """The block's index in the grid, along one axis."""
    return wrap((*launch("a block's index").blocks, ir.const(0), ir.const(0))[as_axis(dim)])


@builtin(GROUP)
def get_block_extent(dim: int = 0) -> Any:
    """The number of blocks in the grid, along one axis."""
    return for_user((*launch("the extent of the grid").grid, ir.const(1), ir.const(1))[as_axis(dim)])


@builtin(GROUP)
def get_thread_bindings() -> list[Any]:
    """The thread's index along all three axes."""
    return [get_thread_binding(axis) for axis in range(3)]


@builtin(GROUP)
def get_thread_extents() -> list[int]:
    """The block's extent along all three axes."""
    return [get_thread_extent(axis) for axis in range(3)]


@builtin(GROUP)
def get_block_bindings() -> list[Any]:
    """The block's index along each axis of the grid."""
    return [wrap(index) for index in launch("a block's index").blocks]


@builtin(GROUP)
def get_block_extents() -> list[Any]:
    """The grid's extent along all three axes."""
    return [get_block_extent(axis) for axis in range(3)]


def _thread() -> Any:
    launch("a thread's index")
    return wrap(ir.THREAD)


@builtin(GROUP)
def get_lane_idx(warp_size: Any = None) -> Any:
    """The thread's index in its warp."""
    return _thread() % (WARP if warp_size is None else warp_size)


@builtin(GROUP, "get_warp_idx_sync")
def get_warp_idx(warp_size: Any = None) -> Any:
    """The warp's index in its block."""
    return _thread() // (WARP if warp_size is None else warp_size)


@builtin(GROUP)
def get_warp_group_idx(warp_size: Any = None, warps_per_group: Any = None) -> Any:
    """The index, in its block, of the thread's group of four warps."""
    return get_warp_idx(warp_size) // wrap(as_ir(WARPGROUP // WARP if warps_per_group is None else warps_per_group))


def by_thread(value: Any) -> NDArray[Any] | None:
    """What it is in each thread of the block, if it follows from the thread's index alone."""
    expr = ir.substitute(as_ir(value), trace().algebra.values)
    return in_each_thread(expr, math.prod(launch("a thread's index").threads))


class Binding(Scalar, Loop):
    """An index, which may also be the subject of a `with`, or of a `for` that has one iteration."""

    def open(self, names: Sequence[str]) -> AbstractContextManager[Any]:
        return nullcontext(wrap(self.expr))

    def __enter__(self) -> Scalar:
        return wrap(self.expr)

    def __exit__(self, *exception: object) -> None:
        pass


@builtin(GROUP)
def thread_binding(start: Any, stop: Any = None, thread: Any = None, *, annotations: Any = None) -> Binding:
    """The index that a tag such as "threadIdx.x" names. For a thread's index, its extent replaces the block's."""
    if thread is None and isinstance(stop, str):
        stop, thread = None, stop
    if stop is not None and as_constant(start, "the start of a binding") != 0:
        raise ValueError("the indices of threads and blocks start at 0")
    return launch_thread(thread, start if stop is None else stop)


@builtin(GROUP)
def launch_thread(thread: str, extent: Any) -> Binding:
    """`T.thread_binding`, with the tag first."""
    opened = launch("binding an index")
    if not isinstance(thread, str) or thread not in TAGS:
        raise ValueError(f"the tag must be one of {', '.join(TAGS)}, but it is {thread!r}")
    of_block, axis = divmod(TAGS.index(thread), 3)
    if of_block:
        if not trace().algebra.equal(as_index(extent), as_index(get_block_extent(axis))):
            raise ValueError(f"the grid's extent along {thread} is {get_block_extent(axis)}, not {extent}")
        return Binding(as_ir(get_block_binding(axis)))
    if (count := as_constant(extent, "the extent of a thread's index")) != opened.threads[axis]:
        error = CompileError(
            f"the block has {opened.threads[axis]} threads along {thread}, not {count}", builder().location
        )
        planned = plan().threads.setdefault(len(trace().kernels), {})
        if axis in opened.bound_axes or axis in planned:
            raise error
        planned[axis] = count
        raise Again(error)
    opened.bound_axes.add(axis)
    return Binding(as_ir(get_thread_binding(axis)))
