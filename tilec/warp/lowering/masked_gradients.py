"""A `@wp.func_grad` where threads may be absent. It is compiled later, against copies of its function's operands,
so whether this thread was there, and the masks of the tiles, become further operands.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from tilec import ir
from tilec.warp.language.values.elements import positions
from tilec.warp.language.values.gaps import Gaps
from tilec.warp.lowering.agreement import Threads

Emitter = Callable[[Gaps, ir.Block, Threads, Iterable[ir.Leaf]], None]  # of a block, given what varies on entering it


def with_masked_gradient(op: ir.WithAdjoint, gaps: Gaps, here: Threads, varying: set[ir.Leaf], emit: Emitter) -> ir.Op:
    operands, ins, outs = (*op.inputs, *op.outputs), len(op.inputs), len(op.outputs)
    masks = list(map(gaps.mask, operands))
    if here.present == ir.TRUE and not any(masks):
        return op

    def adjoint(build: ir.Builder, given: ir.AdjointOperands) -> None:
        own = replace(given, inputs=given.inputs[:ins], input_gradients=given.input_gradients[:ins])
        own = replace(own, outputs=given.outputs[:outs], output_gradients=given.output_gradients[:outs])
        values, gradients = (*own.inputs, *own.outputs), (*own.input_gradients, *own.output_gradients)
        inner, (was_present, *copies) = Gaps(build, {}), (*given.inputs[ins:], *given.outputs[outs:])
        for value, gradient, mask in zip(values, gradients, masks, strict=True):
            if mask is not None:
                inner.masks[value.buffer] = copies.pop(0).buffer
            if mask is not None and gradient is not None:
                inner.open(gradient.buffer)
                inner.keep(gradient, inner.exists(value))
        with build.collect() as ops:
            op.adjoint(build, own)
        present = build.let(_takes_part(was_present.load(), _own_to_threads(own.output_gradients)), "present")
        differing = [copy.buffer for copy, operand in zip(values, operands, strict=True) if operand.buffer in varying]
        differing += [view.buffer for view in _own_to_threads(gradients)]
        emit(inner, tuple(ops), Threads(present, has_first=False), [*differing, *ir.find(present, ir.Var)])

    inputs = (*op.inputs, gaps.build.variable("present", here.present), *filter(None, masks[:ins]))
    return op.replace(inputs=inputs, outputs=(*op.outputs, *filter(None, masks[ins:])), adjoint=adjoint)


def _own_to_threads(views: Iterable[ir.View | None]) -> list[ir.View]:
    return [view for view in views if view is not None and view.buffer.scope is ir.Scope.LOCAL]


def _takes_part(present: ir.Expr, seeds: list[ir.View]) -> ir.Expr:
    """The gradient of a value that all threads share may have been given to any of them, even an absent one."""
    for seed in (view[at] for view in seeds for at in positions(view.shape)):
        present = ir.call("or", present, ir.call("ne", seed.load(), 0))
    return present
