"""What libraries ask about the machine before they choose how to launch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilec import runtime
from tilec.diagnostics import UnsupportedError
from tilec.runtime.cuda import libcuda, nodes
from tilec.targets.architectures import multiprocessor
from tilec.toolchain import nvrtc
from tilec.warp.host.devices import get_device, get_devices
from tilec.warp.host.modules import DEFAULT_BLOCK_DIM


def get_cuda_toolkit_version() -> tuple[int, int]:
    """The version of NVRTC."""
    return nvrtc.version()


def get_cuda_driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver serves. The emulator serves NVRTC's."""
    return libcuda.driver_version() if runtime.gpu_count() else nvrtc.version()


def get_libmathdx_version() -> None:
    """None: tilec has its own GEMMs, solvers and transforms."""


def is_cubql_available() -> bool:
    """False: it builds BVHs."""
    return False


def is_conditional_graph_supported() -> bool:
    """Whether a graph can hold `capture_if` and `capture_while`."""
    return not runtime.gpu_count() or libcuda.driver_version() >= nodes.FIRST_CUDA


def get_suggested_block_size(kernel: Any, device: Any = None) -> tuple[int, int]:
    """A block size, and the most such blocks that the device holds. tilec fits a kernel to any size, so it is 256."""
    if (place := get_device(device)).is_cpu:
        return 1, 1
    return DEFAULT_BLOCK_DIM, place.sm_count * (multiprocessor(place.native.arch).threads // DEFAULT_BLOCK_DIM)


def print_diagnostics() -> None:
    """Print the versions and the devices. `tilec doctor` says more."""
    print("tilec, with NVRTC {}.{}".format(*nvrtc.version()))
    for device in get_devices():
        print(f"  {device}: {device.name}")


# Warp can allocate inside a graph only from a memory pool. tilec always can, so these settings are only remembered.


def is_mempool_supported(device: Any) -> bool:
    return get_device(device).is_mempool_supported


def is_mempool_enabled(device: Any) -> bool:
    return get_device(device).is_mempool_enabled


def set_mempool_enabled(device: Any, enable: bool) -> None:
    get_device(device).is_mempool_enabled = enable


def get_mempool_release_threshold(device: Any = None) -> float:
    return get_device(device).mempool_release_threshold


def set_mempool_release_threshold(device: Any, threshold: float) -> None:
    get_device(device).mempool_release_threshold = threshold


def get_mempool_used_mem_current(device: Any = None) -> int:
    """The bytes in the device's arrays."""
    return get_device(device).used_bytes


def get_mempool_used_mem_high(device: Any = None) -> int:
    """The most bytes that its arrays have held at once."""
    return get_device(device).most_used_bytes


@contextmanager
def ScopedMempool(device: Any, enable: bool) -> Iterator[None]:
    before = is_mempool_enabled(device)
    set_mempool_enabled(device, enable)
    try:
        yield
    finally:
        set_mempool_enabled(device, before)


# A kernel takes only arrays of its own device.


def can_access(device: Any, resource: Any) -> bool:
    return get_device(device).can_access(resource.device)


def is_peer_access_supported(target_device: Any, peer_device: Any) -> bool:
    return get_device(peer_device).can_access(target_device)


def set_peer_access_enabled(target_device: Any, peer_device: Any, enable: bool) -> None:
    if enable and not is_peer_access_supported(target_device, peer_device):
        raise UnsupportedError("a kernel cannot reach another device's arrays", hint="move them with wp.copy")


@contextmanager
def ScopedPeerAccess(target_device: Any, peer_device: Any, enable: bool) -> Iterator[None]:
    set_peer_access_enabled(target_device, peer_device, enable)
    yield


is_peer_access_enabled = is_mempool_access_supported = is_mempool_access_enabled = is_peer_access_supported
set_mempool_access_enabled, ScopedMempoolAccess = set_peer_access_enabled, ScopedPeerAccess
