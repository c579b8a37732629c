"""For builtins that are more than a formula: those with branches and loops, their own gradient, or output arguments."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from tilec import ir
from tilec.diagnostics import Location
from tilec.frontend import Function, current
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import describe, lifted, reusable, type_of
from tilec.warp.language.values.trace import Trace, is_tracing, trace, tracing

F = TypeVar("F", bound=Callable[..., Any])


class _Builtin(Function):
    def locate(self, node: Any, caller: Location | None = None) -> Location:
        """Its ops and its errors belong to the user's line."""
        return caller or super().locate(node)


def in_dialect(function: F) -> F:
    """Evaluate the function's text as a kernel's, so that its `if` and `while` can depend on run-time values.

    The host runs it, so it must mean the same in Python: no `/` of integers or by zero, and no store to an argument.
    """

    @functools.cache
    def parsed() -> Function:
        plain = Function.of(function)
        return _Builtin(**{field.name: getattr(plain, field.name) for field in dataclasses.fields(plain) if field.init})

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            return function(*args, **kwargs)
        given = parsed().arguments(*args, **kwargs)  # a load stays one, since it may be a random state
        held = {name: value if isinstance(value, ir.Load) else reusable(lifted(value)) for name, value in given.items()}
        return current().inline(parsed(), held)

    return cast(F, call)


def with_gradient(gradient: Callable[..., Composite]) -> Callable[[F], F]:
    """For a function from one composite to several. `gradient` takes those results, and then the gradient of each."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(argument: Composite) -> Any:
            return _with_adjoint(function, gradient, argument) if is_tracing() else function(argument)

        return cast(F, call)

    return decorate


def _with_adjoint(function: Callable[..., Any], gradient: Callable[..., Any], argument: Composite) -> tuple[Any, ...]:
    build, threads = trace().build, trace().threads
    source = Place.local("", type(argument))
    source.write(argument)
    with build.collect() as body:
        results = function(source.read())
    targets = [Place.local("", type_of(result)) for result in results]
    with current().emitting_into(body):
        store(targets, results)

    def adjoint(build: ir.Builder, operands: ir.AdjointOperands) -> None:
        with tracing(Trace(build, threads, ())):
            known = zip(targets * 2, operands.outputs + operands.output_gradients, strict=True)
            values = [Place(target.element, (view,)).read() for target, view in known]
            Place(source.element, operands.input_gradients).write(gradient(*values))

    build.emit(ir.WithAdjoint(source.views, tuple(target.views[0] for target in targets), tuple(body), adjoint=adjoint))
    return tuple(target.read() for target in targets)


def store(targets: Sequence[Any], values: Sequence[Any]) -> None:
    """Write to output arguments."""
    for target, value in zip(targets, values, strict=True):
        if isinstance(target, Place):
            target.write(value)
        elif isinstance(target, Composite) and not is_tracing():
            target.components = conform(value, type(target)).scalars()
        else:
            raise TypeError(f"an output argument must be a variable of type {describe(value)}, not {describe(target)}")


def delivered(results: tuple[Any, ...], *targets: Any) -> Any:
    """The results; or if the call has output arguments, nothing, once they are stored there."""
    return results if all(target is None for target in targets) else store(targets, results)
