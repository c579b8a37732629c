"""Find a kernel in a recording of release 0.1.0, which knew a backward pass by its own ops.

Those ops can mostly be derived again. Where the rules have changed since, the kernel is still found if it has no rival:
its forward one was recorded, and the recording has one forward and one backward kernel of that name and signature.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tilec import ir
from tilec.build.fingerprint import DERIVED, first_fingerprint
from tilec.build.loaders.python import identifier
from tilec.runtime.manifest.entries import Entry


def find_in_old(program: ir.Program, kernels: Mapping[str, Entry]) -> Entry | None:
    """`kernels` are those of a recording, by their fingerprints."""
    if any(key.startswith(DERIVED) for key in kernels):
        return None
    if (kernel := kernels.get(first_fingerprint(program))) or not (derivation := program.derivation):
        return kernel
    forward = kernels.get(first_fingerprint(derivation.forward))
    if not forward or derivation.options or ir.find(derivation.forward, ir.WithAdjoint):
        return None

    def namesakes(suffix: str, direction: str) -> list[Entry]:
        names = re.compile(identifier(program.name.strip("_") + suffix) + r"(_\d+)?")
        found = (kernel for kernel in kernels.values() if kernel["variants"][0]["direction"] == direction)
        return [kernel for kernel in found if names.fullmatch(kernel["name"]) and _form(kernel) == _form(forward)]

    arrays = (param for param in program.params if isinstance(param, ir.ArrayParam))
    wanted = [(param.gradient_of, param.buffer.dtype.name) for param in arrays if param.gradient_of]
    backward = [kernel for kernel in namesakes("_gradient", "backward") if _gradients(kernel) == wanted]
    if len(backward) != 1 or namesakes("", "forward") != [forward]:
        return None
    warnings.warn(f"the backward pass of `{program.name}` was found by its name alone: record it again", stacklevel=2)
    return backward[0]


def _form(kernel: Entry) -> Sequence[Any]:
    params = [{key: value for key, value in param.items() if key != "written"} for param in kernel["params"]]
    variant = kernel["variants"][0]
    return params, variant["dim"], variant["launches"][-1]["block_dim"]


def _gradients(kernel: Entry) -> list[tuple[str, str]]:
    return [(gradient["of"], gradient["dtype"]) for gradient in kernel["variants"][0]["gradients"]]
