"""`tilec build`"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilec.build.exports import ExportOptions, Mode
from tilec.cli import common, settings
from tilec.cli.options import (
    archs_option,
    backward_option,
    block_dim_option,
    check_choice,
    checked_archs,
    cuda_option,
    kernel_option,
    max_smem_option,
    output_option,
    tiling_option,
)
from tilec.cli.summary import announce

if TYPE_CHECKING:
    from tilec.build.kernels import Targets

MAX_LISTED_FILES = 4


@dataclass(frozen=True)
class _Built:
    """One file's package, not yet written."""

    entries: list[dict[str, Any]]
    files: dict[str, bytes]
    reads: set[Path]
    kernel_names: list[str]  # all that the file has


@click.command()
@click.argument(
    "sources", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@output_option
@archs_option
@kernel_option
@block_dim_option
@backward_option
@tiling_option
@max_smem_option
@cuda_option
@click.option("--lineinfo/--no-lineinfo", help="Record Python lines in the code, for Nsight and compute-sanitizer.")
@click.option(
    "--depfile",
    type=click.Path(dir_okay=False, path_type=Path),
    help="List the files that were read, for make or ninja.",
)
@click.option("--check", is_flag=True, help="Write nothing, and fail if a package is not what a build would write.")
def build(
    sources: Sequence[Path],
    output: Path,
    archs: Sequence[str],
    names: Sequence[str],
    block_dim: int,
    backward: bool,
    tiling: Mode,
    max_smem: int | None,
    cuda: int | None,
    lineinfo: bool,
    depfile: Path | None,
    check: bool,
) -> None:
    """Compile each file's kernels into an importable package.

    Defaults come from [tool.tilec] in the nearest pyproject.toml.
    """
    from tilec.build.kernels import Targets
    from tilec.build.output.dependencies import is_replaceable, write_depfile
    from tilec.build.output.replacing import check_replaceable, check_unobstructed, write_package

    with common.reporting_errors():
        targets = Targets(checked_archs(archs, cuda), max_smem, cuda, lineinfo, tiling)
        folders = _folders(sources, output)
        for folder, source in folders.items():
            check_replaceable(folder, source)
        if depfile and not is_replaceable(depfile):
            message = f"{depfile} is not a depfile of tilec's, and would be overwritten."
            raise click.BadParameter(message, param_hint="--depfile")
        packages = _build_all(folders, names, ExportOptions(block_dim=block_dim, backward=backward), targets)
        rules = _rules(packages)
        if depfile and depfile.resolve() in _inputs_and_outputs(packages, rules):
            message = f"{depfile} is one of the build's own files, and would be overwritten."
            raise click.BadParameter(message, param_hint="--depfile")
        if check:
            return _check(packages)
        for folder, built in packages.items():
            check_unobstructed(folder, built.files)
        for folder, built in packages.items():
            write_package(folder, built.files, folders[folder])
            announce(folder, built.entries)
        if depfile:
            write_depfile(depfile, rules)


def _folders(sources: Sequence[Path], output: Path) -> dict[Path, Path]:
    """The source of each package's folder."""
    from tilec.build.output.package import package_name

    folders: dict[Path, Path] = {}
    for source in sources:
        folder = output / package_name(source)
        if not (first := folders.setdefault(folder, source)).samefile(source):
            raise click.UsageError(f"{first} and {source} would both be built as {folder}.")
    return folders


def _build_all(
    folders: dict[Path, Path], names: Sequence[str], options: ExportOptions, targets: Targets
) -> dict[Path, _Built]:
    """Each of several files is imported in a process of its own, since two may have helpers of the same name."""
    from tilec.build.workers import in_isolation

    packages, has_failed = {}, False
    for folder, source in folders.items():
        job = functools.partial(_build_file, source, names, options, targets)
        try:
            packages[folder] = in_isolation(job) if len(folders) > 1 else job()
        except SystemExit:
            has_failed = True
    if has_failed:
        raise SystemExit(1)
    for name in names:
        check_choice(name, [known for built in packages.values() for known in built.kernel_names], "-k")
    return {folder: built for folder, built in packages.items() if built.entries}


def _build_file(source: Path, names: Sequence[str], options: ExportOptions, targets: Targets) -> _Built:
    from tilec.build.output.dependencies import Reads
    from tilec.build.output.package import package_files
    from tilec.runtime.manifest.entries import directions_of

    path = source.absolute()
    reads = Reads(roots=[Path.cwd(), path.parent])
    with common.reporting_errors(), contextlib.chdir(Path.cwd()):  # the user's module may change the directory
        known = common.kernels_of(source)
        if not (kernels := common.named_among(known, names)):
            return _Built([], {}, set(), list(known))
        compiled = common.compile_kernels(source, path, kernels, options, targets, were_named=bool(names))
        entries = [kernel.entry for kernel in compiled]
        backward_kernels = {entry.get("backward") for entry in entries}
        for entry in entries if options.backward else ():
            if "backward" not in (*entry, *directions_of(entry)) and entry["name"] not in backward_kernels:
                click.echo(f"note: {entry['name']} offers no gradient, so it was built without one", err=True)
        return _Built(entries, package_files(path, compiled, targets.cuda), {path, *reads.files()}, list(known))


def _check(packages: dict[Path, _Built]) -> None:
    from tilec.build.output.replacing import stale_files

    stale = {folder: stale_files(folder, built.files) for folder, built in packages.items()}
    for folder, files in stale.items():
        if not files:
            click.echo(f"{click.format_filename(folder)} is up to date")
            continue
        more = f", and {len(files) - MAX_LISTED_FILES} more" if len(files) > MAX_LISTED_FILES else ""
        state = f"is stale: {', '.join(files[:MAX_LISTED_FILES])}{more}" if folder.exists() else "has not been built"
        common.print_error(f"{folder} {state}\nhint: run the same command without --check")
    if any(stale.values()):
        raise SystemExit(1)


def _rules(packages: dict[Path, _Built]) -> dict[Path, set[Path]]:
    """What each package's manifest depends on."""
    project = set(filter(None, [settings.project_file()]))
    return {folder / "manifest.json": built.reads | project for folder, built in packages.items()}


def _inputs_and_outputs(packages: dict[Path, _Built], rules: dict[Path, set[Path]]) -> set[Path]:
    outputs = (folder / name for folder, built in packages.items() for name in built.files)
    return {path.resolve() for paths in (outputs, *rules.values()) for path in paths}
