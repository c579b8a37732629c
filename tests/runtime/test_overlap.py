"""Arrays that are called apart share no byte, and the usual ways to interleave are recognised."""

import itertools
import json

import numpy as np
import pytest
from handmade import array, launch, pointer, variant

from tilec.build.loaders.c_functions import LaunchFunction
from tilec.runtime.manifest import overlap
from tilec.runtime.manifest.checks import with_checks
from tilec.runtime.manifest.expressions import Placement, Scope, Slot, fold, to_function
from tilec.runtime.manifest.overlap import Footprint, are_apart


def footprint(x):
    return Footprint(tuple(zip(x.shape, x.strides, strict=True)), x.itemsize)


def apart(first, second):
    return are_apart(footprint(first), footprint(second), second.ctypes.data - first.ctypes.data)


def all_apart(arrays, groups, written):
    """The manifest's condition, for arrays that are named by their positions."""
    scope = Scope(1, arrays={index: Placement(Slot(index), footprint(x)) for index, x in enumerate(arrays)})
    return to_function(fold(["apart", groups, written], scope))([x.ctypes.data for x in arrays])


def test_views_that_share_memory_are_never_apart(rng):
    x = np.zeros((6, 8, 4), np.int16)

    def view():
        steps = rng.choice([1, 2, 3, -1, -2], 3)
        part = x[tuple(slice(*sorted(rng.integers(0, n + 1, 2))) for n in x.shape)]
        return part[tuple(slice(None, None, step) for step in steps)].transpose(rng.permutation(3))

    pairs = [(view(), view()) for _ in range(3000)]
    shared = [pair for pair in pairs if np.shares_memory(*pair)]
    assert len(shared) > 20 and not any(apart(*pair) for pair in shared)


def test_columns_and_alternate_elements_are_apart():
    x = np.zeros((6, 8), np.float32)
    assert apart(x[:, :3], x[::-1, 3:]) and apart(x[:, 5], x[1:, 4]) and apart(x[0, ::2], x[0, 1::4])


@pytest.mark.parametrize(("count", "written_count"), [(3, 1), (6, 4), (12, 7)])
def test_one_sort_finds_what_testing_every_pair_does(rng, count, written_count):
    memory, written, answers = np.zeros((3 * count**2, 8), np.int16), list(range(written_count)), []
    for _ in range(200):
        corners = rng.integers(0, memory.shape, (count, 2))
        arrays = [memory[row : row + rng.integers(9), column : column + 3][::-1] for row, column in corners]
        group_of = rng.integers(0, count, count).tolist()
        groups = [[index for index in range(count) if group_of[index] == group] for group in set(group_of)]
        pairs = [(a, b) for a, b in itertools.product(written, range(count)) if group_of[a] != group_of[b]]
        answers.append(all(apart(arrays[a], arrays[b]) for a, b in pairs))
        assert all_apart(arrays, groups, written) == answers[-1]
    assert 10 < sum(answers) < 190


def test_only_spans_that_meet_get_the_strided_test(monkeypatch):
    tested, memory = [], np.zeros((50, 4, 2), np.float32)
    monkeypatch.setattr(overlap, "are_apart", lambda *arguments: tested.append(arguments) or are_apart(*arguments))
    arrays = [*memory[2:], *memory[0].T]
    assert all_apart(arrays, [[index] for index in range(50)], list(range(50))) and len(tested) == 1


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_checks_and_their_c_grow_with_the_number_of_arrays(direction):
    def sizes(count):
        names = [f"a{index:03}" for index in range(count)]
        params = [array(name, ["n"], ["step"], written=index % 2 == 0) for index, name in enumerate(names)]
        requires = [["apart", [[name] for name in names], names[::2]]]
        entry = variant(launch("many", "n", *map(pointer, names)), requires=requires, direction=direction)
        entry["launches"][0]["starts_early"] = False
        kernel = with_checks({"name": "many", "params": params, "variants": [{**entry, "arch": "sm_80"}]})
        return np.array([len(json.dumps(kernel)), len("".join(LaunchFunction(kernel, direction, str, 12).body()))])

    assert all(sizes(100) < 2.2 * sizes(50))
