"""Warn of the settings that tilec accepts but can't honour, for a program whose behaviour they would change."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from tilec import ir
from tilec.diagnostics import Location
from tilec.warp import config


def warn_of_unmet_settings(program: ir.Program, options: Mapping[str, Any]) -> None:
    if config.verify_fp:
        _warn("wp.config.verify_fp has no effect; check values with wp.isfinite", program.location)
    if options["deterministic"]:
        atomics = ir.find(program.kernels, ir.Atomic)
        if sums := [op for op in atomics if op.kind == "add" and op.target.dtype.is_float]:
            problem = f"the {program.direction} pass of `{program.name}` adds floats atomically, in no set order"
            _warn(f"`deterministic` has no effect: {problem}", sums[0].location or program.location)


def _warn(message: str, location: Location | None) -> None:
    file, line = (location.file, location.line) if location else ("<kernel>", 0)
    warnings.warn_explicit(message, UserWarning, file, line)
