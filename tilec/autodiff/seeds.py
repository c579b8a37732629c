"""Load a seed as early as its place is known, so that it arrives with the values that the replay starts from.

    values = x[row]                     seed = d_y[row]
    size = sum(values * values)   =>    values = x[row]
    seed = d_y[row]                     size = sum(values * values)

It passes no loop, branch or GEMM, across which it would hold registers for long, and no write to an array.
"""

from __future__ import annotations

from collections.abc import Collection

from tilec import ir
from tilec.autodiff.effects import is_global


def load_seeds_early(block: ir.Block, gradients: Collection[ir.Buffer]) -> ir.Block:
    ops: list[ir.Op] = []
    for op in block:
        match ops[-1:], op:
            case [ir.Alloc(tile) as alloc], ir.Copy(src, dst) if src.buffer in gradients and dst.buffer is tile:
                at, needed = len(ops) - 1, set(ir.find(op, ir.Leaf))
                while at and not ir.find(op, ir.Load) and _may_pass(ops[at - 1], needed):
                    at -= 1
                ops[at:] = [alloc, op, *ops[at:-1]]
            case _:
                ops.append(op)
    return tuple(ops)


def _may_pass(op: ir.Op, needed: set[ir.Leaf]) -> bool:
    is_short = isinstance(op, ir.Alloc | ir.Let | ir.Copy | ir.Parallel | ir.Reduce | ir.Scan)
    writes_array = any(access.writes and is_global(access.buffer) for access in op.accesses())
    return is_short and not writes_array and needed.isdisjoint(op.defined)
