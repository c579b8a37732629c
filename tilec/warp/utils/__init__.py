"""Scans, sums and sorts of whole arrays. Each is a few kernels in the dialect itself, so a tape can record it."""

# ruff: noqa: F401

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from tilec.warp.host.modules import Module, as_module
from tilec.warp.language.builtins.unsupported import NO_GEOMETRY, absent
from tilec.warp.language.syntax import functions
from tilec.warp.utils.mapping import array_cast
from tilec.warp.utils.scans import array_scan, array_scan_temp_storage_size, runlength_encode
from tilec.warp.utils.sorts import radix_sort_pairs, segmented_sort_pairs
from tilec.warp.utils.sums import array_inner, array_sum

GraphColoringAlgorithm = IntEnum("GraphColoringAlgorithm", "MCS GREEDY", start=0)
graph_coloring_assign, graph_coloring_balance, graph_coloring_get_groups = (
    absent(f"wp.utils.graph_coloring_{step}", NO_GEOMETRY) for step in ("assign", "balance", "get_groups")
)
AllocatorRmm = absent("wp.utils.AllocatorRmm", "wrap memory of your own with wp.array(ptr=...)")


def create_warp_function(func: Callable[..., Any]) -> tuple[Any, Module]:
    """A function that kernels can call, made from a function or a lambda; and its module."""
    return functions.func(func), as_module(func.__module__)
