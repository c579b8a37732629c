"""Kernels as people first spell them: each is raised, retiled and run, at sizes that no tile divides."""

import numpy as np
import pytest

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel
from tilec.runtime import Array, get_device
from tilec.tiling.choose import Request
from tilec.tiling.rewrites.accumulate import GatherAtomics
from tilec.tiling.rewrites.coarsen import CoarsenGrid
from tilec.tiling.rewrites.split import SplitTile
from tilec.tiling.rewrites.spread import SpreadLoops
from tilec.tiling.rewrites.unflatten import UnflattenGrid
from tilec.tiling.tilings import Tiling


def program_of(kernel, **options):
    return next(iter(kernel.__tilec_programs__(ExportOptions(**options))))


def run(kernel, rewrites, *args, dim=None):
    """The arrays afterwards, and the source of the tiled variant."""
    program = program_of(kernel, **({"block_dim": 64, "rank": len(dim), "launch": "flat"} if dim else {}))
    jit, device = JitKernel(program), get_device()
    jit.tilings = (Tiling(tuple(rewrites)),)
    planned = next(plan_variants(program, "sm_90a", request=Request(tilings=jit.tilings)))
    assert planned.tilings == jit.tilings
    arrays = [Array.from_numpy(device, arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    jit(*arrays, dim=dim)
    return [array.numpy() for array in arrays if isinstance(array, Array)], planned.sources[0]


def whole(rng, *shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def test_threads_keep_their_indices_and_stop_where_the_launch_does(rng):
    @wp.kernel
    def scaled(x: wp.array[float], y: wp.array[float], total: wp.array[float], calls: wp.array[int]):
        i = wp.tid()
        value = x[i]
        part = wp.tile_sum(wp.tile(value))
        wp.tile_atomic_add(total, part)
        y[i] = value * part[0] + float(i % wp.block_dim())
        wp.atomic_add(calls, 0, 1)

    x, blank = whole(rng, 1000), np.full(1000, np.nan, np.float32)
    rewrites = [CoarsenGrid(0, 8), GatherAtomics(0, 1)]
    (_, y, total, calls), _ = run(
        scaled, rewrites, x, blank, np.zeros(1, np.float32), np.zeros(1, np.int32), dim=(701,)
    )
    parts = np.add.reduceat(x[:701], range(0, 701, 64)).repeat(64)[:701]
    np.testing.assert_array_equal(y, np.concatenate([x[:701] * parts + np.arange(701) % 64, blank[701:]]))
    assert (total[0], calls[0]) == (x[:701].sum(), 701)


def test_a_launch_of_three_axes_moves_vectors(rng):
    @wp.kernel
    def shifted(x: wp.array3d[float], shift: wp.array[float], y: wp.array3d[float]):
        b, i, j = wp.tid()
        y[b, i, j] = x[b, i, j] + shift[i] * float(b)

    x, shift, blank = whole(rng, 3, 7, 300), whole(rng, 7), np.full((3, 7, 300), np.nan, np.float32)
    rewrites = [UnflattenGrid(0, 32), CoarsenGrid(0, 4)]
    (*_, y), source = run(shifted, rewrites, x, shift, blank, dim=(3, 5, 291))
    blank[:, :5, :291] = (x + shift[:, None] * np.arange(3)[:, None, None])[:, :5, :291]
    np.testing.assert_array_equal(y, blank)
    assert "tc::store" in source


@pytest.mark.parametrize("width", [0, 37, 300])
def test_a_thread_for_each_row(width, rng):
    @wp.kernel
    def centred(x: wp.array2d[float], y: wp.array2d[float], sums: wp.array[float], width: int):
        i, top = wp.tid(), float(-9.0)  # noqa: UP018
        for j in range(width):
            top = wp.max(top, x[i, j])
        for j in range(1, width, 2):
            y[i, j] = x[i, j] - top
            sums[i] += x[i, j]

    x, blank = whole(rng, 90, 304), np.full((90, 304), np.nan, np.float32)
    rewrites = [SplitTile(0, 4), SpreadLoops(0, 2)]
    (_, y, sums), _ = run(centred, rewrites, x, blank, np.ones(90, np.float32), width, dim=(83,))
    blank[:83, 1:width:2] = (x - x[:, :width].max(1, initial=-9, keepdims=True))[:83, 1:width:2]
    np.testing.assert_array_equal(y, blank)
    np.testing.assert_array_equal(sums, 1 + x[:, 1:width:2].sum(1) * (np.arange(90) < 83))


def test_serial_loops_through_local_arrays(rng):
    @T.prim_func
    def doubled(X: T.Tensor((1001,), "float32"), Y: T.Tensor((1001,), "float32")):
        with T.Kernel(3, threads=32) as b:
            first, held = (b * 32 + T.get_thread_binding()) * 8, T.alloc_local((8,), "float32")
            for v in T.vectorized(8):
                held[v] = X[first + v]
            for v in T.serial(8):
                Y[first + v] = held[7 - v] * 2

    x = whole(rng, 1001)
    (_, y), source = run(doubled, [], x, np.full(1001, np.nan, np.float32))
    np.testing.assert_array_equal(y, np.append(x[:768].reshape(-1, 8)[:, ::-1] * 2, [np.nan] * 233))
    assert "tc::load" in source


def test_a_gemm_of_flat_arrays_and_guarded_loops_loads_by_tma(rng):
    lengths = [T.dynamic(name) for name in ("a_length", "b_length", "c_length")]

    @T.prim_func
    def product(
        A: T.Tensor((lengths[0],), "float16"),
        B: T.Tensor((lengths[1],), "float16"),
        C: T.Tensor((lengths[2],), "float32"),
        m: T.int32,
        n: T.int32,
        k: T.int32,
    ):
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), threads=128) as (col, row):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=2):
                for e in T.Parallel(64 * 32):
                    i, j = e // 32, step * 32 + e % 32
                    a[i, e % 32] = T.if_then_else(row * 64 + i < m and j < k, A[(row * 64 + i) * k + j], 0)
                    if col * 64 + i < n and j < k:
                        b[i, e % 32] = B[(col * 64 + i) * k + j]
                    else:
                        b[i, e % 32] = 0
                T.gemm(a, b, acc, transpose_B=True, clear_accum=step == 0)
            for i, j in T.Parallel(64, 64):
                if row * 64 + i < m and col * 64 + j < n:
                    C[(row * 64 + i) * n + col * 64 + j] = acc[i, j]

    a, b = whole(rng, 80, 72, dtype=np.float16), whole(rng, 100, 72, dtype=np.float16)
    blank = np.full((80, 92), np.nan, np.float32)
    (*_, c), source = run(product, [], a.ravel(), b.ravel(), blank.ravel(), 70, 92, 72)
    blank[:70] = a[:70].astype(np.float32) @ b[:92].T
    np.testing.assert_array_equal(c.reshape(80, 92), blank)
    assert "A_map" in source and "B_map" in source


def test_a_gather_from_a_flat_array_is_not_parsed_as_a_declaration(rng):
    @T.prim_func
    def pick(X: T.Tensor((360,), "float32"), Ids: T.Tensor((3,), "int32"), Y: T.Tensor((3, 8), "float32")):
        with T.Kernel(3, threads=32) as b:
            k = T.get_thread_binding()
            Y[b, k] = X[Ids[b] * 72 + k] + 1

    x, ids = whole(rng, 360), np.int32([4, 0, 2])
    (*_, y), source = run(pick, [], x, ids, np.full((3, 8), np.nan, np.float32))
    np.testing.assert_array_equal(y, x.reshape(5, 72)[ids, :8] + 1)
    assert "static_cast<int>(" in source


def test_a_stencil_gets_tiles_of_several_planes(rng):
    @wp.kernel
    def slopes(u: wp.array3d[float], out: wp.array3d[float]):
        i, j, k = wp.tid()
        out[i, j, k] = u[wp.min(i + 1, u.shape[0] - 1), j, k] - u[i - 1, j, k] + float(i * 100 + j)

    u, blank = whole(rng, 11, 7, 72), np.full((11, 7, 72), np.nan, np.float32)
    (_, out), source = run(slopes, [UnflattenGrid(0, 32)], u, blank, dim=(11, 5, 70))
    i, j, _ = np.indices(u.shape)
    blank[:, :5, :70] = (u[np.minimum(np.arange(11) + 1, 10)] - np.roll(u, 1, 0) + i * 100 + j)[:, :5, :70]
    np.testing.assert_array_equal(out, blank)
    assert "block_z" in source
