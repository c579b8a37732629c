"""One small kernel for each thing that a package can hold."""

import tilelang
import tilelang.language as T
import warp as wp

import tilec

n, m, depth = T.dynamic("n"), T.dynamic("m"), T.dynamic("depth")
Vector = T.Tensor((n,), "float32")


@tilelang.jit(out_idx=[2])
def product():
    @T.prim_func
    def main(A: T.Tensor((m, depth), "float16"), B: T.Tensor((depth, n), "float16"), C: T.Tensor((m, n), "float32")):
        """Uses tensor maps. This text would end a C comment: */ ??/ \\"""
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), threads=128) as (bx, by):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(depth, 32), num_stages=2):
                T.copy(A[by * 64, k * 32], a)
                T.copy(B[k * 32, bx * 64], b)
                T.gemm(a, b, total)
            T.copy(total, C[by * 64, bx * 64])

    return main


@tilelang.jit(out_idx=[3])
def wave():
    @T.prim_func
    def main(x: Vector, gain: Vector, rate: T.float32, y: Vector):
        with T.Kernel(T.ceildiv(n, 32), threads=32) as block:
            for i in T.Parallel(32):
                y[block * 32 + i] = T.sin(x[block * 32 + i] * rate) * gain[block * 32 + i]

    return main


@tilelang.jit(out_idx=[2, 3])
def power():
    @T.prim_func
    def main(x: Vector, shift: Vector, cube: Vector, square: Vector):
        with T.Kernel(n, threads=1) as i:
            square[i] = x[i] * x[i]
            cube[i] = x[i] * x[i] * x[i] + shift[i]

    return main


@T.prim_func
def power_backward(cube_grad: Vector, square: Vector, x_grad: Vector):
    with T.Kernel(n, threads=1) as i:
        x_grad[i] += 3 * square[i] * cube_grad[i]


@tilelang.jit(out_idx=[2])
def mirrored():
    @T.prim_func
    def main(x: Vector, extra: T.int32, y: T.Tensor((2 * n,), "float32")):
        """x and then its reverse, plus `extra`, by way of a workspace."""
        reverse = T.alloc_global((n,), "float32")
        with T.Kernel(n, threads=1) as i:
            reverse[i] = x[n - 1 - i] + extra
        with T.Kernel(n, threads=1) as i:
            y[i] = x[i]
            y[n + i] = reverse[i]

    return main


@T.prim_func
def turned(x: Vector, y: Vector):
    """Needs a cooperative launch."""
    with T.Kernel(n, threads=1) as i:
        y[i] = x[i]
        T.sync_grid()
        x[i] = y[n - 1 - i]


@wp.kernel
def add_squares(x: wp.array2d[float], totals: wp.array[float]):
    row = wp.tid()
    values = wp.tile_load(x[row], shape=8)
    wp.tile_atomic_add(totals, wp.tile_sum(values * values), offset=row)


@wp.kernel
def größen(out: wp.array[wp.float64], int: wp.bool, dim: wp.int8, half: wp.float16, self: wp.uint64, turn: wp.mat22):
    out[0] = wp.float64(int) + wp.float64(dim)
    out[1] = wp.float64(half)
    out[2] = wp.float64(self)
    out[3] = wp.float64(turn[1, 0])


wave = tilec.export(wave, backward=True)
power = tilec.export(power, backward="power_backward")
add_squares = tilec.export(add_squares, backward=True)
größen = tilec.export(größen, rank=1)
