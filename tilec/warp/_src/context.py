"""The tables of modules and builtins, and the tape that is recording."""

# ruff: noqa: F401
# mypy: implicit-reexport

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.diagnostics import UnsupportedError
from tilec.warp.host.devices import Device, Event, Stream
from tilec.warp.host.execution.graphs import Graph
from tilec.warp.host.kernels import Kernel
from tilec.warp.host.modules import MODULES as user_modules
from tilec.warp.host.modules import Module
from tilec.warp.host.tape.tape import Tape
from tilec.warp.language.builtins import BUILTINS
from tilec.warp.language.syntax.functions import UserFunction as Function
from tilec.warp.language.values.composites import Composite

builtin_functions = {name: entry.value for name, entry in BUILTINS.entries.items() if entry.supported}


class NativeBuiltins:
    """Warp's C library has each builtin under its name and its argument types, and writes the result by reference.

    `core.wp_builtin_transform_point_transformf_vec3f(transform, point, ctypes.byref(result))`
    """

    def __getattr__(self, symbol: str) -> Callable[..., None]:
        if not (names := [name for name in builtin_functions if symbol.startswith(f"wp_builtin_{name}_")]):
            raise AttributeError(f"tilec has no native function `{symbol}`")
        function = builtin_functions[max(names, key=len)]

        def call(*arguments: Any) -> None:
            result, target = function(*arguments[:-1]), arguments[-1]._obj
            if isinstance(target, Composite):
                target.components = result.components
            else:
                target.value = result

        return call


class Runtime:
    core = NativeBuiltins()

    @property
    def tape(self) -> Tape | None:
        return Tape.current

    @tape.setter
    def tape(self, tape: Tape | None) -> None:
        if tape is not Tape.current:
            raise UnsupportedError("only `with tape:` can change the tape that records", hint="use record_tape=False")


runtime = Runtime()
