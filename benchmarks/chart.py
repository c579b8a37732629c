"""Draw docs/performance.svg from the first table of docs/performance.md."""

import html
import re
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
LEFT, SCALE, ROW, LONGEST = 370, 200, 22, 2.2  # pixels to the bars, for a ratio of 1, and for a row; the longest ratio


def rows() -> list[tuple[str, list[float]]]:
    """Each row's first cell, and the ratios in its third."""
    table = re.search(r"(?:^\|.*\n)+", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    assert table is not None
    cells = [[cell.strip() for cell in line.strip("|").split("|")] for line in table[0].splitlines()[2:]]
    return [(row[0].replace("`", ""), [float(x) for x in re.findall(r"\d+\.\d+", row[2])]) for row in cells]


def bar(y: int, label: str, ratios: list[float]) -> str:
    """Solid up to the lowest ratio, and pale from there to the highest."""
    low, high = (SCALE * min(ratio, LONGEST) for ratio in (min(ratios), max(ratios)))
    colour = "#2a7f62" if min(ratios) >= 0.9 else "#c8742b"
    figures = " to ".join(f"{ratio:.2f}" for ratio in sorted({min(ratios), max(ratios)}))
    return (
        f'<text x="{LEFT - 10}" y="{y + 12}" text-anchor="end">{html.escape(label)}</text>'
        f'<rect x="{LEFT}" y="{y}" width="{high:.0f}" height="15" fill="{colour}" opacity="0.4"/>'
        f'<rect x="{LEFT}" y="{y}" width="{low:.0f}" height="15" fill="{colour}"/>'
        f'<text x="{LEFT + max(high, SCALE) + 8:.0f}" y="{y + 12}">{figures}</text>'
    )


def chart() -> str:
    bars = [bar(34 + ROW * number, *row) for number, row in enumerate(rows())]
    width, height, parity = LEFT + SCALE * LONGEST + 90, 44 + ROW * len(bars), LEFT + SCALE
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" font-family="sans-serif"',
        ' font-size="12" fill="#222"><rect width="100%" height="100%" fill="white"/>',
        *bars,
        f'<path d="M{parity} 26V{height - 8}" stroke="#222"/>',
        f'<text x="{parity}" y="18" text-anchor="middle">as fast as the baseline</text></svg>',
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.with_suffix(".svg").write_text(chart(), encoding="utf-8")
