"""TVM's spellings, and the functions that work on bits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilec.tilelang.language as T
from tilec.diagnostics import UnsupportedError
from tilec.tilelang import tvm

tirx = tvm.tirx
ODD = np.array([0.0, -0.0, 1.0, -1.5, 1e-45, -3e38, np.inf, -np.inf, np.nan, 0.25], np.float32)


def test_functions_of_floats(run):
    x, y = (part.ravel() for part in np.meshgrid(ODD, ODD))

    @T.prim_func
    def kernel(X: T.Tensor(100, "float32"), Y: T.Tensor(100, "float32"), Z: T.Tensor((9, 100), "float32")):
        with T.Kernel(1):
            for i in T.parallel(100):
                a, b = X[i], Y[i]
                exact = [T.nextafter(a, b), T.ldexp(a, 4 * i - 200), T.clamp_symmetric(a, abs(b))]
                exact += [tirx.call_intrin(a.dtype, tirx.op.Op.get("tl.max_nan"), a, b)]
                close = [T.hypot(a, b), T.asinh(a), T.acosh(a), T.atanh(a), tirx.logaddexp(a, b)]
                for row, value in enumerate(exact + close):
                    T.buffer_store(Z, value, [row, i])

    z = run(kernel, x, y)
    with np.errstate(all="ignore"):
        exact = [
            np.nextafter(x, y),
            np.ldexp(x, np.arange(-200, 200, 4)),
            np.clip(x, -abs(y), abs(y)),
            np.maximum(x, y),
        ]
        close = [np.hypot(x, y), np.arcsinh(x), np.arccosh(x), np.arctanh(x), np.logaddexp(x, y)]
    assert_array_equal(z[:4], exact)
    assert_allclose(z[4:], close, rtol=1e-6, atol=1e-44)


def nth_set_bit(mask, base, offset):
    places = [bit for bit in (range(base, 32) if offset > 0 else range(base, -1, -1)) if mask >> bit & 1]
    if offset == 0:
        return base if mask >> base & 1 else 2**32 - 1
    return places[abs(offset) - 1] if abs(offset) <= len(places) else 2**32 - 1


def test_nodes_and_words(run, rng):
    @T.prim_func
    def kernel(X: T.Tensor(64, "uint32"), B: T.Tensor(256, "uint8"), Y: T.Tensor((6, 64), "uint32")):
        with T.Kernel(1, threads=64), T.sblock("all"):
            i, var = T.KernelLaunchFrame.Current().get_thread_binding(), tirx.Var("v", "int32")
            words = T.alloc_buffer(64, tvm.DataType("uint32"), scope="shared")
            assert isinstance(X[i], tirx.BufferLoad) and isinstance(tirx.const(1, "int8"), tirx.IntImm)
            assert not isinstance(i, (tirx.IntImm, tirx.FloatImm)) and isinstance(i, tvm.ir.PrimExpr)
            Y[0, i] = T.__fns(X[i], i // 2, i % 21 - 10)
            Y[1, i] = tirx.Let(var, i - 40, tirx.Select(tirx.LT(var, 0), tirx.Div(var, 3), tirx.Min(var, 9))) + 99
            Y[2, i] = T.ldg32(B[4 * i], i % 2 == 0)
            if i < 16:
                T.sts128(words[4 * i], T.ldg128(B[16 * i : 16 * i + 16]))
            Y[3, i] = T.lds32(words[63 - i])
            Y[4, i] = T.q_multiply_shift(i, 3 << 28, 31, 1)
            Y[5, i] = T.call_intrin("uint32", "tl.pack_b16", T.float16(1), T.float16(i))

    x, i = rng.integers(0, 2**32, 64, np.uint32), np.arange(64)
    y = run(kernel, x, x.view(np.uint8))
    assert_array_equal(y[0], [nth_set_bit(int(x[k]), k // 2, k % 21 - 10) for k in range(64)])
    assert_array_equal(y[1], np.where(i < 40, -((40 - i) // 3), np.minimum(i - 40, 9)) + 99)
    assert_array_equal(y[2:5], [x * (i % 2 == 0), x[::-1], np.floor(i * 0.75 + 0.5)])
    assert_array_equal(y[5].view(np.float16).reshape(64, 2).T, [np.ones(64), i])
    with pytest.raises(UnsupportedError, match=r"tl\.tma_store"):
        T.call_intrin("handle", "tl.tma_store")


def test_a_scheduler_of_ones_own(run):
    @T.meta_class
    class Diagonal(T.BaseTileScheduler):
        _total_tiles = 7

        def update_current_idx(self, linear_idx):
            if linear_idx % 2 == 0:
                self._m_idx[0] = linear_idx
            else:
                self._m_idx[0] = -linear_idx

    @T.prim_func
    def kernel(Y: T.Tensor((2, 7), "int32")):
        with T.Kernel(2, threads=1) as block:
            own, pairs = Diagonal(), T.PersistentTileScheduler(5, 3, cluster_size=2, stateful=False)
            own.init(block)
            while own.valid():
                Y[0, own.linear_idx] = own.m_idx
                Y[1, own.linear_idx] = pairs.coord(own.linear_idx)[1]
                own.next_tile(2)

    assert_array_equal(
        run(kernel.with_attr("global_symbol", "walk")), [[0, -1, 2, -3, 4, -5, 6], [0, 0, 0, 1, 1, 1, 2]]
    )


def test_loops_as_frames_in_a_plain_helper(run):
    def running_sums(X, Y):
        with T.Parallel(3) as row:
            total = T.alloc_var("int32")
            with T.serial(row + 2) as column:
                kept = X[row, column]
                T.buffer_store(X, 0, [row, column])
                T.buffer_store(total, total + kept, [0])
            Y[row] = total

    @T.prim_func
    def kernel(X: T.Tensor((3, 4), "int32"), Y: T.Tensor(3, "int32")):
        with T.Kernel(1):
            running_sums(X, Y)

    assert_array_equal(run(kernel, np.arange(12, dtype=np.int32).reshape(3, 4)), [1, 15, 38])
