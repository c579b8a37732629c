"""Warp's own way to compile a module to files. `tilec build` does more: it also writes a manifest and a loader."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from tilec import ir
from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions
from tilec.build.kernels import valid_forms
from tilec.targets.architectures import with_all_features
from tilec.tiling.choose import AS_WRITTEN
from tilec.toolchain import nvrtc
from tilec.warp.host.devices import get_device
from tilec.warp.host.modules import LoadedModule, as_module


def get_cuda_supported_archs() -> list[int]:
    """The architectures that kernels can be compiled for, as 80 or 90."""
    numbers = {int(arch.removeprefix("sm_").rstrip("af")) for arch in nvrtc.supported_archs()}
    return sorted(number for number in numbers if number >= 80)


def compile_aot_module(
    module: Any,
    device: Any = None,
    arch: int | Iterable[int] | None = None,
    module_dir: str | os.PathLike[str] | None = None,
    use_ptx: bool | None = None,
    strip_hash: bool | None = None,
) -> list[Path]:
    """Write CUDA source and PTX or cubins for a module's kernels, as `tilec build` would, and their byte counts."""
    if module_dir is None:
        raise ValueError("compile_aot_module() needs a module_dir to write to")
    home, folder = as_module(module), Path(module_dir)
    numbers = [get_device(device).arch] if arch is None else [arch] if isinstance(arch, int) else list(arch)
    options = ExportOptions(block_dim=home.options["block_dim"], backward=True)
    files: dict[str, bytes] = {}
    counts = {}
    for key, kernel in home.kernels.items():
        for position, instance in enumerate(kernel.instances()):
            name = key if instance is kernel else f"{key}_{position}"
            counts[name] = vars(LoadedModule(options.block_dim).get_kernel_hooks(instance))
            for target in (with_all_features(f"sm_{number}") for number in numbers):
                for _, written in valid_forms(name, instance, options, partial(_compile, target, bool(use_ptx))):
                    files |= written
    files[f"{home.name}.tilec-smem.json"] = json.dumps(counts, indent=2).encode()
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def _compile(target: str, as_ptx: bool, program: ir.Program) -> dict[str, bytes]:
    """The files of the variant that assumes nothing of its arguments."""
    *_, fallback = plan_variants(program, target, request=AS_WRITTEN)
    (source,), (launch,) = fallback.sources, fallback.entry["launches"]
    binary = nvrtc.compile_cuda(source, launch["symbol"], target)
    stem = f"{program.name}.{program.direction}.rank{len(program.dim or ())}.{target}"
    code = {f"{stem}.ptx": binary.ptx.encode()} if as_ptx else {f"{stem}.cubin": binary.cubin}
    return {f"{stem}.cu": source.encode(), **code}
