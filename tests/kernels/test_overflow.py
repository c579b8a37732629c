"""Signed overflow wraps, wherever a value is used, and ordinary indices pay nothing for that.

The emulator's C++ compiler wraps of its own accord, so some of these can fail only on a GPU. Their PTX stands in.
"""

import numpy as np
import pytest
from running import poisoned, program_of, run, source_of

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.build.compile import plan_variants
from tilec.toolchain.nvrtc import compile_cuda

LOWEST, HIGHEST = -(2**31), 2**31 - 1
EDGES = np.array([0, 1, -1, 7, 40000, -40000, 2**30, HIGHEST - 2, HIGHEST, LOWEST, LOWEST + 3], np.int32)
FORMS = [
    lambda i, x: i * 1048576 // 1048576,
    lambda i, x: (i << 22) // 3,
    lambda i, x: (i * 13 << 31) // 13,
    lambda i, x: (i * 3000000 + 5) % 11,
    lambda i, x: (i * 73856093) >> 29,
    lambda i, x: i * 65536 * 65536 + 3,
    lambda i, x: (i + (HIGHEST - 100)) // 2**28,
    lambda i, x: x * 65536 // 65536,
    lambda i, x: (x * 6 + 2) % 3,
    lambda i, x: (x + 3) // 4,
    lambda i, x: -x // 2**29,
    lambda i, x: abs(x) // 2**29,
    lambda i, x: (x - i) // 2**29,
    lambda i, x: ((x & HIGHEST) - 1) // 4 // 2**26,
    lambda i, x: (x + 1 > x) * 1,
    lambda i, x: (i * 2**20 >= 0) * 1,
    lambda i, x: (i + 5 > LOWEST) * 1,
    lambda i, x: i // (x & 1) + i % (x & 1),
    lambda i, x: x // (i % 2 - 1) // 2**28,
]


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_an_expression_has_one_value_stored_or_as_an_index(is_dynamic):
    count = 5000
    n = T.dynamic("n") if is_dynamic else count
    Results = T.Tensor((len(FORMS), n), "int32")

    @T.prim_func
    def both(X: T.Tensor((n,), "int32"), Table: T.Tensor((13,), "int32"), Stored: Results, Found: Results):
        with T.Kernel(T.ceildiv(n, 128), threads=128) as bx:
            i = bx * 128 + T.get_thread_binding()
            for row, form in enumerate(FORMS):
                Stored[row, i] = form(i, X[i])
                Found[row, i] = Table[form(i, X[i]) % 13]

    x, stored, found = np.resize(EDGES, count), *(poisoned((len(FORMS), count), "int32") for _ in range(2))
    run(both, x, np.arange(13, dtype=np.int32), stored, found)
    with np.errstate(all="ignore"):
        expected = np.array([form(np.arange(count, dtype=np.int32), x) for form in FORMS])
    np.testing.assert_array_equal(stored, expected)
    np.testing.assert_array_equal(found, expected % 13)


def test_an_index_that_overflows_is_checked_as_it_wraps():
    @T.prim_func
    def gather(Starts: T.Tensor((len(EDGES),), "int32"), X: T.Tensor((64,), "int32"), Y: T.Tensor((3, 11, 8), "int32")):
        with T.Kernel(len(EDGES), threads=32) as bx:
            start = Starts[bx]
            for j in T.Parallel(8):
                Y[0, bx, j] = X[start + j]
                Y[1, bx, j] = X[T.max(start, 0) + j]
                Y[2, bx, j] = X[start * 4 + j]

    y, j = poisoned((3, 11, 8), "int32"), np.arange(8, dtype=np.int32)
    run(gather, EDGES, np.arange(1, 65, dtype=np.int32), y)
    indices = np.array([EDGES, np.maximum(EDGES, 0), EDGES * 4])[..., None] + j
    np.testing.assert_array_equal(y, np.where((indices >= 0) & (indices < 64), indices + 1, 0))


@wp.kernel
def wrapping(x: wp.array(dtype=int), wide: wp.array(dtype=wp.int64), half: wp.array(dtype=wp.uint16)):
    x[0] = (x[0] * 65536) / 65536
    x[1] = wp.where(x[1] + 1 > x[1], 1, 0)
    x[2] = wp.where(-x[2] < 0 and x[2] < 0, 1, 0)
    wide[0] = wp.where(wide[0] + wp.int64(1) > wide[0], wp.int64(1), wp.int64(0))
    wide[1] = wp.int64(x[3] * 4)
    half[0] = half[0] * half[0]


def test_nvrtc_is_given_no_overflow_to_assume_away():
    x, wide = np.array([40000, HIGHEST, LOWEST, 2**30], np.int32), np.array([2**63 - 1, 9], np.int64)
    run(wrapping, x, wide, half := np.array([65535], np.uint16), dim=(1,), launch="flat")
    assert [x[:3].tolist(), wide.tolist(), half.tolist()] == [[40000 - 65536, 0, 1], [0, 0], [1]]
    ptx = compile_cuda(source_of(wrapping, "sm_80", rank=1, launch="flat"), "wrapping", "sm_80").ptx
    assert str(HIGHEST) in ptx and str(2**63 - 1) in ptx  # `x + 1 > x` has become `x != HIGHEST`, and not true


def test_a_launch_too_large_for_its_offsets_takes_the_variant_that_wraps():
    @wp.kernel
    def look_up(table: wp.array(dtype=int), found: wp.array(dtype=int)):
        i = wp.tid()
        found[i] = table[(i * 1048576) // 1048576 % 3 + 2]

    for count in (100, 5000):
        run(look_up, np.arange(5, dtype=np.int32), found := poisoned(count, "int32"), dim=(count,), launch="flat")
        np.testing.assert_array_equal(found, np.fmod((np.arange(count, dtype=np.int32) << 20) >> 20, 3) + 2)
    assert "u32" not in source_of(look_up, "sm_80", rank=1, launch="flat")


def test_a_loop_ends_though_its_next_step_would_overflow():
    @T.prim_func
    def count(Ends: T.Tensor((2,), "int32"), Passes: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            Passes[0] = Passes[1] = 0
            for _ in T.serial(Ends[0], Ends[1], 3):
                Passes[0] += 1
            for _ in T.serial(0, HIGHEST, 2**30):
                Passes[1] += 1

    run(count, np.array([HIGHEST - 4, HIGHEST], np.int32), passes := poisoned(2, "int32"))
    assert passes.tolist() == [2, 2]


def test_arithmetic_on_dynamic_sizes_is_exact():
    m, n = T.dynamic("m"), T.dynamic("n")

    @T.prim_func
    def sizes(Rows: T.Tensor((m,), "int8"), Columns: T.Tensor((n,), "int8"), Out: T.Tensor((7,), "int64")):
        with T.Kernel(1, threads=1):
            total = m * n
            Out[0] = total
            Out[1] = T.ceildiv(total, 1000)
            Out[2] = T.if_then_else(total > 5, T.max(total - 1, 0), 0)
            Out[3] = T.cast(m * n * 4, "float64")
            Out[4] = T.ceildiv(m * 65536, 65536)
            for row in T.serial(m - 1, m):
                Out[5] = row * n + 7
            for at in T.serial(total - 2, total):
                Out[6] = at // n * 1000 + at % n

    for rows, columns in ((3, 5), (65536, 32769)):
        run(sizes, np.zeros(rows, np.int8), np.zeros(columns, np.int8), out := poisoned(7, "int64"))
        total = rows * columns
        offsets = [(rows - 1) * columns + 7, (rows - 1) * 1000 + columns - 1]
        assert out.tolist() == [total, -(-total // 1000), total - 1, total * 4, rows, *offsets]


def test_a_tile_at_a_loaded_offset_keeps_tma_and_skips_its_mask(rng):
    n = T.dynamic("n")

    @T.prim_func
    def ragged(Ends: T.Tensor((3,), "int32"), X: T.Tensor((n, 64), "float16"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            x, scores, peak = (
                T.alloc_shared((64, 64), "float16"),
                *(T.alloc_fragment((64, 64), "float32") for _ in "ab"),
            )
            start, stop, lead = Ends[0], Ends[1], Ends[2]
            T.fill(peak, -1e9)
            for k in T.Pipelined(T.ceildiv(stop - start, 64), num_stages=2):
                T.copy(X[start + k * 64, 0], x)
                T.gemm(x, x, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    peak[i, j] = T.max(peak[i, j], T.if_then_else(lead + i >= k * 64 + j, scores[i, j], -1e9))
            T.copy(peak, Y)

    variant = next(plan_variants(program_of(ragged), "sm_90a"))
    assert variant.entry["launches"][0]["tensor_maps"] and "} else {" in variant.sources[0]
    x, (i, j) = rng.integers(-2, 3, (200, 64)).astype(np.float16), np.indices((64, 64), np.int32)
    tiles = [x[5 + k * 64 :][:64].astype(np.float32) for k in range(2)]
    for lead in (70, HIGHEST - 9):
        run(ragged, np.array([5, 133, lead], np.int32), x, y := poisoned((64, 64)))
        masked = [np.where(np.int32(lead) + i >= k * 64 + j, tile @ tile.T, -1e9) for k, tile in enumerate(tiles)]
        np.testing.assert_array_equal(y, np.maximum(*masked))


def test_a_negative_index_that_wraps_round_does_not_count_from_the_end():
    @T.prim_func
    def pick(A: T.Tensor((8,), "int32"), B: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=32):
            for k in T.serial(4):
                B[k] = A[(5 - k) * -(2**30) + 2]

    b = poisoned((4,), "int32")
    run(pick, np.arange(10, 18, dtype=np.int32), b)
    assert b.tolist() == [0, 12, 0, 0]


def test_a_loop_of_tile_ops_ends_where_its_last_step_would_overflow():
    @wp.kernel
    def count(ends: wp.array[int], out: wp.array[int]):
        total = wp.tile_zeros(shape=4, dtype=int)
        for _ in range(ends[0], ends[1], 64):
            total += wp.tile_ones(shape=4, dtype=int)
        wp.tile_store(out, total)

    out = wp.zeros(4, dtype=int)
    wp.launch_tiled(count, dim=1, inputs=[wp.array([HIGHEST - 100, HIGHEST], dtype=int), out], block_dim=32)
    assert out.numpy().tolist() == [2] * 4


def test_the_lowest_int16_is_its_own_negative():
    """CUDA 13.0's ptxas gets this wrong, unless it is kept from seeing it."""

    @wp.kernel
    def negate(x: wp.array[wp.int16], bits: wp.array[wp.uint16], y: wp.array[int]):
        y[0] = int(-x[0])
        y[1] = int(wp.abs(x[1]))
        y[2] = int(x[2] * -1)
        y[3] = int(wp.int16(-int(x[3])))
        y[4] = int(wp.int16(wp.uint16(0) - bits[0]))
        y[5] = wp.where(-x[4] + 1 < -x[4], 0, -32768)

    y = wp.zeros(6, dtype=int)
    wp.launch(negate, dim=1, inputs=[wp.full(5, -32768, dtype=wp.int16), wp.full(1, 32768, dtype=wp.uint16), y])
    assert y.numpy().tolist() == [-32768] * 6


def test_a_counter_overflows_whether_or_not_its_loop_is_unrolled():
    @wp.kernel
    def scramble(n: int, y: wp.array2d[int]):
        for k in range(4):
            y[0, k] = (k + 1) * 1103515245 >> 16
            y[1, k] = -k << 10 << 27 >> 28
        for k in range(n):
            y[2, k] = (k + 1) * 1103515245 >> 16

    y = wp.ones((3, 4), dtype=int)
    wp.launch(scramble, dim=1, inputs=[4, y])
    wrapped = (np.arange(1, 5, dtype=np.int32) * 1103515245 >> 16).tolist()
    assert y.numpy().tolist() == [wrapped, [0] * 4, wrapped]


def test_an_unrolled_counter_still_overflows_after_a_builtin():
    @wp.kernel
    def scramble(y: wp.array2d[int]):
        for k in range(4):
            y[0, k] = wp.max(k, 1) * 1103515245 >> 16
            y[1, k] = wp.clamp(x=k, low=1, high=3) * 1103515245 >> 16
            y[2, k] = wp.where(k > 0, k, 1) * 1103515245 >> 16
            y[3, k] = int(wp.max(k, 1)) * 1103515245 >> 16
            y[4, k] = wp.pow(wp.max(k, 1) * 1001, 3) >> 16

    y, factors = wp.ones((5, 4), dtype=int), np.int32([1, 1, 2, 3])
    wp.launch(scramble, dim=1, inputs=[y])
    np.testing.assert_array_equal(y.numpy(), [*[factors * 1103515245 >> 16] * 4, (factors * 1001) ** 3 >> 16])
