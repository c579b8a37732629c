"""The ranks of a cluster's blocks, and what a load means that several of them share."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.tilelang.language.values.scalars import as_constant, convert
from tilec.tilelang.language.values.tensors import Element, Region
from tilec.tilelang.language.values.trace import builder, launch, trace
from tilec.tilelang.lowering.reads import keeper


def own_rank() -> ir.Expr:
    opened = launch("a block's rank")
    within = [block % count for block, count in zip(opened.blocks, opened.cluster, strict=False)]
    return ir.flatten(within[::-1], opened.cluster[: len(within)][::-1])


def other_rank(rank: Any) -> ir.Expr | None:
    """That of a block which this one reaches into. None if it is alone in its cluster."""
    opened, value = launch("reaching into another block"), convert(rank, ir.i32)
    if ir.constant_of(value) not in (None, *range(size := math.prod(opened.cluster))):
        raise ValueError(f"the cluster has {size} block{'s' * (size > 1)}, and none of rank {rank}")
    opened.reaches_out = True
    return builder().let(value, "peer") if size > 1 else None


def multicast(source: Any, cluster_mask: Any) -> Any:
    """The blocks in the mask all get what the lowest of them names. Here each loads that for itself."""
    opened, mask = launch("a multicast"), 0 if cluster_mask is None else as_constant(cluster_mask, "`cluster_mask`")
    if not 0 <= mask < 1 << (size := math.prod(opened.cluster)):
        raise ValueError(f"the cluster has {size} block{'s' * (size > 1)}, so `cluster_mask` can't be {mask:#b}")
    if mask.bit_count() < 2 or not isinstance(source, Element | Region):
        return source
    is_member = ir.TRUE if mask.bit_count() == size else ir.call("ne", ir.const(mask) >> own_rank() & 1, 0)
    offsets = ir.digit_values(ir.const((mask & -mask).bit_length() - 1), opened.cluster)
    axes = zip(opened.blocks, opened.cluster, offsets, strict=False)
    leader = {block: ir.select(is_member, block // count * count + offset, block) for block, count, offset in axes}

    def in_leader(index: ir.Expr) -> ir.Expr:
        whole = ir.substitute(keeper().spelt_out(index), trace().algebra.values)
        return index if (moved := ir.substitute(whole, leader)) == whole else moved

    if isinstance(source, Element):
        return Element(source.tensor, [*map(in_leader, source.indices)])
    return replace(source, starts=tuple(map(in_leader, source.starts)))
