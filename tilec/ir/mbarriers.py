"""Explicit synchronisation: the user writes the counts and parities that a pipeline would derive.

An mbarrier counts arrivals, and when it has them all it ends one phase and starts the next:

    role loader                                 role maths
      await_phase empty, (k + 1) % 2              await_phase full, k % 2
      tma_load A[...] -> a, full                  gemm a, ...
      arrive full                                 arrive empty

Whatever a thread did before it arrived is visible to those that have waited for that phase.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from tilec.ir.expr import Expr
from tilec.ir.memory import View
from tilec.ir.ops import Op, Reads, Updates, Writes


@dataclass(frozen=True, eq=False)
class InitMbarriers(Op):
    """Give each of a shared array of mbarriers its count. A barrier of the block must follow before they are used."""

    barriers: Writes[View]
    arrivals: tuple[int, ...]

    collective = True
    observable = True


@dataclass(frozen=True, eq=False)
class Arrive(Op):
    """Each thread that runs it arrives once."""

    barrier: Updates[View]
    after_copies: bool = field(default=False, kw_only=True)  # the phase also waits for the thread's `AsyncCopy`s so far
    once: bool = field(default=False, kw_only=True)  # only the first thread of the group arrives
    rank: Expr | None = field(default=None, kw_only=True)  # of the cluster's block whose barrier it is, if not this one

    observable = True


@dataclass(frozen=True, eq=False)
class ExpectBytes(Op):
    """Each thread that runs it holds the current phase open until so many more bytes are delivered."""

    barrier: Updates[View]
    count: Expr

    observable = True


@dataclass(frozen=True, eq=False)
class AwaitPhase(Op):
    """Wait until the phase of this parity has ended. On a fresh mbarrier, parity 1 passes at once."""

    barrier: Updates[View]
    parity: Expr

    observable = True


@dataclass(frozen=True, eq=False)
class TmaLoad(Op):
    """A copy from global to shared memory, which keeps the current phase of `barrier` open until it is complete."""

    src: Reads[View]
    dst: Writes[View]
    barrier: Updates[View]

    collective = True
    observable = True

    def check(self) -> None:
        self.require(self.src.shape == self.dst.shape, f"shapes {self.src.shape} and {self.dst.shape} differ")


@dataclass(frozen=True, eq=False)
class TmaStore(Op):
    """A copy from shared to global memory, which the group's first thread starts and then waits for."""

    src: Reads[View]
    dst: Writes[View]

    collective = True

    def check(self) -> None:
        self.require(self.src.shape == self.dst.shape, f"shapes {self.src.shape} and {self.dst.shape} differ")


@dataclass(frozen=True, eq=False)
class NamedBarrier(Op):
    """Wait until this many threads, in whole warps, have reached a barrier of this number."""

    number: Expr
    threads: Expr
    only_arrives: bool = field(default=False, kw_only=True)  # it counts among them, and goes on at once

    observable = True


@dataclass(frozen=True, eq=False)
class AsyncCopy(Op):
    """Each thread starts to copy a few neighbouring elements from global to shared memory, or zeros unless `wanted`.

    They are complete after an `AwaitCopies` that covers their group, or once a later `Arrive.after_copies` is seen.
    """

    src: Reads[View]
    dst: Writes[View]
    wanted: Expr

    observable = True

    def check(self) -> None:
        self.require(self.src.shape == self.dst.shape and len(self.src.shape) == 1, "it copies vectors of one length")


@dataclass(frozen=True, eq=False)
class CommitCopies(Op):
    """Each thread closes a group of its asynchronous copies."""

    observable = True


@dataclass(frozen=True, eq=False)
class AwaitCopies(Op):
    """Each thread waits for all but its newest `pending` groups."""

    pending: int
    tiles: Writes[tuple[View, ...]] = ()  # in which they may land

    observable = True


@dataclass(frozen=True, eq=False)
class JoinCluster(Op):
    """This many neighbours along the grid's first axis run at once, and may reach into each other's `tiles`."""

    size: int
    tiles: Writes[tuple[View, ...]] = ()

    observable = True
