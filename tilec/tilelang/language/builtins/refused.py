"""Names that TileLang has and tilec does not. They exist, so that files import, and raise when they are used."""

from tilec.frontend.registry import Refused
from tilec.tilelang.language.registry import LANGUAGE

PREFIXES = "ptx_ tvm_ ldg stg lds sts tcgen05 rng_ clc_ cluster_ initialize_ warpgroup_"

LANGUAGE.refuse(
    "Other GPUs and hardware features",
    """alloc_tmem alloc_descriptor alloc_wgmma_desc alloc_cluster_barrier ClusterKernel gemm_sp gemm_sp_v2
    gemm_blockscaled copy_cluster tma_gather4 tma_scatter4 sync_grid sync_global wgmma_gemm_sp deallocate_tmem
    block_rank_in_cluster get_cluster_id get_cluster_ids""",
    "use T.gemm and T.copy, and a second T.Kernel where blocks must meet",
)
LANGUAGE.refuse(
    "Raw CUDA and TVM",
    """CUDASourceCodeKernel call_extern call_pure_extern call_intrin call_packed import_source access_ptr address_of
    attr comm_reducer thread_binding launch_thread block sblock Ramp Broadcast Shuffle Call alloc_buffer decl_buffer
    TensorCoreIntrinEmitter activemask match_any_sync match_all_sync named_barrier_arrive cp_async_barrier_noinc
    tma_load create_tma_descriptor thread_return""",
    "write it with tile operations and the scalar functions of T",
)
LANGUAGE.refuse("Thread layouts", "Fragment PartialFragment", "tilec chooses the layouts of fragments itself")


def missing(name: str) -> Refused:
    """`T.name`, for a name that is not in the table."""
    if name.startswith(tuple(PREFIXES.split())):
        return Refused(f"T.{name}")
    raise AttributeError(f"`T.{name}` is not a name that tilec knows")
