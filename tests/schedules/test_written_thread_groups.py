"""Tile ops under T.ws, or under a test of the thread index, with no synchronisation by hand."""

import numpy as np
import pytest
from running import poisoned, run, source_of, whole_numbers

import tilec.tilelang.language as T
from tilec.diagnostics import CompileError


def test_two_warp_groups_share_one_operand(arch, rng):
    @T.prim_func
    def halves(A: T.Tensor((64, 96), "float16"), B: T.Tensor((96, 128), "float16"), C: T.Tensor((64, 128), "float32")):
        with T.Kernel(1, threads=256):
            a = T.alloc_shared((64, 32), "float16")
            b = [T.alloc_shared((32, 64), "float16") for _ in range(2)]
            acc = T.alloc_fragment((64, 64), "float32")  # each group has one of its own
            for group in (0, 1):
                with T.ws(group):
                    T.clear(acc)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 32], a)
                for group in (1, 0):
                    with T.ws(group):
                        T.copy(B[k * 32, group * 64], b[group])
                        T.gemm(a, b[group], acc)
            for group in (0, 1):
                with T.ws(group):
                    T.copy(acc, C[0, T.get_warp_group_idx() * 64])

    a, b, c = whole_numbers(rng, (64, 96), "float16"), whole_numbers(rng, (96, 128), "float16"), poisoned((64, 128))
    run(halves, a, b, c)
    np.testing.assert_array_equal(c, a.astype("float32") @ b.astype("float32"))


@pytest.mark.parametrize(("first", "end"), [(32, 160), (64, 160), (224, 256)])
def test_any_range_of_warps_multiplies_reduces_and_scans(first, end, rng):
    @T.prim_func
    def work(A: T.Tensor((64, 64), "float16"), Sums: T.Tensor((64,), "float32"), Scans: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=256):
            a, acc = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            sums = T.alloc_fragment((64,), "float32")
            rank = T.get_thread_binding() - first
            if rank >= 0 and rank < end - first:
                T.copy(A, a)
                T.gemm(a, a, acc, clear_accum=True)
                T.reduce_sum(acc, sums, dim=0)
                T.copy(sums, Sums)
                T.cumsum(acc, dim=0)
                T.copy(acc, Scans)

    a, sums, scans = whole_numbers(rng, (64, 64), "float16"), poisoned(64), poisoned((64, 64))
    run(work, a, sums, scans)
    square = a.astype("float32") @ a.astype("float32")
    np.testing.assert_array_equal(sums, square.sum(axis=0))
    np.testing.assert_array_equal(scans, square.cumsum(axis=0))
    assert "sync_block" not in source_of(work, "sm_90a"), "the other warps are kept waiting"


def test_a_thread_group_sees_the_indices_of_its_own_threads():
    @T.prim_func
    def indices(Out: T.Tensor((384,), "int32"), Counts: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=384):
            s, thread = T.alloc_shared((384,), "int32"), T.get_thread_binding()
            mirror = 511 - thread
            Out[thread] = -1
            with T.ws(1, 2):
                s[thread] = thread
                Out[thread] = s[mirror]
                with T.ws(2):
                    T.atomic_add(Counts[0], 1)
                    for _ in T.Parallel(5):
                        T.atomic_add(Counts[1], 1)

    out, counts = poisoned(384, "int32"), np.zeros(2, "int32")
    run(indices, out, counts)
    assert out.tolist() == [-1] * 128 + list(range(383, 127, -1)) and counts.tolist() == [128, 5]


def test_thread_groups_take_effect_in_the_order_written(rng):
    """With nothing synchronised by hand, values pass between thread groups through shared tiles and fragments alike."""

    @T.prim_func
    def relay(X: T.Tensor((3, 200), "float32"), Y: T.Tensor((3, 200), "float32")):
        with T.Kernel(1, threads=256):
            s, f = T.alloc_shared((200,), "float32"), T.alloc_fragment((200,), "float32")
            thread = T.get_thread_binding()
            for row in range(3):
                T.copy(X[row, :], f)
                if thread >= 192:
                    for i in T.Parallel(200):
                        s[i] = f[i] + 1
                else:
                    for i in T.Parallel(200):
                        s[199 - i] *= 2
                if thread < 64 and row != 1:
                    for i in T.Parallel(200):
                        s[i] += 3
                with T.ws(0):
                    T.copy(s, Y[row, :])

    x, y = whole_numbers(rng, (3, 200)), poisoned((3, 200))
    run(relay, x, y)
    np.testing.assert_array_equal(y, (x + 1) * 2 + np.array([[3], [0], [3]]))


def test_thread_groups_do_not_share_the_bytes_of_their_scratch(rng):
    @T.prim_func
    def reverse(X: T.Tensor((2, 512), "float32"), Y: T.Tensor((2, 512), "float32")):
        with T.Kernel(1, threads=256):
            for group in (0, 1):
                with T.ws(group):
                    s = T.alloc_shared((512,), "float32")
                    T.copy(X[group, :], s)
                    for i in T.Parallel(512):
                        Y[group, i] = s[511 - i]

    x, y = whole_numbers(rng, (2, 512)), poisoned((2, 512))
    run(reverse, x, y)
    np.testing.assert_array_equal(y, x[:, ::-1])
    assert "sync_block" not in source_of(reverse, "sm_90a")


def fragment_of_another(X):
    f = T.alloc_fragment((256,), "float32")
    with T.ws(0):
        T.copy(X, f)
    with T.ws(1):
        T.copy(f, X)


def variable_of_one_thread_group(X):
    s, start = T.alloc_shared((64,), "float32"), T.alloc_var("int32")
    with T.ws(0):
        start = 64
    T.copy(X[start], s)
    T.copy(s, X[0])


def vote_in_a_thread_group(X):
    with T.ws(0):
        X[0] = T.syncthreads_count(X[1] > 0)


def missing_group(X):
    with T.ws(2):
        X[0] = 1


def jump_out_of_a_thread_group(X):
    for i in range(4):
        with T.ws(0):
            break
        X[i] = 1


def binding_of_a_thread_group(X):
    with T.ws(0):
        value = X[0] + 1
    X[1] = value


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (fragment_of_another, "threads 128 to 255 read the fragment `f`, but only others write it"),
        (variable_of_one_thread_group, "differs between the threads"),
        (vote_in_a_thread_group, "the whole block must reach this vote"),
        (missing_group, "this block's warp groups, 0 to 1"),
        (jump_out_of_a_thread_group, "can't leave a `with T.ws"),
        (binding_of_a_thread_group, "`value` was bound in a block that has ended"),
    ],
)
def test_a_misused_thread_group_is_refused(body, message):
    with pytest.raises(CompileError, match=message) as caught:

        @T.prim_func
        def kernel(X: T.Tensor((256,), "float32")):
            with T.Kernel(1, threads=256):
                T.macro(body)(X)

        source_of(kernel, "sm_90a")
    assert caught.value.location.function == body.__name__


def test_tile_ops_follow_what_threads_have_agreed_on(arch):
    @T.prim_func
    def main(X: T.Tensor((6, 64)), Queue: T.Tensor((1,), "int32"), Y: T.Tensor((2, 6, 64))):
        with T.Kernel(2, threads=96):
            me, tile, slot = T.get_thread_binding(), T.alloc_shared(64, "float32"), T.alloc_shared(1, "int32")
            full, empty, work = T.alloc_barrier(33), T.alloc_barrier(64), T.alloc_var("int32")
            for k in T.Pipelined(T.syncthreads_count(me < 6), num_stages=2):
                T.copy(X[k, :], tile)
                T.copy(tile, Y[1, k, :])
            turn = T.alloc_var("int32")
            if me >= 64:
                work = T.warp_reduce_max(me) - 95
                while work < 6:
                    if me == 64:
                        work = T.atomic_add(Queue[0], 1, return_prev=True)
                    work = T.shfl_sync(work, 0)
                    T.barrier_wait(empty, turn + 1)
                    slot[0] = work
                    T.tma_copy(X[work, :], tile, barrier=full, annotations={"emit_arrive": 1})
                    T.barrier_arrive(full)
                    turn += 1
            else:
                row = T.alloc_var("int32")
                while row < 6:
                    T.barrier_wait(full, turn)
                    row = slot[0]
                    T.copy(tile, Y[0, row, :])
                    T.barrier_arrive(empty)
                    turn += 1

    x, y = np.arange(6 * 64, dtype=np.float32).reshape(6, 64).copy(), poisoned((2, 6, 64))
    run(main, x, np.zeros(1, np.int32), y)
    np.testing.assert_array_equal(y, [x, x])


def test_a_shuffle_makes_no_agreement_between_warps():
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            if T.shfl_sync(X[T.get_thread_binding()], 0):
                T.copy(X, Y)

    with pytest.raises(CompileError, match="only some threads"):
        source_of(main, "sm_90a")
