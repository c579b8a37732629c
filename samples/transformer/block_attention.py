"""Causal attention and its backward pass, straight from and to the projections' layout."""

import tilelang
import tilelang.language as T

DTYPE, DEPTH = "bfloat16", 128
BLOCK, STEP = 128, 64  # the positions that a block owns, and those that a backward loop takes at once
SCALE = DEPTH**-0.5
SCALE_LOG2 = SCALE * 1.4426950408889634  # so that exp2 serves for exp
FAST_MATH = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}

batch, length, heads = T.dynamic("batch"), T.dynamic("length"), T.dynamic("heads")
Heads = T.Tensor((batch, length, heads, DEPTH), DTYPE)
PerQuery = T.Tensor((batch, heads, length), "float32")


@tilelang.jit(out_idx=[3, 4], pass_configs=FAST_MATH)
def attention():
    @T.prim_func
    def main(Q: Heads, K: Heads, V: Heads, Out: Heads, LogSum: PerQuery):
        """Out = softmax(Q @ K.T / sqrt(depth)) @ V. LogSum keeps each softmax's divisor for the backward pass."""
        with T.Kernel(T.ceildiv(length, BLOCK), heads, batch, threads=256) as (bx, head, sample):
            q, k, v = (T.alloc_shared((BLOCK, DEPTH), DTYPE) for _ in range(3))
            scores, weights = T.alloc_fragment((BLOCK, BLOCK), "float32"), T.alloc_fragment((BLOCK, BLOCK), DTYPE)
            result = T.alloc_fragment((BLOCK, DEPTH), "float32")
            peak, rescale, row_sum, total = (T.alloc_fragment((BLOCK,), "float32") for _ in range(4))
            first = bx * BLOCK
            T.copy(Q[sample, first : first + BLOCK, head, :], q)
            T.clear(result)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(bx + 1, num_stages=2):
                T.copy(K[sample, step * BLOCK : (step + 1) * BLOCK, head, :], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(BLOCK, BLOCK):
                    scores[i, j] = T.if_then_else(step * BLOCK + j <= first + i, scores[i, j], -T.infinity("float32"))
                T.copy(peak, rescale)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(BLOCK):
                    rescale[i] = T.exp2((rescale[i] - peak[i]) * SCALE_LOG2)
                for i, j in T.Parallel(BLOCK, BLOCK):
                    scores[i, j] = T.exp2(scores[i, j] * SCALE_LOG2 - peak[i] * SCALE_LOG2)
                T.reduce_sum(scores, row_sum, dim=1)
                for i in T.Parallel(BLOCK):
                    total[i] = total[i] * rescale[i] + row_sum[i]
                T.copy(scores, weights)
                for i, j in T.Parallel(BLOCK, DEPTH):
                    result[i, j] *= rescale[i]
                T.copy(V[sample, step * BLOCK : (step + 1) * BLOCK, head, :], v)
                T.gemm(weights, v, result)
            for i, j in T.Parallel(BLOCK, DEPTH):
                result[i, j] /= total[i]
            T.copy(result, Out[sample, first : first + BLOCK, head, :])
            for i in T.Parallel(BLOCK):
                LogSum[sample, head, first + i] = peak[i] * SCALE_LOG2 + T.log2(total[i])

    return main


@tilelang.jit(out_idx=[6, 7, 8], pass_configs=FAST_MATH)
def attention_backward():
    @T.prim_func
    def main(
        Q: Heads, K: Heads, V: Heads, Out: Heads, LogSum: PerQuery, Out_grad: Heads,
        Q_grad: Heads, K_grad: Heads, V_grad: Heads,
    ):  # fmt: skip
        """Three launches and no atomics: a sum for each query, then by blocks of keys, then by blocks of queries."""
        Delta = T.alloc_global((batch, heads, length), "float32")
        with T.Kernel(T.ceildiv(length, 32), heads, batch, threads=128) as (bx, head, sample):
            terms, sums = T.alloc_fragment((32, DEPTH), "float32"), T.alloc_fragment((32,), "float32")
            for i, j in T.Parallel(32, DEPTH):
                value = T.cast(Out[sample, bx * 32 + i, head, j], "float32")
                terms[i, j] = value * Out_grad[sample, bx * 32 + i, head, j]
            T.reduce_sum(terms, sums, dim=1)
            T.copy(sums, Delta[sample, head, bx * 32])

        with T.Kernel(T.ceildiv(length, BLOCK), heads, batch, threads=256) as (bx, head, sample):
            k, v = (T.alloc_shared((BLOCK, DEPTH), DTYPE) for _ in range(2))
            q, seed = (T.alloc_shared((STEP, DEPTH), DTYPE) for _ in range(2))
            log_sum, delta = (T.alloc_shared((STEP,), "float32") for _ in range(2))
            scores, slopes = (T.alloc_fragment((BLOCK, STEP), "float32") for _ in range(2))
            weights, scores_grad = (T.alloc_fragment((BLOCK, STEP), DTYPE) for _ in range(2))
            k_grad, v_grad = (T.alloc_fragment((BLOCK, DEPTH), "float32") for _ in range(2))
            first = bx * BLOCK
            T.copy(K[sample, first : first + BLOCK, head, :], k)
            T.copy(V[sample, first : first + BLOCK, head, :], v)
            T.clear(k_grad)
            T.clear(v_grad)
            for step in T.Pipelined(bx * (BLOCK // STEP), T.ceildiv(length, STEP), num_stages=3):
                T.copy(Q[sample, step * STEP : (step + 1) * STEP, head, :], q)
                T.copy(Out_grad[sample, step * STEP : (step + 1) * STEP, head, :], seed)
                T.copy(LogSum[sample, head, step * STEP], log_sum)
                T.copy(Delta[sample, head, step * STEP], delta)
                T.gemm(k, q, scores, transpose_B=True, clear_accum=True)
                T.gemm(v, seed, slopes, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(BLOCK, STEP):
                    weight = T.exp2(scores[i, j] * SCALE_LOG2 - log_sum[j])
                    scores[i, j] = T.if_then_else(first + i <= step * STEP + j, weight, 0)
                    slopes[i, j] = scores[i, j] * (slopes[i, j] - delta[j])
                T.copy(scores, weights)
                T.copy(slopes, scores_grad)
                T.gemm(weights, seed, v_grad)
                T.gemm(scores_grad, q, k_grad)
            for i, j in T.Parallel(BLOCK, DEPTH):
                k_grad[i, j] *= SCALE
            T.copy(k_grad, K_grad[sample, first : first + BLOCK, head, :])
            T.copy(v_grad, V_grad[sample, first : first + BLOCK, head, :])

        with T.Kernel(T.ceildiv(length, BLOCK), heads, batch, threads=256) as (bx, head, sample):
            q, seed = (T.alloc_shared((BLOCK, DEPTH), DTYPE) for _ in range(2))
            k, v = (T.alloc_shared((STEP, DEPTH), DTYPE) for _ in range(2))
            log_sum, delta = (T.alloc_fragment((BLOCK,), "float32") for _ in range(2))
            scores, slopes = (T.alloc_fragment((BLOCK, STEP), "float32") for _ in range(2))
            scores_grad, q_grad = T.alloc_fragment((BLOCK, STEP), DTYPE), T.alloc_fragment((BLOCK, DEPTH), "float32")
            first = bx * BLOCK
            T.copy(Q[sample, first : first + BLOCK, head, :], q)
            T.copy(Out_grad[sample, first : first + BLOCK, head, :], seed)
            T.copy(LogSum[sample, head, first], log_sum)
            T.copy(Delta[sample, head, first], delta)
            T.clear(q_grad)
            for step in T.Pipelined((bx + 1) * (BLOCK // STEP), num_stages=3):
                T.copy(K[sample, step * STEP : (step + 1) * STEP, head, :], k)
                T.copy(V[sample, step * STEP : (step + 1) * STEP, head, :], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                T.gemm(seed, v, slopes, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(BLOCK, STEP):
                    weight = T.exp2(scores[i, j] * SCALE_LOG2 - log_sum[i])
                    slopes[i, j] = T.if_then_else(step * STEP + j <= first + i, weight * (slopes[i, j] - delta[i]), 0)
                T.copy(slopes, scores_grad)
                T.gemm(scores_grad, k, q_grad)
            for i, j in T.Parallel(BLOCK, DEPTH):
                q_grad[i, j] *= SCALE
            T.copy(q_grad, Q_grad[sample, first : first + BLOCK, head, :])

    return main
