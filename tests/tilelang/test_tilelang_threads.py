"""Control flow that is spelt with frames, threads that end early, and what threads do together by hand."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import CompileError


def test_frames_branch_loop_and_jump(run, whole):
    def halve_if_even(out, at, value):  # a plain helper
        with T.If(value % 2 == 0):
            with T.Then():
                out[at] = value // 2
            with T.Else():
                out[at] = value

    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((4, 64), "int32")):
        with T.Kernel(1, threads=128):
            me = T.thread_binding(0, 64, thread="threadIdx.x")
            halve_if_even(Y, (0, me), X[me])
            steps = T.alloc_var("int32")
            with T.While(steps < X[me]):
                steps += 3
            Y[1, me] = steps
            total = 0
            for i in range(8):
                with T.If(i == X[me]):
                    with T.Then():
                        T.continue_loop()
                    with T.Else(), T.If(i == 2 - X[me]), T.Then():
                        break
                total += i
            Y[2, me] = total
            for again in T.thread_binding(64, "threadIdx.x"):
                T.atomic_add(Y[3, again], T.launch_thread("blockIdx.x", 1) + 1)

    x = whole(64, dtype=np.int32)
    totals = [sum(i for i in range(2 - v if v <= 2 and v != 1 else 8) if i != v) for v in x]
    expected = [np.where(x % 2, x, x // 2), np.maximum(0, -(-x // 3) * 3), totals, [100] * 64]
    assert_array_equal(run(main, x), expected)


def test_a_shuffle_does_not_wait_for_lanes_that_have_returned(run, whole):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((2, 64), "int32")):
        with T.Kernel(2, threads=64) as block:
            me, tile = T.get_thread_binding(), T.alloc_shared(64, "int32")
            if me >= 40 + 8 * block:
                T.thread_return()
            tile[me] = T.shfl_xor(X[me], 1)
            T.sync_threads()
            Y[block, me] = tile[39 - me % 40]

    x, me = whole(64, dtype=np.int32), np.arange(64)
    assert_array_equal(run(main, x), [np.where(me < stop, x[39 - me % 40 ^ 1], 99) for stop in (40, 48)])


def test_nor_does_it_wait_for_those_that_tile_ops_keep_alive(run, whole):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((3, 64), "int32")):
        with T.Kernel(1, threads=64):
            me, given, tile = T.get_thread_binding(), T.alloc_shared(64, "int32"), T.alloc_shared(64, "int32")
            T.copy(X, given)
            if me >= 40:
                T.thread_return()
            tile[me] = T.shfl_xor(given[me], 1)
            T.sync_threads()
            Y[0, me] = tile[39 - me]
            for k in range(3):
                if me < 32:  # noqa: SIM102 (the return is not a whole arm of this)
                    if me % 8 == k:
                        T.thread_return()
                tile[me] = T.popcount(T.ballot(True))
                T.sync_threads()
                Y[1, me] = tile[7]
            if me % 2 == 1:
                Y[2, me] = T.popcount(T.ballot(True))
                T.sync_threads()
            else:
                T.thread_return()

    x, me = whole(64, dtype=np.int32), np.arange(40)
    y, stays = run(main, x), (me >= 32) | (me % 8 > 2)
    assert_array_equal(y[0, :40], x[39 - me ^ 1])
    assert_array_equal(y[1, :40], np.where(stays, 20, np.take([99, 28, 24], me % 8, mode="clip")))
    assert_array_equal(y[2, :40], np.where(stays & (me % 2 == 1), np.where(me < 32, 12, 4), 99))


def test_a_foreign_shuffle_may_follow_only_the_return_of_whole_warps(run, whole):
    def program(together):
        @T.prim_func
        def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((128,), "int32")):
            with T.Kernel(2, threads=64) as block:
                me, tile = T.get_thread_binding(), T.alloc_shared(64, "int32")
                T.copy(X, tile)
                at = block * 64 + me
                if at // together >= 3 or at >= 96:
                    T.thread_return()
                Y[at] = T.call_extern("int32", "__shfl_xor_sync", T.uint32(0xFFFFFFFF), tile[me], 1)

        return main

    x, at = whole(64, dtype=np.int32), np.arange(128)
    assert_array_equal(run(program(32), x), np.where(at < 96, x[at % 64 ^ 1], 99))
    with pytest.raises(CompileError, match="would wait for lanes that have left"):
        program(16)


def test_rows_of_threads_may_leave_before_an_all_reduce_along_them(run):
    @T.prim_func
    def main(Y: T.Tensor((3, 64), "int32")):
        with T.Kernel(1, threads=(64, 3)):
            column, row, total = T.get_thread_binding(0), T.get_thread_binding(1), T.alloc_local(1, "int32")
            if row == 1:
                T.thread_return()
            with T.attr(T.comm_reducer(lambda a, b: a + b, [0]), "reduce_scope", 0):
                T.tvm_thread_allreduce(1, column + row, True, total[0], column)
                if total[0] > 9999:
                    T.thread_return()
                T.tvm_thread_allreduce(1, column + row, True, total[0], column)
            if column > 0:
                T.thread_return()
            Y[row, column] = total[0]

    assert_array_equal(run(main)[:, 0], [2016, 99, 2144])


def test_threads_end_early(run, whole):
    @T.macro
    def leave_if(condition):
        if condition:
            T.thread_return()

    @T.prim_func
    def main(X: T.Tensor((128,), "int32"), Y: T.Tensor((3, 3, 128), "int32")):
        with T.Kernel(3, threads=128) as block:
            me, tile = T.get_thread_binding(), T.alloc_shared(128, "int32")
            leave_if(block == 2)
            T.copy(X, tile)
            leave_if(me >= 96)
            for i in T.Parallel(128):
                Y[block, 0, i] = tile[127 - i]
            for i in range(4):
                leave_if(X[me] == i)
                Y[block, 1, me] = i
            tile[me] = me
            T.sync_threads()
            Y[block, 2, me] = tile[95 - me]

    x, me = whole(128, dtype=np.int32), np.arange(128)
    stays = (me < 96) & ((x < 0) | (x > 3))
    last = np.where(stays, 3, np.where((me < 96) & (x > 0), x - 1, 99))
    expected = [x[::-1], last, np.where(stays, np.where(stays, me, x)[95 - me], 99)]
    assert_array_equal(run(main, x), [expected, expected, np.full((3, 128), 99)])


@pytest.mark.parametrize("threads", [(8, 3, 2), (96, 2, 1), (3, 5, 2)])
def test_all_reduce_over_any_axes(run, rng, threads):
    shape, choices = threads[::-1], [(0,), (1,), (0, 1), (2, 0)]
    best = T.comm_reducer(lambda v, i, w, j: (T.max(v, w), T.Select(v > w, i, j)), [-1, -1])

    @T.prim_func
    def main(X: T.Tensor(shape, "int32"), Y: T.Tensor((5, *shape), "int32")):
        with T.Kernel(1, threads=threads):
            x, y, z = indices = T.get_thread_bindings()
            total, where = T.alloc_local(1, "int32"), T.alloc_var("int32")
            for row, axes in enumerate(choices):
                with T.attr(
                    T.comm_reducer(lambda a, b: a + b, [0]), "reduce_scope", T.reinterpret(T.uint64(0), "handle")
                ):
                    T.tvm_thread_allreduce(T.uint32(1), X[z, y, x], x != 1, total[0], *[indices[axis] for axis in axes])
                Y[row, z, y, x] = total[0]
            with T.attr(best, "reduce_scope", 0):
                T.tvm_thread_allreduce(2, X[z, y, x], x, True, total[0], where, x, dtype="handle")
            Y[4, z, y, x] = where

    x = rng.permutation(np.prod(shape)).reshape(shape).astype(np.int32)
    counted = x * (np.arange(threads[0]) != 1)
    expected = [counted.sum(tuple(2 - axis for axis in axes), keepdims=True) for axes in choices]
    assert_array_equal(run(main, x), np.broadcast_arrays(x, *expected, x.argmax(2)[..., None])[1:])


def test_a_group_arrives_at_a_named_barrier_and_goes_on(run, whole):
    @T.prim_func
    def main(X: T.Tensor((4, 64)), Y: T.Tensor((4, 64))):
        with T.Kernel(1, threads=128):
            tile, me = T.alloc_shared(64, "float32"), T.get_thread_binding()
            if T.tvm_warp_shuffle(T.uint32(0xFFFFFFFF), me // 64, 0, 32, 32) == 0:
                for k in range(4):
                    T.copy(X[k, :], tile)
                    T.named_barrier_arrive(1, 128)
                    T.sync_threads(2, 128)
            else:
                for k in range(4):
                    T.sync_threads(1, 128)
                    Y[k, me - 64] = T.tvm_warp_shuffle_up(0xFFFFFFFF, tile[127 - me], 1, 32, 32)
                    T.named_barrier_arrive(2, 128)

    x, lane = whole(4, 64), np.arange(64)
    assert_array_equal(run(main, x), x[:, ::-1][:, lane - (lane % 32 > 0)])


def rebinds(X):
    scale = 1
    with T.If(X[0] > 0), T.Then():
        scale = 2
    X[1] = scale


def has_a_stray(X):
    with T.If(X[0] > 0):
        X[0] = 1


def has_a_lone_else(X):
    with T.If(X[0] > 0), T.Else():
        X[0] = 1


def returns_from_parallel(X):
    for _ in T.Parallel(8):
        T.thread_return()


def binds_twice(X):
    X[T.thread_binding(8, thread="threadIdx.x")] = T.thread_binding(16, thread="threadIdx.x")


def reduces_without_a_combiner(X):
    T.tvm_thread_allreduce(1, X[0], True, X[1], T.get_thread_binding())


def reduces_over_threads_that_left(X):
    if (me := T.get_thread_binding()) >= 96:
        T.thread_return()
    with T.attr(T.comm_reducer(lambda a, b: a + b, [0]), "reduce_scope", 0):
        T.tvm_thread_allreduce(1, me, True, X[1], me)


def breaks_out_of_a_frame(X):
    for _ in range(4):
        with T.While(X[0] > 0):
            break


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (rebinds, "`scale` was rebound under T.Then"),
        (has_a_stray, "must stand under `with T.Then"),
        (has_a_lone_else, "T.Else must follow a T.Then"),
        (returns_from_parallel, "can't stand inside T.Parallel"),
        (binds_twice, "has 16 threads along threadIdx.x, not 8"),
        (reduces_without_a_combiner, "how to combine"),
        (reduces_over_threads_that_left, "may have left by T.thread_return"),
        (breaks_out_of_a_frame, "can't stand under T.While"),
    ],
)
def test_what_has_no_one_meaning_is_refused(body, message):
    with pytest.raises(CompileError, match=message):

        @T.prim_func
        def main(X: T.Tensor((8,), "int32")):
            with T.Kernel(1):
                T.macro(body)(X)

        tilelang.compile(main).get_kernel_source()


def test_lanes_match_and_see_who_is_active(run, rng):
    @T.prim_func
    def main(X: T.Tensor((64,), "int64"), Y: T.Tensor((4, 64), "uint32")):
        with T.Kernel(1, threads=64):
            me = T.get_thread_binding()
            Y[0, me] = T.match_any_sync(X[me])
            Y[1, me] = T.match_all_sync(T.cast(me // 40, "float16"))
            if me % 3 == 0:
                Y[2, me] = T.activemask()
            T.sync_warp()
            Y[3, me] = T.tvm_warp_activemask()

    def lanes(holds):
        return holds.reshape(-1, 32) @ (1 << np.arange(32))

    x, me = rng.integers(0, 4, 64) << 40, np.arange(64)
    alike = [lanes(x == x[thread])[thread // 32] for thread in me]
    thirds = np.where(me % 3, 99, lanes(me % 3 == 0)[me // 32])
    assert_array_equal(run(main, x), [alike, np.where(me < 32, 2**32 - 1, 0), thirds, [2**32 - 1] * 64])


def test_a_frames_condition_makes_its_calls_in_each_iteration(run):
    @T.prim_func
    def main(Y: T.Tensor((5,), "int32")):
        with T.Kernel(1, threads=1):
            count = T.alloc_var("int32", 0)
            Y[0] = 0
            with T.While(T.And(count < 50, T.atomic_add(Y[0], 1, return_prev=True) < 5)):
                count += 1
            Y[1] = count
            with T.While(T.And(T.call_extern("int32", "abs", count) < 7, count < 50)):
                count += 1
            Y[2] = count
            with T.While(T.And(T.shfl_sync(count, 0) < 9, count < 50)):
                count += 1
            Y[3] = count
            once = T.atomic_add(Y[0], 10, return_prev=True)
            with T.While(count < 2 * once):
                count += 1
            Y[4] = count

    assert_array_equal(run(main), [16, 5, 7, 9, 12])


def test_an_atomic_is_not_repeated_for_the_lanes_of_a_vector():
    with pytest.raises(CompileError, match="computed twice"):

        @T.prim_func
        def main(X: T.Tensor((8,), "int32")):
            with T.Kernel(1, threads=1):
                X[0:4] = T.if_then_else(X[4] > 0, X[0:4] + T.atomic_add(X[5], 1, return_prev=True), X[0:4])


def test_a_partial_warp_reduces_the_lanes_that_it_has(run, whole):
    @T.prim_func
    def main(X: T.Tensor(43), Y: T.Tensor((2, 43))):
        with T.Kernel(1, threads=43):
            i = T.get_thread_binding()
            Y[0, i], Y[1, i] = T.warp_reduce_sum(X[i]), T.warp_reduce_min(X[i] + 9)

    warps = np.split(x := whole(43), [32])
    assert_array_equal(run(main, x), np.repeat([[w.sum() for w in warps], [w.min() + 9 for w in warps]], [32, 11], 1))
