"""A bitonic network whose comparisons all happen within threads.

A step of the network compares the positions that differ in one bit. A thread that holds 2**e elements can do e such
steps alone, if those bits are the ones that number its registers. So the bits are cut into windows of e, and the
elements change threads only between windows. For 1024 keys in 32 threads:

    window 0    registers: bits 0-4    threads: bits 5-9    the first five merges, and the last five steps of each other
    window 1    registers: bits 5-9    threads: bits 0-4    the steps before those

The merges that stay within a thread are Batcher's odd-even ones, which need a fifth fewer comparisons. The others use
one copy of the steps for every window, since fetching instructions limits a longer program.

Keys become integers that order as they do. A run that must descend has its keys inverted, so every step ascends.
Positions ride along as floats, and are swapped by adding their difference: comparing and selecting keeps the integer
unit busy, and the floating-point one is otherwise idle.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.targets.target import WARP

FEWEST_REGISTER_BITS, MOST_REGISTER_BITS = 3, 5
# Tiles are matrices of 32 columns, so that padding their rows can keep an exchange clear of bank conflicts.
ROW_BITS = 5
ROW = 1 << ROW_BITS
WHOLE_FLOATS = 0x4B000000  # the bits of 2.0**23, from which floats count in ones: adding it converts for free


def register_bits(count: int, threads: int) -> int | None:
    """The size of a window; None if the keys are too few to be worth it, or too many for the threads' registers."""
    bits = (count - 1).bit_length()
    needed = max(FEWEST_REGISTER_BITS, bits - ((threads & -threads).bit_length() - 1))
    return needed if bits > ROW_BITS and needed <= MOST_REGISTER_BITS else None


def fewest_threads(count: int) -> int:
    """The smallest block that sorts so many keys in registers."""
    return max(WARP, 1 << (count - 1).bit_length() >> MOST_REGISTER_BITS)


def order_in_registers(build: ir.Builder, keys: ir.View, threads: int, width: int) -> ir.View:
    """The positions of the keys, from the least to the greatest."""
    network = _Network(build, keys, threads, width)
    for early in range(width):
        network.step(early)
        for bit in reversed(range(early)):
            network.step(bit, odd_even_run=2 << early)
    with build.loop(network.bits, "merge", start=width, no_gradient=True, unroll=False) as merge:
        network.turn_runs(merge)
        highest = merge // width
        with build.loop(highest + 1, "turn", no_gradient=True, unroll=False) as sweep:
            window = build.let(highest - sweep, "window")
            network.move(ir.select(sweep > 0, window + 1, 0), window)
            lowest_held = ir.call("min", window * width, network.bits - width)
            for bit in reversed(range(width)):
                with build.when(ir.call("and", window * width <= lowest_held + bit, lowest_held + bit <= merge)):
                    network.step(bit)
    # Through shared memory, so that the caller's tiles keep the layouts that suit their loads and stores.
    order = build.alloc("sorted_order", ir.i32, network.shape, ir.Scope.SHARED)
    with network.each_element() as at:
        build.store(order[at], ir.bitcast(network.order[at].load(), ir.i32) - WHOLE_FLOATS)
    positions = build.alloc("positions", ir.i32, keys.shape, ir.Scope.FRAGMENT).whole()
    with build.parallel(keys.shape, no_gradient=True) as (i,):
        build.store(positions[i], order[i // ROW, i % ROW].load())
    return positions


class _Network:
    """Keys and their first positions. An element's place is its thread's number times 2**width, plus its register."""

    def __init__(self, build: ir.Builder, keys: ir.View, threads: int, width: int) -> None:
        self.build, self.threads, self.width, self.count = build, threads, width, keys.size
        self.bits = (self.count - 1).bit_length()
        self.shape = (1 << self.bits - ROW_BITS, ROW)
        dtype = ir.i64 if keys.dtype.size == 8 else ir.i32
        self.keys = build.alloc("sort_keys", dtype, self.shape, ir.Scope.FRAGMENT)
        self.order = build.alloc("sort_order", ir.f32, self.shape, ir.Scope.FRAGMENT)
        # Keys may start in any order, so each thread takes those that are cheapest to read.
        with self.each_element() as at:
            register, run, vector = at[1] % (1 << width), self.run_of(at), min(4, VECTOR_BYTES // keys.dtype.size)
            position = (register // vector * (1 << self.bits - width) + run) * vector + register % vector
            source = keys[ir.call("min", position, self.count - 1) if self.is_padded else position]
            key = _as_integer(build.let(source.load(), "key"), dtype)
            key = ir.select(position < self.count, key, dtype.limits[1]) if self.is_padded else key
            self.store_turned(at, key, ir.bitcast(position + WHOLE_FLOATS, ir.f32), run & 1)

    @property
    def is_padded(self) -> bool:
        """Padding may tie with the greatest key, and then only its position puts it last."""
        return self.count < 1 << self.bits

    def each_element(self) -> AbstractContextManager[tuple[ir.Var, ...]]:
        return self.build.parallel(self.shape, layout=self.layout(), no_gradient=True)

    def run_of(self, at: Sequence[ir.Expr]) -> ir.Expr:
        """Which thread holds an element."""
        return at[0] * (ROW >> self.width) + at[1] // (1 << self.width)

    def layout(self, without: int | None = None) -> ir.Layout:
        """Of the tile; or with one bit of the register left out, of the pairs that differ in it, as a vector."""

        def digit(bit: int) -> ir.Digit:
            if without is not None:
                return ir.Digit(2, 0, 1 << bit - (bit > without))
            return ir.Digit(2, 1, 1 << bit) if bit < ROW_BITS else ir.Digit(2, 0, 1 << bit - ROW_BITS)

        threads = [digit(bit) for bit in range(self.width, self.bits)]
        registers = [digit(bit) for bit in range(self.width) if bit != without]
        shape = self.shape if without is None else (1 << self.bits - 1,)
        return ir.Layout.of(shape, [*threads, ir.Digit(self.threads >> len(threads))], registers)

    def turn_runs(self, merge: ir.Expr) -> None:
        """Invert the runs that this merge makes descend, and restore those that the one before did."""
        with self.each_element() as at:
            run = self.run_of(at) >> merge - self.width
            self.store_turned(at, self.keys[at].load(), self.order[at].load(), (run >> 1 ^ run) & 1)

    def store_turned(self, at: Sequence[ir.Expr], key: ir.Expr, order: ir.Expr, turned: ir.Expr) -> None:
        self.build.store(self.keys[*at], key ^ ir.cast(-turned, key.dtype))
        self.build.store(self.order[*at], ir.select(turned > 0, -order, order) if self.is_padded else order)

    def step(self, bit: int, odd_even_run: int = 0) -> None:
        """Compare registers 2**bit apart: those that differ in that bit, or for an odd-even merge the other pairs."""
        build, layout, distance = self.build, self.layout(without=bit), 1 << bit
        with build.parallel(layout.shape, ["pair"], layout, no_gradient=True) as (pair,):
            low = pair // distance * 2 * distance + pair % distance
            high, is_compared = low + distance, ir.as_expr(True)
            if odd_even_run:
                start, offset = low // odd_even_run * odd_even_run, low % odd_even_run + 2 * distance
                low, high, is_compared = high, start + offset % odd_even_run, offset < odd_even_run
            with build.when(is_compared):
                self.compare((low // ROW, low % ROW), (high // ROW, high % ROW))

    def compare(self, here: tuple[ir.Expr, ir.Expr], there: tuple[ir.Expr, ir.Expr]) -> None:
        build = self.build
        key, other_key = (build.let(self.keys[at].load(), "key") for at in (here, there))
        gap = build.let(self.order[there].load() - self.order[here].load(), "gap")
        is_tied = ir.call("and", ir.call("eq", other_key, key), gap < 0) if self.is_padded else ir.FALSE
        with build.when(ir.call("or", other_key < key, is_tied)):
            build.store(self.order[here], self.order[here].load() + gap)
            build.store(self.order[there], self.order[there].load() - gap)
        build.store(self.keys[here], ir.call("min", key, other_key))
        build.store(self.keys[there], ir.call("max", key, other_key))

    def move(self, source: ir.Expr, target: ir.Expr) -> None:
        """Go from the lowest window to any other, or from one to the one below. Equal moves share their code."""
        build, tiles = self.build, (self.keys, self.order)
        moves: dict[tuple[int, ...], ir.Expr] = {}
        for window in range(1, -(-self.bits // self.width)):
            for old, new in ((0, window), (window, window - 1)):
                origins = tuple(map(self.bits_in(old).index, self.bits_in(new)))
                is_due = ir.call("and", ir.call("eq", source, old), ir.call("eq", target, new))
                moves[origins] = ir.call("or", moves[origins], is_due) if origins in moves else is_due
        passed = [build.alloc(f"{tile.name}_exchange", tile.dtype, self.shape, ir.Scope.SHARED) for tile in tiles]
        with self.each_element() as at:
            for tile, shared in zip(tiles, passed, strict=True):
                build.store(shared[at], tile[at].load())
        for origins, is_due in moves.items():
            with build.when(is_due if len(moves) > 1 else ir.TRUE), self.each_element() as at:
                for tile, shared in zip(tiles, passed, strict=True):
                    build.store(tile[at], shared[_with_bits_moved(at, origins)].load())

    def bits_in(self, window: int) -> list[int]:
        """Which bit of an element's position each bit of its place stands for."""
        low = min(window * self.width, self.bits - self.width)
        return sorted(range(self.bits), key=lambda bit: not low <= bit < low + self.width)


def _with_bits_moved(at: Sequence[ir.Expr], origins: Sequence[int]) -> tuple[ir.Expr, ...]:
    """The row and column of the place whose bit `origins[n]` is bit n of this one. Neighbouring bits move together."""

    def route(bit: int) -> tuple[bool, bool, int]:
        return bit < ROW_BITS, origins[bit] < ROW_BITS, origins[bit] - bit

    def value(bit: int) -> int:
        return 1 << (bit if bit < ROW_BITS else bit - ROW_BITS)

    moved: list[ir.Expr] = [ir.const(0), ir.const(0)]
    for (axis, new_axis, _), group in itertools.groupby(range(len(origins)), route):
        bits = list(group)
        moved[new_axis] += at[axis] // value(bits[0]) % (1 << len(bits)) * value(origins[bits[0]])
    return tuple(moved)


def _as_integer(key: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """A signed integer that orders as the key does, with NaN last."""
    lowest, highest = dtype.limits
    if key.dtype.is_float:
        bits = ir.bitcast(ir.cast(key, ir.f64 if dtype is ir.i64 else ir.f32), dtype)
        return ir.select(ir.call("isnan", key), highest, ir.select(bits < 0, bits ^ highest, bits))
    is_full_unsigned = key.dtype.kind == "uint" and key.dtype.size == dtype.size
    return ir.bitcast(key, dtype) ^ lowest if is_full_unsigned else ir.cast(key, dtype)
