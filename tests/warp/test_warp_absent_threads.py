"""Flat launches in which some threads are not at a tile op: they lie past the grid's end, or took another way."""

from unittest.mock import Mock

import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import TilecError
from tilec.runtime.cuda.libcuda import CudaError

B = 8
UNTOUCHED = -77.0
VALUES = np.float32([5, -3, 9, 2, 7, 4, -6, 8, -4, -9, -2, 1, 3, 6, -1, -5])


def run(kernel, threads, outputs, *scalars, x=VALUES, seed=None):
    """The kernel's output, and with a seed the gradient of its input too."""
    given = wp.array(x, dtype=float, requires_grad=seed is not None)
    out = wp.full(outputs, UNTOUCHED, dtype=float, requires_grad=seed is not None)
    with wp.Tape() as tape:
        wp.launch(kernel, dim=threads, inputs=[given, out, *scalars], block_dim=B)
    if seed is None:
        return out.numpy()
    result = out.numpy().copy()
    tape.backward(grads={out: wp.array(np.broadcast_to(np.float32(seed), out.shape).copy())})
    return result, given.grad.numpy()


def padded(values, length=B):
    return [*values, *[UNTOUCHED] * (length - len(values))]


@wp.func
def larger(a: float, b: float):
    return wp.max(a, b)


@wp.func
def plus_one(a: float):
    return a + 1.0


def test_reductions_and_scans_pass_over_missing_threads():
    @wp.kernel
    def fold(x: wp.array[float], out: wp.array2d[float]):
        t = wp.tile(x[wp.tid() + 8])
        wp.tile_store(out[0], wp.tile_max(t), 0)
        wp.tile_store(out[0], wp.tile_min(-t), 1)
        wp.tile_store(out[0], wp.tile_astype(wp.tile_argmax(t), float), 2)
        wp.tile_store(out[0], wp.tile_reduce(larger, t), 3)
        wp.tile_store(out[0], wp.tile_reduce(wp.mul, t), 4)
        wp.tile_store(out[0], wp.tile_sum(wp.tile_map(plus_one, t)), 5)
        wp.tile_store(out[0], wp.tile_dot(t + wp.tile_ones(B), wp.tile_ones(B)), 6)
        wp.tile_store(out[0], wp.tile_sum(wp.tile_broadcast(t, (3, B))), 7)
        wp.tile_store(out[1], wp.tile_scan_inclusive(t))
        wp.tile_store(out[2], wp.tile_scan_exclusive(t))
        wp.tile_store(out[3], wp.tile_scan_max_inclusive(t[::-1]))
        wp.tile_store(out[4], wp.tile_max(wp.tile_reshape(t, (4, 2)), axis=1))

    assert run(fold, 3, (5, B)).tolist() == [
        [-2, 2, 2, -2, -72, -12, -12, -45],
        padded([-4, -13, -15]),
        padded([0, -4, -13]),
        padded([-2, -2, -2])[::-1],
        padded([-4, -2]),
    ]


def test_loaded_constant_and_reduced_tiles_stay_whole():
    @wp.kernel
    def whole(x: wp.array[float], out: wp.array2d[float]):
        i = wp.tid()
        loaded, own = wp.tile_load(x, B), wp.tile(wp.vec3(x[i], 1.0, 2.0))
        wp.tile_store(out[0], loaded * x[i // B])
        wp.tile_store(out[1], wp.tile_scan_inclusive(wp.tile_ones(B)))
        wp.tile_store(out[2], wp.tile_sum(own, axis=1))
        wp.tile_store(out[3], wp.tile_sum(own, axis=0))
        wp.tile_store(out[4], loaded if x[0] > 0.0 else own[0])
        wp.tile_store(out[5], loaded * x[i])
        wp.tile_store(out[6], wp.tile_randf(B, wp.rand_init(1), 1.0, 2.0))

    out = run(whole, 2, (7, B))
    assert out[:6].tolist() == [
        list(VALUES[:B] * 5),
        list(range(1, B + 1)),
        padded([2, 2, 4]),
        padded([8, 0]),
        list(VALUES[:B]),
        padded([25, 9]),
    ]
    assert out[6].min() >= 1


def test_a_factor_that_the_whole_block_would_share_leaves_no_gaps():
    @wp.kernel
    def scale(x: wp.array[float], out: wp.array2d[float], size: int):
        i = wp.tid()
        factor = x[i // size] + float(i // size)
        wp.tile_store(out[i // B], wp.tile_ones(B) * factor)

    out, gradient = run(scale, B + 1, (2, B), B, seed=1)
    assert (out.tolist(), gradient[:3].tolist()) == ([[5] * B, [-2] * B], [B, B, 0])
    assert run(scale, B + 1, (2, B), 4)[1].tolist() == padded([11])


def test_a_shared_factor_may_come_from_a_variable_or_from_an_array_that_is_written():
    @wp.kernel
    def scale(x: wp.array[float], out: wp.array2d[float], size: int):
        i = wp.tid()
        factor = x[i // size]
        if factor < 0.0:
            factor *= 2.0
        wp.tile_store(out[i // B], wp.tile_ones(B) * factor)

    @wp.kernel
    def by_its_output(x: wp.array[float], out: wp.array[float]):
        wp.tile_store(out, wp.tile_ones(B) * out[B])
        out[B + 1] = 0.0

    out, gradient = run(scale, B + 3, (2, B), B, seed=1)
    assert (out.tolist(), gradient[:3].tolist()) == ([[5] * B, [-6] * B], [B, 2 * B, 0])
    assert run(scale, B + 2, (2, B), 2)[1].tolist() == padded([7, 7])
    out = wp.array(np.arange(B + 2), dtype=float)
    wp.launch(by_its_output, dim=3, inputs=[out[:0], out], block_dim=B)
    assert out.list() == [B] * (B + 1) + [0]


def test_some_threads_may_take_their_own_elements_of_an_earlier_tile():
    @wp.kernel
    def first_sums(x: wp.array[float], out: wp.array[float], n: int):
        i = wp.tid()
        sums = wp.tile_scan_inclusive(wp.tile(x[i]))
        if i < n:
            out[i] = wp.untile(sums)

    out, gradient = run(first_sums, B - 1, B, 3, seed=1)
    assert (out.tolist(), gradient[:4].tolist()) == (padded([5, 2, 11]), [3, 2, 1, 0])


def test_gaps_follow_a_tile_through_views_functions_and_loops():
    @wp.func
    def doubled(t: wp.tile[float, B]):
        return t * 2.0

    @wp.kernel
    def carry(x: wp.array[float], out: wp.array2d[float], passes: int):
        i = wp.tid()
        t, total = wp.tile_ones(B), wp.tile_zeros(B)
        for _ in range(passes):
            t = doubled(t) + wp.tile(x[i])
            total += t
        wp.tile_store(out[0], t)
        wp.tile_atomic_add(out[1], total)
        pairs = wp.tile_transpose(wp.tile(wp.vec2(x[i], 1.0)))
        wp.tile_store(out, pairs[:4], (2, 0))
        wp.tile_store(out[2], wp.tile_load_indexed(x, wp.tile(2 - i), B)[:4], 4)
        wp.tile_store(out[3], wp.tile_from_thread(1, x[i], 2), 4)
        wp.tile_store(out[3], wp.tile_from_thread(1, x[i], 3), 5)

    out = run(carry, 3, (6, B), 2)
    assert out[:2].tolist() == [padded([19, -5, 31]), padded(np.float32([26, -6, 42]) + UNTOUCHED)]
    assert out[2:, :2].tolist() == [[5, 1], [-3, 1], [9, 1], [UNTOUCHED] * 2]
    assert out[2:4, 4:].tolist() == [padded([9, -3, 5], 4), padded([9], 4)]
    assert run(carry, 3, (6, B), 0)[0].tolist() == [1] * B


def test_a_sort_moves_only_the_elements_that_exist():
    @wp.kernel
    def sort(x: wp.array[float], out: wp.array2d[float]):
        i = wp.tid()
        if i % 3 == 1:
            return
        keys, values = wp.tile(x[i]), wp.tile_arange(B)
        wp.tile_sort(keys, values)
        out[0, i] = wp.untile(keys)
        wp.tile_store(out[1], values)

    x = np.float32([np.inf, 0, 3, np.nan, 0, -1, 2, 0])
    out, gradient = run(sort, 7, (2, B), x=x, seed=np.arange(1, B + 1))
    np.testing.assert_array_equal(out[0], [-1, UNTOUCHED, 2, 3, UNTOUCHED, np.inf, np.nan, UNTOUCHED])
    assert (out[1].tolist(), gradient.tolist()) == ([5, 1, 6, 2, 4, 0, 3, 7], [6, 0, 4, 7, 0, 1, 3, 0])


def test_products_and_solves_leave_out_missing_rows_and_columns():
    @wp.kernel
    def algebra(x: wp.array[float], out: wp.array2d[float]):
        i = wp.tid()
        points = wp.tile(wp.vec2(x[i], 1.0))
        wp.tile_store(out, wp.tile_matmul(points, wp.tile_transpose(points)))
        weights = wp.tile_reshape(wp.tile_load(x, B), (B, 1))
        wp.tile_store(out, wp.tile_matmul(points, weights), (0, 2))
        gram = wp.tile_diag_add(wp.tile_matmul(wp.tile_transpose(points), points), wp.tile_ones(B))
        wp.tile_store(out[2], wp.tile_cholesky_solve(wp.tile_cholesky(gram), wp.tile_ones(B)))
        wp.tile_store(out[3], wp.tile_min(gram, axis=1))

    out = run(algebra, 3, (4, B), x=np.float32([1, 2, 3, *[np.nan] * 5]))
    gram = np.outer([1, 2, 3], [1, 2, 3]) + 1 + np.eye(3)
    assert out[:2, :3].tolist() == [[14, 6, 14], [6, 3, 6]]
    np.testing.assert_allclose(out[2:], [padded(np.linalg.solve(gram, np.ones(3))), padded(gram.min(1))], atol=1e-5)


def test_gradients_count_only_the_threads_that_are_there():
    @wp.kernel
    def centre(x: wp.array[float], out: wp.array[float], n: int):
        i = wp.tid()
        if i == 0 or i >= n:
            return
        t = wp.tile(x[i])
        shifted = t - wp.tile_broadcast(wp.tile_max(t), B)
        out[i] = wp.untile(shifted) + wp.tile_sum(shifted * x[0])[0]

    out, gradient = run(centre, 13, 16, 11, seed=1)
    expected, slopes = np.full(16, UNTOUCHED), np.zeros(16)
    for part in (slice(1, 8), slice(8, 11)):
        shifted = VALUES[part] - VALUES[part].max()
        expected[part], count = shifted + shifted.sum() * VALUES[0], len(shifted)
        slopes[part] = (1 + count * VALUES[0]) * (1 - count * (shifted == 0))
        slopes[0] += count * shifted.sum()
    assert (out.tolist(), gradient.tolist()) == (expected.tolist(), slopes.tolist())


def test_written_and_inline_gradients_see_the_gaps():
    @wp.func
    def shifted(t: wp.tile[float, B]):
        return t + wp.tile_ones(B)

    @wp.func_grad(shifted)
    def _(t: wp.tile[float, B], adj: wp.tile[float, B]):
        wp.adjoint[t] += wp.tile_broadcast(wp.tile_sum(adj), B)

    @wp.func
    def greatest(t: wp.tile[float, B]):
        return wp.tile_max(t)[0]

    @wp.kernel
    def written(x: wp.array[float], out: wp.array[float]):
        wp.tile_store(out, wp.tile_sum(shifted(wp.tile(x[wp.tid()]))))

    @wp.kernel
    def inline(x: wp.array[float], out: wp.array[float]):
        wp.tile_store(out, wp.grad(greatest)(wp.tile(x[wp.tid() + 8])))

    out, gradient = run(written, 3, 1, seed=1)
    assert (out.tolist(), gradient[:4].tolist()) == ([14], [3, 3, 3, 0])
    assert run(inline, 3, B).tolist() == padded([0, 0, 3])


def test_threads_leave_loops_and_branches_one_by_one():
    @wp.kernel
    def strided(x: wp.array[float], out: wp.array[float], n: int):
        i = wp.tid()
        best = -100.0
        for j in range(i, n, B):
            best = wp.max(best, wp.tile_max(wp.tile(x[j]))[0] + float(j // B) * 20.0)
        if x[i] > 4.0:
            best += wp.tile_sum(wp.tile(1000.0))[0]
        out[i] = best

    @wp.kernel
    def countdown(x: wp.array[float], out: wp.array[float]):
        i = wp.tid()
        left, company = x[i], 0.0
        while left > 0.0:
            company += wp.tile_sum(wp.tile(1.0))[0]
            left -= 2.0
        out[i] = company

    out, gradient = run(strided, B, B, 11, seed=1)
    assert out.tolist() == [4018, 18, 4018, 9, 4009, 9, 9, 4009]
    assert gradient.tolist() == [0, 0, 5, *[0] * 7, 3, *[0] * 5]
    passes = np.ceil(VALUES[:7] / 2).clip(0)
    assert run(countdown, 7, B).tolist() == padded([np.minimum(passes, own).sum() for own in passes])


def test_one_thread_may_store_what_all_have_reduced():
    @wp.kernel
    def lead(x: wp.array[float], out: wp.array[float]):
        sums = wp.tile_sum(wp.tile(wp.vec2(x[wp.tid()], 1.0)), axis=1)
        if wp.tid() == 1:
            wp.tile_store(out, sums)

    assert run(lead, 3, 2).tolist() == [11, 3]


def test_a_missing_thread_takes_no_work_from_a_queue():
    @wp.kernel
    def drain(x: wp.array[float], out: wp.array[float], taken: wp.array[int]):
        total = 0.0
        job = wp.atomic_add(taken, 0, 1)
        while job < x.shape[0]:
            total += x[job]
            job = wp.atomic_add(taken, 0, 1)
        stack = wp.tile_stack(B, float)
        wp.tile_stack_push(stack, total, True)
        wp.tile_store(out, wp.tile_sum(wp.tile(total)))
        out[1] = float(wp.tile_stack_count(stack))

    assert run(drain, 3, 2, wp.zeros(1, dtype=int)).tolist() == [VALUES.sum(), 3]


@wp.kernel
def row_sums(x: wp.array[float], out: wp.array[float], rows: wp.array[int]):
    i, _ = wp.tid()
    total = wp.tile_zeros(2)
    for k in range(rows[i]):
        total += wp.tile_load(x, 2, offset=rows[i] + 2 * k)
    if rows[i] > 2:
        total = total * 2.0
    wp.tile_store(out, total, offset=2 * i)


def test_values_that_threads_share_in_fact_are_accepted():
    out, gradient = run(row_sums, (2, 2 * B), 4, wp.array([1, 3], dtype=int), seed=1)
    assert (out.tolist(), gradient[:10].tolist()) == ([-3, 9, 28, -6], [0, 1, 1, 2, 2, 2, 2, 2, 2, 0])


def test_what_is_sure_to_differ_is_refused_before_the_launch():
    @wp.kernel
    def per_row(x: wp.array[float], out: wp.array[float]):
        row = wp.tid()
        wp.tile_store(out, wp.tile_sum(wp.tile_load(x, 4, 4 * row)), row)

    @wp.kernel
    def some_double(x: wp.array[float], out: wp.array[float]):
        t = wp.tile_load(x, B)
        if wp.tid() < 2:
            t = t * 2.0
        wp.tile_store(out, t)

    assert run(per_row, 1, 2).tolist() == [13, UNTOUCHED]
    with pytest.raises(TilecError, match=r"(?s)different offsets.*wp.tile_load.*launch_tiled"):
        run(per_row, 2, 2)
    with pytest.raises(TilecError, match=r"(?s)disagree here.*wp.tid\(\) < 2"):
        run(some_double, B, B)


def test_what_turns_out_to_differ_stops_the_launch(capfd):
    @wp.kernel
    def lookup(x: wp.array[float], out: wp.array[float]):
        wp.tile_store(out, wp.tile_load(x, 1, int(x[wp.tid()])))

    with wp.ScopedDevice("cpu"), pytest.raises(TilecError, match="tile_load"):  # a trap ends a GPU's context
        run(lookup, 2, 1)
    assert "different offsets" in capfd.readouterr().out


def test_a_gpus_trap_in_the_first_launch_is_reported_at_its_line(monkeypatch):
    @wp.kernel
    def lookup(x: wp.array[float], out: wp.array[float], row: int):
        wp.tile_store(out, wp.tile_load(x, 1, row * wp.tid()))

    trap = CudaError.__new__(CudaError)  # with no driver to ask for its text
    trap.status = 719
    with monkeypatch.context() as patch:
        patch.setattr(type(wp.get_device().native), "synchronize", Mock(side_effect=[None, trap]))
        with pytest.raises(TilecError, match=r"(?s)different offsets.*wp.tile_load"):
            run(lookup, 2, 1, 0)
    assert run(lookup, 2, 1, 0).tolist() == [5]
