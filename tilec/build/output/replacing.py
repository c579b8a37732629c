"""How a package takes the place of the last build's all at once, and of nothing else.

A package lists its own files. Whatever else is in its folder is the user's, and is neither deleted nor overwritten.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from tilec.build.loaders.python import SIGNATURE
from tilec.diagnostics import TilecError
from tilec.runtime.manifest.formats import LaterFormat, read_manifest

INVENTORY = "tilec-files.txt"
# A package's bytes don't depend on where it was built, so this lies where wheels and version control don't look.
ORIGIN = "__pycache__/tilec-source"
_KERNEL_SUFFIXES = (".cu", ".ptx", ".cubin")
_FIRST_RELEASE = {  # what it put in every package, which a later one may no longer have
    "_runtime/{}.py": """adjoints array binding device dlpack dtypes expressions gpu hints kernel launchers libcuda
        operators package parameters plan pytorch selection shortcut signatures steps views""",
    "include/{}.cuh": "atomic cast debug descriptor math narrow tilec types",
    "include/hw/{}.cuh": "atomic hw mbarrier memory mma rounding scalar threads tma wgmma wgmma_shapes",
    "include/tile/{}.cuh": "handover pipeline runs shared strips tile",
}
_ELSEWHERE = "name another folder with -o"


def check_replaceable(folder: Path, source: Path) -> None:
    loader, origin = folder / "__init__.py", folder / ORIGIN
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (loader.is_file() and loader.read_bytes().startswith(SIGNATURE.encode())):
        raise TilecError(f"{folder} exists, and tilec did not write it", hint=f"move it, or {_ELSEWHERE}")
    if origin.is_file() and source.exists():
        earlier = folder / os.fsdecode(origin.read_bytes())
        if earlier.is_file() and not earlier.samefile(source):
            message = f"{folder} was built from {os.path.relpath(earlier.resolve())}, and {source} would replace it"
            raise TilecError(message, hint=f"delete the package, rename one of the files, or {_ELSEWHERE}")


def check_unobstructed(folder: Path, files: Mapping[str, bytes]) -> None:
    """Refuse if something of the user's is where one of `files` must go."""
    ours = _written_earlier(folder, files)
    for name in _listed(files):
        path, parents = folder / name, [folder / parent for parent in Path(name).parents[:-1]]
        obstacles = [parent for parent in parents if parent.is_symlink() or parent.is_file()]
        if os.path.lexists(path) and (name not in ours or path.is_dir()):
            obstacles.append(path)
        if obstacles:
            message = f"{obstacles[0]} would be overwritten, and tilec did not write it"
            raise TilecError(message, hint=f"move it, or {_ELSEWHERE}")


def stale_files(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """The files that writing this package would change, add or remove."""
    files = _listed(files)
    present = {name for name in {*_written_earlier(folder, files), *files} if (folder / name).is_file()}
    changed = {name for name in present & files.keys() if (folder / name).read_bytes() != files[name]}
    return sorted(changed | (present ^ files.keys()))


def write_package(folder: Path, files: Mapping[str, bytes], source: Path) -> None:
    """At every moment `folder` holds one whole build."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{folder.name}.tilec-staging"
    staging = folder.with_name(f"{prefix}-{secrets.token_hex(4)}")
    origin = os.fsencode(os.path.relpath(source.resolve(), folder))
    with _locked(folder.parent):
        check_replaceable(folder, source)
        check_unobstructed(folder, files)
        try:
            for name, content in {**_listed(files), ORIGIN: origin}.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).write_bytes(content)
            if folder.exists():
                _copy_users_files(folder, staging, _written_earlier(folder, files))
            _exchange(staging, folder)
        finally:
            for leftover in folder.parent.glob(f"{glob.escape(prefix)}*"):  # of builds that were killed, too
                _remove(leftover)


def _listed(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {**files, INVENTORY: "".join(f"{name}\n" for name in sorted({*files, INVENTORY})).encode()}


def _written_earlier(folder: Path, files: Mapping[str, bytes]) -> set[str]:
    """The first release wrote no inventory. Its files are those of every package, and the manifest's."""
    if (folder / INVENTORY).is_file():
        return set((folder / INVENTORY).read_text(encoding="utf-8").splitlines())
    names = {name for name in files if not name.endswith(_KERNEL_SUFFIXES)}
    names.update(pattern.format(stem) for pattern, stems in _FIRST_RELEASE.items() for stem in stems.split())
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, LaterFormat):  # then they are the user's
        for kernel in read_manifest((folder / "manifest.json").read_bytes(), folder)["kernels"]:
            launches = (launch for variant in kernel["variants"] for launch in variant["launches"])
            names.update(name for launch in launches for name in launch["files"].values())
    return names


def _copy_users_files(folder: Path, staging: Path, ours: set[str]) -> None:
    def ignored(at: str, names: list[str]) -> list[str]:
        within = Path(at).relative_to(folder)
        return [name for name in names if name == "__pycache__" or (within / name).as_posix() in ours]

    try:
        shutil.copytree(folder, staging, symlinks=True, ignore=ignored, dirs_exist_ok=True)
    except shutil.Error as error:
        path, _, reason = error.args[0][0]
        raise TilecError(f"cannot carry {path} over to the new package: {reason}", hint="move it out") from None


def _remove(tree: Path) -> None:
    """As far as that can be done. A read-only folder must be made writable first, or nothing in it can be deleted."""
    with contextlib.suppress(OSError):
        if not tree.is_symlink() and tree.is_dir():
            tree.chmod(0o700)
            for entry in tree.iterdir():
                _remove(entry)
            tree.rmdir()
        else:
            tree.unlink()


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
