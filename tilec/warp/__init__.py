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
    ScopedDevice,
    ScopedStream,
    Stream,
    get_cuda_device_count,
    get_cuda_devices,
    get_device,
    get_devices,
    get_preferred_device,
    get_stream,
    is_cpu_available,
    is_cuda_available,
    set_device,
    set_stream,
    synchronize,
    synchronize_device,
    synchronize_stream,
)
from tilec.warp.host.graphs import Graph, ScopedCapture, ScopedTimer, capture_begin, capture_end, capture_launch
from tilec.warp.host.indexed_arrays import indexedarray, indexedarray1d, indexedarray2d, indexedarray3d, indexedarray4d
from tilec.warp.host.interop import (
    device_from_torch,
    device_to_torch,
    dtype_from_torch,
    dtype_to_torch,
    from_dlpack,
    from_torch,
    stream_from_torch,
    to_torch,
)
from tilec.warp.host.kernels import Kernel, kernel, overload
from tilec.warp.host.launching import Launch, launch, launch_tiled
from tilec.warp.host.modules import Module, get_module, get_module_options, load_module, set_module_options
from tilec.warp.host.tape.tape import Tape
from tilec.warp.language.builtins import BUILTINS as _BUILTINS
from tilec.warp.language.builtins.unsupported import absent as _absent
from tilec.warp.language.builtins.vectors import SUFFIXED_TYPES as _SUFFIXED_TYPES
from tilec.warp.language.syntax.derivatives import grad
from tilec.warp.language.syntax.functions import UserFunction as Function
from tilec.warp.language.syntax.functions import func, func_grad
from tilec.warp.language.syntax.subscripts import Adjoints as _Adjoints
from tilec.warp.language.values.structs import struct
from tilec.warp.types import dtype_from_numpy, dtype_to_numpy

__version__ = config.version
DeviceLike = Device | str | None
adjoint = _Adjoints()
Scalar = Float = Int = Any  # for generic parameters
_libraries.install()
_ON_DEMAND = ("_src",)  # submodules that most programs never use
_COMING = """Event ScopedMempool handle ref fixedarray capture_if capture_while utils optim erfc lower_bound argmax argmin
svd3 eig3 qr3 spatial_top spatial_bottom"""


def init() -> None:
    """Choose the device now. Everything else does so on first use."""
    get_device()


def clear_kernel_cache() -> None:
    """Does nothing: the cache is keyed by content, so no entry is ever stale."""


def __getattr__(name: str) -> Any:
    if name in _SUFFIXED_TYPES:
        return _SUFFIXED_TYPES[name]
    if name in _BUILTINS.entries:
        return _BUILTINS.entries[name].value
    if name in _ON_DEMAND:
        return _import_module(f"{__name__}.{name}")
    if name in _COMING.split():
        return _absent(f"wp.{name}", "")
    raise AttributeError(f"module 'warp' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *_BUILTINS.entries, *_SUFFIXED_TYPES})
