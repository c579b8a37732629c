"""What is proved about an index must hold for every value that its variables can take."""

import numpy as np
import pytest

from tilec import ir
from tilec.analysis.boxes import box_of, is_whole, vector_width
from tilec.analysis.ranges import Facts, evaluate

I, J, K = VARIABLES = ir.Var("i"), ir.Var("j"), ir.Var("k")  # noqa: E741
EXTENTS = 4, 8, 13
FACTS = Facts().within(VARIABLES, EXTENTS)
EVERYWHERE = dict(zip(VARIABLES, np.indices(EXTENTS), strict=True))


def random_index(rng, depth):
    if depth == 0:
        return VARIABLES[rng.integers(3)] if rng.random() < 0.8 else ir.const(int(rng.integers(-9, 10)))
    name = rng.choice(["add", "add", "sub", "mul", "floordiv", "floormod", "div", "rem", "min", "max", "bitand"])
    is_by_constant = name in ("mul", "floordiv", "floormod", "div", "rem")
    right = int(rng.choice([2, 3, 4, 8, 12, 32])) if is_by_constant else random_index(rng, depth - 1)
    return ir.call(name, random_index(rng, depth - 1), right)


@pytest.mark.parametrize("seed", range(4))
def test_proofs_hold_for_every_value(seed):
    rng = np.random.default_rng(seed)
    for _ in range(250):
        index = random_index(rng, 4)
        values, (low, high) = evaluate(index, EVERYWHERE), FACTS.bounds(index)
        assert low <= values.min() and values.max() <= high, index
        assert (values % FACTS.divisor(index) == 0).all(), index
        for expr in (index, index < K, ir.call("eq", index, J)):
            assert (evaluate(FACTS.simplify(expr), EVERYWHERE) == evaluate(expr, EVERYWHERE)).all(), expr


@pytest.mark.parametrize(
    ("index", "simple"),
    [
        ((K * 64 + I * 8 + J) // 8, "k * 8 + i"),
        ((K * 64 + I * 8 + J) % 8, "j"),
        ((I * 8 + J) // 16, "i // 2"),
        (K // 3 * 3 + K % 3, "k"),
        (K // 6 * 6 + K // 2 % 3 * 2 + K % 2, "k"),
        (I * 8 + J < 32, "True"),
        (I * 8 + J < 31, "(i * 8 + j) < 31"),
    ],
)
def test_digits_come_apart_and_together(index, simple):
    assert str(FACTS.simplify(index)) == simple


def test_a_value_that_may_wrap_has_no_bounds_of_its_own():
    cautious = Facts(wrapping=True).within(VARIABLES, EXTENTS)
    assert cautious.bounds(K * 1_000_000_007 // 16)[0] < 0 == cautious.bounds(K * 1000 // 16)[0]


def test_views_compose_into_boxes():
    tile = ir.Buffer("tile", ir.f32, (3, 16, 32), ir.Scope.SHARED)
    window = tile.window((I, 8, J * 4), (8, 4))
    assert box_of(window.T, FACTS) == ((I, ir.const(8), J * 4), (2, 1))
    assert box_of(window.reshape((32,)), FACTS) is None
    assert is_whole(tile.whole().reshape((48, 32)).reshape((3, 1, 16, 32)), FACTS)
    assert not is_whole(tile.whole().permute((0, 2, 1)), FACTS)


@pytest.mark.parametrize(("start", "columns", "width"), [(J * 4, 32, 4), (J * 2, 32, 2), (J, 32, 1), (J * 4, 30, 2)])
def test_a_vector_needs_its_start_and_its_row_aligned(start, columns, width):
    tile, along = ir.Buffer("tile", ir.f32, (4, columns), ir.Scope.SHARED), ir.Var("along")
    assert vector_width(tile[I, start + along], along, 8, FACTS) == width
    assert vector_width(tile[along, start], along, 8, FACTS) == 1
