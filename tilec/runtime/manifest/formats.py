"""Reads a manifest of any format so far as one of the present format. Nothing else knows of the earlier ones."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .checks import with_checks
from .entries import Entry
from .expressions import Expression, pair_apart

FORMAT = 2


class LaterFormat(ImportError):
    """A later release of tilec wrote the manifest."""


def read_manifest(text: bytes, folder: Path) -> Entry:
    manifest: Entry = json.loads(text)
    if manifest["format"] > FORMAT:
        raise LaterFormat(
            f"{folder} has a manifest of format {manifest['format']}, and this release reads up to format {FORMAT}; "
            "use a later tilec, or build the package again"
        )
    return _from_format_1(manifest) if manifest["format"] == 1 else manifest


def _from_format_1(manifest: Any) -> Entry:
    """It left the checks to each loader, and tested arrays for overlap two at a time."""
    for kernel in manifest["kernels"]:
        for variant in kernel["variants"]:
            variant["requires"] = [_without_disjoint(condition) for condition in variant["requires"]]
            variant["launches"] = [{"starts_early": False, **launch} for launch in variant["launches"]]
    return {"cuda": 12, **manifest, "format": 2, "kernels": [with_checks(kernel) for kernel in manifest["kernels"]]}


def _without_disjoint(expression: Expression) -> Expression:
    match expression:
        case ["disjoint", first, second]:
            return pair_apart(first, second)
        case list():
            return [_without_disjoint(part) for part in expression]
    return expression
