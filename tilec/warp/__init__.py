"""Warp's tile dialect: `import tilec.warp as wp`.

language/    values, builtins, and what Python's syntax means in a kernel
lowering/    the program for each form of launch
host/        arrays, devices, launches, the tape and graphs
"""

# ruff: noqa: F401, F403

from __future__ import annotations

from importlib import import_module as _import_module
from typing import Any

from tilec.warp import config, types
from tilec.warp import libraries as _libraries
from tilec.warp.config import DeterministicMode
from tilec.warp.constants import *
from tilec.warp.errors import *
from tilec.warp.host.ahead_of_time import compile_aot_module, get_cuda_supported_archs
from tilec.warp.host.arrays import array, array1d, array2d, array3d, array4d
from tilec.warp.host.copying import copy
from tilec.warp.host.creation import (
    clone,
    empty,
    empty_like,
    from_numpy,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from tilec.warp.host.devices import (
    Device,
    Event,
    ScopedDevice,
    Stream,
    get_cuda_device,
    get_cuda_device_count,
    get_cuda_devices,
    get_device,
    get_devices,
    get_preferred_device,
    is_cpu_available,
    is_cuda_available,
    is_device_available,
    set_device,
    synchronize,
    synchronize_device,
)
from tilec.warp.host.execution.graphs import (
    Graph,
    ScopedCapture,
    capture_begin,
    capture_end,
    capture_if,
    capture_launch,
    capture_while,
)
from tilec.warp.host.execution.machine import (
    ScopedMempool,
    ScopedMempoolAccess,
    ScopedPeerAccess,
    can_access,
    get_cuda_driver_version,
    get_cuda_toolkit_version,
    get_libmathdx_version,
    get_mempool_release_threshold,
    get_suggested_block_size,
    is_conditional_graph_supported,
    is_cubql_available,
    is_mempool_access_enabled,
    is_mempool_access_supported,
    is_mempool_enabled,
    is_mempool_supported,
    is_peer_access_enabled,
    is_peer_access_supported,
    print_diagnostics,
    set_mempool_access_enabled,
    set_mempool_enabled,
    set_mempool_release_threshold,
    set_peer_access_enabled,
)
from tilec.warp.host.execution.reporting import (
    Logger,
    ScopedLogger,
    ScopedLogLevel,
    ScopedTimer,
    get_logger,
    set_logger,
)
from tilec.warp.host.execution.streams import (
    ScopedStream,
    get_event_elapsed_time,
    get_stream,
    record_event,
    set_stream,
    synchronize_event,
    synchronize_stream,
    wait_event,
    wait_stream,
)
from tilec.warp.host.indexed_arrays import indexedarray, indexedarray1d, indexedarray2d, indexedarray3d, indexedarray4d
from tilec.warp.host.interop import (
    device_from_torch,
    device_to_torch,
    dtype_from_torch,
    dtype_to_torch,
    from_dlpack,
    from_ptr,
    from_torch,
    stream_from_torch,
    stream_to_torch,
    to_dlpack,
    to_torch,
)
from tilec.warp.host.kernels import Kernel, kernel, overload
from tilec.warp.host.launching import Launch, launch, launch_tiled
from tilec.warp.host.modules import Module, force_load, get_module, get_module_options, load_module, set_module_options
from tilec.warp.host.tape.tape import Tape
from tilec.warp.language.builtins import BUILTINS as _BUILTINS
from tilec.warp.language.builtins.unsupported import absent as _absent
from tilec.warp.language.builtins.vectors import SUFFIXED_TYPES as _SUFFIXED_TYPES
from tilec.warp.language.syntax.derivatives import grad
from tilec.warp.language.syntax.functions import UserFunction as Function
from tilec.warp.language.syntax.functions import func, func_grad, func_replay
from tilec.warp.language.syntax.references import ref
from tilec.warp.language.syntax.subscripts import Adjoints as _Adjoints
from tilec.warp.language.values.structs import struct
from tilec.warp.types import dtype_from_numpy, dtype_to_numpy

__version__ = config.version
DeviceLike = Device | str | None
adjoint = _Adjoints()
Scalar = Float = Int = Any  # for generic parameters
_libraries.install()
_ON_DEMAND = ("_src", "optim", "utils")  # submodules that most programs never use
_COMING = """Event Logger ScopedLogLevel ScopedLogger ScopedMempool ScopedMempoolAccess ScopedPeerAccess
WarpCodegenAttributeError WarpCodegenError WarpCodegenIndexError WarpCodegenKeyError
WarpCodegenTypeError WarpCodegenValueError WarpDeterminismError add_inplace address address_of
argmax argmin array_store assign assign_copy assign_inplace bit_and_inplace bit_count bit_or_inplace
bit_xor_inplace breakpoint can_access capture_debug_dot_print capture_if capture_while cast
clear_lto_cache closest_point_edge_edge curlnoise dense_chol dense_chol_batched dense_gemm
dense_gemm_batched dense_solve dense_solve_batched dense_subs div_approx eig3 erfc erfcinv erfinv
extract fixedarray force_load from_ptr get_cuda_device get_cuda_driver_version
get_cuda_kernel_properties get_cuda_max_cluster_dim get_cuda_toolkit_version get_event_elapsed_time
get_libmathdx_version get_logger get_mempool_release_threshold get_suggested_block_size handle index
indexref intersect_tri_tri inverse_approx is_conditional_graph_supported is_cubql_available
is_device_available is_mempool_access_enabled is_mempool_access_supported is_mempool_enabled
is_mempool_supported is_peer_access_enabled is_peer_access_supported iter_next load lower_bound map
noise norm_huber norm_l1 norm_pseudo_huber pnoise poisson pos print_diagnostics qr3
quat_between_vectors quat_from_euler quat_from_matrix quat_rpy quat_slerp quat_to_axis_angle
quat_to_euler quat_to_rpy quat_twist quat_twist_angle quat_twist_angle_signed quaternion
record_event ref sample_cdf sample_triangle sample_unit_cube sample_unit_disk sample_unit_hemisphere
sample_unit_hemisphere_surface sample_unit_ring sample_unit_sphere sample_unit_square set_logger
set_mempool_access_enabled set_mempool_enabled set_mempool_release_threshold set_peer_access_enabled
smooth_normalize spatial_adjoint spatial_bottom spatial_cross spatial_cross_dual spatial_dot
spatial_top store stream_to_torch sub_inplace svd2 svd3 synchronize_event tile_add_inplace
tile_bit_and_inplace tile_bit_or_inplace tile_bit_xor_inplace tile_sub_inplace to_dlpack
transform_add_inplace transform_compose transform_decompose transform_expand transform_from_matrix
transform_set_rotation transform_set_rotation_copy transform_set_translation
transform_set_translation_copy transform_sub_inplace transform_to_matrix transform_twist
transform_wrench transformation unot utils value velocity_at_point view wait_event wait_stream optim"""


def init() -> None:
    """Choose the device now. Everything else does so on first use."""
    get_device()


def clear_kernel_cache() -> None:
    """Does nothing: the cache is keyed by content, so no entry is ever stale."""


clear_lto_cache = clear_kernel_cache


def __getattr__(name: str) -> Any:
    if name in _SUFFIXED_TYPES:
        return _SUFFIXED_TYPES[name]
    if name in _BUILTINS.entries:
        return _BUILTINS.entries[name].value
    if name in _ON_DEMAND:
        return _import_module(f"{__name__}.{name}")
    if name == "map":
        return _import_module(f"{__name__}.utils.mapping").map
    if name in _COMING.split():
        return _absent(f"wp.{name}", "")
    raise AttributeError(f"module 'warp' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *_BUILTINS.entries, *_SUFFIXED_TYPES, *_ON_DEMAND, "map"})
