"""The files that a build read, as a rule for make or ninja:

build/kernels_cuda/manifest.json: kernels.py helpers.py sizes.json

The two read different escapes, and some characters have none. So a file with such a name is listed by way of a
symbolic link beside the depfile, which both follow.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tilec.toolchain import cache

_PORTABLE = re.compile(r"[A-Za-z0-9_/.,+@ #$\x80-\U0010ffff-]+(?<! )")
_OUR_RULES = re.compile(rb"(.*/manifest\.json:( \\\n  .+)*\n)*([^\t\n].*:\n)*")
# make looks for `=` and `;` before it expands a line, and takes no backslash before them.
_MAKE_SPELLINGS = {"$": "$$", "=": "$(strip =)", ";": r"$(strip \;)"} | {char: f"\\{char}" for char in " #:*?["}


def is_replaceable(path: Path) -> bool:
    """Whether the file holds nothing but what `write_depfile` writes."""
    return not path.is_file() or bool(_OUR_RULES.fullmatch(path.read_bytes()))


def write_depfile(path: Path, rules: Mapping[Path, Iterable[Path]]) -> None:
    """Each file is also a target with no recipe, so that deleting one starts a build rather than stopping make."""
    path.parent.mkdir(parents=True, exist_ok=True)
    links = path.with_name(f"{path.name}.links")
    needs = {target: sorted(_word(_portable(file, links)) for file in files) for target, files in rules.items()}
    lines = [" \\\n  ".join([_as_target(_word(target)), *files]) for target, files in needs.items()]
    lines += map(_as_target, sorted({file for files in needs.values() for file in files}))
    path.write_bytes(os.fsencode("\n".join(lines) + "\n"))


def _portable(file: Path, links: Path) -> Path:
    if _PORTABLE.fullmatch(str(nearby := _nearby(file))):
        return nearby
    link = links / cache.digest([os.fsencode(file)])[:16]
    if not link.is_symlink():
        links.mkdir(exist_ok=True)
        link.symlink_to(file)
    return _nearby(link)


def _nearby(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _word(path: Path) -> str:
    return str(path).translate(str.maketrans(_MAKE_SPELLINGS))


def _as_target(word: str) -> str:
    """Only there would `%` make a pattern."""
    return word.replace("%", r"\%") + ":"
