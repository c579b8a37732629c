"""Kernels of each kind that the cost model must judge, at sizes that load each unit of a GPU in turn."""

import tilec.tilelang.language as T

HALF = "bfloat16"


def linear(m, n, k, rows, cols, depth, dtype=HALF, transposed=True):
    weights, tile = ((n, k), (cols, depth)) if transposed else ((k, n), (depth, cols))

    @T.prim_func
    def main(X: T.Tensor((m, k), dtype), W: T.Tensor(weights, dtype), Y: T.Tensor((m, n), dtype)):
        with T.Kernel(T.ceildiv(n, cols), T.ceildiv(m, rows), threads=128) as (col, row):
            x, w = T.alloc_shared((rows, depth), dtype), T.alloc_shared(tile, dtype)
            acc = T.alloc_fragment((rows, cols), "float32")
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(k, depth), num_stages=3):
                T.copy(X[row * rows, step * depth], x)
                T.copy(W[col * cols, step * depth] if transposed else W[step * depth, col * cols], w)
                T.gemm(x, w, acc, transpose_B=transposed)
            T.copy(acc, Y[row * rows, col * cols])

    return main


def dequantised(m, n, k, rows=16, cols=64, depth=128):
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


def attention(heads, length, depth, rows, cols, threads, stages, causal=True):
    scale, shape = depth**-0.5 * 1.44269504, (heads, length, depth)

    @T.prim_func
    def main(Q: T.Tensor(shape, HALF), K: T.Tensor(shape, HALF), V: T.Tensor(shape, HALF), Out: T.Tensor(shape, HALF)):
        with T.Kernel(T.ceildiv(length, rows), heads, threads=threads) as (block, head):
            q = T.alloc_shared((rows, depth), HALF)
            k, v = T.alloc_shared((cols, depth), HALF), T.alloc_shared((cols, depth), HALF)
            s, p = T.alloc_fragment((rows, cols), "float32"), T.alloc_fragment((rows, cols), HALF)
            acc = T.alloc_fragment((rows, depth), "float32")
            top, decay, total = (T.alloc_fragment((rows,), "float32") for _ in range(3))
            T.copy(Q[head, block * rows, 0], q)
            T.clear(acc)
            T.clear(total)
            T.fill(top, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv((block + 1) * rows if causal else length, cols), num_stages=stages):
                T.copy(K[head, step * cols, 0], k)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                if causal:
                    for i, j in T.Parallel(rows, cols):
                        s[i, j] = T.if_then_else(step * cols + j <= block * rows + i, s[i, j], -T.infinity("float32"))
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
                T.copy(V[head, step * cols, 0], v)
                T.gemm(p, v, acc)
            for i, j in T.Parallel(rows, depth):
                Out[head, block * rows + i, j] = acc[i, j] / total[i]

    return main


def softmax(rows, width, threads=128):
    @T.prim_func
    def main(X: T.Tensor((rows, width), HALF), Y: T.Tensor((rows, width), HALF)):
        with T.Kernel(rows, threads=threads) as row:
            x = T.alloc_fragment((width,), "float32")
            top, total = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[row, 0], x)
            T.reduce_max(x, top, dim=0)
            for j in T.Parallel(width):
                x[j] = T.exp(x[j] - top[0])
            T.reduce_sum(x, total, dim=0)
            for j in T.Parallel(width):
                Y[row, j] = x[j] / total[0]

    return main


def add(m, n, rows, cols, dtype=HALF, transposed=False):
    @T.prim_func
    def main(
        X: T.Tensor((m, n), dtype), R: T.Tensor((m, n), dtype), Y: T.Tensor((n, m) if transposed else (m, n), dtype)
    ):
        with T.Kernel(T.ceildiv(n, cols), T.ceildiv(m, rows), threads=128) as (col, row):
            total = T.alloc_fragment((rows, cols), dtype)
            for i, j in T.Parallel(rows, cols):
                total[i, j] = X[row * rows + i, col * cols + j] + R[row * rows + i, col * cols + j]
            if transposed:
                for j, i in T.Parallel(cols, rows):
                    Y[col * cols + j, row * rows + i] = total[i, j]
            else:
                T.copy(total, Y[row * rows, col * cols])

    return main


def sums(m, n, rows, cols, axis):
    """Along one axis, tile by tile."""
    kept, length, size = (n, m, cols) if axis == 0 else (m, n, rows)

    @T.prim_func
    def main(X: T.Tensor((m, n), HALF), Y: T.Tensor((kept,), "float32")):
        with T.Kernel(T.ceildiv(kept, size), threads=128) as part:
            x, total = T.alloc_fragment((rows, cols), "float32"), T.alloc_fragment((size,), "float32")
            T.clear(total)
            for step in T.serial(T.ceildiv(length, rows * cols // size)):
                T.copy(X[step * rows, part * cols] if axis == 0 else X[part * rows, step * cols], x)
                T.reduce_sum(x, total, dim=axis, clear=False)
            T.copy(total, Y[part * size])

    return main


def atomic_sums(m, n, rows, cols):
    @T.prim_func
    def main(X: T.Tensor((m, n), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(n // cols, m // rows, threads=128) as (col, row):
            for i, j in T.Parallel(rows, cols):
                T.atomic_add(Y[col * cols + j], X[row * rows + i, col * cols + j])

    return main


def gate(rows, width):
    @T.prim_func
    def main(X: T.Tensor((rows, 2 * width), HALF), Y: T.Tensor((rows, width), HALF)):
        with T.Kernel(rows, T.ceildiv(width, 256), threads=256) as (row, part):
            j = part * 256 + T.get_thread_binding()
            if j < width:
                x = T.cast(X[row, j], "float32")
                Y[row, j] = x / (1 + T.exp(-x)) * X[row, width + j]

    return main


def matrix_vector(m, n):
    @T.prim_func
    def main(A: T.Tensor((m, n), HALF), X: T.Tensor((n,), HALF), Y: T.Tensor((m,), "float32")):
        with T.Kernel(m // 64, threads=64) as part:
            total = T.alloc_fragment((64,), "float32")
            T.clear(total)
            for i in T.Parallel(64):
                for k in T.serial(n):
                    total[i] += T.cast(A[part * 64 + i, k], "float32") * X[k]
            T.copy(total, Y[part * 64])

    return main


PROBLEMS = [
    (linear, 4096, 4096, 4096, 64, 64, 32),
    (linear, 2048, 2048, 2048, 32, 32, 32),
    (linear, 8192, 8192, 512, 64, 64, 64),
    (linear, 1024, 1024, 1024, 128, 128, 64),
    (linear, 768, 768, 32768, 128, 128, 64),
    (linear, 128, 4096, 4096, 128, 128, 64),
    (linear, 16, 4096, 14336, 16, 128, 64),
    (linear, 48, 12288, 4096, 128, 128, 32),
    (dequantised, 16, 8192, 8192),
    (attention, 64, 4096, 128, 64, 64, 128, 1),
    (attention, 64, 4096, 96, 128, 128, 256, 2),
    (attention, 64, 2048, 64, 32, 64, 64, 2, False),
    (softmax, 1 << 20, 128),
    (softmax, 1 << 17, 1024),
    (softmax, 8192, 16384),
    (add, 8192, 8192, 1, 128),
    (add, 8192, 8192, 16, 16),
    (add, 8192, 8192, 16, 16, "float32", True),
    (sums, 65536, 4096, 128, 64, 0),
    (sums, 4096, 32768, 1, 256, 1),
    (sums, 1 << 19, 256, 32, 32, 0),
    (atomic_sums, 16384, 4096, 1, 4096),
    (atomic_sums, 1 << 18, 256, 4, 256),
    (linear, 2048, 2048, 2048, 16, 16, 16, "float32"),
    (linear, 3000, 3000, 1024, 32, 64, 32),
    (linear, 512, 1024, 4096, 64, 64, 32),
    (linear, 65536, 128, 256, 32, 32, 32),
    (linear, 1, 8192, 8192, 16, 64, 64),
    (attention, 256, 512, 64, 64, 32, 128, 1),
    (attention, 8, 1024, 128, 128, 64, 256, 2, False),
    (softmax, 1 << 21, 32, 32),
    (softmax, 64, 32768),
    (add, 4096, 4096, 64, 1, "float32"),
    (sums, 1 << 20, 64, 4, 64, 1),
    (gate, 8192, 14336),
    (matrix_vector, 16384, 8192),
    (softmax, 512, 131072),
    (softmax, 1024, 50257),
    (softmax, 16384, 4099),
]
EXACT_PROBLEMS = [  # with their GEMMs in full float32, as Warp's are
    (linear, 2048, 2048, 2048, 16, 16, 16, "float32", False),
    (linear, 512, 4096, 1024, 32, 32, 8, "float32", False),
]
