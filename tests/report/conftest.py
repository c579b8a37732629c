import os
import subprocess
import sys

import pytest


@pytest.fixture
def tilec(tmp_path):
    """Runs the command in the test's folder, and checks its exit status."""

    def run(*arguments, status=0, **settings):
        command = [sys.executable, "-m", "tilec", *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
