"""Blocks that work together: the grid's barrier, and clusters."""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.tilelang.language.builtins.structure.launches import kernel
from tilec.tilelang.language.builtins.threads.indices import as_axis, get_block_binding, get_block_extent
from tilec.tilelang.language.builtins.threads.mbarriers import alloc_barrier, as_mbarrier, mbarrier_arrive
from tilec.tilelang.language.builtins.tiles.copies import copy
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.clusters import multicast, other_rank, own_rank
from tilec.tilelang.language.values.scalars import for_user
from tilec.tilelang.language.values.tensors import Tensor
from tilec.tilelang.language.values.trace import Annotations, annotated, builder, launch, require_block
from tilec.tilelang.language.values.transfers import paired

GROUP = "Grids and clusters"


@builtin(GROUP)
def sync_grid() -> None:
    """A barrier for all the blocks of the grid. They must fit on the GPU at once, and get a cooperative launch."""
    require_block("T.sync_grid")
    build = builder()
    build.emit(ir.Barrier())
    with build.parallel(()):
        build.intrinsic("tc::hw::sync_grid")
    build.emit(ir.Barrier())


@builtin(GROUP, name="ClusterKernel")
def cluster_kernel(*blocks: Any, cluster_dims: Any, **options: Any) -> Any:
    """`T.Kernel`, whose blocks form clusters of this shape."""
    return kernel(*blocks, cluster_dims=cluster_dims, **options)


@builtin(GROUP)
def get_cluster_dims() -> list[int]:
    """A cluster's extent, in blocks, along all three axes."""
    return list(launch("the shape of a cluster").cluster)


@builtin(GROUP)
def get_cluster_size() -> int:
    """The number of blocks in a cluster."""
    return math.prod(get_cluster_dims())


@builtin(GROUP)
def get_cluster_id(dim: int = 0) -> Any:
    """The cluster's index in the grid, along one axis."""
    return get_block_binding(dim) // get_cluster_dims()[as_axis(dim)]


@builtin(GROUP)
def get_cluster_ids() -> list[Any]:
    """The cluster's index along each axis of the grid."""
    return [get_cluster_id(axis) for axis in range(len(launch("a cluster's index").grid))]


@builtin(GROUP)
def get_cluster_extent(dim: int = 0) -> Any:
    """The number of clusters along one axis."""
    return get_block_extent(dim) // get_cluster_dims()[as_axis(dim)]


@builtin(GROUP)
def get_cluster_extents() -> list[Any]:
    """The number of clusters along all three axes."""
    return [get_cluster_extent(axis) for axis in range(3)]


@builtin(GROUP)
def block_rank_in_cluster() -> Any:
    """The block's number in its cluster."""
    return for_user(own_rank())


def _is_alone() -> bool:
    require_block("a cluster's barrier")
    return get_cluster_size() == 1


@builtin(GROUP)
def cluster_arrive() -> None:
    """Arrive at the cluster's barrier, and publish this thread's writes."""
    if not _is_alone():
        builder().intrinsic("tc::hw::cluster_publish")


@builtin(GROUP)
def cluster_arrive_relaxed() -> None:
    """Arrive at the cluster's barrier, and publish nothing but the block's fresh mbarriers."""
    if not _is_alone():
        builder().intrinsic("tc::hw::cluster_arrive")


@builtin(GROUP)
def cluster_wait() -> None:
    """Wait until all the threads of the cluster have arrived."""
    builder().emit(ir.Barrier() if _is_alone() else ir.Intrinsic("tc::hw::cluster_wait"))


@builtin(GROUP)
def cluster_sync() -> None:
    """A barrier for the cluster."""
    cluster_arrive()
    cluster_wait()


@builtin(GROUP)
def alloc_cluster_barrier(arrive_count: Any) -> Tensor:
    """`T.alloc_barrier`. The cluster's blocks start together, so that they may arrive at each other's."""
    launch("T.alloc_cluster_barrier").reaches_out = True
    return alloc_barrier(arrive_count)


@builtin(GROUP)
def ptx_arrive_cluster_barrier(mbarrier: Any, cta_id: Any) -> None:
    """`T.mbarrier_arrive`, in the cluster's block of this rank."""
    mbarrier_arrive(mbarrier, cta_id)


@builtin(GROUP)
def copy_cluster(
    src: Any,
    dst: Any,
    *,
    dst_block: Any = None,
    cluster_mask: Any = None,
    remote_barrier: Any = None,
    annotations: Annotations = None,
    **hints: Any,
) -> None:
    """Copy a tile into block `dst_block`, and arrive once at its `remote_barrier`; or load one for a mask of blocks."""
    require_block("T.copy_cluster")
    if dst_block is None and remote_barrier is not None:
        raise TypeError("`remote_barrier=` needs `dst_block=`")
    if dst_block is None:
        return copy(multicast(src, cluster_mask), dst, annotations=annotations, **hints)
    build, transfer, rank = builder(), paired(src, dst), other_rank(dst_block)
    source, target = transfer.source, transfer.target
    if cluster_mask is not None or target.scope is not ir.Scope.SHARED or source.scope is ir.Scope.LOCAL:
        raise ValueError("`dst_block=` copies a tile into shared memory, and takes no `cluster_mask=`")
    if rank is not None and not (target.tensor.is_direct and target.dtype.bits >= 8):
        raise NotImplementedError(f"a block sends only a tile's own elements, of whole bytes, and not {target.dtype}")

    def send(indices: Any, value: ir.Expr) -> None:
        place = target.tensor.place(indices)
        build.intrinsic("tc::hw::store_in", rank, ir.Address(place), ir.cast(value, place.dtype))

    with annotated(annotations):
        with build.when(transfer.has_room):
            transfer.clipped().each(target.tensor.store if rank is None else send, False)
        if remote_barrier is not None:
            build.emit(ir.Barrier(), ir.Arrive(as_mbarrier(remote_barrier, "T.copy_cluster"), once=True, rank=rank))
