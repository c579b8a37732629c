"""The table of everything that a kernel can call. A builtin is a plain function on `tilec.warp.language.values`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tilec.diagnostics import CompileError
from tilec.frontend import Registry
from tilec.warp.language.values.trace import trace

F = TypeVar("F", bound=Callable[..., Any])

BUILTINS = Registry("wp")
DIFFERENTIABLE: set[str] = set()  # the builtins through which gradients flow


def builtin(group: str, *aliases: str, name: str = "", gradient: bool = True) -> Callable[[F], F]:
    def register(function: F) -> F:
        BUILTINS.builtin(group, *aliases, name=name)(function)
        if gradient:
            DIFFERENTIABLE.add(function.__name__)
        return function

    return register


def tile_builtin(group: str, *, gradient: bool = True) -> Callable[[F], F]:
    """A builtin that the whole block calls together."""

    def register(function: F) -> F:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            require_block(f"{function.__name__}()")
            return function(*args, **kwargs)

        return builtin(group, gradient=gradient)(cast(F, checked))

    return register


def require_block(what: str) -> None:
    if trace().per_element:
        inside = "a function given to tile_map or tile_reduce"
        raise CompileError(f"{what} needs the whole block, so {inside} cannot use it")
