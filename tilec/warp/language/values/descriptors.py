"""What stands in a struct's memory for a field that is an array: its address, extents and strides, as 64-bit words.

A struct that is an argument of a kernel, or a variable of one, has none of this: there each such field is an array.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from tilec import ir
from tilec.warp.language.values.annotations import MAX_RANK, ArrayType
from tilec.warp.language.values.elements import Element, Part
from tilec.warp.language.values.scalars import describe, lifted
from tilec.warp.language.values.trace import is_tracing, settled

_PLAIN: list[Any] = [
    ("data", "u8"), ("grad", "u8"), ("shape", "i4", MAX_RANK), ("strides", "i4", MAX_RANK), ("ndim", "i4"),
]  # fmt: skip
PLAIN = np.dtype(_PLAIN, align=True)
# An axis that has no table of indices has the address 0.
INDEXED = np.dtype([*_PLAIN, ("indices", "u8", MAX_RANK), ("indexed_shape", "i4", MAX_RANK)], align=True)


class ArrayField(Element):
    _kind_: ClassVar[ArrayType]

    def __init__(self, words: list[Any] | None = None) -> None:
        self.words = words or [0] * self._parts_[0].size

    @classmethod
    def _assemble_(cls, scalars: Iterator[Any]) -> Self:
        return cls([next(scalars) for _ in range(cls._parts_[0].size)])

    @classmethod
    def _scalars_(cls, value: Any) -> list[Any]:
        value = getattr(value, "descriptor", None) or value
        if isinstance(value, cls):
            return value.words
        if getattr(value, "type", None) != cls._kind_:
            raise TypeError(f"a field of type {cls._kind_} cannot hold {describe(value)}")
        if is_tracing():
            return cls._words_in_kernel(value)
        return list(cls._record(value).view(np.uint64))

    @classmethod
    def _words_in_kernel(cls, array: Any) -> list[ir.Expr]:
        members = {"strides": array.strides, "shape": array.shape, "data": [array.ptr], "ndim": [array.ndim]}
        words: list[ir.Expr] = [ir.const(0, ir.u64)] * cls._parts_[0].size
        for name, numbers in members.items():
            for axis, number in enumerate(numbers):
                word, shift, size = cls._position(name, axis)
                words[word] |= ir.cast(number if size == 8 else ir.cast(number, ir.u32), ir.u64) << shift
        return words

    @classmethod
    def _position(cls, name: str, axis: int) -> tuple[int, int, int]:
        """A number's word, its first bit there, and its size in bytes."""
        assert cls._layout_.fields is not None
        member, start = cls._layout_.fields[name][:2]
        word, byte = divmod(start + axis * member.base.itemsize, 8)
        return word, 8 * byte, member.base.itemsize

    @property
    def is_null(self) -> bool:
        return bool(ir.constant_of(self.words[0]) == 0)

    @classmethod
    def _record(cls, value: Any) -> Any:
        record, data, rank = np.zeros(1, cls._layout_), value.data if cls._kind_.is_indexed else value, value.ndim
        record["data"], record["grad"], record["ndim"] = data.ptr or 0, getattr(data.grad, "ptr", 0) or 0, rank
        record["shape"][0, :rank], record["strides"][0, :rank] = data.shape, data.strides
        if cls._kind_.is_indexed:
            record["indices"][0, :rank] = [0 if table is None else table.ptr or 0 for table in value.indices]
            record["indexed_shape"][0, :rank] = value.shape
        return record

    def read(self, name: str, axis: int = 0) -> ir.Expr:
        """In a kernel, one number of the descriptor: an address as int64, and anything else as int32."""
        word, shift, size = self._position(name, axis)
        bits = ir.cast(lifted(self.words[word]), ir.u64)
        return settled(ir.cast(bits, ir.i64) if size == 8 else ir.cast(bits >> shift, ir.i32))


@functools.cache
def field_type(kind: ArrayType) -> type[ArrayField]:
    layout = INDEXED if kind.is_indexed else PLAIN
    parts = (Part("", ir.u64, (layout.itemsize // 8,), 0, summed=False),)
    return type(str(kind), (ArrayField,), {"_kind_": kind, "_layout_": layout, "_parts_": parts})
