"""Making element types, and asking about them. `type_is_x` asks of a type, and `is_x` of a value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.warp.host.arrays import array
from tilec.warp.host.conversion import ctype_of
from tilec.warp.host.indexed_arrays import indexedarray
from tilec.warp.language.values.annotations import ArrayType, TileType, type_name
from tilec.warp.language.values.composites import Composite, Matrix, Vector
from tilec.warp.language.values.composites import matrix_type as matrix  # noqa: F401
from tilec.warp.language.values.composites import vector_type as vector  # noqa: F401
from tilec.warp.language.values.elements import is_element_type
from tilec.warp.language.values.rotations import Quaternion, Transform
from tilec.warp.language.values.rotations import quaternion_type as quaternion  # noqa: F401
from tilec.warp.language.values.rotations import transform_type as transformation  # noqa: F401
from tilec.warp.language.values.scalars import PYTHON_TYPES, SCALAR_TYPES, Scalar, bool_, element_type
from tilec.warp.language.values.structs import Struct


def _family(*bases: type, but: tuple[type, ...] = ()) -> tuple[Callable[[Any], bool], Callable[[Any], bool]]:
    def of_type(t: Any) -> bool:
        kind = PYTHON_TYPES.get(t, t) if isinstance(t, type) else None
        return kind is not None and is_element_type(kind) and issubclass(kind, bases) and not issubclass(kind, but)

    def of_value(x: Any) -> bool:
        return of_type(type(x))

    return of_type, of_value


type_is_int, is_int = _family(int, but=(bool_,))
type_is_float, is_float = _family(float)
type_is_scalar, is_scalar = _family(Scalar, but=(bool_,))
type_is_vector, is_vector = _family(Vector)
type_is_matrix, is_matrix = _family(Matrix)
type_is_quaternion, is_quaternion = _family(Quaternion)
type_is_transformation, is_transformation = _family(Transform)
type_is_composite, is_composite = _family(Composite)
type_is_value, is_value = _family(Scalar, Composite)
type_is_struct, is_struct = _family(Struct)


def type_is_array(t: Any) -> bool:
    """Whether it is one of the classes of arrays."""
    return isinstance(t, type) and issubclass(t, array | indexedarray)


def is_array(x: Any) -> bool:
    """Whether it is an array, or spells the type of one."""
    return isinstance(x, array | indexedarray | ArrayType)


def type_is_tile(t: Any) -> bool:
    return t is TileType


def is_tile(t: Any) -> bool:
    return isinstance(t, TileType)


def type_size(dtype: Any) -> int:
    """The number of components."""
    return int(getattr(element_type(dtype), "_length_", 1))


def type_size_in_bytes(dtype: Any) -> int:
    """The size of one element in an array."""
    return element_type(dtype)._layout_.itemsize


def type_scalar_type(dtype: Any) -> Any:
    """The type of a composite's components. Any other type is its own."""
    return SCALAR_TYPES[dtype._dtype_] if type_is_composite(dtype) else dtype


def type_ctype(dtype: Any) -> Any:
    """A ctypes type with the same bytes."""
    return ctype_of(element_type(dtype))  # type: ignore[arg-type]


def type_repr(t: Any) -> str:
    """A type as a program would spell it."""
    if isinstance(t, ArrayType):
        return f"{'indexed' * t.is_indexed}array(ndim={t.ndim}, dtype={type_repr(t.dtype)})"
    if type_is_vector(t) and not 2 <= t._length_ <= 4:
        return f"vector(length={t._length_}, dtype={t._dtype_.name})"
    if type_is_matrix(t) and max(t._shape_) > 4:
        return f"matrix(shape={t._shape_}, dtype={t._dtype_.name})"
    return type_name(t)


def types_equal(a: Any, b: Any) -> bool:
    """Whether two spellings mean one type."""
    return bool(_canonical(a) == _canonical(b))


def _canonical(t: Any) -> Any:
    if isinstance(t, array | indexedarray):
        return t.type
    if isinstance(t, tuple | list):
        return [*map(_canonical, t)]
    if type_is_composite(t):
        return t._family_, t._shape_, t._dtype_
    return PYTHON_TYPES.get(t, t) if isinstance(t, type) else t


def dtype_to_numpy(warp_dtype: Any) -> Any:
    """NumPy's type for a scalar type."""
    if not issubclass(element := element_type(warp_dtype), Scalar):
        raise TypeError(f"NumPy has no scalar type for {element.__name__}")
    return element._layout_.type


def dtype_from_numpy(numpy_dtype: Any) -> Any:
    """The scalar type for one of NumPy's."""
    return element_type(numpy_dtype)
