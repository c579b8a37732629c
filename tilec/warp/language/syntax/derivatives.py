"""`wp.grad(f)`: the gradient of a function, as a function.

The call is traced on copies of its arguments, and its adjoint is emitted in its place, with a seed of one. The gradient
of a value or a tile is a fresh one. That of an array is added to the array's own `.grad`, which the kernel then takes
as a further parameter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tilec import ir
from tilec.autodiff import pull_back
from tilec.frontend import current
from tilec.warp.language.syntax.operands import from_leaves, in_variable, kept_outside, leaves, value_of
from tilec.warp.language.syntax.procedures import keeping
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.gaps import Gaps
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import describe, is_scalar
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import trace

Operand = Place | Tile | Array


@dataclass(frozen=True)
class NoGradient:
    """Stands in the tuple of gradients for one that can't be given, so that only using it is an error."""

    description = "the gradient of a thread's value through tile operations, which wp.grad() does not give"


def grad(func: Callable[..., Any]) -> Callable[..., Any]:
    """The function that gives the gradient of `func`'s result for each argument: one value, or a tuple.

    The result is a scalar, or a tile of scalars that counts as their sum. An array gets the sum over all calls.
    """

    def gradient(*args: Any) -> Any:
        inputs = [_copy_of(arg) for arg in leaves(args)]
        body, output = _traced(func, args, inputs)
        is_collective = any(op.collective for op in ir.ops_in(body))
        found = [NoGradient() if is_collective and isinstance(held, Place) else _gradient_of(held) for held in inputs]
        _emit_adjoint(body, [*zip(inputs, found, strict=True), (output, _filled_like(output, 1))])
        values = map(value_of, found)
        results = tuple(_gradient_like(arg, values) for arg in args)
        return results[0] if len(results) == 1 else results

    return gradient


def _gradient_like(arg: Any, values: Iterator[Any]) -> Any:
    own = [next(values) for _ in leaves([arg])]
    return next((each for each in own if isinstance(each, NoGradient)), None) or from_leaves(arg, iter(own))


def _copy_of(arg: Any) -> Operand:
    if isinstance(arg, Array | Tile):
        return arg.copy(counted=False) if isinstance(arg, Tile) else arg
    return in_variable("", arg)


def _traced(func: Callable[..., Any], args: tuple[Any, ...], inputs: list[Operand]) -> tuple[ir.Block, Place | Tile]:
    """The ops of the call, which end by storing its result."""
    build = trace().build
    outside = build.blocks[-1]
    with build.collect() as body, keeping(None):
        result = current().dialect.call(func, list(from_leaves(args, map(value_of, inputs))), {})
        if not (result.has_scalars if isinstance(result, Tile) else is_scalar(result)):
            raise TypeError(f"wp.grad() needs a function that gives a scalar or a tile of them, not {describe(result)}")
        output = kept_outside(result, outside)
    return tuple(body), output


def _filled_like(like: Place | Tile, value: ir.Operand) -> Place | Tile:
    build = trace().build
    if isinstance(like, Tile):
        tile = Tile.new(like.dtype, like.shape)
        for view in tile.views:
            build.fill(view, value)
        return tile
    place = Place.local("", like.element)
    for cell in place.cells():
        build.store(cell, value)
    return place


def _gradient_of(held: Operand) -> Operand:
    if not isinstance(held, Array):
        return _filled_like(held, 0)
    held.require_parameter("wp.grad()")
    gradients = trace().array_gradients
    for buffer in held.buffers:
        if buffer not in gradients:
            extents = [None] * len(buffer.shape)
            gradients[buffer] = ir.global_buffer(f"{buffer.name}.grad", buffer.dtype, extents, location=buffer.location)
    return replace(held, buffers=tuple(gradients[buffer] for buffer in held.buffers), checked=True)


def _buffers(held: Operand) -> tuple[ir.Buffer, ...]:
    return held.buffers if isinstance(held, Array) else tuple(view.buffer for view in held.views)


def _emit_adjoint(body: ir.Block, pairs: list[tuple[Operand, Operand | NoGradient]]) -> None:
    gradients = {
        buffer: gradient
        for held, found in pairs
        if not isinstance(found, NoGradient)
        for buffer, gradient in zip(_buffers(held), _buffers(found), strict=True)
        if buffer.dtype.is_float
    }
    build, threads = trace().build, trace().block_dim
    tiles = [(held, found) for held, found in pairs[:-1] if isinstance(held, Tile) and isinstance(found, Tile)]

    def emit(forward: ir.Block) -> None:
        before = tuple(op for block in build.blocks for op in block)
        build.emit(*pull_back(forward, gradients, threads, before))

    def around_gaps(gaps: Gaps, forward: ir.Block) -> None:
        emit(forward)
        for held, found in tiles:
            for value, gradient in zip(held.views, found.views, strict=True):
                gaps.keep(gradient, gaps.exists(value))

    if not any(op.collective for op in ir.ops_in(body)):
        return emit(body)
    with trace().routine(around_gaps, source=body) as results:
        emit(body)
        results += [view for _, found in tiles for view in found.views]
