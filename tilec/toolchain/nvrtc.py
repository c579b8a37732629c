"""CUDA source to PTX and cubin, through NVRTC's C interface.

Code from NVRTC 13 needs a CUDA 13 driver. So `cuda=12` asks for NVRTC 12; the default is the newest one.
"""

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
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tilec import cpp
from tilec.diagnostics import InternalError, TilecError
from tilec.toolchain import cache, errata
from tilec.toolchain.paths import HEADERS

FLAGS = ("--std=c++17", "--device-as-default-execution-space", "--ptxas-options=--verbose")

_NEWER_FLAGS = {
    "--minimal": (12, 4),  # skips declarations that we never use
    "--no-cache": (12, 9),  # NVRTC's own cache would start the driver
}
_MAJOR_VERSIONS = (13, 12)
_INSTALL_HINT = "install it with `pip install nvidia-cuda-nvrtc`, or set CUDA_HOME to a CUDA toolkit (12 or 13)"
_CUDA_12_HINT = "install it with `pip install 'tilec[cuda12]'`"
_QUOTED_LINE = re.compile(r"\s*// (?P<file>[^:]+):(?P<line>\d+):")


@dataclass(frozen=True)
class Binary:
    ptx: str
    cubin: bytes
    registers: int
    spill_bytes: int
    static_shared_bytes: int
    log: str


def compile_cuda(
    source: str, name: str, arch: str, cuda: int | None = None, python_files: Mapping[str, str] | None = None
) -> Binary:
    """Compile for one architecture. `name` is the kernel's symbol, or its file's name; messages use it.

    Given the paths of the `python_files` that the source quotes, the code records each instruction's line.
    """
    flags = [*FLAGS, *["--fmad=false"] * ("\n#define TC_EXPLICIT_FMA" in source)]
    if python_files is not None:
        source = _with_line_directives(source, _file_name(name), python_files)
        flags += ["--generate-line-info", f"--include-path={HEADERS}"]  # the headers' place becomes part of the result
    inputs = [source, name, arch, *flags, cache.folder_digest(HEADERS), cache.file_identity(library_path(cuda))]
    text, _, cubin = cache.fetch("nvrtc", inputs, lambda: _compile_soundly(source, name, arch, cuda, flags)).partition(
        b"\0"
    )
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


def _file_name(name: str) -> str:
    return name if name.endswith(".cu") else f"{name}.cu"


def _with_line_directives(source: str, file_name: str, python_files: Mapping[str, str]) -> str:
    """Every line under a comment such as `// kernels.py:14: total += x` counts as that line of Python."""
    lines, directive, start = [], "", cpp.foreign_start(source)
    for line in source[:start].split("\n"):
        if (quote := _QUOTED_LINE.match(line)) and quote["file"] in python_files:
            path = json.dumps(os.path.abspath(python_files[quote["file"]]), ensure_ascii=False)
            directive = f"#line {quote['line']} {path}\n"
        else:
            lines.append(directive + line)
    kernel, foreign = "\n".join(lines), source[start:]
    return f'{kernel}\n#line {kernel.count(chr(10)) + 3} "{file_name}"\n{foreign}' if foreign else kernel


def version(cuda: int | None = None) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call(cuda, "nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def supported_archs(cuda: int | None = None) -> list[str]:
    """The targets that both NVRTC and the headers support, oldest first."""
    count = ctypes.c_int()
    _call(cuda, "nvrtcGetNumSupportedArchs", ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    _call(cuda, "nvrtcGetSupportedArchs", numbers)
    return [f"sm_{n}{suffix}" for n in sorted(numbers) if n >= 80 for suffix in (("", "a") if n >= 90 else ("",))]


@functools.cache
def library_path(cuda: int | None = None) -> Path:
    for folder in _library_folders():
        for major in (cuda,) if cuda else _MAJOR_VERSIONS:
            if (path := folder / f"libnvrtc.so.{major}").is_file():
                return path
    if cuda == 12:
        raise TilecError("NVRTC 12, which compiles kernels for CUDA 12 drivers, is not installed", hint=_CUDA_12_HINT)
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
def _library(cuda: int | None) -> ctypes.CDLL:
    path = library_path(cuda)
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


def _call(cuda: int | None, function: str, *arguments: object) -> None:
    if status := getattr(_library(cuda), function)(*arguments):
        raise InternalError(f"{function} failed: {_library(cuda).nvrtcGetErrorString(status).decode()}")


def _output(cuda: int | None, program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    _call(cuda, f"nvrtcGet{what}Size", program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _call(cuda, f"nvrtcGet{what}", program, buffer)
    return buffer.raw


def _without_unused_constants(ptx: str) -> str:
    """NVRTC declares every constexpr value of the headers as a variable: hundreds of lines that nothing refers to."""
    mentions = collections.Counter(re.findall(r"_Z\w+", ptx))
    declaration = r"^\.global \.align \d+ \.\w+ (_Z\w+).*;\n"
    return re.sub(declaration, lambda line: line[0] if mentions[line[1]] > 1 else "", ptx, flags=re.MULTILINE)


def _compile_soundly(source: str, name: str, arch: str, cuda: int | None, flags: list[str]) -> bytes:
    result = _compile(source, name, arch, cuda, flags)
    if errata.is_miscompiled(result.partition(b"\0")[2], version(cuda)):
        return _compile(source, name, arch, cuda, [*flags, errata.UNOPTIMISED])
    return result


def _compile(source: str, name: str, arch: str, cuda: int | None, flags: list[str]) -> bytes:
    """The PTX and the log as JSON, a zero byte, and the cubin."""
    if arch not in (known := supported_archs(cuda)):
        major, minor = version(cuda)
        raise TilecError(
            f"cannot compile for `{arch}` with NVRTC {major}.{minor}", hint=f"choose from {' '.join(known)}"
        )
    flags = [*flags, f"--gpu-architecture={arch}", f"--include-path={HEADERS}"]
    flags += [flag for flag, since in _NEWER_FLAGS.items() if version(cuda) >= since]
    options = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
    file_name = _file_name(name)

    program = ctypes.c_void_p()
    _call(cuda, "nvrtcCreateProgram", ctypes.byref(program), source.encode(), file_name.encode(), 0, None, None)
    try:
        status = _library(cuda).nvrtcCompileProgram(program, len(flags), options)
        log = _output(cuda, program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        log = re.sub(r".*Compile time = .*\n?", "", log).replace(f"{HEADERS}{os.sep}", "")
        if status:
            own = InternalError(f"NVRTC could not compile {file_name} for {arch}:\n{log.strip()}")
            raise cpp.foreign_error(source, file_name, log) or own
        ptx = _without_unused_constants(_output(cuda, program, "PTX").rstrip(b"\0").decode(errors="replace"))
        return json.dumps([ptx, log]).encode() + b"\0" + _output(cuda, program, "CUBIN")
    finally:
        _call(cuda, "nvrtcDestroyProgram", ctypes.byref(program))
