"""The steps that raise a kernel to tile ops over plain axes. tests/kernels/test_spellings.py runs such kernels."""

import pytest
from goldens import BLOCK, after, array, golden, kernel_of, remarks

from tilec import ir
from tilec.canonicalize.axes import split_grid, straighten_axes
from tilec.canonicalize.copies import inline_gathers, raise_copies, stage_transposes
from tilec.canonicalize.flat_arrays import unflatten_arrays
from tilec.canonicalize.guards import drop_true_guards, turn_guards_into_limits
from tilec.canonicalize.loops import raise_serial_loops
from tilec.canonicalize.masks import skip_idle_masks
from tilec.canonicalize.peeling import hoist_first_fills
from tilec.canonicalize.threads import lift_threads, privatise_variables
from tilec.tiling.nesting import as_nests
from tilec.tiling.nests import as_tile_ops
from tilec.tiling.rewrites.rewrite import Draft
from tilec.tiling.rewrites.spread import SpreadLoops
from tilec.tiling.rewrites.unflatten import UnflattenGrid

M, N = ir.Var("m"), ir.Var("n")
X, Y, LONG, OUT = array("x"), array("y"), array("long", (4096,)), array("out", (4096,))


@pytest.fixture
def build():
    return ir.Builder()


def test_what_a_thread_keeps_across_a_tile_op_becomes_a_fragment(build):
    tile, total = (build.alloc(name, ir.f32, (size,), ir.Scope.FRAGMENT) for name, size in (("tile", 64), ("total", 1)))
    value = build.let(X[BLOCK, ir.THREAD].load(), "v")
    with build.parallel((64,), layout=ir.Layout.per_thread(64)) as (i,):
        build.store(tile[i], value)
    build.emit(ir.Reduce((tile.whole(),), (total[0],), (0,), ir.Combiner.of("add", ir.f32)))
    build.store(Y[BLOCK, ir.THREAD], value / total[0].load())
    with build.when(ir.call("eq", ir.THREAD, 0)):
        build.atomic("add", OUT[0], 1.0)
        build.blocks[-1][-1] = build.blocks[-1][-1].replace(result=None)
    golden(lift_threads(kernel_of(build)), """
        alloc tile: fragment float32[64]
        alloc total: fragment float32[1]
        alloc v: fragment float32[64]
        parallel t in 64
          let v%1 = x[block, t]?
          v[t] = v%1
          tile[t] = v%1
        reduce srcs=[tile], dsts=[total[0]], axes=[0], combiner=add
        parallel t%1 in 64
          y[block, t%1]? = v[t%1] / total[0]
          if t%1 == 0
            atomic kind='add', target=out[0]?, values=[1.0]
    """)  # fmt: skip


def test_a_stretch_ends_where_threads_meet_in_a_tile(build):
    tile = build.alloc("s", ir.f32, (64,), ir.Scope.SHARED)
    build.store(tile[ir.THREAD], X[BLOCK, ir.THREAD].load())
    build.store(Y[BLOCK, ir.THREAD], tile[63 - ir.THREAD].load())
    golden(lift_threads(kernel_of(build)), """
        alloc s: shared float32[64]
        parallel t in 64
          s[t] = x[block, t]?
        parallel t%1 in 64
          y[block, t%1]? = s[63 - t%1]
    """)  # fmt: skip


def test_threads_that_shuffle_stay_and_say_so(build):
    build.store(Y[BLOCK, ir.THREAD], build.evaluate("tc::hw::shuffle_xor", ir.f32, X[BLOCK, ir.THREAD].load(), 1))
    kernel = kernel_of(build)
    assert lift_threads(kernel).body == kernel.body
    assert "warp or debugging functions" in remarks(lift_threads(kernel))[0]


@pytest.mark.parametrize("is_reset", [True, False])
def test_a_variable_is_an_iterations_own_only_if_it_sets_it_first(build, is_reset):
    total = build.variable("total", ir.const(0.0))
    with build.parallel((64,)) as (i,):
        build.store(total, X[BLOCK, i].load() + (0.0 if is_reset else total.load()))
        build.store(Y[BLOCK, i], total.load())
    (loop,) = ir.find(privatise_variables(kernel_of(build)).body, ir.Parallel)
    assert len(ir.find(loop, ir.Alloc)) == is_reset


def test_guards_that_the_grid_decides_go(build):
    live = build.let(ir.call("min", N - BLOCK * 64, 64), "live")
    with build.parallel((64,)) as (i,), build.when(ir.call("and", i < live, BLOCK * 64 < N)):
        build.store(OUT[BLOCK * 64 + ir.call("min", i, live - 1)].unchecked(), 0.0)
    golden(drop_true_guards(kernel_of(build, grid=(ir.ceil_div(N, 64),)).replace(sizes=(N,))), """
        let live = min(n - block * 64, 64)
        parallel i in 64
          if (i + block * 64) < n
            out[block * 64 + i] = 0.0
    """)  # fmt: skip


def test_guards_become_the_ends_of_arrays_but_not_of_unchecked_ones(build):
    tile = build.alloc("s", ir.f32, (64,), ir.Scope.SHARED)
    with build.parallel((64,)) as (i,):
        build.store(tile[i], ir.select(BLOCK * 64 + i < N, LONG[BLOCK * 64 + i].load(), 0.0))
    for target in (Y[BLOCK * 32, ir.AXES[0]], X[BLOCK * 32, ir.AXES[0]].unchecked()):
        with build.parallel((64,)) as (i,), build.when(BLOCK * 32 < 64):
            build.store(ir.substitute(target, {ir.AXES[0]: i}), 1.0)
    kernel = turn_guards_into_limits(kernel_of(build))
    assert str(ir.find(kernel.body, ir.Load)[0].source.buffer.shape[0]) == "max(min(4096, n), 0)"
    golden(kernel, """
        alloc s: shared float32[64]
        parallel i in 64
          s[i] = long[block * 64 + i]?
        parallel i%1 in 64
          y[block * 32, i%1]? = 1.0
        parallel i%2 in 64
          if (block * 32) < 64
            x[block * 32, i%2] = 1.0
    """)  # fmt: skip


def test_a_guard_round_accesses_gets_a_version_for_interior_blocks(build):
    with build.parallel((256,)) as (i,), build.when(BLOCK * 256 + i < 1000):
        build.store(OUT[BLOCK * 256 + i].unchecked(), 0.0)
    golden(after(kernel_of(build), skip_idle_masks), """
        if not((block * 256 - 745) < 0)
          parallel i in 256
            if (block * 256 + i) < 1000
              out[block * 256 + i] = 0.0
        otherwise
          parallel i%1 in 256
            out[block * 256 + i%1] = 0.0
    """)  # fmt: skip


def test_independent_serial_loops_become_parallel_and_a_recurrence_stays(build):
    with build.loop(64, "j") as j:
        build.store(Y[BLOCK, j], X[BLOCK, j].load())
    with build.parallel((64,)) as (i,):
        scale = build.let(LONG[i].load(), "scale")
        with build.loop(8, "k") as k:
            build.store(OUT[i * 8 + k], scale)
        with build.loop(64, "k", start=1) as k:
            build.store(X[i, k], X[i, k - 1].load())
    golden(raise_serial_loops(kernel_of(build)), """
        parallel j in 64
          y[block, j]? = x[block, j]?
        alloc scale: fragment float32[64]
        parallel i in 64
          let scale%1 = long[i]?
          scale[i] = scale%1
        parallel i%1, k in 64x8
          out[i%1 * 8 + k]? = scale[i%1]
        parallel i%2 in 64
          for k%1 in range(1, 64, 1)
            x[i%2, k%1]? = x[i%2, k%1 - 1]?
    """)  # fmt: skip


def test_axes_are_fused_and_split_and_then_a_loop_is_two_copies(build):
    a, b = (build.alloc(name, ir.f32, (32, 16), ir.Scope.SHARED) for name in "ab")
    with build.parallel((128, 4)) as (t, k):
        e = build.let(k * 128 + t, "e")
        value = build.let(X[e // 16, BLOCK * 16 + e % 16].load(), "v")
        build.store(a[e // 16, e % 16], value)
        build.store(b[e // 16, e % 16], Y[e // 16, e % 16].load())
    golden(raise_copies(straighten_axes(kernel_of(build))), """
        alloc a: shared float32[32, 16]
        alloc b: shared float32[32, 16]
        copy src=x[_0, block * 16 + _1]:32x16?, dst=a
        copy src=y[_0, _1]:32x16?, dst=b
    """)  # fmt: skip


def test_a_row_that_is_masked_is_copied_from_outside_the_array(build):
    tile = build.alloc("s", ir.f32, (16, 64), ir.Scope.SHARED)
    end = build.let(array("ends", (4,), ir.i32)[0].load(), "end")
    with build.parallel(tile.shape) as (i, j):
        build.store(tile[i, j], ir.select(i < end, X[i, j].load(), 0.0))
    golden(raise_copies(kernel_of(build)), """
        alloc s: shared float32[16, 64]
        let end = ends[0]?
        copy src=x[select(_0 < end, _0, -1), _1]:16x64?, dst=s
    """)  # fmt: skip


def test_a_transposing_loop_goes_through_a_shared_tile(build):
    with build.parallel((32, 16)) as (i, j):
        build.store(Y[j, i], X[i, j].load() + LONG[j].load())
    golden(stage_transposes(kernel_of(build)), """
        alloc x_staged: shared float32[32, 16]
        parallel i, j in 32x16
          x_staged[i, j] = x[i, j]?
        parallel j%1, i%1 in 16x32
          y[j%1, i%1]? = x_staged[i%1, j%1] + long[j%1]?
    """)  # fmt: skip


def test_a_loop_that_starts_at_each_iterations_own_place_becomes_an_axis(build):
    with build.parallel((64,)) as (t,), build.loop(200, "j", start=t, step=64) as j:
        build.store(OUT[j], 0.0)
    golden(raise_serial_loops(kernel_of(build)), """
        parallel j, i in 4x64
          if i < (200 - j * 64)
            out[j * 64 + i]? = 0.0
    """)  # fmt: skip


def test_a_gather_loads_its_row_number_in_place(build):
    with build.parallel((64, 64)) as (i, j):
        build.store(Y[i, j], X[build.let(array("ids", (64,), ir.i32)[i].load(), "row"), j].load())
    golden(inline_gathers(kernel_of(build)), """
        parallel i, j in 64x64
          y[i, j]? = x[ids[i]?, j]?
    """)  # fmt: skip


@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_flat_array_is_a_matrix_only_if_every_index_stays_in_its_row(build, is_guarded):
    flat = array("flat", (M * N,)).replace(strides=(ir.const(1),))
    with build.parallel((64,)) as (j,), build.when(j < N if is_guarded else ir.TRUE):
        build.store(flat[BLOCK * N + j], 0.0)
    kernel = unflatten_arrays(kernel_of(build))
    (store,) = ir.find(kernel.body, ir.Store)
    assert str(store.target) == ("flat[block, i]?" if is_guarded else "flat[block * n + i]?")
    assert [*map(str, kernel.requires)] == ["n > 0"] * is_guarded


def test_a_block_index_that_is_only_divided_is_two(build):
    build.store(Y[BLOCK // 6, BLOCK % 6], 0.0)
    kernel = split_grid(kernel_of(build, grid=(30,)))
    assert [*map(str, kernel.grid)] == ["6", "5"]
    golden(kernel, "y[block_y, block_x]? = 0.0")


@pytest.mark.parametrize("is_set", [False, True])
def test_a_first_iteration_that_clears_becomes_a_fill(build, is_set):
    a, c = build.alloc("a", ir.f32, (64, 64), ir.Scope.SHARED), build.alloc("c", ir.f32, (64, 64), ir.Scope.FRAGMENT)
    if is_set:
        build.copy(X.whole(), c.whole())
    with build.loop(N, "k") as k:
        build.emit(ir.Gemm(a.whole(), a.whole(), c.whole(), k > 0))
    *_, fill, loop = hoist_first_fills(kernel_of(build)).body
    assert loop.body[0].accumulate == ir.TRUE
    assert ir.show((fill,)).splitlines()[0] == ("if 0 < n" if is_set else "parallel i, j in 64x64")


def rewritten(rewrite, kernel):
    return as_tile_ops(rewrite.apply(Draft(as_nests(kernel))).kernel)


def test_a_sum_of_each_threads_own_is_spread_over_the_block(build):
    with build.parallel((64,)) as (i,):
        total = build.variable("total", ir.const(0.0))
        with build.loop(128, "k") as k:
            build.store(total, total.load() + array("x", (64, 128))[i, k].load())
        build.store(OUT[i], total.load())
    golden(rewritten(SpreadLoops(0, 4), kernel_of(build)), """
        alloc total: fragment float32[64]
        parallel i in 64
          total[i] = 0.0
        alloc total_terms: fragment float32[64, 64]
        parallel i%1, j in 64x64
          total_terms[i%1, j] = 0.0
        for chunk in range(0, 2, 1)
          parallel i%2, k in 64x64
            total_terms[i%2, k] = total_terms[i%2, k] + x[i%2, chunk * 64 + k]?
        alloc total_part: fragment float32[64]
        reduce srcs=[total_terms], dsts=[total_part], axes=[1], combiner=add
        parallel i%3 in 64
          total[i%3] = total[i%3] + total_part[i%3]
        copy src=total, dst=out[_0]:64?
    """)  # fmt: skip


def test_a_decaying_sum_is_not_spread(build):
    with build.parallel((64,)) as (i,):
        total = build.variable("total", ir.const(0.0))
        with build.loop(64, "k") as k:
            build.store(total, total.load() * 0.5 + X[i, k].load())
        build.store(OUT[i], total.load())
    assert not list(SpreadLoops.choices(as_nests(kernel_of(build))))


def test_a_flat_launch_gets_rows_and_columns(build):
    with build.parallel((64,)) as (t,), build.when((position := BLOCK * 64 + t) < M * N):
        build.store(Y[position // N, position % N].unchecked(), 0.0)
    kernel = rewritten(UnflattenGrid(0, 32), kernel_of(build, grid=(ir.ceil_div(M * N, 64),)))
    assert [*map(str, kernel.grid)] == ["(n + 31) // 32", "(m + 1) // 2"]
    golden(kernel, """
        parallel i, j in 2x32
          if ((block_y * 2 + i) < m) and ((block * 32 + j) < n)
            y[block_y * 2 + i, block * 32 + j] = 0.0
    """)  # fmt: skip
