"""The elements that a step reaches, and those that its backward pass reads."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilec import ir
from tilec.warp.host.strided import Strided
from tilec.warp.host.tape.regions import Region


@dataclass(frozen=True, eq=False)
class Use:
    """What a step does to one part of an array's elements, within a box of indices or everywhere."""

    value: Strided
    part: int
    mode: ir.Mode  # ATOMIC alone stands for an addition
    box: Sequence[range] | None = None

    @functools.cached_property
    def region(self) -> Region:
        return self.value.regions[self.part].within(self.box)

    @property
    def gradient(self) -> Region | None:
        """The same elements of whatever is the array's gradient now."""
        if self.value.grad is None or not self.value.dtype._parts_[self.part].dtype.is_float:
            return None
        return self.value.grad.regions[self.part].within(self.box)

    @property
    def whole(self) -> Use:
        """The same use, of the whole array."""
        return Use(self.value, self.part, self.mode)

    @property
    def writes(self) -> bool:
        return self.mode is not ir.Mode.READ

    @property
    def reads(self) -> bool:
        return ir.Mode.READ in self.mode

    @property
    def overwrites(self) -> bool:
        return ir.Mode.WRITE in self.mode


def uses_of(value: Strided, mode: ir.Mode) -> list[Use]:
    return [Use(value, part, mode) for part in range(len(value.regions))] if value.size else []


def gradients_of(uses: Iterable[Use]) -> Iterator[Region]:
    return (gradient for use in uses if (gradient := use.gradient) is not None)


class Needs(NamedTuple):
    """The values that a step's backward pass reads."""

    initial: Sequence[Use] = ()  # as they were before the step
    final: Sequence[Use] = ()  # as it left them
