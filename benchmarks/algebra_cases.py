"""Batches of small factorisations and transforms, against torch's."""

import torch
import warp as wp
from case import Candidate, Case, Problem, random

SIZE, MATRICES = 64, 8192
POINTS, SIGNALS = 1024, 32768


@wp.kernel
def factor(matrices: wp.array3d[float], factors: wp.array3d[float]):
    batch = wp.tid()
    wp.tile_store(factors[batch], wp.tile_cholesky(wp.tile_load(matrices[batch], shape=(SIZE, SIZE))))


@wp.kernel
def transform(signals: wp.array2d[wp.vec2], spectra: wp.array2d[wp.vec2]):
    batch = wp.tid()
    signal = wp.tile_load(signals, shape=(1, POINTS), offset=(batch, 0))
    wp.tile_fft(signal)
    wp.tile_store(spectra, signal, offset=(batch, 0))


def cholesky():
    x = random(MATRICES, SIZE, SIZE)
    matrices = x @ x.mT + SIZE * torch.eye(SIZE, device="cuda")
    expected, work = torch.linalg.cholesky(matrices.double()), MATRICES * SIZE**3 / 3
    baseline = "torch.linalg.cholesky_ex", lambda matrices, _: torch.linalg.cholesky_ex(matrices)
    return Problem([[matrices, torch.empty_like(matrices)]], [expected], 1e-5, *baseline, "TFLOP/s", work)


def fft():
    def in_torch(signals, _=None):
        return torch.fft.fft(torch.view_as_complex(signals))

    signals = random(SIGNALS, POINTS, 2)
    expected = torch.view_as_real(in_torch(signals.double()))
    arguments = [signals, torch.empty_like(signals)]
    return Problem([arguments], [expected], 1e-4, "torch.fft", in_torch, "TB/s", 2 * signals.nbytes)


def with_blocks_of(kernel, blocks, sizes):
    return [Candidate(f"{threads} threads", lambda: kernel, (blocks,), threads) for threads in sizes]


CASES = {
    "cholesky warp 64x64": Case(cholesky, with_blocks_of(factor, MATRICES, (32, 64, 128, 256))),
    "fft warp 1024": Case(fft, with_blocks_of(transform, SIGNALS, (256,))),
}
