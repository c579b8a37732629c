"""The layers that train.py fits, one in each dialect. tilec derives their backward passes."""

import tilelang
import tilelang.language as T
import warp as wp

ROWS, FEATURES, HIDDEN, OUTPUTS = 32, 16, 32, 8


@tilelang.jit(out_idx=[3])
def hidden():
    rows = T.dynamic("rows")

    @T.prim_func
    def main(
        x: T.Tensor((rows, FEATURES), "float32"),
        weights: T.Tensor((FEATURES, HIDDEN), "float32"),
        bias: T.Tensor((HIDDEN,), "float32"),
        y: T.Tensor((rows, HIDDEN), "float32"),
    ):
        """y = tanh(x @ weights + bias)."""
        with T.Kernel(T.ceildiv(rows, ROWS), threads=64) as block:
            total = T.alloc_fragment((ROWS, HIDDEN), "float32")
            T.clear(total)
            for k in T.serial(FEATURES):
                for i, j in T.Parallel(ROWS, HIDDEN):
                    total[i, j] += x[block * ROWS + i, k] * weights[k, j]
            for i, j in T.Parallel(ROWS, HIDDEN):
                y[block * ROWS + i, j] = T.tanh(total[i, j] + bias[j])

    return main


@wp.kernel
def readout(x: wp.array2d[float], weights: wp.array2d[float], y: wp.array2d[float]):
    """y = x @ weights, with a block for each ROWS samples."""
    first = wp.tid() * ROWS
    samples = wp.tile_load(x, shape=(ROWS, HIDDEN), offset=(first, 0))
    wp.tile_store(y, wp.tile_matmul(samples, wp.tile_load(weights, shape=(HIDDEN, OUTPUTS))), offset=(first, 0))
