"""`tilec run`, and the aliases that it installs."""

import os
import signal
import subprocess
import sys

import pytest


def test_help_imports_no_compiler(python):
    imports = python("-X", "importtime", "-m", "tilec", "--help").stderr
    assert not [name for name in ("numpy", "jinja2", "tilec.ir", "tilec.runtime") if name in imports]


def test_a_script_gets_its_arguments_and_gives_its_status(tilec, write):
    write("my scripts/helper.py", "STATUS = 7")
    write("my scripts/go.py", "import sys, helper; print(__name__, sys.argv[1:]); sys.exit(helper.STATUS)")
    result = tilec("run", "my scripts/go.py", "-m", "--help", "--sanitize", status=7)
    assert result.stdout == "__main__ ['-m', '--help', '--sanitize']\n"


def test_a_module_under_the_sanitizer(tilec, write):
    write("go.py", "import os, sys; print(sys.argv[1:], os.environ['TILEC_SANITIZE'], os.environ['TILEC_DEVICE'])")
    assert tilec("run", "--sanitize", "-m", "go", "-m", "x", TILEC_DEVICE="").stdout == "['-m', 'x'] 1 emulator\n"
    tilec("run", "--sanitize", "go.py", TILEC_DEVICE="cuda", status=2)
    tilec("run", "missing.py", status=2)


def test_only_the_scripts_own_errors_have_a_traceback(tilec, write):
    write("own.py", "1 / 0")
    assert "Traceback" in tilec("run", "own.py", status=1).stderr
    write("ours.py", "from tilec.runtime import get_device\nget_device('cuda:99')")
    report = tilec("run", "ours.py", status=1).stderr
    assert report.startswith("error: there is no cuda:99") and "ours.py:2:1" in report


def test_the_dialects_are_tilecs_own_modules_also_in_child_processes(tilec, write):
    write("site/sitecustomize.py", "import builtins; builtins.customised = True")
    write("site/warp.py", "raise SystemExit('this stands for the real Warp')")
    write(
        "go.py",
        """
        import importlib.util, subprocess, sys
        assert customised and "tilec.warp" not in sys.modules
        import warp, tilelang, tilelang.language as T
        from tilelang.testing import main
        import tilec.warp, tilec.tilelang.language, tilec.tilelang.testing
        assert warp is tilec.warp and T is tilec.tilelang.language and main is tilec.tilelang.testing.main
        assert warp.__name__ == warp.__spec__.name == "tilec.warp"
        assert importlib.util.find_spec("warp.no_such_module") is None
        subprocess.run([sys.executable, "-c", "import warp; print(warp.__name__)"], check=True)
        """,
    )
    search_path = os.pathsep.join(filter(None, ["site", os.environ.get("PYTHONPATH")]))
    assert tilec("run", "go.py", PYTHONPATH=search_path).stdout == "tilec.warp\n"


def test_torch_keeps_cuda_tensors_on_the_cpu(tilec, write):
    pytest.importorskip("torch")
    write(
        "go.py",
        """
        import importlib.util, sys
        from concurrent.futures import ThreadPoolExecutor
        assert importlib.util.find_spec("torch") and "torch" not in sys.modules
        import torch

        assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 0)
        host = torch.zeros(3)
        generator = torch.Generator(device="cuda").manual_seed(0)
        with torch.device("cuda"):
            scoped = torch.ones(3)
        placed = [
            host.cuda(), host.pin_memory().to("cuda:0", torch.float32), host.to(device=torch.device("cuda")), scoped,
            torch.rand(3, device="cuda", generator=generator), torch.tensor([1.0, 2, 3], device=0),
            ThreadPoolExecutor().submit(torch.ones, 3, device="cuda").result(),
        ]
        for tensor in placed:
            assert tensor.is_cuda and tensor.device == torch.device("cuda:0") == (tensor + 1)[1:].device
            snapshot = tensor.cpu()
            tensor.fill_(9)
            assert not host.any() and 9 not in snapshot and snapshot.device.type == 'cpu' and not (host + 1).is_cuda
        assert placed[0].cuda() is placed[0] and isinstance(torch.default_generator, torch.Generator)

        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        with torch.cuda.stream(torch.cuda.Stream()), torch.cuda.device(0):
            ones = torch.ones(1, 5000, device="cuda").half()
            assert (ones @ ones.T).item() == 5000
        end.record()
        torch.cuda.synchronize()
        assert start.elapsed_time(end) > 0

        view = placed[0][1:]
        assert view.to(view.device) is view and host.to(view).is_cuda and view.to("cpu").data_ptr() != view.data_ptr()
        lent = host.numpy()
        torch.from_numpy(lent).cuda().fill_(9)
        assert not lent.any() and torch.from_numpy(lent).double().device.type == "cpu"
        torch.save({"x": host}, "saved.pt")
        assert torch.load("saved.pt", map_location="cuda")["x"].device.type == "cuda"
        assert torch.cuda.get_device_properties(view.device).shared_memory_per_multiprocessor == 164 << 10
        with torch.autocast(view.device.type):
            assert torch.nn.functional.linear(view, view).dtype == torch.float16

        import tilelang, tilelang.language as T, tvm

        @T.prim_func
        def twice(X: T.Tensor((3,), "float32"), Y: T.Tensor((3,), "float32")):
            with T.Kernel(1, threads=3):
                Y[T.get_thread_binding()] = 2 * X[T.get_thread_binding()]

        kernel = tilelang.compile(twice, out_idx=-1)

        @torch.library.custom_op("test::twice", mutates_args=(), device_types="cuda")
        def op(x: torch.Tensor) -> torch.Tensor:
            assert x.device.type == "cuda" == kernel(x).device.type
            return kernel(x) + torch.zeros(3, device="cuda")

        def backward(context, gradient):
            assert gradient.device.type == "cuda"
            return gradient * torch.full((3,), 2.0, device="cuda")

        op.register_kernel("cpu", lambda x: x + 7)
        op.register_fake(torch.empty_like)
        op.register_autograd(backward)
        x = torch.ones(3, device="cuda", requires_grad=True)
        op(x).sum().backward()
        assert x.grad.is_cuda and x.grad.tolist() == op(x).tolist() == [2] * 3 and op(host).tolist() == [7] * 3
        compiled = torch.compile(lambda x: op(x) + torch.ones(3, device="cuda"), backend="eager", fullgraph=True)
        assert compiled(x).tolist() == [3] * 3 and compiled(x).device.type == "cuda"
        layer = torch.nn.Linear(3, 1)
        assert not layer.bias.is_cuda and layer.to("cuda").bias.device.type == "cuda" and not layer.cpu().bias.is_cuda

        torch.set_default_device("cuda")
        assert torch.ones(1).device == torch.get_default_device() == view.device
        assert torch.accelerator.current_accelerator().type == "cuda"
        torch.cuda.default_generators[0].set_offset(4)
        torch.manual_seed(0)
        assert torch.cuda.default_generators[0].get_offset() == torch.cuda.default_generators[0].initial_seed() == 0
        model = torch.nn.Linear(3, 1).cuda()
        optimizer, before = torch.optim.Adam(model.parameters()), model.bias.item()
        model(torch.ones(3)).backward()
        optimizer.step()
        assert model.bias.item() < before
        """,
    )
    tilec("run", "go.py", TILEC_DEVICE="emulator", TILEC_ARCH="sm_80")


RACE = """
import multiprocessing, sys
import warp as wp

@wp.kernel
def last_wins(x: wp.array(dtype=int)):
    x[0] = wp.tid() + 1

def race():
    wp.launch(last_wins, dim=int(sys.argv[1]), inputs=[wp.zeros(1, dtype=int)])
"""


@pytest.mark.parametrize(
    "ending",
    [
        "try:\n    race()\nexcept Exception:\n    pass\n",
        "child = multiprocessing.get_context('fork').Process(target=race)\nchild.start()\nchild.join()\n",
    ],
    ids=["caught", "in a child"],
)
def test_a_finding_fails_a_program_that_carries_on(tilec, write, ending):
    write("go.py", RACE + ending)
    assert not tilec("run", "--sanitize", "go.py", "1", TILEC_DEVICE="").stderr
    report = tilec("run", "--sanitize", "go.py", "2", status=1, TILEC_DEVICE="").stderr
    assert "error: race on element 0 of `x`" in report and "go.py:6" in report and "carried on" in report


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_a_sanitized_program(write, number):
    script = write(
        "go.py",
        f"""
        import signal, sys, time
        signal.signal({int(number)}, lambda *_: sys.exit(42))
        print("ready", flush=True)
        time.sleep(60)
        """,
    )
    command, settings = [sys.executable, "-m", "tilec", "run", "--sanitize", script], os.environ | {"TILEC_DEVICE": ""}
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, start_new_session=True) as run:
        assert run.stdout.readline() == b"ready\n"
        run.send_signal(number)
        assert run.wait() == 42
