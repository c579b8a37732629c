"""`wp.Tape` records launches, and runs their backward passes last first.

A store consumes the gradient of what it overwrites, which is what makes a buffer that is written twice come out right.
Afterwards the tape puts back the gradients of the arrays that no launch reads, so that seeds can be read or reused.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tilec import ir
from tilec.diagnostics import TilecError
from tilec.warp.host.arrays import array
from tilec.warp.host.creation import clone
from tilec.warp.host.strided import Strided
from tilec.warp.host.tape import seeds, writes
from tilec.warp.host.tape.drawing import Scope, as_dot
from tilec.warp.host.tape.launch_steps import LaunchStep
from tilec.warp.host.tape.recorder import Changed, Done, Recorder, Rewinding, saved_in
from tilec.warp.host.tape.regions import Region
from tilec.warp.host.tape.seeds import Origin
from tilec.warp.host.tape.spans import Span, SpanMap
from tilec.warp.host.tape.steps import Callback, Step
from tilec.warp.host.tape.sums import Sums
from tilec.warp.host.tape.uses import Needs, Use, gradients_of
from tilec.warp.language.values.structs import Struct


class Tape:
    """Records the launches made inside `with tape:`."""

    current: ClassVar[Tape | None] = None  # the one whose `with` is open

    def __init__(self) -> None:
        self._recorder = Recorder()
        self.scopes: list[Scope] = []

    def __enter__(self) -> Tape:
        if writes.recording is not None:
            raise RuntimeError("another tape is recording; tapes cannot be nested")
        Tape.current, writes.recording = self, self._recorder
        self._recorder.start()
        return self

    def __exit__(self, *exception: object) -> None:
        Tape.current = writes.recording = None
        self._recorder.stop()

    @property
    def launches(self) -> list[Step]:
        return [done.step for done in self._recorder.steps() if done.is_recorded]

    def record_func(self, backward: Callable[[], None], arrays: Sequence[array]) -> None:
        """Have a Python function called at this point of the backward pass. It finds `arrays` as they are now."""
        is_open = self._recorder.is_recording
        with contextlib.ExitStack() as stack:
            if not is_open:
                self._recorder.start()
                stack.callback(self._recorder.stop)
            stack.enter_context(self._recorder.around(Callback(backward, arrays), is_recorded=True))

    def record_scope_begin(self, scope_name: str, metadata: Any = None) -> None:
        """Open a named group of launches, for `visualize`."""
        self.scopes.append((len(self.launches), scope_name, metadata or {}))

    def record_scope_end(self, remove_scope_if_empty: bool = True) -> None:
        if sum(-1 if name is None else 1 for _, name, _ in self.scopes) < 1:
            raise RuntimeError("no scope of this tape is open")
        start, name, _ = self.scopes[-1]
        if remove_scope_if_empty and name is not None and start == len(self.launches):
            self.scopes.pop()
        else:
            self.scopes.append((len(self.launches), None, None))

    def visualize(
        self, filename: Any = None, simplify_graph: bool = True, *, array_labels: Any = None, **styles: Any
    ) -> str:
        """The launches and their arrays as a Graphviz graph, which is also written to `filename`."""
        text = as_dot(self.launches, self.scopes, array_labels or {}, simplify_graph)
        if filename is not None:
            Path(filename).write_text(text, encoding="utf-8")
        return text

    @staticmethod
    def get_adjoint(value: Any) -> Any:
        """An array's gradient, or a struct of its arrays' gradients. Anything else stands for itself."""
        if isinstance(value, Struct):
            fields = vars(value).items()
            return type(value)(
                **{name: Tape.get_adjoint(own) for name, own in fields if isinstance(own, array | Struct)}
            )
        return value.grad if isinstance(value, array) else value

    @property
    def gradients(self) -> dict[Any, Any]:
        """The gradient of each recorded array that has one. A struct's can be looked up too."""
        arrays = (value for step in self.launches for value in step.arrays if isinstance(value, array))
        return _Gradients({value: value.grad for value in arrays if value.grad is not None})

    def backward(self, loss: array | None = None, grads: Mapping[array, array] | None = None) -> None:
        """Add to the gradients of the inputs. The seeds are 1 for `loss`, `grads`, and what was put in any `.grad`."""
        for step in self.launches:
            if isinstance(step, LaunchStep) and not step.passes_gradients and any(gradients_of(step.uses)):
                message = f"the kernel `{step.kernel.key}` has enable_backward=False, so no gradient passes through it"
                warnings.warn(message, stacklevel=2)
        recording, writes.recording = writes.recording, None
        try:
            for value in (value for step in self.launches for value in step.written):
                if isinstance(value, array) and value.grad and value.grad.regions[0].span.repeats:
                    value.grad = clone(value.grad)  # such as the seed of torch's sum(); each element consumes its own
            _Pass(self._recorder, _checked_seeds(loss, grads or {})).run()
        finally:
            writes.recording = recording

    def zero(self) -> None:
        """Clear the gradient of every recorded array."""
        recording, writes.recording = writes.recording, None
        try:
            for gradient in self.gradients.values():
                gradient.zero_()
        finally:
            writes.recording = recording

    def reset(self) -> None:
        """Clear the gradients, and forget the launches."""
        self.zero()
        old, self._recorder, self.scopes = self._recorder, Recorder(), []
        if writes.recording is old:
            writes.recording = self._recorder
            self._recorder.start()


class _Gradients(dict[Any, Any]):
    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, Struct):
            raise KeyError(key)
        return Tape.get_adjoint(key)


def _checked_seeds(loss: array | None, grads: Mapping[array, array]) -> list[tuple[array, array | None]]:
    """Each gradient, and what to put in it. None stands for one."""
    found: list[tuple[array, array | None]] = []
    if loss is not None:
        if loss.capacity != loss.dtype._parts_[0].dtype.size or loss.grad is None:
            raise RuntimeError("the loss must be an array of one scalar, with requires_grad=True")
        found.append((loss.grad, None))
    for value, seed in grads.items():
        value.requires_grad = True
        assert value.grad is not None
        if seed.shape != value.shape:
            raise ValueError(f"a seed of shape {seed.shape} does not fit an array of shape {value.shape}")
        may_change = isinstance(seed, array) and (
            seeds.MARKS.get(seed.backing) or seed.backing.aliases or seed.backing is value.grad.backing
        )
        found.append((value.grad, clone(seed, requires_grad=False) if may_change else seed))
    return found


class _Pass:
    """One call of `backward`."""

    def __init__(self, recorder: Recorder, given: list[tuple[array, array | None]]) -> None:
        self.recorder, self.tape, self.given = recorder, recorder.began, given
        self.steps = recorder.steps()
        idle = _left_to_callbacks(self.steps) | {done for done in self.steps if done.is_setup}
        self.needs = {done: recorder.checked_needs(done) for done in self.steps if done not in idle}
        self.uses = [use for done in self.steps for use in done.step.uses]
        self.gradients = _distinct(gradients_of(self.uses))
        self.capture = next((gradient.capture for gradient in self.gradients if gradient.capture), None)
        self.first_read: SpanMap[int] = SpanMap()  # when, by the whole of an array's gradient
        for done in reversed(self.steps):
            for gradient in gradients_of(use.whole for use in done.step.uses if use.reads):
                self.first_read[gradient.span] = done.time
        self.outputs = list({output.gradient.span: output for output in self._outputs()}.values())

    def _outputs(self) -> Iterator[seeds.Output]:
        for entry in self.recorder.entries[: self.recorder.length]:
            if isinstance(entry, Changed) and (gradient := entry.use.gradient):
                yield seeds.Output(gradient, self._is_final(entry.use), Origin.READ)
        for done in reversed(self.steps):  # the first step to write somewhere says what is left there
            for use in done.step.uses:
                if (use.writes or isinstance(done.step, Callback)) and (gradient := use.gradient):
                    is_final = self._is_final(use)
                    origin = self._origin(done, use, gradient, is_final)
                    yield seeds.Output(gradient, is_final, origin, self.recorder.replaced(use.region))

    def _origin(self, done: Done, use: Use, gradient: Region, is_final: bool) -> Origin:
        if use.overwrites and (is_final or use.value.retain_grad or (done.is_setup and done.step.clears)):
            return Origin.SPENT
        if use.overwrites and done.is_setup:
            return Origin.GIVEN
        if use.mode is ir.Mode.ATOMIC:
            return Origin.ADDED
        was_read = any(time <= done.time for time in self.first_read.overlapping(gradient.span))
        return Origin.READ if was_read else Origin.STORED

    def _is_final(self, use: Use) -> bool:
        whole = use.whole.gradient
        return whole is not None and not self.first_read.get(whole.span) and not self.first_read.overlapping(whole.span)

    def run(self) -> None:
        self.recorder.require_sound(self.gradients)
        with self._in_stream_order():
            for gradient, _ in self.given:
                gradient.zero_()
            aside = seeds.set_aside(self.outputs, self.tape, bool(self.given))
            for gradient, seed in self.given:
                gradient.fill_(1) if seed is None else gradient.assign(seed)
            if not self.capture:
                writes.announce(self.gradients)
            self._propagate()
            for region, before in aside:
                region.add(before)
        self.recorder.has_run = True
        self._mark()
        if self.capture:
            writes.effects_of(self.capture).passes.append(self._replayed)

    def _mark(self) -> None:
        for gradient in self.gradients:
            seeds.note_write(gradient, clears=False)
        seeds.mark(self.outputs, self.tape)

    def _propagate(self) -> None:
        finals = _distinct(gradients_of(use for use in self.uses if use.overwrites and self._is_final(use)))
        shown = {gradient.span: (gradient, gradient.cloned()) for gradient in finals}
        sums, entries, length = Sums(done.step.uses for done in self.steps), self.recorder.entries, self.recorder.length
        with Rewinding() as rewinding:
            # A graph is launched later, and what has been overwritten since the tape is put back then.
            rewinding.restore(saved for saved in saved_in(entries[length:]) if not (self.capture and saved.is_late))
            for entry in reversed(entries[:length]):
                if isinstance(entry, Changed) and (gradient := entry.use.gradient):
                    sums.settle(gradient)
                    gradient.clear_where_different(entry.old, entry.new)
                elif isinstance(entry, Done) and entry in self.needs:
                    _retain(entry.step, sums, shown)
                    known = len(entries)
                    _undo(entry, self.needs[entry], sums, rewinding)
                    rewinding.restore(saved_in(entries[known:]))  # what a callback overwrote
                else:
                    rewinding.restore(saved_in([entry]))
        sums.settle_all()
        for gradient, seen in reversed(shown.values()):
            gradient.assign(seen)

    @contextlib.contextmanager
    def _in_stream_order(self) -> Iterator[None]:
        """The pass runs on each device's current stream. Those that the steps ran on may not even exist any more."""
        streams = {(done.step.arrays[0].device, done.step.stream) for done in self.steps if done.step.arrays}
        devices = {device for device, stream in streams if stream != device.stream_handle and device.can_wait()}
        for device in devices:
            device.native.synchronize()
        yield
        for device in devices:
            device.native.synchronize()

    @contextlib.contextmanager
    def _replayed(self, effects: writes.Effects) -> Iterator[None]:
        """Around each launch of the graph that captured this pass."""
        late = [] if self.recorder in effects.recorders else self.recorder.late()
        if late and any(effects.writes.overlapping(saved.region.span) for saved in late):
            message = "this graph overwrites values that its backward pass needs, and the tape has not been run again"
            raise TilecError(message, hint="capture the tape's launches in the same graph")
        outputs = [output for output in self.outputs if not effects.writes.overlapping(output.gradient.span)]
        aside = seeds.set_aside(outputs, self.tape, bool(self.given))
        writes.announce(gradient for gradient in self.gradients if gradient.backing.is_observed)
        with Rewinding() as rewinding:
            rewinding.restore(late)
            yield
        for gradient, before in aside:
            gradient.add(before)
        self._mark()


def _left_to_callbacks(steps: list[Done]) -> set[Done]:
    """The unrecorded writes to a callback's arrays, just before or after it, are the work whose gradient it gives."""
    claimed = set()
    for order in (steps, steps[::-1]):
        owned: set[Strided] = set()
        for done in order:
            if done.step.passes_gradients:
                owned = set(done.step.arrays) if isinstance(done.step, Callback) else set()
            elif (done.step.is_launch or order is not steps) and not owned.isdisjoint(done.step.written):
                claimed.add(done)
    return claimed


def _distinct(regions: Iterator[Region]) -> list[Region]:
    return list({region.span: region for region in regions}.values())


def _retain(step: Step, sums: Sums, shown: dict[Span, tuple[Region, Region]]) -> None:
    """With `retain_grad`, the gradient of an array's last values is copied before their store consumes it."""
    stored = (use for use in step.uses if use.overwrites and use.value.retain_grad)
    last = (use for use in stored if not any(other.reads and other.value is use.value for other in step.uses))
    for gradient in gradients_of(last):
        if gradient.span not in shown:
            sums.settle(gradient)
            shown[gradient.span] = gradient, gradient.cloned()


def _undo(done: Done, needs: Needs, sums: Sums, rewinding: Rewinding) -> None:
    if not needs.initial:
        done.step.backward(sums, {})
        rewinding.restore(done.saved)
        return
    spoilt = (use for use in needs.final if any(use.region.span.overlaps(saved.region.span) for saved in done.saved))
    copies = {whole: whole.cloned() for whole in dict.fromkeys(use.value.regions[use.part] for use in spoilt)}
    rewinding.restore(done.saved)
    done.step.backward(sums, copies)
