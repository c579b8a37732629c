"""What becomes of accesses that are interleaved, narrow or misaligned, each on a few lines of IR."""

# ruff: noqa: E501
import pytest
from gemm_kernels import stages_of
from goldens import AMPERE, BLOCK, HOPPER, after, array, golden, kernel_of, remarks
from test_lower import cuda, loop, lowered

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.windows import windows_of
from tilec.passes.layout.exposure import expose_accesses
from tilec.passes.layout.inference import ANY_ORDER, infer_layouts
from tilec.passes.layout.striping import striped
from tilec.tiling.nesting import as_nests
from tilec.tiling.nests import as_tile_ops
from tilec.tiling.rewrites.operands import Repack, TransposeGemm
from tilec.tiling.rewrites.rewrite import Draft


@pytest.mark.parametrize(
    ("shape", "indices", "vectors"),
    [
        ((512,), lambda j: [2 * j, 2 * j + 1], [{0: 4, 4: 4}]),
        ((64, 3), lambda j: [(j, 0), (j, 1), (j, 2)], [{0: 4, 4: 4, 8: 4}]),
        ((512,), lambda j: [j // 2], [{0: 2}]),
        ((512,), lambda j: [j - 1, j + 1], [{-1: 1, 0: 4, 4: 1}]),
        ((512,), lambda j: [j, j + 64], [{0: 4}, {64: 4}]),
        ((512,), lambda j: [2 * j], [{0: 1, 2: 1, 4: 1, 6: 1}]),
        ((64, 2), lambda j: [(j, 1), (j, 2)], [{1: 1, 3: 1, 5: 1, 7: 1}]),  # padding is not the next row's first
    ],
)
def test_windows_are_covered_by_aligned_vectors(shape, indices, vectors):
    x, j = array("x", shape), ir.Var("j")
    windows = windows_of((x[index] for index in indices(j)), j, 4, Facts().within([j], [64]))
    assert [window.vectors for window in windows] == vectors


@pytest.mark.parametrize("taps", [2, 100])
def test_a_short_sum_in_an_array_is_unrolled_and_stored_once(taps):
    build, x, y = ir.Builder(), array("x", (200, 64)), array("y")
    with build.parallel((64, 64), ("i", "j")) as (i, j):
        build.store(y[i, j], 0.0)
        with build.loop(taps, "k") as k:
            build.store(y[i, j], y[i, j].load() + x[i + k, j].load())
    kernel = kernel_of(build)
    unrolled = """
        parallel i, j in 64x64
          let new_y = 0.0
          let new_y%1 = new_y + x[i, j]?
          y[i, j]? = new_y%1 + x[i + 1, j]?
        """
    golden(after(kernel, expose_accesses), unrolled if taps == 2 else ir.show(kernel.body))


def test_a_thread_takes_neighbouring_rows_that_share_their_loads():
    build, x, y = ir.Builder(), array("x", (17, 64)), array("y", (16, 64))
    with build.parallel((16, 64)) as (i, j):
        build.store(y[i, j], x[i, j].load() + x[i + 1, j].load())
    (laid_out,) = after(kernel_of(build), infer_layouts).body
    assert list(laid_out.layout.registers) == [ir.Digit(4, 1, 1), ir.Digit(4, 0, 1)]


def test_loads_in_place_go_before_the_stores():
    build, x = ir.Builder(), array("x", (4, 255))
    with loop(build, (256,), vector=1) as (j,):
        build.store(x[BLOCK, j], x[BLOCK, j].load() * 2.0)
    cuda(
        lowered(build),
        """
        float x_early[4];
        for (int m = 0; m < 4; ++m) {
          const int i = m * 64 + thread;
          x_early[m] = i < 255 ? x[block * 255 + i] : 0.0f;
        }
        for (int m = 0; m < 4; ++m) {
          const int i = m * 64 + thread;
          if (i < 255) x[block * 255 + i] = x_early[m] * 2.0f;
        }
        """,
    )


def test_packed_fields_are_loaded_once_and_converted_in_pairs():
    build, q, y = ir.Builder(), array("q", (256,), ir.u8), array("y", (512,), ir.f16)
    with loop(build, (512,), vector=8) as (j,):
        field = ir.cast(q[j // 2].load(), ir.i32) >> (j % 2 * 4) & 15
        build.store(y[j], ir.cast(field - 8, ir.f16))
    cuda(
        lowered(build),
        """
        const int i = thread * 8;
        tc::u8 q_vec4[4];
        tc::f16 y_vec8[8];
        tc::load<4>(&q_vec4[0], &q[i / 2]);
        for (int e = 0; e < 8; e += 2) {
          const tc::u32 fields = tc::field_pair<tc::f16, 15, -8>(int(q_vec4[e / 2]), e % 2 * 4, int(q_vec4[(e + 1) / 2]),
              (e + 1) % 2 * 4);
          tc::set_pair(&y_vec8[e], fields);
        }
        tc::store<8>(&y[i], &y_vec8[0]);
        """,
    )


def test_a_vector_is_divided_at_once_only_by_a_common_divisor():
    build, x, y = ir.Builder(), array("x", (256,)), array("y", (256,))
    scale = build.let(x[0].load(), "scale")
    with loop(build, (256,)) as (j,):
        build.store(y[j], x[j].load() / scale + scale / x[j].load())
    cuda(
        lowered(build),
        """
        const float scale = x[0];
        const int i = thread * 4;
        float x_vec4[4];
        float y_vec4[4];
        tc::load<4>(&x_vec4[0], &x[i]);
        float quotients[4];
        tc::copy(quotients, x_vec4);
        tc::divide(quotients, scale);
        for (int e = 0; e < 4; ++e) y_vec4[e] = quotients[e] + scale / x_vec4[e];
        tc::store<4>(&y[i], &y_vec4[0]);
        """,
    )


@pytest.mark.parametrize(("pitch", "any_order", "run"), [(1024, True, 4), (1025, True, 1), (1025, False, 4)])
def test_misaligned_rows_narrow_a_layout_unless_a_sum_must_keep_its_order(pitch, any_order, run):
    build, x = ir.Builder(), array("x", (4, pitch))
    row, total = (build.alloc(*named, ir.Scope.FRAGMENT) for named in (("row", ir.f32, (1024,)), ("total", ir.f32, ())))
    with build.parallel((1024,)) as (j,):
        build.store(row[j], x[BLOCK, j].load())
    build.emit(ir.Reduce((row.whole(),), (total.whole(),), (0,), ir.Combiner.of("add", ir.f32)))
    kernel = after(kernel_of(build).replace(annotations={ANY_ORDER: any_order}), infer_layouts)
    assert ir.find(kernel.body, ir.Parallel)[0].layout == striped((1024,), 64, run)


def product(depth=128, columns=64, unpacks=False):
    build, x, y = ir.Builder(), array("x", (64, depth), ir.f16), array("y", (64, columns), ir.f16)
    weights = array("weights", (64, 128), ir.u8 if unpacks else ir.f16)
    a, b = (build.alloc(name, ir.f16, (rows, 64), ir.Scope.SHARED) for name, rows in (("a", 16), ("b", 64)))
    c = build.alloc("c", ir.f32, (16, 64), ir.Scope.FRAGMENT)
    with build.loop(2, "k") as k:
        build.copy(x.window((BLOCK * 16, k * 64), a.shape), a.whole())
        build.copy(weights.window((0, k * 64), b.shape), b.whole())
        build.emit(ir.Gemm(a.whole(), b.whole().T, c.whole()))
    build.copy(c.whole(), y.window((BLOCK * 16, 0), c.shape))
    return kernel_of(build, 128)


def test_only_a_misaligned_operand_is_repacked():
    nested = as_nests(product(depth=127))
    assert list(Repack.choices(nested)) == [(0, (1,))]
    draft = Repack(0, 1).apply(Draft(nested))
    assert [workspace.shape for workspace in draft.workspaces] == [(64, 128)] and not draft.regroups
    golden(
        as_tile_ops(*draft.before),
        """
        copy src=x[row * 64 + _0, column * 64 + _1]:64x64?, dst=x_packed[row * 64 + _0, column * 64 + _1]:64x64?
        """,
    )
    assert "x" not in [access.buffer.name for access in ir.accesses_in(draft.kernel.body)]


def test_only_a_computed_operand_moves_to_the_left():
    assert not list(TransposeGemm.choices(as_nests(product())))
    golden(
        as_tile_ops(TransposeGemm(0, 1).apply(Draft(as_nests(product(unpacks=True)))).kernel),
        """
        alloc c: fragment float32[64, 16]
        for k in range(0, 2, 1)
          alloc a: shared float16[16, 64]
          alloc b: fragment float16[64, 64]
          copy src=x[block * 16 + _0, k * 64 + _1]:16x64?, dst=a
          copy src=weights[_0, k * 64 + _1]:64x64?, dst=b
          gemm a=b, b=a[_1, _0]:64x16, c=c
        copy src=c[_1, _0]:16x64, dst=y[block * 16 + _0, _1]:16x64?
        """,
    )


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
def test_a_result_with_odd_rows_is_stored_by_its_warps(target):
    kernel = stages_of(product(columns=63), target)["stage_stores"]
    (store,) = ir.find(kernel.body, ir.StagedStore)
    assert not store.by_tma and store.staging.shape == (4, 8, 16 + 8)
    assert any("`y` is not stored by TMA" in text for text in remarks(kernel)) == (target is HOPPER)
