"""Give a kernel of either dialect a tiling of the test's choosing."""

import os
from unittest import mock

import numpy as np
from goldens import HOPPER
from running import program_of

from tilec import pipeline
from tilec.build.jit import JitKernel
from tilec.canonicalize.assumptions import Assumptions
from tilec.runtime import Array, get_device
from tilec.tiling import choose
from tilec.tiling.tilings import Tiler, Tiling


def forced(kernel, *rewrites, **options):
    """Runs on NumPy arrays, under the sanitizer. An array that is passed twice is one array."""
    compiled, tiling = JitKernel(program_of(kernel, **options)), Tiling(rewrites)
    compiled.tilings = (tiling,)

    def launch(*args, dim=None, may_give_way=False):
        def retile(kernel, chosen, *others):
            assert chosen == tiling or may_give_way, "the tiling gave way to another"
            return choose.retile(kernel, chosen, *others)

        arrays = {id(arg): arg for arg in args if isinstance(arg, np.ndarray)}
        uploads = {key: Array.from_numpy(get_device(), array) for key, array in arrays.items()}
        with mock.patch.dict(os.environ, TILEC_SANITIZE="1"), mock.patch.object(pipeline, "retile", retile):
            compiled(*(uploads.get(id(arg), arg) for arg in args), dim=dim)
        for key, array in arrays.items():
            array[...] = uploads[key].numpy()

    return launch


def tiler_of(kernel, **options):
    program = program_of(kernel, **options)
    (tileable,) = pipeline.Pipeline(program, Assumptions.specialised(program), HOPPER, None).tileable("auto")
    return Tiler(tileable, HOPPER)


def draft_of(kernel, *rewrites, **options):
    return tiler_of(kernel, **options).draft(rewrites)
