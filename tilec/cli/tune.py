"""`tilec tune`"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import click

from tilec.build.exports import ExportOptions
from tilec.build.tuning import PURPOSE, Trial, Tuning
from tilec.cli import common
from tilec.cli.options import source_argument
from tilec.diagnostics import TilecError


@click.command(short_help="Time tuned kernels on the GPU, and save the winners.")
@source_argument
def tune(source: Path) -> None:
    """Time the candidates of a file's tuned kernels on the GPU, and save the fastest for `tilec build`.

    A tuned kernel is an instance of a function under `tilelang.autotune`.
    """
    from tilec.runtime import gpu_count

    with common.reporting_errors():
        if not gpu_count():
            hint = (
                "run this on the GPU that you deploy on, and commit the file that it writes; `tilec build` needs none"
            )
            raise TilecError("tuning needs a GPU, as the emulator's times say nothing about one", hint=hint)
        tune_file(source, Tuning())


def tune_file(source: Path, tuning: Tuning) -> None:
    from rich.console import Console
    from rich.progress import Progress

    from tilec.build.kernels import Problems

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, auto_refresh=False, disable=not console.is_terminal)
    task, problems = bar.add_task("Importing", total=None), Problems()

    def on_progress(activity: str, done: int, total: int) -> None:
        bar.update(task, description=activity, completed=done, total=total, refresh=True)
        if bar.disable and not done:
            click.echo(f"{activity}: {total} candidate(s)", err=True)

    tuning.on_progress, tuning.on_result = on_progress, _print_trials
    with bar, contextlib.ExitStack() as cleanup:
        cleanup.callback(PURPOSE.reset, PURPOSE.set(tuning))
        kernels = common.kernels_of(source)  # an instance that the module makes is tuned there and then
        for name, kernel in kernels.items():
            with problems.noting(name, kernel):
                problems.programs(name, kernel, ExportOptions())
    common.report_problems(problems, kernels, were_named=False)
    if not tuning.calls:
        hint = "put `@tilelang.autotune(configs=...)` above a factory, and bind an instance of it to a name"
        raise TilecError(f"{source} has nothing to tune", hint=hint)


def _print_trials(call: str, trials: Sequence[Trial], path: Path) -> None:
    print(call)
    for rank, trial in enumerate(sorted(trials, key=lambda trial: (bool(trial.failure), trial.milliseconds or 0))):
        config = ", ".join(f"{name}={value}" for name, value in trial.config.items())
        if trial.failure:
            print(f"  {'rejected':>12}  {config}: {str(trial.failure).strip().splitlines()[0]}")
        else:
            print(f"  {trial.milliseconds:9.4f} ms  {config}" + f"  <- saved in {os.path.relpath(path)}" * (rank == 0))
