"""What a package was built from, so that `--if-stale` can tell that a build would change nothing, without building.

Every build leaves a receipt, whoever starts it. It speaks of one machine, so it lies where wheels and version control
don't look. With none, or with one that differs in anything, the package counts as stale.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tilec.build.output.inputs import Input
from tilec.toolchain import cache, nvrtc, own_code
from tilec.toolchain.paths import HEADERS

RECEIPT = "__pycache__/tilec-receipt.json"


class Receipt(NamedTuple):
    command: str | None  # from `command_digest`
    inputs: list[tuple[Input, str | None]]
    outputs: dict[str, str]  # the digest of each of the package's files
    reads: list[str]  # what a depfile lists
    kernel_names: list[str]  # all that the source has


def command_digest(source: Path, cuda: int | None, flags: object) -> str | None:
    """Of the request, and of the tools that serve it."""
    if (compiler := own_code.sources_digest()) is None:
        return None
    specs = map(find_spec, own_code.NUMERICS)  # to import them would take longer than all the rest
    libraries = [nvrtc.library_path(cuda), *(Path(spec.origin) for spec in specs if spec and spec.origin)]
    tools = [compiler, cache.folder_digest(HEADERS), *map(cache.file_identity, libraries)]
    return cache.digest([*tools, ascii([os.getcwd(), sys.path, source, cuda, flags])])


def digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: cache.digest([content]) for name, content in files.items()}


def valid_receipt(folder: Path, command: str | None) -> Receipt | None:
    """The package's receipt, if all that it says is still so."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        receipt = Receipt(*json.loads((folder / RECEIPT).read_bytes()))
        if (
            command is not None
            and receipt.command == command
            and all(state is not None and Input(*seen).state() == state for seen, state in receipt.inputs)
            and receipt.outputs == digests({name: (folder / name).read_bytes() for name in receipt.outputs})
        ):
            return receipt
    return None


def write_receipt(folder: Path, receipt: Receipt) -> None:
    """One that is lost, or cut short, costs only a build."""
    with contextlib.suppress(OSError):
        (folder / RECEIPT).parent.mkdir(exist_ok=True)
        (folder / RECEIPT).write_text(json.dumps(receipt), encoding="ascii")
