"""An array parameter inside a kernel. Sub-arrays and slices are only a different way to index its buffers.

For a 3-D `x`, `x[k, 2::3]` has the axes (k, Span(start=2, step=3), the whole third axis).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilec import ir
from tilec.warp.language.values import indexing
from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.elements import ElementType, Part
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import known_integer
from tilec.warp.language.values.trace import settled


@dataclass(frozen=True)
class Span:
    extent: ir.Expr
    start: ir.Operand = 0
    step: int = 1
    is_whole: bool = True

    def locate(self, index: ir.Expr, bounded: bool) -> ir.Expr:
        """The buffer checks only its own ends, so what falls outside a slice is sent outside the buffer."""
        position = index * self.step + self.start
        if self.is_whole or not bounded:
            return position
        return ir.select(ir.all_of([index >= 0, index < self.extent]), position, -1)

    def sliced(self, key: slice) -> Span:
        step = 1 if key.step is None else known_integer(key.step, "the step of an array slice")
        if step == 0:
            raise ValueError("the step of a slice cannot be zero")
        if key.start is None and key.stop is None and step == 1:
            return self
        low, high = (ir.const(0), self.extent) if step > 0 else (ir.const(-1), self.extent - 1)

        def clamped(bound: Any, default: ir.Expr) -> ir.Expr:
            if bound is None:
                return default
            return ir.call("min", ir.call("max", indexing.wrapped(indexing.integer(bound), self.extent), low), high)

        first, last = (low, high) if step > 0 else (high, low)
        start, stop = settled(clamped(key.start, first)), clamped(key.stop, last)
        extent = ir.call("max", ir.ceil_div(stop - start if step > 0 else start - stop, abs(step)), 0)
        return Span(settled(ir.cast(extent, ir.i32)), start * self.step + self.start, step * self.step, is_whole=False)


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

    def require_parameter(self, user: str) -> None:
        if self.buffers[0].absolute:
            raise NotImplementedError(f"{user} takes an array parameter, and not one from a struct in an array")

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
        rest = replace(self, axes=tuple(axes))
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
