import pytest
from gemm_kernels import gemm_loop, outline, stages_of
from goldens import AMPERE, HOPPER, after, array, golden, kernel_of, remarks

from tilec import ir
from tilec.passes.mma.async_waits import sink_gemm_waits
from tilec.passes.mma.epilogue import drop_manual_staging, stage_stores
from tilec.passes.mma.hoisting import hoist_gemm_operands
from tilec.passes.mma.instructions import choose_gemm_instructions
from tilec.passes.mma.operands import place_gemm_operands

LOADS = "acquire fetch fetch commit"


@pytest.mark.parametrize(
    ("tile", "dtype", "target", "plan", "remark"),
    [
        ((64, 64, 64), ir.f16, HOPPER, "wgmma<float16, 1x1>", ""),
        ((64, 64, 64), ir.f16, AMPERE, "mma<float16, 2x2>", ""),
        ((64, 64, 64), ir.e4m3, AMPERE, "mma<float16, 2x2>", ""),
        ((32, 64, 64), ir.f16, HOPPER, "mma<float16, 1x4>", "uses mma and not wgmma"),
        ((8, 16, 64), ir.f16, HOPPER, "fma<float32, 8x16>", "a shape in multiples of 16x8x16"),
        ((8, 16, 64), ir.f32, HOPPER, "fma<float32, 8x16>", ""),
    ],
)
def test_a_gemm_gets_the_best_instruction_that_fits(tile, dtype, target, plan, remark):
    kernel = after(gemm_loop(tile, dtype=dtype), choose_gemm_instructions, target=target)
    assert str(ir.find(kernel.body, ir.Gemm)[0].plan) == plan
    assert [remark in text for text in remarks(kernel)] == [True] * bool(remark)


def test_a_loaded_operand_moves_to_shared_memory_and_a_computed_one_stays():
    build = ir.Builder()
    a, b = (build.alloc(name, ir.f16, (64, 64), ir.Scope.FRAGMENT).whole() for name in "ab")
    c = build.alloc("c", ir.f16, (64, 64), ir.Scope.SHARED).whole()
    with build.loop(4, "k"):
        build.copy(array("B", dtype=ir.f16).whole(), b)
        build.emit(ir.Gemm(a, b, c))
    golden(after(kernel_of(build, 128), choose_gemm_instructions, place_gemm_operands), """
        alloc a: fragment float16[64, 64]
        alloc b: shared float16[64, 64] swizzle 128
        alloc c: shared float16[64, 64]
        alloc c_sum: fragment float32[64, 64]
        copy src=c, dst=c_sum
        for k in range(0, 4, 1)
          copy src=B?, dst=b
          gemm a=a, b=b, c=c_sum, plan=wgmma<float16, 1x1>
        copy src=c_sum, dst=c
    """)  # fmt: skip


@pytest.mark.parametrize(("readers", "scope"), [(1, ir.Scope.FRAGMENT), (2, ir.Scope.SHARED)])
def test_a_tile_that_only_passes_a_result_on_becomes_a_fragment(readers, scope):
    kernel, build = gemm_loop(), ir.Builder()
    tile = build.alloc("tile", ir.f16, (64, 64), ir.Scope.SHARED).whole()
    build.copy(ir.find(kernel.body, ir.Gemm)[0].c, tile)
    for name in "CD"[:readers]:
        build.copy(tile, array(name, dtype=ir.f16).whole())
    kernel = after(kernel.with_body(kernel.body + build.finish()), choose_gemm_instructions, drop_manual_staging)
    assert ir.find(kernel.body, ir.Alloc)[-1].buffer.scope is scope


def test_an_accumulator_is_stored_by_tma_only_if_nothing_else_accesses_the_array():
    kernel = stages_of(gemm_loop(store=True))["lower_scans"]
    assert outline(after(kernel, stage_stores)).endswith(") parallel staged_store")
    assert after(kernel.with_schedule(staged_epilogue=False), stage_stores).body == kernel.body
    twice = after(kernel.with_body((*kernel.body, ir.clone(kernel.body[-1:])[0])), stage_stores)
    assert outline(twice).endswith(") parallel parallel")
    assert remarks(twice)[0].startswith("`C` is not stored by TMA, because the kernel accesses it elsewhere too")


def test_without_tma_a_result_leaves_through_the_dead_stages():
    stages = stages_of(gemm_loop(store=True), AMPERE)
    assert outline(stages["stage_stores"]) == outline(stages["lower_scans"]) + " parallel"
    assert "alloc C_tile: shared float16[64, 64]" in ir.show(stages["stage_stores"].body)


def test_a_gemm_runs_on_into_the_next_iteration():
    kernel = stages_of(gemm_loop())["sink_gemm_waits"]
    assert outline(kernel) == f"open for ({LOADS} wait gemm await_gemms if (release)) await_gemms release"
    assert [wait.pending for wait in ir.find(kernel.body, ir.AwaitGemms)] == [1, 0]
    assert not remarks(kernel)


@pytest.mark.parametrize(
    ("options", "rest", "reason"),
    [
        ({"num_stages": 1}, "", "the loop has fewer than 3 stages"),
        ({"between": True}, " parallel", "other work follows"),
    ],
)
def test_otherwise_each_iteration_waits(options, rest, reason):
    kernel = stages_of(gemm_loop(**options))["sink_gemm_waits"]
    assert outline(kernel) == f"open for ({LOADS} wait gemm await_gemms release{rest})"
    assert [reason in text for text in remarks(kernel)] == [True]


@pytest.mark.parametrize(
    ("tile", "between", "reason"),
    [
        ((128, 128, 32), False, ""),
        ((128, 192, 32), False, "too few registers"),
        ((128, 128, 32), True, "also works on"),
    ],
)
def test_registers_are_double_buffered_where_there_are_enough(tile, between, reason):
    kernel = stages_of(gemm_loop(tile, between=between).with_schedule(compute_threads=128), AMPERE)
    kernel = kernel["double_buffer_registers"]
    assert {gemm.plan.double_buffered for gemm in ir.find(kernel.body, ir.Gemm)} == {not reason}
    assert outline(kernel).endswith("drain_gemm") == (not reason)
    assert [reason in text for text in remarks(kernel)] == [True] * bool(reason)


def scores_loop(columns=64, rewritten=False):
    """`for k: gemm q, k, s; s *= 0.5`, where q is the same throughout unless it is `rewritten`."""
    build = ir.Builder()
    q, k = (
        build.alloc(n, ir.f16, shape, ir.Scope.SHARED).whole() for n, shape in (("q", (64, 32)), ("k", (32, columns)))
    )
    s = build.alloc("s", ir.f32, (64, columns), ir.Scope.FRAGMENT).whole()
    with build.loop(4, "step"):
        build.emit(ir.Gemm(q, k, s))
        build.fill(q if rewritten else s, 0)
    return after(kernel_of(build, 128).with_schedule(compute_threads=128), choose_gemm_instructions)


def test_a_narrow_gemm_keeps_its_unchanging_operand_in_registers():
    golden(after(scores_loop(), hoist_gemm_operands), """
        alloc q: shared float16[64, 32]
        alloc k: shared float16[32, 64]
        alloc s: fragment float32[64, 64]
        alloc q_held: fragment float16[64, 32]
        copy src=q, dst=q_held partly_written
        for step in range(0, 4, 1)
          gemm a=q_held, b=k, c=s, plan=wgmma<float16, 1x1>
          parallel i, j in 64x64
            s[i, j] = 0.0
    """)  # fmt: skip
    for kernel in (scores_loop(columns=128), scores_loop(rewritten=True)):
        assert after(kernel, hoist_gemm_operands).body == kernel.body


@pytest.mark.parametrize(("width", "scope"), [(64, ir.Scope.SHARED), (32, ir.Scope.FRAGMENT)])
def test_an_unchanging_operand_leaves_the_registers_if_another_of_its_width_could_overwrite_it(width, scope):
    build = ir.Builder()
    q, p = (build.alloc(name, ir.f16, (64, 64), ir.Scope.FRAGMENT).whole() for name in "qp")
    k, v = (build.alloc(name, ir.f16, (64, n), ir.Scope.SHARED).whole() for name, n in (("k", 64), ("v", width)))
    s, out = (build.alloc(name, ir.f32, (64, n), ir.Scope.FRAGMENT).whole() for name, n in (("s", 64), ("out", width)))
    with build.loop(4, "step"):
        build.fill(q, 1)
        build.emit(ir.Gemm(q, k, s), ir.Copy(s, p), ir.Gemm(p, v, out))
    kernel = kernel_of(build, 128).with_schedule(compute_threads=128)
    kernel = after(kernel, choose_gemm_instructions, place_gemm_operands, hoist_gemm_operands)
    assert [gemm.a.buffer.scope for gemm in ir.find(kernel.body, ir.Gemm)] == [scope, ir.Scope.FRAGMENT]


@pytest.mark.parametrize(
    ("value", "outlined"), [(0.0, "for (gemm await_gemms)"), (1.0, "for (parallel gemm await_gemms)")]
)
def test_a_gemm_overwrites_a_result_in_place_of_clearing_it(value, outlined):
    kernel, build = after(gemm_loop(), choose_gemm_instructions), ir.Builder()
    (gemm,) = ir.find(kernel.body, ir.Gemm)
    with build.loop(4):
        build.fill(gemm.c, value)
        build.emit(gemm)
    kernel = after(kernel.with_body(build.finish()), sink_gemm_waits)
    assert (outline(kernel), ir.find(kernel.body, ir.Gemm)[0].accumulate) == (outlined, ir.as_expr(bool(value)))


@pytest.mark.parametrize(("size", "name"), [(64, "b_operand"), (16, "b")])
def test_ordinary_arithmetic_turns_a_large_right_operand_that_runs_along_k(size, name):
    build = ir.Builder()
    a, b = (build.alloc(name, ir.f32, (size, 16), ir.Scope.SHARED).whole() for name in "ab")
    build.emit(ir.Gemm(a, b.T, build.alloc("c", ir.f32, (size, size), ir.Scope.FRAGMENT).whole()))
    kernel = after(kernel_of(build, 128), choose_gemm_instructions, place_gemm_operands)
    assert ir.find(kernel.body, ir.Gemm)[0].b.buffer.name == name


@pytest.mark.parametrize("threads", [128, 256])
def test_a_lone_warpgroup_does_its_arithmetic_under_the_second_gemm_of_the_iteration_before(threads):
    build, rows = ir.Builder(), threads // 2
    q, k, v = (
        build.alloc(name, ir.f16, (n, 64), ir.Scope.SHARED).whole()
        for name, n in zip("qkv", (rows, 64, 64), strict=True)
    )
    s, out = (build.alloc(name, ir.f32, (rows, 64), ir.Scope.FRAGMENT).whole() for name in ("s", "out"))
    p, keys = build.alloc("p", ir.f16, (rows, 64), ir.Scope.FRAGMENT).whole(), array("K", (256, 64), ir.f16).whole()
    with build.loop(4, "step", num_stages=2) as step:
        build.copy(keys.window((step * 64, 0), k.shape), k)
        build.emit(ir.Gemm(q, k, s, accumulate=ir.FALSE))
        with build.parallel(s.shape) as at:
            build.store(s[at], s[at].load() * 0.5)
        build.copy(s, p)
        build.copy(keys.window((step * 64, 0), v.shape), v)
        build.emit(ir.Gemm(p, v, out))
    text = outline(stages_of(kernel_of(build, threads))["sink_gemm_waits"])
    lagging = (
        "wait gemm wait gemm await_gemms release parallel await_gemms release parallel acquire fetch commit) wait gemm"
    )
    assert (lagging in text) == (threads == 128)


@pytest.mark.parametrize(("first", "scope"), [(128, ir.Scope.FRAGMENT), (0, ir.Scope.SHARED)])
def test_an_operand_stays_in_registers_if_only_other_threads_could_overwrite_it(first, scope):
    def role(first):
        inner = ir.Builder()
        q, k = (
            inner.alloc(n, ir.f16, (64, 64), s).whole() for n, s in (("q", ir.Scope.FRAGMENT), ("k", ir.Scope.SHARED))
        )
        s = inner.alloc("s", ir.f32, (64, 64), ir.Scope.FRAGMENT).whole()
        inner.fill(q, 1)
        with inner.loop(4, "step"):
            inner.emit(ir.Gemm(q, k, s))
        return ir.Role("consumer", first, 128, inner.finish())

    build = ir.Builder()
    build.emit(role(0), role(first))
    kernel = after(
        kernel_of(build, 256).with_schedule(compute_threads=256), choose_gemm_instructions, place_gemm_operands
    )
    assert [gemm.a.buffer.scope for gemm in ir.find(kernel.body, ir.Gemm)] == [scope] * 2
