"""Every write to an array passes through here, if a tape, a graph or torch has to know of it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tilec import runtime
from tilec.warp.host.strided import Strided
from tilec.warp.host.tape import seeds
from tilec.warp.host.tape.recorder import WATCHERS, Recorder
from tilec.warp.host.tape.regions import Backing, Region
from tilec.warp.host.tape.spans import SpanMap
from tilec.warp.host.tape.steps import Step

recording: Recorder | None = None  # of the tape whose `with` is open


@dataclass
class Effects:
    """What a graph does each time it is launched, and did not do when it was captured."""

    writes: SpanMap[tuple[Region, bool]] = field(default_factory=SpanMap)  # and whether it was last cleared
    recorders: weakref.WeakSet[Recorder] = field(default_factory=weakref.WeakSet)  # that have steps in it
    passes: list[Callable[[Effects], contextlib.AbstractContextManager[None]]] = field(default_factory=list)
    has_gradients: bool = False  # it writes to an array that has one

    def include(self, inner: Effects) -> None:
        for region, clears in inner.writes:
            self.writes[region.span] = region, clears
        self.recorders |= inner.recorders
        self.passes += inner.passes
        self.has_gradients |= inner.has_gradients


def effects_of(graph: runtime.Graph) -> Effects:
    effects: Effects = vars(graph).get("effects") or vars(graph).setdefault("effects", Effects())
    return effects


@contextlib.contextmanager
def performing(step: Step, is_recorded: bool = False) -> Iterator[None]:
    """The step runs inside. With `is_recorded` it is one of the recording tape's."""
    recorders = {recorder for value in step.written for recorder in WATCHERS.get(value.backing, ())}
    with contextlib.ExitStack() as stack:
        for recorder in recorders | {recording} if recording else recorders:
            stack.enter_context(recorder.around(step, is_recorded and recorder is recording))
        yield
    for value in () if recording else step.written:
        review(value.backing)
    for value in step.written:
        if capture := value.device.capture:
            effects = effects_of(capture)
            for region in value.regions:
                effects.writes[region.span] = region, step.clears
            effects.has_gradients |= value.grad is not None
            effects.recorders |= {recording} if recording else set()
        value.backing.bump_versions()
        for use in step.uses if seeds.has_marks(value.backing, capture) else ():
            if use.writes and use.value is value:
                seeds.note_write(use.region, step.clears)


def from_host(
    target: Strided, stream: int | None = None, clears: bool = False
) -> contextlib.AbstractContextManager[None]:
    """A fill or a copy runs inside."""
    runtime.note_write(target.owner)
    is_watched = target.backing.is_observed or recording is not None or target.device.capture is not None
    return performing(Step(target, stream, clears=clears)) if is_watched else contextlib.nullcontext()


def review(backing: Backing) -> bool:
    """Whether a tape must still hear of writes. Once the tapes are gone, launches take the short way again."""
    has_tapes = bool(WATCHERS.get(backing) or seeds.MARKS.get(backing))
    backing.is_observed = has_tapes or bool(backing.tensors)
    return has_tapes


def announce(regions: Iterable[Region], but: Iterable[Recorder] = ()) -> None:
    """Report writes that are no step of any tape."""
    for region in regions:
        for recorder in set(WATCHERS.get(region.backing, ())).difference(but):
            recorder.entries += recorder.keep(region, None)
        region.backing.bump_versions()
        runtime.note_write(region.owner)


def share(value: Strided, alias: Any = None) -> None:
    """The memory can be written unseen from now on: for as long as `alias` lives, or for good."""
    backing = value.backing
    backing.aliases += 1
    if backing.is_observed:
        for region in value.regions:
            for recorder in list(WATCHERS.get(backing, ())):
                recorder.expose(region)
            seeds.note_alias(region)
    if alias is not None:
        weakref.finalize(alias, backing.forget_alias).atexit = False


@contextlib.contextmanager
def replaying(graph: runtime.Graph, capture: runtime.Graph | None) -> Iterator[None]:
    """The graph is launched inside, or made a part of the one that is being captured."""
    effects = effects_of(graph)
    if recording and effects.has_gradients:
        hint = "make those launches inside the tape, and capture the whole of that"
        recording.refuse("a graph that was launched inside the tape writes to arrays that have gradients", hint)
    if capture:
        effects_of(capture).include(effects)
        yield
        return
    with contextlib.ExitStack() as stack:
        for around in effects.passes:
            stack.enter_context(around(effects))
        observed = [(at, clears) for at, clears in effects.writes if at.backing.is_observed or at.backing.aliases]
        announce((region for region, _ in observed), but=effects.recorders)
        for region, clears in observed:
            seeds.note_write(region, clears)
        yield
    for recorder in effects.recorders:
        recorder.renew()
