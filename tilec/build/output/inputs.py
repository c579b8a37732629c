"""Everything outside tilec that a build looks at, each with its state at that moment.

    contents  /project/window.py            9f2c...     the user's files count by their bytes,
    contents  /project/kernels.tuning.json  (absent)    as does a file that was looked for in vain
    stamp     /venv/.../einops/__init__.py  1721 ...    a library's count by their size and times
    listing   /project/shapes               41d0...
    variable  HEAD_DIM                      c7a1...

A state is taken before the build reads the thing, so an edit during the build shows as a change.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from tilec.build.source import is_users
from tilec.toolchain import cache
from tilec.toolchain.paths import HEADERS, TEMPLATES

LARGEST_DIGESTED = 16 << 20  # bytes; a larger file counts by its stamp
_PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn")
_MACHINE = ("/proc/", "/sys/", "/dev/")  # what these hold is never the same twice


class Input(NamedTuple):
    kind: str
    name: str

    def state(self) -> str | None:
        """It is empty for what is not there, and None for what can't be told."""
        try:
            return _STATES[self.kind](self.name)
        except (OSError, ValueError):
            return ""


def _stamp(path: str) -> str:
    found = os.stat(path)
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}" if stat.S_ISREG(found.st_mode) else "no file"


def _contents(path: str) -> str:
    if not os.path.isfile(path) or os.path.getsize(path) > LARGEST_DIGESTED:
        return _stamp(path)
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _variable(name: str, environment: Mapping[str, str] = os.environ) -> str:
    return cache.digest([os.fsencode(environment[name])]) if name in environment else ""


_STATES: dict[str, Callable[[str], str | None]] = {
    "contents": _contents,
    "stamp": _stamp,
    "listing": lambda path: cache.digest(sorted(map(os.fsencode, {*os.listdir(path)} - {"__pycache__"}))),
    "variable": _variable,
    "program": lambda _: None,
}


class Watch:
    """Notes what this process looks at while `watching`."""

    def __init__(self) -> None:
        self.states: dict[Input, str | None] = {}
        self._known_modules, self._environment = set(sys.modules), dict(os.environ)
        self._ignored = (*_MACHINE, *(f"{folder.absolute()}/" for folder in (HEADERS, TEMPLATES, cache.directory())))
        self._opened: set[str] = set()
        self._written: set[str] = set()
        self._is_on = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Python raises no audit event for a look at a variable, or at whether a file exists."""
        plain_stat, plain_environment = os.stat, type(os.environ)

        def noting_stat(path: Any, **options: Any) -> os.stat_result:
            if _is_user_calling():
                self._note_file(path)
            return plain_stat(path, **options)

        def noting_variable(environment: Any, name: str) -> str:
            if self._is_on and isinstance(name, str):
                self.states[Input("variable", name)] = _variable(name, self._environment)
            return plain_environment.__getitem__(environment, name)

        sys.addaudithook(self._observe)
        sys.meta_path.insert(0, self)
        os.stat, self._is_on = noting_stat, True
        os.environ.__class__ = type(plain_environment.__name__, (plain_environment,), {"__getitem__": noting_variable})
        try:
            yield
            for module in self._imported():
                self._note_file(module)
        finally:
            os.stat, os.environ.__class__, self._is_on = plain_stat, plain_environment, False
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """It finds nothing. But a new file in any of these places would change what the import gives."""
        for folder in sys.path if path is None else path:
            for ending in (".py", "/__init__.py"):
                self._note_file(os.path.join(folder, name.rpartition(".")[2] + ending))

    def users_files(self, roots: Sequence[Path]) -> set[Path]:
        """Modules count wherever they are, and other files if they lie under `roots`."""
        opened = map(Path, self._opened - self._written)
        data = (path for path in opened if any(map(path.is_relative_to, roots)))
        return {path for path in (*self._imported(), *data) if is_users(str(path)) and path.is_file()}

    def _imported(self) -> set[Path]:
        modules = [getattr(sys.modules[name], "__dict__", {}) for name in sys.modules.keys() - self._known_modules]
        return {Path(names["__file__"]).absolute() for names in modules if isinstance(names.get("__file__"), str)}

    def _observe(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_on:
            return
        if event == "open" and (path := self._path(arguments[0])):
            if (flags := arguments[2]) & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC:
                self._note_file(path)
            (self._written if flags & os.O_ACCMODE else self._opened).add(path)
        elif event in ("os.listdir", "os.scandir") and _is_user_calling():
            if path := self._path(arguments[0] or "."):
                self._note(Input("listing", path))
        elif event in _PROCESS_EVENTS and _is_user_calling():
            self._note(Input("program", ""))

    def _path(self, given: Any) -> str | None:
        if not isinstance(given, str | bytes | os.PathLike):
            return None
        path = os.path.join(os.getcwd(), os.fsdecode(given)) if not os.path.isabs(given) else os.fsdecode(given)
        return None if path.startswith(self._ignored) or ".pyc" in os.path.basename(path) else str(Path(path))

    def _note_file(self, given: Any) -> None:
        if (path := self._path(given)) and path not in self._written:
            self._note(Input("contents" if is_users(path) else "stamp", path))

    def _note(self, seen: Input) -> None:
        if seen not in self.states:
            self.states[seen] = None  # taking the state is a look too
            self.states[seen] = seen.state()


def _is_user_calling() -> bool:
    """Directly, or through the standard library. An import is not the user's look at the folders that it searches."""
    frame: FrameType | None = sys._getframe(2)
    while frame and (module := str(frame.f_globals.get("__name__")).partition(".")[0]) in sys.stdlib_module_names:
        if "importlib" in module:
            return False
        frame = frame.f_back
    return frame is not None and is_users(frame.f_code.co_filename)
