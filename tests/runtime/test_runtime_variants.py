"""A variant that is derived from a call serves just the calls that it is best for."""

import functools

import numpy as np
import pytest

from tilec.runtime import Array, Kernel, Package, Variant
from tilec.runtime.calls import plan


class Deriving:
    """Gives `scale` a variant for each answer of `ask`, which writes that answer's number to `out`."""

    def __init__(self, folder, device, ask):
        package = Package(folder)
        entry = next(entry for entry in package.manifest["kernels"] if entry["name"] == "scale")
        (self._fallback,), self._ask, self.asked = package.variants(entry, device, "forward", None), ask, 0
        form = functools.partial(package.form, entry)
        self._kernel = Kernel("scale", entry["params"], form, self._variants, lambda place: device)
        self._memory = Array.from_numpy(device, np.zeros(64, np.float32))

    def _variants(self, call):
        self.asked += 1
        tag, requires = self._ask(call)
        (launch,) = self._fallback.entry["launches"]
        arguments = [*launch["arguments"][:-2], *({"type": "float32", "value": value} for value in (0, tag))]
        changes = {"requires": requires, "launches": [{**launch, "arguments": arguments}]}
        yield Variant({**self._fallback.entry, **changes}, self._fallback.codes)

    def tag(self, x_start, out_start=32, factor=0):
        memory = self._memory
        x, out = (Array(memory.device, memory.address + int(4 * at), "float32", [8]) for at in (x_start, out_start))
        self._kernel(x, out, factor)
        return out.numpy()[0]


@pytest.fixture
def deriving(package_folder, device):
    return functools.partial(Deriving, package_folder, device)


def by_alignment(call):
    alignment = call.alignment("x", 16)
    return alignment, [["==", ["%", ["address", "x"], alignment], 0]]


@pytest.mark.parametrize("starts", [[1, 2, 0], [0, 2, 1], [2, 1, 0]])
def test_each_alignment_gets_its_own_variant_in_any_order(deriving, starts):
    kernel, alignments = deriving(by_alignment), [16, 4, 8]
    for start in [*starts, *(start + 4 for start in starts)]:
        assert kernel.tag(start) == alignments[start % 4]
    assert kernel.asked == 3


def test_a_call_on_separate_arrays_is_not_served_as_one_in_place(deriving):
    def by_aliasing(call):
        groups = call.alias_groups(["out"])
        return len(groups), [["apart", groups, ["out"]]]

    kernel = deriving(by_aliasing)
    assert [kernel.tag(start) for start in (32, 0, 32, 24, 32, 40)] == [1, 2, 1, 2, 1, 2]
    assert kernel.asked == 2


def test_a_question_about_a_scalar_is_asked_again_when_its_answer_changes(deriving):
    kernel = deriving(lambda call: (1 + call.holds(["<", "factor", 10]), []))
    assert [kernel.tag(0, factor=factor) for factor in (3, 30, 4, 40)] == [2, 1, 2, 1]
    assert kernel.asked == 2


def test_a_variant_that_was_passed_over_is_offered_the_calls_that_it_accepts(deriving):
    aligned = [["==", ["%", ["address", name], 16], 0] for name in ("x", "scratch")]
    entry = {"requires": aligned, "workspaces": [{"name": "scratch", "dtype": "float32", "shape": ["n"]}]}
    kernel = deriving(lambda call: (1, aligned[:1]) if call.accepts(entry) else (2, []))
    assert [kernel.tag(start) for start in (1, 0, 3, 4)] == [2, 1, 2, 1]


def test_a_plan_forgets_its_variants_when_it_has_too_many(deriving, monkeypatch):
    monkeypatch.setattr(plan, "MAX_CANDIDATES", 3)
    kernel = deriving(lambda call: (call.value("factor"), []))
    assert [kernel.tag(0, factor=factor) for factor in (1, 2, 1, 3, 4, 1)] == [1, 2, 1, 3, 4, 1]
    assert kernel.asked == 5


def test_no_variant_is_derived_from_a_call_that_is_refused(deriving):
    kernel = deriving(by_alignment)
    with pytest.raises(ValueError, match="`x` is not aligned"):
        kernel.tag(0.5)
    assert kernel.asked == 0
