"""What the algorithms share: checks of their arguments, flat views of them, and workspaces."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import tilec.warp as wp
from tilec.warp.host.launching import ArgumentError
from tilec.warp.host.tape import writes
from tilec.warp.host.tape.regions import Backing
from tilec.warp.types import type_scalar_type, type_size_in_bytes

THREADS = 256
FLOATS = (wp.float32, wp.float64)


def require(condition: object, message: str) -> None:
    if not condition:
        raise ArgumentError(message)


def require_one_device(*arrays: Any) -> None:
    for each in arrays:
        if not isinstance(each, wp.array):
            raise ArgumentError(f"expected a wp.array, but got {type(each).__name__}")
        require(each.device.native is arrays[0].device.native, "the arrays must be on one device")


def require_type(what: str, dtype: Any, allowed: Collection[Any]) -> None:
    if dtype not in allowed:
        raise ArgumentError(f"{what} must be of {', '.join(kind.__name__ for kind in allowed)}, not {dtype.__name__}")


def is_taped(*arrays: wp.array) -> bool:
    """Whether a tape is recording, and wants a gradient of one of these."""
    return writes.recording is not None and any(a.requires_grad and a.dtype._parts_[0].dtype.is_float for a in arrays)


def scalars(whole: wp.array, shape: tuple[int, ...]) -> wp.array:
    """A dense array's components in another shape."""
    require(whole.is_contiguous, "an array of several axes, and its gradient, must be contiguous here")
    view = whole._alias(shape, dtype=type_scalar_type(whole.dtype))
    return whole._with_gradient(view, lambda gradient: scalars(gradient, shape))


def workspace(shape: tuple[int, ...], dtype: Any, *sources: wp.array) -> wp.array:
    """Memory for values that are computed from `sources`. Unlike a new array, it is freed with no wait for the GPU."""
    device = sources[0].device
    if writes.recording or device.capture:
        return wp.empty(shape, dtype, device, requires_grad=is_taped(*sources))
    size, stream = math.prod(shape) * type_size_in_bytes(dtype), device.native.resolve(device.stream_handle)
    memory = device.native.allocate_scratch(size, stream)
    return wp.array(None, dtype, shape, ptr=memory.address, device=device, owner=memory, backing=Backing())


def copy_of(source: wp.array) -> wp.array:
    wp.copy(result := workspace(source.shape, source.dtype, source), source)
    return result


def on_blocks(kernel: wp.Kernel, dim: Any, *arguments: Any) -> None:
    wp.launch_tiled(kernel, dim, arguments, device=arguments[0].device, block_dim=THREADS)


def on_threads(kernel: wp.Kernel, dim: Any, *arguments: Any) -> None:
    wp.launch(kernel, dim, arguments, device=arguments[0].device)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
