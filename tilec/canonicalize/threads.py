"""Lift the code that threads run by themselves into parallel loops over the block."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from tilec import ir
from tilec.analysis.accesses import Pattern, dependents, outside
from tilec.analysis.replication import observes_threads
from tilec.analysis.uniformity import Uniformity
from tilec.canonicalize.conditions import Known, narrowed
from tilec.canonicalize.distribution import carried, with_fragments

LONGEST_LIFTED = 2500  # nodes; a thread with more to do gains nothing from the work of a second
MOST_REGISTERS = 32  # of one tile, or of one local array, that a thread keeps from one loop to the next
ON_CHIP = (ir.Scope.SHARED, ir.Scope.FRAGMENT)


class _Entangled(Exception):
    """How the threads depend on being threads."""


def lift_threads(kernel: ir.Kernel) -> ir.Kernel:
    """Each stretch between tile ops becomes one loop. What a thread keeps for a later stretch becomes a fragment.

    let v = x[block * 256 + thread]                 parallel t in 256
    parallel i in 256, each in thread i               let v = x[block * 256 + t];  kept[t] = v
      tile[i] = v                           =>        tile[t] = v
    reduce tile -> total                            reduce tile -> total
    y[block * 256 + thread] = v / total[0]          parallel t in 256: y[block * 256 + t] = kept[t] / total[0]

    Nothing orders one thread's statements with another's in global memory, so those are already independent. On the
    chip a barrier is implied, so a stretch ends where threads may meet in a tile.
    """
    if not observes_threads(kernel.body):
        is_scalar = kernel.body and not any(op.collective for op in ir.ops_in(kernel.body))
        once = ir.Parallel((ir.Var("t"),), (1,), kernel.body, location=kernel.location)
        return kernel.with_body([once]) if is_scalar else kernel
    try:
        lifted = kernel.replace(body=_Lifter(kernel).lifted(), grid=_narrow_grid(kernel))
        _require(not observes_threads(lifted.body), "it matters which thread updates an element, or how many do")
    except _Entangled as reason:
        return kernel.declined(f"each thread keeps the work that it was written to do, because {reason}")
    return lifted


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise _Entangled(reason)


def _narrow_grid(kernel: ir.Kernel) -> tuple[ir.Expr, ...]:
    def narrow(extent: ir.Expr) -> ir.Expr:
        length, unit = ir.as_ceil_div(extent) or (extent, 1)
        plain = narrowed(length, Known(kernel).facts) if length.dtype is ir.i64 else None
        return extent if plain is None else ir.ceil_div(plain, unit)

    return tuple(map(narrow, kernel.grid))


def _as_statements(op: Any) -> Any:
    """A loop that says which thread runs each iteration is thread code too."""
    if not isinstance(op, ir.Parallel) or (layout := op.layout) is None:
        return op
    on_chip = all(access.buffer.scope is not ir.Scope.GLOBAL for access in op.accesses())
    is_plain = on_chip and layout.replicas == 1 and layout.register_count <= MOST_REGISTERS
    _require(is_plain and ir.REGISTER not in ir.find(op, ir.Var), "a loop deals its iterations out by hand")
    build = ir.Builder(op.location)
    for digits in itertools.product(*(range(digit.extent) for digit in layout.registers)):
        position = layout.coordinates(ir.THREAD, [*map(ir.const, digits)])
        with build.when(layout.holds(position)):
            build.emit(*ir.clone(op.body, dict(zip(op.axes, position, strict=True))))
    return list(build.finish())


class _Lifter:
    def __init__(self, kernel: ir.Kernel) -> None:
        ops = list(ir.ops_in(kernel.body))
        _require(not any(isinstance(op, ir.Intrinsic | ir.Print) for op in ops), "it calls warp or debugging functions")
        _require(not any(op.defined for op in ops if isinstance(op, ir.Atomic | ir.Barrier)), "threads vote or queue")
        _require(len(ir.find(kernel.body, ir.Node)) <= LONGEST_LIFTED, "there is plenty of it")
        kernel = kernel.with_body(ir.rewrite_ops(kernel.body, _as_statements))
        self.threads, self.known = kernel.block_dim, Known(kernel)
        self.body = self.known.inlined(kernel.body)
        self.varying = Uniformity(self.body).varying
        if self.threads == 1:  # its statements may update memory, so they all run once
            self.varying |= {op.buffer for op in ir.find(self.body, ir.Alloc) if op.buffer.scope is ir.Scope.LOCAL}
            self.varying = dependents(self.varying, self.body) - {*ir.find(self.body, ir.Buffer)} | self.varying
        self.stretches: list[ir.Parallel] = []

    def lifted(self) -> ir.Block:
        body = self._block(self.body)
        largest = max((leaf.size for leaf in carried(self.stretches) if isinstance(leaf, ir.Buffer)), default=1)
        _require(largest <= MOST_REGISTERS, "a large array of its own outlives a tile op")
        loops = {old: [*map(_for_one_thread, new)] for old, new in with_fragments(self.stretches).items()}
        return ir.rewrite_ops(body, lambda op: loops.get(op, op))

    def _block(self, block: ir.Block) -> ir.Block:
        """What is the same in every thread stays outside, and moves ahead of the open stretch where it can."""
        ops: list[ir.Op] = []
        stretch: list[ir.Op] = []

        def close() -> None:
            if stretch:
                self.stretches.append(
                    ir.Parallel((ir.THREAD,), (self.threads,), tuple(stretch), location=stretch[0].location)
                )
                ops.append(self.stretches[-1])
                stretch.clear()

        for op in block:
            if any(inner.collective for inner in ir.ops_in((op,))):
                _require(not self._varies(op if op.collective else op.operands), "a tile op depends on the thread")
                close()
                ops.append(op if op.collective else op.map_blocks(self._block))
            elif self._is_per_thread(op):
                if self._threads_meet((*stretch, op)):
                    _require(not self._threads_meet((op,)), "threads meet in a tile within one statement")
                    close()
                stretch.append(op)
            else:
                if _are_ordered(op.accesses(), ir.accesses_in(tuple(stretch))):
                    close()
                ops.append(op)
        close()
        return tuple(ops)

    def _is_per_thread(self, op: ir.Op) -> bool:
        is_counted = ir.find(op, ir.Atomic) or (self.threads == 1 and any(access.writes for access in op.accesses()))
        return bool(is_counted) or self._varies(op) or not self.varying.isdisjoint(op.defined)

    def _varies(self, tree: Any) -> bool:
        own = ir.defined_in(tuple(ir.find(tree, ir.Op)))
        return not self.varying.isdisjoint(set(ir.find(tree, ir.Leaf)) - own)

    def _threads_meet(self, stretch: ir.Block) -> bool:
        accesses = [access for access in ir.accesses_in(stretch) if access.buffer.scope in ON_CHIP]
        loops = ir.find(stretch, ir.For)
        for tile in {access.buffer for access in accesses if access.writes}:
            own = [access for access in accesses if access.buffer is tile]
            kinds = {op.kind for op in ir.find(stretch, ir.Atomic) if op.target.buffer is tile}
            if all(access.mode & ir.Mode.ATOMIC for access in own) and len(kinds) == 1 and "exchange" not in kinds:
                continue
            pattern = Pattern.of((access.view for access in own), self.known.facts)
            used = ir.find(tuple(access.view for access in own), ir.Var)
            axes, same = [ir.THREAD, *(loop.var for loop in loops if loop.var in used)], outside(stretch, self.varying)
            is_lone = len(own) == 1 and not loops and not ir.find(stretch, ir.While)
            if not (is_lone or ir.THREAD in pattern.tells_apart(axes, same) or pattern.is_injective(axes, same)):
                return True
        return False


def _for_one_thread(op: Any) -> Any:
    """`if thread == 0` needs a loop of one iteration."""
    match op:
        case ir.Parallel((axis,), (count,), (ir.If(ir.Call("eq", (index, ir.Const(only))), then, ()),)):
            if index is axis and 0 <= only < count:
                return op.replace(shape=(1,), body=ir.substitute(then, {axis: ir.const(only)}))
    return op


def _are_ordered(first: Iterable[ir.Access], second: Iterable[ir.Access]) -> bool:
    pairs = itertools.product(first, second)
    return any(a.buffer.memory == b.buffer.memory and (a.writes or b.writes) for a, b in pairs)
