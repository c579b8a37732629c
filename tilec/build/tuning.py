"""The winners of `tilec tune`, kept beside the source so that `tilec build` needs no GPU to use them.

    kernels.py              @tilelang.autotune(configs=...) def matmul(M, N, K, block_M, block_N)
    kernels.tuning.json     matmul(M=4096, N=4096, K=4096): block_M=128, block_N=256, on an H100
                            gemm on sm_90a: the loop over `k` split over 4 blocks

What a tuned function does when it is called depends on the command that is importing it, which `PURPOSE` tells.

Configs are saved beside the file that defines the factory, and tilings beside the file that was tuned:

    {"format": 1,
     "winners": {"matmul(M=4096)": {"config": {"block_M": 128}, "device": "...", "milliseconds": 1.0}},
     "tilings": {"gemm on sm_90a": {"text": "4 stages", "kernels": [{"rewrites": [], "threads": 0, "stages": 4}],
                                    "sizes": {}, "fingerprint": "...", "device": "...", "milliseconds": 1.0}}}
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilec.diagnostics import TilecError

FORMAT = 1
Config = Mapping[str, Any]


@dataclass
class Trial:
    config: Config
    milliseconds: float | None = None
    failure: Exception | None = None

    @property
    def rank(self) -> tuple[bool, float]:
        return bool(self.failure), self.milliseconds or 0.0


class Building:
    """Nothing may be run or timed: the same input must give the same package."""


@dataclass
class Tuning:
    """Search afresh, and save the winners. `timer(run, config)` gives milliseconds; by default, the GPU's."""

    timer: Callable[[Callable[[], Any], Config], float] | None = None
    tiling_timer: Callable[[Callable[[], Any], str], float] | None = None  # without one, only configs are timed
    on_progress: Callable[[str, int, int], None] = lambda activity, done, total: None
    on_result: Callable[[str, Sequence[Trial], Path], None] = lambda call, trials, path: None
    calls: list[str] = field(default_factory=list)  # that have been tuned


PURPOSE: ContextVar[Building | Tuning | None] = ContextVar("purpose", default=None)


def file_for(source: str) -> Path:
    return Path(source).with_suffix(".tuning.json")


def as_json(config: Config) -> dict[str, Any]:
    """Values that JSON lacks, such as a dtype, are kept by their text. A saved config is only ever compared."""
    plain: dict[str, Any] = json.loads(json.dumps(dict(config), default=str))
    return plain


def read_section(path: Path, section: str) -> dict[str, dict[str, Any]]:
    """The "winners", which are configs by call; or the "tilings", by kernel and target."""
    try:
        saved = json.loads(path.read_bytes())  # the attempt tells a build's receipt that a file here would matter
        if saved["format"] > FORMAT:
            raise TilecError(f"{path} is of format {saved['format']}", hint="read it with a later tilec")
        sections = {
            "winners": {call: {**entry, "config": dict(entry["config"])} for call, entry in saved["winners"].items()},
            "tilings": {label: {**entry} for label, entry in saved.get("tilings", {}).items()},
        }
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"{path} is damaged ({type(error).__name__}: {error})"
        raise TilecError(message, hint="restore it, or delete it and run `tilec tune` again") from None
    return sections[section]


def save_entry(path: Path, section: str, key: str, entry: Mapping[str, Any], trial: Trial, device: str) -> None:
    """The file's other entries stay."""
    saved = {name: read_section(path, name) for name in ("winners", "tilings")}
    timed = {**entry, "device": device, "milliseconds": float(f"{trial.milliseconds:.4g}")}
    saved[section] = dict(sorted((saved[section] | {key: timed}).items()))
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(json.dumps({"format": FORMAT, **saved}, indent=2) + "\n", encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
