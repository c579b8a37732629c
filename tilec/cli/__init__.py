"""The `tilec` command. Each command imports the compiler only when it runs, so that `--help` answers at once."""

import click

from tilec import __version__
from tilec.cli import settings
from tilec.cli.build import build
from tilec.cli.doctor import doctor
from tilec.cli.report import report
from tilec.cli.run import run
from tilec.cli.show import show
from tilec.cli.stubs import stubs
from tilec.cli.tune import tune
from tilec.toolchain.paths import CMAKE


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except click.BadParameter as error:
            settings.blame(error)
            raise


def _print_cmake_dir(context: click.Context, option: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        click.echo(CMAKE)
        context.exit()


@click.group(
    cls=_Commands,
    commands=[build, run, show, report, tune, stubs, doctor],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="tilec %(version)s")
@click.option(
    "--cmake-dir", is_flag=True, expose_value=False, callback=_print_cmake_dir, help="Show CMake's tilec_DIR and exit."
)
@click.pass_context
def main(context: click.Context) -> None:
    """Compile tile kernels, written in Warp's or TileLang's dialect, to CUDA."""
    if context.invoked_subcommand in settings.COMMANDS:
        context.default_map = {context.invoked_subcommand: settings.defaults()}
