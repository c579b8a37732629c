"""Flash attention as plain tile code: no barriers, roles or waits are written here."""

import tilelang
import tilelang.language as T

LOG2_E = 1.4426950408889634


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def flash_attention(
    batch, heads, kv_heads, length, depth, causal, block_M=128, block_N=128, stages=2, dtype="bfloat16"
):
    scale = depth**-0.5 * LOG2_E
    queries, keys = (batch, heads, length, depth), (batch, kv_heads, length, depth)

    @T.prim_func
    def attention(
        Q: T.Tensor(queries, dtype), K: T.Tensor(keys, dtype), V: T.Tensor(keys, dtype), Out: T.Tensor(queries, dtype)
    ):
        """Out = softmax(Q @ K.T / sqrt(depth)) @ V. Several heads of queries may share one of keys and values."""
        with T.Kernel(T.ceildiv(length, block_M), heads, batch, threads=2 * block_M) as (bx, head, sample):
            Q_shared = T.alloc_shared((block_M, depth), dtype)
            K_shared = T.alloc_shared((block_N, depth), dtype)
            V_shared = T.alloc_shared((block_N, depth), dtype)
            scores = T.alloc_fragment((block_M, block_N), "float32")
            weights = T.alloc_fragment((block_M, block_N), dtype)
            result = T.alloc_fragment((block_M, depth), "float32")
            peak = T.alloc_fragment((block_M,), "float32")
            old_peak = T.alloc_fragment((block_M,), "float32")
            rescale = T.alloc_fragment((block_M,), "float32")
            row_sum = T.alloc_fragment((block_M,), "float32")
            total = T.alloc_fragment((block_M,), "float32")

            T.copy(Q[sample, head, bx * block_M, 0], Q_shared)
            T.clear(result)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            visible = T.min((bx + 1) * block_M, length) if causal else length
            for step in T.Pipelined(T.ceildiv(visible, block_N), num_stages=stages):
                T.copy(K[sample, head // (heads // kv_heads), step * block_N, 0], K_shared)
                T.gemm(Q_shared, K_shared, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(block_M, block_N):
                    last = bx * block_M + i if causal else length - 1
                    scores[i, j] = T.if_then_else(step * block_N + j <= last, scores[i, j], -T.infinity("float32"))

                T.copy(peak, old_peak)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(block_M):
                    rescale[i] = T.exp2(old_peak[i] * scale - peak[i] * scale)
                for i, j in T.Parallel(block_M, block_N):
                    scores[i, j] = T.exp2(scores[i, j] * scale - peak[i] * scale)
                T.reduce_sum(scores, row_sum, dim=1)
                for i in T.Parallel(block_M):
                    total[i] = total[i] * rescale[i] + row_sum[i]
                T.copy(scores, weights)
                for i, j in T.Parallel(block_M, depth):
                    result[i, j] *= rescale[i]

                T.copy(V[sample, head // (heads // kv_heads), step * block_N, 0], V_shared)
                T.gemm(weights, V_shared, result, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(block_M, depth):
                result[i, j] /= total[i]
            T.copy(result, Out[sample, head, bx * block_M, 0])

    return attention


causal_attention = flash_attention(batch=1, heads=4, kv_heads=2, length=300, depth=128, causal=True, dtype="float16")
