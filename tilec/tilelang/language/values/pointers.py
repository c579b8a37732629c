"""Addresses, for a foreign function or `T.ptx_cp_async` to be given. They are not numbers, so nothing is lost of
which tensor each leads into.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.frontend.foreign import Operands
from tilec.tilelang.language.values.aliases import Reinterpreted
from tilec.tilelang.language.values.scalars import DataType
from tilec.tilelang.language.values.tensors import Reindexed, Tensor
from tilec.tilelang.language.values.trace import launch


@dataclass(frozen=True, eq=False)
class Address:
    """Of an element, or so many bytes after that."""

    tensor: Tensor
    indices: tuple[ir.Expr, ...]
    pointee: DataType | None  # None for `void`
    writes: bool = True
    is_guarded: bool = False  # a call is made only if the element lies within its tensor
    bytes_on: ir.Expr | None = None

    @property
    def description(self) -> str:
        return f"an address in `{self.tensor.name}`"

    def advanced(self, elements: ir.Expr) -> Address:
        if elements == ir.const(0, elements.dtype):
            return self
        wide = [
            ir.cast(index, ir.i64) if self.tensor.buffer.scope is ir.Scope.GLOBAL else index for index in self.indices
        ]
        flat = ir.flatten(wide, self.tensor.extents) + elements
        return replace(self, indices=tuple(ir.unflatten(flat, self.tensor.extents)))

    @property
    def guard(self) -> ir.Expr:
        """A constant address past the end only marks that end."""
        if not self.is_guarded or self.tensor.buffer.scope is not ir.Scope.GLOBAL:
            return ir.TRUE
        pairs = zip(self.indices, self.tensor.extents, strict=True)
        return ir.all_of(test for at, extent in pairs for test in (at >= 0, at < extent) if test != ir.FALSE)

    def passed(self, operands: Operands) -> str:
        """The C++ for it, as one of a call's operands."""
        self._check()
        tensor, indices, offset = self.tensor, self.indices, self.bytes_on
        while isinstance(tensor, Reindexed | Reinterpreted):
            if isinstance(tensor, Reindexed):  # a view would clip an index that is outside it, so count from its start
                pairs = zip(indices, (getattr(stride, "expr", stride) for stride in tensor.strides), strict=True)
                steps = (ir.cast(at, ir.i64) * ir.cast(stride, ir.i64) for at, stride in pairs)
                bits = sum(steps, start=ir.const(0, ir.i64)) * tensor.dtype.bits
                indices, tensor = tuple(tensor.in_base([ir.const(0)] * len(indices))), tensor.base
            else:
                bits, tensor, indices = ir.cast(indices[0], ir.i64) * tensor.dtype.bits, tensor.row, (ir.const(0),)
            offset = bits // 8 if offset is None else offset + bits // 8
        address = operands.address(tensor.place(indices), self.writes)
        address = address if offset is None else f"(const char*){address} + {operands.value(offset)}"
        pointee = "void" if self.pointee is None else self.pointee.with_lanes(1).stored.cuda
        return f"tc::foreign::pointer_to<{pointee}>({address})"

    def _check(self) -> None:
        buffer, name = self.tensor.buffer, self.tensor.name
        if buffer.scope is ir.Scope.FRAGMENT:
            hint = "tilec chooses which registers hold a fragment; copy it to T.alloc_shared, or use T.alloc_local"
            raise UnsupportedError(f"a function can't be given the address of the fragment `{name}`", hint=hint)
        if buffer in launch("a foreign call").rearranged:
            hint = "tilec keeps such a tile row-major; drop its T.annotate_layout, if the function allows that"
            raise UnsupportedError(f"a function can't be given the address of `{name}`, which has a layout", hint=hint)
        if buffer.dtype.bits < 8:
            hint = "declare it as uint8, and use a T.view for its elements"
            raise UnsupportedError(f"a function can't be given the address of `{name}`, of {buffer.dtype}", hint=hint)


@dataclass(frozen=True, eq=False)
class Handle:
    """An address that a function gave. It may lead wherever that function's own pointers did."""

    number: ir.Expr
    sources: tuple[ir.Pointer, ...]

    description = "an address that a function returned"

    def passed(self, operands: Operands) -> str:
        for pointer in self.sources:
            operands.address(pointer.element.buffer[(0,) * len(pointer.element.indices)], writes=True)
        return f"(void*){operands.value(self.number)}"
