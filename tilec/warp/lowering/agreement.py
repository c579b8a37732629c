"""Values that the threads of a block must share, though that can't be proved: they are compared as the kernel runs.

                                        first = row as thread 0 has it
    t = wp.tile_load(x[row], 8)   =>    if row != first: trap
                                        t = wp.tile_load(x[first], 8)

What follows from `wp.tid()` alone, each thread works out for thread 0 by itself. Anything else takes a reduction.
A trap costs a GPU its context, so a launch whose first block is sure to meet one is refused before it starts.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tilec import ir
from tilec.analysis.ranges import evaluate
from tilec.warp.lowering.variation import Variation

COMPLAINT = "complaint"  # what a trap stands for, until `checks_in` has gathered them


class Threads(NamedTuple):
    """Those that are at a point of the kernel. There is always at least one."""

    present: ir.Expr = ir.TRUE  # whether this thread is among them
    has_first: bool = True  # thread 0 is known to be


class Complaint(NamedTuple):
    """Its texts are part of the program, and so of the digest by which a recording finds it."""

    message: str
    hint: str


Checks = Mapping[ir.Op, Complaint]  # the traps that stop threads which disagree
OFFSETS_DIFFER = Complaint(
    "the threads of a block give this tile operation different offsets",
    "use wp.launch_tiled to give each block one value of wp.tid(), or divide wp.tid() by block_dim",
)
PATHS_DIFFER = Complaint(
    "the threads of a block disagree here, around operations on a tile that they all share",
    "test a value that all threads share, or give the idle ones a neutral value with wp.where",
)


def stop_if(build: ir.Builder, condition: ir.Expr, complaint: Complaint) -> None:
    with build.when(condition):
        text = f"{build.location}: {complaint.message}\n"
        build.emit(ir.Print(text.replace("%", "%%")), ir.Intrinsic("tc::trap", annotations={COMPLAINT: complaint}))


def trip_count(start: ir.Expr, stop: ir.Expr, step: ir.Expr) -> ir.Expr:
    return ir.call("max", -((start - stop) // step), 0)


class Agreement:
    def __init__(self, build: ir.Builder, variation: Variation, definitions: Mapping[ir.Var, ir.Expr]) -> None:
        self.build, self.variation, self.definitions = build, variation, definitions
        self.full: dict[ir.Var, ir.Expr] = {}  # the values that would make this a whole block
        self.loaded_alike: dict[ir.Expr, ir.Expr] = {}  # what `alike` said of a variable when it was loaded
        self.settled: dict[ir.Expr, ir.Expr] = {}  # what has been compared on the way here
        self.follows_from_thread = functools.cache(self._is_arithmetic)

    def common(self, value: ir.Expr, here: Threads, complaint: Complaint) -> ir.Expr:
        """`value`, in the absent threads too. The kernel stops unless those that are here agree on it."""
        if not self.variation.varies(value):
            return value
        if value in self.settled:
            return self.settled[value]
        if here.has_first and self.follows_from_thread(value):
            result = self.build.let(self._supposing(value, {ir.THREAD: ir.const(0)}))
        else:
            result = self.greatest(value, here)
        stop_if(self.build, ir.call("and", here.present, ir.call("ne", value, result)), complaint)
        if not ir.find(value, ir.Load):
            self.settled[value] = result
        return result

    def alike(self, value: ir.Expr) -> ir.Expr:
        """Whether absent threads too would have the one value, as they would `w[i // n]` if n is the block's size.

        That goes by the threads' positions alone, so that equal data can't decide which elements exist.
        """
        if not self.variation.varies(value):
            return ir.TRUE
        if self.variation.is_position(value):
            return ir.FALSE
        if self.follows_from_thread(value):
            own, first = self._supposing(value, {**self.full}), self._supposing(value, {ir.THREAD: ir.const(0)})
            return ir.call("not", self.greatest(ir.call("ne", own, first), Threads()))
        if isinstance(value, ir.Load):
            array = value.source.buffer
            is_common = array.scope is not ir.Scope.LOCAL and array not in self.variation.unsettled
            return ir.all_of(map(self.alike, value.source.indices)) if is_common else ir.FALSE
        if isinstance(value, ir.Call):
            return ir.all_of(map(self.alike, value.args))
        return self.loaded_alike.get(value, ir.FALSE)

    def lent(self, value: ir.Expr, here: Threads) -> tuple[ir.Expr, ir.Expr]:
        """For what the absent threads can't work out: a value for them too, and whether all the others have it."""
        shared = self.greatest(value, here)
        is_alike = ir.call("not", self.greatest(ir.call("ne", value, shared), here))
        return self.build.let(ir.select(here.present, value, shared)), is_alike

    def greatest(self, value: ir.Expr, here: Threads) -> ir.Expr:
        """Of the values in the threads that are here; for a bool, whether any is true."""
        build, threads = self.build, self.variation.threads
        if value.dtype is ir.boolean:
            voted = ir.Var("", ir.boolean)
            build.emit(ir.Barrier(vote=ir.call("and", here.present, value), any_voted=voted))
            return voted
        own = build.let(ir.select(here.present, value, ir.const(value.dtype.limits[0], value.dtype)))
        offers = build.alloc("offers", value.dtype, (threads,), ir.Scope.FRAGMENT).whole()
        with build.parallel((threads,), layout=ir.Layout.per_thread(threads)) as (thread,):
            build.store(offers[thread], own)
        result = build.alloc("greatest", value.dtype, (1,), ir.Scope.FRAGMENT)[0]
        build.emit(ir.Reduce((offers,), (result,), (0,), ir.Combiner.of("max", value.dtype)))
        return build.let(result.load())

    def on_offsets(self, block: ir.Block, here: Threads) -> ir.Block:
        """The tile ops of a block, with whatever their indices take from outside made common."""
        own = {*ir.AXES, *ir.defined_in((*block, *ir.find(block, ir.Combiner)))}

        def index(expr: ir.Expr) -> ir.Expr:
            if own.isdisjoint(ir.find(expr, ir.Leaf)):
                return self.common(expr, here, OFFSETS_DIFFER)
            return expr.rebuild({"args": tuple(map(index, expr.args))}) if isinstance(expr, ir.Call) else expr

        def view(node: Any) -> Any:
            is_common = isinstance(node, ir.View) and node.buffer.scope is not ir.Scope.LOCAL
            return node.replace(indices=tuple(map(index, node.indices))) if is_common and varies(node.indices) else node

        def in_tile_ops(op: ir.Op) -> ir.Op:
            return ir.rewrite(op, view) if op.collective else op.map_blocks(lambda inner: map(in_tile_ops, inner))

        varies = self.variation.varies
        return tuple(map(in_tile_ops, block))

    def _is_arithmetic(self, value: ir.Expr) -> bool:
        if isinstance(value, ir.Var) and value is not ir.THREAD and self.variation.varies(value):
            return value in self.definitions and self.follows_from_thread(self.definitions[value])
        if isinstance(value, ir.Call):
            return all(map(self.follows_from_thread, value.args))
        return not isinstance(value, ir.Load)

    def _supposing(self, value: ir.Expr, known: dict[ir.Var, ir.Expr]) -> ir.Expr:
        """Work out a value again from the thread's index, with these values for some variables."""
        for var in ir.find(value, ir.Var):
            if var not in known and var is not ir.THREAD and self.variation.varies(var):
                known[var] = self.build.let(self._supposing(self.definitions[var], known))
        return ir.substitute(value, known)


def checks_in(body: ir.Block) -> Checks:
    return {op: op.annotations[COMPLAINT] for op in ir.ops_in(body) if COMPLAINT in op.annotations}


def disagreement(trap: ir.Op, complaint: Complaint) -> ir.DivergenceError:
    return ir.DivergenceError(complaint.message, trap.location, hint=complaint.hint)


def refuse_sure_disagreement(program: ir.Program, checks: Checks, dim: tuple[int, ...]) -> None:
    """Follow the first block of a launch for as far as the grid's size decides its way."""
    (kernel,) = program.kernels
    known: dict[Any, Any] = {var: np.int32(extent) for var, extent in zip(program.dim or (), dim, strict=True)}
    known |= dict.fromkeys(kernel.blocks, np.int32(0)) | {ir.THREAD: np.arange(kernel.block_dim, dtype=np.int32)}

    def value_of(expr: ir.Expr) -> Any:
        is_known = expr.dtype.kind != "float" and all(leaf in known for leaf in ir.find(expr, ir.Leaf))
        return evaluate(expr, known) if is_known and not any(e.dtype.is_float for e in ir.find(expr, ir.Expr)) else None

    def follow(block: ir.Block, reached: Any) -> None:
        for op in block if np.any(reached) else ():
            if op in checks:
                raise disagreement(op, checks[op])
            if isinstance(op, ir.Let) and (value := value_of(op.value)) is not None:
                known[op.var] = value
            elif isinstance(op, ir.Barrier) and op.vote is not None and (votes := value_of(op.vote)) is not None:
                known[op.any_voted] = np.any(votes)
            elif isinstance(op, ir.If) and (taken := value_of(op.condition)) is not None:
                follow(op.then, np.logical_and(reached, taken))
                follow(op.otherwise, np.logical_and(reached, np.logical_not(taken)))
            elif isinstance(op, ir.For) and (enters := value_of(_enters(op))) is not None:
                known[op.var] = value_of(op.start)
                follow(op.body, np.logical_and(reached, enters))

    follow(kernel.body, 0 not in dim)


def _enters(loop: ir.For) -> ir.Expr:
    return ir.select(loop.step > 0, loop.start < loop.stop, loop.start > loop.stop)
