"""Tapes in global memory, for the states of a loop that are too many or too large to keep on the chip.

Each block has a slot of a workspace. There are only a few slots for each multiprocessor, so that the workspace does not
grow with the grid. A larger grid becomes a loop, which passes over the slots to and fro to even out their work:

                                                block slot
    block row                                     for row in slot, 2 * slots - 1 - slot, 2 * slots + slot, ...
      for i in range(n): tape[i] = state   =>       for i in range(n): workspace[slot * length + i] = state

A tape's length only follows a guess at its loop's. A loop that outruns it is undone in several segments.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.uniformity import Uniformity
from tilec.autodiff.effects import is_local
from tilec.autodiff.gradients import each_element

WORKSPACE_BYTES = 512 << 20
SLOTS = (256, 512, 1024, 2048, 4096)  # the most of these that fit
_EXACT = ("add", "sub", "mul", "min", "max")  # what a launcher and a kernel both work out alike, in 64 bits


class Tape:
    """A row for each of `length` iterations, in a workspace for each buffer. Pruning drops those that nothing reads."""

    def __init__(self, tapes: Tapes, state: Sequence[ir.Buffer]) -> None:
        self.tapes, self.length = tapes, ir.Var("tape_length")
        self.rows = {
            buffer: ir.workspace(f"{buffer.name or 'state'}_tape", buffer.dtype, (1, *self._row(buffer)))
            for buffer in state
        }
        self.wanted: ir.Expr = ir.const(0)  # what `length` stands for

    def _row(self, buffer: ir.Buffer) -> tuple[int, ...]:
        return (*buffer.shape, self.tapes.kernel.block_dim) if self.tapes.is_threadwise(buffer) else buffer.shape

    def row_bytes(self, state: Sequence[ir.Buffer]) -> int:
        return sum(self.rows[buffer].bytes for buffer in state)

    def reserve(self, state: Sequence[ir.Buffer], iterations: ir.Expr) -> None:
        most = max(1, WORKSPACE_BYTES // SLOTS[0] // self.row_bytes(state))
        self.wanted = ir.cast(ir.call("min", ir.call("max", iterations, 1), most), ir.i32)

    def holds(self, trip_count: ir.Expr) -> bool:
        """Whether it is sure to have room for a whole loop."""
        return self.tapes.most(trip_count) <= self.tapes.facts.bounds(self.wanted)[0]

    def first_of(self, count: ir.Expr) -> ir.Expr:
        """It keeps the last of so many iterations."""
        return ir.call("max", count - ir.cast(self.length, count.dtype), 0)

    def save(self, build: ir.Builder, position: ir.Expr, state: Collection[ir.Buffer]) -> None:
        """The iterations before the first that it keeps all go to that one's row."""
        for buffer in state:
            row = self._view(buffer, ir.call("max", position, 0))
            if not is_local(buffer):
                build.copy(buffer.whole(), row)
                continue
            with each_element(build, buffer.whole() if self.tapes.is_threadwise(buffer) else row) as at:
                build.store(row[at], buffer[at].load())

    def restore(self, build: ir.Builder, position: ir.Expr, state: Collection[ir.Buffer]) -> None:
        for buffer in state:
            row = self._view(buffer, position)
            if not is_local(buffer):
                build.copy(row, buffer.whole())
                continue
            with each_element(build, buffer.whole()) as at:
                build.store(buffer[at], row[at].load())

    def _view(self, buffer: ir.Buffer, position: ir.Expr) -> ir.View:
        row, thread = self.tapes.slot * self.length + ir.cast(position, ir.i32), [ir.THREAD]
        last = thread * self.tapes.is_threadwise(buffer)
        return self.rows[buffer].view(buffer.shape, lambda *at: (row, *at, *last)).unchecked()


class Tapes:
    """Those of one kernel."""

    def __init__(self, kernel: ir.Kernel, symbols: Collection[ir.Leaf]) -> None:
        self.kernel, self.symbols, self.slot, self.made = kernel, symbols, ir.Var("slot"), list[Tape]()
        self.facts, self.uniformity = Facts(kernel, wrapping=True), Uniformity(kernel.body)
        self.has_tiles = any(op.collective and not isinstance(op, ir.Barrier) for op in ir.ops_in(kernel.body))
        self.ends: dict[ir.Var, tuple[ir.Expr, ir.Expr]] = {ir.THREAD: (ir.const(0), ir.const(kernel.block_dim - 1))}
        self.ends |= {block: (ir.const(0), n - 1) for block, n in zip(kernel.blocks, kernel.grid, strict=True)}
        self.ends |= {loop.var: (loop.start, loop.stop - 1) for loop in ir.find(kernel.body, ir.For)}

    def new(self, state: Sequence[ir.Buffer]) -> Tape:
        self.made.append(Tape(self, state))
        return self.made[-1]

    @property
    def buffers(self) -> set[ir.Buffer]:
        return {rows for tape in self.made for rows in tape.rows.values()}

    def is_threadwise(self, buffer: ir.Buffer) -> bool:
        """A variable that all threads share must stay so, for the tile ops that it steers."""
        return is_local(buffer) and (not self.has_tiles or self.uniformity.varies(buffer))

    def most(self, trip_count: ir.Expr) -> int:
        return self.facts.bounds(self.facts.expand(trip_count))[1]

    def guess(self, trip_count: ir.Expr) -> ir.Expr | None:
        """The most that it is at the ends of the grid and of the loops around it, if the launcher can tell."""
        found = self._range(self.facts.expand(trip_count))
        return None if found is None else found[1]

    def _range(self, expr: ir.Expr) -> tuple[ir.Expr, ir.Expr] | None:
        if not expr.dtype.is_integer or expr.dtype.size < 4 or expr.dtype is ir.u64:
            return None
        if isinstance(expr, ir.Const) or (isinstance(expr, ir.Var) and expr in self.symbols):
            return ir.cast(expr, ir.i64), ir.cast(expr, ir.i64)
        parts = self.facts.expand(self.ends.get(expr, ())) if isinstance(expr, ir.Var) else getattr(expr, "args", ())
        ranges = [found for part in parts if (found := self._range(part))]
        if not parts or len(ranges) < len(parts) or sum(end.length for ends in ranges for end in ends) > 200:
            return None
        (low, high), (other_low, other_high) = ranges[0], ranges[-1]
        scale = ir.constant_of(other_low) if other_low == other_high else None
        match expr.name if isinstance(expr, ir.Call) else "ends":
            case "ends":
                return low, other_high
            case "cast":
                return low, high
            case "sub":
                return low - other_high, high - other_low
            case "mul" if scale is not None and scale < 0:
                return high * scale, low * scale
            case "div" | "floordiv" if scale and scale > 0:
                return low // scale, high // scale
            case name if name in _EXACT:
                return ir.call(name, low, other_low), ir.call(name, high, other_high)
        return None

    def placed(self, program: ir.Program) -> ir.Program:
        """The finished program, with slots for the kernel that uses these tapes, and with their workspaces."""
        kernels, workspaces = zip(*map(self._placed, program.kernels), strict=True)
        return program.replace(kernels=kernels, workspaces=(*program.workspaces, *itertools.chain(*workspaces)))

    def _placed(self, kernel: ir.Kernel) -> tuple[ir.Kernel, list[ir.Buffer]]:
        used = set(ir.find(kernel.body, ir.Buffer))
        tapes = {tape: kept for tape in self.made if (kept := [b for b, rows in tape.rows.items() if rows in used])}
        if not tapes:  # though a loop's segments may remain, where it was the last pruning that took its tape
            return kernel.with_body(ir.substitute(kernel.body, {tape.length: tape.wanted for tape in self.made})), []
        slot_bytes = sum(ir.cast(tape.wanted, ir.i64) * tape.row_bytes(kept) for tape, kept in tapes.items())
        most: ir.Expr = ir.const(SLOTS[0], ir.i64)
        for count in SLOTS[1:]:
            most = ir.select(ir.as_expr(slot_bytes) <= WORKSPACE_BYTES // count, ir.const(count, ir.i64), most)
        extents = [ir.call("max", ir.cast(extent, ir.i64), 0) for extent in reversed(kernel.grid)]
        blocks = math.prod(extents[1:], start=extents[0])
        slots = ir.cast(ir.call("min", blocks, most), ir.i32)
        workspaces = {
            rows: ir.workspace(rows.name, rows.dtype, (slots * tape.wanted, *rows.shape[1:]), kernel.location)
            for tape, kept in tapes.items()
            for rows in map(tape.rows.__getitem__, kept)
        }
        build = ir.Builder(kernel.location)
        lengths = {tape.length: build.let(tape.wanted, tape.length.name) for tape in self.made}
        body = ir.substitute(kernel.body, {**workspaces, **lengths})
        if ir.constant_of(blocks - ir.cast(slots, ir.i64)) == 0:
            number = ir.flatten(kernel.blocks[::-1], kernel.grid[::-1])
            build.emit(ir.Let(self.slot, ir.cast(number, ir.i32)), *body)
            return kernel.replace(body=build.finish()), list(workspaces.values())
        self._in_turn(build, body, extents, build.let(blocks, "blocks"), build.let(slots, "slots"))
        return kernel.replace(grid=(slots,), blocks=(self.slot,), body=build.finish()), list(workspaces.values())

    def _in_turn(
        self, build: ir.Builder, body: ir.Block, extents: list[ir.Expr], blocks: ir.Expr, slots: ir.Expr
    ) -> None:
        def number(turn: ir.Expr) -> ir.Expr:
            place = ir.select(ir.call("eq", turn % 2, 0), self.slot, slots - 1 - self.slot)
            return ir.cast(turn, ir.i64) * ir.cast(slots, ir.i64) + ir.cast(place, ir.i64)

        whole = build.let(ir.cast(blocks // ir.cast(slots, ir.i64), ir.i32))
        is_even = ir.call("eq", blocks % ir.cast(slots, ir.i64), 0) == ir.TRUE
        turns = whole if is_even else build.let(whole + ir.cast(number(whole) < blocks, ir.i32), "turns")
        with build.loop(turns, "turn", unroll=False) as turn:
            places = ir.unflatten(build.let(number(turn), "number"), extents)
            for block, place in zip(reversed(self.kernel.blocks), places, strict=True):
                build.emit(ir.Let(block, ir.cast(place, block.dtype), bounds=self.facts.ranges[block]))
            build.emit(*body)
