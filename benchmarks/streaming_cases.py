"""Kernels that memory bounds, against a device-to-device copy, and sorting, against torch."""

import itertools
from functools import partial

import kernels
import streaming_tilelang
import streaming_warp
import torch
from case import Candidate, Case, Problem, random

CASES = {}
ELEMENTS = 32768 * 4096
REFERENCES = {
    "transpose": lambda x: x.T,
    "softmax": lambda x: x.softmax(1),
    "rms_norm": lambda x: x * (x.square().mean(1, keepdim=True) + 1e-6).rsqrt(),
    "row_sum": lambda x: x.sum(1),
    "cumsum": lambda x: x.cumsum(1),
}


def against_copy(inputs, expected):
    """Bytes read and written each second, over those of the copy."""
    arguments = [*inputs, torch.empty(expected.shape, device="cuda")]
    target, moved = torch.empty_like(inputs[0]), sum(tensor.nbytes for tensor in arguments)
    copy = "device copy", lambda source, *_: target.copy_(source)

    def by_kernel(source, *_):
        """In a CUDA graph the driver does some copies at two thirds of the speed that a kernel reaches."""
        torch.neg(source, out=target)

    return Problem([arguments], [expected], 1e-5, *copy, "TB/s", moved, 2 * target.nbytes, rivals=[by_kernel])


def rows(operation, width):
    x = random(ELEMENTS // width // 64 * 64, width)
    return against_copy([x], REFERENCES[operation](x.double()))


def add():
    a, b = random(ELEMENTS), random(ELEMENTS)
    return against_copy([a, b], a + b)


def candidates(dialect, operation, width):
    height = ELEMENTS // width // 64 * 64
    if operation == "transpose":
        shapes = [
            (f"{size}x{size}, {threads} threads", (size,), threads)
            for size, threads in ((64, 256), (64, 512), (128, 1024))
        ]
    else:
        shapes = [(f"{threads} threads", (), threads) for threads in ((128, 256) if width < 2048 else (256, 512))]
    for label, tile, threads in shapes:
        if dialect == "tilelang":
            yield Candidate(label, partial(getattr(streaming_tilelang, operation), height, width, threads, *tile))
        else:
            dim = (-(-height // tile[0]), -(-width // tile[0])) if tile else (height,)
            yield Candidate(label, partial(getattr(streaming_warp, operation), *tile or (width,)), dim, threads)


def sorting(count, width):
    keys = random(count, width)
    values = torch.arange(width, dtype=torch.int32, device="cuda").repeat(count, 1)
    arguments = [keys, values, torch.empty_like(keys), torch.empty_like(values)]
    baseline = "torch.sort", lambda keys, *_: keys.sort(1)
    return Problem([arguments], keys.sort(dim=1, stable=True), 0, *baseline, "Gpair/s", 1e3 * keys.numel())


CASES["add tilelang"] = Case(add, [Candidate("1024", lambda: kernels.add)])
for operation, dialect, width in itertools.product(REFERENCES, ("tilelang", "warp"), (1000, 4096, 5120)):
    CASES[f"{operation} {dialect} {width}"] = Case(
        partial(rows, operation, width), [*candidates(dialect, operation, width)]
    )
for width in (1000, 1024, 2048, 4096):
    sorter = Candidate("256 threads", partial(streaming_warp.sort, width), (ELEMENTS // 4 // width,))
    CASES[f"sort warp {width}"] = Case(partial(sorting, ELEMENTS // 4 // width, width), [sorter])
