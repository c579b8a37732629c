"""One launch as a custom call of XLA's. It imports nothing of JAX.

All that is known when JAX traces a call goes into the program as text, so a cached or exported program needs nothing
but the package. XLA supplies every buffer. For `add_squares(x, totals)`, which writes `totals`:

    operands   x, totals
    results    totals, which shares its operand's buffer; then any outputs; then the workspaces, as one array of bytes
"""

from __future__ import annotations

import ctypes
import functools
import json
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..arrays.views import Layout, dense_strides
from ..calls.binding import Argument, Binding, SizeVaries
from ..calls.plan import Plan
from ..device import Device, DeviceError
from ..dtypes import STRUCT_CODES, is_float, number_checker
from ..manifest.entries import Entry
from ..manifest.expressions import Expression, Scope, Slot
from ..package import Package


class Operand(NamedTuple):
    dtype: str
    shape: Sequence[int]


class Request(NamedTuple):
    """Arrays and traced scalars are `operands`, and the other scalars are `constants`, each by its parameter's name."""

    kernel: str
    dim: Sequence[int] | None
    constants: dict[str, Sequence[float]]
    operands: dict[str, Operand]
    gradients: dict[str, Operand] | None = None  # further operands of a backward call, by their arrays' names
    scratch_bytes: int = 0

    def encode(self) -> str:
        return json.dumps(self)


class CustomCall:
    """A request that has been checked for a device. Its values are its buffers' addresses, and then its scalars."""

    def __init__(self, package: Package, request: Request, device: Device, place: int) -> None:
        entry, is_forward = package.entries[request.kernel], request.gradients is None
        direction, dim = "forward" if is_forward else "backward", None if request.dim is None else tuple(request.dim)
        form = package.form(entry, direction, None if dim is None else len(dim))
        outputs = [param for param in entry["params"] if param.get("output") and is_forward]
        self._request, self._device, self._place = request, device, place
        self._params = {param["name"]: param for param in entry["params"]}
        self._operand_count = len(request.operands) + len(request.gradients or ())
        scratch = Slot(self._operand_count + len(outputs))
        self._constants: list[float] = []
        self._traced: list[tuple[int, Entry, Operand]] = []
        symbols, value_count = self._bind_scalars(scratch.index + 1)
        symbols |= zip(form["dim"] or (), dim or (), strict=True)

        binding = Binding(request.kernel, device, direction, dim, Scope(device.sm_count, symbols, sizes=form["sizes"]))
        self.written: list[int] = []  # the operands that are also results
        for slot, (name, operand) in enumerate(request.operands.items()):
            if (param := self._params[name])["kind"] == "array":
                binding.add(self._argument(param, operand, slot, "argument"), will_write=False)
                self.written += [slot] * (is_forward and param["written"])
        if not is_forward:
            self._bind_gradients(binding, form["gradients"])
        try:
            self.outputs = [binding.lay_out(param, Slot(at)) for at, param in enumerate(outputs, self._operand_count)]
            self._plan = Plan(binding, form["checks"], [], value_count, package.chooser(entry), scratch)
            self.scratch_bytes = self._plan.scratch_bytes()
        except SizeVaries as varies:
            name = next(param["name"] for _, param, _ in self._traced if {*param["symbols"]} & {*varies.args})
            raise TypeError(
                f"{request.kernel}: argument `{name}` sets the size of an array, so it cannot be traced"
                "\nhint: list it in jit's static_argnames"
            ) from None

    def _bind_scalars(self, slot: int) -> tuple[dict[str, Expression], int]:
        """Integers that are known may be sizes, so they fold. The rest take the slots from `slot` on."""
        symbols: dict[str, Expression] = {}
        varying = []
        for name, numbers in self._request.constants.items():
            if is_float((param := self._params[name])["dtype"]):
                varying += param["symbols"]
                self._constants += numbers
            else:
                symbols |= zip(param["symbols"], numbers, strict=True)
        for position, (name, operand) in enumerate(self._request.operands.items()):
            if (param := self._params[name])["kind"] == "scalar":
                varying += param["symbols"]
                self._traced.append((position, param, Operand(*operand)))
        return symbols | {symbol: Slot(at) for at, symbol in enumerate(varying, slot)}, slot + len(varying)

    def _bind_gradients(self, binding: Binding, computed: Sequence[Entry]) -> None:
        given, gradients = self._request.gradients or {}, {}
        slots = {name: slot for slot, name in enumerate(given, len(self._request.operands))}
        for param in computed:
            name, named = param["of"], {"name": param["of"]}
            operand = given.get(name) or Operand(param["dtype"], (0,) * len(param["shape"]))
            gradients[name] = self._argument(named, operand, slots.get(name), "the gradient of")
        binding.add_gradients(computed, gradients)
        self.written += sorted(slots[param["of"]] for param in computed if param["written"] and param["of"] in slots)

    def _argument(self, param: Entry, operand: Operand, slot: int | None, role: str) -> Argument:
        dtype, shape = operand
        layout = Layout(dtype, tuple(shape), dense_strides(shape), self._place)
        subject = f"{self._request.kernel}: {role} `{param['name']}`"
        return Argument(param, layout, 0 if slot is None else Slot(slot), subject, is_given=slot is not None)

    @property
    def is_replayable(self) -> bool:
        """Whether XLA may capture it. A traced scalar is read anew for each launch, and XLA refuses an empty graph."""
        operands = self._request.operands.values()
        shapes = [self._request.dim or (), *(shape for _, shape in operands), *(out.shape for out in self.outputs)]
        return not self._traced and all(map(math.prod, shapes))

    def run(self, operands: list[int], results: list[int], stream: int) -> None:
        values: list[Any] = [*operands, *results[len(self.written) :], *self._constants]
        for position, param, operand in self._traced:
            values += self._fetch(operands[position], param, operand, stream)
        self._plan.run(values, stream)

    def _fetch(self, address: int, param: Entry, operand: Operand, stream: int) -> list[float]:
        """A launch takes its scalars from the host, which must wait for them."""
        layout = struct.Struct(f"{math.prod(operand.shape)}{STRUCT_CODES[operand.dtype]}")
        copy = ctypes.create_string_buffer(layout.size)
        self._device.copy(ctypes.addressof(copy), address, layout.size, stream)
        check = number_checker(param["dtype"], f"{self._request.kernel}: argument `{param['name']}`")
        return list(map(check, layout.unpack(copy)))


@functools.lru_cache(maxsize=4096)
def decoded(package: Package, text: bytes, device: Device, place: int) -> CustomCall:
    request = Request(*json.loads(text))
    call = CustomCall(package, request, device, place)
    if call.scratch_bytes > request.scratch_bytes:
        raise DeviceError(f"{request.kernel} was traced for another kind of device than {device.name}")
    return call
