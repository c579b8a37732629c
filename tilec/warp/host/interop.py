"""Share memory with PyTorch, and with anything that speaks DLPack or an array interface. Nothing here copies."""

from __future__ import annotations

import importlib
import sys
import weakref
from typing import Any

from tilec.runtime import traced
from tilec.runtime.device import stream_handle
from tilec.warp.host.arrays import array
from tilec.warp.host.base_arrays import as_array
from tilec.warp.host.devices import Device, Stream, get_device
from tilec.warp.language.values.scalars import SCALAR_TYPES, Scalar, element_type


def from_dlpack(source: Any, dtype: Any = None) -> array:
    """An array over the memory of anything that offers DLPack."""
    return as_array(array, source, dtype)


def to_dlpack(wp_array: array) -> Any:
    """A DLPack capsule over an array's memory."""
    return wp_array.__dlpack__()


def from_ptr(ptr: int, length: int, dtype: Any = None, shape: Any = None, device: Any = None) -> array:
    """An array over memory that the caller keeps alive."""
    return array(dtype=dtype, shape=length if shape is None else shape, ptr=ptr, device=device)


def from_torch(
    t: Any,
    dtype: Any = None,
    requires_grad: bool | None = None,
    grad: Any = None,
    return_ctype: bool = False,
    retain_grad: bool = False,
) -> array:
    """An array over a tensor's memory. If it needs a gradient, that is `grad` or else the tensor's own.

    `return_ctype` asks for something that only a launch need take, and an array is that too.
    """
    if traced.is_traced():
        return traced.outside_the_graph(from_torch, t, dtype, requires_grad, grad, return_ctype, retain_grad)
    result = as_array(array, t.detach(), dtype)
    result.retain_grad = retain_grad
    if (placement := _pretence()) and placement.place_of(t) is placement.Place.GPU:
        result.device = get_device("cuda:0")
    if grad is None and (t.requires_grad if requires_grad is None else requires_grad):
        if t.is_floating_point() and t.is_leaf and t.grad is None:
            t.grad = t.new_zeros(t.shape)
        grad = t.grad if t.is_leaf else None
        result.requires_grad = grad is None
    if grad is not None:
        result.grad = grad if isinstance(grad, array) else as_array(array, grad, dtype)
        if result.grad is not grad and result.grad.device.native is result.device.native:
            result.grad.device = result.device
    return result


def _pretence() -> Any:
    """The module that tells a program that its tensors are on a GPU, if `tilec run` has started it."""
    return sys.modules.get("tilec.emulator.torch_on_cpu.placement")


def to_torch(a: array, requires_grad: bool | None = None) -> Any:
    """A tensor over an array's memory, and over its gradient's."""
    tensor = _tensor_over(a)
    if a.requires_grad if requires_grad is None else requires_grad:
        tensor.requires_grad = True
        if a.grad is not None:
            tensor.grad = _tensor_over(a.grad)
    return tensor


def _tensor_over(a: array) -> Any:
    tensor = importlib.import_module("torch").from_dlpack(a)
    a.backing.note_tensor(weakref.ref(tensor))
    if a.device.is_cuda and (placement := _pretence()) and a.device.native.is_emulator:
        placement.put_on_gpu(tensor)
    return tensor


def device_to_torch(warp_device: Any) -> str:
    """The torch device whose tensors a kernel on this device can use. Without a GPU or `tilec run`, it is "cpu"."""
    device = get_device(warp_device)
    return "cpu" if device.native.is_emulator and not _pretence() else device.alias


def device_from_torch(torch_device: Any) -> Device:
    """The device for one of torch's."""
    return get_device(str(torch_device))


def dtype_to_torch(warp_dtype: Any) -> Any:
    """torch's type for a scalar type. It has few operators for wide unsigned integers, so those get signed ones."""
    if not issubclass(element := element_type(warp_dtype), Scalar):
        raise TypeError(f"torch has no type for {element.__name__}")
    name = element.__name__.removeprefix("u") if element._layout_.itemsize > 1 else element.__name__
    return getattr(importlib.import_module("torch"), name)


def dtype_from_torch(torch_dtype: Any) -> Any:
    """The scalar type for one of torch's."""
    for scalar in SCALAR_TYPES.values():
        if str(torch_dtype) == f"torch.{scalar.__name__}":
            return scalar
    raise TypeError(f"there is no element type for {torch_dtype}")


def stream_from_torch(stream_or_device: Any = None) -> Stream:
    """A stream of torch's, or the current one of a torch device."""
    if not hasattr(stream_or_device, "cuda_stream"):
        stream_or_device = importlib.import_module("torch").cuda.current_stream(stream_or_device)
    return Stream(device_from_torch(stream_or_device.device), cuda_stream=stream_or_device)


def stream_to_torch(stream_or_device: Any = None) -> Any:
    """torch's object for a stream, or for a device's current one."""
    stream = stream_or_device if isinstance(stream_or_device, Stream) else get_device(stream_or_device).stream
    cuda = importlib.import_module("torch").cuda
    if stream.device.native.is_emulator:
        return cuda.current_stream()
    owner = stream if stream.cuda_stream else stream.device.native.capturable_default()
    shared = cuda.ExternalStream(stream_handle(owner), stream.device.alias)
    shared.owner = owner
    return shared
