"""The layout for a loop that nothing else constrains: neighbouring threads take neighbouring vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tilec import ir
from tilec.analysis.linear import divisors

FEWEST_NEIGHBOURS = 8  # threads along the contiguous axis, so that they use whole cache lines


def striped(
    shape: Sequence[int], threads: int, vector: int = 1, inner: int | None = None, keep_vector: bool = False
) -> ir.Layout:
    """Each thread takes up to `vector` neighbours along axis `inner` (the last). Threads left over hold replicas.

    For 6x200, 128 threads and vectors of 4: 64 threads cover a row with 14 to spare, and each holds 3 vectors, 2 rows
    apart. A small tile gets shorter vectors, so that more threads have work, unless `keep_vector`.
    """
    if not shape:
        return ir.Layout.of((), [ir.Digit(threads)])
    inner = len(shape) - 1 if inner is None else inner
    vector = math.gcd(vector, shape[inner])
    while vector > 1 and not keep_vector and math.prod(shape) < threads * vector // 2 + 1:
        vector //= 2
    order = [inner, *(axis for axis in reversed(range(len(shape))) if axis != inner)]
    extents = [shape[inner] // vector, *(shape[axis] for axis in order[1:])]

    def vectors(split: tuple[int, ...]) -> list[int]:
        return [-(-extent // count) for extent, count in zip(extents, split, strict=True)]

    def cost(split: tuple[int, ...]) -> tuple[int, ...]:
        return split[0] < min(FEWEST_NEIGHBOURS, extents[0]), math.prod(vectors(split)), *(-count for count in split)

    split = min(_splits(extents, threads), key=cost)
    units = [vector, *[1] * len(order[1:])]
    thread_digits = [ir.Digit(count, axis, unit) for count, axis, unit in zip(split, order, units, strict=True)]
    repeats = zip(vectors(split), thread_digits, strict=True)
    register_digits = [ir.Digit(count, digit.axis, digit.extent * digit.stride) for count, digit in repeats]
    replicas = ir.Digit(threads // math.prod(split))
    return ir.Layout.of(shape, [*thread_digits, replicas], [ir.Digit(vector, inner, 1), *register_digits])


def with_adjacent(layout: ir.Layout, axis: int, most: int) -> ir.Layout:
    """A striped layout, in which each thread's vectors follow each other along a second axis, up to `most` together."""
    count = math.gcd(most, math.prod(digit.extent for digit in layout.registers if digit.axis == axis))
    if count == 1 or layout.registers[0].axis == axis:
        return layout
    threads = [d._replace(stride=d.stride * count) if d.axis == axis else d for d in layout.threads]
    vector, *rest = (
        ir.Digit(d.extent // count, axis, d.stride * count) if d.axis == axis else d for d in layout.registers
    )
    return ir.Layout.of(layout.shape, threads, [vector, ir.Digit(count, axis, 1), *rest])


def _splits(extents: Sequence[int], threads: int) -> Iterator[tuple[int, ...]]:
    """The ways to deal threads to the axes, giving none more than it takes to cover it."""
    if not extents:
        yield ()
        return
    for count in divisors(threads):
        yield from ((count, *rest) for rest in _splits(extents[1:], threads // count))
        if count >= extents[0]:
            return
