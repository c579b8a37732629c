"""The work that remains for each call once its signature (types, shapes, strides, `dim`) is known.

Between calls of one signature only addresses and scalars change. They form a list of values, and a variant is folded
into one function of that list. For the values `[x, out, scale, stream]`:

    attempt = lambda v: (v[0] | v[1]) & 15 == 0 and (start((40, 1, 1), pack(v[0], v[1], 1000, v[2]), v[3]) or True)

The list holds, in order, the arguments, any gradients, the outputs, the stream, and the variant's workspaces.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import pytorch
from ..arrays.array import Array
from ..arrays.views import Layout
from ..device import Code, Device, DeviceError
from ..dtypes import torch_name
from ..manifest.checks import misfit
from ..manifest.entries import Entry, shared_bytes
from ..manifest.expressions import (
    ALL_VALUES,
    Expression,
    Slot,
    all_of,
    fold,
    is_known,
    to_function,
    with_alignments_joined,
)
from .binding import Binding
from .call import Call
from .steps import launch_step

MAX_CANDIDATES = 64  # beyond which a plan starts again, since a call tries each in turn
ALIGNMENT = 256  # of a workspace
Allocator = Callable[[int], tuple[Any, int]]  # from a stream to a new array and its address


@dataclass(frozen=True)
class Variant:
    """A variant's entry in the manifest, and the code of each of its launches."""

    entry: Entry
    codes: Sequence[Code]


def describe_code(launch: Entry, arch: str, read: Callable[[str], bytes], **files: Any) -> Code:
    types = [argument["type"] for argument in launch["arguments"]]
    shared_bytes = launch["shared_memory"]["dynamic_bytes"]
    manner = {"dependent_launch": launch["starts_early"], "cooperative": launch.get("cooperative", False)}
    return Code(launch["symbol"], arch, types, shared_bytes, launch["threads"], read, **manner, **files)


class _Candidate:
    """A variant that some calls of the signature may take. The first to launch it loads it."""

    def __init__(self, condition: Expression, prepare: Callable[[], Expression]) -> None:
        self._prepare, self.fits = prepare, to_function(condition)
        self.attempt: Callable[[list[Any]], bool] = self._first_attempt  # launches if the values fit, and says so

    def _first_attempt(self, values: list[Any]) -> bool:
        if not self.fits(values):
            return False
        self.attempt = to_function(self._prepare())
        return bool(self.attempt(values))


class Plan:
    """Launches calls of one signature. Variants are considered, and loaded, only as calls come to need them.

    If the caller supplies the workspaces, the value `scratch` is the address of `scratch_bytes()` bytes for them.
    """

    def __init__(
        self,
        binding: Binding,
        checks: Sequence[Entry],
        outputs: Sequence[Entry],
        value_count: int,
        variants: Callable[[Call], Iterable[Variant]],
        scratch: Slot | None = None,
    ) -> None:
        self.name, self.device = binding.name, binding.device
        self._binding, self._variants, self._scratch = binding, variants, scratch
        layouts = [binding.lay_out(param, Slot(slot)) for slot, param in enumerate(outputs, value_count)]
        self._checks = binding.check(checks)
        self.allocators = [_output_allocator(self.device, *pair) for pair in zip(outputs, layouts, strict=True)]
        self._stream = Slot(value_count + len(outputs))
        self._candidates: list[_Candidate] = []
        self._considered: list[tuple[Entry, set[str]]] = []  # each variant, with the guards of its call
        self.attempt: Expression = None  # what `run` does after allocating, while that is one launch of one variant
        self._lock = threading.Lock()

    def run(self, values: list[Any], stream: int) -> Any:
        """Launch, and return the outputs: none, one, or a tuple of them."""
        if self.allocators:
            outputs = []
            for allocate in self.allocators:
                output, address = allocate(stream)
                outputs.append(output)
                values.append(address)
        values.append(stream)
        for candidate in self._candidates:
            if candidate.attempt(values):
                break
        else:
            self._extend(values).attempt(values)
        if not self.allocators:
            return None
        if self.device.capture:
            self.device.keep(outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def call(self, values: list[Any]) -> Call:
        """As it would be seen before its outputs are allocated."""
        return Call(self._binding, values + [0] * (len(self.allocators) + 1))

    def scratch_bytes(self) -> int:
        """Enough for the workspaces of any variant that calls of this signature may take."""
        most = 0
        for variant in self._variants(Call(self._binding, [])):
            binding = self._binding.copy()
            workspaces = [binding.lay_out(workspace, address=0) for workspace in variant.entry["workspaces"]]
            conditions = [fold(condition, binding.scope) for condition in variant.entry["requires"]]
            if all(filter(is_known, conditions)):
                most = max(most, _offsets(workspaces)[-1])
        return most

    def _extend(self, values: list[Any]) -> _Candidate:
        """Consider further variants until one fits."""
        with self._lock:
            for candidate in self._candidates:
                if candidate.fits(values):
                    return candidate
            to_function(all_of([check.enforced() for check in self._checks]))(values)
            if len(self._considered) >= MAX_CANDIDATES:
                self._candidates, self._considered = [], []
            call, too_large = Call(self._binding, values), []
            for variant in self._variants(call):
                if (needed := shared_bytes(variant.entry)) > self.device.max_shared_bytes:
                    too_large.append(needed)
                elif (considered := (variant.entry, set(call.guards))) not in self._considered:
                    added = self._consider(variant, call.guards)
                    self._considered.append(considered)
                    if added and added.fits(values):
                        return added
        if too_large:
            raise DeviceError(
                f"{self.name} needs {min(too_large)} bytes of shared memory, but {self.device.name} has "
                f"{self.device.max_shared_bytes}\nhint: build with --arch {self.device.arch}"
            )
        raise ValueError(f"{self.name}: {misfit(variant.entry)}")

    def _consider(self, variant: Variant, guards: Mapping[str, Expression]) -> _Candidate | None:
        scope = self._binding.before_allocating(variant.entry["workspaces"])
        requires = {str(condition): fold(condition, scope) for condition in variant.entry["requires"]}
        conditions = [*(check.condition for check in self._checks), *{**requires, **guards}.values()]
        if not all(filter(is_known, conditions)):
            return None
        fits = all_of(with_alignments_joined([condition for condition in conditions if not is_known(condition)]))
        self._candidates.append(_Candidate(fits, functools.partial(self._prepare, variant, fits)))
        self.attempt = None
        return self._candidates[-1]

    def _prepare(self, variant: Variant, fits: Expression) -> Expression:
        entry, binding, stream = variant.entry, self._binding.copy(), self._stream
        slots = enumerate(entry["workspaces"], stream.index + 1)
        workspaces = [binding.lay_out(workspace, Slot(slot)) for slot, workspace in slots]
        checks = [check.enforced() for check in binding.check(entry["checks"])]
        launches = zip(entry["launches"], variant.codes, strict=True)
        steps = [launch_step(launch, code, binding, stream) for launch, code in launches]
        is_single = len(steps) == 1 and not workspaces
        launch_all = steps[0] if is_single else self._in_turn(steps, workspaces)
        attempt = all_of([fits, *checks, ["or", launch_all, True]])
        if is_single and len(self._candidates) == 1:
            self.attempt = attempt
        return attempt

    def _in_turn(self, steps: list[Expression], workspaces: list[Layout]) -> Expression:
        supplied, offsets = self._scratch, _offsets(workspaces)[:-1]
        allocators = [] if supplied else [_workspace_allocator(self.device, layout) for layout in workspaces]
        functions, stream = [to_function(step) for step in steps], self._stream.index

        def launch_all(values: list[Any]) -> None:
            scratch = [allocate(values[stream]) for allocate in allocators]
            values += [address for _, address in scratch]
            if supplied:
                values += [values[supplied.index] + -values[supplied.index] % ALIGNMENT + at for at in offsets]
            for function in functions:
                function(values)

        return [launch_all, ALL_VALUES]


def _offsets(workspaces: Sequence[Layout]) -> list[int]:
    """Where each starts in one block of memory; and then that block's size, with room to align it."""
    sizes = [layout.byte_range()[1] for layout in workspaces]
    *starts, end = itertools.accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    return [*starts, end and end + ALIGNMENT]


def _output_allocator(device: Device, param: Entry, layout: Layout) -> Allocator:
    torch_allocator = functools.partial(pytorch.allocator, torch_name(param), layout.shape, layout.strides, device)

    def allocate(stream: int) -> tuple[Any, int]:
        # The caller may import torch after the first call.
        if from_torch := torch_allocator():
            return from_torch(stream)
        array = Array.empty(device, layout.dtype, layout.shape, stream)
        return array, array.address

    return torch_allocator() or allocate


def _workspace_allocator(device: Device, layout: Layout) -> Allocator:
    size = layout.byte_range()[1]
    from_torch = None if device.is_emulator else pytorch.allocator("uint8", (size,), (1,), device)

    def allocate(stream: int) -> tuple[Any, int]:
        if from_torch and not device.capture:
            return from_torch(stream)
        memory = device.allocate(size) if device.capture else device.allocate_scratch(size, stream)
        return memory, memory.address

    return allocate
