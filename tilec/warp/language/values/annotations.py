"""The types of parameters that are not elements. Either may leave its element type open, as `Any`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar, Union

from tilec.warp.language.values.composites import OpenType
from tilec.warp.language.values.scalars import element_type

MAX_RANK = 4


@dataclass(frozen=True, eq=False)
class ArrayType:
    dtype: Any
    ndim: int
    is_indexed: bool = False

    def __str__(self) -> str:
        return f"{'indexed' * self.is_indexed}array{self.ndim}d[{self.dtype.__name__}]"

    def __eq__(self, other: object) -> bool:
        """Each spelling of an array's type is a subclass."""
        if not isinstance(other, ArrayType):
            return NotImplemented
        return self.dtype == other.dtype and self.ndim == other.ndim and self.is_indexed == other.is_indexed

    def __hash__(self) -> int:
        return hash((self.dtype, self.ndim, self.is_indexed))

    def __or__(self, other: Any) -> Any:
        return Union[self, other]  # noqa: UP007

    def __ror__(self, other: Any) -> Any:
        return Union[other, self]  # noqa: UP007

    def admits(self, given: Any) -> bool:
        is_alike = isinstance(given, ArrayType) and (self.ndim, self.is_indexed) == (given.ndim, given.is_indexed)
        return is_alike and admits(self.dtype, given.dtype)


@dataclass(frozen=True)
class TileType:
    dtype: Any
    shape: tuple[Any, ...] | None  # an extent that is not a number is open

    def __str__(self) -> str:
        return f"tile[{', '.join([self.dtype.__name__, *map(str, self.shape or ())])}]"

    def admits(self, given: Any) -> bool:
        if not isinstance(given, TileType) or not admits(self.dtype, given.dtype):
            return False
        if self.shape is None or given.shape is None:
            return True
        extents = zip(self.shape, given.shape, strict=False)
        return len(self.shape) == len(given.shape) and all(own == n for own, n in extents if isinstance(own, int))


def open_element_type(dtype: Any) -> Any:
    return Any if isinstance(dtype, TypeVar) else dtype if is_open(dtype) else element_type(dtype)


def parameter_type(annotation: Any) -> Any:
    """An element type, an `ArrayType`, a `TileType` or `Any`."""
    return annotation if isinstance(annotation, ArrayType | TileType) else open_element_type(annotation)


def is_open(kind: Any) -> bool:
    return is_open(kind.dtype) if isinstance(kind, ArrayType) else kind is Any or isinstance(kind, OpenType)


def admits(declared: Any, given: Any) -> bool:
    """Whether a parameter's type, which may be open, allows an argument's."""
    if isinstance(declared, ArrayType | TileType):
        return declared.admits(given)
    return declared in (Any, given) or (isinstance(declared, OpenType) and declared.__subclasscheck__(given))


def type_name(kind: Any) -> str:
    return str(getattr(kind, "__name__", kind))
