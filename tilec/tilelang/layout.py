"""Where a tensor's elements lie.

On chip that can seldom be observed, so tilec chooses for itself. On a global tensor a layout does rearrange the
elements: under `Layout((4, 8), lambda i, j: [j, i])`, element (i, j) lies at offset `j * 4 + i`.
"""

from __future__ import annotations

from typing import Any

from tilec.frontend.registry import Refused
from tilec.tilelang.language.values.layouts import Fragment, Layout, OnChipLayout, PartialFragment

__all__ = ["Fragment", "Layout", "PartialFragment", "make_linear_layout", "make_swizzled_layout"]

ELSEWHERE = "FractalLayoutInfo SwizzleMode ascend cute gemm_sp swizzle_mode try_extract_fractal_layout"


def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> OnChipLayout:
    return OnChipLayout()


def any_swizzle(*args: Any, **kwargs: Any) -> OnChipLayout:
    """A layout for a shared tile, which tilec arranges for itself all the same."""
    return OnChipLayout()


def make_linear_layout(buffer: Any) -> Layout:
    return Layout(buffer.shape, lambda *indices: indices)


def make_fully_replicated_layout_fragment(buffer: Any, threads: int) -> Fragment:
    return Fragment(buffer.shape, forward_thread_fn=lambda *at: at[-1] if threads > 1 else 0, replicate=threads)


def make_fully_replicated_partial_fragment(shape: Any, thread_extent: int) -> PartialFragment:
    return PartialFragment(shape, forward_thread_fn=lambda *at: at[-1], replicate=thread_extent)


def make_gemm_fragment_8x8() -> Fragment:
    return Fragment((8, 8), lambda i, j: (i * 4 + j // 2, j % 2))


def make_gemm_fragment_8x8_transposed() -> Fragment:
    return Fragment((8, 8), lambda i, j: (j * 4 + i // 2, i % 2))


def __getattr__(name: str) -> Any:
    if name.startswith("make_") and "swizzle" in name:
        return any_swizzle
    if name.startswith("make_") or name in ELSEWHERE.split():
        return Refused(f"tilelang.layout.{name}", "it describes another GPU, or instructions that tilec chooses itself")
    raise AttributeError(f"module 'tilelang.layout' has no attribute '{name}'")
