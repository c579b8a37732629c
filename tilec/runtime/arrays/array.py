"""The runtime's own array: what a kernel returns when the caller does not use torch."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

from .. import pytorch
from ..cuda import captures
from ..device import Device, DeviceError, stream_handle
from ..dtypes import ITEMSIZES
from . import dlpack
from .loans import History, Loan
from .views import NO_MEMORY, TYPESTRS, Layout, View, dense_strides


def numpy_dtype(dtype: str) -> Any:
    if dtype not in TYPESTRS:
        importlib.import_module("ml_dtypes")  # teaches NumPy the name
    return importlib.import_module("numpy").dtype(dtype)


class Borrowed:
    """Another library's array, as the owner of `Array`s over its memory. A launch on one keeps to `view`'s terms.

    As DLPack has it, the work that is pending on the array now comes before any later work on the default stream.
    Only DLPack's own flag makes a capsule read-only here, since Warp programs write into arrays that JAX allocated.
    """

    def __init__(self, source: object, view: View, device: Device) -> None:
        address, layout, loan = view
        if loan and loan.capsule:
            layout = layout._replace(writable=dlpack.open_capsule(loan.capsule)[1])
        self.source, self.view = source, View(address, layout, loan)
        if loan and loan.history:
            _settle(device, address, loan.history, 0)
        elif loan and loan.stream and not device.is_capturing(loan.stream):
            device.wait(0, loan.stream)


def note_write(owner: object) -> None:
    """To be called before the memory of `owner` is written by anything but a launch."""
    if isinstance(owner, Borrowed):
        _, layout, loan = owner.view
        if not layout.writable:
            raise ValueError("this array shares read-only memory, so it cannot be written\nhint: write to a copy")
        if loan and loan.tensor is not None:
            pytorch.version_bumper()([loan.tensor])


def _settle(device: Device, address: int, history: History | None, stream: int) -> None:
    """Make one of the runtime's allocations ready for work on `stream`."""
    if (computing := captures.stream_computing([address])) is not None:
        if stream:
            device.wait(stream, computing)
    elif device.is_capturing(stream) or device.capture:
        pass  # whoever replays a graph orders it with the work outside
    elif history and history.is_in_graph:
        device.synchronize()
    else:
        device.wait(stream, (history and history.last_use) or 0)


class Array:
    """A strided view of a device's memory, which `owner` keeps alive. Strides count elements.

    Any library takes it without a copy, through DLPack or an array interface.
    """

    def __init__(
        self,
        device: Device,
        address: int,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        owner: object = None,
        loan: Loan | None = None,
    ) -> None:
        self.device, self.address, self.dtype, self.owner = device, address, dtype, owner
        self.shape = tuple(shape)
        self.strides = dense_strides(shape) if strides is None else tuple(strides)
        is_writable = True
        if isinstance(owner, Array | Borrowed):
            loan, is_writable = owner.view.loan, owner.view.layout.writable
        self.history = loan.history if loan else None
        self.view: View = View(address, Layout(dtype, self.shape, self.strides, device.place, is_writable), loan)

    @classmethod
    def empty(cls, device: Device, dtype: str, shape: Sequence[int], stream: int | None = None) -> Array:
        if min(shape, default=0) < 0:
            raise ValueError(f"an array cannot have the shape {tuple(shape)}")
        memory = device.allocate(math.prod(shape) * ITEMSIZES[dtype], stream)
        return cls(device, memory.address, dtype, shape, owner=memory, loan=Loan(history=History()))

    @classmethod
    def from_numpy(cls, device: Device, values: Any) -> Array:
        """A dense copy of `values` on `device`."""
        if values.dtype.name not in ITEMSIZES:
            raise TypeError(f"kernels have no element type {values.dtype}")
        # A graph reads the host's memory when it is replayed, so it needs a copy that nobody changes.
        values = values.astype(values.dtype.newbyteorder("="), order="C", copy=device.capture is not None)
        array = cls.empty(device, values.dtype.name, values.shape)
        device.keep(values)
        device.copy(array.address, values.ctypes.data, values.nbytes)
        return array

    def numpy(self) -> Any:
        """Its values, once all work is done. On the emulator they are not copied."""
        if self.device.is_emulator:
            return self._bits_at(self.address, self).view(numpy_dtype(self.dtype))
        if self.device.capture:
            raise DeviceError("cannot read an array while a graph is being captured")
        start, end = self.view.layout.byte_range()
        staging = importlib.import_module("numpy").empty(end - start, "uint8")
        self.device.synchronize()
        self.device.copy(staging.ctypes.data, self.address + start, end - start, stream=0)
        return self._bits_at(staging.ctypes.data - start, staging).view(numpy_dtype(self.dtype))

    def _interface(self, address: int, typestr: str) -> dict[str, Any]:
        strides = tuple(stride * ITEMSIZES[self.dtype] for stride in self.strides)
        data = address, not self.view.layout.writable
        return {"version": 3, "data": data, "typestr": typestr, "shape": self.shape, "strides": strides}

    def _bits_at(self, address: int, owner: object) -> Any:
        """A NumPy array of unsigned integers, laid out like this one. Making it reads no memory."""
        interface = self._interface(address or ITEMSIZES[self.dtype], f"<u{ITEMSIZES[self.dtype]}")
        return importlib.import_module("numpy").asarray(SimpleNamespace(__array_interface__=interface, owner=owner))

    def __tilec_view__(self) -> View:
        if not self.address and 0 not in self.shape:
            raise ValueError(NO_MEMORY)
        return self.view

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if not self.device.is_emulator or self.dtype not in TYPESTRS:
            raise AttributeError("__array_interface__")
        return self._interface(self.address, TYPESTRS[self.dtype])

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.is_emulator or self.dtype not in TYPESTRS:
            raise AttributeError("__cuda_array_interface__")
        interface = self._interface(self.address, TYPESTRS[self.dtype])
        if captures.stream_computing([self.address]) is not None:
            return {**interface, "stream": None}  # a library that waited for it would spoil the capture
        if (history := self.history) and (history.last_use or history.is_in_graph) and not self.device.capture:
            self.device.synchronize()  # not every library heeds the stream that is named
            history.last_use = None
        return {**interface, "stream": 1}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False and not self.device.is_emulator:
            raise ValueError("an array on a GPU cannot become a NumPy array without a copy")
        values = self.numpy()
        return values.astype(dtype or values.dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_pair(self.device.place)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array can be shared, but not copied, through DLPack")
        if stream != -1:
            _settle(self.device, self.address, self.history, stream_handle(stream or 0))
        bits = self._bits_at(self.address, self)
        try:
            capsule = bits.__dlpack__(max_version=max_version)
        except TypeError:  # NumPy before 2.1
            capsule = bits.__dlpack__()
        return dlpack.relabel(capsule, self.dtype, self.device.place)

    def __reduce__(self) -> NoReturn:
        """A copy would hold the same address, and nothing that keeps the memory there alive."""
        raise TypeError("this array cannot be pickled or copied; take its values with .numpy()")

    def __repr__(self) -> str:
        return f"Array({self.dtype}{list(self.shape)} on {self.device.name})"
