"""Imports the user's file, and turns whatever goes wrong in it into an error at the user's line."""

from __future__ import annotations

import importlib
import importlib.util
import linecache
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from tilec import compat
from tilec.diagnostics import Location, TilecError

_TILEC = Path(__file__).parents[1]
_LIBRARIES = (_TILEC, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")))
MAX_CALLERS = 8


class _UncachedModules(SourceFileLoader):
    """Reads the user's modules from their source. Cached bytecode misses an edit made within the same second."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and is_users(spec.origin):
            spec.loader = cls(name, spec.origin)
        return spec

    def get_code(self, fullname: str) -> CodeType:
        return compile(Path(self.path).read_bytes(), self.path, "exec", dont_inherit=True)


def import_file(path: Path) -> ModuleType:
    """Run the file as a module. It can import its siblings, and its own package's modules by relative names."""
    compat.install()
    path = path.absolute()
    root, packages = path.parent, list[str]()
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, packages = root.parent, [root.name, *packages]
    sys.path.insert(0, str(root))
    sys.path.append(str(path.parent))
    sys.argv = [str(path)]
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _UncachedModules)
    try:
        package = importlib.import_module(".".join(packages)) if packages else None
        if package and path.name == "__init__.py":
            return package
        return _execute(path, ".".join([*packages, path.stem.replace(".", "_")]))
    except SystemExit as request:
        message = f"{path.name} exited, with {request.code!r}, while it was being imported"
        hint = 'put code that is meant for a script under `if __name__ == "__main__":`'
        raise TilecError(message, user_location(request), hint=hint) from None
    except Exception as error:
        fault = as_diagnostic(error)
        if path.suffix not in ("", ".py"):
            fault.hint = f"{path.name} was read as Python; name the .py file that defines the kernels"
        raise fault from None


def _execute(path: Path, name: str) -> ModuleType:
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]  # its package has imported it
    while name in sys.modules or name in sys.stdlib_module_names or name in compat.DIALECTS:
        name += "_"
    spec = importlib.util.spec_from_loader(name, loader := _UncachedModules(name, str(path)))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def as_diagnostic(error: BaseException) -> TilecError:
    """The same error, pointing at the innermost line of the user's code."""
    if isinstance(error, TilecError):
        error.location = error.location or user_location(error)
        return error
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        start, end = (error.offset or 1) - 1, (error.end_offset or 1) - 1 if error.end_lineno == error.lineno else 0
        location = Location(error.filename, error.lineno, max(start, 0), end, caller=user_location(error))
        return TilecError(f"{type(error).__name__}: {error.msg}", location)
    return TilecError(f"{type(error).__name__}: {error}", user_location(error), hint=_suggestion(error))


def _suggestion(error: BaseException) -> str:
    """A close spelling, for a name that Python did not find."""
    from tilec.frontend import suggest

    if isinstance(error, AttributeError) and error.name:
        return suggest(error.name, dir(error.obj))
    if isinstance(error, NameError) and error.name and error.__traceback__:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        return suggest(error.name, [*frame.f_locals, *frame.f_globals, *frame.f_builtins])
    if isinstance(error, ModuleNotFoundError) and error.name:
        known = [*compat.DIALECTS, *sys.modules]
        return suggest(error.name, known, cutoff=0.85) or f"install it for {sys.executable}, or put it beside the file"
    return ""


def user_location(error: BaseException) -> Location | None:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    location = None
    for frame in frames[-MAX_CALLERS:]:
        line = frame.lineno or 1
        text = linecache.getline(frame.filename, line).encode()  # a traceback's columns count bytes
        span = (frame.colno or 0, frame.end_colno or 0) if frame.end_lineno == line else (0, 0)
        start, end = (len(text[:column].decode(errors="ignore")) for column in span)
        location = Location(frame.filename, line, start, end, "" if frame.name == "<module>" else frame.name, location)
    return location


def is_users(filename: str) -> bool:
    path = Path(filename)
    is_generated = filename.startswith("<") and filename not in linecache.cache  # a prompt or a cell has its text there
    is_library = is_generated or any(path.is_relative_to(folder) for folder in _LIBRARIES)
    return not is_library and "_runtime" not in path.parts[-3:-1]
