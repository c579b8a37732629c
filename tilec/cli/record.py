"""`tilec run --record`"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import click

from tilec.build.exports import Mode
from tilec.cli import common
from tilec.cli.options import checked_archs
from tilec.cli.program import run_program
from tilec.cli.summary import announce
from tilec.diagnostics import TilecError


def run_and_record(
    command: Sequence[str],
    environment: Mapping[str, str],
    source: Path,
    output: Path,
    archs: Sequence[str],
    cuda: int | None,
) -> int:
    """The program's exit status. The package is written only if that is 0, since a run cut short may miss kernels."""
    from tilec.build.kernels import Targets
    from tilec.build.output.package import package_files, package_name
    from tilec.build.output.replacing import check_replaceable, write_package
    from tilec.build.recording import PREBUILT_VARIABLE, SPOOL_VARIABLE, Spool

    with common.reporting_errors(), tempfile.TemporaryDirectory(prefix="tilec-record-") as spool_folder:
        folder, spool = output / package_name(source), Spool(Path(spool_folder))
        check_replaceable(folder, source)
        lineinfo, tiling = (
            os.environ.get("TILEC_LINEINFO") == "1",
            cast(Mode, os.environ.get("TILEC_TILING") or "auto"),
        )
        spool.open(Targets(checked_archs(archs, cuda), cuda=cuda, lineinfo=lineinfo, tiling=tiling))
        if status := run_program(command, {**environment, SPOOL_VARIABLE: spool_folder, PREBUILT_VARIABLE: ""}):
            click.echo("note: the program failed, so nothing was recorded", err=True)
            return status
        if not (kernels := list(spool.kernels())):
            raise TilecError("the program launched no kernel that it had to compile, so there is nothing to record")
        write_package(folder, package_files(source, kernels, cuda), source)
    announce(folder, [kernel.entry for kernel in kernels], err=True)
    click.echo(f"To run with no compiler, set {PREBUILT_VARIABLE}={click.format_filename(folder)}", err=True)
    return 0
