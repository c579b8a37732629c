"""Programs that are not made until something needs their ops, and how a later process knows them by what they read."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from tilec import ir
from tilec.build.warm import store
from tilec.build.warm.digests import exact_digest
from tilec.frontend.reads import Reads

MOST_RECORDS = 64  # for one text: a factory's kernels differ only in what they read


class Stored(NamedTuple):
    outline: ir.Program  # which is enough to check a call
    digest: str  # which finds the variants


class Deferred:
    """A program, or what was stored of it and the way to make it. `digest` is None where nothing may be stored."""

    def __init__(self, make: Callable[[], ir.Program], stored: Stored | None = None) -> None:
        self._make = make
        self.outline = stored.outline if stored else self.program
        if stored:
            self.digest = stored.digest

    @functools.cached_property
    def program(self) -> ir.Program:
        vars(self).pop("digest", None)
        return self._make()

    @functools.cached_property
    def digest(self) -> str | None:
        return exact_digest(self.program) if store.is_open() else None

    def stored(self) -> Stored | None:
        return Stored(outline_of(self.program), self.digest) if self.digest else None


def outline_of(program: ir.Program) -> ir.Program:
    """Its parameters, and for each kernel one op that reads and writes the same arrays."""

    def outlined(kernel: ir.Kernel) -> ir.Kernel:
        modes = ir.global_modes(kernel.body)
        summary = ir.Intrinsic("", tuple(modes), declared=ir.Effects(tuple(modes.values())))
        return ir.Kernel(kernel.name, (), (), kernel.block_dim, (summary,))

    return program.replace(kernels=tuple(map(outlined, program.kernels)), derivation=None, written_out=None)


def recall(start_reading: Callable[[], Reads]) -> Any:
    """What was kept of an evaluation that would read now just what it read then; or None."""
    if store.is_open():
        reads = start_reading()
        for log, kept in store.load("reads", [reads.start]) or ():
            if reads.repeats(log):
                return pickle.loads(kept)
            reads = start_reading()
    return None


def remember(reads: Reads, kept: Any) -> None:
    if not reads.lapses:
        others = [record for record in store.load("reads", [reads.start]) or () if record[0] != reads.log]
        store.save("reads", [reads.start], [(reads.log, pickle.dumps(kept)), *others][:MOST_RECORDS])
