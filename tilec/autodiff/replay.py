"""Run forward code a second time, after the forward launch has finished.

A replay leaves out the writes to global memory, which already holds its final values. So two things can't be had again:
a global value that was later overwritten, and an atomic's result. An op that would need one carries its error with
it, to be raised only if the op survives pruning. `x[i] = 2 * x[i]` has a gradient, and `x[i] = x[i] * x[i]`
has none without the help of `tape/overwrites.py`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tilec import ir
from tilec.analysis.accesses import Pattern
from tilec.analysis.ranges import Facts
from tilec.analysis.uniformity import Uniformity
from tilec.autodiff.effects import is_global
from tilec.diagnostics import CompileError, Location


def refused(op: ir.OpT, message: str, hint: str) -> ir.OpT:
    return op.replace(refusal=CompileError(message, op.location, hint=hint))


def overwritten_error(name: str, location: Location | None) -> CompileError:
    message = f"the gradient needs the value that is read from `{name}` here, but the kernel may overwrite it"
    return CompileError(message, location, hint="write the new values to another array")


def needs_overwritten(op: ir.OpT, buffer: ir.Buffer) -> ir.OpT:
    return op.replace(refusal=overwritten_error(buffer.name, op.location))


def replay(block: ir.Block, kept: Collection[ir.Buffer] = ()) -> ir.Block:
    """The block without its writes to global buffers, apart from those to `kept`."""
    ops: list[ir.Op] = []
    for op in block:
        if isinstance(op, ir.WithAdjoint):
            ops += replay(op.body, kept)
            continue
        if isinstance(op, ir.Foreign):
            ops += _called_again(op, kept)
            continue
        if isinstance(op, ir.Atomic) and op.result is not None:
            stand_in = ir.Let(op.result, ir.const(0, op.result.dtype), location=op.location)
            hint = "store that result in an array, and read it in a second kernel"
            ops.append(refused(stand_in, "the gradient needs this atomic's result, which can't be had again", hint))
            op = op.replace(result=None)
        if not any(a.writes and is_global(a.buffer) and a.buffer not in kept for a in op.own_accesses()):
            ops.append(op.map_blocks(lambda inner: replay(inner, kept)))
        elif isinstance(op, ir.Intrinsic) and op.result is not None:
            stand_in = ir.Let(op.result, ir.const(0, op.result.dtype), location=op.location)
            message = "the gradient needs this address, through which the kernel may write"
            ops.append(refused(stand_in, message, "index the array itself"))
    return tuple(ops)


def _called_again(op: ir.Foreign, kept: Collection[ir.Buffer]) -> list[ir.Op]:
    """One that may write an array is left out, unless it has a stand-in. What else it gives is then lost."""
    written = [access.buffer for access in op.pointed_at if access.writes]
    others = [buffer for buffer in written if not is_global(buffer) or buffer in kept]
    if op.replay is not None and (others or op.result is not None or not written):
        return [op.replay.replace(result=op.result, refusal=op.refusal, replay=op.replay)]
    if others == written:
        return [op]
    lost: list[ir.Op] = [] if op.result is None else [ir.Let(op.result, ir.const(0, op.result.dtype))]
    for first in (buffer[(0,) * len(buffer.shape)] for buffer in others):
        lost.append(ir.Store(first, first.load()))
    message = f"the gradient needs what `{op.function}` gives, but that may write to an array, so it can't run again"
    hint = "give `wp.func_native` a `replay_snippet` that gives the same, or store it and read it in a second kernel"
    return [refused(stand_in.replace(location=op.location), message, hint) for stand_in in lost]


def reading(op: ir.Op, sources: Mapping[ir.View, ir.View]) -> ir.Op:
    """The op with other sources, in its loads and in the operands that it only reads."""

    def moved(item: object) -> object:
        return tuple(map(moved, item)) if isinstance(item, tuple) else _moved_view(item, sources)

    def rule(node: ir.Node) -> ir.Node:
        return ir.Load(_moved_view(node.source, sources)) if isinstance(node, ir.Load) else node

    for view in sorted(sources, key=lambda view: len(ir.find(view, ir.Load))):  # gathers hold loads that have moved
        sources = {**sources, ir.rewrite(view, rule): ir.rewrite(sources[view], rule)}
    blocks = {name for name, part in op.parts().items() if any(part is block for block in op.blocks)}
    op = op.replace(**{name: ir.rewrite(part, rule) for name, part in op.parts().items() if name not in blocks})
    return op.replace(**{name: moved(part) for name, part in op.marked(ir.Mode.READ).items()})


def _moved_view(view: object, sources: Mapping[ir.View, ir.View]) -> ir.View:
    assert isinstance(view, ir.View)
    return sources.get(view, view)


def mark_lost_reads(kernels: Sequence[ir.Kernel], rebuilt: Collection[ir.Buffer] = ()) -> list[ir.Kernel]:
    """Refuse each read of global memory that a later write may spoil. The `rebuilt` buffers are written again."""
    visits = [visit for kernel in kernels for visit in visits_in(kernel.body) if visit.access.buffer not in rebuilt]
    overlap = Overlap(kernels)
    lost = {}
    for position, read in enumerate(visits):
        if read.access.mode is ir.Mode.READ:
            writes = (
                (write, index >= position)
                for index, write in enumerate(visits)
                if write.access.writes and write.access.buffer is read.access.buffer
            )
            if any(overlap.meets(read, write, follows) for write, follows in writes):
                lost[read.op] = read.access.buffer

    def mark(block: ir.Block) -> ir.Block:
        return tuple((needs_overwritten(op, lost[op]) if op in lost else op).map_blocks(mark) for op in block)

    return [kernel.replace(body=mark(kernel.body)) for kernel in kernels]


@dataclass(frozen=True)
class Visit:
    op: ir.Op
    access: ir.Access
    loops: tuple[ir.Op, ...]  # the sequential ones around it, outermost first


def visits_in(block: ir.Block, loops: tuple[ir.Op, ...] = ()) -> Iterator[Visit]:
    """The accesses to global memory in program order, an op's reads before its writes."""
    for op in block:
        accesses = sorted((a for a in op.own_accesses() if is_global(a.buffer)), key=lambda access: access.writes)
        yield from (Visit(op, access, loops) for access in accesses)
        for inner in op.blocks:
            yield from visits_in(inner, (*loops, op) if isinstance(op, ir.For | ir.While) else loops)


class Overlap:
    """Whether an access can reach what an earlier one did. In a loop over `t`, `s[t + 1]` never reaches `s[t]`."""

    def __init__(self, kernels: Sequence[ir.Kernel], one_thread: bool = False) -> None:
        body = tuple(op for kernel in kernels for op in kernel.body)
        self.facts = Facts()
        self.facts.learn(body)
        blocks = {block for kernel in kernels for block in kernel.blocks}
        self.unrelated = set() if one_thread else {*blocks, *Uniformity(body).varying}  # between the two accesses
        self.pattern = cache(lambda view: Pattern.of(view, self.facts))

    def meets(self, first: Visit, second: Visit, follows: bool) -> bool:
        """`follows` says that the second comes after the first in the text. It also does in a later iteration."""
        around = (*first.loops, first.op)  # a while loop reads its condition in every iteration
        repeating = [loop for loop in (*second.loops, second.op) if loop in around and loop.blocks]
        cases: list[ir.Op | None] = [*repeating, *[None] * follows]
        if first.access.buffer is not second.access.buffer:
            return bool(cases)
        return not all(self.apart(first.access.view, second.access.view, loop) for loop in cases)

    def apart(self, read: ir.View, write: ir.View, loop: ir.Op | None) -> bool:
        """Whether they are disjoint, the write being in a later iteration of `loop` if there is one."""
        unrelated, later_in = self.unrelated | ir.defined_in((loop,) if loop else ()), None
        if isinstance(loop, ir.For) and loop.var not in self.unrelated and isinstance(loop.step, ir.Const):
            later_in = loop
        return not self.pattern(read).may_meet(self.pattern(write), lambda leaf: leaf not in unrelated, later_in)
