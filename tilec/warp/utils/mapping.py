"""`wp.map`: apply a function to matching elements of arrays. Each combination of types gets a kernel such as

def map_elements(in0: array2d[float], in1: array[float], in2: float, out0: array2d[float]):
    i0, i1 = tid()
    (out0[i0, i1],) = as_tuple(function(in0[i0, 0], in1[i1], in2))
"""

from __future__ import annotations

import functools
import linecache
import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

import tilec.warp as wp
from tilec.frontend.memo import is_ours
from tilec.warp.host.copying import overlap
from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.elements import is_element_type
from tilec.warp.language.values.scalars import type_of
from tilec.warp.types import is_array, type_is_float, type_scalar_type, type_size
from tilec.warp.utils.operands import require, require_one_device, scalars


class _Operand(NamedTuple):
    type: Any
    indices: str = ""  # of an array's element, as text


def map(
    func: Callable[..., Any],
    *inputs: Any,
    out: Any = None,
    return_kernel: bool = False,
    block_dim: int | None = None,
    device: Any = None,
) -> Any:
    """Apply a builtin, a `@wp.func` or a Python function to arrays, which broadcast as in NumPy, and plain values.

    Returns `out`, or else a new array, or a list of them if the function has several results.
    """
    if not callable(func):
        raise TypeError(f"wp.map() needs a function first, not {type(func).__name__}")
    if not (arrays := [value for value in inputs if is_array(value)]):
        raise ValueError("wp.map() needs at least one array")
    shape, device = np.broadcast_shapes(*(each.shape for each in arrays)), device or arrays[0].device
    literal_types = _literal_types(func, arrays[0], len(inputs))
    operands = tuple(_operand(value, shape, kind) for value, kind in zip(inputs, literal_types, strict=True))
    is_fixed = is_ours(func)  # what a plain function reads may have changed since the last call
    function, dtypes = (_prepared if is_fixed else _prepared.__wrapped__)(func, operands, len(shape))
    if out is None:
        has_gradient = any(each.requires_grad for each in arrays)
        floats = [any(part.dtype.is_float for part in dtype._parts_) for dtype in dtypes]
        outputs = [wp.empty(shape, t, device, has_gradient and f) for t, f in zip(dtypes, floats, strict=True)]
    else:
        outputs = list(out) if isinstance(out, list | tuple) else [out]
        if [(each.shape, each.dtype) if is_array(each) else None for each in outputs] != [(shape, t) for t in dtypes]:
            raise TypeError(f"`out` must have the shape {shape}, and hold {', '.join(t.__name__ for t in dtypes)}")
    results = tuple(_operand(each, shape) for each in outputs)
    kernel = (_kernel if is_fixed else _current_kernel)(function, operands, len(shape), results)
    if return_kernel:
        return kernel
    safe = [wp.clone(value) if _is_spoilt(value, outputs) else value for value in inputs]
    wp.launch(kernel, shape, safe, outputs, device=device, block_dim=block_dim)
    return out if out is not None else outputs if len(outputs) > 1 else outputs[0]


def _is_spoilt(value: Any, outputs: Sequence[Any]) -> bool:
    """Whether one thread would write an element that another reads."""

    def clashes(out: Any) -> bool:
        if not overlap(*(getattr(each, "data", each) for each in (value, out))):
            return False
        if not (isinstance(value, wp.array) and isinstance(out, wp.array)):
            return True
        return (value.address, value.shape, value.strides) != (out.address, out.shape, out.strides)

    return is_array(value) and any(clashes(out) for out in outputs)


def _literal_types(func: Any, first: Any, count: int) -> list[Any]:
    """What a Python number becomes in each position: the declared type, or else that of the array's components."""
    own = type_scalar_type(first.dtype)
    if isinstance(func, wp.Function) and len(func.overloads) == 1:
        declared = [kind if is_element_type(kind) else own for kind in func.overloads[0].types.values()]
        return (declared + [own] * count)[:count]
    return [own] * count


def _operand(value: Any, shape: tuple[int, ...], literal_type: Any = None) -> _Operand:
    if is_array(value):
        axes = enumerate(value.shape, len(shape) - value.ndim)
        return _Operand(value.type, ", ".join(f"i{axis}" if extent == shape[axis] else "0" for axis, extent in axes))
    is_number = wp.types.type_is_scalar(literal_type)
    adapts = (type(value) is int and is_number) or (type(value) is float and type_is_float(literal_type))
    return _Operand(literal_type if adapts else type_of(value))


@functools.lru_cache(maxsize=256)
def _prepared(func: Any, operands: tuple[_Operand, ...], rank: int) -> tuple[Any, list[Any]]:
    """The function as a kernel calls it, and the types of its results, which a trial kernel reveals."""
    function = func if is_ours(func) else wp.func(func)
    dtypes: list[Any] = []

    def note(results: Any) -> None:
        if results is None:
            raise TypeError("the function of wp.map() must return a value")
        dtypes[:] = [type_of(result) for result in _as_tuple(results)]

    _written(function, operands, rank, (), note).declared_bytes(1)
    return function, dtypes


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _written(
    function: Any, inputs: Sequence[_Operand], rank: int, outputs: Sequence[_Operand], finish: Any = _as_tuple
) -> wp.Kernel:
    named = {f"in{n}": each for n, each in enumerate(inputs)} | {f"out{n}": each for n, each in enumerate(outputs)}
    elements = [f"{name}[{each.indices}]" if isinstance(each.type, ArrayType) else name for name, each in named.items()]
    arguments, targets = ", ".join(elements[: len(inputs)]), "".join(f"{each}, " for each in elements[len(inputs) :])
    lines = [
        f"def map_elements({', '.join(named)}):\n",
        f"    {', '.join(f'i{axis}' for axis in range(rank))} = tid()\n",
        f"    {targets}{'= ' * bool(targets)}as_tuple(function({arguments}))\n",
    ]
    file = f"<map {zlib.crc32(''.join(lines).encode()):08x}>"
    linecache.cache[file] = 0, None, lines, file
    names = {"__name__": __name__, "tid": wp.tid, "function": function, "as_tuple": finish}
    exec(compile("".join(lines), file, "exec"), names)
    names["map_elements"].__annotations__ = {name: each.type for name, each in named.items()}
    kernel: wp.Kernel = wp.kernel(names["map_elements"], module="unique")
    return kernel


_kernel = functools.lru_cache(maxsize=256)(_written)


def _current_kernel(function: Any, inputs: tuple[_Operand, ...], rank: int, outputs: tuple[_Operand, ...]) -> wp.Kernel:
    """It is evaluated at each call, and compiled only if no earlier one had the same meaning."""
    kernel = _written(function, inputs, rank, outputs)
    if not (known := _kernels_like(function.func.__code__, inputs, outputs, kernel.digest(1))):
        known.append(kernel)
    return known[0]


@functools.lru_cache(maxsize=256)
def _kernels_like(*key: Hashable) -> list[wp.Kernel]:
    return []


def array_cast(in_array: wp.array, out_array: wp.array, count: int | None = None) -> None:
    """Convert the elements, or a vector's first `count`. Arrays of different forms are matched scalar by scalar."""
    require_one_device(in_array, out_array)
    source, target = in_array, out_array
    if (source.ndim, source.dtype._layout_.shape) != (target.ndim, target.dtype._layout_.shape):
        count = count and count * type_size(source.dtype)
        source, target = (scalars(each, (each.size * type_size(each.dtype),)) for each in (source.contiguous(), target))
    count = source.size if count is None else count
    if source.ndim == 1:
        require(0 <= count <= min(source.size, target.size), f"an array lacks {count} elements")
        source, target = source[:count], target[:count]
    require((count, source.shape) == (source.size, target.shape), "arrays of several axes are cast whole, to one shape")
    map(target.dtype, source, out=target)
