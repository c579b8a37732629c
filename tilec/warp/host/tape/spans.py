"""Strided sets of bytes, and a table that finds those which share a byte with another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tilec import runtime
from tilec.runtime.dtypes import ITEMSIZES

T = TypeVar("T")
MOST_WORK: Any = 10_000  # on one question of overlap; after that the answer is yes


class Span(NamedTuple):
    address: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes

    @staticmethod
    def of(array: runtime.Array) -> Span:
        size = ITEMSIZES[array.dtype]
        return Span(array.address, size, array.shape, tuple(size * stride for stride in array.strides))

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def repeats(self) -> bool:
        return any(extent > 1 and not stride for extent, stride in zip(self.shape, self.strides, strict=True))

    @property
    def bounds(self) -> tuple[int, int]:
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.address + low, self.address + high + self.itemsize

    def within(self, box: Sequence[range]) -> Span:
        """The part whose indices lie in these ranges."""
        axes = list(zip(box, self.strides, strict=True))
        start = self.address + sum(indices.start * stride for indices, stride in axes)
        strides = tuple(indices.step * stride for indices, stride in axes)
        return Span(start, self.itemsize, tuple(map(len, box)), strides)

    def overlaps(self, other: Span) -> bool:
        if not self.bytes or not other.bytes:
            return False
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        if high <= other_low or other_high <= low:
            return False
        try:
            return self == other or bool(np.shares_memory(self.on_host(), other.on_host(), MOST_WORK))
        except np.exceptions.TooHardError:
            return True

    def covers(self, other: Span) -> bool:
        """Whether it plainly holds every byte of the other."""
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        is_dense = high - low == self.bytes and not self.repeats
        return self == other or (is_dense and low <= other_low and other_high <= high)

    def on_host(self) -> Any:
        """A NumPy array of unsigned integers at this address. Making it reads no memory."""
        layout = {"typestr": f"<u{self.itemsize}", "shape": self.shape, "strides": self.strides}
        return np.asarray(SimpleNamespace(__array_interface__={"version": 3, "data": (self.address, False), **layout}))


class SpanMap(Generic[T]):
    """A dictionary by span. It may hold every row, or every column, of a long trajectory."""

    def __init__(self) -> None:
        self._values: dict[Span, T] = {}
        self._spans: list[Span] = []
        self._listed: set[Span] = set()
        self._outlines = np.empty((4, 4), np.int64)

    def __setitem__(self, span: Span, value: T) -> None:
        self._values[span] = value
        if span not in self._listed:
            if len(self._spans) == len(self._outlines):
                self._outlines = np.concatenate([self._outlines, self._outlines])
            self._outlines[len(self._spans)] = _outline(span)
            self._spans.append(span)
            self._listed.add(span)

    def __delitem__(self, span: Span) -> None:
        del self._values[span]

    def __len__(self) -> int:
        return len(self._values)

    def get(self, span: Span) -> T | None:
        return self._values.get(span)

    def overlapping(self, span: Span) -> list[T]:
        return [value for _, value in self.items_overlapping(span)]

    def items_overlapping(self, span: Span) -> list[tuple[Span, T]]:
        if not self._values:
            return []
        low, high, period, width = _outline(span)
        lows, highs, periods, widths = self._outlines[: len(self._spans)].T
        near = np.flatnonzero((lows < high) & (low < highs))
        if len(near) > 1:
            phases = (lows[near] - low) % period
            near = near[(periods[near] != period) | (phases < width) | (phases + widths[near] > period)]
        candidates = (self._spans[row] for row in near.tolist())
        return [(other, self._values[other]) for other in candidates if other in self._values and span.overlaps(other)]

    def __iter__(self) -> Iterator[T]:
        return iter(list(self._values.values()))


def _outline(span: Span) -> tuple[int, int, int, int]:
    """Its bounds; and that it fills no more than the first `width` bytes of every `period`."""
    low, high = span.bounds
    period, extent = max(((abs(s), n) for n, s in zip(span.shape, span.strides, strict=True) if n > 1), default=(1, 1))
    return low, high, period or 1, high - low - (extent - 1) * period
