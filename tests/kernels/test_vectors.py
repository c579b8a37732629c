"""Element loops whose accesses are interleaved, shifted, narrow or misaligned."""

import ml_dtypes  # noqa: F401  (lets NumPy know bfloat16 and the 8-bit floats by name)
import numpy as np
import pytest
from running import poisoned, run, source_of, whole_numbers

import tilec.tilelang.language as T
from tilec.tiling.choose import AS_WRITTEN


@pytest.fixture(autouse=True)
def as_written(monkeypatch):
    monkeypatch.setenv("TILEC_TILING", "written")
    monkeypatch.setenv("TILEC_SANITIZE", "1")


@pytest.mark.parametrize("width", [256, 250, 251])
def test_pairs_are_rotated_in_place(width, rng):
    @T.prim_func
    def rotate(X: T.Tensor((5, width), "float16")):
        with T.Kernel(2, threads=32) as band:
            for i, j in T.Parallel(4, 128):
                a, b = X[band * 4 + i, 2 * j], X[band * 4 + i, 2 * j + 1]
                X[band * 4 + i, 2 * j] = a - b
                X[band * 4 + i, 2 * j + 1] = a + b

    x = whole_numbers(rng, (5, width), "float16", 99)
    a, b = np.pad(x, ((0, 0), (0, 256 - width))).reshape(5, 128, 2).transpose(2, 0, 1)
    run(rotate, x)
    np.testing.assert_array_equal(x, np.stack([a - b, a + b], -1).reshape(5, 256)[:, :width])
    assert ("tc::store_if<8>" in source_of(rotate, "sm_80")) == (width == 256)


@pytest.mark.parametrize("count", [256, 201])
def test_vectors_go_on_across_short_rows_but_not_past_their_ends(count, rng):
    @T.prim_func
    def step(X: T.Tensor((count, 3), "float32"), V: T.Tensor((count, 3), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(256):
                X[i, 0] += V[i, 1]
                X[i, 1] += V[i, 2] + X[i, 2]
                X[i, 2] += V[i, 0] + V[i + 1, 0] + X[i, 0]

    x, v = (whole_numbers(rng, (count, 3), limit=99) for _ in range(2))
    want = x + np.roll(v, -1, 1)
    want[:, 1] += x[:, 2]
    want[:, 2] += np.append(v[1:, 0], 0) + want[:, 0]
    run(step, x, v)
    np.testing.assert_array_equal(x, want)


def test_a_stencil_and_a_reversal_share_their_vectors(rng):
    @T.prim_func
    def smooth(X: T.Tensor((3, 252), "float32"), Y: T.Tensor((3, 256), "float32"), Z: T.Tensor((260,), "float32")):
        with T.Kernel(3, threads=32) as row:
            for j in T.Parallel(256):
                Y[row, 255 - j] = X[row, j - 1] + 2 * X[row, j] + X[row, j + 1]
                T.atomic_add(Z[j], X[row, j])
                T.atomic_add(Z[j + 1], 1.0)

    x, y, z = whole_numbers(rng, (3, 252), limit=99), poisoned((3, 256)), np.zeros(260, "float32")
    run(smooth, x, y, z)
    wide = np.pad(x, ((0, 0), (1, 5)))
    np.testing.assert_array_equal(y[:, ::-1], wide[:, :-2] + 2 * wide[:, 1:-1] + wide[:, 2:])
    np.testing.assert_array_equal(z, np.pad(x.sum(0), (0, 8)) + np.pad(np.full(256, 3), (1, 3)))
    assert "tc::store<4>" in source_of(smooth, "sm_80")


@pytest.mark.parametrize(
    ("word", "bits", "result"),
    [("uint8", 4, "float16"), ("int32", 4, "bfloat16"), ("int8", 2, "float32"), ("uint32", 8, "float32")],
)
def test_packed_fields_become_floats(word, bits, result, rng):
    each = np.dtype(word).itemsize * 8 // bits

    @T.prim_func
    def unpack(X: T.Tensor((1024 // each,), word), Y: T.Tensor((1024,), result), Z: T.Tensor((1024,), "float32")):
        with T.Kernel(1, threads=32):
            for j in T.Parallel(1024):
                Y[j] = T.cast((T.cast(X[j // each], "int32") >> (j % each * bits) & (2**bits - 1)) - 2, result)
                Z[j] = T.cast(T.cast(X[j // each], "int16"), "float32")

    x = rng.integers(0, 256, 1024 * bits // 8, np.uint8).view(word)
    y, z = poisoned(1024, result), poisoned(1024)
    run(unpack, x, y, z)
    fields = (x.astype(np.int64)[:, None] >> np.arange(each) * bits) & (2**bits - 1)
    assert y.tobytes() == (fields.ravel() - 2).astype("float32").astype(result).tobytes()
    np.testing.assert_array_equal(z, x.astype(np.int16).repeat(each))


def test_a_common_divisor_gives_the_bits_of_separate_divisions(rng):
    rows = 512

    @T.prim_func
    def scale(X: T.Tensor((rows, 256), "float32"), D: T.Tensor((rows,), "float32")):
        with T.Kernel(rows // 32, threads=32) as band:
            x, d = T.alloc_fragment((32, 256), "float32"), T.alloc_fragment((32,), "float32")
            T.copy(D[band * 32], d)
            T.copy(X[band * 32, 0], x)
            for i, j in T.Parallel(32, 256):
                X[band * 32 + i, j] = x[i, j] / d[i]

    def floats(shape, spread):
        return (rng.uniform(1, 2, shape) * 2.0 ** rng.integers(-spread, spread, shape)).astype("float32")

    x, d = floats((rows, 256), 62) * rng.choice([-1, 1, 1, 0, -0.0], (rows, 256)).astype("float32"), floats(rows, 44)
    x[:40], d[20:60] = floats((40, 256), 127), floats(40, 127) * rng.choice([-1, 1], 40)
    x[60:70, ::9], d[70:75] = np.inf, [0, np.inf, np.nan, 1e-45, np.nextafter(np.float32(2), 0)]
    with np.errstate(all="ignore"):
        want = x / d[:, None]
    run(scale, x, d)
    np.testing.assert_array_equal(x, want)
    np.testing.assert_array_equal(np.signbit(x)[want == 0], np.signbit(want)[want == 0])
    assert "tc::divide" in source_of(scale, "sm_80")


@pytest.mark.parametrize("tile", [(1, 1000), (7, 96), (3, 333)])
def test_loads_of_odd_rows_go_ahead_of_the_stores(tile, rng):
    rows, columns = tile

    @T.prim_func
    def add(X: T.Tensor((9, 1001), "float16"), B: T.Tensor((1001,), "float16")):
        with T.Kernel(T.ceildiv(1001, columns), T.ceildiv(9, rows), threads=64) as (x, y):
            for i, j in T.Parallel(rows, columns):
                X[y * rows + i, x * columns + j] += B[x * columns + j]

    x, b = whole_numbers(rng, (9, 1001), "float16", 99), whole_numbers(rng, 1001, "float16", 99)
    want = x + b
    run(add, x, b)
    np.testing.assert_array_equal(x, want)
    assert "X_early" in source_of(add, "sm_80")


@pytest.mark.parametrize(("dtype", "count"), [("float16", 4096), ("bfloat16", 4096), ("bfloat16", 4095)])
def test_narrow_arithmetic_rounds_every_step_singly_or_in_pairs(dtype, count, rng):
    @T.prim_func
    def combine(A: T.Tensor((count,), dtype), B: T.Tensor((count,), dtype), Y: T.Tensor((count,), dtype)):
        with T.Kernel(1, threads=128):
            for j in T.Parallel(count):
                Y[j] = A[j] * B[j] + A[j] - B[j]

    a, b = (rng.integers(0, 1 << 16, count, np.uint16) for _ in range(2))
    a[:512] &= 0x81FF  # subnormals, and zeros of either sign
    a[:32] &= 0x8000
    b[16:256] &= 0x80FF * (np.arange(240) > 32).astype(np.uint16) | 0x8000
    a, b, y = a.view(dtype), b.view(dtype), poisoned(count, dtype)
    with np.errstate(all="ignore"):
        want = (a * b + a - b).astype("float32")
    run(combine, a, b, y)
    np.testing.assert_array_equal(y.astype("float32"), want)
    np.testing.assert_array_equal(np.signbit(y)[want == 0], np.signbit(want)[want == 0])


def test_reciprocals_of_a_vector_have_the_bits_of_separate_divisions(rng):
    @T.prim_func
    def invert(X: T.Tensor((64, 1024), "float32")):
        with T.Kernel(64, threads=32) as row:
            for j in T.Parallel(1024):
                X[row, j] = 1.0 / X[row, j]

    x = (rng.uniform(-2, 2, (64, 1024)) * 2.0 ** rng.integers(-130, 127, (64, 1024))).astype("float32")
    x[0, :60:10] = [0, -0.0, np.inf, np.nan, 1e-45, np.nextafter(np.float32(2), 0)]
    with np.errstate(all="ignore"):
        want = 1 / x
    run(invert, x)
    np.testing.assert_array_equal(x, want)
    assert "tc::invert" in source_of(invert, "sm_80")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_what_an_iteration_has_stored_is_not_loaded_again(dtype, rng):
    n, m = T.dynamic("n"), T.dynamic("m")

    @T.prim_func
    def step(M: T.Tensor((m,), dtype), P: T.Tensor((n,), dtype), G: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, 256), threads=32) as block:
            for j in T.Parallel(256):
                i = block * 256 + j
                M[i] = M[i] + G[i]
                M[i] = M[i] + M[i]
                P[i] = P[i] - M[i]

    mean, p, g = (whole_numbers(rng, count, dtype) for count in (299, 301, 301))
    want = (mean + g[:299]) + (mean + g[:299])
    rest = np.append(p[:299] - want, p[299:])  # past its end, `M` reads as zero whatever was stored
    run(step, mean, p, g)
    assert (mean.tolist(), p.tolist()) == (want.tolist(), rest.tolist())
    assert source_of(step, "sm_80").count("tc::store_some") == 2


def test_a_store_is_not_forwarded_past_one_that_may_meet_it(rng):
    @T.prim_func
    def mark(X: T.Tensor((64, 2), "float32"), K: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                X[i, 0] = 1.0
                Y[i] = X[i, K[i]]
                X[i, 0] = 2.0
                X[i, K[i]] = 3.0
                Y[i] += 10 * X[i, 0]

    x, k, y = np.zeros((64, 2), "float32"), rng.integers(0, 2, 64).astype("int32"), poisoned(64)
    run(mark, x, k, y)
    np.testing.assert_array_equal(y, np.where(k, 20, 31))


@pytest.mark.parametrize(
    ("rows", "columns", "tile", "dilation"),
    [(50, 128, (32, 64), 1), (37, 72, (24, 64), 2), (19, 67, (7, 40), 1), (40, 256, (16, 256), 1)],
)
def test_a_filter_down_columns_skips_its_taps_off_the_edge(rows, columns, tile, dilation, rng):
    height, width = tile

    @T.prim_func
    def convolve(
        X: T.Tensor((rows, columns), "float16"),
        W: T.Tensor((columns, 4), "float16"),
        Y: T.Tensor((rows, columns), "float32"),
    ):
        with T.Kernel(T.ceildiv(columns, width), T.ceildiv(rows, height), threads=32) as (x, y):
            total = T.alloc_fragment(tile, "float32")
            T.clear(total)
            for i, j in T.Parallel(height, width):
                for tap in T.serial(4):
                    row = y * height + i - tap * dilation
                    if row >= 0:
                        total[i, j] += T.cast(X[row, x * width + j], "float32") * W[x * width + j, tap]
            T.copy(total, Y[y * height, x * width])

    x, w = whole_numbers(rng, (rows, columns), "float16"), whole_numbers(rng, (columns, 4), "float16")
    x[:, 5], w[5, 3] = 1, np.inf  # times the padding, it would be NaN
    y, want = poisoned((rows, columns)), np.zeros((rows, columns), "float32")
    for tap in range(4):
        want[tap * dilation :] += x[: rows - tap * dilation] * w[:, tap]
    run(convolve, x, w, y)
    np.testing.assert_array_equal(y, want)
    assert ("tc::load_if<8>" in source_of(convolve, "sm_80", AS_WRITTEN)) == (columns % 8 == 0)


def test_a_guard_on_rows_goes_round_the_vectors(rng):
    @T.prim_func
    def pad(X: T.Tensor((16, 128), "float16"), Kept: T.Tensor((16,), "int32"), Y: T.Tensor((16, 128), "float16")):
        with T.Kernel(2, threads=32) as band:
            for i, j in T.Parallel(8, 128):
                row = band * 8 + i
                if Kept[row] > 0:
                    Y[row, j] = X[row, j] + Y[row, j]
                else:
                    Y[row, j] = 0

    x, kept = whole_numbers(rng, (16, 128), "float16"), whole_numbers(rng, 16, "int32")
    run(pad, x, kept, y := np.ones_like(x))
    np.testing.assert_array_equal(y, np.where(kept[:, None] > 0, x + 1, 0))
    assert source_of(pad, "sm_80", AS_WRITTEN).count("tc::store<8>") == 2


def test_a_threads_own_loops_move_vectors_unless_they_carry_a_value_through_memory(rng):
    @T.prim_func
    def sums(X: T.Tensor((1000,), "float32"), Y: T.Tensor((1024,), "float32"), Z: T.Tensor((32, 36), "float32")):
        with T.Kernel(1, threads=32):
            thread, own = T.get_thread_binding(), T.alloc_local((32,), "float32")
            total = T.alloc_var("float32", init=0)
            for j in T.serial(32):
                total = total * 0.5 + X[thread * 32 + j]
                own[j] = total
            for j in T.vectorized(32):
                Y[thread * 32 + j] = own[31 - j]
            for j in T.serial(32):
                Z[thread, j + 4] = Z[thread, j + 3] + Z[thread, j + 4]

    x, z = whole_numbers(rng, 1000), whole_numbers(rng, (32, 36))
    decayed, want = np.pad(x, (0, 24)).reshape(32, 32), np.hstack([z[:, :3], z[:, 3:].cumsum(1)])
    for j in range(1, 32):
        decayed[:, j] += decayed[:, j - 1] * np.float32(0.5)
    run(sums, x, y := poisoned(1024), z)
    np.testing.assert_array_equal(y, decayed[:, ::-1].ravel())
    np.testing.assert_array_equal(z, want)
    source = source_of(sums, "sm_80", AS_WRITTEN)
    assert "tc::load_if<4>" in source and "tc::store<4>(&Y" in source and "Z_vec" not in source


def test_rearranged_rows_that_a_table_places_keep_their_vectors(rng):
    @T.prim_func
    def scatter(
        X: T.Tensor((3, 8, 64), "float32"), Start: T.Tensor((3,), "int32"), Y: T.Tensor((16, 3, 64), "float32")
    ):
        with T.Kernel(3, threads=32) as head:
            T.annotate_layout({Y: T.Layout(Y.shape, lambda row, h, d: [h, row, d])})
            for i, j in T.Parallel(8, 64):
                Y[Start[head] + i, head, j] = X[head, i, j]

    x, want = whole_numbers(rng, (3, 8, 64)), np.zeros((3, 16, 64), np.float32)
    want[0, :5], want[1, 12:] = x[0, 3:], x[1, :4]
    run(scatter, x, np.int32([-3, 12, 2**31 - 2]), y := np.zeros((16, 3, 64), np.float32))
    np.testing.assert_array_equal(y.reshape(want.shape), want)
    assert "tc::store_if<4>" in source_of(scatter, "sm_80", AS_WRITTEN)


def test_a_recurrence_down_columns_has_vectors_and_many_loads_in_flight(rng):
    @T.prim_func
    def smooth(X: T.Tensor((70, 512), "float16"), Y: T.Tensor((70, 512), "float32")):
        with T.Kernel(2, threads=64) as band:
            for j in T.Parallel(256):
                state = T.alloc_var("float32", init=1)
                for t in T.serial(70):
                    state = X[t, band * 256 + j] - state
                    Y[t, band * 256 + j] = state

    x, signs = whole_numbers(rng, (70, 512), "float16"), (-1.0) ** np.arange(70)[:, None]
    run(smooth, x, y := poisoned(x.shape))
    np.testing.assert_array_equal(y, signs * ((signs * x).cumsum(0) - 1))
    source = source_of(smooth, "sm_90a", AS_WRITTEN)
    assert "tc::store<4>(&Y" in source and "#pragma unroll 32" in source and "__launch_bounds__(64, 1)" in source


def test_threads_that_keep_to_their_own_runs_of_a_shared_tile_need_no_barrier(rng):
    @T.prim_func
    def relay(X: T.Tensor((1024,), "float32"), Y: T.Tensor((1024,), "float32")):
        with T.Kernel(1, threads=64):
            thread, tile = T.get_thread_binding(), T.alloc_shared((8, 128), "float32")
            for i in T.serial(4):
                for j in T.vectorized(4):
                    at = (i * 64 + thread) * 4 + j
                    tile[at // 128, at % 128] = X[at]
            for i in T.serial(4):
                for j in T.vectorized(4):
                    at = ((i * 64 + thread) * 4 + j + 1) % 1024
                    Y[at] = tile[at // 128, at % 128]

    run(relay, x := whole_numbers(rng, 1024), y := poisoned(1024))
    np.testing.assert_array_equal(y, x)
    source = source_of(relay, "sm_80", AS_WRITTEN)
    assert source.count("sync_block") == 1 and "tc::store<4>(&tile" in source


def test_clamped_columns_are_vectors_in_the_tiles_between_the_ends(rng):
    @T.prim_func
    def smooth(X: T.Tensor((3, 1024), "float32"), Y: T.Tensor((3, 1024), "float32")):
        with T.Kernel(8, 3, threads=32) as (band, row):
            for j in T.Parallel(128):
                at = band * 128 + j
                Y[row, at] = X[row, T.max(at - 1, 0)] + X[row, at] - X[row, T.min(at + 1, 1023)]

    run(smooth, x := whole_numbers(rng, (3, 1024), limit=99), y := poisoned(x.shape))
    padded = np.pad(x, ((0, 0), (1, 1)), "edge")
    np.testing.assert_array_equal(y, padded[:, :-2] + x - padded[:, 2:])
    assert "X_vec6" in source_of(smooth, "sm_80", AS_WRITTEN)
