"""An array's address and layout, whichever library made it."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import pytorch
from ..cuda import libcuda
from ..device import HOST, stream_handle
from ..dtypes import ITEMSIZES
from ..manifest.overlap import Footprint
from . import dlpack
from .loans import Loan

TYPESTRS = {
    dtype: f"{'|' if size == 1 else '<'}{dtype[0]}{size}"
    for dtype, size in ITEMSIZES.items()
    if not dtype.startswith(("bfloat", "float8", "float4"))
}
NO_MEMORY = "has elements, but no memory that holds them"
_DTYPES = {typestr: dtype for dtype, typestr in TYPESTRS.items()}


class Layout(NamedTuple):
    """Everything about an array but its address. Strides count elements. An empty array may have no place."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    place: int | None
    writable: bool = True

    def footprint(self) -> Footprint:
        itemsize = ITEMSIZES[self.dtype]
        return Footprint(tuple(zip(self.shape, (stride * itemsize for stride in self.strides), strict=True)), itemsize)

    def byte_range(self) -> tuple[int, int]:
        """Where its bytes start and end, counted from its first element."""
        return self.footprint().span()

    def normalised(self) -> Layout:
        """With the strides that reach no element replaced by those of a dense array."""
        is_empty = 0 in self.shape
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return self._replace(strides=tuple(dense if is_empty or size == 1 else own for size, own, dense in axes))


class View(NamedTuple):
    """The memory may be used for as long as the array and `loan` both live."""

    address: int
    layout: Layout
    loan: Loan | None = None

    @property
    def stream(self) -> int | None:
        """Where the array's library is working on it, if it says."""
        return self.loan.stream if self.loan else None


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
    view = _from_torch(array) if pytorch.is_tensor(array) else _from_protocols(array, stream)
    if not view.address and 0 not in view.layout.shape:
        raise ValueError(NO_MEMORY)
    return view


def _from_protocols(array: Any, stream: int | None) -> View:
    """The CUDA array interface may name its library's stream. DLPack can't, but makes an array ready for ours."""
    if (numpy := sys.modules.get("numpy")) and isinstance(array, numpy.ndarray):
        name = array.dtype.name if array.dtype.isnative else array.dtype.str
        return _from_interface(array.__array_interface__, HOST, name)
    has_dlpack = hasattr(array, "__dlpack__")
    if interface := _interface(array, "__cuda_array_interface__"):
        loan = None
        if (named := _stream_in(interface)) is not None:
            loan = Loan(named, functools.partial(_stream_of, array))
        # From version 3 on, an interface that names no stream says that no work is pending.
        is_ready = loan is not None or (interface.get("version", 0) >= 3 and "stream" in interface)
        if has_dlpack and not (is_ready and interface["typestr"] in _DTYPES):
            return _from_dlpack(array, stream, loan, is_read_only=interface["data"][1])
        view = _from_interface(interface, None)
        return View(view.address, view.layout, loan or Loan(context=libcuda.context_of(view.address)))
    if (interface := _interface(array, "__array_interface__")) and (interface["typestr"] in _DTYPES or not has_dlpack):
        return _from_interface(interface, HOST)
    if has_dlpack:
        return _from_dlpack(array, stream)
    raise TypeError(f"must be an array with DLPack or an array interface, not {type(array).__name__}")


def _interface(array: Any, attribute: str) -> dict[str, Any] | None:
    try:
        interface: dict[str, Any] = getattr(array, attribute)
    except (AttributeError, TypeError, RuntimeError):
        return None
    return interface


def _stream_in(interface: dict[str, Any]) -> int | None:
    return None if interface.get("stream") is None else stream_handle(interface["stream"])


def _stream_of(array: Any) -> int | None:
    return _stream_in(array.__cuda_array_interface__)


def _from_torch(tensor: Any) -> View:
    if tensor.layout is not pytorch.module().strided or tensor.is_nested:
        raise TypeError("must be a dense tensor, not a sparse or nested one")
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"is on the device {tensor.device}, which is neither the CPU nor a CUDA GPU")
    if tensor.is_neg():
        raise ValueError("is a lazily negated view; pass its resolve_neg()")
    place = HOST if tensor.device.type == "cpu" else tensor.device.index
    dtype = str(tensor.dtype).removeprefix("torch.")
    if not pytorch.has_memory(tensor):
        hint = "pass a plain tensor, whose storage has not been freed, from outside any torch.func transform"
        hint += "; or, to trace the call, use a built package's torch_ops"
        raise ValueError(f"{NO_MEMORY}\nhint: {hint}")
    return View(tensor.data_ptr(), Layout(dtype, tuple(tensor.shape), tensor.stride(), place), Loan(tensor=tensor))


def _from_interface(interface: dict[str, Any], place: int | None, dtype: str | None = None) -> View:
    dtype = dtype or _DTYPES.get(interface["typestr"]) or str(interface["typestr"])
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
    return View(address, Layout(dtype, shape, strides, place, not read_only))


def _from_dlpack(array: Any, stream: int | None, named: Loan | None = None, is_read_only: bool = False) -> View:
    """`named` has the stream that the array's interface names. Before version 1, DLPack can't say read-only."""
    try:
        place = dlpack.place_of(*array.__dlpack_device__())
        if place == HOST:
            stream = None
            with contextlib.suppress(TypeError, ValueError, BufferError):  # most arrays are no Python buffers
                is_read_only = is_read_only or memoryview(array).readonly
        elif stream is None:
            stream = named.stream if named else pytorch.current_stream(place)
        # A capture can't wait for work outside it. An array that nobody can write is computed there, or not at all.
        is_outside_capture = is_read_only and not named and stream and libcuda.is_capturing(stream)
        capsule = dlpack.request(array, None if is_outside_capture else stream)
    except BufferError as error:
        raise ValueError(f"cannot share its memory: {error}") from None
    tensor, writable = dlpack.open_capsule(capsule)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    loan = named or Loan(stream, must_finish=place != HOST)
    loan.capsule = capsule
    layout = Layout(tensor.dtype, shape, strides, place, writable and not is_read_only)
    return View(tensor.data and tensor.data + tensor.byte_offset, layout, loan)
