"""Write IR in the shape of the code that it stands for.

build = Builder()
tile = build.alloc("tile", f32, (64,), Scope.FRAGMENT)
with build.parallel(tile.shape) as (i,):
    build.store(tile[i], x[offset + i].load() * 2.0)
block = build.finish()
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilec.diagnostics import Location
from tilec.ir.dtypes import DType, i32, i64
from tilec.ir.expr import TRUE, Const, Expr, Operand, Var, as_expr, cast, ceil_div, const, constant_of, select
from tilec.ir.layout import Layout
from tilec.ir.memory import Buffer, Scope, View, unflatten
from tilec.ir.ops import Alloc, Atomic, Block, For, If, Let, Op, Store, While
from tilec.ir.thread_ops import Intrinsic
from tilec.ir.tile_ops import Copy, Parallel

CHUNK = 1024  # iterations of a parallel loop of run-time size that are dealt to the threads at a time
AXIS_NAMES = "ijklmnpqrstu"


class Builder:
    def __init__(self, location: Location | None = None) -> None:
        self.location = location  # given to each op that has none
        # The open blocks, outermost first. An op joins its parent when its blocks close, so whatever is appended to an
        # outer block in the meantime comes to stand before it.
        self.blocks: list[list[Op]] = [[]]

    def finish(self) -> Block:
        (block,) = self.blocks
        return tuple(block)

    def emit(self, *ops: Op) -> None:
        self.blocks[-1] += [
            op if op.location or not self.location else op.replace(location=self.location) for op in ops
        ]

    @contextmanager
    def collect(self) -> Iterator[list[Op]]:
        """Gather what is emitted into a block of its own."""
        location = self.location
        self.blocks.append([])
        try:
            yield self.blocks[-1]
        finally:
            self.blocks.pop()
            self.location = location

    def alloc(self, name: str, dtype: DType, shape: Sequence[int], scope: Scope, **placement: Any) -> Buffer:
        buffer = Buffer(name, dtype, tuple(shape), scope, self.location, **placement)
        self.emit(Alloc(buffer))
        return buffer

    def variable(self, name: str, initial: Expr) -> View:
        """A mutable scalar of each thread's own."""
        place = self.alloc(name, initial.dtype, (), Scope.LOCAL)[()]
        self.store(place, initial)
        return place

    def let(self, value: Operand, name: str = "") -> Expr:
        """Evaluate now. The result keeps its value, whatever is stored later."""
        value = as_expr(value)
        if isinstance(value, Const | Var):
            return value
        var = Var(name, value.dtype)
        self.emit(Let(var, value))
        return var

    def store(self, target: View, value: Operand) -> None:
        self.emit(Store(target, cast(value, target.dtype)))

    def atomic(self, kind: str, target: View, *values: Operand) -> Var:
        old = Var("", target.dtype)
        self.emit(Atomic(kind, target, tuple(cast(value, target.dtype) for value in values), old))
        return old

    def intrinsic(self, function: str, *args: Any, result: Var | None = None, **marks: Any) -> None:
        self.emit(Intrinsic(function, _arguments(args), result, **marks))

    def evaluate(self, function: str, dtype: DType, *args: Any, name: str = "", **marks: Any) -> Var:
        """Call an intrinsic for its result."""
        result = Var(name, dtype)
        self.intrinsic(function, *args, result=result, **marks)
        return result

    def copy(self, src: View, dst: View, **marks: Any) -> None:
        self.emit(_marked(Copy(src, dst), marks))

    def fill(self, dst: View, value: Operand, **marks: Any) -> None:
        with self.parallel(dst.shape, **marks) as at:
            self.store(dst[at], value)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.collect() as body:
            yield
        if condition == TRUE:
            self.emit(*body)
        elif not isinstance(condition, Const):
            self.emit(If(condition, tuple(body)))

    @contextmanager
    def loop(
        self, stop: Operand, name: str = "i", *, start: Operand = 0, step: Operand = 1, **marks: Any
    ) -> Iterator[Var]:
        bounds = [as_expr(bound) for bound in (start, stop, step)]
        var = Var(name, i64 if any(bound.dtype.size == 8 for bound in bounds) else i32)
        with self.collect() as body:
            yield var
        first, last, stride = (cast(bound, var.dtype) for bound in bounds)
        self.emit(_marked(For(var, first, last, stride, tuple(body)), marks))

    @contextmanager
    def unrolled(self, extent: int, name: str = "i", step: int = 1) -> Iterator[Expr]:
        """A loop for the C++ compiler to unroll, or just its body if it has one iteration."""
        if extent <= step:
            yield const(0)
        else:
            with self.loop(extent, name, step=step, unroll=True) as var:
                yield var

    @contextmanager
    def repeat_while(self, condition: Expr) -> Iterator[None]:
        with self.collect() as body:
            yield
        self.emit(While(condition, tuple(body)))

    @contextmanager
    def parallel(
        self,
        shape: Sequence[Operand],
        names: Sequence[str] = AXIS_NAMES,
        layout: Layout | None = None,
        **marks: Any,
    ) -> Iterator[tuple[Var, ...]]:
        """A parallel loop. Extents may be run-time values, and the loop is then dealt out in chunks."""
        axes = tuple(Var(name) for name in names[: len(shape)])
        extents = [constant_of(extent) for extent in shape]
        if None not in extents:
            with self.collect() as body:
                yield axes
            if all(extent > 0 for extent in extents):
                self.emit(_marked(Parallel(axes, tuple(map(int, extents)), tuple(body), layout), marks))
            return
        sizes = [self.let(select(as_expr(extent) > 0, cast(extent, i32), 0)) for extent in shape]
        total = self.let(math.prod(sizes[1:], start=sizes[0]), "total")
        with (
            self.loop(ceil_div(total, CHUNK), "chunk", independent=True) as chunk,
            self.parallel((CHUNK,), ["item"], **marks) as (item,),
            self.when(chunk * CHUNK + item < total),
        ):
            self.emit(*map(Let, axes, unflatten(chunk * CHUNK + item, sizes)))
            yield axes


def _marked(op: Op, marks: dict[str, Any]) -> Op:
    """Each keyword sets the op's field of that name, if it has one, and is otherwise a hint."""
    fields = {name: marks.pop(name) for name in list(marks) if name in vars(op)}
    return op.replace(**fields, annotations=marks) if fields or marks else op


def _arguments(args: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(as_expr(arg) if isinstance(arg, int | float) else arg for arg in args)
