"""tilec, installed as a user would install it, builds and runs a kernel far from the checkout."""

import shutil

import pytest
from shipping import ROOT, SAMPLES, run

PIP = ["-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]  # the dependencies are this environment's


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_does_its_job(tmp_path, origin):
    pytest.importorskip("hatchling")
    if origin == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("tilec-*.whl")
    elif (ROOT / ".git").exists() and shutil.which("git"):
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs git and a clone")
    site, project = tmp_path / "site", shutil.copytree(SAMPLES / "project", tmp_path / "project")
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement)
    assert sorted(path.name.partition("-")[0] for path in site.iterdir()) == ["bin", "share", "tilec", "tilec"]

    there = dict(cwd=project, path=[site], TILEC_DEVICE="emulator")
    assert str(site) in run("-c", "from tilec.toolchain.paths import HEADERS; print(HEADERS)", **there)
    assert "Wrote 1 kernel" in run(site / "bin" / "tilec", "build", "--arch", "sm_90a", **there)
    assert "still a ramp" in run("try_it.py", **there)

    assert (site / "tilec" / "warp" / "__init__.pyi").is_file()
    (project / "test_it.py").write_text("import warp\ndef test_it():\n    assert warp.__name__ == 'tilec.warp'")
    assert "1 passed" in run("-m", "pytest", "--tilec", "test_it.py", **there)
