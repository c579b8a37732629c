"""The per-thread language, names, and functions."""

from typing import Any

import numpy as np

import tilec.warp as wp


def test_division_is_the_same_for_literals_and_run_time_values():
    @wp.kernel
    def divide(a: int, b: int, whole: wp.array2d[int], real: wp.array[wp.float64]):
        whole[0, 0], whole[0, 1], whole[0, 2] = a / b, a % b, a // b
        whole[1, 0], whole[1, 1], whole[1, 2] = -7 / 2, -7 % 2, -7 // 2
        whole[2, 0], whole[2, 1], whole[2, 2] = wp.static(int(-7 / 2 * 2)), wp.static(-7 % 2), int(wp.round(-2.5))
        real[0], real[1], real[2] = wp.float64(0.1), wp.float64(a) % 2.0, wp.float64(a) // 2.0

    whole, real = wp.zeros((3, 3), dtype=int), wp.zeros(3, dtype=wp.float64)
    wp.launch(divide, dim=1, inputs=[-7, 2, whole, real])
    assert whole.numpy().tolist() == [[-3, -1, -4], [-3, -1, -4], [-7, 1, -3]]
    assert real.list() == [0.1, -1, -4]


def test_vectors_and_structs_are_values_that_change_under_control_flow():
    @wp.struct
    class Walk:
        steps: int
        at: wp.vec3

    @wp.func
    def advance(walk: Walk, axis: int):
        walk.at[axis] += 1.0
        walk.steps += 1
        if axis == 2:
            return walk, True
        return walk, False

    @wp.kernel
    def wander(start: Walk, axes: wp.array[int], ends: wp.array[Walk]):
        walk = start
        for n in range(len(axes)):
            if axes[n] < 0:
                continue
            walk, finished = advance(walk, axes[n])
            if finished:
                break
        advance(walk, 0)
        ends[0], ends[1] = walk, start
        ends[1].at.z = 9.0

    ends = wp.zeros(2, dtype=Walk)
    wp.launch(wander, dim=1, inputs=[Walk(10, wp.vec3(0.5)), wp.array([1, -1, 1, 2, 0], dtype=int), ends])
    assert ends.numpy()["steps"].tolist() == [13, 10]
    assert ends.numpy()["at"].tolist() == [[0.5, 2.5, 1.5], [0.5, 0.5, 9]]


def test_a_second_name_copies_a_tile_but_a_view_or_an_argument_is_the_same_one():
    @wp.func
    def bump(t: wp.tile[int, 4], times: int):
        for _ in range(times):
            t += wp.tile_ones(4, dtype=int)

    @wp.kernel
    def names(times: int, out: wp.array2d[int]):
        original = wp.tile_arange(4, dtype=int)
        copied = original
        view = original[::-1]
        bump(view, times)
        original, copied = copied, original
        if times > 0:  # noqa: SIM108
            chosen = original * 2
        else:
            chosen = wp.tile_zeros(4, dtype=int, storage="shared")
        wp.tile_store(out[0], original)
        wp.tile_store(out[1], copied)
        wp.tile_store(out[2], view)
        wp.tile_store(out[3], chosen)

    out = wp.zeros((4, 4), dtype=int)
    wp.launch_tiled(names, dim=1, inputs=[10, out], block_dim=32)
    assert out.numpy().tolist() == [[0, 1, 2, 3], [10, 11, 12, 13], [13, 12, 11, 10], [0, 2, 4, 6]]


def test_a_view_keeps_the_tile_that_its_name_meant():
    @wp.kernel
    def fibonacci(count: int, out: wp.array2d[int]):
        current = wp.tile_arange(1, 4, dtype=int)
        first = current[:]
        before = wp.tile_zeros(3, dtype=int)
        for _ in range(count):
            old = current[:]
            current = current + before
            before = old
        wp.tile_store(out[0], first)
        wp.tile_store(out[1], before)
        wp.tile_store(out[2], current)

    out = wp.zeros((3, 3), dtype=int)
    wp.launch_tiled(fibonacci, dim=1, inputs=[6, out], block_dim=32)
    np.testing.assert_array_equal(out.numpy(), np.outer([1, 8, 13], [1, 2, 3]))


def test_a_view_is_chosen_at_run_time_where_a_copy_serves():
    @wp.kernel
    def running_rows(count: int, out: wp.array2d[int]):
        rows = wp.tile_ones((4, 3), dtype=int)
        above = rows[0]
        for i in range(1, count):
            rows[i] = rows[i] + above
            above = rows[i]
        total = wp.tile_broadcast(rows[0], (4, 3))
        for _ in range(count):
            total = total + rows
        wp.tile_store(out, total)

    out = wp.zeros((4, 3), dtype=int)
    wp.launch_tiled(running_rows, dim=1, inputs=[4, out], block_dim=32)
    np.testing.assert_array_equal(out.numpy(), np.outer([5, 9, 13, 17], [1, 1, 1]))


def test_overloads_generics_and_closures():
    @wp.func
    def size(x: float):
        return wp.abs(x)

    @wp.func
    def size(x: wp.vec2):  # noqa: F811
        return wp.length(x)

    kernels = []
    for factor in (2.0, 3.0):

        @wp.kernel
        def measure(x: wp.array[Any], out: wp.array[float]):
            out[0] += size(x[0]) * factor  # noqa: B023

        kernels.append(measure)

    out = wp.zeros(1)
    wp.launch(kernels[0], dim=1, inputs=[wp.array([-50.0], dtype=float), out])
    wp.launch(kernels[1], dim=1, inputs=[wp.array([wp.vec2(3, 4)], dtype=wp.vec2), out])
    assert out.list() == [115]
    assert size(wp.vec2(6, 8)) == 10


def test_a_struct_argument_may_hold_arrays_with_gradients():
    @wp.struct
    class Layer:
        weights: wp.array[float]
        scale: float

    @wp.kernel
    def energy(layer: Layer, loss: wp.array[float]):
        weight = layer.weights[wp.tid()]
        loss[0] += layer.scale * weight * weight

    layer, loss = Layer(wp.array([1, 2, 3], dtype=float, requires_grad=True), 0.5), wp.zeros(1, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(energy, dim=3, inputs=[layer, loss])
    layer.scale = 100.0
    tape.backward(loss)
    assert (loss.list(), layer.weights.grad.list()) == ([7], [1, 2, 3])


def test_a_kernel_may_write_to_the_arrays_of_a_struct_argument():
    @wp.struct
    class State:
        counts: wp.array[int]
        positions: wp.array[wp.vec2]

    @wp.kernel
    def step(state: State):
        i = wp.tid()
        state.counts[0] += 1
        state.positions[i].y = float(i)

    state = State(wp.zeros(1, dtype=int), wp.ones(3, dtype=wp.vec2))
    wp.launch(step, dim=3, inputs=[state])
    assert (state.counts.list(), state.positions.numpy().tolist()) == ([3], [[1, 0], [1, 1], [1, 2]])


def test_a_hand_written_gradient_replaces_the_derived_one():
    @wp.func
    def rounded(x: float, bias: wp.array[float], unused: wp.array[float]):
        return wp.round(x) + bias[0] + unused[0]

    @wp.func_grad(rounded)
    def straight_through(x: float, bias: wp.array[float], unused: wp.array[float], seed: float):
        wp.adjoint[x] += x * seed
        wp.adjoint[bias][0] += 10.0 * seed
        wp.adjoint[unused][0] += seed

    @wp.kernel
    def quantise(x: wp.array[float], bias: wp.array[float], unused: wp.array[float], loss: wp.array[float]):
        loss[0] += rounded(x[wp.tid()], bias, unused)

    x, bias, loss = (wp.array(values, dtype=float, requires_grad=True) for values in ([0.25, 1.75], [4], [0]))
    with wp.Tape() as tape:
        wp.launch(quantise, dim=2, inputs=[x, bias, wp.zeros(1), loss])
    tape.backward(loss)
    assert (loss.list(), x.grad.list(), bias.grad.list()) == ([10], [0.25, 1.75], [20])


def test_a_loop_strided_by_the_block_may_hold_tile_operations(rng):
    @wp.kernel
    def total(x: wp.array2d[int], out: wp.array[int]):
        row, lane = wp.tid()
        running = wp.tile_zeros(1, dtype=int)
        for i in range(lane + 1, x.shape[1], wp.block_dim()):
            running += wp.tile_sum(wp.tile(x[row, i]))
        wp.tile_store(out, running, row)

    x, out = rng.integers(0, 9, (2, 121)), wp.zeros(2, dtype=int)
    wp.launch_tiled(total, dim=2, inputs=[wp.array(x, dtype=int), out], block_dim=40)
    np.testing.assert_array_equal(out.numpy(), x[:, 1:].sum(axis=1))


def test_an_element_meets_the_scalar_of_the_thread_that_holds_it():
    @wp.kernel
    def scale(x: wp.array2d[float], factors: wp.array[float], out: wp.array2d[float]):
        _, lane = wp.tid()
        wp.tile_store(out, wp.tile_load(x, (5, 12)) * factors[lane] + wp.tile_full((5, 12), float(lane)))

    x, factors = wp.full((5, 12), 2.0), wp.array(np.arange(8) * 10, dtype=float, requires_grad=True)
    out = wp.zeros((5, 12), requires_grad=True)
    with wp.Tape() as tape:
        wp.launch_tiled(scale, dim=1, inputs=[x, factors, out], block_dim=8)
    tape.backward(grads={out: wp.ones_like(out)})
    np.testing.assert_array_equal(out.numpy().ravel(), np.arange(60) % 8 * 21)
    assert factors.grad.list() == [16] * 4 + [14] * 4


def test_reversed_ranges_and_run_time_indices_into_tuples():
    @wp.kernel
    def digits(start: int, stop: int, out: wp.array2d[int]):
        for n in reversed(range(start, stop, 3)):
            out[0, 0] = out[0, 0] * 10 + n
        for _ in reversed(range(stop, start)):
            out[0, 0] = -1
        for n in reversed(range(3)):
            out[0, 1] = out[0, 1] * 10 + n
        out[0, 2] = out.shape[start] * 2**3

    out = wp.zeros((1, 3), dtype=int)
    wp.launch(digits, dim=1, inputs=[1, 9, out])
    assert out.list() == [741, 210, 24]


def test_a_row_may_be_chosen_at_run_time():
    @wp.kernel
    def follow(links: wp.array2d[int], hops: int, out: wp.array[int]):
        row = links[0] if hops > 0 else links[1]
        for _ in range(hops):
            row = links[row[0]]
        wp.tile_store(out, wp.tile_load(row, 2))

    out = wp.zeros(2, dtype=int)
    wp.launch_tiled(follow, dim=1, inputs=[wp.array([[2, 10], [0, 11], [1, 12]], dtype=int), 2, out], block_dim=32)
    assert out.list() == [0, 11]
