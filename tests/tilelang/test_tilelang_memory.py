"""Copies with their extent rules, fragments, views, layouts and atomics."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.tilelang.language as T
from tilec.runtime import Array


@pytest.mark.parametrize("alloc", [T.alloc_shared, T.alloc_fragment])
def test_ragged_copy_through_a_tile_converts(run, whole, arch, alloc):
    @T.prim_func
    def main(X: T.Tensor((2, 45, 70), "float16"), Y: T.Tensor((45, 70), "int32")):
        with T.Kernel(T.ceildiv(70, 32), T.ceildiv(45, 16), threads=64) as (bx, by):
            tile = alloc((16, 32), "float16")
            T.copy(X[1, by * 16, bx * 32], tile)
            first, last = by * 16, (by + 1) * 16
            T.copy(tile, Y[first:last, bx * 32 : bx * 32 + 32])

    x = whole(2, 45, 70, dtype=np.float16) * np.float16(0.75)
    assert_array_equal(run(main, x), np.trunc(x[1]))


def test_a_copy_covers_what_both_sides_have(run):
    @T.prim_func
    def main(X: T.Tensor(40), n: T.int32, Y: T.Tensor(40), Z: T.Tensor(40)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared(32, "float32")
            T.copy(X[0:20], tile)
            T.copy(tile, Y[0:n])
            T.copy(X[2 : 2 + n], Z[0:40])
            T.copy(X[7], Z[-1])

    x = np.arange(40, dtype=np.float32)
    y, z = run(main, x, 10, outputs=2)
    assert_array_equal(y, [*x[:10], *[99] * 30])
    assert_array_equal(z, [*x[2:12], *[99] * 29, 7])


def test_reads_outside_give_the_safe_value(run, whole):
    @T.prim_func
    def main(X: T.Tensor((3, 5)), Y: T.Tensor((5, 8)), Z: T.Tensor(4)):
        with T.Kernel(1, threads=32) as block:
            tile = T.alloc_shared((5, 8), "float32")
            T.copy(X[block - 1, block - 2], tile)
            T.annotate_safe_value({X: -7})
            T.copy(tile, Y)
        with T.Kernel(1, threads=32):
            T.copy(X[0, 3:7], Z)

    x = whole(3, 5)
    y, z = run(main, x, outputs=2)
    assert_array_equal(y, np.pad(x, ((1, 1), (2, 1)), constant_values=-7))
    assert_array_equal(z, [*x[0, 3:], 0, 0])


def test_an_index_that_is_negative_in_every_pass_counts_from_the_end(run):
    @T.prim_func
    def main(X: T.Tensor(4), Y: T.Tensor((4, 4))):
        with T.Kernel(1, threads=1):
            for i in range(3, -1, -1):
                Y[0, i] = X[-1 - i]
            for i in range(-4, 0):
                Y[1, i] = X[i]
            for i in range(-1, -5, -1):
                Y[2, -1 - i] = X[i]
            for i in range(-2, 2):
                Y[3, i + 2] = X[i]

    x = np.arange(1, 5, dtype=np.float32)
    assert_array_equal(run(main, x), [x[::-1], x, x[::-1], [0, 0, 1, 2]])


def test_the_ranges_of_counters_prove_an_index_negative(run):
    @T.prim_func
    def main(X: T.Tensor(8), n: T.int32, Y: T.Tensor((7, 3))):
        with T.Kernel(3, threads=32) as block:
            Y[0, block] = X[block - 3]
            Y[1, block] = X[T.get_thread_binding() // 32 - 2]
            if block == 0:
                for i in T.Parallel(3):
                    Y[2, i] = X[i - 3]
                for i in range(n):
                    Y[3, i] = X[i - n]
                    Y[4, i] = X[i % 2 - 2]
                for i in range(0, 6, 2):
                    Y[5, i // 2] = X[i - 5]
                    Y[6, i // 2] = X[i - 4]

    x = np.arange(1, 9, dtype=np.float32)
    assert_array_equal(run(main, x, 3), [x[-3:], [7, 7, 7], x[-3:], x[-3:], [7, 8, 7], [4, 6, 8], [0, 0, 1]])


def test_a_window_that_starts_below_zero_in_every_block_counts_from_the_end(run):
    @T.prim_func
    def main(X: T.Tensor(16), Y: T.Tensor(12)):
        with T.Kernel(2, threads=32) as block:
            window = T.alloc_shared(3, "float32")
            T.copy(X[block * 3 - 4], window)
            T.copy(window, Y[block * 3 - 6])

    assert_array_equal(run(main, np.arange(16, dtype=np.float32)), [*[99] * 6, 12, 13, 14, 15, 0, 0])


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_halo_is_padded_however_few_the_blocks(run, blocks):
    @T.prim_func
    def main(X: T.Tensor(8 * blocks), Y: T.Tensor(8 * blocks)):
        with T.Kernel(blocks, threads=32) as block:
            window = T.alloc_shared(8, "float32")
            T.copy(X[block * 8 - 1], window)
            T.copy(window, Y[block * 8])

    x = np.arange(1, 8 * blocks + 1, dtype=np.float32)
    assert_array_equal(run(main, x), x - 1)


def test_overlapping_copy_transpose_and_fill_of_slices(run, whole):
    @T.prim_func
    def main(X: T.Tensor((24, 40)), Y: T.Tensor((40, 24))):
        with T.Kernel(1, threads=64):
            tile, turned = T.alloc_shared((24, 40), "float32"), T.alloc_shared((40, 24), "float32")
            T.copy(X, tile)
            T.copy(tile[:-1, :], tile[1:, :])
            corner = tile[2:5, -4:]
            T.fill(corner, X[0, 0] + 20)
            T.transpose(tile, turned)
            T.copy(turned, Y)

    x = whole(24, 40)
    expected = np.vstack([x[:1], x[:-1]])
    expected[2:5, -4:] = x[0, 0] + 20
    assert_array_equal(run(main, x), expected.T)


@pytest.mark.parametrize("alloc", [T.alloc_shared, T.alloc_fragment])
def test_every_kind_of_overlapping_move_reads_its_source_first(run, whole, alloc):
    @T.prim_func
    def main(X: T.Tensor((4, 20)), n: T.int32, Y: T.Tensor((4, 20))):
        with T.Kernel(1, threads=4):
            tile, own = alloc((3, 20), "float32"), T.alloc_local(20, "float32")
            T.copy(X[0, 0], tile)
            T.copy(tile[0, 0:n], tile[0, 1 : n + 1])
            bits = T.view(tile, dtype="int32")
            T.copy(bits[1, :-1], bits[1, 1:])
            T.atomic_add(tile[2, 1:], tile[2, :-1])
            T.copy(tile, Y[0, 0])
            T.copy(X[3, :], own)
            own[1:] = own[:-1]
            T.copy(own[:-1], own[1:])
            T.copy(own, Y[3, :])

    x = whole(4, 20)
    expected = np.hstack([x[:, :1], x[:, :-1]])
    expected[2, 1:] += x[2, 1:]
    expected[3, 1:] = expected[3, :-1].copy()
    assert_array_equal(run(main, x, 19), expected)


def test_fragments_take_any_indexing(run, whole):
    @T.prim_func
    def main(X: T.Tensor((6, 50)), Y: T.Tensor(300)):
        with T.Kernel(1, threads=128):
            matrix, flat = T.alloc_fragment((6, 50), "float32"), T.alloc_fragment(300, "float32")
            T.copy(X, matrix)
            for i, j in T.Parallel(6, 50):
                flat[j * 6 + i] = matrix[i, j] - matrix[5 - i, 0]
            for k in T.Parallel(300):
                Y[k] = flat[k]

    x = whole(6, 50)
    assert_array_equal(run(main, x), (x - x[::-1, :1]).T.ravel())


def test_one_iteration_of_each_row_may_update_its_total(run, whole):
    @T.prim_func
    def main(X: T.Tensor((6, 7)), Y: T.Tensor(6)):
        with T.Kernel(1, threads=32):
            total = T.alloc_fragment(6, "float32")
            T.fill(total, 1)
            for i, j in T.Parallel(6, 7):
                on_diagonal = i == j
                if on_diagonal:
                    total[i] += X[i, j]
            T.copy(total, Y)

    x = whole(6, 7)
    assert_array_equal(run(main, x), x.diagonal() + 1)


def test_every_thread_updating_a_fragment_updates_it_once(run, whole):
    @T.prim_func
    def main(X: T.Tensor(128), Y: T.Tensor(4), Z: T.Tensor(128)):
        with T.Kernel(1, threads=128):
            common, own = T.alloc_fragment(4, "float32"), T.alloc_fragment(1, "float32")
            T.clear(common)
            T.fill(own, 1)
            for k in T.serial(8):
                common[k % 4] += X[k]
                own[0] += X[T.get_thread_binding()]
            T.copy(common, Y)
            Y[3] += common[0]
            Z[T.get_thread_binding()] = own[0]

    x = whole(128)
    y, z = run(main, x, outputs=2)
    assert_array_equal(y, x[:4] + x[4:8] + [0, 0, 0, x[0] + x[4]])
    assert_array_equal(z, 1 + 8 * x)


def test_local_arrays_are_private(run, whole):
    @T.prim_func
    def main(X: T.Tensor((32, 8), "int8"), Y: T.Tensor((32, 3), "int32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            row, results = T.alloc_local(8, "int8"), T.alloc_local(3, "int32")
            T.copy(X[t, :], row)
            T.clear(results)
            T.dp4a(row[0], row[4], results[0])
            T.reduce_abssum(row, results[1:2])
            results[2] = T.all_of(row) + 2 * T.any_of(X[t, 0:1])
            Y[t, 0:3] = results[0:3]

    x = whole(32, 8, dtype=np.int8)
    expected = [(x[:, :4] * x[:, 4:]).sum(1), abs(x).sum(1), x.all(1) + 2 * (x[:, 0] != 0)]
    assert_array_equal(run(main, x).T, expected)


def test_tile_ops_under_a_thread_test(run, whole):
    @T.prim_func
    def main(X: T.Tensor(64), Y: T.Tensor(64), Z: T.Tensor(96)):
        with T.Kernel(1, threads=96):
            tile, t = T.alloc_shared(64, "float32"), T.get_thread_binding()
            if t >= 32:
                own = t - 32
                tile[own] = X[own] * 2
                T.cumsum(tile)
                T.copy(tile, Y)
            elif t > 1000:
                T.clear(Y)
            else:
                Z[t] = 1

    x = whole(64)
    y, z = run(main, x, outputs=2)
    assert_array_equal(y, np.cumsum(x * 2))
    assert_array_equal(z, [1] * 32 + [99] * 64)


def test_reshaped_global_tensor_keeps_its_own_edges(run, whole):
    @T.prim_func
    def main(X: T.Tensor((2, 3, 10)), Y: T.Tensor((8, 12)), Z: T.Tensor((8, 12)), W: T.Tensor((3, 4))):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((8, 12), "float32")
            for view, out in [(T.Tensor((6, 10), X.dtype, X.data), Y), (T.reshape(X, (12, 5)), Z)]:
                T.copy(view[0, 0], tile)
                T.copy(tile, out)
            T.copy(T.view(X, (3, 4), strides=(1, 10)), W)

    x = whole(2, 3, 10)
    y, z, w = run(main, x, outputs=3)
    assert_array_equal(y, np.pad(x.reshape(6, 10), (0, 2)))
    assert_array_equal(z, np.pad(x.reshape(12, 5)[:8], ((0, 0), (0, 7))))
    assert_array_equal(w, x.reshape(6, 10)[:4, :3].T)


@pytest.mark.parametrize("alloc", [T.alloc_shared, T.alloc_fragment, T.alloc_local])
@pytest.mark.parametrize(("stored", "seen"), [("float32", "uint8"), ("int16", "int64")])
def test_view_as_another_dtype_reads_and_writes(run, whole, alloc, stored, seen):
    x = whole(4, 16, dtype=stored)
    shape = x.view(seen).shape

    @T.prim_func
    def main(X: T.Tensor(x.shape, stored), Y: T.Tensor(shape, seen), Z: T.Tensor(x.shape, stored)):
        with T.Kernel(1, threads=32):
            first, second = alloc(x.shape, stored), alloc(x.shape, stored)
            T.copy(X, first)
            T.clear(second)
            T.copy(T.view(first, shape, seen), Y)
            T.copy(T.view(first, shape, seen), T.view(second, shape, seen))
            T.copy(second, Z)

    y, z = run(main, x, outputs=2)
    assert_array_equal(y, x.view(seen))
    assert_array_equal(z, x)


@pytest.mark.parametrize("sanitize", ["0", "1"])
def test_tensors_at_addresses_from_a_table(sanitize, monkeypatch, run, whole, device):
    monkeypatch.setenv("TILEC_SANITIZE", sanitize)

    @T.prim_func
    def main(
        Sources: T.Tensor(2, T.ptr), Targets: T.Tensor(2, T.ptr), Rows: T.Tensor(2, "int32"), Y: T.Tensor((2, 8, 8))
    ):
        with T.Kernel(2, threads=32) as group:
            source = T.make_tensor(Sources[group], (Rows[group], 6), "float32")
            tile = T.alloc_shared((8, 8), "float32")
            T.copy(source[0, 0], tile)
            T.copy(tile, Y[group, :, :])
            T.copy(tile, T.make_tensor(Targets[group], (Rows[group], 6), "int16", strides=(1, Rows[group]))[0, 0])

    xs = [whole(3, 6), whole(7, 6)]
    sources = [Array.from_numpy(device, x) for x in xs]
    targets = [Array.from_numpy(device, np.zeros(x.T.shape, np.int16)) for x in xs]
    tables = [np.array([array.address for array in arrays], np.int64) for arrays in (sources, targets)]
    y = run(main, *tables, np.array([3, 7], np.int32))
    for x, padded, target in zip(xs, y, targets, strict=True):
        assert_array_equal(padded, np.pad(x, ((0, 8 - len(x)), (0, 2))))
        assert_array_equal(target.numpy(), x.T)


def test_layout_rearranges_a_global_tensor(run, whole):
    layout = T.Layout((4, 6), lambda i, j: [j // 2, i, j % 2])

    @T.prim_func
    def main(X: T.Tensor((4, 6)), Y: T.Tensor((4, 6)), Z: T.Tensor((4, 8))):
        with T.Kernel(1, threads=32):
            T.annotate_layout({Y: layout})
            T.copy(X, Y)
        with T.Kernel(1, threads=32):
            T.annotate_layout({Y: layout})
            T.copy(Y[0, 0], Z)

    x = whole(4, 6)
    y, z = run(main, x, outputs=2)
    assert_array_equal(y.ravel(), x.reshape(4, 3, 2).transpose(1, 0, 2).ravel())
    assert_array_equal(z, np.pad(x, ((0, 0), (0, 2))))


def test_im2col(run, whole):
    @T.prim_func
    def main(Image: T.Tensor((2, 6, 5, 4)), Y: T.Tensor((16, 32))):
        with T.Kernel(2, 2, threads=64) as (bx, by):
            tile = T.alloc_shared((8, 16), "float32")
            T.im2col(Image, tile, by, bx, 2, 3, 2, 1)
            T.copy(tile, Y[by * 8, bx * 16])

    image = whole(2, 6, 5, 4)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1), (0, 0)))
    rows = [padded[n, y : y + 3 : 2, x : x + 3 : 2].ravel() for n in range(2) for y in (0, 3) for x in (0, 3)]
    assert_array_equal(run(main, image), np.pad(rows, ((0, 8), (0, 16))))


def test_atomics_count_threads_iterations_or_tiles(run, whole):
    @T.prim_func
    def main(X: T.Tensor((4, 8)), Counts: T.Tensor(4, "int32"), Y: T.Tensor((4, 8)), Tickets: T.Tensor(96, "int32")):
        with T.Kernel(3, threads=32) as block:
            ticket = T.atomic_add(Counts[0], 1, return_prev=True, memory_order="acq_rel")
            T.atomic_store(Tickets[ticket - 99], 1)
            for i in T.Parallel(4):
                T.atomic_add(Counts[1], 1)
                T.atomic_add(Counts[4 + i], 1)
            T.atomic_add(Counts[2:3], 1)
            T.atomic_max(Counts[3], block * 100)
            tile = T.alloc_shared((4, 8), "float32")
            T.copy(X, tile)
            T.atomic_add(Y[0, 0], tile)
            for i, j in T.Parallel(4, 2):
                T.atomic_addx4(Y[i, j * 4], X[i, j * 4])

    x = whole(4, 8)
    counts, y, tickets = run(main, x, outputs=3)
    assert_array_equal(counts, [99 + 96, 99 + 12, 99 + 3, 200])
    assert_array_equal(y, 99 + 6 * x)
    assert_array_equal(tickets, np.ones(96))


def test_a_row_far_outside_a_view_does_not_wrap_round(run, whole):
    @T.prim_func
    def main(X: T.Tensor((16, 32), "int16"), Rows: T.Tensor((6,), "int32"), Y: T.Tensor((6, 2), "int32")):
        with T.Kernel(6, threads=32) as block:
            Y[block, 0] = T.reshape(X, (8, 64))[Rows[block], 1]
            Y[block, 1] = T.view(X, (128,), "int64")[Rows[block]] != 0

    x = np.arange(512, dtype=np.int16).reshape(16, 32)
    found = run(main, x, np.int32([3, -1, 2**26, 2**30, -(2**31), 2**31 - 1]))
    assert_array_equal(found, [[193, 1]] + [[0, 0]] * 5)
