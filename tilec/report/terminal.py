"""The report as text. In its map of shared memory, time runs down and addresses across, with a letter for each buffer.

AAAAAAAA........  12  a = wp.tile_load(x, ...)
AAAAAAAABBBBBBBB  13  b = wp.tile_transpose(a) * 2.0
CCCC....BBBBBBBB  14  c = wp.tile_sum(b, axis=0)
"""

from __future__ import annotations

import string
from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from tilec.report.summary import Entry, buffer_type, lifetime_lines, place, qualifiers, size, tiling_rows

MAP_WIDTH, MOST_ROWS = 48, 60
LETTERS = string.ascii_uppercase + string.ascii_lowercase
COLOURS = ("cyan", "yellow", "green", "magenta", "blue", "red")


def print_report(report: Entry, console: Console) -> None:
    for launch in report["launches"]:
        console.print(Text.assemble((_plain(launch["kernel"]), "bold"), "  ", (", ".join(qualifiers(launch)), "dim")))
        for section in _sections(launch, report["source"]):
            for segments in console.render_lines(Padding(section, (0, 0, 1, 2), expand=False), pad=False):
                line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
                line.rstrip()
                console.print(line)


def _plain(text: str) -> str:
    """The user's text can't steer the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def _table(columns: Sequence[Column], rows: Sequence[Sequence[Text | str]], show_header: bool = True) -> Table:
    table = Table(*columns, box=None, pad_edge=False, header_style="dim", show_header=show_header)
    for row in rows[:MOST_ROWS]:
        table.add_row(*(cell if isinstance(cell, Text) else Text(_plain(cell)) for cell in row))
    if len(rows) > MOST_ROWS:
        table.caption = f"{len(rows) - MOST_ROWS} more are in --html and --json"
    return table


def _sections(launch: Entry, source: str) -> Iterator[RenderableType]:
    memory, spilled = launch["shared_memory"], launch["spill_bytes"]
    shared = f"{memory['real_bytes']:,} bytes of {memory['limit_bytes']:,}; {memory['declared_bytes']:,} declared"
    spills = (f"{spilled:,} bytes spilled", "red") if spilled else "no spills"
    figures: list[list[Text | str]] = [
        *map(list[Text | str], tiling_rows(launch)),
        *([["schedule", launch["schedule"]]] if launch["schedule"] else []),
        ["shared memory", shared],
        ["registers", Text.assemble(f"{launch['registers']} in each of {launch['threads']} threads; ", spills)],
        ["blocks per SM", f"{launch['blocks_per_sm']}, limited by {' and '.join(launch['limited_by'])}"],
    ]
    yield _table([Column(style="dim"), Column()], figures, show_header=False)
    if memory["buffers"]:
        yield _buffers(memory)
    if memory["timeline"]:
        yield _map(memory, source)
    for title, style in (("instructions", ""), ("remarks", "yellow")):
        if rows := [(place(note, source), note["text"]) for note in launch[title]]:
            yield _table([Column("line", justify="right", no_wrap=True), Column(title, style=style)], rows)


def _letter(number: int) -> Text:
    return Text(LETTERS[number % len(LETTERS)], COLOURS[number % len(COLOURS)])


def _buffers(memory: Entry) -> Table:
    figures = (Column(title, justify="right") for title in ("line", "offset", "bytes", "stages"))
    rows: list[list[Text | str]] = [
        [
            _letter(number),
            buffer["name"] or "(temporary)",
            buffer_type(buffer),
            *(f"{buffer[key]:,}" for key in ("line", "offset", "bytes", "stages")),
            lifetime_lines(buffer, memory["timeline"]),
        ]
        for number, buffer in enumerate(memory["buffers"])
    ]
    return _table([Column(), Column("buffer", overflow="fold"), Column("type"), *figures, Column("live")], rows)


def _map(memory: Entry, source: str) -> Table:
    total = max(memory["dynamic_bytes"], 1)
    largest_first = sorted(enumerate(memory["buffers"]), key=lambda item: -item[1]["bytes"])  # so small ones show
    rows: list[list[Text | str]] = []
    for step, note in enumerate(memory["timeline"]):
        cells = [Text(".", "dim")] * MAP_WIDTH
        for number, buffer in largest_first:
            if buffer["lifetime"][0] <= step <= buffer["lifetime"][1]:
                start, end = (MAP_WIDTH * at // total for at in (buffer["offset"], buffer["offset"] + buffer["bytes"]))
                cells[start : max(end, start + 1)] = [_letter(number)] * max(end - start, 1)
        rows.append([Text().join(cells), place(note, source), Text(_plain(note["text"]), no_wrap=True)])
    scale = Column("0" + size(total).rjust(MAP_WIDTH - 1), no_wrap=True)
    return _table([scale, Column("line", justify="right", no_wrap=True), Column()], rows)
