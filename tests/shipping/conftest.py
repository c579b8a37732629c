import fcntl
import importlib
import os
import sys
from pathlib import Path

import pytest
from shipping import run

from tilec.runtime import get_device


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Runs `tilec build` once for all tests and workers, and gives the folder that holds the package."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base

    def build(source, *flags):
        output = shared / f"built-{source.stem}"
        with open(f"{output}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not output.exists():
                run("-m", "tilec", "build", source, "-o", output, *flags)
        return output

    return build


@pytest.fixture(scope="session")
def own_arch():
    return f"--arch={get_device().arch}"


@pytest.fixture(scope="session")
def shipped_folder(build_once):
    return build_once(Path(__file__).with_name("shipped.py"), "--block-dim", "32") / "shipped_cuda"


@pytest.fixture(scope="session")
def shipped(shipped_folder):
    sys.path.append(str(shipped_folder.parent))
    return importlib.import_module("shipped_cuda")
