"""From a call's arguments to a scope for the manifest's expressions.

Only what C's types would settle is checked here: dtype, rank, device and whether an array may be written. The manifest
has the other checks.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..arrays.views import Layout, dense_strides
from ..device import HOST, Device, place_name
from ..dtypes import PAIRS_OF
from ..manifest.entries import Entry
from ..manifest.expressions import Expression, Placement, Scope, culprits, fold, is_known, symbols_in


class SizeVaries(Exception):
    """A workspace's shape depends on these symbols, and the call's signature must come to include them all."""


@dataclass(frozen=True)
class Argument:
    """An array of one call. `subject` names it in errors."""

    param: Entry
    layout: Layout
    address: Expression
    subject: str
    is_given: bool = True  # a gradient may be left out


class OpenCheck(NamedTuple):
    """One that depends on a call's values, and not on its signature alone. `refusal` raises its error."""

    condition: Expression
    refusal: Expression

    def enforced(self) -> Expression:
        return ["or", self.condition, self.refusal]


def common_place(arguments: Sequence[Argument]) -> int | None:
    placed = [argument for argument in arguments if argument.layout.place is not None]
    for argument in placed:
        if argument.layout.place != placed[0].layout.place:
            raise ValueError(
                f"{argument.subject} is on {place_name(argument.layout.place)}, "
                f"but `{placed[0].param['name']}` is on {place_name(placed[0].layout.place)}"
            )
    return placed[0].layout.place if placed else None


@dataclass
class Binding:
    name: str  # of the kernel
    device: Device
    direction: str
    dim: tuple[int, ...] | None
    scope: Scope
    layouts: dict[str, Layout] = field(default_factory=dict)

    def copy(self) -> Binding:
        return replace(self, scope=self.scope.copy(), layouts=dict(self.layouts))

    def add(self, argument: Argument, will_write: bool) -> None:
        param, layout, subject = argument.param, argument.layout, argument.subject
        if "packs" in param:
            if layout.dtype not in ("uint8", "int8", PAIRS_OF[param["packs"]]):
                wanted = f"two {param['packs']} in each byte, as uint8 or {PAIRS_OF[param['packs']].lstrip('u')}"
                raise TypeError(f"{subject} has dtype {layout.dtype}, but must have {wanted}")
            layout = layout._replace(dtype=param["dtype"])
        if layout.dtype != param["dtype"]:
            raise TypeError(f"{subject} has dtype {layout.dtype}, but must have {param['dtype']}")
        if len(layout.shape) != len(param["shape"]):
            raise ValueError(f"{subject} has shape {layout.shape}, but must have {len(param['shape'])} dimension(s)")
        if layout.place not in (None, self.device.place):
            on_emulator = "the emulator, which needs host memory"
            where = on_emulator if self.device.is_emulator else place_name(self.device.place)
            hint = "\nhint: TILEC_DEVICE=emulator runs kernels on the CPU" if layout.place == HOST else ""
            raise ValueError(f"{subject} is on {place_name(layout.place)}, but the kernel runs on {where}{hint}")
        if will_write and not layout.writable:
            raise ValueError(f"{subject} is read-only, but the kernel writes to it")
        self.layouts[param["name"]] = layout
        self.scope.arrays[param["name"]] = Placement(argument.address, layout.footprint(), argument.is_given)

    def add_gradients(self, params: Sequence[Entry], gradients: Mapping[str, Argument]) -> None:
        """`gradients` has one for each array, by the array's name."""
        computed = {param["of"]: param for param in params}
        for name, gradient in gradients.items():
            if param := computed.get(name):
                self.add(replace(gradient, param=param), param["written"])
            elif gradient.is_given:
                raise TypeError(f"{gradient.subject} is not computed by this backward pass, so it must be left out")

    def lay_out(self, param: Entry, address: Expression) -> Layout:
        """Add an output or a workspace."""
        shape = tuple(fold(extent, self.scope) for extent in param["shape"])
        if not all(map(is_known, shape)):
            raise SizeVaries(*(symbol for extent in param["shape"] for symbol in symbols_in(extent)))
        layout = self.layouts[param["name"]] = Layout(param["dtype"], shape, dense_strides(shape), self.device.place)
        self.scope.arrays[param["name"]] = Placement(address, layout.footprint())
        return layout

    def before_allocating(self, workspaces: Iterable[Entry]) -> Scope:
        """The scope of a variant's `requires`."""
        binding = self.copy()
        for workspace in workspaces:
            binding.lay_out(workspace, address=0)
        return binding.scope

    def check(self, checks: Iterable[Entry]) -> list[OpenCheck]:
        """Raise for the first that the signature alone fails, and give those that it does not settle."""
        remaining = []
        for check in checks:
            condition = fold(check["condition"], self.scope)
            if is_known(condition) and condition:
                continue
            refuse, *values = refusal = self._refusal(check)
            if all(map(is_known, [condition, *values])):
                refuse(*values)
            remaining.append(OpenCheck(condition, refusal))
        return remaining

    def _refusal(self, check: Entry) -> Expression:
        def refuse(*values: Any) -> None:
            raise ValueError(f"{self.name}: {check['message'].format(*values)}")

        match check["condition"]:
            case ["apart", groups, written]:
                return [lambda names: refuse(*names), culprits(groups, written, self.scope)]
        return [refuse, *(fold(value, self.scope) for value in check["values"])]
