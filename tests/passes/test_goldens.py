"""Each test pins one pass on a few lines of IR, with what it must leave alone. Running is tested in tests/kernels."""

import textwrap

from tilec import ir
from tilec.ir import THREAD, Scope, f32
from tilec.passes.sync.barriers import insert_barriers
from tilec.targets.target import Target

TARGET = Target("sm_90a")
X, Y = (ir.global_buffer(name, f32, (64, 64), (64, 1)) for name in "xy")
BLOCK = ir.Var("block")


def kernel_of(build, threads=64):
    return ir.Kernel("k", (ir.const(4),), (BLOCK,), threads, build.finish())


def golden(kernel, text):
    assert ir.show(kernel.body) == textwrap.dedent(text).strip()


def test_a_barrier_stands_only_where_elements_change_threads():
    build = ir.Builder()
    s = build.alloc("s", f32, (64,), Scope.SHARED)
    with build.loop(8, "k") as k:
        build.store(s[THREAD], X[k, THREAD].load())
        build.store(s[THREAD], s[THREAD].load() * 2.0)
        build.store(Y[k, THREAD], s[63 - THREAD].load())
    golden(insert_barriers(kernel_of(build), TARGET), """
        alloc s: shared float32[64]
        for k in range(0, 8, 1)
          s[thread] = x[k, thread]?
          s[thread] = s[thread] * 2.0
          barrier
          y[k, thread]? = s[63 - thread]
          barrier
    """)  # fmt: skip


def test_a_divergent_branch_is_split_around_its_barrier():
    build = ir.Builder()
    s = build.alloc("s", f32, (64,), Scope.SHARED)
    with build.when(THREAD % 3 < 2):
        build.store(s[THREAD], 1.0)
        build.store(Y[0, THREAD], s[0].load())
    golden(insert_barriers(kernel_of(build), TARGET), """
        alloc s: shared float32[64]
        let taken = (thread % 3) < 2
        if taken
          s[thread] = 1.0
        barrier
        if taken
          y[0, thread]? = s[0]
    """)  # fmt: skip
