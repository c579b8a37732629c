# Written by `make docs`.
"""Making element types, and asking about them. `type_is_x` asks of a type, and `is_x` of a value."""

from typing import Any
from tilec.warp.host.arrays import array as array
from tilec.warp.host.conversion import ctype_of as ctype_of
from tilec.warp.host.indexed_arrays import indexedarray as indexedarray
from tilec.warp.language.values.annotations import ArrayType as ArrayType
from tilec.warp.language.values.annotations import TileType as TileType
from tilec.warp.language.values.annotations import type_name as type_name
from tilec.warp.language.values.composites import Composite as Composite
from tilec.warp.language.values.composites import Matrix as Matrix
from tilec.warp.language.values.composites import Vector as Vector
from tilec.warp.language.values.composites import matrix_type as matrix
from tilec.warp.language.values.composites import vector_type as vector
from tilec.warp.language.values.elements import is_element_type as is_element_type
from tilec.warp.language.values.rotations import Quaternion as Quaternion
from tilec.warp.language.values.rotations import Transform as Transform
from tilec.warp.language.values.rotations import quaternion_type as quaternion
from tilec.warp.language.values.rotations import transform_type as transformation
from tilec.warp.language.values.scalars import Scalar as Scalar
from tilec.warp.language.values.scalars import element_type as element_type
from tilec.warp.language.values.structs import Struct as Struct

__all__ = [
    "ArrayType", "Composite", "Matrix", "PYTHON_TYPES", "Quaternion", "SCALAR_TYPES", "Scalar", "Struct", "TileType",
    "Transform", "Vector", "array", "bool_", "ctype_of", "dtype_from_numpy", "dtype_to_numpy", "element_type",
    "indexedarray", "is_array", "is_composite", "is_element_type", "is_float", "is_int", "is_matrix", "is_quaternion",
    "is_scalar", "is_struct", "is_tile", "is_transformation", "is_value", "is_vector", "matrix", "quaternion",
    "transformation", "type_ctype", "type_is_array", "type_is_composite", "type_is_float", "type_is_int",
    "type_is_matrix", "type_is_quaternion", "type_is_scalar", "type_is_struct", "type_is_tile",
    "type_is_transformation", "type_is_value", "type_is_vector", "type_name", "type_repr", "type_scalar_type",
    "type_size", "type_size_in_bytes", "types_equal", "vector"
]

PYTHON_TYPES: Any

SCALAR_TYPES: Any

bool_: Any
"""Calling a scalar type is a cast. On the host its instances are Python numbers that remember their type."""

def dtype_from_numpy(numpy_dtype: Any) -> Any:
    """The scalar type for one of NumPy's."""

def dtype_to_numpy(warp_dtype: Any) -> Any:
    """NumPy's type for a scalar type."""

def is_array(x: Any) -> Any:
    """Whether it is an array, or spells the type of one."""

def is_composite(x: Any) -> Any:
    ...

def is_float(x: Any) -> Any:
    ...

def is_int(x: Any) -> Any:
    ...

def is_matrix(x: Any) -> Any:
    ...

def is_quaternion(x: Any) -> Any:
    ...

def is_scalar(x: Any) -> Any:
    ...

def is_struct(x: Any) -> Any:
    ...

def is_tile(t: Any) -> Any:
    ...

def is_transformation(x: Any) -> Any:
    ...

def is_value(x: Any) -> Any:
    ...

def is_vector(x: Any) -> Any:
    ...

def type_ctype(dtype: Any) -> Any:
    """A ctypes type with the same bytes."""

def type_is_array(t: Any) -> Any:
    """Whether it is one of the classes of arrays."""

def type_is_composite(t: Any) -> Any:
    ...

def type_is_float(t: Any) -> Any:
    ...

def type_is_int(t: Any) -> Any:
    ...

def type_is_matrix(t: Any) -> Any:
    ...

def type_is_quaternion(t: Any) -> Any:
    ...

def type_is_scalar(t: Any) -> Any:
    ...

def type_is_struct(t: Any) -> Any:
    ...

def type_is_tile(t: Any) -> Any:
    ...

def type_is_transformation(t: Any) -> Any:
    ...

def type_is_value(t: Any) -> Any:
    ...

def type_is_vector(t: Any) -> Any:
    ...

def type_repr(t: Any) -> Any:
    """A type as a program would spell it."""

def type_scalar_type(dtype: Any) -> Any:
    """The type of a composite's components. Any other type is its own."""

def type_size(dtype: Any) -> Any:
    """The number of components."""

def type_size_in_bytes(dtype: Any) -> Any:
    """The size of one element in an array."""

def types_equal(a: Any, b: Any) -> Any:
    """Whether two spellings mean one type."""
