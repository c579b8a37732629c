"""`tilec tune`"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilec.build.exports import DEFAULT_BLOCK_DIM, Example, Exportable, ExportOptions, example_of, tiling_of
from tilec.build.tuning import PURPOSE, Trial, Tuning
from tilec.cli import common
from tilec.cli.options import backward_option, block_dim_option, kernel_option, source_argument, tiling_option
from tilec.diagnostics import TilecError

if TYPE_CHECKING:
    from tilec.build.exports import Mode
    from tilec.ir import Program


@click.command(short_help="Time each kernel's best schedules on the GPU, and save the winners.")
@source_argument
@kernel_option
@block_dim_option
@backward_option
@tiling_option
def tune(source: Path, names: Sequence[str], block_dim: int, backward: bool, tiling: Mode) -> None:
    """Time the best few tilings of a file's kernels on the GPU, and save the fastest for `tilec build`.

    The configs of a function under `tilelang.autotune` are timed first. A kernel of run-time shapes needs the
    `example` of `tilec.export`.
    """
    from tilec.runtime import gpu_count

    with common.reporting_errors():
        if not gpu_count():
            hint = (
                "run this on the GPU that you deploy on, and commit the file that it writes; `tilec build` needs none"
            )
            raise TilecError("tuning needs a GPU, as the emulator's times say nothing about one", hint=hint)
        os.environ["TILEC_TILING"] = tiling  # so that configs are timed as a build will compile them
        tune_file(source, Tuning(tiling_timer=_time_on_gpu), names, block_dim, backward, tiling)


def _time_on_gpu(run: Callable[[], Any], description: str) -> float:
    from tilec.tilelang.profiler import do_bench

    with contextlib.suppress(ImportError):
        importlib.import_module("torch")  # whose events then time it, and not the host's clock
    return float(do_bench(run, warmup=5, rep=30, return_mode="median"))


def tune_file(
    source: Path,
    tuning: Tuning,
    names: Sequence[str] = (),
    block_dim: int = DEFAULT_BLOCK_DIM,
    backward: bool = False,
    tiling: Mode = "auto",
) -> None:
    from rich.console import Console
    from rich.progress import Progress

    from tilec.build.kernels import Problems

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, auto_refresh=False, disable=not console.is_terminal)
    task, problems = bar.add_task("Importing", total=None), Problems()
    options = ExportOptions(block_dim=block_dim, backward=backward)

    def on_progress(activity: str, done: int, total: int) -> None:
        bar.update(task, description=activity, completed=done, total=total, refresh=True)
        if bar.disable and not done:
            click.echo(f"{activity}: {total} candidate(s)", err=True)

    tuning.on_progress, tuning.on_result = on_progress, _print_trials
    path = source.absolute()  # the user's module may change the directory
    with bar, contextlib.ExitStack() as cleanup:
        cleanup.callback(PURPOSE.reset, PURPOSE.set(tuning))
        kernels = common.chosen_kernels(source, names)  # an instance that the module makes is tuned there and then
        for name, kernel in kernels.items():
            with problems.noting(name, kernel):
                for program in problems.programs(name, kernel, options):
                    _tune_tilings(path, kernel, program, tiling_of(kernel, tiling), tuning)
    common.report_problems(problems, kernels, were_named=bool(names))
    if not tuning.calls:
        raise TilecError(f"{source} has nothing to tune")


def _tune_tilings(source: Path, kernel: Exportable, program: Program, mode: Mode, tuning: Tuning) -> None:
    from tilec.build.examples import BadExample, ExampleCall, label_of, save_tilings
    from tilec.build.jit import target_of
    from tilec.build.tuning import file_for
    from tilec.cli.trials import Trials
    from tilec.runtime import get_device

    if not tuning.tiling_timer:
        return
    device, example = get_device(), example_of(kernel)
    label = label_of(program, target_of(device).arch)
    try:
        call = ExampleCall(program, example or Example({}))
        search = Trials(program, call, mode, device, tuning.tiling_timer)
        if all(ranking.obstacle for ranking in search.rankings):
            return click.echo(f"skipped {label}, which stays as written: {search.rankings[0].obstacle}", err=True)
        trials = search.run(functools.partial(tuning.on_progress, f"Timing {label}"))
    except BadExample as error:
        if example:
            raise
        return click.echo(f"skipped {label}, which has no example call\nhint: {error.hint}", err=True)
    tilings, best = min(trials.items(), key=lambda item: item[1].rank)
    if best.failure:
        raise best.failure
    save_tilings(file_for(str(source)), label, program, call.sizes, tilings, best, device.name)
    tuning.calls.append(label)
    tuning.on_result(label, list(trials.values()), file_for(str(source)))


def _print_trials(call: str, trials: Sequence[Trial], path: Path) -> None:
    print(call)
    for rank, trial in enumerate(sorted(trials, key=lambda trial: trial.rank)):
        config = ", ".join(f"{name}={value}" for name, value in trial.config.items()).removeprefix("tiling=")
        if trial.failure:
            print(f"  {'rejected':>12}  {config}: {str(trial.failure).strip().splitlines()[0]}")
        else:
            print(f"  {trial.milliseconds:9.4f} ms  {config}" + f"  <- saved in {os.path.relpath(path)}" * (rank == 0))
