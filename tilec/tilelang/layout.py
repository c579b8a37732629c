"""Where a tensor's elements lie in memory.

On chip that can't be observed, so tilec chooses for itself. On a global tensor a layout does rearrange the elements:
under `Layout((4, 8), lambda i, j: [j, i])`, element (i, j) lies at offset `j * 4 + i`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilec import ir
from tilec.frontend.registry import Refused
from tilec.tilelang.language.values.scalars import Symbol, as_index, as_shape, for_user, show_shape
from tilec.tilelang.language.values.tensors import Tensor

__all__ = ["Layout", "make_linear_layout", "make_swizzled_layout"]


class Layout:
    """A map from a tensor's indices to those of a dense array. It changes what a global tensor's memory holds."""

    def __init__(self, shape: Any, forward_fn: Callable[..., Any]) -> None:
        self.extents = as_shape(shape)
        self.axes = ir.AXES[: len(self.extents)]
        mapped = forward_fn(*map(Symbol, self.axes))
        self.indices = tuple(map(as_index, mapped if isinstance(mapped, Sequence) else [mapped]))

    def get_input_shape(self) -> list[Any]:
        return [for_user(extent) for extent in self.extents]

    def get_output_shape(self) -> list[Any]:
        return [for_user(extent) for extent in self._reach()]

    def _reach(self) -> list[ir.Expr]:
        last = {axis: ir.as_expr(extent) - 1 for axis, extent in zip(self.axes, self.extents, strict=True)}
        return [_highest(index, last) + 1 for index in self.indices]

    def check(self, tensor: Tensor) -> None:
        if self.extents != tensor.extents:
            shapes = f"{show_shape(self.extents)}, but `{tensor.name}` has {show_shape(tensor.extents)}"
            raise ValueError(f"the layout is for the shape {shapes}")
        needed, present = ([ir.constant_of(extent) for extent in shape] for shape in (self._reach(), self.extents))
        if None not in needed + present and math.prod(needed) > math.prod(present):
            spanned, held = math.prod(needed), math.prod(present)
            raise ValueError(f"the layout spans {spanned} elements, but `{tensor.name}` has {held}")

    def apply(self, view: ir.View) -> ir.View:
        """The view that reaches the same logical elements in the rearranged memory."""
        sizes = [ir.constant_of(extent) for extent in self.extents]
        dtype = ir.i32 if None not in sizes and math.prod(sizes) < 2**31 else ir.i64
        moved = ir.substitute(self.indices, dict(zip(self.axes, view.indices, strict=True)))
        offset = ir.flatten([ir.cast(index, dtype) for index in moved], self._reach())
        pairs = zip(view.indices, self.extents, strict=True)
        inside = ir.all_of(ir.call("and", index >= 0, index < extent) for index, extent in pairs)
        return view.replace(indices=tuple(ir.unflatten(ir.select(inside, offset, -1), self.extents)))


def _highest(index: ir.Expr, last: Mapping[ir.Var, ir.Expr]) -> ir.Expr:
    match index:
        case ir.Const() | ir.Var():
            return ir.substitute(index, last)
        case ir.Call("add" | "mul", (left, right)) | ir.Call("floordiv" | "shl" | "shr", (left, ir.Const() as right)):
            return ir.call(index.name, _highest(left, last), _highest(right, last))
        case ir.Call("sub", (left, right)):
            return _highest(left, last) - ir.substitute(right, dict.fromkeys(last, ir.const(0)))
        case ir.Call("floormod" | "bitand", (left, ir.Const() as right)):
            return ir.call("min", _highest(left, last), right - int(index.name == "floormod"))
        case ir.Call("bitxor" | "bitor", operands):
            bounds = [ir.constant_of(_highest(operand, last)) for operand in operands]
            if None not in bounds:
                return ir.const(2 ** max(bounds).bit_length() - 1)
    raise NotImplementedError(f"the range of `{index}` in this layout can't be worked out")


class OnChipLayout:
    """A request for one of TileLang's own arrangements of shared memory."""


def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> OnChipLayout:
    return OnChipLayout()


def any_swizzle(*args: Any, **kwargs: Any) -> OnChipLayout:
    """A layout for a shared tile, which tilec arranges for itself all the same."""
    return OnChipLayout()


def make_linear_layout(buffer: Any) -> Layout:
    return Layout(buffer.shape, lambda *indices: indices)


def __getattr__(name: str) -> Any:
    if name.startswith("make_") and "swizzle" in name:
        return any_swizzle
    if name.startswith("make_") or name == "Fragment":
        return Refused(f"tilelang.layout.{name}", "tilec chooses the layouts of fragments itself")
    raise AttributeError(f"module 'tilelang.layout' has no attribute '{name}'")
