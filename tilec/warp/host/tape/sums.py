"""During a backward pass, the gradients of 16-bit arrays are summed in float32, from one launch to the next too."""

from __future__ import annotations

from collections.abc import Iterable

from tilec.warp.host.tape.regions import Region
from tilec.warp.host.tape.spans import SpanMap
from tilec.warp.host.tape.uses import Use, gradients_of


class Sums:
    """A gradient is what its array holds, plus the sums of all the views that reach it."""

    def __init__(self, steps: Iterable[Iterable[Use]]) -> None:
        self._sums: SpanMap[tuple[Region, Region]] = SpanMap()
        self._readers: SpanMap[int] = SpanMap()  # how many steps add to each 16-bit gradient
        for uses in steps:
            read = gradients_of(use.whole for use in uses if use.reads)
            for span in {gradient.span for gradient in read if gradient.span.itemsize < 4}:
                self._readers[span] = (self._readers.get(span) or 0) + 1

    def are_needed(self, gradients: Iterable[Region]) -> bool:
        """Not by a launch that takes only 16-bit seeds, and alone adds to its operands: it does its own sums."""
        return any(
            span.itemsize >= 4 or self._sums.overlapping(span) or sum(self._readers.overlapping(span)) > 1
            for span in (gradient.span for gradient in gradients)
        )

    def target(self, gradient: Region) -> Region:
        """Where to add to a gradient."""
        if gradient.span.itemsize >= 4:
            return gradient
        if (found := self._sums.get(gradient.span)) is None:
            found = self._sums[gradient.span] = gradient, Region.empty(gradient.device, "float32", gradient.span.shape)
            found[1].clear()
        return found[1]

    def gather(self, gradient: Region, uses: Iterable[Use]) -> None:
        """Make the target hold all of the gradient, where a launch is about to take it."""
        if (total := self.target(gradient)) is gradient:
            return
        for use in uses:
            own, wide = gradient.within(use.box), total.within(use.box)
            self._round(entry for entry in self._sums.overlapping(own.span) if entry[1] is not total)
            wide.add(own)
            own.clear()

    def settle(self, gradient: Region) -> None:
        """Make the array itself hold all of the gradient."""
        self._round(self._sums.overlapping(gradient.span))

    def settle_all(self) -> None:
        self._round(self._sums)

    def _round(self, entries: Iterable[tuple[Region, Region]]) -> None:
        for gradient, total in entries:
            gradient.add_rounded(total)
            del self._sums[gradient.span]
