"""Every write to an array passes through here, if a tape, a graph or torch has to know of it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tilec import runtime
from tilec.warp.host.tape import seeds
from tilec.warp.host.tape.history import History
from tilec.warp.host.tape.regions import Region
from tilec.warp.host.tape.spans import SpanMap
from tilec.warp.host.tape.steps import Step

if TYPE_CHECKING:
    from tilec.warp.host.arrays import array
    from tilec.warp.host.strided import Strided

recording: History | None = None  # of the tape whose `with` is open


@dataclass
class Effects:
    """What a graph does each time it is launched, and did not do when it was captured."""

    writes: SpanMap[tuple[Region, bool]] = field(default_factory=SpanMap)  # and whether it was last cleared
    histories: weakref.WeakSet[History] = field(default_factory=weakref.WeakSet)  # that have steps in it
    passes: list[Callable[[Effects], contextlib.AbstractContextManager[None]]] = field(default_factory=list)
    has_gradients: bool = False  # it writes to an array that has one

    def include(self, inner: Effects) -> None:
        for region, clears in inner.writes:
            self.writes[region.span] = region, clears
        self.histories |= inner.histories
        self.passes += inner.passes
        self.has_gradients |= inner.has_gradients


def effects_of(graph: runtime.Graph) -> Effects:
    effects: Effects = vars(graph).get("effects") or vars(graph).setdefault("effects", Effects())
    return effects


@contextlib.contextmanager
def performing(step: Step, is_recorded: bool = False) -> Iterator[None]:
    """The step runs inside. With `is_recorded` it is one of the recording tape's."""
    histories = {history for value in step.written for history in value.backing.histories or ()}
    with contextlib.ExitStack() as stack:
        for history in histories | {recording} if recording else histories:
            stack.enter_context(history.around(step, is_recorded and history is recording))
        yield
    for value in () if recording else step.written:
        value.backing.review()
    for value in step.written:
        if capture := value.device.capture:
            effects = effects_of(capture)
            for region in value.regions:
                effects.writes[region.span] = region, step.clears
            effects.has_gradients |= value.requires_grad
            effects.histories |= {recording} if recording else set()
        value.backing.bump_versions()
        for use in step.uses if value.backing.leftovers or capture else ():
            if use.writes and use.value is value:
                seeds.note_write(use.region, step.clears)


def from_host(
    target: array, stream: int | None = None, clears: bool = False
) -> contextlib.AbstractContextManager[None]:
    """A fill or a copy runs inside."""
    runtime.note_write(target.owner)
    return performing(Step(target, stream, clears=clears)) if is_watched(target) else contextlib.nullcontext()


def is_watched(value: Strided) -> bool:
    """If not, a write to it need not be reported."""
    return value.backing.is_observed or recording is not None or value.device.capture is not None


def announce(regions: Iterable[Region], but: Iterable[History] = ()) -> None:
    """Report writes that are no step of any tape."""
    for region in regions:
        for history in set(region.backing.histories or ()).difference(but):
            history.entries += history.keep(region, None)
        region.backing.bump_versions()
        runtime.note_write(region.owner)


def share(value: Strided, alias: Any = None) -> None:
    """The memory can be written unseen from now on: for as long as `alias` lives, or for good."""
    backing = value.backing
    backing.aliases += 1
    if backing.is_observed:
        for region in value.regions:
            for history in list(backing.histories or ()):
                history.expose(region)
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
        observed = [
            (region, clears)
            for region, clears in effects.writes
            if region.backing.is_observed or region.backing.aliases
        ]
        announce((region for region, _ in observed), but=effects.histories)
        for region, clears in observed:
            seeds.note_write(region, clears)
        yield
    for history in effects.histories:
        history.renew()
