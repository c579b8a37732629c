"""Timers, and the logger. tilec logs nothing itself, but libraries write to it."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

from tilec.warp import config
from tilec.warp.host.devices import synchronize


class ScopedTimer:
    """Measures the time inside `with`, in milliseconds, as `.elapsed`. With `synchronize` it waits for the devices."""

    enabled = True

    def __init__(
        self,
        name: str,
        active: bool = True,
        print: bool = True,
        detailed: bool = False,
        dict: dict[str, list[float]] | None = None,
        *,
        synchronize: bool = False,
        **profiler_options: Any,
    ) -> None:
        self.name, self.print, self.dict, self.synchronize = name, print, dict, synchronize
        self.active, self.elapsed = active and self.enabled, 0.0

    def _now(self) -> float:
        if self.active and self.synchronize:
            synchronize()
        return 1000 * time.perf_counter()

    def __enter__(self) -> ScopedTimer:
        self._start = self._now()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.active:
            return
        self.elapsed = self._now() - self._start
        if self.dict is not None:
            self.dict.setdefault(self.name, []).append(self.elapsed)
        if self.print:
            print(f"{self.name} took {self.elapsed:.2f} ms")


@runtime_checkable
class Logger(Protocol):
    def debug(self, message: str) -> None: ...

    def info(self, message: str) -> None: ...

    def warning(self, message: str, category: type[Warning] | None = None, stacklevel: int = 1) -> None: ...

    def error(self, message: str) -> None: ...


class _Printer:
    debug = info = staticmethod(print)

    def warning(self, message: str, category: type[Warning] | None = None, stacklevel: int = 1) -> None:
        warnings.warn(message, category, stacklevel + 1)

    def error(self, message: str) -> None:
        print(message, file=sys.stderr)


_logger: Any = _Printer()


def get_logger() -> Any:
    """The current logger."""
    return _logger


def set_logger(logger: Logger | None) -> None:
    """Replace the logger. None stands for the one that prints."""
    global _logger
    if not isinstance(logger, Logger | None):
        raise TypeError("a logger needs the methods debug, info, warning and error")
    _logger = logger or _Printer()


@contextmanager
def ScopedLogger(logger: Logger | None) -> Iterator[None]:
    """Replace the logger for a while."""
    before = _logger
    set_logger(logger)
    try:
        yield
    finally:
        set_logger(before)


@contextmanager
def ScopedLogLevel(log_level: int) -> Iterator[None]:
    """Set `config.log_level` for a while."""
    before, config.log_level = config.log_level, log_level
    try:
        yield
    finally:
        config.log_level = before
