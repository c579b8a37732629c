"""The tiler as the commands show it: its modes, its report, and `tilec tune`."""

import json
import os
import subprocess
import sys

import pytest

from tilec.build.tuning import Tuning
from tilec.cli import trials
from tilec.cli.tune import tune_file

KERNELS = """import tilec
import tilec.warp as wp

@wp.kernel
def sums(x: wp.array2d[float], out: wp.array[float]):
    total = wp.tile_zeros(shape=32, dtype=float)
    for band in range(x.shape[0] // 4):
        total += wp.tile_sum(wp.tile_load(x, shape=(4, 32), offset=(band * 4, wp.tid() * 32)), axis=0)
    wp.tile_store(out, total, offset=wp.tid() * 32)

sums = tilec.export(sums, block_dim=32, {options})
"""
USE = """import sys, numpy as np, warp as wp
from k import sums

x, out = np.random.default_rng(0).standard_normal((int(sys.argv[1]), 64), np.float32), wp.zeros(64)
wp.launch_tiled(sums.kernel, dim=[2], inputs=[wp.array(x), out], block_dim=32)
np.testing.assert_allclose(out.numpy(), x.sum(0, dtype=float), atol=1e-2)
print(out.numpy().tobytes())
"""
EXAMPLE = 'example={"x": (1024, 64), "out": (64,)}, dim=2'


@pytest.fixture
def write(tmp_path):
    return lambda options=EXAMPLE: (tmp_path / "k.py").write_text(KERNELS.format(options=options))


def shown(tilec, *flags, **options):
    return tilec("show", "k.py", "--after", "retile", *flags, **options)


def test_the_report_and_the_source_name_the_tiling(tilec, write, tmp_path):
    write()
    tilec("build", "k.py", "--arch", "sm_80")
    launches = json.loads(tilec("report", "build/k_cuda", "--json", "--all-variants").stdout)["launches"]
    tiling = next(item["tiling"] for item in launches if item["tiling"].get("sizes", {}).get("x_shape0") == 1024)
    assert tiling["retiled"] and tiling["limit"] and tiling["runner_up"]["microseconds"] > 0
    assert launches[-1]["purpose"] == "the fallback" and not launches[-1]["tiling"]["retiled"]
    printed = tilec("report", "build/k_cuda", "--all-variants").stdout
    assert all(word in printed for word in ("tiling", "runner-up", "µs, limited by", "fallback variant"))
    assert any(f"tiling: {tiling['text'][:40]}" in path.read_text() for path in tmp_path.glob("build/k_cuda/*.cu"))


@pytest.mark.slow
def test_an_export_overrides_the_flag_which_overrides_the_project(tilec, write, tmp_path):
    write()
    assert shown(tilec).stdout.startswith("# sums")
    (tmp_path / "pyproject.toml").write_text('[tool.tilec]\ntiling = "written"\n')
    assert not shown(tilec).stdout.startswith("#")
    assert shown(tilec, "--tiling", "auto").stdout.startswith("#")
    write(f'{EXAMPLE}, tiling="written"')
    assert not shown(tilec, "--tiling", "auto").stdout.startswith("#")
    (tmp_path / "pyproject.toml").write_text('[tool.tilec]\ntiling = "fast"\n')
    assert "tiling in" in shown(tilec, status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('tiling="fast"', "tiling must be 'auto', 'ordered' or 'written'"),
        ('example={"y": (1,)}, dim=1', "has `y`, but its parameters are x, out"),
        ('example={"x": (8, 32)}, dim=1', "does not give the shape of `out`"),
        ('example={"x": 8}, dim=1', "must be a NumPy array or a shape"),
        ('example={"x": (8, 32), "out": (32,)}', "needs a `dim`"),
        ("dim=(1, 2), rank=1", "dim has length 2, but rank is 1"),
    ],
)
def test_a_bad_export_says_what_is_wrong(tilec, write, options, message):
    write(options)
    assert message in shown(tilec, status=1).stderr


@pytest.mark.slow
def test_tune_keeps_the_fastest_right_tiling_for_a_build(tilec, write, tmp_path, monkeypatch, capsys):
    for name in ("argv", "path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setattr("tilec.compat.install", lambda: None)
    monkeypatch.setattr(trials, "BEST_FEW", 3)
    timed, agree, answers = [], trials._agree, iter([True, False])  # the second candidate is taken to be wrong
    monkeypatch.setattr(trials, "_agree", lambda *values: agree(*values) and next(answers, True))
    write()
    tune_file(tmp_path / "k.py", Tuning(tiling_timer=lambda run, text: timed.append(text) or 1 / len(timed)))
    del sys.modules["k"]
    assert timed[0] == "as written" and len(timed) == 3 and "differs from that of" in capsys.readouterr().out

    ((label, saved),) = json.loads((tmp_path / "k.tuning.json").read_text())["tilings"].items()
    arch = f"--arch={label.split()[-1]}"
    assert saved["text"] == timed[-1] and shown(tilec, arch).stdout.startswith(f"# sums: {timed[-1]}\n")
    assert "`ordered` allows" in shown(tilec, arch, "--tiling", "ordered").stderr
    write(EXAMPLE.replace("1024", "2048"))
    assert "its example has changed" in shown(tilec, arch).stderr


def test_a_recording_serves_new_sizes_and_no_stricter_mode(write, tmp_path):
    write("")
    (tmp_path / "use.py").write_text(USE)

    def run(*arguments, **settings):
        command = [sys.executable, "-m", "tilec", "run", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | settings, check=True, capture_output=True).stdout

    run("--record", "--arch", "sm_80", "use.py", "8")
    recorded = {"TILEC_PREBUILT": "build/use_cuda"}
    written = run("use.py", "4096", TILEC_TILING="written")
    assert run("use.py", "4096", **recorded) != written
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        run("use.py", "4096", TILEC_TILING="ordered", **recorded)
    assert b"record it with that setting" in refusal.value.stderr
    run("--record", "--arch", "sm_80", "use.py", "8", TILEC_TILING="ordered")
    assert run("use.py", "4096", TILEC_TILING="ordered", **recorded) == written
