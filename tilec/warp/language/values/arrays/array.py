"""An array parameter inside a kernel. Sub-arrays and slices are only a different way to index its buffers.

For a 3-D `x`, `x[k, 2::3]` has the axes (k, Span(start=2, step=3), the whole third axis).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

from tilec import ir
from tilec.warp.language.values import indexing
from tilec.warp.language.values.annotations import MAX_RANK, ArrayType
from tilec.warp.language.values.elements import ElementType, Part
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.trace import settled, trace

ADDRESS_OF = "tc::address_of"
Change = Callable[[ir.Expr], ir.Expr]


@dataclass(frozen=True)
class Span:
    extent: ir.Expr
    start: ir.Operand = 0
    step: ir.Operand = 1
    is_whole: bool = True
    written_extent: int | None = field(default=None, compare=False)  # if its bounds are constants that need no end

    def locate(self, index: ir.Expr, bounded: bool) -> ir.Expr:
        """The buffer checks only its own ends, so what falls outside a slice is sent outside the buffer."""
        position = index * self.step + self.start
        if self.is_whole or not bounded:
            return position
        return ir.select(ir.all_of([index >= 0, index < self.extent]), position, -1)

    def sliced(self, key: slice) -> Span:
        stride = indexing.integer(1 if key.step is None else key.step, "the step of an array slice")
        step = int(stride.value) if isinstance(stride, ir.Const) else settled(ir.cast(stride, ir.i32))
        if isinstance(step, ir.Expr):
            trace().require(ir.call("ne", step, 0), "the step of a slice cannot be zero")
        elif step == 0:
            raise ValueError("the step of a slice cannot be zero")
        if key.start is None and key.stop is None and step == 1:
            return self
        rises = ir.as_expr(step > 0)
        low, high = ir.select(rises, 0, -1), ir.select(rises, self.extent, self.extent - 1)

        def clamped(bound: Any, default: ir.Expr) -> ir.Expr:
            if bound is None:
                return default
            return ir.call("min", ir.call("max", indexing.wrapped(indexing.integer(bound), self.extent), low), high)

        start = settled(clamped(key.start, ir.select(rises, low, high)))
        stop = clamped(key.stop, ir.select(rises, high, low))
        length = ir.call("abs", step) if isinstance(step, ir.Expr) else abs(step)
        extent = ir.call("max", ir.ceil_div(ir.select(rises, stop - start, start - stop), length), 0)
        origin = start * self.step + self.start
        return Span(settled(ir.cast(extent, ir.i32)), origin, step * self.step, False, _written_extent(key, step))

    def rebuilt(self, change: Change) -> Span:
        if self.is_whole:
            return self
        step = change(self.step) if isinstance(self.step, ir.Expr) else self.step
        return Span(change(self.extent), change(ir.cast(self.start, ir.i32)), step, is_whole=False)


def _written_extent(key: slice, step: ir.Operand) -> int | None:
    bounds = [ir.constant_of(bound) for bound in (0 if key.start is None else key.start, key.stop, step)]
    return None if None in bounds or min(bounds) < 0 else len(range(*bounds))


def address_in(element: Sequence[ir.View]) -> ir.Expr:
    """Where an element lies, given the view of each part. From then on the whole array counts as read and written."""
    firsts = [view[(0,) * len(view.shape)].unchecked() for view in element]
    if firsts[0].buffer.absolute:
        return ir.cast(firsts[0].indices[0] * firsts[0].dtype.size, ir.u64)
    addresses = [trace().build.evaluate(ADDRESS_OF, ir.u64, ir.Address(first)) for first in firsts]
    return addresses[0]


class Shape(tuple[ir.Expr, ...]):
    """As a kernel sees it: the extent of an axis that the array lacks is 0."""

    def __getitem__(self, axis: Any) -> Any:
        return ir.const(0) if isinstance(axis, int) and len(self) <= axis < MAX_RANK else super().__getitem__(axis)


@dataclass(frozen=True)
class Array:
    dtype: ElementType
    buffers: tuple[ir.Buffer, ...]  # one for each part
    axes: tuple[Span | ir.Expr, ...]
    checked: bool = False  # single elements are bounded too, as they must be in a gradient that may be empty

    @staticmethod
    def parameter(name: str, kind: ArrayType, location: Any) -> Array:
        extents = [ir.Var(f"{name}_shape{axis}") for axis in range(kind.ndim)]
        buffers = []
        for part in kind.dtype._parts_:
            strides = [*[None] * kind.ndim, *ir.dense_strides(part.shape)]
            buffers.append(ir.global_buffer(name + part.path, part.dtype, [*extents, *part.shape], strides, location))
        return Array(kind.dtype, tuple(buffers), tuple(map(Span, extents)))

    @property
    def shape(self) -> tuple[ir.Expr, ...]:
        return tuple(axis.extent for axis in self.axes if isinstance(axis, Span))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> ir.Expr:
        return ir.flatten([self.shape[0], *[0] * (self.ndim - 1)], self.shape)

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.dtype, self.ndim)

    @property
    def description(self) -> str:
        return str(self.type)

    @property
    def is_whole(self) -> bool:
        return all(isinstance(axis, Span) and axis.is_whole for axis in self.axes)

    @property
    def exists(self) -> ir.Expr:
        """Its truth as a condition: whether the parameter has memory, which None and an empty array have not."""
        return ir.all_of(extent > 0 for extent in self.buffers[0].shape[: len(self.axes)])

    @property
    def emptied(self) -> Self:
        return self.with_axes([Span(ir.const(0), is_whole=False) if isinstance(a, Span) else a for a in self.axes])

    @property
    def corner(self) -> list[ir.Expr]:
        """Where its first element lies in the whole array."""
        return [ir.as_expr(axis.start) if isinstance(axis, Span) else axis for axis in self.axes]

    @property
    def ptr(self) -> Any:
        return address_in(self.views((), lambda _: [ir.const(0)] * self.ndim, bounded=False))

    @property
    def strides(self) -> list[ir.Expr]:
        """In bytes."""
        buffer = self.buffers[0]
        pairs = zip(self.axes, buffer.strides, strict=False)
        return [ir.cast(stride, ir.i64) * a.step * buffer.dtype.size for a, stride in pairs if isinstance(a, Span)]

    def with_axes(self, axes: Sequence[Span | ir.Expr]) -> Self:
        return replace(self, axes=tuple(axes))

    def rebuilt(self, change: Change) -> Self:
        """The same form, with a change to each of its run-time numbers."""
        return self.with_axes(
            [a.rebuilt(change) if isinstance(a, Span) else change(ir.cast(a, ir.i32)) for a in self.axes]
        )

    @cached_property
    def numbers(self) -> list[ir.Expr]:
        found: list[ir.Expr] = []
        self.rebuilt(lambda number: found.append(number) or number)  # type: ignore[func-returns-value]
        return found

    @cached_property
    def form(self) -> Any:
        """It is equal for arrays that differ only in their numbers."""
        return self.rebuilt(lambda number: ir.const(0, number.dtype))

    def require_parameter(self, user: str) -> None:
        """Refuse any other kind of array."""

    def __iter__(self) -> Iterator[Any]:
        """For `wp.vec3(*x[2:5])`."""
        span = next((axis for axis in self.axes if isinstance(axis, Span)), None)
        if span is None or span.written_extent is None or self.ndim > 1:
            raise ValueError("only a 1-D slice with constant bounds that are not negative can be unpacked, as `x[2:5]`")
        return iter([self.select(index).read() for index in range(span.written_extent)])  # type: ignore[union-attr]

    def select(self, key: Any) -> Array | Place:
        """A sub-array, or with an integer for every axis the place of an element."""
        entries, axes = list(indexing.as_tuple(key)), list(self.axes)
        if len(entries) > self.ndim:
            raise TypeError(f"{len(entries)} indices are too many for an array with {self.ndim} dimension(s)")
        for position, axis in enumerate(self.axes):
            if isinstance(axis, Span) and entries:
                if isinstance(entry := entries.pop(0), slice):
                    axes[position] = axis.sliced(entry)
                else:
                    axes[position] = axis.locate(indexing.wrapped(indexing.integer(entry), axis.extent), bounded=False)
        rest = self.with_axes(axes)
        return rest if rest.ndim else Place(self.dtype, rest.views((), tuple, self.checked))

    def views(
        self, shape: Sequence[int], locate: Callable[[Sequence[ir.Expr]], Sequence[ir.Expr]], bounded: bool = True
    ) -> tuple[ir.View, ...]:
        """For each part, the view whose element `at` is this array's at `locate(at)`."""

        def in_buffer(part: Part, *at: ir.Expr) -> list[ir.Expr]:
            free = iter(locate(at[: len(shape)]))
            leading = [axis.locate(next(free), bounded) if isinstance(axis, Span) else axis for axis in self.axes]
            return self.indices_of(part, leading, at[len(shape) :], bounded)

        parts = zip(self.buffers, self.dtype._parts_, strict=True)
        views = [buffer.view((*shape, *part.shape), partial(in_buffer, part)) for buffer, part in parts]
        return tuple(view if bounded else view.unchecked() for view in views)

    def indices_of(
        self, part: Part, element: Sequence[ir.Expr], within: Sequence[ir.Expr], bounded: bool
    ) -> list[ir.Expr]:
        """Where a part's buffer has one scalar of one element."""
        return [*element, *within]
