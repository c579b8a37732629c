"""Helpers for host code."""

# ruff: noqa: F401

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

import tilec.tilelang.utils.device as device
from tilec.tilelang.utils.buffers import (
    array_reduce,
    get_prim_func_name,
    is_fragment,
    is_full_region,
    is_global,
    is_local,
    is_shared,
    is_shared_dynamic,
    is_tensor_memory,
    retrieve_shape,
    retrieve_stride,
)
from tilec.tilelang.utils.tensor import TensorSupplyType, torch_assert_close


def build_date(version_str: str | None = None) -> int | None:
    """The date in a version such as "0.1.7+d20260127.git1234". A release has none."""
    return int(date[1]) if (date := re.search(r"[.+]d(\d{8})", version_str or "")) else None


def deprecated(method_name: str, new_method_name: str, phaseout_version: str | None = None) -> Callable[..., Any]:
    """Decorate a function, so that each call warns."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def warning(*args: Any, **kwargs: Any) -> Any:
            warnings.warn(f"{method_name} is deprecated; use {new_method_name}", DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        return warning

    return decorate
