"""The schedule, the estimate that it rests on, and the allocation that must then fit."""

from unittest import mock

import pytest
from gemm_kernels import gemm_loop, stages_of
from goldens import AMPERE, HOPPER, array, kernel_of, remarks

from tilec import ir, pipeline
from tilec.analysis.resources import estimate_resources
from tilec.passes.sync.allocation import SharedMemoryError, shared_bytes, shared_tiles
from tilec.targets.target import Target
from tilec.tiling import propose_schedule


def chosen(kernel, target=HOPPER):
    return stages_of(kernel, target)["choose_schedule"]


def chain_of_tiles(count, scope=ir.Scope.SHARED):
    build = ir.Builder()
    tiles = [build.alloc(f"t{n}", ir.f32, (64, 64), scope).whole() for n in range(count)]
    for src, dst in zip([array("x").whole(), *tiles], [*tiles, array("y").whole()], strict=True):
        build.copy(src, dst)
    return kernel_of(build)


def test_the_schedule_is_printed_and_no_op_changes():
    kernel = gemm_loop((128, 256, 64), 256, store=True)
    scheduled = chosen(kernel)
    assert scheduled.body == kernel.body
    assert "schedule 256 compute threads of 240 registers, a producer warp, 4 stages, persistent, 1 block" in str(
        scheduled
    )


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
def test_passes_only_carry_it_out(target):
    scheduled, *_, lowered = stages_of(gemm_loop(store=True), target).values()
    assert lowered.schedule == scheduled.schedule
    assert (
        tuple(op.pipeline.depth for op in ir.find(stages_of(scheduled, target)["specialise_warps"].body, ir.Open))
        == scheduled.schedule.stages
    )


@pytest.mark.parametrize(
    ("tile", "asked", "threads"),
    [((64, 64, 64), 256, 128), ((192, 64, 64), 512, 384), ((128, 256, 64), 128, 256), ((16, 64, 64), 50, 64)],
)
def test_threads_suit_the_gemm(tile, asked, threads):
    assert propose_schedule(gemm_loop(tile, asked), HOPPER).compute_threads == threads


@pytest.mark.parametrize(("gemms", "is_async"), [(1, True), (2, False)])
def test_chained_gemms_that_must_spill_are_synchronous(gemms, is_async):
    kernel = propose_schedule(gemm_loop((256, 192, 64), 512, gemms=gemms, num_stages=2), HOPPER)
    assert kernel.schedule.async_mma == is_async
    assert len(remarks(kernel)) == (not is_async)


@pytest.mark.parametrize(
    ("tile", "threads", "options", "stages"),
    [
        ((128, 128, 64), 256, {"num_stages": 3}, 6),
        ((128, 128, 64), 128, {"num_stages": 2}, 3),  # a second block is worth more
        ((128, 64, 64), 256, {"num_stages": 2, "gemms": 2}, 8),
        ((128, 64, 64), 256, {"num_stages": 2, "gemms": 2, "between": True}, 2),
        ((128, 128, 64), 256, {"num_stages": 1}, 2),
        ((128, 128, 128), 128, {"num_stages": 1}, 1),  # a second would crowd out a block
        ((128, 128, 64), 256, {"num_stages": 5, "gemms": 2}, 5),  # these cover the latency
    ],
)
def test_a_loop_that_would_wait_for_loads_gets_spare_stages(tile, threads, options, stages):
    assert chosen(gemm_loop(tile, threads, store=True, **options)).schedule.stages == (stages,)


def test_a_proposal_is_kept():
    schedule = chosen(propose_schedule(gemm_loop((128, 128, 64), 128), HOPPER, threads=256, stages=3)).schedule
    assert (schedule.compute_threads, schedule.stages) == (256, (3,))


@pytest.mark.parametrize(("budget", "stages", "layouts"), [(None, 4, 1), (180, 3, 1), (99, 2, 2), (50, 1, 2)])
def test_only_scratch_needs_a_second_choice(budget, stages, layouts):
    """Each stage takes 48 KiB, and the epilogue's subtiles 32."""
    counted = mock.Mock(side_effect=lambda kernel, target: kernel, __name__="counted")
    with mock.patch.object(pipeline, "LAYOUT", [counted, *pipeline.LAYOUT]):
        kernel = chosen(gemm_loop((128, 256, 64), 256, store=True), Target("sm_90a", budget and budget << 10))
    assert (kernel.schedule.stages, counted.call_count) == ((stages,), layouts)
    losses = ["fewer stages", "no staged epilogue"][: bool(budget) and layouts]
    assert remarks(kernel) == [f"it has {loss}, to fit in shared memory" for loss in losses]


@pytest.mark.parametrize(
    ("kernel", "target", "expected"),
    [
        (gemm_loop((128, 256, 64), 256), HOPPER, (192 << 10, 184, 1)),
        (gemm_loop((64, 64, 64), num_stages=2), HOPPER, (32 << 10, 88, 3)),
        (gemm_loop((128, 128, 32)), AMPERE, (64 << 10, 184, 2)),
        (chain_of_tiles(5), AMPERE, (32 << 10, 56, 4)),
        (chain_of_tiles(5, ir.Scope.FRAGMENT), AMPERE, (0, 120, 8)),
        (chain_of_tiles(2), Target("sm_80", 20_000), (32 << 10, 56, 0)),
    ],
    ids=range(6),
)
def test_resources_are_estimated_from_tile_ir(kernel, target, expected):
    assert estimate_resources(propose_schedule(kernel, target), target) == expected


def test_dead_tiles_make_room():
    body = stages_of(chain_of_tiles(5))["allocate_shared_memory"].body
    assert [tile.offset for tile in shared_tiles(body)] == [0, 16384, 0, 16384, 0]
    assert shared_bytes(body) == 32768


def test_an_overflow_names_the_tiles_at_the_peak():
    message = r"(?s)needs 32,768 bytes.*budget is 20,000.*`t0` \(16,384 bytes\), `t1`"
    with pytest.raises(SharedMemoryError, match=message):
        stages_of(chain_of_tiles(3), Target("sm_80", budget=20_000))


def test_a_narrow_accumulator_takes_the_registers_of_its_stand_in():
    wide = propose_schedule(gemm_loop((128, 256, 64), 256), HOPPER)
    result = ir.find(wide.body, ir.Gemm)[0].c.buffer
    narrow = wide.with_body(ir.substitute(wide.body, {result: result.replace(dtype=ir.f16)}))
    assert estimate_resources(narrow, HOPPER).registers == estimate_resources(wide, HOPPER).registers == 184
