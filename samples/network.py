"""A network with one hidden layer, and the two kernels that fit it. tilec derives the backward pass."""

import warp as wp

import tilec

ROWS, INPUTS, HIDDEN = 32, 4, 16


@wp.kernel
def squared_error(
    x: wp.array2d[float], y: wp.array2d[float], w1: wp.array2d[float], w2: wp.array2d[float], loss: wp.array[float]
):
    """Add the mean squared error of `tanh(x @ w1) @ w2` to `loss`. Each block takes 32 samples."""
    first = wp.tid() * ROWS
    samples = wp.tile_load(x, shape=(ROWS, INPUTS), offset=(first, 0))
    hidden = wp.tile_map(wp.tanh, wp.tile_matmul(samples, wp.tile_load(w1, shape=(INPUTS, HIDDEN))))
    predicted = wp.tile_matmul(hidden, wp.tile_load(w2, shape=(HIDDEN, 1)))
    error = predicted - wp.tile_load(y, shape=(ROWS, 1), offset=(first, 0))
    wp.tile_atomic_add(loss, wp.tile_sum(error * error) / float(x.shape[0]))


@wp.kernel
def descend(weights: wp.array2d[float], gradient: wp.array2d[float], rate: float):
    """Take one step down the gradient, and clear it for the next. Each block takes a row."""
    row = wp.tid()
    slope = wp.tile_load(gradient[row], shape=HIDDEN)
    wp.tile_store(weights[row], wp.tile_load(weights[row], shape=HIDDEN) - slope * rate)
    wp.tile_store(gradient[row], wp.tile_zeros(shape=HIDDEN))


squared_error = tilec.export(squared_error, block_dim=64, backward=True)
descend = tilec.export(descend, block_dim=32)
