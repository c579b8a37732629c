"""A program is what the user calls: parameters, and kernels that are launched in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tilec.diagnostics import CompileError, Location
from tilec.ir.dtypes import DType, i64
from tilec.ir.expr import Expr, Operand, Var, as_expr, const, constant_of
from tilec.ir.memory import Buffer, Scope, dense_strides
from tilec.ir.node import Node, find
from tilec.ir.ops import Block, Op
from tilec.ir.schedule import Schedule
from tilec.ir.thread_ops import Intrinsic

ZERO, UNCHOSEN = const(0), Schedule()


class DivergenceError(CompileError):
    """A tile op whose operands, or whose being reached at all, depend on the thread."""


@dataclass(frozen=True)
class Remark:
    """Why a fast path was not taken."""

    location: Location | None
    text: str


@dataclass(frozen=True, eq=False)
class ArrayParam(Node):
    """The variables in the buffer's shape and strides are symbols: the launcher reads them off the argument."""

    buffer: Buffer
    output: bool = False  # the launcher allocates and returns it
    dense: bool = False  # it is usually row-major without gaps, though any strides work
    gradient_of: str | None = None

    @property
    def name(self) -> str:
        return self.buffer.name


@dataclass(frozen=True, eq=False)
class PackedParam(ArrayParam):
    """An array of bytes, each of which holds two elements of a 4-bit type."""

    packs: DType = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class ScalarParam(Node):
    """A number; or with a shape, a vector or matrix and a symbol for each of its components."""

    name: str
    symbols: tuple[Var, ...]
    shape: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Kernel(Node):
    """One `__global__` function. `blocks[i]` runs over `grid[i]`; blocks that differ in the first are neighbours.

    Hints: `group` (the panel size of the block order), `fast_math`, `tma` and `wgmma` (False forbids them).
    """

    name: str
    grid: tuple[Expr, ...]  # of any rank and size, over the program's symbols
    blocks: tuple[Var, ...]
    block_dim: int
    body: Block
    declared_bytes: int = 0  # of shared memory, as the dialect counts them
    asked_block_dim: int = 0  # if the front end chose another
    convergent: bool = False  # the user promises what can't be proved: that all threads agree at each tile op
    sizes: tuple[Var, ...] = ()  # the symbols whose arithmetic is exact, where an int32's would wrap
    location: Location | None = None
    annotations: Mapping[str, Any] = field(default_factory=dict)

    # Set by passes.
    schedule: Schedule = UNCHOSEN
    threads: int = 0  # that run the body, once the schedule's producer has joined it
    tail_blocks: Expr = ZERO  # of one tile each, that follow the persistent ones
    is_dependent_launch: bool = False  # it waits for earlier kernels itself, so it may start before they have ended
    requires: tuple[Expr, ...] = ()  # what the launcher must check
    remarks: tuple[Remark, ...] = ()

    @property
    def compute_threads(self) -> int:
        return self.schedule.compute_threads or self.block_dim

    @property
    def is_cooperative(self) -> bool:
        """Whether its blocks all wait for each other, and so must all run at once."""
        return any(call.effects.awaits_grid for call in find(self.body, Intrinsic))

    def with_schedule(self, **changes: Any) -> Kernel:
        return self.replace(schedule=replace(self.schedule, **changes))

    def with_body(self, body: Sequence[Op], remarks: Sequence[Remark] = ()) -> Kernel:
        if tuple(body) == self.body and not remarks:
            return self  # with all that is known of it
        return self.replace(body=tuple(body), remarks=(*self.remarks, *remarks))

    def declined(self, reason: str, location: Location | None = None) -> Kernel:
        """The same kernel, with a pass's reason for leaving it so."""
        return self.with_body(self.body, [Remark(location or self.location, reason)])


@dataclass(frozen=True, eq=False)
class Derivation:
    """What a backward program follows from. A recording knows it by this, and not by its ops."""

    forward: Program
    options: tuple[str, ...]  # that its parameters do not show
    written_adjoints: Callable[[], tuple[Block, ...]]
    plain: Callable[[], Program]  # derives it as release 0.1.0 did, whose recordings know it by those ops

    def then(self, option: str, change: Callable[[Program], Program]) -> Derivation:
        return replace(self, options=(*self.options, option), plain=lambda: change(self.plain()))


@dataclass(frozen=True, eq=False)
class Program(Node):
    name: str
    dialect: str
    params: tuple[ArrayParam | ScalarParam, ...]  # in a backward program, the gradients come last
    kernels: tuple[Kernel, ...]
    dim: tuple[Var, ...] | None = None  # the symbols that the caller's `dim=` binds
    workspaces: tuple[Buffer, ...] = ()  # dense global scratch
    apart: tuple[tuple[Buffer, Buffer], ...] = ()  # gradients that the launcher must find to share no element
    sums: tuple[tuple[Buffer, Buffer], ...] = ()  # each workspace that is cleared, added to and rounded into a gradient
    direction: Literal["forward", "backward"] = "forward"
    doc: str = ""
    location: Location | None = None
    derivation: Derivation | None = None
    written_out: Callable[[], Program] | None = None  # if it has procedures: evaluates it again, with none
    contracts: bool = True  # the C++ compiler may fuse products with sums

    def inlined(self) -> Program:
        return self.written_out() if self.written_out else self


def global_buffer(
    name: str,
    dtype: DType,
    shape: Sequence[Operand | None],
    strides: Sequence[Operand | None] | None = None,
    location: Location | None = None,
) -> Buffer:
    """A global buffer with a fresh symbol for each extent or stride that is None; by default, for every stride."""

    def extent(axis: int, given: Operand | None) -> Operand:
        if given is None:
            return Var(f"{name}_shape{axis}")
        return given if constant_of(given) is None else int(constant_of(given))

    def stride(axis: int, given: Operand | None) -> Expr:
        return Var(f"{name}_stride{axis}", i64) if given is None else as_expr(given)

    extents = tuple(extent(axis, given) for axis, given in enumerate(shape))
    steps = tuple(stride(axis, given) for axis, given in enumerate(strides or [None] * len(shape)))
    return Buffer(name, dtype, extents, Scope.GLOBAL, location, steps)


def absolute_buffer(dtype: DType, location: Location | None = None) -> Buffer:
    """All of global memory, for a kernel that computes addresses."""
    return global_buffer("", dtype, [2**60], [const(1, i64)], location).replace(absolute=True)


def workspace(name: str, dtype: DType, shape: Sequence[Operand], location: Location | None = None) -> Buffer:
    return global_buffer(name, dtype, shape, dense_strides(shape), location)
