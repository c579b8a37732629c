"""A 16-bit product's backward pass is two more products, which must add just what the adjoint would have."""

import numpy as np
import pytest

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.autodiff import differentiate
from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel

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


def backward_of(kernel, **options):
    return differentiate(next(iter(kernel.__tilec_programs__(ExportOptions(**options)))))


@pytest.fixture(scope="module")
def backward():
    return JitKernel(backward_of(product, block_dim=128, rank=2))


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


def test_shared_weights_are_summed_over_the_batch(arch, rng):
    x, w, seed = whole_numbers(rng, (3, 40, 128), (72, 128), (3, 40, 72))
    arrays = [wp.array(values) for values in (x, w, seed, 0 * x, 0 * w, seed)]
    program = backward_of(batched)
    JitKernel(program).backward(*arrays[:3], grads=arrays[3:])
    np.testing.assert_array_equal(arrays[3].numpy(), seed.astype(float) @ w)
    np.testing.assert_array_equal(arrays[4].numpy(), np.einsum("bmn,bmk->nk", seed.astype(float), x))
    assert not program.workspaces


def test_it_needs_no_workspace_unless_its_tiles_do_not_fit(backward):
    assert not next(plan_variants(backward.program, "sm_80")).entry["workspaces"]
    assert next(plan_variants(backward.program, "sm_80", 24 << 10)).entry["workspaces"]


def test_a_gemm_that_keeps_its_workspace_says_so(backward):
    @wp.kernel
    def squared(a: wp.array2d[Half], c: wp.array2d[Half]):
        tile = wp.tile_load(a, shape=(32, 32))
        wp.tile_store(c, wp.tile_matmul(tile, tile * tile))

    def remarks(program):
        return [remark for kernel in program.kernels for remark in kernel.remarks]

    (remark,) = remarks(backward_of(squared, block_dim=32, rank=1))
    assert "float32 workspace" in remark.text and "tile_matmul" in remark.location.text
    assert not remarks(backward.program)
