"""Fail a piece of work that takes too long."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NoReturn

from tilec.diagnostics import TilecError


class _Overdue(BaseException):
    """Passes through the handlers of the work that it interrupts."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """With no `seconds` there is no limit. A wait for a GPU can't be interrupted, and fails once it has ended.

    So does any work off the main thread, or while the process's alarm is set for another purpose.
    """
    if not seconds:
        yield
        return
    is_free = threading.current_thread() is threading.main_thread() and not signal.getitimer(signal.ITIMER_REAL)[0]
    deadline = time.monotonic() + seconds
    try:
        with _alarm(seconds) if is_free else nullcontext():
            yield
        if time.monotonic() > deadline:
            raise _Overdue
    except _Overdue:
        raise TilecError(f"it took longer than the timeout of {seconds:g} s") from None


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> NoReturn:
        raise _Overdue

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.signal(signal.SIGALRM, before)
