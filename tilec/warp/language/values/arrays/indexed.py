"""An indexed array that is a parameter: its data, and for each axis a table of indices, empty if there is none."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tilec import ir
from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.arrays.array import Array, Span
from tilec.warp.language.values.elements import Part
from tilec.warp.language.values.scalars import int32


def constituents(name: str, kind: ArrayType) -> Iterator[tuple[str, ArrayType]]:
    """The plain parameters that stand for it."""
    yield name, ArrayType(kind.dtype, kind.ndim)
    yield from ((f"{name}.indices{axis}", ArrayType(int32, 1)) for axis in range(kind.ndim))


@dataclass(frozen=True)
class IndexedArray(Array):
    tables: tuple[ir.Buffer, ...] = field(kw_only=True)

    @staticmethod
    def of(data: Array, *tables: Array) -> IndexedArray:
        counts = (table.shape[0] for table in tables)
        spans = tuple(Span(ir.select(count > 0, count, own)) for count, own in zip(counts, data.shape, strict=True))
        return IndexedArray(data.dtype, data.buffers, spans, tables=tuple(table.buffers[0] for table in tables))

    @property
    def type(self) -> ArrayType:
        return replace(super().type, is_indexed=True)

    @property
    def strides(self) -> list[ir.Expr]:
        raise NotImplementedError("an indexed array that is a parameter cannot be stored in an array of structs")

    def require_parameter(self, user: str) -> None:
        raise NotImplementedError(f"{user} cannot take an indexed array")

    def indices_of(
        self, part: Part, element: Sequence[ir.Expr], within: Sequence[ir.Expr], bounded: bool
    ) -> list[ir.Expr]:
        def listed(table: ir.Buffer, index: ir.Expr) -> ir.Expr:
            entry = table[index].replace(padding=ir.const(-1) if bounded else None)
            return ir.select(table.shape[0] > 0, ir.cast(entry.load(), index.dtype), index)

        return [*map(listed, self.tables, element), *within]
