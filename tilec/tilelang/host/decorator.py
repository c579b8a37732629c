"""`tilelang.jit`, which serves two styles.

A *lazy* function is a factory: it takes constants and returns a `T.prim_func`, and a call gives the kernel.

An *eager* function is the program itself, and a call launches it. Its `T.const` sizes are used before the annotations
that fix them, so it is evaluated twice. The *survey* runs up to the first `T.Kernel` with a placeholder for each size,
and learns which extent of which argument that size is. The second evaluation has the numbers.
"""

from __future__ import annotations

import ast
import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.build.exports import ExportOptions, GenericKernel
from tilec.build.pickling import PicklesByName
from tilec.diagnostics import CompileError
from tilec.frontend import Function, fault, suggest
from tilec.runtime import traced, view_of
from tilec.tilelang.host.instances import Instance, Instances, is_array
from tilec.tilelang.host.kernel import JITKernel, compile, compile_each
from tilec.tilelang.language.values.parameters import Argument, TensorType, Undeclared, is_run_time
from tilec.tilelang.language.values.scalars import Symbol
from tilec.tilelang.language.values.trace import OutsideProgramError, ReachedKernel, Trace
from tilec.tilelang.lowering.program import PrimFunc, evaluate

MAX_REMEMBERED_CALLS = 1024


class MissingArgument(Exception):
    """Parameters or sizes that the program depends on are not given."""

    def __init__(self, names: Sequence[str]) -> None:
        listed = ", ".join(f"`{name}`" for name in names)
        super().__init__(f"{listed} {'has' if len(names) == 1 else 'have'} no value")
        self.names = names


def jit(func: Callable[..., Any] | PrimFunc | None = None, **options: Any) -> Any:
    """Compile a function for each set of constants, and of outer values that it reads. The options are `compile`'s."""
    if options.pop("debug_root_path", None):
        warnings.warn("`debug_root_path` has no effect; see get_kernel_source() or `tilec show`", stacklevel=2)
    inspect.signature(compile).bind(None, **options)
    if isinstance(func, PrimFunc):
        return compile(func, **options)
    return functools.partial(jit, **options) if func is None else JITFunction(func, options)


class JITFunction(PicklesByName):
    def __init__(self, func: Callable[..., Any], options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, func)
        self.func, self.options, self.function = func, options, Function.of(func)
        self.signature = self.function.signature
        self._lazy = _looks_lazy(self.function)
        self._kernels: Instances[JITKernel] = Instances({self.function.name: func})
        self._calls: dict[Hashable, Instance[JITKernel]] = {}  # by the arguments' layouts, which saves the survey
        self._scalars: set[str] = set()  # the parameters that an eager function has so far taken at run time
        self._defaults = {name: p.default for name, p in self.signature.parameters.items() if p.default is not p.empty}

    def __getattr__(self, name: str) -> Any:
        """Its options, such as `out_idx`."""
        if name not in list(inspect.signature(compile).parameters)[1:] or "options" not in vars(self):
            raise AttributeError(f"a jit function has no attribute '{name}'", name=name, obj=self)
        return self.options.get(name)

    @property
    def mode(self) -> str:
        return {True: "lazy", False: "eager", None: "auto"}[self._lazy]

    @property
    def func_source(self) -> str:
        return inspect.getsource(self.func)

    def is_lazy_mode(self) -> bool:
        return bool(self._lazy)

    def is_lazy(self, *args: Any, **kwargs: Any) -> bool:
        """If its text doesn't tell, see whether plain Python can run it to a program."""
        if self._lazy is None:
            try:
                self._lazy = isinstance(self.func(*args, **kwargs), PrimFunc)
            except OutsideProgramError:
                self._lazy = False
        return self._lazy

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if traced.is_traced():
            return traced.outside_the_graph(self, *args, **kwargs)
        if self.is_lazy(*args, **kwargs):
            return self.compile(*args, **kwargs)
        given = self.given(args, kwargs)
        key = self.key(given, self._scalars)
        if (instance := self._calls.get(key)) is not None and instance.state.is_current():
            kernel = instance.value
        else:
            kernel = (instance := self._compiled(args, kwargs)).value
            if missing := [param.name for param in kernel.inputs if param.name not in given]:
                raise TypeError(f"{self.function.name}() needs the argument `{missing[0]}`")
            scalars = {param.name for param in kernel.inputs if isinstance(param, Symbol)}
            if len(self._calls) >= MAX_REMEMBERED_CALLS or scalars != self._scalars:
                self._calls.clear()
            if scalars == self._scalars:
                self._calls[key] = instance
            self._scalars = scalars
        return kernel(*[given[param.name] for param in kernel.inputs])

    def compile(self, /, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel for these arguments. In an eager function, `T.const` sizes may be named in place of tensors."""
        return self._compiled(args, kwargs).value

    def key(self, arguments: Mapping[Any, Any], scalars: Collection[str] = ()) -> Hashable:
        """Of a call. An eager function takes its arrays, and these scalars, at run time: their values don't count."""
        key, is_eager = self._kernels.key, self._lazy is False
        values = [None if name in scalars else key(value, is_eager) for name, value in arguments.items()]
        return *arguments, *values

    def _compiled(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Instance[JITKernel]:
        try:
            key, make = self._instance(args, kwargs)
        except MissingArgument as missing:
            raise fault(TypeError, f"{self.function.name}(): {missing}", location=self.function.location) from None

        def make_kernel() -> JITKernel:
            with self._kernels.noticing_tensors():
                kernel = compile(make(), **self.options)
            if self._lazy:
                kernel.remake = functools.partial(self.compile, *args, **kwargs)
            return kernel

        return self._kernels.get(key, make_kernel)

    def get_tir(self, /, *args: Any, **kwargs: Any) -> PrimFunc:
        return self.compile(*args, **kwargs).prim_func

    def get_kernel_source(self, /, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def par_compile(
        self, configs: Iterable[Any], num_workers: int | None = None, ignore_error: bool = False
    ) -> list[JITKernel | None]:
        calls = (((), config) if isinstance(config, Mapping) else (config, {}) for config in configs)
        return compile_each((functools.partial(self.compile, *args, **kwargs) for args, kwargs in calls), ignore_error)

    def given(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        positional = dict(zip(self.signature.parameters, args, strict=False))
        if len(positional) < len(args) or not positional.keys().isdisjoint(kwargs):
            self.function.arguments(*args, **kwargs)
            raise TypeError(f"{self.function.name}() is an eager function, so it can't take *args")
        return {**self._defaults, **positional, **kwargs}

    def _instance(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Hashable, Callable[[], PrimFunc]]:
        """What tells one program from another, and how to make this one."""
        if self.is_lazy(*args, **kwargs):
            return self.key(self.function.arguments(*args, **kwargs)), lambda: self._from_factory(args, kwargs)
        given, names = self.given(args, kwargs), self.signature.parameters
        sizes = {name: int(value) for name, value in given.items() if name not in names}
        constants = {name: given[name] for name in names if name in given and not _is_tensor(given[name])}
        survey = self._survey({name: constants.get(name, Undeclared(name)) for name in names}, sizes, given)
        for name in sizes.keys() - survey.placeholders.keys():
            hint = suggest(name, [*names, *survey.placeholders])
            raise fault(TypeError, f"{self.function.name}() has no parameter or size `{name}`", hint=hint)
        missing = [name for name in survey.placeholders if name not in sizes]
        if missing := missing + [name for name in names if name in survey.undeclared and name not in given]:
            raise MissingArgument(missing)
        constants = {name: value for name, value in constants.items() if name not in survey.params}
        arguments = {name: constants.get(name, Undeclared(name)) for name in names}
        trace = Trace(self.function.name, constants=sizes)
        return self._kernels.key([constants, sizes]), lambda: PrimFunc(self.function, trace, arguments)

    def _survey(self, arguments: Mapping[str, Any], sizes: dict[str, int], given: Mapping[str, Any]) -> Trace:
        """Add to `sizes`. If Python code trips over a placeholder whose value is known by then, start again."""
        survey = Trace(self.function.name, is_survey=True, constants=dict(sizes))
        try:
            with suppress(ReachedKernel):
                evaluate(self.function, survey, arguments)
        except CompileError:
            if not (learnt := _learnt(survey, given)):
                raise
            sizes |= learnt
            return self._survey(arguments, sizes, given)
        sizes |= _learnt(survey, given)
        return survey

    def _from_factory(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> PrimFunc:
        made = self.func(*args, **kwargs)
        if not isinstance(made, PrimFunc):
            message = f"`{self.function.name}` must return its T.prim_func, but it returns {type(made).__name__}"
            raise fault(TypeError, message, location=self.function.location)
        return made

    __tilec_is_factory__ = property(is_lazy_mode)

    def __tilec_programs__(self, options: ExportOptions) -> Iterable[ir.Program]:
        name, nones = self.function.name, {key for key, value in options.constants.items() if value is None}
        passed_on = nones - self.signature.parameters.keys()  # to the program that a factory makes
        constants = {key: value for key, value in options.constants.items() if key not in passed_on}
        open_names = [key for key in self.signature.parameters if key not in {**self._defaults, **constants}]
        try:
            if open_names and self._lazy is not False:
                raise MissingArgument(open_names)
            self._instance((), constants)
        except MissingArgument as missing:
            wanted = ", ".join(f'"{key}": ...' for key in missing.names)
            raise GenericKernel(str(missing), f"my_{name} = tilec.export({name}, constants={{{wanted}}})") from None
        kernel = self.compile(**constants)
        passed_on |= set() if self._lazy else nones & {param.name for param in kernel.inputs}
        return kernel.__tilec_programs__(replace(options, constants=dict.fromkeys(passed_on)))


JITImpl = JITFunction  # TileLang's name


def _looks_lazy(function: Function) -> bool | None:
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    words = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
    if "prim_func" in words:
        return True
    declares = any(isinstance(node, ast.AnnAssign) and node.value is None for node in function.body)
    return False if declares or "Kernel" in words or any(map(is_run_time, function.annotations.values())) else None


def _is_tensor(value: Any) -> bool:
    return isinstance(value, TensorType) or is_array(value)


def _learnt(survey: Trace, given: Mapping[str, Any]) -> dict[str, int]:
    """The value of each `T.const`: the first extent or stride that is just that name."""
    sizes: dict[str, int] = {}
    names = {var: name for name, var in survey.placeholders.items()}
    for name, param in survey.params.items():
        if not isinstance(param, Argument) or given.get(name) is None:
            continue
        if isinstance(value := given[name], TensorType):
            shape, strides = value.extents, value.steps or tuple(map(ir.constant_of, ir.dense_strides(value.extents)))
        elif _is_tensor(value):
            shape, strides = param.declared.from_array(*view_of(value).layout[1:3])
        else:
            raise TypeError(f"{survey.name}: argument `{name}` must be a tensor, not {type(value).__name__}")
        if len(shape) != len(param.extents):
            wanted = f"{len(param.extents)} dimension(s)"
            raise ValueError(f"{survey.name}: argument `{name}` has shape {shape}, but must have {wanted}")
        for declared, actual in zip((*param.extents, *(param.declared.steps or ())), (*shape, *strides), strict=False):
            if isinstance(declared, ir.Var) and declared in names and isinstance(actual, int):
                sizes.setdefault(names[declared], actual)
    return sizes
