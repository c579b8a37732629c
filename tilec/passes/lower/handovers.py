"""Lower the synchronisation that the user wrote: mbarriers, and pipelines between roles (`tile/handover.cuh`)."""

from __future__ import annotations

from tilec.ir import THREAD, Op, View, call, find
from tilec.ir.handovers import Arrive, AwaitPhase, InitMbarriers, TmaLoad
from tilec.ir.schedule import Acquire, Commit, Fetch, Open, Pipeline, Release, Wait
from tilec.ir.teams import teams_of
from tilec.ir.thread_ops import Address, Apply, Declare
from tilec.passes.lower.context import Context
from tilec.passes.lower.pipelines import each_box, fetch_by_threads, lower_pipeline_op
from tilec.passes.proxies import loads_by_tma, read_by_threads, threads_read_tma_tiles, written_by_threads
from tilec.passes.target import WARP


def lower_mbarrier_op(context: Context, op: InitMbarriers | Arrive | AwaitPhase | TmaLoad) -> None:
    build = context.build
    match op:
        case InitMbarriers(barriers, arrivals):
            with build.when(call("eq", THREAD, 0)):
                for index, count in enumerate(arrivals):
                    build.intrinsic("tc::hw::mbarrier_init", _address(barriers[index]), count)
                _show_to_tma(context)
        case Arrive(barrier):
            if context.needs_proxy_fence or threads_read_tma_tiles(context.kernel.body):
                build.intrinsic("tc::hw::fence_async_proxy")
            build.intrinsic("tc::hw::mbarrier_arrive", _address(barrier))
        case AwaitPhase(barrier, parity):
            build.intrinsic("tc::hw::mbarrier_wait", _address(barrier), parity)
        case TmaLoad(src, dst, barrier):
            _load(context, src, dst, _address(barrier))


def lower_role_pipeline_op(context: Context, op: Op) -> None:
    build = context.build
    match op:
        case Open(pipeline):
            build.emit(Declare(pipeline, f"tc::RolePipeline<{pipeline.depth}>", (Address(op.barriers[0][0, 0]),)))
            arrivals = _threads_that(context, Commit, pipeline) * (2 if _has_copies(context, pipeline) else 1)
            with build.when(call("eq", THREAD, 0)):
                build.intrinsic(".init", pipeline, arrivals, _threads_that(context, Release, pipeline) // WARP)
                _show_to_tma(context)
        case Acquire(pipeline, stage):
            build.intrinsic(".acquire", pipeline, result=stage)
        case Fetch(pipeline, src, dst, engine="tma"):
            _load(context, src, dst, Apply(".signal", (pipeline,)))
        case Fetch():
            fetch_by_threads(context, op)
        case Commit(pipeline):
            _publish(context)
            build.intrinsic(".commit_with_copies" if _has_copies(context, pipeline) else ".commit", pipeline)
        case Wait(pipeline, stage):
            build.intrinsic(".wait", pipeline, result=stage)
            if _has_copies(context, pipeline):  # they landed after their threads' own fence
                _publish(context)
        case Release():
            lower_pipeline_op(context, op)


def _address(barrier: View) -> Apply:
    return Apply(".address", (barrier.buffer, *barrier.indices))


def _publish(context: Context) -> None:
    if context.needs_proxy_fence:
        context.build.intrinsic("tc::hw::fence_async_proxy")


def _show_to_tma(context: Context) -> None:
    if loads_by_tma(context.kernel.body):
        context.build.intrinsic("tc::hw::fence_mbarrier_init")


def _load(context: Context, src: View, dst: View, barrier: Apply) -> None:
    build = context.build
    with build.when(call("eq", THREAD, 0)):
        if dst.buffer in written_by_threads(context.kernel.body) | read_by_threads(context.kernel.body):
            build.intrinsic("tc::hw::fence_async_proxy")
        build.intrinsic("tc::hw::mbarrier_expect", barrier, dst.size * dst.dtype.size)
        with each_box(context, src, dst) as box:
            address, tensor_map, *corner = box.operands
            build.intrinsic("tc::hw::tma_load", address, tensor_map, barrier, *corner)


def _threads_that(context: Context, kind: type[Commit | Release], pipeline: Pipeline) -> int:
    teams = (team for op, team in teams_of(context.kernel).items() if isinstance(op, kind) and op.pipeline is pipeline)
    return len(next(teams, range(WARP)))


def _has_copies(context: Context, pipeline: Pipeline) -> bool:
    return any(op.pipeline is pipeline and op.engine == "cp.async" for op in find(context.kernel.body, Fetch))
