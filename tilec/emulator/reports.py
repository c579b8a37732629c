"""From the runtime's reports, which give addresses in compiled code, to errors at the user's Python lines.

An address leads to a line of the .cu through the library's debug information, and from there to the last comment of
this form above it:

    // kernels.py:14: wp.tile_matmul(x, w, acc)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilec.cpp import QuotedLocation, quoted_above
from tilec.diagnostics import Location, TilecError
from tilec.toolchain import host


@dataclass(frozen=True)
class Remark:
    text: str
    location: Location | None

    def __str__(self) -> str:
        place = [f"  --> {self.location}", *self.location.excerpt()] if self.location else []
        return "\n".join([self.text, *place])


class KernelFault(TilecError):
    """A kernel went wrong as it ran. Each finding is a message, followed by notes on the other lines involved."""

    def __init__(self, findings: Sequence[Sequence[Remark]]) -> None:
        self.findings = findings
        location = next((remark.location for remark in findings[0] if remark.location), None)
        super().__init__(findings[0][0].text, location)

    def __str__(self) -> str:
        return "\n\nerror: ".join("\nnote: ".join(map(str, finding)) for finding in self.findings)

    def __reduce__(self) -> tuple[type[KernelFault], tuple[Sequence[Sequence[Remark]]]]:
        return type(self), (self.findings,)


class SanitizerError(KernelFault):
    """What went wrong in a kernel that ran under the sanitizer."""


@dataclass(frozen=True)
class Program:
    symbol: str
    source: str
    library: bytes
    sources: Mapping[str, str]

    def error(self, reports: str, sanitized: bool) -> KernelFault:
        """`reports` has a line "offset, tab, text" for each remark, and an empty line after each finding."""
        found = [[line.split("\t", 1) for line in report.split("\n")] for report in reports.split("\n\n") if report]
        lines = host.source_lines(self.library, sorted({int(offset) for report in found for offset, _ in report} - {0}))

        # An unrolled or repeated access is one mistake, so findings of a kind on the same lines are reported once.
        findings: dict[tuple[str, frozenset[Location | None]], list[Remark]] = {}
        for report in found:
            remarks = [Remark(text, self._locate(lines.get(int(offset), 0))) for offset, text in report]
            kind = remarks[0].text.split()[0]
            findings.setdefault((kind, frozenset(remark.location for remark in remarks)), remarks)
        return (SanitizerError if sanitized else KernelFault)(list(findings.values()))

    def _locate(self, line: int) -> Location | None:
        lines = self.source.split("\n")
        if not 0 < line <= len(lines):
            return None
        quoted = quoted_above(lines[:line], self.sources, self.symbol)
        return quoted or QuotedLocation(f"{self.symbol}.cu", line, quote=lines[line - 1])
