"""A golden test pins one pass on a few lines of IR, with what it must leave alone. tests/kernels runs kernels."""

import textwrap

from tilec import ir
from tilec.targets.target import Target

HOPPER, AMPERE = (Target(arch) for arch in ("sm_90a", "sm_80"))
BLOCK = ir.Var("block")
_groups = iter(range(1, 1 << 30))


def array(name, shape=(64, 64), dtype=ir.f32):
    """A dense and aligned array that overlaps no other."""
    strides = [ir.constant_of(stride) for stride in ir.dense_strides(shape)]
    return ir.global_buffer(name, dtype, shape, strides).replace(alignment=16, alias_group=next(_groups))


def kernel_of(build, threads=64, grid=(4,), blocks=(BLOCK,)):
    return ir.Kernel("k", tuple(map(ir.as_expr, grid)), blocks, threads, build.finish())


def after(kernel, *passes, target=HOPPER):
    for step in passes:
        kernel = step(kernel, target)
    return kernel


def golden(kernel, text):
    assert ir.show(kernel.body) == textwrap.dedent(text).strip()


def remarks(kernel):
    return [remark.text for remark in kernel.remarks]
