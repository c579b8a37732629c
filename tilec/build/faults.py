"""Find the rest of a file's faults when one of them ends its import.

TileLang evaluates a kernel where it is defined, so the first faulty one raises through the module. The file is then
imported again while `PASSED_OVER` is set: a dialect adds each fault to it, and goes on with an empty kernel.
"""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from pathlib import Path

from tilec.build.exports import ExportOptions, GenericKernel, find_kernels
from tilec.build.source import import_file
from tilec.diagnostics import CompileError, TilecError

PASSED_OVER: ContextVar[list[CompileError] | None] = ContextVar("passed_over", default=None)


def every_fault(path: Path, first: CompileError) -> list[CompileError]:
    faults = [first]
    token = PASSED_OVER.set(faults)
    try:
        with contextlib.suppress(TilecError):  # the module may well stumble over an empty kernel
            for kernel in find_kernels(import_file(path)).values():
                try:
                    list(kernel.__tilec_programs__(ExportOptions()))
                except CompileError as fault:
                    faults.append(fault)
                except (GenericKernel, TypeError):
                    continue
    finally:
        PASSED_OVER.reset(token)
    return list({(fault.message, fault.location): fault for fault in faults}.values())
