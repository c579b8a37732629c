"""Warp's tile dialect: `import tilec.warp as wp`.

language/    values, builtins, and what Python's syntax means in a kernel
lowering/    the program for each form of launch
host/        arrays, devices, launches, the tape and graphs
"""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from __future__ import annotations

from importlib import import_module as _import_module
from typing import Any

from tilec.warp import config, types
from tilec.warp import libraries as _libraries
from tilec.warp.config import DeterministicMode
from tilec.warp.constants import *
from tilec.warp.errors import *
from tilec.warp.host.ahead_of_time import compile_aot_module, get_cuda_supported_archs
from tilec.warp.host.arrays import array, array1d, array2d, array3d, array4d, fixedarray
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
    get_mempool_used_mem_current,
    get_mempool_used_mem_high,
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
from tilec.warp.host.execution.precompiling import precompile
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
from tilec.warp.jet_spaces import JetSpace, JetSpace2
from tilec.warp.language.builtins import BUILTINS as _BUILTINS
from tilec.warp.language.builtins.vectors import SUFFIXED_TYPES as _SUFFIXED_TYPES
from tilec.warp.language.syntax.derivatives import grad
from tilec.warp.language.syntax.functions import UserFunction as Function
from tilec.warp.language.syntax.functions import func, func_grad, func_replay
from tilec.warp.language.syntax.natives import func_native
from tilec.warp.language.syntax.references import ref
from tilec.warp.language.syntax.subscripts import Adjoints as _Adjoints
from tilec.warp.language.values.structs import struct
from tilec.warp.types import dtype_from_numpy, dtype_to_numpy

__version__ = config.version
DeviceLike = Device | str | None
handle = _BUILTINS.entries["uint64"].value
adjoint = _Adjoints()
Scalar = Float = Int = Any  # for generic parameters
_libraries.install()
_ON_DEMAND = ("_src", "context", "optim", "utils")  # submodules that most programs never use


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
    raise AttributeError(f"module 'warp' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *_BUILTINS.entries, *_SUFFIXED_TYPES, *_ON_DEMAND, "map"})
