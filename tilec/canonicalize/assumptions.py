"""What a call promises. A variant is compiled for one set of promises, and the launcher checks them before it runs it.

For `add(x, r, y)`, the calls of a kernel that moves 16 bytes at a time differ like this:

    add(x, r, y)           specialised     each array is aligned to 16, and is an alias group by itself
    add(x, r[1:], y)                       `r` is aligned to 4, and the other two keep their vectors
    add(x, r, x)           in place        `x` and `y` are one alias group, and `r` keeps all that it had
    anything               fallback        no alignment, any strides, 64-bit offsets, and one alias group

`specialise` writes them into the buffers. No later pass sees this class.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES


@dataclass(frozen=True)
class ArrayAssumptions:
    """By default, none."""

    name: str
    alignment: int = 0  # in bytes, of its address and of each row's ends; a kernel asks for no more than it can use
    unit_axis: int | None = None  # the axis whose stride is 1
    dense: bool = False  # it is row-major, without gaps
    index: ir.DType = ir.i64  # which holds the offset of each of its elements
    alias_group: int = 0  # if either of two arrays is written, they overlap only if this is the same for both
    same_as: str = ""  # another array of its group that has its very address, shape and strides


@dataclass(frozen=True)
class Assumptions:
    """By default, none: those of the fallback."""

    arrays: tuple[ArrayAssumptions, ...] = ()
    sizes_fit: bool = False  # arithmetic on sizes, and on the indices that they bound, fits 32 bits

    @staticmethod
    def specialised(program: ir.Program) -> Assumptions:
        """What most calls promise. Memory at a computed address may be part of any array, which leaves nothing."""
        if any(buffer.absolute for buffer in ir.find(program.kernels, ir.Buffer)):
            return FALLBACK
        params = [param for param in program.params if isinstance(param, ir.ArrayParam)]
        dense = {param.buffer for param in params if param.dense}
        buffers = [*(param.buffer for param in params), *program.workspaces]
        arrays = (
            ArrayAssumptions(buffer.name, VECTOR_BYTES, len(buffer.shape) - 1, buffer in dense, ir.i32, group)
            for group, buffer in enumerate(buffers, 1)
        )
        return Assumptions(tuple(arrays), sizes_fit=True)

    def of(self, name: str) -> ArrayAssumptions:
        return self._by_name.get(name) or ArrayAssumptions(name)

    def with_arrays(self, changed: Iterable[ArrayAssumptions]) -> Assumptions:
        arrays = self._by_name | {array.name: array for array in changed}
        return replace(self, arrays=tuple(arrays.values()))

    def with_workspaces(self, buffers: Iterable[ir.Buffer]) -> Assumptions:
        """Each is the launcher's own, and so is dense, aligned and apart from every other array."""
        first = 1 + max((array.alias_group for array in self.arrays), default=0)
        return self.with_arrays(
            ArrayAssumptions(buffer.name, VECTOR_BYTES, len(buffer.shape) - 1, True, ir.i32, group)
            for group, buffer in enumerate(buffers, first)
        )

    @cached_property
    def _by_name(self) -> dict[str, ArrayAssumptions]:
        return {array.name: array for array in self.arrays}


FALLBACK = Assumptions()


@dataclass(frozen=True)
class Apart(ir.Expr):
    """For the launcher to check: no array that is written overlaps an array of another group."""

    groups: tuple[tuple[ir.Buffer, ...], ...]
    written: tuple[ir.Buffer, ...]
    dtype: ir.DType = ir.boolean


@dataclass(frozen=True)
class Fits(ir.Expr):
    """For the launcher to check: a flat tile, which stands for one of run-time size, has the bytes that are needed."""

    needed: ir.Expr
    tile: ir.Buffer
    dtype: ir.DType = ir.boolean
