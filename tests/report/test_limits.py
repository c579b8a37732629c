import runpy
import textwrap

import numpy as np
import pytest

import tilec.tilelang.language as T
import tilec.warp as wp
from tilec import ir
from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions
from tilec.diagnostics import CompileError
from tilec.frontend import context
from tilec.warp.language.values import composites, scalars

FRAMES = {
    "warp": "import tilec.warp as wp\n@wp.kernel\ndef k(x: wp.array[float]):\n    if True:\n",
    "tilelang": "import tilec.tilelang.language as T\n@T.prim_func\ndef k(x: T.Tensor((64,), 'float32')):\n"
    "    with T.Kernel(1, threads=32) as i:\n",
}


@pytest.mark.parametrize(
    ("dialect", "body", "message"),
    [
        ("warp", "wp.tile_store(x, wp.tile_load(x, shape=1 << 28))", "limit is 4,194,304"),
        ("warp", "x[0] = wp.types.vector(1 << 22, float)()[0]", "components"),
        ("tilelang", "for j in T.Parallel(1 << 30): x[j] = 1", "limit is 67,108,864"),
        ("tilelang", "a = T.alloc_local((1 << 19,), 'float32'); a[i] = 1; x[0] = a[i]", "in each thread"),
        ("tilelang", "for j in T.unroll(1 << 24): x[j % 7] += 1", "unrolled"),
        ("warp", "wp.tile_fft(wp.tile_zeros(shape=10**6, dtype=wp.vec2))", "more than any GPU has"),
        ("warp", "wp.tile_lu(wp.tile_zeros(shape=(300, 300), dtype=float))", "more than any GPU has"),
        ("warp", "for i in range(1_000_000_000): x[wp.static(i)] = 1.0", "unrolled more than"),
    ],
)
def test_past_a_limit_a_kernel_is_refused_at_its_line(dialect, body, message, tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(FRAMES[dialect] + textwrap.indent(body, " " * 8))
    with pytest.raises(CompileError, match=message) as refusal:
        program, *_ = runpy.run_path(path)["k"].__tilec_programs__(ExportOptions())
        next(plan_variants(program, "sm_90a"))
    assert refusal.value.location.line == 5


@pytest.mark.parametrize(("step", "message"), [(lambda v: v * v, "parts"), (lambda v: v * 3.0, "deep")])
def test_no_expression_outgrows_the_passes(step, message):
    value = ir.Var("x", ir.f32)
    with pytest.raises(CompileError, match=message):
        for _ in range(2000):
            value = step(value)


def test_a_steady_loop_is_refused_early_and_one_that_tapers_is_not_refused(monkeypatch):
    monkeypatch.setattr(context, "MAX_STEPS", 100)
    monkeypatch.setattr(context, "TRUSTED_STEPS", 10)
    seen = set()

    def noted(i):
        seen.add(int(i))
        return 1.0

    @wp.kernel
    def steady(x: wp.array[float]):
        for i in range(200):
            x[i] = wp.static(noted(i))

    @wp.kernel
    def tapering(x: wp.array[float]):
        for i in range(60):
            if wp.static(i < 10):
                x[i] = 1.0
                x[i] += 1.0

    with pytest.raises(CompileError, match="more than 100 statements"):
        list(steady.__tilec_programs__(ExportOptions()))
    assert len(seen) == 10
    assert list(tapering.__tilec_programs__(ExportOptions()))


def test_nvrtc_is_not_asked_to_write_out_a_very_long_loop():
    @T.prim_func
    def long(x: T.Tensor((4096,), "float32"), y: T.Tensor((7,), "float32")):
        with T.Kernel(1, threads=1):
            for i in T.unroll(4096):
                y[i % 7] += x[i]

    (program,) = long.__tilec_programs__(ExportOptions())
    assert "#pragma unroll 32\n" in list(plan_variants(program, "sm_90a"))[-1].sources[0]


def summary_of(long):
    @wp.kernel
    def summarise(v: wp.array[long], at: int, out: wp.array[float]):
        a = v[0]
        out[0] = a[at]
        out[1] = wp.dot(a, a)
        out[2] = wp.length(a)
        out[3] = float(wp.argmax(a))
        out[4] = float(a == -a)

    return summarise


def test_a_vector_may_be_longer_than_an_expression_is_deep(monkeypatch):
    assert list(summary_of(wp.types.vector(1024, float)).__tilec_programs__(ExportOptions(rank=1)))
    monkeypatch.setattr(scalars, "DEEPEST_EXPRESSION", 40)  # so that a short one is folded in the same way
    long, values = wp.types.vector(50, float), np.arange(50, dtype=np.float32) % 7
    values[[20, 40]] = 9
    out = wp.full(5, np.nan, dtype=float)
    wp.launch(summary_of(long), dim=1, inputs=[wp.array(values[None], dtype=long), 45, out])
    np.testing.assert_allclose(out.numpy(), [values[45], values @ values, np.linalg.norm(values), 20, 0], rtol=1e-6)


def test_a_product_of_matrices_by_loops_has_the_right_values_and_gradients(monkeypatch):
    monkeypatch.setattr(composites, "MOST_WRITTEN_OUT", 8)
    kinds = left, right, result = [wp.types.matrix(shape, float) for shape in ((3, 5), (5, 2), (3, 2))]

    @wp.kernel
    def multiply(a: wp.array[left], b: wp.array[right], c: wp.array[result]):
        c[wp.tid()] = a[wp.tid()] * b[wp.tid()]

    a, b, seed = (np.random.default_rng(0).integers(-9, 10, (4, *kind._shape_)).astype(np.float32) for kind in kinds)
    arrays = [wp.array(x, dtype=kind, requires_grad=True) for x, kind in zip((a, b, seed), kinds, strict=True)]
    with wp.Tape() as tape:
        wp.launch(multiply, dim=4, inputs=arrays)
    tape.backward(grads={arrays[2]: wp.array(seed, dtype=result)})
    np.testing.assert_array_equal(arrays[2].numpy(), a @ b)
    np.testing.assert_array_equal(arrays[0].grad.numpy(), seed @ b.transpose(0, 2, 1))
    np.testing.assert_array_equal(arrays[1].grad.numpy(), a.transpose(0, 2, 1) @ seed)


def test_values_that_lie_in_memory_are_still_values(monkeypatch):
    monkeypatch.setattr(composites, "MOST_APART", 5)
    matrix = wp.types.matrix((2, 3), float)

    @wp.func
    def swapped(a: matrix, b: matrix):
        return b, a

    @wp.kernel
    def shuffle(x: wp.array2d[matrix], y: wp.array2d[matrix], turns: int):
        i = wp.tid()
        a = x[i, 0]
        b = x[i, 1]
        first = a + matrix()
        for _ in range(turns):
            a, b = swapped(a + b, a)
        if i == 1:
            b = -b
        a[1, turns - 1] = 0.0
        y[i, 0] = a * 2.0 + matrix(wp.ddot(first, first))
        y[i, 1] = wp.transpose(wp.transpose(wp.cw_mul(b, first)))

    values = np.random.default_rng(0).integers(-9, 10, (3, 2, 2, 3)).astype(np.float32)
    x, y = (wp.array(values, dtype=matrix, requires_grad=True) for _ in "xy")
    with wp.Tape() as tape:
        wp.launch(shuffle, dim=3, inputs=[x, y, 3])
    tape.backward(grads={y: wp.array(np.ones_like(values), dtype=matrix)})
    (a, b), kept, sign = values.swapaxes(0, 1), np.array([[1, 1, 1], [1, 1, 0]]), np.array([1, -1, 1])[:, None, None]
    squares = (a * a).sum((1, 2), keepdims=True)
    np.testing.assert_array_equal(y.numpy(), np.stack([2 * a * kept + squares, sign * (3 * a + b) * a], axis=1))
    np.testing.assert_array_equal(x.grad.numpy(), np.stack([2 * kept + 12 * a + sign * (6 * a + b), sign * a], axis=1))
