"""What ops take from around them. The results keep program order, so that the same input gives the same code."""

from __future__ import annotations

from tilec import ir


def inner_leaves(block: ir.Block) -> set[ir.Leaf]:
    """A combiner is an operand, and not a block, so `ir.defined_in` alone passes over what it defines."""
    return ir.defined_in((*block, *ir.find(block, ir.Combiner)))


def free_leaves(block: ir.Block) -> list[ir.Leaf]:
    """The variables and buffers that a block uses but does not define."""
    inner = inner_leaves(block)
    return [leaf for leaf in dict.fromkeys(ir.find(block, ir.Leaf)) if leaf not in inner]


def read_by(block: ir.Block) -> list[ir.Buffer]:
    """The block's tiles and locals from outside that it reads. Global memory is left out: no replay changes it."""
    return _outer_buffers(block, [access for access in ir.accesses_in(block) if access.reads])


def written_by(block: ir.Block) -> list[ir.Buffer]:
    return _outer_buffers(block, [access for access in ir.accesses_in(block) if access.writes])


def is_global(buffer: ir.Buffer) -> bool:
    return buffer.scope is ir.Scope.GLOBAL


def is_local(buffer: ir.Buffer) -> bool:
    return buffer.scope is ir.Scope.LOCAL


def is_tile(buffer: ir.Buffer) -> bool:
    return not is_global(buffer) and not is_local(buffer)


def _outer_buffers(block: ir.Block, accesses: list[ir.Access]) -> list[ir.Buffer]:
    inner = inner_leaves(block)
    buffers = dict.fromkeys(access.buffer for access in accesses)
    return [buffer for buffer in buffers if buffer not in inner and not is_global(buffer)]
