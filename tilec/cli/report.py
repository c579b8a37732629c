"""`tilec report`"""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tilec.build.exports import ExportOptions, Mode
from tilec.cli import common
from tilec.cli.options import (
    archs_option,
    backward_option,
    block_dim_option,
    check_choice,
    checked_archs,
    cuda_option,
    kernel_option,
    max_smem_option,
    tiling_option,
    with_native,
)

PIPED_WIDTH = 120


@click.command()
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@kernel_option
@archs_option
@block_dim_option
@backward_option
@tiling_option
@max_smem_option
@cuda_option
@click.option("--all-variants", is_flag=True, help="Also the variants for other sizes and for unusual arguments.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write a page to this file.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.pass_context
def report(
    context: click.Context,
    source: Path,
    names: Sequence[str],
    archs: Sequence[str],
    block_dim: int,
    backward: bool,
    tiling: Mode,
    max_smem: int | None,
    cuda: int | None,
    all_variants: bool,
    html: Path | None,
    as_json: bool,
) -> None:
    """Show what each kernel asks of a GPU, and why.

    SOURCE is a Python file, which is compiled as by `tilec build`, or a built package.
    """
    from rich.console import Console

    from tilec.build.kernels import Targets
    from tilec.report.page import is_replaceable, render_page
    from tilec.report.summary import summarise, summarise_package
    from tilec.report.terminal import print_report

    with common.reporting_errors():
        if html and not is_replaceable(html):
            raise click.BadParameter(f"{html} is not a report, and would be overwritten.", param_hint="--html")
        if source.is_dir() or source.suffix == ".json":
            given = {
                name for name in context.params if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
            }
            if fixed := given & {"block_dim", "backward", "tiling", "max_smem", "cuda"}:
                raise click.UsageError(f"--{min(fixed).replace('_', '-')} can't change a package that is built.")
            found = summarise_package(source)
            wanted = with_native(archs) if "archs" in given else ()
            found = _only(_only(found, "kernel", names, "-k"), "arch", wanted, "--arch")
        else:
            targets = Targets(checked_archs(archs, cuda), max_smem, cuda, tiling=tiling)
            options = ExportOptions(block_dim=block_dim, backward=backward)
            with contextlib.redirect_stdout(sys.stderr), contextlib.chdir(Path.cwd()):  # the module may print, or move
                path, kernels = source.absolute(), common.chosen_kernels(source, names)
                compiled = common.compile_kernels(source, path, kernels, options, targets, were_named=bool(names))
            found = summarise(source.name, [kernel.entry for kernel in compiled])

        found["launches"] = [launch for launch in found["launches"] if all_variants or not launch["variant"]]
        if html:
            html.parent.mkdir(parents=True, exist_ok=True)
            html.write_text(render_page(found), encoding="utf-8", errors="replace")
            click.echo(f"Wrote {click.format_filename(html)}", err=True)
        if as_json:
            click.echo(json.dumps(found, indent=2))
        elif not html:
            print_report(found, Console(width=None if sys.stdout.isatty() else PIPED_WIDTH))


def _only(found: dict[str, Any], key: str, wanted: Sequence[str], option: str) -> dict[str, Any]:
    for value in wanted:
        check_choice(value, list(dict.fromkeys(launch[key] for launch in found["launches"])), option)
    return found | {"launches": [launch for launch in found["launches"] if launch[key] in wanted or not wanted]}
