"""`tilec build`"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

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
    from tilec.build.output.receipts import Receipt

MAX_LISTED_FILES = 4


@dataclass(frozen=True)
class _Built:
    """One file's package, not yet written. One whose receipt showed it to be up to date has nothing else."""

    receipt: Receipt
    entries: Sequence[dict[str, Any]] = ()
    files: dict[str, bytes] = field(default_factory=dict)


class _Flags(NamedTuple):
    """All of them that a package's bytes depend on."""

    names: Sequence[str]
    options: ExportOptions
    archs: Sequence[str]
    max_smem: int | None
    cuda: int | None
    lineinfo: bool
    tiling: Mode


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
@click.option("--if-stale", is_flag=True, help="Leave a package untouched if it is up to date. For make and the like.")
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
    if_stale: bool,
    check: bool,
) -> None:
    """Compile each file's kernels into an importable package.

    Defaults come from [tool.tilec] in the nearest pyproject.toml.
    """
    from tilec.build.output.dependencies import is_replaceable, write_depfile
    from tilec.build.output.replacing import check_replaceable

    if check and if_stale:
        raise click.UsageError("--check writes nothing, so it does not go with --if-stale.")
    with common.reporting_errors():
        options = ExportOptions(block_dim=block_dim, backward=backward)
        flags = _Flags(names, options, checked_archs(archs, cuda), max_smem, cuda, lineinfo, tiling)
        folders = _folders(sources, output)
        for folder, source in folders.items():
            check_replaceable(folder, source)
        if depfile and not is_replaceable(depfile):
            message = f"{depfile} is not a depfile of tilec's, and would be overwritten."
            raise click.BadParameter(message, param_hint="--depfile")
        packages = _build_all(folders, flags, if_stale)
        rules = _rules(packages)
        if depfile and depfile.resolve() in _inputs_and_outputs(packages, rules):
            message = f"{depfile} is one of the build's own files, and would be overwritten."
            raise click.BadParameter(message, param_hint="--depfile")
        if check:
            return _check(packages)
        _write(packages, folders, if_stale)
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


def _build_all(folders: dict[Path, Path], flags: _Flags, if_stale: bool) -> dict[Path, _Built]:
    """Each of several files is imported in a process of its own, since two may have helpers of the same name."""
    from tilec.build.output.receipts import command_digest, valid_receipt
    from tilec.build.workers import in_isolation

    packages, has_failed = {}, False
    for folder, source in folders.items():
        command = command_digest(source.absolute(), flags.cuda, flags)
        if if_stale and (receipt := valid_receipt(folder, command)):
            packages[folder] = _Built(receipt)
            continue
        importlib.import_module("tilec.build.kernels")  # once for all the processes
        job = functools.partial(_build_file, source, flags, command)
        try:
            packages[folder] = in_isolation(job) if len(folders) > 1 else job()
        except SystemExit:
            has_failed = True
    if has_failed:
        raise SystemExit(1)
    for name in flags.names:
        check_choice(name, [known for built in packages.values() for known in built.receipt.kernel_names], "-k")
    return {folder: built for folder, built in packages.items() if built.receipt.outputs}


def _build_file(source: Path, flags: _Flags, command: str | None) -> _Built:
    from tilec.build.kernels import Targets
    from tilec.build.output.inputs import Watch
    from tilec.build.output.package import package_files
    from tilec.build.output.receipts import Receipt, digests
    from tilec.runtime.manifest.entries import directions_of

    path, watch, names, options = source.absolute(), Watch(), flags.names, flags.options
    targets = Targets(flags.archs, flags.max_smem, flags.cuda, flags.lineinfo, flags.tiling)
    with common.reporting_errors():
        with contextlib.chdir(Path.cwd()), watch.watching():  # the user's module may change the directory
            known = common.kernels_of(source)
            if not (kernels := common.named_among(known, names)):
                return _Built(Receipt(command, [], {}, [], list(known)))
            compiled = common.compile_kernels(source, path, kernels, options, targets, were_named=bool(names))
        entries = [kernel.entry for kernel in compiled]
        backward_kernels = {entry.get("backward") for entry in entries}
        for entry in entries if options.backward else ():
            if "backward" not in (*entry, *directions_of(entry)) and entry["name"] not in backward_kernels:
                click.echo(f"note: {entry['name']} offers no gradient, so it was built without one", err=True)
        files = package_files(path, compiled, targets.cuda)
    reads = sorted(map(str, {path, *watch.users_files([Path.cwd(), path.parent])}))
    return _Built(Receipt(command, list(watch.states.items()), digests(files), reads, list(known)), entries, files)


def _write(packages: dict[Path, _Built], sources: dict[Path, Path], if_stale: bool) -> None:
    """Under `if_stale` a package whose bytes stay keeps its times too, so nothing that depends on it is made again."""
    from tilec.build.output.receipts import write_receipt
    from tilec.build.output.replacing import check_unobstructed, stale_files, write_package

    for folder, built in packages.items():
        check_unobstructed(folder, built.files)
    for folder, built in packages.items():
        if built.files and (not if_stale or stale_files(folder, built.files)):
            write_package(folder, built.files, sources[folder])
            announce(folder, built.entries)
        else:
            click.echo(f"{click.format_filename(folder)} is up to date")
        if built.files:
            write_receipt(folder, built.receipt)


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
    return {folder / "manifest.json": {*map(Path, built.receipt.reads), *project} for folder, built in packages.items()}


def _inputs_and_outputs(packages: dict[Path, _Built], rules: dict[Path, set[Path]]) -> set[Path]:
    outputs = (folder / name for folder, built in packages.items() for name in built.receipt.outputs)
    return {path.resolve() for paths in (outputs, *rules.values()) for path in paths}
