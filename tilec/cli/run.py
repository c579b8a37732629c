"""`tilec run` becomes a plain Python, whose start-up hook (`startup/`) is inherited by every Python that it starts."""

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

_STARTUP = Path(__file__).with_name("startup")


@click.command(
    short_help="Run a Warp or TileLang program on tilec.", context_settings={"allow_interspersed_args": False}
)
@click.option("--sanitize", is_flag=True, help="Run on the emulator, and check kernels for races and bad accesses.")
@click.option("--record", is_flag=True, help="Build a package of every kernel that the program launches.")
@output_option
@archs_option
@cuda_option
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module, as with `python -m`.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    sanitize: bool,
    record: bool,
    output: Path,
    archs: Sequence[str],
    cuda: int | None,
    is_module: bool,
    script: str,
    arguments: Sequence[str],
) -> None:
    """Run a program whose `import warp` and `import tilelang` mean tilec.

    On the emulator, the tensors that it asks torch to put on a GPU stay on the CPU.
    """
    from tilec.runtime import DeviceError, gpu_count
    from tilec.runtime.manifest.entries import TILING_MODES
    from tilec.runtime.selection import device_setting, setting

    if not is_module and not os.path.exists(script):
        raise click.BadParameter(f"File {script!r} does not exist.", param_hint="'SCRIPT'")
    given = map(click.get_current_context().get_parameter_source, ("output", "archs", "cuda"))
    if not record and ParameterSource.COMMANDLINE in given:
        raise click.UsageError("-o, --arch and --cuda are for --record. TILEC_ARCH sets what the emulator imitates.")
    try:
        device = device_setting()
        setting("TILEC_TILING", *TILING_MODES)
    except DeviceError as error:
        raise click.UsageError(str(error)) from None

    environment = dict(os.environ)
    sanitize |= environment.get("TILEC_SANITIZE", "0") not in ("", "0")
    if sanitize:
        if device == "cuda":
            raise click.UsageError("The sanitizer runs on the emulator, but TILEC_DEVICE is cuda.")
        environment["TILEC_SANITIZE"] = "1"
        environment["TILEC_DEVICE"] = device = "emulator"
    is_emulated = device == "emulator" or not (device or gpu_count())
    environment["_TILEC_TORCH_ON_CPU"] = "1" if is_emulated else ""

    search_path = [str(_STARTUP), environment.get("PYTHONPATH")]
    if _STARTUP.parents[2] == Path.cwd():  # `python -m tilec` in a checkout, where it may not be installed
        search_path.append(os.getcwd())
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    command = [sys.executable, "-m" if is_module else "--", script, *arguments]
    if record:
        source = Path(f"{script}.py" if is_module else script)
        raise SystemExit(run_and_record(command, environment, source, output, archs, cuda))
    if sanitize:
        raise SystemExit(run_program(command, environment))
    os.execve(sys.executable, command, environment)
