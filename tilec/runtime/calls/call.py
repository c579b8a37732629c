"""One checked call, as whoever chooses or compiles its variant sees it.

A call notes what it was asked. The variant is then kept only for later calls that would not have answered better:

    call.alignment("x", 16)      4                       kept while  x % 8 != 0
    call.alias_groups(["y"])     [["x", "y"], ["r"]]     kept while  x overlaps y
    call.holds(["<", "n", 64])   False                   kept while  not n < 64
    call.bucket("n", bucket_of)  range(97, 129)          kept while  97 <= n <= 128

A call that would have answered worse fails some `requires` that this one accepted, if the answer mattered. So the best
answers need no note of their own, and a call gets the same variant whichever calls came before it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ..arrays.views import Layout
from ..manifest.entries import Entry
from ..manifest.expressions import Expression, Scope, all_of, fold, is_known, pair_apart, to_function
from ..manifest.overlap import Region, overlapping_pairs
from .binding import Binding


class Call:
    def __init__(self, binding: Binding, values: list[Any]) -> None:
        self.device, self.direction, self.dim = binding.device, binding.direction, binding.dim
        self.rank = None if binding.dim is None else len(binding.dim)
        self.layouts: Mapping[str, Layout] = binding.layouts  # of the arguments, outputs and gradients
        self.guards: dict[str, Expression] = {}  # each one folded, by its text
        self._binding, self._scope, self._values = binding, binding.scope, values

    def value(self, expression: Expression) -> Any:
        """Of any expression of the manifest, such as a scalar's symbol or an array's address."""
        value = self._evaluate(expression)
        self._note(["==", expression, value])
        return value

    def bucket(self, expression: Expression, bucket_of: Callable[[int], range]) -> range:
        """The range that an integer lies in."""
        bucket = bucket_of(self._evaluate(expression))
        self._note(["within", expression, bucket[0], bucket[-1]])
        return bucket

    def holds(self, condition: Expression) -> bool:
        holds = bool(self._evaluate(condition))
        self._note(condition if holds else ["not", condition])
        return holds

    def accepts(self, variant: Entry) -> bool:
        """Whether a variant's `requires` hold, those of its workspaces too."""
        requires, scope = all_of(variant["requires"]), self._binding.before_allocating(variant["workspaces"])
        if accepts := bool(self._evaluate(requires, scope)):
            self.guards |= {str(condition): fold(condition, scope) for condition in variant["requires"]}
        else:
            self.guards[f"not {requires}"] = fold(["not", requires], scope)
        return accepts

    def alignment(self, name: str, most: int) -> int:
        """The greatest power of two, up to `most`, that divides an array's address."""
        address = self._evaluate(["address", name]) | most
        if (alignment := address & -address) < most:
            self._note(["!=", ["%", ["address", name], 2 * alignment], 0])
        return int(alignment)

    def alias_groups(self, written: Collection[str]) -> Sequence[Sequence[str]]:
        """The arrays, in the smallest groups for which `["apart", groups, written]` holds."""
        arrays, names = self._scope.arrays, list(self._scope.arrays)
        regions = [Region.of(name, arrays[name].footprint, group, name in written) for group, name in enumerate(names)]
        groups = {name: [name] for name in names}
        for first, second in overlapping_pairs(regions, [self._evaluate(["address", name]) for name in names]):
            if groups[first] is not groups[second]:
                joined = sorted(groups[first] + groups[second], key=names.index)
                groups |= dict.fromkeys(joined, joined)
                self._note(["not", pair_apart(first, second)])
        return [group for name, group in groups.items() if name == group[0]]

    def _evaluate(self, expression: Expression, scope: Scope | None = None) -> Any:
        folded = fold(expression, scope or self._scope)
        return folded if is_known(folded) else to_function(folded)(self._values)

    def _note(self, guard: Expression) -> None:
        self.guards[str(guard)] = fold(guard, self._scope)
