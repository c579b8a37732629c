"""What the commands that read a file of kernels share: how they find its kernels, and how they report problems."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tilec.build.exports import Exportable, ExportOptions, find_kernels, written_backward
from tilec.cli.options import check_choice
from tilec.cli.summary import log_compiled, progress_bar
from tilec.diagnostics import CompileError, TilecError
from tilec.hooks import torch_import

if TYPE_CHECKING:
    from tilec.build.kernels import CompiledKernel, Problems, Targets


def print_error(error: object) -> None:
    click.echo(f"{click.style('error:', fg='red', bold=True)} {error}", err=True)


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly
    except (TilecError, OSError) as error:
        print_error(error)
        raise SystemExit(1) from None


def chosen_kernels(source: Path, names: Sequence[str]) -> dict[str, Exportable]:
    kernels = kernels_of(source)
    for name in names:
        check_choice(name, list(kernels), "-k")
    return named_among(kernels, names)


def named_among(kernels: dict[str, Exportable], names: Sequence[str]) -> dict[str, Exportable]:
    """The kernels with these names and their written backward kernels; with no names, all."""
    chosen = {*names, *(written_backward(kernels[name]) for name in names if name in kernels)}
    return {name: kernel for name, kernel in kernels.items() if name in chosen or not names}


def kernels_of(source: Path) -> dict[str, Exportable]:
    from tilec.build.faults import every_fault
    from tilec.build.source import import_file
    from tilec.build.tuning import PURPOSE, Building

    PURPOSE.set(PURPOSE.get() or Building())
    try:
        with torch_import.adjusting():
            module = import_file(source)
    except CompileError as first:
        for fault in every_fault(source, first):
            print_error(f"{fault}\n")
        raise SystemExit(1) from None
    if not (kernels := find_kernels(module)):
        hint = "bind each to a module-level name, as in `gemm = matmul(4096, 4096, 4096)`"
        raise TilecError(f"{source} has no kernels", hint=hint)
    return kernels


def compile_kernels(
    source: Path,
    path: Path,
    kernels: dict[str, Exportable],
    options: ExportOptions,
    targets: Targets,
    *,
    were_named: bool,
) -> list[CompiledKernel]:
    """`path` is where `source` was before its module ran, and perhaps changed the directory."""
    from tilec.build.kernels import Problems, build_kernels
    from tilec.build.tuning import file_for

    problems = Problems()
    with progress_bar(f"Compiling {source}") as progress, _collecting_seldom():
        tuned = file_for(str(path))
        compiled = build_kernels(kernels, options, targets, problems, progress, tuned, log_compiled, were_named)
    report_problems(problems, kernels, were_named=were_named)
    return compiled


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """The passes keep most of what they make, and searching it for cycles took a quarter of a long kernel's time."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def report_problems(problems: Problems, kernels: dict[str, Exportable], *, were_named: bool) -> None:
    """Say what was skipped and what failed. Return only if the rest is worth going on with."""
    concrete = len(kernels) - len(problems.generic)
    nothing_left = not concrete
    if not were_named:
        problems.excuse_exported(kernels)
    for name, generic in problems.generic.items():
        message = f"{name}, which is generic: {generic.reason}\nhint: to export an instance, add  {generic.example}"
        if were_named or nothing_left:
            print_error(f"cannot build {message}")
        else:
            click.echo(f"skipped {message}", err=True)
    for factory, instance in problems.repeated.items():
        click.echo(f"skipped {factory}, which is built as {instance}", err=True)
    failed = [name for name in kernels if name in problems.faults]
    for name in failed:
        error = problems.faults[name]
        print_error(f"{error}\n" if error.location else f"{name}: {error}\n")
    if failed:
        click.echo(f"{len(failed)} of {concrete} kernel(s) failed: {', '.join(failed)}", err=True)
    if problems.faults or nothing_left or (were_named and problems.generic):
        raise SystemExit(1)
