"""What the tests of this folder share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror"]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


def call(*command, status=0, cwd=None, path=(), **settings):
    """Runs a program with `path` ahead of PYTHONPATH, checks its exit status, and gives all that it printed."""
    search_path = os.pathsep.join(filter(None, [*map(str, path), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": search_path, **{name: str(value) for name, value in settings.items()}}
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == status, result.stdout
    return result.stdout


def run(*arguments, **options):
    return call(sys.executable, *arguments, **options)
