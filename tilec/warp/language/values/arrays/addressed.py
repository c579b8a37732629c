"""An array at a run-time address, such as `x[i].weights` or `wp.array(ptr=...)`. Its buffers are all of memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilec import ir
from tilec.warp.language.values import indexing
from tilec.warp.language.values.annotations import MAX_RANK, ArrayType
from tilec.warp.language.values.arrays.array import Array, Change, Span
from tilec.warp.language.values.arrays.local import LocalPointer
from tilec.warp.language.values.descriptors import ArrayField, field_type
from tilec.warp.language.values.elements import Part
from tilec.warp.language.values.scalars import describe, element_type, fits, literal
from tilec.warp.language.values.trace import settled, trace


def _all_memory(dtype: ir.DType) -> ir.Buffer:
    return ir.absolute_buffer(dtype, trace().build.location)


@dataclass(frozen=True)
class Axis:
    extent: ir.Expr
    stride: ir.Expr  # in bytes
    table: ir.Expr | None  # of an indexed array: the address of this axis's indices, or 0

    def offset(self, index: ir.Expr) -> ir.Expr:
        if self.table is not None:
            is_listed = ir.all_of([ir.call("ne", self.table, 0), index >= 0, index < self.extent])
            listed = _all_memory(ir.i32)[self.table // ir.i32.size + ir.cast(index, ir.i64)].unchecked().load()
            index = ir.select(is_listed, ir.cast(listed, index.dtype), index)
        return ir.cast(index, ir.i64) * ir.cast(self.stride, ir.i64)


@dataclass(frozen=True)
class AddressedArray(Array):
    words: tuple[Any, ...] = field(kw_only=True)  # of the descriptor that it came from, if any
    address: ir.Expr = field(kw_only=True)
    layout: tuple[Axis, ...] = field(kw_only=True)

    @staticmethod
    def of(source: ArrayField) -> AddressedArray:
        kind = source._kind_
        layout = tuple(
            Axis(
                source.read("indexed_shape" if kind.is_indexed else "shape", axis),
                source.read("strides", axis),
                source.read("indices", axis) if kind.is_indexed else None,
            )
            for axis in range(kind.ndim)
        )
        buffers = tuple(_all_memory(part.dtype) for part in kind.dtype._parts_)
        spans = tuple(Span(axis.extent) for axis in layout)
        address = source.read("data")
        return AddressedArray(kind.dtype, buffers, spans, words=tuple(source.words), address=address, layout=layout)

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.dtype, self.ndim, self.layout[0].table is not None)

    @property
    def descriptor(self) -> ArrayField | None:
        """What to store in another struct's field. A piece of the array has none."""
        return field_type(self.type)(list(self.words)) if self.is_whole and self.words else None

    @property
    def exists(self) -> ir.Expr:
        return ir.call("ne", self.address, 0)

    @property
    def ptr(self) -> ir.Expr:
        offsets = (axis.offset(index) for axis, index in zip(self.layout, self.corner, strict=True))
        return ir.cast(sum(offsets, start=self.address), ir.u64)

    @property
    def strides(self) -> list[ir.Expr]:
        if self.type.is_indexed:
            raise NotImplementedError("a piece of an indexed array cannot be stored in an array of structs")
        pairs = zip(self.axes, self.layout, strict=True)
        return [ir.cast(own.stride, ir.i64) * axis.step for axis, own in pairs if isinstance(axis, Span)]

    @property
    def form(self) -> Any:
        return replace(self.rebuilt(lambda number: ir.const(0, number.dtype)), buffers=())

    def require_parameter(self, user: str) -> None:
        raise NotImplementedError(f"{user} takes an array parameter, and not one from a struct in an array")

    def rebuilt(self, change: Change) -> AddressedArray:
        layout = tuple(
            Axis(change(axis.extent), change(axis.stride), None if axis.table is None else change(axis.table))
            for axis in self.layout
        )
        pairs = zip(super().rebuilt(change).axes, layout, strict=True)
        axes = tuple(Span(own.extent) if isinstance(axis, Span) and axis.is_whole else axis for axis, own in pairs)
        words = tuple(change(ir.cast(word, ir.u64)) for word in self.words if self.type.is_indexed)
        return replace(self, axes=axes, words=words, address=change(self.address), layout=layout)

    def indices_of(
        self, part: Part, element: Sequence[ir.Expr], within: Sequence[ir.Expr], bounded: bool
    ) -> list[ir.Expr]:
        pairs = list(zip(self.layout, element, strict=True))
        address = sum((axis.offset(index) for axis, index in pairs), start=self.address + part.offset)
        position = address // part.dtype.size + ir.cast(ir.flatten(within, part.shape), ir.i64)
        inside = ir.all_of(ir.call("and", index >= 0, index < axis.extent) for axis, index in pairs)
        return [ir.select(inside, position, -1) if bounded else position]


def array_at(ptr: Any, shape: Any, dtype: Any) -> Array:
    """What `wp.array` means in a kernel: dense rows at an address."""
    what, element = "the extents of an array", element_type(dtype)
    extents = tuple(settled(ir.cast(indexing.integer(extent, what), ir.i32)) for extent in indexing.as_tuple(shape))
    if not 1 <= len(extents) <= MAX_RANK:
        raise ValueError(f"an array has 1 to {MAX_RANK} dimensions, not {len(extents)}")
    if isinstance(ptr, LocalPointer):
        return ptr.array_of(element, extents)
    if not fits(ptr, ir.u64):
        raise TypeError(f"`ptr` must be uint64, not {describe(ptr)}")
    strides = (settled(stride * element._layout_.itemsize) for stride in ir.dense_strides(extents))
    layout = tuple(Axis(extent, stride, None) for extent, stride in zip(extents, strides, strict=True))
    buffers = tuple(_all_memory(part.dtype) for part in element._parts_)
    address = settled(ir.cast(literal(ptr, ir.u64), ir.i64))
    return AddressedArray(element, buffers, tuple(map(Span, extents)), words=(), address=address, layout=layout)
