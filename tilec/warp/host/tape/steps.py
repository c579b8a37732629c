"""A step is one thing that writes to arrays. It says what it reaches, and how gradients pass back through it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from tilec import ir
from tilec.warp.host.strided import Strided
from tilec.warp.host.tape.regions import Region
from tilec.warp.host.tape.sums import Sums
from tilec.warp.host.tape.uses import Needs, Use, gradients_of, uses_of


class Step:
    """As it stands, a write from the host: the old values are gone, and their gradients with them."""

    stream: int | None = None
    is_launch = passes_gradients = clears = False

    def __init__(self, target: Strided, stream: int | None = None, *, clears: bool = False) -> None:
        self.arrays: list[Strided] = [target]
        self.written: list[Strided] = [target]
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

    def __init__(self, target: Strided, source: Strided, stream: int | None) -> None:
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

    def __init__(self, function: Callable[[], None], arrays: Sequence[Strided]) -> None:
        self.function, self.arrays, self.written = function, list(arrays), []

    @functools.cached_property
    def uses(self) -> list[Use]:
        return [use for value in self.arrays for use in uses_of(value, ir.Mode.READ)]

    def needs(self) -> Needs:
        return Needs(final=self.uses)

    def backward(self, sums: Sums, copies: Mapping[Region, Region]) -> None:
        sums.settle_all()
        self.function()
