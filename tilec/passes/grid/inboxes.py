"""Let the blocks of a cluster fill each other's inboxes. `tile/inbox.cuh` has the protocol.

Blocks push with `st.async` and never read each other, which needs no fence, and no barrier at the exit. But an inbox
can't share bytes with a pipeline's stages.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES, vector_width
from tilec.analysis.ranges import Facts
from tilec.targets.target import Target


@dataclass(eq=False)
class Inbox(ir.Leaf):
    name: str
    blocks: int  # in the cluster


def connect_inboxes(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Other blocks may write an inbox at any time, so it lasts as long as the kernel, with a second stage in a loop.

                                        alloc parts;  declare inbox(parts);  open_inboxes;  cluster_arrive
    ...                                 ...
    alloc parts                   =>    cluster_wait
    send x -> parts[rank] in 3          inbox.send(3, rank, x)
    receive parts                       inbox.receive()

    The cluster's barrier only shows that the others have started, and is long over when a block comes to wait for it.
    """
    if not (receives := ir.find(kernel.body, ir.Receive)):
        return kernel
    looped = ir.find(tuple(op for op in ir.ops_in(kernel.body) if isinstance(op, ir.For | ir.While)), ir.Receive)
    opening, facts = ir.Builder(kernel.location), Facts(kernel)
    links = {op.inbox.buffer: _Link(op, 2 if op in looped else 1, opening) for op in receives}
    opening.intrinsic("tc::open_inboxes", *(link.inbox for link in links.values()))

    def connect(op: Any) -> Any:
        if isinstance(op, ir.Alloc) and op.buffer in links:
            return [ir.Barrier()] * (links[op.buffer].stage is not None)
        if isinstance(op, ir.Receive):
            link = links[op.inbox.buffer]
            return ir.Intrinsic(".receive", (link.inbox,), link.stage, location=op.location)
        if isinstance(op, ir.Parallel) and (sends := ir.find(op, ir.Send)):
            return _sending(op, sends[0], links[sends[0].target.buffer].inbox, facts)
        return op

    def staged(node: Any) -> Any:
        return links[node.buffer].in_stage(node) if isinstance(node, ir.View) and node.buffer in links else node

    body = list(kernel.body)
    if not any(op.pipeline.has_producer for op in ir.find(kernel.body, ir.Open)):  # else the blocks meet for its sake
        opening.intrinsic("tc::hw::cluster_arrive")
        first = next(at for at, op in enumerate(body) if ir.find(op, ir.Send))
        body.insert(first, ir.Intrinsic("tc::hw::cluster_wait"))
    return kernel.with_body((*opening.finish(), *ir.rewrite(ir.rewrite_ops(tuple(body), connect), staged)))


class _Link:
    def __init__(self, receive: ir.Receive, stages: int, opening: ir.Builder) -> None:
        tile = receive.inbox.buffer
        self.inbox, self.stage = Inbox(tile.name, tile.shape[0]), ir.Var("stage") if stages > 1 else None
        self.tile = tile.replace(name=f"{tile.name}_tile", shape=(stages, *tile.shape))
        opening.emit(ir.Alloc(self.tile))
        barriers = opening.alloc(f"{tile.name}_barriers", ir.u64, (stages,), ir.Scope.SHARED)
        memory = ir.Address(self.tile[(0,) * len(self.tile.shape)]), ir.const(tile.size), ir.Address(barriers[0])
        opening.emit(ir.Declare(self.inbox, "tc::Inbox", memory, template=(tile.dtype, receive.inbox.size, stages)))

    def in_stage(self, view: ir.View) -> ir.View:
        stage = ir.const(0) if self.stage is None else self.stage
        return view.replace(buffer=self.tile, indices=(stage, *view.indices))


def _sending(loop: ir.Parallel, send: ir.Send, inbox: Inbox, facts: Facts) -> ir.Parallel:
    """A thread that holds neighbours sends them together, so the loop has fewer iterations along that axis."""
    assert loop.layout is not None
    steps = [dict[ir.Var, ir.Expr]()]
    if loop.layout.registers and (lowest := loop.layout.registers[0]).stride == 1 and lowest.axis is not None:
        axis = loop.axes[lowest.axis]
        most = math.gcd(lowest.extent, loop.shape[lowest.axis], send.target.dtype.count_in(VECTOR_BYTES))
        may_join = axis not in ir.find(send.rank, ir.Var) and ir.REGISTER not in ir.find(send.value, ir.Var)
        if may_join and (width := vector_width(send.target, axis, most, facts)) > 1:
            steps = [{axis: axis * width + element} for element in range(width)]
            layout = _of_vectors(loop.layout, width)
            loop = loop.replace(shape=layout.shape, layout=layout)
    position = ir.substitute(ir.flatten(send.target.indices, send.target.buffer.shape), steps[0])
    values = (ir.substitute(send.value, step) for step in steps)
    call = ir.Intrinsic(".send", (inbox, send.rank, position, *values), location=send.location)
    return loop.replace(body=ir.rewrite_ops(loop.body, lambda op: call if op is send else op))


def _of_vectors(layout: ir.Layout, width: int) -> ir.Layout:
    """The same layout, with so many of a thread's first registers as one element."""
    (extent, axis, _), *others = layout.registers

    def coarser(digit: ir.Digit) -> ir.Digit:
        return digit._replace(stride=digit.stride // width) if digit.axis == axis else digit

    shape = [size // width if at == axis else size for at, size in enumerate(layout.shape)]
    registers = [ir.Digit(extent // width, axis, 1), *map(coarser, others)]
    return ir.Layout.of(shape, map(coarser, layout.threads), registers)
