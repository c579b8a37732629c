"""Which shared tiles pass between threads and the asynchronous hardware (TMA, wgmma), and so need a proxy fence."""

from __future__ import annotations

from tilec import ir


def hardware_reads_thread_writes(body: ir.Block) -> bool:
    """wgmma and TMA read shared memory by a path that a plain barrier does not order after threads' stores."""
    if ir.find(body, ir.TmaStore) or any(op.effects.async_proxy for op in ir.find(body, ir.Foreign)):
        return True
    gemms = [gemm for gemm in ir.find(body, ir.Gemm) if gemm.planned.instruction.is_async]
    by_threads = written_by_threads(body) if gemms else set()
    return any(a.buffer.scope is ir.Scope.SHARED and a.buffer in by_threads for a in ir.accesses_in(tuple(gemms)))


def loads_by_tma(body: ir.Block) -> list[ir.TmaLoad | ir.Fetch]:
    return [*ir.find(body, ir.TmaLoad), *(op for op in ir.find(body, ir.Fetch) if op.engine.is_bulk)]


def written_by_threads(body: ir.Block) -> set[ir.Buffer]:
    others = {*loads_by_tma(body), *ir.find(body, ir.Open), *ir.find(body, ir.JoinCluster)}
    return {
        access.buffer for op in ir.ops_in(body) if op not in others for access in op.own_accesses() if access.writes
    }


def read_by_threads(body: ir.Block) -> set[ir.Buffer]:
    others = {
        *ir.find(body, ir.AwaitGemms),
        *(gemm for gemm in ir.find(body, ir.Gemm) if gemm.planned.instruction.is_async),
    }
    return {access.buffer for op in ir.ops_in(body) if op not in others for access in op.own_accesses() if access.reads}


def threads_read_tma_tiles(body: ir.Block, pipeline: ir.Pipeline | None = None) -> bool:
    """TMA writes by a path of its own too, and may overtake a thread's reads of a tile that it has handed back."""
    loads = loads_by_tma(body)
    tiles = {
        op.dst.buffer for op in loads if pipeline is None or (isinstance(op, ir.Fetch) and op.pipeline is pipeline)
    }
    return bool(tiles) and not tiles.isdisjoint(read_by_threads(body))
