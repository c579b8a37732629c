"""A program with its options, ready to be called. Each variant is compiled when a call first needs it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilec import ir
from tilec.build.exports import ExportOptions
from tilec.build.pickling import PicklesByName
from tilec.diagnostics import UnsupportedError
from tilec.runtime import HOST, Array, Layout, View, get_device, view_of
from tilec.runtime.dtypes import FLOAT4_PAIR
from tilec.tilelang.language.values.parameters import Argument
from tilec.tilelang.language.values.scalars import Symbol
from tilec.tilelang.lowering.program import PrimFunc, exported
from tilec.tilelang.profiler import Profiler, TensorSupplyType
from tilec.tilelang.transform import configs_from_flags

if TYPE_CHECKING:
    from tilec.build.jit import JitKernel


class JITKernel(PicklesByName):
    """Call it with an argument for each parameter that is not an output."""

    config: dict[str, Any] | None = None  # these three are set by the autotuner
    latency: float | None = None
    ref_latency: float | None = None
    remake: Callable[[], JITKernel] | None = None  # the call of its factory

    def __init__(self, func: PrimFunc, out_idx: Any, pass_configs: Mapping[str, Any]) -> None:
        self.prim_func, self.out_idx = func, func.outputs(out_idx)
        self.program = func.program(self.out_idx, pass_configs)
        self.inputs = [param for position, param in enumerate(func.params) if position not in self.out_idx]
        self._order = [sorted(set(self.out_idx)).index(position) for position in self.out_idx]

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as the call that made it, or else by its own name."""
        return (self.remake, ()) if self.remake else super().__reduce__()

    @cached_property
    def _kernel(self) -> JitKernel:
        from tilec.build.jit import JitKernel

        return JitKernel(self.program)

    def __call__(self, *args: Any, stream: Any = None) -> Any:
        result = self._kernel.launch(self._at_pointers(args) if self.prim_func.pointers else args, None, stream)
        if result is None:
            return None
        outputs = [result[position] for position in self._order] if type(result) is tuple else [result]
        if args and type(args[0]) is np.ndarray:
            outputs = [_as_numpy(output) for output in outputs]
        return outputs if len(outputs) > 1 else outputs[0]

    def _at_pointers(self, args: Sequence[Any]) -> Sequence[Any]:
        """For a `T.ptr` the caller gives an address, or any array that starts there."""
        if len(args) != len(self.inputs):
            return args
        sizes: dict[ir.Expr, ir.Expr] = {}
        pairs, pointers = list(zip(self.inputs, args, strict=True)), self.prim_func.pointers
        for param, arg in (pair for pair in pairs if pair[0].name not in pointers):
            shape = [arg] if isinstance(param, Symbol) else param.declared.from_array(arg.shape, ())[0]
            given = zip([param.expr] if isinstance(param, Symbol) else param.extents, shape, strict=False)
            sizes |= {size: ir.const(value, size.dtype) for size, value in given if isinstance(size, ir.Var)}
        return [_at_pointer(param, arg, sizes) if param.name in pointers else arg for param, arg in pairs]

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The CUDA text of its fastest variant for the current device."""
        return self._kernel.source()

    kernel_source = property(get_kernel_source)

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        return Profiler(self, tensor_supply_type)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """Run it, or `func`, on made-up inputs."""
        return self.get_profiler().run_once(func)

    def __tilec_programs__(self, options: ExportOptions) -> Iterable[ir.Program]:
        return exported(self.program, options)


class _Memory:
    def __init__(self, view: View, owner: Any) -> None:
        self._view, self._owner = view, owner

    def __tilec_view__(self) -> View:
        return self._view


def _at_pointer(param: Argument | Symbol, arg: Any, sizes: Mapping[ir.Expr, ir.Expr]) -> Any:
    given = None if isinstance(arg, int) else view_of(arg)
    if isinstance(param, Symbol):
        return given.address if given else arg
    declared = (param.extents, param.declared.steps or ir.dense_strides(param.extents))
    shape, strides = (tuple(map(ir.constant_of, ir.substitute(part, sizes))) for part in declared)
    if None in shape + strides:
        return arg  # its own shape gives the sizes
    layout = Layout(*param.declared.as_array(shape, strides), given.layout.place if given else get_device().place)
    if given is None:
        return _Memory(View(arg, layout), None)
    needed, present = layout.byte_range()[1], given.layout.byte_range()[1]
    if needed > present:
        raise ValueError(f"argument `{param.name}` has {present} bytes, but the tensor laid over it needs {needed}")
    return _Memory(given._replace(layout=layout._replace(writable=given.layout.writable)), arg)


def _as_numpy(output: Any) -> Any:
    address, layout, _ = view_of(output)
    if layout.place not in (HOST, None):
        return output
    dtype = "uint8" if layout.dtype == FLOAT4_PAIR else layout.dtype
    return Array(get_device("cpu"), address, dtype, layout.shape, owner=output).numpy()


def compile(
    func: PrimFunc,
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: Any = None,
    target_host: Any = None,
    verbose: bool | None = None,
    pass_configs: Mapping[str, Any] | None = None,
    compile_flags: Any = None,
) -> JITKernel:
    """Make a program callable. `out_idx` names the parameters that a call allocates and returns."""
    if not isinstance(func, PrimFunc):
        raise TypeError(f"tilelang.compile needs a function under T.prim_func, but got {type(func).__name__}")
    kind = target.get("kind") if isinstance(target, Mapping) else target
    if kind is not None and str(kind).partition(" ")[0] not in ("auto", "cuda"):
        raise UnsupportedError(f"the target `{kind}` is not supported: tilec compiles for CUDA")
    return JITKernel(func, out_idx, {**configs_from_flags(compile_flags), **(pass_configs or {})})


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
