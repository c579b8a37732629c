"""A package's files."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tilec.runtime
from tilec.build.loaders.c_header import render_header
from tilec.build.loaders.python import identifier, render_jax_ops, render_loader, render_torch_ops
from tilec.runtime.manifest.checks import with_checks
from tilec.runtime.manifest.formats import FORMAT
from tilec.toolchain import nvrtc
from tilec.toolchain.paths import HEADERS, LICENCE

if TYPE_CHECKING:
    from tilec.build.kernels import CompiledKernel

_JSON_WIDTH = 120
_RUNTIME = Path(tilec.runtime.__file__).parent


def package_name(source: Path) -> str:
    return identifier(f"{source.absolute().parent.name if source.stem == '__init__' else source.stem}_cuda")


def package_files(source: Path, kernels: Sequence[CompiledKernel], cuda: int | None) -> dict[str, bytes]:
    """Every file by its path in the package. Nothing in them depends on the time or place of the build."""
    entries = [with_checks(kernel.entry) for kernel in kernels]
    manifest = {"format": FORMAT, "source": source.name, "cuda": nvrtc.version(cuda)[0], "kernels": entries}
    files = {
        "__init__.py": render_loader(manifest).encode(),
        "torch_ops.py": render_torch_ops(manifest).encode(),
        "jax_ops.py": render_jax_ops(manifest).encode(),
        "manifest.json": f"{_readable_json(manifest)}\n".encode(),
        "py.typed": b"",
        **dict.fromkeys(["_runtime/LICENSE", "include/LICENSE"], LICENCE.read_bytes()),
    }
    for kernel in kernels:
        files |= kernel.files
    name = package_name(source)
    files[f"{name}.h"] = render_header(name, manifest, files).encode()
    for module in _RUNTIME.rglob("*.py"):
        files[f"_runtime/{module.relative_to(_RUNTIME)}"] = module.read_bytes()
    for header in HEADERS.rglob("*.cuh"):
        files[f"include/{header.relative_to(HEADERS)}"] = header.read_bytes()
    return files


def _readable_json(value: Any, indent: str = "") -> str:
    """Whatever fits on a line stays on one, so that expressions can be read."""
    text, inner = json.dumps(value), indent + "  "
    if len(indent + text) <= _JSON_WIDTH or not isinstance(value, dict | list | tuple):
        return text
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_readable_json(item, inner)}" for key, item in value.items()]
    else:
        items = [_readable_json(item, inner) for item in value]
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{text[-1]}"
