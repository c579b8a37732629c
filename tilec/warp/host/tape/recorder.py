"""What a tape remembers: its steps, and the values that their backward passes read and something has overwritten.

    step 0   b = a * a      needs a
    saved    a              as the next step is about to overwrite it
    step 1   a = b * b      needs b

Going back, each saved region is put in its place again, so that every step finds the arrays as it knew them. Of a need
and a write that overlap, the smaller is saved: for a trajectory that is one slice, or nothing.

Memory that another library can reach may change unseen. What is needed of it is copied at once, and that *mirror* is
compared with it at the next use.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tilec import runtime
from tilec.diagnostics import TilecError
from tilec.warp.host.tape.regions import Backing, Region
from tilec.warp.host.tape.slabs import Slabs
from tilec.warp.host.tape.spans import Span, SpanMap
from tilec.warp.host.tape.steps import Step
from tilec.warp.host.tape.uses import Needs, Use

ENTERED_AGAIN = "this tape was entered again after its arrays had been reused", "call tape.reset() first"
MOST_PENDING = 256  # writes after `with tape:` that are kept in case it is entered again
WATCHERS: weakref.WeakKeyDictionary[Backing, weakref.WeakSet[Recorder]] = weakref.WeakKeyDictionary()
_clock = itertools.count(1)  # orders the tapes, and the host's writes between them


@dataclass(eq=False)
class Saved:
    region: Region
    copy: Region | None  # None once a graph has run the steps again
    is_late: bool  # it was overwritten after the tape, and not by the tape's own graph


@dataclass(eq=False)
class Changed:
    """Elements that were written through an alias."""

    use: Use
    old: Region
    new: Region


@dataclass(eq=False)
class Done:
    step: Step
    needs: Needs
    time: int
    is_recorded: bool
    is_setup: bool = False  # it gave an array its first values, whose gradient stays for the user to see
    saved: list[Saved] = field(default_factory=list)  # from the step's own writes


@dataclass(eq=False)
class _Need:
    region: Region
    graph: runtime.Graph | None
    kept: dict[Span, Saved] = field(default_factory=dict)
    kept_bytes: int = 0

    @property
    def unkept_bytes(self) -> int:
        """Once the parts that were saved add up to all of it, it is time to save the whole."""
        return self.region.span.bytes - self.kept_bytes

    def is_kept(self, span: Span) -> bool:
        return any((saved := self.kept.get(key)) and saved.copy for key in (span, self.region.span))


@dataclass(eq=False)
class _Mirror:
    use: Use
    copy: Region


class Recorder:
    def __init__(self) -> None:
        self.entries: list[Done | Saved | Changed] = []
        self.end = 0  # the entries after this many came after `with tape:`
        self.began = 0
        self.is_recording = self.has_run = False
        self._replaced: SpanMap[int] = SpanMap()  # when the host first wrote there, after `with tape:`
        self._needs: SpanMap[_Need] = SpanMap()
        self._needs_in: dict[Backing, dict[Span, _Need]] = {}
        self._released: set[Backing] = set()
        self._used: SpanMap[Use] = SpanMap()
        self._overwritten: SpanMap[tuple[int, Region]] = SpanMap()  # when, for what a step has used
        self._mirrors: SpanMap[_Mirror] = SpanMap()
        self._spare: dict[Span, Region] = {}  # copies that are free to be used again
        self._slabs = Slabs()
        self._time = 0
        self._fault: TilecError | None = None  # why there is no gradient
        self._fault_on_return: TilecError | None = None  # why there will be none, if more is recorded

    def start(self) -> None:
        self.is_recording, self._fault = True, self._fault or self._fault_on_return
        self.began, self._replaced = self.began or next(_clock), SpanMap()

    def stop(self) -> None:
        for mirror in self._mirrors:
            if mirror.use.gradient and not mirror.use.region.capture:
                self._look_at(mirror, None)
        self.is_recording, self.end = False, len(self.entries)

    def refuse(self, message: str, hint: str) -> None:
        """Whatever is being recorded, or may yet be, has no gradient."""
        self._fault_on_return = self._fault_on_return or TilecError(message, hint=hint)
        if self.is_recording:
            self.start()

    # Forward.

    @contextlib.contextmanager
    def around(self, step: Step, is_recorded: bool) -> Iterator[None]:
        """The step runs inside. If it is not the tape's, it matters only for what it overwrites."""
        self._time += 1
        done = self._admit(step, is_recorded)
        used = (*step.uses, *done.needs.final) if done and self._mirrors else ()
        for mirror in dict.fromkeys(mirror for use in used for mirror in self._mirrors.overlapping(use.region.span)):
            self._look_at(mirror, step.stream)
        saved = self._need(done.needs.initial, step.stream) if done else []
        for use in step.uses:
            if use.writes and self in WATCHERS.get(use.region.backing, ()):
                saved += self.keep(use.region, step.stream)
                if not (self.is_recording or step.is_launch or self._replaced.get(use.region.span)):
                    self._replaced[use.region.span] = next(_clock)
        if done is None:
            self.entries += saved
            self._release(step)
            yield
            return
        try:
            yield
        except BaseException:
            self.entries += saved
            raise
        done.saved = saved
        self.entries.append(done)
        if not done.is_setup:
            self._note_uses(step)
            self.entries += self._need(done.needs.final, step.stream)

    def _admit(self, step: Step, is_recorded: bool) -> Done | None:
        if not (is_recorded and step.passes_gradients):
            cut = [use.region for use in step.uses if use.overwrites and use.gradient]
            if not any(self._used.overlapping(region.span) for region in cut):
                is_known = self.is_recording and any(region.backing in WATCHERS for region in cut)
                return Done(step, Needs(), self._time, is_recorded, is_setup=True) if is_known or is_recorded else None
            if not self.is_recording and cut[0].capture:
                return None
            is_optimiser = self.has_run and step.is_launch  # whose backward pass is not worth deriving
            if not self.is_recording and (is_optimiser or len(self.entries) > self.end + MOST_PENDING):
                self.refuse(*ENTERED_AGAIN)
                return None
        return Done(step, step.needs(), self._time, is_recorded)

    def _note_uses(self, step: Step) -> None:
        for use in step.uses:
            region = use.region
            self._watch(region.backing)
            self._used[region.span] = use
            if use.writes and use.gradient:
                for mirror in self._mirrors.overlapping(region.span):
                    mirror.copy = mirror.use.region.cloned(step.stream)
            if use.gradient and region.backing.aliases:
                self._mirror(use, step.stream)

    def _watch(self, backing: Backing) -> None:
        (WATCHERS.get(backing) or WATCHERS.setdefault(backing, weakref.WeakSet())).add(self)
        backing.is_observed = True

    def _release(self, step: Step) -> None:
        """A finished tape lets go of an array once it has all that it needs of it, so later launches cost no more."""
        for value in step.written if self.has_run and not self.is_recording else ():
            backing, needs = value.backing, reversed(self._needs_in.get(value.backing, {}).values())
            watchers = WATCHERS.get(backing)
            if watchers and not value.device.capture and all(need.is_kept(need.region.span) for need in needs):
                watchers.discard(self)
                self._released.add(backing)
                if value.grad is not None:
                    self.refuse(*ENTERED_AGAIN)

    def _need(self, uses: Iterable[Use], stream: int | None) -> list[Saved]:
        saved = []
        for use in uses:
            region = use.region
            self._watch(region.backing)
            need = self._needs[region.span] = _Need(region, region.capture)
            self._needs_in.setdefault(region.backing, {})[region.span] = need
            if region.backing.aliases:
                saved.append(Saved(region, self._mirror(use, stream).copy, is_late=False))
                need.kept[region.span] = saved[-1]
        return saved

    def keep(self, written: Region, stream: int | None) -> list[Saved]:
        """Save what is needed of a region that is about to be written."""
        span, capture = written.span, written.capture
        if self._used.overlapping(span):
            self._overwritten[span] = self._time, written
        needs = [need for need in self._needs.overlapping(span) if not need.is_kept(span)]
        if capture and any(need.graph is not capture for need in needs):
            needs = [need for need in needs if need.graph is capture]  # the rest are saved when the graph is launched
            if self.is_recording:
                hint = "capture the whole of the tape in one graph, or none of it"
                self.refuse("a graph overwrites values that the tape recorded outside that graph", hint)
        if sum(need.unkept_bytes for need in needs) > span.bytes:
            saved = self._save(written, stream)
            for need in needs:
                need.kept[need.region.span if span.covers(need.region.span) else span] = saved
                need.kept_bytes += span.bytes
            return [saved]
        for need in needs:
            need.kept[need.region.span] = self._save(need.region, stream)
        return [need.kept[need.region.span] for need in needs]

    def _save(self, region: Region, stream: int | None) -> Saved:
        spare = self._spare.pop(region.span, None)
        copy = spare or Region.empty(region.device, region.dtype, region.span.shape, stream, self._slabs)
        copy.assign(region, stream)
        return Saved(region, copy, is_late=not self.is_recording and not region.capture)

    # Memory that may change unseen.

    def expose(self, region: Region) -> None:
        """Another library is about to be given this memory."""
        self._time += 1
        needs = [need for need in self._needs.overlapping(region.span) if not need.is_kept(need.region.span)]
        if region.capture and any(need.graph is not region.capture for need in needs):
            hint = "share it before the capture begins"
            self._fault = TilecError("an array of the tape was shared while a graph was being captured", hint=hint)
            return
        uses = self._used.overlapping(region.span)
        if uses:
            self._overwritten[region.span] = self._time, region
        copies = {}
        if not self.has_run:
            for use in (use for use in uses if use.gradient):
                for mirror in self._mirrors.overlapping(use.region.span):
                    self._look_at(mirror, None)
                copies[use.region.span] = self._mirror(use, None).copy
        for need in needs:
            copy = copies.get(need.region.span) or need.region.cloned()
            need.kept[need.region.span] = saved = Saved(need.region, copy, not self.is_recording and not region.capture)
            self.entries.append(saved)

    def _mirror(self, use: Use, stream: int | None) -> _Mirror:
        """Any mirror of this region has been looked at since it could last change unseen."""
        if (mirror := self._mirrors.get(use.region.span)) is None:
            mirror = self._mirrors[use.region.span] = _Mirror(use, use.region.cloned(stream))
        return mirror

    def _look_at(self, mirror: _Mirror, stream: int | None) -> None:
        region = mirror.use.region
        if not region.equals(mirror.copy, stream):
            old, mirror.copy = mirror.copy, region.cloned(stream)
            if mirror.use.gradient:
                self.entries.append(Changed(mirror.use, old, mirror.copy))
        if not region.backing.aliases:
            del self._mirrors[region.span]

    # Graphs.

    def renew(self) -> None:
        """The graph has run the steps again, so what was saved since their last run is of no use."""
        for backing in self._released:
            self._watch(backing)
        self._released.clear()
        for saved in self.late():
            assert saved.copy is not None
            if saved.region.backing.aliases:
                saved.copy = saved.region.cloned()
            else:
                self._spare[saved.region.span], saved.copy = saved.copy, None
        self.entries[self.end :] = [e for e in self.entries[self.end :] if isinstance(e, Saved) and e.copy]

    def late(self) -> list[Saved]:
        """What has been saved since the tape was left, in order."""
        return [saved for saved in saved_in(self.entries[self.end :]) if saved.is_late and saved.copy]

    # Backward.

    def steps(self) -> list[Done]:
        return [entry for entry in self.entries[: self.length] if isinstance(entry, Done)]

    @property
    def length(self) -> int:
        return len(self.entries) if self.is_recording else self.end

    def replaced(self, region: Region) -> float:
        """When the host overwrote all of it, after the tape."""
        found = self._replaced.items_overlapping(region.span)
        return min((time for span, time in found if span.covers(region.span)), default=math.inf)

    def checked_needs(self, done: Done) -> Needs:
        """What a step needs with the gradients that there are now, all of which must still be at hand."""
        needs = done.step.needs_now()
        for now, then, since in zip(needs, done.needs, (done.time, done.time + 1), strict=True):
            spans = {use.region.span for use in then}
            for region in (use.region for use in now if use.region.span not in spans):
                is_unwatched = region.backing.aliases or region.backing in self._released
                if any(time >= since for time, _ in self._overwritten.overlapping(region.span)) or is_unwatched:
                    problem = "an array was given a gradient after its launch"
                    hint = "set requires_grad=True before the launch"
                    raise TilecError(f"{problem}, and the values needed for it were not kept", hint=hint)
        return needs

    def require_sound(self, gradients: Iterable[Region]) -> None:
        if self._fault:
            raise self._fault.with_traceback(None)
        if any(WATCHERS.get(gradient.backing) and self._needs.overlapping(gradient.span) for gradient in gradients):
            message = "a launch on the tape reads one of the gradients that the backward pass writes"
            raise TilecError(message, hint="give the launch a wp.clone of that gradient")


def saved_in(entries: Iterable[Done | Saved | Changed]) -> Iterator[Saved]:
    for entry in entries:
        yield from entry.saved if isinstance(entry, Done) else [entry] if isinstance(entry, Saved) else []


class Rewinding(contextlib.AbstractContextManager["Rewinding"]):
    """Puts saved values in their places, and at its end the present ones again."""

    def __init__(self) -> None:
        self._present: dict[Span, tuple[Region, Region]] = {}

    def restore(self, pieces: Iterable[Saved]) -> None:
        for saved in reversed(list(pieces)):
            region = saved.region
            # Another library's memory may be read-only, if nothing has changed it.
            is_lent = region.backing.aliases and region.device.native.is_emulator
            if saved.copy is None or (is_lent and region.equals(saved.copy)):
                continue
            if region.span not in self._present:
                self._present[region.span] = region, region.cloned()
            region.assign(saved.copy)

    def __exit__(self, *exception: object) -> None:
        for region, present in reversed(self._present.values()):
            region.assign(present)
