"""`tilec show`"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import click

from tilec.build.exports import ExportOptions
from tilec.cli import common
from tilec.cli.options import (
    backward_option,
    block_dim_option,
    check_choice,
    checked_archs,
    kernel_option,
    source_argument,
)


@click.command()
@source_argument
@kernel_option
@click.option("--after", metavar="PASS", help="Print the IR as this pass leaves it.")
@click.option(
    "--arch", metavar="ARCH", default="sm_90a", show_default=True, help="The target that the passes work for."
)
@block_dim_option
@backward_option
def show(source: Path, names: Sequence[str], after: str | None, arch: str, block_dim: int, backward: bool) -> None:
    """Print the IR of a file's kernels.

    Its text and the passes' names may change between releases.
    """
    from tilec.build import compile
    from tilec.build.kernels import Problems, valid_forms
    from tilec.pipeline import PASS_NAMES

    with common.reporting_errors():
        arch = checked_archs([arch], None)[-1]
        if after is not None:
            check_choice(after, list(PASS_NAMES), "--after")
        kernels, problems = common.chosen_kernels(source, names), Problems()
        options, texts = ExportOptions(block_dim=block_dim, backward=backward), []
        for name, kernel in kernels.items():
            with problems.noting(name, kernel):
                as_text = functools.partial(compile.show, arch=arch, after=after)
                forms = valid_forms(name, kernel, options, as_text, problems)
                texts += [text.rstrip() for _, text in forms]
        if texts:
            click.echo("\n\n".join(texts))
        common.report_problems(problems, kernels, were_named=bool(names))
