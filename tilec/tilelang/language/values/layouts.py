"""TileLang's layouts: functions from an element's indices to its place in memory, or to the thread that has it."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tilec import ir
from tilec.analysis.ranges import evaluate
from tilec.tilelang.language.values.scalars import Symbol, as_constant, as_index, as_shape, for_user, show_shape
from tilec.tilelang.language.values.tensors import Tensor
from tilec.tilelang.lowering.threads.layouts import runs_of

REPLICA = ir.Var("replica")


def _indices(mapped: Any) -> tuple[ir.Expr, ...]:
    parts = mapped if isinstance(mapped, Sequence) else [mapped]
    return tuple(
        index for part in parts for index in (_indices(part) if isinstance(part, Sequence) else [as_index(part)])
    )


class Layout:
    """A map from a tensor's indices to those of a dense array. It changes what a global tensor's memory holds."""

    def __init__(self, shape: Any, forward_fn: Callable[..., Any]) -> None:
        self.extents = as_shape(shape)
        self.indices = _indices(forward_fn(*map(Symbol, self.axes)))

    @property
    def axes(self) -> tuple[ir.Var, ...]:
        return ir.AXES[: len(self.extents)]

    def get_input_shape(self) -> list[Any]:
        return [for_user(extent) for extent in self.extents]

    def get_output_shape(self) -> list[Any]:
        return [for_user(extent) for extent in self._reach()]

    def map_forward_index(self, indices: Sequence[Any]) -> list[Any]:
        return [for_user(index) for index in self._at(self.indices, _indices(indices))]

    def map_linearized_forward_index(self, indices: Sequence[Any]) -> Any:
        return for_user(ir.flatten(self._at(self.indices, _indices(indices)), self._reach()))

    def __call__(self, *indices: Any) -> list[Any]:
        return self.map_forward_index(indices)

    def is_equal(self, other: Layout) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def reshape(self, shape: Any) -> Self:
        """The same map, of the same elements in row-major order under another shape."""
        extents = as_shape(shape)
        if ir.constant_of(math.prod(extents) - math.prod(self.extents)):
            raise ValueError(f"a layout for {show_shape(self.extents)} can't be reshaped to {show_shape(extents)}")
        return self._remapped(extents, ir.unflatten(ir.flatten(ir.AXES[: len(extents)], extents), self.extents))

    def expand(self, leading_shape: Any) -> Layout:
        """The same layout for each index along some more axes, which come first."""
        count = len(leading := as_shape(leading_shape))
        return Layout((*leading, *self.extents), lambda *at: [*at[:count], *self(*at[count:])])

    def repeat(self, dim: int, factor: int) -> Layout:
        """So many of these side by side along an axis, and one after the other in memory."""
        dim, shape = range(len(self.extents))[dim], self.get_input_shape()
        size, shape[dim] = shape[dim], shape[dim] * factor
        return Layout(shape, lambda *at: [at[dim] // size, *self(*at[:dim], at[dim] % size, *at[dim + 1 :])])

    def inverse(self) -> Layout:
        raise NotImplementedError("a layout can't be inverted by tilec")

    def _at(self, expr: Any, position: Sequence[ir.Expr]) -> Any:
        return ir.substitute(expr, dict(zip(self.axes, position, strict=True)))

    def _remapped(self, extents: Sequence[int | ir.Expr], position: Sequence[ir.Expr]) -> Self:
        other = copy.copy(self)
        other.extents, other.indices = tuple(extents), self._at(self.indices, position)
        return other

    def _reach(self) -> list[ir.Expr]:
        last = {axis: ir.as_expr(extent) - 1 for axis, extent in zip(self.axes, self.extents, strict=True)}
        return [_highest(index, last) + 1 for index in self.indices]

    def check(self, tensor: Tensor) -> None:
        if self.extents != tensor.extents:
            shapes = f"{show_shape(self.extents)}, but `{tensor.name}` has {show_shape(tensor.extents)}"
            raise ValueError(f"the layout is for the shape {shapes}")
        needed, present = ([ir.constant_of(extent) for extent in shape] for shape in (self._reach(), self.extents))
        if None not in needed + present and math.prod(needed) > math.prod(present):
            spanned, held = math.prod(needed), math.prod(present)
            raise ValueError(f"the layout spans {spanned} elements, but `{tensor.name}` has {held}")

    def apply(self, view: ir.View) -> ir.View:
        """The view that reaches the same logical elements in the rearranged memory."""
        sizes = [ir.constant_of(extent) for extent in self.extents]
        dtype = ir.i32 if None not in sizes and math.prod(sizes) < 2**31 else ir.i64
        offset = ir.flatten([ir.cast(index, dtype) for index in self._at(self.indices, view.indices)], self._reach())
        pairs = zip(view.indices, self.extents, strict=True)
        inside = ir.all_of(ir.call("and", index >= 0, index < extent) for index, extent in pairs)
        return view.replace(indices=tuple(ir.unflatten(ir.select(inside, offset, -1), self.extents)))


class Fragment(Layout):
    """Which thread holds each element of a fragment, or runs each iteration of a loop. It counts where that shows."""

    def __init__(
        self,
        shape: Any,
        forward_fn: Callable[..., Any] | None = None,
        forward_thread_fn: Callable[..., Any] | None = None,
        replicate: Any = 1,
        forward_index_fn: Callable[..., Any] | None = None,
    ) -> None:
        self.extents = tuple(as_constant(extent, "the shape of a T.Fragment") for extent in as_shape(shape))
        self.replicate_size = as_constant(replicate, "`replicate`")
        at = [*map(Symbol, self.axes)]
        function = forward_fn or forward_thread_fn
        if function is None or self.replicate_size < 1:
            raise TypeError("a T.Fragment needs `forward_fn` or `forward_thread_fn`, and one or more replicas")
        takes_replica = self.replicate_size > 1 or _parameter_count(function) > len(at)
        replica = [Symbol(REPLICA) if self.replicate_size > 1 else 0] * takes_replica
        self.thread, *indices = _indices(function(*at, *replica))
        if not forward_fn and forward_index_fn:
            indices = [*_indices(forward_index_fn(*at))]
        self.indices = tuple(indices) or (self._register(),)

    def owners(self) -> ir.Ints:
        """`result[*element, replica]` is a thread."""
        shape = (*map(ir.constant_of, self.extents), self.replicate_size)
        values = dict(zip((*self.axes, REPLICA), np.indices(shape, sparse=True), strict=True))
        if ir.find(self.thread, ir.Load) or not values.keys() >= set(ir.find(self.thread, ir.Var)):
            raise ValueError("the thread of a T.Fragment must follow from an element's indices alone")
        return np.broadcast_to(evaluate(self.thread, values), shape).astype(np.int64)

    def _register(self) -> ir.Expr:
        """It counts the steps that do not change the thread."""
        digits = [digit for digit, step in runs_of(self.owners()[..., 0]) if not step][::-1]
        values = [self.axes[digit.axis or 0] // digit.stride % digit.extent for digit in digits]
        return ir.flatten(values, [digit.extent for digit in digits])

    def get_thread_size(self) -> int:
        return int(self.owners().max()) + 1

    def map_forward_thread(self, indices: Sequence[Any]) -> list[Any]:
        return [for_user(ir.substitute(self._at(self.thread, _indices(indices)), {REPLICA: ir.const(0)}))]

    def replicate(self, replicate: int) -> Self:
        """So many copies of it, each on further threads."""
        other, count = copy.copy(self), self.replicate_size
        other.thread = (
            ir.substitute(self.thread, {REPLICA: REPLICA % count}) + REPLICA // count * self.get_thread_size()
        )
        other.replicate_size = count * replicate
        return other

    def repeat(self, repeats: Any, repeat_on_thread: Any = False, lower_dim_first: bool = True) -> Self:
        """So many of these along each axis: on further threads, or in further registers."""
        sizes = list(zip(self.axes, self.extents, repeats, strict=True))
        other = self._remapped([size * count for _, size, count in sizes], [axis % size for axis, size, _ in sizes])
        sizes = sizes if lower_dim_first else sizes[::-1]
        number = ir.flatten([axis // size for axis, size, _ in sizes], [count for *_, count in sizes])
        if repeat_on_thread:
            other.thread += number * self.get_thread_size()
        else:
            other.indices = (ir.flatten((number, *other.indices), (1, *self._reach())),)
        return other

    def condense_rep_var(self) -> Self:
        return self

    def _remapped(self, extents: Sequence[int | ir.Expr], position: Sequence[ir.Expr]) -> Self:
        other = super()._remapped(extents, position)
        other.thread = self._at(self.thread, position)
        return other


class PartialFragment(Fragment):
    """Where the partial results of a reducer lie, which is always a hint."""

    def __init__(self, *args: Any, combine: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)


class OnChipLayout:
    """A request for one of TileLang's own arrangements of shared memory."""


def _parameter_count(function: Callable[..., Any]) -> int:
    """Of those that a call must give by position."""
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)


def _highest(index: ir.Expr, last: Mapping[ir.Var, ir.Expr]) -> ir.Expr:
    match index:
        case ir.Const() | ir.Var():
            return ir.substitute(index, last)
        case ir.Call("add" | "mul", (left, right)) | ir.Call("floordiv" | "shl" | "shr", (left, ir.Const() as right)):
            return ir.call(index.name, _highest(left, last), _highest(right, last))
        case ir.Call("sub", (left, right)):
            return _highest(left, last) - ir.substitute(right, dict.fromkeys(last, ir.const(0)))
        case ir.Call("floormod" | "bitand", (left, ir.Const() as right)):
            return ir.call("min", _highest(left, last), right - int(index.name == "floormod"))
        case ir.Call("bitxor" | "bitor", operands):
            bounds = [ir.constant_of(_highest(operand, last)) for operand in operands]
            if None not in bounds:
                return ir.const(2 ** max(bounds).bit_length() - 1)
    raise NotImplementedError(f"the range of `{index}` in this layout can't be worked out")
