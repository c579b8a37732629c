"""Sets up this interpreter, and those that it starts, as `tilec run` promises."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from types import TracebackType

from tilec import compat
from tilec.diagnostics import TilecError
from tilec.hooks import torch_import

_STARTUP = Path(__file__).with_name("startup")


def install(*, sanitize: bool = False) -> None:
    """Give this program all that `tilec run` does. Call it before importing `warp` or `tilelang`.

    Those imports then mean tilec, a fault in a kernel is printed at its line, and with no GPU torch keeps "cuda"
    tensors on the CPU. Python processes that the program starts inherit this.

    With `sanitize`, or under TILEC_SANITIZE=1, kernels run on the emulator and are checked for races and bad accesses.
    A finding is raised, and the program then ends with the status 1 even if it catches that.
    """
    os.environ.update(environment(sanitize=sanitize))
    adjust()
    if os.environ.get("TILEC_SANITIZE") == "1":
        from tilec.hooks.findings import report_at_exit

        report_at_exit()


def environment(*, sanitize: bool) -> dict[str, str]:
    """The variables under which a new Python calls `adjust` as it starts. Bad settings raise ValueError."""
    from tilec.runtime import DeviceError
    from tilec.runtime.manifest.entries import TILING_MODES
    from tilec.runtime.selection import device_setting, setting

    try:
        device = device_setting()
        setting("TILEC_TILING", *TILING_MODES)
    except DeviceError as error:
        raise ValueError(str(error)) from None

    search_path = [str(_STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
    if _STARTUP.parents[2] == Path.cwd():  # in a checkout, where it may not be installed
        search_path.append(os.getcwd())
    variables = {"PYTHONPATH": os.pathsep.join(dict.fromkeys(os.pathsep.join(search_path).split(os.pathsep)))}
    if sanitize or os.environ.get("TILEC_SANITIZE", "0") not in ("", "0"):
        if device == "cuda":
            raise ValueError("the sanitizer runs on the emulator, but TILEC_DEVICE is cuda")
        variables |= {"TILEC_SANITIZE": "1", "TILEC_DEVICE": "emulator"}
    return variables


def adjust() -> None:
    compat.install()
    torch_import.adjust()
    _shorten_errors()


def short_form(error: BaseException) -> str | None:
    """The text that takes the place of a traceback, if the error is one that tilec explains."""
    from tilec.build.source import as_diagnostic, user_location
    from tilec.runtime import DeviceError

    if isinstance(error, DeviceError):
        message, _, hint = str(error).partition("\nhint: ")
        return f"error: {TilecError(message, user_location(error), hint=hint)}"
    return f"error: {as_diagnostic(error)}" if isinstance(error, TilecError) else None


@functools.cache
def _shorten_errors() -> None:
    print_traceback = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if text := short_form(error):
            print(text, file=sys.stderr)
        else:
            print_traceback(kind, error, traceback)

    sys.excepthook = report
