"""`@wp.kernel`. A kernel is compiled for each set of argument types and each form of launch that it meets."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from tilec import ir
from tilec.build.exports import ExportOptions, GenericKernel
from tilec.build.fingerprint import fingerprint
from tilec.build.pickling import PicklesByName
from tilec.frontend import Function, fault, located
from tilec.frontend.memo import Memo
from tilec.warp.host.compiled import Compiled, Subject
from tilec.warp.host.modules import Module, as_module
from tilec.warp.language.builtins.unsupported import absent_decorator
from tilec.warp.language.syntax.dialect import Options
from tilec.warp.language.syntax.functions import UserFunction
from tilec.warp.language.syntax.static import captured, copy_constant
from tilec.warp.language.values.annotations import (
    MAX_RANK,
    ArrayType,
    TileType,
    admits,
    is_open,
    parameter_type,
    type_name,
)
from tilec.warp.lowering.programs import Form, flat_parameters

MAX_TILED_RANK = MAX_RANK - 1
_code_options = operator.itemgetter(*Options._fields)


class Kernel(PicklesByName):
    """What `@wp.kernel` makes of a function. An instance of a generic kernel is a kernel too, with fixed `types`."""

    def __init__(
        self,
        func: Callable[..., Any] | Function,
        key: str | None = None,
        module: Any = None,
        options: Mapping[str, Any] | None = None,
        *,
        types: dict[str, Any] | None = None,
    ) -> None:
        self.function = func if isinstance(func, Function) else captured(func)
        self.func, self.key, self.options = self.function.python, key or self.function.name, dict(options or {})
        self.module = as_module(module or self.func.__module__)
        self.__name__ = self.__qualname__ = self.key
        self.__doc__, self.__module__ = inspect.getdoc(self.func) or "", self.func.__module__
        if types is None:
            self.module.kernels[self.key] = self
        self.overloads: dict[tuple[Any, ...], Kernel] = {}
        self._fixed_types = types
        self._memo = Memo(copy_constant)  # so that all its programs, and its instances', see one value of each global
        self._compiled: dict[tuple[Any, ...], Compiled] = {}  # those of earlier memos too, which tapes may use
        self._redefinitions = 0

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"the kernel `{self.key}` cannot be called; start it with wp.launch or wp.launch_tiled")

    def __repr__(self) -> str:
        return f"<kernel {self.key}>"

    def option(self, name: str) -> Any:
        return self.options.get(name, self.module.options[name])

    # Types.

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        return self._fixed_types or {name: self._declared_type(name) for name in self.function.signature.parameters}

    def _declared_type(self, name: str) -> Any:
        place = functools.partial(self.function.parameter_location, name)  # which parses it
        parameter = self.function.signature.parameters[name]
        is_variadic = parameter.kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        if is_variadic or name not in self.function.annotations:
            hint = "annotate it with a scalar, vector, matrix, struct or array type, or with typing.Any"
            raise fault(TypeError, f"the parameter `{name}` needs one type", hint=hint, location=place())
        if self.function.annotations[name] is str:
            message = f"the string `{name}` must be a compile-time constant, and not a parameter of the kernel"
            raise fault(ValueError, message, hint="capture it from a factory function", location=place())
        try:
            kind = parameter_type(self.function.annotations[name])
        except TypeError as error:
            raise located(error, place()) from None
        if isinstance(kind, TileType):
            raise fault(TypeError, "a kernel cannot take a tile", hint="pass an array, and load it", location=place())
        return kind

    @property
    def adj(self) -> SimpleNamespace:
        """Where libraries look for the parameters: `adj.args`, each with a `label` and a `type`."""
        args = [SimpleNamespace(label=name, type=kind) for name, kind in self.types.items()]
        return SimpleNamespace(args=args, arg_types=self.types)

    @functools.cached_property
    def is_generic(self) -> bool:
        return any(map(is_open, self.types.values()))

    @functools.cached_property
    def flat_types(self) -> list[tuple[str, Any]]:
        return [entry for name, kind in self.types.items() for entry in flat_parameters(name, kind)]

    @functools.cached_property
    def takes_structs(self) -> bool:
        return [name for name, _ in self.flat_types] != list(self.types)

    def instance(self, types: Mapping[str, Any] | Sequence[Any]) -> Kernel:
        """The kernel with these types, given by name or for every parameter in order."""
        if not isinstance(types, Mapping):
            if len(types) != len(self.types):
                raise TypeError(f"`{self.key}` has {len(self.types)} parameters, but {len(types)} types were given")
            types = dict(zip(self.types, types, strict=True))
        if unknown := types.keys() - self.types.keys():
            raise TypeError(f"`{self.key}` has no parameter `{min(unknown)}`")
        chosen = {name: parameter_type(types.get(name, declared)) for name, declared in self.types.items()}
        if (key := tuple(chosen.values())) not in self.overloads:
            for name, kind in chosen.items():
                declared = self.types[name]
                if is_open(kind) or isinstance(kind, TileType) or not admits(declared, kind):
                    subject = f"{self.key}: `{name}`, declared as {type_name(declared)}"
                    raise TypeError(f"{subject}, cannot be {type_name(kind)}")
            self.overloads[key] = Kernel(self.function, self.key, self.module, self.options, types=chosen)
            self.overloads[key]._memo = self._memo
        return self.overloads[key]

    def instances(self) -> list[Kernel]:
        return list(self.overloads.values()) if self.is_generic else [self]

    # Programs.

    def compiled(self, form: Form) -> Compiled:
        if self._redefinitions != UserFunction.redefinitions:  # as in Warp, it calls a function's latest definition
            self._redefinitions = UserFunction.redefinitions
            self._memo = self._memo.without(lambda value: type(value) is UserFunction and value.is_redefined)
        key = form, _code_options(self.module.options), self._memo
        if (compiled := self._compiled.get(key)) is None:
            subject = Subject(self.function, self.key, self.types, form, Options(*key[1]))
            compiled = self._compiled[key] = Compiled(subject, self.module.options, self._memo)
        return compiled

    def declared_bytes(self, block_dim: int) -> int:
        if self.is_generic:
            raise TypeError(f"`{self.key}` is generic; ask about an instance from wp.overload")
        return self.compiled(Form(block_dim, MAX_TILED_RANK, tiled=True)).traced.program.kernels[0].declared_bytes

    def digest(self, block_dim: int) -> str:
        return fingerprint(self.compiled(Form(block_dim, MAX_TILED_RANK, tiled=True)).traced.program)

    def __tilec_programs__(self, options: ExportOptions) -> Iterator[ir.Program]:
        if options.constants:
            raise TypeError("a Warp kernel captures its constants; make one with other values by a factory function")
        chosen = self.instance(options.types) if options.types else self
        if chosen.is_generic:
            raise self._generic_error()
        for form in chosen._export_forms(options):
            yield (compiled := chosen.compiled(form)).forward_program
            if options.backward and chosen.option("enable_backward"):
                compiled.require_differentiable()
                yield compiled.differentiated()

    def _export_forms(self, options: ExportOptions) -> list[Form]:
        """Unless the rank is given: one axis for each coordinate of wp.tid(), or else its last one is the thread.

        By default a kernel gets a thread for each point where a block would only repeat its work: if it has no tile op,
        or makes tiles of its threads' values and no tile op's offset follows the point.
        """

        def flat(rank: int) -> Form:
            return Form(options.block_dim, rank, tiled=False, trusted=True, partial=True, huge=True)

        probe = self.compiled(Form(options.block_dim, MAX_TILED_RANK, tiled=True))
        used, is_flat = max(1, probe.traced.coordinates_used), options.launch == "flat"
        is_plain = options.launch is None and (
            not probe.has_tiles or (probe.traced.gathers_threads and not self.compiled(flat(used)).traced.checks)
        )
        launch, highest = ("flat", MAX_RANK) if is_flat or is_plain else ("tiled", MAX_TILED_RANK)
        if options.rank is not None and options.rank > highest:
            raise TypeError(f"a {launch} launch has at most {highest} axes, not {options.rank}")
        candidates = [options.rank] if options.rank else [used] if is_flat else [used, used - 1]
        ranks = [rank for rank in candidates if 1 <= rank <= highest] or [highest]
        return [
            flat(rank) if is_flat or (is_plain and rank >= used) else Form(options.block_dim, rank, tiled=True)
            for rank in ranks
        ]

    def _generic_error(self) -> GenericKernel:
        open_types = {name: kind for name, kind in self.types.items() if is_open(kind)}
        examples = [
            f'"{name}": ' + (f"wp.array{kind.ndim}d[float]" if isinstance(kind, ArrayType) else "float")
            for name, kind in open_types.items()
        ]
        example = f"{self.key}_f32 = tilec.export({self.key}, types={{{', '.join(examples)}}})"
        return GenericKernel(f"parameter `{next(iter(open_types))}` has type Any", example)


def kernel(
    f: Callable[..., Any] | None = None,
    *,
    enable_backward: bool | None = None,
    module: Any = None,
    module_options: Mapping[str, Any] | None = None,
    name: str | None = None,
    launch_bounds: Any = None,
    grid_stride: bool | None = None,
    cuda_max_registers: int | None = None,
    enable_cuda_smem_spilling: bool | None = None,
    cluster_dim: int | None = None,
    entry_point_abi: str | None = None,
) -> Any:
    """Make a kernel. `module="unique"` gives it a module of its own. tilec chooses bounds and registers."""

    def decorate(python_function: Callable[..., Any]) -> Kernel:
        function = captured(python_function)
        key = name or function.name
        if module_options and module != "unique":
            raise ValueError('module_options needs module="unique"; for a shared module, use wp.set_module_options')
        home = Module(key) if module == "unique" else as_module(module or python_function.__module__)
        home.options.update(module_options or {})
        options = {} if enable_backward is None else {"enable_backward": enable_backward}
        return Kernel(function, key, home, options)

    refused = "cluster_dim" if (cluster_dim or 1) != 1 else "entry_point_abi" * (entry_point_abi not in (None, "warp"))
    chosen = absent_decorator(f"wp.kernel({refused}=...)", "tilec chooses that itself") if refused else decorate
    return chosen if f is None else chosen(f)


def overload(kernel: Any, arg_types: Mapping[str, Any] | Sequence[Any] | None = None) -> Kernel:
    """The instance of a generic kernel for these types. As a decorator, it reads them off a stub of the same name."""
    if isinstance(kernel, Kernel):
        return kernel.instance(arg_types or {})
    stub = Function.of(kernel)
    if stub.annotations.get("return") not in (None, type(None)):
        raise TypeError(f"a kernel returns nothing, and so must the stub of `{stub.name}`")
    kernels = (each for each in as_module(kernel.__module__).kernels.values() if isinstance(each, Kernel))
    found = [each for each in kernels if getattr(each.function.python, "__qualname__", "") == kernel.__qualname__]
    if not isinstance(generic := sys._getframe(1).f_locals.get(stub.name, stub.enclosing.lookup(stub.name)), Kernel):
        if len(found) > 1:
            raise RuntimeError(
                f"@wp.overload found several kernels made from `{stub.name}`; pass the one that is meant"
            )
        if not found:
            raise TypeError(f"@wp.overload found no kernel called `{stub.name}`")
        (generic,) = found
    generic.instance({name: kind for name, kind in stub.annotations.items() if name != "return"})
    return generic
