"""The parts of `make differential` that need no peer."""

import inspect
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import warp_forms
import warp_listed
import warp_running
from warp_programs import Expressions, random_program
from warp_values import compare, judge

import tilec.warp as wp
from tilec.warp.language.builtins import BUILTINS

GROUPS = ("Operators", "Maths", "Random numbers", "Vectors and matrices", "Quaternions and transforms")
GROUPS += ("Spatial vectors", "Queries", "Bits")
NOT_COMPARABLE = {
    "select": "Warp no longer has it",
    "tile_randi": "its stream depends on the block, which on Warp's CPU back end is one thread",
    "tile_randf": "likewise",
    "transform_expand": "only Warp's host has it",
}


def test_the_programs_call_every_scalar_builtin():
    text = repr([warp_forms.FORMS, warp_forms.DRAWS, warp_forms.STATE, inspect.getsource(Expressions)])
    called = set(re.findall(r"wp\.(?:types\.)?(\w+)\(", text + inspect.getsource(warp_listed)))
    assert {name for name, entry in BUILTINS.entries.items() if entry.group in GROUPS} - called == set(NOT_COMPARABLE)


@pytest.mark.parametrize("difference", warp_forms.DIFFERENCES)
def test_each_difference_is_a_row_of_the_manual(difference):
    manual = (Path(__file__).parents[2] / "docs" / "warp.md").read_text()
    assert manual.partition("## Differences from Warp")[2].count(f"\n| {difference}") == 1


def test_only_steady_results_are_compared():
    runs = np.array([[1.0, 1.0, 1.0, 1.0, np.inf], [1.000001, 1.0, 1.0, 2.0, 1.0]])
    differs, steady = compare(np.array([1.000002, 1.0001, np.nan, 2.0, 0.0]), runs, epsilon=2.0**-23)
    assert differs.tolist() == [False, True, True, False, False]
    assert steady.tolist() == [True, True, True, False, False]


def test_a_wrong_value_differs_and_a_wrong_gradient_is_overruled(tmp_path):
    program = next(each for each in map(random_program, range(100)) if each.has_gradients and each.is_tiled)
    kernel = warp_running.load_kernel(program, "tilec.warp", tmp_path)
    results = warp_running.run(wp, kernel, program, *warp_running.random_data(program))

    def outcome(doubled):
        answer = {name: np.stack([values * (2 if doubled(name) else 1)]) for name, values in results.items()}
        return judge(program, answer, tmp_path, Counter())[0]

    assert outcome(lambda name: False) == "agree"
    assert outcome(lambda name: name.startswith("out")) == "differ"
    assert outcome(lambda name: name.endswith(".grad")) == "overruled"
