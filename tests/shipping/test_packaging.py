"""What tilec and the packages that it builds say of themselves."""

import tomllib

from shipping import ROOT, run

import tilec
import tilec.tilelang
import tilec.warp
from tilec.runtime.interpreter import OLDEST_PYTHON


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
