"""The rewrites by which each dialect puts what its user wrote as the IR wants it."""

from goldens import BLOCK, array, golden, kernel_of

from tilec import ir
from tilec.frontend.fusing import without_fusing
from tilec.tilelang.lowering.folds import gather_folds
from tilec.tilelang.lowering.fragments import lengthen_fragments, settle_thread_stores
from tilec.tilelang.lowering.grid_folds import settle_grid_folds
from tilec.tilelang.lowering.threads.groups import share_with_the_block
from tilec.tilelang.lowering.threads.roles import form_roles
from tilec.warp.lowering.agreement import checks_in
from tilec.warp.lowering.lanes import TRIP_COUNTS_DIFFER, with_even_loops, with_register_layouts

X, Y = array("x", (64,)), array("y", (64,))


def rewritten(build, rewrite, *arguments):
    kernel = kernel_of(build)
    return kernel.replace(body=rewrite(kernel.body, *arguments))


def test_only_products_of_floats_are_rounded_by_themselves():
    build = ir.Builder()
    build.store(Y[ir.THREAD * 2], X[0].load() * X[1].load() + 1)
    golden(
        rewritten(build, without_fusing),
        """
        y[thread * 2]? = mul_rn(x[0]?, x[1]?) + 1.0
        """,
    )


def test_a_fold_in_steps_becomes_one_store_unless_a_step_is_used_again():
    build = ir.Builder()
    build.store(Y[0], build.let(Y[0].load(), "old") + X[0].load())
    build.store(Y[1], (kept := build.let(Y[1].load(), "kept")) + X[1].load())
    build.store(X[2], kept)
    golden(
        rewritten(build, gather_folds),
        """
        y[0]? = y[0]? + x[0]?
        let kept = y[1]?
        y[1]? = kept + x[1]?
        x[2]? = kept
        """,
    )


def test_only_a_fold_on_which_blocks_meet_becomes_atomic():
    build, own = ir.Builder(), array("own", (4, 64))
    with build.parallel((64,)) as (i,):
        build.store(Y[i], Y[i].load() + X[i].load())
        build.store(own[BLOCK, i], own[BLOCK, i].load() + X[i].load())
    golden(
        settle_grid_folds(kernel_of(build)),
        """
        parallel i in 64
          atomic kind='add', target=y[i]?, values=[x[i]?]
          own[block, i]? = own[block, i]? + x[i]?
        """,
    )


def test_whole_warps_become_a_role_and_other_threads_share_with_the_block():
    build = ir.Builder()
    for count in (32, 50):
        with build.when(count > ir.THREAD):
            build.store(X[ir.THREAD], 1)
            build.copy(X.whole(), Y.whole())
    golden(
        rewritten(build, lambda body: share_with_the_block(form_roles(body, 64), 64)),
        """
        role name='', first=0, count=32
          x[thread]? = 1.0
          copy src=x?, dst=y?
        if thread < 50
          x[thread]? = 1.0
        copy src=x?, dst=y?
        """,
    )


def test_a_fragment_is_each_threads_own_unless_a_tile_op_uses_it():
    build = ir.Builder()
    own, shared = (build.alloc(name, ir.f32, (64,), ir.Scope.FRAGMENT) for name in ("own", "shared"))
    build.store(own[0], 1)
    build.store(shared[0], 1)
    build.copy(shared.whole(), Y.whole())
    golden(
        rewritten(build, settle_thread_stores, 64),
        """
        alloc own: local float32[64]
        alloc shared: fragment float32[64]
        own[0] = 1.0
        parallel  in
          shared[0] = 1.0
        copy src=shared, dst=y?
        """,
    )


def test_a_fragment_and_its_fill_grow_to_what_a_loop_stores():
    build = ir.Builder()
    short = build.alloc("short", ir.f32, (2,), ir.Scope.FRAGMENT)
    build.fill(short.whole(), 0)
    with build.parallel((64,)) as (i,):
        build.store(short[i], X[i].load())
    golden(
        lengthen_fragments(kernel_of(build)),
        """
        alloc short: fragment float32[64]
        parallel i in 64
          short[i] = 0.0
        parallel i%1 in 64
          short[i%1] = x[i%1]?
        """,
    )


def test_only_a_map_that_meets_a_threads_own_value_gets_warps_layout():
    build = ir.Builder()
    for factor in (build.let(X[ir.THREAD].load(), "mine"), 2):
        with build.parallel((64,)) as (i,):
            build.store(Y[i], Y[i].load() * factor)
    golden(
        rewritten(build, with_register_layouts, 64),
        """
        let mine = x[thread]?
        parallel n in 64 <threads 64:1@0 | registers >
          y[n]? = y[n]? * mine
        parallel i in 64
          y[i]? = y[i]? * 2.0
        """,
    )


def test_only_a_loop_of_tile_ops_runs_on_the_first_threads_count():
    build = ir.Builder()
    with build.loop(256, start=ir.THREAD, step=64):
        build.copy(X.whole(), Y.whole())
    with build.loop(64, "j", start=ir.THREAD, step=64) as j:
        build.store(Y[j], 0)
    check, *loops = with_even_loops(build.finish())
    assert ir.show(check.condition) == "max(neg((thread - 256) // 64), 0) != 4"
    assert list(checks_in(check.then).values()) == [TRIP_COUNTS_DIFFER]
    build.blocks = [loops]
    golden(
        kernel_of(build),
        """
        for first in range(0, 256, 64)
          let i = first + thread
          copy src=x?, dst=y?
        for j in range(thread, 64, 64)
          y[j]? = 0.0
        """,
    )
