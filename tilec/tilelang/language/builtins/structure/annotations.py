"""Annotations of a kernel. Safe values, and layouts of global tensors, change results; the rest are hints."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from tilec import ir
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.layouts import Fragment, Layout, OnChipLayout, PartialFragment
from tilec.tilelang.language.values.scalars import as_constant, convert, describe
from tilec.tilelang.language.values.tensors import Tensor
from tilec.tilelang.language.values.trace import launch, trace
from tilec.tilelang.layout import any_swizzle
from tilec.tilelang.transform import configs_from_flags

GROUP = "Annotations"
HINTS = {
    "tilec sets the registers of each warp itself": """
        no_set_max_nreg disable_warp_group_reg_alloc
        annotate_producer_reg_dealloc annotate_consumer_reg_alloc annotate_min_blocks_per_sm
    """,
    "tilec fences its mbarriers when it sets them up": "ptx_fence_barrier_init",
    "tilec checks at each launch whether arguments overlap": "annotate_restrict_buffers",
    "it only tunes TileLang's own compiler": "annotate_l2_hit_ratio annotate_ws_pipeline_depth func_attr",
    "it only warms a cache": "prefetch_l1 prefetch_l2 prefetchu_l1",
}
for _kind in (Layout, Fragment, PartialFragment):
    LANGUAGE.add(_kind.__name__, _kind, GROUP)
LANGUAGE.add("make_mma_swizzle_layout", any_swizzle, GROUP)


def _tensor(key: Any) -> Tensor:
    if not isinstance(key, Tensor):
        raise TypeError(f"the keys of this annotation must be tensors, but one is {describe(key)}")
    return key


@builtin(GROUP)
def annotate_safe_value(safe_value_map: Mapping[Any, Any]) -> None:
    """Set what reads past the edge of each global tensor give, throughout this kernel."""
    for key, value in safe_value_map.items():
        buffer = _tensor(key).buffer
        if buffer.scope is not ir.Scope.GLOBAL:
            raise ValueError(f"only a global tensor has a safe value, and {describe(key)} is not one")
        launch("T.annotate_safe_value").safe_values[buffer] = convert(value, buffer.dtype)


@builtin(GROUP)
def annotate_layout(layout_map: Mapping[Any, Any]) -> None:
    """Rearrange global tensors in memory, throughout this kernel. On the chip a layout is mostly a hint."""
    for key, layout in layout_map.items():
        tensor = _tensor(key)
        layout = Layout(tensor.shape, layout) if callable(layout) and not isinstance(layout, Layout) else layout
        if not isinstance(layout, Layout | OnChipLayout):
            raise TypeError(f"expected a layout for `{tensor.name}`, but got {describe(layout)}")
        if tensor.buffer.scope is ir.Scope.SHARED and not (type(layout) is Layout and layout.indices == layout.axes):
            launch("T.annotate_layout").rearranged.add(tensor.buffer)
        if tensor.buffer.scope is ir.Scope.GLOBAL:
            if type(layout) is not Layout or tensor.extents != tensor.buffer.shape:
                raise NotImplementedError("only a T.Layout can rearrange a global tensor, and not through a view")
            layout.check(tensor)
            launch("T.annotate_layout").layouts[tensor.buffer] = layout.apply
        elif type(layout) is Fragment and tensor.buffer.scope is ir.Scope.FRAGMENT:
            if math.prod(layout.extents) != tensor.buffer.size:
                layout.check(tensor)
            launch("T.annotate_layout").owners[tensor.buffer] = layout.reshape(tensor.buffer.shape).owners


@builtin(GROUP)
def use_swizzle(panel_size: Any, order: str = "row", enable: bool = True) -> None:
    """Run neighbouring blocks in panels of this size, so that they share what is in the cache."""
    size = as_constant(panel_size, "`panel_size`")
    if size < 1 or order not in ("row", "column", "col"):
        raise ValueError("`panel_size` must be positive, and `order` must be 'row' or 'column'")
    if enable:
        launch("T.use_swizzle").annotations["group"] = size


@builtin(GROUP)
def annotate_host_mapped_buffers(*buffers: Any) -> None:
    """Have these parameters passed in pinned host memory, which the kernels then reach in place."""
    for tensor in buffers:
        if not isinstance(tensor, Tensor) or tensor.buffer in trace().outputs or tensor.name not in trace().params:
            raise TypeError(f"only a tensor that the caller passes can be in host memory, not {describe(tensor)}")
        trace().host_mapped.add(tensor.name)


@builtin(GROUP)
def annotate_pass_configs(configs: Mapping[str, Any]) -> None:
    """Set `pass_configs` from within the program."""
    trace().pass_configs.update(configs)


@builtin(GROUP)
def annotate_compile_flags(flags: Any) -> None:
    """Set `compile_flags` from within the program. `--use_fast_math` and `--fmad=false` count."""
    trace().pass_configs.update(configs_from_flags(flags))


def _hint(reason: str) -> Callable[..., None]:
    def hint(*args: Any, **kwargs: Any) -> None:
        trace()

    hint.__doc__ = f"Accepted, and has no effect: {reason}."
    return hint


for _reason, _names in HINTS.items():
    for _name in _names.split():
        LANGUAGE.builtin(GROUP, name=_name)(_hint(_reason))
