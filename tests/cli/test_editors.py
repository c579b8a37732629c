"""What jedi and pyright make of the dialects, under their own names and through `tilec stubs`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.tools
ROOT = Path(__file__).parents[2]
PYRIGHT = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it asks for the latest version
# A name, some of its hover, and the file of its definition.
NAMES = [
    ("wp.tile_load", ["shape", "bounds_check"], "warp/__init__.pyi"),
    ("wp.atan2", ["y: Any", "The angle of the point"], "warp/__init__.pyi"),
    ("wp.vec3h", ["Built from"], "warp/__init__.pyi"),
    ("wp.launch_tiled", ["kernel"], "host/launching.py"),
    ("T.gemm", ["transpose_B"], "language/__init__.pyi"),
    ("T.reduce_max", ["clear", "`T.reduce` with the kind"], "language/__init__.pyi"),
    ("T.Tensor", ["The type of a global tensor"], "language/__init__.pyi"),
    ("tilelang.jit", ["Compile a function"], "host/decorator.py"),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    subprocess.run([sys.executable, "-m", "tilec", "stubs"], cwd=folder, check=True)
    settings = {"extraPaths": [str(ROOT)], "reportInvalidTypeForm": False}
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    return folder


def uses(package):
    """A file with each of the names on a line of its own, from the second."""
    imports = f"import {package}warp as wp, {package}tilelang as tilelang, {package}tilelang.language as T"
    return "\n".join([imports, *(name for name, _, _ in NAMES)])


def test_stubs_replace_only_their_own_files(tilec, write):
    mine = write("typings/warp/__init__.pyi", "mine: int")
    assert "tilec did not write typings/warp/__init__.pyi" in tilec("stubs", status=1).stderr
    assert mine.read_text() == "mine: int" and not (mine.parents[1] / "tilelang").exists()


@pytest.mark.parametrize("package", ["tilec.", ""])
def test_jedi(project, package, monkeypatch):
    jedi = pytest.importorskip("jedi")
    monkeypatch.setattr(jedi.settings, "cache_directory", str(project / "cache"))
    paths = jedi.Project(project, added_sys_path=[str(project / "typings"), str(ROOT)])
    script = jedi.Script(uses(package), project=paths, environment=jedi.InterpreterEnvironment())
    for line, (name, hover, home) in enumerate(NAMES, 2):
        assert name.partition(".")[2] in [choice.name for choice in script.complete(line, len(name) - 1)]
        text = script.help(line, len(name))[0].docstring() + script.infer(line, len(name))[0].docstring()
        assert all(part in text for part in hover), text
        assert str(script.goto(line, len(name), follow_imports=True)[0].module_path).endswith(home)


@pytest.fixture
def ask(project):
    """Sends a message to pyright's language server, and gives its answer."""
    pytest.importorskip("pyright")
    command = [sys.executable, "-m", "pyright.langserver", "--stdio"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=project, env=PYRIGHT)

    def send(method, is_request=True, **params):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params} | ({"id": 0} if is_request else {}))
        server.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        server.stdin.flush()
        while is_request:
            length, _ = int(server.stdout.readline().split()[1]), server.stdout.readline()
            if "method" not in (message := json.loads(server.stdout.read(length))):
                return message["result"]

    folders = [{"uri": project.as_uri(), "name": "project"}]
    send("initialize", processId=os.getpid(), capabilities={}, workspaceFolders=folders)
    send("initialized", is_request=False)
    yield send
    server.communicate(timeout=60)


def test_pyrights_server(project, ask):
    for package in ("tilec.", ""):
        file = {"uri": (project / f"{package}uses.py").as_uri()}
        ask("textDocument/didOpen", False, textDocument=file | {"version": 1, "text": uses(package)})
        for line, (name, hover, home) in enumerate(NAMES, 1):
            place = {"textDocument": file, "position": {"line": line, "character": len(name) - 1}}
            choices = ask("textDocument/completion", **place)["items"]
            assert name.partition(".")[2] in [choice["label"] for choice in choices]
            text = ask("textDocument/hover", **place)["contents"]["value"]
            assert all(part in text for part in hover), text
            assert ask("textDocument/definition", **place)[0]["uri"].endswith(home)


def test_the_samples_and_the_stubs_type_check_and_mistakes_do_not(project):
    pytest.importorskip("pyright")
    (wrong := project / "wrong.py").write_text(
        "import warp as wp, tilelang.language as T\n"
        "def fine(x: wp.array2d[wp.vec3], y: wp.array[float], n: wp.int32 = 0) -> None:\n"
        "    i, j = wp.tid()\n"
        "    x[i, j] = wp.vec3(y[i]) * 2.0\n"
        "    fine(wp.zeros((1, 1)), wp.array([1.0]), 3)\n"
        "wp.tile_lod\n"
        "T.gemm(1, 2, 3, transposeB=True)\n"
        "wp.sin(1.0, 2.0)\n"
    )
    has_kernels = re.compile(r"^import (warp|tilelang)", re.MULTILINE).search
    copies = shutil.copytree(ROOT / "samples", project / "samples")
    samples = [path for path in copies.rglob("*.py") if has_kernels(path.read_text())]
    files = [wrong, *samples, *(ROOT / "tilec").rglob("*.pyi")]
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, "-p", project, *files]
    report = json.loads(subprocess.run(command, env=PYRIGHT, capture_output=True).stdout)
    errors = [found for found in report["generalDiagnostics"] if found["severity"] == "error"]
    assert [(error["file"], error["range"]["start"]["line"]) for error in errors] == [
        (str(wrong), line) for line in (5, 6, 7)
    ], errors
    assert len(samples) >= 8 and report["summary"]["filesAnalyzed"] >= len(files)
