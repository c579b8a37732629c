import pytest
from gemm_kernels import gemm_loop, outline, stages_of
from goldens import AMPERE, HOPPER, after, array, golden, kernel_of, remarks

from tilec import ir
from tilec.passes.pipelining.batching import batch_loads
from tilec.passes.pipelining.explicit_loads import choose_explicit_loads
from tilec.passes.pipelining.multi_buffering import multi_buffer_loads
from tilec.passes.pipelining.register_reallocation import reallocate_registers
from tilec.passes.pipelining.stages import add_spare_stages
from tilec.tiling.schedule import propose_schedule

LOADS = "acquire fetch fetch commit"


def test_loads_become_a_pipeline_and_one_that_converts_does_not():
    golden(kernel := after(gemm_loop(loaded=ir.f32), multi_buffer_loads), """
        alloc b: shared float16[4, 64, 64]
        alloc b_pipeline_barriers: shared uint64[2, 4]
        open pipeline=b_pipeline, tiles=[b], barriers=[b_pipeline_barriers]
        alloc a: shared float16[64, 64]
        alloc c: fragment float32[64, 64]
        for k in range(0, 16, 1)
          copy src=A[block * 64 + _0, k * 64 + _1]:64x64?, dst=a
          acquire pipeline=b_pipeline, stage=b_stage
          fetch pipeline=b_pipeline, src=B[k * 64 + _0, _1]:64x64?, dst=b[b_stage, _0, _1]:64x64, engine=TMA
          commit pipeline=b_pipeline
          wait pipeline=b_pipeline, stage=b_stage%1
          gemm a=a, b=b[b_stage%1, _0, _1]:64x64, c=c
          release pipeline=b_pipeline
    """)  # fmt: skip
    assert remarks(kernel) == ["`A` is not loaded ahead of the loop, because the copy converts float32 to float16"]


def test_without_a_producer_the_threads_load_ahead():
    kernel = after(gemm_loop().with_schedule(bulk_loads=False), multi_buffer_loads)
    assert [str(fetch.engine) for fetch in ir.find(kernel.body, ir.Fetch)] == ["cp.async"] * 2
    assert remarks(kernel)[0].startswith("TMA does not load this tile, because a producer warp needs")


@pytest.mark.parametrize(("stages", "count"), [(0, 0), (1, 2)])
def test_a_loop_that_asks_for_too_few_stages_is_left_alone(stages, count):
    kernel = gemm_loop(num_stages=stages)
    changed = after(kernel, multi_buffer_loads, target=AMPERE)
    assert changed.body == kernel.body
    assert ["only one stage" in text for text in remarks(changed)] == [True] * count


def test_a_pipeline_gets_the_stages_of_the_schedule():
    kernel = after(after(gemm_loop(), multi_buffer_loads).with_schedule(stages=(6,)), add_spare_stages)
    (opening,) = ir.find(kernel.body, ir.Open)
    assert [view.buffer.shape for view in opening.tiles + opening.barriers] == [(6, 64, 64), (6, 64, 64), (2, 6)]
    assert {signal.pipeline.depth for signal in ir.find(kernel.body, ir.Signal)} == {6}


@pytest.mark.parametrize(
    ("target", "stages", "expected"),
    [
        (AMPERE, 2, f"open for ({LOADS}) for (wait {LOADS} gemm)"),
        (AMPERE, 3, f"open for ({LOADS}) for (wait gemm {LOADS} gemm)"),
        (HOPPER, 3, f"open for ({LOADS} wait gemm release)"),
    ],
)
def test_only_the_threads_own_fetches_move_to_earlier_iterations(target, stages, expected):
    assert outline(stages_of(gemm_loop(num_stages=stages), target)["prefetch_loads"]) == expected


def test_the_fetches_move_to_a_producer():
    kernel = stages_of(gemm_loop(num_stages=1))["specialise_warps"]
    producer, consumer = ir.find(kernel.body, ir.Role)
    assert (producer.first, producer.count, producer.registers, consumer.count, kernel.threads) == (
        128,
        128,
        24,
        128,
        256,
    )
    assert f"for ({LOADS})" in outline(producer)
    assert "for (wait gemm await_gemms release)" in outline(consumer)
    assert not ir.find(stages_of(gemm_loop(), AMPERE)["specialise_warps"].body, ir.Role)


@pytest.mark.parametrize(("threads", "stages", "reason"), [(256, 2, None), (256, 1, "only one stage"), (128, 2, "")])
def test_warpgroups_ping_pong_round_their_arithmetic(threads, stages, reason):
    kernel = propose_schedule(gemm_loop((128, 64, 64), threads, gemms=2, between=True), HOPPER, stages=stages)
    kernel = stages_of(kernel)["ping_pong_warpgroups"]
    assert (f"ping_pong_wait for ({LOADS} wait gemm ping_pong_arrive" in outline(kernel)) == (reason is None)
    assert [gemm.plan.awaits_ping_pong for gemm in ir.find(kernel.body, ir.Gemm)] == [False, reason is None]
    assert [reason in text for text in remarks(kernel) if "ping-pong" in text] == [True] * bool(reason)


@pytest.mark.parametrize(("target", "expected"), [(HOPPER, "TMA"), (AMPERE, "cp.async")])
def test_a_written_producers_copy_becomes_a_fetch_unless_it_reads_the_stage(target, expected):
    build, pipeline, stage = ir.Builder(), ir.Pipeline("tiles", 2), ir.Var("stage")
    a, b = (build.alloc(name, ir.f32, (2, 64, 64), ir.Scope.SHARED) for name in "ab")
    build.emit(ir.Open(pipeline, (a.whole(), b.whole())))
    with build.collect() as body:
        build.emit(ir.Acquire(pipeline, stage))
        for tile in (a, b):
            build.copy(array("x").whole(), ir.View(tile, (64, 64), (stage, *ir.AXES[:2])))
        build.store(b[stage, 0, 0], 1.0)
        build.emit(ir.Commit(pipeline))
    build.emit(ir.Role("loader", 0, 32, tuple(body)))
    kernel = after(kernel_of(build), choose_explicit_loads, target=target)
    assert outline(kernel) == "open role (acquire fetch copy store commit)"
    assert str(ir.find(kernel.body, ir.Fetch)[0].engine) == expected


@pytest.mark.parametrize(("asked", "granted", "reasons"), [(232, [40, 0, 232], 0), (248, [0, 0], 1)])
def test_registers_move_only_if_the_block_has_them(asked, granted, reasons):
    build = ir.Builder()
    build.emit(ir.Role("loader", 0, 32, (), 40), ir.Role("maths", 128, 256, (), asked))
    kernel = after(kernel_of(build, 384).with_schedule(blocks_per_sm=1), reallocate_registers)
    assert [role.registers for role in ir.find(kernel.body, ir.Role)] == granted
    assert ["ask for more than the block has" in text for text in remarks(kernel)] == [True] * reasons


@pytest.mark.parametrize(("columns", "loaded", "swizzle"), [(224, 256, 128), (112, 128, 128), (160, 160, 64)])
def test_a_right_operand_is_loaded_in_whole_lines_if_little_of_them_is_unused(columns, loaded, swizzle):
    stages = stages_of(gemm_loop((64, columns, 64)))
    (_, fetch), (gemm,) = (ir.find(stages["widen_fetches"].body, kind) for kind in (ir.Fetch, ir.Gemm))
    assert (fetch.src.shape, fetch.dst.buffer.swizzle, gemm.b.shape) == ((64, loaded), swizzle, (64, columns))


def test_threads_load_both_operands_ahead_where_tma_could_load_only_one():
    kernel = gemm_loop()
    copy = ir.find(kernel.body, ir.Copy)[0]
    rows = array("rows", (64,), ir.i32)
    gather = copy.replace(src=copy.src.replace(indices=(rows[ir.AXES[0]].load(), copy.src.indices[1])))
    kernel = kernel.with_body(ir.rewrite_ops(kernel.body, lambda op: gather if op is copy else op))
    assert [fetch.engine.is_bulk for fetch in ir.find(after(kernel, multi_buffer_loads).body, ir.Fetch)] == [False] * 2


def test_the_threads_fetch_while_an_asynchronous_gemm_runs():
    kernel = propose_schedule(gemm_loop(num_stages=3), HOPPER).with_schedule(bulk_loads=False)
    assert outline(stages_of(kernel)["sink_gemm_waits"]).endswith(f"for (wait gemm {LOADS} await_gemms)")


@pytest.mark.parametrize("is_needed_later", [True, False])
def test_a_load_joins_the_one_before_it_unless_that_takes_more_memory(is_needed_later):
    build = ir.Builder()
    x, y = (array(name, dtype=ir.f16).whole() for name in "xy")
    a, b = (build.alloc(name, ir.f16, (64, 64), ir.Scope.SHARED).whole() for name in "ab")
    total = build.alloc("total", ir.f32, (64, 64), ir.Scope.FRAGMENT).whole()
    build.copy(x, a)
    build.emit(ir.Gemm(a, a, total))
    build.copy(y, b)
    build.emit(ir.Gemm(a if is_needed_later else b, b, total))
    build.copy(y, a)
    build.emit(ir.Gemm(a, b, total))
    kinds = "".join(type(op).__name__[0] for op in after(kernel_of(build), batch_loads).body[3:])
    assert kinds == ("CCGGCG" if is_needed_later else "CGCCGG")
