"""`tilec run` becomes a plain Python, whose start-up hook is inherited by every Python that it starts."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from tilec.cli.options import archs_option, cuda_option, output_option
from tilec.cli.program import run_program
from tilec.cli.record import run_and_record
from tilec.hooks.interpreter import environment
from tilec.hooks.prompt import STDIN, Kind, command_line


@click.command(
    short_help="Run a Warp or TileLang program on tilec.", context_settings={"allow_interspersed_args": False}
)
@click.option("--sanitize", is_flag=True, help="Run on the emulator, and check kernels for races and bad accesses.")
@click.option("--record", is_flag=True, help="Build a package of every kernel that the program launches.")
@output_option
@archs_option
@cuda_option
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module, as with `python -m`.")
@click.option("-c", "is_command", is_flag=True, help="SCRIPT is the program's text, as with `python -c`.")
@click.option("-i", "prompt", is_flag=True, help="Open a prompt after the program, as with `python -i`.")
@click.argument("script", required=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    sanitize: bool,
    record: bool,
    output: Path,
    archs: Sequence[str],
    cuda: int | None,
    is_module: bool,
    is_command: bool,
    prompt: bool,
    script: str | None,
    arguments: Sequence[str],
) -> None:
    """Run a program whose `import warp` and `import tilelang` mean tilec. With no SCRIPT, open a prompt.

    On the emulator, the tensors that it asks torch to put on a GPU stay on the CPU.
    """
    kind: Kind = "module" if is_module else "command" if is_command else "script"
    if is_module and is_command:
        raise click.UsageError("-m and -c exclude each other.")
    if kind != "script" and script is None:
        raise click.UsageError(f"-{kind[0]} needs a {kind}.")
    if kind == "script" and script is not None and script != STDIN and not os.path.exists(script):
        raise click.BadParameter(f"File {script!r} does not exist.", param_hint="'SCRIPT'")
    given = map(click.get_current_context().get_parameter_source, ("output", "archs", "cuda"))
    if not record and ParameterSource.COMMANDLINE in given:
        raise click.UsageError("-o, --arch and --cuda are for --record. TILEC_ARCH sets what the emulator imitates.")
    try:
        variables = environment(sanitize=sanitize)
    except ValueError as error:
        raise click.UsageError(str(error)) from None

    command = command_line(kind, script, arguments, prompt=prompt)
    if record:
        if is_command or script is None or script == STDIN:
            raise click.UsageError("--record needs a script or a module, to name the package after.")
        source = Path(f"{script}.py" if is_module else script)
        raise SystemExit(run_and_record(command, variables, source, output, archs, cuda))
    if "TILEC_SANITIZE" in variables:
        raise SystemExit(run_program(command, variables))
    os.execve(sys.executable, command, os.environ | variables)
