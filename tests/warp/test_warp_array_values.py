"""Arrays as values: in variables and fields, chosen at run time, a thread's own, indexed, and at an address."""

from typing import Any

import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import CompileError, UnsupportedError

N = 6


def floats(*shape, start=1.0):
    return wp.array(start + np.arange(np.prod(shape)).reshape(shape), dtype=float, requires_grad=True)


def gradients(kernel, dim, inputs, out):
    with wp.Tape() as tape:
        wp.launch(kernel, dim=dim, inputs=[*inputs, out])
    tape.backward(grads={out: wp.ones_like(out)})


@wp.struct
class Curve:
    scale: float
    points: wp.array[float]
    weights: wp.array[float]


@wp.struct
class Pair:
    first: Curve
    count: int


@wp.func
def curve_of(table: wp.array2d[float], row: int, weights: wp.array[float]):
    curve = Curve()
    curve.scale = 2.0
    curve.points = table[row]
    if row % 2 == 0:
        curve.weights = weights
        return curve
    curve.scale = 3.0
    return curve


def test_a_struct_holds_rows_and_absent_arrays_and_passes_gradients():
    @wp.kernel
    def weigh(table: wp.array2d[float], weights: wp.array[float], out: wp.array2d[float]):
        i = wp.tid()
        pair = Pair()
        pair.first = curve_of(table, i, weights)
        for k in range(pair.first.points.shape[0]):
            pair.count += 1
            weight = pair.first.weights[k] if wp.where(pair.first.weights, True, False) else 1.0
            out[i, 0] += pair.first.scale * weight * pair.first.points[k]
        out[i, 1] = float(pair.count + 10 * len(pair.first.weights) + pair.first.weights.shape[1])

    table, weights, out = floats(4, 3), floats(3), wp.zeros((4, 2), requires_grad=True)
    gradients(weigh, 4, [table, weights], out)
    factors = np.array([[2, 4, 6], [3, 3, 3]] * 2)
    assert out.numpy().T.tolist() == [(factors * table.numpy()).sum(1).tolist(), [33, 3, 33, 3]]
    np.testing.assert_array_equal(table.grad.numpy(), factors)
    np.testing.assert_array_equal(weights.grad.numpy(), 2 * table.numpy()[::2].sum(0))


def test_a_chosen_array_is_read_written_and_differentiated():
    @wp.kernel
    def pick(a: wp.array[float], b: wp.array2d[float], counts: wp.array2d[int], out: wp.array[float]):
        i = wp.tid()
        source = a
        if i % 3 == 1:
            source = b[1]
        elif i % 3 == 2:
            source = b[0, ::-1]
        curve = wp.where(i < 3, Curve(1.0, source, a), Curve(2.0, source[1:], a))
        out[i] = curve.scale * curve.points[0] * source[-1]
        tally = counts[0] if i < 2 else counts[:, 1]
        wp.atomic_add(tally, 1, source.shape[0])

    a, b, counts, out = floats(2), floats(2, 3, start=3), wp.zeros((2, 2), dtype=int), wp.zeros(N, requires_grad=True)
    gradients(pick, N, [a, b, counts], out)
    assert out.numpy().tolist() == [1 * 2, 6 * 8, 5 * 3, 2 * 2 * 2, 2 * 7 * 8, 2 * 4 * 3]
    assert counts.numpy().tolist() == [[0, 5], [0, 11]]
    assert a.grad.numpy().tolist() == [2, 1 + 8]
    assert b.grad.numpy().tolist() == [[5 + 8, 6, 3], [8, 16, 6 + 14]]


@pytest.mark.parametrize("steps", [0, 3])
def test_arrays_swap_in_a_loop(steps):
    @wp.kernel
    def double(a: wp.array[float], b: wp.array[float], steps: int, out: wp.array[float]):
        front, back = a, b
        mine, other = wp.zeros(2, dtype=float), wp.zeros(2, dtype=float)
        for _ in range(steps):
            wp.tile_store(back, wp.tile_load(front, shape=N) * 2.0)
            front, back = back, front
            other[0] = mine[0] + 1.0
            mine, other = other, mine
        wp.tile_store(out, wp.tile_load(front, shape=N) * (10.0 * mine[0] + other[0] + 1.0))

    out = wp.zeros(N)
    wp.launch_tiled(double, dim=1, inputs=[floats(N), floats(N, start=9), steps, out], block_dim=32)
    np.testing.assert_array_equal(out.numpy(), np.arange(1, N + 1) * (8 * 33 if steps else 1))


@wp.func
def squares_into(target: wp.array[wp.vec2], x: wp.array[float]):
    for k in range(len(x)):
        target[k] = wp.vec2(x[k] * x[k], 1.0)


def test_a_local_array_is_copied_by_a_name_and_shared_with_a_function():
    @wp.kernel
    def local(x: wp.array[float], out: wp.array[float]):
        i = wp.tid()
        own = wp.zeros(shape=(2, 3), dtype=wp.vec2)
        before = own
        squares_into(own[1], x)
        flat = wp.array(ptr=own.ptr + wp.uint64(8), shape=(5,), dtype=wp.vec2)
        old = wp.atomic_add(flat, 2 + i, wp.vec2(0.0, 4.0))
        out[i] = own[1, i][0] * own[1, i].y + before[1, i].y + old.y

    x, out = floats(3), wp.zeros(3, requires_grad=True)
    gradients(local, 3, [x], out)
    assert out.numpy().tolist() == [6, 21, 46]
    assert x.grad.numpy().tolist() == [10, 20, 30]


def test_part_of_a_local_array_cannot_outlive_it():
    @wp.kernel
    def escape(x: wp.array[float]):
        rest = x
        if x[0] > 0.0:
            rest = wp.zeros(4, dtype=float)[1:]
        x[0] = rest[0]

    with pytest.raises(CompileError, match="would outlive"):
        wp.launch(escape, dim=1, inputs=[floats(1)])


def test_slices_have_run_time_steps_and_unpack():
    @wp.kernel
    def slices(x: wp.array[int], keys: wp.array[wp.vec3i], out: wp.array[wp.vec4i]):
        start, stop, step = keys[wp.tid()]
        piece, whole = x[start:stop:step], x[::step]
        out[wp.tid()] = wp.vec4i(len(piece), piece[-1] if len(piece) else -1, whole[1], wp.max(*x[1:5:3]))

    keys, x = [(1, 8, 3), (-2, 0, -3), (5, 2, 1), (-20, 20, 4)], list(range(10, 20))
    out = wp.zeros(len(keys), dtype=wp.vec4i)
    wp.launch(slices, dim=len(keys), inputs=[wp.array(x, dtype=int), wp.array(keys, dtype=wp.vec3i), out])
    pieces = [(x[slice(*key)], x[:: key[2]]) for key in keys]
    assert out.numpy().tolist() == [[len(piece), [-1, *piece][-1], whole[1], 14] for piece, whole in pieces]


def test_an_address_makes_an_array_and_a_struct_in_memory_keeps_one():
    @wp.kernel
    def place(x: wp.array2d[float], curves: wp.array[Curve]):
        rows = wp.array(ptr=x[1].ptr + wp.uint64(4), shape=(2, 2), dtype=float)
        rows[1, 1] = x[0, 0] + rows[0, 0]
        curves[0] = Curve(x[2, 1], x[::2, 2], rows[0])

    @wp.kernel
    def follow(curves: wp.array[Curve], out: wp.array[float]):
        curve = curves[0]
        curve.scale += float(len(curve.points))
        out[0] = curve.scale + 100.0 * curve.points[1] + 1000.0 * curve.weights[1]

    x, curves, out = floats(3, 3), wp.zeros(1, dtype=Curve), wp.zeros(1)
    with wp.Tape() as tape:
        wp.launch(place, dim=1, inputs=[x, curves])
    wp.launch(follow, dim=1, inputs=[curves, out])
    assert out.numpy()[0] == 6 + 2 + 900 + 6000
    with pytest.raises(UnsupportedError, match="no gradient can pass"):
        tape.backward()


def test_a_run_time_index_reaches_into_a_long_vector():
    long = wp.types.vector(1024, float)

    @wp.kernel
    def pick(x: wp.array[long], out: wp.array[float]):
        i = wp.tid()
        v = x[0]
        v[i] = 0.5
        out[i] = v[i] + v[100 * i + 7] + x[0][-1 - i]

    out = wp.zeros(4)
    wp.launch(pick, dim=4, inputs=[wp.array(np.arange(1024)[None], dtype=long), out])
    assert out.numpy().tolist() == [0.5 + 100 * i + 7 + 1023 - i for i in range(4)]


def test_an_indexed_array_is_an_argument_and_passes_gradients():
    @wp.struct
    class Chosen:
        rows: wp.indexedarray(dtype=float, ndim=2)
        none: wp.indexedarray[float]

    @wp.kernel
    def gather(x: wp.indexedarray[Any], chosen: Chosen, out: wp.indexedarray[float]):
        i = wp.tid()
        out[i] = x[i] * chosen.rows[-1][i] + float(10 * len(x) + chosen.rows.shape[1] + 100 * len(chosen.none))

    x, table, out = floats(4), floats(3, 2), wp.zeros(3, requires_grad=True)
    picks, nothing = wp.array([2, 0], dtype=int), wp.zeros(0, dtype=int)
    chosen = Chosen(wp.indexedarray2d(table, [picks]), wp.indexedarray(x, nothing))
    with wp.Tape() as tape:
        wp.launch(gather, dim=2, inputs=[wp.indexedarray(x, picks), chosen, wp.indexedarray(out, picks)])
    tape.backward(grads={out: wp.ones_like(out)})
    assert out.numpy().tolist() == [1 * 2 + 22, 0, 3 * 1 + 22]
    assert (x.grad.numpy().tolist(), table.grad.numpy()[0].tolist()) == ([2, 0, 1, 0], [3, 1])


def test_an_array_is_true_if_it_has_memory():
    @wp.kernel
    def test(a: wp.array[float], b: wp.array2d[float], out: wp.array[bool]):
        out[0], out[1], out[2] = bool(a), not b[0], wp.where(a, True, False) or (b and b[0, 0] > 0.0)

    for a, b, expected in ((None, floats(1, 1), [0, 0, 1]), (floats(1), None, [1, 1, 1]), (None, None, [0, 1, 0])):
        wp.launch(test, dim=1, inputs=[a, b, out := wp.zeros(3, dtype=bool)])
        assert out.numpy().tolist() == expected


def test_indices_that_are_read_through_an_address_leave_the_gradient_right():
    @wp.kernel
    def gather(x: wp.array[float], picks: wp.array[int], out: wp.array[float]):
        out[0] = x[wp.array(ptr=picks.ptr, shape=2, dtype=int)[1]] * x[picks[0]]

    x, out = floats(2, start=2), wp.zeros(1, requires_grad=True)
    gradients(gather, 1, [x, wp.array([0, 1], dtype=int)], out)
    assert (out.numpy()[0], x.grad.numpy().tolist()) == (6, [3, 2])
