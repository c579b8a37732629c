"""Run many programs in one process, with one run of the C++ compiler for the emulator's code of them all.

A small kernel costs the compiler less than its own start, the headers and the link do. So each program has a thread,
of which only one runs at a time, and stops where it needs code. When enough have stopped, their kernels go into one
library, each in a namespace, and they carry on.
"""

import collections
import queue
import re
import threading
from unittest import mock

from checking import restore, rigged, settings

from tilec import cpp
from tilec.diagnostics import InternalError
from tilec.toolchain import cache, host

WIDTH = 12  # kernels to a library
PATIENCE = 90  # seconds for one program
QUICKER = ("-Og", "-g0")  # compiles in two thirds of the time, and runs as fast under the sanitizer
EXPORTS = ("tc_entry", "tc_parameter_sizes")
OUTSIDE_NAMESPACES = re.compile(r"^(?:#include|TC_USE_WGMMA).*\n", re.MULTILINE)

_compile_library, _open_library = host.compile_library, host.open_library


class Stuck(Exception):
    """A program does not end. Its thread can't be stopped, so the process must go."""


class _Member(bytes):
    """A library, and which of its kernels is meant."""

    number: int


class _Job(threading.Thread):
    def __init__(self, work, item):
        super().__init__(daemon=True)
        self.work, self.item, self.source = work, item, None
        self.to_job, self.to_scheduler = queue.SimpleQueue(), queue.SimpleQueue()
        self.settings = settings()
        self.start()

    def run(self):
        self.to_job.get()
        try:
            self.result = self.work(self.item)
        finally:
            self.to_scheduler.put(None)

    def advance(self, library=None):
        """Let it run to its end, or until it has a `source` to be compiled. Then return the flags for that."""
        own = settings()
        restore(self.settings)
        self.to_job.put(library)
        try:
            return self.to_scheduler.get(timeout=PATIENCE)
        except queue.Empty:
            raise Stuck(self.item) from None
        finally:
            self.settings = settings()
            restore(own)


def _wait_for_library(source, flags, *, tile_headers):
    job = threading.current_thread()
    if isinstance(job, _Job) and tile_headers and cpp.FOREIGN not in source:
        job.source = source
        job.to_scheduler.put((*flags, *QUICKER))
        if library := job.to_job.get():
            return library
    return _compile_library(source, flags, tile_headers=tile_headers)


def _open_member(library, *mode):
    opened = _open_library(library, *mode)
    for name in EXPORTS if isinstance(library, _Member) else ():
        setattr(opened, name, opened[f"{name}_{library.number}"])
    return opened


def _members(sources, flags):
    """If one source is at fault, each gets None, and is then compiled by itself."""
    lines = list(dict.fromkeys(line for source in sources for line in OUTSIDE_NAMESPACES.findall(source)))
    for number, source in enumerate(sources):
        names = [*EXPORTS, re.search(r"TC_EMULATOR_ENTRY\((\w+)", source)[1]]
        lines += [f"#define {name} {name}_{number}" for name in names]
        lines += [f"namespace program_{number} {{", OUTSIDE_NAMESPACES.sub("", source), "}"]
    try:
        with mock.patch.object(cache, "fetch", lambda kind, inputs, build: build()):  # it would never be wanted again
            library = _compile_library("\n".join(lines), flags, tile_headers=host.HEADERS / "tile")
    except InternalError:
        return [None] * len(sources)
    members = [_Member(library) for _ in sources]
    for number, member in enumerate(members):
        member.number = number
    return members


def together(work, items):
    """Each item with `work(item)`, as they finish. A fault's lines are those of the whole library, so run it again."""
    items, waiting, ready = collections.deque(items), collections.defaultdict(list), collections.deque()
    with rigged(), mock.patch.multiple(host, compile_library=_wait_for_library, open_library=_open_member):
        while items or waiting or ready:
            flags = max(waiting, key=lambda flags: len(waiting[flags]), default=None)
            if not ready and items and len(waiting.get(flags, ())) < WIDTH:
                ready.append((_Job(work, items.popleft()), None))
            elif not ready:
                jobs = waiting.pop(flags)
                ready += zip(jobs, _members([job.source for job in jobs], flags), strict=True)
            job, library = ready.popleft()
            if flags := job.advance(library):
                waiting[flags].append(job)
            else:
                yield job.item, job.result
