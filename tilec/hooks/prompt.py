"""Runs code that has no file. Python forgets the text of `-c`, its input and its prompt, but a kernel needs that."""

from __future__ import annotations

import code
import importlib.util
import io
import linecache
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

Kind = Literal["script", "module", "command"]
STDIN = "-"
_START = "__import__('tilec.hooks.prompt').hooks.prompt.main()"  # it binds no name in `__main__`
_BANNER = "Python {} on tilec: `import warp` and `import tilelang` give its dialects."


def command_line(kind: Kind, program: str | None, arguments: Sequence[str], *, prompt: bool) -> list[str]:
    """The command that runs a program as Python would. With none it is the prompt, or else the standard input."""
    if program is None or (kind, program) == ("script", STDIN):
        program, prompt = STDIN, prompt or os.isatty(0)
    elif not prompt and kind != "command":
        return [sys.executable, "-m" if kind == "module" else "--", program, *arguments]
    return [sys.executable, "-c", _START, kind, "prompt" * prompt, program, *arguments]


class _Console(code.InteractiveConsole):
    """Each statement is a file of its own, which `linecache` holds."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        super().__init__(namespace)
        self._count = 1

    def runsource(self, source: str, filename: str = "", symbol: str = "single") -> bool:
        is_incomplete = super().runsource(source, _remember(f"<input {self._count}>", source), symbol)
        self._count += bool(source.strip()) and not is_incomplete
        return is_incomplete

    def showtraceback(self) -> None:
        """Without the frames that lead to the user's code."""
        if error := sys.exception():
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals is not self.locals:
                frames = frames.tb_next
            sys.last_type, sys.last_value, sys.last_traceback = type(error), error.with_traceback(frames), frames
            sys.excepthook(type(error), error, frames)


def _remember(name: str, text: str) -> str:
    linecache.cache[name] = len(text), None, io.StringIO(f"{text}\n", newline=None).readlines(), name
    return name


def _run(kind: str, program: str, namespace: dict[str, Any]) -> None:
    if kind == "command":
        sys.argv[0] = "-c"
        compiled = compile(program, _remember("<command>", program), "exec", dont_inherit=True)
    elif kind == "module":
        spec = importlib.util.find_spec(program)
        if spec and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(f"{program}.__main__")
        if not (spec and hasattr(spec.loader, "get_code")):
            raise SystemExit(f"error: there is no module {program} to run")
        namespace.update(__spec__=spec, __package__=spec.parent, __loader__=spec.loader, __file__=spec.origin)
        sys.argv[0], compiled = str(spec.origin), namespace["__loader__"].get_code(spec.name)
    elif program == STDIN:
        text = importlib.util.decode_source(sys.stdin.buffer.read())
        compiled = compile(text, _remember("<input>", text), "exec", dont_inherit=True)
    else:
        namespace["__file__"] = path = os.path.abspath(program)
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(path))
        compiled = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    exec(compiled, namespace)


def main() -> None:
    _, kind, prompt, *sys.argv = sys.argv
    namespace, program = vars(sys.modules["__main__"]), sys.argv[0]
    console, is_alone = _Console(namespace), prompt and (kind, program) == ("script", STDIN)
    try:
        if not is_alone:
            _run(kind, program, namespace)
    except BaseException as error:
        if not prompt and not isinstance(error, Exception):
            raise
        console.showtraceback()
        if not prompt:
            raise SystemExit(1) from None
    if prompt:
        if os.isatty(0):
            getattr(sys, "__interactivehook__", lambda: None)()  # completion and history
        console.interact(_BANNER.format(sys.version.split()[0]) if is_alone else "", exitmsg="")
