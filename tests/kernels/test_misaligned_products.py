"""Products whose operands or results have rows that TMA and cp.async can't reach."""

import numpy as np
import pytest
from running import poisoned, program_of, run, source_of, whole_numbers
from test_products import tilelang_gemm, warp_gemm

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.build.compile import plan_variants
from tilec.build.jit import JitKernel
from tilec.tiling.choose import Request
from tilec.tiling.nests import Unsuitable
from tilec.tiling.rewrites.coarsen import CoarsenGrid
from tilec.tiling.rewrites.operands import Repack, TransposeGemm
from tilec.tiling.rewrites.split import SplitLoop
from tilec.tiling.tilings import Tiling

BOTH = (Repack(0, 1), Repack(1, 1))


@pytest.fixture(autouse=True)
def sanitized(monkeypatch):
    monkeypatch.setenv("TILEC_SANITIZE", "1")


@pytest.mark.parametrize(("out", "tile"), [("float16", (64, 128, 32)), ("float32", (64, 24, 32))])
def test_accumulators_go_to_odd_rows_through_shared_memory(out, tile, arch, rng):
    a, b, c = (
        whole_numbers(rng, (77, 32), "float16"),
        whole_numbers(rng, (141, 32), "float16"),
        poisoned((77, 141), out),
    )
    kernel = tilelang_gemm(77, 141, 32, tile, out=out, tb=True)
    run(kernel, a, b, c)
    np.testing.assert_array_equal(c, a.astype("float32") @ b.T)
    assert "tc::store_rows" in source_of(kernel, arch)


def test_accumulators_are_added_to_odd_rows_of_a_batch(rng):
    @T.prim_func
    def gram(A: T.Tensor((3, 64, 32), "float16"), C: T.Tensor((61, 2, 59), "float32")):
        with T.Kernel(3, 2, threads=128) as (batch, _):
            a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A[batch, 0, 0], a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                T.atomic_add(C[i, batch, j], c[i, j])

    a, c = whole_numbers(rng, (3, 64, 32), "float16"), np.ones((61, 2, 59), "float32")
    run(gram, a, c)
    np.testing.assert_array_equal(c, 1 + 2 * np.einsum("bik,bjk->ibj", a[:2, :61], a[:2, :59]))
    assert "/*adds*/ true>(&C" in source_of(gram, "sm_80")


def test_odd_operands_are_repacked_for_asynchronous_loads(arch, rng, monkeypatch):
    monkeypatch.setattr(JitKernel, "tilings", tilings := (Tiling(BOTH),))
    a, b, c = whole_numbers(rng, (70, 67), "float16"), whole_numbers(rng, (67, 65), "float16"), poisoned((70, 65))
    kernel = tilelang_gemm(70, 65, 67, (64, 64, 32))
    run(kernel, a, b, c)
    np.testing.assert_array_equal(c, a.astype("float32") @ b)
    *copies, product = next(plan_variants(program_of(kernel), arch, request=Request(tilings=tilings))).sources
    assert len(copies) == 2 and product.count("cp_async" if arch == "sm_80" else ".load(") >= 2


def test_views_are_repacked_within_the_grid_that_was_launched(rng, monkeypatch):
    """One operand is transposed and the other starts anywhere. What lies around them is poison."""
    a, b, c = poisoned((45, 100), "float16").T, poisoned((50, 75), "float16")[2:47, 3:], poisoned((100, 73))[:, 1:]
    a[:], b[:] = whole_numbers(rng, a.shape), whole_numbers(rng, b.shape)
    monkeypatch.setattr(JitKernel, "tilings", (Tiling((CoarsenGrid(0, 2), *BOTH)),))
    run(warp_gemm((32, 32, 32), wp.float16), a, b, c, dim=(3, 3))
    np.testing.assert_array_equal(c[:96], a[:96].astype("float32") @ b)
    assert np.isnan(c[96:]).all() and np.isnan(c.base[:, 0]).all()


def test_an_operand_that_the_kernel_writes_is_not_repacked():
    @T.prim_func
    def chain(A: T.Tensor((128, 63), "float16")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            for step in T.serial(2):
                T.copy(A[step * 64, 0], a)
                T.gemm(a, a, c, clear_accum=True)
                T.copy(c, A[64, 0])

    with pytest.raises(Unsuitable, match="may write to it"):
        next(plan_variants(program_of(chain), "sm_90a", request=Request(tilings=(Tiling(BOTH[:1]),))))


@pytest.mark.parametrize(("kind", "split"), [("nibbles", ()), ("bytes", (SplitLoop(0, 2),))])
def test_unpacked_weights_feed_a_transposed_gemm_from_registers(kind, split, arch, rng, monkeypatch):
    is_packed, m, n, k = kind == "nibbles", 11, 80, 512
    shape, tile = ((n, k // 2), (64, 64)) if is_packed else ((k, n), (128, 64))

    @T.prim_func
    def linear(X: T.Tensor((m, k), "float16"), W: T.Tensor(shape, "int8"), Y: T.Tensor((m, n), "float32")):
        with T.Kernel(2, threads=128) as col:
            x, packed = T.alloc_shared((16, 128), "float16"), T.alloc_shared(tile, "int8")
            w = T.alloc_shared((64, 128) if is_packed else tile, "float16")
            acc = T.alloc_fragment((16, 64), "float32")
            T.fill(acc, 1)
            for step in T.Pipelined(k // 128, num_stages=3):
                T.copy(X[0, step * 128], x)
                if is_packed:
                    T.copy(W[col * 64, step * 64], packed)
                    for i, j in T.Parallel(64, 128):
                        field = (packed[i, j // 2] >> (j % 2 * 4)) & 15
                        w[i, j] = (T.cast(field, "float16") - 8) * 2
                else:
                    T.copy(W[step * 128, col * 64], packed)
                    T.copy(packed, w)
                T.gemm(x, w, acc, transpose_B=is_packed)
            T.copy(acc, Y[0, col * 64])

    monkeypatch.setattr(JitKernel, "tilings", tilings := (Tiling((*split, TransposeGemm(0, 1))),))
    x, w, y = whole_numbers(rng, (m, k), "float16"), rng.integers(-128, 128, shape, np.int8), poisoned((m, n))
    run(linear, x, w, y)
    weights = (np.stack([w & 15, w >> 4 & 15], -1).reshape(n, k).T - 8) * 2 if is_packed else w
    np.testing.assert_array_equal(y, 1 + x.astype("float32") @ weights.astype("float32"))
    source = next(plan_variants(program_of(linear), arch, request=Request(tilings=tilings))).sources[0]
    assert "tc::field_pair" in source and "smem::w," not in source
