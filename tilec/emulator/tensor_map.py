"""The emulator's stand-in for cuTensorMapEncodeTiled."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence

from tilec.diagnostics import TilecError

MAX_RANK = 5
MAX_BOX = 256
MAX_BOX_BYTES = 228 * 1024

_MAGIC = 0x70616D74
_TYPES = (None, "float16", "bfloat16", "float32")
_TENSOR = struct.Struct("<I 4B Q 5Q 5Q 5I 12x")  # struct Tensor in runtime_headers/emulator/runtime/block.h


def encode_tensor_map(
    address: int,
    itemsize: int,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
    adds: str | None = None,
) -> bytes:
    """The 128 bytes of a TensorMap. Axes go outermost first; `strides` and `swizzle` (0 for none) are in bytes."""
    swizzle = 0 if swizzle == 16 else swizzle
    if problem := next(_problems(address, itemsize, shape, strides, box, swizzle), None):
        raise TilecError(f"invalid tensor map: {problem}")
    axes = [value for values in (shape, strides, box) for value in [*reversed(values), *[0] * (MAX_RANK - len(shape))]]
    return _TENSOR.pack(_MAGIC, len(shape), itemsize, swizzle, _TYPES.index(adds), address, *axes)


def _problems(
    address: int, itemsize: int, shape: Sequence[int], strides: Sequence[int], box: Sequence[int], swizzle: int
) -> Iterator[str]:
    if not 1 <= len(shape) == len(strides) == len(box) <= MAX_RANK:
        yield f"its shape, strides and box must have the same 1 to {MAX_RANK} axes"
    if itemsize not in (1, 2, 4, 8):
        yield f"elements have 1, 2, 4 or 8 bytes, not {itemsize}"
    if swizzle not in (0, 32, 64, 128):
        yield f"a swizzle spans 32, 64 or 128 bytes, not {swizzle}"
    if address % 16:
        yield f"the address {address:#x} is not a multiple of 16"
    if not all(1 <= extent <= 2**32 for extent in shape):
        yield f"each extent of {tuple(shape)} must be from 1 to 2^32"
    if strides[-1] != itemsize:
        yield "the innermost axis must be contiguous"
    if not all(0 <= stride < 2**40 and stride % 16 == 0 for stride in strides[:-1]):
        yield f"each outer stride of {tuple(strides)} must be a multiple of 16 bytes, from 0 to below 2^40"
    if not all(1 <= extent <= MAX_BOX for extent in box):
        yield f"each extent of the box {tuple(box)} must be from 1 to {MAX_BOX}"
    if math.prod(box) * itemsize > MAX_BOX_BYTES:
        yield f"the box {tuple(box)} is larger than shared memory"
    if box[-1] * itemsize % 16:
        yield f"a row of the box must be a multiple of 16 bytes, not {box[-1] * itemsize}"
    if swizzle and box[-1] * itemsize > swizzle:
        yield f"a row of the box has {box[-1] * itemsize} bytes, more than the swizzle's {swizzle}"
