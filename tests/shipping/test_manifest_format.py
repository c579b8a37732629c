"""The manifest is a promise: to other programs that read it, and to packages that were built long ago."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from shipping import ROOT, run

from tilec.runtime import Array, Package
from tilec.runtime.manifest.formats import FORMAT
from tilec.toolchain.nvrtc import compile_cuda
from tilec.toolchain.paths import HEADERS

KEPT = Path(__file__).with_name("format_1")


def test_manifests_fit_the_schema(shipped_folder):
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads((ROOT / "docs" / "manifest.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for folder in (shipped_folder, KEPT):
        validator.validate(json.loads(json.dumps(Package(folder).manifest)))
        validator.validate(manifest := json.loads((folder / "manifest.json").read_text()))
    manifest["kernels"][0]["variants"][0]["requires"].append(["==", ["**", 2, 3], 8])
    assert not validator.is_valid(manifest)


def test_the_schema_names_every_key_that_is_written(shipped_folder):
    def close(node):
        return {"additionalProperties": False, **node} if "properties" in node else node

    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads((ROOT / "docs" / "manifest.schema.json").read_text(), object_hook=close)
    jsonschema.validate(json.loads((shipped_folder / "manifest.json").read_text()), schema)


def restored(kept, tmp_path, device):
    """Only its source and manifest are kept, so it is given today's headers and, for a GPU, is compiled again."""
    folder = Path(shutil.copytree(kept, tmp_path / "kept"))
    shutil.copytree(HEADERS, folder / "include")
    for source in () if device.is_emulator else folder.glob("*.cu"):
        binary = compile_cuda(source.read_text(), source.name, "sm_80")
        source.with_suffix(".ptx").write_text(binary.ptx)
        source.with_suffix(".cubin").write_bytes(binary.cubin)
    return folder


def test_a_recording_of_format_1_still_serves_its_program(tmp_path, device):
    folder = restored(KEPT.with_name("recording_1"), tmp_path, device)
    command = [sys.executable, "-m", "tilec", "run", folder / "app.py"]
    app = subprocess.run(command, env=os.environ | {"TILEC_PREBUILT": str(folder)}, capture_output=True, text=True)
    assert app.stdout == "[72.0, 968.0] [12.0, 44.0]\n", app.stderr


def test_a_package_of_format_1_still_runs(tmp_path, device):
    package = Package(restored(KEPT, tmp_path, device))

    x, y, x_grad, seed = (Array.from_numpy(device, np.float32(row)) for row in ([1, 2, 3], [0] * 3, [0] * 3, [1] * 3))
    mirrored = package.kernel("mirrored")(x, 10)
    assert (mirrored.numpy() if isinstance(mirrored, Array) else mirrored).tolist() == [1, 2, 3, 13, 12, 11]
    package.kernel("square")(x, y, dim=3)
    package.kernel("square").backward(x, y, dim=3, grads={"x": x_grad, "y": seed})
    assert (y.numpy().tolist(), x_grad.numpy().tolist()) == ([1, 4, 9], [2, 4, 6])
    with pytest.raises(ValueError, match=r"the gradient of `x` has shape \(6,\), but must have \(3,\)"):
        package.kernel("square").backward(x, y, dim=3, grads={"x": Array.from_numpy(device, np.zeros(6, np.float32))})
    with pytest.raises(ValueError, match="`y` overlaps `x`, so it overwrote"):
        package.kernel("square").backward(x, x, dim=3, grads={"x": x_grad, "y": seed})


@pytest.mark.parametrize("name", ["format_1", "recording_1"])
def test_the_migration_keeps_all_that_format_1_says(name):
    def is_kept(old, new):
        if isinstance(old, dict):
            return all(is_kept(value, new[key]) for key, value in old.items())
        if isinstance(old, list) and old[:1] == ["disjoint"]:
            return new == ["apart", [[old[1]], [old[2]]], [old[1]]]
        return len(old) == len(new) and all(map(is_kept, old, new)) if isinstance(old, list) else old == new

    old, new = json.loads((KEPT.with_name(name) / "manifest.json").read_text()), Package(KEPT.with_name(name)).manifest
    assert (old.pop("format"), new["format"]) == (1, FORMAT) and is_kept(old, new)


def test_the_report_reads_format_1_and_refuses_a_later_one(tmp_path):
    assert "mirrored" in run("-m", "tilec", "report", KEPT)
    (tmp_path / "manifest.json").write_text(json.dumps({"format": FORMAT + 1}))
    assert f"format {FORMAT + 1}, and this release reads up to" in run("-m", "tilec", "report", tmp_path, status=1)
