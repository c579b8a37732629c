"""A GEMM's backward pass becomes two more GEMMs, which must add just what the adjoint would have."""

import numpy as np
import pytest

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.autodiff import differentiate
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel
from tilec.tiling import choose, search
from tilec.tiling.rewrites.depth import SplitDepth
from tilec.tiling.rewrites.interchange import Interchange
from tilec.tiling.tilings import WRITTEN, Tiling

Half = wp.float16


@wp.kernel
def product(a: wp.array2d[Half], b: wp.array2d[Half], c: wp.array2d[Half]):
    i, j = wp.tid()
    total = wp.tile_zeros(shape=(32, 64), dtype=float)
    for k in range(a.shape[1] // 32):
        left = wp.tile_load(a, shape=(32, 32), offset=(32 * i, 32 * k))
        wp.tile_matmul(left, wp.tile_load(b, shape=(32, 64), offset=(32 * k, 64 * j)), total)
    wp.tile_store(c, wp.tile_astype(total, dtype=Half), offset=(32 * i, 64 * j))


@T.prim_func
def batched(
    X: T.Tensor((3, 40, 128), "float16"), W: T.Tensor((72, 128), "float16"), Y: T.Tensor((3, 40, 72), "float16")
):
    with T.Kernel(2, 2, 3, threads=128) as (column, row, batch):
        x, w = T.alloc_shared((32, 64), "float16"), T.alloc_shared((64, 64), "float16")
        total = T.alloc_fragment((32, 64), "float32")
        T.clear(total)
        for k in T.Pipelined(2):
            T.copy(X[batch, row * 32, k * 64], x)
            T.copy(W[column * 64, k * 64], w)
            T.gemm(x, w, total, transpose_B=True)
        T.copy(total, Y[batch, row * 32, column * 64])


@T.prim_func
def layer(
    X: T.Tensor((70, 64), "bfloat16"),
    W: T.Tensor((40, 64), "bfloat16"),
    Bias: T.Tensor((40,), "float32"),
    Y: T.Tensor((70, 40), "float32"),
):
    with T.Kernel(2, 3, threads=64) as (column, row):
        x, w = T.alloc_shared((32, 32), "bfloat16"), T.alloc_shared((32, 32), "bfloat16")
        total = T.alloc_fragment((32, 32), "float32")
        T.clear(total)
        for k in T.Pipelined(2):
            T.copy(X[row * 32, k * 32], x)
            T.copy(W[column * 32, k * 32], w)
            T.gemm(x, w, total, transpose_B=True)
        for i, j in T.Parallel(32, 32):
            Y[row * 32 + i, column * 32 + j] = T.max(total[i, j] + Bias[column * 32 + j], 0)


@wp.kernel
def widening(a: wp.array2d[Half], b: wp.array2d[Half], c: wp.array2d[float]):
    i, j = wp.tid()
    total = wp.tile_zeros(shape=(16, 32), dtype=float)
    for k in range(a.shape[1] // 16):
        left = wp.tile_load(a, shape=(16, 16), offset=(16 * i, 16 * k))
        wp.tile_matmul(left, wp.tile_load(b, shape=(16, 32), offset=(16 * k, 32 * j)), total)
    wp.tile_store(c, total, offset=(16 * i, 32 * j))


def program_of(kernel, **options):
    return next(iter(kernel.__tilec_programs__(ExportOptions(**options))))


def interchanged(kernel, **options):
    backward = JitKernel(differentiate(program_of(kernel, **options)))
    adjoints = (kernel.name.endswith("_backward") for kernel in backward.program.kernels)
    backward.tilings = tuple(Tiling((Interchange(0, 1),)) if is_adjoint else WRITTEN for is_adjoint in adjoints)
    return backward


@pytest.fixture(autouse=True)
def tiled_as_if_large(monkeypatch):
    monkeypatch.setattr(choose, "peer_ranking", lambda kernel, target, _: search.peer_ranking(kernel, target, ()))


@pytest.fixture(scope="module")
def backward():
    return interchanged(product, block_dim=128, rank=2)


def whole_numbers(rng, *shapes):
    return [rng.integers(-2, 3, shape).astype(np.float16) for shape in shapes]


@pytest.mark.parametrize(
    ("m", "n", "k", "dim"),
    [(136, 72, 96, (5, 2)), (136, 128, 96, (4, 1)), (136, 72, 96, (3, 2)), (128, 64, 104, (4, 1)), (8, 8, 8, (1, 1))],
    ids=["ragged", "part of the grid", "part of a tile's rows", "part of the depth", "no step"],
)
def test_only_what_the_forward_launch_reached_gets_a_gradient(backward, rng, m, n, k, dim):
    a, b, da, db, seed = whole_numbers(rng, (m, k), (k, n), (m, k), (k, n), (m, n))
    arrays = [wp.array(values) for values in (a, b, seed, da, db, seed)]
    backward.backward(*arrays[:3], grads=arrays[3:], dim=dim)

    rows, columns, depth = slice(32 * dim[0]), slice(64 * dim[1]), slice(k // 32 * 32)
    da[rows, depth] += seed[rows, columns].astype(float) @ b[depth, columns].T
    db[depth, columns] += a[rows, depth].T.astype(float) @ seed[rows, columns]
    seed[rows, columns] = 0
    for found, expected in zip(arrays[3:], (da, db, seed), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected)


def test_one_gradient_may_serve_both_operands(backward, rng):
    a, seed = whole_numbers(rng, (64, 64), (64, 64))
    x, dx, c, dc = (wp.array(values) for values in (a, 0 * a, seed, seed))
    backward.backward(x, x, c, grads=[dx, dx, dc], dim=(2, 1))
    np.testing.assert_array_equal(dx.numpy(), seed.astype(float) @ a.T + a.T.astype(float) @ seed)


def test_shared_weights_are_summed_over_the_batch(arch, rng):
    x, w, seed = whole_numbers(rng, (3, 40, 128), (72, 128), (3, 40, 72))
    arrays = [wp.array(values) for values in (x, w, seed, 0 * x, 0 * w, seed)]
    backward = interchanged(batched)
    backward.backward(*arrays[:3], grads=arrays[3:])
    np.testing.assert_array_equal(arrays[3].numpy(), seed.astype(float) @ w)
    np.testing.assert_array_equal(arrays[4].numpy(), np.einsum("bmn,bmk->nk", seed.astype(float), x))
    assert "d_X_scratch[" not in backward.source() and backward.source().count("__global__") == 3


def test_a_seed_that_has_passed_a_bias_and_an_activation(rng):
    x, w, bias, seed = (values.astype(np.float32) for values in whole_numbers(rng, (70, 64), (40, 64), 40, (70, 40)))
    bias += 0.5
    kinds = (wp.bfloat16, wp.bfloat16, float, float)
    arrays = [wp.array(values, dtype=kind) for values, kind in zip((x, w, bias, seed), kinds, strict=True)]
    gradients = [*map(wp.zeros_like, arrays[:3]), wp.clone(arrays[3])]
    interchanged(layer).backward(*arrays, grads=gradients)
    passed = seed * (x @ w.T + bias > 0)
    for found, expected in zip(gradients, (passed @ w, passed.T @ x, passed.sum(0), 0 * seed), strict=True):
        np.testing.assert_array_equal(found.numpy().astype(np.float32), expected)


def test_each_tile_of_a_float32_seed_keeps_its_own_scale(rng):
    a, b, seed = whole_numbers(rng, (40, 48), (48, 72), (40, 72))
    scales = np.where(np.arange(40) < 16, 2.0**-28, 1)[:, None]
    a[:16] = 0
    arrays = [wp.array(values) for values in (a, b * np.float16(2**13), np.float32(seed))]
    gradients = [wp.array(values) for values in (0 * a, 0 * b, np.float32(seed * scales * 2.0**-4))]
    interchanged(widening, block_dim=64, rank=2).backward(*arrays, grads=gradients, dim=(3, 3))
    np.testing.assert_array_equal(gradients[0].numpy(), np.float16(seed * scales @ b.T * 2.0**9))
    np.testing.assert_array_equal(gradients[1].numpy(), a.T.astype(float) @ seed / 16)


def test_a_large_backward_pass_is_interchanged_unasked_and_has_no_workspace():
    source = JitKernel(differentiate(program_of(product, block_dim=128, rank=2))).source()
    assert source.count("__global__") == 3 and "_scratch[" not in source and "_scratch_map" not in source


def test_shorter_steps_of_depth_give_the_same_sums(rng):
    @wp.kernel
    def deep(a: wp.array2d[Half], b: wp.array2d[Half], c: wp.array2d[float]):
        total = wp.tile_zeros(shape=(16, 32), dtype=float)
        for k in range(b.shape[0] // 128):
            left = wp.tile_load(a, shape=(16, 128), offset=(16 * wp.tid(), 128 * k))
            wp.tile_matmul(left, wp.tile_load(b, shape=(128, 32), offset=(128 * k, 0)), total)
        wp.tile_store(c, total, offset=(16 * wp.tid(), 0))

    a, b = whole_numbers(rng, (20, 328), (328, 24))
    kernel, c = JitKernel(program_of(deep, block_dim=64, rank=1, launch="tiled")), wp.zeros((20, 24))
    kernel.tilings = (Tiling((SplitDepth(0, 2),)),)
    kernel(wp.array(a), wp.array(b), c, dim=(2,))
    np.testing.assert_array_equal(c.numpy(), a[:, :256].astype(float) @ b[:256])
