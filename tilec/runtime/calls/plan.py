"""The work that remains for each call once its signature (types, shapes, strides, `dim`) is known.

Between calls of one signature only addresses and scalars change. They form a list of values, and a variant is folded
into one function of that list. For the values `[x, out, scale, stream]`:

    attempt = lambda v: (v[0] | v[1]) & 15 == 0 and (start((40, 1, 1), pack(v[0], v[1], 1000, v[2]), v[3]) or True)

The list holds, in order, the arguments, any gradients, the outputs, the stream, and the variant's workspaces.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import pytorch
from ..arrays.array import Array
from ..arrays.views import Layout
from ..device import Code, Device, DeviceError
from ..dtypes import ITEMSIZES
from ..manifest.expressions import (
    ALL_VALUES,
    Expression,
    Slot,
    all_of,
    describe,
    fold,
    is_known,
    to_function,
    with_alignments_joined,
)
from .binding import Argument, Binding, Entry, pairs_kept_apart
from .steps import launch_step, overlap_check

Allocator = Callable[[int], tuple[Any, int]]  # from a stream to a new array and its address


@dataclass(frozen=True)
class Variant:
    """A variant's entry in the manifest, and the code of each of its launches."""

    entry: Entry
    codes: Sequence[Code]


def describe_code(launch: Entry, arch: str, read: Callable[[str], bytes], **files: Any) -> Code:
    types = [argument["type"] for argument in launch["arguments"]]
    sizes = launch["shared_memory"]["dynamic_bytes"], launch["threads"]
    return Code(launch["symbol"], arch, types, *sizes, read, starts_early=launch.get("starts_early", False), **files)


def real_bytes(launch: Entry) -> int:
    """The shared memory that budgets and a device's limit apply to."""
    memory: dict[str, int] = launch["shared_memory"]
    return memory["dynamic_bytes"] + memory.get("static_bytes", 0)


def shared_bytes(variant: Entry) -> int:
    """The most shared memory that any of its launches needs."""
    return max(map(real_bytes, variant["launches"]), default=0)


def misfit(name: str, last_variant: Entry) -> str:
    conditions = " and ".join(map(describe, last_variant["requires"]))
    return f"{name}: no variant accepts these arguments, as the most general one requires {conditions}"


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
    """Launches calls of one signature. Variants are considered, and loaded, only as calls come to need them."""

    def __init__(
        self,
        name: str,
        binding: Binding,
        outputs: Sequence[Entry],
        value_count: int,
        variants: Callable[[], Iterable[Variant]],
        bind_variant: Callable[[Entry, Binding], None],
        is_backward: bool,
    ) -> None:
        """A backward pass needs the outputs' shapes, to check their gradients, but is not given the outputs."""
        self.name, self.device = name, binding.device
        self._binding, self._variants, self._bind_variant = binding, variants, bind_variant
        layouts = [
            binding.add_new(param, Slot(slot), f"{name}: output `{param['name']}`").layout
            for slot, param in enumerate(outputs, value_count)
        ]
        self.allocators = [_no_output if is_backward else _output_allocator(self.device, layout) for layout in layouts]
        self.has_outputs = bool(outputs) and not is_backward
        self._value_count = value_count + len(outputs)
        self._candidates: list[_Candidate] = []
        self.attempt: Expression = None  # what `run` does after allocating, while that is one launch of one variant
        self._considered = 0
        self._arrays = binding.arguments  # and the gradients, once a variant has named them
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

    def _extend(self, values: list[Any]) -> _Candidate:
        """Consider further variants until one fits."""
        with self._lock:
            for candidate in self._candidates:
                if candidate.fits(values):
                    return candidate
            least_shared_bytes = None
            for index, variant in enumerate(self._variants()):
                if (needed := shared_bytes(variant.entry)) > self.device.max_shared_bytes:
                    least_shared_bytes = min(needed, least_shared_bytes or needed)
                elif index >= self._considered:
                    added = self._consider(variant, values)
                    self._considered = index + 1
                    if added and added.fits(values):
                        return added
        for argument in self._arrays.values():
            _check_alignment(argument, values)
        if least_shared_bytes:
            raise DeviceError(
                f"{self.name} needs {least_shared_bytes} bytes of shared memory, but {self.device.name} has "
                f"{self.device.max_shared_bytes}\nhint: build with --arch {self.device.arch}"
            )
        raise ValueError(misfit(self.name, [*self._variants()][-1].entry))

    def _consider(self, variant: Variant, values: list[Any]) -> _Candidate | None:
        binding = self._binding.copy()
        self._bind_variant(variant.entry, binding)
        self._arrays = self._arrays | binding.arguments
        aligned = []
        for argument in binding.arguments.values():
            _check_alignment(argument, values)
            is_required = ["==", ["%", ["address", argument.param["name"]], 16], 0] in variant.entry["requires"]
            if (
                (itemsize := ITEMSIZES[argument.layout.dtype]) > 1
                and 0 not in argument.layout.shape
                and not is_required
            ):
                aligned.append(["==", ["%", argument.address, itemsize], 0])
        workspaces = [
            binding.add_new(workspace, Slot(slot), f"{self.name}: workspace `{workspace['name']}`")
            for slot, workspace in enumerate(variant.entry["workspaces"], self._value_count + 1)
        ]
        # Workspaces are not allocated yet. They will be aligned and apart from everything, as these addresses are.
        scope = binding.scope.copy()
        for index, workspace in enumerate(workspaces, 1):
            name = workspace.param["name"]
            scope.arrays[name] = replace(scope.arrays[name], address=index << 64)
        condition = fold(all_of(with_alignments_joined([*variant.entry["requires"], *aligned])), scope)
        if is_known(condition) and not condition:
            return None
        prepare = functools.partial(self._prepare, variant, binding, workspaces, condition)
        self._candidates.append(_Candidate(condition, prepare))
        self.attempt = None
        return self._candidates[-1]

    def _prepare(
        self, variant: Variant, binding: Binding, workspaces: list[Argument], condition: Expression
    ) -> Expression:
        launch = self._launches(variant, binding, workspaces)
        attempt = ["and", condition, ["or", launch, True]]
        if len(self._candidates) == 1 and ALL_VALUES not in (launch or ()):
            self.attempt = attempt
        return attempt

    def _launches(self, variant: Variant, binding: Binding, workspaces: list[Argument]) -> Expression:
        stream = Slot(self._value_count)
        steps = [
            launch_step(self.name, launch, code, binding, stream)
            for launch, code in zip(variant.entry["launches"], variant.codes, strict=True)
        ]
        params = [argument.param for argument in binding.arguments.values()]
        steps[:0] = [overlap_check(self.name, *pair, binding) for pair in pairs_kept_apart(params, variant.entry)]
        if len(steps) == 1 and not workspaces:
            return steps[0]
        allocators = [_workspace_allocator(self.device, workspace.layout) for workspace in workspaces]
        functions = [to_function(step) for step in steps]

        def launch_all(values: list[Any]) -> None:
            scratch = [allocate(values[stream.index]) for allocate in allocators]
            values += [address for _, address in scratch]
            for function in functions:
                function(values)

        return [launch_all, ALL_VALUES]


def _check_alignment(argument: Argument, values: Sequence[Any]) -> None:
    itemsize = ITEMSIZES[argument.layout.dtype]
    if values[argument.address.index] % itemsize and 0 not in argument.layout.shape:
        raise ValueError(f"{argument.subject} is not aligned to the {itemsize} bytes of its elements")


def _no_output(stream: int) -> tuple[Any, int]:
    return None, 0


def _output_allocator(device: Device, layout: Layout) -> Allocator:
    def allocate(stream: int) -> tuple[Any, int]:
        # The caller may import torch after the first call.
        if from_torch := pytorch.allocator(layout.dtype, layout.shape, layout.strides, device):
            return from_torch(stream)
        array = Array.empty(device, layout.dtype, layout.shape, stream)
        return array, array.address

    return pytorch.allocator(layout.dtype, layout.shape, layout.strides, device) or allocate


def _workspace_allocator(device: Device, layout: Layout) -> Allocator:
    size = layout.byte_range()[1]
    from_torch = None if device.is_emulator else pytorch.allocator("uint8", (size,), (1,), device)

    def allocate(stream: int) -> tuple[Any, int]:
        if from_torch and not device.capture:
            return from_torch(stream)
        memory = device.allocate(size) if device.capture else device.allocate_scratch(size, stream)
        return memory, memory.address

    return allocate
