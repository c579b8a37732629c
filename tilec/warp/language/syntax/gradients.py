"""Hand-written gradients. A call of a function that has one becomes a `WithAdjoint` op.

    @wp.func_grad(square)
    def adj_square(x: float, adj_result: float):
        wp.adjoint[x] += 2.0 * x * adj_result

The user's gradient is compiled only if a gradient passes through, and then against the buffers that autodiff supplies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from tilec import ir
from tilec.frontend import Function, Stage, current
from tilec.warp.language.syntax.dialect import WarpDialect
from tilec.warp.language.syntax.operands import from_leaves, in_variable, kept_outside, leaves, members_of, value_of
from tilec.warp.language.values.arrays import Array, Span
from tilec.warp.language.values.arrays.slots import ArraySlot, Record
from tilec.warp.language.values.descriptors import ArrayField
from tilec.warp.language.values.elements import Element, positions
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import is_scalar
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import Storage, Trace, trace, tracing

Inliner = Callable[[Function, dict[str, Any]], Any]


def call_with_gradient(function: Function, gradient: Function, arguments: dict[str, Any], inline: Inliner) -> Any:
    outer, dialect = trace(), current().dialect
    assert isinstance(dialect, WarpDialect)
    options, per_element = dialect.options, outer.per_element
    like = tuple(_with_plain_arrays(name, value) for name, value in arguments.items())
    inputs = [
        leaf if leaf is not value and type(leaf) is int else _in_memory(name, leaf)  # a tuple may be a shape
        for name, value in zip(arguments, like, strict=True)
        for leaf in leaves([value])
    ]
    outside = outer.build.blocks[-1]
    with outer.build.collect() as body:
        given = from_leaves(like, (held.read() if isinstance(held, Place | _HeldArray) else held for held in inputs))
        result = inline(function, dict(zip(arguments, given, strict=True)))
        items = result if isinstance(result, tuple) else () if result is None else (result,)
        outputs = [kept_outside(item, outside) for item in items]

    block_dim = outer.block_dim  # the written gradient may use it

    def adjoint(build: ir.Builder, operands: ir.AdjointOperands) -> None:
        inner = WarpDialect(options)
        launch = Trace(build, block_dim, (), per_element=per_element, routines=outer.routines)
        pairs = zip(operands.arrays, operands.array_gradients, strict=True)
        array_gradients = tuple(gradient_buffer or buffer.replace() for buffer, gradient_buffer in pairs)
        launch.array_gradients = dict(zip(operands.arrays, array_gradients, strict=True))
        with Stage(inner, build), tracing(launch), build.collect() as ops:
            supplied, gradients = _supplied(inputs, replace(operands, array_gradients=array_gradients))
            values, remaining = list(from_leaves(like, iter(supplied))), iter(gradients)
            for value in values:
                _note_gradient(value, remaining, inner.adjoints)
            seeds = iter(operands.output_gradients)
            values += [value_of(_on_views(output, seeds)) for output in outputs]
            inline(gradient, gradient.arguments(*values))
        build.emit(*_without(set(array_gradients).difference(operands.array_gradients), tuple(ops)))

    arrays = tuple(buffer for held in inputs if isinstance(held, _HeldArray) for buffer in held.array.buffers)
    outer.build.emit(ir.WithAdjoint(_views(inputs), _views(outputs), tuple(body), arrays, adjoint=adjoint))
    results = tuple(map(value_of, outputs))
    return results if isinstance(result, tuple) else results[0] if results else None


@dataclass(frozen=True)
class _HeldArray:
    """A parameter of the kernel, or a view of one, whose run-time bounds are further inputs."""

    array: Array
    bounds: list[Place]

    def read(self) -> Array:
        bounds = iter(self.bounds)
        return self.array.rebuilt(lambda _: next(bounds).read())

    def on(self, buffers: Sequence[ir.Buffer], *, checked: bool) -> Array:
        pairs = zip(self.read().axes, buffers[0].shape, strict=False)
        axes = (Span(extent) if isinstance(axis, Span) and axis.is_whole else axis for axis, extent in pairs)
        return Array(self.array.dtype, tuple(buffers), tuple(axes), checked)


def _with_plain_arrays(name: str, value: Any) -> Any:
    """A struct that has any other kind holds them by their addresses, through which a gradient is refused."""
    is_plain = all(type(leaf) is Array for leaf in leaves([value]) if isinstance(leaf, Array))
    return in_variable(name, value).read() if isinstance(value, Struct) and not is_plain else value


def _in_memory(name: str, value: Any) -> Any:
    if isinstance(value, Array):
        value.require_parameter("a function with its own gradient")
        return _HeldArray(value, [in_variable(name, number) for number in value.numbers])
    is_held = is_scalar(value) or (isinstance(value, Element) and not (isinstance(value, ArrayField) and value.is_null))
    return in_variable(name, value) if is_held else value


def _views(items: list[Any]) -> tuple[ir.View, ...]:
    held = (each for item in items for each in (item.bounds if isinstance(item, _HeldArray) else [item]))
    return tuple(view for each in held if isinstance(each, Place | Tile) for view in each.views)


def _note_gradient(value: Any, gradients: Iterator[Any], adjoints: dict[int, Any]) -> Any:
    """Enter a parameter's gradient, and each of its fields', for `wp.adjoint[s]` and `wp.adjoint[s.field]`."""
    if (members := members_of(value)) is None:
        gradient = next(gradients)
        for name, field in vars(value).items() if isinstance(value, Struct) and gradient else ():
            _note_gradient(field, iter([gradient.attribute(name)]), adjoints)
    else:
        own = {key: _note_gradient(member, gradients, adjoints) for key, member in members.items()}
        if not isinstance(value, Struct):
            return None
        gradient = Record(type(value), (), {key: _in_slot(key, each) for key, each in own.items() if each})
    if gradient is not None:
        adjoints[id(value)] = gradient
    return gradient


def _in_slot(name: str, gradient: Place | Array) -> Place:
    if isinstance(gradient, Place):
        return gradient
    (slot := ArraySlot(name, gradient.type, gradient)).write(gradient)
    return slot


def _on_views(like: Place | Tile, views: Iterator[ir.View | None]) -> Place | Tile:
    """`like` on the next views. A part that has no gradient gets zeros to stand in."""
    taken = tuple(next(views) or _zeros(old) for old in like.views)
    if isinstance(like, Place):
        return Place(like.element, taken)
    return Tile(like.dtype, like.shape, taken, Storage(0, promoted=False))


def _zeros(like: ir.View) -> ir.View:
    build = trace().build
    if like.buffer.scope is not ir.Scope.LOCAL:
        build.fill(view := build.alloc("", like.dtype, like.shape, ir.Scope.FRAGMENT).whole(), 0)
        return view
    view = build.alloc("", like.dtype, like.shape, ir.Scope.LOCAL).whole()
    for at in positions(like.shape):
        build.store(view[at], 0)
    return view


def _supplied(inputs: list[Any], operands: ir.AdjointOperands) -> tuple[list[Any], list[Any]]:
    """The value and the gradient of each input, in the buffers that autodiff supplies."""
    views, gradient_views = iter(operands.inputs), iter(operands.input_gradients)
    buffers = iter(zip(operands.arrays, operands.array_gradients, strict=True))
    values, gradients = [], []
    for held in inputs:
        value, gradient = held, cast(Any, None)
        if isinstance(held, Place | Tile):
            value, gradient = value_of(_on_views(held, views)), _on_views(held, gradient_views)
        elif isinstance(held, _HeldArray):
            own, wanted = zip(*(next(buffers) for _ in held.array.buffers), strict=True)
            bounds = [Place(bound.element, (next(views),)) for bound in held.bounds]
            for _ in bounds:
                next(gradient_views)
            moved = replace(held, bounds=bounds)
            value, gradient = moved.on(own, checked=False), moved.on(wanted, checked=True)
        values.append(value)
        gradients.append(gradient)
    return values, gradients


def _without(absent: set[ir.Buffer], ops: ir.Block) -> ir.Block:
    """The ops as they are when these gradients are not wanted: reads give zero, and writes go nowhere."""

    def rule(node: ir.Node) -> Any:
        match node:
            case ir.Load(source=view) if view.buffer in absent:
                return ir.const(0, view.dtype)
            case ir.Pointer(element=view) if view.buffer in absent:
                return ir.const(0, ir.i64)
            case ir.Store(target=view) | ir.Copy(dst=view) if view.buffer in absent:
                return []
            case ir.Atomic(target=view, result=old) if view.buffer in absent:
                return [] if old is None else [ir.Let(old, ir.const(0, view.dtype))]
            case ir.Copy(src=view) if view.buffer in absent:
                build = ir.Builder(node.location)
                build.fill(node.dst, 0)
                return list(build.finish())
        return node

    return ir.rewrite(ops, rule)
