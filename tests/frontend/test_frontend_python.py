"""Ordinary Python inside a kernel means what it means outside, whether its values are constants or not.

Each function below is run twice: by Python, and as a kernel under the default dialect, with a thread for each input.
"""

import math

import numpy as np
import pytest

from tilec import ir
from tilec.build.jit import JitKernel
from tilec.frontend import Dialect, Function, Range, Stage, current
from tilec.runtime import Array

INPUTS = np.arange(-8, 24, dtype=np.int32)
SCALE = 3


def rolled(*bounds):
    return Range(*(current().dialect.expr(bound) for bound in bounds))


class Inlining(Dialect):
    builtins = {"range": lambda *bounds: rolled(*([0] * (len(bounds) == 1)), *bounds)}  # noqa: RUF012

    def call(self, callee, args, kwargs):
        if getattr(callee, "__module__", None) == __name__ and callee.__name__.startswith("inlined"):
            function = Function.of(callee)
            return current().inline(function, function.arguments(*map(self.settle, args), **kwargs))
        return super().call(callee, args, kwargs)


def run_as_kernel(function, device):
    x, y = (ir.global_buffer(name, ir.i32, [len(INPUTS)]) for name in "xy")
    with Stage(Inlining()) as stage:
        result = stage.inline(
            Function.of(function), {"x": stage.dialect.wrap(stage.build.let(x[ir.THREAD].load(), "x"))}
        )
        stage.build.store(y[ir.THREAD], stage.dialect.convert(result, ir.i32))
    kernel = ir.Kernel("case", (ir.const(1),), (ir.Var("block"),), len(INPUTS), stage.build.finish())
    program = ir.Program("case", "test", (ir.ArrayParam(x), ir.ArrayParam(y)), (kernel,))
    ir.verify(program)
    results = Array.from_numpy(device, np.full_like(INPUTS, -999))
    JitKernel(program)(Array.from_numpy(device, INPUTS), results)
    return results.numpy()


def plain_helper(a, b):
    return a * b - a // 3 + abs(b) % 5


def inlined_sign(x):
    if x < 0:
        return -1, -x
    if x == 0:
        return 0, 0
    return 1, x


def inlined_first_factor(x):
    for candidate in range(2, x):
        for multiple in range(candidate, x + 1, candidate):
            if multiple == x:
                return candidate
    return x


def inlined_power(x, n):
    return 1 if n == 0 else x * inlined_power(x, n - 1)


def containers_and_helpers(x):
    from math import floor

    table = {f"k{n:02d}": n * x for n in (1, 2, 3) if n != 2}
    first, *rest, (a, b) = [x, x + 1, x + 2, (SCALE, floor(math.pi))]
    options = dict(b=sum(item for item in rest))
    return plain_helper(*[table["k03"]], **options) + first * a - b + len({n % 2 for n in (1, 2, 3)})


def closures(x):
    calls = 0

    def counted(value):
        nonlocal calls
        calls += 1
        return value

    def scaled(value, /, by=2, *more, offset=1):
        return value * by + offset + sum(more)

    pick = lambda value: scaled(value) if value > 4 else SCALE  # noqa: E731
    return sum(map(pick, [counted(x), counted(-x)])) + scaled(x, 3, 4, 5, offset=(y := x + 1)) + calls * y


def swaps_and_chains(x):
    a, b = 0, 1
    for _ in range(x):
        a, b = b, a + b
    c = d = a
    return c + d + (0 < x <= 5 != b) + (x in (1, 7)) + 2 * (x not in [2, 3])


def short_circuits(x):
    safe = x != 0 and 100 // x > 9
    either = x < 2 or inlined_first_factor(x) == x
    return safe + 2 * either + 4 * (not x) + (inlined_sign(x)[1] if x % 2 else 77)


def break_and_continue(x):
    total = 0
    for i in range(x):
        if i % 3 == 0:
            continue
        for j in range(i):
            if j > 2:
                break
            total += j
        if total > 20:
            total = -total
            break
        total += 1
    return total


def jumps_in_an_unrolled_loop(x):
    total = 0
    for k in (5, 2, 9, 4, 7):
        if k == 4:
            break
        if x < k:
            continue
        total += k
        if x > 3 * k:
            break
    return total


def while_loops(x):
    steps = 0
    while True:
        if x <= 1:
            break
        x = x // 2 if x % 2 == 0 else 3 * x + 1
        steps += 1
    while inlined_sign(steps - 3)[0] > 0:
        steps -= 2
        if steps == 6:
            continue
        x += 1
    return 100 * steps + x


def names_first_bound_in_loops(x):
    while True:
        half = x // 2
        if half < 3:
            break
        x = half
    for k in (1, 2, 3):
        last = k * x
        if x == k:
            break
    for i in range(9):
        if i > x:
            break
    for j in range(6):
        if j == 0:
            found = -1
        elif j == x:
            found = j
        half += found
    return 100000 * found + half + 10 * last + 1000 * k + 10000 * i


def names_from_branches(x):
    if x > 10:
        if x == 12:
            return 0
        y = 1
    elif x > 0:
        y = x * x
    else:
        y = -x
    return y


def early_returns(x):
    sign, magnitude = inlined_sign(x)
    return sign * inlined_first_factor(magnitude) + inlined_power(x, 3)


@pytest.mark.parametrize(
    "function",
    [
        containers_and_helpers,
        closures,
        swaps_and_chains,
        short_circuits,
        break_and_continue,
        jumps_in_an_unrolled_loop,
        while_loops,
        names_first_bound_in_loops,
        names_from_branches,
        early_returns,
    ],
)
def test_kernel_agrees_with_python(function, device):
    np.testing.assert_array_equal(run_as_kernel(function, device), [function(int(x)) for x in INPUTS])


def test_only_names_that_are_needed_again_get_storage():
    def function(x):
        total = 0
        for i in range(x):
            square = i * i
            total += square
        for i in range(x):
            square = i
            total -= square
        return total

    with Stage(Inlining()) as stage:
        stage.inline(Function.of(function), {"x": stage.dialect.wrap(ir.Var("x"))})
    assert [op.buffer.name for op in ir.find(stage.build.finish(), ir.Alloc)] == ["total"]
