"""Row-wise kernels in Warp's dialect, with a block for each row or tile."""

import warp as wp

Matrix = wp.array2d(dtype=float)


def transpose(size):
    @wp.kernel
    def kernel(x: Matrix, y: Matrix):
        i, j = wp.tid()
        tile = wp.tile_load(x, shape=(size, size), offset=(i * size, j * size))
        wp.tile_store(y, wp.tile_transpose(tile), offset=(j * size, i * size))

    return kernel


def softmax(width):
    @wp.kernel
    def kernel(x: Matrix, y: Matrix):
        row = wp.tid()
        values = wp.tile_load(x[row], shape=width)
        weights = wp.tile_map(wp.exp, values - wp.tile_broadcast(wp.tile_max(values), shape=(width,)))
        wp.tile_store(y[row], weights * (1.0 / wp.tile_sum(weights)[0]))

    return kernel


def rms_norm(width):
    @wp.kernel
    def kernel(x: Matrix, y: Matrix):
        row = wp.tid()
        values = wp.tile_load(x[row], shape=width)
        mean = wp.tile_sum(values * values)[0] / float(width)
        wp.tile_store(y[row], values * (1.0 / wp.sqrt(mean + 1e-6)))

    return kernel


def row_sum(width):
    @wp.kernel
    def kernel(x: Matrix, y: wp.array(dtype=float)):
        row = wp.tid()
        wp.tile_store(y, wp.tile_sum(wp.tile_load(x[row], shape=width)), offset=row)

    return kernel


def cumsum(width):
    @wp.kernel
    def kernel(x: Matrix, y: Matrix):
        row = wp.tid()
        wp.tile_store(y[row], wp.tile_scan_inclusive(wp.tile_load(x[row], shape=width)))

    return kernel


def sort(width):
    @wp.kernel
    def kernel(keys: Matrix, values: wp.array2d(dtype=int), sorted_keys: Matrix, moved: wp.array2d(dtype=int)):
        row = wp.tid()
        key_tile = wp.tile_load(keys[row], shape=width)
        value_tile = wp.tile_load(values[row], shape=width)
        wp.tile_sort(key_tile, value_tile)
        wp.tile_store(sorted_keys[row], key_tile)
        wp.tile_store(moved[row], value_tile)

    return kernel
