"""From the host's values to the bytes of an array's elements, and back."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.elements import Element, ElementType
from tilec.warp.language.values.scalars import SCALAR_TYPES, element_type
from tilec.warp.language.values.structs import Struct

DEEPEST = 16  # sequences within sequences
_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


class ShapeError(ValueError, RuntimeError):
    """Warp reports data that does not fit as a RuntimeError."""


def inferred_type(data: Any) -> ElementType:
    """The struct that a list holds, or the scalar type of its vectors or numbers. Otherwise it is NumPy's choice."""
    first = data = listed(data)
    while _is_nested(type(first)) and first:  # type: ignore[arg-type]
        first = first[0]
    if isinstance(first, Composite):
        return SCALAR_TYPES[first._dtype_]
    return type(first) if isinstance(first, Element) else element_type(_as_numpy(data).dtype)


@functools.cache
def _is_nested(kind: type) -> bool:
    """Whether NumPy would take its values item by item."""
    is_buffer = issubclass(kind, str | bytes | bytearray | memoryview | range | ctypes.Array | Element | dict)
    names = {name for base in kind.__mro__ for name in vars(base)}  # not the metaclass's, as an enumeration has items
    return {"__len__", "__getitem__"} <= names and not is_buffer and names.isdisjoint(_PROTOCOLS)


def listed(data: Any) -> Any:
    """The data, once it is known to have an end, with each sequence of the user's own read into a list.

    NumPy follows a list that holds itself 64 levels down, and if it does so twice, along 2**64 paths.
    """
    level: list[Sequence[Any]] = [[data]]
    read: dict[int, tuple[Any, list[Any]]] = {}
    for _ in range(DEEPEST + 1):
        if not (kinds := set(filter(_is_nested, set(map(type, itertools.chain.from_iterable(level)))))):
            return _replaced(data, read) if read else data
        inner = {id(item): item for item in itertools.chain.from_iterable(level) if type(item) in kinds}
        for key, item in inner.items():
            if key not in read and not isinstance(item, list | tuple):
                read[key] = item, [item[index] for index in range(len(item))]
        level = [read[key][1] if key in read else item for key, item in inner.items()]
    raise ShapeError(f"setting an array element with a sequence: the data holds itself, or is over {DEEPEST} deep")


def _replaced(data: Any, read: dict[int, tuple[Any, list[Any]]]) -> Any:
    items = read[id(data)][1] if id(data) in read else data
    return [_replaced(item, read) for item in items] if _is_nested(type(data)) else data  # type: ignore[arg-type]


def _as_numpy(data: Any) -> NDArray[Any]:
    """A matrix is flat to NumPy, so where its neighbours have rows they are made flat too."""
    try:
        return np.asarray(data)
    except ValueError:
        items = [_as_numpy(item) for item in data]
    if len({item.size for item in items}) > 1 or not any(isinstance(item, Composite) for item in data):
        raise ShapeError("the rows of the data differ in shape")
    return np.stack([item.ravel() for item in items])


def folded_shape(shape: tuple[int, ...], element: ElementType) -> tuple[int, ...]:
    """The shape of an array of `element` that holds scalars of this shape: (5, 3) and (15,) are both five vec3."""
    inner, count = element._layout_.shape, int(np.prod(element._layout_.shape))
    if not inner:
        return shape or (1,)
    if shape[-len(inner) :] == inner:
        return shape[: -len(inner)] or (1,)
    if shape and shape[-1] % count == 0:
        return (shape[:-1] or (1,)) if shape[-1] == count else (*shape[:-1], shape[-1] // count)
    raise ShapeError(f"data of shape {shape} does not divide into elements of {element.__name__}, of shape {inner}")


def host_elements(data: Any, element: ElementType) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Dense values in the layout of `element`, and the shape of the array that they make."""
    data = listed(data)
    if issubclass(element, Struct):
        records = _records(data, element)
        return records, records.shape
    values = _as_numpy(data)
    if values.dtype.kind in "OUSc":
        raise TypeError(f"cannot make an array of {element.__name__} from data of type {values.dtype}")
    base = element._layout_.base
    return np.ascontiguousarray(_exact(data, values, base), base), folded_shape(values.shape, element)


def _exact(data: Any, values: NDArray[Any], base: np.dtype[Any]) -> NDArray[Any]:
    """Python's integers must fit, and must not pass through the floats that NumPy picks for some of 64 bits."""
    if base.kind not in "iu" or not isinstance(data, list | tuple | range | int) or not values.size:
        return values
    if values.dtype.kind != "f" and np.iinfo(base).min <= int(values.min()) <= int(values.max()) <= np.iinfo(base).max:
        return values
    try:
        return np.array(data, base)
    except OverflowError as error:
        raise ShapeError(f"{error}; to wrap it round, pass a NumPy array") from None


def element_bytes(value: Any, element: ElementType) -> bytes:
    """One element. A single number stands for every component."""
    if issubclass(element, Struct):
        return _records([listed(value)], element).tobytes()
    values, base = _as_numpy(value := listed(value)), element._layout_.base
    values = (_exact(value, values, base) if values.dtype.kind == "f" else values).astype(base)
    shape = element._layout_.shape
    if values.size not in (1, int(np.prod(shape))):
        raise ValueError(f"a value of shape {values.shape} is no {element.__name__}")
    return (np.broadcast_to(values.reshape(()), shape) if values.size == 1 else values).tobytes()


def _records(data: Any, kind: type[Struct]) -> NDArray[Any]:
    if isinstance(data, np.ndarray) and data.dtype.names:
        return np.ascontiguousarray(data, kind._layout_)
    items = np.array(data, dtype=object, ndmin=1)
    if strays := [item for item in items.flat if not isinstance(item, kind)]:
        raise TypeError(f"expected a {kind.__name__}, but got {type(strays[0]).__name__}")
    packed = bytearray().join(Struct.numpy_value(item).base.tobytes() for item in items.flat)
    return np.frombuffer(packed, kind._layout_).reshape(items.shape)


@functools.cache
def ctype_of(element: ElementType) -> Any:
    """A ctypes type with the same bytes. It shows a 16-bit float as its bits."""
    if issubclass(element, Struct):
        fields = [(name, ctype_of(field)) for name, field in element._fields_.items()]  # type: ignore[arg-type]
        return type(element.__name__, (ctypes.Structure,), {"_fields_": fields})
    if issubclass(element, Composite) and ctypes.sizeof(element) == element._layout_.itemsize:  # type: ignore[arg-type]
        return element
    (part,) = element._parts_
    scalar = getattr(SCALAR_TYPES[part.dtype], "_type_")  # noqa: B009
    return scalar * part.size if part.shape else scalar
