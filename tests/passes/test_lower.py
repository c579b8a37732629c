"""Lowering to threads, each part on a few lines of IR. The result is shown as the C++ that it becomes."""

import re
import textwrap

import pytest
from goldens import AMPERE, BLOCK, HOPPER, array, kernel_of, remarks

from tilec import ir
from tilec.codegen.source import emit
from tilec.ir import THREAD, Scope, f16, f32
from tilec.passes.layout.striping import striped
from tilec.passes.lower.threads import lower_to_threads
from tilec.targets.generations import CP_ASYNC, MMA_SYNC, TMA, WGMMA


def lowered(build, threads=64, producers=0, target=HOPPER):
    return lower_to_threads(kernel_of(build, threads).replace(threads=threads + producers), target)


def cuda(kernel, text):
    """Compares the kernel's statements, less pragmas and blank lines."""
    source = emit(ir.Program("k", "", (), (kernel,)), kernel, kernel, "k", HOPPER).text
    body = re.search(r"TC_BUILT_FOR.*?\n(.*)\n}", source, re.DOTALL)[1]
    lines = [line[2:] for line in body.splitlines() if line.startswith("  ") and "threadIdx" not in line]
    assert "\n".join(lines) == textwrap.dedent(text).strip()


def loop(build, shape, threads=64, vector=4):
    return build.parallel(shape, layout=striped(shape, threads, vector))


def fragment(build, name, layout, dtype=f32):
    return build.alloc(name, dtype, layout.shape, Scope.FRAGMENT, layout=layout)


def test_additions_to_a_row_are_made_together():
    build, x, f = ir.Builder(), array("x"), array("f", (64, 3))
    row = build.let(ir.cast(x[0, THREAD].load(), ir.i32), "row")
    for place in (1, 0):
        build.emit(ir.Atomic("add", f[row, place].unchecked(), (x[place, THREAD].load(),)))
    build.emit(ir.Atomic("add", f[row, 1].unchecked(), (ir.const(1.0),)))
    cuda(
        lowered(build),
        """
        const int row = tc::cast<int>(x[thread]);
        float terms[2];
        terms[1] = x[64 + thread];
        terms[0] = x[thread];
        tc::add_row<2>(&f[row * 3], terms);
        tc::atomic_add(&f[row * 3 + 1], 1.0f);
        """,
    )


def test_a_loop_goes_through_the_threads_registers_by_vectors():
    build, x, y = ir.Builder(), array("x"), array("y")
    with loop(build, (8, 64)) as (i, j):
        build.store(y[i, j], x[i, j].load() * 2.0)
    kernel = lowered(build)
    assert remarks(kernel) == []
    cuda(
        kernel,
        """
        for (int r = 0; r < 2; ++r) {
          const int i = r * 4 + thread / 16;
          const int j = thread % 16 * 4;
          float x_vec4[4];
          float y_vec4[4];
          tc::load<4>(&x_vec4[0], &x[i * 64 + j]);
          for (int e = 0; e < 4; ++e) y_vec4[e] = x_vec4[e] * 2.0f;
          tc::store<4>(&y[i * 64 + j], &y_vec4[0]);
        }
        """,
    )


def test_a_plain_copy_needs_no_carrier_and_a_ragged_end_is_counted():
    build, x, y = ir.Builder(), array("x", (255,)), array("y", (256,))
    tile = fragment(build, "tile", striped((256,), 64, 4))
    with loop(build, (256,)) as (i,):
        build.store(tile[i], x[i].load())
    with loop(build, (256,)) as (i,):
        build.atomic("add", y[i], tile[i].load())
        build.emit(build.blocks[-1].pop().replace(result=None))
    cuda(
        lowered(build),
        """
        float tile[4];  // its share of 256
        const int i = thread * 4;
        tc::load_some<4>(tc::min(255 - i, 4), &tile[0], &x[i], 0.0f);
        const int i_2 = thread * 4;
        tc::add<4>(&y[i_2], &tile[0]);
        """,
    )


def test_threads_that_replicate_an_iteration_store_once():
    build, y = ir.Builder(), array("y", (16,))
    with loop(build, (16,), vector=1) as (i,):
        build.store(y[i], 1.0)
    cuda(
        lowered(build),
        """
        if (thread / 16 == 0) {
          const int i = thread % 16;
          y[i] = 1.0f;
        }
        """,
    )


def strided(build, x, y, i):
    build.store(y[i], x[i * 2].load())


def shifted(build, x, y, i):
    build.store(y[i], x[i + BLOCK].load())


def conditional(build, x, y, i):
    with build.when(i > BLOCK):
        build.store(x[i], 1.0)


def read_back(build, x, y, i):
    build.store(x[i], 1.0)
    build.store(y[i], x[i].load())


def published(build, x, y, i):
    build.store(x[i], 1.0)
    build.intrinsic("tc::thread_fence")
    build.store(y[i], 1.0)


@pytest.mark.parametrize(
    ("body", "reasons"),
    [
        (strided, ["neighbouring iterations are not neighbours in memory"]),
        (shifted, ["its rows or its offset are not known to be aligned"]),
        (conditional, ["the access is conditional, or in an inner loop"]),
        (published, ["it would cross a fence or a wait"]),
        (read_back, ["the iteration goes on to use that memory", "the iteration has already written to that memory"]),
    ],
)
def test_an_access_that_stays_narrow_says_why(body, reasons):
    build, x, y = ir.Builder(), array("x", (1024,)), array("y", (1024,))
    with loop(build, (256,)) as (i,):
        body(build, x, y, i)
    kernel = lowered(build)
    assert remarks(kernel) == [f"`x` moves one element at a time, because {reason}" for reason in reasons]
    assert x not in [access.buffer for op in ir.find(kernel.body, ir.Intrinsic) for access in op.own_accesses()]


def test_an_array_of_which_nothing_is_assumed_gets_no_remark():
    build, x = ir.Builder(), ir.global_buffer("x", f32, (256,))
    with loop(build, (256,)) as (i,):
        build.store(x[i], 1.0)
    assert remarks(lowered(build)) == []


def test_only_the_bounds_that_may_fail_are_tested_and_only_signed_division_rounds():
    build, x, y = ir.Builder(), array("x", (64,)), array("y", (40,))
    build.store(y[THREAD], x[THREAD - 1].load() + x[THREAD // 2].load() + ir.cast((THREAD - 9) // 4, f32))
    cuda(
        lowered(build),
        """
        if (thread < 40) {
          y[thread] = (thread - 1 >= 0 ? x[thread - 1] : 0.0f) + x[thread / 2] + float(tc::floordiv(thread - 9, 4));
        }
        """,
    )


def gemm(build, instruction, shape, threads, **timing):
    plan = ir.GemmPlan(instruction, f16, shape, 1, 1, threads, instruction.widest, **timing)
    a = build.alloc("a", f16, (shape[0], 32), Scope.SHARED, swizzle=64)
    b = build.alloc("b", f16, (shape[1], 32), Scope.SHARED, swizzle=64, offset=4096)
    c = fragment(build, "c", plan.accumulator())
    build.emit(ir.Gemm(a.whole(), b.whole().T, c.whole(), plan=plan))
    return c


def test_mma_loads_its_operands_by_ldmatrix():
    build, y = ir.Builder(), array("y", (16, 16))
    c = gemm(build, MMA_SYNC, (16, 16), 32)
    with build.parallel(c.shape, layout=c.layout) as (i, j):
        build.store(y[i, j], c[i, j].load())
    cuda(
        lowered(build, 32, target=AMPERE),
        """
        const int warp = tc::hw::warp_index();
        const tc::SwizzledTile<tc::f16, /*swizzle*/ 64, 16, 32> a(smem::a, "a");
        const tc::SwizzledTile<tc::f16, /*swizzle*/ 64, 16, 32> b(smem::b, "b");
        float c[8];  // its share of 16x16
        for (int kk = 0; kk < 32; kk += 16) {
          tc::u32 b_registers[4];
          const int row = thread / 16 * 8 + thread % 8;
          const int column = thread / 8 % 2 * 8;
          tc::hw::ldmatrix<4, false>(&b_registers[0], b.stepped(0, kk, row, column));
          tc::u32 a_registers[4];
          const int row_2 = thread / 8 % 2 * 8 + thread % 8;
          const int column_2 = thread / 16 * 8;
          tc::hw::ldmatrix<4, false>(&a_registers[0], a.stepped(0, kk, row_2, column_2));
          for (int n = 0; n < 16; n += 8) {
            tc::hw::mma<tc::f16>(&c[n / 8 * 4], &a_registers[0], &b_registers[n / 4]);
          }
        }
        for (int c_2 = 0; c_2 < 2; ++c_2) {
          for (int r = 0; r < 2; ++r) {
            const int i = r * 8 + thread / 4;
            const int j = c_2 * 8 + tc::fragment_column(thread);
            tc::store<2>(&y[i * 16 + j], &c[c_2 * 4 + r * 2]);
          }
        }
        """,
    )


def test_an_asynchronous_wgmma_is_left_running_until_it_is_awaited():
    build = ir.Builder()
    c = gemm(build, WGMMA, (64, 16), 128, asynchronous=True)
    build.store(array("y", (128,))[THREAD], 0.0)
    build.emit(ir.AwaitGemms(0, (c.whole(),)))
    cuda(
        lowered(build, 128),
        """
        const int warp = tc::hw::warp_index();
        const tc::SwizzledTile<tc::f16, /*swizzle*/ 64, 64, 32> a(smem::a, "a");
        const tc::SwizzledTile<tc::f16, /*swizzle*/ 64, 16, 32> b(smem::b, "b");
        float c[8];  // its share of 64x16
        tc::hw::pin(c);
        tc::hw::wgmma_fence();
        for (int kk = 0; kk < 32; kk += 16) {
          tc::hw::wgmma_ss<tc::f16, 16, false, false>(&c[0], a.descriptor(0, kk), b.descriptor(0, kk), true);
        }
        tc::hw::wgmma_commit();
        y[thread] = 0.0f;
        tc::hw::wgmma_wait<0>();
        tc::hw::pin(c);
        """,
    )


def halves(build, engine):
    """Opens a pipeline, and returns the ops that fill a stage and those that use one."""
    pipeline, filled, full = ir.Pipeline("tiles", 3, engine), ir.Var("filled"), ir.Var("full")
    tile = build.alloc("tile", f32, (3, 8, 32), Scope.SHARED)
    barriers = [build.alloc("barriers", ir.u64, (2, 3), Scope.SHARED, offset=3072).whole()] if engine.is_bulk else []
    build.emit(ir.Open(pipeline, (tile.whole(),), tuple(barriers)))
    fetch = ir.Fetch(pipeline, array("x").window((BLOCK * 8, 0), (8, 32)), tile.whole()[filled], engine)
    use = ir.Store(array("y", (128,))[THREAD], tile[full, 0, 0].load())
    return (ir.Acquire(pipeline, filled), fetch, ir.Commit(pipeline)), (ir.Wait(pipeline, full), use), pipeline


def test_a_pipeline_of_cp_async_is_filled_by_every_thread():
    build = ir.Builder()
    filling, using, _ = halves(build, CP_ASYNC)
    build.emit(*filling, *using)
    cuda(
        lowered(build, target=AMPERE),
        """
        constexpr int kStages = 3;
        const tc::SharedTile<float, kStages, 8, 32> tile(smem::tile, "tile");
        tc::CopyPipeline<kStages> tiles;
        const int filled = tiles.acquire();
        const int i = thread / 8;
        const int j = thread % 8 * 4;
        tc::hw::cp_async<16>(&tile(filled, thread / 8, thread % 8 * 4), &x[(block * 8 + i) * 64 + j]);
        tiles.commit();
        const int full = tiles.wait();
        y[thread] = tile(full, 0, 0);
        """,
    )


def test_a_pipeline_of_tma_has_a_branch_for_each_role():
    build = ir.Builder()
    filling, using, pipeline = halves(build, TMA)
    build.emit(ir.Role("producer", 128, 32, filling), ir.Role("consumer", 0, 128, (*using, ir.Release(pipeline))))
    cuda(
        lowered(build, 128, producers=32),
        """
        constexpr int kLastThread = 159;  // fetches the tensor maps, while the first sets up barriers
        constexpr int kStages = 3;
        constexpr int kConsumerWarps = 4;
        constexpr int kProducerStart = 128;
        constexpr int kStageBytes = 1024;
        if (thread == kLastThread) tc::hw::tma_prefetch_map(x_map);
        const tc::SharedTile<float, kStages, 8, 32> tile(smem::tile, "tile");
        const tc::SharedTile<tc::u64, 2, 3> barriers(smem::barriers, "barriers");
        tc::TmaPipeline<kStages> tiles(&barriers(0, 0));
        if (thread == 0) tiles.init(kConsumerWarps);
        if (thread >= kProducerStart) {  // The producer.
          const int filled = tiles.acquire(kStageBytes);
          tiles.load(tile.address(filled, 0, 0), x_map, 0, block * 8);
          tiles.commit();
        } else {  // The consumer.
          const int full = tiles.wait();
          y[thread] = tile(full, 0, 0);
          tc::hw::fence_async_proxy();
          tiles.release();
        }
        """,
    )


def test_a_barrier_covers_just_its_thread_group_which_counts_from_zero():
    build, y = ir.Builder(), array("y", (128,))
    build.emit(ir.Role("pilot", 0, 32, (ir.Barrier(),)))
    build.emit(ir.Role("crew", 64, 64, (ir.Store(y[THREAD], ir.const(1.0)), ir.Barrier())), ir.Barrier())
    cuda(
        lowered(build, 128),
        """
        constexpr int kCrewStart = 64;
        constexpr int kGroupBarrier = 1;  // of threads 64 to 127
        constexpr int kGroupThreads = 64;
        constexpr int kPilotEnd = 32;
        constexpr tc::u32 kGroupLanes = 0xffffffff;
        if (thread >= kCrewStart) {  // The crew.
          const int rank = thread - kCrewStart;
          y[rank] = 1.0f;
          tc::hw::sync_named(kGroupBarrier, kGroupThreads);
        } else {
          if (thread < kPilotEnd) {  // The pilot.
            tc::hw::sync_warp(kGroupLanes);
          }
        }
        tc::hw::sync_block();
        """,
    )


def test_loops_over_whole_arrays_become_helpers_and_the_others_stay():
    build = ir.Builder()
    wide, twin, part = (build.alloc(name, f32, (4,), Scope.LOCAL) for name in ("wide", "twin", "part"))
    narrow = build.alloc("narrow", f16, (4,), Scope.LOCAL)
    for count, target, value in [
        (4, wide, lambda i: 0.0),
        (4, twin, lambda i: wide[i].load()),
        (4, narrow, lambda i: twin[i].load()),
        (3, part, lambda i: 0.0),
        (4, part, lambda i: wide[3 - i].load()),
    ]:
        with build.unrolled(count) as i:
            build.store(target[i], value(i))
    cuda(
        lowered(build),
        """
        float wide[4];
        float twin[4];
        float part[4];
        tc::f16 narrow[4];
        tc::fill(wide, 0.0f);
        tc::copy(twin, wide);
        for (int i = 0; i < 4; i += 2) tc::round_pair(&narrow[i], twin[i], twin[i + 1]);
        for (int i = 0; i < 3; ++i) part[i] = 0.0f;
        for (int i = 0; i < 4; ++i) part[i] = wide[3 - i];
        """,
    )


def test_a_sign_changes_by_its_bit_only_where_the_bits_can_be_seen():
    build, x, y = ir.Builder(), array("x", (64,)), array("y", (128,))
    negated = build.let(-x[THREAD].load(), "negated")
    build.store(y[THREAD], negated)
    build.store(y[THREAD + 64], ir.call("abs", negated) * 2.0)
    cuda(
        lowered(build),
        """
        const float negated = tc::flip_sign(x[thread]);
        y[thread] = negated;
        y[thread + 64] = tc::abs(negated) * 2.0f;
        """,
    )


def test_a_role_knows_how_far_its_own_threads_reach():
    build, x, y = ir.Builder(), array("x", (64,)), array("y", (64,))
    last = ir.Var("last")
    build.emit(ir.Role("consumer", 0, 64, (ir.Let(last, THREAD // 2 + 32), ir.Store(y[THREAD], x[last].load()))))
    (role,) = [op for op in lowered(build, producers=128).body if isinstance(op, ir.If)]
    assert not [call for call in ir.find(role.then, ir.Call) if call.name == "lt"]
