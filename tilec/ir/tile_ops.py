"""The ops that a block, or one thread group of it, runs together, on whole tiles.

Every thread must reach a tile op, with the same operands. Ops take effect in program order: the compiler adds the
barriers, and decides which thread does what. Sources and destinations must not overlap unless an op says so.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tilec.ir.dtypes import DType, boolean
from tilec.ir.expr import TRUE, Call, Expr, Var, call, const
from tilec.ir.instructions import GemmPlan
from tilec.ir.layout import Layout
from tilec.ir.memory import Load, View
from tilec.ir.node import find, rewrite, substitute
from tilec.ir.ops import Access, Block, Body, Defines, Mode, Op, Reads, Updates, Writes, clone, ops_in


@dataclass(frozen=True, eq=False)
class Parallel(Op):
    """Run `body` once for each point of `shape`, in any order. Maps, fills, casts and broadcasts are all this.

    No iteration may access an element that another writes, except atomically. The body holds no tile ops. With a
    `layout` the caller decides which thread runs each iteration, and the body may then use that thread's own values.
    """

    axes: Defines[tuple[Var, ...]]
    shape: tuple[int, ...]
    body: Body
    layout: Layout | None = None
    in_every_replica: bool = field(default=False, kw_only=True)  # each thread that holds a copy sets its own locals
    guards_effects: bool = field(default=False, kw_only=True)  # every replica runs it, and it keeps stores to the first
    partly_written: bool = field(default=False, kw_only=True)  # it may read elements that nothing has written

    collective = True

    def check(self) -> None:
        self.require(len(self.axes) == len(self.shape), "there must be one variable for each axis")
        self.require(all(isinstance(n, int) and n > 0 for n in self.shape), "extents must be positive ints")
        self.require(not any(op.collective for op in ops_in(self.body)), "tile ops can't be nested")


@dataclass(frozen=True, eq=False)
class Copy(Op):
    """Copy between views of one shape, casting to the type of `dst`."""

    src: Reads[View]
    dst: Writes[View]
    partly_written: bool = field(default=False, kw_only=True)  # as in `Parallel`

    collective = True

    def check(self) -> None:
        self.require(self.src.shape == self.dst.shape, f"shapes {self.src.shape} and {self.dst.shape} differ")


@dataclass(frozen=True, eq=False)
class Combiner(Op):
    """An associative function of two values, each a tuple of scalars: (key, index) for an arg-max, say.

    It is an operand of reductions and scans, and never runs by itself. A reduction also takes it to be commutative.
    """

    left: Defines[tuple[Var, ...]]
    right: Defines[tuple[Var, ...]]
    body: Body
    results: tuple[Expr, ...]
    identity: tuple[Expr, ...] | None = None
    name: str = ""  # of the primitive, if that is all it is

    @staticmethod
    def of(primitive: str, dtype: DType) -> Combiner:
        """The combiner for add, mul, min, max, bitand, bitor, bitxor, and or or."""
        low, high = dtype.limits
        # min and max skip NaN, which makes it their identity.
        lowest, highest = (math.nan, math.nan) if dtype.is_float else (low, high)
        identity = {"mul": 1, "min": highest, "max": lowest, "bitand": -1, "and": True}.get(primitive, 0)
        left, right = Var("left", dtype), Var("right", dtype)
        return Combiner((left,), (right,), (), (call(primitive, left, right),), (const(identity, dtype),), primitive)

    @property
    def dtypes(self) -> list[DType]:
        return [var.dtype for var in self.left]

    def without_branches(self) -> Combiner:
        """Lanes disagree on its tests, so a short circuit past a few comparisons only costs branches."""

        def eager(node: Any) -> Any:
            if isinstance(node, Call) and node.name in ("and", "or") and not find(node, Load):
                is_plain = all(inner.dtype is boolean for inner in find(node.args[1:], Call))
                return call(f"bit{node.name}", *node.args) if is_plain else node
            return node

        return self if self.name else self.replace(results=rewrite(self.results, eager))

    def apply(self, left: Sequence[Expr], right: Sequence[Expr]) -> tuple[Block, tuple[Expr, ...]]:
        """The ops to run for these operands, and the results after them."""
        operands = dict(zip((*self.left, *self.right), (*left, *right), strict=True))
        if not self.body:
            return (), substitute(self.results, operands)
        (copy,) = clone((self.replace(left=(), right=()),), operands)
        assert isinstance(copy, Combiner)
        return copy.body, copy.results


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """Fold `srcs` along `axes` into `dsts`: one for each component of the combiner, in whose types it works."""

    srcs: Reads[tuple[View, ...]]
    dsts: Writes[tuple[View, ...]]
    axes: tuple[int, ...]
    combiner: Combiner
    layout: Layout | None = None  # in which the sources are read

    collective = True

    def check(self) -> None:
        shape = self.srcs[0].shape
        kept = tuple(extent for axis, extent in enumerate(shape) if axis not in self.axes)
        self.require(len(self.srcs) == len(self.dsts) == len(self.combiner.left), "components differ in number")
        self.require(all(src.shape == shape for src in self.srcs), "sources differ in shape")
        self.require(all(dst.shape == kept for dst in self.dsts), "dst must be src less those axes")


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusterReduce(Reduce):
    """It folds across the blocks of a cluster too, in the order of their ranks, and all get the same bits."""

    rank: Expr
    blocks_in_cluster: int


@dataclass(frozen=True, eq=False)
class Send(Op):
    """In a parallel loop of its own: store one element of an inbox, in the block of the cluster that has this rank."""

    target: View  # not an access, as it is not this block's memory
    value: Expr
    rank: Expr

    observable = True


@dataclass(frozen=True, eq=False)
class Receive(Op):
    """Wait until each element of an inbox has been sent, once. It is a shared tile with a row for each block of the
    cluster, which is the first axis of the grid. Every block of the cluster must get here.
    """

    inbox: Writes[View]

    collective = True
    observable = True


@dataclass(frozen=True, eq=False)
class Scan(Op):
    """The inclusive prefixes of `srcs` along `axis`, or with `reverse` the suffixes. `dsts` may overlap `srcs`."""

    srcs: Reads[tuple[View, ...]]
    dsts: Writes[tuple[View, ...]]
    axis: int
    combiner: Combiner
    reverse: bool = False
    layout: Layout | None = None

    collective = True

    def check(self) -> None:
        self.require(len(self.srcs) == len(self.dsts) == len(self.combiner.left), "components differ in number")
        self.require(len({view.shape for view in self.srcs + self.dsts}) == 1, "shapes differ")
        self.require(0 <= self.axis < len(self.srcs[0].shape), "no such axis")


@dataclass(frozen=True, eq=False)
class Gemm(Op):
    """`c = a @ b`, plus the old `c` if `accumulate`. Transposed operands are views.

    Operands may differ in type. The accumulator has at least the precision of `c`. Under "tf32" precision, float32
    operands are first cut to 10 bits of mantissa.
    """

    a: Reads[View]
    b: Reads[View]
    c: Updates[View]
    accumulate: Expr = TRUE
    precision: Literal["exact", "tf32"] = "exact"
    plan: GemmPlan | None = None  # the instruction and the partition, once chosen

    collective = True

    @property
    def planned(self) -> GemmPlan:
        assert self.plan is not None
        return self.plan

    def with_plan(self, **changes: Any) -> Gemm:
        return self.replace(plan=replace(self.planned, **changes))

    def own_accesses(self) -> list[Access]:
        overwrites = self.accumulate == const(False)
        accesses = super().own_accesses()
        return [Access(a.view, Mode.WRITE) if overwrites and a.mode is Mode.UPDATE else a for a in accesses]

    def check(self) -> None:
        self.require(all(len(view.shape) == 2 for view in (self.a, self.b, self.c)), "operands must be matrices")
        (m, k), n = self.a.shape, self.b.shape[1]
        self.require(self.b.shape[0] == k and self.c.shape == (m, n), "shapes don't match")
        self.require(self.accumulate.dtype is boolean, "`accumulate` must be a bool")


@dataclass(frozen=True, eq=False)
class Barrier(Op):
    """Wait for the thread group, and publish its writes. Only what the compiler can't see needs one written by hand."""

    fence: bool = False  # publish them to TMA and wgmma too
    vote: Expr | None = None
    any_voted: Defines[Var | None] = None  # whether `vote` held in some thread

    collective = True
    observable = True
