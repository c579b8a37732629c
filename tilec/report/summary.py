"""From a manifest's kernels to the report's data: one flat entry for each launch. docs/checking.md describes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tilec.diagnostics import TilecError
from tilec.runtime.manifest.entries import rank_of, real_bytes
from tilec.runtime.manifest.expressions import describe
from tilec.runtime.manifest.formats import LaterFormat, read_manifest
from tilec.targets.architectures import multiprocessor
from tilec.targets.occupancy import occupancy

FORMAT = 1
Entry = dict[str, Any]


def summarise(source: str, kernels: Sequence[Entry]) -> Entry:
    launches = [launch for kernel in kernels for launch in _launches(kernel)]
    return {"format": FORMAT, "source": source, "launches": launches}


def summarise_package(path: Path) -> Entry:
    """`path` is a package's folder, or its manifest."""
    path = path / "manifest.json" if path.is_dir() else path
    if not path.is_file():
        inside = sorted(path.parent.glob("*/manifest.json"))
        hint = f"did you mean {inside[0].parent}?" if inside else "name a Python file, or a folder from `tilec build`"
        raise TilecError(f"{path.parent} is not a built package", hint=hint)
    try:
        manifest = read_manifest(path.read_bytes(), path.parent)
        return summarise(manifest["source"], manifest["kernels"])
    except LaterFormat as error:
        raise TilecError(str(error)) from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"{path} is not a manifest that tilec wrote ({type(error).__name__}: {error})"
        raise TilecError(message, hint="build the package again") from None


def _launches(kernel: Entry) -> Iterator[Entry]:
    seen: Counter[tuple[Any, ...]] = Counter()
    for variant in kernel["variants"]:
        form = variant["arch"], variant["direction"], rank_of(variant)
        for launch in variant["launches"]:
            memory = {"timeline": [], **launch["shared_memory"]}
            memory["real_bytes"] = real_bytes(launch)
            memory["limit_bytes"] = multiprocessor(variant["arch"]).shared_per_block
            usual = {"dtype": "", "shape": [], "stages": 1, "lifetime": [0, 0]}
            memory["buffers"] = sorted((usual | item for item in memory["buffers"]), key=lambda item: item["offset"])
            yield {
                "kernel": kernel["name"],
                "dialect": kernel["dialect"],
                "doc": kernel.get("doc", ""),
                **dict(zip(("arch", "direction", "rank"), form, strict=True)),
                "variant": seen[form],
                "purpose": variant.get("purpose", "the fallback" * (seen[form] > 0)),
                "requires": [describe(condition) for condition in variant["requires"]],
                **{key: launch[key] for key in ("symbol", "threads", "registers", "spill_bytes")},
                **occupancy(variant["arch"], launch["threads"], launch["registers"], memory["real_bytes"])._asdict(),
                "shared_memory": memory,
                "tiling": launch.get("tiling", {"retiled": False, "text": "as written"}),
                "schedule": launch.get("schedule", ""),
                "instructions": launch.get("instructions", []),
                "remarks": launch.get("remarks", []),
            }
        seen[form] += 1


# What the terminal and the page both say.


def qualifiers(launch: Entry) -> list[str]:
    """What tells this launch from the kernel's others."""
    words = [launch["arch"], *["backward"] * (launch["direction"] == "backward")]
    words += [f"dim of length {launch['rank']}"] * (launch["rank"] is not None)
    return words + [purpose.replace("the fallback", "fallback variant") for purpose in [launch["purpose"]] if purpose]


def tiling_rows(launch: Entry) -> list[tuple[str, str]]:
    """What was chosen, what the model expects of it, and what came second."""
    tiling, runner_up = launch["tiling"], launch["tiling"].get("runner_up")
    rows = [("tiling", tiling["text"] + (f": {tiling['reason']}" if "reason" in tiling else ""))]
    if "limit" in tiling:
        sizes = ", ".join(f"{name} = {size}" for name, size in tiling.get("sizes", {}).items())
        rows.append(("predicted", _prediction(tiling) + f"; for {sizes}" * bool(sizes)))
    return rows + ([("runner-up", f"{runner_up['text']}: {_prediction(runner_up)}")] if runner_up else [])


def _prediction(tiling: Entry) -> str:
    return f"{tiling['microseconds']:,g} µs, limited by {tiling['limit']}" if "limit" in tiling else "it does not fit"


def place(note: Entry, source: str) -> str:
    if not note["line"]:
        return ""
    return str(note["line"]) if note["file"] == source else f"{note['file']}:{note['line']}"


def buffer_type(buffer: Entry) -> str:
    return f"{buffer['dtype']}[{', '.join(map(str, buffer['shape']))}]" if buffer["dtype"] else ""


def lifetime_lines(buffer: Entry, timeline: Sequence[Entry]) -> str:
    if not timeline:
        return ""
    first, last = (timeline[step]["line"] for step in buffer["lifetime"])
    return str(first) if first == last else f"{first} to {last}"


def size(count: int) -> str:
    return f"{count} B" if count < 1024 else f"{count / 1024:.1f}".removesuffix(".0") + " KiB"
