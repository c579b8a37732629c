"""All of `wp.array` that needs no kernel: its memory, its gradient, its views, and sharing it with other libraries.

Launches and copies are written on this. `arrays.py` then adds the methods that may have to launch one.
"""

from __future__ import annotations

import ctypes
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from tilec import ir, runtime
from tilec.runtime.arrays.views import dense_strides
from tilec.runtime.dtypes import ITEMSIZES
from tilec.warp.host.conversion import ShapeError, ctype_of, folded_shape, host_elements, inferred_type, listed
from tilec.warp.host.devices import Device, get_device
from tilec.warp.host.strided import Strided
from tilec.warp.host.tape import writes
from tilec.warp.host.tape.regions import Backing
from tilec.warp.language.values.annotations import MAX_RANK
from tilec.warp.language.values.composites import shaped_type
from tilec.warp.language.values.descriptors import ArrayField
from tilec.warp.language.values.elements import ElementType
from tilec.warp.language.values.scalars import SCALAR_TYPES, Scalar, element_type
from tilec.warp.language.values.structs import Struct

T = TypeVar("T")
A = TypeVar("A", bound="BaseArray")
addressed: weakref.WeakSet[Strided] = weakref.WeakSet()  # the arrays that a kernel may reach through a stored address
DEEPEST_VIEW = 16  # of views; a deeper one takes the gradient that there is now, so that no chain grows without end


class _Origin(NamedTuple):
    """The array that a view was made of, and how."""

    base: BaseArray
    derive: Callable[[Any], Any]
    gradient: BaseArray | None  # the base's, when the view's was last derived
    depth: int


class BaseArray(Strided):
    def __init__(
        self,
        data: Any = None,
        dtype: Any = Any,
        shape: Any = None,
        strides: Sequence[int] | None = None,
        ptr: int | None = None,
        capacity: int | None = None,
        device: Any = None,
        *,
        requires_grad: bool = False,
        retain_grad: bool = False,
        grad: Self | None = None,
        ndim: int | None = None,
        owner: object = None,
        copy: bool = True,
        pinned: bool = False,
        deleter: Callable[[int, int], object] | None = None,
        backing: Backing | None = None,
    ) -> None:
        self.device, self.retain_grad, self.pinned = get_device(device), retain_grad, pinned
        if data is not None and not copy and (shared := _sharing(data, dtype, shape, self.device)) is not None:
            dtype, shape, strides, ptr, data = shared.dtype, shared.shape, shared.strides, shared.address, None
            owner, backing = shared.owner, shared.backing
        if isinstance(data, BaseArray):
            data, dtype = data._values(), data.dtype if dtype in (Any, None) else dtype
        elif hasattr(data, "__dlpack__") or hasattr(data, "__cuda_array_interface__"):
            data = _host_values(data)
        if dtype in (Any, None):
            data = listed(data)
            dtype = float if data is None else inferred_type(data)
        self.dtype = element_type(dtype)
        values, found = (None, ()) if data is None else host_elements(data, self.dtype)
        self.shape = _checked_shape(found if shape is None else shape)
        if values is not None and (math.prod(found) != self.size or ptr is not None or strides is not None):
            raise ValueError(f"data for the shape {found} cannot take the shape {self.shape}, `ptr` or `strides`")
        self.strides = self._dense_strides if strides is None else tuple(map(operator.index, strides))
        if len(self.strides) != self.ndim:
            raise ValueError(f"the shape {self.shape} needs {self.ndim} strides, not {len(self.strides)}")
        self.owner, self.backing = owner, backing or Backing(is_foreign=ptr is not None)
        if ptr is None:
            if min(self.strides) < 0:
                raise NotImplementedError("Negative strides need memory that exists; take a reversed slice")
            self.owner = memory = self.device.allocate(self.capacity)
            ptr = memory.address
        elif deleter:
            self.owner = runtime.Memory(ptr, self.capacity if capacity is None else capacity, owner)
            weakref.finalize(self.owner, _give_back, self.device, deleter, ptr, self.owner.size).atexit = False
        self.address = operator.index(ptr)
        if values is not None:
            self._upload(values)
            self.owner = (self.owner, data) if issubclass(self.dtype, Struct) else self.owner  # its array fields
        self._grad: Self | None = None
        self._origin: _Origin | None = None
        self.grad = grad
        self.requires_grad = requires_grad or grad is not None

    # The gradient.

    @property
    def grad(self) -> Self | None:
        if self._origin and (whole := self._origin.base.grad) is not self._origin.gradient:
            self._origin = self._origin._replace(gradient=whole)
            self._grad = None if whole is None else self._origin.derive(whole)
        return self._grad

    @grad.setter
    def grad(self, grad: Self | None) -> None:
        fits = isinstance(grad, BaseArray) and (grad.dtype, grad.shape) == (self.dtype, self.shape)
        if grad is not None and not fits:
            raise ValueError(f"a gradient must be an array of {self.dtype.__name__} with the shape {self.shape}")
        self._grad, self._origin = grad, None

    @property
    def requires_grad(self) -> bool:
        return self.grad is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not wanted:
            self.grad = None
        elif self.grad is None:
            self.grad = gradient = type(self)(dtype=self.dtype, shape=self.shape, device=self.device)
            gradient._fill_dense(bytes(self.dtype._layout_.itemsize))

    # Contents.

    def numpy(self) -> Any:
        """The values, once all work is done. Those of an array on "cpu" are shared, and not copied."""
        values = self._values()
        if self.device.is_cpu:
            writes.share(self, _root(values))
        return values.copy() if self.device.is_cuda and self.device.native.is_emulator else values

    def _values(self) -> Any:
        if self.device.is_cuda and self.device.capture:  # the emulator would give those from before the graph
            raise runtime.DeviceError("cannot read an array while a graph is being captured")
        if issubclass(self.dtype, Struct):
            raw = self._scalars("uint8", (self.dtype._layout_.itemsize,)).numpy()
            return raw.view(self.dtype._layout_)[..., 0]
        return self.parts[0].numpy()

    def list(self) -> Any:
        """The elements in row-major order, as a list."""
        kind, values = self.dtype, self._values()
        if issubclass(kind, Scalar):
            return values.astype(float if kind._dtype_.is_float else values.dtype).ravel().tolist()
        return [self._element(kind, item) for item in values.reshape(self.size, *kind._layout_.shape)]

    def _element(self, kind: Any, item: Any) -> Any:
        """A field that is an array becomes a view of memory that, as in the array, only its maker keeps alive."""
        if issubclass(kind, Struct):
            return kind(*(self._element(field, item[name]) for name, field in kind._fields_.items()))
        if not issubclass(kind, ArrayField):
            return kind(item)
        if kind._kind_.is_indexed or not item["data"]:
            return kind(np.frombuffer(item.tobytes(), np.uint64).tolist())
        shape, strides = (item[name][: kind._kind_.ndim] for name in ("shape", "strides"))
        return type(self)(None, kind._kind_.dtype, shape, strides, item["data"], device=self.device, owner=self.owner)

    def _upload(self, values: Any) -> None:
        native = self.device.native
        values = values.copy() if native.capture else values  # a graph reads it when it is replayed
        native.keep(values, self)
        native.copy(self.address, values.ctypes.data, values.nbytes, self.device.stream_handle)

    def _fill_dense(self, pattern: bytes) -> None:
        self.device.native.keep(self)
        with writes.from_host(self, clears=not any(pattern)):
            self.device.native.fill(self.address, pattern, self.size, self.device.stream_handle)

    # Views. The gradient of a view is the same view of the gradient, even of one that is set later.

    def _with_gradient(self, view: Self, derive: Callable[[Self], Self]) -> Self:
        depth = self._origin.depth + 1 if self._origin else 1
        if depth <= DEEPEST_VIEW:
            view._origin = _Origin(self, derive, None, depth)
        elif self.grad is not None:
            view.grad = derive(self.grad)
        return view

    def _alias(self, shape: Any, strides: Any = None, offset: int = 0, dtype: Any = None) -> Self:
        options: dict[str, Any] = {"device": self.device, "retain_grad": self.retain_grad, "owner": self.owner}
        address = self.address + offset
        return type(self)(None, dtype or self.dtype, shape, strides, address, backing=self.backing, **options)

    def part(self, index: int) -> Self:
        """One part of every element, such as a field of a struct."""
        part = self.dtype._parts_[index]
        return self._alias(self.shape, self.strides, part.offset, shaped_type(part.shape, part.dtype))

    def __getitem__(self, key: Any) -> Self:
        entries = key if isinstance(key, tuple) else (key,)
        if len(entries) > self.ndim:
            raise IndexError(f"{len(entries)} indices are too many for the shape {self.shape}")
        shape, strides, offset = [], [], 0
        fixed: list[int | slice] = []  # the caller may change what `key` holds
        entries += (slice(None),) * (self.ndim - len(entries))
        for entry, extent, stride in zip(entries, self.shape, self.strides, strict=True):
            chosen = range(extent)[entry]
            fixed.append(entry if isinstance(chosen, range) else chosen)
            if isinstance(chosen, range):
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
            offset += stride * (chosen if isinstance(chosen, int) else chosen.start if chosen else 0)
        if not shape:
            raise TypeError("the host cannot index a single element of an array; use numpy(), or a slice")
        return self._with_gradient(self._alias(shape, strides, offset), lambda whole: whole[tuple(fixed)])

    def transpose(self, axes: Sequence[int] | None = None) -> Self:
        order = range(self.ndim)[::-1] if axes is None else [range(self.ndim)[axis] for axis in axes]
        if sorted(order) != [*range(self.ndim)]:
            raise ValueError(f"{axes} is not an order of {self.ndim} axes")
        view = self._alias([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])
        return self._with_gradient(view, lambda whole: whole.transpose(order))

    def reshape(self, shape: Any) -> Self:
        if not self.is_contiguous:
            raise RuntimeError("only a contiguous array can be reshaped; call contiguous() first")
        try:
            extents = np.broadcast_to(0, self.shape).reshape(shape).shape
        except ValueError:
            raise ShapeError(f"cannot reshape an array of shape {self.shape} to {shape}") from None
        return self._with_gradient(self._alias(extents), lambda whole: whole.reshape(extents))

    def flatten(self) -> Self:
        return self.reshape(self.size)

    def view(self, dtype: Any) -> Self:
        """The same bytes as another type: one of the same size, or vectors and matrices as trailing axes of scalars."""
        element = element_type(dtype)
        if element._layout_.itemsize == self.dtype._layout_.itemsize:
            result = self._alias(self.shape, self.strides, dtype=element)
        elif element._layout_.base != self.dtype._layout_.base:
            raise TypeError(f"cannot view an array of {self.dtype.__name__} as {element.__name__}")
        else:
            result = wrap(type(self), self.parts[0].__tilec_view__(), element, self.device, self.owner)
            result.backing = self.backing
        return self._with_gradient(result, lambda whole: whole.view(element))

    # Other libraries.

    @property
    def ptr(self) -> int | None:
        """The address, for code that may then write there unseen. An array with no elements has none."""
        writes.share(self)
        addressed.add(self)
        return self.address if self.size else None

    def cptr(self) -> Any:
        """A ctypes pointer to the elements of a dense array on "cpu"."""
        if not (self.device.is_cpu and self.is_contiguous):
            raise RuntimeError('only a contiguous array on "cpu" has a ctypes pointer')
        pointer = ctypes.cast(ctypes.c_void_p(self.ptr), ctypes.POINTER(ctype_of(self.dtype)))  # type: ignore[arg-type]
        vars(pointer)["owner"] = self
        return pointer

    def __ctype__(self) -> Self:
        """What a launch takes, which is the array itself."""
        return self

    @property
    def _whole(self) -> runtime.Array:
        if issubclass(self.dtype, Struct):
            raise AttributeError("an array of structs cannot be shared with another library")
        return self.parts[0]

    def _shared(self, description: T) -> T:
        writes.share(self)
        return description

    def __tilec_view__(self) -> runtime.View:
        return self._shared(self._whole.__tilec_view__())

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self._shared(self._whole.__array_interface__)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._shared(self._whole.__cuda_array_interface__)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._whole.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        writes.share(self)
        return self._whole.__dlpack__(**options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.numpy(), dtype, copy=bool(copy) or None)

    def __len__(self) -> int:
        return self.shape[0]

    def __str__(self) -> str:
        return str(self._values())

    def __repr__(self) -> str:
        return f"array(shape={self.shape}, dtype={self.dtype.__name__}, device={self.device!r})"


def wrap(kind: type[A], view: runtime.View, element: ElementType, device: Any, owner: object) -> A:
    """An array over scalars that are in memory already. Their trailing axes fold into a vector or matrix type."""
    layout, inner = view.layout.normalised(), element._layout_.shape
    size, rank = element._layout_.base.itemsize, len(layout.shape) - len(inner)
    if (layout.shape[rank:], layout.strides[rank:]) != (inner, dense_strides(inner)) and 0 not in layout.shape:
        raise ValueError(f"the last axes of the shape {layout.shape} do not hold densely packed {element.__name__}")
    strides = [stride * size for stride in layout.strides[:rank]] or None
    return kind(None, element, folded_shape(layout.shape, element), strides, view.address, device=device, owner=owner)


def as_array(kind: type[A], source: Any, dtype: Any = None) -> A:
    """Another library's array as one of ours. Its trailing axes fold into a vector or matrix `dtype`."""
    try:
        view = runtime.view_of(source)
    except (TypeError, ValueError) as error:
        raise TypeError(f"it {error}") from None
    if (scalar := SCALAR_TYPES.get(ir.DTYPES.get(view.layout.dtype))) is None:  # type: ignore[arg-type]
        raise TypeError(f"there is no element type for {view.layout.dtype}")
    element = scalar if dtype is None else element_type(dtype)
    if not is_same_bits(element._layout_.base, scalar._layout_):
        raise TypeError(f"it holds {scalar.__name__}, which cannot be viewed as {element.__name__}")
    device = _device_of(view)
    return wrap(kind, view, element, device, runtime.Borrowed(source, view, device.native))


def is_same_bits(wanted: np.dtype[Any], found: np.dtype[Any]) -> bool:
    """Integers of one width may stand for each other, as not every library has unsigned ones."""
    return bool(wanted == found) or (wanted.kind in "iu" and found.kind in "iub" and wanted.itemsize == found.itemsize)


def _sharing(data: Any, dtype: Any, shape: Any, device: Device) -> BaseArray | None:
    """An array over the memory of `data`, unless its type, its shape or its device calls for a copy."""
    wanted = None if dtype in (Any, None) else element_type(dtype)
    try:
        is_ready = isinstance(data, BaseArray) and wanted in (None, data.dtype)
        shared: BaseArray = data if is_ready else as_array(BaseArray, data, wanted)
    except (TypeError, ValueError):
        return None
    if shared.device != device:
        return None
    if shape is None or _checked_shape(shape) == shared.shape:
        return shared
    return shared.reshape(shape) if shared.is_contiguous else None


def _host_values(source: Any) -> Any:
    """Those of another library's array, wherever it is."""
    if isinstance(source, np.ndarray):
        return source
    view = runtime.view_of(source)
    native, layout = _device_of(view).native, view.layout
    if layout.dtype not in ITEMSIZES:
        raise TypeError(f"there is no element type for {layout.dtype}")
    owner = runtime.Borrowed(source, view, native)
    return runtime.Array(native, view.address, layout.dtype, layout.shape, layout.strides, owner).numpy()


def _device_of(view: runtime.View) -> Device:
    return get_device("cpu" if view.layout.place == runtime.HOST else f"cuda:{view.layout.place or 0}")


def _give_back(device: Device, deleter: Callable[[int, int], object], address: int, size: int) -> None:
    """Called when the last view of a user's memory is gone. Work on it may still be pending."""
    if device.can_wait():
        device.native.synchronize()
    deleter(address, size)


def _root(values: Any) -> Any:
    """What all NumPy's views of these values keep alive."""
    while isinstance(values.base, np.ndarray):
        values = values.base
    return values


def checked_rank(rank: int) -> int:
    if not 1 <= rank <= MAX_RANK:
        raise ValueError(f"an array has 1 to {MAX_RANK} dimensions, not {rank}")
    return rank


def _checked_shape(shape: Any) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    checked_rank(len(extents))
    if not all(0 <= extent < 2**31 for extent in extents):
        raise ValueError(f"an array cannot have the shape {extents}: each extent must be from 0 to 2**31 - 1")
    return extents
