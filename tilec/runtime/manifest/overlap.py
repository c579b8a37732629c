"""Which strided arrays may share a byte.

Two are apart if their spans are, or if they take different parts of every row, as `x[:, :4]` and `x[:, 4:]` do, and
the fields of an array of structs. Any other pair counts as overlapping.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Footprint(NamedTuple):
    """The bytes of an array, counted from its first element."""

    axes: tuple[tuple[int, int], ...]  # each extent, with its stride in bytes
    itemsize: int

    def span(self) -> tuple[int, int]:
        if any(extent == 0 for extent, _ in self.axes):
            return 0, 0
        reaches = [(extent - 1) * stride for extent, stride in self.axes]
        return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + self.itemsize

    def within_row(self, pitch: int) -> tuple[int, int]:
        """A stride that is a multiple of the pitch leads to the same place in another row."""
        return Footprint(tuple(axis for axis in self.axes if axis[1] % pitch != 0), self.itemsize).span()


def are_apart(first: Footprint, second: Footprint, distance: int) -> bool:
    """`distance` is from the first element of `first` to that of `second`."""
    (start, end), (other_start, other_end) = first.span(), second.span()
    if start == end or other_start == other_end or not start - other_end < distance < end - other_start:
        return True
    for pitch in (abs(stride) for _, stride in (*first.axes, *second.axes) if stride != 0):
        (start, end), (other_start, other_end) = first.within_row(pitch), second.within_row(pitch)
        if end - start <= (distance + other_start - start) % pitch <= pitch - (other_end - other_start):
            return True
    return False


class Region(NamedTuple):
    """An array among others. Two that are of one group, or are both only read, may overlap as they like."""

    name: str
    footprint: Footprint
    group: int
    is_written: bool
    start: int
    end: int

    @staticmethod
    def of(name: str, footprint: Footprint, group: int, is_written: bool) -> Region:
        return Region(name, footprint, group, is_written, *footprint.span())


def overlapping_pairs(regions: Sequence[Region], addresses: Sequence[int]) -> Iterator[tuple[str, str]]:
    """Each pair that may not overlap and does, with a written one first.

    The spans are sorted once. Only those that begin before an earlier one has ended get the strided test.
    """
    placed = zip(regions, addresses, strict=True)
    spans = sorted((address + region.start, address + region.end, address, region) for region, address in placed)
    begun: list[tuple[int, int, Region]] = []
    for start, end, address, region in spans:
        begun = begun and [earlier for earlier in begun if earlier[0] > start]
        for _, other_address, other in begun:
            matters = other.group != region.group and (other.is_written or region.is_written)
            if matters and not are_apart(other.footprint, region.footprint, address - other_address):
                yield (other.name, region.name) if other.is_written else (region.name, other.name)
        begun.append((end, address, region))
