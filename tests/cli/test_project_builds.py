"""`tilec build` as part of a project: several files, settings, depfiles and checks; and `tilec run --record`."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tilec.build.written_backward import check_written_backward
from tilec.cli import main
from tilec.diagnostics import CompileError, TilecError
from tilec.runtime.cuda.gpu import relabelled
from tilec.runtime.cuda.parameters import _sections
from tilec.toolchain import nvrtc

FILL = """
import tilelang.language as T
from helper import VALUE

@T.prim_func
def {name}(x: T.Tensor((4,), "float32")):
    with T.Kernel(4, threads=1) as i:
        x[i] = VALUE
"""


def test_several_files_with_settings_a_depfile_and_a_check(tilec, write, tmp_path):
    write("one/first.py", FILL.format(name="fill"))
    write("one/helper.py", "VALUE = 111.0")
    write("two #/second.py", FILL.format(name="other"))
    write("two #/helper.py", "VALUE = float(open('value.txt').read())")
    write("value.txt", "222")
    settings = 'sources = ["one/first.py", "two #/second.py"]\noutput = "out"\narch = ["sm_80"]\ndepfile = "out/all.d"'
    write("pyproject.toml", f"[tool.tilec]\n{settings}")
    tilec("build")
    assert "111.0f" in (tmp_path / "out/first_cuda/fill.sm_80.0.cu").read_text()
    assert "222.0f" in (tmp_path / "out/second_cuda/other.sm_80.0.cu").read_text()
    assert not list(tmp_path.glob("out/*/*sm_90a*"))
    assert (tmp_path / "out/all.d").read_text().replace(" \\\n ", "").splitlines()[:2] == [
        "out/first_cuda/manifest.json: one/first.py one/helper.py pyproject.toml",
        r"out/second_cuda/manifest.json: pyproject.toml two\ \#/helper.py two\ \#/second.py value.txt",
    ]

    write("one/helper.py", "VALUE = 333.0")
    result = tilec("build", "--check", status=1)
    assert "first_cuda is stale: fill.sm_80.0.cu" in result.stderr and "second_cuda is up to date" in result.stdout
    write("value.txt", "no number")
    assert "helper.py:1" in tilec("build", status=1).stderr
    assert "111.0f" in (tmp_path / "out/first_cuda/fill.sm_80.0.cu").read_text()


@pytest.mark.parametrize(
    ("settings", "arguments", "expected"),
    [
        ("max_smem = 1", ["a/k.py"], "Did you mean max-smem?"),
        ("arch = 'sm_80'", ["a/k.py"], "must be a list"),
        ("backward = 1", ["a/k.py"], "true or false"),
        ("block-dim = 0", ["a/k.py"], "for block-dim in "),
        ("arch = ['sm86']", ["a/k.py"], "for arch in "),
        ("max-smem = 'lots'", ["a/k.py"], "for max-smem in "),
        ("sources = ['gone.py']", [], "for sources in "),
        ("arch = ['sm_86']", ["a/k.py", "--arch", "sm_75"], "for --arch: sm_75 is older than Ampere"),
        ("[", ["a/k.py"], "Cannot read"),
        ("", [], "or `sources` under [tool.tilec]"),
        ("", ["a/k.py", "b/k.py"], "would both be built"),
    ],
)
def test_wrong_settings(write, tmp_path, monkeypatch, settings, arguments, expected):
    for name, text in {"pyproject.toml": f"[tool.tilec]\n{settings}", "a/k.py": "", "b/k.py": ""}.items():
        write(name, text)
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["build", *arguments])
    assert result.exit_code == 2 and expected in result.output


def test_a_terminal_gets_a_progress_bar_and_lineinfo_reaches_the_code(write, tmp_path):
    source = write("first.py", FILL.format(name="fill"))
    write("helper.py", "VALUE = 1.0")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "tilec", "build", source, "--arch", "sm_80", "--lineinfo"]
    subprocess.run(command, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"Compiling" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)

    cu, ptx, cubin = (tmp_path / f"build/first_cuda/fill.sm_80.0.{kind}" for kind in ("cu", "ptx", "cubin"))
    number = re.search(rf'\.file\s+(\d+) "{re.escape(str(source))}"', ptx.read_text())[1]
    assert re.search(rf"\.loc\s+{number} 7 ", ptx.read_text()) and "#line" not in cu.read_text()
    with_lines, plain = cubin.read_bytes(), nvrtc.compile_cuda(cu.read_text(), "fill_kernel", "sm_80").cubin
    assert b"first.py" in dict(_sections(with_lines))[b".debug_line"]
    assert dict(_sections(with_lines))[b".text.fill_kernel"] == dict(_sections(plain))[b".text.fill_kernel"]


def test_cuda_12_is_built_for_or_its_extra_is_named(tilec, write, tmp_path):
    write("first.py", FILL.format(name="fill"))
    write("helper.py", "VALUE = 1.0")
    try:
        nvrtc.library_path(12)
    except TilecError:
        assert "tilec[cuda12]" in tilec("build", "first.py", "--cuda", "12", status=1).stderr
    else:
        tilec("build", "first.py", "--cuda", "12")
        assert json.loads((tmp_path / "build/first_cuda/manifest.json").read_text())["cuda"] == 12
        assert "\n.version 8." in (tmp_path / "build/first_cuda/fill.sm_80.0.ptx").read_text()


@pytest.mark.parametrize(
    ("own", "cuda", "expected"),
    [("9.5", (13, 0), "9.0"), ("9.0", (13, 5), "9.0"), ("8.8", (13, 0), "8.8"), ("8.8", (12, 6), "8.5")],
)
def test_ptx_is_labelled_no_newer_than_the_driver(own, cuda, expected):
    text = "// release 13.5\n\n.version {}\n.target sm_80\n"
    assert relabelled(text.format(own).encode(), cuda) == text.format(expected).encode()


def kernel_entry(name, *params):
    def param(text):
        name, dtype, mode = [*text.split(), ""][:3]
        return dict(name=name, kind="array", dtype=dtype, shape=["n"], written=bool(mode), output=mode == "output")

    return dict(name=name, params=list(map(param, params)), variants=[{"dim": None}])


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        (["dy float32", "x_grad float32 output"], "`dy` of back stands for nothing"),
        (["y_grad float16", "x_grad float32 output"], "dtype of `y`"),
        (["y_grad float32", "x_grad float32"], "never written"),
        (["y_grad float32", "x float32 written"], "may write only gradients"),
        (["y_grad float32 output"], "cannot be an output"),
        (["x_grad float32 output"], "must take the gradient"),
    ],
)
def test_a_written_backward_must_fit(params, expected):
    forward = kernel_entry("forth", "x float32", "y float32 output")
    with pytest.raises(CompileError, match=expected):
        check_written_backward(forward, "back", {"back": kernel_entry("back", *params)})
    with pytest.raises(CompileError, match="must name another kernel"):
        check_written_backward(forward, "missing", {"forth": forward})


PROGRAM = """
import multiprocessing, sys
import numpy as np
import tilelang, tilelang.language as T, warp as wp

@wp.kernel
def square(x: wp.array[float], y: wp.array[float]):
    y[wp.tid()] = x[wp.tid()] * x[wp.tid()]

@tilelang.jit
def scaling(factor):
    @T.prim_func
    def scale(x: T.Tensor((3,), "float32")):
        with T.Kernel(3, threads=1) as i:
            x[i] *= factor
    return scale

def scaled(factor):
    x = wp.array([1, 2, 3], dtype=float)
    scaling(factor)(x)
    return x.numpy().tolist()

if "--no-compiler" in sys.argv:
    import tilec.build.jit
    tilec.build.compile.Pipeline = tilec.build.jit.compile_cuda = None
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(scaled, [5]) == [[5, 10, 15]]
x, y = wp.array([1, 2, 3], dtype=float, requires_grad=True), wp.zeros(3, requires_grad=True)
with wp.Tape() as tape:
    wp.launch(square, dim=3, inputs=[x, y])
tape.backward(grads={y: wp.ones(3)})
scaling(99)
print(x.grad.numpy().tolist(), scaled(int(sys.argv[1])))
"""


def test_a_recorded_program_runs_again_with_no_compiler(tilec, write, tmp_path, device):
    write("app.py", PROGRAM)
    printed = tilec("run", "--record", "--arch", device.arch, "app.py", "2", TILEC_LINEINFO="1").stdout
    assert printed == "[2.0, 4.0, 6.0] [2.0, 4.0, 6.0]\n"
    kernels = json.loads((tmp_path / "build/app_cuda/manifest.json").read_text())["kernels"]
    assert sorted(kernel["name"] for kernel in kernels) == ["scale", "scale_2", "square", "square_gradient"]

    assert all("app.py" in ptx.read_text() for ptx in tmp_path.glob("build/app_cuda/*.ptx"))

    write("moved.py", f"# every line is one further down\n{PROGRAM}")
    assert tilec("run", "moved.py", "2", "--no-compiler", TILEC_PREBUILT="build/app_cuda").stdout == printed
    report = tilec("run", "app.py", "3", status=1, TILEC_PREBUILT="build/app_cuda").stderr
    assert "does not have `scale`" in report and "Traceback" not in report
    write("plain.py", PROGRAM.partition("@tilelang.jit")[0])
    tilec("build", "plain.py", "--arch", device.arch)
    assert "`tilec build` wrote" in tilec("run", "app.py", "2", status=1, TILEC_PREBUILT="build/plain_cuda").stderr


def test_a_run_that_fails_or_launches_nothing_records_nothing(tilec, write, tmp_path):
    write("app.py", "import sys; sys.exit(int(sys.argv[1]))")
    tilec("run", "--record", "app.py", "7", status=7)
    assert "nothing to record" in tilec("run", "--record", "app.py", "0", status=1).stderr
    assert not (tmp_path / "build").exists()
