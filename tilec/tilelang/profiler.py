"""Checking and timing a kernel on made-up inputs. This needs torch."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from tilec.runtime import get_device
from tilec.tilelang.language.values.parameters import Argument
from tilec.tilelang.language.values.scalars import Symbol
from tilec.tilelang.lowering.program import PrimFunc
from tilec.tilelang.utils.device import device_synchronize as device_synchronize
from tilec.tilelang.utils.tensor import KernelParam, assert_values_close, get_tensor_supply, torch_assert_close
from tilec.tilelang.utils.tensor import TensorSupplyType as TensorSupplyType
from tilec.tilelang.utils.tensor import is_float8_dtype as is_float8_dtype

SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.fmean, "median": statistics.median, "min": min, "max": max,
}  # fmt: skip


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    backend: str = "event",
    return_mode: str = "mean",
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
) -> Any:
    """The milliseconds that a call takes, with a cold cache. `warmup` and `rep` are the milliseconds to spend.

    Overwriting `cache_size` MiB empties the cache. Every `backend` times with events. On the emulator it times a
    single call, which says nothing about a GPU.
    """
    if return_mode not in SUMMARIES:
        raise ValueError(f"`return_mode` must be one of {', '.join(SUMMARIES)}, not {return_mode!r}")
    if get_device().is_emulator:
        times = _time_on_host(fn, 1)
    else:
        measure = partial(_time_on_gpu, device, cache_size << 20) if "torch" in sys.modules else _time_on_host
        fn()
        estimate = max(statistics.fmean(_time_on_host(fn, 3)), 0.05)
        measure(fn, _n_warmup or max(1, int(warmup / estimate)))
        times = measure(fn, _n_repeat or max(1, int(rep / estimate)))
    if quantiles is None:
        return SUMMARIES[return_mode](times)
    values = np.quantile(times, quantiles).tolist()
    return values if len(values) > 1 else values[0]


def _time_on_host(fn: Callable[[], Any], count: int) -> list[float]:
    times = []
    for _ in range(count):
        get_device().synchronize()
        start = time.perf_counter()
        fn()
        get_device().synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return times


def _time_on_gpu(device: Any, cache_bytes: int, fn: Callable[[], Any], count: int) -> list[float]:
    torch = sys.modules["torch"]
    with torch.cuda.device(device):
        cache = torch.empty(cache_bytes // 4, dtype=torch.int32, device="cuda")
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in events:
            cache.zero_()
            start.record()
            fn()
            end.record()
        torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def _as_list(outputs: Any) -> list[Any]:
    return [] if outputs is None else list(outputs) if isinstance(outputs, list | tuple) else [outputs]


class Runnable(Protocol):
    prim_func: PrimFunc
    inputs: list[Argument | Symbol]

    def __call__(self, *args: Any) -> Any: ...


class Profiler:
    def __init__(self, kernel: Runnable, supply_type: TensorSupplyType) -> None:
        self.func = self.adapter = kernel
        self.supply_type, self.supply = supply_type, get_tensor_supply(supply_type)

    def _get_params(self, with_output: bool = False) -> list[KernelParam]:
        return [KernelParam.of(param) for param in (self.func.prim_func.params if with_output else self.func.inputs)]

    def __call__(self, *args: Any) -> Any:
        return self.func(*args)

    def _get_inputs(self, with_output: bool = False, sizes: Mapping[str, int] | None = None) -> list[Any]:
        params, sizes = self.func.prim_func.params if with_output else self.func.inputs, sizes or {}
        if scalars := [p.name for p in params if not isinstance(p, Argument) and p.name not in sizes]:
            raise ValueError(f"`{scalars[0]}` is a scalar, so the profiler needs `input_tensors`")
        return [sizes[p.name] if p.name in sizes else self.supply(KernelParam.of(p, sizes)) for p in params]

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self._get_inputs())

    def _both(self, reference: Callable[..., Any], inputs: Sequence[Any] | None) -> tuple[list[Any], list[Any]]:
        inputs = self._get_inputs() if inputs is None else inputs
        expected = _as_list(reference(*inputs))
        return _as_list(self.func(*inputs)), expected

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """Compare the outputs with those of `reference_program(*inputs)`."""
        actual, expected = self._both(reference_program, input_tensors)
        if len(actual) != len(expected):
            raise AssertionError(f"the kernel gives {len(actual)} output(s), but the reference gives {len(expected)}")
        for ours, theirs in zip(actual, expected, strict=True):
            if theirs is not None:
                names = {"base_name": "the kernel", "ref_name": "the reference"}
                assert_values_close(ours, theirs, rtol, atol, max_mismatched_ratio, **names)

    def manual_assert_close(
        self, reference_program: Callable[..., Any], input_tensors: Any = None, manual_check_prog: Any = None
    ) -> None:
        manual_check_prog(*self._both(reference_program, input_tensors))

    def assert_consistent(self, repeat: int = 10) -> None:
        """Check that several runs on the same inputs agree."""
        inputs = self._get_inputs()
        first = _as_list(self.func(*inputs))
        for _ in range(repeat):
            for pair in zip(_as_list(self.func(*inputs)), first, strict=True):
                torch_assert_close(*pair, rtol=1e-5, atol=1e-8, max_mismatched_ratio=0)

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        backend: str = "event",
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        device: Any = None,
        early_stop_baseline: float | None = None,
    ) -> Any:
        """The milliseconds that the kernel takes, or that `func` takes on the same inputs."""
        inputs = self._get_inputs(sizes=dynamic_symbolic_constraints) if input_tensors is None else input_tensors
        timed = partial(func or self.func, *inputs)
        return do_bench(timed, warmup, rep, n_warmup, n_repeat, quantiles, return_mode=return_mode, device=device)
