"""Reading and making DLPack capsules."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

from ..device import HOST
from ..dtypes import DLPACK_TYPES, FLOAT4_CODE, FLOAT4_PAIR

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
_DTYPES = {code_and_bits: dtype for dtype, code_and_bits in DLPACK_TYPES.items()}
_NAME, _VERSIONED_NAME, _FLAGS_OFFSET, _TENSOR_OFFSET = b"dltensor", b"dltensor_versioned", 24, 32
_READ_ONLY, _IS_COPY = 1, 2
VERSION = 1, 1  # the first with 8-bit floats

_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("type_code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    @property
    def dtype(self) -> str:
        if (self.type_code, self.bits, self.lanes) == (FLOAT4_CODE, 4, 2):
            return FLOAT4_PAIR
        known = _DTYPES.get((self.type_code, self.bits)) if self.lanes == 1 else None
        return known or f"DLPack type {self.type_code} of {self.lanes} x {self.bits} bits"


def place_of(device_type: int, device_id: int) -> int:
    if device_type in (CPU, PINNED):
        return HOST
    if device_type in (CUDA, MANAGED):
        return device_id
    raise ValueError(f"is on a device that is neither the CPU nor a CUDA GPU (DLPack device type {device_type})")


def request(array: Any, stream: int | None) -> object:
    """A capsule for `array`'s own memory, which its owner makes ready for use on `stream`."""
    ordering = {} if stream is None else {"stream": stream or 1}
    try:
        return array.__dlpack__(max_version=VERSION, copy=False, **ordering)
    except TypeError:  # a producer older than DLPack 1.0
        return array.__dlpack__(**ordering)


def open_capsule(capsule: object) -> tuple[Tensor, bool]:
    """The tensor inside, valid while the capsule lives, and whether it may be written."""
    if (name := _capsule_name(capsule)) not in (_NAME, _VERSIONED_NAME):
        raise ValueError(f"gave a DLPack capsule named {name!r}, which is used up or holds no tensor")
    address = _capsule_pointer(capsule, name)
    if name == _NAME:
        return Tensor.from_address(address), True
    major, minor = (c_uint32 * 2).from_address(address)
    if major != VERSION[0]:  # everything after the deleter may lie elsewhere
        raise ValueError(f"gave a capsule of DLPack {major}.{minor}, and only version {VERSION[0]} can be read")
    flags = c_uint64.from_address(address + _FLAGS_OFFSET).value
    return Tensor.from_address(address + _TENSOR_OFFSET), not flags & (_READ_ONLY | _IS_COPY)


def relabel(capsule: object, dtype: str, place: int) -> object:
    """Correct the type, the device and the version of a capsule that NumPy made.

    A capsule needs a deleter written in C, since it may run while Python shuts down. NumPy lends us its own.
    """
    tensor, _ = open_capsule(capsule)
    tensor.type_code, tensor.bits = DLPACK_TYPES[dtype]
    tensor.device_type, tensor.device_id = device_pair(place)
    if dtype.startswith("float8") and _capsule_name(capsule) == _VERSIONED_NAME:
        (c_uint32 * 2).from_address(_capsule_pointer(capsule, _VERSIONED_NAME))[:] = list(VERSION)
    return capsule


def device_pair(place: int) -> tuple[int, int]:
    return (CPU, 0) if place == HOST else (CUDA, place)
