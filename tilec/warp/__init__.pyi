# Written by `make docs`.
"""Warp's tile dialect: `import tilec.warp as wp`."""

from . import config as config
from . import constants as constants
from . import context as context
from . import errors as errors
from . import optim as optim
from . import types as types
from . import utils as utils
from builtins import bool as _bool
from enum import IntEnum
from typing import Any
from tilec.diagnostics import CompileError as CompileError
from tilec.diagnostics import CompileError as WarpCodegenAttributeError
from tilec.diagnostics import CompileError as WarpCodegenError
from tilec.diagnostics import CompileError as WarpCodegenIndexError
from tilec.diagnostics import CompileError as WarpCodegenKeyError
from tilec.diagnostics import CompileError as WarpCodegenTypeError
from tilec.diagnostics import CompileError as WarpCodegenValueError
from tilec.frontend.errors import fault as fault
from tilec.runtime.device import Graph as Graph
from tilec.warp.config import DeterministicMode as DeterministicMode
from tilec.warp.errors import WarpDeterminismError as WarpDeterminismError
from tilec.warp.host.ahead_of_time import compile_aot_module as compile_aot_module
from tilec.warp.host.ahead_of_time import get_cuda_supported_archs as get_cuda_supported_archs
from tilec.warp.host.arrays import array as array
from tilec.warp.host.arrays import fixedarray as fixedarray
from tilec.warp.host.copying import copy as copy
from tilec.warp.host.creation import clone as clone
from tilec.warp.host.creation import empty as empty
from tilec.warp.host.creation import empty_like as empty_like
from tilec.warp.host.creation import from_numpy as from_numpy
from tilec.warp.host.creation import full as full
from tilec.warp.host.creation import full_like as full_like
from tilec.warp.host.creation import ones as ones
from tilec.warp.host.creation import ones_like as ones_like
from tilec.warp.host.creation import zeros as zeros
from tilec.warp.host.creation import zeros_like as zeros_like
from tilec.warp.host.devices import Device as Device
from tilec.warp.host.devices import Event as Event
from tilec.warp.host.devices import ScopedDevice as ScopedDevice
from tilec.warp.host.devices import Stream as Stream
from tilec.warp.host.devices import get_cuda_device as get_cuda_device
from tilec.warp.host.devices import get_cuda_device_count as get_cuda_device_count
from tilec.warp.host.devices import get_cuda_devices as get_cuda_devices
from tilec.warp.host.devices import get_device as get_device
from tilec.warp.host.devices import get_devices as get_devices
from tilec.warp.host.devices import get_preferred_device as get_preferred_device
from tilec.warp.host.devices import is_cpu_available as is_cpu_available
from tilec.warp.host.devices import is_cuda_available as is_cuda_available
from tilec.warp.host.devices import is_device_available as is_device_available
from tilec.warp.host.devices import set_device as set_device
from tilec.warp.host.devices import synchronize as synchronize
from tilec.warp.host.devices import synchronize_device as synchronize_device
from tilec.warp.host.execution.graphs import ScopedCapture as ScopedCapture
from tilec.warp.host.execution.graphs import capture_begin as capture_begin
from tilec.warp.host.execution.graphs import capture_end as capture_end
from tilec.warp.host.execution.graphs import capture_if as capture_if
from tilec.warp.host.execution.graphs import capture_launch as capture_launch
from tilec.warp.host.execution.graphs import capture_while as capture_while
from tilec.warp.host.execution.machine import ScopedMempool as ScopedMempool
from tilec.warp.host.execution.machine import ScopedPeerAccess as ScopedMempoolAccess
from tilec.warp.host.execution.machine import ScopedPeerAccess as ScopedPeerAccess
from tilec.warp.host.execution.machine import can_access as can_access
from tilec.warp.host.execution.machine import get_cuda_driver_version as get_cuda_driver_version
from tilec.warp.host.execution.machine import get_cuda_toolkit_version as get_cuda_toolkit_version
from tilec.warp.host.execution.machine import get_libmathdx_version as get_libmathdx_version
from tilec.warp.host.execution.machine import get_mempool_release_threshold as get_mempool_release_threshold
from tilec.warp.host.execution.machine import get_mempool_used_mem_current as get_mempool_used_mem_current
from tilec.warp.host.execution.machine import get_mempool_used_mem_high as get_mempool_used_mem_high
from tilec.warp.host.execution.machine import get_suggested_block_size as get_suggested_block_size
from tilec.warp.host.execution.machine import is_conditional_graph_supported as is_conditional_graph_supported
from tilec.warp.host.execution.machine import is_cubql_available as is_cubql_available
from tilec.warp.host.execution.machine import is_mempool_enabled as is_mempool_enabled
from tilec.warp.host.execution.machine import is_mempool_supported as is_mempool_supported
from tilec.warp.host.execution.machine import is_peer_access_supported as is_mempool_access_enabled
from tilec.warp.host.execution.machine import is_peer_access_supported as is_mempool_access_supported
from tilec.warp.host.execution.machine import is_peer_access_supported as is_peer_access_enabled
from tilec.warp.host.execution.machine import is_peer_access_supported as is_peer_access_supported
from tilec.warp.host.execution.machine import print_diagnostics as print_diagnostics
from tilec.warp.host.execution.machine import set_mempool_enabled as set_mempool_enabled
from tilec.warp.host.execution.machine import set_mempool_release_threshold as set_mempool_release_threshold
from tilec.warp.host.execution.machine import set_peer_access_enabled as set_mempool_access_enabled
from tilec.warp.host.execution.machine import set_peer_access_enabled as set_peer_access_enabled
from tilec.warp.host.execution.precompiling import precompile as precompile
from tilec.warp.host.execution.reporting import Logger as Logger
from tilec.warp.host.execution.reporting import ScopedLogLevel as ScopedLogLevel
from tilec.warp.host.execution.reporting import ScopedLogger as ScopedLogger
from tilec.warp.host.execution.reporting import ScopedTimer as ScopedTimer
from tilec.warp.host.execution.reporting import get_logger as get_logger
from tilec.warp.host.execution.reporting import set_logger as set_logger
from tilec.warp.host.execution.streams import ScopedStream as ScopedStream
from tilec.warp.host.execution.streams import get_event_elapsed_time as get_event_elapsed_time
from tilec.warp.host.execution.streams import get_stream as get_stream
from tilec.warp.host.execution.streams import record_event as record_event
from tilec.warp.host.execution.streams import set_stream as set_stream
from tilec.warp.host.execution.streams import synchronize_event as synchronize_event
from tilec.warp.host.execution.streams import synchronize_stream as synchronize_stream
from tilec.warp.host.execution.streams import wait_event as wait_event
from tilec.warp.host.execution.streams import wait_stream as wait_stream
from tilec.warp.host.indexed_arrays import indexedarray as indexedarray
from tilec.warp.host.interop import device_from_torch as device_from_torch
from tilec.warp.host.interop import device_to_torch as device_to_torch
from tilec.warp.host.interop import dtype_from_torch as dtype_from_torch
from tilec.warp.host.interop import dtype_to_torch as dtype_to_torch
from tilec.warp.host.interop import from_dlpack as from_dlpack
from tilec.warp.host.interop import from_ptr as from_ptr
from tilec.warp.host.interop import from_torch as from_torch
from tilec.warp.host.interop import stream_from_torch as stream_from_torch
from tilec.warp.host.interop import stream_to_torch as stream_to_torch
from tilec.warp.host.interop import to_dlpack as to_dlpack
from tilec.warp.host.interop import to_torch as to_torch
from tilec.warp.host.kernels import Kernel as Kernel
from tilec.warp.host.kernels import kernel as kernel
from tilec.warp.host.kernels import overload as overload
from tilec.warp.host.launching import Launch as Launch
from tilec.warp.host.launching import launch as launch
from tilec.warp.host.launching import launch_tiled as launch_tiled
from tilec.warp.host.modules import Module as Module
from tilec.warp.host.modules import force_load as force_load
from tilec.warp.host.modules import get_module as get_module
from tilec.warp.host.modules import get_module_options as get_module_options
from tilec.warp.host.modules import load_module as load_module
from tilec.warp.host.modules import set_module_options as set_module_options
from tilec.warp.host.tape.tape import Tape as Tape
from tilec.warp.jet_spaces import JetSpace as JetSpace
from tilec.warp.jet_spaces import JetSpace2 as JetSpace2
from tilec.warp.language.syntax.derivatives import grad as grad
from tilec.warp.language.syntax.functions import UserFunction as Function
from tilec.warp.language.syntax.functions import func as func
from tilec.warp.language.syntax.functions import func_grad as func_grad
from tilec.warp.language.syntax.functions import func_replay as func_replay
from tilec.warp.language.syntax.natives import func_native as func_native
from tilec.warp.language.syntax.references import ref as ref
from tilec.warp.language.values.scalars import uint64 as handle
from tilec.warp.language.values.structs import struct as struct
from tilec.warp.types import dtype_from_numpy as dtype_from_numpy
from tilec.warp.types import dtype_to_numpy as dtype_to_numpy
from tilec.warp.utils.mapping import map as map

__all__ = [
    "Allocator", "Bvh", "BvhQuery", "BvhQueryTiled", "CaptureMode", "CompileError", "CudaManagedAllocator",
    "DeterministicMode", "Device", "DeviceLike", "E", "Event", "Float", "Function", "GLTextureResource", "Graph",
    "HALF_PI", "HashGrid", "HashGridQuery", "INF", "Int", "JaxCallableGraphMode", "JaxModulePreloadMode", "JetSpace",
    "JetSpace2", "Kernel", "LN10", "LN2", "LOG10E", "LOG2E", "LOG_DEBUG", "LOG_ERROR", "LOG_INFO", "LOG_WARNING",
    "Launch", "Logger", "MarchingCubes", "MemoryKind", "Mesh", "MeshQuery", "MeshQueryAABB", "MeshQueryAABBTiled",
    "MeshQueryPoint", "MeshQueryRay", "Module", "ModuleBuildOptions", "NAN", "PHI", "PI", "RegisteredGLBuffer",
    "Scalar", "ScopedAllocator", "ScopedCapture", "ScopedCudaProfiler", "ScopedDevice", "ScopedLogLevel",
    "ScopedLogger", "ScopedMemoryTracker", "ScopedMempool", "ScopedMempoolAccess", "ScopedPeerAccess", "ScopedStream",
    "ScopedTimer", "Stream", "TAU", "TIMING_ALL", "TIMING_GRAPH", "TIMING_KERNEL", "TIMING_KERNEL_BUILTIN",
    "TIMING_MEMCPY", "TIMING_MEMSET", "Tape", "Texture", "Texture1D", "Texture2D", "Texture3D", "TextureAddressMode",
    "TextureFilterMode", "TextureResourceFlags", "TimingResult", "Volume", "WarpCodegenAttributeError",
    "WarpCodegenError", "WarpCodegenIndexError", "WarpCodegenKeyError", "WarpCodegenTypeError", "WarpCodegenValueError",
    "WarpDeterminismError", "abs", "acos", "add", "add_inplace", "address", "address_of", "adjoint", "argmax", "argmin",
    "array", "array1d", "array2d", "array3d", "array4d", "array_store", "asin", "assign", "assign_copy",
    "assign_inplace", "atan", "atan2", "atomic_add", "atomic_and", "atomic_cas", "atomic_exch", "atomic_max",
    "atomic_min", "atomic_or", "atomic_sub", "atomic_xor", "autograd", "bfloat16", "bit_and", "bit_and_inplace",
    "bit_count", "bit_or", "bit_or_inplace", "bit_xor", "bit_xor_inplace", "block_dim", "bool", "breakpoint",
    "build_experimental", "bvh_get_group_root", "bvh_query_aabb", "bvh_query_aabb_tiled", "bvh_query_capsule",
    "bvh_query_next", "bvh_query_next_tiled", "bvh_query_ray", "bvh_query_ray_tiled", "bvh_query_sphere", "can_access",
    "capture_begin", "capture_debug_dot_print", "capture_end", "capture_if", "capture_launch", "capture_load",
    "capture_load_from_bytes", "capture_save", "capture_while", "cast", "cbrt", "ceil", "clamp",
    "clear_jax_callable_graph_cache", "clear_kernel_cache", "clear_lto_cache", "clone", "closest_point_edge_edge",
    "compile_aot_module", "config", "constant", "constants", "context", "copy", "copysign", "cos", "cosh", "cross",
    "cuda_profiler_start", "cuda_profiler_stop", "curlnoise", "cw_div", "cw_mul", "ddot", "degrees", "dense_chol",
    "dense_chol_batched", "dense_gemm", "dense_gemm_batched", "dense_solve", "dense_solve_batched", "dense_subs",
    "determinant", "device_from_jax", "device_from_paddle", "device_from_torch", "device_to_jax", "device_to_paddle",
    "device_to_torch", "diag", "div", "div_approx", "dot", "dtype_from_jax", "dtype_from_numpy", "dtype_from_paddle",
    "dtype_from_torch", "dtype_to_jax", "dtype_to_numpy", "dtype_to_paddle", "dtype_to_torch", "e", "eig3", "empty",
    "empty_like", "erf", "erfc", "erfcinv", "erfinv", "errors", "event_from_ipc_handle", "examples", "exp", "expect_eq",
    "expect_near", "expect_neq", "experimental", "extract", "fabricarray", "fabricarrayarray", "fault", "fem",
    "fixedarray", "float16", "float32", "float64", "floor", "floordiv", "force_load", "frac", "from_dlpack",
    "from_ipc_handle", "from_jax", "from_numpy", "from_paddle", "from_ptr", "from_torch", "full", "full_like", "func",
    "func_grad", "func_native", "func_replay", "geometry", "get_cpu_kernel_cache_key", "get_cuda_device",
    "get_cuda_device_count", "get_cuda_devices", "get_cuda_driver_version", "get_cuda_kernel_properties",
    "get_cuda_max_cluster_dim", "get_cuda_supported_archs", "get_cuda_toolkit_version", "get_device",
    "get_device_allocator", "get_devices", "get_diag", "get_event_elapsed_time", "get_libmathdx_version", "get_logger",
    "get_mempool_release_threshold", "get_mempool_used_mem_current", "get_mempool_used_mem_high", "get_module",
    "get_module_options", "get_preferred_device", "get_stream", "get_suggested_block_size", "grad", "half_pi", "handle",
    "hash_grid_point_id", "hash_grid_query", "hash_grid_query_next", "identity", "index", "indexedarray",
    "indexedarray1d", "indexedarray2d", "indexedarray3d", "indexedarray4d", "indexedfabricarray",
    "indexedfabricarrayarray", "indexref", "inf", "init", "int16", "int32", "int64", "int8", "intersect_tri_tri",
    "inverse", "inverse_approx", "invert", "is_conditional_graph_supported", "is_cpu_available", "is_cubql_available",
    "is_cuda_available", "is_device_available", "is_mempool_access_enabled", "is_mempool_access_supported",
    "is_mempool_enabled", "is_mempool_supported", "is_peer_access_enabled", "is_peer_access_supported", "isfinite",
    "isinf", "isnan", "iter_next", "jax_callable", "jax_experimental", "jax_kernel", "kernel", "launch", "launch_tiled",
    "len", "length", "length_sq", "lerp", "ln10", "ln2", "load", "load_aot_module", "load_module", "log", "log10",
    "log10e", "log2", "log2e", "lower_bound", "lshift", "map", "map_cuda_device", "mat", "mat22", "mat22b", "mat22d",
    "mat22f", "mat22h", "mat22i", "mat22l", "mat22s", "mat22ub", "mat22ui", "mat22ul", "mat22us", "mat33", "mat33b",
    "mat33d", "mat33f", "mat33h", "mat33i", "mat33l", "mat33s", "mat33ub", "mat33ui", "mat33ul", "mat33us", "mat44",
    "mat44b", "mat44d", "mat44f", "mat44h", "mat44i", "mat44l", "mat44s", "mat44ub", "mat44ui", "mat44ul", "mat44us",
    "matrix", "matrix_from_cols", "matrix_from_rows", "max", "mesh_eval_face_normal", "mesh_eval_position",
    "mesh_eval_velocity", "mesh_get", "mesh_get_bvh", "mesh_get_group_root", "mesh_get_index", "mesh_get_point",
    "mesh_get_velocity", "mesh_query_aabb", "mesh_query_aabb_next", "mesh_query_aabb_next_tiled",
    "mesh_query_aabb_tiled", "mesh_query_furthest_point_no_sign", "mesh_query_next", "mesh_query_point",
    "mesh_query_point_no_sign", "mesh_query_point_sign_normal", "mesh_query_point_sign_parity",
    "mesh_query_point_sign_winding_number", "mesh_query_ray", "mesh_query_ray_anyhit",
    "mesh_query_ray_count_intersections", "mesh_query_sphere", "min", "mod", "mul", "nan", "neg", "noise", "nonzero",
    "norm_huber", "norm_l1", "norm_l2", "norm_pseudo_huber", "normalize", "ones", "ones_like", "optim", "outer",
    "overload", "phi", "pi", "pnoise", "poisson", "pos", "pow", "precompile", "print", "print_diagnostics",
    "print_memory_report", "printf", "qr3", "quat", "quat_between_vectors", "quat_from_axis_angle", "quat_from_euler",
    "quat_from_matrix", "quat_identity", "quat_inverse", "quat_rotate", "quat_rotate_inv", "quat_rpy", "quat_slerp",
    "quat_to_axis_angle", "quat_to_euler", "quat_to_matrix", "quat_to_rpy", "quat_twist", "quat_twist_angle",
    "quat_twist_angle_signed", "quatd", "quaternion", "quatf", "quath", "radians", "rand_init", "randf", "randi",
    "randn", "randu", "record_event", "ref", "render", "rint", "round", "rshift", "sample_cdf", "sample_triangle",
    "sample_unit_cube", "sample_unit_disk", "sample_unit_hemisphere", "sample_unit_hemisphere_surface",
    "sample_unit_ring", "sample_unit_sphere", "sample_unit_sphere_surface", "sample_unit_square", "select",
    "set_cuda_allocator", "set_device", "set_device_allocator", "set_logger", "set_mempool_access_enabled",
    "set_mempool_enabled", "set_mempool_release_threshold", "set_module_options", "set_peer_access_enabled",
    "set_stream", "sign", "sin", "sinh", "skew", "smooth_normalize", "smoothstep", "sparse", "spatial_adjoint",
    "spatial_bottom", "spatial_cross", "spatial_cross_dual", "spatial_dot", "spatial_matrix", "spatial_matrixd",
    "spatial_matrixf", "spatial_matrixh", "spatial_top", "spatial_vector", "spatial_vectord", "spatial_vectorf",
    "spatial_vectorh", "sqrt", "static", "step", "store", "stream_from_paddle", "stream_from_torch", "stream_to_torch",
    "struct", "sub", "sub_inplace", "svd2", "svd3", "synchronize", "synchronize_device", "synchronize_event",
    "synchronize_stream", "tan", "tanh", "tau", "texture_sample", "tid", "tile", "tile_add_inplace", "tile_arange",
    "tile_argmax", "tile_argmin", "tile_assign", "tile_astype", "tile_atomic_add", "tile_atomic_add_indexed",
    "tile_axpy", "tile_bit_and_inplace", "tile_bit_or_inplace", "tile_bit_xor_inplace", "tile_broadcast",
    "tile_bvh_query_aabb", "tile_bvh_query_next", "tile_bvh_query_ray", "tile_cholesky", "tile_cholesky_inplace",
    "tile_cholesky_solve", "tile_cholesky_solve_inplace", "tile_diag_add", "tile_dot", "tile_empty", "tile_extract",
    "tile_fft", "tile_from_thread", "tile_full", "tile_ifft", "tile_ldlt", "tile_load", "tile_load_indexed",
    "tile_lower_solve", "tile_lower_solve_inplace", "tile_lu", "tile_map", "tile_matmul", "tile_max",
    "tile_mesh_query_aabb", "tile_mesh_query_aabb_next", "tile_min", "tile_ones", "tile_query_valid", "tile_randf",
    "tile_randi", "tile_reduce", "tile_reshape", "tile_scan_exclusive", "tile_scan_inclusive",
    "tile_scan_max_inclusive", "tile_scan_min_inclusive", "tile_scatter_add", "tile_scatter_masked",
    "tile_slice_indexed", "tile_sort", "tile_squeeze", "tile_stack", "tile_stack_clear", "tile_stack_count",
    "tile_stack_pop", "tile_stack_push", "tile_store", "tile_store_indexed", "tile_sub_inplace", "tile_sum",
    "tile_transpose", "tile_upper_solve", "tile_upper_solve_inplace", "tile_view", "tile_zeros", "timing_begin",
    "timing_end", "timing_print", "to_dlpack", "to_jax", "to_paddle", "to_torch", "trace", "transform",
    "transform_add_inplace", "transform_compose", "transform_decompose", "transform_expand", "transform_from_matrix",
    "transform_get_rotation", "transform_get_translation", "transform_identity", "transform_inverse",
    "transform_multiply", "transform_point", "transform_set_rotation", "transform_set_rotation_copy",
    "transform_set_translation", "transform_set_translation_copy", "transform_sub_inplace", "transform_to_matrix",
    "transform_twist", "transform_vector", "transform_wrench", "transformation", "transformd", "transformf",
    "transformh", "transpose", "trunc", "types", "uint16", "uint32", "uint64", "uint8", "unmap_cuda_device", "unot",
    "untile", "utils", "value", "vec", "vec2", "vec2b", "vec2d", "vec2f", "vec2h", "vec2i", "vec2l", "vec2s", "vec2ub",
    "vec2ui", "vec2ul", "vec2us", "vec3", "vec3b", "vec3d", "vec3f", "vec3h", "vec3i", "vec3l", "vec3s", "vec3ub",
    "vec3ui", "vec3ul", "vec3us", "vec4", "vec4b", "vec4d", "vec4f", "vec4h", "vec4i", "vec4l", "vec4s", "vec4ub",
    "vec4ui", "vec4ul", "vec4us", "vector", "velocity_at_point", "view", "volume_index_to_world",
    "volume_index_to_world_dir", "volume_lookup", "volume_lookup_f", "volume_lookup_i", "volume_lookup_index",
    "volume_lookup_v", "volume_sample", "volume_sample_f", "volume_sample_grad", "volume_sample_grad_f",
    "volume_sample_grad_index", "volume_sample_i", "volume_sample_index", "volume_sample_v", "volume_store",
    "volume_store_f", "volume_store_i", "volume_store_v", "volume_voxel_count", "volume_world_to_index",
    "volume_world_to_index_dir", "wait_event", "wait_stream", "where", "zeros", "zeros_like"
]

__version__: str

Allocator: Any
"""Not supported by tilec: wrap memory of your own with wp.array(ptr=...)"""

Bvh: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

BvhQuery: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

BvhQueryTiled: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

class CaptureMode(IntEnum):
    GLOBAL = 0
    THREAD_LOCAL = 1
    RELAXED = 2

CudaManagedAllocator: Any
"""Not supported by tilec: wrap memory of your own with wp.array(ptr=...)"""

DeviceLike: Any

E: float
"""2.71828"""

Float: Any

GLTextureResource: Any
"""Not supported by tilec: read the image from an array"""

HALF_PI: float
"""1.5708"""

HashGrid: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

HashGridQuery: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

INF: float
"""inf"""

Int: Any

class JaxCallableGraphMode(IntEnum):
    NONE = 0
    JAX = 1
    WARP = 2
    WARP_STAGED = 3
    WARP_STAGED_EX = 4

class JaxModulePreloadMode(IntEnum):
    NONE = 0
    CURRENT_DEVICE = 1
    ALL_DEVICES = 2

LN10: float
"""2.30259"""

LN2: float
"""0.693147"""

LOG10E: float
"""0.434294"""

LOG2E: float
"""1.4427"""

LOG_DEBUG: int

LOG_ERROR: int

LOG_INFO: int

LOG_WARNING: int

MarchingCubes: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

class MemoryKind(IntEnum):
    UNKNOWN = 0
    HOST = 1
    PINNED = 2
    CUDA_DEVICE = 3
    CUDA_MEMPOOL = 4
    CUDA_MANAGED = 5

Mesh: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

MeshQuery: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

MeshQueryAABB: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

MeshQueryAABBTiled: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

MeshQueryPoint: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

MeshQueryRay: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

ModuleBuildOptions: Any
"""Not supported by tilec: ship kernels with `tilec build`"""

NAN: float
"""nan"""

PHI: float
"""1.61803"""

PI: float
"""3.14159"""

RegisteredGLBuffer: Any
"""Not supported by tilec: read the image from an array"""

Scalar: Any

ScopedAllocator: Any
"""Not supported by tilec: wrap memory of your own with wp.array(ptr=...)"""

ScopedCudaProfiler: Any
"""Not supported by tilec: time work with wp.Event or wp.ScopedTimer"""

ScopedMemoryTracker: Any
"""Not supported by tilec: wrap memory of your own with wp.array(ptr=...)"""

TAU: float
"""6.28319"""

TIMING_ALL: int

TIMING_GRAPH: int

TIMING_KERNEL: int

TIMING_KERNEL_BUILTIN: int

TIMING_MEMCPY: int

TIMING_MEMSET: int

Texture: Any
"""Not supported by tilec: read the image from an array"""

Texture1D: Any
"""Not supported by tilec: read the image from an array"""

Texture2D: Any
"""Not supported by tilec: read the image from an array"""

Texture3D: Any
"""Not supported by tilec: read the image from an array"""

class TextureAddressMode(IntEnum):
    WRAP = 0
    CLAMP = 1
    MIRROR = 2
    BORDER = 3

class TextureFilterMode(IntEnum):
    CLOSEST = 0
    LINEAR = 1

class TextureResourceFlags(IntEnum):
    NONE = 0
    READ_ONLY = 1
    WRITE_DISCARD = 2
    SURFACE_LDST = 4
    TEXTURE_GATHER = 8

TimingResult: Any
"""Not supported by tilec: time work with wp.Event or wp.ScopedTimer"""

Volume: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

def abs(x: Any) -> Any:
    """Magnitude, of each component."""

def acos(x: Any) -> Any:
    """Inverse cosine. x is first clamped to [-1, 1], and the gradient is zero from there outward."""

def add(a: Any, b: Any) -> Any:
    """`a + b`."""

add_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

address: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def address_of(x: Any) -> Any:
    """The address of an element of an array, or of a field or component of one."""

adjoint: Any

def argmax(a: Any) -> Any:
    """The index of the first greatest component, as a uint32. NaN is ignored."""

def argmin(a: Any) -> Any:
    """The index of the first least component, as a uint32. NaN is ignored."""

array1d = array
"""`wp.array` with 1 dimension(s)."""

array2d = array
"""`wp.array` with 2 dimension(s)."""

array3d = array
"""`wp.array` with 3 dimension(s)."""

array4d = array
"""`wp.array` with 4 dimension(s)."""

array_store: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def asin(x: Any) -> Any:
    """Inverse sine. x is first clamped to [-1, 1], and the gradient is zero from there outward."""

assign: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

assign_copy: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

assign_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def atan(x: Any) -> Any:
    """Inverse tangent."""

def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y), given as (y, x)."""

def atomic_add(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
    """Add to an element of an array, atomically, and return its old value."""

def atomic_and(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
    """AND into an element of an array, atomically, and return its old value."""

def atomic_cas(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
    """If it holds the first of two values, put the second in an element of an array, atomically, and return its old
    value.
    """

def atomic_exch(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
    """Replace an element of an array, atomically, and return its old value."""

def atomic_max(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
    """Keep the greater in an element of an array, atomically, and return its old value."""

def atomic_min(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
    """Keep the lesser in an element of an array, atomically, and return its old value."""

def atomic_or(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
    """OR into an element of an array, atomically, and return its old value."""

def atomic_sub(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
    """Subtract from an element of an array, atomically, and return its old value."""

def atomic_xor(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
    """XOR into an element of an array, atomically, and return its old value."""

autograd: Any
"""Not supported by tilec: compare a tape's gradients with finite differences"""

bfloat16: Any
"""A scalar type. Calling it is a cast."""

def bit_and(a: Any, b: Any) -> Any:
    """`a & b`."""

bit_and_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def bit_count(x: Any) -> Any:
    """The number of ones in an integer's two's complement, as an int32."""

def bit_or(a: Any, b: Any) -> Any:
    """`a | b`."""

bit_or_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def bit_xor(a: Any, b: Any) -> Any:
    """`a ^ b`."""

bit_xor_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def block_dim() -> Any:
    """The number of threads in a block."""

bool: Any
"""A scalar type. Calling it is a cast."""

breakpoint: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

build_experimental: Any
"""Not supported by tilec: use @wp.func_native"""

bvh_get_group_root: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

bvh_query_aabb: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

bvh_query_aabb_tiled: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

bvh_query_capsule: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

bvh_query_next: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

bvh_query_next_tiled: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

bvh_query_ray: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

bvh_query_ray_tiled: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

bvh_query_sphere: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

capture_debug_dot_print: Any
"""Not supported by tilec: `tilec report` gives a kernel's registers, shared memory and clusters"""

capture_load: Any
"""Not supported by tilec: ship kernels with `tilec build`"""

capture_load_from_bytes: Any
"""Not supported by tilec: ship kernels with `tilec build`"""

capture_save: Any
"""Not supported by tilec: ship kernels with `tilec build`"""

def cast(a: Any, dtype: Any) -> Any:
    """The value of another type of the same size that has the same bits. Gradients follow scalars that stay whole."""

def cbrt(x: Any) -> Any:
    """Cube root."""

def ceil(x: Any) -> Any:
    """Round up."""

def clamp(x: Any, low: Any, high: Any) -> Any:
    """x, brought within [low, high]."""

clear_jax_callable_graph_cache: Any
"""Not supported by tilec: share arrays with others through DLPack"""

def clear_kernel_cache() -> None:
    """Does nothing: the cache is keyed by content, so no entry is ever stale."""

def clear_lto_cache() -> None:
    """Does nothing: the cache is keyed by content, so no entry is ever stale."""

def closest_point_edge_edge(p1: Any, q1: Any, p2: Any, q2: Any, epsilon: Any) -> Any:
    """How far along each segment they come closest, and their distance. One of square length `epsilon` is a point."""

def constant(x: Any) -> Any:
    """Returns its argument. Any number that a kernel captures is a constant, with or without this."""

def copysign(x: Any, y: Any) -> Any:
    """x with the sign of y."""

def cos(x: Any) -> Any:
    """Cosine."""

def cosh(x: Any) -> Any:
    """Hyperbolic cosine."""

def cross(a: Any, b: Any) -> Any:
    """The cross product of two 3-vectors."""

cuda_profiler_start: Any
"""Not supported by tilec: time work with wp.Event or wp.ScopedTimer"""

cuda_profiler_stop: Any
"""Not supported by tilec: time work with wp.Event or wp.ScopedTimer"""

def curlnoise(
    state: Any,
    xy: Any = None,
    octaves: Any = 1,
    lacunarity: Any = 2.0,
    gain: Any = 0.5,
    *,
    xyz: Any = None,
    xyzt: Any = None,
) -> Any:
    """A field with no divergence, at a vector. Octave n has the frequency `lacunarity**n` and the weight `gain**n`."""

def cw_div(a: Any, b: Any) -> Any:
    """Divide component by component."""

def cw_mul(a: Any, b: Any) -> Any:
    """Multiply component by component."""

def ddot(a: Any, b: Any) -> Any:
    """The sum of the products of matching components."""

def degrees(x: Any) -> Any:
    """Radians to degrees."""

dense_chol: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

dense_chol_batched: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

dense_gemm: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

dense_gemm_batched: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

dense_solve: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

dense_solve_batched: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

dense_subs: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def determinant(a: Any) -> Any:
    """The determinant of a square matrix of up to four rows."""

device_from_jax: Any
"""Not supported by tilec: share arrays with others through DLPack"""

device_from_paddle: Any
"""Not supported by tilec: share arrays with others through DLPack"""

device_to_jax: Any
"""Not supported by tilec: share arrays with others through DLPack"""

device_to_paddle: Any
"""Not supported by tilec: share arrays with others through DLPack"""

def diag(vec: Any) -> Any:
    """The matrix with this diagonal."""

def div(a: Any, b: Any) -> Any:
    """`a / b`. Integers give an integer, rounded toward zero."""

def div_approx(a: Any, b: Any) -> Any:
    """`a / b`, by the GPU's quicker and less exact instruction."""

def dot(a: Any, b: Any) -> Any:
    """The sum of the products of matching components."""

dtype_from_jax: Any
"""Not supported by tilec: share arrays with others through DLPack"""

dtype_from_paddle: Any
"""Not supported by tilec: share arrays with others through DLPack"""

dtype_to_jax: Any
"""Not supported by tilec: share arrays with others through DLPack"""

dtype_to_paddle: Any
"""Not supported by tilec: share arrays with others through DLPack"""

e: float
"""2.71828"""

def eig3(A: Any, Q: Any = None, d: Any = None) -> Any:
    """For a symmetric matrix, a rotation `Q` whose columns are eigenvectors, and their eigenvalues `d`, in no order."""

def erf(x: Any) -> Any:
    """The error function."""

def erfc(x: Any) -> Any:
    """`1 - erf(x)`, with all its digits in the tail."""

def erfcinv(x: Any) -> Any:
    """The inverse of `erfc`."""

def erfinv(x: Any) -> Any:
    """The inverse of `erf`."""

event_from_ipc_handle: Any
"""Not supported by tilec: share arrays with others through DLPack"""

examples: Any
"""Not supported by tilec: give the path of the asset"""

def exp(x: Any) -> Any:
    """e to the power x."""

def expect_eq(a: Any, b: Any) -> None:
    """Print a report if the values differ, and carry on."""

def expect_near(a: Any, b: Any, tolerance: Any = 1e-06) -> None:
    """Print a report if any components differ by more than the tolerance, and carry on."""

def expect_neq(a: Any, b: Any) -> None:
    """Print a report if the values are equal, and carry on."""

experimental: Any
"""Not supported by tilec: use @wp.func_native"""

extract: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

fabricarray: Any
"""Not supported by tilec: share arrays with others through DLPack"""

fabricarrayarray: Any
"""Not supported by tilec: share arrays with others through DLPack"""

fem: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

float16: Any
"""A scalar type. Calling it is a cast."""

float32: Any
"""A scalar type. Calling it is a cast."""

float64: Any
"""A scalar type. Calling it is a cast."""

def floor(x: Any) -> Any:
    """Round down."""

def floordiv(a: Any, b: Any) -> Any:
    """`a // b`, rounded down."""

def frac(x: Any) -> Any:
    """x less its whole part."""

from_ipc_handle: Any
"""Not supported by tilec: share arrays with others through DLPack"""

from_jax: Any
"""Not supported by tilec: share arrays with others through DLPack"""

from_paddle: Any
"""Not supported by tilec: share arrays with others through DLPack"""

geometry: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

get_cpu_kernel_cache_key: Any
"""Not supported by tilec: ship kernels with `tilec build`"""

get_cuda_kernel_properties: Any
"""Not supported by tilec: `tilec report` gives a kernel's registers, shared memory and clusters"""

get_cuda_max_cluster_dim: Any
"""Not supported by tilec: `tilec report` gives a kernel's registers, shared memory and clusters"""

get_device_allocator: Any
"""Not supported by tilec: wrap memory of your own with wp.array(ptr=...)"""

def get_diag(mat: Any) -> Any:
    """The diagonal of a square matrix."""

half_pi: float
"""1.5708"""

hash_grid_point_id: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

hash_grid_query: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

hash_grid_query_next: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

def identity(n: Any, dtype: Any) -> Any:
    """The identity matrix of size `n`."""

index: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

indexedarray1d = indexedarray
"""`wp.indexedarray` with 1 dimension(s)."""

indexedarray2d = indexedarray
"""`wp.indexedarray` with 2 dimension(s)."""

indexedarray3d = indexedarray
"""`wp.indexedarray` with 3 dimension(s)."""

indexedarray4d = indexedarray
"""`wp.indexedarray` with 4 dimension(s)."""

indexedfabricarray: Any
"""Not supported by tilec: share arrays with others through DLPack"""

indexedfabricarrayarray: Any
"""Not supported by tilec: share arrays with others through DLPack"""

indexref: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

inf: float
"""inf"""

def init() -> None:
    """Choose the device now. Everything else does so on first use."""

int16: Any
"""A scalar type. Calling it is a cast."""

int32: Any
"""A scalar type. Calling it is a cast."""

int64: Any
"""A scalar type. Calling it is a cast."""

int8: Any
"""A scalar type. Calling it is a cast."""

def intersect_tri_tri(v0: Any, v1: Any, v2: Any, u0: Any, u1: Any, u2: Any) -> Any:
    """1 if two triangles touch or overlap, even in one plane, and otherwise 0."""

def inverse(a: Any) -> Any:
    """The inverse of a square matrix of up to four rows, or zero if it is singular."""

def inverse_approx(a: Any) -> Any:
    """The inverse of a square matrix of up to four rows, or zero if it is singular."""

def invert(a: Any) -> Any:
    """`~a`."""

def isfinite(a: Any) -> Any:
    """Whether every component is finite."""

def isinf(a: Any) -> Any:
    """Whether any component is infinite."""

def isnan(a: Any) -> Any:
    """Whether any component is NaN."""

iter_next: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

jax_callable: Any
"""Not supported by tilec: share arrays with others through DLPack"""

jax_experimental: Any
"""Not supported by tilec: share arrays with others through DLPack"""

jax_kernel: Any
"""Not supported by tilec: share arrays with others through DLPack"""

def len(a: Any) -> Any:
    """The first extent of an array, tile, vector, matrix or tuple."""

def length(a: Any) -> Any:
    """The Euclidean length, even where its square is out of range. Its gradient at zero is zero."""

def length_sq(a: Any) -> Any:
    """The square of the Euclidean length."""

def lerp(a: Any, b: Any, t: Any) -> Any:
    """`a * (1 - t) + b * t`."""

ln10: float
"""2.30259"""

ln2: float
"""0.693147"""

load: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

load_aot_module: Any
"""Not supported by tilec: ship kernels with `tilec build`"""

def log(x: Any) -> Any:
    """Natural logarithm."""

def log10(x: Any) -> Any:
    """Logarithm to base 10."""

log10e: float
"""0.434294"""

def log2(x: Any) -> Any:
    """Logarithm to base 2."""

log2e: float
"""1.4427"""

def lower_bound(arr: Any, arr_begin: Any = None, arr_end: Any = None, value: Any = None) -> Any:
    """In a sorted array, or a range of one, the index of the first element not below a value, or else of the last."""

def lshift(a: Any, b: Any) -> Any:
    """`a << b`."""

map_cuda_device: Any
"""Not supported by tilec: share arrays with others through DLPack"""

def mat(shape: Any, dtype: Any) -> Any:
    """The type of a matrix with this `shape` and `dtype`."""

class mat22(Any):
    """A matrix of float32. With a suffix, of: `h` float16, `f` float32, `d` float64, `b` int8, `s` int16, `i` int32,
    `l` int64, `ub` uint8, `us` uint16, `ui` uint32, `ul` uint64.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22b(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22d(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22f(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22h(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22i(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22l(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22s(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22ub(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22ui(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22ul(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat22us(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33(Any):
    """A matrix of float32. With a suffix, of: `h` float16, `f` float32, `d` float64, `b` int8, `s` int16, `i` int32,
    `l` int64, `ub` uint8, `us` uint16, `ui` uint32, `ul` uint64.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33b(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33d(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33f(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33h(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33i(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33l(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33s(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33ub(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33ui(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33ul(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat33us(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44(Any):
    """A matrix of float32. With a suffix, of: `h` float16, `f` float32, `d` float64, `b` int8, `s` int16, `i` int32,
    `l` int64, `ub` uint8, `us` uint16, `ui` uint32, `ul` uint64.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44b(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44d(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44f(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44h(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44i(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44l(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44s(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44ub(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44ui(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44ul(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class mat44us(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def matrix(*values: Any, shape: Any = None, dtype: Any = None) -> Any:
    """A matrix of these entries, row by row, or of copies of one."""

def matrix_from_cols(*columns: Any) -> Any:
    """The matrix with these vectors as its columns."""

def matrix_from_rows(*rows: Any) -> Any:
    """The matrix with these vectors as its rows."""

def max(*values: Any, **named: Any) -> Any:
    """The greatest of several values, component by component; or of one vector's components. NaN is ignored."""

mesh_eval_face_normal: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_eval_position: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_eval_velocity: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_get: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_get_bvh: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_get_group_root: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_get_index: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_get_point: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_get_velocity: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_aabb: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_aabb_next: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_aabb_next_tiled: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_aabb_tiled: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_furthest_point_no_sign: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_next: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_point: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_point_no_sign: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_point_sign_normal: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_point_sign_parity: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_point_sign_winding_number: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_ray: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_ray_anyhit: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_ray_count_intersections: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

mesh_query_sphere: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

def min(*values: Any, **named: Any) -> Any:
    """The least of several values, component by component; or of one vector's components. NaN is ignored."""

def mod(a: Any, b: Any) -> Any:
    """`a % b`, with the sign of `a`."""

def mul(a: Any, b: Any) -> Any:
    """`a * b`; for matrices and quaternions, their product."""

nan: float
"""nan"""

def neg(x: Any) -> Any:
    """`-x`."""

def noise(state: Any, x: Any = None, *, xy: Any = None, xyz: Any = None, xyzt: Any = None) -> Any:
    """Perlin noise at a float, vec2, vec3 or vec4, with one cell to a unit."""

def nonzero(x: Any) -> Any:
    """0 for zero, and otherwise 1."""

def norm_huber(v: Any, delta: Any = 1.0) -> Any:
    """Half the square of the length up to `delta`, and a straight line from there."""

def norm_l1(v: Any) -> Any:
    """The sum of the magnitudes of the components."""

def norm_l2(a: Any) -> Any:
    """The Euclidean length, even where its square is out of range. Its gradient at zero is zero."""

def norm_pseudo_huber(v: Any, delta: Any = 1.0) -> Any:
    """`sqrt(delta ** 2 + length_sq(v))`."""

def normalize(a: Any) -> Any:
    """`a` over its length. A zero vector stays zero, and a zero quaternion becomes the identity."""

def outer(a: Any, b: Any) -> Any:
    """The matrix of all products of a component of `a` and one of `b`."""

phi: float
"""1.61803"""

pi: float
"""3.14159"""

def pnoise(
    state: Any,
    x: Any = None,
    px: Any = None,
    py: Any = None,
    pz: Any = None,
    pt: Any = None,
    **named: Any,
) -> Any:
    """`noise` that repeats along each axis, with these whole periods."""

def poisson(state: Any, lam: Any) -> Any:
    """A uint32 from the Poisson distribution whose mean is `lam`."""

def pos(x: Any) -> Any:
    """`+x`, which is x."""

def pow(x: Any, y: Any) -> Any:
    """x to the power y, exact for integers."""

def print(value: Any) -> None:
    """Print a string, scalar, vector or matrix from each thread, or a tile once for the block."""

print_memory_report: Any
"""Not supported by tilec: wrap memory of your own with wp.array(ptr=...)"""

def printf(fmt: str, *args: Any) -> None:
    """Print scalars and strings with a C format."""

def qr3(A: Any, Q: Any = None, R: Any = None) -> Any:
    """`A = Q * R`, for a rotation and an upper triangle. Only a matrix of full rank has a gradient."""

class quat(Any):
    """A quaternion of float32. With a suffix, of: `h` float16, `f` float32, `d` float64."""
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def quat_between_vectors(a: Any, b: Any) -> Any:
    """The least rotation that turns the direction of `a` into that of `b`."""

def quat_from_axis_angle(axis: Any, angle: Any) -> Any:
    """The rotation by `angle` about a unit axis."""

def quat_from_euler(e: Any, i: Any, j: Any, k: Any) -> Any:
    """The rotations about the fixed axes `i`, `j` and then `k`, where `e[n]` is the angle about axis `n`."""

def quat_from_matrix(mat: Any) -> Any:
    """The rotation of an orthonormal 3x3 matrix, or of the upper left of a 4x4."""

def quat_identity(dtype: Any = ...) -> Any:
    """The rotation that does nothing."""

def quat_inverse(quat: Any) -> Any:
    """The conjugate, which undoes a unit quaternion."""

def quat_rotate(quat: Any, vec: Any) -> Any:
    """Rotate a vector."""

def quat_rotate_inv(quat: Any, vec: Any) -> Any:
    """Rotate a vector the other way."""

def quat_rpy(roll: Any, pitch: Any, yaw: Any) -> Any:
    """The rotations about the fixed axes x, y and then z."""

def quat_slerp(a: Any, b: Any, t: Any) -> Any:
    """The rotation a fraction `t` of the shorter way from `a` to `b`."""

def quat_to_axis_angle(quat: Any, axis: Any = None, angle: Any = None) -> Any:
    """A rotation's unit axis, and its angle in [0, pi]. The axis of no rotation is zero."""

def quat_to_euler(q: Any, i: Any, j: Any, k: Any) -> Any:
    """The angles for `quat_from_euler`. If `k` is `i`, the third is in the place of the axis that is left out."""

def quat_to_matrix(quat: Any) -> Any:
    """The 3x3 matrix of a rotation."""

def quat_to_rpy(q: Any) -> Any:
    """The roll, pitch and yaw for `quat_rpy`, each within pi of zero."""

def quat_twist(axis: Any, q: Any) -> Any:
    """The part of a rotation that is about a unit axis."""

def quat_twist_angle(axis: Any, q: Any) -> Any:
    """The magnitude of the angle of `quat_twist`."""

def quat_twist_angle_signed(axis: Any, q: Any) -> Any:
    """The angle of `quat_twist`, by the right-hand rule."""

class quatd(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def quaternion(*values: Any, dtype: Any = None, **named: Any) -> Any:
    """A quaternion of four components, of a vector `ijk` and a `real` part, or of another's components."""

class quatf(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class quath(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def radians(x: Any) -> Any:
    """Degrees to radians."""

def rand_init(seed: Any, offset: Any = None) -> Any:
    """A state from a seed, and from an offset that tells one stream from another."""

def randf(state: Any, low: Any = None, high: Any = None) -> Any:
    """A float32 in [0, 1), or in [low, high)."""

def randi(state: Any, low: Any = None, high: Any = None) -> Any:
    """Any int32, or one in [low, high)."""

def randn(state: Any) -> Any:
    """A standard normal float32, from two draws."""

def randu(state: Any, low: Any = None, high: Any = None) -> Any:
    """Any uint32, or one in [low, high)."""

render: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

def rint(x: Any) -> Any:
    """Round to the nearest, with halves to even."""

def round(x: Any) -> Any:
    """Round to the nearest, with halves away from zero."""

def rshift(a: Any, b: Any) -> Any:
    """`a >> b`."""

def sample_cdf(state: Any, cdf: Any) -> Any:
    """An index, from the distribution that has these rising cumulative probabilities."""

def sample_triangle(state: Any) -> Any:
    """Two barycentric coordinates of a point that is uniform in a triangle."""

def sample_unit_cube(state: Any) -> Any:
    """A vec3 whose components are uniform in [-0.5, 0.5)."""

def sample_unit_disk(state: Any) -> Any:
    """A vec2 that is uniform inside the unit circle."""

def sample_unit_hemisphere(state: Any) -> Any:
    """A vec3 that is uniform inside the half of the unit sphere where z >= 0."""

def sample_unit_hemisphere_surface(state: Any) -> Any:
    """A vec3 that is uniform over the half of the unit sphere where z >= 0."""

def sample_unit_ring(state: Any) -> Any:
    """A vec2 that is uniform over the unit circle."""

def sample_unit_sphere(state: Any) -> Any:
    """A vec3 that is uniform inside the unit sphere."""

def sample_unit_sphere_surface(state: Any) -> Any:
    """A vec3 that is uniform over the unit sphere."""

def sample_unit_square(state: Any) -> Any:
    """A vec2 whose components are uniform in [-0.5, 0.5)."""

def select(cond: Any, value_if_false: Any, value_if_true: Any) -> Any:
    """The older form of `where`, with its choices in the other order."""

set_cuda_allocator: Any
"""Not supported by tilec: wrap memory of your own with wp.array(ptr=...)"""

set_device_allocator: Any
"""Not supported by tilec: wrap memory of your own with wp.array(ptr=...)"""

def sign(x: Any) -> Any:
    """-1 for negative x, and otherwise 1, even for zero."""

def sin(x: Any) -> Any:
    """Sine."""

def sinh(x: Any) -> Any:
    """Hyperbolic sine."""

def skew(vec: Any) -> Any:
    """The matrix that takes the cross product with `vec`."""

def smooth_normalize(v: Any, delta: Any = 1.0) -> Any:
    """`v` over its pseudo-Huber norm."""

def smoothstep(a: Any, b: Any, x: Any) -> Any:
    """A cubic that rises from 0 at `a` to 1 at `b`."""

sparse: Any
"""Not supported by tilec: keep the rows, columns and values in arrays, and write the kernels"""

def spatial_adjoint(r: Any, s: Any) -> Any:
    """The 6x6 matrix `[[r, 0], [s, r]]`, of 3x3 blocks."""

def spatial_bottom(svec: Any) -> Any:
    """The linear part."""

def spatial_cross(a: Any, b: Any) -> Any:
    """The cross product of two twists."""

def spatial_cross_dual(a: Any, b: Any) -> Any:
    """The cross product of a twist and a wrench."""

def spatial_dot(a: Any, b: Any) -> Any:
    """The dot product: for a wrench and a twist, their power."""

class spatial_matrix(Any):
    """A matrix of float32. With a suffix, of: `h` float16, `f` float32, `d` float64."""
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class spatial_matrixd(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class spatial_matrixf(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class spatial_matrixh(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def spatial_top(svec: Any) -> Any:
    """The angular part."""

class spatial_vector(Any):
    """A vector of float32. With a suffix, of: `h` float16, `f` float32, `d` float64."""
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class spatial_vectord(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class spatial_vectorf(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class spatial_vectorh(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def sqrt(x: Any) -> Any:
    """Square root."""

def static(expr: Any) -> Any:
    """Evaluate an expression while compiling, by Python's rules. It may choose a function, or prune an `if`."""

def step(x: Any) -> Any:
    """1 for negative x, and otherwise 0."""

store: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

stream_from_paddle: Any
"""Not supported by tilec: share arrays with others through DLPack"""

def sub(a: Any, b: Any) -> Any:
    """`a - b`."""

sub_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def svd2(A: Any, U: Any = None, sigma: Any = None, V: Any = None) -> Any:
    """`A = U * diag(sigma) * transpose(V)`, for orthogonal matrices. `sigma` falls, and is not negative."""

def svd3(A: Any, U: Any = None, sigma: Any = None, V: Any = None) -> Any:
    """`A = U * diag(sigma) * transpose(V)`, for rotations. `sigma` falls in magnitude, and its last has the sign."""

def tan(x: Any) -> Any:
    """Tangent."""

def tanh(x: Any) -> Any:
    """Hyperbolic tangent."""

tau: float
"""6.28319"""

texture_sample: Any
"""Not supported by tilec: read the image from an array"""

def tid() -> Any:
    """This thread's position in the grid: as many leading coordinates as are unpacked."""

class tile(Any):
    """A tile of one value from each thread: (block_dim,) of scalars, or with a vector's or matrix's axes in front.

    With `preserve_type` the elements keep the value's type. `wp.tile[T, M, N]` and `wp.tile(dtype=, shape=)` are types.
    """
    def __new__(
        cls,
        x: Any = None,
        preserve_type: _bool = False,
        *,
        dtype: Any = None,
        shape: Any = None,
        storage: str = 'register',
    ) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

tile_add_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def tile_arange(*args: Any, dtype: Any = ..., storage: str = 'register') -> Any:
    """A range as a tile, from one to three constants as for `range`. It is float32 unless `dtype` says otherwise."""

def tile_argmax(a: Any) -> Any:
    """The row-major position of the first greatest element, with shape (1,)."""

def tile_argmin(a: Any) -> Any:
    """The row-major position of the first least element, with shape (1,)."""

def tile_assign(dst: Any, src: Any, offset: Any = None) -> None:
    """Copy `src` into a box of `dst`, converting scalars. If they overlap, all of `src` is read first."""

def tile_astype(t: Any, dtype: Any) -> Any:
    """Cast each element. A float becomes an integer by rounding toward zero."""

def tile_atomic_add(a: Any, t: Any, offset: Any = None, bounds_check: _bool = True) -> Any:
    """Add to a window of an array, atomically for each element, and return the old values."""

def tile_atomic_add_indexed(a: Any, indices: Any, t: Any, offset: Any = None, axis: Any = 0) -> Any:
    """Scatter and add to an array, and return the old values. Repeated indices accumulate."""

def tile_axpy(alpha: Any, src: Any, dest: Any) -> None:
    """`dest += alpha * src`, in place."""

tile_bit_and_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

tile_bit_or_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

tile_bit_xor_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def tile_broadcast(a: Any, shape: Any) -> Any:
    """A view that repeats a tile to a larger shape, by NumPy's rules."""

tile_bvh_query_aabb: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

tile_bvh_query_next: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

tile_bvh_query_ray: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

def tile_cholesky(A: Any, fill_mode: str = 'lower') -> Any:
    """The L of A = L Lᵀ, or with "upper" the U of A = Uᵀ U. One triangle is read, and the other becomes zero."""

def tile_cholesky_inplace(A: Any, fill_mode: str = 'lower', zero_opposite: _bool = True) -> None:
    """Overwrite A with its Cholesky factor. Without `zero_opposite` the other triangle is left alone."""

def tile_cholesky_solve(L: Any, y: Any = None, fill_mode: str = 'lower', *, x: Any = None) -> Any:
    """Solve A x = y for a vector or matrix y, given the Cholesky factor of A."""

def tile_cholesky_solve_inplace(L: Any, y: Any, fill_mode: str = 'lower') -> None:
    """As `tile_cholesky_solve`, overwriting y."""

def tile_diag_add(a: Any, d: Any) -> Any:
    """A square tile with the vector `d` added to its diagonal."""

def tile_dot(a: Any, b: Any) -> Any:
    """The sum of the products of matching elements and components, with shape (1,)."""

def tile_empty(shape: Any, dtype: Any = ..., storage: str = 'register') -> Any:
    """A tile whose contents are undefined."""

def tile_extract(a: Any, *indices: Any) -> Any:
    """One element, which may differ between threads. Further indices pick a component, row or entry of it."""

def tile_fft(inout: Any) -> None:
    """The Fourier transform along the last axis, of any length, in place. 2-vectors are complex numbers."""

def tile_from_thread(shape: Any, value: Any, thread_idx: Any, storage: str = 'register') -> Any:
    """A tile filled with the value that one thread holds."""

def tile_full(shape: Any, value: Any, dtype: Any = None, storage: str = 'register') -> Any:
    """A tile with `value` in every element. A scalar is converted to `dtype`."""

def tile_ifft(inout: Any) -> None:
    """The inverse Fourier transform along the last axis, in place. It does not divide by the length."""

def tile_ldlt(A: Any, fill_mode: str = 'lower') -> Any:
    """`(ld, pivots, info)` by Bunch-Kaufman. A 2x2 block at k has -(p + 1) in both pivots, and swaps k + 1 with p."""

def tile_load(
    a: Any,
    shape: Any,
    offset: Any = None,
    storage: str = 'register',
    bounds_check: _bool = True,
    aligned: _bool = False,
) -> Any:
    """Read a window of an array. Without `bounds_check` it must lie inside; alignment is checked at each launch."""

def tile_load_indexed(
    a: Any,
    indices: Any,
    shape: Any,
    offset: Any = None,
    axis: Any = 0,
    storage: str = 'register',
) -> Any:
    """Gather from an array: along `axis`, position k reads `offset + indices[k]`."""

def tile_lower_solve(L: Any, y: Any) -> Any:
    """Solve L z = y for a lower triangle L. A zero pivot gives inf or NaN."""

def tile_lower_solve_inplace(L: Any, y: Any) -> None:
    """As `tile_lower_solve`, overwriting y."""

def tile_lu(A: Any) -> Any:
    """`(lu, pivots, info)`: unit L and U in one tile, the row swapped at each step, and the first zero pivot from 1."""

def tile_map(op: Any, a: Any, *args: Any, b: Any = None) -> Any:
    """Apply a builtin or a `@wp.func` to matching elements of tiles. An operand that is no tile goes to every call."""

def tile_matmul(
    a: Any,
    b: Any,
    out: Any = None,
    alpha: Any = 1.0,
    beta: Any = None,
    precision: str = 'default',
) -> Any:
    """`out = alpha * a @ b + beta * out`, summed in at least the precision of `out`. Without `out`, a new product.

    The tiles may differ in type. With `precision="tf32"`, float32 operands are rounded for the tensor cores.
    """

def tile_max(a: Any, axis: Any = None) -> Any:
    """The greatest element, with shape (1,), or along one axis. NaN is ignored."""

tile_mesh_query_aabb: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

tile_mesh_query_aabb_next: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

def tile_min(a: Any, axis: Any = None) -> Any:
    """The least element, with shape (1,), or along one axis. NaN is ignored."""

def tile_ones(shape: Any, dtype: Any = ..., storage: str = 'register') -> Any:
    """A tile of ones: in every component of a vector or matrix, but only in the first of a quaternion."""

tile_query_valid: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

def tile_randf(shape: Any, rng: Any, min: Any = None, max: Any = None, storage: str = 'register') -> Any:
    """A tile of random float32 in [0, 1), or in [min, max). `rng` is not advanced."""

def tile_randi(shape: Any, rng: Any, min: Any = None, max: Any = None, storage: str = 'register') -> Any:
    """A tile of random int32, within [min, max) if those are given. `rng` is not advanced."""

def tile_reduce(op: Any, a: Any, axis: Any = None) -> Any:
    """Fold a tile, or one axis of it, with a builtin or a `@wp.func`, in any order."""

def tile_reshape(t: Any, shape: Any) -> Any:
    """A view of a contiguous tile with another shape, in which one extent may be -1."""

def tile_scan_exclusive(a: Any) -> Any:
    """The sum of the elements before each one in the flattened tile, in its shape."""

def tile_scan_inclusive(a: Any) -> Any:
    """The running sum over the flattened tile, in its shape."""

def tile_scan_max_inclusive(a: Any) -> Any:
    """The running maximum over the flattened tile, in its shape. NaN is ignored."""

def tile_scan_min_inclusive(a: Any) -> Any:
    """The running minimum over the flattened tile, in its shape. NaN is ignored."""

def tile_scatter_add(a: Any, *indices_value_and_flag: Any, atomic: _bool = True, **named: Any) -> None:
    """Each thread with `has_value` adds its value to an element. Without `atomic`, no two may choose the same."""

def tile_scatter_masked(a: Any, *indices_value_and_flag: Any, **named: Any) -> None:
    """Each thread with `has_value` overwrites an element. No two may choose the same."""

def tile_slice_indexed(t: Any, indices: Any) -> Any:
    """What `t[indices, :]` means: a copy of the chosen rows, or columns for `t[:, indices]`. Negative ones wrap."""

def tile_sort(keys: Any, values: Any) -> None:
    """Sort the flattened keys in place, ascending with NaN last, and move the values with them. It is not stable."""

def tile_squeeze(t: Any, axis: Any = None) -> Any:
    """A view without the axes of length 1: all of them, or those that `axis` names."""

def tile_stack(capacity: Any, dtype: Any) -> Any:
    """An empty stack for the block. Outside a kernel this is the type of a function's parameter."""

def tile_stack_clear(s: Any) -> None:
    """Empty a stack."""

def tile_stack_count(s: Any) -> Any:
    """The number of values on a stack. Any thread may ask by itself."""

def tile_stack_pop(s: Any) -> Any:
    """Pop a value for each thread, and return it with its slot: zero and -1 if nothing was left."""

def tile_stack_push(s: Any, value: Any, has_value: Any) -> Any:
    """Push from each thread with `has_value`, and return its slot: -1 if it did not push or the stack was full."""

def tile_store(a: Any, t: Any, offset: Any = None, bounds_check: _bool = True, aligned: _bool = False) -> None:
    """Overwrite a window of an array."""

def tile_store_indexed(a: Any, indices: Any, t: Any, offset: Any = None, axis: Any = 0) -> None:
    """Scatter to an array. Of several writes to one element, any may win."""

tile_sub_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def tile_sum(a: Any, axis: Any = None) -> Any:
    """The sum of a tile, with shape (1,), or along one axis. Half-precision floats are summed in float32."""

def tile_transpose(a: Any) -> Any:
    """The transpose of a 2-D tile, as a view."""

def tile_upper_solve(U: Any, z: Any) -> Any:
    """Solve U x = z for an upper triangle U. A zero pivot gives inf or NaN."""

def tile_upper_solve_inplace(U: Any, z: Any) -> None:
    """As `tile_upper_solve`, overwriting z."""

def tile_view(t: Any, offset: Any, shape: Any = None) -> Any:
    """With `shape`, the box at `offset`. Without, integers in `offset` drop their axes and slices keep them."""

def tile_zeros(shape: Any, dtype: Any = ..., storage: str = 'register') -> Any:
    """A tile of zeros."""

timing_begin: Any
"""Not supported by tilec: time work with wp.Event or wp.ScopedTimer"""

timing_end: Any
"""Not supported by tilec: time work with wp.Event or wp.ScopedTimer"""

timing_print: Any
"""Not supported by tilec: time work with wp.Event or wp.ScopedTimer"""

to_jax: Any
"""Not supported by tilec: share arrays with others through DLPack"""

to_paddle: Any
"""Not supported by tilec: share arrays with others through DLPack"""

def trace(a: Any) -> Any:
    """The sum of the diagonal of a square matrix."""

class transform(Any):
    """A transform of float32. With a suffix, of: `h` float16, `f` float32, `d` float64."""
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

transform_add_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def transform_compose(position: Any, rotation: Any, scale: Any) -> Any:
    """The 4x4 matrix that scales, then rotates, then translates."""

def transform_decompose(m: Any) -> Any:
    """The position, rotation and scale for `transform_compose`. A reflection has a negative first scale."""

def transform_expand(t: Any) -> Any:
    """The transform of float32 with these seven components."""

def transform_from_matrix(mat: Any) -> Any:
    """The transform of a rigid 4x4 matrix."""

def transform_get_rotation(xform: Any) -> Any:
    """The rotation of a transform."""

def transform_get_translation(xform: Any) -> Any:
    """The translation of a transform."""

def transform_identity(dtype: Any = ...) -> Any:
    """The transform that does nothing."""

def transform_inverse(xform: Any) -> Any:
    """The transform that undoes this one."""

def transform_multiply(a: Any, b: Any) -> Any:
    """The transform that applies `b`, then `a`."""

def transform_point(xform: Any = None, point: Any = None, *, mat: Any = None) -> Any:
    """Rotate and translate a point, by a transform or a 4x4 matrix."""

def transform_set_rotation(xform: Any, q: Any) -> None:
    """`xform.q = q`."""

transform_set_rotation_copy: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def transform_set_translation(xform: Any, p: Any) -> None:
    """`xform.p = p`."""

transform_set_translation_copy: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

transform_sub_inplace: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

def transform_to_matrix(xform: Any) -> Any:
    """The 4x4 matrix of a transform."""

def transform_twist(t: Any, x: Any) -> Any:
    """A twist, in the frame that `t` leads to."""

def transform_vector(xform: Any = None, vec: Any = None, *, mat: Any = None) -> Any:
    """Rotate a direction by a transform, or multiply it by the upper left of a 4x4 matrix."""

def transform_wrench(t: Any, x: Any) -> Any:
    """A wrench, in the frame that `t` leads to."""

def transformation(*values: Any, dtype: Any = None, **named: Any) -> Any:
    """A transform of a translation `p` and a rotation `q`, or of seven components."""

class transformd(Any):
    """A translation `p`, then a rotation `q`. With neither, it is zero in a kernel and the identity on the host."""
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class transformf(Any):
    """A translation `p`, then a rotation `q`. With neither, it is zero in a kernel and the identity on the host."""
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class transformh(Any):
    """A translation `p`, then a rotation `q`. With neither, it is zero in a kernel and the identity on the host."""
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def transpose(a: Any) -> Any:
    """The transpose of a matrix."""

def trunc(x: Any) -> Any:
    """Round toward zero."""

uint16: Any
"""A scalar type. Calling it is a cast."""

uint32: Any
"""A scalar type. Calling it is a cast."""

uint64: Any
"""A scalar type. Calling it is a cast."""

uint8: Any
"""A scalar type. Calling it is a cast."""

unmap_cuda_device: Any
"""Not supported by tilec: share arrays with others through DLPack"""

def unot(a: Any) -> Any:
    """`not a`."""

def untile(a: Any) -> Any:
    """This thread's element, vector or matrix of a tile whose last extent is `block_dim`. It undoes `tile`."""

def value(x: Any) -> Any:
    """`+x`, which is x."""

def vec(length: Any, dtype: Any) -> Any:
    """The type of a vector with this `length` and `dtype`."""

class vec2(Any):
    """A vector of float32. With a suffix, of: `h` float16, `f` float32, `d` float64, `b` int8, `s` int16, `i` int32,
    `l` int64, `ub` uint8, `us` uint16, `ui` uint32, `ul` uint64.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2b(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2d(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2f(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2h(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2i(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2l(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2s(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2ub(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2ui(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2ul(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec2us(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3(Any):
    """A vector of float32. With a suffix, of: `h` float16, `f` float32, `d` float64, `b` int8, `s` int16, `i` int32,
    `l` int64, `ub` uint8, `us` uint16, `ui` uint32, `ul` uint64.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3b(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3d(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3f(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3h(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3i(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3l(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3s(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3ub(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3ui(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3ul(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec3us(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4(Any):
    """A vector of float32. With a suffix, of: `h` float16, `f` float32, `d` float64, `b` int8, `s` int16, `i` int32,
    `l` int64, `ub` uint8, `us` uint16, `ui` uint32, `ul` uint64.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4b(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4d(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4f(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4h(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4i(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4l(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4s(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4ub(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4ui(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4ul(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class vec4us(Any):
    """Built from nothing (zeros), one scalar (for every component), or scalars and vectors that fill it in order.

    Components may be named, as in `vec3(z=1.0)`, and those left out are then zero.
    """
    def __new__(cls, *values: Any, **named: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

def vector(*values: Any, length: Any = None, dtype: Any = None) -> Any:
    """A vector of these components, or `length` copies of one."""

def velocity_at_point(qd: Any, r: Any) -> Any:
    """The velocity of the point at `r` from the origin of the twist `qd`."""

view: Any
"""Not supported by tilec: use subscripts, and tiles for dense algebra"""

volume_index_to_world: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_index_to_world_dir: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_lookup: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_lookup_f: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_lookup_i: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_lookup_index: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_lookup_v: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_sample: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_sample_f: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_sample_grad: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_sample_grad_f: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_sample_grad_index: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_sample_i: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_sample_index: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_sample_v: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_store: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_store_f: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_store_i: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_store_v: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_voxel_count: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_world_to_index: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

volume_world_to_index_dir: Any
"""Not supported by tilec: tilec compiles tile kernels, and has none of Warp's geometric structures"""

def where(cond: Any, value_if_true: Any, value_if_false: Any) -> Any:
    """One of two values of the same type. Both are evaluated."""
