"""Allocations, and views of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilec import ir
from tilec.canonicalize.assumptions import Fits
from tilec.diagnostics import UnsupportedError
from tilec.frontend import fault
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.aliases import Reshaped, alias, in_vectors
from tilec.tilelang.language.values.parameters import TensorType
from tilec.tilelang.language.values.scalars import DataType, as_shape, convert, describe, show_shape
from tilec.tilelang.language.values.tensors import Extent, Tensor, Variable, in_lanes
from tilec.tilelang.language.values.trace import builder, launch, require_block, trace
from tilec.tilelang.language.values.vectors import VectorVariable

GROUP = "Storage"
MAX_TILE_BYTES = 2**22
BUILT_ROOM = 48 << 10  # bytes, for a tile of run-time size where the calls are not known
SCOPES = {
    "shared": ir.Scope.SHARED, "shared.dyn": ir.Scope.SHARED, "local.fragment": ir.Scope.FRAGMENT,
    "local": ir.Scope.LOCAL, "local.var": ir.Scope.LOCAL,
}  # fmt: skip


def allocate(shape: Any, dtype: Any, scope_name: str) -> Tensor:
    if scope_name not in SCOPES:
        raise UnsupportedError(f"the scope `{scope_name}` is not supported by tilec")
    scope, extents, dtype = SCOPES[scope_name], as_shape(shape), DataType(dtype)
    opened = launch("an allocation on the chip")
    if scope is not ir.Scope.LOCAL:
        require_block(f"allocating a {scope.value} tile")
    sizes = [extent for extent in extents if isinstance(extent, int)]
    if len(sizes) < len(extents) and scope is ir.Scope.SHARED:
        return _of_run_time_size(extents, dtype)
    if len(sizes) < len(extents):
        message = f"the shape of a {scope.value} tile must be known while compiling, but it is {show_shape(extents)}"
        raise UnsupportedError(message, hint="allocate a tile of a fixed size, and loop over the tensor")
    size = -(-math.prod(sizes) * dtype.bits * dtype.lanes // 8)
    if size > MAX_TILE_BYTES:
        found = f"{show_shape(sizes)} of {dtype} is {size:,}"
        raise fault(ValueError, f"a tile holds at most {MAX_TILE_BYTES:,} bytes, but {found}")
    opened.shared_bytes += size if scope is ir.Scope.SHARED else 0
    element, counts = dtype.with_lanes(1), in_lanes(dtype, sizes)[0]
    buffer = builder().alloc("", element.stored, counts if size else [1] * len(counts), scope)  # type: ignore[arg-type]
    return in_vectors(Tensor(buffer, element, counts), dtype, sizes)


def _of_run_time_size(extents: Sequence[Extent], dtype: DataType) -> Tensor:
    """A view of a flat tile, whose room the launcher checks."""
    state, element = trace(), dtype.with_lanes(1)
    extents = ir.substitute(tuple(extents), state.algebra.values)
    tensors = [getattr(param, "tensor", None) or param for param in state.params.values()]
    given = [(p.buffer.shape, p.buffer.strides) if isinstance(p, Tensor) else p.expr for p in tensors]
    if ir.find(extents, ir.Load) or not set(ir.find(extents, ir.Var)) <= set(ir.find(tuple(given), ir.Var)):
        message = f"the shape of a shared tile must be known at the launch, but it is {show_shape(extents)}"
        raise UnsupportedError(message, hint="it may use dynamic sizes and scalar parameters")
    counts = in_lanes(dtype, extents)[0]
    flat = builder().alloc("", element.stored, [BUILT_ROOM * 8 // dtype.bits], ir.Scope.SHARED)
    bits = math.prod((ir.cast(count, ir.i64) for count in counts), start=ir.const(dtype.bits, ir.i64))
    launch("a tile").requires.append(Fits(ir.ceil_div(bits, 8), flat))
    return in_vectors(Reshaped(Tensor(flat, element), element, counts), dtype, extents)


@builtin(GROUP)
def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Tensor:
    """A tile in shared memory, uninitialised. Its shape may use dynamic sizes and scalar parameters."""
    return allocate(shape, dtype, scope)


@builtin(GROUP)
def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Tensor:
    """A tile spread over the registers of the block's threads, uninitialised."""
    return allocate(shape, dtype, scope)


@builtin(GROUP)
def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Tensor:
    """An array of each thread's own, uninitialised."""
    return allocate(shape, dtype, scope)


@builtin(GROUP)
def alloc_var(dtype: Any, *args: Any, scope: str = "local.var", init: Any = None) -> Variable | VectorVariable:
    """A mutable scalar of each thread's own, which starts at `init` or zero."""
    values = [arg for arg in (*args, init) if not isinstance(arg, str) and arg is not None]
    if len(values) > 1 or len(args) > 2:
        raise TypeError("alloc_var() takes a dtype, one initial value and a scope")
    scope = next((arg for arg in args if isinstance(arg, str)), scope)
    if (dtype := DataType(dtype)).lanes > 1:
        vector = VectorVariable(alloc_var(dtype.with_lanes(1), scope=scope) for _ in range(dtype.lanes))
        vector.store(values[0] if values else 0)
        return vector
    initial = convert(values[0] if values else 0, dtype.stored)
    variable = Variable(allocate((), dtype, scope), ())
    variable.tensor.store((), initial)
    return variable


@builtin(GROUP)
def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> Tensor:
    """Scratch in global memory, which the launcher supplies. It is zeroed if its first use reads or adds to it."""
    declared = TensorType(as_shape(shape), DataType(dtype))
    element, extents = declared.dtype.with_lanes(1), in_lanes(declared.dtype, declared.extents)[0]
    trace().workspaces.append(buffer := ir.workspace("", element.stored, extents, builder().location))
    return in_vectors(Tensor(buffer, element), declared.dtype, declared.extents)


@builtin(GROUP)
def view(src: Any, shape: Any = None, dtype: Any = None, strides: Any = None) -> Tensor:
    """The same bytes under another shape or dtype."""
    if not isinstance(src, Tensor):
        raise TypeError(f"only a whole tensor can be viewed, not {describe(src)}")
    return alias(src, shape, dtype, strides)


@builtin(GROUP)
def reshape(src: Any, shape: Any) -> Tensor:
    """The same elements, in row-major order, under another shape."""
    return view(src, shape)
