"""The source of the package in this folder, which every later release must read. Never build that package again."""

import tilelang
import tilelang.language as T
import warp as wp

import tilec

n = T.dynamic("n")


@tilelang.jit(out_idx=[2])
def mirrored():
    @T.prim_func
    def main(x: T.Tensor((n,), "float32"), extra: T.int32, y: T.Tensor((2 * n,), "float32")):
        reverse = T.alloc_global((n,), "float32")
        with T.Kernel(n, threads=1) as i:
            reverse[i] = x[n - 1 - i] + extra
        with T.Kernel(n, threads=1) as i:
            y[i] = x[i]
            y[n + i] = reverse[i]

    return main


@wp.kernel
def square(x: wp.array[float], y: wp.array[float]):
    i = wp.tid()
    y[i] = x[i] * x[i]


square = tilec.export(square, launch="flat", block_dim=32, backward=True)
