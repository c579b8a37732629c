"""One launch of a variant, with its checks, as an expression in a call's values (see `plan`)."""

from __future__ import annotations

import contextlib
import functools
import os
import struct
from collections.abc import Callable
from typing import Any

from ..cuda.parameters import packer
from ..device import Code
from ..dtypes import FLOAT_ENCODERS, ITEMSIZES
from ..manifest.entries import Entry
from ..manifest.expressions import Expression, Placement, Slot, all_of, fold, is_known
from .binding import Binding

TMA_STRIDE_UNIT = 16
FAULTS_VARIABLE = "_TILEC_FAULTS"  # names the file in which `tilec run --sanitize` gathers what went wrong
RETILED = (
    "note: these blocks and threads are those of the compiler's tiling ({})\n"
    "hint: to have the source's own named, run or build with the tiling `written`"
)


def launch_step(launch: Entry, code: Code, binding: Binding, stream: Slot) -> Expression:
    grid = fold([_unless_empty, *launch["grid"]], binding.scope)
    if grid is None:
        return None
    checks = [check.enforced() for check in binding.check(launch["checks"])]
    arguments = [fold(_encoded(argument, launch, binding), binding.scope) for argument in launch["arguments"]]
    function = binding.device.load(code)
    layout: struct.Struct = packer(code.argument_types, function.offsets)
    start = [function.launch, grid, [layout.pack, *arguments], stream]
    if binding.device.is_emulator:
        start[0], arrays = functools.partial(_noting_faults, function.launch, launch), binding.scope.arrays
        start += [[functools.partial(_region, label, a), a.address] for label, a in arrays.items()]
    return all_of([*([] if is_known(grid) else [grid]), *checks, start])


def _unless_empty(*grid: int) -> tuple[int, ...] | None:
    return grid if min(grid) > 0 else None


def _noting_faults(start: Callable[..., None], launch: Entry, *arguments: Any) -> None:
    """A program may catch the error, or meet it in a process whose status nobody reads. The run must still fail."""
    try:
        start(*arguments)
    except Exception as fault:
        notes = [RETILED.format(launch["tiling"]["text"])] if launch.get("tiling", {}).get("retiled") else []
        for note in notes:
            fault.add_note(note)
        if path := os.environ.get(FAULTS_VARIABLE):
            with contextlib.suppress(OSError), open(path, "a", encoding="utf-8", errors="replace") as faults:
                faults.write("\n".join([str(fault), *notes]) + "\0")
        raise


def _region(name: str, array: Placement, address: int) -> tuple[str, int, int, int]:
    start, end = array.footprint.span()
    return name, address + start, end - start, array.footprint.itemsize


def _encoded(argument: Entry, launch: Entry, binding: Binding) -> Expression:
    """An expression for the value that `struct` packs."""
    kind, value = argument["type"], argument["value"]
    if kind == "tensor_map":
        tensor_map = launch["tensor_maps"][value]
        return [
            _tensor_map_encoder(tensor_map, binding),
            ["address", tensor_map["array"]],
            *tensor_map.get("shape", ()),
            *tensor_map.get("strides", ()),
        ]
    return [FLOAT_ENCODERS[kind], value] if kind in FLOAT_ENCODERS else value


def _tensor_map_encoder(tensor_map: Entry, binding: Binding) -> Callable[..., bytes]:
    layout = binding.layouts[tensor_map["array"]]
    itemsize, box = ITEMSIZES[layout.dtype], tensor_map["box"]

    @functools.lru_cache(maxsize=256)
    def encode(address: int, *own: int) -> bytes:
        """`own` has the map's shape and then its strides, as far as they are not the array's."""
        shape = own[: len(box)] or layout.shape
        strides = [stride * itemsize for stride in own[len(box) :] or layout.strides]
        for axis, extent in enumerate(shape[:-1]):
            if extent == 1:  # its stride reaches nothing, but the driver checks it
                strides[axis] += -strides[axis] % TMA_STRIDE_UNIT
        swizzle, adds = tensor_map["swizzle"], tensor_map.get("adds")
        return binding.device.encode_tensor_map(address, itemsize, shape, strides, box, swizzle, adds)

    return encode
