"""Where barriers stand, how divergent code reaches them in lockstep, and which of them carry a proxy fence."""

import pytest
from goldens import AMPERE, BLOCK, HOPPER, after, array, golden, kernel_of, remarks

from tilec import ir
from tilec.ir import THREAD, Scope, f32
from tilec.passes.sync.barriers import LOCKSTEP, insert_barriers

X, Y = array("x"), array("y")


def with_barriers(build):
    return after(kernel_of(build), insert_barriers)


def barrier_count(build):
    return len(ir.find(with_barriers(build).body, ir.Barrier))


def test_a_barrier_stands_only_where_elements_change_threads():
    build = ir.Builder()
    s = build.alloc("s", f32, (64,), Scope.SHARED)
    with build.loop(8, "k") as k:
        build.store(s[THREAD], X[k, THREAD].load())
        build.store(s[THREAD], s[THREAD].load() * 2.0)
        build.store(Y[k, THREAD], s[63 - THREAD].load())
    golden(with_barriers(build), """
        alloc s: shared float32[64]
        for k in range(0, 8, 1)
          s[thread] = x[k, thread]?
          s[thread] = s[thread] * 2.0
          barrier
          y[k, thread]? = s[63 - thread]
          barrier
    """)  # fmt: skip


def test_a_statement_reads_before_any_thread_writes():
    build = ir.Builder()
    s = build.alloc("s", f32, (65,), Scope.SHARED)
    build.store(s[THREAD], s[THREAD + 1].load())
    golden(with_barriers(build), """
        alloc s: shared float32[65]
        let %0 = s[thread + 1]
        barrier
        s[thread] = %0
    """)  # fmt: skip


@pytest.mark.parametrize(("step", "barriers"), [(8, 0), (7, 1)])
def test_iterations_that_write_apart_need_no_barrier(step, barriers):
    build = ir.Builder()
    with build.loop(8, "k") as k:
        build.copy(X.window((0, 0), (8, 64)), Y.window((k * step, 0), (8, 64)))
    assert barrier_count(build) == barriers


def test_atomics_of_one_kind_and_threads_own_global_accesses_need_none():
    build = ir.Builder()
    s = build.alloc("s", f32, (1,), Scope.SHARED)
    build.atomic("add", s[0], 1.0)
    build.atomic("add", s[0], 2.0)
    build.store(Y[0, THREAD], Y[0, 63 - THREAD].load())
    assert barrier_count(build) == 0
    build = ir.Builder()
    build.atomic("add", s[0], 1.0)
    build.atomic("max", s[0], 2.0)
    assert barrier_count(build) == 1


def test_a_divergent_branch_is_split_around_its_barrier():
    build = ir.Builder()
    s = build.alloc("s", f32, (64,), Scope.SHARED)
    with build.when(THREAD % 3 < 2):
        build.store(s[THREAD], 1.0)
        build.store(Y[0, THREAD], s[0].load())
    with build.when(BLOCK < 2):
        build.store(s[THREAD], 2.0)
        build.store(Y[1, THREAD], s[0].load())
    golden(with_barriers(build), """
        alloc s: shared float32[64]
        let taken = (thread % 3) < 2
        if taken
          s[thread] = 1.0
        barrier
        if taken
          y[0, thread]? = s[0]
        barrier
        if block < 2
          s[thread] = 2.0
          barrier
          y[1, thread]? = s[0]
    """)  # fmt: skip
    assert remarks(with_barriers(build)) == [LOCKSTEP]


def test_a_divergent_loop_goes_on_while_any_thread_votes_for_it():
    build = ir.Builder()
    s = build.alloc("s", f32, (64,), Scope.SHARED)
    with build.repeat_while(X[0, THREAD].load() > 0.0):
        build.store(X[0, THREAD], s[0].load())
        build.store(s[THREAD], 0.0)
    golden(with_barriers(build), """
        alloc s: shared float32[64]
        alloc going: local bool[]
        going = True
        alloc any_going: local bool[]
        any_going = True
        going = going and (x[0, thread]? > 0.0)
        barrier vote=going, any_voted=%0
        any_going = %0
        while condition=any_going
          if going
            x[0, thread]? = s[0]
          barrier
          if going
            s[thread] = 0.0
          barrier
          going = going and (x[0, thread]? > 0.0)
          barrier vote=going, any_voted=%1
          any_going = %1
    """)  # fmt: skip


@pytest.mark.parametrize(
    ("target", "written", "fence"), [(HOPPER, "a", True), (HOPPER, "other", False), (AMPERE, "a", False)]
)
def test_barriers_fence_only_what_threads_write_for_an_asynchronous_gemm(target, written, fence):
    build = ir.Builder()
    tiles = {name: build.alloc(name, ir.f16, (64, 64), Scope.SHARED).whole() for name in ("a", "other")}
    c = build.alloc("c", f32, (64, 64), Scope.FRAGMENT).whole()
    build.fill(tiles[written], 1.0)
    plan = ir.GemmPlan(target.generation.mma[0], ir.f16, (64, 64), 1, 1, 128, 256)
    build.emit(ir.Gemm(tiles["a"], tiles["a"], c, ir.FALSE, plan=plan))
    assert [barrier.fence for barrier in ir.find(with_barriers(build).body, ir.Barrier)] == [fence]


@pytest.mark.parametrize(("row", "barriers"), [(BLOCK + 1, 0), (BLOCK, 1), (BLOCK * 2 + 1, 1)])
def test_what_all_threads_agree_on_cancels(row, barriers):
    build = ir.Builder()
    s = build.alloc("s", f32, (8, 64), Scope.SHARED)
    build.store(s[BLOCK, THREAD], 1.0)
    build.store(Y[0, THREAD], s[row, 63 - THREAD].load())
    assert barrier_count(build) == barriers


@pytest.mark.parametrize(("written", "read", "barriers"), [(0, 1, 1), (1, 0, 1), (0, 8, 0)])
def test_a_row_that_another_iteration_uses_takes_one_barrier(written, read, barriers):
    build = ir.Builder()
    s = build.alloc("s", f32, (16, 64), Scope.SHARED)
    with build.loop(8, "k") as k:
        build.store(s[k + written, THREAD], 1.0)
        build.store(Y[k, THREAD], s[k + read, 63 - THREAD].load())
    assert barrier_count(build) == barriers
