"""A build deletes and overwrites only what tilec wrote, and its depfile serves any path."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tilec.build.loaders.python import SIGNATURE
from tilec.build.output import replacing
from tilec.build.output.dependencies import is_replaceable, write_depfile
from tilec.build.output.replacing import INVENTORY, stale_files, write_package
from tilec.diagnostics import TilecError

LOADER = {"__init__.py": SIGNATURE.encode()}
FILL = """
import warp as wp

@wp.kernel
def fill(y: wp.array(dtype=float)):
    y[wp.tid()] = 1.0
"""


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files if path.name != INVENTORY}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "build/k_cuda"


@pytest.fixture
def source(write):
    return write("k.py", FILL)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_rebuild_drops_stale_files_and_keeps_other_peoples(folder, source, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(replacing.ctypes, "CDLL", lambda name: None)
    write_package(folder, LOADER | {"old.sm_80.0.cu": b"old", "include/old.cuh": b"old"}, source)
    mine = dict.fromkeys(["notes.txt", "wrapper_cuda.h", "by_hand.sm_80.0.cu", "include/mine.cuh"], b"mine")
    for name, content in mine.items():
        (folder / name).write_bytes(content)
    new = LOADER | {"new.sm_80.0.cu": b"new"}
    assert stale_files(folder, new) == ["include/old.cuh", "new.sm_80.0.cu", "old.sm_80.0.cu", INVENTORY]
    write_package(folder, new, source)
    assert contents(folder) == new | mine
    assert stale_files(folder, new) == [] and list(folder.parent.iterdir()) == [folder]


def test_a_package_with_no_inventory_is_rebuilt_by_its_manifest(folder, source):
    kept = Path(__file__).parents[1] / "shipping/format_1"
    shutil.copytree(kept, folder, ignore=shutil.ignore_patterns("__pycache__"))
    mine = {"kept.py": (kept / "kept.py").read_bytes(), "by_hand.sm_80.0.cu": b"mine", "_runtime/mine.py": b"mine"}
    for name, content in (LOADER | mine | {"_runtime/binding.py": b"old", "include/tile/runs.cuh": b"old"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    new = LOADER | {"manifest.json": b"{}", "square.sm_80.0.cu": b"new"}
    with pytest.raises(TilecError, match="would be overwritten"):
        write_package(folder, new | {"by_hand.sm_80.0.cu": b"new"}, source)
    write_package(folder, new, source)
    assert contents(folder) == new | mine


@pytest.mark.parametrize("mine", ["new.sm_80.0.cu", "new.sm_80.0.cu/notes", "include"])
def test_a_file_in_the_way_is_not_overwritten(folder, source, write, mine):
    write_package(folder, LOADER, source)
    write(folder / mine, "mine")
    with pytest.raises(TilecError, match="would be overwritten"):
        write_package(folder, LOADER | {"new.sm_80.0.cu": b"new", "include/new.cuh": b"new"}, source)
    assert contents(folder) == LOADER | {mine: b"mine"}


def test_read_only_folders_are_kept_and_leave_nothing_behind(folder, source, write):
    write_package(folder, LOADER | {"include/a.cuh": b"0"}, source)
    write(folder / "data/table", "mine")
    killed = write(folder.with_name(".k_cuda.tilec-staging") / "data/table", "a copy")
    for locked in (folder / "data", folder / "include", killed.parent):
        locked.chmod(0o555)
    for version in (b"1", b"2"):
        write_package(folder, LOADER | {"include/a.cuh": version}, source)
    assert contents(folder) == LOADER | {"include/a.cuh": b"2", "data/table": b"mine"}
    assert (folder / "data").stat().st_mode & 0o777 == 0o555 and list(folder.parent.iterdir()) == [folder]


def test_an_interrupted_write_leaves_the_last_build(folder, source, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_package(folder, LOADER | {"manifest.json": b"old"}, source)
    monkeypatch.setattr(replacing, "_exchange", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_package(folder, LOADER | {"manifest.json": b"new"}, source)
    assert contents(folder) == LOADER | {"manifest.json": b"old"} and list(folder.parent.iterdir()) == [folder]


def test_someone_elses_folder_is_never_replaced(folder, source, write):
    write(folder / "__init__.py", "precious = True")
    with pytest.raises(TilecError, match="tilec did not write it"):
        write_package(folder, LOADER, source)
    assert contents(folder) == {"__init__.py": b"precious = True"}


def test_two_sources_of_one_name_do_not_replace_each_other(folder, source, write):
    other = write("other/k.py", FILL)
    write_package(folder, LOADER | {"manifest.json": b"first"}, source)
    with pytest.raises(TilecError, match=r"was built from .*k\.py, and .*other/k\.py would replace it"):
        write_package(folder, LOADER | {"manifest.json": b"second"}, other)
    assert (folder / "manifest.json").read_bytes() == b"first"
    source.unlink()  # as when it has moved
    write_package(folder, LOADER | {"manifest.json": b"second"}, other)
    assert (folder / "manifest.json").read_bytes() == b"second"


@pytest.mark.parametrize(
    ("command", "option", "name", "text"),
    [
        ("build", "--depfile", "a.py", FILL),
        ("build", "--depfile", "Makefile", "build/k_cuda/manifest.json:\n\ttilec build k.py\n"),
        ("report", "--html", "index.html", "<!doctype html>\n<title>My project</title>"),
    ],
)
def test_no_output_overwrites_a_users_file(tilec, write, source, command, option, name, text):
    mine = write(name, text)
    assert "would be overwritten" in tilec(command, option, name, source.name, status=2).stderr
    assert mine.read_text() == text.lstrip()


@pytest.mark.parametrize("name", ["__init__.py", "build/k_cuda/manifest.json"])
def test_the_depfile_replaces_no_input_or_output(tilec, write, source, name):
    write("__init__.py", "")
    assert "build's own" in tilec("build", "k.py", "--arch", "sm_80", "--depfile", name, status=2).stderr


RULES = {
    "make": ("Makefile", "all: out/manifest.json\nout/manifest.json:\n\t@echo again\n-include k.d\n"),
    "ninja": (
        "build.ninja",
        "rule r\n command = echo again\n depfile = k.d\n generator = 1\nbuild out/manifest.json: r\n",
    ),
}
NAMES = [
    "plain",
    "a b#c$d",
    "lr=0.1",
    "a;b",
    "50%",
    "a:b",
    "[a]*?",
    "f(x)",
    "a\\b",
    "a|b",
    "~",
    "it's",
    "a\nb",
    "é",
    "x ",
]


@pytest.mark.parametrize("tool", RULES)
@pytest.mark.parametrize("name", [*NAMES, os.fsdecode(b"\xff")])
def test_a_depfile_holds_any_path(tmp_path, write, monkeypatch, tool, name):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    monkeypatch.chdir(tmp_path)
    data, target = write(f"{name}/{name}", "3"), write("out/manifest.json", "{}")
    write(*RULES[tool])
    write_depfile(Path("k.d"), {Path("out/manifest.json"): [data]})
    assert is_replaceable(Path("k.d"))

    def rebuilds():
        return b"again" in subprocess.run([tool, "-n"], capture_output=True, check=True).stdout

    os.utime(target, (2000, 2000))
    os.utime(data, (1000, 1000))
    assert not rebuilds()
    os.utime(data, (3000, 3000))
    assert rebuilds()
    data.unlink()
    assert rebuilds()


@pytest.mark.parametrize("name", ["a b#c$d", "lr=0.1", "a;b", "50%", "a:b"])
def test_make_finds_a_package_in_any_folder(tmp_path, write, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    data, target = write("a=b", "3"), write(f"{name}/manifest.json", "{}")
    write_depfile(Path(name, "k.d"), {Path(name, "manifest.json"): [data]})
    os.utime(target, (2000, 2000))
    rules = subprocess.run(
        ["make", "-qpf", f"{name}/k.d"], capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}
    )
    assert f"\n{name}/manifest.json: {name}/k.d.links/" in rules.stdout and "Error" not in rules.stderr
