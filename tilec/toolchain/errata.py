"""Machine code that some releases of ptxas get wrong, found by its bits.

Before CUDA 13.5, `max(min(x, 3), 0) == 3` may become one `VIMNMX.RELU` that also sets a predicate, and the predicate
answers another question. The C++ compiler makes that form out of plain branches too, so no spelling is safe from it.
"""

from __future__ import annotations

import struct

MENDED_IN = (13, 5)
UNOPTIMISED = "--ptxas-options=--opt-level=0"  # the only level that leaves the comparison apart

_OPCODE, _VIMNMX = 0x1FF, 0x048  # in an instruction's first word
_MODIFIERS, _RELU = 0xF001FFFF, 0x1100  # in its third
_NO_PREDICATE = 0x7E0000


def is_miscompiled(cubin: bytes, version: tuple[int, int]) -> bool:
    instructions = struct.iter_unpack("<4I", cubin[: len(cubin) // 16 * 16]) if version < MENDED_IN else ()
    return any(
        first & _OPCODE == _VIMNMX and third & _MODIFIERS == _RELU and third & _NO_PREDICATE != _NO_PREDICATE
        for first, _, third, _ in instructions
    )
