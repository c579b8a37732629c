"""From a call's arguments to the values of the manifest's symbols, with a check of everything that it promises.

For `a: [m, k]` and `b: [k, 2 * m]`, the first pass takes `m` and `k` from `a`, and the second checks `b` against them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..arrays.views import Layout, dense_strides
from ..device import HOST, Device, place_name
from ..manifest.expressions import Expression, Placement, Scope, Slot, fold, is_known, symbols_in

Entry = Mapping[str, Any]  # an object of the manifest


class SizeVaries(Exception):
    """A workspace's shape depends on these symbols, and the call's signature must come to include them all."""


@dataclass(frozen=True)
class Argument:
    """An array of one call. `subject` names it in errors."""

    param: Entry
    layout: Layout
    address: Slot
    subject: str
    is_absent: bool = False  # a gradient that the caller left out

    def entries(self, only_telling: bool = False) -> Iterator[tuple[str, Expression, int]]:
        """A stride that reaches no element tells nothing, so its symbol is better learnt from another array."""
        shape = self.layout.shape
        yield from (("shape", *pair) for pair in zip(self.param["shape"], shape, strict=True))
        for expression, stride, extent in zip(self.param.get("strides", ()), self.layout.strides, shape, strict=False):
            if not only_telling or (extent != 1 and 0 not in shape):
                yield "strides", expression, stride


def common_place(arguments: Sequence[Argument]) -> int | None:
    placed = [argument for argument in arguments if argument.layout.place is not None]
    for argument in placed:
        if argument.layout.place != placed[0].layout.place:
            raise ValueError(
                f"{argument.subject} is on {place_name(argument.layout.place)}, "
                f"but `{placed[0].param['name']}` is on {place_name(placed[0].layout.place)}"
            )
    return placed[0].layout.place if placed else None


def pairs_kept_apart(params: Iterable[Entry], variant: Entry) -> list[tuple[str, str, str]]:
    """The arrays that must share no element in a call of this variant, each pair with what to say if it does."""
    overwrote = "so it overwrote what the backward pass needs\nhint: have the kernel write to another array"
    summed = "and each 16-bit gradient is summed by itself\nhint: give each its own gradient, or use float32"
    kinds = (_overwritten_inputs(params, variant), overwrote), (variant.get("apart", ()), summed)
    return [(one, other, f"`{one}` overlaps `{other}`, {why}") for pairs, why in kinds for one, other in pairs]


def _overwritten_inputs(params: Iterable[Entry], variant: Entry) -> list[tuple[str, str]]:
    """For a backward variant, each array that the forward call wrote, paired with each other one that it reads.

    If such a pair overlaps, as in `square(a, a)`, the values that the gradient needs are gone.
    """
    if variant["direction"] != "backward":
        return []
    used = {tensor_map["array"] for launch in variant["launches"] for tensor_map in launch["tensor_maps"]}
    arguments = [argument for launch in variant["launches"] for argument in launch["arguments"]]
    used |= {argument["value"][1] for argument in arguments if argument["type"] == "pointer"}
    arrays = [param for param in params if param.get("kind") == "array"]  # a workspace has no kind
    inputs = [param for param in arrays if not (param.get("output") or "of" in param)]
    return [
        (written["name"], read["name"])
        for written in inputs
        for read in inputs
        if written.get("written") and read is not written and read["name"] in used
    ]


@dataclass
class Binding:
    device: Device
    scope: Scope
    arguments: dict[str, Argument] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # the parameter that gave each symbol its value

    def copy(self) -> Binding:
        return Binding(self.device, self.scope.copy(), dict(self.arguments), dict(self.origins))

    def add(self, arguments: Sequence[Argument], *, will_write: bool = True) -> None:
        for argument in arguments:
            self._check_alone(argument, will_write and argument.param.get("written", False))
            self._learn(argument, only_telling=True)
        for argument in arguments:
            self.add_unchecked(argument)
        for argument in arguments:
            for key, expression, value in argument.entries():
                # No stride of an empty array, or of an axis of extent 1, can be wrong.
                if fold(expression, self.scope) != value and not (key == "strides" and self._strides_fit(argument)):
                    raise ValueError(self._mismatch(argument, key))

    def add_unchecked(self, argument: Argument) -> None:
        name, layout = argument.param["name"], argument.layout
        self._learn(argument)
        self.scope.arrays[name] = Placement(argument.address, layout.footprint())
        self.arguments[name] = argument

    def _learn(self, argument: Argument, only_telling: bool = False) -> None:
        for _, expression, value in argument.entries(only_telling):
            if isinstance(expression, str) and expression not in self.scope.symbols:
                self.scope.symbols[expression], self.origins[expression] = value, argument.param["name"]

    def add_new(self, param: Entry, address: Slot, subject: str) -> Argument:
        """Lay out an output or a workspace."""
        shape = tuple(fold(extent, self.scope) for extent in param["shape"])
        if not all(map(is_known, shape)):
            raise SizeVaries(*(symbol for extent in param["shape"] for symbol in symbols_in(extent)))
        if min(shape, default=0) < 0:
            raise ValueError(f"{subject} cannot have the shape {self._explain(param['shape'])}")
        argument = Argument(
            param, Layout(param["dtype"], shape, dense_strides(shape), self.device.place), address, subject
        )
        self.add([argument])
        return argument

    def _check_alone(self, argument: Argument, will_write: bool) -> None:
        param, layout, subject = argument.param, argument.layout, argument.subject
        if layout.dtype != param["dtype"]:
            raise TypeError(f"{subject} has dtype {layout.dtype}, but must have {param['dtype']}")
        if len(layout.shape) != len(param["shape"]):
            raise ValueError(f"{subject} has shape {layout.shape}, but must have {len(param['shape'])} dimension(s)")
        if layout.place not in (None, self.device.place):
            where = (
                "the emulator, which needs host memory" if self.device.is_emulator else place_name(self.device.place)
            )
            hint = "\nhint: TILEC_DEVICE=emulator runs kernels on the CPU" if layout.place == HOST else ""
            raise ValueError(f"{subject} is on {place_name(layout.place)}, but the kernel runs on {where}{hint}")
        if will_write and not layout.writable:
            raise ValueError(f"{subject} is read-only, but the kernel writes to it")
        if will_write and 0 in layout.strides and 0 not in layout.shape:
            raise ValueError(
                f"{subject} repeats elements (its strides are {layout.strides}), but the kernel writes to it"
            )

    def _strides_fit(self, argument: Argument) -> bool:
        layout = argument.layout
        axes = zip(layout.shape, layout.strides, argument.param["strides"], strict=True)
        return 0 in layout.shape or all(size == 1 or fold(wanted, self.scope) == own for size, own, wanted in axes)

    def _mismatch(self, argument: Argument, key: str) -> str:
        message = f"{argument.subject} has {key} {getattr(argument.layout, key)}, but must have "
        message += self._explain(argument.param[key], argument.param["name"])
        return message + ("\nhint: pass a contiguous copy" if key == "strides" else "")

    def _explain(self, expressions: Sequence[Expression], own_name: str = "") -> str:
        """For example "(64, 16), as k = 64 in `a`"."""
        shown = [str(fold(expression, self.scope)) for expression in expressions]
        symbols = dict.fromkeys(symbol for expression in expressions for symbol in symbols_in(expression))
        reasons = [
            f"{symbol} = {self.scope.symbols[symbol]} in `{self.origins[symbol]}`"
            for symbol in symbols
            if self.origins.get(symbol, own_name) != own_name
        ]
        text = f"({', '.join(shown)}{',' * (len(shown) == 1)})"
        return f"{text}, as {' and '.join(reasons)}" if reasons else text


def bind_variant(
    dim: Sequence[int] | None, gradients: Mapping[str, Argument], variant: Entry, binding: Binding
) -> None:
    """Bind the symbols that belong to one variant: those of `dim=`, and of the gradients."""
    binding.scope.symbols.update(zip(variant.get("dim") or (), dim or (), strict=True))
    offered = [param["of"] for param in variant.get("gradients", ())]
    for name, given in gradients.items():
        if name not in offered and not given.is_absent:
            raise TypeError(f"{given.subject} is not computed by this backward pass, so it must be left out")
    for param in variant.get("gradients", ()):
        given = gradients[param["of"]]
        argument = Argument(param, given.layout, given.address, given.subject)
        if given.is_absent and not param["shape"]:
            raise ValueError(f"{given.subject} cannot be left out, as it has no axes\nhint: pass one that holds zero")
        if given.is_absent:
            binding.add_unchecked(argument)
            continue
        if given.layout.shape != (shape := binding.arguments[param["of"]].layout.shape):
            raise ValueError(f"{given.subject} has shape {given.layout.shape}, but must have {shape}")
        binding.add([argument])
