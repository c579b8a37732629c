"""The winners of `tilec tune`, kept beside the source so that `tilec build` needs no GPU to use them.

    kernels.py              @tilelang.autotune(configs=...) def matmul(M, N, K, block_M, block_N)
    kernels.tuning.json     matmul(M=4096, N=4096, K=4096): block_M=128, block_N=256, on an H100

What a tuned function does when it is called depends on the command that is importing it, which `PURPOSE` tells.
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


class Building:
    """Nothing may be run or timed: the same input must give the same package."""


@dataclass
class Tuning:
    """Search afresh, and save the winners. `timer(run, config)` gives milliseconds; by default, the GPU's."""

    timer: Callable[[Callable[[], Any], Config], float] | None = None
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


def read_winners(path: Path) -> dict[str, dict[str, Any]]:
    """By call."""
    if not path.is_file():
        return {}
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] > FORMAT:
            raise TilecError(f"{path} is of format {saved['format']}", hint="read it with a later tilec")
        return {call: {**winner, "config": dict(winner["config"])} for call, winner in saved["winners"].items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"{path} is damaged ({type(error).__name__}: {error})"
        raise TilecError(message, hint="restore it, or delete it and run `tilec tune` again") from None


def save_winner(path: Path, call: str, trial: Trial, device: str) -> None:
    """The file's other winners stay."""
    winner = {"config": as_json(trial.config), "device": device, "milliseconds": float(f"{trial.milliseconds:.4g}")}
    winners = dict(sorted((read_winners(path) | {call: winner}).items()))
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(json.dumps({"format": FORMAT, "winners": winners}, indent=2) + "\n", encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
