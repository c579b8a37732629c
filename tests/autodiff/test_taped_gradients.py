"""Whole kernels in Warp's dialect, differentiated through a tape."""

import numpy as np
import pytest

import tilec.warp as wp

Real = wp.float64
Vector, Matrix = wp.array(dtype=Real), wp.array2d(dtype=Real)


@wp.func
def piecewise(x: Real):
    if x > Real(1.2):
        return x * x
    if x < Real(0.7):
        return wp.sin(x)
    return x * x * x


@wp.kernel
def early_exits(x: Vector, y: Vector):
    i = wp.tid()
    product = x[i]
    for j in range(x.shape[0]):
        if j == i:
            continue
        product = product * wp.sqrt(piecewise(x[j]))
        if product > Real(3.0):
            break
    if product < Real(0.1):
        return
    y[i] = product * product


@wp.kernel
def partial_last_block(x: Vector, y: Vector):
    i = wp.tid()
    tile = wp.tile(x[i]) * x[0]
    y[i] = wp.untile(tile) * wp.tile_sum(tile)[0]


@wp.kernel
def softmax(x: Matrix, y: Matrix):
    row = wp.tid()
    scores = wp.tile_load(x[row], shape=40)
    powers = wp.tile_map(wp.exp, scores - wp.tile_broadcast(wp.tile_max(scores), shape=(40,)))
    wp.tile_store(y[row], powers / wp.tile_sum(powers)[0])


@wp.func
def log_add_exp(a: Real, b: Real):
    if a > b:
        return a + wp.log(Real(1.0) + wp.exp(b - a))
    return b + wp.log(Real(1.0) + wp.exp(a - b))


@wp.kernel
def log_sum_exp(x: Matrix, y: Vector):
    wp.tile_store(y, wp.tile_reduce(log_add_exp, wp.tile_load(x, shape=(4, 37)), axis=1))


@wp.kernel
def recurrent(x: Matrix, y: Matrix):
    state = wp.tile_load(x, shape=(8, 8))
    weights = state * Real(0.1)
    for _ in range(x.shape[0] * 5):
        state = wp.tile_map(wp.tanh, wp.tile_matmul(state, weights)) - weights
        wp.tile_matmul(weights, weights, state, alpha=Real(0.5), beta=Real(0.9))
    wp.tile_store(y, state)


@pytest.mark.parametrize(
    ("kernel", "launch", "dim", "shapes"),
    [
        (early_exits, wp.launch, 45, (45, 45)),
        (partial_last_block, wp.launch, 45, (45, 45)),
        (softmax, wp.launch_tiled, 3, ((3, 40), (3, 40))),
        (log_sum_exp, wp.launch_tiled, 1, ((4, 37), 4)),
        (recurrent, wp.launch_tiled, 1, ((8, 8), (8, 8))),
    ],
)
def test_taped_gradient_matches_finite_differences(kernel, launch, dim, shapes, rng):
    values, direction, weights = (
        rng.uniform(0.5, 1.5, shapes[0]),
        rng.normal(size=shapes[0]),
        rng.normal(size=shapes[1]),
    )

    def run(values):
        x, y = wp.array(values, dtype=Real, requires_grad=True), wp.zeros(shapes[1], dtype=Real, requires_grad=True)
        launch(kernel, dim=dim, inputs=[x, y], block_dim=32)
        return x, y

    with wp.Tape() as tape:
        x, y = run(values)
    tape.backward(grads={y: wp.array(weights, dtype=Real)})
    above, below = (run(values + step * direction)[1].numpy().copy() for step in (1e-6, -1e-6))
    slope = np.vdot(weights, above - below) / 2e-6
    assert abs(slope) > 1e-3
    np.testing.assert_allclose(np.vdot(x.grad.numpy(), direction), slope, rtol=1e-5)
