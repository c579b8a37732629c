"""A bitonic network whose comparisons all happen within threads.

A step of the network compares the positions that differ in one bit. A thread that holds 2**e elements can do e such
steps alone, if those bits are the ones that number its slots. So the bits are cut into windows of e, with a layout for
each, and the elements change threads only between windows. For 1024 keys in 32 threads:

    window 0    slots: bits 0-4    threads: bits 5-9    the first five merges, and the last five steps of each other
    window 1    slots: bits 5-9    threads: bits 0-4    the steps before those

The merges that stay within a thread are Batcher's odd-even ones, which need a fifth fewer comparisons.

Keys become integers that order as they do. A run that must descend has its keys inverted, so every step ascends.
Positions ride along as floats, and are swapped by adding their difference: comparing and selecting keeps the integer
unit busy, and the floating-point one is otherwise idle.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilec import ir
from tilec.ir import Buffer, Builder, Digit, Expr, Layout, Scope, View, call, select

FEWEST_SLOT_BITS, MOST_SLOT_BITS = 3, 5
# Tiles are matrices of 32 columns, so that padding their rows can keep an exchange clear of bank conflicts.
ROW_BITS = 5
ROW = 1 << ROW_BITS
WHOLE_FLOATS = 0x4B000000  # the bits of 2.0**23, from which floats count in ones: adding it converts for free


def slot_bits(count: int, threads: int) -> int | None:
    """The size of a window; None if the keys are too few to be worth it, or too many for the threads' registers."""
    bits = (count - 1).bit_length()
    needed = max(FEWEST_SLOT_BITS, bits - ((threads & -threads).bit_length() - 1))
    return needed if bits > ROW_BITS and needed <= MOST_SLOT_BITS else None


@dataclass
class Window:
    held: range  # the bits that number the slots
    steps: range  # those of them that are compared here
    keys: Buffer
    order: Buffer


def order_in_registers(build: Builder, keys: View, threads: int, width: int) -> View:
    """The positions of the keys, from the least to the greatest."""
    network = _Network(build, keys, threads, width)
    lowest, *higher = network.windows
    for early in range(width):
        network.step(lowest, early)
        for bit in reversed(range(early)):
            network.step(lowest, bit, odd_even_run=2 << early)
    with build.loop(network.bits, "merge", start=width, no_gradient=True) as merge:
        network.turn_runs(merge)
        for window, below in reversed(list(zip(higher, network.windows, strict=False))):
            with build.when(merge >= window.steps.start):
                with build.when(merge < window.steps.stop):
                    network.move(lowest, window)
                for bit in reversed(window.steps):
                    with build.when(merge >= bit):
                        network.step(window, bit)
                network.move(window, below)
        for bit in reversed(lowest.steps):
            network.step(lowest, bit)
    # Through shared memory, so that the caller's tiles keep the layouts that suit their loads and stores.
    order = build.alloc("sorted_order", ir.i32, network.shape, Scope.SHARED)
    with build.parallel(network.shape, layout=network.layout(lowest), no_gradient=True) as at:
        build.store(order[at], ir.bitcast(lowest.order[at].load(), ir.i32) - WHOLE_FLOATS)
    positions = build.alloc("positions", ir.i32, keys.shape, Scope.FRAGMENT).whole()
    with build.parallel(keys.shape, no_gradient=True) as (i,):
        build.store(positions[i], order[i // ROW, i % ROW].load())
    return positions


class _Network:
    def __init__(self, build: Builder, keys: View, threads: int, width: int) -> None:
        self.build, self.threads, self.width, self.count = build, threads, width, keys.size
        self.bits = (self.count - 1).bit_length()
        self.shape = (1 << self.bits - ROW_BITS, ROW)
        dtype = ir.i64 if keys.dtype.size == 8 else ir.i32
        self.windows = [
            Window(
                range(min(low, self.bits - width), min(low + width, self.bits)),
                range(low, min(low + width, self.bits)),
                build.alloc("sort_keys", dtype, self.shape, Scope.FRAGMENT),
                build.alloc("sort_order", ir.f32, self.shape, Scope.FRAGMENT),
            )
            for low in range(0, self.bits, width)
        ]
        # Keys may start in any order, so each thread takes those that are cheapest to read.
        with build.parallel(self.shape, layout=self.layout(self.windows[0]), no_gradient=True) as at:
            run = self.run_of(at)
            position = build.let(at[1] % (1 << width) * (1 << self.bits - width) + run, "position")
            key = _as_integer(build.let(keys[call("min", position, self.count - 1)].load(), "key"), dtype)
            key = select(position < self.count, key, dtype.limits[1]) if self.is_padded else key
            self.store_turned(at, key, ir.bitcast(position + WHOLE_FLOATS, ir.f32), run & 1)

    def run_of(self, at: Sequence[Expr]) -> Expr:
        """Which of the first window's threads holds an element."""
        return at[0] * (ROW >> self.width) + at[1] // (1 << self.width)

    def layout(self, window: Window, without: int | None = None) -> Layout:
        """Of the tile; or with one bit left out, of the pairs that differ in it, as a vector."""

        def digit(bit: int) -> Digit:
            if without is not None:
                return Digit(2, 0, 1 << bit - (bit > without))
            return Digit(2, 1, 1 << bit) if bit < ROW_BITS else Digit(2, 0, 1 << bit - ROW_BITS)

        threads = [digit(bit) for bit in range(self.bits) if bit not in window.held]
        slots = [digit(bit) for bit in window.held if bit != without]
        shape = self.shape if without is None else (1 << self.bits - 1,)
        return Layout.of(shape, [*threads, Digit(self.threads >> len(threads))], slots)

    def turn_runs(self, merge: Expr) -> None:
        """Invert the runs that this merge makes descend, and restore those that the one before did."""
        window = self.windows[0]
        with self.build.parallel(self.shape, layout=self.layout(window), no_gradient=True) as at:
            run = self.run_of(at) >> merge - self.width
            self.store_turned(at, window.keys[at].load(), window.order[at].load(), (run >> 1 ^ run) & 1)

    def store_turned(self, at: Sequence[Expr], key: Expr, order: Expr, turned: Expr) -> None:
        window = self.windows[0]
        self.build.store(window.keys[*at], key ^ ir.cast(-turned, key.dtype))
        self.build.store(window.order[*at], select(turned > 0, -order, order) if self.is_padded else order)

    @property
    def is_padded(self) -> bool:
        """Padding may tie with the greatest key, and then only its position puts it last."""
        return self.count < 1 << self.bits

    def step(self, window: Window, bit: int, odd_even_run: int = 0) -> None:
        """Compare positions 2**bit apart: those that differ in that bit, or for an odd-even merge the other pairs."""
        build, layout, distance = self.build, self.layout(window, without=bit), 1 << bit
        with build.parallel(layout.shape, ["pair"], layout, no_gradient=True) as (pair,):
            low = pair // distance * 2 * distance + pair % distance
            high, is_compared = low + distance, ir.as_expr(True)
            if odd_even_run:
                start, offset = low // odd_even_run * odd_even_run, low % odd_even_run + 2 * distance
                low, high, is_compared = high, start + offset % odd_even_run, offset < odd_even_run
            with build.when(is_compared):
                self.compare(window, (low // ROW, low % ROW), (high // ROW, high % ROW))

    def compare(self, window: Window, here: tuple[Expr, Expr], there: tuple[Expr, Expr]) -> None:
        build = self.build
        key, other_key = (build.let(window.keys[at].load(), "key") for at in (here, there))
        gap = build.let(window.order[there].load() - window.order[here].load(), "gap")
        is_tied = call("and", call("eq", other_key, key), gap < 0) if self.is_padded else ir.FALSE
        with build.when(call("or", other_key < key, is_tied)):
            build.store(window.order[here], window.order[here].load() + gap)
            build.store(window.order[there], window.order[there].load() - gap)
        build.store(window.keys[here], call("min", key, other_key))
        build.store(window.keys[there], call("max", key, other_key))

    def move(self, source: Window, target: Window) -> None:
        with self.build.parallel(self.shape, layout=self.layout(target), no_gradient=True) as at:
            self.build.store(target.keys[at], source.keys[at].load())
            self.build.store(target.order[at], source.order[at].load())


def _as_integer(key: Expr, dtype: ir.DType) -> Expr:
    """A signed integer that orders as the key does, with NaN last."""
    lowest, highest = dtype.limits
    if key.dtype.is_float:
        bits = ir.bitcast(ir.cast(key, ir.f64 if dtype is ir.i64 else ir.f32), dtype)
        return select(call("isnan", key), highest, select(bits < 0, bits ^ highest, bits))
    is_full_unsigned = key.dtype.kind == "uint" and key.dtype.size == dtype.size
    return ir.bitcast(key, dtype) ^ lowest if is_full_unsigned else ir.cast(key, dtype)
