"""Atomic operations, on single elements and on tiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tilec import ir
from tilec.frontend import fault
from tilec.tilelang.language.builtins.tiles.gemm import neighbours
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.effects import as_expression
from tilec.tilelang.language.values.scalars import convert, wrap
from tilec.tilelang.language.values.tensors import Element, Region, Tensor, each_position, region_of
from tilec.tilelang.language.values.trace import Annotations, annotated, builder, in_parallel
from tilec.tilelang.language.values.transfers import paired

GROUP = "Atomics"
RELEASING, ACQUIRING = ("release", "acq_rel", "seq_cst"), ("consume", "acquire", "acq_rel", "seq_cst")


@contextmanager
def _ordered(memory_order: str | None) -> Iterator[None]:
    """Atomics order nothing by themselves, so fence before one that releases and after one that acquires."""
    if memory_order not in (None, "relaxed", *RELEASING, *ACQUIRING):
        raise ValueError(f"there is no memory order {memory_order!r}")
    if memory_order in RELEASING:
        builder().intrinsic("tc::thread_fence")
    yield
    if memory_order in ACQUIRING:
        builder().intrinsic("tc::thread_fence")


def _update(kind: str, target: Element, *values: Any, wanted: bool = False) -> Any:
    place = target.tensor.place(target.indices)
    if place.buffer.scope is ir.Scope.LOCAL:
        raise TypeError(f"`{place.buffer.name}` is private to each thread, so it takes no atomic operations")
    if (kind == "or" and place.dtype.is_float) or (kind in ("add", "min", "max") and place.dtype is ir.boolean):
        raise TypeError(f"atomic `{kind}` is not defined for {place.dtype}")
    old = ir.Var("", place.dtype) if wanted else None
    builder().emit(ir.Atomic(kind, place, tuple(convert(value, place.dtype) for value in values), old))
    return old if old is None else wrap(old)


def _update_tile(kind: str, dst: Any, value: Any) -> None:
    """The operands pair up as a copy's do. But a scalar, or a tile of one element, goes to every element of `dst`."""
    target = region_of(dst, "the destination")
    source = region_of(value, "the source") if isinstance(value, Tensor | Region) else None
    if source and source.squeezed:
        transfer = paired(value, dst).clipped()
        with builder().when(transfer.has_room):
            return transfer.each(lambda at, item: _update(kind, Element(target.tensor, at), wrap(item)), in_parallel())
    if isinstance(value, Element) and _could_hold(value.tensor, target):
        name = value.tensor.name
        hint = f"for a region write a slice of `{name}`; for one value everywhere, bind it first: `value = {name}[...]`"
        raise fault(ValueError, f"this element of `{name}` may be a scalar, or the corner of a region", hint=hint)
    value = Element(source.tensor, source.starts) if source else value
    with each_position(target.squeezed, in_parallel()) as position:
        _update(kind, Element(target.tensor, target.at(position)), value)


def _could_hold(tensor: Tensor, region: Region) -> bool:
    """Whether a region of that shape may fit along the tensor's last axes."""
    pairs = list(zip(reversed(tensor.extents), reversed(region.squeezed), strict=False))
    known = ((size, extent) for size, extent in pairs if isinstance(size, int))
    is_short = any(size < (extent if isinstance(extent, int) else 2) for size, extent in known)
    return 0 < len(pairs) == len(region.squeezed) and not is_short


def _read_modify_write(kind: str) -> Callable[..., Any]:
    def atomic(
        dst: Any,
        value: Any,
        memory_order: str | None = None,
        return_prev: bool = False,
        use_tma: bool = False,
        annotations: Annotations = None,
    ) -> Any:
        with annotated(annotations), _ordered(memory_order):
            if isinstance(dst, Element) and not isinstance(value, Tensor | Region):
                return as_expression(lambda: _update(kind, dst, value, wanted=return_prev))
            if return_prev:
                raise NotImplementedError("`return_prev` needs a single element, and not a tile")
            return _update_tile(kind, dst, value)

    atomic.__doc__ = f"Atomic `{kind}`: on an element by each thread that gets here, or on a tile by the block, once."
    return atomic


for _kind in ("add", "max", "min", "or"):
    LANGUAGE.builtin(GROUP, name=f"atomic_{_kind}")(_read_modify_write(_kind))


def _add_neighbours(count: int, dst: Any, value: Any, return_prev: bool) -> Any:
    targets, values = (neighbours(region_of(operand, "an operand"), count) for operand in (dst, value))
    olds = tuple(_update("add", *pair, wanted=return_prev) for pair in zip(targets, values, strict=True))
    return olds if return_prev else None


@builtin(GROUP)
def atomic_addx2(dst: Any, value: Any, return_prev: bool = False) -> Any:
    """Add two neighbouring elements to two others, each atomically."""
    return _add_neighbours(2, dst, value, return_prev)


@builtin(GROUP)
def atomic_addx4(dst: Any, value: Any, return_prev: bool = False) -> Any:
    """Add four neighbouring elements to four others, each atomically."""
    return _add_neighbours(4, dst, value, return_prev)


def _first(operand: Any) -> Element:
    region = region_of(operand, "the operand")
    return Element(region.tensor, region.starts)


@builtin(GROUP)
def atomic_load(src: Any, memory_order: str = "seq_cst") -> Any:
    """Read an element that other blocks may be writing."""
    if memory_order in ("release", "acq_rel"):
        raise ValueError(f"a load can't have the memory order {memory_order!r}")
    with _ordered(memory_order):
        return _update("load", _first(src), wanted=True)


@builtin(GROUP)
def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst") -> None:
    """Write an element that other blocks may be reading."""
    if memory_order in ("consume", "acquire", "acq_rel"):
        raise ValueError(f"a store can't have the memory order {memory_order!r}")
    with _ordered(memory_order):
        _update("exchange", _first(dst), src)
