"""CUDA source to PTX and cubin, through NVRTC's C interface."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tilec.diagnostics import InternalError, TilecError
from tilec.toolchain import cache
from tilec.toolchain.paths import HEADERS

FLAGS = ("--std=c++17", "--device-as-default-execution-space", "--ptxas-options=--verbose")

_NEWER_FLAGS = {
    "--minimal": (12, 4),  # skips declarations that we never use
    "--no-cache": (12, 9),  # NVRTC's own cache would start the driver
}
_MAJOR_VERSIONS = (13, 12)
_INSTALL_HINT = "install it with `pip install nvidia-cuda-nvrtc`, or set CUDA_HOME to a CUDA toolkit (12 or 13)"


@dataclass(frozen=True)
class Binary:
    ptx: str
    cubin: bytes
    registers: int
    spill_bytes: int
    static_shared_bytes: int
    log: str


def compile_cuda(source: str, name: str, arch: str) -> Binary:
    """Compile for one architecture. `name` is the kernel's symbol, or its file's name; messages use it."""
    inputs = [source, name, arch, *FLAGS, cache.folder_digest(HEADERS), cache.file_identity(library_path())]
    text, _, cubin = cache.fetch("nvrtc", inputs, lambda: _compile(source, name, arch)).partition(b"\0")
    ptx, log = json.loads(text)

    # ptxas reports on each kernel in turn. If `name` is none of them, the largest figures stand for the file.
    reports = log.split("Compiling entry function ")
    report = next((part for part in reports if part.startswith(f"'{name}'")), log)

    def largest(pattern: str) -> int:
        return max(map(int, re.findall(pattern, report)), default=0)

    return Binary(
        ptx=ptx,
        cubin=cubin,
        registers=largest(r"Used (\d+) registers"),
        spill_bytes=largest(r"(\d+) bytes spill stores"),
        static_shared_bytes=largest(r"(\d+) bytes smem"),
        log=log,
    )


def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def supported_archs() -> list[str]:
    """The targets that both NVRTC and the headers support, oldest first."""
    count = ctypes.c_int()
    _call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    _call("nvrtcGetSupportedArchs", numbers)
    return [f"sm_{n}{suffix}" for n in sorted(numbers) if n >= 80 for suffix in (("", "a") if n >= 90 else ("",))]


@functools.cache
def library_path() -> Path:
    for folder in _library_folders():
        for major in _MAJOR_VERSIONS:
            if (path := folder / f"libnvrtc.so.{major}").is_file():
                return path
    raise TilecError("NVRTC, which compiles kernels for the GPU, is not installed", hint=_INSTALL_HINT)


def _library_folders() -> Iterator[Path]:
    for wheel in ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"):
        yield from (Path(entry, wheel) for entry in sys.path if entry)
    toolkits = [os.environ.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    if nvcc := shutil.which("nvcc"):
        toolkits.append(str(Path(nvcc).resolve().parent.parent))
    for toolkit in filter(None, [*toolkits, "/usr/local/cuda"]):
        yield from (Path(toolkit, "lib64"), Path(toolkit, "lib"))
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    yield from (Path(f"/usr/lib/{os.uname().machine}-linux-gnu"), Path("/usr/lib64"))


@functools.cache
def _library() -> ctypes.CDLL:
    path = library_path()
    # NVRTC opens this companion by its bare name, which finds it in a wheel only if it is already loaded.
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(builtins))
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise TilecError(f"NVRTC cannot be loaded: {error}", hint=_INSTALL_HINT) from None
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise InternalError(f"{function} failed: {_library().nvrtcGetErrorString(status).decode()}")


def _output(program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    _call(f"nvrtcGet{what}Size", program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _call(f"nvrtcGet{what}", program, buffer)
    return buffer.raw


def _without_unused_constants(ptx: str) -> str:
    """NVRTC declares every constexpr value of the headers as a variable: hundreds of lines that nothing refers to."""
    mentions = collections.Counter(re.findall(r"_Z\w+", ptx))
    declaration = r"^\.global \.align \d+ \.\w+ (_Z\w+).*;\n"
    return re.sub(declaration, lambda line: line[0] if mentions[line[1]] > 1 else "", ptx, flags=re.MULTILINE)


def _compile(source: str, name: str, arch: str) -> bytes:
    """The PTX and the log as JSON, a zero byte, and the cubin."""
    if arch not in (known := supported_archs()):
        major, minor = version()
        raise TilecError(
            f"cannot compile for `{arch}` with NVRTC {major}.{minor}", hint=f"choose from {' '.join(known)}"
        )
    flags = [*FLAGS, f"--gpu-architecture={arch}", f"--include-path={HEADERS}"]
    flags += [flag for flag, since in _NEWER_FLAGS.items() if version() >= since]
    options = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
    file_name = name if name.endswith(".cu") else f"{name}.cu"

    program = ctypes.c_void_p()
    _call("nvrtcCreateProgram", ctypes.byref(program), source.encode(), file_name.encode(), 0, None, None)
    try:
        status = _library().nvrtcCompileProgram(program, len(flags), options)
        log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        log = re.sub(r".*Compile time = .*\n?", "", log).replace(f"{HEADERS}{os.sep}", "")
        if status:
            raise InternalError(f"NVRTC could not compile {file_name} for {arch}:\n{log.strip()}")
        ptx = _without_unused_constants(_output(program, "PTX").rstrip(b"\0").decode(errors="replace"))
        return json.dumps([ptx, log]).encode() + b"\0" + _output(program, "CUBIN")
    finally:
        _call("nvrtcDestroyProgram", ctypes.byref(program))
