# Written by `make docs`.
"""Helpers for host code."""

from . import buffers as buffers
from . import device as device
from . import tensor as tensor
from typing import Any
from tilec.tilelang.utils.buffers import array_reduce as array_reduce
from tilec.tilelang.utils.buffers import get_prim_func_name as get_prim_func_name
from tilec.tilelang.utils.buffers import is_full_region as is_full_region
from tilec.tilelang.utils.buffers import retrieve_shape as retrieve_shape
from tilec.tilelang.utils.buffers import retrieve_stride as retrieve_stride
from tilec.tilelang.utils.tensor import TensorSupplyType as TensorSupplyType
from tilec.tilelang.utils.tensor import torch_assert_close as torch_assert_close

__all__ = [
    "TensorSupplyType", "array_reduce", "buffers", "build_date", "deprecated", "device", "get_buffer_region_from_load",
    "get_prim_func_name", "is_fragment", "is_full_region", "is_global", "is_local", "is_shared", "is_shared_dynamic",
    "is_tensor_memory", "language", "pass_diff", "pass_diff_hook", "retrieve_shape", "retrieve_stride",
    "retrive_ptr_from_buffer_region", "side_effect", "target", "tensor", "to_buffer_region", "torch_assert_close",
    "version"
]

def build_date(version_str: str | None = None) -> Any:
    """The date in a version such as "0.1.7+d20260127.git1234". A release has none."""

def deprecated(method_name: Any, new_method_name: Any, phaseout_version: str | None = None) -> Any:
    """Decorate a function, so that each call warns."""

get_buffer_region_from_load: Any

def is_fragment(buffer: Any, allow_dynamic: Any = True) -> Any:
    ...

def is_global(buffer: Any, allow_dynamic: Any = True) -> Any:
    ...

def is_local(buffer: Any, allow_dynamic: Any = True) -> Any:
    ...

def is_shared(buffer: Any, allow_dynamic: Any = True) -> Any:
    ...

def is_shared_dynamic(buffer: Any, allow_dynamic: Any = True) -> Any:
    ...

def is_tensor_memory(buffer: Any, allow_dynamic: Any = True) -> Any:
    ...

language: Any

pass_diff: Any

pass_diff_hook: Any

retrive_ptr_from_buffer_region: Any

side_effect: Any

target: Any

to_buffer_region: Any

version: Any
