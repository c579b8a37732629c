"""Let a kernel get ready while the one before it on its stream is finishing ("programmatic dependent launch")."""

from __future__ import annotations

from tilec import ir
from tilec.analysis import tma
from tilec.analysis.ranges import Facts
from tilec.passes.sync.proxy_fences import loads_by_tma
from tilec.targets.target import Target

STARTS_EARLY = "starts_early"  # a kernel's hint: its author asks for such a launch
ADMITS_LAST = "admits_last"  # a kernel's hint: at its end it lets the next one start


def waits(op: ir.Op) -> bool:
    return isinstance(op, ir.Intrinsic) and op.effects.awaits_kernels


def admits(op: ir.Op) -> bool:
    return isinstance(op, ir.Intrinsic) and op.effects.admits_kernels


def allow_dependent_launch(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Starting blocks and setting up their barriers takes a microsecond, and needs nothing from earlier kernels.
    Nor does bringing the first tiles into L2, which sees their writes whenever those come.

    open tiles;  barrier            open tiles;  barrier
    role producer: ...        =>    prefetch the first tiles;  await_earlier_kernels
    role consumer: ...              role producer: ...
                                    role consumer: ...

    Waits that the author has placed are enough, unless a pipeline has moved loads from where they were written.
    """
    if not target.generation.overlaps_launches or kernel.is_cooperative:
        return kernel.with_body(ir.rewrite_ops(kernel.body, lambda op: [] if waits(op) or admits(op) else op))
    if kernel.annotations.get(ADMITS_LAST):
        kernel = kernel.with_body((*kernel.body, ir.Intrinsic("tc::hw::admit_later_grids")))
    ops, is_asked = list(ir.ops_in(kernel.body)), kernel.annotations.get(STARTS_EARLY)
    if is_asked and any(map(waits, ops)) and not ir.find(kernel.body, ir.Fetch):
        return kernel.replace(is_dependent_launch=True)
    if not is_asked and (reason := _obstacle(kernel)) is not None:
        return kernel.declined(f"it has no programmatic dependent launch, because {reason}") if reason else kernel
    first = next((position for position, op in enumerate(kernel.body) if not _only_sets_up(op)), 0)
    producers = [role for role in ir.find(kernel.body, ir.Role) if role.first == kernel.compute_threads]
    is_warmed = producers and not kernel.schedule.is_clustered and not _loaded(producers[0].body)
    warming = _warming(ir.clone(producers[0].body), kernel) if is_warmed else ()
    is_by_hand = is_asked or any(map(admits, ops))
    wait = ir.Intrinsic("tc::hw::wait_for_earlier_grids") if is_by_hand else ir.Intrinsic("tc::await_earlier_kernels")
    return kernel.replace(body=(*kernel.body[:first], *warming, wait, *kernel.body[first:]), is_dependent_launch=True)


def _obstacle(kernel: ir.Kernel) -> str | None:
    """Why a kernel that does not ask for it is left alone. The reason is empty if it has no use for TMA anyway.

    ptxas may move a thread's load from a `__restrict__` array above the wait, and doing without that qualifier costs as
    much as is gained. And while a kernel spins, the next one's blocks could take the room of the one that it waits for.
    """
    if not _by_tma(kernel.body):
        return ""
    if loaded := _loaded(kernel.body):
        return f"threads load `{loaded[0].name}`"
    return "a `while` loop may wait for another kernel" if ir.find(kernel.body, ir.While) else None


def _by_tma(body: ir.Block) -> set[ir.Op]:
    return {*loads_by_tma(body), *(op for op in ir.find(body, ir.StagedStore) if op.by_tma)}


def _loaded(body: ir.Block) -> list[ir.Buffer]:
    """The arrays that threads load."""
    by_tma = _by_tma(body)
    by_threads = [access for op in ir.ops_in(body) if op not in by_tma for access in op.own_accesses()]
    return [access.buffer for access in by_threads if access.reads and access.buffer.scope is ir.Scope.GLOBAL]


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
    if _loaded((op,)):
        return False
    if isinstance(op, ir.Intrinsic):
        return op.effects.convergence is ir.Convergence.CLUSTER and not op.declared
    return isinstance(op, ir.Alloc | ir.Let | ir.Declare | ir.Open | ir.InitMbarriers | ir.Barrier)
