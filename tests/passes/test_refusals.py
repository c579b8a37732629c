"""The checks of tilec/canonicalize: each refuses a few lines of IR, and lets their nearest neighbour through."""

import contextlib

import pytest
from goldens import BLOCK, array, kernel_of

from tilec import ir
from tilec.canonicalize.assumptions import Assumptions
from tilec.canonicalize.bounds import check_bounds
from tilec.canonicalize.convergence import check_convergence
from tilec.canonicalize.limits import check_limits
from tilec.diagnostics import CompileError
from tilec.ir import THREAD, Scope, f32

X, Y = array("x"), array("y")


def refused(message):
    return pytest.raises(CompileError, match=message) if message else contextlib.nullcontext()


@pytest.mark.parametrize(("guard", "message"), [(64, "reaches 64, outside axis 0 of `s`"), (63, "")])
def test_an_index_past_a_shared_tile_is_refused_unless_guarded(guard, message):
    build = ir.Builder()
    tile = build.alloc("s", f32, (64,), Scope.SHARED)
    with build.parallel((64,)) as (i,), build.when(i < guard):
        build.store(tile[i + 1], X[0, i + 100].load())  # global memory is checked at run time
    with refused(message):
        check_bounds(kernel_of(build), Assumptions())


@pytest.mark.parametrize(
    ("tested", "row", "message"),
    [(THREAD, BLOCK, "only some threads"), (BLOCK, THREAD, "depends on `thread`"), (BLOCK, BLOCK, "")],
)
def test_all_threads_must_reach_a_tile_op_with_the_same_operands(tested, row, message):
    build = ir.Builder()
    with build.when(tested < 2):
        build.copy(X.whole()[row], Y.whole()[0])
    with refused(message):
        check_convergence(kernel_of(build), Assumptions())
    check_convergence(kernel_of(build).replace(convergent=True), Assumptions())


@pytest.mark.parametrize(("function", "message"), [("sync_block_or", "only one thread group"), ("ballot", "")])
def test_a_thread_group_may_vote_within_warps_but_not_for_the_block(function, message):
    build = ir.Builder()
    build.emit(ir.Role("", 0, 32, (ir.Intrinsic(f"tc::hw::{function}", (ir.TRUE,)),)))
    with refused(message):
        check_convergence(kernel_of(build), Assumptions())


@pytest.mark.parametrize(
    ("threads", "elements", "iterations", "message"),
    [
        (1024, 1 << 22, 256, ""),
        (1025, 1, 1, "from 1 to 1024 threads"),
        (1024, 1 << 23, 1, "`t` has 8,388,608 elements"),
        (32, 1 << 22, 1, "`t` takes 524,288 bytes in each thread"),
        (32, 1, 257, "unrolled 66,049 times"),
    ],
)
def test_limits(threads, elements, iterations, message):
    build = ir.Builder()
    build.alloc("t", f32, (elements,), Scope.FRAGMENT)
    with build.unrolled(iterations), build.unrolled(iterations):
        build.store(Y[0, 0], 1.0)
    with refused(message):
        check_limits(kernel_of(build, threads))


def test_an_index_is_not_refused_where_a_run_time_guard_may_spare_a_whole_role():
    build = ir.Builder()
    tile = build.alloc("s", f32, (12,), Scope.SHARED)
    with build.when(ir.cast(THREAD + 32, f32) < X[0, 0].load()):
        build.store(tile[THREAD + 32], 1.0)
    kernel = kernel_of(build)
    allocation, guarded = kernel.body
    kernel = kernel.with_body((allocation, ir.Role("late", 32, 32, (guarded,))))
    assert check_bounds(kernel, Assumptions()) is kernel
