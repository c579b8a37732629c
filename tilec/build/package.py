"""A package's files, and how they take the place of the last build's all at once."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tilec.runtime
from tilec.build.c_header import render_header
from tilec.build.loader import SIGNATURE, identifier, render_loader, render_torch_ops
from tilec.diagnostics import TilecError
from tilec.runtime.package import FORMAT
from tilec.toolchain import nvrtc
from tilec.toolchain.paths import HEADERS

if TYPE_CHECKING:
    from tilec.build.kernels import CompiledKernel

_WRITTEN_BY_BUILD = re.compile(
    r"(__init__|torch_ops)\.py|__pycache__|_runtime|include|manifest\.json|py\.typed|\w+_cuda\.h"
    r"|.+\.sm_\d+[af]?(\.\d+)+\.(cu|ptx|cubin)"
)
_JSON_WIDTH = 120


def package_name(source: Path) -> str:
    return identifier(f"{source.absolute().parent.name if source.stem == '__init__' else source.stem}_cuda")


def package_files(source: Path, kernels: Sequence[CompiledKernel], cuda: int | None) -> dict[str, bytes]:
    """Every file by its path in the package. Nothing in them depends on the time or place of the build."""
    entries = [kernel.entry for kernel in kernels]
    manifest = {"format": FORMAT, "source": source.name, "cuda": nvrtc.version(cuda)[0], "kernels": entries}
    files = {
        "__init__.py": render_loader(manifest).encode(),
        "torch_ops.py": render_torch_ops(manifest).encode(),
        "manifest.json": f"{_readable_json(manifest)}\n".encode(),
        "py.typed": b"",
    }
    for kernel in kernels:
        files |= kernel.files
    name = package_name(source)
    files[f"{name}.h"] = render_header(name, manifest, files).encode()
    for module in Path(tilec.runtime.__file__).parent.glob("*.py"):
        files[f"_runtime/{module.name}"] = module.read_bytes()
    for header in HEADERS.rglob("*.cuh"):
        files[f"include/{header.relative_to(HEADERS)}"] = header.read_bytes()
    return files


def _readable_json(value: Any, indent: str = "") -> str:
    """Whatever fits on a line stays on one, so that expressions can be read."""
    text, inner = json.dumps(value), indent + "  "
    if len(indent + text) <= _JSON_WIDTH or not isinstance(value, dict | list | tuple):
        return text
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_readable_json(item, inner)}" for key, item in value.items()]
    else:
        items = [_readable_json(item, inner) for item in value]
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{text[-1]}"


def check_replaceable(folder: Path) -> None:
    loader = folder / "__init__.py"
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (loader.is_file() and loader.read_bytes().startswith(SIGNATURE.encode())):
        raise TilecError(f"{folder} exists, and tilec did not write it", hint="move it, or name another folder with -o")


def stale_files(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """The files that writing this package would change, add or remove."""
    present = {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        if path.is_file()
        and "__pycache__" not in path.parts
        and _WRITTEN_BY_BUILD.fullmatch(path.relative_to(folder).parts[0])
    }
    changed = {name for name in present.keys() & files.keys() if present[name].read_bytes() != files[name]}
    return sorted(changed | (present.keys() ^ files.keys()))


def write_package(folder: Path, files: Mapping[str, bytes]) -> None:
    """At every moment `folder` holds one whole build. Files that someone else added to it are kept."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    staging = folder.with_name(f".{folder.name}.tilec-staging")
    with _locked(folder.parent):
        check_replaceable(folder)
        shutil.rmtree(staging, ignore_errors=True)  # left by a build that was killed
        try:
            if folder.exists():
                shutil.copytree(folder, staging, symlinks=True, ignore=lambda at, names: _ours(folder, at, names))
            for name, content in files.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_bytes(content)
            _exchange(staging, folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _ours(folder: Path, at: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(at) == folder and _WRITTEN_BY_BUILD.fullmatch(name)]


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _exchange(new: Path, current: Path) -> None:
    """Give `new` the name `current`, and leave what was there under the name `new`."""
    if not current.exists():
        new.rename(current)
        return
    working_directory, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if swap and swap(working_directory, bytes(new), working_directory, bytes(current), exchange) == 0:
        return
    # This file system cannot do it in one step.
    aside = current.with_name(f".{current.name}.tilec-{os.getpid()}")
    try:
        current.rename(aside)
        new.rename(current)
    finally:
        if aside.exists():
            aside.rename(new if current.exists() else current)
