"""Calls of C++, and their operands. They are most of what is left once tile ops are lowered."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from tilec.diagnostics import Location
from tilec.ir.dtypes import DType, i32, i64, u64
from tilec.ir.expr import Const, Expr, Var
from tilec.ir.intrinsics import INTRINSICS, Convergence, Effects
from tilec.ir.memory import Buffer, Scope, View
from tilec.ir.node import Leaf, Node, cached_property, find, rewrite
from tilec.ir.ops import Access, Atomic, Block, Defines, Mode, Op, global_modes

T = TypeVar("T")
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


@dataclass(frozen=True, eq=False, repr=False)
class Procedure:
    """Thread code that several places run. It is no node, so passes see only each `Invoke` of it.

    Its parameters are arrays, whose extents it may use; then the local arrays for its results; then numbers.
    """

    name: str
    params: tuple[Buffer | Var, ...]
    body: Block

    @cached_property
    def summary(self) -> Effects:
        modes, ops = global_modes(self.body), find(self.body, Op)
        buffers = (param for param in self.params if isinstance(param, Buffer))
        operands = tuple(Mode.WRITE if buffer.scope is Scope.LOCAL else modes.get(buffer) for buffer in buffers)
        is_pure = not any(op.observable or isinstance(op, Atomic) for op in ops)
        return Effects(operands, is_pure, Convergence.THREAD, orders_memory=False, async_proxy=False)

    def invoked(self, args: tuple[Any, ...], location: Location | None = None) -> Invoke:
        return Invoke(self.name, args, declared=self.summary, procedure=self, location=location)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Invoke(Intrinsic):
    """A call of a procedure, with that one's summary as its row."""

    procedure: Procedure = field(kw_only=True)


def rewrite_procedures(tree: T, change: Callable[[Block], Block]) -> T:
    """Change the body of each procedure that is invoked at any depth, once. Its effects must stay as they are."""

    @cache
    def changed(procedure: Procedure) -> Procedure:
        return Procedure(procedure.name, procedure.params, change(rewrite(procedure.body, rule, Invoke)))

    def rule(op: Any) -> Any:
        return op.replace(procedure=changed(op.procedure)) if isinstance(op, Invoke) else op

    return rewrite(tree, rule, Invoke)


@dataclass(frozen=True)
class Snippet:
    """C++ for the file's scope."""

    text: str
    location: Location | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"<{self.text.count(chr(10)) + 1} lines>"


@dataclass(frozen=True)
class Pointer(Address):
    writes: bool = False  # it may read in any case


@dataclass(frozen=True)
class ForeignEffects(Effects):
    is_uniform: bool = False  # threads that give it the same operands get the same from it
    sees_grid: bool = False  # it reads the block's index, so blocks must be launched as the grid is written
    is_async: bool = False  # what it starts may go on after it returns
    # Its author orders its accesses to a tile with other threads' reads of it, and with other such calls.
    is_ordered_by_hand: bool = False

    def __str__(self) -> str:
        return self.convergence.name.lower()


@dataclass(frozen=True, eq=False)
class Foreign(Intrinsic):
    """A call of C++ that is not tilec's. `function` is only what it is called, and its row is read off its text.

    Its pointers may lead anywhere in their buffers, which therefore keep their declared layout (`Buffer.is_pinned`).
    """

    code: str = field(default="", kw_only=True)  # an expression, in which they are `tc_0`, `tc_1` and so on
    sources: tuple[Snippet, ...] = field(default=(), kw_only=True)  # what must come before that
    replay: Foreign | None = field(default=None, kw_only=True)  # gives a backward pass the same result again

    @cached_property
    def effects(self) -> ForeignEffects:
        assert isinstance(self.declared, ForeignEffects)
        return self.declared

    @cached_property
    def pointed_at(self) -> list[Access]:
        pointers = [arg for arg in self.args if isinstance(arg, Pointer)]
        written = {pointer.element.buffer for pointer in pointers if pointer.writes}
        buffers = dict.fromkeys(pointer.element.buffer for pointer in pointers)
        return [Access(_anywhere(buffer), Mode.UPDATE if buffer in written else Mode.READ) for buffer in buffers]

    @property
    def keeps_pointers(self) -> bool:
        """Whether their memory may be used after it returns: by a copy in flight, or through its result."""
        return self.effects.is_async or (self.result is not None and self.result.dtype in (i64, u64))

    @property
    def takes_words(self) -> bool:
        """Whether it is given 64-bit integers, which may be addresses."""
        dtypes = (arg.element.dtype if isinstance(arg, Pointer) else arg.dtype for arg in self.args)
        return any(dtype in (i64, u64) for dtype in dtypes)


def _anywhere(buffer: Buffer) -> View:
    """A view's extents are constants."""
    return buffer.view(
        [extent if isinstance(extent, int) else int(i32.limits[1]) for extent in buffer.shape], lambda *at: at
    )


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
