"""The order of a grid's tiles, multicast and dependent launch."""

import pytest
from gemm_kernels import gemm_loop, stages_of
from goldens import AMPERE, HOPPER, after, array, golden, kernel_of, remarks

from tilec import ir
from tilec.passes.grid.dependent_launch import allow_dependent_launch
from tilec.passes.grid.planning import plan_grid
from tilec.passes.grid.tile_scheduler import schedule_tiles
from tilec.passes.mma.instructions import choose_gemm_instructions
from tilec.passes.mma.operands import place_gemm_operands
from tilec.passes.pipelining.multi_buffering import multi_buffer_loads

X, Y, Z = BLOCKS = tuple(map(ir.Var, "xyz"))


def gemm(grid=(16, 32), depth=4096, steps=None, target=HOPPER, epilogue=lambda build: None):
    """Tiles of 128x256x64, with the loads pipelined."""
    left, right = array("A", (8192, depth), ir.f16), array("B", (depth, depth), ir.f16)
    build = ir.Builder()
    a, b = build.alloc("a", ir.f16, (128, 64), ir.Scope.SHARED), build.alloc("b", ir.f16, (64, 256), ir.Scope.SHARED)
    c = build.alloc("c", ir.f32, (128, 256), ir.Scope.FRAGMENT)
    with build.loop(depth // 64 if steps is None else steps, "k") as k:
        build.copy(left.window((Y * 128, k * 64), a.shape), a.whole())
        build.copy(right.window((k * 64, X * 256), b.shape), b.whole())
        build.emit(ir.Gemm(a.whole(), b.whole(), c.whole()))
    epilogue(build)
    kernel = kernel_of(build, 256, grid, BLOCKS[: len(grid)])
    return after(kernel, choose_gemm_instructions, place_gemm_operands, multi_buffer_loads, target=target)


def streaming(*accesses, grid=(8, 8)):
    """Stores the first of these elements, each a function of a place in the tile, from the sum of the others."""
    build = ir.Builder()
    with build.parallel((64, 64)) as (i, j):
        target, *sources = (access(i, j) for access in accesses)
        build.store(target, sum((ir.cast(source.load(), ir.f32) for source in sources), start=ir.const(0.0)))
    return kernel_of(build, grid=grid, blocks=BLOCKS[: len(grid)])


def along(column, row, pitch=512, dtype=ir.f32):
    matrix = array(f"along_{column.name}_{pitch}", (512, pitch), dtype)
    return lambda i, j: matrix[row * 64 + i, column * 64 + j]


def spin(build):
    with build.repeat_while(array("flag", (1,), ir.i32)[0].load() > 0):
        build.intrinsic("tc::thread_fence")


def scheduled(kernel):
    return schedule_tiles(kernel.replace(schedule=plan_grid(kernel, HOPPER)), HOPPER)


def test_a_grid_with_nothing_to_gain_is_the_hardwares():
    build = ir.Builder()
    build.store(array("out")[Y, X], 1.0)
    golden(scheduled(kernel_of(build, grid=(4, 8), blocks=(X, Y))), """
        let x = blockIdx.x bounds=[0, 3]
        let y = blockIdx.y bounds=[0, 7]
        out[y, x]? = 1.0
    """)  # fmt: skip


def test_a_gemm_is_persistent_and_rasterised_in_groups():
    kernel = scheduled(gemm())
    (declaration,), loop = ir.find(kernel.body, ir.Declare), kernel.body[-1]
    assert "GroupedScheduler</*Rank=*/2, /*GroupRows=*/16>" in declaration.cuda_type
    assert [bound.function for bound in (loop.start, loop.stop, loop.step)] == [".first", ".end", ".step"]
    assert [(op.var, op.value.function) for op in loop.body[:2]] == [(X, ".index<0>"), (Y, ".index<1>")]
    assert not kernel.schedule.is_clustered and not kernel.remarks


@pytest.mark.parametrize(
    ("grid", "steps", "order"),
    [
        ((32, 64), X + 1, ir.TileOrder((0, 1), growing=0, tail=264)),
        ((32, 64), 32 - X, ir.TileOrder((0, 1), tail=264)),
        ((32, 64), Y + 1, ir.TileOrder((1, 0), growing=1, tail=264)),
        ((32, 64), X * X // 16, ir.TileOrder((0, 1), group_rows=8, growing=0)),
        ((16, 32, 4), Z + 1, ir.TileOrder((0, 1, 2), group_rows=16, growing=2)),
        ((16, 32), X % 2 + 1, ir.TileOrder(group_rows=16)),
    ],
    ids=["growing", "shrinking", "along rows", "ever faster", "beside a GEMM's axes", "up and down"],
)
def test_uneven_tiles_start_longest_first(grid, steps, order):
    schedule = plan_grid(gemm(grid, steps=steps), HOPPER)
    assert schedule.order == order and schedule.is_persistent == bool(order.tail)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (dict(steps=X % 2 + 1), "the number of loads may differ from tile to tile"),
        (dict(steps=X * X), "its long and short tiles don't make pairs of equal cost"),
        (dict(steps=X + 1, grid=(16, 4)), "its tiles are uneven, and too few to be paired"),
        (dict(steps=X + 1, epilogue=spin), "a `while` loop may wait for another block"),
    ],
)
def test_blocks_say_why_they_do_not_persist(options, reason):
    assert remarks(scheduled(gemm(**options))) == [f"its blocks are not persistent, because {reason}"]


def test_blocks_that_may_wait_for_earlier_ones_are_not_reversed():
    assert plan_grid(gemm(steps=X + 1, epilogue=spin), HOPPER).order.growing is None


def test_a_grid_of_clusters_keeps_its_order():
    kernel = scheduled(gemm(depth=3000).with_schedule(cluster=(4, 1, 1)))
    assert kernel.schedule.cluster == (4, 1, 1) and kernel.blocks == ir.BLOCK_INDEX[:2]
    assert not any(op.pipeline.is_multicast for op in ir.find(kernel.body, ir.Open))


def test_multicast_must_save_more_than_its_launch_costs():
    long, short = (scheduled(gemm(grid, depth=3000, steps=steps)) for grid, steps in (((16, 32), 46), ((4, 4), 1)))
    assert not plan_grid(gemm(depth=4096), HOPPER).is_clustered
    assert long.schedule.cluster == (2, 1, 1)
    assert remarks(short) == ["it has no multicast, because clusters would take longer to launch than they save"]


@pytest.mark.parametrize(
    ("accesses", "is_column_first"),
    [
        ((along(Y, X), along(X, Y)), True),
        ((along(Y, X), along(X, Y), lambda i, j: array("bias", (1, 512))[0, X * 64 + j]), True),
        ((along(Y, X), along(X, Y), along(Y, X)), True),
        ((along(Y, X, dtype=ir.f16), along(X, Y)), True),
        ((along(Y, X), along(Y, X)), True),
        ((along(X, Y), along(Y, X)), False),
        ((along(Y, X), along(X, Y, pitch=520)), False),
        ((along(Y, X), *[along(X, Y)] * 4), False),
    ],
    ids=["transpose", "bias", "residual", "narrowing", "copy", "already", "unaligned", "mostly reads"],
)
def test_neighbours_run_along_the_axis_that_scatters_least(accesses, is_column_first):
    assert (plan_grid(streaming(*accesses), HOPPER).order.column_first is not None) == is_column_first


def test_the_wait_for_earlier_kernels_follows_the_set_up():
    body = after(gemm(), allow_dependent_launch).body
    (wait,) = ir.find(body, ir.Intrinsic)
    assert {type(op) for op in body[: body.index(wait)]} == {ir.Alloc, ir.Open}
    assert isinstance(body[body.index(wait) + 1], ir.For)


def test_a_kernel_without_tma_is_launched_as_usual():
    kernel = gemm(target=AMPERE)
    assert after(kernel, allow_dependent_launch, target=AMPERE) is kernel


def test_a_kernel_says_why_it_has_no_dependent_launch():
    kernel = after(gemm(epilogue=lambda build: build.let(array("bias")[0, 0].load())), allow_dependent_launch)
    assert remarks(kernel) == ["it has no programmatic dependent launch, because threads load `bias`"]


def test_the_first_tiles_go_to_the_cache_before_the_wait_through_the_maps_that_load_them():
    kernel = stages_of(gemm_loop((64, 128, 64), store=True))["lower_to_threads"]
    calls = [op.function.split("::")[-1] for op in ir.find(kernel.body, ir.Intrinsic)]
    assert calls[: calls.index("await_earlier_kernels")].count("tma_prefetch") == 2
    assert len(set(ir.find(kernel.body, ir.TensorMap))) == 3
