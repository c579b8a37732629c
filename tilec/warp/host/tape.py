"""`wp.Tape` records launches, and runs their backward passes last first.

A store consumes the gradient of what it overwrites, which is what makes a buffer that is written twice come out right.
Afterwards the tape puts back the gradients of the arrays that no launch reads, so that seeds can be read or reused.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilec import ir
from tilec.warp.host.arrays import array
from tilec.warp.host.creation import clone
from tilec.warp.values.composites import Composite
from tilec.warp.values.structs import Struct

if TYPE_CHECKING:
    from tilec.warp.host.launching import Launch

_active: Tape | None = None


def active_tape() -> Tape | None:
    return _active


class Tape:
    """Records the launches made inside `with tape:`."""

    def __init__(self) -> None:
        self.launches: list[Launch | Callable[[], None]] = []
        self._other_arrays: list[array] = []  # those of recorded functions

    def __enter__(self) -> Tape:
        global _active
        if _active is not None:
            raise RuntimeError("another tape is recording; tapes cannot be nested")
        _active = self
        return self

    def __exit__(self, *exception: object) -> None:
        global _active
        _active = None

    def record(self, launch: Launch) -> None:
        # Structs and vectors may be changed before the next launch, and the backward pass needs them as they were.
        launch.arguments = [_snapshot(argument) for argument in launch.arguments]
        self.launches.append(launch)

    def record_func(self, backward: Callable[[], None], arrays: Sequence[array]) -> None:
        """Have a Python function called at this point of the backward pass. It uses the gradients of `arrays`."""
        self.launches.append(backward)
        self._other_arrays += arrays

    @property
    def gradients(self) -> dict[array, array]:
        """The gradient of each recorded array that has one."""
        return {value: value.grad for value, _ in self._uses() if value.grad is not None}

    def backward(self, loss: array | None = None, grads: Mapping[array, array] | None = None) -> None:
        """Add to the gradients of the inputs. The seeds are 1 for `loss`, `grads`, and whatever `.grad` holds now."""
        global _active
        recording, _active = _active, None
        try:
            self._seed(loss, grads or {})
            kept = [(gradient, clone(gradient)) for gradient in self._final_gradients()]
            for step in reversed(self.launches):
                step() if callable(step) else _run_backward(step)
            for gradient, before in kept:
                gradient.assign(before)
        finally:
            _active = recording

    def zero(self) -> None:
        """Clear the gradient of every recorded array."""
        for gradient in self.gradients.values():
            gradient.zero_()

    def reset(self) -> None:
        """Clear the gradients, and forget the launches."""
        self.zero()
        self.launches, self._other_arrays = [], []

    def _seed(self, loss: array | None, grads: Mapping[array, array]) -> None:
        if loss is not None:
            if loss.capacity != loss.dtype._parts_[0].dtype.size or loss.grad is None:
                raise RuntimeError("the loss must be an array of one scalar, with requires_grad=True")
            loss.grad.fill_(1)
        for value, seed in grads.items():
            value.requires_grad = True
            assert value.grad is not None
            if seed.shape != value.shape:
                raise ValueError(f"a seed of shape {seed.shape} does not fit an array of shape {value.shape}")
            value.grad.assign(seed)

    def _uses(self) -> Iterator[tuple[array, set[ir.Mode]]]:
        for step in self.launches:
            yield from () if callable(step) else step.arrays()
        yield from ((value, {ir.Mode.UPDATE}) for value in self._other_arrays)

    def _final_gradients(self) -> list[array]:
        """The gradients of arrays that are stored to, and that share no memory with any array that is read."""
        uses = [(value.grad, modes) for value, modes in self._uses() if value.grad is not None]
        read = [_extent(gradient) for gradient, modes in uses if modes & {ir.Mode.READ, ir.Mode.UPDATE}]
        stored = dict.fromkeys(gradient for gradient, modes in uses if ir.Mode.WRITE in modes)
        return [gradient for gradient in stored if not any(_overlap(_extent(gradient), other) for other in read)]


def _run_backward(launch: Launch) -> None:
    if launch.kernel.option("enable_backward"):
        launch.backward()
    elif any(value.requires_grad for value, _ in launch.arrays()):
        message = f"the kernel `{launch.kernel.key}` has enable_backward=False, so no gradient passes through it"
        warnings.warn(message, stacklevel=3)


def _snapshot(argument: Any) -> Any:
    if isinstance(argument, Struct):
        return type(argument)(**{name: _snapshot(value) for name, value in vars(argument).items()})
    return type(argument)(argument) if isinstance(argument, Composite) else argument


def _extent(value: array) -> tuple[int, int]:
    reaches = [(extent - 1) * stride for extent, stride in zip(value.shape, value.strides, strict=True)]
    low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return value.ptr + low, value.ptr + high + value.dtype._layout_.itemsize


def _overlap(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return first[0] < second[1] and second[0] < first[1]
