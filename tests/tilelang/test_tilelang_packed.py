"""4-bit elements lie two to a byte, and no store loses its neighbour. Also vectors, steps and empty tiles."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec.diagnostics import UnsupportedError
from tilec.runtime import Array

FP4, INT4 = ml_dtypes.float4_e2m1fn, ml_dtypes.int4


def packed(values):
    codes = np.ascontiguousarray(values).view(np.uint8) & 15
    return codes[..., 0::2] | codes[..., 1::2] << 4


def unpacked(pairs, dtype):
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1).astype(np.uint8).view(dtype)


def call(device, program, *arrays):
    """What each array holds afterwards."""
    arguments = [Array.from_numpy(device, x) if isinstance(x, np.ndarray) else x for x in arrays]
    tilelang.compile(program)(*arguments)
    return [x.numpy() for x in arguments if isinstance(x, Array)]


def quantiser(rows):
    @T.prim_func
    def main(X: T.Tensor((rows, 256), "bfloat16"), Q: T.Tensor((3, rows, 256), T.float4_e2m1fn)):
        with T.Kernel(T.ceildiv(rows, 8), threads=64) as block:
            tile, staged = T.alloc_fragment((8, 256), "bfloat16"), T.alloc_shared((8, 256), T.float4_e2m1fn)
            T.copy(X[block * 8, 0], tile)
            T.copy(tile, Q[0, block * 8, 0])
            for i, j in T.Parallel(8, 64):
                for k in T.vectorized(4):
                    staged[i, j * 4 + k] = -tile[i, j * 4 + k]
            T.copy(staged, Q[1, block * 8, 0])
            for i, j in T.Parallel(8, 128):
                Q[2, block * 8 + i, 2 * j] = staged[i, 2 * j + 1]
                Q[2, block * 8 + i, 2 * j + 1] = staged[i, 2 * j]

    return main


def test_a_thread_that_has_whole_bytes_stores_them_plainly(device, rng):
    program, x = quantiser(T.dynamic("rows")), rng.normal(0, 3, (13, 256)).astype(ml_dtypes.bfloat16)
    _, q = call(device, program, x, np.zeros((3, 13, 128), np.uint8))
    negated = (-x).astype(FP4)
    assert_array_equal(q, packed([x.astype(FP4), negated, negated.reshape(13, -1, 2)[..., ::-1].reshape(13, -1)]))
    source = tilelang.compile(program).get_kernel_source()
    assert "atomic" not in source
    assert "tc::store_if<4>" in source


@pytest.mark.parametrize(("name", "dtype"), [("float4_e2m1fn", FP4), ("int4", INT4), ("uint4", ml_dtypes.uint4)])
def test_lone_halves_keep_their_neighbours(device, rng, name, dtype):
    @T.prim_func
    def main(A: T.Tensor((96,), name), order: T.Tensor((96,), "int32"), n: T.int32, Q: T.Tensor((7, 96), name)):
        with T.Kernel(1, threads=96):
            thread, tile = T.get_thread_binding(), T.alloc_shared((3, 95), name)
            Q[0, order[thread]] = A[thread]
            T.copy(A[0:50], Q[1, 3:53])
            T.copy(A[n], tile[1, :])
            T.copy(tile[1, :], Q[2, 1])
            for i in T.Parallel(96):
                if i < n or i % 7 == 0:
                    Q[3, i] = A[95 - i]
            for i in T.Parallel(48):
                Q[4, 2 * i + 1] = A[i] + A[i + 48]
            T.copy(A[::-3], Q[5, 0:64:2])
            T.fill(Q[6, 5:90], 3)

    a, order = unpacked(rng.integers(0, 256, 48), dtype), rng.permutation(96).astype(np.int32)
    old = rng.integers(0, 256, (7, 48)).astype(np.uint8)
    q = call(device, main, packed(a).view(np.int8), order, 37, old)[-1]
    expected, at = unpacked(old, dtype), np.arange(96)
    expected[0, order], expected[1, 3:53], expected[2, 1:60], expected[2, 60:] = a, a[:50], a[37:], 0
    expected[3] = np.where((at < 37) | (at % 7 == 0), a[::-1], expected[3])
    wide = a.astype(np.float32 if dtype is FP4 else np.int8)
    expected[4, 1::2], expected[5, :64:2], expected[6, 5:90] = (wide[:48] + wide[48:]).astype(dtype), a[::-3], 3
    assert_array_equal(q, packed(expected))


def test_views_and_reductions_see_the_same_halves(device, rng):
    @T.prim_func
    def main(
        A: T.Tensor((4, 32), "uint8"),
        B: T.Tensor((4, 64), T.int4),
        words: T.Tensor((4, 8), "uint32"),
        flipped: T.Tensor((4, 32), "uint8"),
        sums: T.Tensor((4,), "int32"),
        pairs: T.Tensor((4, 32), T.float4_e2m1fnx2),
    ):
        with T.Kernel(1, threads=32):
            tile, total = T.alloc_shared((4, 64), T.int4), T.alloc_fragment((4,), "int32")
            T.copy(T.view(A, (4, 64), T.int4), tile)
            T.copy(T.view(tile, (4, 8), "uint32"), words)
            T.copy(A, T.view(B, (4, 32), "uint8"))
            halves = T.view(flipped, (4, 64), T.int4)
            for i, j in T.Parallel(4, 64):
                halves[i, j] = ~tile[i, j]
            T.reduce_sum(tile, total)
            T.copy(total, sums)
            for i, j in T.Parallel(4, 32):
                pairs[i, j] = T.cast(T.reinterpret(A[i, j], "int4x2"), "float4_e2m1fnx2")

    a = rng.integers(0, 256, (4, 32)).astype(np.uint8)
    _, b, words, flipped, sums, pairs = call(
        device, main, a, 0 * a, np.zeros((4, 8), np.uint32), 0 * a, np.zeros(4, np.int32), 0 * a
    )
    assert_array_equal([b, words.view(np.uint8), ~flipped], [a] * 3)
    assert_array_equal(sums, unpacked(a, INT4).astype(np.int32).sum(1))
    assert_array_equal(pairs, packed(unpacked(a, INT4).astype(np.float32).astype(FP4)))


def test_a_product_of_4_bit_matrices_is_exact(device, rng):
    @T.prim_func
    def main(A: T.Tensor((64, 256), T.int4), B: T.Tensor((32, 256), T.int4), C: T.Tensor((64, 32), "int32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), T.int4), T.alloc_shared((32, 64), T.int4)
            c = T.alloc_fragment((64, 32), "int32")
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    a, b = rng.integers(-8, 8, (64, 256)), rng.integers(-8, 8, (32, 256))
    c = call(device, main, packed(a.astype(INT4)), packed(b.astype(INT4)), np.zeros((64, 32), np.int32))[-1]
    assert_array_equal(c, a @ b.T)


def test_sizes_count_elements_and_arguments_bytes(rng, torch_device):
    @tilelang.jit
    def scaled(Q, scales):
        rows, pitch = T.const("rows, pitch")
        n = T.dynamic("n")
        Q: T.StridedTensor((rows, n), (pitch, 1), T.float4_e2m1fn)
        scales: T.Tensor((n,), T.float8_e8m0fnu)
        wide, again = T.empty((rows, n), "float32"), T.empty((rows, n), T.float4_e2m1fn)
        with T.Kernel(rows, threads=32) as i:
            for j in T.Parallel(n):
                wide[i, j] = Q[i, j] * scales[j] + pitch
                again[i, j] = Q[i, j]
        return wide, again

    torch = pytest.importorskip("torch")
    q, powers = rng.integers(0, 256, (3, 8)).astype(np.uint8), rng.integers(120, 130, 10).astype(np.uint8)
    given = torch.tensor(q, device=torch_device).view(torch.float4_e2m1fn_x2)[:, :5]
    scales = torch.tensor(powers, device=torch_device).view(torch.float8_e8m0fnu)
    wide, again = scaled(given, scales)
    assert_array_equal(wide.cpu(), unpacked(q[:, :5], FP4).astype(np.float32) * 2.0 ** (powers - 127.0) + 16)
    assert again.dtype is torch.float4_e2m1fn_x2
    assert_array_equal(again.view(torch.uint8).cpu(), q[:, :5])
    with pytest.raises(ValueError, match=r"`scales` has shape \(9,\), but must have \(10,\)"):
        scaled(given, scales[:9])
    with pytest.raises(TypeError, match="must have two float4_e2m1fn in each byte"):
        scaled(torch.zeros(3, 5, device=torch_device), scales)


@pytest.mark.parametrize("dtype", [T.int4, T.float8_e8m0fnu])
def test_a_narrow_scalar_parameter_is_refused(dtype):
    @T.prim_func
    def main(scale: dtype, X: T.Tensor((1,), "float32")):
        with T.Kernel(1):
            X[0] = scale

    with pytest.raises(UnsupportedError, match="the scalar parameter `scale` can't be"):
        tilelang.compile(main)


def test_vectors_work_lane_by_lane(run, whole):
    @T.prim_func
    def main(X: T.Tensor((32, 8), "float16"), Y: T.Tensor((32, 18), "float16"), W: T.Tensor((32,), "uint32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            pairs, kept = T.view(X, (32, 4), "float16x2"), T.alloc_local((2,), T.float16x2)
            peak = T.alloc_var("float16x2", -100)
            for j in T.serial(4):
                peak = T.max2(peak, T.abs2(pairs[t, j]))
            kept[0], kept[1] = peak, T.reinterpret(T.uint32(0x40003C00), "float16x2")
            first = X[t, T.Ramp(0, 2, 2)]
            Y[t, T.Ramp(0, 1, 2)] = T.fma2(kept[0], kept[1], first)
            Y[t, 2:6] = X[t, 0:4] * 2 - X[t, 4:8]
            Y[t, 6:8] = T.cast(T.cast(first, "float32x2") * T.Broadcast(0.5, 2), "float16x2")
            Y[t, 8:12] = T.Shuffle([first, pairs[t, 3]], [3, 0, 2, 1])
            Y[t, 12:14] = T.if_then_else(first > 0, first, T.extract_lane(kept[1], 1))
            Y[t, 14:16] = first if t % 2 else -first
            Y[t, 16:18] = first
            Y[t, 16:18] = Y[t, T.Ramp(17, -1, 2)]
            W[t] = T.reinterpret(pairs[t, 1], "uint32")

    x = whole(32, 8, dtype=np.float16)
    y, w = run(main, x, outputs=2)
    first, peak, odd = x[:, [0, 2]], abs(x).reshape(32, 4, 2).max(1), np.arange(32)[:, None] % 2
    parts = [peak * [1, 2] + first, x[:, :4] * 2 - x[:, 4:], first / 2, x[:, [7, 0, 6, 2]]]
    assert_array_equal(
        y, np.hstack([*parts, np.where(first > 0, first, 2), np.where(odd, first, -first), x[:, [2, 0]]])
    )
    assert_array_equal(w, x.view(np.uint32)[:, 1])


@pytest.mark.parametrize("alloc", [T.alloc_shared, T.alloc_fragment])
def test_slices_with_a_step_are_pythons(run, whole, alloc):
    @T.prim_func
    def main(X: T.Tensor((8, 30)), n: T.int32, Y: T.Tensor((6, 8, 30)), S: T.Tensor((8,))):
        with T.Kernel(1, threads=32):
            tile, third, total = alloc((8, 30), "float32"), alloc((8, 10), "float32"), alloc((8,), "float32")
            T.copy(X, tile)
            T.copy(tile[:, 1::3], Y[0, :, 0:10])
            T.copy(tile[::-1, -2:3:-5], Y[1, :, 0:10:2])
            T.copy(X[:, n::3], third)
            T.copy(third, Y[2, :, 2 : 2 + n * 2 : 2])
            T.copy(third, Y[3, :, ::-3])
            T.reduce_sum(tile[:, ::4], total)
            T.copy(total, S)
            T.copy(tile[:, ::-1], tile)
            T.fill(tile[1::2, n:30:7], 50)
            T.copy(tile, Y[4, :, :])
            T.atomic_add(Y[5, ::2, 1::3], third[0:4, :])

    x, expected = whole(8, 30), np.full((6, 8, 30), 99, np.float32)
    y, sums = run(main, x, 7, outputs=2)
    third = np.pad(x[:, 7::3], ((0, 0), (0, 2)))
    expected[0, :, :10], expected[1, :, :10:2], expected[2, :, 2:16:2] = x[:, 1::3], x[::-1, -2:3:-5], third[:, :7]
    expected[3, :, ::-3], expected[4] = third, x[:, ::-1]
    expected[4, 1::2, 7::7] = 50
    expected[5, ::2, 1::3] += third[:4]
    assert_array_equal(y, expected)
    assert_array_equal(sums, x[:, ::4].sum(1))


def test_tiles_may_be_empty(run, whole):
    @T.prim_func
    def main(X: T.Tensor((16, 16), "float16"), Y: T.Tensor((2, 16, 16)), R: T.Tensor((2, 16))):
        with T.Kernel(1, threads=32):
            head, tail = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 0), "float16")
            acc, none, row = (T.alloc_fragment(shape, "float32") for shape in ((16, 16), (16, 0), (16,)))
            T.copy(X, head)
            T.copy(X[:, 16:], tail)
            for i, j in T.Parallel(16, 0):
                tail[i, j] = X[i, 16 + j]
            T.gemm(tail, tail, acc, transpose_B=True, clear_accum=True)
            T.copy(acc, Y[0, :, :])
            T.gemm(head, head, acc)
            T.gemm(tail, tail, acc, transpose_B=True)
            T.clear(none)
            T.gemm(head, tail, none)
            T.cumsum(none, dim=1)
            T.copy(acc, Y[1, :, :])
            T.copy(none, Y[1, 0, 0])
            T.atomic_add(Y[1, :, 16:], none)
            for k, reduce in enumerate((T.reduce_sum, T.reduce_max)):
                reduce(none, row)
                T.copy(row, R[k, :])

    x = whole(16, 16, dtype=np.float16)
    y, r = run(main, x, outputs=2)
    assert_array_equal(y, [0 * x, x @ x])
    assert_array_equal(r, [[0] * 16, [-np.inf] * 16])


def test_casts_to_narrow_floats_saturate_as_cudas_do(run):
    names = ("float8_e5m2", "float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn")

    @T.prim_func
    def main(X: T.Tensor((6,)), Y: T.Tensor((4, 2, 6))):
        with T.Kernel(1, threads=32):
            for k, name in enumerate(names):
                tile = T.alloc_fragment((6,), name)
                T.copy(X, tile)
                for i in T.Parallel(6):
                    Y[k, 0, i], Y[k, 1, i] = tile[i], T.cast(X[i], name)

    expected = [
        [57344, -57344, 57344, np.nan, 1.25, -0.0],
        [448, -448, 448, np.nan, 1.25, -0.0],
        [2**20, 2**20, 2.0**127, np.nan, 2, 2.0**-127],
        [6, -6, 6, 6, 1, -0.0],
    ]
    found = run(main, np.float32([1e6, -1e6, np.inf, np.nan, 1.25, -0.0]))
    assert_array_equal(found, np.float32(expected)[:, None].repeat(2, 1))


@pytest.mark.parametrize("scope", ["shared", "global"])
def test_the_sanitizer_tells_the_halves_of_a_byte_apart(device, monkeypatch, scope):
    if not device.is_emulator:
        pytest.skip("it needs the emulator")
    monkeypatch.setenv("TILEC_SANITIZE", "1")

    @T.prim_func
    def main(order: T.Tensor((32,), "int32"), Q: T.Tensor((32,), T.int4)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((32,), T.int4) if scope == "shared" else Q
            for i in T.Parallel(32):
                tile[order[i]] = i // 2
            if scope == "shared":
                T.copy(tile, Q)

    order, blank = np.arange(32, dtype=np.int32), np.zeros(16, np.uint8)
    assert_array_equal(call(device, main, order, blank)[1], np.arange(16) * 17)
    with pytest.raises(Exception, match=r"race on element 2 of `(tile|Q)`.* writes the high half of it"):
        call(device, main, np.where(order == 9, np.int32(5), order), blank)


def test_constants_saturate_too(run):
    @T.prim_func
    def main(Y: T.Tensor((6,), "float8_e5m2")):
        with T.Kernel(1, threads=32):
            Y[0], Y[1], Y[2], Y[3] = 1e6, T.cast(-70000, Y.dtype), T.infinity(Y.dtype), float("nan")
            T.fill(Y[4:6], T.infinity("float32"))

    assert_array_equal(run(main).astype(np.float32), [57344, -57344, np.inf, np.nan, 57344, 57344])


def test_halves_of_bytes_are_not_sent_to_another_block():
    with pytest.raises(UnsupportedError, match="of whole bytes"):

        @T.prim_func
        def main(X: T.Tensor((64,), "uint4")):
            with T.ClusterKernel(2, cluster_dims=2) as block:
                T.copy_cluster(X, T.alloc_shared(64, "uint4"), dst_block=1 - block)
