"""What is left once tile ops are lowered: the operands of calls into the header library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilec.ir.dtypes import DType
from tilec.ir.expr import Expr, Var
from tilec.ir.memory import Buffer, View
from tilec.ir.node import Leaf, Node
from tilec.ir.ops import Defines, Op

REGISTER = Var("slot")  # within a parallel loop that has a layout, the slot of this iteration
BLOCK_INDEX = (Var("blockIdx.x"), Var("blockIdx.y"), Var("blockIdx.z"))
GRID_SIZE = Var("gridDim.x")


@dataclass(frozen=True)
class Query(Expr):
    """A fact that only the launcher knows: `address`, `span`, `disjoint` or `sm_count` of docs/manifest.md."""

    name: str
    buffers: tuple[Buffer, ...]
    dtype: DType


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
    """A call with no side effects, as an argument. As for an intrinsic, `.name` is a method of the first argument."""

    function: str
    args: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Declare(Op):
    """Construct an object of the header library."""

    object: Defines[Leaf]
    cuda_type: str
    args: tuple[Any, ...] = ()

    observable = True
