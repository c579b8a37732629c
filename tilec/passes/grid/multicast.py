"""Let a cluster of blocks on neighbouring rows load the tiles that they have in common once.

An iteration takes the longest of three times: the tensor cores', that of the bytes that enter the multiprocessor, and
that of its requests to L2, each of which takes as long as a whole line. Multicast divides only the requests. So it
gains where rows are shorter than a line, or start within one. For a 128x256x64 tile of float16 on Hopper:

                       tensor cores   bytes    requests   with multicast
    aligned rows       560 ns         440 ns   440 ns     290 ns             nothing is gained
    rows of 6000 bytes 560 ns         440 ns   820 ns     550 ns             260 ns are
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.ranges import Facts
from tilec.targets.target import CACHE_LINE, Target

BLOCKS = 2  # in a cluster that multicasts
LAUNCH_COST = 0.5e-6  # seconds that clusters add to a launch
UNALIGNED_CALLS = 0.2  # a guess at their share, where only the call knows the pitch


def saving(kernel: ir.Kernel, facts: Facts, target: Target, block: ir.Var) -> tuple[float, float]:
    """The seconds, and to break a tie the requests, that multicast saves blocks that differ only in this index."""
    card, common = target.generation, common_fetches(kernel, facts, block)
    seconds = requests = 0.0
    for loop in ir.find(kernel.body, ir.For):
        fetches, gemms = ir.find(loop, ir.Fetch), ir.find(loop, ir.Gemm)
        if not gemms or any(ir.find(inner, ir.Fetch) for inner in ir.find(loop.body, ir.For)):
            continue
        operations = sum(gemm.c.size * gemm.a.shape[1] * gemm.a.dtype.size for gemm in gemms)  # as if of 16 bits
        arriving = sum(fetch.src.size * fetch.src.dtype.size for fetch in fetches)
        floor = max(operations * card.multiprocessors / card.tensor_rate, arriving / card.port_rate)
        iterations = _iterations(kernel, loop, gemms[0], facts, card.multiprocessors)
        for share, is_lucky in ((1 - UNALIGNED_CALLS, True), (UNALIGNED_CALLS, False)):
            counts = {fetch: _requests(fetch.src, facts, is_lucky) for fetch in fetches}
            total, spared = sum(counts.values()), sum(counts.get(fetch, 0) for fetch in common) * (1 - 1 / BLOCKS)
            before, after = (max(floor, count * CACHE_LINE / card.port_rate) for count in (total, total - spared))
            seconds, requests = seconds + share * iterations * (before - after), requests + share * spared
    return seconds, requests


def _requests(tile: ir.View, facts: Facts, is_lucky: bool) -> float:
    """TMA cuts rows into pieces of up to a line. A piece that crosses into the next line takes two requests."""
    (rows, columns), size = tma.matrix_shape(tile), tile.dtype.size
    pitches = [pitch for pitch in tile.buffer.strides[:-1] if not is_lucky or facts.constant(pitch) is not None]
    alignment = math.gcd(CACHE_LINE, *(facts.divisor(pitch) * size for pitch in pitches))
    crossing = max(0, min(columns * size, CACHE_LINE) - alignment) / CACHE_LINE
    return rows * math.ceil(columns * size / CACHE_LINE) * (1 + crossing)


def _iterations(kernel: ir.Kernel, loop: ir.For, gemm: ir.Gemm, facts: Facts, multiprocessors: int) -> float:
    """Of one multiprocessor. An unknown problem is taken for the least cube whose tiles fill the card."""
    tiles = facts.constant(math.prod(kernel.grid, start=ir.const(1, ir.i64))) or multiprocessors
    usual = math.sqrt(multiprocessors * gemm.c.size) / gemm.a.shape[1]
    each = facts.constant(ir.ceil_div(loop.stop - loop.start, loop.step)) or usual
    return math.ceil(tiles / multiprocessors) * each


def common_fetches(kernel: ir.Kernel, facts: Facts, block: ir.Var) -> list[ir.Fetch]:
    """Those in loops that are the same for blocks that differ only in this index."""
    own = {block, *(op.var for op in ir.find(kernel.body, ir.Let))}
    looped = dict.fromkeys(ir.find(tuple(ir.find(kernel.body, ir.For)), ir.Fetch))
    return [fetch for fetch in looped if own.isdisjoint(ir.find(facts.expand(fetch.src), ir.Var))]


def with_multicast(body: ir.Block, fetches: Sequence[ir.Fetch], common: ir.Expr, alone: ir.Expr) -> ir.Block:
    """The body, with the pipelines of these fetches shared by the cluster, and closed at its end."""
    pipelines: dict[ir.Leaf, ir.Pipeline] = {op.pipeline: op.pipeline.replace(is_multicast=True) for op in fetches}

    def mark(op: Any) -> Any:
        if isinstance(op, ir.Fetch) and op in fetches:
            return op.replace(common=common)
        return op.replace(alone=alone) if isinstance(op, ir.Release) and op.pipeline in pipelines else op

    return (*ir.substitute(ir.rewrite(body, mark), pipelines), *map(ir.Close, pipelines.values()))
