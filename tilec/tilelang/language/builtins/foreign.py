"""Calls of CUDA's own functions and of the user's C++, and the addresses that they take."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.codegen.expressions import string_literal
from tilec.frontend.foreign import Operands, prelude, reaching_all_memory
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.effects import as_expression
from tilec.tilelang.language.values.parameters import Pointer
from tilec.tilelang.language.values.pointers import Address, Handle
from tilec.tilelang.language.values.scalars import DataType, Scalar, as_index, as_ir, describe, wrap
from tilec.tilelang.language.values.tensors import Element, Stepped, Tensor, region_of
from tilec.tilelang.language.values.trace import builder, launch, trace
from tilec.tilelang.language.values.vectors import Elements
from tilec.tilelang.linking import linked_call

GROUP = "Foreign functions"
MASKS = {"r": 1, "w": 2, "rw": 3, "wr": 3}


@builtin(GROUP)
def import_source(source: str | None = None) -> None:
    """Add C++ for this program's `T.call_extern` to call."""
    if not isinstance(source, str | None):
        raise TypeError(f"the source must be a string of C++, not {describe(source)}")
    if source:
        trace().sources.setdefault(ir.Snippet(source, builder().location))


@builtin(GROUP)
def call_extern(*args: Any, dtype: Any = None, span: Any = None) -> Any:
    """`call_extern(dtype, name, ...)` calls a function of CUDA's or of the user's. With "handle" it may be void."""
    return _call(args, dtype, is_pure=False)


@builtin(GROUP)
def call_pure_extern(*args: Any, dtype: Any = None, span: Any = None) -> Any:
    """The same, with a promise that the call may be dropped if nothing needs its result."""
    return _call(args, dtype, is_pure=True)


def _call(given: tuple[Any, ...], dtype: Any, is_pure: bool) -> Any:
    opened, build = launch("a foreign call"), builder()
    given = given if dtype is None else (dtype, *given)
    if len(given) < 2 or not isinstance(given[1], str) or not given[1].strip():
        raise TypeError("a foreign call takes the type of its result, the function's name, and then its arguments")
    dtype, name, *args = given
    kind = None if dtype in ("void", "") else DataType(dtype)
    if kind is not None and kind.lanes > 1:
        raise NotImplementedError(f"a foreign function can't return {kind}; have it write through a pointer")
    operands = Operands()
    code = f"{name}({', '.join(_passed(arg, operands) for arg in args)})"
    result = None if kind is None else ir.Var("", kind.stored)
    op = ir.Foreign(name, tuple(operands.args), result, code=code, sources=(prelude("tilelang.cuh", opened.threads),))
    op = op.replace(declared=ir.ForeignEffects(pure=is_pure), location=build.location)
    if any(isinstance(arg, Pointer) or (isinstance(arg, Handle) and not arg.sources) for arg in args):
        op = reaching_all_memory(op)
    op = linked_call(op, [source.text for source in trace().sources])
    guard = ir.all_of(arg.guard for arg in args if isinstance(arg, Address))
    if kind == "ptr" and (address := _emit(op, guard)) is not None:
        return Handle(address.expr, tuple(arg for arg in op.args if isinstance(arg, ir.Pointer)))
    return as_expression(lambda: _emit(op, guard))


def _emit(op: ir.Foreign, guard: ir.Expr) -> Scalar | None:
    """A call that is not made gives 0."""
    build = builder()
    if guard == ir.TRUE or op.result is None:
        with build.when(guard):
            build.emit(op)
        return None if op.result is None else wrap(op.result)
    kept = build.variable("", ir.const(0, op.result.dtype))
    with build.when(guard):
        build.emit(op)
        build.store(kept, op.result)
    return wrap(build.let(kept.load()))


def _passed(arg: Any, operands: Operands) -> str:
    if isinstance(arg, Pointer):
        return f"(void*){operands.value(arg.expr)}" if arg.tensor is None else _passed(arg.tensor, operands)
    if isinstance(arg, Tensor):
        return _start(arg).passed(operands)
    if isinstance(arg, Address | Handle):
        return arg.passed(operands)
    return string_literal(arg) if isinstance(arg, str) else operands.value(as_ir(arg))


def _start(of: Any) -> Address:
    region, build = region_of(of.lanes[0] if isinstance(of, Elements) else of, "what an address is taken of"), builder()
    tensor, starts = region.tensor, region.starts
    if isinstance(tensor, Stepped):
        starts, tensor = tuple(tensor.in_base(starts)), tensor.base
    indices = tuple(build.let(index) if ir.find(index, ir.Load) else index for index in starts)
    return Address(tensor, indices, region.dtype, is_guarded=isinstance(of, Element | Elements))


def _writes(mask: Any) -> bool:
    if MASKS.get(mask, mask) not in MASKS.values():
        raise ValueError(f'the access must be "r", "w" or "rw", or 1, 2 or 3, and not {mask!r}')
    return bool(MASKS.get(mask, mask) & MASKS["w"])


@builtin(GROUP)
def address_of(obj: Any, span: Any = None) -> Address:
    """A pointer to an element, or to the first of a tensor. A function may read and write anywhere in that tensor."""
    return _start(obj)


@builtin(GROUP)
def access_ptr(
    base: Any,
    access_type: str | int = "r",
    *extents: Any,
    offset: Any = 0,
    extent: Any = None,
    ignore_last_ndim: int = 0,
) -> Address:
    """The same, and with "r" a promise that nothing is written through it. No extent is relied on."""
    return replace(_start(base), writes=_writes(access_type)).advanced(as_index(offset, "the offset"))


@builtin(GROUP)
def type_annotation(dtype: Any) -> DataType:
    """The first argument of `T.tvm_access_ptr`."""
    return DataType(dtype)


@builtin(GROUP)
def tvm_access_ptr(ptype: Any, data: Any, offset: Any, extent: Any, rw_mask: str | int) -> Address:
    """A pointer so many elements of `ptype` into a tensor's `data`."""
    start, dtype, steps = (
        replace(_start(data), writes=_writes(rw_mask)),
        DataType(ptype),
        as_index(offset, "the offset"),
    )
    if dtype == start.pointee:
        return start.advanced(steps)
    return replace(start, pointee=dtype, bytes_on=ir.cast(steps, ir.i64) * (dtype.bits * dtype.lanes) // 8)


@builtin(GROUP)
def handle_add_byte_offset(handle: Any, offset: Any) -> Address | Handle:
    """A `void*` so many bytes further on."""
    distance = builder().let(ir.cast(as_index(offset, "the offset"), ir.i64))
    if isinstance(handle, Handle):
        return replace(handle, number=handle.number + distance)
    if isinstance(handle, Pointer) and handle.tensor is None:
        return Handle(handle.expr + distance, ())
    start = handle if isinstance(handle, Address) else _start(getattr(handle, "tensor", None) or handle)
    return replace(start, pointee=None, bytes_on=distance if start.bytes_on is None else start.bytes_on + distance)
