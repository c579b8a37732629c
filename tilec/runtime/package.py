"""The kernels of a built package, read from its manifest."""

from __future__ import annotations

import functools
import json
from pathlib import Path

from .binding import Entry
from .device import Device, DeviceError, best_arch
from .kernel import Kernel
from .plan import Variant, describe_code
from .selection import device_for_package

FORMAT = 1


class Package:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.manifest = json.loads((self.folder / "manifest.json").read_text(encoding="utf-8"))
        if self.manifest["format"] > FORMAT:
            raise ImportError(
                f"{self.folder} has a manifest of format {self.manifest['format']}, and this runtime reads up to "
                f"format {FORMAT}; use a later tilec, or build the package again"
            )

    def kernel(self, name: str) -> Kernel:
        entry = {entry["name"]: entry for entry in self.manifest["kernels"]}[name]
        variants = functools.cache(functools.partial(self._variants, entry))
        return Kernel(name, entry["params"], variants, device_for_package)

    def _variants(self, kernel: Entry, device: Device, direction: str, rank: int | None) -> list[Variant]:
        name = kernel["name"]
        entries = [entry for entry in kernel["variants"] if entry["direction"] == direction]
        if not entries:
            raise ValueError(f"{name} was built without gradients\nhint: build it with --backward")
        built = sorted({entry["arch"] for entry in entries})
        if not (arch := best_arch(built, device.capability)):
            raise DeviceError(
                f"{name} was built for {' and '.join(built)}, which {device.name} cannot run"
                f"\nhint: build it with --arch {device.arch}"
            )
        entries = [entry for entry in entries if entry["arch"] == arch]
        check_rank(name, rank, entries)
        return [self._variant(entry) for entry in entries if rank_of(entry) == rank]

    def _variant(self, entry: Entry) -> Variant:
        def read(launch: Entry, kind: str) -> bytes:
            path: Path = self.folder / launch["files"][kind]
            return path.read_bytes()

        include = self.folder / "include"
        codes = [
            describe_code(launch, entry["arch"], functools.cache(functools.partial(read, launch)), include=include)
            for launch in entry["launches"]
        ]
        return Variant(entry, codes)


def rank_of(variant: Entry) -> int | None:
    return None if variant.get("dim") is None else len(variant["dim"])


def check_rank(name: str, rank: int | None, variants: list[Entry]) -> None:
    """Refuse a `dim=` of a length that none of `variants` takes."""
    ranks = dict.fromkeys(map(rank_of, variants))
    if rank in ranks:
        return
    if None in ranks:
        raise TypeError(f"{name} sets its own grid, and takes no dim=")
    lengths = " or ".join(map(str, ranks))
    if rank is None:
        raise TypeError(f"{name} needs dim=, of length {lengths}")
    raise ValueError(f"{name}: dim= has length {rank}, but must have length {lengths}")
