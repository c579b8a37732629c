"""Kernels as people first write them: no tuning, and whatever tile shape came to mind."""

import tilelang
import tilelang.language as T
import warp as wp

HALF = "bfloat16"
FAST = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}


def linear(m, n, k, tile=(128, 128, 64), threads=128, stages=3):
    rows, cols, depth = tile

    @T.prim_func
    def main(X: T.Tensor((m, k), HALF), W: T.Tensor((n, k), HALF), Y: T.Tensor((m, n), HALF)):
        with T.Kernel(T.ceildiv(n, cols), T.ceildiv(m, rows), threads=threads) as (col, row):
            x, w = T.alloc_shared((rows, depth), HALF), T.alloc_shared((cols, depth), HALF)
            acc = T.alloc_fragment((rows, cols), "float32")
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(k, depth), num_stages=stages):
                T.copy(X[row * rows, step * depth], x)
                T.copy(W[col * cols, step * depth], w)
                T.gemm(x, w, acc, transpose_B=True)
            T.copy(acc, Y[row * rows, col * cols])

    return main


def linear_int4(m, n, k, rows=16, cols=64, depth=128):
    """Weights are packed two to a byte."""

    @T.prim_func
    def main(X: T.Tensor((m, k), "float16"), W: T.Tensor((n, k // 2), "uint8"), Y: T.Tensor((m, n), "float16")):
        with T.Kernel(T.ceildiv(n, cols), T.ceildiv(m, rows), threads=128) as (col, row):
            x, packed = T.alloc_shared((rows, depth), "float16"), T.alloc_shared((cols, depth // 2), "uint8")
            w, acc = T.alloc_shared((cols, depth), "float16"), T.alloc_fragment((rows, cols), "float32")
            T.clear(acc)
            for step in T.Pipelined(k // depth, num_stages=3):
                T.copy(X[row * rows, step * depth], x)
                T.copy(W[col * cols, step * depth // 2], packed)
                for i, j in T.Parallel(cols, depth):
                    w[i, j] = T.cast(((T.cast(packed[i, j // 2], "int32") >> (j % 2 * 4)) & 15) - 8, "float16")
                T.gemm(x, w, acc, transpose_B=True)
            T.copy(acc, Y[row * rows, col * cols])

    return main


def warp_product(tile, element):
    rows, cols, depth = tile

    @wp.kernel
    def product(a: wp.array2d(dtype=element), b: wp.array2d(dtype=element), c: wp.array2d(dtype=element)):
        row, col = wp.tid()
        acc = wp.tile_zeros(shape=(rows, cols), dtype=wp.float32)
        for step in range(a.shape[1] // depth):
            left = wp.tile_load(a, shape=(rows, depth), offset=(row * rows, step * depth))
            right = wp.tile_load(b, shape=(depth, cols), offset=(step * depth, col * cols))
            wp.tile_matmul(left, right, acc)
        wp.tile_store(c, wp.tile_astype(acc, dtype=element), offset=(row * rows, col * cols))

    return product


def causal_attention(batch, heads, length, depth, rows=128, cols=128, threads=256, stages=2):
    scale, shape = depth**-0.5 * 1.44269504, (batch, heads, length, depth)

    @T.prim_func
    def main(Q: T.Tensor(shape, HALF), K: T.Tensor(shape, HALF), V: T.Tensor(shape, HALF), Out: T.Tensor(shape, HALF)):
        with T.Kernel(T.ceildiv(length, rows), heads, batch, threads=threads) as (block, head, b):
            q = T.alloc_shared((rows, depth), HALF)
            k, v = T.alloc_shared((cols, depth), HALF), T.alloc_shared((cols, depth), HALF)
            s, p = T.alloc_fragment((rows, cols), "float32"), T.alloc_fragment((rows, cols), HALF)
            acc = T.alloc_fragment((rows, depth), "float32")
            top, decay = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")
            T.copy(Q[b, head, block * rows, 0], q)
            T.clear(acc)
            T.clear(total)
            T.fill(top, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv((block + 1) * rows, cols), num_stages=stages):
                T.copy(K[b, head, step * cols, 0], k)
                for i, j in T.Parallel(rows, cols):
                    s[i, j] = T.if_then_else(step * cols + j <= block * rows + i, 0, -T.infinity("float32"))
                T.gemm(q, k, s, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(top, decay)
                T.reduce_max(s, top, dim=1, clear=False)
                for i in T.Parallel(rows):
                    decay[i] = T.exp2((decay[i] - top[i]) * scale)
                    total[i] *= decay[i]
                for i, j in T.Parallel(rows, cols):
                    s[i, j] = T.exp2(s[i, j] * scale - top[i] * scale)
                T.reduce_sum(s, total, dim=1, clear=False)
                T.copy(s, p)
                for i, j in T.Parallel(rows, depth):
                    acc[i, j] *= decay[i]
                T.copy(V[b, head, step * cols, 0], v)
                T.gemm(p, v, acc, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(rows, depth):
                acc[i, j] /= total[i]
            T.copy(acc, Out[b, head, block * rows, 0])

    return tilelang.compile(main, pass_configs=FAST)


def add_norm(rows, width):
    """RMS norm of x + residual, with a block for each row."""

    @T.prim_func
    def main(X: T.Tensor((rows, width), HALF), R: T.Tensor((rows, width), HALF), Y: T.Tensor((rows, width), HALF)):
        with T.Kernel(rows, threads=128) as row:
            x, square = T.alloc_fragment((width,), "float32"), T.alloc_fragment((width,), "float32")
            total = T.alloc_fragment((1,), "float32")
            for j in T.Parallel(width):
                x[j] = T.cast(X[row, j], "float32") + T.cast(R[row, j], "float32")
                square[j] = x[j] * x[j]
            T.reduce_sum(square, total, dim=0)
            for j in T.Parallel(width):
                Y[row, j] = x[j] * T.rsqrt(total[0] / width + 1e-6)

    return tilelang.compile(main, pass_configs=FAST)


def softmax(rows, width):
    """The whole row is one tile, however long."""

    @T.prim_func
    def main(X: T.Tensor((rows, width), HALF), Y: T.Tensor((rows, width), HALF)):
        with T.Kernel(rows, threads=512) as row:
            x = T.alloc_fragment((1, width), "float32")
            top, total = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[row, 0], x)
            T.reduce_max(x, top, dim=1)
            for i, j in T.Parallel(1, width):
                x[i, j] = T.exp(x[i, j] - top[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(1, width):
                Y[row, j] = x[i, j] / total[i]

    return tilelang.compile(main, pass_configs=FAST)


def swiglu(rows, width):
    @T.prim_func
    def main(X: T.Tensor((rows, 2 * width), HALF), Y: T.Tensor((rows, width), HALF)):
        with T.Kernel(rows, T.ceildiv(width, 256), threads=256) as (row, part):
            j = part * 256 + T.get_thread_binding()
            if j < width:
                gate = T.cast(X[row, j], "float32")
                Y[row, j] = gate / (1 + T.exp(-gate)) * X[row, width + j]

    return tilelang.compile(main, pass_configs=FAST)


def quantise(rows, width, group=128):
    """To float8, with a scale for each group of a row."""

    @T.prim_func
    def main(
        X: T.Tensor((rows, width), HALF),
        Y: T.Tensor((rows, width), "float8_e4m3fn"),
        S: T.Tensor((rows, width // group), "float32"),
    ):
        with T.Kernel(rows // 32, width // group, threads=128) as (band, part):
            x, top = T.alloc_fragment((32, group), "float32"), T.alloc_fragment((32,), "float32")
            T.copy(X[band * 32, part * group], x)
            T.reduce_absmax(x, top, dim=1)
            for i in T.Parallel(32):
                S[band * 32 + i, part] = top[i] / 448
            for i, j in T.Parallel(32, group):
                Y[band * 32 + i, part * group + j] = x[i, j] / (top[i] / 448)

    return main


def rotary(tokens, heads, depth=128):
    """Rotates neighbouring pairs of the queries, which are a third of each row of one projection."""
    width = heads * depth

    @T.prim_func
    def main(
        Q: T.StridedTensor((tokens, width), (3 * width, 1), HALF),
        Turn: T.Tensor((tokens, depth), "float32"),
        Y: T.Tensor((tokens, width), HALF),
    ):
        with T.Kernel(tokens, threads=128) as t:
            for h, j in T.Parallel(heads, depth // 2):
                a, b = Q[t, h * depth + 2 * j], Q[t, h * depth + 2 * j + 1]
                Y[t, h * depth + 2 * j] = a * Turn[t, 2 * j] - b * Turn[t, 2 * j + 1]
                Y[t, h * depth + 2 * j + 1] = a * Turn[t, 2 * j + 1] + b * Turn[t, 2 * j]

    return main


def column_sum(rows, width):
    @T.prim_func
    def main(X: T.Tensor((rows, width), HALF), Y: T.Tensor((width,), "float32")):
        with T.Kernel(T.ceildiv(width, 64), threads=256) as part:
            x, total = T.alloc_fragment((128, 64), "float32"), T.alloc_fragment((64,), "float32")
            T.clear(total)
            for band in T.serial(T.ceildiv(rows, 128)):
                T.copy(X[band * 128, part * 64], x)
                T.reduce_sum(x, total, dim=0, clear=False)
            T.copy(total, Y[part * 64])

    return main


@wp.kernel(enable_backward=False)
def sum_of_squares(x: wp.array(dtype=float), out: wp.array(dtype=float)):
    """One element for each thread, and one atomic addition for each block."""
    wp.tile_atomic_add(out, wp.tile_sum(wp.tile(x[wp.tid()] * x[wp.tid()])))


@wp.kernel(enable_backward=False)
def move_particles(x: wp.array(dtype=wp.vec3), v: wp.array(dtype=wp.vec3), turn: wp.array(dtype=wp.mat33), dt: float):
    i = wp.tid()
    x[i] = x[i] + turn[i] @ v[i] * dt


def weighted_norm(width):
    @wp.kernel
    def norm(x: wp.array2d(dtype=float), w: wp.array(dtype=float), y: wp.array2d(dtype=float)):
        row = wp.tid()
        values = wp.tile_load(x[row], shape=width)
        size = wp.tile_map(wp.sqrt, wp.tile_sum(values * values) * wp.static(1.0 / width))
        scaled = wp.tile_map(wp.div, values, wp.tile_broadcast(size, shape=(width,)))
        wp.tile_store(y[row], scaled * wp.tile_load(w, shape=width))

    return norm
