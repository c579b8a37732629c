"""Names that TileLang has and tilec does not. They exist, so that files import, and raise when they are used."""

from tilec.frontend.registry import Refused
from tilec.tilelang.language.registry import LANGUAGE

IN_TILES = "write it with tile operations and the scalar functions of T"
PREFIXES = "ptx_ tvm_ tcgen05 clc_ initialize_ alloc_tcgen05 anylist_ TVMBackend call_llvm call_packed call_cpacked"

LANGUAGE.refuse(
    "Other GPUs and hardware features",
    """alloc_tmem deallocate_tmem gemm_sp gemm_sp_v2 wgmma_gemm_sp gemm_blockscaled mma_gemm_blockscaled
    make_blockscaled_gemm_layout tma_gather4 tma_gather4_bytes tma_scatter4 tma_load_2sm sync_global vscale
    get_active_lane_mask is_f8f6f4_family validate_gemm_ab_dtypes""",
    "use T.gemm and T.copy",
)
LANGUAGE.refuse(
    "Raw tensor-core and TMA instructions",
    """TensorCoreIntrinEmitter TensorCoreIntrinEmitterWithLadderTransform TensorCoreIntrinEmitterSM120
    SparseTensorCoreIntrinEmitter TCGEN05TensorCoreIntrinEmitter WGMMATensorCoreIntrinEmitter
    WGSparseTensorCoreIntrinEmitter TCGEN05DescriptorParams WGMMADescriptorParams compute_gmma_descriptor
    compute_umma_descriptor alloc_descriptor alloc_wgmma_desc increase_descriptor_offset mma_fill mma_store
    get_ldmatrix_offset get_mma_micro_size get_swizzle_layout mma_store_index_map tma_load create_tma_descriptor
    create_barriers""",
    "use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions",
)
LANGUAGE.refuse(
    "TVM's IR and its script",
    """Call CallEffectKind CommReducer IterVar ProducerLoad Range Reduce Ptr arg axis block
    block_name_suffix_context buffer buffer_decl buffer_var call_kernel env_thread func_name func_ret index_map init
    iter_var llvm_lookup_intrinsic_id lookup_param ret target var void where get_let_value has_let_value undef
    q_multiply_shift_per_axis start_profile_intrinsic end_profile_intrinsic ignore_loop_partition
    WarpSpecializeFrame WSInstr JITFunc CUDASourceCodeKernel""",
    IN_TILES,
)


def missing(name: str) -> Refused:
    """`T.name`, for a name that is not in the table."""
    if name.startswith(tuple(PREFIXES.split())):
        return Refused(f"T.{name}", IN_TILES)
    raise AttributeError(f"`T.{name}` is not a name that tilec knows")
