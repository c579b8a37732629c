"""A step is one thing that writes to arrays. It says what it reaches, and how gradients pass back through it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tilec import ir
from tilec.warp.host.tape.regions import Region

if TYPE_CHECKING:
    from tilec.warp.host.arrays import array
    from tilec.warp.host.tape.sums import Sums


@dataclass(frozen=True, eq=False)
class Use:
    """What a step does to one part of an array's elements, within a box of indices or everywhere."""

    value: array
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


def uses_of(value: array, mode: ir.Mode) -> list[Use]:
    return [Use(value, part, mode) for part in range(len(value.regions))] if value.size else []


def gradients_of(uses: Iterable[Use]) -> Iterator[Region]:
    return (gradient for use in uses if (gradient := use.gradient) is not None)


class Needs(NamedTuple):
    """The values that a step's backward pass reads."""

    initial: Sequence[Use] = ()  # as they were before the step
    final: Sequence[Use] = ()  # as it left them


class Step:
    """As it stands, a write from the host: the old values are gone, and their gradients with them."""

    stream: int | None = None
    is_launch = passes_gradients = clears = False

    def __init__(self, target: array, stream: int | None = None, *, clears: bool = False) -> None:
        self.arrays: list[array] = [target]
        self.written: list[array] = [target]
        self.stream, self.clears = stream, clears

    @functools.cached_property
    def uses(self) -> list[Use]:
        return uses_of(self.written[0], ir.Mode.WRITE)

    def needs(self) -> Needs:
        return Needs()

    def needs_now(self) -> Needs:
        """At the backward pass, by which time more arrays may have gradients."""
        return self.needs()

    def backward(self, sums: Sums, copies: Mapping[Region, Region]) -> None:
        """`copies` has the final values of the whole regions that have been put back to their initial ones."""
        for gradient in gradients_of(use for use in self.uses if use.overwrites):
            sums.settle(gradient)
            gradient.clear()


class Transfer(Step):
    """A copy between dense arrays on two devices."""

    passes_gradients = True

    def __init__(self, target: array, source: array, stream: int | None) -> None:
        super().__init__(target, stream)
        self.arrays.append(source)

    @functools.cached_property
    def uses(self) -> list[Use]:
        return uses_of(self.arrays[0], ir.Mode.WRITE) + uses_of(self.arrays[1], ir.Mode.READ)

    def backward(self, sums: Sums, copies: Mapping[Region, Region]) -> None:
        half = len(self.uses) // 2
        for target, source in zip(self.uses[:half], self.uses[half:], strict=True):
            if (seed := target.gradient) and (gradient := source.gradient):
                if seed.capture is not gradient.capture:
                    raise RuntimeError("a graph cannot capture the gradient of a copy between the CPU and a GPU")
                sums.settle(seed)
                arrived = Region.empty(gradient.device, gradient.dtype, gradient.span.shape)
                dense = seed.cloned()
                if seed.device.can_wait():
                    seed.device.native.synchronize()
                arrived.assign(dense)
                sums.target(gradient).add(arrived)
        super().backward(sums, copies)


class Callback(Step):
    """The user's own backward pass. It may read all of its arrays, and do anything to their gradients."""

    passes_gradients = True

    def __init__(self, function: Callable[[], None], arrays: Sequence[array]) -> None:
        self.function, self.arrays, self.written = function, list(arrays), []

    @functools.cached_property
    def uses(self) -> list[Use]:
        return [use for value in self.arrays for use in uses_of(value, ir.Mode.READ)]

    def needs(self) -> Needs:
        return Needs(final=self.uses)

    def backward(self, sums: Sums, copies: Mapping[Region, Region]) -> None:
        sums.settle_all()
        self.function()
