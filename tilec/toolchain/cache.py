"""Compiled results, kept on disk by what went into them.

    cubin = fetch("nvrtc", [source, flags, compiler], lambda: compile(source))

An entry is one file: a checksum, then the result. It is renamed into place whole, and one whose checksum is wrong is
made again. The cache is only ever a shortcut: where it can't be read or written, the result is simply built.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

MAX_BYTES = 2 << 30
SHARDS = 256  # folders; each keeps to its share of MAX_BYTES, so that tidying up never reads the whole cache
ABANDONED_SECONDS = 3600

_CHECKSUM_BYTES = 32
_OUR_FILES = re.compile(r"[0-9a-f]{64}\..+")


def directory() -> Path:
    if chosen := os.environ.get("TILEC_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tilec"


def digest(parts: Iterable[str | bytes]) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hashed.update(len(data).to_bytes(8, "little") + data)
    return hashed.hexdigest()


@functools.cache
def folder_digest(folder: Path, skip: str | None = None) -> str:
    """A digest of the names and contents of the files under `folder` but not `skip`, as this process first saw them."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.relative_to(folder).parts[0] != skip)
    return digest(part for path in files for part in (path.relative_to(folder).as_posix(), path.read_bytes()))


def file_identity(path: Path) -> str:
    """Tells one installation of a compiler from another, without running or reading it."""
    status = path.stat()
    return f"{path.resolve()} {status.st_size} {status.st_mtime_ns}"


def fetch(kind: str, inputs: Iterable[str | bytes], build: Callable[[], bytes]) -> bytes:
    """What `build` returns, or returned before for the same inputs. Of several callers at once, only one builds."""
    if (entry := _entry(kind, inputs)) is None:
        return build()
    if (result := _read(entry)) is not None:
        return result
    with _locked(entry.with_suffix(".lock")):
        if (result := _read(entry)) is None:
            _store(entry, result := build())
    return result


def look_up(kind: str, inputs: Iterable[str | bytes]) -> bytes | None:
    entry = _entry(kind, inputs)
    return _read(entry) if entry else None


def keep(kind: str, inputs: Iterable[str | bytes], result: bytes) -> None:
    """In place of any earlier result."""
    if entry := _entry(kind, inputs):
        _store(entry, result)


def is_usable() -> bool:
    shard = _private_folder(directory() / "00")
    return shard is not None and os.access(shard, os.W_OK)


def size() -> int:
    """In bytes."""
    return sum(path.stat().st_size for path in directory().glob("??/*") if _OUR_FILES.fullmatch(path.name))


def _entry(kind: str, inputs: Iterable[str | bytes]) -> Path | None:
    key = digest([kind, *inputs])
    shard = _private_folder(directory() / f"{int(key[:8], 16) % SHARDS:02x}")
    return shard and shard / f"{key}.{kind}"


def _store(entry: Path, result: bytes) -> None:
    with contextlib.suppress(OSError):
        _write(entry, result)
        _evict(entry.parent, keep=entry)


def _private_folder(folder: Path) -> Path | None:
    """The emulator runs what it finds in the cache, so a folder that someone else can write to is not used."""
    try:
        if not folder.is_dir():
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    return folder if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None


def _checksum(entry: Path, result: bytes) -> bytes:
    return bytes.fromhex(digest([entry.name, result]))


def _read(entry: Path) -> bytes | None:
    try:
        with entry.open("rb") as file:
            owner = os.fstat(file.fileno()).st_uid
            checksum, result = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if owner != os.geteuid() or checksum != _checksum(entry, result):
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    return result


def _write(entry: Path, result: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(prefix=entry.name, suffix=".draft", dir=entry.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(entry, result) + result)
        os.replace(draft, entry)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(lock: Path) -> Iterator[None]:
    """The system drops the lock if its holder is killed. Without a lock, the worst case is building twice."""
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):
            descriptor = os.open(lock, os.O_CREAT | os.O_RDWR, 0o600)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            cleanup.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child may hold the descriptor too
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock.unlink()


def _evict(shard: Path, keep: Path) -> None:
    """Drop the entries used longest ago until the shard fits, and what killed processes left behind."""
    files = {path: path.stat() for path in shard.iterdir() if _OUR_FILES.fullmatch(path.name)}
    room = MAX_BYTES // SHARDS
    for path in sorted(files, key=lambda path: (path != keep, -files[path].st_mtime_ns)):
        if path.suffix in (".draft", ".lock"):
            expired = time.time() - files[path].st_mtime > ABANDONED_SECONDS
        else:
            room -= files[path].st_size
            expired = room < 0 and path != keep
        if expired:
            path.unlink(missing_ok=True)
