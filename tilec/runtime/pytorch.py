"""What the runtime asks of torch. It never imports torch: it uses it only once the caller has."""

from __future__ import annotations

import functools
import itertools
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .cuda import captures
from .device import HOST, Device, place_name

OLDEST = 2, 5
# A tensor without memory has its offset into a null storage for an address, and no offset is as large as this.
SURELY_AN_ADDRESS = 1 << 40


def module() -> Any:
    return sys.modules.get("torch")


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(module(), "Tensor", ()))


def check_version() -> None:
    version = module().__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise ImportError(f"tilec's kernels need torch {OLDEST[0]}.{OLDEST[1]} or later, but this is {version}")


_traceables: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()


def traceable(owner: Any) -> str:
    """A key for a kernel, or for what makes its `kernel` on demand. Dynamo takes text as a constant, and no object."""
    _traceables[key := str(next(_serial_numbers))] = owner
    return key


def traceable_kernel(key: str) -> Any:
    return getattr(_traceables[key], "kernel", _traceables[key])


def has_memory(tensor: Any) -> bool:
    """False where the storage was freed, as FSDP does, and for wrappers such as DTensor and torch.func's."""
    try:
        return bool(tensor.data_ptr() != tensor.storage_offset() * tensor.element_size() or not tensor.numel())
    except RuntimeError:
        return False


@functools.cache
def version_bumper() -> Callable[[Sequence[Any]], None]:
    """What tells autograd that tensors were written. The public `increment_version` only adds a call to it."""
    check_version()
    bump: Callable[[Sequence[Any]], None] = module()._C._increment_version
    return bump


def _has_cuda() -> bool:
    torch = module()
    return torch is not None and hasattr(torch._C, "_cuda_getCurrentRawStream")


def current_device() -> int:
    return module().cuda.current_device() if _has_cuda() and module().cuda.is_initialized() else 0


def current_stream(ordinal: int) -> int:
    return stream_getter(ordinal)() if _has_cuda() and module().cuda.is_initialized() else 0


def stream_getter(ordinal: int) -> Callable[[], int]:
    """The public `current_stream().cuda_stream` would cost as much as the launch."""
    return functools.partial(module()._C._cuda_getCurrentRawStream, ordinal)


def likeness_test(tensors: Sequence[Any], of_any_size: bool = False) -> Callable[..., bool]:
    """A quick test, by the guard of torch's own compiled code, that others have the same types, layouts and devices.

    It can say no for reasons that do not matter here, such as inference mode, and always does if torch lacks the guard.
    """
    try:
        sizes, strides = [list(tensor.shape) for tensor in tensors], [list(tensor.stride()) for tensor in tensors]
        if of_any_size:
            sizes = strides = [[None] * len(extents) for extents in sizes]
        guards = module()._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides
        )
        test: Callable[..., bool] = guards.check
        if test(*tensors) is True:
            return test
    except (AttributeError, TypeError, RuntimeError):
        pass
    return lambda *others: False


def allocator(
    dtype: str, shape: Sequence[int], strides: Sequence[int], owner: Device
) -> Callable[[int], tuple[Any, int]] | None:
    """A function from a stream to a new tensor for use there, and its address. None if torch cannot serve."""
    torch, place = module(), owner.place
    if torch is None or not hasattr(torch, dtype) or (place != HOST and not _has_cuda()):
        return None
    device, element = torch.device(place_name(place)), getattr(torch, dtype)
    empty = functools.partial(torch.empty, size=shape, dtype=element, device=device)
    if place == HOST:
        return lambda stream: (tensor := empty(), tensor.data_ptr())

    torch.cuda.init()
    current_stream, current_device = stream_getter(place), torch._C._cuda_getDevice
    is_capturing = torch._C._cuda_isCurrentStreamCapturing
    try:  # what torch's own compiled code calls: it serves only the current device, in a fraction of the time
        quick_empty = functools.partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, element)
    except AttributeError:
        quick_empty = empty

    def allocate(stream: int) -> tuple[Any, int]:
        if stream == current_stream():
            tensor = quick_empty() if current_device() == place else empty()
            if not stream or not is_capturing():
                return tensor, tensor.data_ptr()
        else:  # torch hands a freed block to the next request on the same stream, so the block must belong to ours
            captures.tidy()
            ours = torch.cuda.ExternalStream(stream, device) if stream else torch.cuda.default_stream(device)
            with torch.cuda.stream(ours):
                tensor = empty()
        address = tensor.data_ptr()
        if address and owner.is_capturing(stream) and not _torch_is_capturing(stream, address):
            owner.keep_for(stream, tensor.untyped_storage(), range(address, address + tensor.nbytes))
        return tensor, address

    return allocate


_capturers: dict[int, bool] = {}  # for the latest capture, whether it is torch's


def _torch_is_capturing(stream: int, address: int) -> bool:
    """torch serves its own graphs from private pools, and looks after them. `address` was just allocated."""
    identity, _ = captures.capture_on(stream)
    if (answer := _capturers.get(identity)) is None:
        try:
            segments = module().cuda.memory_snapshot()
        except RuntimeError:  # its cudaMallocAsync back end, whose allocations are part of any graph
            return True
        answer = any(
            0 <= address - segment["address"] < segment["total_size"] and any(segment["segment_pool_id"])
            for segment in segments
        )
        _capturers.clear()
        _capturers[identity] = answer
    return answer
