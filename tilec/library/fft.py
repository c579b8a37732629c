"""The discrete Fourier transform of any length, by Stockham's algorithm.

A length is split into small radices, 192 = 16 * 4 * 3, with one pass for each. A pass joins `radix` finished transforms
of length `done` into one of length `done * radix`. Each butterfly reads its inputs `length / radix` apart and writes
its outputs `done` apart, into a second buffer, so the result comes out in order with no bit reversal. Here is the
second pass of 8 = 2 * 2 * 2, where `done` is 2:

    butterfly     0      1      2      3
    reads        0, 4   1, 5   2, 6   3, 7
    writes       0, 2   1, 3   4, 6   5, 7

A butterfly is worked out in registers. A prime radix too large for that is summed in a loop, one output at a time.
Every pass reads, and the last writes, at even distances. Where the threads divide those, each holds all its inputs in
registers. Only the results between passes then go through shared memory, and they can all take the same place.
"""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tilec import ir
from tilec.library.matrices import check_room, with_adjoint
from tilec.targets.target import WARP

REGISTER_RADICES = (16, 8, 4, 2, 3, 5, 7)
FEWEST_ALONG = 4  # threads with neighbouring numbers, so that their loads use whole sectors
MOST_HELD = 128  # floats, by one thread


class Complex(NamedTuple):
    real: ir.Expr
    imaginary: ir.Expr


class Deal(NamedTuple):
    """Threads take turns along time, and then along the signals of the batch."""

    along: int
    across: int

    def layout(self, shape: Sequence[int], time: int) -> ir.Layout:
        counts = {time: self.along} | ({time - 1: self.across} if time else {})
        rest = [ir.Digit(shape[axis] // counts.get(axis, 1), axis, counts.get(axis, 1)) for axis in range(len(shape))]
        return ir.Layout.of(shape, [ir.Digit(count, axis, 1) for axis, count in counts.items()], rest[::-1])


def fourier_transform(build: ir.Builder, signals: ir.View, threads: int = 0, *, inverse: bool = False) -> None:
    """Transform in place, without scaling. The last axis holds the two parts of a number; the one before is time."""
    check_room(build, "Fourier transform", _least_scratch(signals))
    deal = _deal(signals.shape, threads) if threads else None
    deal = deal if deal and deal.along * deal.across == threads else None

    def adjoint(build: ir.Builder, operands: ir.AdjointOperands) -> None:
        _transform(build, operands.output_gradients[0], operands.input_gradients[0], deal, 1 - 2 * inverse)

    with with_adjoint(build, (signals,), (signals,), adjoint):
        _transform(build, signals, signals, deal, 2 * inverse - 1)


def fourier_threads(shape: Sequence[int], threads: int) -> int:
    """The block that a transform would rather have than `threads`: one in which each has whole butterflies."""
    deal = _deal(shape, threads)
    return deal.along * deal.across if deal and deal.along * deal.across % WARP == 0 else threads


def _least_scratch(signals: ir.View) -> int:
    """In bytes, with any number of threads. A single butterfly needs none, and a sum in a loop needs it twice."""
    radices = _radices(length := signals.shape[-2])
    copies = 2 if not set(radices) <= set(REGISTER_RADICES) else len(radices) > 1
    return copies * signals.size // length * (length + length // 32) * signals.dtype.size


def _deal(shape: Sequence[int], threads: int) -> Deal | None:
    """The most of those threads that can each hold the inputs of their butterflies in every pass."""
    *_, rows, length, _ = 1, *shape
    radices = _radices(length)
    if len(radices) < 2 or not set(radices) <= set(REGISTER_RADICES):
        return None
    along = math.gcd(threads, *(length // radix for radix in radices))
    across = math.gcd(threads // along, rows)
    return Deal(along, across) if along >= FEWEST_ALONG and math.prod(shape) <= along * across * MOST_HELD else None


def _transform(build: ir.Builder, signals: ir.View, spectra: ir.View, deal: Deal | None, sign: int) -> None:
    *batch, length, _ = signals.shape

    def moved(source: ir.View, target: ir.View | None = None) -> ir.View:
        target = target or (_registers if deal else _planes)(build, signals)
        with build.parallel(signals.shape, layout=deal.layout(signals.shape, len(batch)) if deal else None) as at:
            build.store(target[at], source[at].load())
        return target

    source, done = signals, 1
    for radix in _radices(length):
        source = moved(source) if deal or done == 1 else source
        target = (_registers if deal and done * radix == length else _planes)(build, signals)
        run_pass = partial(_butterflies, deal=deal) if radix in REGISTER_RADICES else _direct_sums
        run_pass(build, source, target, radix, done, sign)
        source, done = target, done * radix
    moved(source, spectra)


def _registers(build: ir.Builder, signals: ir.View) -> ir.View:
    return build.alloc("numbers", signals.dtype, signals.shape, ir.Scope.FRAGMENT).whole()


def _radices(length: int) -> list[int]:
    radices = []
    for radix in (*REGISTER_RADICES, *range(11, math.isqrt(length) + 1, 2)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices + [length] * (length > 1)


def _planes(build: ir.Builder, signals: ir.View) -> ir.View:
    """Scratch like `signals`, with the two parts kept apart and a gap after each 32 numbers to spread the banks."""
    *batch, length, _ = signals.shape
    buffer = build.alloc("spectrum", signals.dtype, (2, *batch, length + length // 32), ir.Scope.SHARED)
    return buffer.view(signals.shape, lambda *at: (at[-1], *at[:-2], at[-2] + at[-2] // 32))


def _butterflies(
    build: ir.Builder, source: ir.View, target: ir.View, radix: int, done: int, sign: int, deal: Deal | None
) -> None:
    *batch, length, _ = source.shape
    count = length // radix
    layout = deal.layout((*batch, count), len(batch)) if deal else None
    with build.parallel((*batch, count), layout=layout) as (*row, butterfly):
        offset = build.let(butterfly % done, "offset")
        values = [_read(build, source[*row, butterfly + n * count]) for n in range(radix)]
        if done > 1:
            twiddles = {1: _root_of_unity(build, offset, sign * done * radix, source.dtype, 2 * math.pi / radix)}
            for n in range(2, radix):
                twiddles[n] = _multiply(build, twiddles[n // 2], twiddles[n - n // 2])
            values[1:] = [_multiply(build, values[n], twiddles[n]) for n in range(1, radix)]
        first = build.let((butterfly - offset) * radix + offset, "first")
        for n, value in enumerate(_small_transform(build, values, sign)):
            _write(build, target[*row, first + n * done], value)


def _direct_sums(build: ir.Builder, source: ir.View, target: ir.View, radix: int, done: int, sign: int) -> None:
    (*batch, length, _), joined = source.shape, done * radix
    with build.parallel((*batch, length)) as (*row, output):
        butterfly = build.let(output // joined * done + output % done, "butterfly")
        totals = [build.variable(name, ir.const(0, source.dtype)) for name in Complex._fields]
        with build.loop(radix, "n") as n:
            root = _root_of_unity(build, n * (output % joined) % joined, sign * joined, source.dtype)
            term = _multiply(build, _read(build, source[*row, butterfly + n * (length // radix)]), root)
            for total, part in zip(totals, term, strict=True):
                build.store(total, total.load() + part)
        _write(build, target[*row, output], Complex(*(total.load() for total in totals)))


def _small_transform(build: ir.Builder, values: list[Complex], sign: int) -> list[Complex]:
    """A transform of a few values: split into even and odd ones while that is possible, then by the definition."""
    count = len(values)

    def turned(value: Complex, steps: int) -> Complex:
        return _rotate(build, value, sign * steps % count, count)

    if count % 2:
        return [_sum(build, [turned(value, n * k) for n, value in enumerate(values)]) for k in range(count)]
    evens = _small_transform(build, values[0::2], sign)
    odds = [turned(odd, k) for k, odd in enumerate(_small_transform(build, values[1::2], sign))]
    pairs = list(zip(evens, odds, strict=True))
    sums = [_number(build, even.real + odd.real, even.imaginary + odd.imaginary) for even, odd in pairs]
    return sums + [_number(build, even.real - odd.real, even.imaginary - odd.imaginary) for even, odd in pairs]


def _rotate(build: ir.Builder, value: Complex, steps: int, per_turn: int) -> Complex:
    """Multiply by a constant root of unity. Quarter turns need no arithmetic."""
    if 4 * steps % per_turn == 0:
        for _ in range(4 * steps // per_turn):
            value = Complex(-value.imaginary, value.real)
        return value
    root, dtype = cmath.exp(2j * math.pi * steps / per_turn), value.real.dtype
    return _multiply(build, value, Complex(ir.const(root.real, dtype), ir.const(root.imag, dtype)))


def _root_of_unity(
    build: ir.Builder, steps: ir.Operand, per_turn: int, dtype: ir.DType, largest: float = 2 * math.pi
) -> Complex:
    angle = build.let(ir.cast(steps, dtype) * (2 * math.pi / per_turn), "angle")
    if largest <= math.pi / 2:
        return _number(build, *(_series(build, angle, largest, first) for first in (0, 1)))
    return _number(build, ir.call("cos", angle), ir.call("sin", angle))


def _series(build: ir.Builder, angle: ir.Expr, largest: float, first: int) -> ir.Expr:
    """The cosine or sine, by Taylor's series from the power `first`. A small angle needs no reduction."""
    least = 2.0 ** (-55 if angle.dtype is ir.f64 else -26)
    powers = itertools.takewhile(lambda n: largest**n / math.factorial(n) > least, itertools.count(first, 2))
    square, *terms = build.let(angle * angle, "square"), *((-1) ** (n // 2) / math.factorial(n) for n in powers)
    total: ir.Expr = ir.const(terms.pop(), angle.dtype)
    for term in reversed(terms):
        total = total * square + term
    return total * angle if first else total


def _multiply(build: ir.Builder, x: Complex, y: Complex) -> Complex:
    return _number(build, x.real * y.real - x.imaginary * y.imaginary, x.real * y.imaginary + x.imaginary * y.real)


def _sum(build: ir.Builder, terms: list[Complex]) -> Complex:
    return _number(build, *(sum(parts[1:], start=parts[0]) for parts in zip(*terms, strict=True)))


def _number(build: ir.Builder, real: ir.Expr, imaginary: ir.Expr) -> Complex:
    return Complex(build.let(real), build.let(imaginary))


def _read(build: ir.Builder, number: ir.View) -> Complex:
    return _number(build, number[0].load(), number[1].load())


def _write(build: ir.Builder, number: ir.View, value: Complex) -> None:
    build.store(number[0], value.real)
    build.store(number[1], value.imaginary)
