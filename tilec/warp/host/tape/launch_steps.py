"""A launch as a step: the boxes that it reaches, the values that its backward pass reads, and that pass."""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from tilec import ir
from tilec.autodiff.replay import overwritten_error
from tilec.autodiff.tape.footprints import Box, Footprints, Launched
from tilec.autodiff.tape.overwrites import Sharing, differentiate_for_tape
from tilec.build.jit import JitKernel
from tilec.diagnostics import TilecError
from tilec.runtime import Borrowed
from tilec.warp.host.base_arrays import addressed
from tilec.warp.host.compiled import Compiled
from tilec.warp.host.devices import Device
from tilec.warp.host.kernels import Kernel
from tilec.warp.host.strided import Strided
from tilec.warp.host.tape import seeds, writes
from tilec.warp.host.tape.regions import Region
from tilec.warp.host.tape.steps import Step
from tilec.warp.host.tape.sums import Sums
from tilec.warp.host.tape.uses import Needs, Use, uses_of

MOST_REMEMBERED = 4096  # footprints, for each program
LARGEST_LOG = 2**30  # elements; a loop that the launch does not bound would need more


class _Analysis:
    """What holds for every launch of one program."""

    def __init__(self, program: ir.Program) -> None:
        self.footprints = Footprints(program.kernels[0])
        reaches = self.footprints.reaches.items()
        self.modes = {name: [*dict.fromkeys(reach.mode for reach in found)] for name, found in reaches}
        self.read_anywhere = {array.name for op in ir.find(program.kernels, ir.WithAdjoint) for array in op.arrays}
        self.boxes: dict[tuple[int, ...], dict[str, list[tuple[ir.Mode, Box]]]] = {}  # by the integers of a launch
        self.backwards: dict[tuple[frozenset[str], Sharing, bool], _Backward | TilecError] = {}


class _Backward:
    def __init__(self, compiled: Compiled, wrt: frozenset[str], sharing: Sharing, wide: bool) -> None:
        program = compiled.program
        with compiled.memo.active():
            derived = differentiate_for_tape(program, wrt, sharing, wide)
        self.program, self.initials, self.logs, self.logging = derived
        accesses = (access for kernel in self.program.kernels for access in ir.accesses_in(kernel.body))
        self.reads = {access.buffer.name for access in accesses if access.buffer.scope is ir.Scope.GLOBAL}
        self.follows_addresses = any(buffer.absolute for buffer in ir.find(self.program.kernels, ir.Buffer))
        self.wrt = wrt - {name for name, _ in sharing.same}
        self._compiled = weakref.proxy(compiled)

    @functools.cached_property
    def runner(self) -> JitKernel:
        return cast(JitKernel, self._compiled.runner(self.program))

    @functools.cached_property
    def logging_runner(self) -> JitKernel:
        return cast(JitKernel, self._compiled.runner(self.logging))


_analyses: weakref.WeakKeyDictionary[Compiled, _Analysis] = weakref.WeakKeyDictionary()


def _analysis_of(compiled: Compiled) -> _Analysis:
    return _analyses.get(compiled) or _analyses.setdefault(compiled, _Analysis(compiled.program))


def writes_to(compiled: Compiled, first: int, count: int) -> bool:
    """Whether the program writes to any of these parameters."""
    return any(param.get("written") for param in compiled.forward.params[first : first + count])


class LaunchStep(Step):
    """`values` are the kernel's flat arguments. One that is not recorded passes gradients only to what it updates."""

    is_launch = True
    _has_peeked = False

    def __init__(
        self,
        kernel: Kernel,
        compiled: Compiled,
        dim: tuple[int, ...],
        values: Mapping[str, Any],
        device: Device,
        stream: Any,
        is_recorded: bool,
    ) -> None:
        self.kernel, self.compiled, self.dim, self.device, self.stream = kernel, compiled, dim, device, stream
        self.passes_gradients = is_recorded and kernel.option("enable_backward")
        self.scalars = {name: value for name, value in values.items() if not isinstance(value, Strided)}
        self.parts = {
            name + part.path: (value, index)
            for name, value in values.items()
            if isinstance(value, Strided)
            for index, part in enumerate(value.dtype._parts_)
        }
        self._logs: dict[str, Region] = {}
        self._logged: tuple[_Backward, Sharing] | None = None
        self.arrays = [value for value in values.values() if isinstance(value, Strided)]
        written = (param["name"] for param in compiled.forward.params if param.get("written"))
        self.written = list(dict.fromkeys(self.parts[name][0] for name in written))

    @property
    def analysis(self) -> _Analysis:
        return _analysis_of(self.compiled)

    def run(self, natives: list[Any]) -> None:
        runner = self._logged[0].logging_runner if self._logged else self.compiled.forward
        logs = [log.native for log in self._logs.values()]
        runner.launch([*natives, *logs], self.dim, self.stream, self.device.native)

    # What it reaches.

    @functools.cached_property
    def uses(self) -> list[Use]:
        return [use for uses in self._uses.values() for use in uses]

    @functools.cached_property
    def _symbols(self) -> dict[ir.Leaf, int]:
        symbols: dict[ir.Leaf, int] = dict(zip(self.compiled.program.dim or (), self.dim, strict=True))
        for param in self.compiled.program.params:
            if isinstance(param, ir.ArrayParam):
                extents = zip(param.buffer.shape, self._whole(param.name).span.shape, strict=True)
                symbols |= {symbol: extent for symbol, extent in extents if isinstance(symbol, ir.Var)}
            elif not param.symbols[0].dtype.is_float:
                value = self.scalars[param.name]
                numbers = type(value)._scalars_(value) if param.shape else [value]
                symbols |= zip(param.symbols, map(int, numbers), strict=True)
        return symbols

    @functools.cached_property
    def _uses(self) -> dict[str, list[Use]]:
        known, key = self.analysis.boxes, tuple(self._symbols.values())
        if (boxes := known.get(key)) is None:
            launched = Launched(self.analysis.footprints, self._symbols, self._peek)
            boxes = {}
            for name, modes in self.analysis.modes.items():
                shape = self._whole(name).span.shape
                boxes[name] = [(mode, box) for mode in modes for box in launched.boxes(name, shape, mode)]
            if not self._has_peeked and len(known) < MOST_REMEMBERED:
                known[key] = boxes
        return {name: [Use(*self.parts[name], *pair) for pair in found] for name, found in boxes.items()}

    def _whole(self, name: str) -> Region:
        value, part = self.parts[name]
        return value.regions[part]

    def _peek(self, buffer: ir.Buffer, at: Sequence[int]) -> int | None:
        """A position that is kept in an array is worth a wait, as it may say which slice of another is written."""
        self._has_peeked = True
        if buffer.absolute:
            return None
        whole = self._whole(buffer.name)
        is_inside = all(0 <= index < extent for index, extent in zip(at, whole.span.shape, strict=True))
        is_steady = not any(whole.span.overlaps(self._whole(name).span) for name in self.analysis.footprints.written)
        if not (is_inside and is_steady and whole.device.can_wait(self.stream)):
            return None
        return int(whole.within([range(index, index + 1) for index in at]).native.numpy().item())

    @functools.cached_property
    def _clashes(self) -> list[tuple[str, str]]:
        """The pairs of parameters of which one writes where the other reads or writes."""
        return [
            (first, second)
            for first, second in itertools.combinations(self._uses, 2)
            if not self.analysis.footprints.written.isdisjoint((first, second))
            if self._whole(first).span.overlaps(self._whole(second).span)
            if any(
                (one.writes or other.writes) and one.region.span.overlaps(other.region.span)
                for one, other in itertools.product(self._uses[first], self._uses[second])
            )
        ]

    def _sharing(self, gradients: Mapping[str, Region]) -> Sharing:
        firsts: dict[object, str] = {}
        chosen = {}  # for each parameter, the first that has the same array and the same gradient
        for name in itertools.chain(*self._clashes):
            whole, gradient = self._whole(name), gradients.get(name)
            chosen[name] = firsts.setdefault((whole.span, whole.dtype, gradient and gradient.span), name)
        partly = ((chosen[first], chosen[second]) for first, second in self._clashes if chosen[first] != chosen[second])
        return Sharing(tuple(pair for pair in chosen.items() if pair[0] != pair[1]), tuple(dict.fromkeys(partly)))

    # Its backward pass.

    def _gradients(self) -> dict[str, Region]:
        names = self.parts if self.passes_gradients else self.analysis.footprints.written.union(*self._clashes)
        found = {name: Use(*self.parts[name], ir.Mode.READ).gradient for name in self.parts if name in names}
        return {name: gradient for name, gradient in found.items() if gradient is not None}

    def _backward(self, wrt: frozenset[str], sharing: Sharing, wide: bool) -> _Backward:
        wide &= any(self._whole(name).span.itemsize < 4 for name in wrt)
        if (found := self.analysis.backwards.get(key := (wrt, sharing, wide))) is None:
            try:
                found = _Backward(self.compiled, *key)
            except TilecError as refusal:
                found = refusal
            self.analysis.backwards[key] = found
        if isinstance(found, TilecError):
            raise found.with_traceback(None)
        return found

    def _needs(self, wrt: frozenset[str], sharing: Sharing) -> Needs:
        self._require_logs(backward := self._backward(wrt, sharing, True), sharing)

        def read_of(names: Iterator[str]) -> list[Use]:
            chosen = set(names)
            chosen |= {name for name, other in sharing.same if other in chosen}
            wholes = chosen & self.analysis.read_anywhere
            anywhere = [Use(*self.parts[name], ir.Mode.READ) for name in self.parts if name in wholes]
            return anywhere + [use for name, uses in self._uses.items() if name in chosen for use in uses if use.reads]

        initial = (own.of for name, own in backward.initials.items() if name in backward.reads)
        final = read_of(name for name in self.parts if name in backward.reads)
        return Needs(read_of(initial), final + self._addressed if backward.follows_addresses else final)

    @functools.cached_property
    def _addressed(self) -> list[Use]:
        """What a field of a struct in an array may point to. No gradient passes through such a field's floats."""
        uses = (use for value in addressed if value.device == self.device for use in uses_of(value, ir.Mode.READ))
        return [use for use in uses if not ir.DTYPES[use.region.dtype].is_float]

    def needs(self) -> Needs:
        """An output may be given its gradient later, as a seed. What can't be differentiated is refused only then."""
        if not (gradients := self._gradients()):
            return Needs()
        outputs = {name for name in self.analysis.footprints.written if ir.DTYPES[self._whole(name).dtype].is_float}
        for wrt in (outputs.union(gradients), gradients) if outputs else ():
            try:
                self._open_logs(self._backward(frozenset(wrt), sharing := self._sharing(gradients), True), sharing)
                return self._needs(frozenset(wrt), sharing)
            except TilecError:
                pass
        return Needs()

    def _open_logs(self, backward: _Backward, sharing: Sharing) -> None:
        if not backward.logs:
            return
        launched = Launched(self.analysis.footprints, self._symbols)
        shapes = [tuple(max(0, launched.most(extent)) for extent in log.extents) for log in backward.logs]
        if max(map(math.prod, shapes)) < LARGEST_LOG:
            self._logged = backward, sharing
            for log, shape in zip(backward.logs, shapes, strict=True):
                self._logs[log.buffer.name] = Region.empty(self.device, log.buffer.dtype.name, shape, self.stream)

    def _require_logs(self, backward: _Backward, sharing: Sharing) -> None:
        if backward.logs and not (self._logged and self._logged[1] == sharing):
            raise backward.logs[0].error()

    def needs_now(self) -> Needs:
        gradients = self._gradients()
        if self.passes_gradients and gradients:
            self.compiled.require_differentiable()
        return self._needs(frozenset(gradients), self._sharing(gradients)) if self._matters(gradients) else Needs()

    def _matters(self, gradients: Mapping[str, Region]) -> bool:
        """A hand-written adjoint may do its work with no seed."""
        has_seed = not self.analysis.footprints.written.isdisjoint(gradients)
        return has_seed or bool(gradients and self.analysis.read_anywhere)

    def backward(self, sums: Sums, copies: Mapping[Region, Region]) -> None:
        if not self._matters(gradients := self._gradients()):
            return
        sharing = self._sharing(gradients)
        if sharing.partly:  # views that share only some elements can't have a float32 twin each
            sums.settle_all()
        if wide := not sharing.partly and sums.are_needed(gradients.values()):
            for name in self.analysis.footprints.written.intersection(gradients):
                sums.gather(gradients[name], [use for use in self._uses[name] if use.writes])
            gradients = {name: sums.target(gradient) for name, gradient in gradients.items()}
        self._run(self._backward(frozenset(gradients), sharing, wide), gradients, copies, self.device.stream_handle)

    def backward_alone(self, gradients: Mapping[str, Region]) -> None:
        """With no tape there are only the arrays as they are now."""
        lent = {name: own.cloned(self.stream) for name, own in gradients.items() if self._is_lent(name, gradients)}
        gradients = {**gradients, **lent}
        backward = self._backward(frozenset(gradients), sharing := self._sharing(gradients), False)
        self._require_logs(backward, sharing)
        overwritten = [use.region.span for use in self.uses if use.writes]
        for name, (own, location) in backward.initials.items():
            names = [own, *(first for first, second in sharing.same if second == own)]
            reads = [use.region.span for each in names for use in self._uses[each] if use.reads]
            if name in backward.reads and any(a.overlaps(b) for a in reads for b in overwritten):
                raise overwritten_error(own, location)
        stored = (name for name in gradients if self.analysis.modes.get(name) == [ir.Mode.WRITE])
        shown = (gradients[name] for name in stored if self.parts[name][0].retain_grad)
        retained = [(gradient, gradient.cloned(self.stream)) for gradient in shown]
        writes.announce(gradients.values())
        self._run(backward, gradients, {}, self.stream)
        for gradient, kept in retained:
            gradient.assign(kept, self.stream)
        for gradient in gradients.values():
            seeds.note_write(gradient, clears=False)

    def _is_lent(self, name: str, gradients: Mapping[str, Region]) -> bool:
        """Whether a seed must not be consumed. torch's may repeat one element, or be another operator's seed too."""
        seed, (value, _) = gradients[name], self.parts[name]
        if name in self.analysis.footprints.written and seed.span.repeats:
            return True
        if self.compiled.has_tiles or self.analysis.modes.get(name) != [ir.Mode.WRITE]:  # as in Warp
            return False
        is_shared = any(seed.span.overlaps(other.span) for key, other in gradients.items() if key != name)
        return isinstance(seed.owner, Borrowed) and value.grad is None and not is_shared

    def _run(
        self, backward: _Backward, gradients: Mapping[str, Region], copies: Mapping[Region, Region], stream: Any
    ) -> None:
        def argument(name: str) -> Any:
            if name in self.scalars:
                return self.scalars[name]
            if name in self._logs:
                return self._logs[name].native
            value, part = self.parts[backward.initials[name].of if name in backward.initials else name]
            copy = None if name in backward.initials else copies.get(value.regions[part])
            return value.parts[part] if copy is None else copy.native

        arguments = [argument(param["name"]) for param in backward.runner.params]
        grads = {name: gradients[name].native for name in backward.wrt}
        backward.runner.backward(*arguments, grads=grads, dim=self.dim, stream=stream, device=self.device.native)
