"""A program with its options, ready to be called. Each variant is compiled when a call first needs it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tilec import ir
from tilec.build.exports import ExportOptions
from tilec.build.pickling import PicklesByName
from tilec.diagnostics import UnsupportedError
from tilec.frontend import fault
from tilec.frontend.memo import Memo
from tilec.frontend.registry import Refused
from tilec.runtime import HOST, Array, get_device, pytorch, traced, view_of
from tilec.runtime.dtypes import FLOAT4_PAIR
from tilec.tilelang.host.arguments import as_mapped, at_pointers
from tilec.tilelang.language.values.parameters import Argument
from tilec.tilelang.lowering.program import PrimFunc
from tilec.tilelang.profiler import Profiler, TensorSupplyType
from tilec.tilelang.transform import configs_from_flags
from tilec.tilelang.tvm.functions import check_postprocessor
from tilec.tilelang.tvm.target import Target
from tilec.tilelang.utils.tensor import KernelParam

if TYPE_CHECKING:
    from tilec.build.jit import JitKernel

MOST_CHECKED = 1024  # sets of scalar arguments that are remembered to leave a None alone
_REFUSED = {
    **dict.fromkeys(("export_library", "get_host_source", "host_source"), "`tilec build` writes a package"),
    **dict.fromkeys(("export_ptx", "export_sass", "show_ptx", "show_sass"), "`tilec build` writes PTX and cubins"),
    **dict.fromkeys(("n_regs", "n_spills", "n_max_threads", "resource_usage"), "`tilec report` has these figures"),
    **dict.fromkeys(("from_database", "execution_backend_spec", "executable"), "tilec is not built on TVM"),
}


class _Form:
    """The program for the calls that pass None for the `absent` parameters."""

    def __init__(self, owner: JITKernel, absent: frozenset[str]) -> None:
        func = owner.prim_func
        with owner.headers.active():
            self.program, self._demands = func.program_without(absent, owner.out_idx, owner.pass_configs)
        self.inputs = [param for param in owner.inputs if param.name not in absent]
        self._pointers, self._mapped = func.pointers - absent, func.host_mapped - absent
        self.is_plain = not (self._pointers or self._mapped or self._demands)
        flags = set(ir.find(tuple(demand.condition for demand in self._demands), ir.Var))
        scalars = ((at, param.expr) for at, param in enumerate(self.inputs) if not isinstance(param, Argument))
        self._flags = {at: var for at, var in scalars if var in flags}
        self._checked: set[tuple[Any, ...]] = set()
        self.trace_key = pytorch.traceable(self)

    @cached_property
    def kernel(self) -> JitKernel:
        from tilec.tilelang.host.rooms import jit_kernel

        kernel = jit_kernel(self.program)
        check_postprocessor(self.program.name, kernel.source)
        return kernel

    def prepared(self, args: Sequence[Any]) -> Sequence[Any]:
        if len(args) != len(self.inputs):
            return args  # the launch says so
        args = as_mapped(self.inputs, args, self._mapped) if self._mapped else args
        args = at_pointers(self.inputs, args, self._pointers) if self._pointers else args
        if (values := tuple(args[at] for at in self._flags)) not in self._checked:
            self._check(values)
        return args

    def _check(self, values: tuple[Any, ...]) -> None:
        known = {var: ir.const(value, var.dtype) for var, value in zip(self._flags.values(), values, strict=True)}
        for name, condition, location in self._demands:
            if ir.substitute(condition, known) != ir.FALSE:
                when = "" if condition == ir.TRUE else f", as `{condition}`"
                message = f"{self.program.name}: argument `{name}` is None, but the kernel uses it{when}"
                raise fault(TypeError, message, location=location)
        if len(self._checked) < MOST_CHECKED and all(isinstance(value, int | float) for value in values):
            self._checked.add(values)


class JITKernel(PicklesByName):
    """Call it with an argument for each parameter that is not an output, which `out_idx` names."""

    config: dict[str, Any] | None = None  # these three are set by the autotuner
    latency: float | None = None
    ref_latency: float | None = None
    remake: Callable[[], JITKernel] | None = None  # the call of its factory

    def __init__(
        self,
        func: PrimFunc,
        out_idx: int | Sequence[int] | None = None,
        execution_backend: str | None = None,
        target: Any = None,
        target_host: Any = None,
        verbose: bool | None = None,
        pass_configs: Mapping[str, Any] | None = None,
        compile_flags: Any = None,
    ) -> None:
        if not isinstance(func, PrimFunc):
            raise TypeError(f"tilelang.compile needs a function under T.prim_func, but got {type(func).__name__}")
        if (kind := Target.kind_of(target or "auto")) != "cuda":
            raise UnsupportedError(f"the target `{kind}` is not supported: tilec compiles for CUDA")
        self.execution_backend, self.target_host, self.verbose = execution_backend or "tvm_ffi", target_host, verbose
        self.compile_flags = compile_flags
        self.pass_configs = {**configs_from_flags(compile_flags), **(pass_configs or {})}
        self.prim_func, self.out_idx = func, func.outputs(out_idx)
        if mapped := func.host_mapped.intersection(func.params[position].name for position in self.out_idx):
            raise fault(ValueError, f"`{min(mapped)}` is in host memory, so it must be passed", location=func.location)
        self.inputs = [param for position, param in enumerate(func.params) if position not in self.out_idx]
        self._order = [sorted(set(self.out_idx)).index(position) for position in self.out_idx]
        self._optional = func.optional(self.out_idx)
        self._tested = {at for at, param in enumerate(self.inputs) if param.name in func.null_tests}  # so 0 is None
        self.headers = Memo(lambda _: None)  # so that every form has the same C++
        self._whole = _Form(self, frozenset())
        self._forms: dict[tuple[bool, ...], _Form] = {}  # by which arguments are given, once any call has had a None
        self.program = self._whole.program

    @classmethod
    def from_tilelang_function(cls, tilelang_func: PrimFunc, **options: Any) -> JITKernel:
        return cls(tilelang_func, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as the call that made it, or else by its own name."""
        return (self.remake, ()) if self.remake else super().__reduce__()

    def __call__(self, *args: Any, stream: Any = None) -> Any:
        form, given = self._whole, args
        if traced.is_traced():
            return self._traced(args, stream)
        if self._tested:
            given = tuple(None if at in self._tested and type(x) is int and not x else x for at, x in enumerate(args))
        for arg in given:
            if arg is None:
                form, given = self._without_nones(given)
                break
        result = form.kernel.launch(given if form.is_plain else form.prepared(given), None, stream)
        if result is None:
            return None
        outputs = [result[position] for position in self._order] if type(result) is tuple else [result]
        if args and type(next(arg for arg in (*args, 0) if arg is not None)) is np.ndarray:
            outputs = [_as_numpy(output) for output in outputs]
        return outputs if len(outputs) > 1 else outputs[0]

    def _traced(self, args: tuple[Any, ...], stream: Any) -> Any:
        """The call as torch.compile sees it."""
        if self._tested or not self._whole.is_plain or any([arg is None or type(arg) is np.ndarray for arg in args]):
            return traced.outside_the_graph(self, *args, stream=stream)
        result = traced.launch(self._whole.trace_key, *args, stream=stream)
        return [result[position] for position in self._order] if len(self._order) > 1 else result

    def _without_nones(self, args: tuple[Any, ...]) -> tuple[_Form, tuple[Any, ...]]:
        are_given = tuple([arg is not None for arg in args])
        if (form := self._forms.get(are_given)) is None:
            if len(args) != len(self.inputs):
                return self._whole, args  # the launch says so
            absent = frozenset(param.name for param, arg in zip(self.inputs, args, strict=True) if arg is None)
            if scalars := absent - self._optional:
                raise TypeError(f"{self.program.name}: argument `{min(scalars)}` must be a number, not None")
            form = self._forms[are_given] = _Form(self, absent)
        return form, tuple([arg for arg in args if arg is not None])

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The CUDA text of its fastest variant for the current device."""
        return self._whole.kernel.source()

    kernel_source = property(get_kernel_source)

    def show_source(self, which: str = "kernel") -> None:
        print(self.get_kernel_source() if which == "kernel" else self.get_host_source())

    def export_sources(self, kernel_path: str | None = None, host_path: str | None = None) -> None:
        for path, text in ((kernel_path, self.get_kernel_source), (host_path, self.get_host_source)):
            if path is not None:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_text(text(), encoding="utf-8")

    def print_source_code(self, which: str = "kernel", file: str | None = None) -> None:
        self.export_sources(**{f"{which}_path": file}) if file else self.show_source(which)

    @property
    def params(self) -> list[KernelParam]:
        return [KernelParam.of(param) for param in self.prim_func.params]

    @property
    def target(self) -> Target:
        return Target("cuda")

    @property
    def adapter(self) -> JITKernel:
        """In TileLang, the part of a kernel that is called."""
        return self

    artifact = torch_function = func = adapter
    result_idx = property(lambda self: self.out_idx)

    def get_tuner_result(self) -> dict[str, Any]:
        if self.config is None:
            raise ValueError("this kernel has not been tuned")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}

    def update_tuner_result(self, latency: float | None, config: dict[str, Any], ref_latency: Any) -> JITKernel:
        self.latency, self.config, self.ref_latency = latency, config, ref_latency
        return self

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        return Profiler(self, tensor_supply_type)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """Run it, or `func`, on made-up inputs."""
        return self.get_profiler().run_once(func)

    def __tilec_programs__(self, options: ExportOptions) -> Iterable[ir.Program]:
        with self.headers.active():
            return self.prim_func.exported(self.out_idx, self.pass_configs, options)

    get_host_source: Refused


for _name, _hint in _REFUSED.items():
    setattr(JITKernel, _name, Refused(f"JITKernel.{_name}", _hint))


def _as_numpy(output: Any) -> Any:
    address, layout, _ = view_of(output)
    if layout.place not in (HOST, None):
        return output
    dtype = "uint8" if layout.dtype == FLOAT4_PAIR else layout.dtype
    return Array(get_device("cpu"), address, dtype, layout.shape, owner=output).numpy()


@wraps(JITKernel, assigned=(), updated=())
def compile(func: PrimFunc, *args: Any, **options: Any) -> JITKernel:
    """Make a program callable. The other arguments are those of `JITKernel`."""
    return JITKernel(func, *args, **options)


def par_compile(
    funcs: Iterable[PrimFunc],
    *args: Any,
    num_workers: int | None = None,
    ignore_error: bool = False,
    executor: str = "thread",
    **options: Any,
) -> list[JITKernel | None]:
    """`compile` for each of several programs. With `ignore_error`, one that fails gives None."""
    return compile_each((partial(compile, func, *args, **options) for func in funcs), ignore_error)


def compile_each(jobs: Iterable[Callable[[], JITKernel]], ignore_error: bool) -> list[JITKernel | None]:
    def or_none(job: Callable[[], JITKernel]) -> JITKernel | None:
        try:
            (kernel := job()).get_kernel_source()  # one that does not fit the device fails only here
        except Exception as error:  # a factory may refuse its arguments in any way
            warnings.warn(f"a kernel is left out: {error}", stacklevel=1)
            return None
        return kernel

    return [or_none(job) if ignore_error else job() for job in jobs]
