"""Let the blocks of a cluster fill each other's inboxes. `tile/inbox.cuh` has the protocol."""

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
    looped = {
        op for loop in ir.ops_in(kernel.body) if isinstance(loop, ir.For | ir.While) for op in ir.find(loop, ir.Receive)
    }
    opening, facts = ir.Builder(kernel.location), Facts(kernel)
    links = {op.inbox.buffer: _Link(op, 2 if op in looped else 1, opening) for op in receives}
    opening.intrinsic("tc::open_inboxes", *(link.inbox for link in links.values()))

    def connect(op: Any) -> Any:
        if isinstance(op, ir.Alloc) and op.buffer in links:
            return [ir.Barrier()] * (links[op.buffer].stages > 1)
        if isinstance(op, ir.Receive):
            link = links[op.inbox.buffer]
            return ir.Intrinsic(".receive", (link.inbox,), link.stage, location=op.location)
        if isinstance(op, ir.Parallel) and (sends := ir.find(op, ir.Send)):
            return _sending(op, links[sends[0].target.buffer], facts)
        return op

    def staged(node: Any) -> Any:
        link = links.get(node.buffer) if isinstance(node, ir.View) else None
        return (
            node.replace(buffer=link.tile, indices=(ir.const(0) if link.stage is None else link.stage, *node.indices))
            if link
            else node
        )

    body = list(kernel.body)
    if not any(op.pipeline.has_producer for op in ir.find(kernel.body, ir.Open)):  # else the blocks meet for its sake
        opening.intrinsic("tc::hw::cluster_arrive")
        body.insert(
            next(at for at, op in enumerate(body) if ir.find(op, ir.Send)), ir.Intrinsic("tc::hw::cluster_wait")
        )
    return kernel.with_body((*opening.finish(), *ir.rewrite(ir.rewrite_ops(tuple(body), connect), staged)))


class _Link:
    def __init__(self, receive: ir.Receive, stages: int, opening: ir.Builder) -> None:
        tile = receive.inbox.buffer
        self.stages, self.stage = stages, ir.Var("stage") if stages > 1 else None
        self.inbox, self.tile = (
            Inbox(tile.name, tile.shape[0]),
            tile.replace(name=f"{tile.name}_tile", shape=(stages, *tile.shape)),
        )
        opening.emit(ir.Alloc(self.tile))
        barriers = opening.alloc(f"{tile.name}_barriers", ir.u64, (stages,), ir.Scope.SHARED)
        memory = ir.Address(self.tile[(0,) * len(self.tile.shape)]), ir.const(tile.size), ir.Address(barriers[0])
        opening.emit(ir.Declare(self.inbox, "tc::Inbox", memory, template=(tile.dtype, receive.inbox.size, stages)))


def _sending(loop: ir.Parallel, link: _Link, facts: Facts) -> ir.Parallel:
    """A thread that holds neighbours sends them together, so the loop has fewer iterations along that axis."""
    assert loop.layout is not None
    (send,), layout = ir.find(loop, ir.Send), loop.layout
    position, width, steps = ir.flatten(send.target.indices, send.target.buffer.shape), 1, [dict[ir.Var, ir.Expr]()]
    if layout.registers and (lowest := layout.registers[0]).stride == 1 and lowest.axis is not None:
        axis, extent = loop.axes[lowest.axis], loop.shape[lowest.axis]
        most = math.gcd(lowest.extent, extent, send.target.dtype.count_in(VECTOR_BYTES))
        width = vector_width(send.target, axis, most, facts) if _may_join(send, axis) else 1
    if width > 1:
        steps = [{axis: axis * width + element} for element in range(width)]
        shape = [size // width if at == lowest.axis else size for at, size in enumerate(loop.shape)]
        digits = layout.threads, (ir.Digit(lowest.extent // width, lowest.axis, width), *layout.registers[1:])
        coarser = (
            [d._replace(stride=d.stride // width) if d.axis == lowest.axis else d for d in group] for group in digits
        )
        loop = loop.replace(shape=tuple(shape), layout=ir.Layout.of(shape, *coarser))
    values = (ir.substitute(send.value, step) for step in steps)
    call = ir.Intrinsic(
        ".send", (link.inbox, send.rank, ir.substitute(position, steps[0]), *values), location=send.location
    )
    return loop.replace(body=ir.rewrite_ops(loop.body, lambda op: call if op is send else op))


def _may_join(send: ir.Send, axis: ir.Var) -> bool:
    return axis not in ir.find(send.rank, ir.Var) and ir.REGISTER not in ir.find(send.value, ir.Var)
