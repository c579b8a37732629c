"""Tensors of every scope, and what indexing one gives.

A                a Tensor
A[i, j]          an Element: a scalar that is loaded where it is used, and also a *point* for tile operations
A[i, j:j+64]     a Region, of extents (1, 64)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilec import ir
from tilec.frontend import Storage, fault
from tilec.tilelang.language.values.scalars import DataType, Scalar, as_index, convert, describe, for_user, show_shape
from tilec.tilelang.language.values.trace import builder, in_parallel, trace
from tilec.tilelang.lowering.reads import keeper

Extent: TypeAlias = int | ir.Expr
Indices: TypeAlias = Sequence[ir.Expr]


class Tensor:
    """A whole buffer. Subclasses see one through another shape or dtype."""

    is_direct = True  # its elements are the buffer's, so it has views

    def __init__(self, buffer: ir.Buffer, dtype: DataType, extents: Sequence[Extent] | None = None) -> None:
        self.buffer, self.dtype = buffer, dtype
        self.extents: tuple[Extent, ...] = tuple(buffer.shape if extents is None else extents)

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def shape(self) -> list[Any]:
        return [for_user(extent) for extent in self.extents]

    @property
    def strides(self) -> list[Any]:
        return [for_user(stride) for stride in self.buffer.strides or ir.dense_strides(self.extents)]

    @property
    def data(self) -> Tensor:
        """Its memory, for `T.Tensor(shape, dtype, data)`."""
        return self

    def scope(self) -> str:
        return "local.fragment" if self.buffer.scope is ir.Scope.FRAGMENT else str(self.buffer.scope.value)

    @property
    def description(self) -> str:
        return f"the {self.buffer.scope.value} tensor `{self.name}`"

    def __repr__(self) -> str:
        return f"{self.name}: T.Tensor({show_shape(self.extents)}, {self.dtype!r})"

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(f"{self.description} can't be iterated; loop over its indices")

    # Access by IR.

    def locate(self, indices: Indices) -> Indices:
        """From its own indices to the buffer's."""
        return indices

    def place(self, indices: Indices) -> ir.View:
        if not self.is_direct:
            raise NotImplementedError(f"this is not supported on a view of `{self.name}` as another dtype")
        return self.buffer[tuple(self.locate(indices))]

    def load(self, indices: Indices) -> ir.Expr:
        return self.place(indices).load()

    def store(self, indices: Indices, value: ir.Expr) -> None:
        builder().store(self.place(indices), value)

    def whole(self) -> Region:
        return Region(self, (ir.const(0),) * len(self.extents), self.extents)

    # Access by the user.

    def __getitem__(self, key: Any) -> Element | Region:
        keys = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(keys) != len(self.extents):
            hint = "write `:` for each axis that is taken whole" if len(keys) < len(self.extents) else ""
            message = f"`{self.name}` has the shape {show_shape(self.extents)}, but is given {len(keys)} indices"
            raise fault(IndexError, message, hint=hint)
        starts, extents = zip(*map(self._span, range(len(keys)), keys), strict=True) if keys else ((), ())
        sliced = tuple(axis for axis, part in enumerate(keys) if isinstance(part, slice))
        return Region(self, starts, extents, sliced) if sliced else Element(self, starts)

    def _span(self, axis: int, key: Any) -> tuple[ir.Expr, Extent]:
        size, algebra = self.extents[axis], trace().algebra
        if not isinstance(key, slice):
            start = as_index(key)
            start = start + self._wrap(start, size) if algebra.is_negative(start) else start
            if self.buffer.scope is not ir.Scope.GLOBAL and isinstance(start, ir.Const) and not 0 <= start.value < size:
                raise IndexError(f"index {key} is outside axis {axis} of `{self.name}`, whose extent is {size}")
            return start, 1
        if key.step is not None and ir.constant_of(as_index(key.step)) != 1:
            raise NotImplementedError("slices with a step are not supported")
        start = as_index(0 if key.start is None else key.start)
        stop = ir.as_expr(size) if key.stop is None else as_index(key.stop)
        from_the_end, starts_below = algebra.is_negative(stop), algebra.is_negative(start)
        shift = self._wrap(start, size) if starts_below else size
        if starts_below and (from_the_end or key.stop is None):
            start += shift
        extent = algebra.difference(stop + shift if from_the_end else stop, start)
        if isinstance(extent, int) and extent <= 0:
            raise ValueError(f"the slice along axis {axis} of `{self.name}` is empty")
        return start, extent

    def _wrap(self, index: ir.Expr, size: Extent) -> ir.Expr:
        """What to add to a negative index: the axis's extent, unless it is a halo, which reads the padding."""
        is_halo = trace().algebra.is_halo(index, size) if self.buffer.scope is ir.Scope.GLOBAL else ir.FALSE
        shift = ir.select(is_halo, 0, size)
        return ir.select(index < 0, shift, 0) if trace().algebra.may_underflow(index) else shift

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].store(value)


class Element(Scalar):
    def __init__(self, tensor: Tensor, indices: Indices) -> None:
        super().__init__(keeper().read(tensor.load(indices), indices))
        self.tensor, self.indices = tensor, tuple(indices)

    def store(self, value: Any) -> None:
        self.tensor.store(self.indices, convert(value, self.expr.dtype))

    def region(self) -> Region:
        return Region(self.tensor, self.indices, (1,) * len(self.indices))

    def __getitem__(self, key: Any) -> Element:
        if self.indices or ir.constant_of(as_index(key)) != 0:
            raise TypeError("a scalar can't be indexed, except for a variable as `v[0]`")
        return Element(self.tensor, ())

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].store(value)


class Variable(Element, Storage):
    """An element that a name stands for, so that assigning the name stores to it."""

    @property
    def expr(self) -> ir.Expr:
        """Each use is a new read."""
        return self.load().expr

    @expr.setter
    def expr(self, value: ir.Expr) -> None:
        pass

    def load(self) -> Element:
        return Element(self.tensor, self.indices)


@dataclass(frozen=True, eq=False)
class Region:
    """A box within a tensor. Positions within it leave out its axes of extent 1."""

    tensor: Tensor
    starts: tuple[ir.Expr, ...]
    extents: tuple[Extent, ...]
    sliced: tuple[int, ...] = ()  # the axes that the user wrote as slices

    @property
    def dtype(self) -> DataType:
        return self.tensor.dtype

    @property
    def shape(self) -> list[Any]:
        return [for_user(extent) for extent in self.extents]

    @property
    def scope(self) -> ir.Scope:
        return self.tensor.buffer.scope

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def description(self) -> str:
        return f"a slice of `{self.name}`"

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, extent in enumerate(self.extents) if extent != 1]

    @property
    def squeezed(self) -> tuple[Extent, ...]:
        return tuple(self.extents[axis] for axis in self.long_axes)

    @property
    def is_viewable(self) -> bool:
        return self.tensor.is_direct and all(isinstance(extent, int) for extent in self.extents)

    def resized(self, squeezed: Sequence[Extent]) -> Region:
        """The same corner, with other extents along its long axes."""
        sizes = dict(zip(self.long_axes, squeezed, strict=True))
        return Region(self.tensor, self.starts, tuple(sizes.get(axis, 1) for axis in range(len(self.starts))))

    def at(self, position: Indices) -> list[ir.Expr]:
        offsets = dict(zip(self.long_axes, position, strict=True))
        return [start + offsets.get(axis, 0) for axis, start in enumerate(self.starts)]

    def static_shape(self) -> tuple[int, ...]:
        if not all(isinstance(extent, int) for extent in self.extents):
            shape = show_shape(self.extents)
            raise TypeError(f"the extents of `{self.name}` must be known while compiling, but they are {shape}")
        return tuple(extent for extent in self.extents if isinstance(extent, int))

    def view(self) -> ir.View:
        """All its axes, those of extent 1 too."""
        shape, tensor = self.static_shape(), self.tensor
        for axis, (start, extent, size) in enumerate(zip(self.starts, shape, tensor.extents, strict=True)):
            first = ir.constant_of(start) or 0
            if self.scope is not ir.Scope.GLOBAL and not 0 <= first <= size - extent:
                where = f"axis {axis} of `{self.name}`, of extent {size}"
                raise IndexError(f"{extent} elements from {start} don't fit {where}")
        corner = tensor.place([start + axis for start, axis in zip(self.starts, ir.AXES, strict=False)])
        return corner.replace(shape=shape)

    def readable(self) -> ir.View:
        """A view of its values for a tile op, which is of a copy if it has no view of its own."""
        if self.tensor.is_direct:
            return self.view()
        staged = self._staging()
        with builder().parallel(self.squeezed) as position:
            builder().store(staged.reshape(self._static_squeezed())[position], self.tensor.load(self.at(position)))
        return staged

    @contextmanager
    def writable(self) -> Iterator[ir.View]:
        if self.tensor.is_direct:
            yield self.view()
            return
        yield (staged := self._staging())
        with builder().parallel(self.squeezed) as position:
            self.tensor.store(self.at(position), staged.reshape(self._static_squeezed())[position].load())

    def _static_squeezed(self) -> list[int]:
        return [extent for extent in self.static_shape() if extent != 1]

    def _staging(self) -> ir.View:
        return builder().alloc(self.name, self.dtype.stored, self.static_shape(), ir.Scope.FRAGMENT).whole()

    def may_overlap(self, target: Region) -> bool:
        """Whether writing one element of `target` may change what another is read from."""
        if self.tensor.buffer is not target.tensor.buffer:
            return False
        if self.tensor is not target.tensor or self.scope is not ir.Scope.GLOBAL:
            return True
        algebra = trace().algebra
        for first, second in ((self, target), (target, self)):
            spans = zip(first.starts, first.extents, second.starts, strict=True)
            if any(algebra.is_negative(start + extent - other - 1) for start, extent, other in spans):
                return False
        shifted = (not algebra.equal(self.starts[axis], target.starts[axis]) for axis in self.long_axes)
        return self.long_axes != target.long_axes or any(shifted)

    def staged(self, private: bool, is_wanted: Callable[[Indices], ir.Expr] = lambda position: ir.TRUE) -> Region:
        """A copy of these values in registers."""
        pairs = zip(self.extents, self.tensor.extents, strict=True)
        room = [extent if isinstance(extent, int) else ir.constant_of(size) for extent, size in pairs]
        if None in room:
            raise fault(TypeError, f"these slices of `{self.name}` may overlap", hint="use T.copy, which reads first")
        tile = builder().alloc("staged", self.dtype.stored, room, ir.Scope.LOCAL if private else ir.Scope.FRAGMENT)
        result = Region(Tensor(tile, self.dtype), (ir.const(0),) * len(room), self.extents)
        with each_position(self.squeezed, private) as position, builder().when(is_wanted(position)):
            result.tensor.store(result.at(position), self.tensor.load(self.at(position)))
        return result

    def store(self, value: Any) -> None:
        """`A[i:j] = value`, which each thread does in full."""
        if isinstance(value, tuple | list) and self.squeezed == (len(value),):
            for offset, item in enumerate(value):
                Element(self.tensor, self.at([ir.const(offset)])).store(item)
            return
        if isinstance(value, Region) and value.squeezed != self.squeezed:
            raise ValueError(f"a slice of {show_shape(value.extents)} can't be stored in {show_shape(self.extents)}")
        value = value.staged(private=True) if isinstance(value, Region) and value.may_overlap(self) else value
        with serial_loops(self.squeezed) as position:
            item = Element(value.tensor, value.at(position)) if isinstance(value, Region) else value
            Element(self.tensor, self.at(position)).store(item)


def region_of(operand: Any, what: str) -> Region:
    if isinstance(operand, Region):
        return operand
    if isinstance(operand, Tensor | Element):
        return operand.whole() if isinstance(operand, Tensor) else operand.region()
    raise TypeError(f"{what} must be a tensor, a slice or an element of one, but it is {describe(operand)}")


def is_private(*regions: Region) -> bool:
    """Whether each thread works on these by itself: within `T.Parallel`, or if one of them is its own."""
    return in_parallel() or any(region.scope is ir.Scope.LOCAL for region in regions)


@contextmanager
def serial_loops(shape: Sequence[Extent]) -> Iterator[list[ir.Expr]]:
    with ExitStack() as stack:
        names = iter(ir.builder.AXIS_NAMES)
        yield [stack.enter_context(builder().loop(size, next(names), unroll=isinstance(size, int))) for size in shape]


@contextmanager
def each_position(shape: Sequence[Extent], private: bool) -> Iterator[Indices]:
    """Loop over a shape: across the block, or within each thread if the work is `private`."""
    with serial_loops(shape) if private else builder().parallel(shape) as position:
        yield position
