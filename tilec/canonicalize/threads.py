"""Lift the code that threads run by themselves into parallel loops over the block."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from tilec import ir
from tilec.analysis.accesses import Pattern, dependents, outside
from tilec.analysis.replication import observes_threads
from tilec.analysis.uniformity import Uniformity
from tilec.canonicalize.axes import narrow_positions
from tilec.canonicalize.conditions import known_in
from tilec.canonicalize.distribution import MOST_KEPT, carried, with_fragments

LONGEST_LIFTED = 1000  # nodes; a thread with more to do gains nothing from the work of a second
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
    is_scalar = kernel.body and not any(op.collective for op in ir.ops_in(kernel.body))
    if is_scalar and ir.THREAD not in ir.find(kernel.body, ir.Var) and _is_as_good_once(kernel.body):
        return kernel.with_body([_once(kernel.body)])
    if not observes_threads(kernel.body):
        return kernel
    try:
        lifted = narrow_positions(kernel.with_body(_Lifter(kernel).lifted()))
        _require(not observes_threads(lifted.body), "it matters which thread updates an element, or how many do")
    except _Entangled as reason:
        return kernel.declined(f"each thread keeps the work that it was written to do, because {reason}")
    return lifted


def privatise_variables(kernel: ir.Kernel) -> ir.Kernel:
    """A thread's variable that only serves the iterations of parallel loops, which each set it first, is theirs.

    alloc s: local                              parallel i in 64
    parallel i in 64                    =>        alloc s: local
      s = x[i];  y[i] = s * s                     s = x[i];  y[i] = s * s
    """
    loops = ir.find(kernel.body, ir.Parallel)
    own = ir.defined_in(tuple(loops))
    written = (a.buffer for loop in loops for a in loop.accesses() if a.writes and a.buffer.scope is ir.Scope.LOCAL)
    for variable in dict.fromkeys(buffer for buffer in written if buffer not in own and buffer.size == 1):
        others = ir.rewrite_ops(kernel.body, lambda op: [] if isinstance(op, ir.Parallel) else op)
        users = [loop for loop in ir.find(kernel.body, ir.Parallel) if variable in ir.find(loop, ir.Buffer)]
        is_read = any(access.reads and access.buffer is variable for access in ir.accesses_in(others))
        if not is_read and all(_sets_first(loop.body, variable) for loop in users):
            private: dict[ir.Op, Any] = {}
            private |= {loop: ir.clone((loop.replace(body=(ir.Alloc(variable), *loop.body)),))[0] for loop in users}
            private |= {op: [] for op in ir.ops_in(others) if isinstance(op, ir.Store) and op.target.buffer is variable}
            kernel = kernel.with_body(ir.rewrite_ops(kernel.body, lambda op, new=private: new.get(op, op)))  # type: ignore[misc]
    return kernel


def _sets_first(block: ir.Block, variable: ir.Buffer) -> bool:
    match [op for op in block if variable in ir.find(op, ir.Buffer)]:
        case [ir.Store(target, value), *_]:
            return target.buffer is variable and variable not in ir.find(value, ir.Buffer)
        case [ir.If(test, then, otherwise)] if variable not in ir.find(test, ir.Buffer):
            return _sets_first(then, variable) and _sets_first(otherwise, variable)
        case ops:
            return not ops


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise _Entangled(reason)


def _is_as_good_once(block: ir.Block) -> bool:
    """If every thread does the same. It is not where a thread may see what another has left."""
    accesses = [access for access in ir.accesses_in(block) if access.buffer.scope is not ir.Scope.LOCAL]
    is_observed = any(op.observable or isinstance(op, ir.Atomic) for op in ir.ops_in(block))
    return not is_observed and not _are_ordered((a for a in accesses if a.reads), (a for a in accesses if a.writes))


def _once(block: ir.Block) -> ir.Parallel:
    return ir.Parallel((ir.Var("t"),), (1,), block, location=block[0].location)


def _as_statements(op: Any) -> Any:
    """A loop that says which thread runs each iteration is thread code too."""
    if not isinstance(op, ir.Parallel) or (layout := op.layout) is None:
        return op
    on_chip = all(access.buffer.scope is not ir.Scope.GLOBAL for access in op.accesses())
    is_plain = on_chip and layout.replicas == 1 and layout.register_count <= MOST_KEPT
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
        self.threads, self.known = kernel.block_dim, known_in(kernel)
        self.body = self.known.inlined(kernel.body)
        self.varying = Uniformity(self.body).varying
        if self.threads == 1:  # its statements may update memory, so they all run once
            self.varying |= {op.buffer for op in ir.find(self.body, ir.Alloc) if op.buffer.scope is ir.Scope.LOCAL}
            self.varying = dependents(self.varying, self.body) - {*ir.find(self.body, ir.Buffer)} | self.varying
        self.stretches: list[ir.Parallel] = []

    def lifted(self) -> ir.Block:
        body = self._block(self.body)
        largest = max((leaf.size for leaf in carried(self.stretches) if isinstance(leaf, ir.Buffer)), default=1)
        _require(largest <= MOST_KEPT, "a large array of its own outlives a tile op")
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
                written = {access.buffer for access in op.accesses() if access.writes} - ir.defined_in((op,))
                only_stores = {buffer.scope for buffer in written} == {ir.Scope.GLOBAL}
                ops.append(_once((op,)) if only_stores and _is_as_good_once((op,)) else op)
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
            commutes = len(kinds) == 1 and kinds.isdisjoint(("exchange", "nibble"))
            if commutes and all(access.mode & ir.Mode.ATOMIC for access in own):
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
    ours, theirs = ({(access.buffer.memory, access.writes) for access in side} for side in (first, second))
    return any((memory, True) in theirs or (writes and (memory, False) in theirs) for memory, writes in ours)
