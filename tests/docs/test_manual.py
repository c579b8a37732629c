"""The manual's examples run, its links lead somewhere, and its generated page is current."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from reader import blocks, is_runnable

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if is_runnable(page)], ids=lambda page: page.name)
def test_the_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    code = "".join(text for language, text in blocks(page) if language in ("python", "sh"))
    for library in ("torch", "jax"):
        if f"import {library}" in code and not importlib.util.find_spec(library):
            pytest.skip(f"needs {library}")
    (tmp_path / "pyproject.toml").write_text("[tool.tilec]\narch = ['sm_90a']")  # one target takes half the time
    monkeypatch.setenv("TILEC_DEVICE", "emulator")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    run([sys.executable, "-m", "tilec", "run", Path(__file__).with_name("reader.py"), page], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_stubs_are_current():
    check = "for path, text in it.stubs().items(): assert text == path.read_text(encoding='utf-8'), 'run `make docs`'"
    run([sys.executable, "-B", "-c", f"import write_stubs as it\n{check}"], ROOT / "docs")


def test_the_compatibility_page_is_current():
    check = (
        "import write_compatibility as it; assert it.page() == it.PAGE.read_text(encoding='utf-8'), 'run `make docs`'"
    )
    run([sys.executable, "-B", "-c", check], ROOT / "docs")
