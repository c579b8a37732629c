"""Expressions, and the rounding of scalars."""

import ml_dtypes
import numpy as np
import pytest

from tilec.runtime.dtypes import FLOAT_ENCODERS
from tilec.runtime.manifest.expressions import INFIX, Placement, Scope, Slot, fold, to_function
from tilec.runtime.manifest.overlap import Footprint


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_narrow_floats_round_as_numpy_does(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    bits = f"u{dtype.itemsize}"
    exact = np.arange(256**dtype.itemsize).astype(bits).view(dtype).astype(np.float64)
    exact = np.sort(exact[np.isfinite(exact)])
    gaps = np.diff(exact, append=2 * exact[-1] - exact[-2])
    values = np.concatenate([exact + gaps * part for part in (0, 0.25, 0.5, 0.75)] + [[np.inf, -np.inf, 1e38, -0.0]])
    assert [FLOAT_ENCODERS[name](value) for value in values.tolist()] == values.astype(dtype).view(bits).tolist()
    assert np.isnan(np.array(FLOAT_ENCODERS[name](np.nan), bits).view(dtype))


@pytest.mark.parametrize(
    ("expression", "python"),
    [
        *(([name, ["-", "a", 9], "b"], f"(a - 9) {name} b") for name in [*INFIX, "and", "or"]),
        (["min", "a", ["max", "b", ["sm_count"]]], "min(a, max(b, 3))"),
        (["if", ["not", "a"], "b", ["//", 7, "a"]], "b if not a else 7 // a"),
        (["if", "b", 1, ["//", 7, "a"]], "1"),
    ],
)
def test_an_expression_means_the_same_whichever_symbols_are_known(expression, python):
    for a, b in [(0, 2), (9, 1), (11, 2)]:
        for symbols in [(a, b), (a, Slot(1)), (Slot(0), b), (Slot(0), Slot(1))]:
            folded = fold(expression, Scope(3, dict(zip("ab", symbols, strict=True))))
            assert to_function(folded)([a, b]) == eval(python)


def test_apart_counts_bytes_at_both_ends():
    x, y = Placement(1000, Footprint(((3, -4),), 4)), Placement(Slot(0), Footprint(((3, 2),), 2))
    scope = Scope(1, arrays={"x": x, "y": y})
    is_apart = to_function(fold(["apart", [["x"], ["y"]], ["x"]], scope))
    assert [address for address in range(900, 1100) if not is_apart([address])] == list(range(987, 1004))
    assert fold(["span", "x"], scope) == 3
