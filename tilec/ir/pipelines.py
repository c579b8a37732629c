"""Pipelines: the ops that let loads run ahead of the code that uses them.

A pipeline gives some shared tiles `depth` stages each, which are filled and freed in rotation:

    stage = acquire(tiles)      wait for a free stage        stage = wait(tiles)      wait for a full one
    fetch A[...] -> a[stage]    start filling it             gemm a[stage], ...
    commit(tiles)               it is full once they land    release(tiles)           free the oldest that is held

Written one after the other, the two halves are an ordinary sequential program. They overlap when the left half moves
to a role of its own (threads that do nothing else), or to an earlier iteration of the same threads.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec.ir.expr import FALSE, TRUE, Expr, Var
from tilec.ir.instructions import CopyEngine
from tilec.ir.memory import Buffer, View
from tilec.ir.node import Leaf
from tilec.ir.ops import Access, Body, Defines, Mode, Op, Reads, Updates, Writes


@dataclass(eq=False)
class Pipeline(Leaf):
    name: str
    depth: int
    engine: CopyEngine | None = None  # None if the user wrote it: their producer may fill its stages in any way
    is_multicast: bool = False  # it shares loads with the same pipeline of the other block in its cluster

    @property
    def is_explicit(self) -> bool:
        return self.engine is None

    @property
    def has_producer(self) -> bool:
        """Whether a producer warp of the compiler's fills it, by bulk copies."""
        return self.engine is not None and self.engine.is_bulk

    @property
    def is_self_filled(self) -> bool:
        """Whether the threads that use it also fill it. Waiting for a stage is then a barrier too."""
        return self.engine is not None and not self.engine.is_bulk


@dataclass(frozen=True, eq=False)
class Open(Op):
    """Start a pipeline over `tiles`, which have a leading axis of stages. Roles signal through `barriers`."""

    pipeline: Defines[Pipeline]
    tiles: Writes[tuple[View, ...]]
    barriers: Updates[tuple[View, ...]] = ()

    collective = True
    observable = True


@dataclass(frozen=True, eq=False)
class Signal(Op):
    pipeline: Pipeline

    collective = True
    observable = True


@dataclass(frozen=True, eq=False)
class Acquire(Signal):
    stage: Defines[Var]


@dataclass(frozen=True, eq=False)
class Fetch(Signal):
    """A copy from global to shared memory that is complete when its stage has been waited for."""

    src: Reads[View]
    dst: Writes[View]
    engine: CopyEngine
    condition: Expr = TRUE  # unless it is a bulk copy: where this fails, nothing happens
    common: Expr = FALSE  # with multicast: where it holds, both blocks fetch this tile, so each can do half


@dataclass(frozen=True, eq=False)
class Commit(Signal):
    pass


@dataclass(frozen=True, eq=False)
class Wait(Signal):
    stage: Defines[Var]


@dataclass(frozen=True, eq=False)
class Release(Signal):
    alone: Expr = FALSE  # with multicast: the other block has run out of work


@dataclass(frozen=True, eq=False)
class Close(Signal):
    """Wait until every stage has been released."""


@dataclass(frozen=True, eq=False)
class AwaitGemms(Op):
    """Wait until all but the newest `pending` asynchronous GEMMs are done. `results` may then be used."""

    pending: int
    results: Updates[tuple[View, ...]] = ()
    tiles: Reads[tuple[View, ...]] = ()  # the shared tiles that they may read until then

    collective = True
    observable = True


@dataclass(frozen=True, eq=False)
class DrainGemm(Op):
    """Add to `result` the step that a double-buffered GEMM has left in registers."""

    result: Updates[View]

    collective = True


@dataclass(frozen=True, eq=False)
class PingPongWait(Op):
    """Wait until the warpgroup before this one has issued its GEMMs. The first warpgroup starts."""

    observable = True


@dataclass(frozen=True, eq=False)
class PingPongArrive(Op):
    """Let the next warpgroup issue its GEMMs."""

    observable = True


@dataclass(frozen=True, eq=False)
class StagedStore(Op):
    """Copy an accumulator to global memory, each warp passing its part through its own subtiles of `staging`."""

    src: Reads[View]
    dst: Writes[View]
    staging: Buffer
    adds: bool = False  # to what is there, atomically
    by_tma: bool = True  # or else the warp's own threads store along the rows

    collective = True

    def own_accesses(self) -> list[Access]:
        return [*super().own_accesses(), Access(self.staging.whole(), Mode.UPDATE)]


@dataclass(frozen=True, eq=False)
class Role(Op):
    """Only the threads from `first` to before `first + count` run the body, as a thread group of their own.

    They are counted within the group around it, and in the body THREAD counts from 0 again. See `thread_groups.py`.
    """

    name: str
    first: int
    count: int
    body: Body
    registers: int = 0  # for each thread, where that differs from the launch's
