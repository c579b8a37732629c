"""The samples that have folders of their own, under the sanitizer. The C one is with the header's tests."""

import importlib.util
import os
import shutil
import sys
import zipfile

import pytest
from shipping import SAMPLES, call, needs, run

from tilec.runtime import gpu_count

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


@needs_torch
@pytest.mark.slow
def test_the_transformer_trains_as_torchs_does(build_once):
    """At full size it takes a GPU most of a minute, so the test is of the small one, wherever it runs."""
    folder = SAMPLES / "transformer"
    built = build_once(folder / "block_kernels.py", "--arch", "sm_90a")
    settings = dict(TILEC_DEVICE="emulator", TILEC_ARCH="sm_90a", TILEC_SANITIZE=1, OMP_NUM_THREADS=1)
    lines = run(folder / "train.py", "--backend", "aot_eager", path=[built], **settings).splitlines()
    losses = {line.partition(":")[0]: line.split()[3:] for line in lines if ": loss " in line}
    assert list(losses) == ["eager, tilec", "eager, torch", "compiled, tilec", "compiled, torch"]
    for run_losses in losses.values():
        assert list(map(float, run_losses)) == pytest.approx(list(map(float, losses["eager, torch"])), rel=0.002)
        assert float(run_losses[-1]) < 0.8 * float(run_losses[0])


@needs_torch
@pytest.mark.slow
def test_two_ranks_train_together(build_once, own_arch):
    folder = SAMPLES / "distributed"
    built = build_once(folder / "layer_kernels.py", "--backward", "--block-dim", "64", own_arch)
    device = "cuda" if gpu_count() >= 2 else "emulator"
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    settings = dict(TILEC_DEVICE=device, TILEC_SANITIZE=int(device == "emulator"), GLOO_SOCKET_IFNAME="lo")
    printed = run(*torchrun, folder / "train.py", path=[built], **settings)
    assert "rank 0 of 2" in printed and "rank 1 of 2" in printed


@needs("make")
def test_the_project_rebuilds_only_when_it_must_and_ships_a_wheel(tmp_path):
    pytest.importorskip("hatchling")
    project = shutil.copytree(SAMPLES / "project", tmp_path / "project", ignore=shutil.ignore_patterns("*_cuda"))

    def make(*targets, **options):
        return call("make", f"PYTHON={sys.executable}", *targets, cwd=project, TILEC_DEVICE="emulator", **options)

    def edit(name, text):
        later = (project / "smoothing" / "kernels_cuda" / "manifest.json").stat().st_mtime_ns + 1
        (project / name).write_text(text)
        os.utime(project / name, ns=(later, later))

    assert "Wrote 1 kernel" in make()
    edit("kernels/unrelated.py", "")
    edit("try_it.py", (project / "try_it.py").read_text())
    assert "Wrote" not in make()
    edit("kernels/window.py", "WEIGHTS = (0.125, 0.25, 0.25, 0.25, 0.125)")
    printed = make("sanitize")
    assert "Wrote 1 kernel" in printed and "still a ramp" in printed
    assert "0.125" in next(project.glob("smoothing/kernels_cuda/*.cu")).read_text()

    assert "Wrote" not in make("wheel", "PIP_FLAGS=--no-index --no-build-isolation --disable-pip-version-check")
    with zipfile.ZipFile(next(project.glob("dist/*.whl"))) as wheel:
        assert "smoothing/kernels_cuda/smooth.sm_90a.0.cubin" in wheel.namelist()
        wheel.extractall(tmp_path / "site")
    program = "import sys; sys.modules['tilec'] = None; import smoothing; print(smoothing.smooth.__doc__)"
    assert "weighted average" in run("-c", program, cwd=tmp_path / "site")
