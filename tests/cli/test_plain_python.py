"""tilec without a script under `tilec run`: `tilec.install()`, pytest, `-c`, the prompt and notebooks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCALE = """\
@wp.kernel
def scale(x: wp.array[float]):
    x[wp.tid()] *= {}
"""
LAUNCH = "x = wp.ones(2); wp.launch(scale, dim=2, inputs=[x]); print(x.numpy().tolist())"
RACE = """\
import warp as wp

@wp.kernel
def last_wins(x: wp.array[int]):
    x[0] = wp.tid() + 1

def race():
    wp.launch(last_wins, dim=2, inputs=[wp.zeros(1, dtype=int)])
"""


def test_one_call_does_what_tilec_run_does(python, write):
    write("racy.py", RACE)
    write(
        "go.py",
        """
        import subprocess, sys, tilec
        tilec.install()
        tilec.install(sanitize=True)
        import racy
        subprocess.run([sys.executable, "-c", "import warp; print(warp.__name__)"], check=True)
        unclosed = open("kept.txt", "w")
        unclosed.write("kept")
        try:
            racy.race()
        except Exception:
            if sys.argv[1] == "raise":
                raise
        """,
    )
    caught = python("go.py", "catch", status=1, TILEC_DEVICE="")
    assert caught.stdout == "tilec.warp\n" and "racy.py:5" in caught.stderr and "carried on" in caught.stderr
    assert write("other", "").with_name("kept.txt").read_text() == "kept"
    raised = python("go.py", "raise", status=1, TILEC_DEVICE="").stderr
    assert raised.startswith("error: race on element 0 of `x`") and "Traceback" not in raised
    assert "carried on" not in raised


@pytest.mark.tools
def test_torch_needs_no_gpu_in_a_build_or_if_it_came_first(python, tilec, write):
    pytest.importorskip("torch")
    write("first.py", "import torch, tilec\ntilec.install()\nassert torch.ones(2, device='cuda').is_cuda")
    python("first.py", TILEC_DEVICE="")
    write("kernels.py", "import torch, warp as wp\nTABLE = torch.ones(2).cuda()\n" + SCALE.format("2.0"))
    built = tilec("build", "kernels.py", "--arch", "sm_80", TILEC_DEVICE="", CUDA_VISIBLE_DEVICES="")
    assert "Wrote 1 kernel" in built.stdout


@pytest.fixture
def plugged(python):
    """pytest with this checkout's plug-in, whether or not it is installed."""
    command = ("-m", "pytest", "-p", "tilec.hooks.pytest_plugin", "-p", "no:cacheprovider", "-q")
    settings = dict(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", TILEC_DEVICE="")
    return lambda *arguments, **options: python(*command, *arguments, **settings | options).stdout


def test_the_plugin_does_nothing_unless_asked(plugged, write):
    write("warp.py", "IS_REAL = True")
    write(
        "test_it.py",
        """
        import os, sys, warp

        def test_it():
            assert warp.IS_REAL and "tilec.runtime" not in sys.modules and "startup" not in os.getenv("PYTHONPATH", "")
        """,
    )
    assert "1 passed" in plugged()


def test_the_plugin_shows_faults_briefly(plugged, write):
    write("conftest.py", "import warp")
    write("test_launch.py", f"import warp as wp\n{SCALE.format('nothing')}\ndef test_it():\n    {LAUNCH}")
    write("test_import.py", "import tilelang.language as T\n@T.prim_func\ndef f():\n    T.alloc_sharde(1)")
    report = plugged("--tilec", "--continue-on-collection-errors", status=1)
    assert "test_launch.py:4:20, in scale" in report and "test_import.py:4" in report
    assert str(ROOT / "tilec") not in report and len(report.splitlines()) < 45


def test_a_caught_finding_fails_the_session(plugged, write):
    write("test_it.py", f"{RACE}\ndef test_it():\n    try:\n        race()\n    except Exception:\n        pass")
    report = plugged("--tilec-sanitize", "-p", "xdist", "-n", "1", status=1)
    assert "1 passed" in report and report.count("error: race on element 0 of `x`") == 1
    plugged("--tilec-sanitize", status=4, TILEC_DEVICE="cuda")


def test_a_command_may_define_kernels(tilec):
    program = f"import sys, warp as wp\n{SCALE.format('2.0')}{LAUNCH}\nprint(sys.argv, __name__)\n1 / 0"
    result = tilec("run", "-c", program, "-i", status=1)
    assert result.stdout == "[2.0, 2.0]\n['-c', '-i'] __main__\n"
    assert 'File "<command>", line 7' in result.stderr and result.stderr.count("File") == 1
    for usage in (["-c"], ["-c", "-m", "x"], ["--record", "-c", "pass"]):
        tilec("run", *usage, status=2)


@pytest.mark.tools
def test_the_prompt_and_the_standard_input(write, tmp_path):
    def typed(text, *arguments):
        command = [sys.executable, "-m", "tilec", "run", *arguments]
        result = subprocess.run(command, input=text, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, result.stdout.replace(">>> ", "").replace("... ", ""), result.stderr

    write("sub/helper.py", "TWO = 2.0")
    write("sub/go.py", "import warp as wp\nfrom helper import TWO\nraise SystemExit(3)")
    session = "".join(f"{SCALE.format(factor)}\n{LAUNCH}\n" for factor in ("TWO", "nothing", "3.0"))
    status, output, errors = typed(f"{session}exit(5)\n", "-i", "sub/go.py")
    assert (status, output) == (5, "[2.0, 2.0]\n[3.0, 3.0]\n")
    assert "--> <input 3>:3:20, in scale\n3 |     x[wp.tid()] *= nothing" in errors
    assert typed(f"import warp as wp\n{SCALE.format('2.0')}{LAUNCH}")[:2] == (0, "[2.0, 2.0]\n")
    assert typed("TWO, __package__\n", "-i", "-m", "sub.helper")[1].startswith("(2.0, 'sub')")

    ours, theirs = os.openpty()
    os.write(ours, b"import warp; print(warp.__name__); exit()\n")
    command, settings = [sys.executable, "-m", "tilec", "run"], os.environ | {"HOME": str(tmp_path)}
    assert "tilec.warp" in subprocess.check_output(command, stdin=theirs, env=settings, text=True, timeout=120)
    os.close(ours)
    os.close(theirs)


@pytest.fixture
def cell(tmp_path):
    """Runs a cell in a real IPython kernel, and gives its outputs by kind."""
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "kernel.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=tmp_path, env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=120)

    def run(text):
        outputs = {"stdout": ""}

        def note(message):
            content = message["content"]
            if content.get("name") == "stdout":
                outputs["stdout"] += content["text"]
            outputs.update(content.get("data", {}))
            if "traceback" in content:
                outputs["error"] = "\n".join(content["traceback"])

        client.execute_interactive(text, output_hook=note, timeout=120, stop_on_error=False)
        return outputs

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


TILELANG_CELL = """\
@tilelang.jit
def shifter(n):
    @T.prim_func
    def shift(x: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((n,), "float32")
            T.copy(x, tile)
            for i in T.Parallel(n):
                x[i] = tile[n - 1 - i] + {}  # <b>
    return shift

shift = shifter(2)
y = wp.zeros(2); shift(y); print(y.numpy().tolist())
"""


@pytest.mark.tools
def test_a_notebook(cell):
    assert cell("%load_ext tilec\nimport warp as wp, tilelang, tilelang.language as T") == {"stdout": ""}
    cell(SCALE.format("nothing"))
    error = cell(LAUNCH)["error"].splitlines()
    assert error[0].startswith("error: ") and error[1] == "  --> In[2]:3:20, in scale" and len(error) <= 5
    for number in (2.0, 3.0, 2.0):
        cell(SCALE.format(number))
        assert cell(LAUNCH) == cell(TILELANG_CELL.format(number)) == {"stdout": f"{[number] * 2}\n"}
    assert "ZeroDivisionError" in cell("1 / 0")["error"]
    assert "--> In[14]:1:1" in cell("wp.zeros(1, device='cuda:99')")["error"]

    helper = "@wp.func\ndef factor():\n    return {}"
    cell(f"{helper.format(2.0)}\n{SCALE.format('factor()')}")
    for number in (2.0, 5.0, 2.0):
        cell(helper.format(number))
        assert cell(LAUNCH) == {"stdout": f"{[number] * 2}\n"}

    report = cell("%tilec_report shift --arch sm_80")
    assert "shift  sm_80" in report["text/plain"] and "In[12]:7" in report["text/plain"]
    assert "registers" in report["text/html"] and "<b>" not in report["text/html"]
