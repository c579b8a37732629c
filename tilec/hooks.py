"""What `tilec run` sets up in a program's interpreter. It imports little, since every child process pays for it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType

from tilec import compat
from tilec.diagnostics import TilecError


def install(*, torch_on_cpu: bool) -> None:
    compat.install()
    if torch_on_cpu:
        sys.meta_path.insert(0, _TorchWatcher())
    print_traceback = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        from tilec.build.source import as_diagnostic, user_location
        from tilec.runtime import DeviceError

        if isinstance(error, TilecError):
            print(f"error: {as_diagnostic(error)}", file=sys.stderr)
        elif isinstance(error, DeviceError):
            message, _, hint = str(error).partition("\nhint: ")
            print(f"error: {TilecError(message, user_location(error), hint=hint)}", file=sys.stderr)
        else:
            print_traceback(kind, error, traceback)

    sys.excepthook = report


class _TorchWatcher:
    """Lets the usual finders find torch, and adjusts it once it has been imported."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                sys.meta_path.remove(self)
                from tilec.emulator import torch_on_cpu
                from tilec.targets.generations import generation_of

                torch_on_cpu.install(generation_of)

            spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
        return spec
