"""The emulator must do what a real GPU did. record.py made recordings.json; run it again after changing a probe."""

import json
from pathlib import Path

import pytest
from machines import Card, Emulator
from probing import PROBES

RECORDED = json.loads(Path(__file__).with_name("recordings.json").read_text())["probes"]


def assert_as_recorded(name, machine):
    probe = PROBES[name]
    expected = pytest.approx(RECORDED[name], rel=probe.tolerance) if probe.tolerance else RECORDED[name]
    assert probe.summary(probe.result(machine)) == expected


@pytest.mark.parametrize("name", PROBES)
def test_the_emulator_does_as_the_gpu_did(name):
    assert_as_recorded(name, Emulator())


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name, probe in PROBES.items() if not probe.risky])
def test_this_gpu_does_as_that_one_did(name):
    card = Card()
    if card.gpu.arch != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    assert_as_recorded(name, card)
