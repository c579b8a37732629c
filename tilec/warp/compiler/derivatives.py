"""`wp.grad(f)`: the gradient of a function, as a function.

The call is traced as a kernel of one thread that reads its arguments from arrays and stores its result in another. Its
backward pass is then spliced in, with a variable standing in for each of those arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.autodiff import differentiate
from tilec.ir import Buffer, Scope, View
from tilec.warp.values.elements import Element, ElementType
from tilec.warp.values.places import Place
from tilec.warp.values.scalars import describe, is_scalar, type_of
from tilec.warp.values.trace import Trace, trace, tracing


def grad(func: Callable[..., Any]) -> Callable[..., Any]:
    """The function that gives the gradient of `func`'s scalar result for each argument: one value, or a tuple."""

    def gradient(*args: Any) -> Any:
        if others := [arg for arg in args if not (is_scalar(arg) or isinstance(arg, Element))]:
            raise NotImplementedError(
                f"wp.grad() is for functions of scalars and vectors, not of {describe(others[0])}"
            )
        inputs = [_in_arrays(f"input{position}", type_of(arg)) for position, arg in enumerate(args)]
        output, backward = _backward_pass(func, inputs)
        gradients = _splice(backward, inputs, args, output)
        return gradients[0] if len(gradients) == 1 else tuple(gradients)

    return gradient


def _in_arrays(name: str, element: ElementType) -> Place:
    buffers = [ir.workspace(name + part.path, part.dtype, (1, *part.shape)) for part in element._parts_]
    return Place(element, tuple(buffer.whole().unchecked()[0] for buffer in buffers))


def _backward_pass(func: Callable[..., Any], inputs: list[Place]) -> tuple[Buffer, ir.Program]:
    build = trace().build
    with build.collect() as body, tracing(Trace(build, 1, (), per_element=True)):
        if not is_scalar(result := func(*(place.read() for place in inputs))):
            raise TypeError(f"wp.grad() needs a function with a scalar result, not {describe(result)}")
        (output := _in_arrays("result", type_of(result))).write(result)
    params = tuple(ir.ArrayParam(view.buffer) for place in (*inputs, output) for view in place.views)
    kernel = ir.Kernel("gradient", (ir.const(1),), (ir.Var("block"),), 1, tuple(body))
    return output.views[0].buffer, differentiate(ir.Program("gradient", "warp", params, (kernel,)))


def _splice(backward: ir.Program, inputs: list[Place], args: tuple[Any, ...], output: Buffer) -> list[Any]:
    build, (kernel,) = trace().build, backward.kernels
    arrays = [param for param in backward.params if isinstance(param, ir.ArrayParam)]
    gradient_of = {param.gradient_of: param.buffer for param in arrays}
    stand_ins: dict[Any, Any] = {ir.THREAD: ir.const(0), kernel.blocks[0]: ir.const(0)}

    def variable_for(array: Buffer | None, like: Buffer, initial: int) -> View:
        variable = build.alloc("", like.dtype, like.shape, Scope.LOCAL)
        for cell in Place(type_of(0.0), (variable.whole(),)).cells():
            build.store(cell, initial)
        if array is not None:
            extents = zip(array.shape, like.shape, strict=True)
            stand_ins.update({array: variable} | {size: ir.const(n) for size, n in extents if isinstance(size, ir.Var)})
        return variable.whole()[0]

    gradients = []
    for place, arg in zip(inputs, args, strict=True):
        buffers = [view.buffer for view in place.views]
        Place(place.element, tuple(variable_for(buffer, buffer, 0) for buffer in buffers)).write(arg)
        views = tuple(variable_for(gradient_of.get(buffer.name), buffer, 0) for buffer in buffers)
        gradients.append(Place(place.element, views))
    variable_for(gradient_of.get(output.name), output, 1)
    build.emit(*ir.rewrite(ir.substitute(kernel.body, stand_ins), _on_variables))
    return [place.read() for place in gradients]


def _on_variables(node: ir.Node) -> Any:
    """A variable needs neither bounds nor atomics."""
    if isinstance(node, View) and node.buffer.scope is Scope.LOCAL:
        return node.unchecked()
    if not isinstance(node, ir.Atomic) or node.target.buffer.scope is not Scope.LOCAL:
        return node
    old, (value,) = node.result or ir.Var("", node.target.dtype), node.values
    updated = old + value if node.kind == "add" else value
    return [ir.Let(old, node.target.load()), ir.Store(node.target, updated, location=node.location)]
