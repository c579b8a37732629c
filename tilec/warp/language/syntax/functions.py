"""`@wp.func`. A call is inlined, so a function is specialised on its arguments' real types and layouts."""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.frontend import Function, current
from tilec.frontend.memo import Memo
from tilec.warp.language.syntax import variables
from tilec.warp.language.syntax.gradients import call_with_gradient
from tilec.warp.language.syntax.operands import value_of
from tilec.warp.language.syntax.procedures import call_or_inline
from tilec.warp.language.syntax.references import ref
from tilec.warp.language.syntax.states import has_state
from tilec.warp.language.syntax.static import captured
from tilec.warp.language.values.annotations import ArrayType, TileType, type_name
from tilec.warp.language.values.composites import OpenType
from tilec.warp.language.values.conforming import conform, conforms
from tilec.warp.language.values.elements import is_element_type
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import PYTHON_TYPES, describe, is_scalar, type_of
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import Frame, is_tracing, trace
from tilec.warp.lowering.copied_states import drawn_parameters, refuse_repeated_draws


@dataclass
class Overload:
    function: Function
    python: Callable[..., Any]
    gradient: Function | None = None

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        """What each parameter, and "return", must be. An annotation that is no Warp type admits anything."""
        written = self.function.annotations
        return {name: _checked_type(written.get(name)) for name in (*self.function.signature.parameters, "return")}

    def mismatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        try:
            arguments = self.function.arguments(*args, **kwargs)
        except TypeError as error:
            return str(error)
        for name, value in arguments.items():
            if not _admits(self.types[name], value):
                wanted = type_name(self.types[name])
                return f"{self.function.name}(): `{name}` must be {wanted}, not {describe(value)}"
        return ""

    def distance(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        """How many parameters are open, or give a literal another type than its own."""
        arguments = self.function.arguments(*args, **kwargs)
        kinds = [(self.types[name], value) for name, value in arguments.items()]
        return sum(kind is Any or (is_scalar(value) and kind is not type_of(value)) for kind, value in kinds)

    def inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = self.function.arguments(*args, **kwargs)
        arguments = {name: self._typed(name, value) for name, value in given.items()}
        if has_state(tuple(arguments.values())) and drawn_parameters(self.function):
            refuse_repeated_draws(current().frame.function)
        caller = trace().frame
        with trace().callee() as frame:
            if self.gradient is None:
                result = call_or_inline(self.function, arguments, call)
            elif any(isinstance(value, Place) for value in arguments.values()):
                raise NotImplementedError("a function with its own gradient cannot have a wp.ref parameter")
            else:
                result = call_with_gradient(self.function, self.gradient, arguments, call)
        if result is not None and not _admits(self.types["return"], result):
            wanted = type_name(self.types["return"])
            raise TypeError(f"{self.function.name}() is declared to return {wanted}, but returns {describe(result)}")
        _hand_over(result, frame, caller)
        return result if result is None else self._typed("return", result)

    def _typed(self, name: str, value: Any) -> Any:
        """A literal takes the declared type."""
        kind = self.types[name]
        value = value if isinstance(kind, ref) else value_of(value)  # another overload may take a place there
        return conform(value, kind) if is_element_type(kind) else value


def call(function: Function, arguments: dict[str, Any]) -> Any:
    held = {name: variables.argument(name, value, function) for name, value in arguments.items()}
    result = current().inline(function, held)
    return current().dialect.settle(result) if isinstance(result, ir.Expr) else result


class UserFunction:
    """A function that kernels can call. Definitions of one name with different parameter types are overloads."""

    redefinitions: ClassVar[int] = 0  # how often a global one has been defined anew, as by running a cell again
    is_redefined = False

    def __init__(
        self, func: Any, key: str | None = None, namespace: str = "", *, module: Any = None, **internals: Any
    ) -> None:
        if func is None or internals:
            hint = "use @wp.func, or @wp.func_native for C++"
            raise UnsupportedError("wp.Function takes only a Python function, its key and its module", hint=hint)
        overload = func if isinstance(func, Overload) else Overload(captured(func), func)
        self.overloads = [overload]
        self.key = self.__name__ = key or overload.function.name
        self.__doc__ = inspect.getdoc(overload.python) or ""

    @property
    def func(self) -> Callable[..., Any]:
        return self.overloads[0].python

    @property
    def __signature__(self) -> inspect.Signature:
        return self.overloads[0].function.signature

    @property
    def input_types(self) -> dict[str, Any]:
        return {name: kind for name, kind in self.overloads[0].types.items() if name != "return"}

    @property
    def changes(self) -> list[tuple[int, str]]:
        """The position and the name of each `wp.ref` parameter."""
        parameters = (entry for overload in self.overloads for entry in enumerate(overload.types.items()))
        return [(position, name) for position, (name, kind) in parameters if isinstance(kind, ref)]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            Memo.lapse()
            return self._for_host(args, kwargs).python(*args, **kwargs)
        return self.resolve(args, kwargs).inline(args, kwargs)

    def fitting(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Overload | None:
        found = [overload for overload in self.overloads if not overload.mismatch(args, kwargs)]
        return found[0] if len(found) == 1 else min(found, key=lambda own: own.distance(args, kwargs), default=None)

    def resolve(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Overload:
        if overload := self.fitting(args, kwargs):
            return overload
        if len(self.overloads) == 1:
            raise TypeError(self.overloads[0].mismatch(args, kwargs))
        raise TypeError(f"no overload of {self.key}() takes ({', '.join(map(describe, (*args, *kwargs.values())))})")

    def _for_host(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Overload:
        return self.overloads[0] if len(self.overloads) == 1 else self.resolve(args, kwargs)


def func(
    f: Callable[..., Any] | None = None, *, name: str | None = None, module: Any = None, inline: bool | None = None
) -> Any:
    """Make a function that kernels can call. It may take and return tiles, and its result type is inferred."""
    scope = sys._getframe(1).f_locals

    def decorate(python_function: Callable[..., Any]) -> UserFunction:
        overload = Overload(captured(python_function), python_function)
        earlier = scope.get(python_function.__name__)
        if isinstance(earlier, UserFunction) and earlier.key == python_function.__name__:
            others = [other for other in earlier.overloads if _signature(other) != _signature(overload)]
            if len(others) == len(earlier.overloads):
                earlier.overloads.append(overload)
                return earlier
            if scope is earlier.func.__globals__:
                earlier.is_redefined = True
                UserFunction.redefinitions += 1
        else:
            others = []
        # A new definition for the same types leaves the old one to whoever captured it.
        function = UserFunction(overload)
        function.overloads += others
        return function

    return decorate if f is None else decorate(f)


def func_grad(forward_fn: UserFunction) -> Callable[[Callable[..., Any]], UserFunction]:
    """Give a `@wp.func` its own gradient: a function of its parameters and the gradients of its results."""
    if not isinstance(forward_fn, UserFunction):
        raise TypeError("@wp.func_grad takes the @wp.func whose gradient it defines")

    def decorate(python_function: Callable[..., Any]) -> UserFunction:
        gradient = Overload(captured(python_function), python_function)
        for overload in forward_fn.overloads:
            if _signature(gradient)[: len(_signature(overload))] == _signature(overload):
                overload.gradient = gradient.function
                return UserFunction(gradient)
        raise TypeError(f"the first parameters of {gradient.function.name} must be those of {forward_fn.key}")

    return decorate


def func_replay(forward_fn: Any) -> Callable[[Callable[..., Any]], Any]:
    """Warp's backward pass calls this in place of a function that it can't run again. tilec's never calls it: it
    restores what the function read, or refuses the kernel.
    """
    return lambda python_function: python_function


def _signature(overload: Overload) -> list[Any]:
    return [kind for name, kind in overload.types.items() if name != "return"]


def _checked_type(annotation: Any) -> Any:
    if isinstance(annotation, ArrayType | TileType | OpenType | ref) or is_element_type(annotation):
        return annotation
    if typing.get_origin(annotation) is tuple and Ellipsis not in (items := typing.get_args(annotation)):
        return tuple(map(_checked_type, items))
    return PYTHON_TYPES.get(annotation, Any) if isinstance(annotation, type) else Any


def _admits(kind: Any, value: Any) -> bool:
    if isinstance(value, Place):
        return (kind.dtype if isinstance(kind, ref) else kind) in (Any, value.element)
    if isinstance(kind, ArrayType | TileType):
        return kind.admits(getattr(value, "type", None))
    if isinstance(kind, tuple):
        return isinstance(value, tuple) and len(value) == len(kind) and all(map(_admits, kind, value))
    return kind is Any or (not isinstance(kind, ref) and conforms(value, kind))


def _hand_over(result: Any, callee: Frame, caller: Frame) -> None:
    """A tile that a function made is the caller's to name, and if it is shared it counts in both."""
    for item in result if isinstance(result, tuple) else (result,):
        if isinstance(item, Tile) and not item.is_view and item.storage in callee.tiles:
            item.is_named = item.storage in caller.tiles  # it is returned twice
            caller.tiles.append(item.storage)
