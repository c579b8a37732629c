"""The kernel that is being compiled: where builtins emit their ops, and what they know of the launch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeVar

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend import current as stage
from tilec.warp.language.values.gaps import Gaps, Routine

SHARED_TILE_ALIGNMENT = 16
T = TypeVar("T")


@dataclass(eq=False)
class Storage:
    """Where Warp would keep a tile. That decides the declared byte count, and not where the tile really is."""

    size: int
    promoted: bool  # to shared memory: on request, or because some use needs it there
    original: Storage | None = None  # the tile that this one is a copy of
    viewed: bool = False

    @property
    def is_shared(self) -> bool:
        return self.promoted or (self.original is not None and self.original.is_shared)


class Naming(IntEnum):
    """What a tile that was copied for a name stands for."""

    COPY = 0  # nothing but itself, as after `b = a`
    SAME = 1  # the very tile that it was copied from, so that a write to either should show in both
    VIEW = 2  # a view of that tile: the same, and so does any further name for it


@dataclass(eq=False)
class Frame:
    """One call of a function. Its tiles add up, while the functions that it calls take turns in the space after them.

    So a kernel with a 12-byte tile, which calls functions that need 32 and 2048 bytes, declares 16 + 2048.
    """

    tiles: list[Storage] = field(default_factory=list)
    callees: list[Frame] = field(default_factory=list)

    @property
    def declared_bytes(self) -> int:
        sizes = [tile.size + -tile.size % SHARED_TILE_ALIGNMENT for tile in self.tiles if tile.is_shared]
        return sum(sizes) + max((callee.declared_bytes for callee in self.callees), default=0)


class Again(BaseException):
    """Ends an evaluation that has learnt what it should have known earlier."""


@dataclass
class Trace:
    build: ir.Builder
    threads: int
    coordinates: Sequence[ir.Expr]  # what `wp.tid()` gives
    frame: Frame = field(default_factory=Frame)
    naturals: set[ir.Var] = field(default_factory=set)  # variables that are never negative
    sums: set[ir.Var] = field(default_factory=set)  # those of them that are so only if nothing overflows
    coordinates_used: int = 0
    array_gradients: dict[ir.Buffer, ir.Buffer] = field(default_factory=dict)  # those that `wp.grad` adds to
    namings: dict[ir.Op, Naming] = field(default_factory=dict)  # the ops that copy a tile for a name
    adoptions: dict[ir.Op, set[ir.Buffer]] = field(default_factory=dict)  # the tiles that get a first name after an op
    per_element: bool = False  # this code runs for each element of a tile, and not for each thread
    shows_block_dim: bool = False
    gathers_threads: bool = False  # there is a `wp.tile(x)` of more than a constant
    best_threads: list[tuple[int, ir.Block]] = field(default_factory=list)  # that a routine declares, and its ops
    routines: dict[ir.Op, Routine] = field(default_factory=dict)  # by each of their ops
    homes: dict[ir.Buffer, list[ir.Op]] = field(default_factory=dict)  # the block that allocates each local array
    remembered: dict[Any, Any] | None = None  # from one evaluation of the kernel to the next, if it can have another
    is_stale: bool = False  # it must have another
    _visits: Counter[Any] = field(default_factory=Counter)

    def remember(self, what: str, fresh: T) -> T:
        """What the first evaluation of this kernel had at this point."""
        site = what, self.build.location
        self._visits[site] += 1
        return fresh if self.remembered is None else self.remembered.setdefault((site, self._visits[site]), fresh)

    def evaluate_again(self, reason: str) -> None:
        if self.remembered is None:
            raise NotImplementedError(f"{reason}, which a hand-written gradient can't choose between")
        self.is_stale = True

    def require(self, condition: ir.Expr, message: str) -> None:
        """Stop the kernel otherwise."""
        stage().dialect.assertion(condition, message)

    @property
    def block_dim(self) -> int:
        """The number of threads, for a use that gives it a meaning."""
        self.shows_block_dim = True
        return self.threads

    @contextmanager
    def callee(self) -> Iterator[Frame]:
        caller, self.frame = self.frame, Frame()
        caller.callees.append(self.frame)
        try:
            yield self.frame
        finally:
            self.frame = caller

    @contextmanager
    def naming(self, is_view: bool = False, *, is_same: bool = False) -> Iterator[None]:
        """What is emitted gives a name its tile, and is not a write that the user made."""
        block = self.build.blocks[-1]
        first = len(block)
        yield
        meaning = Naming.VIEW if is_view else Naming.SAME if is_same else Naming.COPY
        self.namings.update(dict.fromkeys(block[first:], meaning))

    @contextmanager
    def routine(
        self, around_gaps: Callable[[Gaps, ir.Block], None] | None = None, **traits: Any
    ) -> Iterator[list[ir.View]]:
        """What is emitted is one `Routine`, whose results the caller adds to the list."""
        block, results = self.build.blocks[-1], list[ir.View]()
        first = len(block)
        yield results
        routine = Routine(tuple(block[first:]), tuple(results), around_gaps, **traits)
        self.routines.update(dict.fromkeys(routine.ops, routine))

    @contextmanager
    def element_code(self) -> Iterator[None]:
        before, self.per_element = self.per_element, True
        try:
            yield
        finally:
            self.per_element = before

    @contextmanager
    def each_element(self, shape: Sequence[int], **options: Any) -> Iterator[tuple[ir.Var, ...]]:
        with self.build.parallel(shape, **options) as at, self.element_code():
            self.naturals.update(at)
            yield at

    def is_natural(self, value: ir.Expr, surely: bool = False) -> bool:
        """A sum that overflows is out of range as an index anyway. Its remainder is not, so that needs `surely`."""
        match value:
            case ir.Const():
                return bool(value.value >= 0)
            case ir.Call(name="add" | "mul" | "cast"):
                return not surely and all(arg.dtype.is_integer and self.is_natural(arg) for arg in value.args)
            case ir.Call(name="div" | "floordiv" | "rem" | "floormod" | "min"):
                return all(arg.dtype.is_integer and self.is_natural(arg, surely=True) for arg in value.args)
        is_known = value in self.naturals and not (surely and value in self.sums)
        return value.dtype.kind == "uint" or value is ir.THREAD or is_known


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing(current: Trace | None) -> Iterator[None]:
    """With None, values behave as they do on the host."""
    token = _current.set(current)
    try:
        yield
    finally:
        _current.reset(token)


def is_tracing() -> bool:
    return _current.get() is not None


def trace() -> Trace:
    if (current := _current.get()) is None:
        raise CompileError("this function can be called only inside a kernel")
    return current


def settled(value: ir.Expr, name: str = "") -> ir.Expr:
    """Evaluate now, so that the result can be used many times and is safe from later stores."""
    current = trace()
    result = current.build.let(value, name)
    if isinstance(result, ir.Var):
        result.name = result.name or name
        if choices := getattr(value, "choices", None):
            vars(result)["choices"] = choices  # a choice among literals is still open under a name
    if isinstance(result, ir.Var) and result.dtype.is_integer and current.is_natural(value):
        current.naturals.add(result)
        if not current.is_natural(value, surely=True):
            current.sums.add(result)
    return result
