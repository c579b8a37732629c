"""Arrays that are called apart share no byte, and the usual ways to interleave are recognised."""

import numpy as np

from tilec.runtime.manifest.overlap import Footprint, are_apart


def apart(first, second):
    footprints = (Footprint(tuple(zip(x.shape, x.strides, strict=True)), x.itemsize) for x in (first, second))
    return are_apart(*footprints, second.ctypes.data - first.ctypes.data)


def test_views_that_share_memory_are_never_apart(rng):
    x = np.zeros((6, 8, 4), np.int16)

    def view():
        steps = rng.choice([1, 2, 3, -1, -2], 3)
        part = x[tuple(slice(*sorted(rng.integers(0, n + 1, 2))) for n in x.shape)]
        return part[tuple(slice(None, None, step) for step in steps)].transpose(rng.permutation(3))

    pairs = [(view(), view()) for _ in range(3000)]
    shared = [pair for pair in pairs if np.shares_memory(*pair)]
    assert len(shared) > 20 and not any(apart(*pair) for pair in shared)


def test_columns_and_alternate_elements_are_apart():
    x = np.zeros((6, 8), np.float32)
    assert apart(x[:, :3], x[::-1, 3:]) and apart(x[:, 5], x[1:, 4]) and apart(x[0, ::2], x[0, 1::4])
