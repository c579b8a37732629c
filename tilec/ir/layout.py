"""Layouts: which thread holds which element of a tile, and in which of its registers.

A layout writes thread and register as mixed-radix numbers, and says how far each digit moves along which axis.
Here 8 threads hold a 4x8 tile, in pairs of neighbours:

    t0 t0 t1 t1 t2 t2 t3 t3      threads:   4 steps of 2 along axis 1, then 2 steps of 1 along axis 0
    t4 t4 t5 t5 t6 t6 t7 t7      registers: 2 steps of 1 along axis 1, then 2 steps of 2 along axis 0
    t0 t0 t1 t1 t2 t2 t3 t3
    t4 t4 t5 t5 t6 t6 t7 t7

Extents need not be powers of two. The digits may reach past the end of an axis, and those places are padding. A thread
digit that moves along no axis replicates: summing the rows above leaves each sum in the four threads that shared the
row. The thread digits always cover the whole thread group. A "register" holds one element, however wide that is.
A parallel loop has a layout too, whose elements are iterations.

Digits run along axes, and not along a flat index, so that each axis is padded by itself and a reduction over a ragged
one only drops digits. A reshape is still free where the digits allow.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilec.ir.expr import Expr, all_of, call, const

Ints = NDArray[np.int64]


class Digit(NamedTuple):
    extent: int
    axis: int | None = None
    stride: int = 0


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    threads: tuple[Digit, ...]  # least significant first, and so are the registers
    registers: tuple[Digit, ...]

    @staticmethod
    def of(shape: Sequence[int], threads: Iterable[Digit], registers: Iterable[Digit] = ()) -> Layout:
        return Layout(tuple(shape), _tidy(threads), _tidy(registers))

    @staticmethod
    def per_thread(threads: int) -> Layout:
        """Thread `t` holds element `t`."""
        return Layout.of((threads,), [Digit(threads, 0, 1)])

    @property
    def thread_count(self) -> int:
        return math.prod(digit.extent for digit in self.threads)

    @property
    def register_count(self) -> int:
        return math.prod(digit.extent for digit in self.registers)

    @property
    def replicas(self) -> int:
        return math.prod(digit.extent for digit in self.threads if digit.axis is None)

    @property
    def is_padded(self) -> bool:
        return any(self.reach(axis) > extent for axis, extent in enumerate(self.shape))

    def reach(self, axis: int) -> int:
        """The extent of an axis with its padding."""
        digits = self.threads + self.registers
        return 1 + sum((digit.extent - 1) * digit.stride for digit in digits if digit.axis == axis)

    def coordinates(self, thread: Expr, register_digits: Sequence[Expr]) -> list[Expr]:
        """The element that a thread holds in the register with these digits."""
        position: list[Expr] = [const(0)] * len(self.shape)
        values = (*self.thread_digits(thread), *register_digits)
        for digit, value in sorted(zip(self.threads + self.registers, values, strict=True), key=lambda d: -d[0].stride):
            if digit.axis is not None:
                position[digit.axis] += value * digit.stride
        return position

    def thread_digits(self, thread: Expr) -> list[Expr]:
        return digit_values(thread, [digit.extent for digit in self.threads])

    def holds(self, position: Sequence[Expr]) -> Expr:
        """Whether a position from `coordinates` is an element, and not padding."""
        return all_of(position[axis] < extent for axis, extent in enumerate(self.shape) if self.reach(axis) > extent)

    def is_first_replica(self, thread: Expr) -> Expr:
        pairs = zip(self.threads, self.thread_digits(thread), strict=True)
        return all_of(call("eq", value, 0) for digit, value in pairs if digit.axis is None)

    @cached_property
    def table(self) -> Ints:
        """`table[axis, thread, register]` is a coordinate of the element held there."""
        table = np.zeros((len(self.shape), self.thread_count, self.register_count), np.int64)
        threads, registers = np.arange(self.thread_count)[:, None], np.arange(self.register_count)[None, :]
        for digits, index in ((self.threads, threads), (self.registers, registers)):
            for digit in digits:
                if digit.axis is not None:
                    table[digit.axis] += index % digit.extent * digit.stride
                index = index // digit.extent
        return table

    def without(self, axes: Sequence[int]) -> Layout:
        """The layout of a reduction over `axes`: the threads that shared them now hold replicas."""
        kept = [axis for axis in range(len(self.shape)) if axis not in axes]

        def moved(digit: Digit) -> Digit:
            return digit._replace(axis=kept.index(digit.axis)) if digit.axis in kept else Digit(digit.extent)

        registers = [moved(digit) for digit in self.registers if digit.axis in kept]
        return Layout.of([self.shape[axis] for axis in kept], map(moved, self.threads), registers)

    def __str__(self) -> str:
        def listed(digits: Sequence[Digit]) -> str:
            return " ".join(
                f"{d.extent}:copies" if d.axis is None else f"{d.extent}:{d.stride}@{d.axis}" for d in digits
            )

        return f"<threads {listed(self.threads)} | registers {listed(self.registers)}>"


def digit_values(number: Expr, extents: Sequence[int]) -> list[Expr]:
    """The digits of a number below the product of `extents`, least significant first."""
    values, below = [], 1
    for position, extent in enumerate(extents, start=1):
        values.append(number // below if position == len(extents) else number // below % extent)
        below *= extent
    return values


def _tidy(digits: Iterable[Digit]) -> tuple[Digit, ...]:
    """Drop unit digits and join those that continue one another, so that equal layouts compare equal."""
    result: list[Digit] = []
    for digit in digits:
        if digit.extent == 1:
            continue
        if result and result[-1].axis == digit.axis and result[-1].extent * result[-1].stride == digit.stride:
            digit = result[-1]._replace(extent=result.pop().extent * digit.extent)
        result.append(digit)
    return tuple(result)
