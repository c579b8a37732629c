"""The options that several commands take, and the checks of their values."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import click

from tilec.build.exports import DEFAULT_BLOCK_DIM, MAX_BLOCK_DIM, Mode
from tilec.diagnostics import TilecError
from tilec.targets.architectures import with_all_features

DEFAULT_ARCHS = ("sm_80", "sm_90a")

output_option = click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="build",
    show_default=True,
    help="The folder that gets the package.",
)
archs_option = click.option(
    "--arch",
    "archs",
    metavar="ARCH",
    multiple=True,
    default=DEFAULT_ARCHS,
    show_default=True,
    help="A target, or `native` for this machine's GPUs. Repeatable.",
)
cuda_option = click.option(
    "--cuda", type=click.IntRange(12, 13), metavar="12|13", help="The drivers' CUDA version. 12 needs tilec[cuda12]."
)
source_argument = click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
kernel_option = click.option(
    "-k", "--kernel", "names", metavar="NAME", multiple=True, help="Only this kernel. Repeatable."
)
backward_option = click.option("--backward/--no-backward", help="Include each kernel's gradient.")
block_dim_option = click.option(
    "--block-dim",
    type=click.IntRange(1, MAX_BLOCK_DIM),
    metavar="THREADS",
    default=DEFAULT_BLOCK_DIM,
    show_default=True,
    help="The block size of Warp kernels.",
)


tiling_option = click.option(
    "--tiling",
    type=click.Choice(get_args(Mode)),
    default="auto",
    show_default=True,
    help="Any tiling; only those that keep each result's bits; or the source's own.",
)


def _parse_size(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d+)B?|(\d+(?:\.\d+)?) ?K(?:i?B)?", text, re.IGNORECASE):
        return int(match[1]) if match[1] else int(float(match[2]) * 1024)
    raise click.BadParameter(f"{text!r} is not a size such as 49152 or 48K.")


max_smem_option = click.option(
    "--max-smem", metavar="SIZE", callback=_parse_size, help="A block's budget of shared memory, such as 48K."
)


def check_choice(value: str, choices: Sequence[str], option: str) -> None:
    """Like click.Choice, for choices that are slow to find."""
    if value not in choices:
        close = difflib.get_close_matches(value, choices, n=1)
        suggestion = f" Did you mean {close[0]}?" if close else ""
        raise click.BadParameter(f"{value!r} is not one of {', '.join(choices)}.{suggestion}", param_hint=option)


def with_native(archs: Sequence[str]) -> list[str]:
    """Another process asks the driver, since one that has started CUDA can't hand it on to those that it forks."""
    from tilec.build.workers import in_isolation

    if "native" not in archs:
        return list(archs)
    if not (found := in_isolation(_native_archs)):
        raise click.BadParameter("`native` found no GPU here; name a target, such as sm_90a.", param_hint="--arch")
    return [arch for arch in archs if arch != "native"] + found


def _native_archs() -> list[str]:
    """Those of the devices that a package would run on."""
    from tilec.runtime import DeviceError, selection

    try:
        if selection.device_setting() == "emulator":
            return [selection.emulator().arch]
        return [selection.gpu(ordinal).arch for ordinal in range(selection.gpu_count())]
    except DeviceError as error:
        raise TilecError(str(error)) from None


def checked_archs(archs: Sequence[str], cuda: int | None) -> list[str]:
    """The targets, oldest first. `sm_90` gives two: Hopper's own code, and PTX that later GPUs can compile."""
    from tilec.runtime.device import parse_arch
    from tilec.toolchain.nvrtc import supported_archs

    archs = with_native(archs)
    for arch in archs:
        if re.fullmatch(r"sm_[1-7]\d", arch):
            raise click.BadParameter(
                f"{arch} is older than Ampere, and the first target is sm_80.", param_hint="--arch"
            )
        check_choice(arch, supported_archs(cuda), "--arch")
    return sorted({*archs, *map(with_all_features, archs)}, key=parse_arch)
