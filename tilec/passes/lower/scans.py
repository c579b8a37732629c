"""Lower scans, one digit of the layout at a time."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from tilec import ir
from tilec.passes.lower.folding import (
    LONGEST_UNROLLED,
    Folder,
    ThreadDigit,
    Tiles,
    Value,
    joined,
    lower_folds,
    thread_digits,
)
from tilec.targets.target import Target

Level = ir.Digit | list[ThreadDigit]  # a register digit, or neighbouring thread digits of one kind


def lower_scans(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """The lowest digit along the axis cuts it into segments. Scan each segment, scan their totals in the same way with
    the next digit, and put what precedes each segment in front of it:

    values            1 2 | 3 4 | 5 6
    in the segment    0 1 | 0 3 | 0 5      totals 3 7 11, whose own exclusive scan is 0 3 10
    exclusive         0 1 | 3 6 | 10 15

    A segment lies in one thread's registers, in the lanes of a warp, or in threads that meet in shared memory.
    """
    return lower_folds(kernel, ir.Scan, _lowered)


def _lowered(op: ir.Scan) -> list[ir.Op]:
    assert op.layout is not None
    build, layout = ir.Builder(op.location), op.layout
    fold = Folder(op.combiner, build)
    name = op.dsts[0].buffer.name or "scan"
    values = fold.identities(f"{name}_values", layout.register_count)
    with build.parallel(layout.shape, layout=layout, in_every_replica=True) as at:
        fold.put(values, ir.REGISTER, fold.read(op.srcs, at))

    threads = thread_digits(layout)
    along = [(digit.stride, digit) for digit in layout.registers if digit.axis == op.axis]
    ordered = sorted([*along, *((t.digit.stride, t) for t in threads if t.digit.axis == op.axis)], key=lambda d: d[0])
    levels: list[Level] = []
    for _, group in itertools.groupby((item for _, item in ordered), lambda item: getattr(item, "in_warp", item)):
        items = list(group)
        levels.append(items[0] if isinstance(items[0], ir.Digit) else [i for i in items if isinstance(i, ThreadDigit)])

    scanner = _Scanner(fold, name, op.reverse, threads)
    before = scanner.exclusive(values, list(layout.registers), levels)
    with build.parallel(layout.shape, layout=layout) as at:
        fold.write(op.dsts, at, fold.hold(scanner.join(fold.get(before, ir.REGISTER), fold.get(values, ir.REGISTER))))
    return list(build.finish())


@dataclass
class _Scanner:
    fold: Folder
    name: str
    reverse: bool
    threads: list[ThreadDigit]

    def join(self, earlier: Value, later: Value) -> Value:
        """Combine two values, given in the order of the scan."""
        return self.fold.combine(later, earlier) if self.reverse else self.fold.combine(earlier, later)

    def in_order(self, position: ir.Expr, extent: int) -> ir.Expr:
        return extent - 1 - position if self.reverse else position

    def exclusive(self, values: Tiles, registers: list[ir.Digit], levels: list[Level]) -> Tiles:
        """For each of the values, which `registers` index, the fold of all that precede it along `levels`."""
        fold, count = self.fold, values[0].size
        if not levels:
            return fold.identities(f"{self.name}_before", count)
        level, below, length = levels[0], 1, 1
        name = f"{self.name}_{'thread' if isinstance(level, ir.Digit) else 'warp' if level[0].in_warp else 'block'}"
        before = fold.identities(f"{name}_before", count)
        if isinstance(level, ir.Digit):
            below, length = math.prod(digit.extent for digit in registers[: registers.index(level)]), level.extent
            registers = [digit for digit in registers if digit != level]
        totals = fold.identities(f"{name}_totals", count // length)
        if isinstance(level, ir.Digit):
            with fold.build.unrolled(count // length) as total, fold.build.unrolled(length, "j") as position:
                register = (total // below * length + self.in_order(position, length)) * below + total % below
                fold.put(before, register, fold.get(totals, total))
                fold.put(totals, total, self.join(fold.get(totals, total), fold.get(values, register)))
        elif level[0].in_warp:
            self.across_lanes(values, before, totals, level)
        else:
            self.through_shared(values, before, totals, level)
        if levels[1:]:
            earlier = self.exclusive(totals, registers, levels[1:])
            with fold.build.unrolled(count) as register:
                total = register // (below * length) * below + register % below
                fold.put(before, register, self.join(fold.get(earlier, total), fold.get(before, register)))
        return before

    def across_lanes(self, values: Tiles, before: Tiles, totals: Tiles, level: list[ThreadDigit]) -> None:
        fold = self.fold
        with fold.build.unrolled(values[0].size) as register:
            fold.put(totals, register, fold.get(values, register))
            if fold.in_header:
                places = ir.Address(totals[0][register]), ir.Address(before[0][register])
                for lanes in joined(level):
                    template = (lanes.digit.extent, lanes.weight, True) if self.reverse else lanes.template
                    fold.build.intrinsic("tc::lane_scan", *places, fold.in_header, template=template)
            else:
                for digit in level:
                    self.butterfly(before, totals, register, digit)

    def butterfly(self, before: Tiles, totals: Tiles, register: ir.Expr, digit: ThreadDigit) -> None:
        """One step of `tc::lane_scan`, for any combiner."""
        fold = self.fold
        own = fold.hold(fold.get(totals, register))
        other = fold.from_lane(own, digit.weight)
        is_later = fold.build.let(ir.call("eq", digit.value, int(not self.reverse)))
        prefix = fold.hold(fold.get(before, register))
        fold.put(before, register, fold.choose(is_later, self.join(other, prefix), prefix))
        fold.put(totals, register, self.join(fold.choose(is_later, other, own), fold.choose(is_later, own, other)))

    def through_shared(self, values: Tiles, before: Tiles, totals: Tiles, level: list[ThreadDigit]) -> None:
        fold, build, count = self.fold, self.fold.build, values[0].size
        axis, lowest = level[0].digit.axis, level[0].digit.stride
        # The threads that differ only in digits already scanned, or in none at all, hold the same totals.
        alike = [t for t in self.threads if t.digit.axis is None or (t.digit.axis == axis and t.digit.stride < lowest)]
        others = [t for t in self.threads if t not in alike and t not in level]
        (row, rows), (own, parts) = _number(others), _number(level)
        own = build.let(own, "own")
        scratch = fold.alloc(f"{self.name}_parts", (count, rows, parts), ir.Scope.SHARED)
        is_first = ir.all_of(ir.call("eq", digit.value, 0) for digit in joined(alike))
        with build.when(is_first), build.unrolled(count) as register:
            fold.put(scratch, (register, row, own), fold.get(values, register))
        with build.unrolled(count) as register, build.loop(parts, "part", unroll=parts <= LONGEST_UNROLLED) as position:
            part = self.in_order(position, parts)
            with build.when(ir.call("eq", part, own)):
                fold.put(before, register, fold.get(totals, register))
            fold.put(totals, register, self.join(fold.get(totals, register), fold.get(scratch, (register, row, part))))


def _number(digits: list[ThreadDigit]) -> tuple[ir.Expr, int]:
    """The number that a thread's digits spell, least significant first, and how many such numbers there are."""
    digits = joined(digits)[::-1]
    extents = [digit.digit.extent for digit in digits]
    return ir.flatten([digit.value for digit in digits], extents), math.prod(extents)
