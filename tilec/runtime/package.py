"""The kernels of a built package, read from its manifest."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

from .calls.binding import Entry
from .calls.kernel import Kernel
from .calls.plan import Variant, describe_code
from .device import Device, DeviceError, best_arch
from .selection import device_for_package

FORMAT = 1


class Package:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self._manifest_text = (self.folder / "manifest.json").read_bytes()
        self.manifest = json.loads(self._manifest_text)
        if self.manifest["format"] > FORMAT:
            raise ImportError(
                f"{self.folder} has a manifest of format {self.manifest['format']}, and this runtime reads up to "
                f"format {FORMAT}; use a later tilec, or build the package again"
            )

    def kernel(self, name: str) -> Kernel:
        entry = {entry["name"]: entry for entry in self.manifest["kernels"]}[name]
        variants = functools.cache(functools.partial(self.variants, entry))
        return Kernel(name, entry["params"], variants, device_for_package)

    def variants(self, kernel: Entry, device: Device, direction: str, rank: int | None) -> list[Variant]:
        name = kernel["name"]
        entries = [entry for entry in kernel["variants"] if entry["direction"] == direction]
        if not entries and direction == "forward":
            raise TypeError(f"{name} is a backward pass alone; call its `backward`")
        if not entries and "backward" in kernel:
            raise TypeError(f"the backward pass of {name} is a kernel of its own; call {kernel['backward']}")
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
            return self._read(launch["files"][kind])

        origin = dict(include=self.folder / "include", cuda=self.manifest.get("cuda"))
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


class BuiltKernel:
    """The base of a loader's callables, each of which adds its own signature and documentation.

    Their methods are static and take the kernel's name, so that Python's own complaint about a call is a true one:
    "row_sum() takes 2 positional arguments but 3 were given".
    """

    def __init__(self, kernel: Kernel) -> None:
        self.__name__, self._kernel = kernel.name, kernel
        methods = vars(type(self))
        self.__wrapped__ = methods["__call__"].__func__  # where `inspect.signature` looks
        self.__wrapped__.__qualname__ = kernel.name
        if "backward" in methods:
            methods["backward"].__func__.__qualname__ = f"{kernel.name}.backward"

    def backward(self, *arguments: Any, **keywords: Any) -> None:
        """With no derived backward pass, this says what to do instead."""
        self._kernel.backward(*arguments, **{"grads": {}, **keywords})

    def __reduce__(self) -> str:
        """It pickles by name, as a function does."""
        return self.__name__

    def __repr__(self) -> str:
        return f"<kernel {self.__module__}.{self.__name__}>"


def directions_of(kernel: Entry) -> list[str]:
    return list(dict.fromkeys(variant["direction"] for variant in kernel["variants"]))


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
