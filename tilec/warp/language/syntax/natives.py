"""`@wp.func_native`: a function whose body is a snippet of C++. A call of it is one `ir.Foreign`.

    @wp.func_native("out[i] = 2 * v[0];")           TC_DEVICE void twice_5d41402a(wp::array_t<float> out, int i, ...) {
    def twice(out: wp.array[float], i: int, ...)      out[i] = 2 * v[0];
                                                    }
The C++ function has only the parameters that its snippet mentions.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from tilec import cpp, ir
from tilec.diagnostics import CompileError
from tilec.frontend import Function, current, located
from tilec.frontend.foreign import digest, prelude, with_effects, with_headers
from tilec.warp.language.syntax import functions
from tilec.warp.language.syntax.gradients import call_with_gradient
from tilec.warp.language.syntax.native_values import Parameters
from tilec.warp.language.syntax.static import captured
from tilec.warp.language.values.annotations import type_name
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.elements import is_element_type
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import Scalar
from tilec.warp.language.values.trace import trace

_BARRIER = r"(?:WP_TILE_SYNC|__syncthreads)\(\);"
_ONLY_BARRIER = re.compile(rf"{_BARRIER}|#if(?:def|defined)?\(?__CUDA(?:_ARCH|CC)__\)?{_BARRIER}#endif")
_stateful: WeakKeyDictionary[ir.Builder, dict[int, int]] = WeakKeyDictionary()  # numbers them as a kernel meets them


@dataclass
class NativeOverload(functions.Overload):
    snippet: str = ""
    adj_snippet: str | None = None
    replay_snippet: str | None = None

    def inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = self.function.arguments(*args, **kwargs)
        arguments = {name: self._typed(name, value) for name, value in given.items()}
        if self.gradient is None and self.adj_snippet is None:
            return self._forward(arguments)
        if any(isinstance(value, Place) for value in arguments.values()):
            raise NotImplementedError("a function with its own gradient cannot have a wp.ref parameter")
        gradient: Any = self.gradient or _Adjoint([*arguments, "ret"])
        return call_with_gradient(self.function, gradient, arguments, self._run)

    def _run(self, function: Any, arguments: dict[str, Any]) -> Any:
        if function is self.function:
            return self._forward(arguments)
        return self._backward(arguments) if isinstance(function, _Adjoint) else functions.call(function, arguments)

    def _forward(self, arguments: dict[str, Any]) -> Any:
        build, kind = trace().build, self.types["return"]
        if _ONLY_BARRIER.fullmatch("".join(cpp.without_comments(self.snippet).split())) and kind is Any:
            self._require_thread_code()
            return build.emit(ir.Barrier())
        if kind is not Any and not (is_element_type(kind) and issubclass(kind, Scalar | Composite)):
            raise NotImplementedError(f"a snippet can return a scalar, a vector or a matrix, and not {type_name(kind)}")
        result = (
            None if kind is Any else ir.Var("", kind._dtype_) if issubclass(kind, Scalar) else Place.local("", kind)
        )
        op = self._call("", self.snippet, arguments, {}, result)
        if self.replay_snippet is not None:
            op = op.replace(
                replay=self._call("replay_", self.replay_snippet, arguments, {}, result).replace(result=None)
            )
        build.emit(op)
        return (
            result.read() if isinstance(result, Place) else None if result is None else kind._assemble_(iter([result]))
        )

    def _backward(self, arguments: dict[str, Any]) -> None:
        """A value that has no gradient, such as an integer, gets a variable that nothing reads."""
        adjoints = vars(current().dialect)["adjoints"]
        gradients = {name: adjoints.get(id(value)) for name, value in arguments.items() if name != "ret"}
        values = {"adj_ret" if name == "ret" else name: value for name, value in arguments.items()}
        try:
            trace().build.emit(self._call("adj_", self.adj_snippet or "", values, gradients, None))
        except NotImplementedError as error:  # no line of a kernel is being evaluated
            raise located(error, self.function.location) from None

    def _call(
        self, role: str, snippet: str, values: dict[str, Any], gradients: dict[str, Any], result: ir.Var | Place | None
    ) -> ir.Foreign:
        location, launch = self.function.location, trace()
        body = with_headers(snippet, location)
        parameters = Parameters(body)
        for name, value in values.items():
            parameters.add(name, value)
        for name, gradient in gradients.items():
            parameters.add_gradient(name, values[name], gradient)
        returned = "void" if result is None else parameters.type_of(self.types["return"])
        text = f"({', '.join(parameters.declared)}) {{\n{parameters.aliases}{body}\n}}"
        label = role + self.function.name
        name = f"{re.sub(r'[^A-Za-z0-9_]', '_', label)}_{digest(returned + text)}"
        if re.search(r"\b(?:__shared__|static)\b", body):  # two functions of the same text don't share their variables
            known = _stateful.setdefault(launch.build, {})
            name += f"_{known.setdefault(id(self), len(known))}"
        code = f"{name}({', '.join(parameters.given)})"
        code = f"{parameters.reference(result)} = {code}" if isinstance(result, Place) else code
        definition = ir.Snippet(f"TC_DEVICE {returned} {name}{text}", location)
        op = ir.Foreign(
            label,
            tuple(parameters.args),
            result if isinstance(result, ir.Var) else None,
            code=code,
            sources=(prelude("warp.cuh", [launch.threads]), *parameters.structs, definition),
            location=launch.build.location or location,
        )
        op = with_effects(op, cpp.without_comments(text), is_ordered_by_hand=True)
        if op.effects.convergence >= ir.Convergence.BLOCK:
            self._require_thread_code()
        return op

    def _require_thread_code(self) -> None:
        if trace().per_element:
            raise CompileError(f"{self.function.name}() has a barrier, so it can't run for each element of a tile")


@dataclass
class _Adjoint:
    """Stands for the gradient's `Function`."""

    names: list[str]

    def arguments(self, *values: Any) -> dict[str, Any]:
        return dict(zip(self.names, values, strict=False))


def func_native(
    snippet: str, adj_snippet: str | None = None, replay_snippet: str | None = None
) -> Callable[[Callable[..., Any]], functions.UserFunction]:
    """Make a function whose body is C++. `adj_snippet` is its gradient, on whose way `replay_snippet` runs."""
    if not isinstance(snippet, str) or not all(isinstance(text, str | None) for text in (adj_snippet, replay_snippet)):
        raise TypeError("a snippet is a string of C++, as in `@wp.func_native('return x + 1;')`")

    def decorate(stub: Callable[..., Any]) -> functions.UserFunction:
        function: Function = captured(stub)

        def on_host(*args: Any, **kwargs: Any) -> Any:
            raise CompileError(f"{function.name}() is C++, so only a kernel can call it", function.location)

        return functions.UserFunction(NativeOverload(function, on_host, None, snippet, adj_snippet, replay_snippet))

    return decorate
