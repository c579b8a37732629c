"""The table of everything that a kernel can call. A builtin is a plain function on `tilec.warp.language.values`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from inspect import signature
from typing import Any, TypeVar, cast

from tilec.diagnostics import CompileError
from tilec.frontend import Registry
from tilec.ir import DType
from tilec.warp.language.values.composites import dtype_of
from tilec.warp.language.values.scalars import on_host
from tilec.warp.language.values.trace import is_tracing, trace

F = TypeVar("F", bound=Callable[..., Any])

BUILTINS = Registry("wp")
DIFFERENTIABLE: set[str] = set()  # the builtins through which gradients flow


def builtin(
    group: str, *aliases: str, name: str = "", gradient: bool = True, changed: tuple[str, ...] = (), typed: bool = True
) -> Callable[[F], F]:
    """`changed` names the parameters that it stores to. Unless `typed`, a result never takes its arguments' type."""

    def register(function: F) -> F:
        entered: Any = _with_host_form(function) if typed else function
        BUILTINS.builtin(group, *aliases, name=name)(entered)
        if changed:
            entered.changes = {n: name for n, name in enumerate(signature(function).parameters) if name in changed}
        if gradient:
            DIFFERENTIABLE.add(entered.__name__)
        return cast(F, entered)

    return register


def _with_host_form(function: Callable[..., Any]) -> Callable[..., Any]:
    """On the host the same code runs on Python's numbers, and those that it returns take the arguments' type.

    So `length` of a `vec3h` is a float16, and of a `vec3` a float that float32 holds. Plain numbers give exact results.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if is_tracing():
            return result
        return _typed(result, [dtype for value in (*args, *kwargs.values()) if (dtype := dtype_of(value))])

    return call


def _typed(result: Any, dtypes: list[DType]) -> Any:
    if type(result) is tuple:
        return tuple(_typed(item, dtypes) for item in result)
    for dtype in dtypes:
        if type(result) is (float if dtype.is_float else int if dtype.is_integer else None):
            return on_host(result, dtype)
    return result


def tile_builtin(group: str, *, gradient: bool = True) -> Callable[[F], F]:
    """A builtin that the whole block calls together."""

    def register(function: F) -> F:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            require_block(f"{function.__name__}()")
            return function(*args, **kwargs)

        return builtin(group, gradient=gradient, typed=False)(cast(F, checked))

    return register


def require_block(what: str) -> None:
    if trace().per_element:
        inside = "a function given to tile_map or tile_reduce"
        raise CompileError(f"{what} needs the whole block, so {inside} cannot use it")
