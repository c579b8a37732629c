"""tilec, installed as a user would install it, builds and runs a kernel far from the checkout; and what it states."""

import shutil
import tomllib

import pytest
from shipping import ROOT, SAMPLES, run

import tilec
import tilec.tilelang
import tilec.warp
from tilec.runtime.interpreter import OLDEST_PYTHON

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


def test_tilec_has_a_version_and_each_dialect_that_of_the_language():
    assert run("-m", "tilec", "--version") == f"tilec {tilec.__version__}\n"
    assert tilec.warp.__version__ == tilec.warp.config.version != tilec.__version__ != tilec.tilelang.__version__


def test_every_copy_of_the_runtime_has_the_licence(shipped_folder):
    licence = (ROOT / "LICENSE").read_text()
    assert licence == (shipped_folder / "_runtime/LICENSE").read_text()
    assert licence == (shipped_folder / "include/LICENSE").read_text()
    assert " ".join(licence.split()) in " ".join(
        (shipped_folder / "shipped_cuda.h").read_text().replace("*", "").split()
    )


def test_a_package_states_its_python_and_refuses_an_older_one(shipped, shipped_folder):
    oldest = "{}.{}".format(*OLDEST_PYTHON)
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"] == f">={oldest}"
    assert f"Python {oldest} or later" in shipped.__doc__
    program = "import sys; sys.version_info = (3, 9, 2); import shipped_cuda"
    assert f"need Python {oldest} or later, and this is 3.9" in run("-c", program, cwd=shipped_folder.parent, status=1)
