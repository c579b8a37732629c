"""Programs, macros, the types of parameters, and sizes."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend import Function, current, fault, is_scalar
from tilec.tilelang.language.builtins.nodes import substituted
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.aliases import alias, at_address
from tilec.tilelang.language.values.parameters import Argument, Pointer, TensorType
from tilec.tilelang.language.values.scalars import DataType, Scalar, Symbol, as_ir, as_shape, convert, describe, wrap
from tilec.tilelang.language.values.tensors import Element, Tensor, Variable
from tilec.tilelang.language.values.trace import Trace, builder, launch, trace
from tilec.tilelang.lowering.program import PrimFunc

GROUP = "Declarations"
LANGUAGE.add("Var", Symbol, GROUP)
LANGUAGE.add("PrimExpr", Scalar, GROUP, "The class of run-time scalars.")
LANGUAGE.add("PrimFunc", PrimFunc, GROUP)


@builtin(GROUP)
def prim_func(func: Callable[..., Any] | None = None, *, private: bool = False, check_well_formed: bool = True) -> Any:
    """Evaluate a function, whose parameters are annotated as tensors or scalars, into a program."""
    if func is None:
        return prim_func
    function = Function.of(func)
    return PrimFunc(function, Trace(function.name), {})


@builtin(GROUP)
class Ref:
    """As the annotation of a macro's parameter: pass a variable or an element by reference."""

    def __class_getitem__(cls, dtype: Any) -> type[Ref]:
        return cls


class Macro:
    def __init__(self, func: Callable[..., Any]) -> None:
        self.function = Function.of(func)
        self.__name__, self.__doc__ = self.function.name, self.function.doc

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else lambda *args, **kwargs: self(instance, *args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace()
        arguments = self.function.arguments(*args, **kwargs)
        return current().inline(self.function, {name: self._pass(name, value) for name, value in arguments.items()})

    def _pass(self, name: str, value: Any) -> Any:
        written = self.function.written_annotations.get(name)  # not evaluated, as the others may be for checkers only
        if written is not Ref and not (isinstance(written, str) and re.match(r"(\w+\.)*Ref\b", written)):
            return current().dialect.settle(value.load() if isinstance(value, Variable) else value, name)
        if not isinstance(value, Element):
            raise TypeError(f"`{name}` is a T.Ref, so it needs a variable or an element, but got {describe(value)}")
        return Variable(value.tensor, [builder().let(index) for index in value.indices])


@builtin(GROUP, "inline")
def macro(func: Callable[..., Any] | None = None) -> Any:
    """A function that is inlined at each call. Scalars pass by value, and tensors by reference."""
    return macro if func is None else Macro(func)


@builtin(GROUP)
def meta_class(cls: type) -> type:
    """Make a macro of each method of a class that stores to an element."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("__"):
            subscripts = (node for node in ast.walk(Function.of(method).node) if isinstance(node, ast.Subscript))
            if any(isinstance(node.ctx, ast.Store) for node in subscripts):
                setattr(cls, name, Macro(method))
    return cls


class _TensorAnnotation:
    """`T.Tensor(shape, dtype)`, which may also be spelt with square brackets."""

    def __call__(
        self, shape: Any = (), dtype: Any = "float32", data: Any = None, strides: Any = None, **hints: Any
    ) -> Any:
        if unknown := hints.keys() - {"scope", "align", "offset_factor", "buffer_type"}:
            raise TypeError(f"a tensor type has no `{min(unknown)}`")
        if data is not None:
            return make_tensor(data, shape, dtype, strides)
        return TensorType(as_shape(shape), DataType(dtype), None if strides is None else as_shape(strides))

    def __getitem__(self, key: Any) -> Any:
        has_parts = isinstance(key, tuple) and key and (isinstance(key[0], tuple | list) or isinstance(key[-1], str))
        return self(*key) if has_parts else self(key)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def __or__(self, other: Any) -> _TensorAnnotation:
        return self

    __ror__ = __or__


class _StridedAnnotation(_TensorAnnotation):
    def __call__(  # type: ignore[override]
        self, shape: Any, strides: Any, dtype: Any = "float32", scope: Any = None, *, data: Any = None
    ) -> Any:
        return super().__call__(shape, dtype, data, strides)


LANGUAGE.add("Tensor", _TensorAnnotation(), GROUP, "The type of a global tensor, usually dense.", ("Buffer",))
LANGUAGE.add("StridedTensor", _StridedAnnotation(), GROUP, "The type of a global tensor with these strides.")
for _scope in ("Shared", "Fragment", "Local"):
    LANGUAGE.add(f"{_scope}Buffer", _TensorAnnotation(), GROUP, "An unchecked annotation for a macro's parameter.")


def _one_or_many(names: str, make: Callable[[str], Any]) -> Any:
    made = tuple(make(name) for name in re.split(r"[,\s]+", names) if name)
    if not made:
        raise ValueError("a size needs a name")
    return made if len(made) > 1 else made[0]


@builtin(GROUP, "symbolic")
def dynamic(name: str, dtype: Any = "int32") -> Any:
    """Sizes that are read from the arguments' shapes or strides at each launch; one for each name in the string."""
    return _one_or_many(name, lambda one: Symbol(one, dtype))


@builtin(GROUP)
def const(name: str, dtype: Any = "int32") -> Any:
    """In an eager function, compile-time sizes: each is the first extent or stride that is just that name."""
    state = trace()
    if state.constants is None:
        hint = "for a run-time size use T.dynamic"
        raise CompileError("T.const belongs in a function under `tilelang.jit`", hint=hint)

    known = state.constants

    def size(one: str) -> Any:
        if not state.is_survey and one not in known:
            raise CompileError(f"`{one}` must be declared before the first T.Kernel")
        return known.get(one, Symbol(state.placeholders.setdefault(one, Symbol(one, dtype).expr)))

    return _one_or_many(name, size)


@builtin(GROUP)
def empty(*shape: Any, dtype: Any = None) -> Tensor:
    """An output that each call allocates, zeroed if it is read or added to. The function must return it."""
    if dtype is None and len(shape) > 1 and not is_scalar(shape[-1]):
        shape, dtype = shape[:-1], shape[-1]
    declared = TensorType(as_shape(shape[0] if len(shape) == 1 else shape), DataType(dtype or "float32"))
    output = declared.declare("", builder().location)
    trace().outputs.append(output.buffer)
    return output


@builtin(GROUP, "match_buffer", "make_tensor_from_addr")
def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None, **hints: Any) -> Tensor:
    """A tensor laid over an address, such as a `T.ptr` parameter or element, or over another tensor's `.data`."""
    if unknown := hints.keys() - {"storage_scope", "scope", "align", "offset_factor"}:
        raise TypeError(f"T.make_tensor takes no `{min(unknown)}`")
    if {hints.get("storage_scope", "global"), hints.get("scope", "global")} != {"global"} and isinstance(ptr, Scalar):
        raise NotImplementedError("a tensor at an address must be in global memory")
    if isinstance(ptr, Tensor):
        return alias(ptr, shape, dtype, strides)
    declared = TensorType(as_shape(shape), DataType(dtype), None if strides is None else as_shape(strides))
    if isinstance(ptr, Pointer) and ptr.tensor is None and trace().launch is None:
        ptr.tensor = declared.declare(ptr.name, builder().location)
        return ptr.tensor
    if isinstance(ptr, Pointer) and isinstance(ptr.tensor, Argument):
        return alias(ptr.tensor, shape, dtype, strides)
    if not isinstance(ptr, Scalar) or ptr.expr.dtype not in (ir.i64, ir.u64):
        raise TypeError(f"T.make_tensor needs a T.ptr or a 64-bit address, but got {describe(ptr)}")
    launch("a tensor at a computed address")
    return at_address(ptr.expr, declared.dtype, declared.extents, declared.steps)


@builtin(GROUP)
def isnullptr(x: Any) -> Any:
    """Whether the call has passed None for a tensor or a pointer, or whether an address is 0."""
    if not isinstance(x, Tensor | Pointer):
        return wrap(as_ir(x)) == 0
    is_passed = x.name in trace().params and (isinstance(x, Pointer) or x.buffer.scope is ir.Scope.GLOBAL)
    return wrap(trace().null_tests.setdefault(x.name, ir.Var(f"{x.name}_is_none", ir.boolean))) if is_passed else False


@builtin(GROUP)
def let(var: Any, value: Any, body: Any = None) -> Any:
    """Give its value to a scalar that was declared by calling a dtype with no arguments; or only within `body`."""
    if body is not None:
        return substituted(body, [(var, value)])
    if not isinstance(var, Symbol):
        raise fault(TypeError, f"T.let needs a declared scalar, not {describe(var)}", hint="write `name = value`")
    builder().emit(ir.Let(var.expr, convert(value, var.expr.dtype)))
    trace().algebra.define(var.expr, convert(value, var.expr.dtype))
