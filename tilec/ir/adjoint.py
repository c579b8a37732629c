"""A block of ops with a hand-written adjoint: how a library routine or a user's function supplies its own gradient.

Here `y = x * x * x` on tiles is given its derivative:

    def adjoint(build, operands):
        (x,), (dx,), (dy,) = operands.inputs, operands.input_gradients, operands.output_gradients
        with build.parallel(x.shape) as at:
            build.store(dx[at], 3.0 * x[at].load() * x[at].load() * dy[at].load())

    build.emit(WithAdjoint((x,), (y,), body, adjoint=adjoint))

A forward program is compiled as if the body stood in the op's place.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tilec.ir.builder import Builder
from tilec.ir.memory import Buffer, Scope, View
from tilec.ir.ops import Body, Op


@dataclass(frozen=True)
class AdjointOperands:
    """What an adjoint works on. Each view is a whole buffer of the operand's shape and type, free to be overwritten.

    Where the operand is local so is that buffer, and an operand's gradient is the sum of what all threads leave in it.
    """

    inputs: tuple[View, ...]  # as they were before the body
    outputs: tuple[View, ...]  # as the body left them
    input_gradients: tuple[Any, ...]  # of View, zero at first, for the adjoint to fill; None unless it holds floats
    output_gradients: tuple[Any, ...]  # of View; None unless it holds floats
    arrays: tuple[Buffer, ...]
    array_gradients: tuple[Buffer | None, ...]  # to add to, atomically and through bounded views


@dataclass(frozen=True, eq=False)
class WithAdjoint(Op):
    """Run `body`, which computes the whole of `outputs` from `inputs`. A view that is updated in place is in both.

    `adjoint` is called only when a gradient passes through. It must take all that it uses from its operands, as the
    buffers and variables around this op may have been replaced by then.
    """

    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    body: Body
    arrays: tuple[Buffer, ...] = ()  # the global buffers that the adjoint uses
    adjoint: Callable[[Builder, AdjointOperands], None] = field(kw_only=True)

    def check(self) -> None:
        scopes = [view.buffer.scope for view in self.inputs + self.outputs]
        self.require(Scope.GLOBAL not in scopes, "global buffers belong in `arrays`")
