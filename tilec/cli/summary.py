"""What a build shows: a progress bar while it works, and then a table of its kernels."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Only a terminal gets one. It appears at the first report, as its thread must not run while workers are forked."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
    task = bar.add_task(label)

    def report(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()

    try:
        yield report
    finally:
        bar.stop()


def log_compiled(name: str, done: int, total: int) -> None:
    """A log gets a line for each kernel, in place of the bar."""
    if not sys.stderr.isatty():
        click.echo(f"[{done}/{total}] Compiled {name}", err=True)


def announce(folder: Path, kernels: Sequence[Mapping[str, Any]], err: bool = False) -> None:
    click.echo("\n".join(_table(kernels)), err=err)
    click.echo(f"Wrote {len(kernels)} kernel{'s' * (len(kernels) != 1)} to {click.format_filename(folder)}", err=err)


def _table(kernels: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """A row for each kernel, direction and target, with the figures of its fastest variant's largest launch."""
    rows = [["kernel", "target", "variants", "threads", "registers", "spilled", "shared bytes", "declared"]]
    for kernel in kernels:
        groups: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
        for variant in kernel["variants"]:
            label = kernel["name"] + (".backward" if variant["direction"] == "backward" else "")
            groups.setdefault((label, variant["arch"]), []).append(variant)
        for (label, arch), variants in sorted(groups.items(), key=lambda group: group[0][0]):
            figures = [_figures(launch) for launch in variants[0]["launches"]]
            largest = [max(column) for column in zip(*figures, strict=True)] or [0] * 5
            rows.append([label, arch, *map(str, [len(variants), *largest])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<>>>>>>", widths, strict=True)
        yield "  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in cells)


def _figures(launch: Mapping[str, Any]) -> tuple[int, ...]:
    from tilec.runtime.manifest.entries import real_bytes

    declared = launch["shared_memory"]["declared_bytes"]
    return launch["threads"], launch["registers"], launch["spill_bytes"], real_bytes(launch), declared
