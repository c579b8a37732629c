"""A bitonic network for 32-bit words, whose comparisons all happen within threads.

A step of the network compares the places that differ in one bit. A thread that holds 2**e words can do e such steps
alone, if those bits are the ones that number its registers. So the bits are cut into windows of e, and the words change
threads only between windows. For 1024 words in 32 threads:

    window 0    registers: bits 0-4    threads: bits 5-9    the first five merges, and the last five steps of each other
    window 1    registers: bits 5-9    threads: bits 0-4    the steps before those

The merges that stay within a thread are Batcher's odd-even ones, which need a fifth fewer comparisons. The others use
one copy of each window's steps, since fetching instructions limits a longer program. A run that must descend
has its words inverted, so every step ascends.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from tilec import ir
from tilec.targets.target import WARP

GAP = 4  # words after each row in shared memory, so that threads which take a row each meet no bank conflicts


class Network:
    """It has 2**bits words. Sorted, each thread holds 2**width neighbours; further threads hold copies."""

    def __init__(self, build: ir.Builder, bits: int, width: int, threads: int) -> None:
        self.build, self.bits, self.width, self.shape = build, bits, width, (1 << bits - width, 1 << width)
        self.threads = [ir.Digit(self.shape[0], 0, 1), ir.Digit(threads // self.shape[0])]
        self.words, self.row = self.fragment("words", ir.u32), max(WARP, 1 << width)
        self.exchange = build.alloc("exchange", ir.i32, ((1 << bits) // self.row, self.row + GAP), ir.Scope.SHARED)

    def fragment(self, name: str, dtype: ir.DType) -> ir.Buffer:
        return self.build.alloc(f"sort_{name}", dtype, self.shape, ir.Scope.FRAGMENT)

    def each_word(self, held: int = 0) -> AbstractContextManager[tuple[ir.Var, ...]]:
        """A loop over the threads, and over each one's words or as many other things."""
        shape = self.shape[0], held or self.shape[1]
        layout = ir.Layout.of(shape, self.threads, [ir.Digit(shape[1], 1, 1)])
        return self.build.parallel(shape, ["owner", "n"], layout, no_gradient=True)

    def each_thread(self) -> AbstractContextManager[tuple[ir.Var, ...]]:
        layout = ir.Layout.of(self.shape[:1], self.threads)
        return self.build.parallel(self.shape[:1], ["owner"], layout, no_gradient=True)

    def passed(self, place: ir.Expr) -> ir.View:
        return self.exchange[place // self.row, place % self.row]

    def set_aside(self, tile: ir.Buffer, window: int = 0) -> None:
        """Put a fragment where `passed` finds it."""
        with self.each_word() as at:
            self.build.store(self.passed(self._place(at, window)), ir.bitcast(tile[at].load(), ir.i32))

    def sort(self) -> None:
        build, width = self.build, self.width
        self._invert_where(lambda owner: owner)
        for early in range(width):
            self._step(early)
            for bit in reversed(range(early)):
                self._step(bit, odd_even_run=2 << early)
        with build.loop(self.bits, "merge", start=width, no_gradient=True, unroll=False) as merge:
            # Invert the runs that this merge makes descend, and restore those that the one before did.
            self._invert_where(lambda owner: (owner >> 1 ^ owner) >> merge - width)
            self.set_aside(self.words)
            for window in reversed(range(-(-self.bits // width))):
                with build.when(merge >= window * width if window > 1 else ir.TRUE):
                    self._visit(window, merge)

    def _visit(self, window: int, merge: ir.Expr) -> None:
        """Take the words that a window brings together, and do its steps. Only the lowest keeps them."""
        build, first = self.build, window * self.width
        with self.each_word() as at:
            build.store(self.words[at], ir.bitcast(self.passed(self._place(at, window)).load(), ir.u32))
        for bit in reversed(range(first, min(first + self.width, self.bits))):
            with build.when(merge >= bit if window and bit > first else ir.TRUE):
                self._step(bit - min(first, self.bits - self.width))
        if window:
            self.set_aside(self.words, window)

    def _invert_where(self, is_odd: Callable[[ir.Expr], ir.Expr]) -> None:
        """By multiplying, since the comparisons keep the unit for bitwise operations busy."""
        with self.each_word() as at:
            flips = ir.cast(is_odd(at[0]) & 1, ir.u32)
            self.build.store(self.words[at], self.words[at].load() * (1 - 2 * flips) - flips)

    def _step(self, bit: int, odd_even_run: int = 0) -> None:
        """Compare registers 2**bit apart: those that differ in that bit, or for an odd-even merge the other pairs."""
        build, distance = self.build, 1 << bit
        with self.each_word(self.shape[1] // 2) as (owner, pair):
            low = pair // distance * 2 * distance + pair % distance
            high, is_compared = low + distance, ir.as_expr(True)
            if odd_even_run:
                start, offset = low // odd_even_run * odd_even_run, low % odd_even_run + 2 * distance
                low, high, is_compared = high, start + offset % odd_even_run, offset < odd_even_run
            with build.when(is_compared):
                places = self.words[owner, low], self.words[owner, high]
                one, other = (build.let(place.load(), "word") for place in places)
                for place, which in zip(places, ("min", "max"), strict=True):
                    build.store(place, ir.call(which, one, other))

    def _place(self, at: Sequence[ir.Expr], window: int) -> ir.Expr:
        (owner, register), below = at, 1 << min(window * self.width, self.bits - self.width)
        return (owner // below * self.shape[1] + register) * below + owner % below
