import runpy
import textwrap

import pytest

from tilec import ir
from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions
from tilec.diagnostics import CompileError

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
