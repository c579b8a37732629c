"""Try several values of a jit function's constants, and keep the fastest. `build/tuning.py` saves the winners."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tilec import ir
from tilec.build.exports import ExportOptions, GenericKernel
from tilec.build.tuning import PURPOSE, Building, Config, Tuning, as_json, file_for, read_section, save_entry
from tilec.runtime import get_device, view_of
from tilec.tilelang.host.decorator import JITFunction, jit
from tilec.tilelang.host.instances import Instances, is_array
from tilec.tilelang.host.kernel import JITKernel
from tilec.tilelang.host.trials import INPUTS, Arguments, Options, Search
from tilec.tilelang.profiler import do_bench

__all__ = ["AutoTuner", "autotune", "get_autotune_inputs", "set_autotune_inputs"]

Configs = Sequence[Config]


@contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Tune on these arguments, and not on made-up ones."""
    token = INPUTS.set(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs)
    try:
        yield
    finally:
        INPUTS.reset(token)


def get_autotune_inputs() -> Sequence[Any] | None:
    """The arguments that the enclosing `set_autotune_inputs` gave."""
    return INPUTS.get()


def autotune(func: JITFunction | None = None, *, configs: Configs | Callable[..., Configs], **options: Any) -> Any:
    """Goes above `tilelang.jit`. A call that gives any of the tuned constants itself searches nothing.

    A config may also have `pass_configs`, which are laid over the function's own.
    """
    decorate = functools.partial(AutoTuneImpl, configs=configs, search_options=Options(**options))
    return decorate if func is None else decorate(func)


@dataclass(frozen=True)
class AutotuneResult:
    kernel: JITKernel
    config: Config | None
    latency: float | None
    ref_latency: float | None

    @property
    def func(self) -> Any:
        return self.kernel.prim_func

    @property
    def libcode(self) -> str:
        return self.kernel.get_kernel_source()


class AutoTuner:
    """`autotune` as an object, for a factory whose only parameters are the tuned ones."""

    def __init__(self, fn: Callable[..., Any], configs: Configs | Callable[..., Configs]) -> None:
        self._factory, self._configs = fn, configs
        self._compile_args: dict[str, Any] = {}
        self._options = Options()

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Configs | Callable[..., Configs]) -> AutoTuner:
        return cls(kernel, configs)

    def set_compile_args(self, **options: Any) -> AutoTuner:
        """Those of `tilelang.compile`."""
        self._compile_args |= options
        return self

    def set_profile_args(self, **options: Any) -> AutoTuner:
        """Those of `autotune`."""
        self._options = replace(self._options, **options)
        return self

    def run(self, warmup: float = 25, rep: float = 100, **options: Any) -> AutotuneResult:
        search_options = replace(self._options, warmup=warmup, rep=rep, **options)
        kernel = AutoTuneImpl(jit(self._factory, **self._compile_args), self._configs, search_options).compile()
        return AutotuneResult(kernel, kernel.config, kernel.latency, kernel.ref_latency)


@dataclass(eq=False, repr=False)
class AutoTuneImpl:
    """A jit function under `autotune`."""

    jit_impl: JITFunction
    configs: Configs | Callable[..., Configs]
    search_options: Options

    def __post_init__(self) -> None:
        function, options = self.jit_impl, self.search_options
        if not isinstance(function, JITFunction):
            raise TypeError("`autotune` goes above `tilelang.jit`")
        functools.update_wrapper(self, function.func)
        self.configs = self.configs if callable(self.configs) else list(map(dict, self.configs))
        self._configured: dict[str, JITFunction] = {}  # the function under each config's `pass_configs`
        self._file = file_for(os.path.abspath(function.function.file))
        lister = self.configs if callable(self.configs) else None  # a list is a copy, which no call need check
        self._winners: Instances[Config] = Instances({"function": function.func, "configs": lister})
        self._unspecialised = set(options.do_not_specialize or ())
        if unknown := self._unspecialised - function.signature.parameters.keys():
            raise ValueError(f"`do_not_specialize` has `{min(unknown)}`, which is no parameter of the function")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.pop("__return_kernel", False):
            return self.compile(*args, **kwargs)
        function, args, kwargs = self._under(self._winner(args, kwargs), args, kwargs)
        return function(*args, **kwargs)

    def compile(self, /, *args: Any, **kwargs: Any) -> JITKernel:
        return self._compiled(self._winner(args, kwargs), args, kwargs)

    def __getattr__(self, name: str) -> Any:
        options = vars(self).get("search_options")
        return getattr(options if name in Options.__dataclass_fields__ else vars(self).get("jit_impl"), name)

    def _compiled(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> JITKernel:
        function, args, kwargs = self._under(config, args, kwargs)
        return function.compile(*args, **kwargs)

    def _under(
        self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[JITFunction, tuple[Any, ...], dict[str, Any]]:
        """The same call with a config's values, which replace any that it has."""
        function, values = self.jit_impl, dict(config)
        if "pass_configs" in values and "pass_configs" not in function.signature.parameters:
            merged = {**(function.pass_configs or {}), **(values.pop("pass_configs") or {})}
            if (key := repr(merged)) not in self._configured:
                self._configured[key] = JITFunction(function.func, {**function.options, "pass_configs": merged})
            function = self._configured[key]
        first = [values.pop(name, arg) for name, arg in zip(function.signature.parameters, args, strict=False)]
        return function, (*first, *args[len(first) :]), {**kwargs, **values}

    @property
    def __tilec_is_factory__(self) -> bool:
        return self.jit_impl.is_lazy_mode()

    def __tilec_programs__(self, options: ExportOptions) -> Iterable[ir.Program]:
        constants = dict(options.constants)
        try:
            first = self._candidates((), constants)[0]
        except TypeError:
            name = self.jit_impl.function.name
            example = f"my_{name} = tilec.export({name}, constants={{...}})"
            raise GenericKernel("its `configs` need its arguments", example) from None

        def programs(config: Config) -> Iterable[ir.Program]:
            function, _, values = self._under(config, (), {})
            return function.__tilec_programs__(replace(options, constants={**values, **constants}))

        programs(first)  # it may be generic
        return programs(self._winner((), constants))

    def _candidates(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Configs:
        configs = self.configs
        if callable(configs):
            configs = list(configs(*args, **kwargs) if inspect.signature(configs).parameters else configs())
        if not configs:
            raise ValueError("`configs` is empty")
        return configs

    def _winner(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        named = {**dict(zip(self.jit_impl.signature.parameters, args, strict=False)), **kwargs}
        kept = {name: value for name, value in named.items() if name not in self._unspecialised}
        surplus = dict(enumerate(args[len(self.jit_impl.signature.parameters) :]))

        def choose() -> Config:
            configs = self._candidates(args, kwargs)
            return self._choose(configs, args, kwargs) if kept.keys().isdisjoint(configs[0]) else {}

        return self._winners.get(self.jit_impl.key(kept | surplus), choose).value

    def _call_text(self, args: Sequence[Any], kwargs: Mapping[str, Any], tuned: Config) -> str:
        """`matmul(M=64, N=64)`, however the arguments were passed."""
        given = {**self.jit_impl.given(args, kwargs)}
        names = [name for name in self.jit_impl.signature.parameters if name in given and name not in tuned]
        names += sorted(given.keys() - self.jit_impl.signature.parameters.keys())
        names = [name for name in names if name not in self._unspecialised]
        return f"{self.jit_impl.func.__qualname__}({', '.join(f'{name}={_text(given[name])}' for name in names)})"

    def _choose(self, configs: Configs, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        def make(config: Config) -> JITKernel:
            return self._compiled(config, args, kwargs)

        def given() -> Mapping[str, Any]:
            """Asked only once a candidate has been made, by when the function's style is known."""
            is_lazy = any(function.is_lazy_mode() for function in (self.jit_impl, *self._configured.values()))
            return {} if is_lazy else self.jit_impl.given(args, kwargs)

        purpose, call = PURPOSE.get(), self._call_text(args, kwargs, configs[0])
        saved = read_section(self._file, "winners").get(call, {})
        known = next((config for config in configs if as_json(config) == saved.get("config")), None)
        if isinstance(purpose, Building) and known is None:
            why = "the saved winner is no longer a candidate" if saved else "it has not been tuned"
            print(f"note: {call} takes its first config, as {why}; see `tilec tune`", file=sys.stderr)
            return configs[0]
        suits_device = purpose or get_device().is_emulator or get_device().name == saved.get("device")
        if known is not None and suits_device and not isinstance(purpose, Tuning):
            kernel = make(known)
            kernel.config, kernel.latency = dict(known), saved.get("milliseconds")
            return known
        return self._search(call, configs, make, given)

    def _search(self, call: str, configs: Configs, make: Callable[..., JITKernel], given: Arguments) -> Config:
        purpose, options = PURPOSE.get(), self.search_options
        search = Search(call, options, purpose if isinstance(purpose, Tuning) else Tuning(), given)
        trials = search.run(configs, make)
        best = min(trials, key=lambda trial: trial.rank)
        if isinstance(purpose, Tuning):
            if not best.failure:
                save_entry(self._file, "winners", call, {"config": as_json(best.config)}, best, get_device().name)
            purpose.calls.append(call)
            purpose.on_result(call, trials, self._file)
        if best.failure:
            raise best.failure
        kernel = make(best.config)
        kernel.config, kernel.latency = dict(best.config), best.milliseconds
        if options.ref_prog:
            reference = functools.partial(options.ref_prog, *search.inputs(kernel))
            kernel.ref_latency = do_bench(reference, options.warmup, options.rep)
        return best.config


def _text(value: Any) -> str:
    """The same in every process: an array by its type and shape, and a function by its name."""
    if is_array(value):
        layout = view_of(value).layout
        return f"{layout.dtype}{list(layout.shape)}"
    return str(getattr(value, "__qualname__", value))
