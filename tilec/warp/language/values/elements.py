"""The types that an array or a tile can hold. Each comes apart into blocks of scalars, which is all that the IR sees.

    float32                          one part     float32
    vec3                             one part     float32[3]
    struct(mass: float, at: vec3d)   two parts    .mass float32 at byte 0, .at float64[3] at byte 8

An array or a tile has a buffer for each part, with the part's shape as its trailing axes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from tilec.ir import DType


class Part(NamedTuple):
    path: str  # of the field, as in ".payload.x"; empty outside a struct
    dtype: DType
    shape: tuple[int, ...]
    offset: int  # in bytes
    summed: bool = True  # sums and atomics of structs pass over some fields

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Element:
    """The base of all element types. Its own names have underscores, to keep clear of a struct's fields."""

    _parts_: ClassVar[tuple[Part, ...]]
    _layout_: ClassVar[np.dtype[Any]]

    @classmethod
    def _assemble_(cls, scalars: Iterator[Any]) -> Any:
        """Make a value from the next scalars."""
        raise NotImplementedError

    @classmethod
    def _scalars_(cls, value: Any) -> list[Any]:
        """Take a value of this type apart."""
        raise NotImplementedError


ElementType: TypeAlias = type[Element]


def scalar_dtypes(element: ElementType) -> list[DType]:
    return [part.dtype for part in element._parts_ for _ in range(part.size)]


def positions(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, shape))


def is_element_type(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Element) and hasattr(value, "_parts_")
