"""What each rewrite makes of a few lines of IR."""

# ruff: noqa: E501
import pytest
from goldens import BLOCK, array, golden, kernel_of

from tilec import ir
from tilec.tiling.nesting import as_nests
from tilec.tiling.nests import as_tile_ops
from tilec.tiling.rewrites.accumulate import AccumulateGemm, DeferReduction, GatherAtomics
from tilec.tiling.rewrites.coarsen import CoarsenGrid, CoarsenLoop, VectoriseLoop
from tilec.tiling.rewrites.rewrite import Draft
from tilec.tiling.rewrites.split import SplitLoop, SplitTile

X, W, Y = (array(name, (256, 256)) for name in "xwy")
FRAGMENT = ir.Scope.FRAGMENT


def rewritten(kernel, rewrite):
    draft = rewrite.apply(Draft(as_nests(kernel)))
    return [as_tile_ops(each) for each in (draft.kernel, *draft.after)]


def product(steps=3):
    """Three blocks cover 48 of the 256 rows."""
    build = ir.Builder()
    a, b, c = (build.alloc(name, ir.f32, (16, 16), FRAGMENT).whole() for name in "abc")
    with build.loop(steps * 16, "k", step=16) as k:
        build.copy(X.window((BLOCK * 16, k), (16, 16)), a)
        build.copy(W.window((k, 0), (16, 16)), b)
        build.emit(ir.Gemm(a, b, c, accumulate=k > 0))
    build.copy(c, Y.window((BLOCK * 16, 0), (16, 16)))
    return kernel_of(build, grid=(3,))


def column_sums(steps=3):
    build = ir.Builder()
    total, new = (build.alloc(name, ir.f32, (8,), FRAGMENT) for name in ("total", "new"))
    build.fill(total.whole(), 0)
    with build.loop(steps, "k") as k:
        build.emit(ir.Reduce((X.window((k * 4, 0), (4, 8)),), (new.whole(),), (0,), ir.Combiner.of("add", ir.f32)))
        with build.parallel((8,)) as at:
            build.store(total[at], total[at].load() + new[at].load())
    with build.parallel((8,)) as (j,):
        build.emit(ir.Atomic("add", Y[0, j], (total[j].load(),)))
    return kernel_of(build, grid=(3,))


def extents(kernel):
    return {buffer.name: buffer.shape for buffer in ir.find(kernel.body, ir.Buffer) if buffer.name in "xwy"}


def test_merged_blocks_share_a_load_and_see_their_arrays_end_with_the_grid():
    (kernel,) = rewritten(product(), CoarsenGrid(0, 2))
    assert extents(kernel) == {"x": (48, 256), "w": (256, 256), "y": (48, 256)}
    golden(
        kernel,
        """
        alloc c: fragment float32[32, 16]
        parallel i, j in 32x16
          c[i, j] = 0.0
        for k in range(0, 3, 1)
          alloc a: fragment float32[32, 16]
          alloc b: fragment float32[16, 16]
          copy src=x[block * 32 + _0, k * 16 + _1]:32x16?, dst=a
          copy src=w[k * 16 + _0, _1]:16x16?, dst=b
          gemm a=a, b=b, c=c
        copy src=c, dst=y[block * 32 + _0, _1]:32x16?
        """,
    )


def test_merged_iterations_have_a_longer_k():
    (kernel,) = rewritten(product(), CoarsenLoop(0, 2))
    assert extents(kernel) == {"x": (256, 48), "w": (48, 256), "y": (256, 256)}
    golden(
        kernel,
        """
        alloc c: fragment float32[16, 16]
        parallel i, j in 16x16
          c[i, j] = 0.0
        for k in range(0, 2, 1)
          alloc a: fragment float32[16, 32]
          alloc b: fragment float32[32, 16]
          copy src=x[block * 16 + _0, k * 32 + _1]:16x32?, dst=a
          copy src=w[k * 32 + _0, _1]:32x16?, dst=b
          gemm a=a, b=b, c=c
        copy src=c, dst=y[block * 16 + _0, _1]:16x16?
        """,
    )


def test_merged_blocks_go_round_a_loop_while_any_would():
    (kernel,) = rewritten(column_sums(BLOCK + 1), CoarsenGrid(0, 2))
    golden(
        kernel,
        """
        let members = min(3 - block * 2, 2) bounds=[1, 2]
        alloc total: fragment float32[2, 8]
        parallel part, i in 2x8
          total[part, i] = 0.0
        let largest = max(block * 2 + 1, select((block * 2 + 1) < 3, block * 2 + 2, 0))
        for k in range(0, largest, 1)
          alloc new: fragment float32[8]
          reduce srcs=[x[k * 4 + _0, _1]:4x8?], dsts=[new], axes=[0], combiner=add
          parallel part%1, i%1 in 2x8
            total[part%1, i%1] = select(k < ((block * 2 + part%1) + 1), total[part%1, i%1] + new[i%1], total[part%1, i%1])
        parallel part%2, i%2 in 2x8
          if part%2 < members
            atomic kind='add', target=y[0, i%2]?, values=[total[part%2, i%2]]
        """,
    )


def test_each_merged_iteration_has_its_own_sum():
    (kernel,) = rewritten(column_sums(), VectoriseLoop(0, 2))
    golden(
        kernel,
        """
        alloc total: fragment float32[8]
        parallel i in 8
          total[i] = 0.0
        alloc total_partial: fragment float32[2, 8]
        parallel part, i%1 in 2x8
          total_partial[part, i%1] = 0.0
        for k in range(0, 2, 1)
          let members = min(3 - k * 2, 2) bounds=[1, 2]
          alloc new: fragment float32[2, 8]
          reduce srcs=[x[(k * 8 + _0 * 4) + _1, _2]:2x4x8?], dsts=[new], axes=[1], combiner=add
          parallel part%1, i%2 in 2x8
            total_partial[part%1, i%2] = select(part%1 < members, total_partial[part%1, i%2] + new[part%1, i%2], total_partial[part%1, i%2])
        alloc total_partial_all: fragment float32[8]
        reduce srcs=[total_partial], dsts=[total_partial_all], axes=[0], combiner=add
        parallel i%3 in 8 partly_written
          total[i%3] = total[i%3] + total_partial_all[i%3]
        parallel i%4 in 8
          atomic kind='add', target=y[0, i%4]?, values=[total[i%4]]
        """,
    )


def test_a_split_tile_has_more_blocks():
    (kernel,) = rewritten(product(), SplitTile(0, 2))
    assert kernel.grid == (ir.const(6),)
    golden(
        kernel,
        """
        alloc c: fragment float32[8, 16]
        parallel i, j in 8x16
          c[i, j] = 0.0
        for k in range(0, 3, 1)
          alloc a: fragment float32[8, 16]
          alloc b: fragment float32[16, 16]
          copy src=x[_0 + block * 8, k * 16 + _1]:8x16?, dst=a
          copy src=w[k * 16 + _0, _1]:16x16?, dst=b
          gemm a=a, b=b, c=c
        copy src=c, dst=y[_0 + block * 8, _1]:8x16?
        """,
    )


def test_a_split_loop_leaves_its_epilogue_to_a_second_launch():
    first, second = rewritten(product(steps=5), SplitLoop(0, 2))
    golden(
        first,
        """
        alloc c_partial: fragment float32[16, 16]
        parallel i, j in 16x16
          c_partial[i, j] = 0.0
        for k in range(0, min(3, 5 - part * 3), 1)
          alloc a: fragment float32[16, 16]
          alloc b: fragment float32[16, 16]
          copy src=x[block * 16 + _0, (part * 3 + k) * 16 + _1]:16x16?, dst=a
          copy src=w[(part * 3 + k) * 16 + _0, _1]:16x16?, dst=b
          gemm a=a, b=b, c=c_partial
        copy src=c_partial, dst=c_parts[(part * 3 + block) * 16 + _0, _1]:16x16?
        """,
    )
    golden(
        second,
        """
        alloc c: fragment float32[16, 16]
        parallel i, j in 16x16
          c[i, j] = 0.0
        alloc c_partial: fragment float32[16, 16]
        parallel i%1, j%1 in 16x16
          c_partial[i%1, j%1] = 0.0
        for part in range(0, 2, 1)  # unroll=2 split=False
          parallel i%2, j%2 in 16x16
            c_partial[i%2, j%2] = c_partial[i%2, j%2] + c_parts[(part * 3 + block) * 16 + i%2, j%2]?
        parallel i%3, j%3 in 16x16 partly_written
          c[i%3, j%3] = c[i%3, j%3] + c_partial[i%3, j%3]
        copy src=c, dst=y[block * 16 + _0, _1]:16x16?
        """,
    )


def test_a_deferred_reduction_follows_its_loop():
    (kernel,) = rewritten(column_sums(), DeferReduction(0, 1))
    golden(
        kernel,
        """
        alloc total: fragment float32[8]
        parallel i in 8
          total[i] = 0.0
        alloc new_terms: fragment float32[4, 8]
        parallel i%1, j in 4x8
          new_terms[i%1, j] = 0.0
        for k in range(0, 3, 1)
          parallel i%2, j%1 in 4x8
            new_terms[i%2, j%1] = new_terms[i%2, j%1] + x[k * 4 + i%2, j%1]?
        alloc new: fragment float32[8]
        reduce srcs=[new_terms], dsts=[new], axes=[0], combiner=add
        parallel i%3 in 8
          total[i%3] = total[i%3] + new[i%3]
        parallel i%4 in 8
          atomic kind='add', target=y[0, i%4]?, values=[total[i%4]]
        """,
    )


def test_blocks_take_turns_and_add_once():
    (kernel,) = rewritten(column_sums(), GatherAtomics(0, 2))
    golden(
        kernel,
        """
        alloc y_terms: fragment float32[8]
        parallel i in 8
          y_terms[i] = 0.0
        for turn in range(0, min(3 - block * 2, 2), 1) independent  # unroll=False
          alloc total: fragment float32[8]
          parallel i%1 in 8
            total[i%1] = 0.0
          for k in range(0, 3, 1)
            alloc new: fragment float32[8]
            reduce srcs=[x[k * 4 + _0, _1]:4x8?], dsts=[new], axes=[0], combiner=add
            parallel i%2 in 8
              total[i%2] = total[i%2] + new[i%2]
          parallel i%3 in 8
            y_terms[i%3] = y_terms[i%3] + total[i%3]
        parallel i%4 in 8
          atomic kind='add', target=y[0, i%4]?, values=[y_terms[i%4]]
        """,
    )


@pytest.mark.parametrize("dtype", [ir.f16, ir.e4m3])
def test_a_gemm_goes_straight_into_its_accumulator_unless_that_promotes_it(dtype):
    build = ir.Builder()
    a = build.alloc("a", dtype, (32, 32), ir.Scope.SHARED).whole()
    total, new = (build.alloc(name, ir.f32, (32, 32), FRAGMENT) for name in ("total", "new"))
    with build.loop(4, "k"):
        build.emit(ir.Gemm(a, a, new.whole(), accumulate=ir.FALSE))
        with build.parallel((32, 32)) as at:
            build.store(total[at], total[at].load() + new[at].load())
    if dtype is ir.e4m3:
        assert not list(AccumulateGemm.choices(as_nests(kernel_of(build))))
        return
    (kernel,) = rewritten(kernel_of(build), AccumulateGemm(0, 1))
    golden(
        kernel,
        """
        alloc a: shared float16[32, 32]
        alloc total: fragment float32[32, 32]
        for k in range(0, 4, 1)
          gemm a=a, b=a, c=total
        """,
    )
