import json
import re
import subprocess
import sys

import pytest

from tilec.build.tuning import Tuning
from tilec.cli.tune import tune_file

pytest.importorskip("torch")

KERNELS = """import tilec
import tilec.tilelang as tilelang
import tilec.tilelang.language as T

@tilelang.autotune(configs=[{{"block": block}} for block in (96, 64, 1 << 16, 128, 100, 256)], timeout=0, {options})
@tilelang.jit(out_idx=[1])
def double(length, block=32):
    assert block != 100, "not a multiple of 32"

    @T.prim_func
    def main(x: T.Tensor((length,), "float32"), y: T.Tensor((length,), "float32")):
        with T.Kernel(T.ceildiv(length, block), threads=32) as bx:
            tile = T.alloc_shared((block,), "float32")
            T.copy(x[bx * block], tile)
            for i in T.Parallel(block):
                y[bx * block + i] = tile[i] * (3 if block == 96 else 2)

    return main

called = double(500)
exported = tilec.export(double, constants={{"length": 300}})
"""
MILLISECONDS = {96: 0.1, 64: 3.0, 128: 1.0, 256: 2.0}


@pytest.fixture
def tune(tmp_path, monkeypatch):
    for name in ("argv", "path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setattr("tilec.compat.install", lambda: None)
    monkeypatch.setenv("TILEC_TILING", "written")  # the tiler would make the largest block fit

    def run(options=""):
        (tmp_path / "tuned.py").write_text(KERNELS.format(options=options))
        tune_file(tmp_path / "tuned.py", Tuning(timer=lambda run, config: MILLISECONDS[config["block"]]))
        del sys.modules["tuned"]  # or a forked command would find it imported, with its winners in memory
        return json.loads((tmp_path / "tuned.tuning.json").read_text())

    return run


def built_blocks(tilec):
    result = tilec("report", "tuned.py", "--json", "--arch", "sm_80", "--tiling", "written")
    blocks = [launch["shared_memory"]["real_bytes"] // 4 for launch in json.loads(result.stdout)["launches"]]
    return blocks, re.sub(r"\[\d/\d\] Compiled .*\n", "", result.stderr)


@pytest.mark.parametrize("options", ["", "ref_prog=lambda x: 2 * x"])
def test_the_fastest_candidate_that_fits_and_is_right_wins(tune, options, capsys):
    winners = {call: winner["config"] for call, winner in tune(options)["winners"].items()}
    assert winners == {"double(length=300)": {"block": 128}, "double(length=500)": {"block": 128}}
    printed = capsys.readouterr().out
    assert "rejected  block=96" in printed and "block=100: not a multiple" in printed
    assert "block=65536: `main` needs 262,144 bytes" in printed


def test_build_uses_the_saved_winners(tune, tilec, tmp_path):
    saved, path = tune(), tmp_path / "tuned.tuning.json"
    assert built_blocks(tilec) == ([128, 128], "")

    saved["winners"]["double(length=300)"]["config"] = {"block": 512}
    path.write_text(json.dumps(saved))
    blocks, notes = built_blocks(tilec)
    assert blocks == [128, 96] and "no longer a candidate" in notes

    path.write_text(json.dumps(saved | {"format": 2}))
    assert "later tilec" in tilec("build", "tuned.py", status=1).stderr


def test_timing_needs_a_gpu(tilec, tmp_path):
    (tmp_path / "tuned.py").write_text(KERNELS.format(options=""))
    assert "needs a GPU" in tilec("tune", "tuned.py", status=1, TILEC_DEVICE="emulator").stderr


@pytest.mark.gpu
def test_tuning_on_a_gpu(tmp_path):
    (tmp_path / "tuned.py").write_text(KERNELS.format(options="warmup=1, rep=2"))
    subprocess.run([sys.executable, "-m", "tilec", "tune", "tuned.py"], cwd=tmp_path, check=True)
    for winner in json.loads((tmp_path / "tuned.tuning.json").read_text())["winners"].values():
        assert winner["config"]["block"] in (64, 128, 256) and winner["milliseconds"] > 0
