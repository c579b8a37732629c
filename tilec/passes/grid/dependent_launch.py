"""Let a kernel get ready while the one before it on its stream is finishing ("programmatic dependent launch")."""

from __future__ import annotations

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.ranges import Facts
from tilec.passes.sync.proxy_fences import loads_by_tma
from tilec.targets.target import Target


def allow_dependent_launch(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Starting blocks and setting up their barriers takes a microsecond, and needs nothing from earlier kernels.
    Nor does bringing the first tiles into L2, which sees their writes whenever those come.

    open tiles;  barrier            open tiles;  barrier
    role producer: ...        =>    prefetch the first tiles;  await_earlier_kernels
    role consumer: ...              role producer: ...
                                    role consumer: ...

    A kernel whose threads load from global memory is left alone. ptxas may move a load from a `__restrict__` array
    above the wait, and doing without that qualifier costs as much as is gained. So is a kernel that may spin: the next
    one's blocks, waiting early, could take the room of the kernel that it spins for.
    """
    by_tma = {*loads_by_tma(kernel.body), *(op for op in ir.find(kernel.body, ir.StagedStore) if op.by_tma)}
    by_threads = [access for op in ir.ops_in(kernel.body) if op not in by_tma for access in op.own_accesses()]
    loaded = [access.buffer for access in by_threads if access.reads and access.buffer.scope is ir.Scope.GLOBAL]
    if not by_tma:
        return kernel
    may_spin = bool(ir.find(kernel.body, ir.While))
    if loaded or may_spin:
        reason = f"threads load `{loaded[0].name}`" if loaded else "a `while` loop may wait for another kernel"
        return kernel.declined(f"it has no programmatic dependent launch, because {reason}")
    first = next(position for position, op in enumerate(kernel.body) if not _only_sets_up(op))
    producers = [role for role in ir.find(kernel.body, ir.Role) if role.first == kernel.compute_threads]
    warming = _warming(ir.clone(producers[0].body), kernel) if producers and not kernel.schedule.is_clustered else ()
    body = (*kernel.body[:first], *warming, ir.Intrinsic("tc::await_earlier_kernels"), *kernel.body[first:])
    return kernel.replace(body=body, is_dependent_launch=True)


def _warming(producer: ir.Block, kernel: ir.Kernel) -> ir.Block:
    """The producer's loads for one iteration, but only as far as L2. Blocks that share tiles take different ones of the
    first iterations: more for each would delay its real loads.
    """
    facts, block = Facts(kernel), ir.BLOCK_INDEX[0]
    turn = block + block // kernel.schedule.order.group_rows if kernel.schedule.order.group_rows > 1 else block

    def warm(ops: ir.Block) -> list[ir.Op]:
        build = ir.Builder()
        for op in ops:
            if isinstance(op, ir.For):
                fetches = [] if ir.find(op.body, ir.For) else ir.find(op.body, ir.Fetch)
                depth = min((fetch.pipeline.depth for fetch in fetches), default=1)
                build.emit(ir.Let(op.var, op.start + op.step * ir.cast(turn % depth, op.var.dtype)))
                build.emit(ir.If(op.var < op.stop, tuple(warm(op.body))))
            elif isinstance(op, ir.Fetch):
                _prefetch(build, op, facts)
            elif not isinstance(op, ir.Signal):
                build.emit(op.map_blocks(warm))
        return list(build.finish())

    return tuple(warm(producer))


def _prefetch(build: ir.Builder, fetch: ir.Fetch, facts: Facts) -> None:
    shape = tma.matrix_shape(fetch.dst)
    box = tma.box_for(fetch.dst.buffer, *shape)
    assert box is not None
    tensor_map = tma.tensor_map(fetch.src, *box, fetch.dst.buffer.swizzle, facts)
    with build.unrolled(shape[0], "r", box[0]) as row, build.unrolled(shape[1], "c", box[1]) as column:
        corner = facts.simplify_view(fetch.src.reshape(shape)[row, column]).indices
        build.intrinsic("tc::hw::tma_prefetch", tensor_map, *corner[::-1])


def _only_sets_up(op: ir.Op) -> bool:
    if isinstance(op, ir.Intrinsic):
        return op.effects.convergence is ir.Convergence.CLUSTER
    return isinstance(op, ir.Alloc | ir.Let | ir.Declare | ir.Open | ir.InitMbarriers | ir.Barrier)
