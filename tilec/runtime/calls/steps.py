"""One launch of a variant, or one check before it, as an expression in a call's values (see `plan`)."""

from __future__ import annotations

import contextlib
import functools
import os
import struct
from collections.abc import Callable
from typing import Any

from ..cuda.parameters import packer
from ..device import Code
from ..dtypes import FLOAT_ENCODERS, ITEMSIZES, is_float, number_checker
from ..manifest.expressions import Expression, Placement, Slot, apart, describe, fold, is_known
from .binding import Binding, Entry

MAX_GRID = (2**31 - 1, 65535, 65535)
TMA_STRIDE_UNIT = 16
FAULTS_VARIABLE = "_TILEC_FAULTS"  # names the file in which `tilec run --sanitize` gathers what went wrong


def overlap_check(name: str, first: str, second: str, problem: str, binding: Binding) -> Expression:
    def check(are_apart: bool) -> None:
        if not are_apart:
            raise ValueError(f"{name}: {problem}")

    return [check, fold(apart(binding.scope.arrays[first], binding.scope.arrays[second]), binding.scope)]


def launch_step(name: str, launch: Entry, code: Code, binding: Binding, stream: Slot) -> Expression:
    def checked_grid(*grid: int) -> tuple[int, ...] | None:
        if min(grid) <= 0:
            return None
        if any(extent > limit for extent, limit in zip(grid, MAX_GRID, strict=True)):
            raise ValueError(f"{name}: a grid of {grid} blocks is more than CUDA's limit of {MAX_GRID}")
        return grid

    grid = fold([checked_grid, *launch["grid"], *[1] * (3 - len(launch["grid"]))], binding.scope)
    if grid is None:
        return None
    arguments = [fold(_encoded(name, argument, launch, binding), binding.scope) for argument in launch["arguments"]]
    function = binding.device.load(code)
    layout: struct.Struct = packer(code.argument_types, function.offsets)
    start = [function.launch, grid, [layout.pack, *arguments], stream]
    if binding.device.is_emulator:
        start[0], arrays = functools.partial(_noting_faults, function.launch), binding.scope.arrays
        start += [[functools.partial(_region, label, a), a.address] for label, a in arrays.items()]
    return start if is_known(grid) else ["and", grid, start]


def _noting_faults(launch: Callable[..., None], *arguments: Any) -> None:
    """A program may catch the error, or meet it in a process whose status nobody reads. The run must still fail."""
    try:
        launch(*arguments)
    except Exception as fault:
        if path := os.environ.get(FAULTS_VARIABLE):
            with contextlib.suppress(OSError), open(path, "a", encoding="utf-8", errors="replace") as faults:
                faults.write(f"{fault}\0")
        raise


def _region(name: str, array: Placement, address: int) -> tuple[str, int, int, int]:
    start, end = array.footprint.span()
    return name, address + start, end - start, array.footprint.itemsize


def _encoded(name: str, argument: Entry, launch: Entry, binding: Binding) -> Expression:
    """An expression for the value that `struct` packs."""
    kind, value = argument["type"], argument["value"]
    if kind == "pointer":
        return value
    if kind == "tensor_map":
        tensor_map = launch["tensor_maps"][value]
        return [_tensor_map_encoder(tensor_map, binding), ["address", tensor_map["array"]]]
    if is_float(kind):
        return [FLOAT_ENCODERS[kind], value] if kind in FLOAT_ENCODERS else value
    origin = binding.origins.get(value) if isinstance(value, str) else None
    subject = f"`{describe(value)}`" + (f" of argument `{origin}`" if origin not in (None, value) else "")
    return [number_checker(kind, f"{name}: {subject}"), value]


def _tensor_map_encoder(tensor_map: Entry, binding: Binding) -> Callable[[int], bytes]:
    layout = binding.arguments[tensor_map["array"]].layout
    itemsize = ITEMSIZES[layout.dtype]
    strides = [stride * itemsize for stride in layout.strides]
    for axis, extent in enumerate(layout.shape[:-1]):
        if extent == 1:  # its stride reaches nothing, but the driver checks it
            strides[axis] += -strides[axis] % TMA_STRIDE_UNIT

    @functools.lru_cache(maxsize=256)
    def encode(address: int) -> bytes:
        box, swizzle, adds = tensor_map["box"], tensor_map["swizzle"], tensor_map.get("adds")
        return binding.device.encode_tensor_map(address, itemsize, layout.shape, strides, box, swizzle, adds)

    return encode
