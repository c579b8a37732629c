"""Matrix products through every instruction, schedule and variant."""

import ml_dtypes  # noqa: F401  (lets NumPy know bfloat16 and the 8-bit floats by name)
import numpy as np
import pytest
from running import launch_of, poisoned, program_of, run, sample, source_of, whole_numbers

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel
from tilec.passes.grid import multicast
from tilec.tiling.choose import AS_WRITTEN
from tilec.toolchain.nvrtc import compile_cuda


def tilelang_gemm(m, n, k, tile=(128, 128, 64), dtype="float16", out="float32", sums="float32", **options):
    (bm, bn, bk), ta, tb = tile, options.get("ta", False), options.get("tb", False)

    @T.prim_func
    def gemm(
        A: T.Tensor((k, m) if ta else (m, k), dtype),
        B: T.Tensor((n, k) if tb else (k, n), dtype),
        C: T.Tensor((m, n), out),
    ):
        with T.Kernel(T.ceildiv(n, bn), T.ceildiv(m, bm), threads=options.get("threads", 128)) as (x, y):
            a = T.alloc_shared((bk, bm) if ta else (bm, bk), dtype)
            b = T.alloc_shared((bn, bk) if tb else (bk, bn), dtype)
            c = T.alloc_fragment((bm, bn), sums)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, bk), num_stages=options.get("stages", 3)):
                T.copy(A[step * bk, y * bm] if ta else A[y * bm, step * bk], a)
                T.copy(B[x * bn, step * bk] if tb else B[step * bk, x * bn], b)
                T.gemm(a, b, c, transpose_A=ta, transpose_B=tb)
            T.copy(c, C[y * bm, x * bn])

    return gemm


def warp_gemm(tile=(128, 128, 64), dtype=wp.float16):
    bm, bn, bk = tile

    @wp.kernel
    def gemm(A: wp.array2d(dtype=dtype), B: wp.array2d(dtype=dtype), C: wp.array2d(dtype=float)):
        i, j = wp.tid()
        c = wp.tile_zeros(shape=(bm, bn), dtype=float)
        for step in range((A.shape[1] + bk - 1) // bk):
            a = wp.tile_load(A, shape=(bm, bk), offset=(i * bm, step * bk))
            b = wp.tile_load(B, shape=(bk, bn), offset=(step * bk, j * bn))
            wp.tile_matmul(a, b, c)
        wp.tile_store(C, c, offset=(i * bm, j * bn))

    return gemm


def multiply(dialect, a, b, c):
    if dialect == "warp":
        run(warp_gemm(), a, b, c, dim=(-(-c.shape[0] // 128), -(-c.shape[1] // 128)))
    else:
        run(tilelang_gemm(*c.shape, a.shape[1]), a, b, c)


def written_source(kernel, **options):
    return next(plan_variants(program_of(kernel, **options), "sm_90a", request=AS_WRITTEN)).sources[0]


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize("dialect", ["tilelang", "warp"])
def test_ragged_product_is_exact(dialect, arch, rng):
    a, b = whole_numbers(rng, (200, 328), "float16"), whole_numbers(rng, (328, 264), "float16")
    whole = poisoned((208, 272))
    c = whole[:200, :264] if dialect == "warp" else poisoned((200, 264))
    multiply(dialect, a, b, c)
    np.testing.assert_array_equal(c, product(a, b))
    assert np.isnan(whole[200:]).all() and np.isnan(whole[:, 264:]).all()


@pytest.mark.parametrize("dialect", ["tilelang", "warp"])
def test_product_of_transposed_offset_views_is_exact(dialect, arch, rng):
    a = whole_numbers(rng, (331, 205), "float16").T[3:203, 1:329]
    b = whole_numbers(rng, (270, 333), "float16").T[5:333, 1:265]
    whole = poisoned((267, 203))
    multiply(dialect, a, b, c := whole.T[1:201, 3:267])
    np.testing.assert_array_equal(c, product(a, b))
    assert np.isnan(whole).sum() == whole.size - c.size


@pytest.mark.parametrize("most_derived", [0, 1])
def test_all_ordered_variants_give_the_same_bits(most_derived, arch, rng, monkeypatch):
    monkeypatch.setenv("TILEC_TILING", "ordered")
    monkeypatch.setattr(JitKernel, "most_derived", most_derived)
    a, b = rng.normal(size=(128, 192)).astype("float16"), rng.normal(size=(192, 128)).astype("float16")
    usual, general = poisoned((128, 128)), poisoned((128, 128))
    multiply("warp", a, b, usual)
    multiply("warp", np.asfortranarray(a), b, general)
    np.testing.assert_array_equal(usual, general)


def test_product_over_nothing_is_zero(arch):
    multiply("warp", np.zeros((128, 0), "float16"), np.zeros((0, 128), "float16"), c := poisoned((128, 128)))
    np.testing.assert_array_equal(c, 0)


CASES = {
    "both transposed": dict(ta=True, tb=True),
    "A transposed, narrow": dict(ta=True, tile=(64, 48, 16), out="float16"),
    "B transposed, bfloat16": dict(tb=True, dtype="bfloat16", out="bfloat16", tile=(128, 256, 64), threads=256),
    "two slabs a warpgroup": dict(tile=(256, 64, 32), threads=256, out="float16"),
    "wider than one instruction": dict(tile=(64, 320, 32), stages=2),
    "one stage": dict(stages=1, tile=(64, 64, 128)),
    "no pipeline": dict(stages=0, tile=(64, 64, 32)),
    "more stages than steps": dict(stages=6, tile=(64, 64, 64)),
    "too few rows for wgmma": dict(tile=(48, 24, 16), threads=96),
    "no shape for tensor cores": dict(tile=(20, 36, 12), threads=70),
    "half sums": dict(sums="float16", out="float16"),
    "tf32": dict(dtype="float32", tile=(64, 64, 32)),
    "tf32, K-major": dict(dtype="float32", tile=(64, 64, 32), tb=True),
    "float64": dict(dtype="float64", sums="float64", out="float64", tile=(32, 32, 16)),
    "int8": dict(dtype="int8", sums="int32", out="int32", tb=True),
    "int8, N-major": dict(dtype="int8", sums="int32", out="int32", tile=(64, 64, 32)),
    "fp8": dict(dtype="float8_e4m3fn", tb=True),
}


@pytest.mark.parametrize("case", CASES)
def test_tile_shapes_and_types(case, arch, rng):
    options, (m, n, k) = CASES[case], (272, 336, 144)
    a, b = (whole_numbers(rng, shape, options.get("dtype", "float16"), limit=1) for shape in ((m, k), (k, n)))
    c = poisoned((m, n), options.get("out", "float32"))
    stored = [np.ascontiguousarray(x.T) if options.get(flag) else x for x, flag in ((a, "ta"), (b, "tb"))]
    run(tilelang_gemm(m, n, k, **options), *stored, c)
    np.testing.assert_array_equal(c.astype(np.float64), product(a, b))


MULTICASTS = {
    "an odd number of tiles": ((320, 328, 200), dict(tile=(64, 128, 32))),
    "a last group of one row": ((17 * 64, 136, 72), dict(tile=(64, 64, 32), stages=2)),
    "one box, cut in two": ((256, 256, 136), dict(tile=(64, 128, 64), tb=True)),
    "more in common along rows": ((392, 200, 136), dict(tile=(128, 64, 64))),
    "an odd number of boxes": ((192, 392, 264), dict(tile=(64, 192, 64))),
    "one stage": ((192, 136, 136), dict(tile=(64, 64, 64), stages=1)),
}


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.parametrize("case", MULTICASTS)
def test_blocks_share_their_loads_where_rows_are_unaligned(case, order, rng, monkeypatch):
    for name, value in dict(TILEC_ARCH="sm_90a", TILEC_SANITIZE="1", TILEC_THREAD_ORDER=order).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(multicast, "LAUNCH_COST", 0)
    (m, n, k), options = MULTICASTS[case]
    a, b, kernel = (
        whole_numbers(rng, (m, k), "float16"),
        whole_numbers(rng, (k, n), "float16"),
        tilelang_gemm(m, n, k, **options),
    )
    assert ".multicast(" in source_of(kernel, "sm_90a")
    run(kernel, a, np.ascontiguousarray(b.T) if options.get("tb") else b, c := poisoned((m, n)))
    np.testing.assert_array_equal(c, product(a, b))


def test_blocks_with_aligned_rows_form_no_clusters():
    assert "cluster" not in source_of(tilelang_gemm(512, 512, 512), "sm_90a")


@pytest.mark.parametrize(("tile", "multicasts"), [((128, 128, 64), True), ((64, 128, 64), False)], ids=str)
def test_rows_of_unknown_alignment_are_shared_only_by_large_tiles(tile, multicasts):
    assert ("cluster" in written_source(warp_gemm(tile), rank=2)) == multicasts


@pytest.mark.parametrize("shape", [(100, 120, 64), (100, 600, 200), (3000, 3016, 72)], ids=str)
def test_clusters_cope_with_any_grid(shape, rng):
    m, n, k = shape
    a, b = whole_numbers(rng, (m, k), "float16"), whole_numbers(rng, (k, n), "float16")
    multiply("warp", a, b, c := poisoned((m, n)))
    np.testing.assert_array_equal(c, product(a, b))


def test_sums_that_the_kernel_reads_are_not_left_to_tma():
    @T.prim_func
    def add_and_read(
        A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32"), seen: T.Tensor((1,), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            T.atomic_add(C, c)
            seen[0] = C[0, 0]

    assert "store_subtile" not in source_of(add_and_read, "sm_90a")


def test_a_lagging_product_catches_up_before_its_sums_are_used(rng, monkeypatch):
    monkeypatch.setenv("TILEC_ARCH", "sm_80")

    @T.prim_func
    def halving(
        A: T.Tensor((128, 384), "float16"), B: T.Tensor((384, 128), "float16"), C: T.Tensor((128, 128), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 128), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for part in T.serial(3):
                for step in T.Pipelined(4, num_stages=3):
                    T.copy(A[0, part * 128 + step * 32], a)
                    T.copy(B[part * 128 + step * 32, 0], b)
                    T.gemm(a, b, c)
                for i, j in T.Parallel(128, 128):
                    c[i, j] *= 0.5
            T.copy(c, C)

    assert "a_held" in source_of(halving, "sm_80")
    a, b = whole_numbers(rng, (128, 384), "float16"), whole_numbers(rng, (384, 128), "float16")
    run(halving, a, b, c := poisoned((128, 128)))
    parts = (product(a[:, 128 * n :][:, :128], b[128 * n :][:128]) / 2 ** (3 - n) for n in range(3))
    np.testing.assert_array_equal(c, sum(parts))


@pytest.mark.parametrize("block_dim", [32, 100, 1024])
def test_the_thread_count_is_only_a_hint(block_dim, arch, rng):
    a, b = whole_numbers(rng, (130, 72), "float16"), whole_numbers(rng, (72, 136), "float16")
    run(warp_gemm(), a, b, c := poisoned((130, 136)), dim=(2, 2), block_dim=block_dim)
    np.testing.assert_array_equal(c, product(a, b))


def test_exact_float32_is_not_rounded_to_tf32(arch, rng):
    a, b = 1 + whole_numbers(rng, (40, 24)) * 2.0**-14, whole_numbers(rng, (24, 70))
    run(warp_gemm((32, 64, 8), float), a, b, c := poisoned((40, 70)), dim=(2, 2))
    np.testing.assert_array_equal(c, product(a, b))


@pytest.mark.parametrize(
    ("causal", "tile"),
    [
        (True, (128, 128)),
        (False, (128, 48)),
        (False, (192, 128)),
        (True, (64, 128)),
        (True, (128, 64)),
        (True, (64, 64)),
    ],
)
def test_chained_products_stay_in_registers(causal, tile, arch, rng):
    kernel = sample("attention").flash_attention(2, 4, 2, 300, 64, causal, *tile, dtype="float16")
    q, k, v = (rng.normal(size=(2, heads, 300, 64)).astype("float16") for heads in (4, 2, 2))
    run(kernel, q, k, v, out := poisoned(q.shape, "float16"))
    scores = product(q, k.repeat(2, axis=1).swapaxes(2, 3)) / 8
    weights = np.exp(np.where(np.tri(300, dtype=bool) | (not causal), scores, -np.inf))
    np.testing.assert_allclose(out, product(weights / weights.sum(-1, keepdims=True), v.repeat(2, axis=1)), atol=3e-3)
    assert "_exchange" not in source_of(kernel, arch)


@pytest.mark.parametrize("width", [64, 96])
def test_an_operand_that_is_set_before_a_loop_outlasts_the_other_products_in_it(width, arch, rng):
    @T.prim_func
    def main(
        X: T.Tensor((64, 32), "float16"), W: T.Tensor((256, width), "float16"), Y: T.Tensor((64, width), "float32")
    ):
        with T.Kernel(1, threads=128):
            x, hidden = T.alloc_fragment((64, 32), "float16"), T.alloc_fragment((64, 64), "float16")
            up, down = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, width), "float16")
            sums, y = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, width), "float32")
            for i, j in T.Parallel(64, 32):
                x[i, j] = -X[i, j]
            T.clear(y)
            for step in T.Pipelined(4, num_stages=2):
                T.copy(W[step * 64, 0], up)
                T.copy(W[step * 64, 0], down)
                T.gemm(x, up, sums, transpose_B=True, clear_accum=True)
                T.copy(sums, hidden)
                T.gemm(hidden, down, y)
            T.copy(y, Y)

    x, w = (rng.integers(-2, 3, shape).astype("float16") for shape in ((64, 32), (256, width)))
    run(main, x, w, y := poisoned((64, width)))
    np.testing.assert_array_equal(y, product(product(-x, w[:, :32].T), w))


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        ("sm_90a", ["cp.async.bulk.tensor", "wgmma.wait_group.sync.aligned 1", "cp.async.bulk.commit_group"]),
        ("sm_80", ["cp.async.cg", "ldmatrix", "mma.sync"]),
    ],
)
@pytest.mark.parametrize("dialect", ["tilelang", "warp"])
def test_a_plain_loop_takes_the_tuned_path(dialect, target, instructions):
    tile = (128, 256, 64)
    kernel = warp_gemm(tile) if dialect == "warp" else tilelang_gemm(4096, 4096, 4096, tile, out="float16")
    binary = compile_cuda(source_of(kernel, target), "gemm", target)
    assert [name for name in instructions if name not in binary.ptx] == []
    assert binary.spill_bytes == 0 and "C75" not in binary.log, "ptxas serialised a wgmma, or ignored setmaxnreg"


@pytest.mark.parametrize(
    ("tile", "k", "asked", "given"),
    [
        ((128, 256, 64), 4096, 2, 4),
        ((64, 128, 64), 4096, 2, 8),
        ((64, 128, 64), 320, 2, 5),  # no more than the loop has passes
        ((128, 128, 32), 4096, 3, 6),  # a single warpgroup leaves room for a second block
        ((128, 128, 64), 4096, 2, 3),
        ((128, 128, 64), 4096, 4, 6),  # unless it has asked for too much for that
        ((64, 128, 64), 4096, 1, 2),
    ],
)
def test_a_lone_product_gets_the_stages_that_are_spare(tile, k, asked, given):
    kernel = tilelang_gemm(4096, 4096, k, tile, out="float16", stages=asked)
    assert f"kStages = {given};" in written_source(kernel)


def test_spare_stages_leave_room_for_what_the_rest_of_the_kernel_needs():
    @T.prim_func
    def with_residual(
        A: T.Tensor((4096, 4096), "float16"), R: T.Tensor((4096, 4096), "float16"), C: T.Tensor((4096, 4096), "float16")
    ):
        with T.Kernel(32, 32, threads=256) as (x, y):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 128), "float16")
            r, c = T.alloc_shared((128, 128), "float16"), T.alloc_fragment((128, 128), "float32")
            T.copy(R[y * 128, x * 128], r)
            T.copy(r, c)
            for step in T.Pipelined(64, num_stages=2):
                T.copy(A[y * 128, step * 64], a)
                T.copy(A[step * 64, x * 128], b)
                T.gemm(a, b, c)
            T.copy(c, C[y * 128, x * 128])

    source = written_source(with_residual)
    assert "kAStages = 4;" in source and "kRStages = 2;" in source


def test_stages_are_given_up_to_fit_a_budget():
    kernel = tilelang_gemm(512, 512, 512, stages=4)
    (program,) = kernel.__tilec_programs__(ExportOptions())
    assert launch_of(kernel, "sm_80", AS_WRITTEN)["shared_memory"]["dynamic_bytes"] == 4 * 32768
    for arch in ("sm_80", "sm_90a"):
        memory = next(plan_variants(program, arch, 70_000, request=AS_WRITTEN)).entry["launches"][0]["shared_memory"]
        assert 2 * 32768 <= memory["dynamic_bytes"] <= 70_000


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_split_products_add_up_atomically_in_runs(dtype, arch, rng, monkeypatch):
    monkeypatch.setenv("TILEC_SANITIZE", "1")

    @T.prim_func
    def split(
        A: T.Tensor((100, 128), "float16"),
        B: T.Tensor((128, 72), "float16"),
        C: T.Tensor((100, 72), dtype),
        D: T.Tensor((70,), dtype),
    ):
        with T.Kernel(2, 2, 4, threads=128) as (x, y, part):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.copy(A[y * 64, part * 32], a)
            T.copy(B[part * 32, x * 64], b)
            T.gemm(a, b, c, clear_accum=True)
            T.atomic_add(C[y * 64, x * 64], c)
            for i in T.Parallel(1024):
                T.atomic_add(D[i], part)

    a, b = (whole_numbers(rng, shape, "float16", limit=1) for shape in ((100, 128), (128, 72)))
    run(split, a, b, c := np.ones((100, 72), dtype), (d := np.zeros(72, dtype))[:70])
    np.testing.assert_array_equal(c.astype(np.float64), product(a, b) + 1)
    np.testing.assert_array_equal(d.astype(np.float64), [24] * 70 + [0] * 2)
    assert ("/*adds*/ true>(C_map" if arch == "sm_90a" else "tc::add_if<2>") in source_of(split, arch)
    assert compile_cuda(source_of(split, arch), "split", arch).spill_bytes == 0


@pytest.mark.parametrize("tile", [(128, 224, 64), (64, 112, 32), (128, 176, 64)])
def test_columns_that_are_loaded_only_to_fill_a_line_are_not_multiplied(tile, rng, monkeypatch):
    monkeypatch.setenv("TILEC_TILING", "written")
    a, b = whole_numbers(rng, (200, 136), "float16"), whole_numbers(rng, (136, 456), "float16")
    run(tilelang_gemm(200, 456, 136, tile), a, b, c := poisoned((200, 456)))
    np.testing.assert_array_equal(c, product(a, b))


@pytest.mark.parametrize(("side", "stages"), [(7, 3), (5, 2)])
def test_a_convolution_loads_its_masked_rows_ahead(side, stages, arch, rng):
    pixels = 3 * side * side

    @T.prim_func
    def main(
        X: T.Tensor((3, side, side, 64), "float16"),
        W: T.Tensor((576, 64), "float16"),
        Y: T.Tensor((pixels, 64), "float32"),
    ):
        with T.Kernel(T.ceildiv(pixels, 64), threads=128) as band:
            x, w = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for step in T.Pipelined(18, num_stages=stages):
                for i, j in T.Parallel(64, 32):
                    pixel, tap = band * 64 + i, step * 32 + j
                    row, column = pixel // side % side + tap // 192 - 1, pixel % side + tap // 64 % 3 - 1
                    is_used = row >= 1 and row < side and column >= 0 and column < side
                    x[i, j] = T.if_then_else(is_used, X[pixel // (side * side), row, column, tap % 64], 0)
                T.copy(W[step * 32, 0], w)
                T.gemm(x, w, sums)
            T.copy(sums, Y[band * 64, 0])

    x, w = (rng.integers(-3, 4, shape).astype("float16") for shape in ((3, side, side, 64), (576, 64)))
    run(main, x, w, y := poisoned((pixels, 64)))
    padded = np.pad(x[:, 1:], ((0, 0), (2, 1), (1, 1), (0, 0)))
    windows = [padded[:, r : r + side, c : c + side] for r in range(3) for c in range(3)]
    np.testing.assert_array_equal(y, product(np.concatenate(windows, -1).reshape(pixels, 576), w))
    assert "X by cp.async" in source_of(main, arch)


@pytest.mark.parametrize("scope", ["shared", "fragment"])
def test_pages_and_flags_that_are_kept_in_tiles_still_let_loads_run_ahead(scope, rng):
    @T.prim_func
    def paged(
        A: T.Tensor((64, 64), "float16"),
        B: T.Tensor((5, 64, 64), "float16"),
        Pages: T.Tensor((2, 6), "int32"),
        C: T.Tensor((2, 64, 64), "float32"),
    ):
        with T.Kernel(2, threads=128) as row:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            pages = (T.alloc_shared if scope == "shared" else T.alloc_fragment)((6,), "int32")
            total = T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.copy(Pages[row, :], pages)
            T.clear(total)
            for k in T.Pipelined(6, num_stages=2):
                page = pages[k]
                if page >= 0:
                    T.copy(B[page, :, :], b)
                    T.gemm(a, b, total)
            T.copy(total, C[row, :, :])

    a, b = whole_numbers(rng, (64, 64), "float16"), whole_numbers(rng, (5, 64, 64), "float16")
    pages = np.int32([[4, -1, 0, 0, 2, -1], [-1, 3, 1, 4, -1, 2]])
    run(paged, a, b, pages, c := poisoned((2, 64, 64)))
    np.testing.assert_array_equal(c, [a.astype("float32") @ b[row[row >= 0]].sum(0) for row in pages])
    assert "B by TMA" in source_of(paged, "sm_90a")


def test_a_kernel_gives_up_persistence_before_its_second_stage():
    @T.prim_func
    def wide(
        A: T.Tensor((4096, 4096), "float16"), B: T.Tensor((4096, 512), "float16"), C: T.Tensor((4096, 512), "float16")
    ):
        with T.Kernel(64, threads=256) as band:
            a, b = T.alloc_shared((64, 96), "float16"), T.alloc_shared((96, 512), "float16")
            total, c = T.alloc_fragment((64, 512), "float32"), T.alloc_shared((64, 512), "float16")
            T.clear(total)
            for k in T.Pipelined(42, num_stages=2):
                T.copy(A[band * 64, k * 96], a)
                T.copy(B[k * 96, 0], b)
                T.gemm(a, b, total)
            T.copy(total, c)
            T.copy(c, C[band * 64, 0])

    assert "a producer warp, 2 stages" in source_of(wide, "sm_90a", AS_WRITTEN)
