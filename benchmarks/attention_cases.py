"""Attention, against cuDNN."""

from functools import partial

import torch
from attention import flash_attention
from case import Candidate, Case, Problem, random
from torch.nn.attention import SDPBackend, sdpa_kernel

CASES = {}
TOKENS = 16384


def cudnn(q, k, v, _=None, *, causal):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def reference(q, k, v, causal):
    """In float32, a head at a time."""
    out = torch.empty_like(q, dtype=torch.float32)
    for head in range(q.shape[1]):
        shared = head // (q.shape[1] // k.shape[1])
        operands = q[:, head, None].float(), k[:, shared, None].float(), v[:, shared, None].float()
        out[:, head] = torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=causal)[:, 0]
    return out


def forward(batch, heads, kv_heads, length, depth, causal):
    q, k, v, out = (random(batch, n, length, depth, dtype=torch.bfloat16) for n in (heads, kv_heads, kv_heads, heads))
    work = 4 * batch * heads * length**2 * depth / (2 if causal else 1)
    baseline = partial(cudnn, causal=causal)
    return Problem([[q, k, v, out]], [reference(q, k, v, causal)], 2**-6, "cuDNN", baseline, "TFLOP/s", work)


def add_forward(name, *sizes, tiles):
    kernels = [Candidate("x".join(map(str, tile)), partial(flash_attention, *sizes, *tile)) for tile in tiles]
    CASES[name] = Case(partial(forward, *sizes), kernels)


for length in (4096, 8192):
    for kind in ("full", "causal"):
        sizes = TOKENS // length, 16, 16, length, 128, kind == "causal"
        add_forward(f"attention {kind} {length}", *sizes, tiles=[(128, 128, 2)])
add_forward("attention grouped 64 ragged", 4, 32, 8, 4000, 64, False, tiles=[(128, 128, 2), (192, 128, 2)])
