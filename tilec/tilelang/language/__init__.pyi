# Written by `make docs`.
"""TileLang's language: `import tilec.tilelang.language as T`."""

from . import fp8 as fp8
from builtins import bool as _bool
from builtins import int as _int
from enum import IntEnum
from typing import Any

__all__ = [
    "Add", "And", "Any", "AnyDType", "Assert", "BaseTileScheduler", "Broadcast", "Buffer", "BufferLoad",
    "CUDASourceCodeKernel", "Call", "CallEffectKind", "Cast", "ClusterKernel", "CommReducer", "Div", "EQ", "Else",
    "FloatImm", "FloorDiv", "FloorMod", "Fragment", "FragmentBuffer", "GE", "GT", "GemmWarpPolicy", "If", "IntImm",
    "IterVar", "JITFunc", "Kernel", "KernelLaunchFrame", "LE", "LT", "Layout", "Let", "LocalBuffer", "Max", "Min",
    "Mod", "Mul", "NE", "Not", "Or", "Parallel", "PartialFragment", "Persistent", "PersistentTileScheduler",
    "Pipelined", "PrimExpr", "PrimFunc", "ProducerLoad", "Ptr", "Ramp", "Range", "Reduce", "Ref", "Select", "Serial",
    "SharedBuffer", "Shuffle", "SizeVar", "SparseTensorCoreIntrinEmitter", "StridedTensor", "StringImm", "Sub",
    "TCGEN05DescriptorParams", "TCGEN05TensorCoreIntrinEmitter", "Tensor", "TensorCoreIntrinEmitter",
    "TensorCoreIntrinEmitterSM120", "TensorCoreIntrinEmitterWithLadderTransform", "Then", "Unroll", "Var", "Vectorized",
    "WGMMADescriptorParams", "WGMMATensorCoreIntrinEmitter", "WGSparseTensorCoreIntrinEmitter", "WSID", "WSInstr",
    "WSOpRef", "WSPipeline", "WSRole", "WSSchedule", "WSScope", "WSSync", "WSSyncKind", "WarpSpecialize",
    "WarpSpecializeFrame", "While", "__cos", "__exp", "__exp10", "__exp2", "__ffs", "__fns", "__ldg", "__log",
    "__log10", "__log2", "__sin", "__tan", "__tanh", "abs", "abs2", "access_ptr", "acos", "acosh", "activemask", "add2",
    "address_of", "align_up", "all", "all_of", "all_sync", "alloc_barrier", "alloc_buffer", "alloc_cluster_barrier",
    "alloc_descriptor", "alloc_fragment", "alloc_global", "alloc_local", "alloc_reducer", "alloc_shared", "alloc_tmem",
    "alloc_var", "alloc_wgmma_desc", "allocate", "annotate_compile_flags", "annotate_consumer_reg_alloc",
    "annotate_host_mapped_buffers", "annotate_l2_hit_ratio", "annotate_layout", "annotate_min_blocks_per_sm",
    "annotate_pass_configs", "annotate_producer_reg_dealloc", "annotate_restrict_buffers", "annotate_safe_value",
    "annotate_ws_pipeline_depth", "annotate_ws_schedule", "annotations", "any", "any_of", "any_sync", "arg", "asin",
    "asinh", "assume", "async_copy", "atan", "atan2", "atanh", "atomic", "atomic_add", "atomic_addx2", "atomic_addx4",
    "atomic_load", "atomic_max", "atomic_min", "atomic_or", "atomic_store", "attr", "axis", "ballot", "ballot_sync",
    "barrier_arrive", "barrier_wait", "bfloat16", "bfloat16x16", "bfloat16x2", "bfloat16x32", "bfloat16x4",
    "bfloat16x64", "bfloat16x8", "bind", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "block",
    "block_name_suffix_context", "block_rank_in_cluster", "bool", "boolean", "break_loop", "broadcast", "buffer",
    "buffer_decl", "buffer_store", "buffer_var", "builtin", "c2d_im2col", "call_extern", "call_intrin", "call_kernel",
    "call_pure_extern", "cast", "cdiv", "ceil", "ceildiv", "clamp", "clamp_symmetric", "clear", "cluster",
    "cluster_arrive", "cluster_arrive_relaxed", "cluster_sync", "cluster_wait", "clz", "comm_reducer", "common",
    "compute_gmma_descriptor", "compute_umma_descriptor", "const", "continue_loop", "copy", "copy_cluster", "copy_op",
    "copysign", "cos", "cosh", "cp_async_barrier_noinc", "create_barriers", "create_tma_descriptor", "cummax", "cumsum",
    "customize", "deallocate_tmem", "dec_max_nreg", "decl_buffer", "device_assert", "disable_warp_group_reg_alloc",
    "div", "double", "dp4a", "dtype", "dtypes", "dynamic", "eager", "empty", "end_profile_intrinsic", "env_thread",
    "erf", "evaluate", "exp", "exp10", "exp2", "experimental", "expm1", "extract_lane", "fabs", "fast_rcp",
    "fence_proxy_async", "fill", "fill_op", "finalize_reducer", "float", "float16", "float16x16", "float16x2",
    "float16x32", "float16x4", "float16x64", "float16x8", "float32", "float32x16", "float32x2", "float32x32",
    "float32x4", "float32x64", "float32x8", "float4_e2m1_unpacked", "float4_e2m1_unpackedx16", "float4_e2m1_unpackedx2",
    "float4_e2m1_unpackedx32", "float4_e2m1_unpackedx4", "float4_e2m1_unpackedx64", "float4_e2m1_unpackedx8",
    "float4_e2m1fn", "float4_e2m1fnx16", "float4_e2m1fnx2", "float4_e2m1fnx32", "float4_e2m1fnx4", "float4_e2m1fnx64",
    "float4_e2m1fnx8", "float64", "float64x16", "float64x2", "float64x32", "float64x4", "float64x64", "float64x8",
    "float6_e2m3fn", "float6_e2m3fnx16", "float6_e2m3fnx2", "float6_e2m3fnx32", "float6_e2m3fnx4", "float6_e2m3fnx64",
    "float6_e2m3fnx8", "float6_e3m2fn", "float6_e3m2fnx16", "float6_e3m2fnx2", "float6_e3m2fnx32", "float6_e3m2fnx4",
    "float6_e3m2fnx64", "float6_e3m2fnx8", "float8_e3m4", "float8_e3m4x16", "float8_e3m4x2", "float8_e3m4x32",
    "float8_e3m4x4", "float8_e3m4x64", "float8_e3m4x8", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3b11fnuzx16",
    "float8_e4m3b11fnuzx2", "float8_e4m3b11fnuzx32", "float8_e4m3b11fnuzx4", "float8_e4m3b11fnuzx64",
    "float8_e4m3b11fnuzx8", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3fnuzx16", "float8_e4m3fnuzx2",
    "float8_e4m3fnuzx32", "float8_e4m3fnuzx4", "float8_e4m3fnuzx64", "float8_e4m3fnuzx8", "float8_e4m3fnx16",
    "float8_e4m3fnx2", "float8_e4m3fnx32", "float8_e4m3fnx4", "float8_e4m3fnx64", "float8_e4m3fnx8", "float8_e4m3x16",
    "float8_e4m3x2", "float8_e4m3x32", "float8_e4m3x4", "float8_e4m3x64", "float8_e4m3x8", "float8_e5m2",
    "float8_e5m2fnuz", "float8_e5m2fnuzx16", "float8_e5m2fnuzx2", "float8_e5m2fnuzx32", "float8_e5m2fnuzx4",
    "float8_e5m2fnuzx64", "float8_e5m2fnuzx8", "float8_e5m2x16", "float8_e5m2x2", "float8_e5m2x32", "float8_e5m2x4",
    "float8_e5m2x64", "float8_e5m2x8", "float8_e8m0fnu", "float8_e8m0fnux16", "float8_e8m0fnux2", "float8_e8m0fnux32",
    "float8_e8m0fnux4", "float8_e8m0fnux64", "float8_e8m0fnux8", "floor", "floordiv", "floormod", "fma", "fma2", "fmod",
    "fmul", "fp8", "frame", "func_attr", "func_name", "func_ret", "gemm", "gemm_blockscaled", "gemm_op", "gemm_sp",
    "gemm_sp_v2", "gemm_v1", "gemm_v2", "get_active_lane_mask", "get_block_binding", "get_block_bindings",
    "get_block_extent", "get_block_extents", "get_cluster_dims", "get_cluster_extent", "get_cluster_extents",
    "get_cluster_id", "get_cluster_ids", "get_cluster_size", "get_lane_idx", "get_ldmatrix_offset", "get_let_value",
    "get_mma_micro_size", "get_swizzle_layout", "get_thread_binding", "get_thread_bindings", "get_thread_extent",
    "get_thread_extents", "get_tvm_dtype", "get_warp_group_idx", "get_warp_idx", "get_warp_idx_sync", "grid", "half",
    "handle", "handle_add_byte_offset", "has_let_value", "hypot", "ieee_add", "ieee_fdiv", "ieee_fmaf", "ieee_frcp",
    "ieee_frsqrt", "ieee_fsqrt", "ieee_mul", "ieee_sub", "if_then_else", "ignore_loop_partition", "im2col",
    "import_source", "inc_max_nreg", "increase_descriptor_offset", "index_map", "index_to_coordinates", "infinity",
    "init", "inline", "int", "int16", "int16x16", "int16x2", "int16x32", "int16x4", "int16x64", "int16x8", "int32",
    "int32x16", "int32x2", "int32x32", "int32x4", "int32x64", "int32x8", "int4", "int4x16", "int4x2", "int4x32",
    "int4x4", "int4x64", "int4x8", "int64", "int64x16", "int64x2", "int64x32", "int64x4", "int64x64", "int64x8", "int8",
    "int8x16", "int8x2", "int8x32", "int8x4", "int8x64", "int8x8", "intrinsics", "is_f8f6f4_family", "is_float4",
    "is_float4_e2m1_unpacked", "is_float4_e2m1fn", "isfinite", "isinf", "isnan", "isnullptr", "iter_var", "kernel",
    "launch_thread", "ldexp", "ldg128", "ldg256", "ldg32", "ldg64", "lds128", "lds32", "lds64", "let", "likely",
    "llvm_lookup_intrinsic_id", "log", "log10", "log1p", "log2", "logical", "long", "lookup_param", "loop",
    "loop_break", "macro", "make_blockscaled_gemm_layout", "make_mma_swizzle_layout", "make_tensor",
    "make_tensor_from_addr", "match_all_sync", "match_any_sync", "match_buffer", "math", "math_intrinsics", "max",
    "max2", "max_value", "mbarrier_arrive", "mbarrier_arrive_expect_tx", "mbarrier_expect_tx", "mbarrier_wait_parity",
    "meta", "meta_class", "meta_var", "min", "min2", "min_value", "mma_fill", "mma_gemm_blockscaled", "mma_store",
    "mma_store_index_map", "mul2", "named_barrier_arrive", "nearbyint", "nextafter", "no_set_max_nreg", "overrides",
    "parallel", "pdl", "pdl_sync", "pdl_trigger", "popcount", "pow", "power", "prefetch", "prefetch_l1", "prefetch_l2",
    "prefetchu_l1", "prim_func", "print", "proxy", "ptr", "ptx_arrive_cluster_barrier", "ptx_commit_group",
    "ptx_cp_async", "ptx_fence_barrier_init", "ptx_wait_group", "q_multiply_shift", "q_multiply_shift_per_axis", "ramp",
    "random", "reads", "reduce", "reduce_absmax", "reduce_abssum", "reduce_bitand", "reduce_bitor", "reduce_bitxor",
    "reduce_max", "reduce_min", "reduce_op", "reduce_sum", "reducer_init", "reducer_update", "reinterpret", "reshape",
    "ret", "rng_init", "rng_rand", "rng_rand_float", "round", "rsqrt", "sblock", "sblock_alloc_buffer", "sblock_attr",
    "scan_op", "serial", "set_max_nreg", "shfl_down", "shfl_sync", "shfl_up", "shfl_xor", "shift_left", "shift_right",
    "short", "shuffle_elect", "sigmoid", "sin", "sinh", "sqrt", "start_profile_intrinsic", "stg128", "stg256", "stg32",
    "stg64", "sts128", "sts32", "sts64", "sub2", "symbolic", "symbolics", "sync_global", "sync_grid", "sync_threads",
    "sync_warp", "syncthreads_and", "syncthreads_count", "syncthreads_or", "tan", "tanh", "target", "tfloat32",
    "tfloat32x16", "tfloat32x2", "tfloat32x32", "tfloat32x4", "tfloat32x64", "tfloat32x8", "thread_binding",
    "thread_return", "tile_schedule", "tir", "tma_copy", "tma_gather4", "tma_gather4_bytes", "tma_load", "tma_load_2sm",
    "tma_scatter4", "tma_store_arrive", "tma_store_wait", "transpose", "trunc", "truncdiv", "truncmod",
    "tvm_access_ptr", "tvm_storage_sync", "tvm_thread_allreduce", "tvm_thread_invariant", "tvm_warp_activemask",
    "tvm_warp_shuffle", "tvm_warp_shuffle_down", "tvm_warp_shuffle_up", "type_annotation", "uint", "uint16",
    "uint16x16", "uint16x2", "uint16x32", "uint16x4", "uint16x64", "uint16x8", "uint32", "uint32x16", "uint32x2",
    "uint32x32", "uint32x4", "uint32x64", "uint32x8", "uint4", "uint4x16", "uint4x2", "uint4x32", "uint4x4", "uint4x64",
    "uint4x8", "uint64", "uint64x16", "uint64x2", "uint64x32", "uint64x4", "uint64x64", "uint64x8", "uint8", "uint8x16",
    "uint8x2", "uint8x32", "uint8x4", "uint8x64", "uint8x8", "undef", "unroll", "use_swizzle", "utils",
    "validate_gemm_ab_dtypes", "var", "vectorcombine", "vectorhigh", "vectorized", "vectorlow", "view", "void",
    "vscale", "wait_wgmma", "warp_reduce_bitand", "warp_reduce_bitor", "warp_reduce_max", "warp_reduce_min",
    "warp_reduce_sum", "warp_specialize", "warpgroup", "warpgroup_arrive", "warpgroup_commit_batch",
    "warpgroup_fence_operand", "warpgroup_wait", "wgmma_gemm", "wgmma_gemm_sp", "wgmma_mma", "where", "writes", "ws",
    "ws_op"
]

def Add(a: Any, b: Any, span: Any = None) -> Any:
    """`a + b`."""

def And(*operands: Any) -> Any:
    """Whether all operands are true."""

class AnyDType(Any):
    """For annotations."""
    def __new__(cls, given: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def Assert(condition: Any, message: Any = '', error_kind: str = 'RuntimeError') -> Any:
    """`T.device_assert`, as a statement or a `with`."""

class BaseTileScheduler(Any):
    """A worker's place among the tiles: `valid()`, and the variables `m_idx`, `n_idx` and `current_iter`.

    A subclass sets `_total_tiles`, and its `update_current_idx(tile)` stores to `_m_idx[0]` and `_n_idx[0]`.
    """
    def __new__(cls, stateful: _bool = True, name: str | None = None) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def Broadcast(value: Any, lanes: Any, span: Any = None) -> Any:
    """A scalar in every lane."""

class Buffer(Any):
    """The type of a global tensor, usually dense."""
    def __new__(
        cls,
        shape: Any = (),
        dtype: Any = 'float32',
        data: Any = None,
        strides: Any = None,
        **hints: Any,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class BufferLoad(Any):
    """`buffer[indices]`."""
    def __new__(cls, buffer: Any, indices: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

CUDASourceCodeKernel: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

Call: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

CallEffectKind: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def Cast(dtype: Any, value: Any) -> Any:
    """`T.cast`, with the dtype first."""

def ClusterKernel(*blocks: Any, cluster_dims: Any, **options: Any) -> Any:
    """`T.Kernel`, whose blocks form clusters of this shape."""

CommReducer: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def Div(a: Any, b: Any, span: Any = None) -> Any:
    """`T.truncdiv(a, b)`."""

def EQ(a: Any, b: Any, span: Any = None) -> Any:
    """`a == b`."""

def Else() -> Any:
    """What a T.If does where its condition does not hold."""

class FloatImm(Any):
    """A constant of this dtype."""
    def __new__(cls, dtype: Any, value: Any, span: Any = None) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def FloorDiv(a: Any, b: Any, span: Any = None) -> Any:
    """`a // b`."""

def FloorMod(a: Any, b: Any, span: Any = None) -> Any:
    """`a % b`."""

class Fragment(Any):
    """Which thread holds each element of a fragment, or runs each iteration of a loop. It counts where that shows."""
    def __new__(
        cls,
        shape: Any,
        forward_fn: Any = None,
        forward_thread_fn: Any = None,
        replicate: Any = 1,
        forward_index_fn: Any = None,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class FragmentBuffer(Any):
    """An unchecked annotation for a macro's parameter."""
    def __new__(
        cls,
        shape: Any = (),
        dtype: Any = 'float32',
        data: Any = None,
        strides: Any = None,
        **hints: Any,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def GE(a: Any, b: Any, span: Any = None) -> Any:
    """`a >= b`."""

def GT(a: Any, b: Any, span: Any = None) -> Any:
    """`a > b`."""

class GemmWarpPolicy(IntEnum):
    """A hint on how the warps divide the result of a GEMM."""
    Square = 0
    FullRow = 1
    FullCol = 2

def If(condition: Any) -> Any:
    """A run-time branch, which holds a `with T.Then()` and perhaps a `with T.Else()`."""

class IntImm(Any):
    """A constant of this dtype."""
    def __new__(cls, dtype: Any, value: Any, span: Any = None) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

IterVar: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

JITFunc: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def Kernel(
    *blocks: Any,
    threads: Any = None,
    name: str | None = None,
    cluster_dims: Any = None,
    **unsupported: Any,
) -> Any:
    """Launch the body on a grid of blocks, and bind the block's index along each of up to three axes."""

class KernelLaunchFrame(Any):
    """`Current()` has the functions that give the open kernel's indices and extents. Outside a kernel it is None."""
    def __new__(cls) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def LE(a: Any, b: Any, span: Any = None) -> Any:
    """`a <= b`."""

def LT(a: Any, b: Any, span: Any = None) -> Any:
    """`a < b`."""

class Layout(Any):
    """A map from a tensor's indices to those of a dense array. It changes what a global tensor's memory holds."""
    def __new__(cls, shape: Any, forward_fn: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def Let(expr: Any, where: Any) -> Any:
    """An expression, with a value for each of these variables."""

class LocalBuffer(Any):
    """An unchecked annotation for a macro's parameter."""
    def __new__(
        cls,
        shape: Any = (),
        dtype: Any = 'float32',
        data: Any = None,
        strides: Any = None,
        **hints: Any,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def Max(a: Any, b: Any, span: Any = None) -> Any:
    """`T.max(a, b)`."""

def Min(a: Any, b: Any, span: Any = None) -> Any:
    """`T.min(a, b)`."""

def Mod(a: Any, b: Any, span: Any = None) -> Any:
    """`T.truncmod(a, b)`."""

def Mul(a: Any, b: Any, span: Any = None) -> Any:
    """`a * b`."""

def NE(a: Any, b: Any, span: Any = None) -> Any:
    """`a != b`."""

def Not(a: Any) -> Any:
    """Whether the operand is false."""

def Or(*operands: Any) -> Any:
    """Whether any operand is true."""

class Parallel(Any):
    """Independent iterations, spread over the threads of the block."""
    def __new__(
        cls,
        *extents: Any,
        coalesced_width: _int | None = None,
        loop_layout: Any = None,
        prefer_async: _bool | None = None,
        annotations: Any = None,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class PartialFragment(Any):
    """Where the partial results of a reducer lie, which is always a hint."""
    def __new__(cls, *args: Any, combine: Any = None, **kwargs: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class Persistent(Any):
    """Worker `index` of `wave_size` takes every `wave_size`-th tile of the domain, walking the last axis in panels."""
    def __new__(
        cls,
        domain: Any,
        wave_size: Any,
        index: Any,
        group_size: Any = 8,
        num_stages: _int = 0,
        *,
        annotations: Any = None,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class PersistentTileScheduler(Any):
    """`T.Persistent` as an object: `init(worker)`, `valid()`, `next_tile()`, and the variables `m_idx` and `n_idx`.

    With a `cluster_size`, a worker is a cluster, and `m_idx` counts that many tiles as one.
    """
    def __new__(
        cls,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: Any = 1,
        column_major: _bool = True,
        cluster_size: _int = 1,
        stateful: _bool = True,
        name: str | None = None,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: _int | None = None,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
    annotations: Any = None,
) -> Any:
    """A serial loop whose copies may run ahead, into several versions of their tiles. `num_stages` is a hint."""

class PrimExpr(Any):
    """The class of run-time scalars."""
    def __new__(cls, expr: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class PrimFunc(Any):
    """A TileLang program: parameters, and kernels that are launched in order."""
    def __new__(cls, function: Any, trace: Any, arguments: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

ProducerLoad: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

Ptr: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def Ramp(base: Any, stride: Any, lanes: Any, span: Any = None) -> Any:
    """The vector of `base + lane * stride`. As an index, it loads or stores a vector."""

Range: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

Reduce: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

class Ref(Any):
    """As the annotation of a macro's parameter: pass a variable or an element by reference."""
    def __new__(cls) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def Select(condition: Any, true_value: Any, false_value: Any) -> Any:
    """`T.if_then_else`."""

def Serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Any:
    """A loop that each thread runs in order, as `range` is."""

class SharedBuffer(Any):
    """An unchecked annotation for a macro's parameter."""
    def __new__(
        cls,
        shape: Any = (),
        dtype: Any = 'float32',
        data: Any = None,
        strides: Any = None,
        **hints: Any,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def Shuffle(vectors: Any, indices: Any, span: Any = None) -> Any:
    """These lanes of several vectors or scalars, laid end to end."""

class SizeVar(Any):
    """A named run-time scalar: a dynamic size, a parameter, a loop variable or a binding."""
    def __new__(cls, name: Any, dtype: Any = 'int32') -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

SparseTensorCoreIntrinEmitter: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

class StridedTensor(Any):
    """The type of a global tensor with these strides."""
    def __new__(
        cls,
        shape: Any,
        strides: Any,
        dtype: Any = 'float32',
        scope: Any = None,
        *,
        data: Any = None,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class StringImm(Any):
    """A string."""
    def __new__(cls, *args: Any, **kwargs: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def Sub(a: Any, b: Any, span: Any = None) -> Any:
    """`a - b`."""

TCGEN05DescriptorParams: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

TCGEN05TensorCoreIntrinEmitter: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

class Tensor(Any):
    """The type of a global tensor, usually dense."""
    def __new__(
        cls,
        shape: Any = (),
        dtype: Any = 'float32',
        data: Any = None,
        strides: Any = None,
        **hints: Any,
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

TensorCoreIntrinEmitter: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

TensorCoreIntrinEmitterSM120: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

TensorCoreIntrinEmitterWithLadderTransform: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

def Then() -> Any:
    """What a T.If does where its condition holds."""

def Unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: _bool = False,
    unroll_factor: _int | None = None,
    annotations: Any = None,
) -> Any:
    """A serial loop that the CUDA compiler is asked to unroll. Given a factor, the CUDA compiler decides."""

class Var(Any):
    """A named run-time scalar: a dynamic size, a parameter, a loop variable or a binding."""
    def __new__(cls, name: Any, dtype: Any = 'int32') -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def Vectorized(start: Any, stop: Any = None, *, annotations: Any = None) -> Any:
    """A serial loop over neighbouring elements, which is unrolled."""

WGMMADescriptorParams: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

WGMMATensorCoreIntrinEmitter: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

WGSparseTensorCoreIntrinEmitter: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

WSID: str
"""The key of the annotation that names a tile operation or a loop."""

WSInstr: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

class WSOpRef(Any):
    """An entry that names an op or a child scope, as a plain string does."""
    def __new__(cls, id: str) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class WSPipeline(Any):
    """Gives each of the buffers `depth` versions, which one role fills and another uses."""
    def __new__(cls, name: str, buffers: Any, depth: _int) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class WSRole(Any):
    """The warps from `warps_lo` to before `warps_hi`. With `max_nreg`, the registers that their threads ask for."""
    def __new__(cls, name: str, *, warps_lo: _int, warps_hi: _int, max_nreg: _int = 0) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class WSSchedule(Any):
    """How a block of `num_warps` warps runs a kernel: its roles, the pipelines between them, and who does what."""
    def __new__(cls, num_warps: _int, roles: Any, pipelines: Any, scopes: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class WSScope(Any):
    """What each role does, in order, in one iteration of the loop with this id. `ROOT` is the kernel's body."""
    def __new__(cls, id: str, bodies: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class WSSync(Any):
    """One end of a bracket on a pipeline. Within a role, a later `stage` runs that many iterations late."""
    def __new__(cls, kind: Any, pipeline: str, stage: _int = 0) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class WSSyncKind(IntEnum):
    """The four things that a role can do to a pipeline."""
    PRODUCER_ACQUIRE = 0
    PRODUCER_COMMIT = 1
    CONSUMER_WAIT = 2
    CONSUMER_RELEASE = 3

def WarpSpecialize(*warp_group_idx: Any) -> Any:
    """Only these groups of 128 threads run the body, and share its tile operations. -1 stands for all of them."""

WarpSpecializeFrame: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def While(condition: Any) -> Any:
    """A run-time loop. Its condition's elements, variables and calls are evaluated anew for each iteration."""

def __cos(x: Any) -> Any:
    """The GPU's fast approximation of `cos`."""

def __exp(x: Any) -> Any:
    """The GPU's fast approximation of `exp`."""

def __exp10(x: Any) -> Any:
    """The GPU's fast approximation of `exp10`."""

def __exp2(x: Any) -> Any:
    """The GPU's fast approximation of `exp2`."""

def __ffs(value: Any) -> Any:
    """The position of the lowest bit that is set, counted from 1; 0 if there is none."""

def __fns(mask: Any, base: Any, offset: Any) -> Any:
    """The position of the `offset`-th set bit from bit `base` on, downwards if that is negative; or 0xFFFFFFFF."""

def __ldg(source: Any, index: Any = None) -> Any:
    """An element of a tensor. The CUDA compiler itself picks the cache for what a kernel only reads."""

def __log(x: Any) -> Any:
    """The GPU's fast approximation of `log`."""

def __log10(x: Any) -> Any:
    """The GPU's fast approximation of `log10`."""

def __log2(x: Any) -> Any:
    """The GPU's fast approximation of `log2`."""

def __sin(x: Any) -> Any:
    """The GPU's fast approximation of `sin`."""

def __tan(x: Any) -> Any:
    """The GPU's fast approximation of `tan`."""

def __tanh(x: Any) -> Any:
    """The GPU's fast approximation of `tanh`."""

def abs(x: Any) -> Any:
    """The absolute value."""

def abs2(*pairs: Any) -> Any:
    """`T.abs(x)`, on vectors of two lanes."""

def access_ptr(
    base: Any,
    access_type: str | _int = 'r',
    *extents: Any,
    offset: Any = 0,
    extent: Any = None,
    ignore_last_ndim: _int = 0,
) -> Any:
    """The same, and with "r" a promise that nothing is written through it. No extent is relied on."""

def acos(x: Any) -> Any:
    """As C's `acos`, in the type of its operands."""

def acosh(x: Any) -> Any:
    """As C's `acosh`, in the type of its operands."""

def activemask() -> Any:
    """`T.tvm_warp_activemask`, as a uint64."""

def add2(*pairs: Any) -> Any:
    """`x + y`, on vectors of two lanes."""

def address_of(obj: Any, span: Any = None) -> Any:
    """A pointer to an element, or to the first of a tensor. A function may read and write anywhere in that tensor."""

def align_up(x: Any, y: Any) -> Any:
    """The least multiple of `y` that is at least `x`."""

def all(*operands: Any) -> Any:
    """Whether all operands are true."""

def all_of(buffer: Any) -> Any:
    """Whether every element of a tensor or a slice is true."""

def all_sync(predicate: Any, mask: Any = 4294967295) -> Any:
    """1 if the predicate holds in every lane."""

def alloc_barrier(arrive_count: Any) -> Any:
    """An mbarrier that awaits this many arrivals in each phase; or, for a list of counts, an array of them."""

def alloc_buffer(shape: Any, dtype: Any = 'float32', scope: str = 'global', annotations: Any = None) -> Any:
    """`T.alloc_global`, `T.alloc_shared` or their kin, by the name of the scope."""

def alloc_cluster_barrier(arrive_count: Any) -> Any:
    """`T.alloc_barrier`. The cluster's blocks start together, so that they may arrive at each other's."""

alloc_descriptor: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

def alloc_fragment(shape: Any, dtype: Any, scope: str = 'local.fragment') -> Any:
    """A tile spread over the registers of the block's threads, uninitialised."""

def alloc_global(shape: Any, dtype: Any, scope: str = 'global') -> Any:
    """Scratch in global memory, which the launcher supplies. It is zeroed if its first use reads or adds to it."""

def alloc_local(shape: Any, dtype: Any, scope: str = 'local') -> Any:
    """An array of each thread's own, uninitialised."""

def alloc_reducer(shape: Any, dtype: Any, op: str = 'sum', replication: str | None = None) -> Any:
    """A tile into which the iterations of parallel loops fold their values."""

def alloc_shared(shape: Any, dtype: Any, scope: str = 'shared.dyn') -> Any:
    """A tile in shared memory, uninitialised. Its shape may use dynamic sizes and scalar parameters."""

alloc_tmem: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def alloc_var(dtype: Any, *args: Any, scope: str = 'local.var', init: Any = None) -> Any:
    """A mutable scalar of each thread's own, which starts at `init` or zero."""

alloc_wgmma_desc: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

def allocate(shape: Any, dtype: Any = 'float32', scope: str = 'global', annotations: Any = None) -> Any:
    """`T.alloc_global`, `T.alloc_shared` or their kin, by the name of the scope."""

def annotate_compile_flags(flags: Any) -> None:
    """Set `compile_flags` from within the program. `--use_fast_math` and `--fmad=false` count."""

def annotate_consumer_reg_alloc(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: tilec sets the registers of each warp itself."""

def annotate_host_mapped_buffers(*buffers: Any) -> None:
    """Have these parameters passed in pinned host memory, which the kernels then reach in place."""

def annotate_l2_hit_ratio(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: it only tunes TileLang's own compiler."""

def annotate_layout(layout_map: Any) -> None:
    """Rearrange global tensors in memory, throughout this kernel. On the chip a layout is mostly a hint."""

def annotate_min_blocks_per_sm(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: tilec sets the registers of each warp itself."""

def annotate_pass_configs(configs: Any) -> None:
    """Set `pass_configs` from within the program."""

def annotate_producer_reg_dealloc(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: tilec sets the registers of each warp itself."""

def annotate_restrict_buffers(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: tilec checks at each launch whether arguments overlap."""

def annotate_safe_value(safe_value_map: Any) -> None:
    """Set what reads past the edge of each global tensor give, throughout this kernel."""

def annotate_ws_pipeline_depth(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: it only tunes TileLang's own compiler."""

def annotate_ws_schedule(schedule: Any) -> None:
    """Run this kernel's named statements by the schedule, whose `num_warps` replaces `threads`."""

annotations: Any

def any(*operands: Any) -> Any:
    """Whether any operand is true."""

def any_of(buffer: Any) -> Any:
    """Whether any element of a tensor or a slice is true."""

def any_sync(predicate: Any, mask: Any = 4294967295) -> Any:
    """1 if the predicate holds in any lane."""

arg: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def asin(x: Any) -> Any:
    """As C's `asin`, in the type of its operands."""

def asinh(x: Any) -> Any:
    """As C's `asinh`, in the type of its operands."""

def assume(condition: Any) -> None:
    """A promise, on which tilec does not rely."""

def async_copy(src: Any, dst: Any, *args: Any, **hints: Any) -> None:
    """`T.copy`, which is complete on return, and then `T.ptx_commit_group`."""

def atan(x: Any) -> Any:
    """As C's `atan`, in the type of its operands."""

def atan2(x: Any, y: Any) -> Any:
    """As C's `atan2`, in the type of its operands."""

def atanh(x: Any) -> Any:
    """As C's `atanh`, in the type of its operands."""

atomic: Any

def atomic_add(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: _bool = False,
    use_tma: _bool = False,
    annotations: Any = None,
) -> Any:
    """Atomic `add`: on an element by each thread that gets here, or on a tile by the block, once."""

def atomic_addx2(dst: Any, value: Any, return_prev: _bool = False) -> Any:
    """Add two neighbouring elements to two others, each atomically."""

def atomic_addx4(dst: Any, value: Any, return_prev: _bool = False) -> Any:
    """Add four neighbouring elements to four others, each atomically."""

def atomic_load(src: Any, memory_order: str = 'seq_cst') -> Any:
    """Read an element that other blocks may be writing."""

def atomic_max(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: _bool = False,
    use_tma: _bool = False,
    annotations: Any = None,
) -> Any:
    """Atomic `max`: on an element by each thread that gets here, or on a tile by the block, once."""

def atomic_min(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: _bool = False,
    use_tma: _bool = False,
    annotations: Any = None,
) -> Any:
    """Atomic `min`: on an element by each thread that gets here, or on a tile by the block, once."""

def atomic_or(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: _bool = False,
    use_tma: _bool = False,
    annotations: Any = None,
) -> Any:
    """Atomic `or`: on an element by each thread that gets here, or on a tile by the block, once."""

def atomic_store(dst: Any, src: Any, memory_order: str = 'seq_cst') -> None:
    """Write an element that other blocks may be reading."""

def attr(node: Any, attr_key: str, value: Any) -> Any:
    """With "reduce_scope", it gives the all-reduces in its body their `T.comm_reducer`. Other keys are hints."""

axis: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def ballot(predicate: Any, mask: Any = 4294967295) -> Any:
    """A uint64 with a bit set for each lane whose predicate holds."""

def ballot_sync(predicate: Any, mask: Any = 4294967295) -> Any:
    """A uint64 with a bit set for each lane whose predicate holds."""

def barrier_arrive(mbarrier: Any, cta_id: Any = None) -> None:
    """Each thread that runs this arrives once, and so publishes what it has written; to block `cta_id`, if given."""

def barrier_wait(mbarrier: Any, parity: Any) -> None:
    """Wait until the phase of this parity has ended. On a fresh barrier, parity 1 passes at once."""

bfloat16: Any
"""Stored as bfloat16."""

bfloat16x16: Any
"""A vector."""

bfloat16x2: Any
"""A vector."""

bfloat16x32: Any
"""A vector."""

bfloat16x4: Any
"""A vector."""

bfloat16x64: Any
"""A vector."""

bfloat16x8: Any
"""A vector."""

def bind(value: Any) -> Any:
    """A value, evaluated now, as when it is given a name."""

def bitwise_and(x: Any, y: Any) -> Any:
    """The operator of this name."""

def bitwise_not(x: Any) -> Any:
    """The operator of this name."""

def bitwise_or(x: Any, y: Any) -> Any:
    """The operator of this name."""

def bitwise_xor(x: Any, y: Any) -> Any:
    """The operator of this name."""

block: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

block_name_suffix_context: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def block_rank_in_cluster() -> Any:
    """The block's number in its cluster."""

bool: Any
"""Stored as bool."""

boolean: Any
"""`T.bool`."""

def break_loop() -> None:
    """The same as `break`."""

def broadcast(value: Any, lanes: Any, span: Any = None) -> Any:
    """A scalar in every lane."""

buffer: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

buffer_decl: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def buffer_store(buffer: Any, value: Any, indices: Any) -> None:
    """`buffer[indices] = value`, for a tensor or a variable."""

buffer_var: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

builtin: Any

def c2d_im2col(
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: Any,
    stride: Any,
    dilation: Any,
    pad: Any,
    eviction_policy: str | None = None,
    annotations: Any = None,
) -> None:
    """Load a tile of the matrix with rows (n, out_y, out_x) and columns (k_y, k_x, channel) of an NHWC image."""

def call_extern(*args: Any, dtype: Any = None, span: Any = None) -> Any:
    """`call_extern(dtype, name, ...)` calls a function of CUDA's or of the user's. With "handle" it may be void."""

def call_intrin(dtype: Any, func_name: str, *args: Any) -> Any:
    """A function of `T` by its registered name, such as "tirx.exp"; or "tl.max_nan", "tl.min_nan" or "tl.pack_b16"."""

call_kernel: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def call_pure_extern(*args: Any, dtype: Any = None, span: Any = None) -> Any:
    """The same, with a promise that the call may be dropped if nothing needs its result."""

def cast(value: Any, dtype: Any, round: str = '', sat: _bool = True, rbits: Any = None) -> Any:
    """Convert, as a C cast does. `round="rs"` to a narrow float is stochastic, and `"rn"` to tfloat32 rounds too."""

def cdiv(lhs: Any, rhs: Any) -> Any:
    """`(lhs + rhs - 1) // rhs`."""

def ceil(x: Any) -> Any:
    """As C's `ceil`, in the type of its operand."""

def ceildiv(lhs: Any, rhs: Any) -> Any:
    """`(lhs + rhs - 1) // rhs`."""

def clamp(dst: Any, min_val: Any, max_val: Any) -> Any:
    """A value, brought within two bounds."""

def clamp_symmetric(x: Any, limit: Any) -> Any:
    """`x`, brought within `-limit` and `limit`. A NaN in either gives NaN."""

def clear(buffer: Any, annotations: Any = None) -> None:
    """Set every element of a tensor or a slice to zero."""

cluster: Any

def cluster_arrive() -> None:
    """Arrive at the cluster's barrier, and publish this thread's writes."""

def cluster_arrive_relaxed() -> None:
    """Arrive at the cluster's barrier, and publish nothing but the block's fresh mbarriers."""

def cluster_sync() -> None:
    """A barrier for the cluster."""

def cluster_wait() -> None:
    """Wait until all the threads of the cluster have arrived."""

def clz(x: Any) -> Any:
    """The number of leading zero bits, as an int32."""

class comm_reducer(Any):
    """A commutative way to combine values: a function of all the left ones and then all the right ones."""
    def __new__(cls, combiner: Any, identity: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

common: Any

compute_gmma_descriptor: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

compute_umma_descriptor: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

def const(name: str, dtype: Any = 'int32') -> Any:
    """In an eager function, compile-time sizes: each is the first extent or stride that is just that name."""

def continue_loop(span: Any = None) -> None:
    """The same as `continue`."""

def copy(
    src: Any,
    dst: Any,
    coalesced_width: _int | None = None,
    disable_tma: _bool = False,
    eviction_policy: str | None = None,
    *,
    prefer_instruction: str | None = None,
    loop_layout: Any = None,
    annotations: Any = None,
) -> None:
    """Copy between any two scopes, within both slices, converting the dtype. The source is read first."""

def copy_cluster(
    src: Any,
    dst: Any,
    *,
    dst_block: Any = None,
    cluster_mask: Any = None,
    remote_barrier: Any = None,
    annotations: Any = None,
    **hints: Any,
) -> None:
    """Copy a tile into block `dst_block`, and arrive once at its `remote_barrier`; or load one for a mask of blocks."""

copy_op: Any

def copysign(x: Any, y: Any) -> Any:
    """The magnitude of `x` with the sign of `y`, in the type of `x`. No other bit changes, even of a NaN."""

def cos(x: Any) -> Any:
    """As C's `cos`, in the type of its operands."""

def cosh(x: Any) -> Any:
    """As C's `cosh`, in the type of its operands."""

def cp_async_barrier_noinc(barrier: Any) -> None:
    """Each thread that runs this arrives once, when its asynchronous copies so far have landed."""

create_barriers: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

create_tma_descriptor: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

def cummax(src: Any, dst: Any = None, dim: _int = 0, reverse: _bool = False, annotations: Any = None) -> None:
    """The running maxima along one axis, in place unless there is a `dst`."""

def cumsum(src: Any, dst: Any = None, dim: _int = 0, reverse: _bool = False, annotations: Any = None) -> None:
    """The running sums along one axis, in place unless there is a `dst`."""

customize: Any

deallocate_tmem: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def dec_max_nreg(reg_count: Any, is_inc: Any = None) -> None:
    """Ask for this many registers in each thread of this group. They are granted only where that can't hang."""

def decl_buffer(
    shape: Any,
    dtype: Any = 'float32',
    data: Any = None,
    strides: Any = None,
    *,
    scope: str = 'global',
    align: _int = 0,
) -> Any:
    """A tensor over another's `.data`, or else a new one."""

def device_assert(condition: Any, msg: str = '', no_stack_info: _bool = False) -> None:
    """End the launch with an error, and print the message, unless the condition holds."""

def disable_warp_group_reg_alloc(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: tilec sets the registers of each warp itself."""

def div(x: Any, y: Any) -> Any:
    """The quotient, rounded toward zero."""

double: Any
"""Stored as float64."""

def dp4a(A: Any, B: Any, C: Any) -> None:
    """Add four products of neighbouring int8 elements into an int32 element."""

class dtype(Any):
    """A dtype, from its name or from a dtype of torch, NumPy or Python. Calling it casts, or makes a constant."""
    def __new__(cls, given: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

dtypes: Any

def dynamic(name: str, dtype: Any = 'int32') -> Any:
    """Sizes that are read from the arguments' shapes or strides at each launch; one for each name in the string."""

eager: Any

def empty(*shape: Any, dtype: Any = None) -> Any:
    """An output that each call allocates, zeroed if it is read or added to. The function must return it."""

end_profile_intrinsic: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

env_thread: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def erf(x: Any) -> Any:
    """As C's `erf`, in the type of its operands."""

def evaluate(value: Any) -> None:
    """Evaluate for the side effects, as any expression statement does."""

def exp(x: Any) -> Any:
    """As C's `exp`, in the type of its operands."""

def exp10(x: Any) -> Any:
    """As C's `exp10`, in the type of its operands."""

def exp2(x: Any) -> Any:
    """As C's `exp2`, in the type of its operands."""

experimental: Any

def expm1(x: Any) -> Any:
    """As C's `expm1`, in the type of its operands."""

def extract_lane(vector: Any, lane: Any, span: Any = None) -> Any:
    """One lane of a vector."""

def fabs(x: Any) -> Any:
    """The absolute value."""

def fast_rcp(x: Any) -> Any:
    """The GPU's fast approximation of `1 / x`."""

def fence_proxy_async() -> None:
    """Show this thread's writes in shared memory to a foreign function's TMA or wgmma."""

def fill(buffer: Any, value: Any, annotations: Any = None) -> None:
    """Set every element of a tensor or a slice. A draw or a call in the value is made for each."""

fill_op: Any

def finalize_reducer(reducer: Any, dst: Any = None, batch: _int = 1, annotations: Any = None) -> None:
    """Make a reducer's totals readable: in `dst`, or in place."""

float: Any
"""Stored as float32."""

float16: Any
"""Stored as float16."""

float16x16: Any
"""A vector."""

float16x2: Any
"""A vector."""

float16x32: Any
"""A vector."""

float16x4: Any
"""A vector."""

float16x64: Any
"""A vector."""

float16x8: Any
"""A vector."""

float32: Any
"""Stored as float32."""

float32x16: Any
"""A vector."""

float32x2: Any
"""A vector."""

float32x32: Any
"""A vector."""

float32x4: Any
"""A vector."""

float32x64: Any
"""A vector."""

float32x8: Any
"""A vector."""

float4_e2m1_unpacked: Any
"""Not supported by tilec: Only the name exists."""

float4_e2m1_unpackedx16: Any
"""Not supported by tilec: A vector."""

float4_e2m1_unpackedx2: Any
"""Not supported by tilec: A vector."""

float4_e2m1_unpackedx32: Any
"""Not supported by tilec: A vector."""

float4_e2m1_unpackedx4: Any
"""Not supported by tilec: A vector."""

float4_e2m1_unpackedx64: Any
"""Not supported by tilec: A vector."""

float4_e2m1_unpackedx8: Any
"""Not supported by tilec: A vector."""

float4_e2m1fn: Any
"""Stored as float4_e2m1fn."""

float4_e2m1fnx16: Any
"""A vector."""

float4_e2m1fnx2: Any
"""A vector."""

float4_e2m1fnx32: Any
"""A vector."""

float4_e2m1fnx4: Any
"""A vector."""

float4_e2m1fnx64: Any
"""A vector."""

float4_e2m1fnx8: Any
"""A vector."""

float64: Any
"""Stored as float64."""

float64x16: Any
"""A vector."""

float64x2: Any
"""A vector."""

float64x32: Any
"""A vector."""

float64x4: Any
"""A vector."""

float64x64: Any
"""A vector."""

float64x8: Any
"""A vector."""

float6_e2m3fn: Any
"""Not supported by tilec: Only the name exists."""

float6_e2m3fnx16: Any
"""Not supported by tilec: A vector."""

float6_e2m3fnx2: Any
"""Not supported by tilec: A vector."""

float6_e2m3fnx32: Any
"""Not supported by tilec: A vector."""

float6_e2m3fnx4: Any
"""Not supported by tilec: A vector."""

float6_e2m3fnx64: Any
"""Not supported by tilec: A vector."""

float6_e2m3fnx8: Any
"""Not supported by tilec: A vector."""

float6_e3m2fn: Any
"""Not supported by tilec: Only the name exists."""

float6_e3m2fnx16: Any
"""Not supported by tilec: A vector."""

float6_e3m2fnx2: Any
"""Not supported by tilec: A vector."""

float6_e3m2fnx32: Any
"""Not supported by tilec: A vector."""

float6_e3m2fnx4: Any
"""Not supported by tilec: A vector."""

float6_e3m2fnx64: Any
"""Not supported by tilec: A vector."""

float6_e3m2fnx8: Any
"""Not supported by tilec: A vector."""

float8_e3m4: Any
"""Not supported by tilec: Only the name exists."""

float8_e3m4x16: Any
"""Not supported by tilec: A vector."""

float8_e3m4x2: Any
"""Not supported by tilec: A vector."""

float8_e3m4x32: Any
"""Not supported by tilec: A vector."""

float8_e3m4x4: Any
"""Not supported by tilec: A vector."""

float8_e3m4x64: Any
"""Not supported by tilec: A vector."""

float8_e3m4x8: Any
"""Not supported by tilec: A vector."""

float8_e4m3: Any
"""Stored as float8_e4m3fn."""

float8_e4m3b11fnuz: Any
"""Not supported by tilec: Only the name exists."""

float8_e4m3b11fnuzx16: Any
"""Not supported by tilec: A vector."""

float8_e4m3b11fnuzx2: Any
"""Not supported by tilec: A vector."""

float8_e4m3b11fnuzx32: Any
"""Not supported by tilec: A vector."""

float8_e4m3b11fnuzx4: Any
"""Not supported by tilec: A vector."""

float8_e4m3b11fnuzx64: Any
"""Not supported by tilec: A vector."""

float8_e4m3b11fnuzx8: Any
"""Not supported by tilec: A vector."""

float8_e4m3fn: Any
"""Stored as float8_e4m3fn."""

float8_e4m3fnuz: Any
"""Not supported by tilec: Only the name exists."""

float8_e4m3fnuzx16: Any
"""Not supported by tilec: A vector."""

float8_e4m3fnuzx2: Any
"""Not supported by tilec: A vector."""

float8_e4m3fnuzx32: Any
"""Not supported by tilec: A vector."""

float8_e4m3fnuzx4: Any
"""Not supported by tilec: A vector."""

float8_e4m3fnuzx64: Any
"""Not supported by tilec: A vector."""

float8_e4m3fnuzx8: Any
"""Not supported by tilec: A vector."""

float8_e4m3fnx16: Any
"""A vector."""

float8_e4m3fnx2: Any
"""A vector."""

float8_e4m3fnx32: Any
"""A vector."""

float8_e4m3fnx4: Any
"""A vector."""

float8_e4m3fnx64: Any
"""A vector."""

float8_e4m3fnx8: Any
"""A vector."""

float8_e4m3x16: Any
"""A vector."""

float8_e4m3x2: Any
"""A vector."""

float8_e4m3x32: Any
"""A vector."""

float8_e4m3x4: Any
"""A vector."""

float8_e4m3x64: Any
"""A vector."""

float8_e4m3x8: Any
"""A vector."""

float8_e5m2: Any
"""Stored as float8_e5m2."""

float8_e5m2fnuz: Any
"""Not supported by tilec: Only the name exists."""

float8_e5m2fnuzx16: Any
"""Not supported by tilec: A vector."""

float8_e5m2fnuzx2: Any
"""Not supported by tilec: A vector."""

float8_e5m2fnuzx32: Any
"""Not supported by tilec: A vector."""

float8_e5m2fnuzx4: Any
"""Not supported by tilec: A vector."""

float8_e5m2fnuzx64: Any
"""Not supported by tilec: A vector."""

float8_e5m2fnuzx8: Any
"""Not supported by tilec: A vector."""

float8_e5m2x16: Any
"""A vector."""

float8_e5m2x2: Any
"""A vector."""

float8_e5m2x32: Any
"""A vector."""

float8_e5m2x4: Any
"""A vector."""

float8_e5m2x64: Any
"""A vector."""

float8_e5m2x8: Any
"""A vector."""

float8_e8m0fnu: Any
"""Stored as float8_e8m0fnu."""

float8_e8m0fnux16: Any
"""A vector."""

float8_e8m0fnux2: Any
"""A vector."""

float8_e8m0fnux32: Any
"""A vector."""

float8_e8m0fnux4: Any
"""A vector."""

float8_e8m0fnux64: Any
"""A vector."""

float8_e8m0fnux8: Any
"""A vector."""

def floor(x: Any) -> Any:
    """As C's `floor`, in the type of its operand."""

def floordiv(x: Any, y: Any) -> Any:
    """The quotient, rounded down: `//`."""

def floormod(x: Any, y: Any) -> Any:
    """The remainder, with the sign of the divisor: `%`."""

def fma(x: Any, y: Any, z: Any, rounding_mode: str = 'rn') -> Any:
    """`x * y + z`, rounded once, as by `ieee_add`."""

def fma2(*pairs: Any) -> Any:
    """`x * y + z, rounded once`, on vectors of two lanes."""

def fmod(x: Any, y: Any) -> Any:
    """The remainder, with the sign of the dividend."""

def fmul(x: Any, y: Any, rounding_mode: str = 'rn') -> Any:
    """`x * y`, rounded as by `ieee_add`."""

frame: Any

def func_attr(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: it only tunes TileLang's own compiler."""

func_name: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

func_ret: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: _bool = False,
    transpose_B: _bool = False,
    policy: Any = None,
    clear_accum: Any = False,
    k_pack: _int = 1,
    wg_wait: _int = 0,
    annotations: Any = None,
    *,
    mbar: Any = None,
) -> None:
    """`C += A @ B`, or `C = A @ B` under `clear_accum`. float32 operands are multiplied at TF32 precision."""

gemm_blockscaled: Any
"""Not supported by tilec: use T.gemm and T.copy"""

gemm_op: Any

gemm_sp: Any
"""Not supported by tilec: use T.gemm and T.copy"""

gemm_sp_v2: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def gemm_v1(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: _bool = False,
    transpose_B: _bool = False,
    policy: Any = None,
    clear_accum: Any = False,
    k_pack: _int = 1,
    wg_wait: _int = 0,
    annotations: Any = None,
    *,
    mbar: Any = None,
) -> None:
    """`C += A @ B`, or `C = A @ B` under `clear_accum`. float32 operands are multiplied at TF32 precision."""

def gemm_v2(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: _bool = False,
    transpose_B: _bool = False,
    policy: Any = None,
    clear_accum: Any = False,
    k_pack: _int = 1,
    wg_wait: _int = 0,
    annotations: Any = None,
    *,
    mbar: Any = None,
) -> None:
    """`C += A @ B`, or `C = A @ B` under `clear_accum`. float32 operands are multiplied at TF32 precision."""

get_active_lane_mask: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def get_block_binding(dim: _int = 0) -> Any:
    """The block's index in the grid, along one axis."""

def get_block_bindings() -> Any:
    """The block's index along each axis of the grid."""

def get_block_extent(dim: _int = 0) -> Any:
    """The number of blocks in the grid, along one axis."""

def get_block_extents() -> Any:
    """The grid's extent along all three axes."""

def get_cluster_dims() -> Any:
    """A cluster's extent, in blocks, along all three axes."""

def get_cluster_extent(dim: _int = 0) -> Any:
    """The number of clusters along one axis."""

def get_cluster_extents() -> Any:
    """The number of clusters along all three axes."""

def get_cluster_id(dim: _int = 0) -> Any:
    """The cluster's index in the grid, along one axis."""

def get_cluster_ids() -> Any:
    """The cluster's index along each axis of the grid."""

def get_cluster_size() -> Any:
    """The number of blocks in a cluster."""

def get_lane_idx(warp_size: Any = None) -> Any:
    """The thread's index in its warp."""

get_ldmatrix_offset: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

get_let_value: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

get_mma_micro_size: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

get_swizzle_layout: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

def get_thread_binding(dim: _int = 0) -> Any:
    """The thread's index in its block, along one axis."""

def get_thread_bindings() -> Any:
    """The thread's index along all three axes."""

def get_thread_extent(dim: _int = 0) -> Any:
    """The number of threads in a block, along one axis."""

def get_thread_extents() -> Any:
    """The block's extent along all three axes."""

class get_tvm_dtype(Any):
    """`T.dtype`."""
    def __new__(cls, given: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def get_warp_group_idx(warp_size: Any = None, warps_per_group: Any = None) -> Any:
    """The index, in its block, of the thread's group of four warps."""

def get_warp_idx(warp_size: Any = None) -> Any:
    """The warp's index in its block."""

def get_warp_idx_sync(warp_size: Any = None) -> Any:
    """The warp's index in its block."""

class grid(Any):
    """Nested serial loops, one for each extent."""
    def __new__(cls, *extents: Any, **hints: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

half: Any
"""Stored as float16."""

handle: Any
"""An address: a parameter or an element for `T.make_tensor`."""

def handle_add_byte_offset(handle: Any, offset: Any) -> Any:
    """A `void*` so many bytes further on."""

has_let_value: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def hypot(x: Any, y: Any) -> Any:
    """As C's `hypot`, in the type of its operands."""

def ieee_add(x: Any, y: Any, rounding_mode: str = 'rn') -> Any:
    """`x + y`, rounded to the nearest ("rn"), toward zero ("rz"), up ("ru") or down ("rd"), and never fused."""

def ieee_fdiv(x: Any, y: Any, rounding_mode: str = 'rn') -> Any:
    """`x / y`, rounded as by `ieee_add`."""

def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: str = 'rn') -> Any:
    """`x * y + z`, rounded once, as by `ieee_add`."""

def ieee_frcp(x: Any, rounding_mode: str = 'rn') -> Any:
    """`1 / x`, rounded as by `ieee_add`."""

def ieee_frsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`, computed in float64 and rounded to the nearest."""

def ieee_fsqrt(x: Any, rounding_mode: str = 'rn') -> Any:
    """The square root, rounded as by `ieee_add`."""

def ieee_mul(x: Any, y: Any, rounding_mode: str = 'rn') -> Any:
    """`x * y`, rounded as by `ieee_add`."""

def ieee_sub(x: Any, y: Any, rounding_mode: str = 'rn') -> Any:
    """`x - y`, rounded as by `ieee_add`."""

def if_then_else(cond: Any, t: Any, f: Any) -> Any:
    """`t if cond else f`. Only the chosen side is evaluated."""

ignore_loop_partition: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def im2col(
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: Any,
    stride: Any,
    dilation: Any,
    pad: Any,
    eviction_policy: str | None = None,
    annotations: Any = None,
) -> None:
    """Load a tile of the matrix with rows (n, out_y, out_x) and columns (k_y, k_x, channel) of an NHWC image."""

def import_source(source: str | None = None) -> None:
    """Add C++ for this program's `T.call_extern` to call."""

def inc_max_nreg(reg_count: Any, is_inc: Any = None) -> None:
    """Ask for this many registers in each thread of this group. They are granted only where that can't hang."""

increase_descriptor_offset: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

index_map: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def index_to_coordinates(index: Any, shape: Any) -> Any:
    """The row-major coordinates of a flat index."""

def infinity(dtype: Any) -> Any:
    """Positive infinity; in a type that has none, the highest value."""

init: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def inline(func: Any = None) -> Any:
    """A function that is inlined at each call. Scalars pass by value, and tensors by reference."""

int: Any
"""Stored as int32."""

int16: Any
"""Stored as int16."""

int16x16: Any
"""A vector."""

int16x2: Any
"""A vector."""

int16x32: Any
"""A vector."""

int16x4: Any
"""A vector."""

int16x64: Any
"""A vector."""

int16x8: Any
"""A vector."""

int32: Any
"""Stored as int32."""

int32x16: Any
"""A vector."""

int32x2: Any
"""A vector."""

int32x32: Any
"""A vector."""

int32x4: Any
"""A vector."""

int32x64: Any
"""A vector."""

int32x8: Any
"""A vector."""

int4: Any
"""Stored as int4."""

int4x16: Any
"""A vector."""

int4x2: Any
"""A vector."""

int4x32: Any
"""A vector."""

int4x4: Any
"""A vector."""

int4x64: Any
"""A vector."""

int4x8: Any
"""A vector."""

int64: Any
"""Stored as int64."""

int64x16: Any
"""A vector."""

int64x2: Any
"""A vector."""

int64x32: Any
"""A vector."""

int64x4: Any
"""A vector."""

int64x64: Any
"""A vector."""

int64x8: Any
"""A vector."""

int8: Any
"""Stored as int8."""

int8x16: Any
"""A vector."""

int8x2: Any
"""A vector."""

int8x32: Any
"""A vector."""

int8x4: Any
"""A vector."""

int8x64: Any
"""A vector."""

int8x8: Any
"""A vector."""

intrinsics: Any

is_f8f6f4_family: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def is_float4(value: Any) -> Any:
    """Whether a dtype is this one."""

def is_float4_e2m1_unpacked(value: Any) -> Any:
    """Whether a dtype is this one."""

def is_float4_e2m1fn(value: Any) -> Any:
    """Whether a dtype is this one."""

def isfinite(x: Any) -> Any:
    """As C's `isfinite`."""

def isinf(x: Any) -> Any:
    """As C's `isinf`."""

def isnan(x: Any) -> Any:
    """As C's `isnan`."""

def isnullptr(x: Any) -> Any:
    """Whether the call has passed None for a tensor or a pointer, or whether an address is 0."""

iter_var: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

kernel: Any

def launch_thread(thread: str, extent: Any) -> Any:
    """`T.thread_binding`, with the tag first."""

def ldexp(x1: Any, x2: Any) -> Any:
    """`x1 * 2 ** x2`, rounded once."""

def ldg128(src: Any, pred: Any = True) -> Any:
    """So many bits, from an element on, as uint32 words; zeros unless `pred` holds."""

def ldg256(src: Any, pred: Any = True) -> Any:
    """So many bits, from an element on, as uint32 words; zeros unless `pred` holds."""

def ldg32(src: Any, pred: Any = True) -> Any:
    """So many bits, from an element on, as uint32 words; zeros unless `pred` holds."""

def ldg64(src: Any, pred: Any = True) -> Any:
    """So many bits, from an element on, as uint32 words; zeros unless `pred` holds."""

def lds128(src: Any, pred: Any = True) -> Any:
    """So many bits, from an element on, as uint32 words; zeros unless `pred` holds."""

def lds32(src: Any, pred: Any = True) -> Any:
    """So many bits, from an element on, as uint32 words; zeros unless `pred` holds."""

def lds64(src: Any, pred: Any = True) -> Any:
    """So many bits, from an element on, as uint32 words; zeros unless `pred` holds."""

def let(var: Any, value: Any, body: Any = None) -> Any:
    """Give its value to a scalar that was declared by calling a dtype with no arguments; or only within `body`."""

def likely(value: Any) -> Any:
    """Its argument. The hint has no effect."""

llvm_lookup_intrinsic_id: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def log(x: Any) -> Any:
    """As C's `log`, in the type of its operands."""

def log10(x: Any) -> Any:
    """As C's `log10`, in the type of its operands."""

def log1p(x: Any) -> Any:
    """As C's `log1p`, in the type of its operands."""

def log2(x: Any) -> Any:
    """As C's `log2`, in the type of its operands."""

logical: Any

long: Any
"""Stored as int64."""

lookup_param: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

loop: Any

def loop_break() -> None:
    """The same as `break`."""

def macro(func: Any = None) -> Any:
    """A function that is inlined at each call. Scalars pass by value, and tensors by reference."""

make_blockscaled_gemm_layout: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def make_mma_swizzle_layout(*args: Any, **kwargs: Any) -> Any:
    """A layout for a shared tile, which tilec arranges for itself all the same."""

def make_tensor(ptr: Any, shape: Any, dtype: Any = 'float32', strides: Any = None, **hints: Any) -> Any:
    """A tensor laid over an address, such as a `T.ptr` parameter or element, or over another tensor's `.data`."""

def make_tensor_from_addr(
    ptr: Any,
    shape: Any,
    dtype: Any = 'float32',
    strides: Any = None,
    **hints: Any,
) -> Any:
    """A tensor laid over an address, such as a `T.ptr` parameter or element, or over another tensor's `.data`."""

def match_all_sync(value: Any, mask: Any = 4294967295) -> Any:
    """The uint32 of the lanes that take part, if all their values have the same bits; otherwise 0."""

def match_any_sync(value: Any, mask: Any = 4294967295) -> Any:
    """A uint32 with a bit set for each lane whose value has the same bits as this one's."""

def match_buffer(ptr: Any, shape: Any, dtype: Any = 'float32', strides: Any = None, **hints: Any) -> Any:
    """A tensor laid over an address, such as a `T.ptr` parameter or element, or over another tensor's `.data`."""

math: Any

math_intrinsics: Any

def max(a: Any, b: Any, *more: Any) -> Any:
    """The greatest operand. NaN is skipped."""

def max2(*pairs: Any) -> Any:
    """`T.max(x, y)`, on vectors of two lanes."""

def max_value(dtype: Any) -> Any:
    """The highest finite value."""

def mbarrier_arrive(mbarrier: Any, cta_id: Any = None) -> None:
    """Each thread that runs this arrives once, and so publishes what it has written; to block `cta_id`, if given."""

def mbarrier_arrive_expect_tx(mbarrier: Any, tx: Any) -> None:
    """`T.mbarrier_expect_tx`, and then `T.mbarrier_arrive`."""

def mbarrier_expect_tx(mbarrier: Any, tx: Any) -> None:
    """Hold the phase open for the bytes that a foreign function delivers. T.tma_copy announces its own."""

def mbarrier_wait_parity(mbarrier: Any, parity: Any) -> None:
    """Wait until the phase of this parity has ended. On a fresh barrier, parity 1 passes at once."""

meta: Any

def meta_class(cls: Any) -> Any:
    """Make a macro of each method of a class that stores to an element."""

def meta_var(value: Any) -> Any:
    """Its argument. The hint has no effect."""

def min(a: Any, b: Any, *more: Any) -> Any:
    """The least operand. NaN is skipped."""

def min2(*pairs: Any) -> Any:
    """`T.min(x, y)`, on vectors of two lanes."""

def min_value(dtype: Any) -> Any:
    """The lowest finite value."""

mma_fill: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

mma_gemm_blockscaled: Any
"""Not supported by tilec: use T.gemm and T.copy"""

mma_store: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

mma_store_index_map: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

def mul2(*pairs: Any) -> Any:
    """`x * y`, on vectors of two lanes."""

def named_barrier_arrive(barrier_id: Any, thread_count: Any) -> None:
    """Count towards a named barrier, and do not wait for it."""

def nearbyint(x: Any) -> Any:
    """The nearest whole number, with ties going to the even one."""

def nextafter(x1: Any, x2: Any) -> Any:
    """The neighbour of `x1` on the side of `x2`."""

def no_set_max_nreg(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: tilec sets the registers of each warp itself."""

overrides: Any

class parallel(Any):
    """`T.Parallel`, over a range."""
    def __new__(cls, start: Any, stop: Any = None, *, annotations: Any = None) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

pdl: Any

def pdl_sync() -> None:
    """Wait until earlier kernels have ended. On Hopper, a kernel that has this may start before they have."""

def pdl_trigger() -> None:
    """Let the next kernel start, once every block has got here, if that kernel waits for this one itself."""

def popcount(x: Any) -> Any:
    """The number of bits that are set."""

def pow(x: Any, y: Any) -> Any:
    """`x` to the power `y`, which for integers is exact. A small constant exponent is multiplied out."""

def power(x: Any, y: Any) -> Any:
    """`x` to the power `y`, which for integers is exact. A small constant exponent is multiplied out."""

prefetch: Any

def prefetch_l1(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: it only warms a cache."""

def prefetch_l2(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: it only warms a cache."""

def prefetchu_l1(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: it only warms a cache."""

def prim_func(func: Any = None, *, private: _bool = False, check_well_formed: _bool = True) -> Any:
    """Evaluate a function, whose parameters are annotated as tensors or scalars, into a program."""

def print(obj: Any = None, msg: str = '', warp_group_id: _int = 0, warp_id: _int = 0) -> None:
    """Print a scalar from each thread that gets here, or each element of a tile once."""

proxy: Any

ptr: Any
"""An address: a parameter or an element for `T.make_tensor`."""

def ptx_arrive_cluster_barrier(mbarrier: Any, cta_id: Any) -> None:
    """`T.mbarrier_arrive`, in the cluster's block of this rank."""

def ptx_commit_group() -> None:
    """Close a group of this thread's asynchronous copies."""

def ptx_cp_async(dst_access_ptr: Any, src_access_ptr: Any, num_elems: Any, predicate: Any = None) -> None:
    """Start to copy neighbouring elements from global to shared memory; or zeros, if the predicate fails."""

def ptx_fence_barrier_init(*args: Any, **kwargs: Any) -> None:
    """Accepted, and has no effect: tilec fences its mbarriers when it sets them up."""

def ptx_wait_group(num: Any) -> None:
    """Wait for all but this thread's newest `num` groups of copies; for all, if `num` is known only at run time."""

def q_multiply_shift(x: Any, y: Any, q: Any, s: Any) -> Any:
    """The product of two fixed-point numbers with `q` bits of fraction, times `2 ** s`, with halves rounded up."""

q_multiply_shift_per_axis: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def ramp(base: Any, stride: Any, lanes: Any, span: Any = None) -> Any:
    """The vector of `base + lane * stride`. As an index, it loads or stores a vector."""

random: Any

def reads(*described: Any) -> None:
    """Accepted, and has no effect: tilec sees for itself what the statements of a block do."""

def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: _int = -1,
    clear: _bool = True,
    batch: _int = 1,
    nan_propagate: _bool = False,
    annotations: Any = None,
) -> None:
    """Fold one axis of a tile into `out`, which lacks that axis or has it as 1. Unless `clear`, fold `out` in too."""

def reduce_absmax(
    buffer: Any,
    out: Any,
    dim: _int = -1,
    clear: _bool = True,
    batch: _int = 1,
    nan_propagate: _bool = False,
    annotations: Any = None,
) -> None:
    """`T.reduce` with the kind "absmax"."""

def reduce_abssum(
    buffer: Any,
    out: Any,
    dim: _int = -1,
    clear: _bool = True,
    batch: _int = 1,
    nan_propagate: _bool = False,
    annotations: Any = None,
) -> None:
    """`T.reduce` with the kind "abssum"."""

def reduce_bitand(
    buffer: Any,
    out: Any,
    dim: _int = -1,
    clear: _bool = True,
    batch: _int = 1,
    nan_propagate: _bool = False,
    annotations: Any = None,
) -> None:
    """`T.reduce` with the kind "bitand"."""

def reduce_bitor(
    buffer: Any,
    out: Any,
    dim: _int = -1,
    clear: _bool = True,
    batch: _int = 1,
    nan_propagate: _bool = False,
    annotations: Any = None,
) -> None:
    """`T.reduce` with the kind "bitor"."""

def reduce_bitxor(
    buffer: Any,
    out: Any,
    dim: _int = -1,
    clear: _bool = True,
    batch: _int = 1,
    nan_propagate: _bool = False,
    annotations: Any = None,
) -> None:
    """`T.reduce` with the kind "bitxor"."""

def reduce_max(
    buffer: Any,
    out: Any,
    dim: _int = -1,
    clear: _bool = True,
    batch: _int = 1,
    nan_propagate: _bool = False,
    annotations: Any = None,
) -> None:
    """`T.reduce` with the kind "max"."""

def reduce_min(
    buffer: Any,
    out: Any,
    dim: _int = -1,
    clear: _bool = True,
    batch: _int = 1,
    nan_propagate: _bool = False,
    annotations: Any = None,
) -> None:
    """`T.reduce` with the kind "min"."""

reduce_op: Any

def reduce_sum(
    buffer: Any,
    out: Any,
    dim: _int = -1,
    clear: _bool = True,
    batch: _int = 1,
    nan_propagate: _bool = False,
    annotations: Any = None,
) -> None:
    """`T.reduce` with the kind "sum"."""

def reducer_init(reducer: Any, init: Any = None) -> None:
    """Start a reducer at `init`, or at the identity of its operation."""

def reducer_update(target: Any, value: Any) -> None:
    """Fold a value into one element of a reducer, once for each iteration of the parallel loop."""

def reinterpret(value: Any, dtype: Any) -> Any:
    """The same bits as another dtype of the same size; 4 bits are the low half of a byte. The dtype may come first."""

def reshape(src: Any, shape: Any) -> Any:
    """The same elements, in row-major order, under another shape."""

ret: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = 'curandStatePhilox4_32_10_t') -> None:
    """Start this thread's generator, `off` words into sequence `seq`: by default, its number in the grid."""

def rng_rand() -> Any:
    """The next uint32."""

def rng_rand_float(bit: _int = 32, dist: str = 'uniform') -> Any:
    """The next float of 32 or 64 bits: "uniform" in (0, 1], or "normal"."""

def round(x: Any, rounding_mode: str = 'ties-to-even') -> Any:
    """The nearest whole number, with ties going to the even one or "ties-away-from-zero"."""

def rsqrt(x: Any) -> Any:
    """As C's `rsqrt`, in the type of its operands."""

def sblock(name: str = '', no_realize: _bool = False) -> Any:
    """Groups statements, to no effect."""

def sblock_alloc_buffer(
    shape: Any,
    dtype: Any = 'float32',
    scope: str = 'global',
    annotations: Any = None,
) -> Any:
    """`T.alloc_global`, `T.alloc_shared` or their kin, by the name of the scope."""

def sblock_attr(*described: Any) -> None:
    """Accepted, and has no effect: tilec sees for itself what the statements of a block do."""

scan_op: Any

def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Any:
    """A loop that each thread runs in order, as `range` is."""

def set_max_nreg(reg_count: Any, is_inc: Any = None) -> None:
    """Ask for this many registers in each thread of this group. They are granted only where that can't hang."""

def shfl_down(value: Any, delta: Any, width: Any = 32, mask: Any = 4294967295) -> Any:
    """The value held `delta` lanes above, or this lane's own if there is none."""

def shfl_sync(value: Any, srcLane: Any, width: Any = 32, mask: Any = 4294967295) -> Any:
    """The value that another lane holds."""

def shfl_up(value: Any, delta: Any, width: Any = 32, mask: Any = 4294967295) -> Any:
    """The value held `delta` lanes below, or this lane's own if there is none."""

def shfl_xor(value: Any, delta: Any, width: Any = 32, mask: Any = 4294967295) -> Any:
    """The value held by the lane whose index is this one's xor `delta`."""

def shift_left(x: Any, y: Any) -> Any:
    """The operator of this name."""

def shift_right(x: Any, y: Any) -> Any:
    """The operator of this name."""

short: Any
"""Stored as int16."""

def shuffle_elect(thread_extent: Any) -> Any:
    """True in one thread of each group of this many; with 0, in one thread of the block."""

def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""

def sin(x: Any) -> Any:
    """As C's `sin`, in the type of its operands."""

def sinh(x: Any) -> Any:
    """As C's `sinh`, in the type of its operands."""

def sqrt(x: Any) -> Any:
    """As C's `sqrt`, in the type of its operands."""

start_profile_intrinsic: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def stg128(dst: Any, value: Any, pred: Any = True) -> None:
    """Store so many bits, from an element on, if `pred` holds."""

def stg256(dst: Any, value: Any, pred: Any = True) -> None:
    """Store so many bits, from an element on, if `pred` holds."""

def stg32(dst: Any, value: Any, pred: Any = True) -> None:
    """Store so many bits, from an element on, if `pred` holds."""

def stg64(dst: Any, value: Any, pred: Any = True) -> None:
    """Store so many bits, from an element on, if `pred` holds."""

def sts128(dst: Any, value: Any, pred: Any = True) -> None:
    """Store so many bits, from an element on, if `pred` holds."""

def sts32(dst: Any, value: Any, pred: Any = True) -> None:
    """Store so many bits, from an element on, if `pred` holds."""

def sts64(dst: Any, value: Any, pred: Any = True) -> None:
    """Store so many bits, from an element on, if `pred` holds."""

def sub2(*pairs: Any) -> Any:
    """`x - y`, on vectors of two lanes."""

def symbolic(name: str, dtype: Any = 'int32') -> Any:
    """Sizes that are read from the arguments' shapes or strides at each launch; one for each name in the string."""

symbolics: Any

sync_global: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def sync_grid() -> None:
    """A barrier for all the blocks of the grid. They must fit on the GPU at once, and get a cooperative launch."""

def sync_threads(barrier_id: Any = None, arrive_count: Any = None) -> None:
    """A barrier for the block; with a count, a named barrier for that many threads."""

def sync_warp(mask: Any = None) -> None:
    """A barrier for the warp."""

def syncthreads_and(predicate: Any) -> Any:
    """A barrier for the block, which gives 1 if the predicate holds in every thread."""

def syncthreads_count(predicate: Any) -> Any:
    """A barrier for the block, which gives the number of threads whose predicate holds."""

def syncthreads_or(predicate: Any) -> Any:
    """A barrier for the block, which gives 1 if the predicate holds in any thread."""

def tan(x: Any) -> Any:
    """As C's `tan`, in the type of its operands."""

def tanh(x: Any) -> Any:
    """As C's `tanh`, in the type of its operands."""

target: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

tfloat32: Any
"""Stored as float32."""

tfloat32x16: Any
"""A vector."""

tfloat32x2: Any
"""A vector."""

tfloat32x32: Any
"""A vector."""

tfloat32x4: Any
"""A vector."""

tfloat32x64: Any
"""A vector."""

tfloat32x8: Any
"""A vector."""

def thread_binding(start: Any, stop: Any = None, thread: Any = None, *, annotations: Any = None) -> Any:
    """The index that a tag such as "threadIdx.x" names. For a thread's index, its extent replaces the block's."""

def thread_return(span: Any = None) -> None:
    """End the thread that runs this. Later barriers do not wait for it."""

tile_schedule: Any

tir: Any

def tma_copy(
    src: Any,
    dst: Any,
    *,
    barrier: Any = None,
    leader_scope_threads: Any = None,
    eviction_policy: str | None = None,
    cluster_mask: Any = None,
    annotations: Any = None,
) -> None:
    """Start a load, which holds the current phase of `barrier` open until it lands; or store a shared tile."""

tma_gather4: Any
"""Not supported by tilec: use T.gemm and T.copy"""

tma_gather4_bytes: Any
"""Not supported by tilec: use T.gemm and T.copy"""

tma_load: Any
"""Not supported by tilec: use T.gemm, T.copy and T.tma_copy, for which tilec chooses the instructions"""

tma_load_2sm: Any
"""Not supported by tilec: use T.gemm and T.copy"""

tma_scatter4: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def tma_store_arrive() -> None:
    """Close a group of a foreign function's TMA stores."""

def tma_store_wait(count: Any = 0, read: _bool = True) -> None:
    """Wait for all of a foreign function's TMA stores. One by T.tma_copy is complete when it returns."""

def transpose(src: Any, dst: Any, annotations: Any = None) -> None:
    """Copy a tile, swapping its last two axes."""

def trunc(x: Any) -> Any:
    """As C's `trunc`, in the type of its operand."""

def truncdiv(x: Any, y: Any) -> Any:
    """The quotient, rounded toward zero."""

def truncmod(x: Any, y: Any) -> Any:
    """The remainder, with the sign of the dividend."""

def tvm_access_ptr(ptype: Any, data: Any, offset: Any, extent: Any, rw_mask: str | _int) -> Any:
    """A pointer so many elements of `ptype` into a tensor's `data`."""

def tvm_storage_sync(storage_scope: str) -> None:
    """`T.sync_threads` for "shared" or "shared.dyn", and `T.sync_warp` for "warp"."""

def tvm_thread_allreduce(count: Any, *operands: Any, dtype: Any = None) -> None:
    """Takes `count` values, a predicate, `count` elements for the results, and the thread indices to reduce over."""

def tvm_thread_invariant(cond: Any) -> Any:
    """Its operand. tilec works out for itself what is the same in all threads."""

def tvm_warp_activemask() -> Any:
    """A uint32 with a bit set for each lane that happens to be here with this one."""

def tvm_warp_shuffle(mask: Any, value: Any, lane: Any, width: Any, warp_size: Any) -> Any:
    """`T.shfl_sync`, with the mask first."""

def tvm_warp_shuffle_down(mask: Any, value: Any, lane: Any, width: Any, warp_size: Any) -> Any:
    """`T.shfl_down`, with the mask first."""

def tvm_warp_shuffle_up(mask: Any, value: Any, lane: Any, width: Any, warp_size: Any) -> Any:
    """`T.shfl_up`, with the mask first."""

def type_annotation(dtype: Any) -> Any:
    """The first argument of `T.tvm_access_ptr`."""

uint: Any
"""Stored as uint32."""

uint16: Any
"""Stored as uint16."""

uint16x16: Any
"""A vector."""

uint16x2: Any
"""A vector."""

uint16x32: Any
"""A vector."""

uint16x4: Any
"""A vector."""

uint16x64: Any
"""A vector."""

uint16x8: Any
"""A vector."""

uint32: Any
"""Stored as uint32."""

uint32x16: Any
"""A vector."""

uint32x2: Any
"""A vector."""

uint32x32: Any
"""A vector."""

uint32x4: Any
"""A vector."""

uint32x64: Any
"""A vector."""

uint32x8: Any
"""A vector."""

uint4: Any
"""Stored as uint4."""

uint4x16: Any
"""A vector."""

uint4x2: Any
"""A vector."""

uint4x32: Any
"""A vector."""

uint4x4: Any
"""A vector."""

uint4x64: Any
"""A vector."""

uint4x8: Any
"""A vector."""

uint64: Any
"""Stored as uint64."""

uint64x16: Any
"""A vector."""

uint64x2: Any
"""A vector."""

uint64x32: Any
"""A vector."""

uint64x4: Any
"""A vector."""

uint64x64: Any
"""A vector."""

uint64x8: Any
"""A vector."""

uint8: Any
"""Stored as uint8."""

uint8x16: Any
"""A vector."""

uint8x2: Any
"""A vector."""

uint8x32: Any
"""A vector."""

uint8x4: Any
"""A vector."""

uint8x64: Any
"""A vector."""

uint8x8: Any
"""A vector."""

undef: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: _bool = False,
    unroll_factor: _int | None = None,
    annotations: Any = None,
) -> Any:
    """A serial loop that the CUDA compiler is asked to unroll. Given a factor, the CUDA compiler decides."""

def use_swizzle(panel_size: Any, order: str = 'row', enable: _bool = True) -> None:
    """Run neighbouring blocks in panels of this size, so that they share what is in the cache."""

utils: Any

validate_gemm_ab_dtypes: Any
"""Not supported by tilec: use T.gemm and T.copy"""

var: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def vectorcombine(dtype: Any, vec1: Any, vec2: Any) -> Any:
    """Two vectors, end to end."""

def vectorhigh(dtype: Any, vec: Any) -> Any:
    """The second half of a vector's lanes."""

def vectorized(start: Any, stop: Any = None, *, annotations: Any = None) -> Any:
    """A serial loop over neighbouring elements, which is unrolled."""

def vectorlow(dtype: Any, vec: Any) -> Any:
    """The first half of a vector's lanes."""

def view(src: Any, shape: Any = None, dtype: Any = None, strides: Any = None) -> Any:
    """The same bytes under another shape or dtype."""

void: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

vscale: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def wait_wgmma(num_mma: Any = 0) -> None:
    """Wait for all of a foreign function's wgmmas. A T.wgmma_gemm is complete wherever its result is used."""

def warp_reduce_bitand(value: Any) -> Any:
    """The `bitand` of a value over the lanes of a warp, in each of them."""

def warp_reduce_bitor(value: Any) -> Any:
    """The `bitor` of a value over the lanes of a warp, in each of them."""

def warp_reduce_max(value: Any) -> Any:
    """The `max` of a value over the lanes of a warp, in each of them."""

def warp_reduce_min(value: Any) -> Any:
    """The `min` of a value over the lanes of a warp, in each of them."""

def warp_reduce_sum(value: Any) -> Any:
    """The `sum` of a value over the lanes of a warp, in each of them."""

warp_specialize: Any

warpgroup: Any

def warpgroup_arrive() -> None:
    """The fence before a foreign function's wgmmas."""

def warpgroup_commit_batch() -> None:
    """Close a group of a foreign function's wgmmas."""

def warpgroup_fence_operand(
    buffer_or_ptr: Any,
    offset: Any = 0,
    num_regs: Any = None,
    dtype: Any = None,
) -> None:
    """Keep the uses of a local array on their side of the fences and waits for a foreign function's wgmmas."""

def warpgroup_wait(num_mma: Any = 0) -> None:
    """Wait for all of a foreign function's wgmmas. A T.wgmma_gemm is complete wherever its result is used."""

def wgmma_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: _bool = False,
    transpose_B: _bool = False,
    policy: Any = None,
    clear_accum: Any = False,
    k_pack: _int = 1,
    wg_wait: _int = 0,
    annotations: Any = None,
    *,
    mbar: Any = None,
) -> None:
    """`C += A @ B`, or `C = A @ B` under `clear_accum`. float32 operands are multiplied at TF32 precision."""

wgmma_gemm_sp: Any
"""Not supported by tilec: use T.gemm and T.copy"""

def wgmma_mma(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: _bool = False,
    transpose_B: _bool = False,
    policy: Any = None,
    clear_accum: Any = False,
    k_pack: _int = 1,
    wg_wait: _int = 0,
    annotations: Any = None,
    *,
    mbar: Any = None,
) -> None:
    """`C += A @ B`, or `C = A @ B` under `clear_accum`. float32 operands are multiplied at TF32 precision."""

where: Any
"""Not supported by tilec: write it with tile operations and the scalar functions of T"""

def writes(*described: Any) -> None:
    """Accepted, and has no effect: tilec sees for itself what the statements of a block do."""

def ws(*warp_group_idx: Any) -> Any:
    """Only these groups of 128 threads run the body, and share its tile operations. -1 stands for all of them."""

def ws_op(op_id: str) -> Any:
    """Make the enclosed statements one op of a schedule, or name a `while` loop. Their bindings outlive it."""
