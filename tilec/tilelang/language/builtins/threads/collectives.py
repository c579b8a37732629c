"""What threads do together by hand: barriers, shuffles and votes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilec import ir
from tilec.frontend import known
from tilec.targets.target import MAX_THREADS, WARP
from tilec.tilelang.language.builtins.threads.indices import by_thread
from tilec.tilelang.language.builtins.tiles.reductions import combine, combiner
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.scalars import Scalar, as_constant, as_ir, convert, truth, wrap
from tilec.tilelang.language.values.trace import builder, launch, require_block

GROUP = "Threads"
ALL_LANES = 0xFFFFFFFF
BARRIERS = 16


def _evaluate(function: str, dtype: ir.DType, *args: ir.Expr) -> ir.Expr:
    launch("a warp or block collective")
    return builder().evaluate(f"tc::hw::{function}", dtype, *args)


def agreed(value: ir.Expr, span: int = MAX_THREADS) -> ir.Expr:
    """Note that each `span` neighbouring threads get the same value here, so that it may steer their tile ops."""
    if isinstance(value, ir.Var):
        launch("a warp or block collective").agreements[value] = span
    return value


def _is_whole_warp(mask: Any, width: Any = WARP) -> bool:
    return ir.constant_of(convert(mask, ir.u32)) == ALL_LANES and bool(known(width) == WARP)


@builtin(GROUP)
def sync_threads(barrier_id: Any = None, arrive_count: Any = None) -> None:
    """A barrier for the block; with a count, a named barrier for that many threads."""
    require_block("T.sync_threads")
    number = convert(0 if barrier_id is None else barrier_id, ir.i32)
    if arrive_count is None and number == ir.const(0):
        return builder().emit(ir.Barrier())
    builder().emit(_named_barrier(number, arrive_count))


@builtin(GROUP)
def named_barrier_arrive(barrier_id: Any, thread_count: Any) -> None:
    """Count towards a named barrier, and do not wait for it."""
    require_block("T.named_barrier_arrive")
    builder().emit(_named_barrier(convert(barrier_id, ir.i32), thread_count).replace(only_arrives=True))


def _named_barrier(number: ir.Expr, arrive_count: Any) -> ir.NamedBarrier:
    everyone = -(-math.prod(launch("a named barrier").threads) // WARP) * WARP
    threads = convert(everyone if arrive_count is None else arrive_count, ir.i32)
    if ir.constant_of(number) not in (None, *range(BARRIERS)):
        raise ValueError(f"`barrier_id` must be 0 to {BARRIERS - 1}, not {number}")
    if ir.constant_of(threads) not in (None, *range(WARP, everyone + 1, WARP)):
        limit = f"at most the block's {everyone} threads"
        raise ValueError(f"`arrive_count` must be whole warps, and {limit}, not {threads}")
    return ir.NamedBarrier(number, threads)


@builtin(GROUP)
def tvm_storage_sync(storage_scope: str) -> None:
    """`T.sync_threads` for "shared" or "shared.dyn", and `T.sync_warp` for "warp"."""
    if storage_scope not in ("shared", "shared.dyn", "warp"):
        raise ValueError(f"there is no barrier for the scope {storage_scope!r}; for the whole grid use T.sync_grid")
    (sync_warp if storage_scope == "warp" else sync_threads)()


@builtin(GROUP)
def sync_warp(mask: Any = None) -> None:
    """A barrier for the warp."""
    builder().intrinsic("tc::hw::sync_warp", convert(ALL_LANES if mask is None else mask, ir.u32))


@builtin(GROUP)
def syncthreads_count(predicate: Any) -> Scalar:
    """A barrier for the block, which gives the number of threads whose predicate holds."""
    require_block("a barrier")
    return wrap(agreed(_evaluate("sync_block_count", ir.i32, truth(predicate))))


@builtin(GROUP)
def syncthreads_or(predicate: Any) -> Scalar:
    """A barrier for the block, which gives 1 if the predicate holds in any thread."""
    require_block("a barrier")
    return wrap(ir.cast(agreed(_evaluate("sync_block_or", ir.boolean, truth(predicate))), ir.i32))


@builtin(GROUP)
def syncthreads_and(predicate: Any) -> Any:
    """A barrier for the block, which gives 1 if the predicate holds in every thread."""
    return 1 - syncthreads_or(wrap(ir.call("not", truth(predicate))))


def _shuffle(function: str, value: Any, lane: Any, width: Any, mask: Any) -> Scalar:
    expr = as_ir(value)
    operands = convert(lane, ir.i32), convert(width, ir.i32), convert(mask, ir.u32)
    return wrap(_evaluate(function, expr.dtype, expr, *operands))


@builtin(GROUP)
def shfl_sync(value: Any, srcLane: Any, width: Any = 32, mask: Any = ALL_LANES) -> Scalar:
    """The value that another lane holds."""
    if (own := by_thread(value)) is not None and (own == own[np.arange(len(own)) // WARP * WARP]).all():
        return wrap(as_ir(value))  # as with a warp's index, which branches may then test to form thread groups
    result = _shuffle("shuffle", value, srcLane, width, mask)
    return wrap(agreed(result.expr, WARP)) if known(srcLane) is not None and _is_whole_warp(mask, width) else result


@builtin(GROUP)
def shfl_xor(value: Any, delta: Any, width: Any = 32, mask: Any = ALL_LANES) -> Scalar:
    """The value held by the lane whose index is this one's xor `delta`."""
    return _shuffle("shuffle_xor", value, delta, width, mask)


@builtin(GROUP)
def shfl_up(value: Any, delta: Any, width: Any = 32, mask: Any = ALL_LANES) -> Scalar:
    """The value held `delta` lanes below, or this lane's own if there is none."""
    return _shuffle("shuffle_up", value, delta, width, mask)


@builtin(GROUP)
def shfl_down(value: Any, delta: Any, width: Any = 32, mask: Any = ALL_LANES) -> Scalar:
    """The value held `delta` lanes above, or this lane's own if there is none."""
    return _shuffle("shuffle_down", value, delta, width, mask)


def _mask_first(shuffle: Callable[..., Scalar]) -> Callable[..., Scalar]:
    def reordered(mask: Any, value: Any, lane: Any, width: Any, warp_size: Any) -> Scalar:
        return shuffle(value, lane, width, mask)

    reordered.__doc__ = f"`T.{shuffle.__name__}`, with the mask first."
    return reordered


for _suffix, _plain in (("", shfl_sync), ("_up", shfl_up), ("_down", shfl_down)):
    LANGUAGE.builtin(GROUP, name=f"tvm_warp_shuffle{_suffix}")(_mask_first(_plain))


@builtin(GROUP, "ballot")
def ballot_sync(predicate: Any, mask: Any = ALL_LANES) -> Scalar:
    """A uint64 with a bit set for each lane whose predicate holds."""
    votes = _evaluate("ballot", ir.u32, truth(predicate), convert(mask, ir.u32))
    return wrap(ir.cast(agreed(votes, WARP) if _is_whole_warp(mask) else votes, ir.u64))


@builtin(GROUP)
def any_sync(predicate: Any, mask: Any = ALL_LANES) -> Scalar:
    """1 if the predicate holds in any lane."""
    return wrap(ir.cast(truth(ballot_sync(predicate, mask)), ir.i32))


@builtin(GROUP)
def all_sync(predicate: Any, mask: Any = ALL_LANES) -> Any:
    """1 if the predicate holds in every lane."""
    return 1 - any_sync(wrap(ir.call("not", truth(predicate))), mask)


@builtin(GROUP)
def match_any_sync(value: Any, mask: Any = ALL_LANES) -> Scalar:
    """A uint32 with a bit set for each lane whose value has the same bits as this one's."""
    return wrap(_evaluate("match", ir.u32, as_ir(value), convert(mask, ir.u32)))


@builtin(GROUP)
def match_all_sync(value: Any, mask: Any = ALL_LANES) -> Scalar:
    """The uint32 of the lanes that take part, if all their values have the same bits; otherwise 0."""
    matching, present = match_any_sync(value, mask).expr, convert(ballot_sync(True, mask), ir.u32)
    return wrap(ir.select(ir.call("eq", matching, present), matching, ir.const(0, ir.u32)))


@builtin(GROUP)
def tvm_warp_activemask() -> Scalar:
    """A uint32 with a bit set for each lane that happens to be here with this one."""
    return wrap(_evaluate("active_lanes", ir.u32))


@builtin(GROUP)
def activemask() -> Scalar:
    """`T.tvm_warp_activemask`, as a uint64."""
    return wrap(ir.cast(_evaluate("active_lanes", ir.u32), ir.u64))


@builtin(GROUP)
def tvm_thread_invariant(cond: Any) -> Any:
    """Its operand. tilec works out for itself what is the same in all threads."""
    return cond


@builtin(GROUP)
def shuffle_elect(thread_extent: Any) -> Any:
    """True in one thread of each group of this many; with 0, in one thread of the block."""
    size = as_constant(thread_extent, "`thread_extent`") or math.prod(launch("T.shuffle_elect").threads)
    return wrap(ir.THREAD) % size == 0


def _warp_reduction(kind: str) -> Callable[[Any], Scalar]:
    def reduction(value: Any) -> Scalar:
        dtype = as_ir(value).dtype
        how = combiner(kind, dtype)
        total = builder().let(convert(value, how.dtypes[0]))
        threads = math.prod(launch("a warp's reduction").threads)
        for distance in (16, 8, 4, 2, 1):
            both = combine(how, total, shfl_xor(wrap(total), distance).expr)
            total = builder().let(ir.select((ir.THREAD ^ distance) < threads, both, total) if threads % WARP else both)
        if threads % WARP:  # in a partial warp, only the first lane has heard from all the others
            total = shfl_sync(wrap(total), 0).expr
        return wrap(ir.cast(agreed(total, WARP), dtype))

    reduction.__doc__ = f"The `{kind}` of a value over the lanes of a warp, in each of them."
    return reduction


for _kind in ("sum", "max", "min", "bitand", "bitor"):
    LANGUAGE.builtin(GROUP, name=f"warp_reduce_{_kind}")(_warp_reduction(_kind))
