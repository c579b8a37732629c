"""Work in other processes. They are forked, because kernels and programs are made of closures that do not pickle."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from typing import Any, TypeVar

from tilec.diagnostics import TilecError

Result = TypeVar("Result")
Progress = Callable[[int, int], None]  # is told how many jobs are done, of how many

_inherited_jobs: Sequence[Callable[[], Any]] = ()


def attempt_all(
    jobs: Sequence[Callable[[], Result]],
    progress: Progress | None = None,
    on_end: Callable[[int, Result | None], None] = lambda position, result: None,
) -> list[Result | None]:
    """Each job's result, or None for one that failed."""
    results: list[Result | None] = [None] * len(jobs)
    if not jobs:
        return results
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = _pool(jobs, min(cores, len(jobs)))
    try:
        positions = {pool.submit(_attempt, position): position for position in range(len(jobs))}
        if progress:
            progress(0, len(jobs))
        for count, future in enumerate(as_completed(positions), 1):
            results[positions[future]] = None if future.exception() else future.result()
            on_end(positions[future], results[positions[future]])
            if progress:
                progress(count, len(jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def in_isolation(job: Callable[[], Result]) -> Result:
    """Do a job in a process of its own, so that what it imports or changes is gone afterwards."""

    def interruptible() -> Result:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # it may have a terminal to put back in order
        return job()

    with _pool([interruptible], 1) as pool:
        try:
            result: Result = pool.submit(_run, 0).result()
        except BrokenExecutor:
            raise TilecError(
                "a process of this build ended abruptly", hint="build each file alone to see why"
            ) from None
    return result


def _pool(jobs: Sequence[Callable[[], Any]], size: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(size, multiprocessing.get_context("fork"), _become_worker, (jobs,))


def _become_worker(jobs: Sequence[Callable[[], Any]]) -> None:
    """A worker ends quietly on Ctrl-C, and does not outlive a parent that is killed."""
    global _inherited_jobs
    _inherited_jobs = jobs
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    end_with_parent()


def end_with_parent() -> None:
    if control := getattr(ctypes.CDLL(None), "prctl", None):
        set_parent_death_signal = 1
        control(set_parent_death_signal, signal.SIGKILL)


def _run(position: int) -> Any:
    return _inherited_jobs[position]()


def _attempt(position: int) -> Any:
    try:
        return _run(position)
    except Exception:  # it may not survive pickling
        return None
