"""Make arrays. The element type is float32 unless it is given."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec.warp.host.arrays import array
from tilec.warp.host.conversion import inferred_type, listed
from tilec.warp.language.values.composites import shaped_type
from tilec.warp.language.values.elements import Element
from tilec.warp.language.values.scalars import type_of


def empty(shape: Any = 0, dtype: Any = float, device: Any = None, requires_grad: bool = False, **options: Any) -> array:
    """An array whose contents are undefined."""
    shape = options.pop("n", 0 if shape is None else shape)  # its older name
    return array(dtype=dtype, shape=shape, device=device, requires_grad=requires_grad, **options)


def zeros(shape: Any = 0, dtype: Any = float, device: Any = None, requires_grad: bool = False, **options: Any) -> array:
    """An array of zeros."""
    result = empty(shape, dtype, device, requires_grad, **options)
    result.zero_()
    return result


def ones(shape: Any = 0, dtype: Any = float, device: Any = None, requires_grad: bool = False, **options: Any) -> array:
    """An array with a one in every component."""
    return full(shape, 1, dtype, device, requires_grad, **options)


def full(
    shape: Any = 0, value: Any = 0, dtype: Any = None, device: Any = None, requires_grad: bool = False, **options: Any
) -> array:
    """An array with `value` in every element, of that value's type unless `dtype` is given."""
    result = empty(shape, _type_for(value) if dtype in (Any, None) else dtype, device, requires_grad, **options)
    result.fill_(value)
    return result


def _type_for(value: Any) -> Any:
    if isinstance(value, Element) or not (shape := np.shape(value := listed(value))):
        return type_of(value)
    return shaped_type(shape, type_of(np.ravel(value)[0])._parts_[0].dtype)


def empty_like(src: array, device: Any = None, requires_grad: bool | None = None, **options: Any) -> array:
    """An undefined array with the shape and type of `src`, and by default its device and its wish for a gradient."""
    wants_gradient = src.requires_grad if requires_grad is None else requires_grad
    options["pinned"] = getattr(src, "pinned", False) if options.get("pinned") is None else options["pinned"]
    return empty(src.shape, src.dtype, device or src.device, wants_gradient, **options)


def zeros_like(src: array, device: Any = None, requires_grad: bool | None = None, **options: Any) -> array:
    """As `empty_like`, with zeros."""
    result = empty_like(src, device, requires_grad, **options)
    result.zero_()
    return result


def ones_like(src: array, device: Any = None, requires_grad: bool | None = None, **options: Any) -> array:
    """As `empty_like`, with ones."""
    return full_like(src, 1, device, requires_grad, **options)


def full_like(src: array, value: Any, device: Any = None, requires_grad: bool | None = None, **options: Any) -> array:
    """As `empty_like`, with `value`."""
    result = empty_like(src, device, requires_grad, **options)
    result.fill_(value)
    return result


def clone(src: array, device: Any = None, requires_grad: bool | None = None, **options: Any) -> array:
    """A dense copy."""
    result = empty_like(src, device, requires_grad, **options)
    result.assign(src)
    return result


def from_numpy(
    arr: Any,
    dtype: Any = None,
    shape: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    **options: Any,
) -> array:
    """A copy of a NumPy array. Without `dtype`, a second axis makes vectors, and a third matrices."""
    if dtype is None and shape is None and arr.ndim in (2, 3):
        dtype = shaped_type(arr.shape[1:], inferred_type(arr)._parts_[0].dtype)
    return array(arr, dtype, shape, device=device, requires_grad=requires_grad, **options)
