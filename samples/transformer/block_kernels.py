"""The kernels of a transformer block. Only the depth of a head is fixed; every other size is read at each call.

Each has a written backward kernel, matched to it by their parameters' names. A derived one adds to its gradients
atomically, so these, which store each element once, move less memory.
"""

import tilelang
import tilelang.language as T
from block_attention import FAST_MATH, attention, attention_backward  # noqa: F401 (what has a name here is built)

import tilec

DTYPE = "bfloat16"
BLOCK_M, BLOCK_N, BLOCK_K = 128, 256, 64
RUN = 1024  # elements of a row that a block takes at once
EPSILON = 1e-5

rows, width, outputs = T.dynamic("rows"), T.dynamic("width"), T.dynamic("outputs")
Inputs, Outputs = T.Tensor((rows, width), DTYPE), T.Tensor((rows, outputs), DTYPE)
Weights, Residual = T.Tensor((outputs, width), DTYPE), T.Tensor((rows, width), "float32")


@T.macro
def product(A, B, C, transpose_A, transpose_B):
    """One launch for C = A @ B, with either factor transposed."""
    with T.Kernel(T.ceildiv(C.shape[1], BLOCK_N), T.ceildiv(C.shape[0], BLOCK_M), threads=256) as (bx, by):
        a = T.alloc_shared((BLOCK_K, BLOCK_M) if transpose_A else (BLOCK_M, BLOCK_K), DTYPE)
        b = T.alloc_shared((BLOCK_N, BLOCK_K) if transpose_B else (BLOCK_K, BLOCK_N), DTYPE)
        total = T.alloc_fragment((BLOCK_M, BLOCK_N), "float32")
        T.clear(total)
        for k in T.Pipelined(T.ceildiv(A.shape[0] if transpose_A else A.shape[1], BLOCK_K), num_stages=4):
            if transpose_A:
                T.copy(A[k * BLOCK_K, by * BLOCK_M], a)
            else:
                T.copy(A[by * BLOCK_M, k * BLOCK_K], a)
            if transpose_B:
                T.copy(B[bx * BLOCK_N, k * BLOCK_K], b)
            else:
                T.copy(B[k * BLOCK_K, bx * BLOCK_N], b)
            T.gemm(a, b, total, transpose_A=transpose_A, transpose_B=transpose_B)
        T.copy(total, C[by * BLOCK_M, bx * BLOCK_N])


@tilelang.jit(out_idx=[2])
def linear():
    @T.prim_func
    def main(X: Inputs, W: Weights, Y: Outputs):
        """Y = X @ W.T."""
        product(X, W, Y, transpose_A=False, transpose_B=True)

    return main


@tilelang.jit(out_idx=[3, 4])
def linear_backward():
    @T.prim_func
    def main(X: Inputs, W: Weights, Y_grad: Outputs, X_grad: Inputs, W_grad: Weights):
        product(Y_grad, W, X_grad, transpose_A=False, transpose_B=False)
        product(Y_grad, X, W_grad, transpose_A=True, transpose_B=False)

    return main


@T.macro
def row_mean(A, B, row):
    """The mean of A * B along a row."""
    terms, total = T.alloc_fragment((RUN,), "float32"), T.alloc_fragment((1,), "float32")
    T.clear(terms)
    for step in T.serial(T.ceildiv(width, RUN)):
        for i in T.Parallel(RUN):
            terms[i] += A[row, step * RUN + i] * B[row, step * RUN + i]
    T.reduce_sum(terms, total, dim=0)
    return total[0] / width


@tilelang.jit(out_idx=[1])
def norm():
    @T.prim_func
    def main(X: Residual, Y: Inputs):
        """Divide each row by the root of its mean square."""
        with T.Kernel(rows, threads=128) as row:
            scale = T.rsqrt(row_mean(X, X, row) + EPSILON)
            for step in T.serial(T.ceildiv(width, RUN)):
                for i in T.Parallel(RUN):
                    Y[row, step * RUN + i] = X[row, step * RUN + i] * scale

    return main


@tilelang.jit(out_idx=[2])
def norm_backward():
    @T.prim_func
    def main(X: Residual, Y_grad: Inputs, X_grad: Residual):
        with T.Kernel(rows, threads=128) as row:
            scale = T.rsqrt(row_mean(X, X, row) + EPSILON)
            pull = row_mean(X, Y_grad, row) * scale * scale
            for step in T.serial(T.ceildiv(width, RUN)):
                for i in T.Parallel(RUN):
                    X_grad[row, step * RUN + i] = (Y_grad[row, step * RUN + i] - X[row, step * RUN + i] * pull) * scale

    return main


@tilelang.jit(out_idx=[1], pass_configs=FAST_MATH)
def silu():
    @T.prim_func
    def main(X: Inputs, Y: Inputs):
        """Y = X * sigmoid(X)."""
        with T.Kernel(T.ceildiv(width, RUN), rows, threads=128) as (step, row):
            for i in T.Parallel(RUN):
                value = T.cast(X[row, step * RUN + i], "float32")
                Y[row, step * RUN + i] = value * T.sigmoid(value)

    return main


@tilelang.jit(out_idx=[2], pass_configs=FAST_MATH)
def silu_backward():
    @T.prim_func
    def main(X: Inputs, Y_grad: Inputs, X_grad: Inputs):
        with T.Kernel(T.ceildiv(width, RUN), rows, threads=128) as (step, row):
            for i in T.Parallel(RUN):
                value = T.cast(X[row, step * RUN + i], "float32")
                gate = T.sigmoid(value)
                X_grad[row, step * RUN + i] = Y_grad[row, step * RUN + i] * gate * (1 + value * (1 - gate))

    return main


attention = tilec.export(attention, backward="attention_backward")
linear = tilec.export(linear, backward="linear_backward")
norm = tilec.export(norm, backward="norm_backward")
silu = tilec.export(silu, backward="silu_backward")
