"""More untuned TileLang kernels, written without sight of the compiler or of what it makes of them."""

import tilelang
import tilelang.language as T

HALF = "bfloat16"
FAST = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}


def linear_gelu(n, k):
    """The number of tokens is known only at launch."""
    m = T.dynamic("m")

    @T.prim_func
    def main(X: T.Tensor((m, k), HALF), W: T.Tensor((n, k), HALF), B: T.Tensor((n,), HALF), Y: T.Tensor((m, n), HALF)):
        with T.Kernel(T.ceildiv(n, 128), T.ceildiv(m, 128), threads=128) as (bx, by):
            x, w = T.alloc_shared((128, 32), HALF), T.alloc_shared((128, 32), HALF)
            acc = T.alloc_fragment((128, 128), "float32")
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=3):
                T.copy(X[by * 128, step * 32], x)
                T.copy(W[bx * 128, step * 32], w)
                T.gemm(x, w, acc, transpose_B=True)
            for i, j in T.Parallel(128, 128):
                z = acc[i, j] + B[bx * 128 + j]
                acc[i, j] = 0.5 * z * (1 + T.tanh(0.7978845608 * (z + 0.044715 * z * z * z)))
            T.copy(acc, Y[by * 128, bx * 128])

    return main


def batched_product(batch, m, n, k):
    @T.prim_func
    def main(A: T.Tensor((batch, m, k), HALF), B: T.Tensor((batch, k, n), HALF), C: T.Tensor((batch, m, n), HALF)):
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), batch, threads=128) as (bx, by, bz):
            a, b = T.alloc_shared((64, 32), HALF), T.alloc_shared((32, 64), HALF)
            acc = T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for step in T.serial(T.ceildiv(k, 32)):
                T.copy(A[bz, by * 64, step * 32], a)
                T.copy(B[bz, step * 32, bx * 64], b)
                T.gemm(a, b, acc)
            T.copy(acc, C[bz, by * 64, bx * 64])

    return main


def grouped_experts(experts, tokens, n, k):
    """Tokens are sorted by expert: expert e has rows Starts[e] to Starts[e + 1], cut into bands of 64."""
    bands = T.dynamic("bands")

    @T.prim_func
    def main(
        X: T.Tensor((tokens, k), HALF),
        W: T.Tensor((experts, n, k), HALF),
        Starts: T.Tensor((experts + 1,), "int32"),
        BandExpert: T.Tensor((bands,), "int32"),
        BandRow: T.Tensor((bands,), "int32"),
        Y: T.Tensor((tokens, n), HALF),
    ):
        with T.Kernel(bands, T.ceildiv(n, 128), threads=128) as (band, col):
            x, w = T.alloc_shared((64, 64), HALF), T.alloc_shared((128, 64), HALF)
            acc = T.alloc_fragment((64, 128), "float32")
            expert, first = BandExpert[band], BandRow[band]
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(k, 64), num_stages=2):
                T.copy(X[first, step * 64], x)
                T.copy(W[expert, col * 128, step * 64], w)
                T.gemm(x, w, acc, transpose_B=True)
            for i, j in T.Parallel(64, 128):
                if first + i < Starts[expert + 1]:
                    Y[first + i, col * 128 + j] = acc[i, j]

    return main


def weight_gradient(tokens, n, k):
    """dW = dY^T X, kept in float32."""

    @T.prim_func
    def main(DY: T.Tensor((tokens, n), HALF), X: T.Tensor((tokens, k), HALF), DW: T.Tensor((n, k), "float32")):
        with T.Kernel(T.ceildiv(k, 128), T.ceildiv(n, 128), threads=256) as (bx, by):
            dy, x = T.alloc_shared((32, 128), HALF), T.alloc_shared((32, 128), HALF)
            acc = T.alloc_fragment((128, 128), "float32")
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(tokens, 32), num_stages=2):
                T.copy(DY[step * 32, by * 128], dy)
                T.copy(X[step * 32, bx * 128], x)
                T.gemm(dy, x, acc, transpose_A=True)
            T.copy(acc, DW[by * 128, bx * 128])

    return main


def gated_projection(m, n, k):
    """silu(x Gate^T) * (x Up^T), the first half of a Llama feed-forward layer."""

    @T.prim_func
    def main(
        X: T.Tensor((m, k), HALF), Gate: T.Tensor((n, k), HALF), Up: T.Tensor((n, k), HALF), Y: T.Tensor((m, n), HALF)
    ):
        with T.Kernel(T.ceildiv(m, 128), T.ceildiv(n, 64), threads=128) as (bx, by):
            x = T.alloc_shared((128, 64), HALF)
            w_gate, w_up = T.alloc_shared((64, 64), HALF), T.alloc_shared((64, 64), HALF)
            gate, up = T.alloc_fragment((128, 64), "float32"), T.alloc_fragment((128, 64), "float32")
            T.clear(gate)
            T.clear(up)
            for step in T.Pipelined(T.ceildiv(k, 64), num_stages=2):
                T.copy(X[bx * 128, step * 64], x)
                T.copy(Gate[by * 64, step * 64], w_gate)
                T.copy(Up[by * 64, step * 64], w_up)
                T.gemm(x, w_gate, gate, transpose_B=True)
                T.gemm(x, w_up, up, transpose_B=True)
            for i, j in T.Parallel(128, 64):
                Y[bx * 128 + i, by * 64 + j] = gate[i, j] * T.sigmoid(gate[i, j]) * up[i, j]

    return main


def convolution(batch, side, inputs, outputs):
    """3x3 with padding 1 and channels last, as a product whose left tile is gathered from the image."""
    pixels, depth = batch * side * side, 9 * inputs

    @T.prim_func
    def main(
        X: T.Tensor((batch, side, side, inputs), HALF),
        W: T.Tensor((depth, outputs), HALF),
        Y: T.Tensor((pixels, outputs), HALF),
    ):
        with T.Kernel(T.ceildiv(outputs, 128), T.ceildiv(pixels, 64), threads=128) as (bx, by):
            x, w = T.alloc_shared((64, 32), HALF), T.alloc_shared((32, 128), HALF)
            acc = T.alloc_fragment((64, 128), "float32")
            T.clear(acc)
            for step in T.Pipelined(T.ceildiv(depth, 32), num_stages=3):
                for i, j in T.Parallel(64, 32):
                    pixel, tap = by * 64 + i, step * 32 + j
                    row = pixel // side % side + tap // (3 * inputs) - 1
                    col = pixel % side + tap // inputs % 3 - 1
                    inside = row >= 0 and row < side and col >= 0 and col < side
                    x[i, j] = T.if_then_else(inside, X[pixel // (side * side), row, col, tap % inputs], 0)
                T.copy(W[step * 32, bx * 128], w)
                T.gemm(x, w, acc)
            T.copy(acc, Y[by * 64, bx * 128])

    return main


def vision_attention(batch, length, heads, depth):
    """Every token sees every other. Heads lie side by side, as the projection leaves them."""
    shape, scale = (batch, length, heads, depth), depth**-0.5

    @T.prim_func
    def main(Q: T.Tensor(shape, HALF), K: T.Tensor(shape, HALF), V: T.Tensor(shape, HALF), Out: T.Tensor(shape, HALF)):
        with T.Kernel(T.ceildiv(length, 64), heads, batch, threads=128) as (bx, h, b):
            q, k, v = (T.alloc_shared((64, depth), HALF) for _ in range(3))
            scores, weights = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), HALF)
            acc = T.alloc_fragment((64, depth), "float32")
            top, old_top, part, total = (T.alloc_fragment((64,), "float32") for _ in range(4))
            T.copy(Q[b, bx * 64 : (bx + 1) * 64, h, :], q)
            T.clear(acc)
            T.clear(total)
            T.fill(top, -1e30)
            for step in T.Pipelined(T.ceildiv(length, 64), num_stages=2):
                T.copy(K[b, step * 64 : (step + 1) * 64, h, :], k)
                T.copy(V[b, step * 64 : (step + 1) * 64, h, :], v)
                T.clear(scores)
                T.gemm(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(64, 64):
                    scores[i, j] = T.if_then_else(step * 64 + j < length, scores[i, j] * scale, -1e30)
                T.copy(top, old_top)
                T.reduce_max(scores, top, dim=1, clear=False)
                for i, j in T.Parallel(64, 64):
                    scores[i, j] = T.exp(scores[i, j] - top[i])
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(64):
                    total[i] = total[i] * T.exp(old_top[i] - top[i]) + part[i]
                for i, j in T.Parallel(64, depth):
                    acc[i, j] *= T.exp(old_top[i] - top[i])
                T.copy(scores, weights)
                T.gemm(weights, v, acc, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, depth):
                acc[i, j] /= total[i]
            T.copy(acc, Out[b, bx * 64 : (bx + 1) * 64, h, :])

    return tilelang.compile(main, pass_configs=FAST)


def layer_norm(width):
    """Four rows to a block, and any number of rows."""
    rows = T.dynamic("rows")

    @T.prim_func
    def main(
        X: T.Tensor((rows, width), HALF),
        Gain: T.Tensor((width,), HALF),
        Bias: T.Tensor((width,), HALF),
        Y: T.Tensor((rows, width), HALF),
    ):
        with T.Kernel(T.ceildiv(rows, 4), threads=128) as bx:
            x, square = T.alloc_fragment((4, width), "float32"), T.alloc_fragment((4, width), "float32")
            total, spread = T.alloc_fragment((4,), "float32"), T.alloc_fragment((4,), "float32")
            T.copy(X[bx * 4, 0], x)
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(4, width):
                x[i, j] -= total[i] / width
                square[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(square, spread, dim=1)
            for i, j in T.Parallel(4, width):
                Y[bx * 4 + i, j] = x[i, j] * T.rsqrt(spread[i] / width + 1e-5) * Gain[j] + Bias[j]

    return main


def cross_entropy(rows, classes):
    """A block walks along its row once, with a running maximum."""

    @T.prim_func
    def main(X: T.Tensor((rows, classes), HALF), Label: T.Tensor((rows,), "int32"), Loss: T.Tensor((rows,), "float32")):
        with T.Kernel(rows, threads=256) as row:
            x = T.alloc_fragment((1024,), "float32")
            top, old_top, part, total = (T.alloc_fragment((1,), "float32") for _ in range(4))
            T.fill(top, -T.infinity("float32"))
            T.clear(total)
            for step in T.serial(T.ceildiv(classes, 1024)):
                for j in T.Parallel(1024):
                    col = step * 1024 + j
                    x[j] = T.if_then_else(col < classes, T.cast(X[row, col], "float32"), -T.infinity("float32"))
                T.copy(top, old_top)
                T.reduce_max(x, top, dim=0, clear=False)
                for j in T.Parallel(1024):
                    x[j] = T.exp(x[j] - top[0])
                T.reduce_sum(x, part, dim=0)
                total[0] = total[0] * T.exp(old_top[0] - top[0]) + part[0]
            Loss[row] = top[0] + T.log(total[0]) - X[row, Label[row]]

    return main


def embedding_bag(entries, width, bags, size):
    """The mean of `size` rows of a table, for each bag."""

    @T.prim_func
    def main(
        Table: T.Tensor((entries, width), HALF), Ids: T.Tensor((bags, size), "int32"), Y: T.Tensor((bags, width), HALF)
    ):
        with T.Kernel(T.ceildiv(bags, 8), threads=128) as bx:
            acc = T.alloc_fragment((8, width), "float32")
            T.clear(acc)
            for item in T.serial(size):
                for i, j in T.Parallel(8, width):
                    acc[i, j] += Table[Ids[bx * 8 + i, item], j]
            for i, j in T.Parallel(8, width):
                Y[bx * 8 + i, j] = acc[i, j] / size

    return main


def adamw(beta1=0.9, beta2=0.999, decay=0.01):
    """One step over a flat buffer of parameters. The bias corrections are folded into `rate`."""
    n = T.dynamic("n")

    @T.prim_func
    def main(
        P: T.Tensor((n,), "float32"),
        M: T.Tensor((n,), "float32"),
        V: T.Tensor((n,), "float32"),
        G: T.Tensor((n,), HALF),
        rate: T.float32,
    ):
        with T.Kernel(T.ceildiv(n, 1024), threads=256) as bx:
            for j in T.Parallel(1024):
                i = bx * 1024 + j
                if i < n:
                    g = T.cast(G[i], "float32")
                    M[i] = beta1 * M[i] + (1 - beta1) * g
                    V[i] = beta2 * V[i] + (1 - beta2) * g * g
                    P[i] -= rate * (M[i] / (T.sqrt(V[i]) + 1e-8) + decay * P[i])

    return main


def short_convolution(batch, length, channels, taps=4):
    """Mamba's causal convolution of each channel by itself, and the SiLU after it."""
    shape = (batch, length, channels)

    @T.prim_func
    def main(X: T.Tensor(shape, HALF), W: T.Tensor((channels, taps), HALF), Y: T.Tensor(shape, HALF)):
        with T.Kernel(T.ceildiv(channels, 128), T.ceildiv(length, 32), batch, threads=128) as (bx, by, b):
            acc = T.alloc_fragment((32, 128), "float32")
            T.clear(acc)
            for i, j in T.Parallel(32, 128):
                for tap in T.serial(taps):
                    t = by * 32 + i + tap - (taps - 1)
                    if t >= 0:
                        acc[i, j] += T.cast(X[b, t, bx * 128 + j], "float32") * W[bx * 128 + j, tap]
            for i, j in T.Parallel(32, 128):
                Y[b, by * 32 + i, bx * 128 + j] = acc[i, j] * T.sigmoid(acc[i, j])

    return main
