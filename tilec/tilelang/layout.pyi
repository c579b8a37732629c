# Written by `make docs`.
"""Where a tensor's elements lie."""

from typing import Any
from tilec.frontend.registry import Refused as Refused
from tilec.tilelang.language.values.layouts import Fragment as Fragment
from tilec.tilelang.language.values.layouts import Layout as Layout
from tilec.tilelang.language.values.layouts import OnChipLayout as OnChipLayout
from tilec.tilelang.language.values.layouts import PartialFragment as PartialFragment

__all__ = [
    "ELSEWHERE", "FractalLayoutInfo", "Fragment", "Layout", "OnChipLayout", "PartialFragment", "Refused", "SwizzleMode",
    "any_swizzle", "ascend", "cute", "fragment", "gemm_sp", "layout", "make_fully_replicated_layout_fragment",
    "make_fully_replicated_partial_fragment", "make_gemm_fragment_8x8", "make_gemm_fragment_8x8_transposed",
    "make_linear_layout", "make_swizzled_layout", "partial_fragment", "swizzle", "swizzle_mode",
    "try_extract_fractal_layout"
]

ELSEWHERE: str

FractalLayoutInfo: Any

SwizzleMode: Any

def any_swizzle(*args: Any, **kwargs: Any) -> Any:
    """A layout for a shared tile, which tilec arranges for itself all the same."""

ascend: Any

cute: Any

fragment: Any

gemm_sp: Any

layout: Any

def make_fully_replicated_layout_fragment(buffer: Any, threads: int) -> Any:
    ...

def make_fully_replicated_partial_fragment(shape: Any, thread_extent: int) -> Any:
    ...

def make_gemm_fragment_8x8() -> Any:
    ...

def make_gemm_fragment_8x8_transposed() -> Any:
    ...

def make_linear_layout(buffer: Any) -> Any:
    ...

def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> Any:
    ...

partial_fragment: Any

swizzle: Any

swizzle_mode: Any

try_extract_fractal_layout: Any
