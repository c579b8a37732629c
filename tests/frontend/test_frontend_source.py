"""Functions are found in files as people have them."""

import linecache
import runpy

import pytest

from tilec.diagnostics import CompileError
from tilec.frontend import Dialect, Function, Stage

NESTED = '''
def factory(größe):
    if größe:
        @(lambda function: function)
        def kernel(x):
            text = """é
at the margin"""
# a comment at the margin
            return größe * x + \\
  len(text)
    return kernel
'''


def evaluate(function, **arguments):
    with Stage(Dialect()) as stage:
        return stage.inline(Function.of(function), arguments)


@pytest.mark.parametrize(
    "contents",
    [
        NESTED.encode(),
        NESTED.replace("\n", "\r\n").encode(),
        NESTED.encode("utf-8-sig"),
        ("# -*- coding: latin-1 -*-" + NESTED).encode("latin-1"),
        NESTED.replace("    ", "\t").encode(),
        ("\f" + NESTED).encode(),
    ],
    ids=["plain", "crlf", "bom", "coding", "tabs", "form feed"],
)
def test_file_forms(contents, tmp_path):
    (path := tmp_path / "my kernels-1.py").write_bytes(contents)
    kernel = runpy.run_path(str(path))["factory"](3)
    assert evaluate(kernel, x=5) == kernel(5) == 30


def test_notebook_cell(monkeypatch):
    name, namespace = "<ipython-input-3-0123abcd>", {}
    monkeypatch.setitem(linecache.cache, name, (len(NESTED), None, NESTED.splitlines(keepends=True), name))
    exec(compile(NESTED, name, "exec"), namespace)
    assert evaluate(namespace["factory"](2), x=5) == 25


def test_postponed_annotations_see_the_factory_that_has_returned(tmp_path):
    (path := tmp_path / "postponed.py").write_text(
        "from __future__ import annotations\n"
        "from tilec.frontend import Function\n"
        "def factory(n):\n"
        "    def inner(m):\n"
        "        @Function.of\n"
        "        def kernel(x: (n, m)) -> n + 1: pass\n"
        "        return kernel\n"
        "    return inner(2)\n"
    )
    assert runpy.run_path(str(path))["factory"](7).annotations == {"x": (7, 2), "return": 8}


def test_lambdas_on_one_line_are_told_apart():
    functions = [lambda x: x + 1, lambda x: x * 10, lambda x: (lambda y: y - 1)(x)]
    assert [evaluate(function, x=4) for function in functions] == [5, 40, 3]


def test_snapshot_fixes_what_a_closure_holds():
    n = 1
    live = Function.of(lambda: n)
    fixed = live.snapshot()
    n = 2
    assert (evaluate(live), evaluate(fixed)) == (2, 1)


def test_missing_source_is_explained():
    with pytest.raises(CompileError, match="cannot read the source of `<lambda>`"):
        Function.of(eval("lambda: 0"))


def test_a_function_is_parsed_by_itself_to_its_very_end(tmp_path):
    (path := tmp_path / "ends.py").write_text(
        "def dedented(\n    x,\n):\n    y = (x\n+ 1)\n# a comment\n\n    return y \\\n* 2\n"
        "if True:\n  def nested(x):\n    x += 1\n\f    return x\n  other = 5\n"
        "def last(x): return x"
    )
    exec(compile(path.read_text(), str(path), "exec"), module := {})
    assert [evaluate(module[name], x=1) for name in ("dedented", "nested", "last")] == [4, 2, 1]
