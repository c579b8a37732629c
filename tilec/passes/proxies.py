"""Which shared tiles pass between threads and the asynchronous hardware (TMA, wgmma), and so need a proxy fence."""

from __future__ import annotations

from tilec.ir import (
    Block,
    Buffer,
    Gemm,
    Scope,
    accesses_in,
    find,
    ops_in,
)
from tilec.ir.handovers import TmaLoad
from tilec.ir.schedule import AwaitGemms, Fetch, Open, Pipeline


def wgmma_reads_thread_writes(body: Block) -> bool:
    """wgmma reads shared memory by a path of its own, which a plain barrier does not order after threads' stores."""
    gemms = [gemm for gemm in find(body, Gemm) if gemm.plan.instruction == "wgmma"]
    by_threads = written_by_threads(body) if gemms else set()
    return any(a.buffer.scope is Scope.SHARED and a.buffer in by_threads for a in accesses_in(tuple(gemms)))


def loads_by_tma(body: Block) -> list[TmaLoad | Fetch]:
    return [*find(body, TmaLoad), *(op for op in find(body, Fetch) if (op.engine or op.pipeline.engine) == "tma")]


def written_by_threads(body: Block) -> set[Buffer]:
    others = {*loads_by_tma(body), *find(body, Open)}
    return {access.buffer for op in ops_in(body) if op not in others for access in op.own_accesses() if access.writes}


def read_by_threads(body: Block) -> set[Buffer]:
    others = {*find(body, AwaitGemms), *(gemm for gemm in find(body, Gemm) if gemm.plan.instruction == "wgmma")}
    return {access.buffer for op in ops_in(body) if op not in others for access in op.own_accesses() if access.reads}


def threads_read_tma_tiles(body: Block, pipeline: Pipeline | None = None) -> bool:
    """TMA writes by a path of its own too, and may overtake a thread's reads of a tile that it has handed back."""
    loads = loads_by_tma(body)
    tiles = {op.dst.buffer for op in loads if pipeline is None or (isinstance(op, Fetch) and op.pipeline is pipeline)}
    return bool(tiles) and not tiles.isdisjoint(read_by_threads(body))
