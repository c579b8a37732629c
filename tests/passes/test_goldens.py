"""Each test pins one pass on a few lines of IR, with what it must leave alone. Running is tested in tests/kernels."""

import textwrap

from tilec import ir
from tilec.ir import f32
from tilec.targets.target import Target

TARGET = Target("sm_90a")
X, Y = (ir.global_buffer(name, f32, (64, 64), (64, 1)) for name in "xy")
BLOCK = ir.Var("block")


def kernel_of(build, threads=64):
    return ir.Kernel("k", (ir.const(4),), (BLOCK,), threads, build.finish())


def golden(kernel, text):
    assert ir.show(kernel.body) == textwrap.dedent(text).strip()
