"""The untuned kernels, each against the best that the card does for the same job, and with a floor for that ratio."""

import itertools
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
import untuned_kernels as kernels
import warp as wp
from attention_cases import cudnn, forward
from case import Candidate, Case, Problem, random
from product_cases import cublas, gradients

TOLERANCE = 2**-6


def halves(*shapes, dtype=torch.bfloat16):
    return [random(*shape, dtype=dtype) for shape in shapes]


def against_cublas(arguments, x, w):
    """cuBLAS is slow on unaligned rows, so its sizes are rounded up to multiples of 8."""
    (n, k), expected = w.shape, x.float() @ w.float().T
    padded = F.pad(x, (0, -k % 8)), F.pad(w, (0, -k % 8, 0, -n % 8))
    baseline = "cuBLAS", lambda *_: F.linear(*padded)
    return Problem([arguments], [expected], TOLERANCE, *baseline, "TFLOP/s", 2 * expected.numel() * k)


def against_copy(arguments, expected, moved=None, **options):
    """The copy moves as many bytes as reading or writing each argument once, or else each of `moved`."""
    size = sum(tensor.nbytes for tensor in moved or arguments)
    source, target = torch.ones(size // 8, device="cuda"), torch.empty(size // 8, device="cuda")
    return Problem(
        [arguments], expected, TOLERANCE, "device copy", lambda *_: target.copy_(source), "TB/s", size, **options
    )


def case(problem, kernel, *dim, **options):
    return Case(problem, [Candidate("as first written", kernel, dim or None, **options)], "untuned")


def linear(m, n, k, *tile, **options):
    def problem():
        x, w, y = halves((m, k), (n, k), (m, n))
        return against_cublas([x, w, y], x, w)

    return case(problem, partial(kernels.linear, m, n, k, *tile, **options))


def linear_int4(m, n, k):
    """cuBLAS multiplies by the unpacked weights."""

    def problem():
        x, y = halves((m, k), (m, n), dtype=torch.float16)
        packed = torch.randint(256, (n, k // 2), device="cuda", dtype=torch.uint8)
        return against_cublas([x, packed, y], x, torch.stack([packed & 15, packed >> 4], -1).reshape(n, k).half() - 8)

    return case(problem, partial(kernels.linear_int4, m, n, k))


def product(size, tile, dtype="float16", block_dim=128, backward=False):
    def problem():
        a, b, c = halves(*[(size, size)] * 3, dtype=getattr(torch, dtype))
        return Problem([[a, b, c]], [a.float() @ b.float()], TOLERANCE, "cuBLAS", cublas, "TFLOP/s", 2 * size**3)

    kernel, dim = partial(kernels.warp_product, tile, getattr(wp, dtype)), (size // tile[0], size // tile[1])
    return case(partial(gradients, size) if backward else problem, kernel, *dim, block_dim=block_dim, backward=backward)


def attention(batch, heads, length, depth, *tiling):
    problem = partial(forward, batch, heads, heads, length, depth, True)
    return case(problem, partial(kernels.causal_attention, batch, heads, length, depth, *tiling))


def attention_backward(batch, heads, length, depth, *tiling):
    """The kernel consumes the gradient of its result, so both sides first copy that into place."""

    def problem():
        *inputs, seed, dq, dk, dv, dout = halves(*[(batch, heads, length, depth)] * 8)
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        out = cudnn(*leaves, causal=True)

        def baseline(*_):
            return torch.autograd.grad(out, leaves, seed, retain_graph=True)

        arguments, work = [*inputs, out.detach().contiguous(), dq, dk, dv, dout], 5 * batch * heads * length**2 * depth
        expected = [torch.empty_like(dq, dtype=torch.float32) for _ in inputs]
        for at in itertools.product(range(batch), range(heads)):
            exact = [tensor[at][None].float().requires_grad_() for tensor in inputs]
            result = F.scaled_dot_product_attention(*exact, is_causal=True)
            for wanted, gradient in zip(
                expected, torch.autograd.grad(result, exact, seed[at][None].float()), strict=True
            ):
                wanted[at] = gradient[0]
        # By heads, since rounding is large beside a row whose gradient nearly cancels.
        summed, expected = ([tensor.flatten(2) for tensor in group] for group in ((dq, dk, dv), expected))
        options = {"summed": summed, "prepare": partial(dout.copy_, seed)}
        return Problem([arguments], expected, TOLERANCE, "cuDNN", baseline, "TFLOP/s", work, **options)

    return case(problem, partial(kernels.causal_attention, batch, heads, length, depth, *tiling), backward=True)


def add_norm(rows, width, in_place=False):
    def problem():
        x, residual, y = halves(*[(rows, width)] * 3)
        expected = [F.rms_norm(x.float() + residual, (width,), eps=1e-6)]
        return against_copy([x, residual, x if in_place else y], expected, updated=[x] * in_place)

    return case(problem, partial(kernels.add_norm, rows, width))


def softmax(rows, width):
    def problem():
        x, y = halves(*[(rows, width)] * 2)
        return against_copy([x, y], [x.softmax(1, dtype=torch.float32)])

    return case(problem, partial(kernels.softmax, rows, width))


def swiglu(rows, width):
    def problem():
        x, y = halves((rows, 2 * width), (rows, width))
        return against_copy([x, y], [F.silu(x[:, :width].float()) * x[:, width:]])

    return case(problem, partial(kernels.swiglu, rows, width))


def quantise(rows, width, group=128):
    def problem():
        x, scales = random(rows, width, dtype=torch.bfloat16), random(rows, width // group)
        groups, y = x.view(rows, -1, group).float(), torch.empty_like(x, dtype=torch.float8_e4m3fn)
        tops = groups.abs().amax(2, keepdim=True) / 448
        return against_copy([x, y, scales], [(groups / tops).view_as(x).to(y.dtype), tops[..., 0]])

    return case(problem, partial(kernels.quantise, rows, width, group))


def rotary(tokens, heads, depth=128):
    def problem():
        projected, y = halves((tokens, 3 * heads * depth), (tokens, heads * depth))
        q, turn = projected[:, : heads * depth], random(tokens, depth)
        pairs = [torch.view_as_complex(t.float().reshape(tokens, -1, depth // 2, 2).contiguous()) for t in (q, turn)]
        return against_copy([q, turn, y], [torch.view_as_real(pairs[0] * pairs[1]).view_as(y)])

    return case(problem, partial(kernels.rotary, tokens, heads, depth))


def column_sum(rows, width):
    def problem():
        x = random(rows, width, dtype=torch.bfloat16)
        return against_copy([x, random(width)], [x.sum(0, dtype=torch.float32)])

    return case(problem, partial(kernels.column_sum, rows, width))


def sum_of_squares(length):
    def problem():
        x, total = random(length), random(1)
        return against_copy([x, total], [x.square().sum()], summed=[total])

    return case(problem, lambda: kernels.sum_of_squares, length, launch="flat")


def particles(count):
    def problem():
        x, v, turn = random(count, 3), random(count, 3), random(count, 3, 3)
        return against_copy([x, v, turn, 0.5], [x + (turn * v[:, None]).sum(2) * 0.5], [x, x, v, turn], updated=[x])

    return case(problem, lambda: kernels.move_particles, count, launch="flat")


def norm_backward(rows, width):
    """It must read x, add to dx, and read and clear dy."""

    def problem():
        x, y, dx, dy = (random(rows, width) for _ in range(4))
        w, dw = random(width), random(width)
        leaves = [tensor.clone().requires_grad_() for tensor in (x, w)]
        expected = torch.autograd.grad(F.rms_norm(leaves[0], (width,), leaves[1]), leaves, dy)
        return against_copy([x, w, y, dx, dw, dy], expected, [x, dx, dx, dy, dy], summed=[dx, dw])

    return case(problem, partial(kernels.weighted_norm, width), rows, backward=True)


TABLE = [
    ("linear 4096^3, tiles 128x128x32", 0.93, linear(4096, 4096, 4096, (128, 128, 32))),
    ("linear 4096^3, tiles 64x64x32", 0.90, linear(4096, 4096, 4096, (64, 64, 32))),
    ("linear 4096^3, two stages", 0.93, linear(4096, 4096, 4096, stages=2)),
    ("linear, 16 rows, 4096x14336", 0.90, linear(16, 4096, 14336, (16, 128, 64))),
    ("linear, 128 rows, 4096x4096", 0.85, linear(128, 4096, 4096)),
    ("linear 768x768, depth 32768", 0.85, linear(768, 768, 32768)),
    ("linear to 50257 columns", 0.75, linear(8192, 50257, 768)),
    ("linear, odd depth 4095", 0.70, linear(4096, 4096, 4095)),
    ("linear int4, 16 rows, 8192x8192", 1.50, linear_int4(16, 8192, 8192)),
    ("Warp product fp16, tiles 32x32x32", 0.85, product(4096, (32, 32, 32))),
    ("Warp product fp32, tiles 16x16x16", 0.70, product(2048, (16, 16, 16), "float32", 64)),
    ("Warp product, derived backward", 0.80, product(4096, (128, 128, 64), backward=True)),
    ("attention d128, tiles 64x64, one stage", 0.95, attention(4, 16, 4096, 128, 64, 64, 128, 1)),
    ("attention d96", 0.95, attention(4, 16, 4096, 96)),
    ("attention d256", 0.95, attention(2, 16, 4096, 256, 128, 64)),
    ("attention, derived backward", 0.25, attention_backward(2, 16, 2048, 64, 64, 64, 128)),
    ("add and norm 4096, in place", 0.95, add_norm(32768, 4096, in_place=True)),
    ("add and norm, rows of 128", 0.90, add_norm(1 << 20, 128)),
    ("softmax, rows of 50257", 0.85, softmax(4096, 50257)),
    ("softmax, rows of 131072", 0.85, softmax(2048, 131072)),
    ("SwiGLU, an element a thread", 0.90, swiglu(8192, 14336)),
    ("float8 by groups of 128", 0.92, quantise(32768, 7168)),
    ("rotary pairs, strided", 0.92, rotary(32768, 32)),
    ("column sums", 0.85, column_sum(65536, 4096)),
    ("Warp sum of squares", 0.85, sum_of_squares(1 << 27)),
    ("Warp particles, vec3 and mat33", 0.92, particles(1 << 23)),
    ("Warp norm, derived backward", 0.90, norm_backward(16384, 4096)),
]
CASES = {f"untuned {name}": replace(entry, floor=floor) for name, floor, entry in TABLE}
