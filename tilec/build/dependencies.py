"""The files that a build read, as a rule for make or ninja:

build/kernels_cuda/manifest.json: kernels.py helpers.py sizes.json
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilec.build.source import is_users
from tilec.toolchain import cache
from tilec.toolchain.paths import HEADERS, TEMPLATES


class Reads:
    """Watches this process from now on. Modules count wherever they are, and other files if they lie under `roots`."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = [root.absolute() for root in roots]
        self._known_modules = set(sys.modules)
        self._opened: set[str] = set()
        self._written: set[str] = set()
        sys.addaudithook(self._observe)

    def _observe(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            path, _, flags = arguments
            (self._written if flags & os.O_ACCMODE else self._opened).add(os.path.abspath(os.fsdecode(path)))

    def files(self) -> set[Path]:
        modules = [getattr(sys.modules[name], "__dict__", {}) for name in sys.modules.keys() - self._known_modules]
        imported = {Path(names["__file__"]).absolute() for names in modules if isinstance(names.get("__file__"), str)}
        data = set(filter(self._is_data, map(Path, self._opened - self._written)))
        return {path for path in imported | data if is_users(str(path)) and path.is_file()}

    def _is_data(self, path: Path) -> bool:
        is_ours = any(map(path.is_relative_to, (HEADERS, TEMPLATES, cache.directory().absolute())))
        return not is_ours and path.suffix != ".pyc" and any(map(path.is_relative_to, self._roots))


def depfile(rules: Mapping[Path, Iterable[Path]]) -> str:
    """Each file is also a target with no recipe, so that deleting one starts a build rather than stopping make."""
    needs = {_word(str(target)): sorted(_word(_nearby(path)) for path in paths) for target, paths in rules.items()}
    lines = [" \\\n  ".join([f"{target}:", *files]) for target, files in needs.items()]
    lines += [f"{file}:" for file in sorted({file for files in needs.values() for file in files})]
    return "\n".join(lines) + "\n"


def _nearby(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _word(path: str) -> str:
    return re.sub(r"([ #:])", r"\\\1", path).replace("$", "$$")
