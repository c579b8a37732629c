"""What each function of the header library does. Passes ask this table, and never look at a name.

    template <int N, class T>                                  "tc::load_if": _private(None, WRITE, READ, vector=True)
    void load_if(bool, T* registers, const T* memory, T)

A name with a leading dot is a method of the first argument, and its row covers every class that has such a method.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from tilec.ir.ops import Mode


class Convergence(IntEnum):
    """The threads that must reach a call together."""

    THREAD = 0
    WARP = 1
    WARPGROUP = 2
    BLOCK = 3
    CLUSTER = 4


@dataclass(frozen=True)
class Effects:
    """The defaults are the worst case, which is what a function that is not in the table gets."""

    # For each leading argument, what happens to the memory that it leads to. Without them, all of it is updated.
    operands: tuple[Mode | None, ...] | None = None
    pure: bool = False  # it computes its result and its writes from its operands, and does nothing else
    convergence: Convergence = Convergence.BLOCK
    orders_memory: bool = True  # other threads may see this one's writes by it, or this one theirs
    async_proxy: bool = True  # it may reach shared memory as TMA and wgmma do, unordered with ordinary accesses
    guarded: bool = True  # it may be given an address that it does not use

    ends_kernel: bool = False
    agrees: bool = False  # its result is the same throughout the thread group, whatever is known of its operands
    awaits_grid: bool = False  # every other block of its launch
    awaits_kernels: bool = False  # those before it on its stream
    admits_kernels: bool = False  # it lets the next one on its stream start
    vector: bool = False  # it moves neighbouring elements in one access, as many as its first template argument says
    shuffles: bool = False  # it passes registers between the lanes of a warp
    multiplies: bool = False  # on the tensor cores
    definition: str = ""  # what a file that calls it needs at file scope, as a format of its template arguments


READ, WRITE, UPDATE, ADD = Mode.READ, Mode.WRITE, Mode.UPDATE, Mode.UPDATE | Mode.ATOMIC
THREAD, WARP, WARPGROUP, BLOCK, CLUSTER = Convergence


def _call(scope: Convergence, *operands: Mode | None, **facts: Any) -> Effects:
    """One that orders nothing."""
    plain: dict[str, Any] = {"orders_memory": False, "async_proxy": False}
    return Effects(operands, convergence=scope, **plain | facts)


def _private(*operands: Mode | None, **facts: Any) -> Effects:
    return _call(THREAD, *operands, pure=True, **facts)


def _sync(scope: Convergence, *operands: Mode | None, **facts: Any) -> Effects:
    return _call(scope, *operands, orders_memory=True, **facts)


_SHUFFLE = _call(WARP, shuffles=True)
_WGMMA = _call(WARPGROUP, UPDATE, READ, READ, async_proxy=True, multiplies=True, definition="TC_USE_WGMMA({0}, {1})")

INTRINSICS = {
    # debug.cuh and atomic.cuh
    "tc::trap": _call(THREAD, ends_kernel=True),
    "tc::check::allow_unwritten": _call(THREAD),
    "tc::address_of": _private(UPDATE),
    "tc::thread_fence": _sync(THREAD),
    # hw/threads.cuh
    "tc::hw::sync_warp": _sync(WARP),
    "tc::hw::sync_named": _sync(WARP),
    "tc::hw::arrive_named": _sync(WARP),
    "tc::hw::sync_named_or": _sync(WARP),
    "tc::hw::sync_block": _sync(BLOCK),
    "tc::hw::sync_block_or": _sync(BLOCK),
    "tc::hw::sync_block_count": _sync(BLOCK),
    "tc::hw::wait_for_earlier_grids": _sync(THREAD, awaits_kernels=True),
    "tc::hw::admit_later_grids": _call(THREAD, admits_kernels=True),
    "tc::hw::sync_grid": _sync(THREAD, awaits_grid=True),
    "tc::hw::shuffle": _SHUFFLE,
    "tc::hw::shuffle_up": _SHUFFLE,
    "tc::hw::shuffle_down": _SHUFFLE,
    "tc::hw::shuffle_xor": _SHUFFLE,
    "tc::hw::ballot": _call(WARP),
    "tc::hw::match": _call(WARP),
    "tc::hw::exit_thread": _call(THREAD),
    "tc::hw::active_lanes": _call(THREAD),
    "tc::hw::warp_index": _call(WARP),
    "tc::hw::elect_one": _call(WARP),
    "tc::hw::shrink_registers": _call(WARPGROUP),
    "tc::hw::grow_registers": _call(WARPGROUP),
    # hw/cluster.cuh
    "tc::hw::cluster_arrive": _sync(CLUSTER),
    "tc::hw::cluster_wait": _sync(CLUSTER),
    "tc::hw::sync_cluster": _sync(CLUSTER),
    "tc::hw::cluster_publish": _sync(CLUSTER),
    "tc::hw::store_in": _call(THREAD, None, WRITE),
    "tc::hw::mbarrier_publish_in": _sync(THREAD, None, UPDATE),
    "tc::hw::mbarrier_wait_for_cluster": _sync(THREAD, READ),
    # hw/memory.cuh, hw/mbarrier.cuh and hw/tma.cuh
    "tc::hw::cp_async": _call(THREAD, WRITE, READ),
    "tc::hw::cp_async_if": _call(THREAD, None, WRITE, READ),
    "tc::hw::cp_async_commit": _call(THREAD),
    "tc::hw::cp_async_wait": _sync(THREAD),
    "tc::hw::cp_async_hold": _call(THREAD, UPDATE),
    "tc::hw::fence_async_proxy": _sync(THREAD),
    "tc::hw::fence_async_proxy_global": _sync(THREAD),
    "tc::hw::fence_mbarrier_init": _sync(THREAD),
    "tc::hw::mbarrier_init": _call(THREAD, WRITE),
    "tc::hw::mbarrier_arrive": _sync(THREAD, UPDATE),
    "tc::hw::mbarrier_expect": _call(THREAD, UPDATE),
    "tc::hw::mbarrier_wait": _sync(THREAD, READ),
    "tc::hw::tma_prefetch_map": _call(THREAD),
    "tc::hw::tma_store": _call(THREAD, WRITE, READ, async_proxy=True),
    "tc::hw::tma_store_commit": _call(THREAD),
    "tc::hw::tma_store_wait": _sync(THREAD),
    "tc::hw::tma_store_finish": _sync(THREAD),
    "tc::hw::tma_prefetch": _call(THREAD),
    "tc::hw::tma_load": _call(THREAD, WRITE, READ, UPDATE, async_proxy=True),
    # hw/mma.cuh and hw/wgmma.cuh
    "tc::hw::ldmatrix": _call(WARP, WRITE, READ),
    "tc::hw::mma": _call(WARP, UPDATE, READ, READ, multiplies=True),
    "tc::hw::wgmma_ss": _WGMMA,
    "tc::hw::wgmma_rs": _WGMMA,
    "tc::hw::wgmma_fence": _sync(WARPGROUP),
    "tc::hw::wgmma_commit": _call(WARPGROUP),
    "tc::hw::wgmma_wait": _sync(WARPGROUP),
    "tc::hw::pin": _call(THREAD, UPDATE),
    # tile/lanes.cuh
    "tc::warp_of": _private(),
    "tc::lane_of": _private(),
    "tc::agreed": _call(THREAD, agrees=True),
    "tc::fragment_row": _private(),
    "tc::fragment_column": _private(),
    # tile/shared.cuh
    ".address": _private(),
    ".stepped": _private(),
    ".descriptor": _private(),
    ".part": _private(),
    # tile/vectors.cuh
    "tc::load": _private(WRITE, READ, vector=True, guarded=False),
    "tc::load_if": _private(None, WRITE, READ, vector=True),
    "tc::load_some": _private(None, WRITE, READ, vector=True),
    "tc::store": _private(WRITE, READ, vector=True, guarded=False),
    "tc::store_if": _private(None, WRITE, READ, vector=True),
    "tc::store_some": _private(None, WRITE, READ, vector=True),
    "tc::add": _private(ADD, READ, vector=True, guarded=False),
    "tc::add_if": _private(None, ADD, READ, vector=True),
    "tc::add_some": _private(None, ADD, READ, vector=True),
    "tc::add_row": _private(ADD, READ),
    # tile/registers.cuh
    "tc::fill": _private(WRITE),
    "tc::copy": _private(WRITE, READ),
    "tc::round_pair": _private(WRITE),
    "tc::set_pair": _private(WRITE),
    "tc::pair": _private(),
    "tc::pack": _private(),
    "tc::add_pairs": _private(),
    "tc::subtract_pairs": _private(),
    "tc::multiply_pairs": _private(),
    "tc::field_pair": _private(),
    "tc::divide": _private(UPDATE),
    "tc::invert": _private(UPDATE),
    "tc::pack_pairs": _private(WRITE, READ),
    # tile/reductions.cuh
    "tc::lane_reduce": _call(WARP, UPDATE, shuffles=True),
    "tc::lane_scan": _call(WARP, UPDATE, UPDATE, shuffles=True),
    # tile/pipeline.cuh and tile/role_pipeline.cuh
    ".init": _sync(THREAD),
    ".acquire": _sync(THREAD),
    ".load": _call(THREAD, None, WRITE, READ, async_proxy=True),
    ".multicast": _call(THREAD, None, None, None, WRITE, READ, async_proxy=True),
    ".signal": _private(),
    ".commit": _sync(THREAD),
    ".commit_with_copies": _sync(THREAD),
    ".wait": _sync(BLOCK),
    ".release": _sync(WARP),
    ".close": _sync(THREAD),
    "tc::finish_copies": _call(THREAD),
    "tc::await_earlier_kernels": _sync(THREAD, awaits_kernels=True, admits_kernels=True),
    "tc::ping_pong_wait": _sync(WARPGROUP),
    "tc::ping_pong_arrive": _sync(WARPGROUP),
    # tile/random.cuh
    "tc::philox_start": _private(UPDATE),
    "tc::philox_next": _private(UPDATE),
    "tc::xorwow_start": _private(UPDATE),
    "tc::xorwow_next": _private(UPDATE),
    "tc::mrg_start": _private(UPDATE),
    "tc::mrg_next": _private(UPDATE),
    # tile/inbox.cuh
    "tc::open_inboxes": _sync(CLUSTER),
    ".send": _sync(THREAD),
    ".receive": _sync(CLUSTER),
    # tile/epilogue.cuh
    "tc::store_subtile": _sync(WARP, UPDATE, UPDATE, READ, async_proxy=True),
    "tc::store_rows": _sync(WARP, UPDATE, UPDATE, READ),
    "tc::finish_subtiles": _call(WARP),
}
