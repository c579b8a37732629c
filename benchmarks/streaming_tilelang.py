"""Row-wise kernels in TileLang, with a block for each row or tile."""

import tilelang.language as T


def transpose(height, width, threads, size):
    @T.prim_func
    def kernel(X: T.Tensor((height, width), "float32"), Y: T.Tensor((width, height), "float32")):
        with T.Kernel(T.ceildiv(width, size), T.ceildiv(height, size), threads=threads) as (bx, by):
            tile = T.alloc_shared((size, size), "float32")
            T.copy(X[by * size, bx * size], tile)
            for i, j in T.Parallel(size, size):
                Y[bx * size + i, by * size + j] = tile[j, i]

    return kernel


def softmax(height, width, threads):
    @T.prim_func
    def kernel(X: T.Tensor((height, width), "float32"), Y: T.Tensor((height, width), "float32")):
        with T.Kernel(height, threads=threads) as row:
            values = T.alloc_fragment((width,), "float32")
            peak, total = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[row, 0], values)
            T.reduce_max(values, peak)
            for i in T.Parallel(width):
                values[i] = T.exp(values[i] - peak[0])
            T.reduce_sum(values, total)
            for i in T.Parallel(width):
                Y[row, i] = values[i] / total[0]

    return kernel


def rms_norm(height, width, threads):
    @T.prim_func
    def kernel(X: T.Tensor((height, width), "float32"), Y: T.Tensor((height, width), "float32")):
        with T.Kernel(height, threads=threads) as row:
            values, squares = T.alloc_fragment((width,), "float32"), T.alloc_fragment((width,), "float32")
            total = T.alloc_fragment((1,), "float32")
            T.copy(X[row, 0], values)
            for i in T.Parallel(width):
                squares[i] = values[i] * values[i]
            T.reduce_sum(squares, total)
            for i in T.Parallel(width):
                Y[row, i] = values[i] * T.rsqrt(total[0] / width + 1e-6)

    return kernel


def row_sum(height, width, threads):
    @T.prim_func
    def kernel(X: T.Tensor((height, width), "float32"), Y: T.Tensor((height,), "float32")):
        with T.Kernel(height, threads=threads) as row:
            values, total = T.alloc_fragment((width,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[row, 0], values)
            T.reduce_sum(values, total)
            T.copy(total, Y[row])

    return kernel


def cumsum(height, width, threads):
    @T.prim_func
    def kernel(X: T.Tensor((height, width), "float32"), Y: T.Tensor((height, width), "float32")):
        with T.Kernel(height, threads=threads) as row:
            values = T.alloc_fragment((width,), "float32")
            T.copy(X[row, 0], values)
            T.cumsum(values)
            T.copy(values, Y[row, 0])

    return kernel
