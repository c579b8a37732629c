"""Calls into the header library, and their operands. They are most of what is left once tile ops are lowered."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tilec.ir.dtypes import DType
from tilec.ir.expr import Const, Expr, Var
from tilec.ir.intrinsics import INTRINSICS, Effects
from tilec.ir.memory import Buffer, View
from tilec.ir.node import Leaf, Node
from tilec.ir.ops import Access, Defines, Mode, Op

REGISTER = Var("register")  # within a parallel loop that has a layout, the register of this iteration
BLOCK_INDEX = (Var("blockIdx.x"), Var("blockIdx.y"), Var("blockIdx.z"))
GRID_SIZE = Var("gridDim.x")


@dataclass(frozen=True)
class Query(Expr):
    """A fact that only the launcher knows: `address`, `span`, `disjoint` or `sm_count` of docs/manifest.md."""

    name: str
    buffers: tuple[Buffer, ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Named(Const):
    """A constant that the .cu calls by a name: `stages` is `kStages` there. Folding it loses only the name."""

    name: str
    note: str = ""

    @property
    def key(self) -> tuple[str, int]:
        return self.name, self.value


@dataclass(frozen=True)
class Address(Node):
    element: View


@dataclass(frozen=True)
class TensorMap(Node):
    """A TMA descriptor, which the launcher encodes. `box` is the extent that a copy moves along each axis."""

    buffer: Buffer
    box: tuple[int, ...]
    swizzle: int
    adds: bool = False  # so it must name the elements' type


@dataclass(frozen=True)
class Apply(Node):
    """A pure call, as an argument. If it gives an address, that leads into its first argument."""

    function: str
    args: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Intrinsic(Op):
    """Call a function of the header library, such as `tc::hw::shuffle_xor`. `intrinsics.py` says what each does."""

    function: str
    args: tuple[Any, ...] = ()  # of Expr, Address or local Buffer; once lowered, also the other nodes and objects
    result: Defines[Var | None] = None
    template: tuple[Any, ...] = field(default=(), kw_only=True)  # numbers, dtypes, or the names of C++ types
    bounds: tuple[int, int] | None = field(default=None, kw_only=True)  # of the result
    declared: Effects | None = field(default=None, kw_only=True)  # its own row, for a function that the table lacks

    @cached_property
    def effects(self) -> Effects:
        return self.declared or INTRINSICS.get(self.function) or Effects()

    @property
    def observable(self) -> bool:  # type: ignore[override]
        return not self.effects.pure

    @cached_property
    def pointed_at(self) -> list[Access]:
        """What it does through its pointers. It may reach anywhere in a buffer that one leads into."""
        modes = itertools.repeat(Mode.UPDATE) if self.effects.operands is None else self.effects.operands
        reached = ((_buffer_behind(arg), mode) for arg, mode in zip(self.args, modes, strict=False))
        return [Access(buffer.whole(), mode) for buffer, mode in reached if buffer and mode]

    def own_accesses(self) -> list[Access]:
        return super().own_accesses() + self.pointed_at


def _buffer_behind(arg: Any) -> Buffer | None:
    match arg:
        case Buffer():
            return arg
        case Address(View(buffer)) | TensorMap(buffer):
            return buffer
        case Apply(_, (first, *_)):
            return _buffer_behind(first)
    return None


@dataclass(frozen=True, eq=False)
class Declare(Op):
    """Construct an object of the header library."""

    object: Defines[Leaf]
    cuda_type: str
    args: tuple[Any, ...] = ()
    template: tuple[Any, ...] = field(default=(), kw_only=True)

    observable = True
