"""The tables of modules and builtins, and the tape that is recording."""

# ruff: noqa: F401
# mypy: implicit-reexport

from __future__ import annotations

from tilec.diagnostics import UnsupportedError
from tilec.warp.host.devices import Device, Event, Stream
from tilec.warp.host.execution.graphs import Graph
from tilec.warp.host.kernels import Kernel
from tilec.warp.host.modules import MODULES as user_modules
from tilec.warp.host.modules import Module
from tilec.warp.host.tape.tape import Tape
from tilec.warp.language.builtins import BUILTINS
from tilec.warp.language.syntax.functions import UserFunction as Function

builtin_functions = {name: entry.value for name, entry in BUILTINS.entries.items() if entry.supported}


class Runtime:
    @property
    def tape(self) -> Tape | None:
        return Tape.current

    @tape.setter
    def tape(self, tape: Tape | None) -> None:
        if tape is not Tape.current:
            raise UnsupportedError("only `with tape:` can change the tape that records", hint="use record_tape=False")


runtime = Runtime()
