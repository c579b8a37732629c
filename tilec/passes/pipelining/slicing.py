"""Take a pipelined program apart into the half that fetches tiles and the half that uses them."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.canonicalize.simplify import remove_dead_code


def is_fetching(op: Any, pipelines: list[ir.Pipeline]) -> bool:
    return isinstance(op, ir.Acquire | ir.Fetch | ir.Commit | ir.Close) and op.pipeline in pipelines


def fetching_half(block: ir.Block, pipelines: list[ir.Pipeline]) -> ir.Block:
    """The fetches, with just the loops, branches and values that lead to them."""

    def keep(ops: ir.Block) -> list[ir.Op]:
        return [
            op.map_blocks(keep) for op in ops if is_fetching(op, pipelines) or isinstance(op, ir.Let | ir.For | ir.If)
        ]

    return remove_dead_code(tuple(keep(block)))


def using_half(block: ir.Block, pipelines: list[ir.Pipeline]) -> ir.Block:
    return ir.rewrite_ops(block, lambda op: [] if is_fetching(op, pipelines) else op)


def after_opening(body: ir.Block) -> tuple[ir.Block, ir.Block]:
    """A kernel's body in two: the ops that open its TMA pipelines, and its work."""
    opened = 1 + max(position for position, op in enumerate(body) if isinstance(op, ir.Open))
    return body[:opened], body[opened:]
