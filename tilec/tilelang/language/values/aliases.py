"""Tensors that see the bytes of another, through a new shape or a new dtype."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilec import ir
from tilec.tilelang.language.values.scalars import DataType, as_shape, for_user, show_shape
from tilec.tilelang.language.values.tensors import Extent, Indices, Tensor
from tilec.tilelang.language.values.trace import builder, trace

UNSIGNED = {1: ir.u8, 2: ir.u16, 4: ir.u32, 8: ir.u64}


def alias(base: Tensor, shape: Any, dtype: Any, strides: Any = None) -> Tensor:
    dtype = base.dtype if dtype is None else DataType(dtype)
    extents = base.extents if shape is None else as_shape(shape)
    old_bytes = ir.as_expr(_product((*base.extents, base.dtype.bytes)))
    new_bytes = ir.as_expr(_product((*extents, dtype.bytes)))
    both_known = isinstance(old_bytes, ir.Const) and isinstance(new_bytes, ir.Const)
    if strides is None and both_known and old_bytes != new_bytes:
        old, new = f"{show_shape(base.extents)} of {base.dtype}", f"{show_shape(extents)} of {dtype}"
        raise ValueError(f"a view must keep the number of bits, but `{base.name}` is {old} and the view is {new}")
    if dtype.stored is not base.dtype.stored:
        base = Reinterpreted(base, dtype)
    return Reshaped(base, dtype, extents) if strides is None else Strided(base, dtype, extents, as_shape(strides))


def at_address(address: ir.Expr, dtype: DataType, extents: Sequence[Extent], steps: Sequence[Extent] | None) -> Tensor:
    """A tensor within the buffer that stands for all of global memory."""
    build = builder()
    memory = ir.absolute_buffer(dtype.stored, build.location)

    def snapshot(sizes: Sequence[Extent]) -> list[Extent]:
        return [size if isinstance(size, int) else build.let(size) for size in sizes]

    extents, first = snapshot(extents), build.let(ir.cast(address, ir.i64) // dtype.bytes)
    return Strided(Tensor(memory, dtype), dtype, extents, snapshot(steps or ir.dense_strides(extents)), first)


def _product(extents: Sequence[Extent]) -> Any:
    return math.prod(extents)


def _inside(indices: Indices, extents: Sequence[Extent]) -> ir.Expr:
    return ir.all_of(ir.call("and", index >= 0, index < extent) for index, extent in zip(indices, extents, strict=True))


class _Reindexed(Tensor):
    """The elements of `base` at other indices. An index outside a global tensor must stay outside `base`."""

    def __init__(self, base: Tensor, dtype: DataType, extents: Sequence[Extent]) -> None:
        super().__init__(base.buffer, dtype, extents)
        self.base, self.is_direct = base, base.is_direct

    @property
    def strides(self) -> list[Any]:
        return [for_user(stride) for stride in ir.dense_strides(self.extents)]

    def in_base(self, indices: Indices) -> Indices:
        raise NotImplementedError

    def widened(self, index: ir.Expr) -> ir.Expr:
        size = _product(self.base.extents)
        fits = self.buffer.scope is not ir.Scope.GLOBAL or (isinstance(size, int) and size < 2**30)
        return index if fits else ir.cast(index, ir.i64)

    def bounded(self, flat: ir.Expr, inside: ir.Expr) -> ir.Expr:
        return ir.select(inside, flat, -1) if self.buffer.scope is ir.Scope.GLOBAL else flat

    def locate(self, indices: Indices) -> Indices:
        return self.base.locate(self.in_base(indices))

    def load(self, indices: Indices) -> ir.Expr:
        return self.base.load(self.in_base(indices))

    def store(self, indices: Indices, value: ir.Expr) -> None:
        self.base.store(self.in_base(indices), value)


class Reshaped(_Reindexed):
    """The same elements in row-major order.

    Axes are matched in groups of equal size, so that those which don't change keep their own bounds and strides:
    (3, 3, 64, 128) seen as (576, 128) has the groups (3, 3, 64) = (576,) and (128,) = (128,).
    """

    def in_base(self, indices: Indices) -> Indices:
        result: list[ir.Expr] = []
        for own, theirs in _groups(self.extents, self.base.extents):
            at, extents = indices[own], self.extents[own]
            flat = ir.flatten([self.widened(index) for index in at] if len(at) > 1 else at, extents)
            result += ir.unflatten(self.bounded(flat, _inside(at[1:], extents[1:])), self.base.extents[theirs])
        return result


def _groups(own: Sequence[Extent], theirs: Sequence[Extent]) -> Iterator[tuple[slice, slice]]:
    first = second = 0
    for end in range(1, len(own)):
        size = _product(own[first:end])
        ends = range(second + 1, len(theirs))
        match = next((stop for stop in ends if trace().algebra.equal(size, _product(theirs[second:stop]))), None)
        if match is not None:
            yield slice(first, end), slice(second, match)
            first, second = end, match
    yield slice(first, None), slice(second, None)


class Strided(_Reindexed):
    def __init__(
        self, base: Tensor, dtype: DataType, extents: Sequence[Extent], steps: Sequence[Extent], first: Extent = 0
    ) -> None:
        if len(steps) != len(extents):
            raise ValueError(f"the shape {show_shape(extents)} needs {len(extents)} strides, not {len(steps)}")
        super().__init__(base, dtype, extents)
        self.steps, self.first = steps, first

    @property
    def strides(self) -> list[Any]:
        return [for_user(step) for step in self.steps]

    def in_base(self, indices: Indices) -> Indices:
        offsets = (self.widened(index) * step for index, step in zip(indices, self.steps, strict=True))
        flat = sum(offsets, start=ir.as_expr(self.first))
        return ir.unflatten(self.bounded(flat, _inside(indices, self.extents)), self.base.extents)


class Reinterpreted(Tensor):
    """The bytes of `base` as a row of another dtype, little-endian. It shifts and masks, so it works in any scope."""

    is_direct = False

    def __init__(self, base: Tensor, dtype: DataType) -> None:
        size = _product(base.extents)
        super().__init__(base.buffer, dtype, [size * base.dtype.bytes // dtype.bytes])
        self.row = Reshaped(base, base.dtype, [size])
        self.own, self.theirs = dtype.stored, base.dtype.stored
        if ir.boolean in (self.own, self.theirs):
            raise NotImplementedError("a view from or to bool is not supported")

    def load(self, indices: Indices) -> ir.Expr:
        (index,), word = indices, UNSIGNED[self.own.size]
        if self.own.size < self.theirs.size:
            container, shift = self._container(index)
            return ir.bitcast(ir.cast(self._bits(container) >> shift, word), self.own)
        bits = ir.cast(0, word)
        for at, shift in self._parts(index):
            bits |= ir.cast(self._bits(at), word) << shift
        return ir.bitcast(bits, self.own)

    def store(self, indices: Indices, value: ir.Expr) -> None:
        (index,), word, build = indices, UNSIGNED[self.theirs.size], builder()
        bits = build.let(ir.bitcast(ir.cast(value, self.own), UNSIGNED[self.own.size]))
        if self.own.size >= self.theirs.size:
            for at, shift in self._parts(build.let(index)):
                self.row.store([at], ir.bitcast(ir.cast(bits >> shift, word), self.theirs))
            return
        container, shift = self._container(build.let(index))
        others = ir.call("invert", ir.cast(2 ** (8 * self.own.size) - 1, word) << shift)
        self._update(container, others, ir.cast(bits, word) << shift)

    def _update(self, at: ir.Expr, kept: ir.Expr, added: ir.Expr) -> None:
        """Replace some bits of an element, whose other bits another thread may be replacing."""
        build = builder()
        if self.buffer.scope is ir.Scope.LOCAL:
            return self.row.store([at], ir.bitcast(self._bits(at) & kept | added, self.theirs))
        place = self.row.place([at])
        seen = build.variable("seen", ir.cast(0, added.dtype))
        retry = build.variable("retry", _inside([at], self.row.extents))
        with build.repeat_while(retry.load()):
            expected, wanted = (ir.bitcast(bits, self.theirs) for bits in (seen.load(), seen.load() & kept | added))
            old = ir.bitcast(build.atomic("cas", place, expected, wanted), added.dtype)
            build.store(retry, ir.call("ne", old, seen.load()))
            build.store(seen, old)

    def _bits(self, at: ir.Expr) -> ir.Expr:
        return ir.bitcast(self.row.load([at]), UNSIGNED[self.theirs.size])

    def _container(self, index: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        count = self.theirs.size // self.own.size
        return index // count, ir.cast(index % count * (8 * self.own.size), UNSIGNED[self.theirs.size])

    def _parts(self, index: ir.Expr) -> list[tuple[ir.Expr, Any]]:
        count = self.own.size // self.theirs.size
        return [(index * count + part, part * 8 * self.theirs.size) for part in range(count)]
