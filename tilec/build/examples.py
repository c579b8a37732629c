"""A kernel's example call: the sizes that a build tiles for, arguments to time it on, and the tilings that won.

tilec.export(row_sum, example={"x": (4096, 1024), "out": (4096,)}, dim=4096)
"""

from __future__ import annotations

import numbers
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilec import ir
from tilec.build.compile import ladder_of
from tilec.build.exports import Example
from tilec.build.fingerprint import fingerprint
from tilec.build.ladder import Tilings, Typical
from tilec.build.symbols import Symbols
from tilec.build.tuning import Trial, read_section, save_entry
from tilec.diagnostics import TilecError
from tilec.runtime import Array, Device, Layout
from tilec.runtime.arrays.array import numpy_dtype
from tilec.runtime.arrays.views import dense_strides
from tilec.runtime.dtypes import ITEMSIZES, is_float
from tilec.runtime.manifest.entries import Entry
from tilec.runtime.manifest.expressions import Scope, describe, fold, symbols_in
from tilec.targets.target import Target
from tilec.tiling.choose import is_offered
from tilec.tiling.tilings import Mode, Tiling


class BadExample(TilecError):
    """It lacks something, or does not suit the kernel."""


class ExampleCall:
    """A kernel of fixed shapes needs no example. Arrays whose shapes follow from others' may be left out."""

    def __init__(self, program: ir.Program, example: Example) -> None:
        symbols, self.given, self.dim = Symbols(program), example.arguments, example.dim
        self._program, self.params = program, [symbols.describe(param) for param in program.params]
        self._arrays = [param for param in self.params if param["kind"] == "array"]
        if (program.dim is None) != (self.dim is None):
            raise self._error("it sets its own grid, and takes no `dim`" if self.dim else "its example needs a `dim`")
        self.sizes: dict[str, int] = dict(zip(symbols.dim() or (), self.dim or (), strict=True))
        for name, value in self.given.items():
            self.sizes |= self._sizes_in(name, value)
        for param in sorted(self._arrays, key=lambda param: "of" in param):
            shape = self._shape(param)
            pairs = zip(param["shape"] + param["strides"], shape + dense_strides(shape), strict=True)
            self.sizes = {symbol: size for symbol, size in pairs if isinstance(symbol, str)} | self.sizes

    def _sizes_in(self, name: str, value: Any) -> dict[str, int]:
        params = {param["name"]: param for param in self.params if "of" not in param}
        extents = {symbol for array in self._arrays for size in array["shape"] for symbol in symbols_in(size)}
        if name not in params and name not in extents:
            raise self._error(f"its example has `{name}`, but its parameters are {', '.join(params)}")
        if name not in params or params[name]["kind"] == "scalar":
            symbol = params[name]["symbols"][0] if name in params else name
            if name not in params and not isinstance(value, numbers.Integral):
                raise self._error(f"the size `{name}` in its example must be an integer, not {value!r}")
            return {symbol: int(value)} if isinstance(value, numbers.Integral) else {}
        shape, wanted = value.shape if isinstance(value, np.ndarray) else value, params[name]["shape"]
        is_shape = isinstance(shape, tuple | list) and all(type(extent) is int and extent >= 0 for extent in shape)
        if not is_shape or len(shape) > len(wanted):
            raise self._error(f"`{name}` in its example must be a NumPy array or a shape, of {len(wanted)} axes")
        return {symbol: extent for symbol, extent in zip(wanted, shape, strict=False) if isinstance(symbol, str)}

    def _shape(self, param: Entry) -> tuple[int, ...]:
        if "of" in param:
            return self._shape(next(other for other in self._arrays if other["name"] == param["of"]))
        try:
            shape = tuple(fold(extent, Scope(0, dict(self.sizes))) for extent in param["shape"])
        except ValueError:
            extents = ", ".join(map(describe, param["shape"]))
            raise self._error(f"its example does not give the shape of `{param['name']}`, [{extents}]") from None
        given = self.given.get(param["name"], ())
        if (given := tuple(getattr(given, "shape", given))) != shape[: len(given)]:
            raise self._error(f"`{param['name']}` in its example has shape {given}, but must have {shape}")
        return shape

    def _error(self, message: str) -> BadExample:
        hint = 'export it with, for example, `tilec.export(kernel, example={"x": (4096, 1024), "n": 8}, dim=4096)`'
        return BadExample(message, self._program.location, hint=hint)

    def made_up(self, device: Device) -> Iterator[tuple[Entry, Any, Array | None]]:
        """Each parameter that a caller passes, its argument, and all of an array's memory. They are always the same.

        Floats are random. Integers may be indices, so they are 0 or 1.
        """
        rng = np.random.default_rng(0)
        for param in self.params:
            name, dtype = param["name"], param["dtype"]
            if param["kind"] == "scalar":
                if name not in self.given and not is_float(dtype):
                    raise self._error(f"its example does not give the value of `{name}`")
                yield param, self.given.get(name, np.ones(param["shape"]).tolist()), None
            elif not param["output"]:
                strides = tuple(fold(stride, Scope(0, dict(self.sizes))) for stride in param["strides"])
                shape, itemsize = self._shape(param), ITEMSIZES[dtype]
                count = Layout(dtype, shape, strides, None).byte_range()[1] // itemsize
                period = min(count, (1 << 20) + 7)  # which no tile's width divides
                values = rng.standard_normal(period, np.float32) if is_float(dtype) else rng.integers(0, 2, period)
                storage = np.resize(values.astype(numpy_dtype(dtype)), count)
                if isinstance(given := self.given.get(name), np.ndarray):
                    np.lib.stride_tricks.as_strided(storage, shape, [step * itemsize for step in strides])[...] = given
                whole = Array.from_numpy(device, storage)
                yield param, Array(device, whole.address, dtype, shape, strides, owner=whole), whole


def label_of(program: ir.Program, arch: str) -> str:
    return f"{program.name}{'.backward' * (program.direction == 'backward')} on {arch}"


def save_tilings(
    path: Path, label: str, program: ir.Program, sizes: Entry, tilings: Tilings, trial: Trial, device: str
) -> None:
    kernels = [tiling.saved() for tiling in tilings]
    entry = {"text": trial.config["tiling"], "kernels": kernels, "sizes": sizes, "fingerprint": fingerprint(program)}
    save_entry(path, "tilings", label, entry, trial, device)


def typical_call(
    program: ir.Program, example: Example | None, target: Target, mode: Mode, tuned: Path | None
) -> Typical | None:
    """`tuned` is the file of `tilec tune`. A winner counts only for the code and the sizes that it was timed on."""
    sizes, label = ExampleCall(program, example).sizes if example else {}, label_of(program, target.arch)
    if tuned and mode != "written" and (saved := _saved_for(program, target, read_section(tuned, "tilings"))):
        if saved.get("fingerprint") != fingerprint(program) or (example and saved.get("sizes") != sizes):
            why = "the kernel or its example has changed"
        elif tilings := _still_offered(saved, program, target, mode):
            return Typical(sizes, tilings)
        else:
            why = f"it is not among the tilings that `{mode}` allows"
        print(f"note: {label} does not take its tuned tiling, as {why}; see `tilec tune`", file=sys.stderr)
    return Typical(sizes) if example else None


def _saved_for(program: ir.Program, target: Target, saved: Mapping[str, Entry]) -> Entry | None:
    """A card runs older code of its generation, so a winner from an A10, on sm_86, also serves sm_80."""
    start = label_of(program, "")
    archs = [label.removeprefix(start) for label in saved if label.startswith(start)]
    alike = [arch for arch in archs if Target(arch).generation is target.generation]
    return saved.get(start + target.arch) or (saved[start + alike[0]] if alike else None)


def _still_offered(saved: Mapping[str, Any], program: ir.Program, target: Target, mode: Mode) -> Tilings:
    """The file may be another release's, or edited."""
    kernels = ladder_of(program, target, mode).specialised().pipeline.tileable(mode)
    try:
        tilings = tuple(map(Tiling.from_saved, saved["kernels"]))
        pairs = zip(kernels, tilings, strict=True)
        return tilings if all(is_offered(kernel, tiling, target, mode) for kernel, tiling in pairs) else ()
    except (LookupError, TypeError, ValueError):
        return ()
