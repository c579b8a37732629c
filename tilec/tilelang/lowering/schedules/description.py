"""A schedule as the user writes it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.targets.target import MAX_THREADS, WARP, WARPGROUP
from tilec.tilelang.language.values.scalars import describe
from tilec.tilelang.language.values.tensors import Tensor

MOST_WARPS, GROUP_WARPS = MAX_THREADS // WARP, WARPGROUP // WARP


class ScheduleError(CompileError, ValueError):
    """A schedule that is malformed, or that does not compute what its kernel says."""


def _name(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError(f"{what} must be a string that is not empty, but it is {value!r}")
    return value


def _count(value: Any, what: str, least: int = 0) -> int:
    if (number := operator.index(value)) < least:
        raise ScheduleError(f"{what} must be at least {least}, but it is {number}")
    return number


class WSRole:
    """The warps from `warps_lo` to before `warps_hi`. With `max_nreg`, the registers that their threads ask for."""

    def __init__(self, name: str, *, warps_lo: int, warps_hi: int, max_nreg: int = 0) -> None:
        self.name = _name(name, "the name of a role")
        self.warps_lo = _count(warps_lo, "`warps_lo`")
        self.warps_hi = _count(warps_hi, f"`warps_hi` of role `{name}`", self.warps_lo + 1)
        self.max_nreg = _count(max_nreg, "`max_nreg`")


class WSPipeline:
    """Gives each of the buffers `depth` versions, which one role fills and another uses."""

    def __init__(self, name: str, buffers: Iterable[Tensor], depth: int) -> None:
        self.name, self.buffers = _name(name, "the name of a pipeline"), list(buffers)
        self.depth = _count(depth, f"the depth of pipeline `{name}`", 1)
        for tensor in self.buffers:
            if not isinstance(tensor, Tensor) or tensor.buffer.scope not in (ir.Scope.SHARED, ir.Scope.FRAGMENT):
                raise ScheduleError(f"a pipeline holds whole shared tiles or fragments, not {describe(tensor)}")

    @property
    def tiles(self) -> list[ir.Buffer]:
        return list(dict.fromkeys(tensor.buffer for tensor in self.buffers))


class WSSyncKind(IntEnum):
    """The four things that a role can do to a pipeline."""

    PRODUCER_ACQUIRE = 0
    PRODUCER_COMMIT = 1
    CONSUMER_WAIT = 2
    CONSUMER_RELEASE = 3


class WSSync:
    """One end of a bracket on a pipeline. Within a role, a later `stage` runs that many iterations late."""

    def __init__(self, kind: WSSyncKind, pipeline: str, stage: int = 0) -> None:
        self.kind, self.pipeline = WSSyncKind(kind), _name(pipeline, "the name of a pipeline")
        self.stage = operator.index(stage)

    @staticmethod
    def producer_acquire(pipeline: str, stage: int = 0) -> WSSync:
        """Wait until the next version is empty."""
        return WSSync(WSSyncKind.PRODUCER_ACQUIRE, pipeline, stage)

    @staticmethod
    def producer_commit(pipeline: str, stage: int = 0) -> WSSync:
        """Mark it full."""
        return WSSync(WSSyncKind.PRODUCER_COMMIT, pipeline, stage)

    @staticmethod
    def consumer_wait(pipeline: str, stage: int = 0) -> WSSync:
        """Wait until the next version is full."""
        return WSSync(WSSyncKind.CONSUMER_WAIT, pipeline, stage)

    @staticmethod
    def consumer_release(pipeline: str, stage: int = 0) -> WSSync:
        """Mark it empty."""
        return WSSync(WSSyncKind.CONSUMER_RELEASE, pipeline, stage)

    @property
    def opens(self) -> bool:
        return self.kind in (WSSyncKind.PRODUCER_ACQUIRE, WSSyncKind.CONSUMER_WAIT)

    @property
    def produces(self) -> bool:
        return self.kind in (WSSyncKind.PRODUCER_ACQUIRE, WSSyncKind.PRODUCER_COMMIT)

    def __str__(self) -> str:
        return f"{self.kind.name.lower()}(`{self.pipeline}`)"


@dataclass(frozen=True)
class WSOpRef:
    """An entry that names an op or a child scope, as a plain string does."""

    id: str


class WSScope:
    """What each role does, in order, in one iteration of the loop with this id. `ROOT` is the kernel's body."""

    ROOT = "tl.ws_root"

    def __init__(self, id: str, bodies: Mapping[str, Sequence[str | WSOpRef | WSSync]]) -> None:
        self.id = _name(id, "the id of a scope")
        if not isinstance(bodies, Mapping) or any(isinstance(entries, str) for entries in bodies.values()):
            raise TypeError(f"scope `{id}` must map the name of each role to a list of entries")
        self.bodies = {role: [_entry(entry) for entry in entries] for role, entries in bodies.items()}


def _entry(entry: Any) -> str | WSSync:
    if isinstance(entry, WSSync):
        return entry
    return _name(entry.id if isinstance(entry, WSOpRef) else entry, "an entry that is not a T.WSSync")


def scope_title(scope_id: str) -> str:
    return "the root scope" if scope_id == WSScope.ROOT else f"scope `{scope_id}`"


class WSSchedule:
    """How a block of `num_warps` warps runs a kernel: its roles, the pipelines between them, and who does what."""

    def __init__(
        self, num_warps: int, roles: Iterable[WSRole], pipelines: Iterable[WSPipeline], scopes: Iterable[WSScope]
    ) -> None:
        self.num_warps = operator.index(num_warps)
        self.roles, self.pipelines, self.scopes = list(roles), list(pipelines), list(scopes)
        if self.num_warps not in range(GROUP_WARPS, MOST_WARPS + 1, GROUP_WARPS):
            raise ScheduleError(f"`num_warps` must be a positive multiple of 4, up to {MOST_WARPS}, not {num_warps}")
        for items, kind in ((self.roles, WSRole), (self.pipelines, WSPipeline), (self.scopes, WSScope)):
            if strays := [item for item in items if not isinstance(item, kind)]:
                raise TypeError(f"expected a T.{kind.__name__}, but got {describe(strays[0])}")
        self._check_names()
        self._check_warps()

    def entries(self, scope_id: str, role: WSRole) -> list[str | WSSync]:
        return next(scope for scope in self.scopes if scope.id == scope_id).bodies.get(role.name, [])

    def guarding(self, tile: ir.Buffer) -> list[WSPipeline]:
        return [pipeline for pipeline in self.pipelines if tile in pipeline.tiles]

    def _check_names(self) -> None:
        roles, pipelines = [role.name for role in self.roles], [pipeline.name for pipeline in self.pipelines]
        scopes = [scope.id for scope in self.scopes]
        for what, names in (("role", roles), ("pipeline", pipelines), ("scope", scopes)):
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ScheduleError(f"the {what} `{repeated[0]}` is declared twice")
        if WSScope.ROOT not in scopes:
            raise ScheduleError("the schedule has no root scope", hint="add T.WSScope(T.WSScope.ROOT, {...})")
        for scope in self.scopes:
            syncs = [entry for entries in scope.bodies.values() for entry in entries if isinstance(entry, WSSync)]
            named = [sync.pipeline for sync in syncs]
            for what, used, known in (("role", scope.bodies, roles), ("pipeline", named, pipelines)):
                if unknown := [name for name in used if name not in known]:
                    hint = f"the schedule's {what}s are: {', '.join(known) or 'none'}"
                    raise ScheduleError(f"{scope_title(scope.id)} names the unknown {what} `{unknown[0]}`", hint=hint)

    def _check_warps(self) -> None:
        roles = sorted(self.roles, key=lambda role: role.warps_lo)
        for lower, upper in itertools.pairwise(roles):
            both = f"the roles `{lower.name}` and `{upper.name}`"
            if lower.warps_hi > upper.warps_lo:
                raise ScheduleError(f"{both} overlap: both have warp {upper.warps_lo}")
            group = upper.warps_lo // GROUP_WARPS
            if (lower.warps_hi - 1) // GROUP_WARPS == group and lower.max_nreg != upper.max_nreg:
                raise ScheduleError(f"{both} share warp group {group}, so they must agree on `max_nreg`")
        if roles and roles[-1].warps_hi > self.num_warps:
            last = roles[-1]
            raise ScheduleError(f"role `{last.name}` has warp {last.warps_hi - 1}, but `num_warps` is {self.num_warps}")
