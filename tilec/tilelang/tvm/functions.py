"""TVM's table of global functions, and the one of them that TileLang calls back with each kernel's CUDA text."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tilec.diagnostics import UnsupportedError
from tilec.tilelang.tvm.target import Target

POSTPROCESSOR = "tilelang_callback_cuda_postproc"
_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def register_global_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """A decorator too, with a name or without."""
    name, function = (func_name.__name__, func_name) if callable(func_name) else (func_name, f)
    if function is None:
        return partial(register_global_func, name, override=override)
    if name.startswith(("tilelang_callback_cuda", "tl.")) and name != POSTPROCESSOR:
        raise UnsupportedError(f"`{name}` is not supported by tilec", hint="tilec is not built on TVM")
    if name in _FUNCTIONS and not override:
        raise ValueError(f"the global function `{name}` is already registered")
    _FUNCTIONS[name] = function
    return function


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    if name not in _FUNCTIONS and not allow_missing:
        raise UnsupportedError(f"`{name}` is not supported by tilec", hint="tilec is not built on TVM")
    return _FUNCTIONS.get(name)


def register_cuda_postproc(func: Callable[..., str] | None = None, override: bool = True) -> Any:
    """`func(code, target)` sees the CUDA text of each kernel before its first launch, and must leave it as it is."""
    return register_global_func(POSTPROCESSOR, func, override)


register_cuda_postproc_callback = register_cuda_postproc


def check_postprocessor(name: str, source: Callable[[], str]) -> None:
    """One that is meant for other kernels, or that only looks, does no harm."""
    if (change := _FUNCTIONS.get(POSTPROCESSOR)) and change(text := source(), Target("cuda")) != text:
        hint = "tilec's CUDA differs from TileLang's; bring in your own with T.import_source"
        raise UnsupportedError(f"a registered post-processor would change the CUDA of `{name}`", hint=hint)
