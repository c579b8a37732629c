"""The few calls of the CUDA driver that the runtime needs, through ctypes.

NVRTC is bound in the same way. That saves a dependency, and its import time at each start.
"""

from __future__ import annotations

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_ushort, c_void_p
from typing import Any

from ..device import DeviceError

INVALID_CONTEXT, INVALID_HANDLE, _NOT_READY = 201, 400, 600
_CONTEXT, _DEVICE_POINTER, _BUFFER_ID, _DEVICE_ORDINAL = 1, 3, 7, 9  # attributes of a pointer

_POINTER = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (_POINTER,),
    "cuGetErrorString": (c_int, _POINTER),
    "cuDeviceGetCount": (_POINTER,),
    "cuDeviceGet": (_POINTER, c_int),
    "cuDeviceGetName": (_POINTER, c_int, c_int),
    "cuDeviceGetAttribute": (_POINTER, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_POINTER, c_int),
    "cuCtxGetCurrent": (_POINTER,),
    "cuCtxSetCurrent": (_POINTER,),
    "cuCtxPushCurrent_v2": (_POINTER,),
    "cuCtxPopCurrent_v2": (_POINTER,),
    "cuCtxSynchronize": (),
    "cuCtxGetDevice": (_POINTER,),
    "cuPointerGetAttribute": (_POINTER, c_int, _POINTER),
    "cuModuleLoadData": (_POINTER, c_char_p),
    "cuModuleGetFunction": (_POINTER, _POINTER, c_char_p),
    "cuFuncSetAttribute": (_POINTER, c_int, c_int),
    "cuMemAlloc_v2": (_POINTER, c_size_t),
    "cuMemFree_v2": (_POINTER,),
    "cuMemPoolCreate": (_POINTER, _POINTER),
    "cuMemPoolSetAttribute": (_POINTER, c_int, _POINTER),
    "cuMemAllocFromPoolAsync": (_POINTER, c_size_t, _POINTER, _POINTER),
    "cuMemFreeAsync": (_POINTER, _POINTER),
    "cuMemcpyAsync": (_POINTER, _POINTER, c_size_t, _POINTER),
    "cuMemsetD8Async": (_POINTER, c_ubyte, c_size_t, _POINTER),
    "cuMemsetD16Async": (_POINTER, c_ushort, c_size_t, _POINTER),
    "cuMemsetD32Async": (_POINTER, c_uint, c_size_t, _POINTER),
    "cuMemGetInfo_v2": (_POINTER, _POINTER),
    "cuStreamCreateWithPriority": (_POINTER, c_uint, c_int),
    "cuStreamQuery": (_POINTER,),
    "cuStreamDestroy_v2": (_POINTER,),
    "cuStreamSynchronize": (_POINTER,),
    "cuStreamWaitEvent": (_POINTER, _POINTER, c_uint),
    "cuStreamIsCapturing": (_POINTER, _POINTER),
    "cuStreamGetCtx": (_POINTER, _POINTER),
    "cuStreamGetCaptureInfo_v2": (_POINTER,) * 6,
    "cuStreamBeginCapture_v2": (_POINTER, c_int),
    "cuStreamBeginCaptureToGraph": (_POINTER, _POINTER, _POINTER, _POINTER, c_size_t, c_int),
    "cuStreamUpdateCaptureDependencies": (_POINTER, _POINTER, c_size_t, c_uint),
    "cuStreamEndCapture": (_POINTER, _POINTER),
    "cuThreadExchangeStreamCaptureMode": (_POINTER,),
    "cuEventCreate": (_POINTER, c_uint),
    "cuEventRecord": (_POINTER, _POINTER),
    "cuEventRecordWithFlags": (_POINTER, _POINTER, c_uint),
    "cuEventQuery": (_POINTER,),
    "cuEventSynchronize": (_POINTER,),
    "cuEventElapsedTime": (_POINTER, _POINTER, _POINTER),
    "cuEventDestroy_v2": (_POINTER,),
    "cuGraphAddNode": (_POINTER, _POINTER, _POINTER, c_size_t, _POINTER),
    "cuGraphAddChildGraphNode": (_POINTER, _POINTER, _POINTER, c_size_t, _POINTER),
    "cuGraphConditionalHandleCreate": (_POINTER, _POINTER, _POINTER, c_uint, c_uint),
    "cuGraphInstantiateWithFlags": (_POINTER, _POINTER, c_uint64),
    "cuGraphLaunch": (_POINTER, _POINTER),
    "cuGraphDestroy": (_POINTER,),
    "cuGraphExecDestroy": (_POINTER,),
    "cuUserObjectCreate": (_POINTER, _POINTER, _POINTER, c_uint, c_uint),
    "cuGraphRetainUserObject": (_POINTER, _POINTER, c_uint, c_uint),
    "cuTensorMapEncodeTiled": (_POINTER, c_int, c_uint, *[_POINTER] * 5, *[c_int] * 4),
}


class CudaError(DeviceError):
    def __init__(self, action: str, status: int) -> None:
        text = c_char_p()
        _function("cuGetErrorString")(status, byref(text))
        super().__init__(f"{action} failed: {(text.value or b'unknown error').decode()} (CUDA error {status})")
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceError, self.args


@functools.cache
def _opened() -> ctypes.CDLL | str:
    """A failure is remembered too, since each launch on the emulator asks whether there is a GPU."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return f"no NVIDIA driver is installed ({error})"


def library() -> ctypes.CDLL:
    if isinstance(opened := _opened(), str):
        raise DeviceError(opened)
    return opened


@functools.cache
def _function(name: str) -> Any:
    function = library()[name]
    function.argtypes = _SIGNATURES[name]
    return function


def call(name: str, *arguments: object) -> None:
    if status := _function(name)(*arguments):
        raise CudaError(name, status)


def get_handle(name: str, *arguments: object) -> int:
    """Call a function whose first parameter receives a handle or an address."""
    result = c_void_p()
    call(name, byref(result), *arguments)
    return result.value or 0


def get_int(name: str, *arguments: object) -> int:
    result = c_int()
    call(name, byref(result), *arguments)
    return result.value


def is_ready(query: str, handle: int) -> bool:
    if (status := _function(query)(handle)) not in (0, _NOT_READY):
        raise CudaError(query, status)
    return not status


@functools.cache
def device_count() -> int:
    call("cuInit", 0)
    return get_int("cuDeviceGetCount")


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver serves."""
    number = get_int("cuDriverGetVersion")
    return number // 1000, number % 1000 // 10


def is_capturing(stream: int) -> bool:
    status = c_int()
    if stream:
        call("cuStreamIsCapturing", stream, byref(status))
    return bool(status.value)


def device_of(address: int) -> int:
    device_count()
    return get_int("cuPointerGetAttribute", _DEVICE_ORDINAL, address)


def context_of(address: int) -> int:
    """0 for memory that belongs to no one context, as a pool's does."""
    return _pointer_attribute(_CONTEXT, address)


def allocation_at(address: int) -> int:
    """A number that no other allocation of this process ever has, or 0 if there is none at that address."""
    return _pointer_attribute(_BUFFER_ID, address)


def mapped_address(address: int) -> int:
    """By which the current context's kernels reach this host memory, or 0 if they can't."""
    return _pointer_attribute(_DEVICE_POINTER, address)


def _pointer_attribute(attribute: int, address: int) -> int:
    try:
        return get_handle("cuPointerGetAttribute", attribute, address)
    except DeviceError:
        return 0
