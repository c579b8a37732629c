"""An array that a kernel finds through a descriptor, as `x[i].weights` is. Its buffers are all of global memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tilec import ir
from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.arrays import Array, Span
from tilec.warp.language.values.descriptors import ArrayField
from tilec.warp.language.values.elements import Part
from tilec.warp.language.values.trace import trace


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
    source: ArrayField = field(kw_only=True)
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
        return AddressedArray(kind.dtype, buffers, spans, source=source, address=source.read("data"), layout=layout)

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.dtype, self.ndim, self.source._kind_.is_indexed)

    @property
    def descriptor(self) -> ArrayField | None:
        """What to store in another struct's field. A piece of the array has none."""
        return self.source if self.is_whole else None

    def indices_of(
        self, part: Part, element: Sequence[ir.Expr], within: Sequence[ir.Expr], bounded: bool
    ) -> list[ir.Expr]:
        pairs = list(zip(self.layout, element, strict=True))
        address = sum((axis.offset(index) for axis, index in pairs), start=self.address + part.offset)
        position = address // part.dtype.size + ir.cast(ir.flatten(within, part.shape), ir.i64)
        inside = ir.all_of(ir.call("and", index >= 0, index < axis.extent) for axis, index in pairs)
        return [ir.select(inside, position, -1) if bounded else position]
