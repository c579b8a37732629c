"""Plain tile code in both dialects. `tilec build samples/kernels.py` turns each kernel into CUDA."""

import tilelang
import tilelang.language as T
import warp as wp

# ---- TileLang: a factory takes the constants, and each instance that has a name is built ----------------------------


@tilelang.jit
def matmul(M, N, K, dtype="float16", block_M=128, block_N=256, block_K=64, stages=4):
    @T.prim_func
    def gemm(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        """C = A @ B, summed in float32."""
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=256) as (bx, by):
            A_shared = T.alloc_shared((block_M, block_K), dtype)
            B_shared = T.alloc_shared((block_K, block_N), dtype)
            C_local = T.alloc_fragment((block_M, block_N), "float32")
            T.clear(C_local)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[by * block_M, k * block_K], A_shared)
                T.copy(B[k * block_K, bx * block_N], B_shared)
                T.gemm(A_shared, B_shared, C_local)
            T.copy(C_local, C[by * block_M, bx * block_N])

    return gemm


@tilelang.jit(out_idx=[3])
def dense_layer(features, outputs, block_M=128, block_N=128, block_K=64):
    rows = T.dynamic("rows")

    @T.prim_func
    def linear_relu(
        X: T.Tensor((rows, features), "float16"),
        W: T.Tensor((outputs, features), "float16"),
        bias: T.Tensor((outputs,), "float32"),
        Y: T.Tensor((rows, outputs), "float16"),
    ):
        """Y = relu(X @ W.T + bias)."""
        with T.Kernel(T.ceildiv(outputs, block_N), T.ceildiv(rows, block_M), threads=256) as (bx, by):
            X_shared = T.alloc_shared((block_M, block_K), "float16")
            W_shared = T.alloc_shared((block_N, block_K), "float16")
            total = T.alloc_fragment((block_M, block_N), "float32")
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(features, block_K), num_stages=4):
                T.copy(X[by * block_M, k * block_K], X_shared)
                T.copy(W[bx * block_N, k * block_K], W_shared)
                T.gemm(X_shared, W_shared, total, transpose_B=True)
            for i, j in T.Parallel(block_M, block_N):
                Y[by * block_M + i, bx * block_N + j] = T.max(total[i, j] + bias[bx * block_N + j], 0)

    return linear_relu


@tilelang.jit
def vector_sum(length, block=1024):
    @T.prim_func
    def add(a: T.Tensor((length,), "float32"), b: T.Tensor((length,), "float32"), out: T.Tensor((length,), "float32")):
        """out = a + b."""
        with T.Kernel(T.ceildiv(length, block), threads=256) as bx:
            for i in T.Parallel(block):
                out[bx * block + i] = a[bx * block + i] + b[bx * block + i]

    return add


gemm = matmul(T.dynamic("m"), T.dynamic("n"), T.dynamic("depth"))
linear_relu = dense_layer(features=512, outputs=384)
add = vector_sum(T.dynamic("length"))

# ---- Warp: shapes are read from the arrays at each launch -----------------------------------------------------------

WIDTH = 4096


def tiled_matmul(dtype, TILE_M=128, TILE_N=256, TILE_K=64):
    @wp.kernel
    def warp_gemm(A: wp.array2d(dtype=dtype), B: wp.array2d(dtype=dtype), C: wp.array2d(dtype=dtype)):
        """C = A @ B, with a block for each tile of C."""
        i, j = wp.tid()
        total = wp.tile_zeros(shape=(TILE_M, TILE_N), dtype=wp.float32)
        for k in range((A.shape[1] + TILE_K - 1) // TILE_K):
            a = wp.tile_load(A, shape=(TILE_M, TILE_K), offset=(i * TILE_M, k * TILE_K))
            b = wp.tile_load(B, shape=(TILE_K, TILE_N), offset=(k * TILE_K, j * TILE_N))
            wp.tile_matmul(a, b, total)
        wp.tile_store(C, wp.tile_astype(total, dtype=dtype), offset=(i * TILE_M, j * TILE_N))

    return warp_gemm


warp_gemm = tiled_matmul(wp.float16)


@wp.kernel
def softmax(x: wp.array2d(dtype=float), y: wp.array2d(dtype=float)):
    """The softmax of each row of 4096, with a block for each row."""
    row = wp.tid()
    values = wp.tile_load(x[row], shape=WIDTH)
    peak = wp.tile_max(values)
    weights = wp.tile_map(wp.exp, values - wp.tile_broadcast(peak, shape=(WIDTH,)))
    total = wp.tile_sum(weights)
    wp.tile_store(y[row], weights * (1.0 / total[0]))
