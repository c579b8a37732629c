"""From the host's values to the bytes of an array's elements."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilec.warp.language.values.elements import Element, ElementType
from tilec.warp.language.values.scalars import element_type
from tilec.warp.language.values.structs import Struct

DEEPEST = 16  # lists within lists


def inferred_type(data: Any) -> ElementType:
    """The type of a list's items if they are Warp's own, and otherwise NumPy's choice."""
    refuse_endless(first := data)
    while isinstance(first, list | tuple) and first:
        first = first[0]
    return type(first) if isinstance(first, Element) else element_type(np.asarray(data).dtype)


def refuse_endless(data: Any) -> None:
    """NumPy follows a list that holds itself 64 levels down, and if it does so twice, along 2**64 paths."""
    level = [data] if isinstance(data, list | tuple) else []
    for _ in range(DEEPEST):
        kinds = set(map(type, itertools.chain.from_iterable(level)))
        if not any(issubclass(kind, list | tuple) for kind in kinds):
            return
        items = itertools.chain.from_iterable(level)
        level = list({id(item): item for item in items if isinstance(item, list | tuple)}.values())
    raise ValueError(f"the data holds itself, or has lists more than {DEEPEST} deep")


def folded_shape(shape: tuple[int, ...], element: ElementType) -> tuple[int, ...]:
    """The shape of an array of `element` that holds scalars of this shape: (5, 3) and (15,) are both five vec3."""
    inner, count = element._layout_.shape, int(np.prod(element._layout_.shape))
    if not inner:
        return shape or (1,)
    if shape[-len(inner) :] == inner:
        return shape[: -len(inner)] or (1,)
    if shape and shape[-1] % count == 0:
        return (shape[:-1] or (1,)) if shape[-1] == count else (*shape[:-1], shape[-1] // count)
    raise ValueError(f"data of shape {shape} does not divide into elements of {element.__name__}, of shape {inner}")


def host_elements(data: Any, element: ElementType) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Dense values in the layout of `element`, and the shape of the array that they make."""
    refuse_endless(data)
    if issubclass(element, Struct):
        records = _records(data, element)
        return records, records.shape
    values = np.asarray(data)
    if values.dtype.kind in "OUSc":
        raise TypeError(f"cannot make an array of {element.__name__} from data of type {values.dtype}")
    return np.ascontiguousarray(values, element._layout_.base), folded_shape(values.shape, element)


def element_bytes(value: Any, element: ElementType) -> bytes:
    """One element. A single number stands for every component."""
    refuse_endless(value)
    if issubclass(element, Struct):
        return _records([value], element).tobytes()
    values = np.asarray(value).astype(element._layout_.base)
    shape = element._layout_.shape
    if values.size not in (1, int(np.prod(shape))):
        raise ValueError(f"a value of shape {values.shape} is no {element.__name__}")
    return (np.broadcast_to(values.reshape(()), shape) if values.size == 1 else values).tobytes()


def _records(data: Any, kind: type[Struct]) -> NDArray[Any]:
    if isinstance(data, np.ndarray) and data.dtype.names:
        return np.ascontiguousarray(data, kind._layout_)
    items = np.array(data, dtype=object, ndmin=1)
    records = np.zeros(items.shape, kind._layout_)
    for record, item in zip(records.reshape(-1, 1).view(np.uint8), items.flat, strict=True):
        if not isinstance(item, kind):
            raise TypeError(f"expected a {kind.__name__}, but got {type(item).__name__}")
        scalars = iter(kind._scalars_(item))
        for part in kind._parts_:
            block = np.array([part.dtype.convert(next(scalars)) for _ in range(part.size)], part.dtype.numpy)
            record[part.offset : part.offset + block.nbytes] = block.view(np.uint8)
    return records
