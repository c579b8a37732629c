"""Which tiles of a flat launch are made from threads' own values, and which of those may have gaps.

Order is ignored: a tile that may have a gap anywhere in the kernel has a mask throughout.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from tilec import ir
from tilec.warp.lowering.masking import never_has_gaps
from tilec.warp.lowering.variation import RoutineCall, Variation, is_guard, is_tile, is_untile, needs_block


class Provenance:
    def __init__(self, body: ir.Block, variation: Variation, lacks_threads: bool, masked: Iterable[ir.Buffer]) -> None:
        self.variation, self.tile_ops = variation, list(_tile_ops(body))
        # The elements of these stand for particular threads.
        self.owned = self._made_from(filter(variation.is_per_thread, self.tile_ops), masked, self._folds_threads)
        self.gapped = self._made_from(self._gap_makers(body, lacks_threads, True), masked, never_has_gaps)

    def factors(self, definitions: Mapping[ir.Var, ir.Expr]) -> set[ir.Leaf]:
        """The threads' own values that meet a tile's elements, as `s` does in `tile * s`, and what they come from."""
        maps = [op for op in self.tile_ops if isinstance(op, ir.Parallel) and op.layout is None]
        found: set[ir.Leaf] = set()
        pending = ir.find(tuple(filter(self.variation.is_per_thread, maps)), ir.Var)
        while pending:
            if (var := pending.pop()) not in found and self.variation.varies(var):
                found.add(var)
                pending += ir.find(definitions.get(var, ()), ir.Var)
        return found

    def splits(self, op: ir.Op) -> bool:
        """Whether threads may take different ways through it."""
        return isinstance(op, ir.If | ir.For | ir.While) and self.variation.varies(op.operands)

    def must_agree(self, op: ir.Op, is_last: bool = False) -> bool:
        """Whether the tile ops within would have no one meaning, if only some threads came to them."""
        inner = ir.defined_in((op,))
        accesses = ir.accesses_in(tuple(each for each in _tile_ops((op,)) if not is_untile(each)))
        shared = [access for access in accesses if is_tile(access.buffer) and access.buffer not in inner]
        changes_tiles = any(access.writes for access in shared) and not is_guard(op, is_last)
        is_either_or = sum(any(map(needs_block, block)) for block in op.blocks) > 1
        return changes_tiles or is_either_or or any(access.buffer in self.owned for access in shared)

    def _gap_makers(self, block: ir.Block, lacks_threads: bool, is_last: bool) -> Iterator[ir.Op]:
        for op in block:
            is_final = is_last and op is block[-1]
            if op.collective:
                makes_gaps = op.routine.makes_gaps if isinstance(op, RoutineCall) else self.variation.is_per_thread(op)
                yield from [op] if lacks_threads and makes_gaps else []
            elif needs_block(op):
                splits = self.splits(op) and not self.must_agree(op, is_final)
                for inner in op.blocks:
                    yield from self._gap_makers(inner, lacks_threads or splits, is_final and isinstance(op, ir.If))

    def _folds_threads(self, op: ir.Op) -> bool:
        results = [tile.size % self.variation.threads for tile in _results(op)]
        return isinstance(op, ir.Reduce | ir.Gemm) and all(results)

    def _made_from(
        self, sources: Iterable[ir.Op], given: Iterable[ir.Buffer], stops: Callable[[ir.Op], bool]
    ) -> set[ir.Buffer]:
        """The tiles that `sources` write or that are `given`, and all that take their elements from those."""
        tiles, known = {*given, *(tile for op in sources for tile in _results(op))}, 0
        while len(tiles) > known:
            known = len(tiles)
            for op in self.tile_ops:
                if any(access.reads and access.buffer in tiles for access in op.accesses()) and not stops(op):
                    tiles |= _results(op)
        return tiles


def _tile_ops(block: ir.Block) -> Iterator[ir.Op]:
    for op in block:
        yield from [op] if op.collective else (inner for nested in op.blocks for inner in _tile_ops(nested))


def _results(op: ir.Op) -> set[ir.Buffer]:
    if isinstance(op, RoutineCall):
        return {view.buffer for view in op.routine.results}
    return {access.buffer for access in op.accesses() if access.writes and is_tile(access.buffer)}
