"""Try several values of a jit function's constants, and keep the fastest."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tilec import ir
from tilec.diagnostics import TilecError
from tilec.runtime import DeviceError, get_device
from tilec.tilelang.decorator import JITFunction, cache_key
from tilec.tilelang.kernel import JITKernel
from tilec.tilelang.profiler import TensorSupplyType

if TYPE_CHECKING:
    from tilec.build.exports import ExportOptions

__all__ = ["autotune", "set_autotune_inputs"]

_INPUTS: ContextVar[Sequence[Any] | None] = ContextVar("autotune_inputs", default=None)
Configs = Sequence[Mapping[str, Any]]


@contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Tune on these arguments, and not on made-up ones."""
    token = _INPUTS.set(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs)
    try:
        yield
    finally:
        _INPUTS.reset(token)


def autotune(*, configs: Configs | Callable[..., Configs], **options: Any) -> Callable[[JITFunction], Tuned]:
    """Goes above `tilelang.jit`. A call that gives any of the tuned constants itself searches nothing."""
    return lambda function: Tuned(function, configs, **options)


class Tuned:
    def __init__(
        self,
        function: JITFunction,
        configs: Configs | Callable[..., Configs],
        warmup: float = 25,
        rep: float = 100,
        timeout: float = 100,
        supply_type: TensorSupplyType = TensorSupplyType.Auto,
        ref_prog: Callable[..., Any] | None = None,
        supply_prog: Callable[..., Sequence[Any]] | None = None,
        rtol: float = 1e-2,
        atol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
        skip_check: bool = False,
        manual_check_prog: Callable[..., Any] | None = None,
        cache_input_tensors: bool = False,
    ) -> None:
        if not isinstance(function, JITFunction):
            raise TypeError("`autotune` goes above `tilelang.jit`")
        functools.update_wrapper(self, function.func)
        self.function, self.configs, self.budget, self.supply_type = function, configs, (warmup, rep), supply_type
        self.reference, self.supply, self.manual_check = ref_prog, supply_prog, manual_check_prog
        self.tolerances = None if skip_check else (atol, rtol, max_mismatched_ratio)
        self._winners: dict[Hashable, Mapping[str, Any]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs, **self._winner(args, kwargs))

    def compile(self, /, *args: Any, **kwargs: Any) -> JITKernel:
        return self.function.compile(*args, **kwargs, **self._winner(args, kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("function"), name)

    def __tilec_programs__(self, options: ExportOptions) -> Iterable[ir.Program]:
        return self.function.__tilec_programs__(options)

    def _winner(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        key = cache_key([args, dict(kwargs)])
        if key not in self._winners:
            configs = self.configs
            if callable(configs):
                configs = configs(*args, **kwargs) if inspect.signature(configs).parameters else configs()
            if not (configs := list(configs)):
                raise ValueError("`configs` is empty")
            given = {*list(self.function.signature.parameters)[: len(args)], *kwargs}
            self._winners[key] = self._search(configs, args, kwargs) if given.isdisjoint(configs[0]) else {}
        return self._winners[key]

    def _search(self, configs: Configs, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The emulator's times say nothing, so there the first configuration that works wins."""
        measured: list[JITKernel] = []
        failures: list[Exception] = []
        for config in configs:
            try:
                kernel = self.function.compile(*args, **kwargs, **config)
                self._measure(kernel, self.function.given(args, kwargs))
            except (TilecError, DeviceError, AssertionError) as error:
                failures.append(error)
                continue
            kernel.config = dict(config)
            measured.append(kernel)
            if get_device().is_emulator:
                break
        if not measured:
            raise failures[0]
        return min(measured, key=lambda kernel: kernel.latency or 0.0).config or {}

    def _measure(self, kernel: JITKernel, given: Mapping[str, Any]) -> None:
        profiler, inputs = kernel.get_profiler(self.supply_type), _INPUTS.get()
        if inputs is None and self.supply:
            inputs = self.supply(kernel.inputs)
        if inputs is None and not self.function.is_lazy() and all(param.name in given for param in kernel.inputs):
            inputs = [_copy(given[param.name]) for param in kernel.inputs]
        if self.reference and self.tolerances and self.manual_check:
            profiler.manual_assert_close(self.reference, inputs, self.manual_check)
        elif self.reference and self.tolerances:
            profiler.assert_allclose(self.reference, inputs, *self.tolerances)
        kernel.latency = profiler.do_bench(None, *self.budget, input_tensors=inputs)
        kernel.ref_latency = self.reference and profiler.do_bench(self.reference, *self.budget, input_tensors=inputs)


def _copy(argument: Any) -> Any:
    """Trials must not write to the caller's own arrays."""
    if hasattr(argument, "new_empty_strided"):
        return argument.new_empty_strided(argument.shape, argument.stride()).copy_(argument)
    if isinstance(argument, int | float) or hasattr(argument, "copy"):
        return argument if isinstance(argument, int | float) else argument.copy()
    raise TypeError(f"a {type(argument).__name__} can't be copied for tuning; use set_autotune_inputs")
