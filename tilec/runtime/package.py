"""The kernels of a built package, read from its manifest."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

from .calls.call import Call
from .calls.kernel import Kernel
from .calls.plan import Variant, describe_code
from .device import Device, DeviceError, best_arch
from .manifest.entries import Entry, form_of_rank, is_allowed, rank_of, shared_bytes
from .manifest.formats import read_manifest
from .selection import device_for_package, is_sanitized, is_written_to_sanitize, tiling_setting


class Package:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self._manifest_text = (self.folder / "manifest.json").read_bytes()
        self.manifest = read_manifest(self._manifest_text, self.folder)
        self.entries: dict[str, Entry] = {entry["name"]: entry for entry in self.manifest["kernels"]}

    def kernel(self, name: str) -> Kernel:
        entry = self.entries[name]
        form = functools.partial(self.form, entry)
        return Kernel(name, entry["params"], form, self.chooser(entry), device_for_package)

    def chooser(self, entry: Entry) -> Callable[[Call], list[Variant]]:
        """What gives the variants to try for a call of this kernel."""
        built = functools.cache(functools.partial(self.variants, entry))

        def variants(call: Call) -> list[Variant]:
            offered = built(call.device, call.direction, call.rank)
            return allowed_variants(entry["name"], offered, call.device) if is_sanitized(call.device) else offered

        return variants

    def form(self, kernel: Entry, direction: str, rank: int | None) -> Entry:
        name = kernel["name"]
        if forms := [form for form in kernel["forms"] if form["direction"] == direction]:
            return form_of_rank(name, rank, forms)
        if direction == "forward":
            raise TypeError(f"{name} is a backward pass alone; call its `backward`")
        if "backward" in kernel:
            raise TypeError(f"the backward pass of {name} is a kernel of its own; call {kernel['backward']}")
        raise ValueError(f"{name} was built without gradients\nhint: build it with --backward")

    def variants(self, kernel: Entry, device: Device, direction: str, rank: int | None) -> list[Variant]:
        """Those of the newest target that the device runs; but code that all fits comes before code that is newer."""
        entries = [entry for entry in kernel["variants"] if entry["direction"] == direction and rank_of(entry) == rank]
        built = sorted({entry["arch"] for entry in entries})
        too_large = {entry["arch"] for entry in entries if shared_bytes(entry) > device.max_shared_bytes}
        if not (arch := best_arch({*built} - too_large, device.capability) or best_arch(built, device.capability)):
            raise DeviceError(
                f"{kernel['name']} was built for {' and '.join(built)}, which {device.name} cannot run"
                f"\nhint: build it with --arch {device.arch}"
            )
        return [self._variant(entry) for entry in entries if entry["arch"] == arch]

    def _variant(self, entry: Entry) -> Variant:
        def read(launch: Entry, kind: str) -> bytes:
            return self._read(launch["files"][kind])

        origin = dict(include=self.folder / "include", cuda=self.manifest["cuda"])
        codes = [
            describe_code(launch, entry["arch"], functools.cache(functools.partial(read, launch)), **origin)
            for launch in entry["launches"]
        ]
        return Variant(entry, codes)

    def _read(self, name: str) -> bytes:
        """Code is read at its first use, and another build's must never be launched by this manifest."""
        if (self.folder / "manifest.json").read_bytes() != self._manifest_text:
            raise DeviceError(f"{self.folder} was built again after it was imported\nhint: restart the program")
        return (self.folder / name).read_bytes()


def allowed_variants(name: str, variants: list[Variant], device: Device) -> list[Variant]:
    """Those that the present mode of tiling allows."""
    mode = tiling_setting(device)
    allowed = [variant for variant in variants if is_allowed(variant.entry, mode)]
    if not allowed and not is_written_to_sanitize(device):
        raise DeviceError(f"{name} was built with no variant that TILEC_TILING={mode} allows")
    return allowed or variants
