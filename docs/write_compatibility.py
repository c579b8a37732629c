"""Write docs/compatibility.md from the dialects' own tables, so that it can't drift from them."""

import itertools
from pathlib import Path

import tilec.tilelang.language
import tilec.warp  # noqa: F401  (importing a dialect fills its table)
from tilec.frontend.registry import Entry, Registry
from tilec.tilelang.language.registry import LANGUAGE
from tilec.warp.language.builtins.registry import BUILTINS

PAGE = Path(__file__).with_name("compatibility.md")
INTRODUCTION = """\
# Compatibility

The libraries that were tried, every name that a kernel can use, and those that raise `UnsupportedError`. `make docs`
writes this page. The deliberate differences from the originals, and the host APIs, are under
[Warp](warp.md#differences-from-warp) and [TileLang](tilelang.md#differences-from-tilelang).
"""


# By dialect: what was tried, and then each library, its version and the result.
LIBRARIES = {
    "Warp": (
        "Programs that use these releases ran unchanged. All but the examples were checked against another "
        "implementation. Their JAX bindings and viewers were not tried.",
        [
            (
                "mujoco-warp",
                "4.2.0",
                "Its tests of maths, and whole steps with contacts, which follow MuJoCo's C engine",
            ),
            ("newton", "1.9.0", "Blocked Cholesky, and a pendulum in two solvers. Particles need a BVH."),
            ("nvalchemi-toolkit-ops", "0.6.0", "Neighbour lists, two potentials, and segmented sums and GEMMs"),
            ("warp-lang", "1.20.1", "10 examples run. Four others that were tried need Warp's own tests or assets."),
            ("warp-nn", "0.4.1", "17 layers, with their gradients. A network trains to torch's losses."),
        ],
    ),
    "TileLang": (
        "Kernels from these releases were compiled unchanged for `sm_90a`. The two that were not use "
        "[what is unsupported](tilelang.md#what-is-unsupported).",
        [
            ("fasterkernels", "0.2.0", "2 of 2 compile"),
            ("fla-core", "0.6.0", "15 of 15 compile"),
            (
                "flash-qla",
                "0.1.3",
                "10 of 10 compile. On an H200, its outputs and gradients are within 0.02% of TileLang's.",
            ),
            ("mamba-ssm", "2.3.2.post1", "6 of 6 compile"),
            ("rwkv-tl", "0.2.1", "9 of 9 compile"),
            ("sglang", "1.0.1", "11 of 11 compile"),
            (
                "tile-kernels",
                "2.1.0",
                "17 of 17 compile. On an H200, 188 tests pass, sampled from all 32 of its files.",
            ),
            ("tileops", "0.1.0", "81 of 83 compile"),
            ("vllm", "0.36.0", "8 of 8 compile"),
        ],
    ),
}


def libraries() -> list[str]:
    lines = ["## Published libraries\n"]
    for title, (tried, rows) in LIBRARIES.items():
        lines += [f"{title}: {tried}\n", "| Library | Version | Result |", "|---|---|---|"]
        lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
    return lines


def page() -> str:
    return "\n".join([INTRODUCTION, *libraries(), *dialect("Warp", BUILTINS), *dialect("TileLang", LANGUAGE)])


def dialect(title: str, registry: Registry) -> list[str]:
    lines = [f"## {title}: `{registry.prefix}.`\n"]
    entries = list(registry.entries.values())
    for group in sorted({entry.group for entry in entries if entry.supported}):
        members = [entry for entry in entries if entry.supported and entry.group == group]
        lines += [f"### {group}\n", *table("Meaning", members)]
    return [*lines, "### Not supported\n", *table("Instead", [entry for entry in entries if not entry.supported])]


def table(heading: str, entries: list[Entry]) -> list[str]:
    """Names that share a description share a row."""
    rows = []
    for text, alike in itertools.groupby(entries, summary):
        rows.append(f"| {', '.join(f'`{entry.name}`' for entry in alike)} | {text} |")
    return [f"| Name | {heading} |", "|---|---|", *rows, ""]


def summary(entry: Entry) -> str:
    return " ".join(entry.doc.split("\n\n")[0].split()).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
