"""Which tiling a call gets, in the JIT and from a build's ladder, and what the modes promise."""

import numpy as np
import pytest

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec import pipeline
from tilec.build import jit
from tilec.build.compile import ladder_of, plan_variants
from tilec.build.exports import ExportOptions
from tilec.build.ladder import SMALLEST_GPU, Typical
from tilec.build.sizes import bucket_of, end_of
from tilec.emulator.reports import SanitizerError
from tilec.passes.sync.allocation import SharedMemoryError
from tilec.runtime import Array, DeviceError, get_device
from tilec.runtime.manifest.entries import shared_bytes
from tilec.targets.target import Target
from tilec.tiling import choose
from tilec.tiling.choose import AS_WRITTEN, Request
from tilec.tiling.rewrites.coarsen import CoarsenGrid
from tilec.tiling.tilings import WRITTEN, Tiling


def program_of(kernel, **options):
    return next(iter(kernel.__tilec_programs__(ExportOptions(**options))))


def on_device(values, offset=0):
    whole = Array.from_numpy(get_device(), np.concatenate([np.zeros(offset, values.dtype), values.ravel()]))
    return Array(get_device(), whole.address + offset * values.itemsize, values.dtype.name, values.shape, owner=whole)


@wp.kernel
def column_sums(x: wp.array2d[float], out: wp.array[float], bands: int, seed: int):
    total = wp.tile_zeros(shape=32, dtype=float)
    for band in range(bands):
        total += wp.tile_sum(wp.tile_load(x, shape=(4, 32), offset=(band * 4, wp.tid() * 32)), axis=0)
    wp.tile_store(out, total * float(seed), offset=wp.tid() * 32)


def linear(m, n, k, rows=64, columns=64, depth=32, stages=2):
    @T.prim_func
    def main(X: T.Tensor((m, k), "float16"), W: T.Tensor((n, k), "float16"), Y: T.Tensor((m, n), "float32")):
        with T.Kernel(T.ceildiv(n, columns), T.ceildiv(m, rows), threads=256) as (column, row):
            x, w = T.alloc_shared((rows, depth), "float16"), T.alloc_shared((columns, depth), "float16")
            total = T.alloc_fragment((rows, columns), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, depth), num_stages=stages):
                T.copy(X[row * rows, step * depth], x)
                T.copy(W[column * columns, step * depth], w)
                T.gemm(x, w, total, transpose_B=True)
            T.copy(total, Y[row * rows, column * columns])

    return program_of(main)


def summed(kernel, x, bands=None, offset=0, seed=1):
    out = on_device(np.full(x.shape[1], np.nan, np.float32))
    kernel(on_device(x, offset), out, len(x) // 4 if bands is None else bands, seed, dim=(x.shape[1] // 32,))
    return out.numpy()


@pytest.fixture
def new_kernel(monkeypatch):
    monkeypatch.delenv("TILEC_SANITIZE", raising=False)
    return lambda: jit.JitKernel(program_of(column_sums, rank=1, block_dim=32))


def test_buckets_cover_the_integers_without_overlap():
    for size in [*range(-70, 1100), 2**31, 2**64 - 1]:
        bucket = bucket_of(size)
        assert size in bucket and bucket_of(bucket[0]) == bucket == bucket_of(bucket[-1])
        assert abs(size) <= abs(end_of(bucket)) <= 1.5 * abs(size)


def test_a_calls_bits_do_not_depend_on_the_calls_before_it(new_kernel, rng):
    x, calls = rng.standard_normal((2048, 32), np.float32), [(512, 0), (2, 0), (512, 1), (511, 0)]
    forwards, backwards = new_kernel(), new_kernel()
    backwards.most_derived = 0
    results = [summed(forwards, x, *call) for call in calls]
    assert forwards.latest.entry["tiling_mode"] == "auto"
    for (bands, offset), result in reversed(list(zip(calls, results, strict=True))):
        np.testing.assert_array_equal(summed(backwards, x, bands, offset), result)
        np.testing.assert_allclose(result, x[: 4 * bands].sum(0, dtype=float), atol=1e-3)


def test_ordered_gives_the_written_bits_for_any_grid_and_alignment(new_kernel, rng, monkeypatch):
    x = rng.standard_normal((2048, 96), np.float32)
    monkeypatch.setenv("TILEC_TILING", "written")
    written = summed(new_kernel(), x)
    monkeypatch.setenv("TILEC_TILING", "ordered")
    ordered = new_kernel()
    np.testing.assert_array_equal(summed(ordered, x), written)
    np.testing.assert_array_equal(summed(ordered, x[:, :32], offset=1), written[:32])
    monkeypatch.setenv("TILEC_TILING", "fast")
    with pytest.raises(DeviceError, match="TILEC_TILING is 'fast', but must be auto or ordered or written"):
        summed(new_kernel(), x)


def test_small_calls_share_one_variant_and_search_nothing(new_kernel, monkeypatch):
    monkeypatch.setattr(choose.Search, "ranked", None)
    kernel, x, variants = new_kernel(), np.ones((8, 32 * 40), np.float32), set()
    for blocks in range(1, 41):
        assert (summed(kernel, x[:, : 32 * blocks], 1, seed=blocks) == 4 * blocks).all()
        variants.add(kernel.latest)
    assert len(variants) == 1
    assert "seed" not in ladder_of(kernel.program, Target("sm_90a")).specialised().sizes.all


def test_a_tiling_that_overflows_gives_way_to_the_runner_up(monkeypatch):
    program, run_passes, seen = linear(4096, 4096, 4096), pipeline.run_passes, []

    def overflowing_once(program, target):
        seen.append(program)
        if len(seen) == 1:
            raise SharedMemoryError("too large")
        return run_passes(program, target)

    monkeypatch.setattr(pipeline, "run_passes", overflowing_once)
    tiling = next(plan_variants(program, "sm_90a")).entry["launches"][0]["tiling"]
    assert tiling["retiled"] and "did not fit" in tiling["reason"] and len(seen) == 2


def test_a_kernel_that_fits_only_retiled_runs_even_under_the_sanitizer(rng, monkeypatch):
    @T.prim_func
    def main(X: T.Tensor((512, 128), "float32"), Y: T.Tensor((128, 512), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((512, 128), "float32")
            T.copy(X, tile)
            for i, j in T.Parallel(128, 512):
                Y[i, j] = tile[j, i]

    with pytest.raises(SharedMemoryError):
        next(plan_variants(program_of(main), "sm_90a", request=AS_WRITTEN))
    assert all(variant.entry["tiling_mode"] != "written" for variant in plan_variants(program_of(main), "sm_90a"))
    x, y = rng.standard_normal((512, 128), np.float32), on_device(np.zeros((128, 512), np.float32))
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    jit.JitKernel(program_of(main))(on_device(x, 1), y)
    np.testing.assert_array_equal(y.numpy(), x.T)


def test_a_build_tiles_for_large_and_small_grids_and_for_its_example():
    program = linear(T.dynamic("m"), 1024, 4096)
    variants = list(plan_variants(program, "sm_90a", typical=Typical({"m": 16})))
    purposes = [variant.entry["purpose"] for variant in variants]
    assert any(purpose.startswith("for m over") for purpose in purposes) and purposes[-1] == "the fallback"
    assert 3 <= len({tuple(variant.sources) for variant in variants}) <= 8
    assert variants[0].entry["requires"][0] == ["within", "m", 13, 16]


def test_portable_code_has_a_fast_variant_for_99_kib():
    program = linear(4096, 4096, 4096, 128, 256, 64, stages=4)
    large, fitted, fallback = plan_variants(program, "sm_80", request=AS_WRITTEN)
    assert shared_bytes(large.entry) > SMALLEST_GPU >= shared_bytes(fitted.entry)
    assert fitted.usage.prefetched == {"X", "W"} and not fallback.entry["requires"]
    assert len(list(plan_variants(program, "sm_90a", request=AS_WRITTEN))) == 2


def test_the_sanitizer_sees_a_race_that_merging_would_hide(monkeypatch):
    @wp.kernel
    def shift(x: wp.array[float]):
        wp.tile_store(x, wp.tile_load(x, shape=32, offset=wp.tid() * 32 + 32), offset=wp.tid() * 32)

    monkeypatch.setenv("TILEC_DEVICE", "emulator")
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    monkeypatch.setattr(pipeline, "rank_tilings", _merging_by_two)
    program, x = program_of(shift, rank=1, block_dim=32), np.zeros(512, np.float32)
    assert next(plan_variants(program, "sm_90a", request=Request(sizes=(("dim0", 2),)))).tilings != (WRITTEN,)
    with pytest.raises(SanitizerError) as written:
        jit.JitKernel(program)(on_device(x), dim=(2,))
    assert not hasattr(written.value, "__notes__")
    monkeypatch.setenv("TILEC_TILING", "auto")
    with pytest.raises(SanitizerError) as tiled:
        jit.JitKernel(program)(on_device(x), dim=(4,))
    assert "2 blocks along" in tiled.value.__notes__[0]


def _merging_by_two(kernel, target, request):
    return choose.rank_only(
        kernel, WRITTEN if request.mode == "written" else Tiling((CoarsenGrid(0, 2),)), target, request
    )
