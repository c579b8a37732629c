"""NumPy's basic indexing on a constant shape, for tiles, vectors and matrices alike.

select((8, 6), (-1, slice(None, None, 2)))    has shape (3,), and its element j is at (7, 2 * j)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tilec import ir
from tilec.warp.language.values.scalars import describe, is_scalar, known_integer, lifted
from tilec.warp.language.values.trace import is_tracing, settled, trace


class Selection(NamedTuple):
    shape: tuple[int, ...]
    locate: Callable[..., Sequence[ir.Operand]]


def as_tuple(key: Any) -> tuple[Any, ...]:
    return tuple(key) if isinstance(key, tuple | list) else (key,)


def integer(value: Any, what: str = "indices") -> ir.Expr:
    """An index or an offset, as it is now: a view that holds it must not follow later stores."""
    if not is_scalar(value) or not (index := ir.as_expr(lifted(value))).dtype.is_integer:
        raise TypeError(f"{what} must be integers or slices, not {describe(value)}")
    return settled(index) if ir.find(index, ir.Load) else index


def wrapped(index: ir.Expr, extent: ir.Operand) -> ir.Expr:
    """Count a negative index from the end."""
    index = ir.memory.as_index(index)
    if is_tracing() and trace().is_natural(index):
        return index
    result = ir.select(index < 0, index + extent, index)
    return result if isinstance(result, ir.Const) else settled(result)


def select(shape: Sequence[int], key: Any, *, wrap: bool = True) -> Selection:
    entries = as_tuple(key)
    if len(entries) > len(shape):
        raise ValueError(f"{len(entries)} indices are too many for the shape {tuple(shape)}")
    entries += (slice(None),) * (len(shape) - len(entries))
    axes = [_axis(entry, extent, wrap) for entry, extent in zip(entries, shape, strict=True)]

    def locate(*at: ir.Operand) -> list[ir.Operand]:
        free = iter(at)
        return [next(free) * axis.step + axis.start if isinstance(axis, range) else axis for axis in axes]

    return Selection(tuple(len(axis) for axis in axes if isinstance(axis, range)), locate)


def _axis(entry: Any, extent: int, wrap: bool) -> range | ir.Expr:
    if isinstance(entry, slice):
        bounds = (entry.start, entry.stop, entry.step)
        start, stop, step = (None if bound is None else known_integer(bound, "a slice bound") for bound in bounds)
        if step == 0:
            raise ValueError("the step of a slice cannot be zero")
        if not (chosen := range(extent)[start:stop:step]):
            raise ValueError(f"this slice of {extent} elements has zero-length, and nothing may be empty")
        return chosen
    index = integer(entry)
    if isinstance(index, ir.Const) and not (-extent if wrap else 0) <= index.value < extent:
        raise ValueError(f"index {index.value} is out of bounds for an axis of {extent}")
    return wrapped(index, extent) if wrap else index


def check_inside(at: Sequence[ir.Operand], shape: Sequence[int], name: str) -> None:
    """`pick` touches no memory, so store to an array that nothing reads, at the same indices.

    That store is checked like any other, at build time and on the emulator. A GPU's compiler drops it.
    """
    if any(ir.constant_of(index) is None for index in at):
        build = trace().build
        build.store(build.alloc(name, ir.boolean, shape, ir.Scope.LOCAL)[tuple(at)], ir.TRUE)


def pick(scalars: Sequence[Any], index: ir.Expr) -> Any:
    """`scalars[index]`, for an index that may be known only at run time. It halves them, and so stays in registers."""
    if isinstance(index, ir.Const):
        return scalars[index.value]
    index = settled(index)

    def among(first: int, end: int) -> Any:
        if (middle := (first + end) // 2) == first:
            return scalars[first]
        return ir.select(index < middle, among(first, middle), among(middle, end))

    return among(0, len(scalars))
