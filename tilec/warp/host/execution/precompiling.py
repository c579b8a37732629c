"""Compile many kernels at once. A launch compiles its own, so a first step of a simulator would use one core."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from tilec.build.workers import attempt_all
from tilec.warp.host.devices import get_device
from tilec.warp.host.execution.graphs import ScopedCapture
from tilec.warp.host.launching import Launch, noting_launches


def precompile(step: Callable[[], Any], device: Any = None) -> None:
    """Compile, on all cores, the kernels that `step()` launches, and run none of them. This is tilec's own.

    It is called as in a graph's capture, and the graph is dropped. The results reach this process through the cache
    on disk, and a kernel that does not compile says so when it is really launched.
    """
    owner = get_device(device)
    gc.collect()
    before = owner.used_bytes
    _compile_launches_of(step, owner)
    gc.collect()
    if (kept := owner.used_bytes - before) > 0:
        raise RuntimeError(f"the step kept {kept:,} bytes of new arrays, which nothing has filled; make them before it")


def _compile_launches_of(step: Callable[[], Any], device: Any) -> None:
    with noting_launches() as launches, ScopedCapture(device):
        step()
    distinct = {launch.signature: launch for launch in launches}
    attempt_all([launch.compile for launch in sorted(distinct.values(), key=_length, reverse=True)])


def _length(launch: Launch) -> int:
    return len(launch.kernel.function.python.__code__.co_code)
