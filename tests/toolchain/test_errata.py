import itertools
import struct

import pytest

import tilec.warp as wp
from tilec.toolchain import errata


def test_only_a_clamp_that_sets_a_predicate_is_miscompiled_and_only_by_older_releases():
    with_predicate, without = (struct.pack("<2Q", 0x304007848, word) for word in (0x44FE40003801100, 0xFE40003FE1100))
    assert errata.is_miscompiled(without + with_predicate, (13, 0))
    assert not errata.is_miscompiled(without, (13, 0))
    assert not errata.is_miscompiled(with_predicate, errata.MENDED_IN)


@pytest.mark.parametrize("bound", ["constant", "first", "second"])
def test_a_clamped_integer_equals_its_bound(bound):
    @wp.kernel
    def compare(pairs: wp.array[wp.vec2i], out: wp.array[int]):
        x, y = pairs[wp.tid()]
        limit = 3 if wp.static(bound == "constant") else y
        clamped = wp.max(wp.min(x, limit), 0)
        if clamped != (x if wp.static(bound == "first") else limit):
            for _ in range(out[wp.tid()]):  # so that it is a branch
                wp.atomic_add(out, wp.tid(), clamped + 1)

    pairs = [(x, 3 if bound == "constant" else y) for x, y in itertools.product([-2, 0, 1, 3, 7], repeat=2)]
    wp.launch(compare, len(pairs), [wp.array(pairs, dtype=wp.vec2i), out := wp.ones(len(pairs), dtype=int)])
    clamps = [(max(min(x, y), 0), x if bound == "first" else y) for x, y in pairs]
    assert out.numpy().tolist() == [1 if clamped == other else clamped + 2 for clamped, other in clamps]
