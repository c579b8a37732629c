"""T.Fragment: honoured where a loop can tell which thread runs it, and otherwise a hint."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
from tilec import ir
from tilec.diagnostics import CompileError, UnsupportedError

SHAPE = (3, 40)
THREADS = [
    lambda i, j: j // 2 + 32 * i,  # 20 lanes of three warps
    lambda i, j: i + 4 * (j % 8),
    lambda i, j: 32 * i,
    lambda i, j: (j // 4) % 2 + 8 * (j // 8) + 64 * i,
]


def test_a_loop_runs_in_the_threads_that_its_layout_names(run):
    @T.prim_func
    def main(Y: T.Tensor((len(THREADS) + 1, *SHAPE), "int32")):
        with T.Kernel(1, threads=256):
            me = T.get_thread_binding()
            for row, thread in enumerate(THREADS):
                for i, j in T.Parallel(*SHAPE, loop_layout=T.Fragment(SHAPE, forward_thread_fn=thread)):
                    Y[row, i, j] = me
            with T.ws(1):
                for i, j in T.Parallel(*SHAPE, loop_layout=T.Fragment(SHAPE, lambda i, j: (128 + i, j))):
                    Y[-1, i, j] = me

    i, j = np.indices(SHAPE)
    assert_array_equal(run(main), [*(thread(i, j) for thread in THREADS), 128 + i])


def test_a_layout_spreads_to_the_loops_that_keep_a_share(run, whole):
    @T.prim_func
    def main(X: T.Tensor((4, 64)), Y: T.Tensor((3, 128))):
        with T.Kernel(1, threads=128):
            tile, twice, flat = [T.alloc_fragment(shape, "float32") for shape in ((4, 64), (4, 64), 256)]
            most, me = T.alloc_fragment(4, "float32"), T.get_thread_binding()
            T.annotate_layout({tile: T.Fragment((4, 64), forward_thread_fn=lambda i, j: i + j % 32 * 4)})
            T.copy(X, tile)
            T.copy(tile, twice)
            for i, j in T.Parallel(4, 64):
                flat[i * 64 + j] = twice[i, j] * 2
            T.reduce_max(twice, most)
            share, own = T.alloc_var("float32"), T.alloc_var("float32")
            for e in T.Parallel(256):
                share += flat[e]
            for i in T.Parallel(4):
                own = most[i]
            Y[0, me] = share
            Y[1, me] = own
            Y[2, me] = share + T.shfl_xor(share, 4)

    x, me = whole(4, 64), np.arange(128)
    share = 2 * (x[me % 4, me // 4] + x[me % 4, me // 4 + 32])
    assert_array_equal(run(main, x), [share, x.max(1)[me % 4], share + share[me ^ 4]])


def scrambled(observes):
    layout = T.Fragment((8, 8), lambda i, j: (i * 8 + (i ^ j), 0))

    @T.prim_func
    def main(X: T.Tensor((8, 8), "int32"), Y: T.Tensor((8, 8), "int32")):
        with T.Kernel(1, threads=64):
            tile, scratch = T.alloc_fragment((8, 8), "int32"), T.alloc_var("int32")
            T.annotate_layout({tile: layout})
            T.copy(X, tile, loop_layout=layout)
            for i, j in T.Parallel(8, 8, loop_layout=layout):
                scratch = tile[i, j]
                Y[i, j] = scratch + (T.get_thread_binding() if observes else 1)

    return main


def test_a_layout_that_nothing_observes_is_a_hint(run, whole):
    main, x = scrambled(observes=False), whole(8, 8, dtype=np.int32)
    assert not any(loop.layout for loop in ir.find(main.program([]).kernels, ir.Parallel))
    assert_array_equal(run(main, x), x + 1)
    with pytest.raises(UnsupportedError, match="can tell which thread runs it"):
        scrambled(observes=True)


def test_layouts_compose_as_in_tilelang():
    atom, at = tilelang.layout.make_gemm_fragment_8x8(), (13, 21)
    assert atom.repeat([2, 3], True).map_forward_thread(at) == [(1 * 3 + 2) * 32 + 22]
    assert atom.repeat([2, 3], True, False).map_forward_thread(at) == [(2 * 2 + 1) * 32 + 22]
    assert atom.repeat([2, 3]).map_forward_index(at) == [(1 * 3 + 2) * 2 + 1]
    assert atom.replicate(2).replicate(3).owners()[1, 3].tolist() == list(range(5, 192, 32))
    assert (atom.reshape([64]).map_forward_thread([11]), atom.get_thread_size()) == ([5], 32)
    assert T.Fragment((4, 8), forward_thread_fn=lambda i, j: i * 4 + j % 4)(2, 5) == [1]
    turned = T.Layout((4, 8), lambda i, j: [j, i])
    assert (turned.repeat(0, 2)(5, 2), turned.expand([3])(2, 1, 7), turned.reshape([32])(10)) == (
        [1, 2, 1],
        [2, 7, 1],
        [2, 1],
    )


def test_a_threads_flag_skips_the_rows_that_it_holds(run, whole):
    @T.prim_func
    def main(X: T.Tensor((64, 24)), Scales: T.Tensor((3, 64)), Y: T.Tensor((64, 24))):
        with T.Kernel(1, threads=96):
            tile, scale = T.alloc_fragment((64, 24), "float32"), T.alloc_fragment(64, "float32")
            T.copy(X, tile)
            for k in range(3):
                T.copy(Scales[k, :], scale)
                moved = T.alloc_var("int32", init=0)
                for i in T.Parallel(64):
                    if scale[i] != 1.0:
                        moved = 1
                if moved == 1:
                    for i, j in T.Parallel(64, 24):
                        tile[i, j] *= scale[i]
            T.copy(tile, Y)

    x, scales = whole(64, 24), np.where(whole(3, 64) > 2, whole(3, 64), np.float32(1))
    assert_array_equal(run(main, x, scales), x * scales.prod(0)[:, None])


def test_a_flag_is_not_split_by_rows_against_a_layout_that_is_given():
    with pytest.raises(CompileError, match="only some threads"):

        @T.prim_func
        def main(X: T.Tensor((8, 64))):
            with T.Kernel(1, threads=32):
                rows, found = T.alloc_fragment(8, "float32"), T.alloc_var("int32")
                T.annotate_layout({rows: T.Fragment((8,), forward_fn=lambda i, copy: (copy, i), replicate=32)})
                T.copy(X[:, 0], rows)
                found = 0
                for i in T.Parallel(8):
                    if rows[i] > 2:
                        found = 1
                if found == 1:
                    for i, j in T.Parallel(8, 64):
                        X[i, j] += rows[i]

        tilelang.compile(main).get_kernel_source()
