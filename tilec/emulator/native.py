"""The emulator's C++ runtime (runtime_headers/emulator/runtime): building it, and running a launch on it."""

from __future__ import annotations

import ctypes
import functools
import os
import threading

from tilec.toolchain import host
from tilec.toolchain.paths import HEADERS

# These keep the host's arithmetic and memory accesses as the source wrote them, in the runtime and in kernels alike.
FLAGS = (
    "-std=c++17",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-fsigned-char",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-stack-protector",
    "-fvisibility=hidden",
    "-U_FORTIFY_SOURCE",
)
RUNTIME_FLAGS = (
    *FLAGS,
    "-O2",
    "-ftree-vectorize",
    "-pthread",
    "-fno-semantic-interposition",
    "-DTC_EMULATED_ARCH=90",
    "-DTC_EMULATED_WGMMA",
)

_loading = threading.Lock()
_turn = threading.Lock()  # one launch at a time: each takes every core, and the process's signal handlers


class Array(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("start", ctypes.c_void_p),
        ("bytes", ctypes.c_uint64),
        ("element_bytes", ctypes.c_uint32),
        ("written", ctypes.c_void_p),
        ("is_only_read", ctypes.c_bool),
    )


class Request(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("arrays", ctypes.POINTER(Array)),
        ("array_count", ctypes.c_uint32),
        ("grid", ctypes.c_uint32 * 3),
        ("threads", ctypes.c_uint32),
        ("shared_bytes", ctypes.c_uint32),
        ("cores", ctypes.c_uint32),
        ("cluster", ctypes.c_uint32),
        ("reverse", ctypes.c_bool),
        ("sanitize", ctypes.c_bool),
        ("cooperative", ctypes.c_bool),
    )


def runtime_source() -> str:
    """All of the runtime as one file, so that the standard library's headers are read once."""
    files = sorted((HEADERS / "emulator").rglob("*.cpp"))
    return "".join(f'#include "{file.relative_to(HEADERS)}"\n' for file in files)


def runtime() -> ctypes.CDLL:
    """Kernels' libraries find their undefined symbols in this one, so it is loaded first, globally, and only once."""
    with _loading:
        return _loaded_runtime()


@functools.cache
def _loaded_runtime() -> ctypes.CDLL:
    library = host.open_library(
        host.compile_library(runtime_source(), RUNTIME_FLAGS, tile_headers=None), ctypes.RTLD_GLOBAL
    )
    library.tc_start.argtypes, library.tc_start.restype = [ctypes.POINTER(Request)], None
    library.tc_wait.restype, library.tc_finish.restype = ctypes.c_bool, ctypes.c_char_p
    return library


def run(request: Request) -> str:
    """Run a launch to its end, and return its reports.

    Workers run the blocks while this thread waits in short turns, between which Python can raise KeyboardInterrupt.
    """
    library = runtime()
    with _turn:
        try:
            library.tc_start(request)
            while not library.tc_wait():
                pass
        finally:
            reports: bytes = library.tc_finish()
    return reports.decode(errors="replace")


def cores() -> int:
    return len(os.sched_getaffinity(0))
