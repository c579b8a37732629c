"""Give all the members of a group one path through their branches and loops, so that only nests differ between them.

    let n = length[row]                             for k in range(the largest length[row] in the group)
    for k in range(n)                        =>       nest j: if k < length[row]: total[j] += x[row, k, j]
      nest j: total[j] += x[row, k, j]

Statements that vary become nests of one point. The group takes a branch, or an iteration, if any member does.
"""

from __future__ import annotations

import functools
from typing import Any

from tilec import ir
from tilec.tiling.nests import Unsuitable, as_nest, constant_in, holds_nests, is_array, nest_over
from tilec.tiling.rewrites.groups import Group, across
from tilec.tiling.rewrites.tails import Predication

LONGEST_INLINED = 60  # nodes
MOST_SPELT_OUT = 4  # members whose values one expression compares


def with_common_control(block: ir.Block, group: Group) -> ir.Block:
    return _Flattener(group).block(block, group.counter < group.count if group.is_ragged else ir.TRUE)


class _Flattener:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.values: dict[Any, Any] = {}  # what stands for each variable and local that varies

    def block(self, block: ir.Block, reached: ir.Expr) -> ir.Block:
        """`reached` holds for the members that would have run it."""
        ops: list[ir.Op] = []
        for written in block:
            if isinstance(written, ir.Alloc) and written.buffer.scope is ir.Scope.LOCAL and self.group.varies(written):
                self.values[written.buffer] = written.buffer.replace(scope=ir.Scope.FRAGMENT)
                self.group.varying.add(self.values[written.buffer])
            match op := ir.substitute(written, self.values):
                case _ if holds_nests(op) and not self.group.varies(op.operands):
                    ops.append(op.map_blocks(lambda inner: self.block(inner, reached)))
                case ir.If(condition, then, otherwise) if holds_nests(op):
                    taken = self._kept(condition, "taken", op, ops)
                    self._branch(then, taken, reached, op, ops)
                    self._branch(otherwise, ir.call("not", taken), reached, op, ops)
                case ir.For() if holds_nests(op) and (ir.constant_of(op.start), ir.constant_of(op.step)) == (0, 1):
                    self._loop(op, reached, ops)
                case _ if holds_nests(op):
                    raise Unsuitable("the end of a loop that is not counted depends on it")
                case ir.Let(var, value) if self.group.varies(op):
                    self.values[var] = self._kept(value, var.name, op, ops)
                case _:
                    ops.append(as_nest(op) if self.group.varies(op) and not isinstance(op, ir.Alloc) else op)
        return tuple(ops)

    def _branch(self, block: ir.Block, taken: ir.Expr, reached: ir.Expr, origin: ir.Op, ops: list[ir.Op]) -> None:
        """Members that don't take it may spoil an accumulator that held a constant, which they then get back."""
        reached, results = ir.call("and", reached, taken), {gemm.c.buffer for gemm in ir.find(block, ir.Gemm)}
        last = {access.buffer: op for op in ops for access in op.accesses() if access.writes}
        held = {tile: constant_in(op, tile) for tile, op in last.items() if tile in results}
        fills = {tile: value for tile, value in held.items() if value is not None}
        predication = Predication(self.block(block, reached), taken, self.group, spoilt=fills.keys())
        if predication.may_run_for_none and not results:
            ops += predication.block
            return
        any_takes = self._largest(ir.cast(reached, ir.i32), origin, ops) > 0
        ops.append(ir.If(any_takes, predication.block, location=origin.location))
        ops += [_restored(tile, value, taken, origin) for tile, value in fills.items()]

    def _loop(self, loop: ir.For, reached: ir.Expr, ops: list[ir.Op]) -> None:
        longest, goes_on = self._largest(ir.select(reached, loop.stop, 0), loop, ops), loop.var < loop.stop
        body = self.block(loop.body, ir.call("and", reached, goes_on))
        ops.append(loop.replace(stop=longest, body=Predication(body, goes_on, self.group).block))

    def _kept(self, value: ir.Expr, name: str, origin: ir.Op, ops: list[ir.Op]) -> ir.Expr:
        """The value as it is now, for each member."""
        sources = [load.source.buffer for load in ir.find(value, ir.Load)]
        if value.length <= LONGEST_INLINED and all(is_array(b) and b.memory not in self.group.written for b in sources):
            return self._with_common_loads_read(value, origin, ops)
        return self._stored(value, name, origin, ops)[()].load()

    def _with_common_loads_read(self, value: ir.Expr, origin: ir.Op, ops: list[ir.Op]) -> ir.Expr:
        """So that a tile at `offsets[expert] + row * 64` is still a plain copy."""
        if isinstance(value, ir.Load) and not self.group.varies(value):
            ops.append(ir.Let(var := ir.Var("", value.dtype), value, location=origin.location))
            return var
        if isinstance(value, ir.Call) and value.name not in ("select", "and", "or"):
            return value.rebuild({"args": tuple(self._with_common_loads_read(arg, origin, ops) for arg in value.args)})
        return value

    def _stored(self, value: ir.Expr, name: str, origin: ir.Op, ops: list[ir.Op]) -> ir.Buffer:
        self.group.varying.add(tile := ir.Buffer(name, value.dtype, (), ir.Scope.FRAGMENT, origin.location))
        ops += [ir.Alloc(tile), as_nest(ir.Store(tile[()], value, location=origin.location))]
        return tile

    def _largest(self, value: ir.Expr, origin: ir.Op, ops: list[ir.Op]) -> ir.Expr:
        """Among the members."""
        if self.group.factor <= MOST_SPELT_OUT and all(map(is_array, ir.find(value, ir.Buffer))):
            members = (ir.substitute(value, self.group.member(ir.const(part))) for part in range(self.group.factor))
            largest = functools.reduce(functools.partial(ir.call, "max"), members)
        else:
            result, reduction = across(self._stored(value, "own", origin, ops), "max", origin.location)
            ops += reduction
            largest = result[()].load()
        ops.append(ir.Let(var := ir.Var("largest", value.dtype), largest, location=origin.location))
        return var


def _restored(tile: ir.Buffer, value: ir.Expr, taken: ir.Expr, origin: ir.Op) -> ir.Op:
    def restore(at: tuple[ir.Var, ...]) -> ir.Op:
        return ir.Store(tile[at], ir.select(taken, tile[at].load(), value))

    return nest_over(tile.shape, restore, origin.location)
