"""An array's address and layout, whichever library made it."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import dlpack, libcuda, pytorch
from .device import HOST, stream_handle
from .dtypes import ITEMSIZES

TYPESTRS = {
    dtype: f"{'|' if size == 1 else '<'}{dtype[0]}{size}"
    for dtype, size in ITEMSIZES.items()
    if not dtype.startswith(("bfloat", "float8"))
}
_DTYPES = {typestr: dtype for dtype, typestr in TYPESTRS.items()}


class Layout(NamedTuple):
    """Everything about an array but its address. Strides count elements. An empty array may have no place."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    place: int | None
    writable: bool = True

    def byte_range(self) -> tuple[int, int]:
        """Where its bytes start and end, counted from its first element."""
        if 0 in self.shape:
            return 0, 0
        itemsize = ITEMSIZES[self.dtype]
        reaches = [(extent - 1) * stride * itemsize for extent, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize

    def has_gaps(self) -> bool:
        start, end = self.byte_range()
        return end - start > math.prod(self.shape) * ITEMSIZES[self.dtype]

    def normalised(self) -> Layout:
        """With the strides that reach no element replaced by those of a dense array."""
        is_empty = 0 in self.shape
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return self._replace(strides=tuple(dense if is_empty or size == 1 else own for size, own, dense in axes))


class View(NamedTuple):
    """`stream` is where the array's owner is working on it, if the owner says."""

    address: int
    layout: Layout
    stream: int | None = None


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, size = [], 1
    for extent in reversed(shape):
        strides.append(size)
        size *= extent
    return tuple(reversed(strides))


def view_of(array: Any, stream: int | None = None) -> View:
    """Describe an array that will be used on `stream`. Errors read on from a subject: "argument x ..."."""
    if hasattr(array, "__tilec_view__"):
        own: View = array.__tilec_view__()
        return own
    if pytorch.is_tensor(array):
        return _from_torch(array)
    if (numpy := sys.modules.get("numpy")) and isinstance(array, numpy.ndarray):
        name = array.dtype.name if array.dtype.isnative else array.dtype.str
        return _from_interface(array.__array_interface__, HOST, name)
    # The interfaces come first, as only they say which stream the owner is on. DLPack can name more types.
    has_dlpack = hasattr(array, "__dlpack__")
    for attribute, place in (("__cuda_array_interface__", None), ("__array_interface__", HOST)):
        try:
            interface = getattr(array, attribute)
        except (AttributeError, TypeError, RuntimeError):
            continue
        if interface["typestr"] in _DTYPES or not has_dlpack:
            return _from_interface(interface, place, _DTYPES.get(interface["typestr"], interface["typestr"]))
        if stream is None and interface.get("stream") is not None:
            stream = stream_handle(interface["stream"])
    if has_dlpack:
        return _from_dlpack(array, stream)
    raise TypeError(f"must be an array with DLPack or an array interface, not {type(array).__name__}")


def _from_torch(tensor: Any) -> View:
    if tensor.layout is not pytorch.module().strided or tensor.is_nested:
        raise TypeError("must be a dense tensor, not a sparse or nested one")
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"is on the device {tensor.device}, which is neither the CPU nor a CUDA GPU")
    if tensor.is_neg():
        raise ValueError("is a lazily negated view; pass its resolve_neg()")
    place = HOST if tensor.device.type == "cpu" else tensor.device.index
    dtype = str(tensor.dtype).removeprefix("torch.")
    return View(tensor.data_ptr(), Layout(dtype, tuple(tensor.shape), tensor.stride(), place))


def _from_interface(interface: dict[str, Any], place: int | None, dtype: str) -> View:
    if not isinstance(interface.get("data"), tuple) or interface.get("mask") is not None:
        raise TypeError("must be a plain array, whose array interface gives an address and no mask")
    address, read_only = int(interface["data"][0] or 0), interface["data"][1]
    shape = tuple(map(int, interface["shape"]))
    strides = dense_strides(shape)
    if interface.get("strides") and dtype in ITEMSIZES:
        itemsize = ITEMSIZES[dtype]
        if any(stride % itemsize and extent > 1 for extent, stride in zip(shape, interface["strides"], strict=True)):
            raise ValueError(f"has byte strides {interface['strides']}, which are not multiples of its element size")
        strides = tuple(int(stride) // itemsize for stride in interface["strides"])
    if place is None and address:
        place = libcuda.device_of(address)
    stream = None if interface.get("stream") is None else stream_handle(interface["stream"])
    return View(address, Layout(dtype, shape, strides, place, not read_only), stream)


def _from_dlpack(array: Any, stream: int | None) -> View:
    place = dlpack.place_of(*array.__dlpack_device__())
    if place == HOST:
        stream = None
    elif stream is None:
        stream = pytorch.current_stream(place)
    try:
        capsule = dlpack.request(array, stream)
    except BufferError as error:
        raise ValueError(f"cannot share its memory: {error}") from None
    tensor, writable = dlpack.open_capsule(capsule)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    return View(tensor.data + tensor.byte_offset, Layout(tensor.dtype, shape, strides, place, writable), stream)
