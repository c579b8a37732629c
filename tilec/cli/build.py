"""`tilec build`"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from tilec.build.exports import ExportOptions
from tilec.cli import common

DEFAULT_ARCHS = ("sm_80", "sm_90a")


def _parse_size(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d+)B?|(\d+(?:\.\d+)?) ?K(?:i?B)?", text, re.IGNORECASE):
        return int(match[1]) if match[1] else int(float(match[2]) * 1024)
    raise click.BadParameter(f"{text!r} is not a size such as 49152 or 48K.")


@click.command()
@common.source_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="build",
    show_default=True,
    help="The folder that gets the package.",
)
@click.option(
    "--arch",
    "archs",
    metavar="ARCH",
    multiple=True,
    default=DEFAULT_ARCHS,
    show_default=True,
    help="A target. Repeatable.",
)
@common.kernel_option
@common.block_dim_option
@common.backward_option
@click.option(
    "--max-smem", metavar="SIZE", callback=_parse_size, help="A block's budget of shared memory, such as 48K."
)
def build(
    source: Path,
    output: Path,
    archs: Sequence[str],
    names: Sequence[str],
    block_dim: int,
    backward: bool,
    max_smem: int | None,
) -> None:
    """Compile a file's kernels into an importable package."""
    from tilec.build.kernels import Problems, build_kernels
    from tilec.build.package import check_replaceable, package_files, package_name, write_package
    from tilec.runtime.device import parse_arch
    from tilec.toolchain.nvrtc import supported_archs

    with common.reporting_errors():
        for arch in archs:
            common.check_choice(arch, supported_archs(), "--arch")
        shown = output / package_name(source)
        folder = shown.absolute()  # the user's module may change the working directory
        check_replaceable(shown)
        kernels, problems = common.chosen_kernels(source, names), Problems()
        options = ExportOptions(block_dim=block_dim, backward=backward)
        compiled = build_kernels(kernels, options, sorted(set(archs), key=parse_arch), max_smem, problems)
        common.report_problems(problems, kernels, were_named=bool(names))
        write_package(folder, package_files(source, compiled))
    entries = [kernel.entry for kernel in compiled]
    for entry in entries:
        if backward and all(variant["direction"] == "forward" for variant in entry["variants"]):
            click.echo(f"note: {entry['name']} offers no gradient, so it was built without one", err=True)
    click.echo("\n".join(_summary(entries)))
    click.echo(f"Wrote {len(compiled)} kernel{'s' * (len(compiled) != 1)} to {click.format_filename(shown)}")


def _summary(kernels: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """A row for each kernel, direction and target, with the figures of its fastest variant's largest launch."""
    rows = [["kernel", "target", "variants", "threads", "registers", "spilled", "shared bytes", "declared"]]
    for kernel in kernels:
        groups: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
        for variant in kernel["variants"]:
            label = kernel["name"] + (".backward" if variant["direction"] == "backward" else "")
            groups.setdefault((label, variant["arch"]), []).append(variant)
        for (label, arch), variants in sorted(groups.items(), key=lambda group: group[0][0]):
            figures = [_figures(launch) for launch in variants[0]["launches"]]
            largest = [max(column) for column in zip(*figures, strict=True)] or [0] * 5
            rows.append([label, arch, *map(str, [len(variants), *largest])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<>>>>>>", widths, strict=True)
        yield "  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in cells)


def _figures(launch: Mapping[str, Any]) -> tuple[int, ...]:
    memory = launch["shared_memory"]
    real_bytes = memory["dynamic_bytes"] + memory["static_bytes"]
    return launch["threads"], launch["registers"], launch["spill_bytes"], real_bytes, memory["declared_bytes"]
