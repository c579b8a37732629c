"""The steps that backward passes lean on: owners for sums, shorter steps of K, and stores that wait for their loads."""

import pytest
from goldens import BLOCK, after, array, golden, kernel_of

from tilec import ir
from tilec.passes.sync.clears import clear_after_loading
from tilec.tiling.nesting import as_nests
from tilec.tiling.nests import Unsuitable, as_tile_ops
from tilec.tiling.rewrites.depth import SplitDepth
from tilec.tiling.rewrites.interchange import Interchange
from tilec.tiling.rewrites.rewrite import Draft


def loaded(build, name, view):
    tile = build.alloc(name, view.dtype, view.shape, ir.Scope.FRAGMENT).whole()
    build.copy(view, tile)
    return tile


def adjoint(change=lambda build, seed, step: None, steps=3):
    """Of `c[block] = sum of a[block, k] @ b[k]`, for `b`."""
    build, a, d_b, d_c = ir.Builder(), array("a", (32, 24)), array("d_b", (24, 8)), array("d_c", (32, 8))
    seed = loaded(build, "seed", own := d_c.window((BLOCK * 8, 0), (8, 8)))
    build.fill(own, 0)
    change(build, seed, None)
    with build.loop(steps, "k") as k:
        term = build.alloc("term", ir.f32, (8, 8), ir.Scope.FRAGMENT).whole()
        build.emit(ir.Gemm(loaded(build, "left", a.window((BLOCK * 8, (2 - k) * 8), (8, 8))).T, seed, term, ir.FALSE))
        with build.parallel((8, 8)) as (i, j):
            build.emit(ir.Atomic("add", d_b[(2 - k) * 8 + i, j], (term[i, j].load(),)))
        change(build, seed, k)
    return Draft(as_nests(kernel_of(build)))


def halving(when):
    def change(build, seed, step):
        if when(step):
            with build.parallel(seed.shape) as at:
                build.store(seed[at], seed[at].load() * 0.5)

    return change


def test_a_sum_gets_the_grid_of_its_array_and_the_clearing_comes_last():
    draft = Interchange(0, 1).apply(adjoint())
    (summing,) = draft.before
    assert summing.grid == (ir.const(3),) and not draft.after and not draft.workspaces
    golden(as_tile_ops(summing), """
        alloc d_b_sums: fragment float32[8, 8]
        parallel i, j in 8x8
          d_b_sums[i, j] = 0.0
        for block in range(0, 4, 1)
          alloc seed: fragment float32[8, 8]
          copy src=d_c[block * 8 + _0, _1]:8x8?, dst=seed
          alloc left: fragment float32[8, 8]
          copy src=a[block * 8 + _0, k * 8 + _1]:8x8?, dst=left
          gemm a=left[_1, _0]:8x8, b=seed, c=d_b_sums
        parallel i%1, j%1 in 8x8
          atomic kind='add', target=d_b[k * 8 + i%1, j%1]?, values=[d_b_sums[i%1, j%1]]
    """)  # fmt: skip
    golden(as_tile_ops(draft.kernel), """
        parallel i, j in 8x8
          d_c[block * 8 + i, j]? = 0.0
    """)  # fmt: skip


def test_a_seed_that_is_no_copy_is_left_in_a_workspace_first():
    draft = Interchange(0, 1).apply(adjoint(halving(lambda step: step is None)))
    assert not draft.before and len(draft.after) == 1 and [kept.shape for kept in draft.workspaces] == [(32, 8)]


def test_a_loop_that_carries_its_seed_or_follows_the_block_stays():
    with pytest.raises(Unsuitable, match="depends on the one before"):
        Interchange(0, 1).apply(adjoint(halving(lambda step: step is not None)))
    with pytest.raises(Unsuitable, match="different numbers of iterations"):
        Interchange(0, 1).apply(adjoint(steps=ir.call("min", BLOCK, 3)))


def test_each_step_of_depth_becomes_two():
    build, a, b = ir.Builder(), array("a", (8, 192)), array("b", (192, 8))
    total = loaded(build, "total", array("c", (8, 8)).whole())
    with build.loop(3, "k") as k:
        left, right = loaded(build, "left", a.window((0, k * 64), (8, 64))), b.window((k * 64, 0), (64, 8))
        build.emit(ir.Gemm(left, loaded(build, "right", right), total))
    draft = SplitDepth(0, 2).apply(Draft(as_nests(kernel_of(build))))
    assert not draft.regroups
    golden(as_tile_ops(draft.kernel), """
        alloc total: fragment float32[8, 8]
        copy src=c?, dst=total
        for k in range(0, 6, 1)
          alloc left: fragment float32[8, 32]
          copy src=a[_0, _1 + k * 32]:8x32?, dst=left
          alloc right: fragment float32[32, 8]
          copy src=b[_0 + k * 32, _1]:32x8?, dst=right
          gemm a=left, b=right, c=total
    """)  # fmt: skip


def test_only_a_zero_that_replaces_what_was_just_loaded_waits_for_it():
    build, x = ir.Builder(), array("x", (128,))
    loaded(build, "seed", x.window((0,), (32,)))
    build.fill(x.window((0,), (32,)), 0)
    build.let(x[ir.THREAD + 64].load(), "old")
    build.store(x[ir.THREAD + 64], 0)
    build.fill(x.window((32,), (32,)), 0)
    golden(after(kernel_of(build), clear_after_loading), """
        alloc seed: fragment float32[32]
        copy src=x[_0]:32?, dst=seed
        parallel i in 32
          x[i]? = min(abs(seed[i]), 0.0)
        let old = x[thread + 64]?
        x[thread + 64]? = min(abs(old), 0.0)
        parallel i%1 in 32
          x[32 + i%1]? = 0.0
    """)  # fmt: skip
