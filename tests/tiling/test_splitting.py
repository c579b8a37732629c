"""Work that is spread over more blocks, or gathered in fewer, is all done, and once."""

import numpy as np
import pytest
from forcing import draft_of, forced
from running import program_of, whole_numbers

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec import ir
from tilec.canonicalize.assumptions import Assumptions
from tilec.pipeline import canonicalize
from tilec.tiling.nests import Unsuitable
from tilec.tiling.rewrites.accumulate import AccumulateGemm, DeferReduction, GatherAtomics
from tilec.tiling.rewrites.coarsen import CoarsenGrid, VectoriseLoop
from tilec.tiling.rewrites.independence import blocks_may_meet
from tilec.tiling.rewrites.split import SplitLoop, SplitTile

equal = np.testing.assert_array_equal
M, N = map(T.dynamic, "mn")


def test_a_split_loop_under_a_guard_runs_its_epilogue_once(rng):
    @T.prim_func
    def kernel(X: T.Tensor((M, 24), "float32"), Y: T.Tensor((24,), "float32"), blocks: T.int32, rows: T.int32):
        with T.Kernel(blocks, threads=32) as part:
            x, total = T.alloc_fragment((4, 8), "float32"), T.alloc_fragment((8,), "float32")
            count = T.alloc_var("int32", init=100)
            if part != 1:
                T.fill(total, 7)
                for row in T.serial(4, rows, 4):
                    T.copy(X[row, part * 8], x)
                    T.reduce_sum(x, total, dim=0, clear=False)
                    count += row
                for j in T.Parallel(8):
                    Y[part * 8 + j] += total[j] + count

    launch = forced(kernel, SplitLoop(0, 3), DeferReduction(0, 1))
    for blocks, rows in [(3, 32), (1, 8), (3, 0), (3, -9), (0, 8)]:
        x, y, end = whole_numbers(rng, (40, 24)), np.ones(24, "float32"), max(0, rows)
        x[end:] = np.nan
        launch(x, y, blocks, rows)
        is_done = np.isin(np.arange(24) // 8, [part for part in range(blocks) if part != 1])
        equal(y, 1 + is_done * (x[4:end].sum(0) + 107 + sum(range(4, end, 4))))


def test_a_loop_that_streams_is_split_with_no_second_launch(rng):
    @wp.kernel(enable_backward=False)
    def kernel(x: wp.array2d(dtype=float)):
        row = wp.tid()
        for step in range(x.shape[1] // 8):
            wp.tile_store(x[row], wp.tile_load(x[row], shape=8, offset=step * 8) * 2.0, offset=step * 8)

    x, options = whole_numbers(rng, (3, 44)), {"rank": 1, "launch": "tiled", "block_dim": 32}
    want = x * (1 + (np.arange(44) < 40) * (np.arange(3) < 2)[:, None])
    forced(kernel, SplitLoop(0, 4), **options)(x, dim=(2,))
    equal(x, want)
    assert not draft_of(kernel, SplitLoop(0, 4), **options).after


def test_a_tile_is_split_in_place_and_only_one_part_counts(rng):
    @T.prim_func
    def kernel(X: T.Tensor((M, N), "float32"), calls: T.Tensor((1,), "int32"), blocks: T.int32):
        with T.Kernel(blocks, threads=32) as col:
            x = T.alloc_fragment((4, 32), "float32")
            for i in T.Parallel(1):
                T.atomic_add(calls[i], 1)
            T.copy(X[0, col * 32], x)
            T.cumsum(x, dim=0)
            T.copy(x, X[0, col * 32])

    x, calls = whole_numbers(rng, (4, 72)), np.zeros(1, "int32")
    want = np.hstack([x[:, :64].cumsum(0), x[:, 64:]])
    forced(kernel, SplitTile(1, 4))(x, calls, 2)
    equal(x, want)
    equal(calls, [2])


def test_gathered_atomics_leave_alone_what_no_block_reached(rng):
    @T.prim_func
    def kernel(
        X: T.Tensor((M, 8), "float32"), sums: T.Tensor((8,), "float32"), top: T.Tensor((1,), "float32"), n: T.int32
    ):
        with T.Kernel(n, threads=32) as row:
            for j in T.Parallel(8):
                if X[row, j] < 0:
                    T.atomic_add(sums[j], X[row, j])
                    T.atomic_max(top[0], X[row, j])

    x, sums, top = whole_numbers(rng, (8, 8)), np.full(8, -0.0, "float32"), np.full(1, -99, "float32")
    x[:, 3], x[5:] = 1, -np.inf
    forced(kernel, GatherAtomics(0, 4))(x, sums, top, 5)
    equal(sums, np.minimum(x[:5], 0).sum(0))
    equal(top, [-1])
    assert np.signbit(sums[3])


def test_a_sum_of_products_that_is_spelt_with_new_tiles_is_a_plain_one(rng):
    @wp.kernel(enable_backward=False)
    def kernel(a: wp.array2d(dtype=float), c: wp.array2d(dtype=float)):
        row = wp.tid()
        total = wp.tile_ones(shape=(16, 16), dtype=float)
        if row != 1:
            for k in range(0, a.shape[1], 16):
                left = wp.tile_load(a, shape=(16, 16), offset=(row * 16, k))
                total = total + wp.tile_matmul(left, wp.tile_transpose(wp.tile_load(a, (16, 16), (0, k))))
        wp.tile_store(c, total, offset=(row * 16, 0))

    a, c, options = whole_numbers(rng, (64, 72)), np.zeros((64, 16), "float32"), {"rank": 1, "launch": "tiled"}
    a[16:32] = np.inf
    forced(kernel, AccumulateGemm(0, 1), CoarsenGrid(0, 2), SplitLoop(0, 2), **options)(a, c, dim=(3,))
    equal(c, np.vstack([1 + a[:16] @ a[:16].T, np.ones((16, 16)), 1 + a[32:48] @ a[:16].T, np.zeros((16, 16))]))
    assert draft_of(kernel, AccumulateGemm(0, 1), **options).regroups


def running(step, dtype="float32"):
    @T.prim_func
    def kernel(X: T.Tensor((64, 8), dtype), Y: T.Tensor((64, 8), dtype)):
        with T.Kernel(1, threads=32):
            total, other = T.alloc_fragment((8,), dtype), T.alloc_fragment((8,), dtype)
            x = T.alloc_fragment((8,), dtype)
            T.clear(total)
            T.clear(other)
            for k in T.serial(32):
                T.copy(X[k, 0], x)
                for j in T.Parallel(8):
                    if step == "compensated":
                        term = x[j] - other[j]
                        new = total[j] + term
                        other[j] = (new - total[j]) - term
                        total[j] = new
                    elif step == "decaying":
                        total[j] = total[j] * 0.5 + x[j]
                    elif step == "stale":
                        total[j] += other[j]
                        other[j] = x[j]
                    elif step == "recurrent":
                        Y[k + 1, j] = Y[k, j] + x[j]
                    elif step == "last":
                        Y[1, j] = x[j]
                    elif step == "capped":
                        total[j] = T.if_then_else(total[j] < 9, total[j] + x[j], total[j])
                    else:
                        total[j] += x[j]
                    if step == "observed":
                        Y[k, j] = total[j]
            T.copy(total, Y[0, 0])

    return kernel


@pytest.mark.parametrize("rewrite", [SplitLoop(0, 2), VectoriseLoop(0, 2)])
def test_only_plain_sums_are_regrouped(rewrite):
    assert draft_of(running("plain"), rewrite).regroups
    assert not draft_of(running("plain", "int32"), rewrite).regroups
    for step in ("compensated", "decaying", "stale", "capped", "observed"):
        with pytest.raises(Unsuitable, match=r"does more with `(total|other)` than accumulate"):
            draft_of(running(step), rewrite)
    for step in ("recurrent", "last"):
        with pytest.raises(Unsuitable, match="may meet at an element of `Y`"):
            draft_of(running(step), rewrite)
    with pytest.raises(Unsuitable, match="rounded to 16 bits"):
        draft_of(running("plain", "float16"), rewrite)


@pytest.mark.parametrize("how", ["shifted", "scalar", "slots"])
def test_parts_that_would_see_each_other_are_not_split(how):
    @T.prim_func
    def kernel(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=32):
            x, order, taken = (
                T.alloc_fragment((32,), "int32"),
                T.alloc_shared((32,), "int32"),
                T.alloc_shared((1,), "int32"),
            )
            first = Y[0] if how == "scalar" else 0
            T.copy(Y[1] if how == "shifted" else X[0], x)
            if how == "slots":
                T.clear(taken)
                for j in T.Parallel(32):
                    order[T.atomic_add(taken[0], 1, return_prev=True)] = j
                T.copy(order, x)
            for j in T.Parallel(32):
                Y[j] = x[j] + first

    with pytest.raises(Unsuitable, match="order of atomics" if how == "slots" else "may meet"):
        draft_of(kernel, SplitTile(0, 2))


@pytest.mark.parametrize(
    ("how", "meets"), [("spins", True), ("polls", True), ("peeks", True), ("searches", False), ("updates", False)]
)
def test_blocks_that_wait_for_each_other_are_found(how, meets):
    @T.prim_func
    def kernel(flags: T.Tensor((4,), "int32"), Y: T.Tensor((4, 8), "int32")):
        with T.Kernel(4, threads=32) as block:
            seen = T.alloc_var("int32")
            if how == "spins":
                while flags[block - 1] < block:
                    seen += 1
            elif how == "searches":
                while flags[seen] < block:
                    seen += 1
            elif how == "peeks":
                seen = flags[0]
            for _ in T.serial(1000):
                if how == "polls":
                    seen = T.max(seen, flags[block - 1])
                for j in T.Parallel(8):
                    Y[block, j] += seen
            for i in T.Parallel(1):
                if how == "peeks":
                    T.atomic_add(flags[i], 1)
                elif how in ("spins", "polls"):
                    flags[block + i] = block + 1

    program = program_of(kernel)
    *_, canonical = canonicalize(program.kernels[0], Assumptions.specialised(program)).values()
    assert blocks_may_meet(canonical) == meets


def test_a_block_that_skips_a_split_loop_still_writes_its_parts():
    @T.prim_func
    def kernel(X: T.Tensor((32, 24), "float32"), Y: T.Tensor((24,), "float32")):
        with T.Kernel(3, threads=32) as part:
            x, total = T.alloc_fragment((4, 8), "float32"), T.alloc_fragment((8,), "float32")
            if part != 1:
                T.clear(total)
                for row in T.serial(8):
                    T.copy(X[row * 4, part * 8], x)
                    T.reduce_sum(x, total, dim=0, clear=False)
                T.copy(total, Y[part * 8])

    draft = draft_of(kernel, SplitLoop(0, 2))
    (branch,) = ir.find(draft.kernel.body, ir.If)
    for side in branch.blocks:
        assert draft.workspaces[0] in {access.buffer for access in ir.accesses_in(side) if access.writes}
