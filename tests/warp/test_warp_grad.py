"""`wp.grad`: a function's gradient within a forward kernel."""

import numpy as np
import pytest

import tilec.warp as wp


def test_values_get_fresh_gradients():
    @wp.func
    def potential(x: wp.vec2, power: int, scale: float):
        result = scale
        for _ in range(power):
            result *= x.x + 2.0 * x.y
        return result

    @wp.kernel
    def force(x: wp.array[wp.vec2], power: int, out: wp.array[wp.vec3]):
        i = wp.tid()
        by_x, _, by_scale = wp.grad(potential)(x[i], power, 0.5)
        out[i] = wp.vec3(by_x, by_scale)

    out = wp.zeros(2, dtype=wp.vec3)
    wp.launch(force, dim=2, inputs=[wp.array([[2, 0], [2, 1]], dtype=wp.vec2), 3, out])
    assert out.numpy().tolist() == [[6, 12, 8], [24, 48, 64]]


def test_it_may_be_mapped_over_a_tile_and_differentiated_again():
    @wp.func
    def cube(x: float):
        return x * x * x

    @wp.func
    def slope(x: float):
        return wp.grad(cube)(x)

    @wp.kernel
    def slopes(x: wp.array[float], y: wp.array[float]):
        wp.tile_store(y, wp.tile_map(slope, wp.tile_load(x, 3)))

    x, y = wp.array([1, 2, 3], dtype=float, requires_grad=True), wp.zeros(3, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch_tiled(slopes, dim=1, inputs=[x, y], block_dim=32)
    tape.backward(grads={y: wp.ones(3)})
    assert (y.list(), x.grad.list()) == ([3, 12, 27], [6, 12, 18])


@pytest.mark.parametrize("has_gradient", [True, False])
def test_an_array_gets_the_sum_over_all_calls(has_gradient):
    @wp.func
    def spring(x: wp.array[wp.vec2], i: int, stiffness: float):
        return stiffness * wp.length_sq(x[i + 1] - x[i])

    @wp.kernel
    def forces(x: wp.array[wp.vec2], by_stiffness: wp.array[float], count: wp.array[float]):
        i = wp.tid()
        _, _, by_stiffness[i] = wp.grad(spring)(x, i, 0.5)
        wp.tile_store(count, wp.tile_sum(wp.tile(1.0)))  # so that the idle threads stay

    x = wp.array([[0, 0], [1, 0], [3, 1]], dtype=wp.vec2, requires_grad=has_gradient)
    by_stiffness, count = wp.zeros(2), wp.zeros(1)
    wp.launch(forces, dim=2, inputs=[x, by_stiffness, count], block_dim=32)
    assert (by_stiffness.list(), count.list()) == ([1, 5], [2])
    if has_gradient:
        assert x.grad.numpy().tolist() == [[-1, 0], [-1, -1], [2, 1]]


@pytest.mark.parametrize("threads", [1, 48])
def test_tile_operations_on_a_sub_array_and_a_tile(threads, rng):
    @wp.func
    def product(a: wp.array2d[float], b: wp.tile[float, 5, 3]):
        b += b
        return wp.tile_matmul(wp.tile_load(a, (4, 5)), b)

    @wp.kernel
    def gradients(a: wp.array3d[float], b: wp.array3d[float], by_b: wp.array3d[float]):
        batch = wp.tid()
        factor = wp.tile_load(b[batch], (5, 3))
        _, found = wp.grad(product)(a[batch], factor)
        wp.tile_store(by_b[batch], found)
        wp.tile_store(b[batch], factor)

    a, b = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((2, 4, 5), (2, 5, 3)))
    arrays = [wp.array(a, requires_grad=True), wp.array(b), wp.zeros(b.shape)]
    wp.launch_tiled(gradients, dim=2, inputs=arrays, block_dim=threads)
    np.testing.assert_array_equal(arrays[0].grad.numpy(), np.full((4, 3), 2) @ b.transpose(0, 2, 1))
    np.testing.assert_array_equal(arrays[1].numpy(), b)
    np.testing.assert_array_equal(arrays[2].numpy(), a.transpose(0, 2, 1) @ np.full((4, 3), 2))


def test_within_a_hand_written_gradient_it_adds_to_the_adjoints():
    @wp.func
    def square(x: wp.array[float], i: int):
        return x[i] * x[i]

    @wp.func
    def lookup(x: wp.array[float], i: int):
        return x[i]

    @wp.func_grad(lookup)
    def as_if_squared(x: wp.array[float], i: int, seed: float):
        wp.grad(square)(x, i)

    @wp.kernel
    def total(x: wp.array[float], loss: wp.array[float]):
        loss[0] += lookup(x, wp.tid())

    x, loss = wp.array([1, 2, 3], dtype=float, requires_grad=True), wp.zeros(1, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(total, dim=3, inputs=[x, loss])
    tape.backward(loss)
    assert x.grad.list() == [2, 4, 6]


def test_a_scalar_has_no_gradient_through_tile_operations():
    @wp.func
    def scaled(x: wp.array[float], scale: float):
        return wp.tile_load(x, 4) * scale

    @wp.kernel(module="unique")
    def kernel(x: wp.array[float]):
        _, x[0] = wp.grad(scaled)(x, 2.0)

    with pytest.raises(TypeError, match=r"which wp\.grad\(\) does not give"):
        wp.launch_tiled(kernel, dim=1, inputs=[wp.ones(4)], block_dim=32)


@wp.struct
class Weights:
    values: wp.array[float]
    scale: float
    unused: wp.array[float]


@wp.func
def energy(w: Weights, i: int):
    return w.values[i] * w.values[i] * w.scale


def test_an_array_in_a_struct_gets_its_gradient():
    @wp.kernel
    def force(w: Weights, out: wp.array[float]):
        by_weights, _ = wp.grad(energy)(w, wp.tid())
        out[wp.tid()] = by_weights.scale

    x, out = wp.array([1.0, 3.0], dtype=float, requires_grad=True), wp.zeros(2)
    wp.launch(force, dim=2, inputs=[Weights(x, 0.5), out])
    assert (out.list(), x.grad.list()) == ([1, 9], [1, 3])


def test_a_written_gradient_reaches_structs_tuples_and_slices():
    @wp.func
    def mix(w: Weights, pair: tuple[float, float], row: wp.array[float], i: int):
        return energy(w, i) + pair[0] * pair[1] + row[i]

    @wp.func_grad(mix)
    def adj_mix(w: Weights, pair: tuple[float, float], row: wp.array[float], i: int, seed: float):
        wp.adjoint[w.values][i] += 10.0 * w.values[i] * seed
        wp.adjoint[w].values[i] += w.scale * seed
        wp.adjoint[w].scale += 100.0 * seed
        wp.adjoint[pair][0] += 1000.0 * pair[1] * seed
        wp.adjoint[row][i] += row[i] * seed

    @wp.func_native("return row[i];", adj_snippet="adj_row[i] += 0.5f * adj_ret;")
    def item(row: wp.array[float], i: int) -> float: ...

    @wp.kernel
    def total(x: wp.array[float], table: wp.array2d[float], out: wp.array[float]):
        i = wp.tid()
        w = Weights()
        w.values, w.scale = x, x[2]
        out[i] = mix(w, (x[3], 2.0), table[i, ::-2], i) + item(table[i, 1:], 0)

    for table_has_gradient in (True, False):
        x, out = wp.array([1.0, 2.0, 3.0, 4.0], dtype=float, requires_grad=True), wp.zeros(2, requires_grad=True)
        table = wp.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], dtype=float, requires_grad=table_has_gradient)
        with wp.Tape() as tape:
            wp.launch(total, dim=2, inputs=[x, table, out])
        tape.backward(grads={out: wp.ones(2)})
        assert (out.list(), x.grad.list()) == ([16, 29], [13, 23, 200, 4000])
        assert not table_has_gradient or table.grad.numpy().tolist() == [[0, 0.5, 3], [4, 0.5, 0]]
