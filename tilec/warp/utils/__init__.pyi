# Written by `make docs`.
"""Scans, sums and sorts of whole arrays. Each is a few kernels in the dialect itself, so a tape can record it."""

from . import mapping as mapping
from . import operands as operands
from . import scans as scans
from . import sorts as sorts
from . import sums as sums
from enum import IntEnum
from typing import Any
from tilec.warp.host.modules import Module as Module
from tilec.warp.host.modules import as_module as as_module
from tilec.warp.language.builtins.unsupported import absent as absent
from tilec.warp.utils.mapping import array_cast as array_cast
from tilec.warp.utils.scans import array_scan as array_scan
from tilec.warp.utils.scans import array_scan_temp_storage_size as array_scan_temp_storage_size
from tilec.warp.utils.scans import runlength_encode as runlength_encode
from tilec.warp.utils.sorts import radix_sort_pairs as radix_sort_pairs
from tilec.warp.utils.sorts import segmented_sort_pairs as segmented_sort_pairs
from tilec.warp.utils.sums import array_inner as array_inner
from tilec.warp.utils.sums import array_sum as array_sum

__all__ = [
    "AllocatorRmm", "GraphColoringAlgorithm", "Module", "NO_GEOMETRY", "absent", "array_cast", "array_inner",
    "array_scan", "array_scan_temp_storage_size", "array_sum", "as_module", "create_warp_function",
    "graph_coloring_assign", "graph_coloring_balance", "graph_coloring_get_groups", "mapping", "operands",
    "radix_sort_pairs", "runlength_encode", "scans", "segmented_sort_pairs", "sorts", "sums"
]

class AllocatorRmm(Any):
    """It has a size, so that arrays and structs can be declared to hold it, but no value."""
    def __new__(cls, *args: Any, **kwargs: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class GraphColoringAlgorithm(IntEnum):
    MCS = 0
    GREEDY = 1

NO_GEOMETRY: str

def create_warp_function(func: Any) -> Any:
    """A function that kernels can call, made from a function or a lambda; and its module."""

class graph_coloring_assign(Any):
    """It has a size, so that arrays and structs can be declared to hold it, but no value."""
    def __new__(cls, *args: Any, **kwargs: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class graph_coloring_balance(Any):
    """It has a size, so that arrays and structs can be declared to hold it, but no value."""
    def __new__(cls, *args: Any, **kwargs: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...

class graph_coloring_get_groups(Any):
    """It has a size, so that arrays and structs can be declared to hold it, but no value."""
    def __new__(cls, *args: Any, **kwargs: Any) -> Any: ...
    def __class_getitem__(cls, key: Any) -> Any: ...
