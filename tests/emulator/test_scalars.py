"""Casts and integer maths against outside references. The recordings show that a GPU gives the same."""

import ml_dtypes
import numpy as np
import pytest
from machines import Emulator

MAP = """
#include "tilec.cuh"
using namespace tc;
extern "C" __global__ void map(const {}* in, {}* out, int count) {{
  for (int i = threadIdx.x; i < count; i += 32) {{ const auto x = in[i]; out[i] = {}; }}
}}
"""
NARROW = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
NAMES = {np.dtype(dtype): name for name, dtype in NARROW.items()}
NAMES |= {np.dtype(code): name for code, name in {"f4": "float", "f8": "double", "i4": "int", "i8": "i64"}.items()}


def mapped(expression, values, dtype):
    out = np.zeros(len(values), dtype)
    Emulator().run(MAP.format(NAMES[values.dtype], NAMES[out.dtype], expression), "map", [values, out, len(values)])
    return out


@pytest.mark.parametrize("name", NARROW)
def test_narrow_floats_convert_as_ml_dtypes_does(name):
    dtype = np.dtype(NARROW[name])
    every_value = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    ties = (np.arange(2**20, dtype=np.uint32) << 12)[:, None] + np.array([0, 1, 2**32 - 1], np.uint32)
    floats = ties.ravel().view(np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(mapped("cast<float>(x)", every_value, "f4"), every_value.astype("f4"))
        expected = (np.clip(floats, -448, 448) if name == "e4m3" else floats).astype(dtype)  # e4m3 saturates
        np.testing.assert_array_equal(mapped(f"cast<{name}>(x)", floats, dtype).astype("f4"), expected.astype("f4"))


def test_a_wide_number_is_rounded_only_once():
    above_a_tie = np.array([2**60 + 2**52 + 1, -(2**30 + 2**22 + 1)])
    assert mapped("cast<i64>(cast<bf16>(x))", above_a_tie, "i8").tolist() == [2**60 + 2**53, -(2**30 + 2**23)]
    assert mapped("cast<f16>(x)", np.array([1 + 2.0**-11 + 2.0**-40]), "f2").tolist() == [1 + 2.0**-10]


def test_floats_saturate_into_integers():
    values = np.array([3e9, -3e9, np.nan, -1.9, 300], np.float32)
    assert mapped("cast<int>(x)", values, "i4").tolist() == [2**31 - 1, -(2**31), 0, -1, 300]
    assert mapped("cast<u8>(x)", values, "i4").tolist() == [255, 0, 0, 0, 255]


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("floordiv(x, 4) * 100 + floormod(x, -4)", lambda x: x // 4 * 100 + x % -4),
        ("tc::div(x, 4) * 100 + rem(x, -4)", lambda x: int(x / 4) * 100 + x - int(x / 4) * 4),
        ("shl(3, x) + shr(-99, x)", lambda x: (3 << x) + (-99 >> x) if 0 <= x < 32 else -1),
        ("x > 9 ? 0 : tc::pow(-3, x)", lambda x: 0 if x > 9 else int((-3) ** x)),
        ("popcount(i8(x)) * 100 + clz(u16(x))", lambda x: (x % 256).bit_count() * 100 + 16 - (x % 65536).bit_length()),
    ],
)
def test_integer_maths_matches_python(expression, reference):
    values = [*range(-9, 10), 32, 33]
    assert mapped(expression, np.array(values, np.int32), "i4").tolist() == [reference(x) for x in values]


def test_integer_division_never_traps():
    results = mapped("tc::div(int(0x80000000), x) + rem(int(0x80000000), x)", np.array([-1, 0], np.int32), "i4")
    assert results[0] == -(2**31)
