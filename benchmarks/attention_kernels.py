"""Attention's backward pass and latent (MLA) decoding, as plain tile code."""

import tilelang
import tilelang.language as T

LOG2_E = 1.4426950408889634
FAST_MATH = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}


@tilelang.jit(pass_configs=FAST_MATH)
def attention_backward(heads, length, depth, queries=64, keys=128, dtype="bfloat16"):
    """Three launches and no atomics: row sums, then dK and dV by blocks of keys, then dQ by blocks of queries."""
    scale = depth**-0.5
    Heads = T.Tensor((heads, length, depth), dtype)

    @T.prim_func
    def backward(
        Q: Heads, K: Heads, V: Heads, Out: Heads, dOut: Heads, LSE: T.Tensor((heads, length), "float32"),
        dQ: Heads, dK: Heads, dV: Heads,
    ):  # fmt: skip
        Delta = T.alloc_global((heads, length), "float32")
        with T.Kernel(T.ceildiv(length, 32), heads, threads=128) as (bx, head):
            terms, sums = T.alloc_fragment((32, depth), "float32"), T.alloc_fragment((32,), "float32")
            for i, j in T.Parallel(32, depth):
                terms[i, j] = T.cast(Out[head, bx * 32 + i, j], "float32") * dOut[head, bx * 32 + i, j]
            T.reduce_sum(terms, sums, dim=1)
            T.copy(sums, Delta[head, bx * 32])

        with T.Kernel(T.ceildiv(length, 128), heads, threads=256) as (bx, head):
            k, v = T.alloc_shared((128, depth), dtype), T.alloc_shared((128, depth), dtype)
            q, do = T.alloc_shared((queries, depth), dtype), T.alloc_shared((queries, depth), dtype)
            lse, delta = T.alloc_shared((queries,), "float32"), T.alloc_shared((queries,), "float32")
            s, dp = T.alloc_fragment((128, queries), "float32"), T.alloc_fragment((128, queries), "float32")
            p, ds = T.alloc_fragment((128, queries), dtype), T.alloc_fragment((128, queries), dtype)
            dk, dv = T.alloc_fragment((128, depth), "float32"), T.alloc_fragment((128, depth), "float32")
            T.copy(K[head, bx * 128, 0], k)
            T.copy(V[head, bx * 128, 0], v)
            T.clear(dk)
            T.clear(dv)
            for step in T.Pipelined(T.ceildiv(length, queries), num_stages=3):
                T.copy(Q[head, step * queries, 0], q)
                T.copy(dOut[head, step * queries, 0], do)
                T.copy(LSE[head, step * queries], lse)
                T.copy(Delta[head, step * queries], delta)
                T.gemm(k, q, s, transpose_B=True, clear_accum=True)
                T.gemm(v, do, dp, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(128, queries):
                    s[i, j] = T.exp2(s[i, j] * (scale * LOG2_E) - lse[j] * LOG2_E)
                    dp[i, j] = s[i, j] * (dp[i, j] - delta[j])
                T.copy(s, p)
                T.copy(dp, ds)
                T.gemm(p, do, dv)
                T.gemm(ds, q, dk)
            for i, j in T.Parallel(128, depth):
                dK[head, bx * 128 + i, j] = dk[i, j] * scale
            T.copy(dv, dV[head, bx * 128, 0])

        with T.Kernel(T.ceildiv(length, 128), heads, threads=256) as (bx, head):
            q, do = T.alloc_shared((128, depth), dtype), T.alloc_shared((128, depth), dtype)
            k, v = T.alloc_shared((keys, depth), dtype), T.alloc_shared((keys, depth), dtype)
            lse, delta = T.alloc_fragment((128,), "float32"), T.alloc_fragment((128,), "float32")
            s, dp = T.alloc_fragment((128, keys), "float32"), T.alloc_fragment((128, keys), "float32")
            ds, dq = T.alloc_fragment((128, keys), dtype), T.alloc_fragment((128, depth), "float32")
            T.copy(Q[head, bx * 128, 0], q)
            T.copy(dOut[head, bx * 128, 0], do)
            T.copy(LSE[head, bx * 128], lse)
            T.copy(Delta[head, bx * 128], delta)
            T.clear(dq)
            for step in T.Pipelined(T.ceildiv(length, keys), num_stages=3):
                T.copy(K[head, step * keys, 0], k)
                T.copy(V[head, step * keys, 0], v)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                T.gemm(do, v, dp, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(128, keys):
                    dp[i, j] = T.exp2(s[i, j] * (scale * LOG2_E) - lse[i] * LOG2_E) * (dp[i, j] - delta[i])
                T.copy(dp, ds)
                T.gemm(ds, k, dq)
            for i, j in T.Parallel(128, depth):
                dQ[head, bx * 128 + i, j] = dq[i, j] * scale

    return backward


@tilelang.jit(pass_configs=FAST_MATH)
def latent_decode(batch, heads, length, depth=512, rotary=64, block=64, dtype="bfloat16"):
    """All heads of a sample attend to one cache, which serves as both keys and values."""
    scale = (depth + rotary) ** -0.5 * LOG2_E

    @T.prim_func
    def decode(
        Q: T.Tensor((batch, heads, depth + rotary), dtype),
        Cache: T.Tensor((batch, length, depth + rotary), dtype),
        Out: T.Tensor((batch, heads, depth), dtype),
    ):
        with T.Kernel(T.ceildiv(heads, 64), batch, threads=256) as (bx, sample):
            q, q_rotary = T.alloc_shared((64, depth), dtype), T.alloc_shared((64, rotary), dtype)
            kv, k_rotary = T.alloc_shared((block, depth), dtype), T.alloc_shared((block, rotary), dtype)
            scores, weights = T.alloc_fragment((64, block), "float32"), T.alloc_shared((64, block), dtype)
            result = T.alloc_fragment((64, depth), "float32")
            peak, rescale, row_sum, total = (T.alloc_fragment((64,), "float32") for _ in range(4))
            T.copy(Q[sample, bx * 64, 0], q)
            T.copy(Q[sample, bx * 64, depth], q_rotary)
            T.clear(result)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(length // block, num_stages=2):
                T.copy(Cache[sample, step * block, 0], kv)
                T.copy(Cache[sample, step * block, depth], k_rotary)
                T.gemm(q, kv, scores, transpose_B=True, clear_accum=True)
                T.gemm(q_rotary, k_rotary, scores, transpose_B=True)
                T.copy(peak, rescale)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(64):
                    rescale[i] = T.exp2((rescale[i] - peak[i]) * scale)
                for i, j in T.Parallel(64, block):
                    scores[i, j] = T.exp2(scores[i, j] * scale - peak[i] * scale)
                T.reduce_sum(scores, row_sum, dim=1)
                T.copy(scores, weights)
                for i in T.Parallel(64):
                    total[i] = total[i] * rescale[i] + row_sum[i]
                for i, j in T.Parallel(64, depth):
                    result[i, j] *= rescale[i]
                T.gemm(weights, kv, result)
            for i, j in T.Parallel(64, depth):
                Out[sample, bx * 64 + i, j] = result[i, j] / total[i]

    return decode
