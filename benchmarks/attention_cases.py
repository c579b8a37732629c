"""Attention, against cuDNN."""

from functools import partial

import torch
from attention import flash_attention
from attention_kernels import attention_backward, latent_decode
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


def backward(heads, length, depth):
    q, k, v, dout = (random(1, heads, length, depth, dtype=torch.bfloat16) for _ in range(4))
    aten = torch.ops.aten
    out, lse, *state = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True)[:8]
    starts_q, starts_k, longest_q, longest_k, seed, offset = state

    def cudnn_backward(*_):
        sizes = starts_q, starts_k, longest_q, longest_k
        return aten._scaled_dot_product_cudnn_attention_backward(
            dout, q, k, v, out, lse, seed, offset, None, *sizes, 0.0, False
        )

    exact = [tensor.float().requires_grad_() for tensor in (q, k, v)]
    expected = torch.autograd.grad(torch.nn.functional.scaled_dot_product_attention(*exact), exact, dout.float())
    arguments = [tensor[0] for tensor in (q, k, v, out, dout, lse.reshape(1, heads, length))]
    arguments += [torch.empty_like(q[0]) for _ in range(3)]
    work = 10 * heads * length**2 * depth
    return Problem([arguments], [g[0] for g in expected], 2**-5, "cuDNN", cudnn_backward, "TFLOP/s", work)


def decoding(batch, heads, length):
    q, cache, out = (
        random(batch, *shape, dtype=torch.bfloat16) for shape in ((heads, 576), (length, 576), (heads, 512))
    )

    def in_torch(q, cache, _=None):
        return (q @ cache.mT * 576**-0.5).softmax(-1) @ cache[..., :512]

    work = 2 * batch * heads * length * (576 + 512)
    expected = in_torch(q.float(), cache.float())
    return Problem([[q, cache, out]], [expected], 2**-6, "torch bmm, softmax", in_torch, "TFLOP/s", work)


def add_forward(name, *sizes, tiles):
    kernels = [Candidate("x".join(map(str, tile)), partial(flash_attention, *sizes, *tile)) for tile in tiles]
    CASES[name] = Case(partial(forward, *sizes), kernels)


for length in (1024, 4096, 8192):
    for kind in ("full", "causal"):
        sizes = TOKENS // length, 16, 16, length, 128, kind == "causal"
        add_forward(f"attention {kind} {length}", *sizes, tiles=[(128, 128, 2)])
add_forward("attention grouped 64 ragged", 4, 32, 8, 4000, 64, False, tiles=[(128, 128, 2), (192, 128, 2)])
CASES["attention backward 4096"] = Case(
    partial(backward, 64, 4096, 128),
    [Candidate(f"64, {keys}", partial(attention_backward, 64, 4096, 128, 64, keys)) for keys in (64, 128)],
)
CASES["attention latent decode"] = Case(
    partial(decoding, 128, 128, 4096), [Candidate("64x64", partial(latent_decode, 128, 128, 4096))]
)
