import importlib
import os
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tilec.build.workers import in_isolation
from tilec.cli import main
from tilec.toolchain import host


@pytest.fixture
def tilec(tmp_path):
    """Runs the command in the test's folder, and checks its exit status. A fork saves Python's start."""

    for module in (
        "tilec.build.kernels",
        "tilec.build.output.package",
        "tilec.report.terminal",
        "tilec.tilelang.language",
    ):
        importlib.import_module(module)

    def run(*arguments, status=0, **settings):
        def invoke():
            os.chdir(tmp_path)
            host.compiler.cache_clear()
            result = CliRunner().invoke(main, arguments, env=settings, catch_exceptions=False)
            return SimpleNamespace(status=result.exit_code, stdout=result.stdout, stderr=result.stderr)

        result = in_isolation(invoke)
        assert result.status == status, result.stdout + result.stderr
        return result

    return run
