"""`wp.array`: a strided view of a device's memory, and perhaps a gradient. It also spells the types of parameters."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from tilec.warp.host.base_arrays import BaseArray, checked_rank
from tilec.warp.host.conversion import element_bytes
from tilec.warp.host.copying import copy, copy_by_kernel
from tilec.warp.host.devices import Device, get_device
from tilec.warp.host.tape.regions import Backing
from tilec.warp.language.builtins import BUILTINS
from tilec.warp.language.values.annotations import MAX_RANK, ArrayType, open_element_type
from tilec.warp.language.values.elements import Element
from tilec.warp.language.values.scalars import is_scalar

if TYPE_CHECKING:  # to a type checker, `wp.array`, `wp.array[T]` and `wp.array[T, N]` are all one class
    from typing_extensions import TypeVar

    Dtype = TypeVar("Dtype", default=Any)
    Rank = TypeVar("Rank", default=Any)
else:
    from typing import TypeVar

    Dtype, Rank = TypeVar("Dtype"), TypeVar("Rank")


def elementwise(function: Any, *inputs: Any, out: Any = None) -> Any:
    """`wp.map`, which is written on arrays, and is loaded when they first need it."""
    return importlib.import_module("tilec.warp.utils.mapping").map(function, *inputs, out=out)


def _operators(name: str) -> Iterator[Callable[[Any, Any], Any]]:
    """`a + b`, `b + a` and `a += b`, or their like."""

    def apply(left: Any, right: Any, out: Any = None) -> Any:
        if not all(isinstance(each, Arithmetic | Element) or is_scalar(each) for each in (left, right)):
            return NotImplemented
        return elementwise(BUILTINS.entries[name].value, left, right, out=out)

    yield from (lambda a, b: apply(a, b), lambda a, b: apply(b, a), lambda a, b: apply(a, b, a))


class Arithmetic:
    """The host's operators on whole arrays."""

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("div")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("pow")

    def __neg__(self) -> Any:
        return elementwise(BUILTINS.entries["neg"].value, self)

    def __pos__(self) -> Any:
        return self

    if TYPE_CHECKING:

        def __setitem__(self, key: Any, value: Any) -> None:
            """In a kernel only."""


class array(BaseArray, Arithmetic, Generic[Dtype, Rank]):
    """An array of 1 to 4 dimensions: a copy of `data`, uninitialised memory of a `shape`, or the memory at `ptr`.

    With none of those, `wp.array(dtype=T, ndim=n)` is a type, as are `wp.array[T]` and `wp.array2d[T]`.
    With `copy=False` it shares the memory of `data`, where that is on its device and has its type.
    """

    _rank: ClassVar[int | None] = None

    def __new__(cls, data: Any = None, dtype: Any = Any, shape: Any = None, *rest: Any, **options: Any) -> array:
        if data is None and shape is None:
            return DeclaredArray.of(cls.__class_getitem__((dtype, cls._rank or options.get("ndim") or 1)))
        return super().__new__(array) if cls is array else array(data, dtype, shape, *rest, **options)

    def __class_getitem__(cls, arguments: Any) -> ArrayType:
        dtype, rank = arguments if isinstance(arguments, tuple) else (arguments, cls._rank or 1)
        return _ArrayAnnotation(open_element_type(dtype), checked_rank(getattr(rank, "__args__", [rank])[0]))

    def __getitem__(self, key: Any) -> Any:
        """A view, which is an indexed array if some axes are chosen by arrays of indices."""
        entries = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(entry, array) for entry in entries):
            return super().__getitem__(key)
        view = super().__getitem__(tuple(slice(None) if isinstance(entry, array) else entry for entry in entries))
        tables = [entry if isinstance(entry, array) else None for entry in entries if isinstance(entry, array | slice)]
        return importlib.import_module("tilec.warp.host.indexed_arrays").indexedarray(view, tables)

    def zero_(self) -> None:
        self._fill(bytes(self.dtype._layout_.itemsize))

    def fill_(self, value: Any) -> None:
        self._fill(element_bytes(value, self.dtype))

    def assign(self, src: Any) -> None:
        """Copy in the elements of another array, or of host data."""
        if not isinstance(src, Arithmetic):
            src = array(src, self.dtype, device=self.device)
            src = src.reshape(self.shape) if src.size == self.size else src
        copy(self, src)

    def mark_read(self, *details: Any, **named: Any) -> None:
        """Does nothing. With these marks Warp warns of an overwritten array, which a tape here keeps."""

    mark_write = mark_init = mark_read

    def to(self, device: Any, requires_grad: bool | None = None) -> array:
        """This array if it is on that device, and otherwise a copy there."""
        if get_device(device) == self.device:
            return self
        wants_gradient = self.requires_grad if requires_grad is None else requires_grad
        moved = array(dtype=self.dtype, shape=self.shape, device=device, requires_grad=wants_gradient)
        moved.assign(self)
        return moved

    def contiguous(self) -> array:
        if self.is_contiguous:
            return self
        dense = array(dtype=self.dtype, shape=self.shape, device=self.device, requires_grad=self.requires_grad)
        dense.assign(self)
        return dense

    def __copy__(self) -> array:
        made = object.__new__(type(self))
        vars(made).update(vars(self))
        return made

    def __deepcopy__(self, memo: dict[int, Any]) -> array:
        """With memory of its own, as its gradient has too."""
        made = array(dtype=self.dtype, shape=self.shape, device=self.device, retain_grad=self.retain_grad)
        made.assign(self)
        made.grad = deepcopy(self.grad, memo)
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("an array cannot be pickled; take its values with .numpy()")

    def _fill(self, pattern: bytes) -> None:
        if self.is_contiguous:
            return self._fill_dense(pattern)
        self.device.native.keep(self)
        one = array(dtype=self.dtype, shape=1, device=self.device)
        one._fill_dense(pattern)
        copy_by_kernel(self, one._alias(self.shape, (0,) * self.ndim), clears=not any(pattern))


class _ArrayAnnotation(ArrayType):
    """`wp.array[T]`. Libraries tell it from other annotations by the name of this class."""


class DeclaredArray(array, ArrayType):
    """`wp.array(dtype=T)`: a type, and also an array with no elements and no memory, on which attributes can be set."""

    ndim = 1  # an attribute, as libraries put names in `shape`

    def __init__(self, *args: Any, **options: Any) -> None:
        """Python calls this on what `array.__new__` returns, which is complete."""

    @classmethod
    def of(cls, kind: ArrayType) -> DeclaredArray:
        made = object.__new__(cls)
        zeros = (0,) * kind.ndim
        vars(made).update(dtype=kind.dtype, ndim=kind.ndim, shape=zeros, strides=zeros, size=0, address=0)
        vars(made).update(backing=Backing(), owner=None, retain_grad=False, pinned=False, _grad=None, _origin=None)
        return made

    @functools.cached_property
    def device(self) -> Device:  # type: ignore[override]
        """Looked up only if it is used as an array, so that declaring a kernel starts no device."""
        return get_device()

    def __reduce__(self) -> tuple[Any, ...]:
        return DeclaredArray.of, (self.type,), {"shape": self.shape}

    def __deepcopy__(self, memo: dict[int, Any]) -> array:
        return self.__copy__()

    __str__ = __repr__ = ArrayType.__str__


array1d, array2d, array3d, array4d = (
    type(f"array{rank}d", (array,), {"_rank": rank, "__doc__": f"`wp.array` with {rank} dimension(s)."})
    for rank in range(1, MAX_RANK + 1)
)


def fixedarray(dtype: Any = Any, shape: Any = None) -> ArrayType:
    """The type of what `wp.zeros` makes in a kernel, which is an array like any other."""
    return array.__class_getitem__((dtype, len(shape) if isinstance(shape, tuple | list) else 1))
