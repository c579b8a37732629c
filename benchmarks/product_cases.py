"""Matrix products, against cuBLAS."""

import itertools
from functools import partial

import kernels
import tilelang.language as T
import torch
import warp as wp
from case import Candidate, Case, Problem, argument_sets, random

CASES = {}
SHAPES = [(size,) * 3 for size in (1024, 2048, 4096, 8192)]
SHAPES += [(8192, 6144, 4096), (8192, 14336, 4096), (8192, 4096, 14336), (5000, 5144, 3000)]


def tiles_for(m, n):
    """Tile shapes to try, each with its stages. Small and ragged problems need other tiles to fill the GPU."""
    if m * n <= 2048**2:
        return [(128, 256, 64, 4), (128, 128, 64, 5), (64, 128, 64, 8)]
    ragged = [(256, 128, 64, 4), (128, 224, 64, 4), (256, 160, 64, 4)]
    return [(128, 256, 64, 4), *ragged * bool(n % 256)]


def candidates(dialect, m, n, k, dtype, tiles, **options):
    for bm, bn, bk, stages in tiles:
        label = f"{bm}x{bn}x{bk}"
        if dialect == "tilelang":
            yield Candidate(label, partial(kernels.matmul, m, n, k, dtype, bm, bn, bk, stages), **options)
        else:
            make = partial(kernels.tiled_matmul, getattr(wp, dtype), bm, bn, bk)
            yield Candidate(label, make, dim=(-(-m // bm), -(-n // bn)), **options)


def plain(m, n, k, dtype):
    element = getattr(torch, dtype)
    sets = argument_sets(lambda: [random(*shape, dtype=element) for shape in ((m, k), (k, n), (m, n))])
    a, b, _ = sets[0]
    expected = a.double() @ b.double() if dtype == "float32" else a.float() @ b.float()
    tolerance = max(torch.finfo(element).eps, 1e-5)
    return Problem(sets, [expected], tolerance, "cuBLAS", cublas, "TFLOP/s", 2 * m * n * k)


def cublas(a, b, c):
    torch.matmul(a, b, out=c)


def linear(m, n, k, dtype, out, bm, bn, bk, activation):
    @T.prim_func
    def layer(
        X: T.Tensor((m, k), dtype), W: T.Tensor((n, k), dtype), bias: T.Tensor((n,), out), Y: T.Tensor((m, n), out)
    ):
        with T.Kernel(T.ceildiv(n, bn), T.ceildiv(m, bm), threads=256) as (bx, by):
            x, w = T.alloc_shared((bm, bk), dtype), T.alloc_shared((bn, bk), dtype)
            total = T.alloc_fragment((bm, bn), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, bk), num_stages=4):
                T.copy(X[by * bm, step * bk], x)
                T.copy(W[bx * bn, step * bk], w)
                T.gemm(x, w, total, transpose_B=True)
            for i, j in T.Parallel(bm, bn):
                Y[by * bm + i, bx * bn + j] = activation(total[i, j] + bias[bx * bn + j])

    return layer


def gelu(x):
    return 0.5 * x * (1.0 + T.erf(x * 0.5**0.5))


def gelu_by_tanh(x):
    return 0.5 * x * (1.0 + T.__tanh(x * (0.7978845608 + 0.0356774081 * x * x)))


def fused(m, n, k, approximate):
    def arguments():
        shapes = ((m, k), (n, k), (n,), (m, n))
        return [
            random(*shape, dtype=torch.bfloat16) * scale
            for shape, scale in zip(shapes, (1, k**-0.5, 1, 1), strict=True)
        ]

    def two_calls(x, w, bias, _=None):
        return torch.nn.functional.gelu(torch.nn.functional.linear(x, w, bias), approximate=approximate)

    sets = argument_sets(arguments)
    expected = two_calls(*(tensor.float() for tensor in sets[0][:3]))
    return Problem(sets, [expected], 2**-7, "torch linear, gelu", two_calls, "TFLOP/s", 2 * m * n * k)


def eight_bit(m, n, k):
    fp8, bf16, one = torch.float8_e4m3fn, torch.bfloat16, torch.ones((), device="cuda")
    sets = argument_sets(
        lambda: [random(m, k, dtype=fp8), random(n, k, dtype=fp8), random(n, dtype=bf16), random(m, n, dtype=bf16)]
    )
    x, w, bias, _ = sets[0]

    def scaled(x, w, bias, y):
        torch._scaled_mm(x, w.T, one, one, bias=bias, out_dtype=bf16, use_fast_accum=True, out=y)

    expected = x.float() @ w.float().T + bias.float()
    return Problem(sets, [expected], 2**-6, "cuBLAS", scaled, "TFLOP/s", 2 * m * n * k)


def gradients(size):
    """The kernel consumes the gradient of its result, so both sides first copy that into place."""
    a, b, c, seed, da, db, dc = (random(size, size, dtype=torch.float16) for _ in range(7))
    dc.copy_(seed)

    def two_products(a, b, c, da, db, dc):
        torch.matmul(seed, b.T, out=da)
        torch.matmul(a.T, seed, out=db)

    expected = [seed.float() @ b.float().T, a.float().T @ seed.float()]
    work, prepare = 4 * size**3, partial(dc.copy_, seed)
    return Problem(
        [[a, b, c, da, db, dc]],
        expected,
        2**-7,
        "cuBLAS",
        two_products,
        "TFLOP/s",
        work,
        summed=[da, db],
        prepare=prepare,
    )


for dialect, dtype, (m, n, k) in itertools.product(("tilelang", "warp"), ("float16", "bfloat16"), SHAPES):
    name, problem = f"gemm {dialect} {dtype} {m}x{n}x{k}", partial(plain, m, n, k, dtype)
    CASES[name] = Case(problem, [*candidates(dialect, m, n, k, dtype, tiles_for(m, n))], "GEMM")
    if m == n == k >= 4096:
        tiles = [(128, 256, 64, 3), (128, 256, 32, 5)]
        CASES[f"{name} sm_80"] = Case(problem, [*candidates(dialect, m, n, k, dtype, tiles, arch="sm_80")])

SIZE = (4096, 4096, 4096)
for form, activation, approximate in (("erf", gelu, "none"), ("tanh", gelu_by_tanh, "tanh")):
    layers = {bn: partial(linear, *SIZE, "bfloat16", "bfloat16", 128, bn, 64, activation) for bn in (256, 128)}
    CASES[f"gemm with bias and gelu by {form} 4096"] = Case(
        partial(fused, *SIZE, approximate), [Candidate(f"128x{bn}x64", layer) for bn, layer in layers.items()]
    )
CASES["gemm fp8 8192"] = Case(
    partial(eight_bit, 8192, 8192, 8192),
    [
        Candidate(
            "128x256x128", partial(linear, 8192, 8192, 8192, "float8_e4m3fn", "bfloat16", 128, 256, 128, lambda x: x)
        )
    ],
)
FMA_TILES = [(128, 128, 16, 0), (128, 128, 32, 0), (128, 256, 16, 0), (128, 256, 8, 0)]
CASES["gemm exact float32 4096"] = Case(
    partial(plain, *SIZE, "float32"), [*candidates("warp", *SIZE, "float32", FMA_TILES)]
)
CASES["gemm derived backward 4096"] = Case(
    partial(gradients, 4096),
    [*candidates("warp", *SIZE, "float16", [(128, 256, 64, 0), (128, 128, 64, 0)], backward=True)],
)
