"""What the runtime asks of torch. It never imports torch: it uses it only once the caller has."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from .device import HOST, place_name


def module() -> Any:
    return sys.modules.get("torch")


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(module(), "Tensor", ()))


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


def likeness_test(tensors: Sequence[Any]) -> Callable[..., bool]:
    """A quick test, by the guard of torch's own compiled code, that others have the same types, layouts and devices.

    It can say no for reasons that do not matter here, such as inference mode, and always does if torch lacks the guard.
    """
    try:
        sizes, strides = [list(tensor.shape) for tensor in tensors], [list(tensor.stride()) for tensor in tensors]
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
    dtype: str, shape: Sequence[int], strides: Sequence[int], place: int
) -> Callable[[int], tuple[Any, int]] | None:
    """A function from a stream to a new tensor for use there, and its address. None if torch cannot serve."""
    torch = module()
    if torch is None or not hasattr(torch, dtype) or (place != HOST and not _has_cuda()):
        return None
    device, element = torch.device(place_name(place)), getattr(torch, dtype)
    empty = functools.partial(torch.empty, size=shape, dtype=element, device=device)
    if place == HOST:
        return lambda stream: (tensor := empty(), tensor.data_ptr())

    torch.cuda.init()
    current_stream, current_device = stream_getter(place), torch._C._cuda_getDevice
    try:  # what torch's own compiled code calls: it serves only the current device, in a fraction of the time
        quick_empty = functools.partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, element)
    except AttributeError:
        quick_empty = empty

    def allocate(stream: int) -> tuple[Any, int]:
        if stream == current_stream():
            tensor = quick_empty() if current_device() == place else empty()
        else:  # torch hands a freed block to the next request on the same stream, so the block must belong to ours
            ours = torch.cuda.ExternalStream(stream, device) if stream else torch.cuda.default_stream(device)
            with torch.cuda.stream(ours):
                tensor = empty()
        return tensor, tensor.data_ptr()

    return allocate
