"""The manual's examples run, its links lead somewhere, and its generated page is current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run(command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_tutorial_runs_from_top_to_bottom(tmp_path):
    commands = (
        f'tilec() {{ python -m tilec "$@"; }}; python() {{ PYTHONPATH=$PYTHONPATH:"{ROOT}" "{sys.executable}" "$@"; }}'
    )
    for language, text in blocks(ROOT / "docs" / "tutorial.md"):
        if language == "python":
            (tmp_path / text.split()[1]).write_text(text)
        else:
            run(["bash", "-ec", f"{commands}\n{text}"], tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/warp.md", "docs/tilelang.md", "docs/extending.md"])
def test_complete_examples_run(page, tmp_path):
    programs = [
        text for language, text in blocks(ROOT / page) if language == "python" and text.startswith(("import", "from"))
    ]
    assert programs
    for text in programs:
        (tmp_path / "example.py").write_text(text)
        run([sys.executable, "-m", "tilec", "run", "example.py"], tmp_path)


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
