"""Where each argument of a `__global__` function lies in its parameter buffer.

C's rules give the answer, except for tensor maps: the hardware aligns their absolute address, and on sm_90 the
buffer itself starts at an odd multiple of 16. So a cubin is asked for its own offsets.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from ..dtypes import STRUCT_CODES

ARGUMENT_CODES = {**STRUCT_CODES, "pointer": "Q", "tensor_map": "128s"}
TENSOR_MAP_ALIGNMENT = 64
MAX_PARAMETER_BYTES = 32764
_VARIABLE_LENGTH_RECORD = 4
_PARAMETER_ATTRIBUTES = 0x17, 0x45  # the second serves kernels with large parameters, and begins as the first does


def argument_size(argument_type: str) -> int:
    return struct.calcsize("<" + ARGUMENT_CODES[argument_type])


def c_offsets(argument_types: Sequence[str]) -> list[int]:
    offsets, end = [], 0
    for size in map(argument_size, argument_types):
        end += -end % min(size, TENSOR_MAP_ALIGNMENT)
        offsets.append(end)
        end += size
    return offsets


def parameter_bytes(argument_types: Sequence[str]) -> int:
    """The most that the buffer may take, wherever it starts."""
    padding = TENSOR_MAP_ALIGNMENT - 16 if "tensor_map" in argument_types else 0
    return packer(argument_types, c_offsets(argument_types)).size + padding


def packer(argument_types: Sequence[str], offsets: Sequence[int]) -> struct.Struct:
    fields, end = ["<"], 0
    for argument_type, offset in zip(argument_types, offsets, strict=True):
        fields.append(f"{offset - end}x{ARGUMENT_CODES[argument_type]}")
        end = offset + argument_size(argument_type)
    return struct.Struct("".join(fields))


def cubin_offsets(cubin: bytes, symbol: str) -> list[int]:
    """Read the parameter records of the ELF section `.nv.info.<symbol>`."""
    info = dict(_sections(cubin)).get(f".nv.info.{symbol}".encode(), b"")
    offsets, position = {}, 0
    while position < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, position)
        position += 4
        if form == _VARIABLE_LENGTH_RECORD:
            if attribute in _PARAMETER_ATTRIBUTES:
                ordinal, offset = struct.unpack_from("<4xHH", info, position)
                offsets[ordinal] = offset
            position += length
    return [offsets[ordinal] for ordinal in sorted(offsets)]


def _sections(elf: bytes) -> Iterator[tuple[bytes, bytes]]:
    table, entry_size, count, names_index = struct.unpack_from("<40xQ10xHHH", elf)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * entry_size) for index in range(count)]
    names = headers[names_index][1]
    for name, start, size in headers:
        yield elf[names + name : elf.index(0, names + name)], elf[start : start + size]
