"""One program as a callable. It runs as a built kernel does, but compiles a variant only when a call needs it."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.build import recording
from tilec.build.compile import describe_params
from tilec.build.ladder import PlannedVariant
from tilec.build.sizes import bucket_of, end_of
from tilec.build.symbols import Symbols
from tilec.build.variants import in_place, promised
from tilec.build.warm.plans import Plans, Variants
from tilec.build.warm.programs import Deferred
from tilec.canonicalize.assumptions import FALLBACK, Assumptions
from tilec.passes.sync.allocation import SharedMemoryError
from tilec.runtime import Call, Device, Kernel, Variant, get_device
from tilec.runtime.calls.plan import describe_code
from tilec.runtime.cuda import libcuda
from tilec.runtime.device import binary_kind
from tilec.runtime.manifest.checks import describe_form, with_variant_checks
from tilec.runtime.manifest.entries import Entry, form_of_rank
from tilec.runtime.package import allowed_variants
from tilec.runtime.selection import device_for_dialect, is_sanitized, is_written_to_sanitize, setting, tiling_setting
from tilec.targets.architectures import with_all_features
from tilec.targets.target import Target
from tilec.tiling.choose import AS_WRITTEN, AUTO, Request
from tilec.tiling.tilings import Mode, Tiling
from tilec.toolchain.nvrtc import compile_cuda

FEW_ODD_ARRAYS = 3  # a call with more has the bits of `ordered`, so that there is a limit to its kinds of variant


class JitKernel(Kernel):
    """Call it if the program is a forward one, and call its `backward` otherwise."""

    mode: Mode | None = None  # in place of TILEC_TILING
    tilings: tuple[Tiling, ...] = ()  # one for each kernel, in place of the tiler's choice
    latest: PlannedVariant | None = None  # the last that a call needed and had not had before
    most_derived = 16  # sets of assumptions that it makes to suit its calls, where a build's give the same bits

    def __init__(self, program: ir.Program | Deferred) -> None:
        self._source = program if isinstance(program, Deferred) else Deferred(lambda: program)
        self._outline = outline = self._source.outline
        super().__init__(outline.name, describe_params(outline), self._form, self._variants_for, device_for_dialect)
        self._ladders = functools.cache(functools.partial(Plans, self._source))
        self._runnable = functools.cache(functools.partial(_runnable, self.params))
        self._derived: set[Assumptions] = set()

    @property
    def program(self) -> ir.Program:
        return self._source.program

    def source(self, device: Device | None = None) -> str:
        """The CUDA text of its specialised variant. Run-time sizes are taken to be large."""
        device = device or get_device()
        return "\n".join(self._ladder(device).fastest(self._request(device)).sources)

    def load(self, device: Device | None = None) -> None:
        """Compile and load its specialised variant, and launch nothing. Run-time sizes are taken to be small."""
        device = device or get_device()
        if os.environ.get(recording.PREBUILT_VARIABLE):
            rank = None if self.program.dim is None else len(self.program.dim)
            fastest = recording.prebuilt_variants(self.program, device, rank)[0]
        else:
            self._record()
            fastest = self._runnable(self._ladder(device).fastest(self._request(device), is_large=False), device)
        for code in fastest.codes:
            device.load(code)

    def compile_for(self, arguments: Sequence[Any], dim: tuple[int, ...] | None, device: Device) -> None:
        """Compile the variant that this call needs. Nothing is asked of a GPU, so a forked process can do it."""
        known, values, _ = self._look_up(arguments, None, dim, None, device)
        for code in next(self._variants_for(known.plan.call(values))).codes:
            device.load(code) if device.is_emulator else code.read("cubin")

    def _form(self, direction: str, rank: int | None) -> Entry:
        if direction != self._outline.direction:
            raise TypeError(f"{self.name} is a {self._outline.direction} program, and cannot be run {direction}")
        if os.environ.get(recording.PREBUILT_VARIABLE):
            return recording.prebuilt_form(self.program, rank)
        return form_of_rank(self.name, rank, [self._own_form])

    @functools.cached_property
    def _own_form(self) -> Entry:
        symbols = Symbols(self._outline)
        return describe_form(self.params, self._outline.direction, symbols.dim(), symbols.gradients())

    def _variants_for(self, call: Call) -> Iterator[Variant]:
        if os.environ.get(recording.PREBUILT_VARIABLE):
            recorded = recording.prebuilt_variants(self.program, call.device, call.rank)
            yield from allowed_variants(self.name, recorded, call.device)
            return
        self._record()
        for planned in self._planned_for(call):
            if call.accepts(planned.entry):
                self.latest = planned
                yield self._runnable(planned, call.device)
        yield self._runnable(planned, call.device)  # what the last one requires is why the call is refused

    def _record(self) -> None:
        if recording.is_on():
            recording.record(self.program)

    def _planned_for(self, call: Call) -> Iterator[PlannedVariant]:
        try:
            yield from self._in_order(call, self._request(call.device))
        except SharedMemoryError:
            if self.mode or not is_written_to_sanitize(call.device):
                raise
            yield from self._in_order(call, AUTO)

    def _in_order(self, call: Call, request: Request) -> Iterator[PlannedVariant]:
        """What most calls promise, what this one does, a build's variant in place, and the fallback.

        The bits of the first that accepts the call depend on nothing else. So `most_derived`, which does depend on
        earlier calls, withholds only variants that have the bits of `ordered`, as those after them do.
        """
        ladder = self._ladder(call.device, request.mode)
        usual, keeping_bits = (
            ladder.specialised(),
            replace(request, mode="ordered") if request.mode == "auto" else request,
        )
        yield from _serving(call, usual, request, is_optional=False)
        exact = functools.partial(self._ladder, call.device, keeping_bits.mode)
        if (specialised := usual.assumptions) != FALLBACK:
            for assumptions in promised(call, ladder.symbols, usual.usage):
                if request.mode == "auto" and len({*assumptions.arrays} - {*specialised.arrays}) <= FEW_ODD_ARRAYS:
                    yield from _serving(call, ladder.under(assumptions), request)
                elif assumptions in self._derived or len(self._derived) < self.most_derived:
                    self._derived.add(assumptions)
                    yield from _serving(call, exact().under(assumptions), keeping_bits)
            for variant in usual.variant(AS_WRITTEN, is_optional=True):
                for assumptions in in_place(ladder.symbols, variant.usage):
                    yield from _serving(call, exact().under(assumptions), keeping_bits)
        variants, last = exact().last_resort(keeping_bits)
        yield from variants.variant(_for_sizes_of(call, variants, last))

    def _request(self, device: Device) -> Request:
        mode = self.mode or tiling_setting(device)
        return Request("auto" if self.tilings and mode == "written" else mode, tilings=self.tilings)

    def _ladder(self, device: Device, mode: Mode | None = None) -> Plans:
        return self._ladders(target_of(device), mode or self._request(device).mode, is_sanitized(device))


def _serving(call: Call, variants: Variants, request: Request, is_optional: bool = True) -> Iterator[PlannedVariant]:
    """A tiling may require more than its assumptions do, so the written one follows it."""
    if call.accepts(variants.conditions):
        yield from variants.variant(_for_sizes_of(call, variants, request), is_optional)
        yield from variants.variant(AS_WRITTEN, is_optional=True)


def _for_sizes_of(call: Call, variants: Variants, request: Request) -> Request:
    if request.mode == "written":
        return request
    return replace(request, sizes=tuple((name, end_of(call.bucket(name, bucket_of))) for name in variants.sizes))


def target_of(device: Device) -> Target:
    """TILEC_ARCH also lets a GPU run the code meant for an older one, which is how that code gets tested."""
    wanted = with_all_features(os.environ.get("TILEC_ARCH", ""))
    is_wanted = wanted and not device.is_emulator and binary_kind(wanted, device.capability)
    return Target(wanted if is_wanted else device.arch, device.max_shared_bytes)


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
