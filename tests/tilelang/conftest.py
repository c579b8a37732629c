import numpy as np
import pytest

import tilec.tilelang as tilelang
from tilec.runtime import Array


@pytest.fixture
def run(device):
    """Runs a program on NumPy arrays, and returns its last `outputs` parameters, which start out as 99."""

    def run(program, *inputs, outputs=1, **options):
        blanks = [np.full(param.shape, 99, param.buffer.dtype.numpy) for param in program.params[len(inputs) :]]
        arguments = [Array.from_numpy(device, x) if isinstance(x, np.ndarray) else x for x in (*inputs, *blanks)]
        tilelang.compile(program, **options)(*arguments)
        results = [argument.numpy() for argument in arguments[-outputs:]]
        return results if outputs > 1 else results[0]

    return run


@pytest.fixture
def whole(rng):
    """Small whole numbers, which sum exactly in any order."""
    return lambda *shape, dtype=np.float32: rng.integers(-4, 5, shape).astype(dtype)
