"""A recording finds a backward kernel by its forward one, and those of release 0.1.0 by the keys that it gave them."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from recording_1_programs import FLAT, KERNELS, guarded

import tilec.warp as wp
from tilec import ir
from tilec.autodiff import differentiate
from tilec.build.exports import ExportOptions
from tilec.build.fingerprint import fingerprint, first_fingerprint
from tilec.build.old_recordings import find_in_old
from tilec.runtime import Package
from tilec.warp.lowering.programs import Form

HERE = Path(__file__).parent


def programs(name):
    kernel, options = KERNELS[name]
    return list(kernel.__tilec_programs__(ExportOptions(backward=True, **options)))


@pytest.mark.parametrize("name", KERNELS)
def test_the_keys_of_the_first_release_are_still_found(name):
    recorded = json.loads((HERE / "recording_1_programs.json").read_text())
    kernels = {key: key for keys in recorded.values() for key in keys}
    assert [find_in_old(program, kernels) for program in programs(name)] == recorded[name]


def test_a_backward_key_ignores_what_autodiff_emits():
    _, backward = programs("running")
    assert backward.workspaces and not backward.derivation.plain().workspaces
    assert fingerprint(backward) == fingerprint(backward.replace(kernels=(), workspaces=()))


def test_a_backward_key_follows_constants_written_gradients_and_options():
    forward, _ = programs("product")
    found = [programs(name)[1] for name in KERNELS] + [forward, differentiate(forward, ["a", "c"])]
    assert len(set(map(fingerprint, found))) == len(found)


def test_the_key_of_a_kernel_that_checks_agreement_ignores_its_place(tmp_path):
    (forward,) = guarded.__tilec_programs__(ExportOptions(**FLAT))
    assert "recording_1_programs.py" in ir.find(forward, ir.Print)[0].format
    (tmp_path / "moved.py").write_text("\n" + (HERE / "recording_1_programs.py").read_text())
    (moved,) = runpy.run_path(str(tmp_path / "moved.py"))["guarded"].__tilec_programs__(ExportOptions(**FLAT))
    assert fingerprint(moved) == fingerprint(forward) and first_fingerprint(moved) != first_fingerprint(forward)


def test_a_backward_pass_whose_rules_have_changed_is_not_taken_for_its_namesake():
    @wp.kernel
    def square(x: wp.array[float], y: wp.array[float]):
        i = wp.tid()
        y[i] = x[i] * x[i]

    forward = square.compiled(Form(256, 1, tiled=False, trusted=True, partial=True)).program
    backward = differentiate(forward)
    changed = backward.replace(derivation=replace(backward.derivation, plain=lambda: backward.replace(kernels=())))
    kernels = {kernel["fingerprint"]: kernel for kernel in Package(HERE / "recording_1").manifest["kernels"]}
    found = find_in_old(backward, kernels)
    assert found["name"] == "square_gradient"
    assert find_in_old(changed, kernels) is None
    assert find_in_old(differentiate(forward, ["y"]), kernels) is None
