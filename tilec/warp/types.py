"""Making element types, and asking about them."""

from __future__ import annotations

from typing import Any

from tilec.warp.language.values.composites import matrix_type as matrix
from tilec.warp.language.values.composites import vector_type as vector
from tilec.warp.language.values.scalars import Scalar, element_type

__all__ = ["dtype_from_numpy", "dtype_to_numpy", "matrix", "type_size_in_bytes", "vector"]


def type_size_in_bytes(dtype: Any) -> int:
    """The size of one element in an array."""
    return element_type(dtype)._layout_.itemsize


def dtype_to_numpy(warp_dtype: Any) -> Any:
    """NumPy's type for a scalar type."""
    if not issubclass(element := element_type(warp_dtype), Scalar):
        raise TypeError(f"NumPy has no scalar type for {element.__name__}")
    return element._layout_.type


def dtype_from_numpy(numpy_dtype: Any) -> Any:
    """The scalar type for one of NumPy's."""
    return element_type(numpy_dtype)
