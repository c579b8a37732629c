"""Lower the synchronisation that the user wrote: mbarriers, and pipelines between roles (`tile/role_pipeline.cuh`)."""

from __future__ import annotations

from tilec import ir
from tilec.analysis.loads import fetch_width, thread_copy_obstacle
from tilec.analysis.thread_groups import groups_of
from tilec.passes.lower.context import Context
from tilec.passes.lower.pipelines import copy_operands, declare, each_box, fetch_by_threads, lower_pipeline_op
from tilec.passes.sync.proxy_fences import loads_by_tma, read_by_threads, threads_read_tma_tiles, written_by_threads
from tilec.targets.target import WARP


def lower_mbarrier_op(context: Context, op: ir.Op) -> None:
    build = context.build
    match op:
        case ir.InitMbarriers(barriers, arrivals):
            with build.when(ir.call("eq", ir.THREAD, 0)):
                for index, count in enumerate(arrivals):
                    build.intrinsic("tc::hw::mbarrier_init", _address(barriers[index]), count)
                _show_to_tma(context)
        case ir.Arrive(once=True):
            with build.when(ir.call("eq", ir.THREAD, 0)):
                lower_mbarrier_op(context, op.replace(once=False))
        case ir.Arrive(barrier):
            if context.needs_proxy_fence or threads_read_tma_tiles(context.kernel.body):
                build.intrinsic("tc::hw::fence_async_proxy")
            if op.after_copies:
                build.intrinsic("tc::hw::cp_async_hold", _address(barrier))
            if op.rank is None:
                build.intrinsic("tc::hw::mbarrier_arrive", _address(barrier))
            else:
                build.intrinsic("tc::hw::mbarrier_publish_in", op.rank, _address(barrier))
        case ir.AwaitPhase(barrier, parity):
            _await(context, barrier, parity)
        case ir.ExpectBytes(barrier, count):
            build.intrinsic("tc::hw::mbarrier_expect", _address(barrier), count)
        case ir.TmaLoad(src, dst, barrier):
            _load(context, src, dst, _address(barrier))


def lower_role_pipeline_op(context: Context, op: ir.Op) -> None:
    build = context.build
    match op:
        case ir.Open(pipeline):
            declare(context, op, "tc::RolePipeline")
            arrivals = _threads_that(context, ir.Commit, pipeline) * (2 if _has_copies(context, pipeline) else 1)
            warps = ir.Named(_threads_that(context, ir.Release, pipeline) // WARP, ir.i32, "consumer_warps")
            with build.when(ir.call("eq", ir.THREAD, 0)):
                build.intrinsic(".init", pipeline, ir.Named(arrivals, ir.i32, "producer_arrivals"), warps)
                _show_to_tma(context)
        case ir.Acquire(pipeline, stage):
            build.intrinsic(".acquire", pipeline, result=stage)
        case ir.Fetch(pipeline, src, dst, engine) if engine.is_bulk:
            _load(context, src, dst, ir.Apply(".signal", (pipeline,)))
        case ir.Fetch():
            fetch_by_threads(context, op)
        case ir.Commit(pipeline):
            _publish(context)
            build.intrinsic(".commit_with_copies" if _has_copies(context, pipeline) else ".commit", pipeline)
        case ir.Wait(pipeline, stage):
            build.intrinsic(".wait", pipeline, result=stage)
            if _has_copies(context, pipeline):  # they landed after their threads' own fence
                _publish(context)
        case ir.Release():
            lower_pipeline_op(context, op)


def lower_async_copy(context: Context, op: ir.AsyncCopy) -> None:
    """By cp.async, or else at once."""
    build, (length,), engine = context.build, op.src.shape, context.thread_copy
    if obstacle := thread_copy_obstacle(op.src, op.dst, engine, context.facts):
        context.remarks.append(ir.Remark(op.location, f"this copy is not asynchronous, because {obstacle}"))
        with context.count(length, "e") as lane:
            build.store(op.dst[lane], ir.select(op.wanted, op.src[lane].load(), ir.const(0, op.src.dtype)))
        return
    width = fetch_width(op.src, op.dst, context.facts)
    with context.count(length, "e", width) as lane:
        operands = copy_operands(context, op.src[lane], op.dst[lane], width, op.wanted)
        build.intrinsic("tc::hw::cp_async", *operands, template=(op.src.dtype.bytes_of(width),))


def lower_tma_store(context: Context, op: ir.TmaStore) -> None:
    """The fence and the wait order it among the threads' own accesses of the array."""
    build = context.build
    with build.when(ir.call("eq", ir.THREAD, 0)):
        build.intrinsic("tc::hw::fence_async_proxy_global")
        with each_box(context, op.dst, op.src) as box:
            address, tensor_map, *corner = box.operands
            build.intrinsic("tc::hw::tma_store", tensor_map, address, *corner)
        build.intrinsic("tc::hw::tma_store_commit")
        build.intrinsic("tc::hw::tma_store_finish")


def _await(context: Context, barrier: ir.View, parity: ir.Expr) -> None:
    """A sender's proxy fence covers neither its copies in flight nor its stores in another block. So those who hear of
    them fence: at that mbarrier, or at every one if their group hears only through others.
    """
    body = context.kernel.body
    remote = {op.barrier.buffer for op in ir.find(body, ir.Arrive) if op.rank is not None}
    unfenced = remote | {op.barrier.buffer for op in ir.find(body, ir.Arrive) if op.after_copies}
    wait = "tc::hw::mbarrier_wait_for_cluster" if barrier.buffer in remote else "tc::hw::mbarrier_wait"
    context.build.intrinsic(wait, _address(barrier), parity)
    own = (op for op, group in groups_of(context.kernel).items() if group == context.threads) if unfenced else ()
    heard = {op.barrier.buffer for op in own if isinstance(op, ir.AwaitPhase)}
    if barrier.buffer in unfenced or not unfenced <= heard:
        _publish(context)


def _address(barrier: ir.View) -> ir.Apply:
    return ir.Apply(".address", (barrier.buffer, *barrier.indices))


def _publish(context: Context) -> None:
    if context.needs_proxy_fence:
        context.build.intrinsic("tc::hw::fence_async_proxy")


def _show_to_tma(context: Context) -> None:
    is_clustered = bool(ir.find(context.kernel.body, ir.JoinCluster))
    if is_clustered or loads_by_tma(context.kernel.body):
        context.build.intrinsic("tc::hw::fence_mbarrier_init")


def _load(context: Context, src: ir.View, dst: ir.View, barrier: ir.Apply) -> None:
    build = context.build
    with build.when(ir.call("eq", ir.THREAD, 0)):
        if dst.buffer in written_by_threads(context.kernel.body) | read_by_threads(context.kernel.body):
            build.intrinsic("tc::hw::fence_async_proxy")
        build.intrinsic("tc::hw::mbarrier_expect", barrier, dst.bytes)
        with each_box(context, src, dst) as box:
            address, tensor_map, *corner = box.operands
            build.intrinsic("tc::hw::tma_load", address, tensor_map, barrier, *corner)


def _threads_that(context: Context, kind: type[ir.Commit | ir.Release], pipeline: ir.Pipeline) -> int:
    ops = groups_of(context.kernel).items()
    groups = (group for op, group in ops if isinstance(op, kind) and op.pipeline is pipeline)
    return len(next(groups, range(WARP)))


def _has_copies(context: Context, pipeline: ir.Pipeline) -> bool:
    return any(op.pipeline is pipeline and not op.engine.is_bulk for op in ir.find(context.kernel.body, ir.Fetch))
