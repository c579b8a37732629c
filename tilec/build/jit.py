"""One program as a callable. It runs as a built kernel does, but compiles a variant only when a call needs it."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence

from tilec.build import recording
from tilec.build.compile import PlannedVariant, describe_params, plan_variants
from tilec.build.symbols import Symbols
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
from tilec.toolchain.nvrtc import compile_cuda


class JitKernel(Kernel):
    """Call it if the program is a forward one, and call its `backward` otherwise."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.name, describe_params(program), self._form, self._variants_for, device_for_dialect)
        self.program = program
        self._plannings: dict[tuple[str, int, bool], tuple[list[PlannedVariant], Iterator[PlannedVariant]]] = {}
        self._planning_lock = threading.RLock()

    def planned(self, device: Device | None = None) -> Iterator[PlannedVariant]:
        """Its variants for `device`, fastest first. Each is planned once, when it is first reached."""
        device = device or get_device()
        key = _target(device), device.max_shared_bytes, device.is_emulator and is_sanitizing()
        for index in itertools.count():
            with self._planning_lock:
                if key not in self._plannings:
                    self._plannings[key] = [], plan_variants(self.program, *key)
                done, remaining = self._plannings[key]
                try:
                    done += itertools.islice(remaining, max(0, index + 1 - len(done)))
                except BaseException:
                    del self._plannings[key]  # the next call must meet the same error, not a finished generator
                    raise
            if index >= len(done):
                return
            yield done[index]

    def source(self, device: Device | None = None) -> str:
        """The CUDA text of its fastest variant."""
        return "\n".join(next(self.planned(device)).sources)

    def load(self, device: Device | None = None) -> None:
        """Compile and load its fastest variant, and launch nothing."""
        device = device or get_device()
        rank = None if self.program.dim is None else len(self.program.dim)
        for code in next(self._runnable(device, rank)).codes:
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
        return self._runnable(call.device, call.rank)

    def _runnable(self, device: Device, rank: int | None) -> Iterator[Variant]:
        if os.environ.get(recording.PREBUILT_VARIABLE):
            yield from recording.prebuilt_variants(self.program, device, rank)
            return
        recording.record(self.program)
        for planned in self.planned(device):
            yield _variant(planned, self.params, device)


def _target(device: Device) -> str:
    """TILEC_ARCH also lets a GPU run the code meant for an older one, which is how that code gets tested."""
    wanted = with_all_features(os.environ.get("TILEC_ARCH", ""))
    return wanted if wanted and not device.is_emulator and binary_kind(wanted, device.capability) else device.arch


def _variant(planned: PlannedVariant, params: Sequence[Entry], device: Device) -> Variant:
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
