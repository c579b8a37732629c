"""The table of intrinsics, against the headers that it describes and the compiler that consults it."""

import ast
import re
from pathlib import Path

import pytest
from goldens import HOPPER, array, kernel_of

import tilec
from tilec import emulator, ir
from tilec.canonicalize.simplify import remove_dead_code
from tilec.codegen.source import emit
from tilec.toolchain.nvrtc import compile_cuda
from tilec.toolchain.paths import HEADERS

HEADER_TEXT = "\n".join(path.read_text() for path in HEADERS.rglob("*.cuh") if path.parent.name != "foreign")
PRIVATE = ir.Effects((ir.Mode.WRITE, ir.Mode.READ), pure=True, convergence=ir.Convergence.THREAD, orders_memory=False)


def declared_parameters(name):
    """Of each overload. A method's object comes first, as it does in a call."""
    start, function = " +" if name.startswith(".") else "", re.split(r"[.:]", name)[-1]
    pattern = rf"^{start}(?:\S.*)?TC_DEVICE [^(){{}};]*[ *&]{function}\(((?:[^()]|\(&\w*\))*)\)"
    lists = re.findall(pattern, HEADER_TEXT, re.MULTILINE)
    return [["this"] * name.startswith(".") + re.sub(r"<[^>]*>", "", text).split(",") for text in lists]


def test_every_function_is_defined_for_both_the_gpu_and_the_emulator():
    names = "".join(f"using {name};\n" for name in ir.INTRINSICS if not name.startswith("."))
    source = f'#include "tilec.cuh"\nnamespace rows {{\n{names}}}\nextern "C" __global__ void k(int* x) {{ *x = 1; }}\n'
    assert compile_cuda(source, "k", "sm_90a").cubin
    assert emulator.load(source, "k", "sm_90a")


def test_every_method_is_defined():
    assert [name for name in ir.INTRINSICS if name.startswith(".") and not declared_parameters(name)] == []


@pytest.mark.parametrize("name", ir.INTRINSICS)
def test_a_row_agrees_with_the_pointers_that_its_function_takes(name):
    modes = dict(enumerate(ir.INTRINSICS[name].operands))
    for position, text in (parameter for overload in declared_parameters(name) for parameter in enumerate(overload)):
        if "*" in text or "(&" in text:
            is_constant = text.split()[0] == "const"
            assert modes.get(position), f"nothing is said of `{text.strip()}`"
            assert (modes[position] is ir.Mode.READ) == is_constant, text


def test_every_function_that_the_compiler_names_has_a_row():
    """Its name is a literal, or an f-string that some row must match."""
    patterns = set()
    for path in Path(tilec.__file__).parent.rglob("*.py"):
        text = path.read_text()
        calls = ast.walk(ast.parse(text)) if re.search(r"Intrinsic\(|intrinsic\(|Apply\(|\"tc::hw", text) else ()
        for call in (node for node in calls if isinstance(node, ast.Call) and node.args):
            if re.search(r"([iI]ntrinsic|evaluate|Apply)$", ast.unparse(call.func)):
                names = re.findall(r"'((?:tc::|\.)[^']*)'", ast.unparse(call.args[0]))
                patterns |= {re.sub(r"\\{.*?\\}", r"\\w+", re.escape(name)) for name in names}
        patterns |= set(re.findall(r'"(tc::hw::\w+)"', text))
    assert len(patterns) > 40
    assert [pattern for pattern in patterns if not any(re.fullmatch(pattern, name) for name in ir.INTRINSICS)] == []


def calling(**marks):
    build, x, y = ir.Builder(), array("x"), array("y")
    build.intrinsic("foreign", ir.Address(y[0, 0].unchecked()), ir.Address(x[0, 0].unchecked()), **marks)
    kernel = kernel_of(build).replace(threads=64)
    return emit(ir.Program("k", "", (), (kernel,)), kernel, kernel, "k", HOPPER).text


def test_an_unknown_function_gets_the_worst():
    assert "float* y,\n    float* x)" in calling()


def test_a_call_can_carry_its_own_row():
    source = calling(declared=PRIVATE, template=(4, ir.f16, True))
    assert "float* __restrict__ y,\n    const float* __restrict__ x)" in source
    assert "foreign<4, tc::f16, true>(&y[0], &x[0]);" in source


@pytest.mark.parametrize(("declared", "stays"), [(PRIVATE, False), (None, True)])
def test_only_a_pure_call_is_dead_when_nothing_reads_what_it_writes(declared, stays):
    build = ir.Builder()
    unread = build.alloc("", ir.f32, (4,), ir.Scope.LOCAL)
    build.intrinsic("foreign", unread, ir.Address(array("x")[0, 0]), declared=declared)
    assert bool(remove_dead_code(build.finish())) == stays


def test_a_pure_call_whose_result_is_used_stays():
    build = ir.Builder()
    build.store(array("y")[0, 0], build.evaluate("foreign", ir.f32, declared=PRIVATE))
    assert len(remove_dead_code(build.finish())) == 2
