"""Names that TileLang has and tilec does not. They exist, so that files import, and raise when they are used."""

from tilec.tilelang.registry import LANGUAGE

PREFIXES = ("ptx_", "tvm_", "ldg", "stg", "tcgen05", "rng_", "pdl_", "cluster_", "initialize_", "warpgroup_")

LANGUAGE.refuse(
    "Other GPUs and hardware features",
    """alloc_tmem alloc_descriptor alloc_wgmma_desc alloc_cluster_barrier ClusterKernel gemm_sp gemm_sp_v2
    gemm_blockscaled copy_cluster tma_gather4 tma_scatter4 sync_grid sync_global""",
)
LANGUAGE.refuse(
    "Raw CUDA and TVM",
    """CUDASourceCodeKernel call_extern call_pure_extern call_intrin call_packed import_source access_ptr address_of
    attr comm_reducer thread_binding launch_thread block Ramp Broadcast Shuffle""",
)
LANGUAGE.refuse("Thread layouts", "Fragment PartialFragment", "tilec chooses the layouts of fragments itself")
