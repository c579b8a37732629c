"""`tilec show`"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tilec.build.exports import Exportable, ExportOptions, Mode, example_of, tiling_of
from tilec.cli import common
from tilec.cli.options import (
    backward_option,
    block_dim_option,
    check_choice,
    checked_archs,
    kernel_option,
    source_argument,
    tiling_option,
)

if TYPE_CHECKING:
    from tilec.ir import Program


@click.command()
@source_argument
@kernel_option
@click.option("--after", metavar="PASS", help="Print the IR as this pass leaves it; `retile` shows the tiling.")
@click.option(
    "--arch", metavar="ARCH", default="sm_90a", show_default=True, help="The target that the passes work for."
)
@block_dim_option
@backward_option
@tiling_option
def show(
    source: Path, names: Sequence[str], after: str | None, arch: str, block_dim: int, backward: bool, tiling: Mode
) -> None:
    """Print the IR of a file's kernels.

    Its text and the passes' names may change between releases.
    """
    from tilec.build import compile
    from tilec.build.examples import typical_call
    from tilec.build.kernels import Problems, valid_forms
    from tilec.build.tuning import file_for
    from tilec.pipeline import PASS_NAMES
    from tilec.targets.target import Target

    tuned = file_for(str(source.absolute()))

    def as_text(kernel: Exportable, program: Program) -> str:
        mode = tiling_of(kernel, tiling)
        typical = typical_call(program, example_of(kernel), Target(arch), mode, tuned) if after else None
        return compile.show(program, arch, after, mode, typical)

    with common.reporting_errors():
        arch = checked_archs([arch], None)[-1]
        if after is not None:
            check_choice(after, list(PASS_NAMES), "--after")
        kernels, problems = common.chosen_kernels(source, names), Problems()
        options, texts = ExportOptions(block_dim=block_dim, backward=backward), []
        for name, kernel in kernels.items():
            with problems.noting(name, kernel):
                forms = valid_forms(name, kernel, options, functools.partial(as_text, kernel), problems)
                texts += [text.rstrip() for _, text in forms]
        if texts:
            click.echo("\n\n".join(texts))
        common.report_problems(problems, kernels, were_named=bool(names))
