"""An odd argument costs only its own fast path, and every variant of the written tiling gives the same bits."""

import functools

import numpy as np
import pytest
from running import poisoned, program_of, whole_numbers

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec import ir
from tilec.build import jit
from tilec.build.compile import plan_variants
from tilec.runtime import Array, get_device
from tilec.tiling.choose import AS_WRITTEN

ROWS, WIDTH = 3, 1024


def add_norm():
    @T.prim_func
    def main(
        X: T.Tensor((ROWS, WIDTH), "float32"),
        R: T.Tensor((ROWS, WIDTH), "float32"),
        Y: T.Tensor((ROWS, WIDTH), "float32"),
    ):
        with T.Kernel(ROWS, threads=64) as row:
            x, square = T.alloc_fragment((WIDTH,), "float32"), T.alloc_fragment((WIDTH,), "float32")
            total = T.alloc_fragment((1,), "float32")
            for j in T.Parallel(WIDTH):
                x[j] = X[row, j] + R[row, j]
                square[j] = x[j] * x[j]
            T.reduce_sum(square, total, dim=0)
            for j in T.Parallel(WIDTH):
                Y[row, j] = x[j] * T.rsqrt(total[0] / WIDTH)

    return program_of(main)


def gemm(residual):
    @wp.kernel
    def main(a: wp.array2d[wp.float16], b: wp.array2d[wp.float16], c: wp.array2d[float], d: wp.array2d[float]):
        i, j = wp.tid()
        total = wp.tile_zeros(shape=(64, 64), dtype=float)
        for k in range(a.shape[1] // 32):
            left = wp.tile_load(a, shape=(64, 32), offset=(i * 64, k * 32))
            wp.tile_matmul(left, wp.tile_load(b, shape=(32, 64), offset=(k * 32, j * 64)), total)
        if wp.static(residual):
            total += wp.tile_load(c, shape=(64, 64), offset=(i * 64, j * 64))
        wp.tile_store(d, total, offset=(i * 64, j * 64))

    return program_of(main, rank=2, block_dim=128)


@wp.kernel
def add(x: wp.array[float], r: wp.array[float], y: wp.array[float]):
    start = wp.tid() * 512
    wp.tile_store(y, wp.tile_load(x, shape=512, offset=start) + wp.tile_load(r, shape=512, offset=start), offset=start)


def placed(values, offset=0, strides=None):
    """The values on the device, `offset` elements from an aligned address."""
    strides = strides or tuple(stride // values.itemsize for stride in values.strides)
    storage = np.zeros(offset + values.size * 3, values.dtype)
    in_bytes = [stride * values.itemsize for stride in strides]
    np.lib.stride_tricks.as_strided(storage[offset:], values.shape, in_bytes)[...] = values
    whole = Array.from_numpy(get_device(), storage)
    address = whole.address + offset * values.itemsize
    return Array(get_device(), address, values.dtype.name, values.shape, strides, owner=whole)


@pytest.fixture
def chosen(monkeypatch):
    """The variants that calls have needed, in the order of their first use."""
    variants, runnable = [], jit._runnable
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    monkeypatch.setattr(jit, "_runnable", lambda *args: variants.append(args[1]) or runnable(*args))
    return variants


def test_an_odd_argument_loses_only_its_own_vectors_and_no_bits(chosen, rng, monkeypatch):
    monkeypatch.setenv("TILEC_TILING", "ordered")
    kernel, (x, r) = jit.JitKernel(add_norm()), rng.standard_normal((2, ROWS, WIDTH), np.float32)
    kernel(placed(x), placed(r), usual := placed(poisoned(x.shape)))
    np.testing.assert_allclose(usual.numpy(), (x + r) / np.sqrt(((x + r) ** 2).mean(1, keepdims=True)), 1e-5)
    for odd, alignment in ((placed(r, 2), 8), (placed(r, 0, (WIDTH + 1, 1)), 0), (placed(r, 0, (1, ROWS)), 0)):
        kernel(placed(x), odd, y := placed(poisoned(x.shape)))
        assert chosen[-1].usage.alignments == {"X": 16, "R": alignment, "Y": 16}
        np.testing.assert_array_equal(y.numpy(), usual.numpy())

    kernel(y := placed(x), placed(r), y)
    assert chosen[-1].usage.alignments == {"R": 16, "Y": 16}
    assert chosen[-1].sources[0].count("sync_block") == chosen[0].sources[0].count("sync_block") == 1
    np.testing.assert_array_equal(y.numpy(), usual.numpy())

    kernel.most_derived = 0
    kernel(placed(x, 1), placed(r), y := placed(poisoned(x.shape)))
    assert not chosen[-1].entry["requires"]
    np.testing.assert_array_equal(y.numpy(), usual.numpy())


def test_a_shifted_call_does_not_take_the_variant_for_the_same_view(chosen, rng):
    kernel, values = jit.JitKernel(program_of(add, rank=1, block_dim=64)), whole_numbers(rng, 520)
    for shift in (0, 4, 1, 0):
        whole = placed(values)
        x, y = (Array(get_device(), whole.address + 4 * at, "float32", (512,), (1,), owner=whole) for at in (0, shift))
        kernel(x, placed(np.ones(512, np.float32)), y, dim=(1,))
        np.testing.assert_array_equal(y.numpy(), values[:512] + 1)
    assert ["sync_block" in variant.sources[0] for variant in chosen[:3]] == [False, True, True]


def test_a_gemm_keeps_the_pipeline_of_each_operand_that_allows_one(chosen, arch, rng):
    kernel = jit.JitKernel(gemm(residual=True))
    a, b = rng.standard_normal((64, 96)).astype(np.float16), rng.standard_normal((96, 64)).astype(np.float16)
    b[:] = b[0]
    c = rng.standard_normal((64, 64), np.float32)
    kernel(placed(a), placed(b), placed(c), usual := placed(poisoned(c.shape)), dim=(1, 1))
    np.testing.assert_allclose(usual.numpy(), a.astype(float) @ b.astype(float) + c, atol=1e-3)
    for right, prefetched in ((placed(b), {"a", "b"}), (placed(b, 1), {"a"}), (placed(b, 0, (0, 1)), {"a"})):
        kernel(placed(a), right, d := placed(c), d, dim=(1, 1))
        assert chosen[-1].usage.prefetched >= prefetched
        np.testing.assert_array_equal(d.numpy(), usual.numpy())


def test_past_its_limit_the_jit_uses_the_variants_of_a_build(chosen, rng, monkeypatch):
    monkeypatch.setenv("TILEC_TILING", "ordered")
    monkeypatch.setattr(jit.JitKernel, "most_derived", 1)
    kernel, x = jit.JitKernel(program_of(add, rank=1, block_dim=64)), whole_numbers(rng, 512)
    for offset, is_in_place in ((1, False), (0, True), (2, True)):
        kernel(first := placed(x, offset), placed(x), y := first if is_in_place else placed(x * 0), dim=(1,))
        np.testing.assert_array_equal(y.numpy(), 2 * x)
    assert [list(variant.usage.alignments.values()).count(16) for variant in chosen] == [2, 3, 0]


@pytest.mark.parametrize(
    ("program", "groups"),
    [
        (add_norm, [["X", "R", "Y"]]),
        (functools.partial(gemm, True), [["c", "d"]]),
        (functools.partial(gemm, False), []),
    ],
)
def test_a_build_has_a_variant_in_place_only_where_a_call_could_be(program, groups):
    specialised, *between, fallback = plan_variants(program(), "sm_90a", explained=True, request=AS_WRITTEN)
    assert len(between) == len(groups) and not fallback.entry["requires"]
    for variant, names in zip(between, groups, strict=True):
        assert variant.usage == specialised.usage
        (purpose,) = (note["text"] for note in variant.entry["launches"][0]["remarks"] if not note["line"])
        assert "in place" in purpose and all(f"`{name}`" in purpose for name in names)


def test_guards_are_in_proportion_to_the_arrays():
    def words(count):
        arrays, build = [ir.global_buffer(f"x{n}", ir.f32, (None,)) for n in range(count)], ir.Builder()
        for array in arrays:
            with build.parallel((256,)) as (i,):
                build.store(array[i], array[i].load() * 2.0)
        kernel = ir.Kernel("k", (ir.const(1),), (ir.Var("block"),), 64, build.finish())
        variant = next(plan_variants(ir.Program("k", "warp", tuple(map(ir.ArrayParam, arrays)), (kernel,)), "sm_80"))
        return len(str(variant.entry["requires"]).split())

    assert words(50) <= 2 * words(25)
