"""The indices and extents of threads, warps and blocks."""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.targets.target import WARP, WARPGROUP
from tilec.tilelang.language.builtins.structure.launches import GROUP
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.scalars import as_constant, as_ir, for_user, wrap
from tilec.tilelang.language.values.trace import launch


def _axis(dim: Any) -> int:
    if (axis := as_constant(dim, "`dim`")) not in range(3):
        raise ValueError(f"`dim` must be 0, 1 or 2, not {axis}")
    return axis


@builtin(GROUP)
def get_thread_binding(dim: int = 0) -> Any:
    """The thread's index in its block, along one axis."""
    threads, axis = launch("a thread's index").threads, _axis(dim)
    if axis and threads[axis] == 1:
        return wrap(ir.const(0))
    index = ir.THREAD // math.prod(threads[:axis])
    return wrap(index if math.prod(threads[axis + 1 :]) == 1 else index % threads[axis])


@builtin(GROUP)
def get_thread_extent(dim: int = 0) -> int:
    """The number of threads in a block, along one axis."""
    return launch("the extent of a block").threads[_axis(dim)]


@builtin(GROUP)
def get_block_binding(dim: int = 0) -> Any:
    """The block's index in the grid, along one axis."""
    return wrap((*launch("a block's index").blocks, ir.const(0), ir.const(0))[_axis(dim)])


@builtin(GROUP)
def get_block_extent(dim: int = 0) -> Any:
    """The number of blocks in the grid, along one axis."""
    return for_user((*launch("the extent of the grid").grid, ir.const(1), ir.const(1))[_axis(dim)])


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
