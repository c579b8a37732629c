"""`tilec run --record`: each program that is launched gets built, and a later run finds it again by its fingerprint.

The program may start other processes, and any of them may end abruptly. So each builds a kernel when it first
launches it, and leaves it in a folder. The command gathers them into a package afterwards.
"""

from __future__ import annotations

import functools
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilec.build.fingerprint import fingerprint
from tilec.build.kernels import CompiledKernel, CompiledVariant, Targets, compile_program, describe_kernel, named_files
from tilec.build.loaders.python import RESERVED_NAMES, identifier
from tilec.build.old_recordings import find_in_old
from tilec.diagnostics import TilecError
from tilec.ir import Program
from tilec.runtime import Device, Package, Variant
from tilec.runtime.manifest.entries import Entry
from tilec.runtime.selection import is_written_to_sanitize, tiling_setting

SPOOL_VARIABLE, PREBUILT_VARIABLE = "_TILEC_RECORD", "TILEC_PREBUILT"


@dataclass(frozen=True)
class Spool:
    folder: Path

    def open(self, targets: Targets) -> None:
        (self.folder / "targets").write_bytes(pickle.dumps(targets))

    def add(self, program: Program) -> None:
        key = fingerprint(program)
        if (path := self.folder / f"{key}.kernel").exists():
            return
        targets = pickle.loads((self.folder / "targets").read_bytes())
        variants = [variant for arch in targets.archs for variant in compile_program(program, arch, targets)]
        draft = path.with_suffix(f".{os.getpid()}.{id(variants)}")
        draft.write_bytes(pickle.dumps(({**describe_kernel(program), "fingerprint": key}, variants)))
        draft.replace(path)

    def kernels(self) -> Iterator[CompiledKernel]:
        """Programs of one name become `gemm`, `gemm_2` and so on, in an order that does not depend on the run."""
        recorded: list[tuple[dict[str, Any], list[CompiledVariant]]]
        recorded = [pickle.loads(path.read_bytes()) for path in self.folder.glob("*.kernel")]
        taken = set(RESERVED_NAMES)
        for kernel, variants in sorted(recorded, key=lambda pair: (pair[0]["name"], pair[0]["fingerprint"])):
            is_backward = variants[0].entry["direction"] == "backward"
            name = base = identifier(kernel["name"].strip("_") + "_gradient" * is_backward)
            count = 1
            while name in taken:
                count += 1
                name = f"{base}_{count}"
            taken.add(name)
            yield named_files({**kernel, "name": name}, variants)


def is_on() -> bool:
    return bool(os.environ.get(SPOOL_VARIABLE))


def record(program: Program) -> None:
    if folder := os.environ.get(SPOOL_VARIABLE):
        Spool(Path(folder)).add(program)


def prebuilt_form(program: Program, rank: int | None) -> Entry:
    package, kernel = _prebuilt(program)
    return package.form(kernel, program.direction, rank)


def prebuilt_variants(program: Program, device: Device, rank: int | None) -> list[Variant]:
    package, kernel = _prebuilt(program)
    variants = package.variants(kernel, device, program.direction, rank)
    is_exact = tiling_setting(device) != "auto" and not is_written_to_sanitize(device)
    if is_exact and any(variant.entry.get("contracts") for variant in variants):
        raise TilecError(
            f"`{program.name}` was recorded as `auto`, and so can't give the bits that TILEC_TILING asks for",
            program.location,
            hint="record it with that setting",
        )
    return variants


def _prebuilt(program: Program) -> tuple[Package, Entry]:
    """The program's kernel in the package that TILEC_PREBUILT names. Nothing else may be compiled."""
    folder = os.environ[PREBUILT_VARIABLE]
    package, kernels = _recorded_package(folder)
    if not (kernel := kernels.get(fingerprint(program)) or find_in_old(program, kernels)):
        raise TilecError(
            f"{folder} does not have `{program.name}` with this code, these types and these constants",
            program.location,
            hint=f"record a run that launches it, with this release of tilec, or unset {PREBUILT_VARIABLE}",
        )
    return package, kernel


@functools.cache
def _recorded_package(folder: str) -> tuple[Package, dict[str, Entry]]:
    wanted = f"{PREBUILT_VARIABLE} must name a package from `tilec run --record`"
    try:
        package = Package(folder)
    except (OSError, ValueError, ImportError) as error:
        raise TilecError(f"{wanted}: {error}") from None
    if not all("fingerprint" in kernel for kernel in package.manifest["kernels"]):
        raise TilecError(f"{wanted}, but `tilec build` wrote {folder}")
    return package, {kernel["fingerprint"]: kernel for kernel in package.manifest["kernels"]}
