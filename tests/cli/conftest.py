import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write_file


@pytest.fixture
def python(tmp_path):
    """Runs Python in the test's folder, and checks its exit status."""

    def run(*arguments, status=0, **settings):
        command = [sys.executable, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def tilec(python):
    return lambda *arguments, **options: python("-m", "tilec", *arguments, **options)
