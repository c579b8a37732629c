"""The host's C++ compiler, which makes the emulator's shared libraries, and the way back from their code to lines."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilec import cpp
from tilec.diagnostics import InternalError, TilecError
from tilec.toolchain import cache
from tilec.toolchain.paths import HEADERS

SOURCE_NAME = "kernel.cu"

_INSTALL_HINT = "install g++ or clang++ (on Debian or Ubuntu: `apt install g++`), or name a C++17 compiler in CXX"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version


@functools.cache
def compiler() -> Compiler:
    """The compiler that CXX names, or else the first one on PATH."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for program, *flags in [chosen] if chosen else [["g++"], ["clang++"], ["c++"]]:
        if path := shutil.which(program):
            answer = subprocess.run([path, *flags, "--version"], capture_output=True, text=True, errors="replace")
            if answer.returncode == 0:
                return Compiler((path, *flags), answer.stdout.partition("\n")[0])
    missing = f"CXX names `{shlex.join(chosen)}`, which does not run" if chosen else "none was found"
    raise TilecError(f"the emulator needs a C++ compiler, but {missing}", hint=_INSTALL_HINT)


def compile_library(source: str, flags: Sequence[str], *, tile_headers: Path | None) -> bytes:
    """A shared library made from `source`. `tile_headers` is the headers' tile/ folder, if the source needs one."""
    tool = compiler()

    def build() -> bytes:
        with tempfile.TemporaryDirectory(prefix="tilec-") as folder:
            headers = Path(folder, "include")
            headers.mkdir()
            for path in HEADERS.iterdir():
                if target := tile_headers if path.name == "tile" else path:
                    (headers / path.name).symlink_to(target.absolute())
            Path(folder, SOURCE_NAME).write_text(source, encoding="utf-8")
            command = [*tool.command, "-shared", "-fPIC", "-pipe", *flags, "-Iinclude", "-xc++", SOURCE_NAME]
            result = subprocess.run([*command, "-o", "out.so"], cwd=folder, capture_output=True)
            if result.returncode:
                log = result.stderr.decode(errors="replace").strip()
                own = InternalError(f"{tool.version} could not compile for the emulator:\n{log[:8000]}")
                raise cpp.foreign_error(source, SOURCE_NAME, log) or own
            return Path(folder, "out.so").read_bytes()

    identity = [*tool.command, tool.version, cache.file_identity(Path(tool.command[0])), os.uname().machine]
    headers = [cache.folder_digest(HEADERS, skip="tile"), cache.folder_digest(tile_headers) if tile_headers else ""]
    return cache.fetch("host", [source, *flags, *identity, *headers], build)


def open_library(library: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    """Load a library from a private copy, so that nothing which happens to the cache can touch running code."""
    failures = []
    for parent in (None, cache.directory()):  # the temporary folder may forbid running programs
        try:
            with _as_file(library, parent) as path:
                return ctypes.CDLL(path, mode)
        except OSError as error:
            failures.append(str(error))
    if "undefined symbol" in failures[0]:
        raise InternalError(f"cannot load the emulator's code: {failures[0]}")
    raise TilecError(f"cannot load the emulator's code: {failures[0]}", hint="set TMPDIR to a folder that allows it")


def source_lines(library: bytes, offsets: Sequence[int]) -> dict[int, int]:
    """For each offset into the library's code, its line of the source. Inlined code counts as the calling line."""
    tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
    if not tool or not offsets:
        return {}
    with _as_file(library) as path:
        command = [tool, "--addresses", "--inlines", "-e", path, *map(hex, offsets)]
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    lines: dict[int, int] = {}
    offset = 0
    for frame in answer.splitlines():  # an address, then its frames from the innermost outwards
        if frame.startswith("0x"):
            offset = int(frame, 16)
        elif found := re.search(rf"(?:^|/){re.escape(SOURCE_NAME)}:([1-9]\d*)", frame):
            lines[offset] = int(found[1])
    return lines


@contextlib.contextmanager
def _as_file(library: bytes, parent: Path | None = None) -> Iterator[str]:
    # The loader takes two libraries of one name to be the same, so the name says what is in it.
    with tempfile.NamedTemporaryFile(prefix=f"tilec-{cache.digest([library])[:16]}-", suffix=".so", dir=parent) as file:
        file.write(library)
        file.flush()
        yield file.name
