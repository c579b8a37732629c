"""A kernel that an earlier process compiled needs no pass, and one that would differ in any way is compiled again.

A fresh module with the same text stands for the later process.
"""

import enum
import math
import os
import subprocess
import sys
import types
from unittest import mock

import numpy as np
import pytest

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
import tilec.warp as wp
from tilec.build.warm import plans
from tilec.toolchain import own_code
from tilec.warp.host import compiled

fresh_digest = own_code.digest.__wrapped__
KERNEL = """
import tilec.warp as wp

@wp.func
def helper(x: float, by: float = DEFAULT):
    return x * by + INNER

def make(closed):
    @wp.kernel
    def fill(x: wp.array[float]):
        x[0] = {value}
    return fill

fill = make(CLOSED)
"""


class Mode(enum.IntEnum):
    ON = 1


class Other(enum.IntEnum):
    ON = 2

    def halved(self):
        return self / Settings.gain


class Settings:
    gain = 1.0

    @property
    def doubled(self):
        return 2 * self.gain


@pytest.fixture(autouse=True)
def warm(monkeypatch, tmp_path):
    """What the compilers made is still shared with the other tests."""
    monkeypatch.setenv("TILEC_WARM", "1")
    monkeypatch.setattr(own_code, "digest", lambda: str(tmp_path))


@pytest.fixture
def work(monkeypatch):
    """How often a kernel has been evaluated, and how often passes have begun, since this was last asked."""
    spies = mock.Mock(wraps=compiled.trace_kernel), mock.Mock(wraps=plans.ladder_of)
    monkeypatch.setattr(compiled, "trace_kernel", spies[0])
    monkeypatch.setattr(plans, "ladder_of", spies[1])

    def counts():
        found = tuple(spy.call_count for spy in spies)
        for spy in spies:
            spy.reset_mock()
        return found

    return counts


@pytest.fixture
def load(tmp_path):
    def loaded(value, **names):
        (path := tmp_path / "kernels.py").write_text(KERNEL.format(value=value))
        names = {"DEFAULT": 1.0, "INNER": 0.0, "CLOSED": 1.0, "__name__": "kernels"} | names
        exec(compile(path.read_text(), str(path), "exec"), names)
        return names

    return loaded


def result(module):
    wp.launch(module["fill"], 1, [x := wp.zeros(1)])
    return x.list()[0]


def module_with(**names):
    module = types.ModuleType("constants")
    vars(module).update(names)
    return module


def settings_with(gain):
    settings = Settings()
    settings.gain = gain
    return settings


def struct_with(number):
    @wp.struct
    class Holder:
        x: float
        GAIN = number

    return Holder


def function_of(number):
    @wp.func
    def constant():
        return number

    return constant


def snippet_of(text):
    @wp.func_native(text)
    def constant() -> float: ...

    return constant


READS = {  # an expression, and what makes it 1 and then 2
    "global": ("A", {"A": 1.0}, {"A": 2.0}),
    "closure": ("closed", {}, {"CLOSED": 2.0}),
    "default": ("helper(1.0)", {}, {"DEFAULT": 2.0}),
    "a function's global": ("helper(1.0)", {}, {"INNER": 1.0}),
    "a function's closure": ("A()", {"A": function_of(1.0)}, {"A": function_of(2.0)}),
    "snippet": ("A()", {"A": snippet_of("return 1;")}, {"A": snippet_of("return 2;")}),
    "factory": ("wp.static(A(B))()", {"A": function_of, "B": 1.0}, {"A": lambda n: function_of(2 * n), "B": 1.0}),
    "module": ("A.b.c", *({"A": module_with(b=module_with(c=c))} for c in (1.0, 2.0))),
    "property": ("A.doubled", {"A": settings_with(0.5)}, {"A": settings_with(1.0)}),
    "enum": ("float(A.ON.value)", {"A": Mode}, {"A": Other}),
    "enum with methods": ("float(A.ON.value - B)", {"A": Other, "B": 1}, {"A": Other, "B": 0}),
    "container": ("wp.static(A['k'][0])", {"A": {"k": [1.0]}}, {"A": {"k": [2.0]}}),
    "numpy": ("float(A[1])", {"A": np.float32([0, 1])}, {"A": np.float32([0, 2])}),
    "vector": ("A[1]", {"A": wp.vec2(0, 1)}, {"A": wp.vec2(0, 2)}),
    "type": ("float(len(A()) - 1)", {"A": wp.vec2}, {"A": wp.vec3}),
    "struct": ("A().GAIN", {"A": struct_with(1.0)}, {"A": struct_with(2.0)}),
    "builtin": ("A(1.0, 2.0)", {"A": wp.min}, {"A": wp.max}),
    "library": ("float(A(1.5))", {"A": math.floor}, {"A": math.ceil}),
    "shadow": ("min(1.0, 2.0)", {}, {"min": wp.max}),
}


@pytest.mark.parametrize("case", READS)
def test_a_warm_start_notices_each_kind_of_read(case, load, work):
    value, *worlds = READS[case]
    for expected, names in enumerate(worlds, 1):
        assert (result(load(value, **names)), work()) == (expected, (1, 1))
    for expected, names in enumerate(worlds, 1):
        assert (result(load(value, **names)), work()) == (expected, (0, 0))


def test_a_snippets_header_is_read_again(load, tmp_path):
    for number in (1, 2):
        (header := tmp_path / "body.h").write_text(f"return {number};")
        assert result(load("A()", A=snippet_of(f'#include "{header}"'))) == number


@pytest.mark.parametrize(
    "value", ["plain()", "getattr(state, 'gain')", "listed[0].gain", "wp.static(hosted(0.0))", "state.get()"]
)
def test_python_that_it_cannot_see_into_is_run_again_but_no_pass(value, load, work):
    state = types.SimpleNamespace(gain=1.0, get=lambda: state.gain)

    @wp.func
    def hosted(x: float):
        return x + state.gain

    names = {"plain": lambda: state.gain, "state": state, "listed": [state], "hosted": hosted}
    for state.gain, passes in ((1.0, 1), (2.0, 1), (1.0, 0)):
        assert (result(load(value, **names)), work()) == (state.gain, (1, passes))


def test_the_text_the_options_and_tilec_itself_count(load, work, monkeypatch, tmp_path):
    assert [result(load(value)) for value in ("1.0", "2.0 ", "1.0")] == [1, 2, 1] and work() == (2, 2)
    monkeypatch.setitem(wp.get_module_options("kernels"), "fast_math", True)
    assert (result(load("1.0")), work()) == (1, (1, 1))
    monkeypatch.setenv("TILEC_ARCH", "sm_80")
    assert (result(load("1.0")), work()) == (1, (1, 1))
    monkeypatch.setattr(own_code, "digest", lambda: f"after {tmp_path}")
    assert (result(load("1.0")), work()) == (1, (1, 1))


def test_what_is_evaluated_later_sees_the_values_of_the_first_launch(load, work):
    result(load("x[1 % x.shape[0]] * A", A=3.0))
    module = load("x[1 % x.shape[0]] * A", A=3.0)
    result(module), work()
    module["A"] = 5.0
    x = wp.ones(4, requires_grad=True)
    with wp.Tape() as tape:
        wp.launch(module["fill"], 1, [x[::2]])
    tape.backward(grads={x: wp.array([1, 0, 0, 0], dtype=float)})
    assert (x.list()[0], x.grad.list()[2]) == (3, 3)


def test_tilelang_runs_no_pass(work):
    def scaled(gain):
        @T.prim_func
        def main(x: T.Tensor((64,), "float32")):
            with T.Kernel(1, threads=32):
                for i in T.Parallel(64):
                    x[i] = x[i] * gain

        tilelang.compile(main)(x := wp.ones(64))
        return x.list()[0], work()[1]

    assert [scaled(gain) for gain in (2.0, 3.0, 2.0)] == [(2, 1), (3, 1), (2, 0)]


def test_another_process_starts_warm(tmp_path):
    (script := tmp_path / "main.py").write_text(
        "DEFAULT = INNER = CLOSED = 2.0"
        + KERNEL.format(value="helper(wp.length(wp.vec2(3.0, 4.0))) + closed")
        + "from tilec.warp.host import compiled\nfrom tilec.build.warm import plans\nimport sys\n"
        + "if sys.argv[1] == 'warm': compiled.trace_kernel = plans.ladder_of = None\n"
        + "wp.launch(fill, 1, [x := wp.zeros(1)]); print(x.list())"
    )
    for seed, start in enumerate(("cold", "warm")):
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        done = subprocess.run([sys.executable, script, start], env=environment, capture_output=True, text=True)
        assert done.stdout == "[14.0]\n", done.stderr


def test_code_that_changed_after_it_was_imported_has_no_version(monkeypatch):
    monkeypatch.setattr(own_code, "_IMPORTED_AT", math.inf)
    assert len(fresh_digest()) == 64
    monkeypatch.setattr(own_code, "_IMPORTED_AT", 0.0)
    assert fresh_digest() is None


def test_precompiling_runs_nothing_and_leaves_no_work(load, work):
    x, going = wp.zeros(2), wp.ones(1, dtype=int)
    first, second, broken = (load(value, A=float(n))["fill"] for n, value in enumerate(("x[0] + A", "A", "B"), 3))

    def step():
        wp.launch(first, 1, [x])
        wp.capture_while(going, lambda: wp.launch(second, 1, [x[1:]]))
        wp.launch(broken, 1, [x])

    wp.precompile(step)
    assert x.list() == [0, 0]
    wp.launch(first, 1, [x]), wp.launch(second, 1, [x[1:]])
    assert (x.list(), work()) == ([3, 4], (0, 0))
    with pytest.raises(NameError, match="`B` is not defined"):
        wp.launch(broken, 1, [x])


def test_a_snippet_and_the_headers_that_it_includes_count(load, tmp_path):
    def native(snippet):
        @wp.func_native(snippet)
        def number() -> float: ...

        return number

    assert [result(load("A()", A=native(f"return {n}.0f;"))) for n in (1, 2)] == [1, 2]
    for number in (3, 4):
        (header := tmp_path / "number.h").write_text(f"return {number}.0f;")
        assert result(load("A()", A=native(f'#include "{header}"'))) == number


def test_precompile_refuses_a_step_that_keeps_an_unfilled_array():
    kept = []
    wp.precompile(lambda: wp.ones(4))
    with pytest.raises(RuntimeError, match="kept 16 bytes"):
        wp.precompile(lambda: kept.append(wp.ones(4)))
