"""Accumulate apart from an accumulator, and fold the result into it afterwards."""

from __future__ import annotations

from collections.abc import Callable

from tilec import ir
from tilec.analysis.liveness import carried
from tilec.tiling.nests import is_array, nest_over, require

At = tuple[ir.Var, ...]


def plain_accumulators(loop: ir.For) -> dict[ir.Buffer, str]:
    """The tiles that the loop carries, each with its fold."""
    tiles = {tile: fold for tile, fold in carried(loop).items() if not is_array(tile)}
    for tile, fold in tiles.items():
        require(fold, f"the loop does more with {tile.described} than accumulate")
    return {tile: fold for tile, fold in tiles.items() if fold}


def identity(fold: str, dtype: ir.DType) -> ir.Expr:
    (value,) = ir.Combiner.of(fold, dtype).identity or ()
    return value


def is_narrow(dtype: ir.DType) -> bool:
    return dtype.is_float and dtype.bits < 32


class Partial:
    """`own` stands in for the accumulator `tile` in some of a loop's iterations. It starts from the fold's identity."""

    def __init__(self, tile: ir.Buffer, fold: str, loop: ir.For, scope: ir.Scope | None = None) -> None:
        updates = [op for op in ir.ops_in(loop.body) if any(access.buffer is tile for access in op.own_accesses())]
        are_gemms, rounds = all(isinstance(op, ir.Gemm) for op in updates), fold == "add" and is_narrow(tile.dtype)
        require(are_gemms or not rounds, f"{tile.described} is rounded to {tile.dtype.bits} bits at every step")
        scope = ir.Scope.FRAGMENT if are_gemms else scope or tile.scope
        self.own = tile.replace(name=f"{tile.name}_partial", dtype=ir.f32 if rounds else tile.dtype, scope=scope)
        self.tile, self.fold, self.location = tile, fold, loop.location
        self.regroups = fold == "add" and tile.dtype.is_float

    def start(self) -> list[ir.Op]:
        value = identity(self.fold, self.own.dtype)
        return [ir.Alloc(self.own), self.each(self.own, lambda at: ir.Store(self.own[at], value))]

    def folded(self, target: ir.Buffer, source: Callable[[At], ir.View]) -> ir.Op:
        def combine(at: At) -> ir.Op:
            value = ir.call(self.fold, ir.cast(target[at].load(), self.own.dtype), source(at).load())
            return ir.Store(target[at], ir.cast(value, target.dtype))

        return self.each(target, combine, partly_written=target is self.tile)  # the loop may use only some of it

    def each(self, tile: ir.Buffer, make: Callable[[At], ir.Op], partly_written: bool = False) -> ir.Op:
        """For each element of a tile; or of a local, which each thread goes through by itself."""
        nest = nest_over(tile.shape, make, self.location)
        if tile.scope is not ir.Scope.LOCAL:
            return nest.replace(partly_written=partly_written)
        (op,) = nest.body
        for axis, extent in reversed(nest.extents.items()):
            op = ir.For(axis, ir.const(0), ir.const(extent), ir.const(1), (op,), annotations={"unroll": True})
        return op
