"""Questions that a macro may ask of a tensor, a slice or an element: TileLang's `utils.language`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilec import ir
from tilec.tilelang.language.values.scalars import DataType, as_index
from tilec.tilelang.language.values.tensors import Region, region_of
from tilec.tilelang.language.values.trace import trace


def _region(buffer: Any) -> Region:
    return region_of(buffer, "the argument")


def _is_in(scope: ir.Scope | None) -> Callable[..., bool]:
    return lambda buffer, allow_dynamic=True: _region(buffer).scope is scope


is_global, is_local, is_fragment = map(_is_in, (ir.Scope.GLOBAL, ir.Scope.LOCAL, ir.Scope.FRAGMENT))
is_shared = is_shared_dynamic = _is_in(ir.Scope.SHARED)
is_tensor_memory = _is_in(None)


def is_full_region(buffer_region: Any) -> bool:
    region = _region(buffer_region)
    return all(map(trace().algebra.equal, region.extents, region.tensor.extents))


def retrieve_shape(obj: Any) -> list[Any]:
    return _region(obj).shape


def retrieve_stride(obj: Any) -> list[Any]:
    return _region(obj).tensor.strides


def retrieve_dtype(obj: Any) -> DataType:
    return _region(obj).dtype


def array_reduce(array: Sequence[Any]) -> Any:
    return math.prod(array)


def get_buffer_elems(buffer: Any) -> Any:
    return math.prod(retrieve_shape(buffer))


def bits_product(shape: Sequence[Any], dtype: Any) -> Any:
    return math.prod(shape) * DataType(dtype).bits


def prim_expr_equal(lhs: Any, rhs: Any) -> bool:
    return trace().algebra.equal(as_index(lhs), as_index(rhs))


def get_prim_func_name(func: Any, default: str | None = None) -> str | None:
    return getattr(func, "__name__", default)
