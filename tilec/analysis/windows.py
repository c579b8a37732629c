"""What a thread's neighbouring iterations access together, and the aligned vectors that cover it.

Take a thread that runs 4 iterations, from a `j` that is a multiple of 4, on float32 arrays:

| Accesses                     | Their window | Vectors                    |
|------------------------------|--------------|----------------------------|
| `x[j]`                       | 4 elements   | one of 4                   |
| `x[2 * j]`, `x[2 * j + 1]`   | 8            | two of 4                   |
| `x[j, 0]` to `x[j, 2]`       | 12           | three of 4, across rows    |
| `x[j // 2]`                  | 2            | one of 2                   |
| `x[j - 1]`, `x[j + 1]`       | 6            | 1, 4 and 1                 |
| `x[2 * j]`                   | none         | it would have gaps         |

A window holds only elements that the iterations access, so moving it whole reads and writes nothing more.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilec import ir
from tilec.analysis.accesses import Axis, Index
from tilec.analysis.boxes import VECTOR_BYTES, peeled_alignment
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts, evaluate
from tilec.targets.target import CACHE_LINE, WARP

RUN, LANE = ir.Var("run"), ir.Var("lane")  # an iteration is `RUN * length + LANE`
SLIDING_ROWS = 4  # that a thread takes together, where each loads much of what the last did
SHORT_ROW = 64  # elements; a vector may go on from one such row into the next


class Strand(NamedTuple):
    """One access, through a run of iterations. Strands with one origin are at known distances from each other."""

    view: ir.View
    origin: Hashable
    position: ir.Expr  # from the origin, in elements, over LANE
    offsets: tuple[int, ...]  # its values
    alignment: int  # of the origin, in elements
    step: int  # from one run to the next
    first_axis: int  # from which on the buffer's axes count as one row


@dataclass(frozen=True)
class Window:
    strands: tuple[Strand, ...]

    @cached_property
    def offsets(self) -> list[int]:
        return sorted({offset for strand in self.strands for offset in strand.offsets})

    @property
    def has_gaps(self) -> bool:
        return self.offsets[-1] - self.offsets[0] >= len(self.offsets)

    @cached_property
    def vectors(self) -> dict[int, int]:
        """The width of the one that starts at each offset."""
        if self.has_gaps:
            return dict.fromkeys(self.offsets, 1)
        vectors, offset = {}, self.offsets[0]
        while (left := self.offsets[-1] + 1 - offset) > 0:
            vectors[offset] = math.gcd(self.strands[0].alignment, offset, 1 << (left.bit_length() - 1))
            offset += vectors[offset]
        return vectors

    def element_at(self, offset: int) -> tuple[ir.View, int]:
        """An access, and the lane in which it gets there."""
        return next((strand.view, strand.offsets.index(offset)) for strand in self.strands if offset in strand.offsets)


def windows_of(views: Iterable[ir.View], axis: ir.Var, length: int, facts: Facts, shared: bool = True) -> list[Window]:
    """For runs of `length` along `axis`. Unless `shared`, no element of a window is accessed twice."""
    groups: dict[Hashable, list[Strand]] = defaultdict(list)
    for view in dict.fromkeys(views):
        if (strand := _strand(view, axis, length, facts)) and (shared or len(set(strand.offsets)) == length):
            groups[strand.origin].append(strand)
    return [window for strands in groups.values() for window in _joined(strands, shared)]


def _joined(strands: list[Strand], shared: bool) -> Iterator[Window]:
    clusters: list[list[Strand]] = []
    for strand in sorted(strands, key=lambda strand: min(strand.offsets)):
        if not clusters or min(strand.offsets) > 1 + max(max(other.offsets) for other in clusters[-1]):
            clusters.append([])
        clusters[-1].append(strand)
    for cluster in clusters:
        window = Window(tuple(cluster))
        is_sound = shared or len(window.offsets) == sum(len(strand.offsets) for strand in cluster)
        yield from [window] if is_sound and not window.has_gaps else (Window((strand,)) for strand in cluster)


def _strand(view: ir.View, axis: ir.Var, length: int, facts: Facts) -> Strand | None:
    buffer, indices = view.buffer, facts.expand(view.indices)
    is_global = buffer.scope is ir.Scope.GLOBAL
    strides = buffer.strides if is_global else ir.dense_strides(buffer.shape)
    if not indices or ir.constant_of(strides[-1]) != 1:
        return None
    first = _first_axis_of_row(view, strides, facts)
    lines = [_by_runs(index, axis, length, facts) for index in indices]
    flat = sum(
        (line * ir.constant_of(strides[at]) for at, line in enumerate(lines) if at >= first), Linear({}, 0, ir.i32)
    )
    moving = [term for term in flat.terms if LANE in ir.find(term, ir.Var)]
    others = tuple(term for line in lines[:first] for term in line.terms)
    if LANE in ir.find(others, ir.Var) or set(ir.find(tuple(moving), ir.Leaf)) - {LANE}:
        return None
    if abs(flat.offset) + sum(abs(flat.terms[term]) for term in moving) * length >= 1 << 30:
        return None
    position = sum((ir.cast(term, ir.i32) * flat.terms[term] for term in moving), ir.as_expr(flat.offset))
    offsets = np.broadcast_to(evaluate(position, {LANE: np.arange(length)}), length).tolist()

    base = flat.without(moving).terms
    divisors = [scale * facts.divisor(term) for term, scale in base.items()]
    divisors += [
        facts.divisor(index) * facts.divisor(step) for index, step in zip(indices[:first], strides, strict=False)
    ]
    alignment = math.gcd(max(1, (buffer.alignment if is_global else VECTOR_BYTES) // buffer.dtype.size), *divisors)
    if first == len(indices) - 1 and any(isinstance(term, ir.Call) for term in base):
        column = Linear(base, min(offsets) // VECTOR_BYTES * VECTOR_BYTES, lines[-1].dtype).expr()
        alignment = max(alignment, peeled_alignment(view, column, _of_runs(axis, length, facts)))
    origin = buffer, view.padding, indices[:first], frozenset(base.items())
    return Strand(view, origin, position, tuple(offsets), alignment, base.get(RUN, 0), first)


def _first_axis_of_row(view: ir.View, strides: tuple[ir.Expr, ...], facts: Facts) -> int:
    """Short rows that lie end to end are one long one, if the access is sure to stay within each."""
    first, size = len(strides) - 1, 1
    while first and isinstance(extent := view.buffer.shape[first], int) and size * extent <= SHORT_ROW:
        low, high = facts.bounds(view.indices[first])
        is_within = view.padding is None or 0 <= low <= high < facts.bounds(ir.as_expr(view.buffer.shape[first]))[0]
        if ir.constant_of(strides[first - 1]) != size * extent or not is_within:
            break
        first, size = first - 1, size * extent
    return first


def _by_runs(index: ir.Expr, axis: ir.Var, length: int, facts: Facts) -> Linear:
    """`j // 2` is `RUN * 2 + LANE // 2` for runs of 4."""
    whole = Index.of(index)
    if (scale := whole.coefficient(Axis.of(axis))) is not None:
        return whole.line.without([axis]) + Linear({RUN: length, LANE: int(length > 1)}, 0, ir.i32) * scale
    return Index.of(_of_runs(axis, length, facts).simplify(ir.substitute(index, {axis: RUN * length + LANE}))).line


def _of_runs(axis: ir.Var, length: int, facts: Facts) -> Facts:
    return facts.within((RUN, LANE), (facts.bounds(axis)[1] // length + 1, length))


def successors(windows: Sequence[Window], axis: ir.Var, facts: Facts) -> dict[Window, Window]:
    """For each that has one, the window that holds now what it will hold one step further along another axis.

    That of `x[i - 1, j]` is `x[i, j]`, and `w[j]` is its own.
    """

    def elements(window: Window, step: int) -> Hashable:
        views = (facts.expand(strand.view) for strand in window.strands)
        moved = (ir.substitute(view, {axis: axis + step}) for view in views)
        return frozenset(
            (
                view.buffer,
                view.padding,
                *((frozenset(at.terms.items()), at.offset) for at in map(Linear.of, view.indices)),
            )
            for view in moved
        )

    now = {elements(window, 0): window for window in windows}
    return {window: now[later] for window in windows if (later := elements(window, 1)) in now}


class Effort(NamedTuple):
    """Of a warp, for one iteration in each of its threads."""

    lines: float  # that its instructions touch. The cache serves one at a time.
    is_spread: bool  # a thread's part is more than a vector, so several instructions share each sector
    instructions: float


def effort_of(accesses: Iterable[ir.Access], axis: ir.Var, length: int, facts: Facts) -> Effort:
    """If neighbouring threads take neighbouring runs. It leaves out gathers and columns, which no length helps."""
    accesses, lines, instructions, widest = list(accesses), 0.0, 0, 0
    for writes in (False, True):
        for window in windows_of((a.view for a in accesses if a.writes == writes), axis, length, facts):
            count, step = len(window.vectors), abs(window.strands[0].step) * window.strands[0].view.dtype.size
            lines += count * min(WARP, max(1, WARP * step / CACHE_LINE))
            instructions, widest = instructions + count, max(widest, step * (not window.has_gaps))
    return Effort(lines / length, widest > VECTOR_BYTES, instructions / length)


def serial_run(loop: ir.For, facts: Facts) -> int:
    """The iterations of a thread's own loop, if they count up by one through plain statements; else 0."""
    is_plain = all(isinstance(op, ir.Let | ir.Alloc | ir.Store | ir.If | ir.Atomic) for op in ir.ops_in(loop.body))
    if not is_plain or any(op.defined for op in ir.find(loop, ir.Atomic)) or ir.find(loop.operands, ir.Load):
        return 0
    if loop.step != ir.const(1) or loop.annotations.get("unroll") is False:
        return 0
    return max(0, facts.constant(facts.simplify(facts.expand(loop.stop - loop.start))) or 0)


def run_lengths(limit: int) -> list[int]:
    """Those that divide a number of iterations, shortest first."""
    return [length for length in (1, 2, 4, 8, 16) if limit % length == 0]


def is_nibble(op: ir.Op) -> bool:
    """Whether it stores half of a byte, which is quick only if the same run stores the other half."""
    return isinstance(op, ir.Atomic) and op.kind == "nibble"


def stores_nibbles(tree: ir.Op | ir.Block) -> bool:
    return any(map(is_nibble, ir.find(tree, ir.Atomic)))
