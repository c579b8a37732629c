"""The kernels written without sight of the compiler, each against a library or a copy, and all with the same floor."""

from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
import unseen_kernels as kernels
import unseen_warp_kernels as warp_kernels
from case import Problem, random
from torch.nn.attention import SDPBackend, sdpa_kernel
from untuned_cases import TOLERANCE, against_copy, case, halves

FLOOR = 0.8


def against_library(arguments, expected, baseline, products, name="cuBLAS"):
    """The library does the bare product, without the kernel's epilogue."""
    return Problem([arguments], [expected], TOLERANCE, name, lambda *_: baseline(), "TFLOP/s", 2 * products)


def indices(limit, *shape):
    return torch.randint(limit, shape, device="cuda", dtype=torch.int32)


def tiles(length, size):
    return -(-length // size)


def linear_gelu(m, n, k):
    def problem():
        x, w, bias, y = halves((m, k), (n, k), (n,), (m, n))
        w *= k**-0.5
        expected = F.gelu(x.float() @ w.float().T + bias, approximate="tanh")
        return against_library([x, w, bias, y], expected, partial(F.linear, x, w), m * n * k)

    return case(problem, partial(kernels.linear_gelu, n, k))


def batched_product(batch, m, n, k):
    def problem():
        a, b, c = halves((batch, m, k), (batch, k, n), (batch, m, n))
        return against_library([a, b, c], a.float() @ b.float(), partial(torch.bmm, a, b), batch * m * n * k)

    return case(problem, partial(kernels.batched_product, batch, m, n, k))


def grouped_experts(counts, n, k):
    """cuBLAS does one batched product, with the tokens shared evenly among the experts."""
    experts, tokens, starts = len(counts), sum(counts), [0, *accumulate(counts)]

    def problem():
        x, w, y = halves((tokens, k), (experts, n, k), (tokens, n))
        bands = [(expert, row) for expert, span in enumerate(pairwise(starts)) for row in range(*span, 64)]
        tables = [torch.tensor(t, device="cuda", dtype=torch.int32) for t in (starts, *zip(*bands, strict=True))]
        expected = torch.cat([rows.float() @ w[expert].float().T for expert, rows in enumerate(x.split(counts))])
        baseline = partial(torch.bmm, x.view(experts, -1, k), w.mT)
        return against_library([x, w, *tables, y], expected, baseline, tokens * n * k)

    return case(problem, partial(kernels.grouped_experts, experts, tokens, n, k))


def weight_gradient(tokens, n, k):
    def problem():
        dy, x = halves((tokens, n), (tokens, k))
        return against_library([dy, x, random(n, k)], dy.float().T @ x.float(), lambda: dy.T @ x, tokens * n * k)

    return case(problem, partial(kernels.weight_gradient, tokens, n, k))


def gated_projection(m, n, k):
    """cuBLAS multiplies by both weights at once."""

    def problem():
        x, both, y = halves((m, k), (2 * n, k), (m, n))
        gate, up = both.mul_(k**-0.5).chunk(2)
        expected = F.silu(x.float() @ gate.float().T) * (x.float() @ up.float().T)
        return against_library([x, gate, up, y], expected, partial(F.linear, x, both), 2 * m * n * k)

    return case(problem, partial(kernels.gated_projection, m, n, k))


def convolution(batch, side, inputs, outputs):
    def problem():
        x, w, y = halves((batch, side, side, inputs), (9 * inputs, outputs), (batch * side * side, outputs))
        image = x.permute(0, 3, 1, 2)
        filters = w.view(3, 3, inputs, outputs).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        expected = F.conv2d(image.float(), filters.float(), padding=1).permute(0, 2, 3, 1).reshape(y.shape)
        baseline = partial(F.conv2d, image, filters, padding=1)
        return against_library([x, w, y], expected, baseline, y.numel() * 9 * inputs, "cuDNN")

    return case(problem, partial(kernels.convolution, batch, side, inputs, outputs))


def vision_attention(batch, length, heads, depth):
    def problem():
        arguments = halves(*[(batch, length, heads, depth)] * 4)
        q, k, v = (tensor.transpose(1, 2) for tensor in arguments[:3])

        def baseline():
            with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
                return F.scaled_dot_product_attention(q, k, v)

        images = [(q[b].float() @ k[b].float().mT * depth**-0.5).softmax(-1) @ v[b].float() for b in range(batch)]
        return against_library(
            arguments, torch.stack(images).transpose(1, 2), baseline, 2 * q.numel() * length, "cuDNN"
        )

    return case(problem, partial(kernels.vision_attention, batch, length, heads, depth))


def layer_norm(rows, width):
    def problem():
        x, gain, bias, y = halves((rows, width), (width,), (width,), (rows, width))
        return against_copy([x, gain, bias, y], [F.layer_norm(x.float(), (width,), gain.float(), bias.float())])

    return case(problem, partial(kernels.layer_norm, width))


def cross_entropy(rows, classes):
    def problem():
        x, labels = random(rows, classes, dtype=torch.bfloat16), indices(classes, rows)
        expected = F.cross_entropy(x.float(), labels.long(), reduction="none")
        return against_copy([x, labels, random(rows)], [expected])

    return case(problem, partial(kernels.cross_entropy, rows, classes))


def embedding_bag(entries, width, bags, size):
    """A row of the table counts once, however many bags hold it."""

    def problem():
        (table, y), ids = halves((entries, width), (bags, width)), indices(entries, bags, size)
        expected = sum(table[column].float() for column in ids.long().T) / size
        return against_copy([table, ids, y], [expected], [table[: len(ids.unique())], ids, y])

    return case(problem, partial(kernels.embedding_bag, entries, width, bags, size))


def adamw(count, rate=0.1):
    def problem():
        p, m, v, g = random(count), random(count), random(count).abs() + 0.01, random(count, dtype=torch.bfloat16)
        mean, square = 0.9 * m + 0.1 * g.float(), 0.999 * v + 0.001 * g.float() ** 2
        expected = [p - rate * (mean / (square.sqrt() + 1e-8) + 0.01 * p), mean, square]
        return against_copy([p, m, v, g, rate], expected, [p, p, m, m, v, v, g], updated=[p, m, v])

    return case(problem, kernels.adamw)


def short_convolution(batch, length, channels):
    def problem():
        x, w, y = halves((batch, length, channels), (channels, 4), (batch, length, channels))
        padded, total = F.pad(x, (0, 0, 3, 0)), torch.zeros_like(x, dtype=torch.float32)
        for tap in range(4):
            total += padded[:, tap : tap + length] * w[:, tap].float()
        return against_copy([x, w, y], [F.silu(total, inplace=True)])

    return case(problem, partial(kernels.short_convolution, batch, length, channels))


def dense_relu(m, n, k):
    def problem():
        (x, w, y), bias = halves((m, k), (k, n), (m, n), dtype=torch.float16), random(1, n)
        w *= k**-0.5
        return against_library([x, w, bias, y], F.relu(x.float() @ w.float() + bias), lambda: x @ w, m * n * k)

    return case(problem, lambda: warp_kernels.dense_relu, tiles(m, 64), tiles(n, 64), block_dim=128)


def gram_matrices(batch, channels, pixels):
    def problem():
        x, gram = random(batch, channels, pixels), random(batch, channels, channels)
        return against_library([x, gram], x @ x.mT / pixels, lambda: x @ x.mT, gram.numel() * pixels)

    return case(problem, lambda: warp_kernels.gram_matrices, batch, *[tiles(channels, 32)] * 2, block_dim=64)


def channels_last(batch, channels, pixels):
    def problem():
        x, y = halves((batch, channels, pixels), (batch, pixels, channels), dtype=torch.float16)
        return against_copy([x, y], [x.mT])

    return case(
        problem, lambda: warp_kernels.channels_last, batch, tiles(channels, 32), tiles(pixels, 32), block_dim=128
    )


def cosine_similarity(rows, width):
    def problem():
        a, b = random(rows, width), random(rows, width)
        return against_copy([a, b, random(rows)], [(a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1))])

    return case(problem, partial(warp_kernels.cosine_similarity, width), rows, block_dim=128)


def diffusion(*shape, rate=0.1):
    def problem():
        u, out = random(*shape), random(*shape)
        expected = u.clone()
        for axis, length in enumerate(shape):
            flow = rate * u.diff(dim=axis)
            expected.narrow(axis, 0, length - 1).add_(flow)
            expected.narrow(axis, 1, length - 1).sub_(flow)
        return against_copy([u, rate, out], [expected], [u, out])

    return case(problem, lambda: warp_kernels.diffuse, *shape, launch="flat")


def sparse_product(rows):
    """Like the matrix of a well-ordered mesh: 8 to 22 entries in a row, within 500 of the diagonal."""

    def problem():
        counts = 8 + indices(15, rows).long()
        starts, owners = F.pad(counts.cumsum(0), (1, 0)).int(), torch.repeat_interleave(counts)
        columns = (owners * rows + (owners + indices(1001, len(owners)) - 500) % rows).sort().values.remainder(rows)
        values, x, y = random(len(owners)), random(rows), random(rows)
        expected = torch.zeros_like(y).index_add_(0, owners, values * x[columns])
        return against_copy([starts, columns.int(), values, x, y], [expected])

    return case(problem, lambda: warp_kernels.sparse_product, rows, launch="flat")


def skinning(vertices, bones):
    """Runs of 50 vertices follow the same joints, as neighbours in a mesh do."""

    def problem():
        rest, posed, weights = random(vertices, 3), random(vertices, 3), random(vertices, 4).softmax(1)
        joints = indices(bones, tiles(vertices, 50), 4).repeat_interleave(50, 0)[:vertices]
        turns, shifts = random(bones, 3, 3), random(bones, 3)
        moved = ((turns[joint] * rest[:, None]).sum(2) + shifts[joint] for joint in joints.long().T)
        expected = sum(point * weight[:, None] for point, weight in zip(moved, weights.T, strict=True))
        return against_copy([rest, joints, weights, turns, shifts, posed], [expected])

    return case(problem, lambda: warp_kernels.skin, vertices, launch="flat")


def spring_gradient(side):
    """A square cloth, with springs along its rows and columns. The gradient is added to that of x and of rest."""
    springs = 2 * side * (side - 1)

    def problem():
        grid = torch.arange(side * side, device="cuda").view(side, side)
        first = torch.cat([grid[:, :-1].flatten(), grid[:-1].flatten()])
        second = torch.cat([grid[:, 1:].flatten(), grid[1:].flatten()])
        x, rest, ends = random(side * side, 3), random(springs).abs(), torch.stack([first, second], 1).int()
        leaves = [tensor.clone().requires_grad_() for tensor in (x, rest)]
        stretch = (leaves[0][first] - leaves[0][second]).norm(dim=1) - leaves[1]
        expected = torch.autograd.grad(0.5 * stretch.square().sum(), leaves)
        dx, drest, seed = torch.zeros_like(x), torch.zeros_like(rest), torch.ones(1, device="cuda")
        arguments, moved = [x, ends, rest, random(1), dx, None, drest, seed], [x, ends, rest, dx, dx, drest, drest]
        return against_copy(arguments, expected, moved, summed=[dx, drest])

    return case(problem, lambda: warp_kernels.spring_energy, springs, launch="flat", backward=True)


TABLE = [
    ("linear, bias and GELU, any rows", linear_gelu(6000, 5120, 1280)),
    ("batched product, serial loop", batched_product(48, 1000, 768, 512)),
    ("grouped experts, uneven", grouped_experts([1710, 402, 988, 1333, 75, 2051, 860, 773], 2816, 2048)),
    ("weight gradient, 12000 tokens", weight_gradient(12000, 3072, 1024)),
    ("gated projection, two products", gated_projection(3000, 5632, 2048)),
    ("3x3 convolution, gathered", convolution(64, 28, 256, 256)),
    ("attention over 577 patches", vision_attention(32, 577, 16, 64)),
    ("layer norm 1280, any rows", layer_norm(50_001, 1280)),
    ("cross entropy, 32001 classes", cross_entropy(4096, 32001)),
    ("embedding bags of 50", embedding_bag(1_500_000, 128, 20_000, 50)),
    ("AdamW, flat", adamw(12_345_678)),
    ("causal convolution of 4 taps", short_convolution(8, 2000, 3072)),
    ("Warp dense layer, bias and ReLU", dense_relu(20_000, 1024, 784)),
    ("Warp Gram matrices fp32", gram_matrices(32, 256, 28 * 28)),
    ("Warp transpose to channels last", channels_last(128, 144, 56 * 56)),
    ("Warp cosine similarity", cosine_similarity(50_000, 768)),
    ("Warp heat stencil 300^3", diffusion(300, 300, 300)),
    ("Warp sparse matrix by vector", sparse_product(1_200_000)),
    ("Warp skinning", skinning(5_000_000, 200)),
    ("Warp springs, derived backward", spring_gradient(1600)),
]
CASES = {f"unseen {name}": replace(entry, family="unseen", floor=FLOOR) for name, entry in TABLE}
