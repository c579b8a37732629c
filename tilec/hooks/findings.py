"""A program may catch a finding of the sanitizer, or meet it in a process whose status nobody reads. It still fails.

So the emulator also appends each finding to the file that FAULTS_VARIABLE names, and whoever made the file reports.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import tempfile
from pathlib import Path

from tilec.runtime.calls.steps import FAULTS_VARIABLE


class Findings:
    """Those of this process and of the ones that it starts, from now until `close`."""

    def __init__(self) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="tilec-faults-")
        os.close(descriptor)
        self._outer = os.environ.get(FAULTS_VARIABLE)
        os.environ[FAULTS_VARIABLE] = self._path

    @staticmethod
    def are_gathered() -> bool:
        return FAULTS_VARIABLE in os.environ

    def close(self) -> str:
        """What to tell the user, if the program has succeeded nevertheless. It is empty if nothing was found."""
        log = Path(self._path)
        faults = dict.fromkeys(filter(None, log.read_text(encoding="utf-8", errors="replace").split("\0")))
        log.unlink()
        os.environ.pop(FAULTS_VARIABLE, None)
        os.environ.update({FAULTS_VARIABLE: self._outer} if self._outer else {})
        summary = f"The program carried on after {len(faults)} fault(s) in its kernels." if faults else ""
        return "".join(f"error: {fault}\n\n" for fault in faults) + summary


def report_at_exit() -> None:
    if not Findings.are_gathered():
        atexit.register(_report, Findings(), os.getpid())


def _report(findings: Findings, owner: int) -> None:
    """`sys.last_value` is the last error that was printed: by a program as it failed, a prompt or a notebook."""
    if os.getpid() == owner and (report := findings.close()) and not hasattr(sys, "last_value"):
        print(report, file=sys.stderr)
        # Python has settled its status by now. `os._exit` would lose unwritten files, so C's exit handlers do it.
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)
