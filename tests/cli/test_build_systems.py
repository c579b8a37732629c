"""`--if-stale` builds exactly when it must, by hand, under make and under CMake; and what a build logs."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tilec.build.output.inputs import Watch
from tilec.cli import main
from tilec.runtime import gpu_count
from tilec.toolchain.paths import CMAKE

FILL = """
import tilelang.language as T
from helper import VALUE

@T.prim_func
def fill(x: T.Tensor((4,), "float32")):
    with T.Kernel(4, threads=1) as i:
        x[i] = VALUE
"""
AWKWARD = "a b#c$d=e"


@pytest.mark.parametrize(
    ("program", "changed"),
    [
        ("open('sizes/a.txt').read()", "sizes/a.txt"),
        ("os.chdir('sizes'); Path('a.txt').read_text()", "sizes/a.txt"),
        ("os.path.exists('local.json')", "local.json"),
        ("Path('local.json').is_file()", "local.json"),
        ("with contextlib.suppress(OSError): open('local.json')", "local.json"),
        ("with contextlib.suppress(ImportError): import local_settings", "local_settings.py"),
        ("list(Path('sizes').glob('*.txt'))", "sizes/b.txt"),
        ("os.getenv('HEAD_DIM')", "HEAD_DIM"),
        ("'HEAD_DIM' in os.environ; os.environ.setdefault('HEAD_DIM', '8'); del os.environ['HEAD_DIM']", "HEAD_DIM"),
    ],
)
def test_whatever_a_file_looks_at_is_an_input(write, tmp_path, monkeypatch, program, changed):
    script = write("script.py", f"import contextlib, os\nfrom pathlib import Path\n{program}\nopen('log', 'w').close()")
    write("sizes/a.txt", "1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with (watch := Watch()).watching():
        runpy.run_path(str(script))

    def is_stale():
        return any(seen.state() != state for seen, state in watch.states.items())

    for name, text in {"unrelated.py": "", "log": "more", "sizes/a.txt": "1"}.items():
        write(name, text)
    monkeypatch.setenv("UNRELATED", "1")
    assert not is_stale()
    if changed.isupper():
        monkeypatch.setenv(changed, "64")
    else:
        os.utime(write(changed, "2"), (0, 0))
    assert is_stale()


def test_what_another_program_says_is_never_known_to_stay(write):
    with (watch := Watch()).watching():
        runpy.run_path(str(write("script.py", "import subprocess; subprocess.run(['true'])")))
    assert None in watch.states.values()


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_manuals_rule_is_never_stale(write, tmp_path):
    folder, manual = tmp_path / AWKWARD, (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    rule = re.search(r"```make\n(.*?)```", manual, re.DOTALL)[1].replace(
        "tilec build", f"{sys.executable} -m tilec build"
    )
    write(folder / "Makefile", f"used: build/kernels_cuda/kernels_cuda.h\n\t@echo linked; touch used\n{rule}")
    write(folder / "pyproject.toml", "[tool.tilec]\narch = ['sm_80']")
    write(folder / "kernels.py", f"print('imported'){FILL}")
    write(folder / "helper.py", "VALUE = 1.0")

    def steps(*command):
        printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
        return re.findall("^(imported|Wrote|linked)", printed, re.MULTILINE)

    write(folder / "helper.py", "from later import VALUE")
    write(folder / "later.py", "VALUE = 2.0")
    assert steps(sys.executable, "-m", "tilec", "build", "kernels.py") == ["imported", "Wrote"]
    assert steps("make") == ["linked"]
    assert steps("make") == []
    write(folder / "later.py", "VALUE = 3.0")
    assert steps("make") == ["imported", "Wrote", "linked"]
    assert "3.0f" in (folder / "build/kernels_cuda/fill.sm_80.0.cu").read_text()
    write(folder / "kernels.tuning.json", '{"format": 1, "winners": {}}')
    assert steps("make") == ["imported"]
    steps(sys.executable, "-m", "tilec", "build", "kernels.py", "--arch", "sm_86")
    assert steps("make") == ["imported", "Wrote", "linked"]
    (folder / "build/kernels_cuda/fill.sm_80.0.cubin").write_bytes(b"")
    assert steps("make") == ["imported", "Wrote", "linked"]


@pytest.mark.parametrize(("generator", "tool"), [("Ninja", "ninja"), ("Unix Makefiles", "make")])
def test_cmake_rebuilds_exactly_when_it_must(write, tmp_path, generator, tool):
    if not (shutil.which("cmake") and shutil.which(tool)):
        pytest.skip(f"needs cmake and {tool}")
    source = tmp_path / AWKWARD.replace("#", "")  # older CMakes can't have that one in their own two folders
    build = source / "build"
    project = """
        cmake_minimum_required(VERSION 3.21)
        project(p C)
        find_package(tilec 0.1 REQUIRED)
        tilec_add_library(kernels SOURCE "a b#c$d=e/1 $k#.py" ARCHS sm_80)
        add_executable(user user.c)
        target_link_libraries(user PRIVATE kernels)
    """
    write(source / "CMakeLists.txt", project)
    write(source / "user.c", '#include "_1__k__cuda.h"\nint cuInit(unsigned);\nint main(void) { return cuInit(0); }')
    write("driver.c", "int cuInit(unsigned flags) { return flags; }")
    subprocess.run(["cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
    write(source / AWKWARD / "1 $k#.py", FILL)
    write(source / AWKWARD / "helper.py", "VALUE = 1.0")

    def cmake(*arguments):
        result = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return re.findall("Wrote|Building C", result.stdout)

    assert CliRunner().invoke(main, ["--cmake-dir"]).output == f"{CMAKE}\n"
    cmake(
        "-G",
        generator,
        "-S",
        source,
        "-B",
        build,
        f"-Dtilec_DIR={CMAKE}",
        f"-Dtilec_DRIVER={tmp_path}/libcuda.so.1",
        f"-Dtilec_COMMAND={sys.executable};-m;tilec",
    )
    assert cmake("--build", build) == ["Wrote", "Building C"]
    assert cmake("--build", build) == []
    write(source / AWKWARD / "helper.py", "VALUE = 2.0")
    assert cmake("--build", build) == ["Wrote", "Building C"]


FACTORIES = """
import tilelang, tilelang.language as T

def filling(value):
    @T.prim_func
    def fill(x: T.Tensor((4,), "float32")):
        with T.Kernel(4, threads=1) as i:
            x[i] = value
    return fill

@tilelang.jit
def make_ones(value=1):
    return filling(value)

@tilelang.jit
def zeros(value=0):
    return filling(value)

ones, twos = make_ones(value=1), zeros(2)
"""


def test_a_factory_is_built_once_and_a_log_gets_a_line_for_each_kernel(tilec, write, tmp_path):
    write("k.py", FACTORIES)
    log = tilec("build", "k.py", "--arch", "native", TILEC_DEVICE="emulator", TILEC_ARCH="sm_86").stderr
    kernels = json.loads((tmp_path / "build/k_cuda/manifest.json").read_text())["kernels"]
    assert [kernel["name"] for kernel in kernels] == ["zeros", "ones", "twos"]
    assert {variant["arch"] for kernel in kernels for variant in kernel["variants"]} == {"sm_86"}
    assert sorted(re.findall(r"\[\d/3\] Compiled (\w+)", log)) == ["ones", "twos", "zeros"]
    assert "skipped make_ones, which is built as ones" in log
    assert "Wrote 1 kernel" in tilec("build", "k.py", "--arch", "sm_86", "-k", "make_ones").stdout


def test_native_means_this_machines_gpus(tilec, write, tmp_path, device):
    write("k.py", FILL)
    write("helper.py", "VALUE = 1.0")
    if gpu_count():
        tilec("build", "k.py", "--arch", "native")
        assert (tmp_path / f"build/k_cuda/fill.{device.arch}.0.cubin").exists()
    else:
        hidden = dict(TILEC_DEVICE="", CUDA_VISIBLE_DEVICES="")
        assert "found no GPU" in tilec("build", "k.py", "--arch", "native", status=2, **hidden).stderr
