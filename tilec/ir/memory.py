"""Buffers, and the views through which every op reaches them.

A view is a shape, and a map from its own coordinates (`AXES`) to the buffer's. With A a matrix:

    A.window((row, col), (64, 32))            shape (64, 32)    A[row + _0, col + _1]
    A.window((row, col), (64, 32)).T          shape (32, 64)    A[row + _1, col + _0]
    A[row, col]                               shape ()          one element

so slices, transposes, broadcasts and reshapes compose by substitution, and none of them is an op.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from tilec.diagnostics import InternalError, Location
from tilec.ir.dtypes import DType, i32, i64
from tilec.ir.expr import Expr, Operand, Var, as_expr, cast, const, measure
from tilec.ir.layout import Layout
from tilec.ir.node import Leaf, Node, substitute

AXES = tuple(Var(f"_{axis}") for axis in range(12))


class Scope(Enum):
    GLOBAL = "global"  # an argument or a workspace
    SHARED = "shared"  # one tile for the block, in shared memory
    FRAGMENT = "fragment"  # one tile for the block, in registers; it moves to shared memory where that is not enough
    LOCAL = "local"  # one for each thread; with shape () it is a mutable variable


@dataclass(eq=False)
class Buffer(Leaf):
    """Mutable memory. Only a global buffer has strides, or extents that are not constants."""

    name: str
    dtype: DType
    shape: tuple[Any, ...]  # of int, or of Expr over the launch's symbols
    scope: Scope
    location: Location | None = None
    strides: tuple[Expr, ...] = ()  # in elements
    absolute: bool = False  # it is all of global memory: element n lies at the address n * dtype.size

    # Set by passes.
    alignment: int = 0  # of a global buffer's address, in bytes, where more than its type's is known
    alias_group: int = 0  # of a global buffer: it may overlap those that have the same number
    is_pinned: bool = False  # a foreign function has its address, so on the chip it stays row-major, without gaps
    layout: Layout | None = None  # of a fragment
    swizzle: int = 0  # of a shared tile, in bytes; see `tile/shared.cuh`
    gap: int = 0  # of a shared tile: how many elements of its last axis only pad each row
    offset: int = 0  # of a shared tile, in bytes from the start of shared memory

    @property
    def size(self) -> int:
        return int(math.prod(self.shape))

    @property
    def bytes(self) -> int:
        return self.dtype.bytes_of(self.size)

    @property
    def described(self) -> str:
        """What a message calls it."""
        return f"`{self.name}`" if self.name else "a tile"

    @property
    def memory(self) -> Hashable:
        """Two buffers may share an element only if this is the same for both."""
        return self.alias_group if self.scope is Scope.GLOBAL else self

    def view(self, shape: Sequence[int], locate: Callable[..., Sequence[Operand]]) -> View:
        """The view whose element (i, j, ...) is this buffer's at `locate(i, j, ...)`. A global one is bounded."""
        indices = tuple(as_index(index) for index in locate(*AXES[: len(shape)]))
        if len(indices) != len(self.shape):
            raise InternalError(f"`{self.name}` has {len(self.shape)} axes, but {len(indices)} indices")
        return View(self, tuple(shape), indices, const(0, self.dtype) if self.scope is Scope.GLOBAL else None)

    def whole(self) -> View:
        return self.view(self.shape, lambda *at: at)

    def window(self, origin: Sequence[Operand], shape: Sequence[int]) -> View:
        """A box with its corner at `origin`, along the last axes."""
        return self.view(shape, lambda *at: _shift(origin, at))

    def __getitem__(self, indices: Operand | tuple[Operand, ...]) -> View:
        return self.view((), lambda: indices if isinstance(indices, tuple) else (indices,))


@dataclass(frozen=True)
class View(Node):
    buffer: Buffer
    shape: tuple[int, ...]
    indices: tuple[Expr, ...]
    # With padding, each buffer axis is checked at both ends: outside, a read gives this and a write is dropped.
    padding: Expr | None = None

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.dtype.bytes_of(self.size)

    @property
    def T(self) -> View:
        return self.permute(tuple(reversed(range(len(self.shape)))))

    def remap(self, shape: Sequence[int], locate: Callable[..., Sequence[Operand]]) -> View:
        """The view whose element (i, j, ...) is this one's at `locate(i, j, ...)`."""
        at = [as_index(index) for index in locate(*AXES[: len(shape)])]
        if len(at) != len(self.shape):
            raise InternalError(f"a view of `{self.buffer.name}` has {len(self.shape)} axes, but {len(at)} indices")
        return View(
            self.buffer, tuple(shape), substitute(self.indices, dict(zip(AXES, at, strict=False))), self.padding
        )

    def __getitem__(self, indices: Operand | tuple[Operand, ...]) -> View:
        """Fix the leading axes; all of them, for one element."""
        leading = indices if isinstance(indices, tuple) else (indices,)
        return self.remap(self.shape[len(leading) :], lambda *at: (*leading, *at))

    def window(self, origin: Sequence[Operand], shape: Sequence[int]) -> View:
        return self.remap(shape, lambda *at: _shift(origin, at))

    def permute(self, order: Sequence[int]) -> View:
        """As NumPy's `transpose(order)`."""
        shape = [self.shape[axis] for axis in order]
        return self.remap(shape, lambda *at: [at[order.index(axis)] for axis in range(len(at))])

    def broadcast(self, shape: Sequence[int]) -> View:
        added = len(shape) - len(self.shape)
        return self.remap(shape, lambda *at: [0 if n == 1 else i for i, n in zip(at[added:], self.shape, strict=True)])

    def reshape(self, shape: Sequence[int]) -> View:
        """The same elements in row-major order."""
        if [n for n in shape if n != 1] == [n for n in self.shape if n != 1]:

            def skip_unit_axes(*at: Expr) -> list[Operand]:
                kept = (index for index, extent in zip(at, shape, strict=True) if extent != 1)
                return [0 if extent == 1 else next(kept) for extent in self.shape]

            return self.remap(shape, skip_unit_axes)
        return self.remap(shape, lambda *at: unflatten(flatten(at, shape), self.shape))

    def unchecked(self) -> View:
        """The same view, with a promise that it stays within its buffer."""
        return self.replace(padding=None)

    def load(self) -> Load:
        if self.shape:
            raise InternalError(f"only one element can be loaded, not a view of shape {self.shape}")
        return Load(self)


@dataclass(frozen=True)
class Load(Expr):
    """The value of one element, at the time when the op that holds this expression runs."""

    source: View

    def __post_init__(self) -> None:
        measure(self, self.source.indices)

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.source.dtype


def as_index(index: Operand) -> Expr:
    """Indices are int32, or int64 where the type that they came in needs it."""
    value = as_expr(index)
    return cast(value, i32 if value.dtype is i32 or value.dtype.bits < 32 else i64)


def flatten(indices: Sequence[Operand], shape: Sequence[Operand]) -> Expr:
    flat: Expr = const(0)
    for index, extent in zip(indices, shape, strict=True):
        flat = flat * extent + index
    return flat


def unflatten(flat: Expr, shape: Sequence[Operand]) -> list[Expr]:
    """Row-major coordinates. The first is not reduced, so a position past the end stays past the end."""
    indices: list[Expr] = []
    stride: Operand = 1
    for axis in reversed(range(len(shape))):
        indices.insert(0, flat // stride % shape[axis] if axis else flat // stride)
        stride = stride * shape[axis]
    return indices


def dense_strides(shape: Sequence[Operand]) -> tuple[Expr, ...]:
    strides: list[Expr] = []
    stride: Expr = const(1, i64)
    for extent in reversed(shape):
        strides.insert(0, stride)
        stride = stride * cast(extent, i64)
    return tuple(strides)


def _shift(origin: Sequence[Operand], offsets: Sequence[Expr]) -> list[Expr]:
    padded: list[Operand] = [*[0] * (len(origin) - len(offsets)), *offsets]
    return [as_index(start) + offset for start, offset in zip(origin, padded, strict=True)]
