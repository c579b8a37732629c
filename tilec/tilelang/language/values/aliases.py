"""Tensors that see the bytes of another, through a new shape or a new dtype."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilec import ir
from tilec.tilelang.language.values.scalars import DataType, as_shape, for_user, show_shape
from tilec.tilelang.language.values.tensors import Extent, Indices, Reindexed, Tensor, in_lanes
from tilec.tilelang.language.values.trace import builder, trace
from tilec.tilelang.language.values.vectors import UNSIGNED, bits_of, field_of, joined


def alias(base: Tensor, shape: Any, dtype: Any, strides: Any = None) -> Tensor:
    dtype = base.dtype if dtype is None else DataType(dtype)
    extents = base.extents if shape is None else as_shape(shape)
    old_bits = _product((*base.extents, base.dtype.bits, base.dtype.lanes))
    new_bits = _product((*extents, dtype.bits, dtype.lanes))
    if strides is None and isinstance(old_bits, int) and isinstance(new_bits, int) and old_bits != new_bits:
        old, new = f"{show_shape(base.extents)} of {base.dtype}", f"{show_shape(extents)} of {dtype}"
        raise ValueError(f"a view must keep the number of bits, but `{base.name}` is {old} and the view is {new}")
    base, element = base.elements, dtype.with_lanes(1)
    if element.stored is not base.dtype.stored:
        base = Reinterpreted(base, element)
    sizes, steps = in_lanes(dtype, extents, () if strides is None else as_shape(strides))
    elements = Reshaped(base, element, sizes) if strides is None else Strided(base, element, sizes, steps)
    return in_vectors(elements, dtype, extents)


def in_vectors(elements: Tensor, dtype: DataType, extents: Sequence[Extent]) -> Tensor:
    if dtype.lanes == 1:
        return elements
    if isinstance(elements, Strided) and elements.steps[-1] != 1:
        raise ValueError(f"a tensor of {dtype} needs a last stride of 1")
    vectors = Tensor(elements.buffer, dtype, extents)
    vectors.elements = elements
    return vectors


def at_address(address: ir.Expr, dtype: DataType, extents: Sequence[Extent], steps: Sequence[Extent] | None) -> Tensor:
    """A tensor within the buffer that stands for all of global memory."""
    build, element = builder(), dtype.with_lanes(1)
    memory = Tensor(ir.absolute_buffer(element.stored, build.location), element)

    def snapshot(sizes: Sequence[Extent]) -> list[Extent]:
        return [size if isinstance(size, int) else build.let(size) for size in sizes]

    extents, first = snapshot(extents), build.let(_converted(ir.cast(address, ir.i64), 8, dtype.bits))
    sizes, strides = in_lanes(dtype, extents, steps or ())
    elements = Strided(memory, element, sizes, snapshot(strides or ir.dense_strides(sizes)), first)
    return in_vectors(elements, dtype, extents)


def _converted(count: Any, bits: int, wanted: int) -> Any:
    """How many things of `wanted` bits there are in so many of `bits`."""
    return count * (bits // wanted) if bits >= wanted else count // (wanted // bits)


def _product(extents: Sequence[Extent]) -> Any:
    return math.prod(extents)


def _inside(indices: Indices, extents: Sequence[Extent]) -> ir.Expr:
    return ir.all_of(ir.call("and", index >= 0, index < extent) for index, extent in zip(indices, extents, strict=True))


def _may_wrap(index: ir.Expr, step: Extent) -> bool:
    """Whether an index that is far outside might come back inside, once it is multiplied by the step."""
    algebra, opened = trace().algebra, trace().launch
    lone = (
        [block for block, extent in zip(opened.blocks, opened.grid, strict=True) if extent == ir.const(1)]
        if opened
        else []
    )
    facts, spelt_out = algebra.facts.within(lone, [1] * len(lone)), ir.substitute(index, algebra.values)
    furthest, longest = max(map(abs, facts.bounds(spelt_out))), facts.bounds(ir.as_expr(step))[1]
    return longest > 1 and (furthest + 1) * longest > index.dtype.limits[1]


class _Flattening(Reindexed):
    """It finds the elements of `base` by their row-major positions."""

    def widened(self, index: ir.Expr) -> ir.Expr:
        size = _product(self.base.extents)
        fits = self.buffer.scope is not ir.Scope.GLOBAL or (isinstance(size, int) and size < 2**30)
        return index if fits else ir.cast(index, ir.i64)

    def bounded(self, flat: ir.Expr, inside: ir.Expr) -> ir.Expr:
        return ir.select(inside, flat, -1) if self.buffer.scope is ir.Scope.GLOBAL else flat


class Reshaped(_Flattening):
    """The same elements in row-major order.

    Axes are matched in groups of equal size, so that those which don't change keep their own bounds and strides:
    (3, 3, 64, 128) seen as (576, 128) has the groups (3, 3, 64) = (576,) and (128,) = (128,).
    """

    def in_base(self, indices: Indices) -> Indices:
        result: list[ir.Expr] = []
        for own, theirs in _groups(self.extents, self.base.extents):
            at, extents = indices[own], self.extents[own]
            wide = [self.widened(index) for index in at] if len(at) > 1 else at
            first = 0 if at and _may_wrap(wide[0], _product(extents[1:])) else 1
            flat = self.bounded(ir.flatten(wide, extents), _inside(at[first:], extents[first:]))
            result += ir.unflatten(flat, self.base.extents[theirs])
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


class Strided(_Flattening):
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
        super().__init__(base.buffer, dtype, [_converted(size, base.dtype.bits, dtype.bits)])
        self.row = Reshaped(base, base.dtype, [size])
        self.own, self.theirs = dtype.stored, base.dtype.stored
        if ir.boolean in (self.own, self.theirs):
            raise NotImplementedError("a view from or to bool is not supported")

    def load(self, indices: Indices) -> ir.Expr:
        (index,) = indices
        if self.own.bits < self.theirs.bits:
            container, shift = self._container(index)
            return field_of(self._bits(container), shift, self.own)
        return joined([self.row.load([at]) for at, _ in self._parts(index)], self.own)

    def store(self, indices: Indices, value: ir.Expr) -> None:
        (index,), word, build = indices, UNSIGNED[self.theirs.size], builder()
        bits = build.let(bits_of(ir.cast(value, self.own)))
        if self.own.bits >= self.theirs.bits:
            for at, shift in self._parts(build.let(index)):
                self.row.store([at], field_of(bits, shift, self.theirs))
            return
        container, shift = self._container(index := build.let(index))
        if self.theirs in (ir.u8, ir.i8) and self.buffer.scope is not ir.Scope.LOCAL:
            values = ir.cast(index % 2, self.theirs), ir.bitcast(bits, self.theirs)
            return build.emit(ir.Atomic("nibble", self.row.place([container]), values))
        mask = ir.cast(2**self.own.bits - 1, word)
        added = ir.cast(bits, word) & mask if self.own.bits < 8 else ir.cast(bits, word)
        self._update(container, ir.call("invert", mask << shift), added << shift)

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
        return bits_of(self.row.load([at]))

    def _container(self, index: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        count = self.theirs.bits // self.own.bits
        return index // count, ir.cast(index % count * self.own.bits, UNSIGNED[self.theirs.size])

    def _parts(self, index: ir.Expr) -> list[tuple[ir.Expr, Any]]:
        count = self.own.bits // self.theirs.bits
        index = ir.cast(index, ir.i64) if self.buffer.scope is ir.Scope.GLOBAL and _may_wrap(index, count) else index
        return [(index * count + part, part * self.theirs.bits) for part in range(count)]
