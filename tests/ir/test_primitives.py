"""Every primitive, as emitted and as folded, against its reference."""

import numpy as np
import pytest

from tilec import ir
from tilec.build.jit import JitKernel
from tilec.runtime import Array

COUNT = 64


def operands(primitive, dtype, rng):
    if dtype is ir.boolean:
        return [rng.random(COUNT) < 0.5 for _ in range(primitive.arity)]
    if dtype.is_float:
        positive = any(word in primitive.name for word in ("log", "sqrt", "pow", "acosh"))
        values = rng.uniform(0.1, 0.9, (primitive.arity, COUNT)) * (1 if positive else rng.choice([-1, 1], COUNT))
        values = values * 9 + 1 if primitive.name in ("acosh", "ldexp") else values
        return list(
            (values * (8 if primitive.name in ("floor", "ceil", "trunc", "rint", "round") else 1)).astype(dtype.numpy)
        )
    first = rng.integers(*dtype.limits, COUNT, dtype=dtype.numpy)
    signs = rng.choice([-1, 1], COUNT) if dtype.kind == "int" and primitive.name[:2] not in ("sh", "qu") else 1
    return [first, (rng.integers(2, 8, COUNT) * signs).astype(dtype.numpy)][: primitive.arity]


@pytest.mark.parametrize("dtype", [ir.boolean, ir.i8, ir.i32, ir.u16, ir.u64, ir.f16, ir.f32, ir.f64], ids=str)
def test_primitives_match_their_references(dtype, device, rng):
    primitives = [
        p for p in ir.PRIMITIVES.values() if dtype.kind in p.kinds and (dtype is ir.f32 or p.name != "round_tf32")
    ]
    inputs = np.zeros((len(primitives), 3, COUNT), dtype.numpy)
    x, y = ir.global_buffer("x", dtype, inputs.shape), ir.global_buffer("y", dtype, (len(primitives), COUNT))
    build = ir.Builder()
    for row, primitive in enumerate(primitives):
        inputs[row, : primitive.arity] = operands(primitive, dtype, rng)
        args = [x[row, position, ir.THREAD].load() for position in range(primitive.arity)]
        build.store(y[row, ir.THREAD], ir.call(primitive.name, *args))
    kernel = ir.Kernel("table", (ir.const(1),), (ir.Var("block"),), COUNT, build.finish())
    results = Array.empty(device, dtype.name, y.shape)
    JitKernel(ir.Program("table", "warp", (ir.ArrayParam(x), ir.ArrayParam(y)), (kernel,)))(
        Array.from_numpy(device, inputs), results
    )

    for primitive, given, got in zip(primitives, inputs, results.numpy(), strict=True):
        given = given[: primitive.arity]
        if primitive.exact or not dtype.is_float:
            np.testing.assert_array_equal(got, primitive.reference(*given).astype(dtype.numpy), primitive.name)
            folded = ir.call(primitive.name, *(ir.const(values[0].item(), dtype) for values in given))
            assert ir.constant_of(folded) in (None, got[0]), primitive.name
        else:
            tolerance = max(4 * np.finfo(dtype.numpy).eps, 2e-3 * primitive.name.startswith("fast_"))
            expected = primitive.reference(*given.astype(np.float64))
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=primitive.name)
