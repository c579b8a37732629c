"""One program as a callable. It runs as a built kernel does, but compiles a variant only when a call needs it."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from typing import cast

from tilec.build import recording
from tilec.build.compile import PlannedVariant, Planner, describe_params
from tilec.build.symbols import Symbols
from tilec.build.variants import Between, Usage, in_place, promised
from tilec.canonicalize.assumptions import Assumptions
from tilec.emulator.function import is_sanitizing
from tilec.ir import Program
from tilec.runtime import Call, Device, Kernel, Variant, get_device
from tilec.runtime.calls.plan import describe_code
from tilec.runtime.cuda import libcuda
from tilec.runtime.device import binary_kind
from tilec.runtime.manifest.checks import describe_form, with_variant_checks
from tilec.runtime.manifest.entries import Entry, form_of_rank
from tilec.runtime.selection import device_for_dialect, setting
from tilec.targets.architectures import with_all_features
from tilec.targets.target import Target
from tilec.tiling.choose import Request
from tilec.tiling.search import Mode, Tiling
from tilec.toolchain.nvrtc import compile_cuda


class JitKernel(Kernel):
    """Call it if the program is a forward one, and call its `backward` otherwise."""

    tilings: tuple[Tiling, ...] = ()
    most_derived = 16  # variants that it makes to suit its calls

    def __init__(self, program: Program) -> None:
        super().__init__(program.name, describe_params(program), self._form, self._variants_for, device_for_dialect)
        self.program = program
        self._planner = functools.cache(functools.partial(Planner, program))
        self._runnable = functools.cache(functools.partial(_runnable, self.params))
        self._derived: set[Assumptions] = set()

    def source(self, device: Device | None = None) -> str:
        """The CUDA text of its fastest variant."""
        return "\n".join(next(self._ladder(device or get_device(), in_place, ())).sources)

    def load(self, device: Device | None = None) -> None:
        """Compile and load its fastest variant, and launch nothing."""
        device = device or get_device()
        if os.environ.get(recording.PREBUILT_VARIABLE):
            rank = None if self.program.dim is None else len(self.program.dim)
            fastest = recording.prebuilt_variants(self.program, device, rank)[0]
        else:
            recording.record(self.program)
            fastest = self._runnable(next(self._ladder(device, in_place, ())), device)
        for code in fastest.codes:
            device.load(code)

    def _form(self, direction: str, rank: int | None) -> Entry:
        if direction != self.program.direction:
            raise TypeError(f"{self.name} is a {self.program.direction} program, and cannot be run {direction}")
        if os.environ.get(recording.PREBUILT_VARIABLE):
            return recording.prebuilt_form(self.program, rank)
        return form_of_rank(self.name, rank, [self._own_form])

    @functools.cached_property
    def _own_form(self) -> Entry:
        symbols = Symbols(self.program)
        return describe_form(self.params, self.program.direction, symbols.dim(), symbols.gradients())

    def _variants_for(self, call: Call) -> Iterator[Variant]:
        if os.environ.get(recording.PREBUILT_VARIABLE):
            yield from recording.prebuilt_variants(self.program, call.device, call.rank)
            return
        recording.record(self.program)
        for planned in self._ladder(call.device, functools.partial(self._between, call), self._sizes_of(call)):
            if call.accepts(planned.entry):
                yield self._runnable(planned, call.device)
        yield self._runnable(planned, call.device)  # what the last one requires is why the call is refused

    def _sizes_of(self, call: Call) -> tuple[tuple[str, int], ...]:
        sizes = dict(zip(self._own_form["dim"] or (), call.dim or (), strict=True))
        for param in (*self.params, *self._own_form["gradients"]):
            if layout := call.layouts.get(param["name"]):
                sizes |= {
                    n: v
                    for n, v in zip(param["shape"] + param["strides"], layout.shape + layout.strides, strict=True)
                    if isinstance(n, str)
                }
        return tuple(sizes.items())

    def _between(self, call: Call, symbols: Symbols, usage: Usage) -> Iterator[Assumptions]:
        """What this call promises. A kernel that has met too many kinds of call goes on with a build's variants."""
        for assumptions in promised(call, symbols, usage):
            if assumptions in self._derived or len(self._derived) < self.most_derived:
                self._derived.add(assumptions)
                yield assumptions
        yield from in_place(symbols, usage)

    def _ladder(self, device: Device, between: Between, sizes: tuple[tuple[str, int], ...]) -> Iterator[PlannedVariant]:
        target = Target(_arch(device), device.max_shared_bytes)
        return self._planner(target, device.is_emulator and is_sanitizing()).ladder(
            between, Request(cast(Mode, setting("TILEC_TILING", "auto", "ordered", "written")), sizes, self.tilings)
        )


def _arch(device: Device) -> str:
    """TILEC_ARCH also lets a GPU run the code meant for an older one, which is how that code gets tested."""
    wanted = with_all_features(os.environ.get("TILEC_ARCH", ""))
    return wanted if wanted and not device.is_emulator and binary_kind(wanted, device.capability) else device.arch


def _runnable(params: Sequence[Entry], planned: PlannedVariant, device: Device) -> Variant:
    def read(source: str, symbol: str, kind: str) -> bytes:
        if kind == "cu":
            return source.encode()
        cuda = 12 if libcuda.driver_version() < (13, 0) else None
        python_files = planned.files if setting("TILEC_LINEINFO", "0", "1") == "1" else None
        return compile_cuda(source, symbol, device.arch, cuda, python_files).cubin

    codes = [
        describe_code(launch, device.arch, functools.partial(read, source, launch["symbol"]), sources=planned.files)
        for launch, source in zip(planned.entry["launches"], planned.sources, strict=True)
    ]
    return Variant(with_variant_checks(planned.entry, params), codes)
