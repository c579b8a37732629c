"""Runs the user's program as a child, for the forms of `tilec run` that have work left once it ends."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

import click

from tilec.cli import common


def run_program(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The program's exit status; or 1 if it succeeded although the sanitizer found something."""
    from tilec.runtime.calls.steps import FAULTS_VARIABLE

    if environment.get("TILEC_SANITIZE") != "1":
        return _wait_for(command, environment)
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", errors="replace", prefix="tilec-faults-") as log:
        status = _wait_for(command, {**environment, FAULTS_VARIABLE: log.name})
        faults = dict.fromkeys(filter(None, log.read().split("\0")))
    if status or not faults:
        return status
    for fault in faults:
        common.print_error(f"{fault}\n")
    click.echo(f"The program carried on after {len(faults)} fault(s) in its kernels.", err=True)
    return 1


def _wait_for(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The program decides what Ctrl-C and SIGTERM mean, and has our open files, as it would if it ran alone."""
    from tilec.build.workers import end_with_parent

    with subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=end_with_parent) as program:

        def pass_on(number: int, frame: object) -> None:
            if number != signal.SIGINT or not _has_terminal():  # a terminal sends Ctrl-C to the program too
                program.send_signal(number)

        on_interrupt, on_terminate = signal.signal(signal.SIGINT, pass_on), signal.signal(signal.SIGTERM, pass_on)
        status = program.wait()
    signal.signal(signal.SIGINT, on_interrupt)
    signal.signal(signal.SIGTERM, on_terminate)
    return status if status >= 0 else 128 - status


def _has_terminal() -> bool:
    """Whether this process is in the foreground of one."""
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
