import multiprocessing
import os
import signal
import time

import pytest

from tilec.toolchain import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(key, result):
    return cache.fetch("test", key, lambda: result)


def build_slowly(log):
    def build():
        with open(log, "a") as file:
            file.write("built\n")
        time.sleep(0.2)
        return b"slow"

    assert cache.fetch("test", ["slow"], build) == b"slow"


def die_building():
    cache.fetch("test", ["a"], lambda: os.kill(os.getpid(), signal.SIGKILL))


def in_processes(count, function, *arguments):
    processes = [multiprocessing.get_context("fork").Process(target=function, args=arguments) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_a_result_is_kept_for_its_inputs_only():
    assert fetch(["ab", "c"], b"first") == fetch(["ab", "c"], b"second") == b"first"
    assert fetch(["a", "bc"], b"third") == b"third"


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_heals(folder, damage):
    fetch(["a"], b"first")
    (entry,) = folder.rglob("*.test")
    entry.write_bytes(damage(entry.read_bytes()))
    assert fetch(["a"], b"second") == fetch(["a"], b"third") == b"second"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_at_once_build_once(tmp_path):
    assert in_processes(4, build_slowly, tmp_path / "log") == [0] * 4
    assert (tmp_path / "log").read_text() == "built\n"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_build_blocks_nobody():
    assert in_processes(1, die_building) == [-signal.SIGKILL]
    assert fetch(["a"], b"first") == b"first"


def test_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    for key in "ab":
        fetch([key], bytes(1000))
    for entry in folder.rglob("*.test"):
        os.utime(entry, (1, 1))
    (folder / "00" / "notes.txt").write_bytes(bytes(9000))
    fetch(["a"], b"rebuilt")
    fetch(["c"], bytes(1000))
    assert [fetch([key], b"rebuilt") for key in "acb"] == [bytes(1000), bytes(1000), b"rebuilt"]
    assert (folder / "00" / "notes.txt").exists()


def test_it_is_private_and_distrusts_what_is_not(folder):
    fetch(["a"], b"first")
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder, *folder.rglob("*")])
    next(folder.iterdir()).chmod(0o777)
    assert fetch(["a"], b"second") == b"second"


def test_an_unusable_folder_is_no_failure(folder):
    folder.write_text("a file is in the way")
    assert fetch(["a"], b"first") == b"first"
