"""Hand-written gradients. A call of a function that has one becomes a `WithAdjoint` op.

    @wp.func_grad(square)
    def adj_square(x: float, adj_result: float):
        wp.adjoint[x] += 2.0 * x * adj_result

The user's gradient is compiled only if a gradient passes through, and then against the buffers that autodiff supplies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from tilec import ir
from tilec.frontend import Function, Stage, current
from tilec.warp.language.syntax.dialect import WarpDialect
from tilec.warp.language.syntax.operands import in_variable, kept_outside, value_of
from tilec.warp.language.values.arrays import Array, Span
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
    inputs = [_in_memory(name, value) for name, value in arguments.items()]
    outside = outer.build.blocks[-1]
    with outer.build.collect() as body:
        result = inline(function, {name: value_of(held) for name, held in zip(arguments, inputs, strict=True)})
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
            values, gradients = _supplied(inputs, replace(operands, array_gradients=array_gradients))
            inner.adjoints = {
                id(own): found for pair in zip(values, gradients, strict=True) for own, found in _parts(*pair)
            }
            seeds = iter(operands.output_gradients)
            values += [value_of(_on_views(output, seeds)) for output in outputs]
            inline(gradient, gradient.arguments(*values))
        build.emit(*_without(set(array_gradients).difference(operands.array_gradients), tuple(ops)))

    arrays = tuple(buffer for held in inputs if isinstance(held, Array) for buffer in held.buffers)
    outer.build.emit(ir.WithAdjoint(_views(inputs), _views(outputs), tuple(body), arrays, adjoint=adjoint))
    results = tuple(map(value_of, outputs))
    return results if isinstance(result, tuple) else results[0] if results else None


def _parts(value: Any, gradient: Any) -> Iterator[tuple[Any, Any]]:
    """A parameter with its gradient, and so each of its fields, for `wp.adjoint[s.field]`."""
    if gradient is not None:
        yield value, gradient
        for name, field in vars(value).items() if isinstance(value, Struct) else ():
            yield from _parts(field, gradient.attribute(name))


def _in_memory(name: str, value: Any) -> Any:
    if isinstance(value, Array):
        value.require_parameter("a function with its own gradient")
        if not value.is_whole:
            raise NotImplementedError("a function with its own gradient takes whole arrays; pass the indices apart")
    return in_variable(name, value) if is_scalar(value) or isinstance(value, Element) else value


def _views(items: list[Any]) -> tuple[ir.View, ...]:
    return tuple(view for item in items if isinstance(item, Place | Tile) for view in item.views)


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
    """The value and the gradient of each parameter, in the buffers that autodiff supplies."""
    views, gradient_views = iter(operands.inputs), iter(operands.input_gradients)
    buffers = iter(zip(operands.arrays, operands.array_gradients, strict=True))
    values, gradients = [], []
    for held in inputs:
        value, gradient = held, cast(Any, None)
        if isinstance(held, Place | Tile):
            value, gradient = value_of(_on_views(held, views)), _on_views(held, gradient_views)
        elif isinstance(held, Array):
            own, wanted = zip(*(next(buffers) for _ in held.buffers), strict=True)
            value, gradient = _whole(held, own, checked=False), _whole(held, wanted, checked=True)
        values.append(value)
        gradients.append(gradient)
    return values, gradients


def _whole(like: Array, buffers: Sequence[ir.Buffer], *, checked: bool) -> Array:
    axes = tuple(Span(extent) for extent in buffers[0].shape[: like.ndim])
    return Array(like.dtype, tuple(buffers), axes, checked)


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
