"""Runs the user's program as a child, for the forms of `tilec run` that have work left once it ends."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

import click


def run_program(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The program's exit status; or 1 if it succeeded although the sanitizer found something.

    `environment` has the variables that it gets beside ours.
    """
    from tilec.hooks.findings import Findings

    findings = Findings() if environment.get("TILEC_SANITIZE") == "1" else None
    try:
        status = _wait_for(command, {**os.environ, **environment})
    finally:
        report = findings.close() if findings else ""
    if status or not report:
        return status
    click.echo(report, err=True)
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
