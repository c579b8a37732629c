"""Lower tile ops to what one thread does. Fragments become local arrays, and instructions calls into the headers."""

from __future__ import annotations

import functools
from typing import Any

from tilec import ir
from tilec.analysis.thread_groups import ops_with_groups
from tilec.canonicalize.assumptions import FALLBACK
from tilec.canonicalize.simplify import remove_dead_code, simplify
from tilec.passes.lower import loops, mbarriers, mma, pipelines, thread_groups, wgmma
from tilec.passes.lower.atomics.nibbles import with_nibbles_joined
from tilec.passes.lower.atomics.scatters import with_rows_added_together
from tilec.passes.lower.context import Context
from tilec.passes.lower.elements import lower_elements, with_plain_division
from tilec.passes.lower.outlining import with_bounded_unrolling, with_outlined_functions
from tilec.passes.lower.peepholes import polish
from tilec.passes.lower.signs import with_exact_signs
from tilec.targets.target import WARPGROUP, Target


def lower_to_threads(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Each procedure is simplified once, and lowered once for each set of arrays that it is given."""
    bare = kernel.replace(grid=(), blocks=(), requires=(), remarks=())

    @functools.cache
    def simplified(procedure: ir.Procedure) -> ir.Block:
        return simplify(bare.replace(body=procedure.body), FALLBACK).body

    @functools.cache
    def lowered(procedure: ir.Procedure, arrays: tuple[ir.Buffer, ...]) -> ir.Procedure:
        given: dict[Any, Any] = dict(zip(procedure.params, arrays, strict=False))
        given |= {own: n for formal in [*given] for own, n in zip(formal.shape, given[formal].shape, strict=True)}
        body = ir.rewrite(ir.substitute(simplified(procedure), given), call, ir.Invoke)
        params = (*dict.fromkeys(arrays), *procedure.params[len(arrays) :])
        return ir.Procedure(procedure.name, params, _lower(bare.replace(body=body), target).body)

    def call(op: Any) -> Any:
        if not isinstance(op, ir.Invoke):
            return op
        arrays = tuple(arg for arg in op.args if isinstance(arg, ir.Buffer) and arg.scope is ir.Scope.GLOBAL)
        args = (*dict.fromkeys(arrays), *op.args[len(arrays) :])  # two arguments may have become one buffer
        return lowered(op.procedure, arrays).invoked(args, op.location)

    return _lower(kernel.with_body(ir.rewrite(kernel.body, call, ir.Invoke)), target)


def _lower(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    context = Context(kernel, target)
    _group_body(context, kernel.body)
    body = with_nibbles_joined(loops.with_serial_vectors(context, context.build.finish()), context)
    body = lower_elements(with_rows_added_together(body, context.facts), context)
    body = with_exact_signs(remove_dead_code(thread_groups.branch_by_role(body, kernel.threads, kernel)))
    body = polish(pipelines.with_maps_prefetched(body, kernel.threads), context.facts)
    body = body if ir.find(kernel.body, ir.Gemm) else with_outlined_functions(body)  # a call would wait for wgmma
    body = with_bounded_unrolling(body, kernel.threads)
    return with_plain_division(kernel.with_body(body, context.remarks))


def _group_body(context: Context, block: ir.Block) -> None:
    """A thread group's work, with what must come before and after it."""
    build = context.build
    own = [op for op, group in ops_with_groups(block, context.threads) if group == context.threads]
    has_ping_pong = any(isinstance(op, ir.PingPongWait) for op in own)
    build.location = None
    if any(isinstance(op, ir.Gemm | ir.StagedStore) for op in own):
        context.learn_warp_index()
    if has_ping_pong:
        last = ir.Named(context.group_size - WARPGROUP, ir.i32, "last_warpgroup_start")
        with build.when(ir.call("ge", ir.THREAD, last)):
            _op(context, ir.PingPongArrive())
    _block(context, block)
    build.location = None
    if has_ping_pong:
        with build.when(ir.call("lt", ir.THREAD, ir.Named(WARPGROUP, ir.i32, "warpgroup_threads"))):
            _op(context, ir.PingPongWait())
    if any(isinstance(op, ir.StagedStore) and op.by_tma for op in own):
        build.intrinsic("tc::finish_subtiles")
    fetches = (op for op in own if isinstance(op, ir.Fetch) and op.pipeline.is_explicit and not op.engine.is_bulk)
    if any(fetches) or any(isinstance(op, ir.AsyncCopy) for op in own):
        build.intrinsic("tc::finish_copies")


def _described(context: Context, buffer: ir.Buffer) -> dict[str, Any]:
    """The hints that make its declaration readable."""
    for pipeline, opening in context.openings.items():
        if any(tile.buffer is buffer and buffer.shape[0] == pipeline.depth for tile in opening.tiles):
            return {"stages": context.constant(pipeline, "stages", pipeline.depth)}
    is_spread = buffer.layout and 1 < buffer.layout.register_count < buffer.size
    return {"comment": f"its share of {'x'.join(map(str, buffer.shape))}"} if is_spread else {}


def _block(context: Context, block: ir.Block) -> None:
    for op in block:
        context.build.location = op.location
        _op(context, op)


def _op(context: Context, op: ir.Op) -> None:
    build = context.build

    def lowered(block: ir.Block) -> list[ir.Op]:
        outer = context.is_repeated
        context.is_repeated |= isinstance(op, ir.While) or (isinstance(op, ir.For) and not op.independent)
        with build.collect() as ops:
            _block(context, block)
        context.is_repeated = outer
        return ops

    match op:
        case ir.Alloc():
            build.emit(op.replace(buffer=context.storage(op.buffer), annotations=_described(context, op.buffer)))
            if gemm := context.double_buffered.get(op.buffer):
                mma.hold_operands(context, gemm)
        case ir.Parallel() if op.partly_written:
            build.intrinsic("tc::check::allow_unwritten", True)
            loops.lower_loop(context, op)
            build.intrinsic("tc::check::allow_unwritten", False)
        case ir.Parallel():
            loops.lower_loop(context, op)
        case ir.Gemm():
            (wgmma.lower_wgmma if op.planned.instruction.is_async else mma.lower_mma)(context, op)
        case ir.DrainGemm():
            mma.drain_gemm(context, op.result.buffer)
        case ir.AwaitGemms():
            wgmma.await_gemms(context, op.pending, op.results)
        case ir.Open(pipeline) | ir.Signal(pipeline) if pipeline.is_explicit:
            mbarriers.lower_role_pipeline_op(context, op)
        case ir.InitMbarriers() | ir.Arrive() | ir.AwaitPhase() | ir.ExpectBytes() | ir.TmaLoad():
            mbarriers.lower_mbarrier_op(context, op)
        case ir.TmaStore():
            mbarriers.lower_tma_store(context, op)
        case ir.AsyncCopy():
            mbarriers.lower_async_copy(context, op)
        case ir.CommitCopies():
            build.intrinsic("tc::hw::cp_async_commit")
        case ir.AwaitCopies(pending):
            build.intrinsic("tc::hw::cp_async_wait", template=(pending,))
        case ir.JoinCluster():
            pass  # the launch does it
        case ir.Intrinsic() if op.effects.convergence is ir.Convergence.CLUSTER and context.fences_cluster:
            build.emit(op, ir.Intrinsic("tc::hw::fence_async_proxy"))  # for what other blocks have stored
        case ir.Open() | ir.Signal():
            pipelines.lower_pipeline_op(context, op)
        case ir.StagedStore():
            pipelines.lower_staged_store(context, op)
        case ir.PingPongWait():
            build.intrinsic("tc::ping_pong_wait")
        case ir.PingPongArrive():
            warpgroups = ir.Named(context.group_size // WARPGROUP, ir.i32, "warpgroups", "in the ping-pong")
            build.intrinsic("tc::ping_pong_arrive", template=(warpgroups,))
        case ir.Barrier():
            thread_groups.lower_barrier(context, op)
        case ir.NamedBarrier():
            thread_groups.lower_named_barrier(context, op)
        case ir.Role():
            with context.within(op), build.collect() as work:
                _group_body(context, op.body)
            build.emit(op.replace(body=tuple(work)))
        case ir.For(body=body) if any(isinstance(inner, ir.Signal) for inner in ir.ops_in(body)):
            build.emit(op.map_blocks(lowered).replace(annotations={"unroll": False, **op.annotations}))
        case _:
            build.emit(op.map_blocks(lowered))
