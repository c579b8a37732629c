"""Evaluate a function into a `PrimFunc`, and turn that into a program for the back end."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tilec import ir
from tilec.autodiff import differentiate
from tilec.build.exports import ExportOptions
from tilec.build.faults import PASSED_OVER
from tilec.build.pickling import PicklesByName
from tilec.diagnostics import CompileError, InternalError, UnsupportedError
from tilec.frontend import Function, Stage, fault, located
from tilec.frontend.registry import Refused
from tilec.frontend.snapshot import Snapshot
from tilec.tilelang.language.syntax.control import version_of
from tilec.tilelang.language.syntax.rules import TileLang
from tilec.tilelang.language.syntax.scoping import Again, Plan
from tilec.tilelang.language.values.parameters import Argument, Pointer, declare, is_run_time
from tilec.tilelang.language.values.scalars import Symbol, describe
from tilec.tilelang.language.values.trace import Trace
from tilec.tilelang.linking import linked
from tilec.tilelang.lowering.absence import Demand, requiring_none_of, without
from tilec.tilelang.lowering.nibbles import pack_nibbles
from tilec.tilelang.lowering.outputs import with_cleared_outputs
from tilec.tilelang.lowering.overlap import with_early_starts
from tilec.tilelang.lowering.reads import ReadKeeper
from tilec.tilelang.lowering.script import script
from tilec.tilelang.transform import configured


def evaluate(function: Function, trace: Trace, arguments: Mapping[str, Any]) -> tuple[Any, ir.Block]:
    """The function's result, and what it emitted outside any kernel. Parameters not in `arguments` are declared."""
    plan, outside = Plan(), Snapshot({**arguments, function.name: function}, version_of, draws=True)
    while True:
        try:
            return _evaluate_once(function, trace, arguments, plan)
        except Again as again:
            if not all(place.is_first_filled() for _, place in outside.changes()):
                raise again.refusal from None
            trace.restart()


def _evaluate_once(function: Function, trace: Trace, arguments: Mapping[str, Any], plan: Plan) -> tuple[Any, ir.Block]:
    arguments = dict(arguments)
    for name in function.signature.parameters:
        annotation, location = function.annotations.get(name), function.parameter_location(name)
        if is_run_time(annotation):
            try:
                arguments[name] = trace.params[name] = declare(name, annotation, location)  # type: ignore[arg-type]
            except Exception as error:
                raise located(error, location) from None
        elif name in arguments:
            trace.undeclared.add(name)
        else:
            hint = f"write `{name}: T.Tensor(shape, dtype)` or `{name}: T.int32`"
            message = f"the parameter `{name}` needs a tensor or scalar type"
            raise fault(TypeError, message, hint=hint, location=location)
    with trace.active(), Stage(TileLang(plan), ReadKeeper()) as stage:
        return stage.inline(function, arguments), stage.build.finish()


class PrimFunc(PicklesByName):
    """A TileLang program: parameters, and kernels that are launched in order."""

    def __init__(self, function: Function, trace: Trace, arguments: Mapping[str, Any]) -> None:
        self._is_faulty = False
        try:
            result, self._strays = evaluate(function, trace, arguments)
        except CompileError as error:
            if (faults := PASSED_OVER.get()) is None:
                raise
            faults.append(error)
            result, self._strays, self._is_faulty, trace = None, (), True, Trace(function.name)
        self.__name__, self.__doc__, self.location, self._trace = function.name, function.doc, function.location, trace
        inputs = [trace.params[name] for name in function.signature.parameters if name in trace.params]
        outputs = self._returned(result)
        self.pointers = {param.name for param in inputs if isinstance(param, Pointer)}
        self.params: list[Argument | Symbol] = [getattr(param, "tensor", None) or param for param in inputs] + outputs
        self.returned = list(range(len(inputs), len(self.params)))
        self.host_mapped, self.null_tests = trace.host_mapped, trace.null_tests
        self.attrs: dict[str, Any] = {"global_symbol": function.name}

    body = Refused("PrimFunc.body", "tilec is not built on TVM")

    @property
    def buffer_map(self) -> dict[Argument, Argument]:
        return {param: param for param in self.params if isinstance(param, Argument)}

    def with_attr(self, attr_key_or_dict: str | Mapping[str, Any], attr_value: Any = None) -> PrimFunc:
        """A copy. "global_symbol" renames it, and other attributes are only kept."""
        result, is_one = object.__new__(PrimFunc), isinstance(attr_key_or_dict, str)
        vars(result).update(vars(self), _trace=copy.copy(self._trace))
        result.attrs = {**self.attrs, **({attr_key_or_dict: attr_value} if is_one else attr_key_or_dict)}  # type: ignore
        result.__name__ = name = str(result.attrs["global_symbol"])
        if not name.isidentifier():
            raise ValueError(f"a program's name must be an identifier, not {name!r}")
        renamed = (kernel.replace(name=kernel.name.replace(self.__name__, name, 1)) for kernel in self._trace.kernels)
        result._trace.kernels = list(renamed)
        return result

    with_attrs = with_attr

    def _returned(self, result: Any) -> list[Any]:
        returned = list(result) if isinstance(result, tuple | list) else [] if result is None else [result]
        for position, value in enumerate(returned):
            if not (isinstance(value, Argument) and value.buffer in self._trace.outputs):
                message = f"only tensors from T.empty can be returned, but this returns {describe(value)}"
                raise fault(TypeError, message, location=self.location)
            if any(value is earlier for earlier in returned[:position]):
                raise fault(ValueError, f"`{value.name}` is returned twice", location=self.location)
            value.buffer.name = value.name or "output"
        for output in self._trace.outputs:
            if not any(value.buffer is output for value in returned):
                message = f"`{output.name}` comes from T.empty, so it must be returned"
                raise CompileError(message, output.location, hint="for scratch memory use T.alloc_global")
        return returned

    def outputs(self, out_idx: int | Sequence[int] | None) -> list[int]:
        """The positions of the parameters that a call allocates and returns."""
        wanted = [] if out_idx is None or self._is_faulty else [out_idx] if isinstance(out_idx, int) else list(out_idx)
        if wanted and self.returned:
            raise fault(ValueError, "`out_idx` can't be combined with T.empty", location=self.location)
        for index in wanted:
            if not -len(self.params) <= index < len(self.params) or not isinstance(self.params[index], Argument):
                message = f"`out_idx` has {index}, but that is not a tensor among the {len(self.params)} parameters"
                raise fault(ValueError, message, location=self.location)
        return [index % len(self.params) for index in wanted] or self.returned

    def program(self, outputs: Sequence[int], pass_configs: Mapping[str, Any] | None = None) -> ir.Program:
        return self.program_without((), outputs, pass_configs)[0]

    def program_without(
        self,
        absent: Collection[str],
        outputs: Sequence[int],
        pass_configs: Mapping[str, Any] | None,
        is_built: bool = False,
    ) -> tuple[ir.Program, list[Demand]]:
        """For the calls that pass None for these parameters."""
        if self._strays:
            hint = "the launcher only starts kernels; move this inside one"
            raise UnsupportedError("this runs outside any T.Kernel", self._strays[0].location, hint=hint)
        configs = {**self._trace.pass_configs, **(pass_configs or {})}
        buffers = [param.buffer for param in self.params if isinstance(param, Argument)]
        symbols = ir.find(tuple((buffer.shape, buffer.strides) for buffer in buffers), ir.Var)
        sizes = tuple(dict.fromkeys(symbol for symbol in symbols if symbol.dtype is ir.i32))
        kernels = tuple(configured(kernel, configs).replace(sizes=sizes) for kernel in self._trace.kernels)
        for scalar in self.params:
            if isinstance(scalar, Symbol) and (wider := scalar.expr.dtype.computed_in):
                message = f"the scalar parameter `{scalar.name}` can't be a {scalar.expr.dtype}"
                raise UnsupportedError(message, self.location, hint=f"pass it as {wider}, and cast it in the kernel")
        params = tuple(_param(param, position in outputs) for position, param in enumerate(self.params))
        workspaces, doc = tuple(self._trace.workspaces), self.__doc__ or ""
        program = ir.Program(
            self.__name__, "tilelang", params, kernels, None, workspaces, doc=doc, location=self.location
        )
        tests = {var: ir.const(name in absent) for name, var in self.null_tests.items()}
        program = ir.substitute(program, tests)
        program, demands = without(program, absent, tests_floats=not is_built) if absent else (program, [])
        program = linked(program, self._trace.sources, configs)
        program = self._solve_sizes(with_early_starts(pack_nibbles(with_cleared_outputs(program))))
        try:
            ir.verify(program)
        except InternalError as error:
            if "outside its scope" not in error.message:
                raise
            hint = "a value ends with the block that made it, and a T.dynamic size must be in some tensor's shape"
            raise CompileError(error.message, error.location or self.location, hint=hint) from None
        return program, demands

    def _solve_sizes(self, program: ir.Program) -> ir.Program:
        """The launcher learns a size from an extent that is just that size. For an extent `3 * n + 1`, make it so.

        It must then also check that the extent leaves no remainder.
        """
        inputs = [param.buffer for param in program.params if isinstance(param, ir.ArrayParam) and not param.output]
        scalars = [param.symbols[0] for param in program.params if isinstance(param, ir.ScalarParam)]
        bound = {size for buffer in inputs for size in buffer.shape + buffer.strides if isinstance(size, ir.Var)}
        bound.update(scalars)
        solved: dict[ir.Node, ir.Node] = {}
        extents: dict[tuple[ir.Buffer, int], ir.Var] = {}
        exact: list[ir.Expr] = []
        for buffer in inputs:
            for axis, extent in enumerate(buffer.shape):
                line = None if isinstance(extent, int) else self._trace.algebra.linear(extent)
                if line and isinstance(line[0], ir.Var) and line[0] not in bound and line[0] not in solved:
                    symbol, factor, offset = line
                    extents[buffer, axis] = ir.Var(f"{buffer.name}_shape{axis}", symbol.dtype)
                    solved[symbol] = (extents[buffer, axis] - offset) // factor
                    exact += [ir.call("eq", (extents[buffer, axis] - offset) % factor, 0)] * (abs(factor) > 1)
        outputs = [param.buffer for param in program.params if isinstance(param, ir.ArrayParam) and param.output]
        dense = [param.buffer for param in program.params if isinstance(param, ir.ArrayParam) and param.dense]
        copies: dict[ir.Node, ir.Node] = {}
        for buffer in (*inputs, *outputs, *program.workspaces):
            sizes = enumerate(ir.substitute(buffer.shape, solved))
            shape = tuple(extents.get((buffer, axis), size) for axis, size in sizes)
            strides = ir.substitute(buffer.strides, solved)
            if buffer in outputs and buffer in dense:
                solved |= dict(zip(buffer.strides, strides := ir.dense_strides(shape), strict=True))
            for symbol in set(ir.find((shape, strides), ir.Var)) - bound - set(extents.values()):
                message = f"the size `{symbol}` of `{buffer.name}` can't be learnt from the arguments"
                raise CompileError(message, buffer.location, hint="make it an extent or a stride of some input")
            copies[buffer] = buffer.replace(shape=shape, strides=strides)
        kernels = tuple(kernel.replace(requires=(*kernel.requires, *exact)) for kernel in program.kernels)
        return ir.substitute(program.replace(kernels=kernels), solved | copies)

    def script(self) -> str:
        """Its IR, spelt much as TileLang is. The text is not a stable format."""
        return script(self.__name__, self.params, self._trace.kernels)

    __str__ = script

    def show(self) -> None:
        print(self.script())

    def __tilec_programs__(self, options: ExportOptions) -> Iterable[ir.Program]:
        return self.exported(self.returned, None, options)

    def optional(self, outputs: Collection[int]) -> set[str]:
        """The parameters that may be None."""
        inputs = (param for position, param in enumerate(self.params) if position not in outputs)
        return {param.name for param in inputs if isinstance(param, Argument)} | self.pointers

    def exported(
        self, outputs: Sequence[int], pass_configs: Mapping[str, Any] | None, options: ExportOptions
    ) -> list[ir.Program]:
        """Its only constants are tensors and pointers that are None, which the built kernel then lacks."""
        absent = {name for name, value in options.constants.items() if value is None} & self.optional(outputs)
        if options.types or options.constants.keys() - absent or options.rank is not None or options.launch == "flat":
            refused = "types=, launch= or rank=, and no constants= but None for a tensor"
            raise TypeError(f"`{self.__name__}` sets its own types and grid: it takes no {refused}")
        program = requiring_none_of(*self.program_without(absent, outputs, pass_configs, is_built=True))
        return [program, differentiate(program)] if options.backward else [program]


def _param(param: Argument | Symbol, output: bool) -> ir.ArrayParam | ir.ScalarParam:
    if isinstance(param, Symbol):
        return ir.ScalarParam(param.name, (param.expr,))
    return ir.ArrayParam(param.buffer, output, dense=param.declared.steps is None)
