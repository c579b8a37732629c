"""`pytest --tilec`. pytest loads this wherever tilec is installed, so until it is asked it only adds the options."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, Any

import pytest

from tilec.hooks.interpreter import adjust, environment, short_form

if TYPE_CHECKING:
    from tilec.hooks.findings import Findings


class _OwnModules:
    """pytest would parse and rewrite every module in the package of a plug-in. That takes seconds, to no purpose."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path, target) if name.startswith("tilec.") else None


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tilec")
    group.addoption("--tilec", action="store_true", help="Run Warp and TileLang kernels on tilec, as `tilec run` does.")
    group.addoption("--tilec-sanitize", action="store_true", help="The same, and check kernels on the emulator.")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """This comes before any conftest.py, which may well import a dialect."""
    sys.meta_path.insert(0, _OwnModules)
    early_config.add_cleanup(lambda: sys.meta_path.remove(_OwnModules))
    options = early_config.known_args_namespace
    if options.tilec or options.tilec_sanitize:
        try:
            variables = environment(sanitize=options.tilec_sanitize)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
        os.environ.update(variables)
        adjust()
        early_config.pluginmanager.register(_ShortErrors())
        if "TILEC_SANITIZE" in variables:
            from tilec.hooks.findings import Findings

            if not Findings.are_gathered():  # as they are for the workers of pytest-xdist
                early_config.pluginmanager.register(sanitizer := _Sanitizer(Findings()))
                early_config.add_cleanup(sanitizer.finish)
    return (yield)


class _ShortErrors:
    """A fault in a kernel names its own line, so of its traceback only the user's frames are worth showing."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        _shorten(call, item.config)

    def pytest_exception_interact(self, node: Any, call: pytest.CallInfo[Any], report: Any) -> None:
        if isinstance(node, pytest.Collector) and _shorten(call, node.config) and call.excinfo:
            report.longrepr = node.repr_failure(call.excinfo)


def _shorten(call: pytest.CallInfo[Any], config: pytest.Config) -> bool:
    if not call.excinfo or config.getoption("fulltrace") or not short_form(error := call.excinfo.value):
        return False
    from tilec.build.source import is_users

    entry, own = error.__traceback__, []
    while entry:
        own += [entry] * is_users(entry.tb_frame.f_code.co_filename)
        entry = entry.tb_next
    for kept in reversed(own):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    error.__cause__ = None  # which also hides the context
    call.excinfo = pytest.ExceptionInfo.from_exception(error.with_traceback(entry or error.__traceback__))
    return True


class _Sanitizer:
    """Fails a session whose tests all passed, if one of them caught a finding or met it in another process."""

    def __init__(self, findings: Findings) -> None:
        self._findings: Findings | None = findings
        self._report = ""

    def finish(self) -> None:
        if self._findings:
            self._report, self._findings = self._findings.close(), None

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.finish()
        if session.exitstatus != pytest.ExitCode.OK:
            self._report = ""
        elif self._report:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report:
            terminalreporter.section("tilec's sanitizer", red=True)
            terminalreporter.line(self._report)
