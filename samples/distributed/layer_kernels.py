"""The layer that train.py fits. tilec derives its backward pass."""

import warp as wp

ROWS, FEATURES, OUTPUTS = 32, 16, 8


@wp.kernel
def layer(x: wp.array2d[float], weights: wp.array2d[float], y: wp.array2d[float]):
    """y = tanh(x @ weights), with a block for each ROWS samples."""
    first = wp.tid() * ROWS
    samples = wp.tile_load(x, shape=(ROWS, FEATURES), offset=(first, 0))
    product = wp.tile_matmul(samples, wp.tile_load(weights, shape=(FEATURES, OUTPUTS)))
    wp.tile_store(y, wp.tile_map(wp.tanh, product), offset=(first, 0))
