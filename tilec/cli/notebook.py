"""`%load_ext tilec`: `tilec.install()`, with errors and reports in the form that IPython shows."""

from __future__ import annotations

import functools
import io
import linecache
import shlex
from collections.abc import Sequence
from typing import Any

import click
from IPython.core.error import UsageError
from IPython.display import display
from rich.console import Console

from tilec.build.exports import Exportable, ExportOptions, Mode, is_kernel
from tilec.cli import common
from tilec.cli.options import (
    archs_option,
    backward_option,
    block_dim_option,
    checked_archs,
    cuda_option,
    max_smem_option,
    tiling_option,
)
from tilec.cli.report import PIPED_WIDTH
from tilec.diagnostics import TilecError
from tilec.hooks.interpreter import install, short_form
from tilec.runtime import DeviceError

_HTML = '<pre style="font-family: monospace; line-height: 1.3; white-space: pre; overflow-x: auto">{code}</pre>'


def load(shell: Any) -> None:
    install()

    def render(error: BaseException) -> list[str]:
        return _with_cells_named(short_form(error) or "", shell).splitlines()

    for kind in (TilecError, DeviceError):
        kind._render_traceback_ = render  # type: ignore[union-attr]  # IPython shows this in place of a traceback

    def tilec_report(line: str) -> None:
        try:
            _report.main(shlex.split(line), "%tilec_report", standalone_mode=False, obj=shell)
        except click.ClickException as error:
            raise UsageError(error.format_message()) from None

    shell.register_magic_function(functools.update_wrapper(tilec_report, _report, ["__doc__"], []))


def _with_cells_named(text: str, shell: Any) -> str:
    """A cell's code has the name of a file that does not exist. The user knows it as In[3]."""
    for file in sorted(linecache.cache, key=len, reverse=True):
        if file in text and (label := shell.compile.format_code_name(file)):
            text = text.replace(file, label[1])
    return text


@click.command()
@click.argument("names", metavar="[KERNEL]...", nargs=-1)
@archs_option
@block_dim_option
@backward_option
@tiling_option
@max_smem_option
@cuda_option
@click.pass_obj
def _report(
    shell: Any,
    names: Sequence[str],
    archs: Sequence[str],
    block_dim: int,
    backward: bool,
    tiling: Mode,
    max_smem: int | None,
    cuda: int | None,
) -> None:
    """Show what `tilec report` would, for these kernels or for all of the notebook's. `--help` lists the options."""
    from tilec.build.kernels import Problems, Targets, build_kernels
    from tilec.report.summary import summarise
    from tilec.report.terminal import print_report

    kernels, problems = _kernels(shell.user_ns, names), Problems()
    options = ExportOptions(block_dim=block_dim, backward=backward)
    compiled = build_kernels(
        kernels, options, Targets(checked_archs(archs, cuda), max_smem, cuda, tiling=tiling), problems
    )
    for fault in problems.faults.values():
        raise fault
    try:
        common.report_problems(problems, kernels, were_named=bool(names))
    except SystemExit:
        raise UsageError("a generic kernel has no report; name an instance of it") from None

    found = summarise("", [kernel.entry for kernel in compiled])
    found["launches"] = [launch for launch in found["launches"] if not launch["variant"]]
    console = Console(file=io.StringIO(), record=True, width=PIPED_WIDTH, force_jupyter=False)
    print_report(_notes_by_cell(found, shell), console)
    text = console.export_text(clear=False)
    display({"text/plain": text, "text/html": console.export_html(inline_styles=True, code_format=_HTML)}, raw=True)


def _kernels(namespace: dict[str, Any], names: Sequence[str]) -> dict[str, Exportable]:
    """Unless they are named, less those that IPython keeps as `_` and `_7` because a cell displayed them."""
    kernels = {name: value for name, value in namespace.items() if is_kernel(value)}
    if unknown := [name for name in names if name not in kernels]:
        raise UsageError(f"`{unknown[0]}` is not the name of a kernel; bind one, as in `gemm = matmul(512, 512, 512)`")
    if not (names := names or [name for name in kernels if name.strip("_0123456789")]):
        raise UsageError("no kernel has been defined yet")
    return common.named_among(kernels, names)


def _notes_by_cell(found: dict[str, Any], shell: Any) -> dict[str, Any]:
    """The report with each cell named as the user knows it."""
    cells = {file.rpartition("/")[2]: shell.compile.format_code_name(file) for file in list(linecache.cache)}
    for launch in found["launches"]:
        for note in (*launch["instructions"], *launch["remarks"], *launch["shared_memory"]["timeline"]):
            if label := cells.get(note["file"].rpartition("/")[2]):
                note["file"] = label[1]
    return found
