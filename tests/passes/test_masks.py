"""Which masks get a second version of their loop, and on which side."""

import pytest
from goldens import BLOCK, after, array, golden, kernel_of, remarks

from tilec import ir
from tilec.canonicalize.masks import skip_idle_masks

FILLER, LENGTH = ir.Var("filler", ir.f32), ir.Var("length")


def looped(body, steps=BLOCK + 1, shape=(64, 64), grid=(16,)):
    build = ir.Builder()
    s = build.alloc("s", ir.f32, shape, ir.Scope.FRAGMENT)
    with build.loop(steps, "k") as k, build.parallel(shape) as (i, j):
        body(build, s[i, j], BLOCK * 64 + i, k * 64 + j)
    return after(kernel_of(build, grid=grid), skip_idle_masks)


def masked(visible, filler=0.0, **options):
    def body(build, element, row, column):
        build.store(element, ir.select(visible(row, column), element.load(), filler))

    return looped(body, **options)


def branch_of(kernel):
    (branch,) = ir.find(kernel.body, ir.If)
    return branch


@pytest.mark.parametrize("filler", [-float("inf"), -1e3, 0.0, FILLER], ids=str)
def test_a_mask_is_tested_in_its_worst_corner_whatever_it_puts_in(filler):
    branch = branch_of(masked(lambda row, column: column <= row, filler))
    assert str(branch.condition) == "not(((k * 64 - block * 64) + 63) <= 0)"
    assert branch.otherwise == ()


def test_an_if_is_a_mask_too():
    def body(build, element, row, column):
        with build.when(column <= row):
            build.store(element, element.load() * 2.0)

    golden(looped(body), """
        alloc s: fragment float32[64, 64]
        for k in range(0, block + 1, 1)
          if not(((k * 64 - block * 64) + 63) <= 0)
            parallel i, j in 64x64
              if (k * 64 + j) <= (block * 64 + i)
                s[i, j] = s[i, j] * 2.0
          otherwise
            parallel i%1, j%1 in 64x64
              s[i%1, j%1] = s[i%1, j%1] * 2.0
    """)  # fmt: skip


@pytest.mark.parametrize("visible", [lambda row, column: column > row, lambda row, column: ir.call("eq", column, row)])
def test_the_likely_side_comes_from_the_loops_range(visible):
    (store,) = ir.find(branch_of(masked(visible)).otherwise, ir.Store)
    assert store.value == ir.const(0.0)


@pytest.mark.parametrize("length", [LENGTH, array("lengths", (16,), ir.i32)[BLOCK].load()], ids=["given", "loaded"])
def test_where_the_range_cannot_tell_the_side_with_more_work_is_likely(length):
    for visible in (lambda row, column: column < length, lambda row, column: column >= length):
        assert branch_of(masked(visible)).otherwise == ()


def test_corners_that_may_overflow_are_compared_in_64_bits():
    assert "int64(length)" in str(branch_of(masked(lambda row, column: column >= LENGTH)).condition)


@pytest.mark.parametrize("visible", [lambda row, column: column % 2 > 0, lambda row, column: column % 64 <= row % 64])
def test_a_mask_that_is_never_idle_stays_and_says_so(visible):
    kernel = masked(visible)
    assert not ir.find(kernel.body, ir.If)
    assert remarks(kernel) == [
        "this mask is never skipped, because its corners seldom show it to be the same for the whole tile"
    ]


def test_choices_by_data_and_small_tiles_are_left_alone():
    def relu(build, element, row, column):
        build.store(element, ir.select(element.load() > 0.0, element.load(), 0.0))

    for kernel in (looped(relu), masked(lambda row, column: column <= row, shape=(8, 8))):
        assert not ir.find(kernel.body, ir.If) and not kernel.remarks


@pytest.mark.parametrize("width", [10001, 10000])
def test_an_arrays_end_is_a_mask_where_its_rows_move_one_element_at_a_time(width):
    build, x = ir.Builder(), array("x", (4, width))
    tile = build.alloc("tile", ir.f32, (1024,), ir.Scope.FRAGMENT)
    with build.loop(10, "k") as k:
        build.copy(x.window((BLOCK, k * 1024), (1024,)), tile.whole())
    kernel = kernel_of(build)
    if width % 4 == 0:
        assert after(kernel, skip_idle_masks) is kernel
        return
    golden(after(kernel, skip_idle_masks), """
        alloc tile: fragment float32[1024]
        for k in range(0, 10, 1)
          if not((k * 1024 - 8978) < 0)
            parallel i in 1024
              tile[i] = x[block, k * 1024 + i]?
          otherwise
            parallel i%1 in 1024
              tile[i%1] = x[block, k * 1024 + i%1]
    """)  # fmt: skip
