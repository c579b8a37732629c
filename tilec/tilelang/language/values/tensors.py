"""Tensors of every scope, and what indexing one gives.

A                a Tensor
A[i, j]          an Element: a scalar that is loaded where it is used, and also a *point* for tile operations
A[i, j:j+64]     a Region, of extents (1, 64)
A[i, 1::2]       a Region of a Stepped tensor, whose column j is A's 1 + 2 * j

A tensor of vectors is one of their `elements`, with the lanes along its last axis. Indexing it gives a vector.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilec import ir
from tilec.frontend import Storage, fault
from tilec.tilelang.language.registry import LANGUAGE
from tilec.tilelang.language.values.scalars import (
    DataType,
    Scalar,
    as_constant,
    as_extent,
    as_index,
    convert,
    describe,
    for_user,
    show_shape,
)
from tilec.tilelang.language.values.trace import builder, in_parallel, trace
from tilec.tilelang.language.values.vectors import MOST_LANES, Elements, Lanewise, Vector, lanes_of
from tilec.tilelang.lowering.reads import keeper

Extent: TypeAlias = int | ir.Expr
Indices: TypeAlias = Sequence[ir.Expr]


class Tensor:
    """A whole buffer. Subclasses see one through another shape or dtype."""

    is_direct = True  # its elements are the buffer's, so it has views

    def __init__(self, buffer: ir.Buffer, dtype: DataType, extents: Sequence[Extent] | None = None) -> None:
        self.buffer, self.dtype = buffer, dtype
        self.extents: tuple[Extent, ...] = tuple(buffer.shape if extents is None else extents)
        self.elements = Tensor(buffer, dtype.with_lanes(1)) if dtype.lanes > 1 else self

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def shape(self) -> list[Any]:
        return [for_user(extent) for extent in self.extents]

    @property
    def strides(self) -> list[Any]:
        steps = self.buffer.strides or ir.dense_strides(self.buffer.shape)
        return [*(for_user(pitch // self.dtype.lanes) for pitch in steps[:-1]), *map(for_user, steps[-1:])]

    @property
    def data(self) -> Tensor:
        """Its memory, for `T.Tensor(shape, dtype, data)`."""
        return self

    def access_ptr(
        self, access_mask: Any, ptr_type: str = "handle", content_lanes: int = 1, offset: Any = 0, extent: Any = None
    ) -> Any:
        return LANGUAGE.entries["tvm_access_ptr"].value(
            self.dtype.with_lanes(content_lanes), self, offset, 0, access_mask
        )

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
        return Region(self.elements, (ir.const(0),) * len(self.extents), self.elements.extents)

    # Access by the user.

    def __getitem__(self, key: Any) -> Element | Elements | Region:
        keys = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(keys) != len(self.extents):
            hint = "write `:` for each axis that is taken whole" if len(keys) < len(self.extents) else ""
            message = f"`{self.name}` has the shape {show_shape(self.extents)}, but is given {len(keys)} indices"
            raise fault(IndexError, message, hint=hint)
        sliced = tuple(axis for axis, part in enumerate(keys) if isinstance(part, slice))
        if vector := [part for part in keys if isinstance(part, Vector)]:
            if sliced or self.elements is not self:
                raise TypeError("a vector of indices can't be mixed with slices, nor index a tensor of vectors")
            count = len(vector[0].lanes)
            return Elements(self[lane] for lane in zip(*(lanes_of(part, count) for part in keys), strict=True))
        starts, extents = zip(*map(self._span, range(len(keys)), keys), strict=True) if keys else ((), ())
        steps = [_step_of(part) for part in keys]
        if self.elements is not self:
            if set(steps) != {1}:
                raise NotImplementedError("a tensor of vectors takes no slice with a step")
            return self._vectors(starts, extents, sliced)
        if any(step != 1 for step in steps):
            corner = tuple(start if step == 1 else ir.const(0) for start, step in zip(starts, steps, strict=True))
            return Region(Stepped(self, starts, steps), corner, extents, sliced)
        return Region(self, starts, extents, sliced) if sliced else Element(self, starts)

    def _vectors(self, starts: Indices, extents: Sequence[Extent], sliced: tuple[int, ...]) -> Elements | Region:
        lanes, (*rows, column) = self.dtype.lanes, starts
        if not sliced:
            return Elements(Element(self.elements, [*rows, column * lanes + lane]) for lane in range(lanes))
        sliced = tuple(sorted({*sliced, len(rows)}))
        return Region(self.elements, (*rows, column * lanes), (*extents[:-1], extents[-1] * lanes), sliced)

    def _span(self, axis: int, key: Any) -> tuple[ir.Expr, Extent]:
        size, algebra = self.extents[axis], trace().algebra
        if not isinstance(key, slice):
            start = as_index(key)
            start = start + self._wrap(start, size) if algebra.is_negative(start) else start
            is_known = self.buffer.scope is not ir.Scope.GLOBAL and isinstance(size, int)
            if is_known and isinstance(start, ir.Const) and not 0 <= start.value < size:
                raise IndexError(f"index {key} is outside axis {axis} of `{self.name}`, whose extent is {size}")
            return start, 1
        step = _step_of(key)
        start, length = self._forwards(key, size) if step > 0 else _backwards(key, size)
        if isinstance(length, int) and length < 0:
            raise ValueError(f"the slice along axis {axis} of `{self.name}` is empty: it ends before it starts")
        return start, length if abs(step) == 1 else as_extent(for_user(ir.ceil_div(length, abs(step))))

    def _forwards(self, key: slice, size: Extent) -> tuple[ir.Expr, Extent]:
        algebra = trace().algebra
        start = as_index(0 if key.start is None else key.start)
        stop = ir.as_expr(size) if key.stop is None else as_index(key.stop)
        from_the_end, starts_below = algebra.is_negative(stop), algebra.is_negative(start)
        shift = self._wrap(start, size) if starts_below else size
        if starts_below and (from_the_end or key.stop is None):
            start += shift
        return start, algebra.difference(stop + shift if from_the_end else stop, start)

    def _wrap(self, index: ir.Expr, size: Extent) -> ir.Expr:
        """What to add to a negative index: the axis's extent, unless it is a halo, which reads the padding."""
        is_halo = trace().algebra.is_halo(index, size) if self.buffer.scope is ir.Scope.GLOBAL else ir.FALSE
        shift = ir.select(is_halo, 0, size)
        return ir.select(index < 0, shift, 0) if trace().algebra.may_underflow(index) else shift

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].store(value)


def _step_of(key: Any) -> int:
    step = as_constant(key.step, "the step of a slice") if isinstance(key, slice) and key.step is not None else 1
    if not step:
        raise ValueError("the step of a slice can't be zero")
    return step


def _backwards(key: slice, size: Extent) -> tuple[ir.Expr, Extent]:
    """Where a slice with a negative step starts, and how far it goes."""
    algebra = trace().algebra
    start, stop = (ir.const(-1) if end is None else as_index(end) for end in (key.start, key.stop))
    start = start + size if algebra.is_negative(start) else start
    stop = stop + size if key.stop is not None and algebra.is_negative(stop) else stop
    return start, algebra.difference(start, stop)


def in_lanes(
    dtype: DataType, extents: Sequence[Extent], steps: Sequence[Extent] = ()
) -> tuple[tuple[Extent, ...], tuple[Extent, ...]]:
    """The extents and strides of a tensor's elements, from those of its vectors."""
    if dtype.lanes == 1:
        return tuple(extents), tuple(steps)
    if not extents:
        raise ValueError(f"a tensor of {dtype} needs an axis")
    return (*extents[:-1], extents[-1] * dtype.lanes), (*(step * dtype.lanes for step in steps[:-1]), *steps[-1:])


class Reindexed(Tensor):
    """The elements of `base` at other indices. An index outside a global tensor must stay outside `base`."""

    def __init__(self, base: Tensor, dtype: DataType, extents: Sequence[Extent]) -> None:
        super().__init__(base.buffer, dtype, extents)
        self.base, self.is_direct = base, base.is_direct

    @property
    def strides(self) -> list[Any]:
        return [for_user(stride) for stride in ir.dense_strides(self.extents)]

    def in_base(self, indices: Indices) -> Indices:
        raise NotImplementedError

    def locate(self, indices: Indices) -> Indices:
        return self.base.locate(self.in_base(indices))

    def load(self, indices: Indices) -> ir.Expr:
        return self.base.load(self.in_base(indices))

    def store(self, indices: Indices, value: ir.Expr) -> None:
        self.base.store(self.in_base(indices), value)


class Stepped(Reindexed):
    """Along each axis whose step is not 1, every so many elements from a start on, up to the edge of `base`."""

    def __init__(self, base: Tensor, starts: Indices, steps: Sequence[int]) -> None:
        self.starts = [builder().let(start) if ir.find(start, ir.Load) else start for start in starts]
        self.steps, extents = steps, list(base.extents)
        for axis, (start, step) in enumerate(zip(self.starts, steps, strict=True)):
            if step != 1:
                is_open = base.buffer.scope is not ir.Scope.GLOBAL and not isinstance(start, ir.Const)
                reach = extents[axis] if is_open else extents[axis] - start if step > 0 else start + 1
                extents[axis] = as_extent(for_user(ir.ceil_div(reach, abs(step))))
        super().__init__(base, base.dtype, extents)

    def in_base(self, indices: Indices) -> Indices:
        along = zip(indices, self.starts, self.steps, strict=True)
        return [index if step == 1 else start + index * step for index, start, step in along]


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
class Region(Lanewise):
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
    def lanes(self) -> list[Element]:
        """In arithmetic, a short slice is a vector."""
        match self.squeezed:
            case (int(count),) if 0 < count <= MOST_LANES:
                return [Element(self.tensor, self.at([ir.const(lane)])) for lane in range(count)]
        hint = f"a slice counts as a vector if it runs along one axis, for up to {MOST_LANES} elements; use T.Parallel"
        raise fault(TypeError, f"expected a scalar, but got {self.description}", hint=hint)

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
            is_known = self.scope is not ir.Scope.GLOBAL and isinstance(size, int)
            if is_known and extent and not 0 <= first <= size - extent:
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
        shape = self.static_shape()
        tile = builder().alloc(self.name, self.dtype.stored, [extent or 1 for extent in shape], ir.Scope.FRAGMENT)
        return tile.whole().replace(shape=shape)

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
        room = [extent or 1 if isinstance(extent, int) else ir.constant_of(size) for extent, size in pairs]
        if None in room:
            raise fault(TypeError, f"these slices of `{self.name}` may overlap", hint="use T.copy, which reads first")
        tile = builder().alloc("staged", self.dtype.stored, room, ir.Scope.LOCAL if private else ir.Scope.FRAGMENT)
        result = Region(Tensor(tile, self.dtype), (ir.const(0),) * len(room), self.extents)
        with each_position(self.squeezed, private) as position, builder().when(is_wanted(position)):
            result.tensor.store(result.at(position), self.tensor.load(self.at(position)))
        return result

    def store(self, value: Any) -> None:
        """`A[i:j] = value`, which each thread does in full."""
        if isinstance(value, Vector):
            return Elements(self.lanes).store(value)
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
    if isinstance(operand, Elements):
        return region_of(operand.lanes[0], what)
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
