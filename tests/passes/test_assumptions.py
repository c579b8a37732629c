"""The steps of canonicalize/ that read what a call promises. tests/kernels/test_variants.py runs their results."""

from dataclasses import replace

import pytest
from goldens import BLOCK, golden, kernel_of, remarks

from tilec import ir
from tilec.canonicalize.aliases import merge_identical_arrays, stage_overlapping_copies
from tilec.canonicalize.assumptions import FALLBACK, Assumptions
from tilec.canonicalize.simplify import simplify
from tilec.canonicalize.specialise import specialise

X, R, Y = (ir.global_buffer(name, ir.f32, (None, None)) for name in "xry")
SPECIALISED = Assumptions.specialised(ir.Program("k", "warp", tuple(map(ir.ArrayParam, (X, R, Y))), ()))


def but(name, **changes):
    return SPECIALISED.with_arrays([replace(SPECIALISED.of(name), **changes)])


def adding():
    build = ir.Builder()
    with build.parallel((256,)) as (i,):
        build.store(Y[BLOCK, i], X[BLOCK, i].load() + R[BLOCK, i].load())
    return kernel_of(build)


def buffers(kernel):
    described = (
        f"{array.name}: {ir.show(array.strides[-1])} {array.strides[0].dtype}, {array.alignment}, {array.alias_group}"
        for array in ir.find(kernel.body, ir.Buffer)
    )
    return sorted(set(described))


def requires(kernel):
    return [ir.show(condition) for condition in kernel.requires]


def test_the_specialised_variant_requires_what_its_buffers_say():
    kernel = specialise(adding(), SPECIALISED)
    assert buffers(kernel) == ["r: 1 int32, 16, 2", "x: 1 int32, 16, 1", "y: 1 int32, 16, 3"]
    assert [condition for condition in requires(kernel) if "[x]" in condition or "x_" in condition] == [
        "x_stride1 == 1",
        "query(name='span', buffers=[x], dtype=int64) < 2147483648",
        "(query(name='address', buffers=[x], dtype=int64) % 16) == 0",
        "(x_stride0 % 4) == 0",
        "(x_shape1 % 4) == 0",
        "apart(groups=[[x], [r], [y]], written=[y])",
    ]
    assert not remarks(kernel)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"alignment": 8}, "r: 1 int32, 8, 2"),
        ({"alignment": 4}, "r: 1 int32, 0, 2"),
        ({"index": ir.i64}, "r: 1 int64, 16, 2"),
        ({"unit_axis": 0, "alignment": 0}, "r: r_stride1 int32, 0, 2"),
    ],
)
def test_a_weaker_promise_changes_only_its_own_array(changes, expected):
    assert buffers(specialise(adding(), but("r", **changes))) == [expected, "x: 1 int32, 16, 1", "y: 1 int32, 16, 3"]


def test_the_fallback_requires_nothing_and_says_what_it_is_for():
    kernel = specialise(adding(), FALLBACK)
    assert buffers(kernel) == [f"{name}: {name}_stride1 int64, 0, 0" for name in "rxy"]
    assert not kernel.requires and "this is the fallback" in remarks(kernel)[0]


def test_an_array_that_is_read_by_elements_need_not_be_aligned():
    build = ir.Builder()
    build.store(Y[BLOCK, ir.THREAD], X[BLOCK, ir.THREAD].load())
    assert not any("address" in condition for condition in requires(specialise(kernel_of(build), SPECIALISED)))


def test_only_a_copy_within_an_alias_group_is_staged():
    build = ir.Builder()
    for source in (X, R):
        build.copy(source.window((BLOCK, 0), (64,)), Y.window((BLOCK, 0), (64,)))
    in_place = but("y", alias_group=1)
    kernel = stage_overlapping_copies(specialise(kernel_of(build), in_place), in_place)
    golden(kernel, """
        alloc staged: fragment float32[64]
        copy src=x[block, _0]:64?, dst=staged
        copy src=staged, dst=y[block, _0]:64?
        copy src=r[block, _0]:64?, dst=y[block, _0]:64?
    """)  # fmt: skip
    assert remarks(kernel) == ["this variant is for calls in place, where `x` and `y` may overlap"]


@pytest.mark.parametrize(("same_as", "read"), [("x", "y"), ("", "x")])
def test_only_the_very_same_view_becomes_one_buffer(same_as, read):
    in_place = but("y", alias_group=1, same_as=same_as)
    kernel = merge_identical_arrays(specialise(adding(), in_place), in_place)
    golden(kernel, f"""
        parallel i in 256
          y[block, i]? = {read}[block, i]? + r[block, i]?
    """)  # fmt: skip
    assert any("x_shape0" in condition and "y_shape0" in condition for condition in requires(kernel)) == bool(same_as)


def test_a_load_is_not_folded_past_a_store():
    build = ir.Builder()
    build.alloc("unused", ir.f32, (64,), ir.Scope.FRAGMENT)
    early, late = build.let(X[0, 0].load()), build.let(X[0, (ir.THREAD * 4 + 3) // 4].load())
    build.store(X[0, 0], late)
    build.store(X[0, 1], early)
    golden(simplify(kernel_of(build), SPECIALISED), """
        let %0 = x[0, 0]?
        x[0, 0]? = x[0, thread]?
        x[0, 1]? = %0
    """)  # fmt: skip


@pytest.mark.parametrize(
    ("assumptions", "index", "required"),
    [
        (SPECIALISED, "block * 64 + thread", ["(int64(blocks) * 64 - 1) < 2147483648"]),
        (FALLBACK, "wrap(block * 64) + thread", []),
    ],
)
def test_an_offset_is_plain_only_where_it_is_required_to_fit(assumptions, index, required):
    build = ir.Builder()
    build.store(Y[0, BLOCK * 64 + ir.THREAD], 1.0)
    kernel = simplify(kernel_of(build, grid=(ir.Var("blocks"),)), assumptions)
    golden(kernel, f"y[0, {index}]? = 1.0")
    assert requires(kernel) == required
