"""Compile, check and time the candidates of one tuned call. Each is tiled as it will be if it wins."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.build.exports import Mode
from tilec.build.tuning import Config, Trial, Tuning
from tilec.build.workers import attempt_all
from tilec.runtime import get_device
from tilec.runtime.selection import tiling_setting
from tilec.tilelang.host.kernel import JITKernel
from tilec.tilelang.host.time_limit import time_limit
from tilec.tilelang.language.values.parameters import Argument
from tilec.tilelang.language.values.scalars import Symbol
from tilec.tilelang.profiler import TensorSupplyType, do_bench
from tilec.tilelang.utils.tensor import assert_values_close
from tilec.toolchain.nvrtc import compile_cuda

Arguments = Callable[[], Mapping[str, Any]]  # gives those of an eager function's call, by name
INPUTS: ContextVar[Sequence[Any] | None] = ContextVar("autotune_inputs", default=None)


@dataclass(frozen=True)
class Options:
    """The keywords of `autotune`."""

    warmup: float = 25
    rep: float = 100
    timeout: float = 100  # seconds, for one candidate
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Sequence[Any]] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    do_not_specialize: Sequence[str] | None = None  # the arguments whose values share one winner
    backend: str = "event"  # this and the rest only change how TileLang's own search spends its time
    cache_input_tensors: bool = False
    early_stop: bool = False
    early_stop_factor: float = 2.0
    use_pipeline: bool = False
    enable_grouped_compile: bool = False
    group_compile_size: int = 2
    benchmark_devices: Sequence[int] | None = None
    benchmark_multi_gpu: bool = False


class Search:
    """With no reference, candidates check each other: those that give the commonest result are taken to be right."""

    def __init__(self, call: str, options: Options, tuning: Tuning, given: Arguments) -> None:
        self.call, self.options, self.tuning, self.given = call, options, tuning, given
        self.kernels: dict[int, JITKernel] = {}  # by the position of their config
        self._made_up: dict[str, Sequence[Any]] = {}  # inputs, by their types
        self._agreeing: list[tuple[list[Any], list[Trial]]] = []

    def run(self, configs: Sequence[Config], make: Callable[[Config], JITKernel]) -> list[Trial]:
        """The emulator's times say nothing, so there the search ends at the first candidate that works."""
        device, trials = get_device(), [Trial(config) for config in configs]
        is_timed = bool(self.tuning.timer) or not device.is_emulator
        for position, trial in enumerate(trials):
            try:
                self.kernels[position] = make(trial.config)
            except Exception as error:  # a factory may refuse a config in any way
                trial.failure = error
        if not device.is_emulator:
            limits = device.arch, device.max_shared_bytes, tiling_setting(device)
            jobs = [functools.partial(_fill_cache, kernel.program, *limits) for kernel in self.kernels.values()]
            attempt_all(jobs, functools.partial(self.tuning.on_progress, f"Compiling {self.call}"))

        for done, (position, kernel) in enumerate(self.kernels.items()):
            self.tuning.on_progress(f"Timing {self.call}", done, len(self.kernels))
            try:
                with time_limit(self.options.timeout if is_timed else 0):
                    self._try(kernel, trials[position])
            except (RuntimeError, AssertionError) as error:
                trials[position].failure = error
                continue
            if not is_timed:
                return trials[: position + 1]
        for _, dissenters in sorted(self._agreeing, key=lambda group: -len(group[1]))[1:]:
            for trial in dissenters:
                trial.failure = AssertionError("its results differ from those of the other candidates")
        return trials

    def inputs(self, kernel: JITKernel) -> list[Any]:
        """Copies, as trials must not write to the caller's arrays, nor see what the one before them wrote."""
        inputs, given = INPUTS.get(), self.given()
        if inputs is None and not self.options.supply_prog and all(param.name in given for param in kernel.inputs):
            inputs = [given[param.name] for param in kernel.inputs]
        if inputs is None:
            types = str([(param.dtype, *map(str, getattr(param, "extents", ()))) for param in kernel.inputs])
            if types not in self._made_up:
                supply, profiler = self.options.supply_prog, kernel.get_profiler(self.options.supply_type)
                ones = dict.fromkeys(_free_scalars(kernel), 1)
                self._made_up[types] = supply(profiler._get_params()) if supply else profiler._get_inputs(sizes=ones)
            inputs = self._made_up[types]
        return [_copy(argument) for argument in inputs]

    def _try(self, kernel: JITKernel, trial: Trial) -> None:
        options, profiler, inputs = self.options, kernel.get_profiler(), self.inputs(kernel)
        outputs = kernel(*inputs)
        if options.skip_check:
            pass
        elif options.ref_prog and options.manual_check_prog:
            profiler.manual_assert_close(options.ref_prog, self.inputs(kernel), options.manual_check_prog)
        elif options.ref_prog:
            tolerances = options.atol, options.rtol, options.max_mismatched_ratio
            profiler.assert_allclose(options.ref_prog, self.inputs(kernel), *tolerances)
        else:
            written = [inputs[at] for at, param in enumerate(kernel.inputs) if param.name in _written(kernel.program)]
            returned = [] if outputs is None else outputs if isinstance(outputs, list) else [outputs]
            self._vote([_copy(result) for result in (*written, *returned) if result is not None], trial)
        run, timer = functools.partial(kernel, *inputs), self.tuning.timer
        trial.milliseconds = timer(run, trial.config) if timer else do_bench(run, options.warmup, options.rep)

    def _vote(self, results: list[Any], trial: Trial) -> None:
        for others, group in self._agreeing:
            if len(results) == len(others) and all(map(self._agree, results, others)):
                return group.append(trial)
        self._agreeing.append((results, [trial]))

    def _agree(self, ours: Any, theirs: Any) -> bool:
        import torch

        ours, theirs, options = torch.as_tensor(ours), torch.as_tensor(theirs), self.options
        try:
            if ours.shape == theirs.shape:  # scratch whose shape follows the config can't be compared
                assert_values_close(ours, theirs, options.rtol, options.atol, options.max_mismatched_ratio)
        except AssertionError:
            return False
        return True


def _fill_cache(program: ir.Program, arch: str, max_shared_bytes: int, mode: Mode) -> None:
    from tilec.build.compile import ladder_of  # here, so that importing the dialect loads no back end
    from tilec.targets.target import Target
    from tilec.tiling.choose import Request

    fastest = ladder_of(program, Target(arch, max_shared_bytes), mode).fastest(Request(mode))
    for launch, source in zip(fastest.entry["launches"], fastest.sources, strict=True):
        compile_cuda(source, launch["symbol"], arch)


def _free_scalars(kernel: JITKernel) -> list[str]:
    """Those that size neither a tensor nor a grid, for which any value will do."""
    params, grids = kernel.prim_func.params, tuple(each.grid for each in kernel.program.kernels)
    sizes = set(ir.find((grids, *(param.extents for param in params if isinstance(param, Argument))), ir.Var))
    scalars = (param for param in params if isinstance(param, Symbol) and param.name not in kernel.prim_func.pointers)
    return [param.name for param in scalars if param.expr not in sizes]


def _written(program: ir.Program) -> set[str]:
    return {access.buffer.name for kernel in program.kernels for access in ir.accesses_in(kernel.body) if access.writes}


def _copy(argument: Any) -> Any:
    if hasattr(argument, "new_empty_strided"):
        return argument.new_empty_strided(argument.shape, argument.stride()).copy_(argument)
    if isinstance(argument, int | float | None) or hasattr(argument, "copy"):
        return argument if isinstance(argument, int | float | None) else argument.copy()
    raise TypeError(f"a {type(argument).__name__} can't be copied for tuning; use set_autotune_inputs")
