"""One `__global__` function, compiled for the host and ready to launch."""

from __future__ import annotations

import _ctypes
import ctypes
import itertools
import os
import re
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilec import cpp
from tilec.diagnostics import TilecError
from tilec.emulator import native, reports
from tilec.emulator.foreign import adapted
from tilec.targets.architectures import multiprocessor
from tilec.toolchain import host
from tilec.toolchain.paths import HEADERS

MAX_THREADS = 1024
MAX_SHARED_BYTES = 256 << 10  # that the runtime keeps for a block
MAX_GRID = (2**31 - 1, 65535, 65535)
LONGEST_OPTIMISED = 500  # lines of scalar code; more seldom repay the time, which -Og halves

_KERNEL_FLAGS = (
    *native.FLAGS,
    "-O1",
    "-w",
    "-nostdlib",  # links in a quarter of the time
    "-fstack-clash-protection",  # or a large frame could step over its stack's guard
    "-fno-optimize-sibling-calls",  # a tail call would lose its line
    "-fsanitize=bounds",  # an index outside a local array stops the launch
    "-fsanitize-undefined-trap-on-error",
    "-g1",
    "-gdwarf-4",
)
_GCC_FLAGS = ("-fno-var-tracking",)  # -g1 drops the result, which takes a fifth of the time

# The compiler calls a hook before each access, and the runtime defines the hooks in place of ThreadSanitizer.
_SANITIZER_FLAGS = ("-DTC_SANITIZE", "-fsanitize=thread")
_GCC_SANITIZER_FLAGS = (
    "--param=tsan-instrument-func-entry-exit=0",
    "-fno-tree-loop-im",  # or a read could move out of its branch, to where nothing has written yet
)
_CLANG_SANITIZER_FLAGS = (
    "-mllvm",
    "-tsan-instrument-func-entry-exit=0",
    "-mllvm",
    "-tsan-instrument-read-before-write",
)
# The arrays that only carry a vector to or from memory are too many, and too short-lived, to be worth checking.
# Their names end in `_vec4` or so; in the packages of earlier releases, in `_run`.
_LOCAL_ARRAY = re.compile(
    r"^ +(?:alignas\(16\) )?(?!return )[\w:]+ (?!\w+_(?:vec\d+|run)[\[_])(\w+)(?:\[\d+\])+;(?=$|  //)", re.MULTILINE
)
_CLUSTERED = re.compile(r'^extern "C" .*__cluster_dims__\(([1-8]), 1, 1\)', re.MULTILINE)
_CONSTANT_POINTER = re.compile(r"\s*const [\w:]+\*")

ArrayRange = tuple[str, *tuple[int, ...]]


def is_sanitizing() -> bool:
    return os.environ.get("TILEC_SANITIZE", "0") not in ("", "0")


def load(
    source: str,
    symbol: str,
    arch: str,
    *,
    sanitize: bool | None = None,
    include: Path | None = None,
    sources: Mapping[str, str] | None = None,
) -> Function:
    """Compile the kernel `symbol` of a .cu for the emulator, which then imitates a GPU of architecture `arch`.

    `sanitize` defaults to TILEC_SANITIZE. `include` is a built package's include folder, whose tile headers the source
    was written against. `sources` gives the path of each Python file that the source's comments name.
    """
    if sanitize is None:
        sanitize = is_sanitizing()
    if not (named := re.fullmatch(r"sm_(\d+)[af]?", arch)) or (version := int(named[1])) < 80:
        raise TilecError(f"the emulator cannot imitate `{arch}`", hint="use sm_80 or later, such as sm_90a")

    flags = [*_KERNEL_FLAGS, f"-DTC_EMULATED_ARCH={version}", f"-DTC_EMULATED_WGMMA={int(arch == 'sm_90a')}"]
    is_clang = host.compiler().is_clang
    flags += () if is_clang else _GCC_FLAGS
    flags += ["-Og"] * (not sanitize and source.count("\n") > LONGEST_OPTIMISED and "mma" not in source)
    if sanitize:
        flags += _SANITIZER_FLAGS + (_CLANG_SANITIZER_FLAGS if is_clang else _GCC_SANITIZER_FLAGS)
    start = cpp.foreign_start(source)
    kernel, foreign = source[:start], adapted(source[start:], version)
    flags += (f"-DTC_FOREIGN_ARCH={foreign.arch}", "-fsanitize=return") if foreign.text else ()
    if sanitize:  # on the same line, so that the .cu need not mention it and its line numbers still hold
        kernel = _LOCAL_ARRAY.sub(r"\g<0> TC_LOCAL_BUFFER(\1);", kernel)
    text = f"{kernel}{foreign.text}\nTC_EMULATOR_ENTRY({symbol})\n"
    library = host.compile_library(text, flags, tile_headers=(include or HEADERS) / "tile")
    program = reports.Program(symbol, source, library, sources or {})
    return Function(program, multiprocessor(arch).shared_per_block, sanitize, foreign.static_shared_bytes)


class Function:
    def __init__(self, program: reports.Program, max_shared_bytes: int, sanitize: bool, static_bytes: int = 0) -> None:
        self._static_bytes = static_bytes  # for a user's `__shared__` variables
        self._program, self.max_shared_bytes, self.sanitize = program, max_shared_bytes, sanitize
        native.runtime()
        library = host.open_library(program.library)
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
        self._entry = ctypes.cast(library.tc_entry, ctypes.c_void_p).value
        library.tc_parameter_sizes.restype = ctypes.POINTER(ctypes.c_uint32)
        self.parameter_sizes: tuple[int, ...] = tuple(itertools.takewhile(bool, library.tc_parameter_sizes()))
        signature = re.search(rf"\b{re.escape(program.symbol)}\((.*?)\)", program.source, re.DOTALL)
        self._declarations = signature[1].split(",") if signature else []
        self.cluster = int(found[1]) if (found := _CLUSTERED.search(program.source)) else 1

    def launch(
        self,
        grid: tuple[int, int, int],
        threads: int,
        shared_bytes: int,
        arguments: Sequence[bytes],
        arrays: Sequence[ArrayRange] = (),
        *,
        reverse: bool | None = None,
        cooperative: bool = False,
    ) -> None:
        """Run the grid to its end; a fault raises KernelFault.

        `arguments` holds each parameter's bytes. `arrays` is the global memory that the sanitizer lets the kernel
        touch, as (name, lowest address, bytes); with an element's bytes after that, findings count in elements; and
        with the address of a flag for each byte after that, a byte must be written before it is read.
        `reverse` runs a block's highest thread first and not its lowest, as TILEC_THREAD_ORDER=reverse does.
        With `cooperative` all the blocks run at once, and can meet at the grid's barrier.
        """
        self._check(grid, threads, shared_bytes, arguments)
        if 0 in grid:
            return
        if reverse is None:
            reverse = os.environ.get("TILEC_THREAD_ORDER") == "reverse"

        # Each argument starts at a multiple of 64 bytes, as a tensor map must.
        slots = [argument.ljust(-(-len(argument) // 64) * 64, b"\0") for argument in map(bytes, arguments)]
        storage = ctypes.create_string_buffer(sum(map(len, slots)) + 64)
        start = (ctypes.addressof(storage) + 63) // 64 * 64
        ctypes.memmove(start, b"".join(slots), len(storage) - 64)
        addresses = list(itertools.accumulate(map(len, slots), initial=start))
        ranges = [native.Array(name.encode(errors="replace"), *rest) for name, *rest in arrays]
        for array in ranges if self.sanitize else ():
            array.is_only_read = self._only_reads(array, arguments)

        request = native.Request(
            entry=self._entry,
            arguments=(ctypes.c_void_p * len(addresses))(*addresses),
            arrays=(native.Array * len(ranges))(*ranges),
            array_count=len(ranges),
            grid=tuple(grid),
            threads=threads,
            shared_bytes=min(shared_bytes + self._static_bytes, MAX_SHARED_BYTES),
            cores=native.cores(),
            cluster=self.cluster,
            reverse=reverse,
            sanitize=self.sanitize,
            cooperative=cooperative,
        )
        if found := native.run(request):
            raise self._program.error(found, self.sanitize)

    def _only_reads(self, array: native.Array, arguments: Sequence[bytes]) -> bool:
        """Whether each pointer into the array is to const. The sanitizer then need not remember who read it."""
        pairs = zip(self._declarations, arguments, strict=False)
        offsets = ((text, int.from_bytes(value, "little") - (array.start or 0)) for text, value in pairs if "*" in text)
        pointers = [text for text, offset in offsets if 0 <= offset < array.bytes]
        return bool(pointers) and all(map(_CONSTANT_POINTER.match, pointers))

    def _check(self, grid: tuple[int, int, int], threads: int, shared_bytes: int, arguments: Sequence[bytes]) -> None:
        if len(grid) != 3 or not all(0 <= extent <= limit for extent, limit in zip(grid, MAX_GRID, strict=True)):
            problem = f"the grid {tuple(grid)} must be within {MAX_GRID}"
        elif grid[0] % self.cluster:
            problem = f"its {grid[0]} blocks are no multiple of its cluster's {self.cluster}"
        elif not 1 <= threads <= MAX_THREADS:
            problem = f"a block has 1 to {MAX_THREADS} threads, not {threads}"
        elif not 0 <= shared_bytes <= self.max_shared_bytes:
            problem = f"it needs {shared_bytes} bytes of shared memory, and a block may have {self.max_shared_bytes}"
        elif (sizes := tuple(map(len, arguments))) != self.parameter_sizes:
            problem = f"its parameters take {self.parameter_sizes} bytes, but the arguments have {sizes}"
        else:
            return
        raise TilecError(f"cannot launch {self._program.symbol}: {problem}")
