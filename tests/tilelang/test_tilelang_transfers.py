"""Copies keep to their slices and read first; halos, held loads and fresh outputs mean what they say."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import CompileError
from tilec.runtime import Array


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("alloc", [T.alloc_shared, T.alloc_fragment])
def test_a_store_ends_with_its_slice(run, alloc):
    @T.prim_func
    def main(X: T.Tensor((16, 8)), n: T.int32, Y: T.Tensor((4, 24, 8))):
        with T.Kernel(1, threads=32):
            tile = alloc((16, 8), "float32")
            T.copy(X, tile)
            T.copy(tile, Y[0, 2 : 2 + n, :])
            T.copy(tile, Y[1, 0:5, 0:3])
            T.copy(tile, Y[1, 9:10, :])
            T.atomic_add(Y[2, 0:n, :], tile)
            T.copy(X[0:n, :], Y[3, 0 : n - 1, :])

    x = counting(16, 8)
    for n in (0, 7, 16):
        expected = np.full((4, 24, 8), 99, np.float32)
        expected[0, 2 : 2 + n], expected[1, :5, :3], expected[3, : max(n - 1, 0)] = x[:n], x[:5, :3], x[: max(n - 1, 0)]
        expected[2, :n] += x[:n]
        expected[1, 9] = x[0]
        assert_array_equal(run(main, x, n), expected)


def test_a_load_ends_with_its_slice(run):
    @T.prim_func
    def main(X: T.Tensor((32, 8)), n: T.int32, Y: T.Tensor((5, 16, 8))):
        with T.Kernel(1, threads=32):
            fresh, filled, short, sent = (T.alloc_shared((16, 8), "float32") for _ in range(4))
            part, landed = T.alloc_fragment((16, 8), "float32"), T.alloc_barrier(32)
            T.copy(X[0 : n + 4, :], fresh)
            T.copy(X[0:n, :], fresh)
            T.fill(filled, -1)
            T.copy(X[0:n, :], filled)
            T.clear(short[8:, :])
            T.copy(X[0:5, 0:3], short[:8, :])
            T.fill(part, -2)
            T.copy(filled[0:3, :], part)
            T.tma_copy(X[0:n, :], sent, barrier=landed)
            T.barrier_arrive(landed)
            T.barrier_wait(landed, 0)
            for at, tile in enumerate([fresh, filled, short, part, sent]):
                T.copy(tile, Y[at, :, :])

    x = counting(32, 8)
    for n in (7, 16):
        expected = np.zeros((5, 16, 8), np.float32)
        expected[1], expected[3] = -1, -2
        expected[[0, 1, 4], :n], expected[2, :5, :3], expected[3, :3] = x[:n], x[:5, :3], x[:3]
        assert_array_equal(run(main, x, n), expected)


def test_a_slice_that_is_known_to_fill_its_tile_is_a_plain_copy():
    n = T.dynamic("n")

    def program(take):
        @T.prim_func
        def main(X: T.Tensor(n), starts: T.Tensor(1, "int32"), Y: T.Tensor(64)):
            with T.Kernel(4) as block:
                tile = T.alloc_shared(64, "float32")
                first, last = starts[0] + block * 64, starts[0] + (block + 1) * 64
                T.copy(take(X, first, last), tile)
                T.copy(tile, Y)

        return main.script()

    plain = program(lambda X, first, last: X[first])
    assert program(lambda X, first, last: X[first:last]) == plain
    assert program(lambda X, first, last: X[first : T.min(last, n)]) == plain
    assert program(lambda X, first, last: X[first:]) == plain


@pytest.mark.parametrize("shift", [3, -3])
def test_overlapping_transfers_in_global_memory_read_first(device, shift):
    @T.prim_func
    def main(A: T.Tensor((4, 3000)), B: T.Tensor((50, 50)), n: T.int32, to: T.int32):
        with T.Kernel(1, threads=64):
            T.copy(A[0, 3:2003], A[0, to : to + 2000])
            T.copy(A[1, 3 : 3 + n], A[1, to : to + n])
            T.atomic_add(A[2, to : to + n], A[2, 3 : 3 + n])
            T.copy(B[3 : 3 + n // 60, 3:43], B[to : to + n // 60, 6 - to : 46 - to])
            if T.get_thread_binding() == 0:
                A[3, to : to + 9] = A[3, 3:12]

    a, b, n, to = counting(4, 3000), counting(50, 50), 2500, 3 + shift
    arrays = [Array.from_numpy(device, x.copy()) for x in (a, b)]
    tilelang.compile(main)(*arrays, n, to)
    a[0, to : to + 2000], a[1, to : to + n] = a[0, 3:2003].copy(), a[1, 3 : 3 + n].copy()
    a[2, to : to + n] += a[2, 3 : 3 + n].copy()
    a[3, to : to + 9], b[to : to + 41, 6 - to : 46 - to] = a[3, 3:12].copy(), b[3:44, 3:43].copy()
    assert_array_equal(arrays[0].numpy(), a)
    assert_array_equal(arrays[1].numpy(), b)


def test_a_copy_between_overlapping_arguments_reads_first(device):
    @T.prim_func
    def main(A: T.Tensor(1024), B: T.Tensor(1024)):
        with T.Kernel(1, threads=64):
            T.copy(A, B)

    array = Array.from_numpy(device, counting(1025))
    parts = [Array(device, array.address + 4 * at, "float32", (1024,), owner=array) for at in (0, 1)]
    tilelang.compile(main)(*parts)
    assert_array_equal(array.numpy()[1:], counting(1024))


def test_an_element_that_is_added_to_a_tile_must_say_what_it_is(run):
    @T.prim_func
    def too_small_for_a_region(X: T.Tensor(4), Y: T.Tensor(16)):
        with T.Kernel(1):
            T.atomic_add(Y, X[1])

    assert_array_equal(run(too_small_for_a_region, counting(4)), [101] * 16)

    def main(X: T.Tensor((8, 8)), Y: T.Tensor((4, 4))):
        with T.Kernel(1):
            T.atomic_add(Y, X[4, 4])

    with pytest.raises(CompileError, match="a scalar, or the corner of a region"):
        T.prim_func(main)


@pytest.mark.parametrize("length", [1, 2, 3, 5])
def test_a_halo_is_padded_however_short_the_input(run, length):
    @T.prim_func
    def main(X: T.Tensor(length), Y: T.Tensor((5, length))):
        with T.Kernel(length, threads=1) as block:
            Y[0, block] = X[block - 3]
            for i in T.Parallel(length):
                Y[1, i] = X[i - 5] + X[i - 2]
                Y[2, i] = X[-1 - i] + X[-1]
                Y[3, i] = X[i // 2 - 3]
            window = T.alloc_shared(2, "float32")
            T.copy(X[block - 4 : block - 2], window)
            Y[4, block] = window[1]

    x, at = counting(length), np.arange(length)
    padded = np.concatenate([x, np.zeros(8)])
    expected = [padded[at - 3], padded[at - 5] + padded[at - 2], x[::-1] + x[-1], padded[at // 2 - 3], padded[at - 3]]
    assert_array_equal(run(main, x), expected)


def test_a_halo_is_padded_on_short_input_of_run_time_length(run):
    @T.prim_func
    def main(X: T.Tensor(T.dynamic("n")), Y: T.Tensor(4)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                Y[i] = X[i - 5]

    assert_array_equal(run(main, counting(3)), [0] * 4)
    assert_array_equal(run(main, counting(9)), [5, 6, 7, 8])


def test_a_load_has_the_value_from_when_it_was_read(run):
    def rotate(tile):
        first = tile[0] * 2
        for i in range(3):
            tile[i] = tile[i + 1]
        tile[3] = first

    @T.prim_func
    def main(X: T.Tensor(4), Y: T.Tensor((6, 4))):
        with T.Kernel(1, threads=1):
            own, count = T.alloc_local(4, "float32"), T.alloc_var("int32", 1)
            T.copy(X, own)
            items, named = [own[i] for i in range(4)], {"sum": own[0] + own[1], "picked": own[count]}
            chosen, limit = [own[count + 8] if count < 0 else own[2]], [count + 2]
            rotate(own)
            T.copy(own, Y[0, :])
            for i, item in enumerate(items):
                Y[1, i] = item
            count += 1
            Y[2, :] = [named["sum"], named["picked"], chosen[0], own[count]]
            before = [own[0]]
            for i in range(4):
                if count < 0:
                    continue
                now = [own[0]]
                own[0] += 1
                Y[3, i] = before[0] + now[0]
            count = 0
            while count < limit[0]:
                count += 1
            T.fill(Y[4, :], count)
            early = [X[0]]
            X[0] = 7
            T.fill(Y[5, :], early[0] + X[0])

    expected = [[2, 3, 4, 2], [1, 2, 3, 4], [3, 2, 3, 4], [4, 5, 6, 7], [3] * 4, [8] * 4]
    assert_array_equal(run(main, counting(4)), expected)


def test_allocated_memory_that_is_read_first_starts_at_zero():
    @tilelang.jit
    def totals(X):
        X: T.Tensor((4, 300))
        sums, once, stored, later = (T.empty(300) for _ in range(4))
        scratch = T.alloc_global(300, "float32")
        with T.Kernel(4, threads=32) as row:
            T.atomic_add(sums, X[row, :])
            T.atomic_add(scratch, X[row, :])
        with T.Kernel(1, threads=32):
            for i in T.Parallel(300):
                once[i] += X[0, i]
                stored[i] = scratch[i]
                stored[i] += 1
        with T.Kernel(3, threads=32) as block:
            T.copy(X[1, block * 128 : block * 128 + 128], later[block * 128])
        with T.Kernel(1, threads=32):
            T.atomic_add(later, X[0, :])
        return sums, once, stored, later

    x = counting(4, 300)
    for _ in range(3):
        assert_array_equal(totals(x), [x.sum(0), x[0], x.sum(0) + 1, x[0] + x[1]])
    assert totals.compile(x).get_kernel_source().count("__global__") == 4 + 3


def test_an_output_that_each_block_writes_before_it_adds_is_not_cleared():
    @tilelang.jit
    def doubled(X):
        X: T.Tensor((4, 64))
        Y, Z = T.empty((4, 64)), T.empty((4, 64))
        with T.Kernel(4, threads=32) as row:
            T.copy(X[row, :], Y[row, :])
            T.clear(Z[row, :])
            for i in T.Parallel(64):
                Y[row, i] += X[row, i]
                Z[row, i] += Y[row, i]
        return Y, Z

    x = counting(4, 64)
    assert_array_equal(doubled(x), [2 * x, 2 * x])
    assert len(doubled.compile(x).program.kernels) == 1


def test_what_stands_above_a_schedule_sees_its_threads(run):
    @T.prim_func
    def main(X: T.Tensor(512), Y: T.Tensor(256)):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            with T.ws_op("work"):
                Y[thread] = X[thread - 128] + T.get_thread_extent()
            roles, root = [T.WSRole("all", warps_lo=0, warps_hi=8)], T.WSScope(T.WSScope.ROOT, {"all": ["work"]})
            T.annotate_ws_schedule(T.WSSchedule(num_warps=8, roles=roles, pipelines=[], scopes=[root]))

    assert_array_equal(run(main, counting(512)), np.pad(counting(128), (128, 0)) + 256)


def test_a_tile_of_one_row_goes_to_a_slice_of_run_time_length(run):
    @T.prim_func
    def main(X: T.Tensor((1, 4)), Y: T.Tensor((6, 4))):
        with T.Kernel(3, threads=32) as block:
            row = T.alloc_shared((1, 4), "float32")
            T.copy(X, row)
            T.clear(Y[2 * block : 2 * block + 2, :])
            T.copy(row, Y[2 * block : 3 * block, :])

    assert_array_equal(run(main, x := counting(1, 4)), np.outer([0, 0, 1, 0, 1, 0], x))


def test_a_slice_of_one_element_takes_one(run):
    @T.prim_func
    def main(X: T.Tensor(4), Y: T.Tensor((2, 4))):
        with T.Kernel(1, threads=32):
            row = T.alloc_shared((4,), "float32")
            T.copy(X, row)
            T.clear(Y)
            T.copy(row, Y[1:2, 0:1])

    assert_array_equal(run(main, x := counting(4) + 1), [[0] * 4, [x[0], 0, 0, 0]])


def test_an_atomic_pairs_single_elements_as_a_copy_does(run):
    @T.prim_func
    def main(X: T.Tensor((1, 4)), Y: T.Tensor((6, 4))):
        with T.Kernel(3, threads=32) as block:
            row = T.alloc_shared((1, 4), "float32")
            T.copy(X, row)
            T.atomic_add(Y[2 * block : 3 * block, :], row)

    assert_array_equal(run(main, x := counting(1, 4)), 99 + np.outer([0, 0, 1, 0, 1, 0], x))
