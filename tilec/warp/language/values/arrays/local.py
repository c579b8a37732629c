"""An array of each thread's own. It is a value, as a vector is, but a function is given the array itself.

corners = wp.zeros(8, dtype=wp.vec3)
saved = corners                                                    a copy
upper = wp.array(ptr=corners.ptr + 48, shape=4, dtype=wp.vec3)     its last four elements
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

from tilec import ir
from tilec.frontend import fault
from tilec.warp.language.values import indexing
from tilec.warp.language.values.annotations import MAX_RANK
from tilec.warp.language.values.arrays.array import Array, Change, Span
from tilec.warp.language.values.elements import ElementType, Part
from tilec.warp.language.values.scalars import element_type, is_scalar, known_integer
from tilec.warp.language.values.trace import settled, trace


@dataclass(frozen=True)
class LocalArray(Array):
    """Its buffers are flat, and its elements lie in row-major order from `first`."""

    extents: tuple[ir.Expr, ...] = field(kw_only=True)
    first: ir.Expr = field(kw_only=True, default=ir.const(0))
    is_owner: bool = field(kw_only=True, default=False)  # and not a piece of one, or a function's parameter
    is_named: bool = field(kw_only=True, default=False)  # so a second name for it must get a copy

    @staticmethod
    def new(dtype: ElementType, shape: Sequence[int]) -> LocalArray:
        current, count = trace(), math.prod(shape)
        fresh = (ir.Buffer("", part.dtype, (count, *part.shape), ir.Scope.LOCAL) for part in dtype._parts_)
        buffers = current.remember(
            "local array", tuple(each.replace(location=current.build.location) for each in fresh)
        )
        current.build.emit(*map(ir.Alloc, buffers))
        current.homes[buffers[0]] = current.build.blocks[-1]
        extents = tuple(map(ir.const, shape))
        return LocalArray(dtype, buffers, tuple(map(Span, extents)), extents=extents, is_owner=True)

    def like(self) -> LocalArray:
        return LocalArray.new(self.dtype, [ir.constant_of(extent) for extent in self.extents])

    def is_like(self, other: Any) -> bool:
        return is_owner(other) and (other.dtype, other.shape) == (self.dtype, self.shape)

    def copy(self) -> LocalArray:
        result = self.like()
        result.assign(self)
        return result

    def assign(self, source: LocalArray | None) -> None:
        """Copy another of its shape, or with None clear it."""
        for position, buffer in enumerate(self.buffers):
            with trace().build.loop(buffer.size) as index:
                at = tuple(ir.unflatten(index, buffer.shape))
                trace().build.store(buffer[at], source.buffers[position][at].load() if source else 0)

    def name(self, name: str) -> LocalArray:
        for part, buffer in zip(self.dtype._parts_, self.buffers, strict=True):
            buffer.name = buffer.name or name + part.path
        return replace(self, is_named=True)

    @property
    def borrowed(self) -> LocalArray:
        return replace(self, is_owner=False, is_named=False)

    @property
    def exists(self) -> ir.Expr:
        return ir.TRUE

    @property
    def ptr(self) -> LocalPointer:
        (position,) = self.indices_of(self.dtype._parts_[0], self.corner, (), bounded=False)
        return LocalPointer(self, ir.cast(position, ir.i64) * self.dtype._layout_.itemsize)

    @property
    def strides(self) -> list[ir.Expr]:
        raise NotImplementedError("an array from wp.zeros() is the thread's own, and cannot be stored in an array")

    def require_parameter(self, user: str) -> None:
        raise NotImplementedError(f"{user} takes an array parameter, and not one from wp.zeros()")

    def with_axes(self, axes: Sequence[Span | ir.Expr]) -> LocalArray:
        return replace(self.borrowed, axes=tuple(axes))

    def rebuilt(self, change: Change) -> LocalArray:
        def changed(number: ir.Expr) -> ir.Expr:
            return number if isinstance(number, ir.Const) else change(number)

        axes = [
            Span(changed(a.extent)) if isinstance(a, Span) and a.is_whole else a for a in super().rebuilt(change).axes
        ]
        return replace(self.with_axes(axes), extents=tuple(map(changed, self.extents)), first=change(self.first))

    def views(
        self, shape: Sequence[int], locate: Callable[[Sequence[ir.Expr]], Sequence[ir.Expr]], bounded: bool = True
    ) -> tuple[ir.View, ...]:
        if shape:
            raise NotImplementedError("an array from wp.zeros() is the thread's own, so no tile can be a window of it")
        return super().views(shape, locate, bounded)

    def indices_of(
        self, part: Part, element: Sequence[ir.Expr], within: Sequence[ir.Expr], bounded: bool
    ) -> list[ir.Expr]:
        return [ir.flatten(element, self.extents) + self.first, *within]


@dataclass(frozen=True)
class LocalPointer:
    """Not a number, so that the array may stay in registers, and its gradient is known."""

    array: LocalArray
    offset: ir.Expr  # in bytes

    description = "the address of an array from wp.zeros(), which only wp.array(ptr=...) takes"

    def __add__(self, offset: Any) -> LocalPointer:
        return replace(self, offset=settled(self.offset + ir.cast(indexing.integer(offset, "offsets"), ir.i64)))

    def __sub__(self, offset: Any) -> LocalPointer:
        return self + -ir.cast(indexing.integer(offset, "offsets"), ir.i64)

    __radd__ = __add__

    def array_of(self, dtype: ElementType, extents: tuple[ir.Expr, ...]) -> LocalArray:
        size = dtype._layout_.itemsize
        if dtype._layout_ != self.array.dtype._layout_ or ir.constant_of(self.offset % size):
            raise NotImplementedError(
                f"an address in this array can serve only for its own {self.array.dtype.__name__}"
            )
        if not isinstance(self.offset, ir.Const):
            trace().require(ir.call("eq", self.offset % size, 0), "this address is not that of an element")
        first = settled(ir.cast(self.offset // size, ir.i32))
        return LocalArray(dtype, self.array.buffers, tuple(map(Span, extents)), extents=extents, first=first)


def is_owner(value: Any) -> TypeGuard[LocalArray]:
    return isinstance(value, LocalArray) and value.is_owner


def zeros(shape: Any, dtype: Any = float) -> LocalArray:
    """What `wp.zeros` and `wp.empty` mean in a kernel."""
    extents = [
        known_integer(extent, "the shape of a local array") for extent in ((shape,) if is_scalar(shape) else shape)
    ]
    if not 1 <= len(extents) <= MAX_RANK or min(extents) < 1:
        hint = f"give it 1 to {MAX_RANK} positive extents"
        raise fault(ValueError, f"a local array cannot have the shape {tuple(extents)}", hint=hint)
    array = LocalArray.new(element_type(dtype), extents)
    array.assign(None)
    return array
